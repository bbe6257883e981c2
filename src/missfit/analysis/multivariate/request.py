"""What every joint model is given, checked once: keywords, columns and rows."""

from __future__ import annotations

import math
import warnings
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from missfit.analysis.impute.gaps import with_reasons
from missfit.analysis.job import read_table, read_workers
from missfit.analysis.repeated import classified, seed_for
from missfit.analysis.sampling import Frequencies, select
from missfit.data.identifiers import has_identifying_name
from missfit.data.kinds import CARRIED
from missfit.data.sentinels import suspicions
from missfit.data.table import Column, Table
from missfit.display.text import listed
from missfit.errors import CodeWarning, DataError, ModelError
from missfit.inference.estimate import Control
from missfit.inference.multivariate.uncertainty import Sampling
from missfit.model.checks import no_variation
from missfit.model.expression import Expression, suggestion
from missfit.model.sample import Sample, read_column
from missfit.model.spec import check_choice, read_names
from missfit.numerics.arrays import Array, Index, Mask

_ROWS = ("subset", "weights", "cluster", "strata")
_KEYWORDS = (*_ROWS, "cases", "cov", "method", "ridge", "seed", "n_jobs", "control")
_SAME = {"louis": "observed", "sandwich": "robust"}
COVARIANCES = (None, "observed", "louis", "sem", "robust", "sandwich", "bootstrap")
_COPIES_ON_WRITE = int(pd.__version__.partition(".")[0]) >= 3


@dataclass(frozen=True)
class Request:
    table: Table  # a snapshot
    keywords: dict[str, Any]
    method: str
    ridge: float
    control: Control

    @staticmethod
    def of(data: Any, given: dict[str, Any], methods: Sequence[str]) -> Request:
        for name in set(given) - set(_KEYWORDS):
            raise ModelError(f"{name}= is not a keyword." + suggestion(name, _KEYWORDS))
        method = given.get("method", "auto")
        check_choice("method", method, methods)
        check_choice("cases", given.get("cases", "all"), ("all", "complete"))
        check_choice("cov", given.get("cov"), COVARIANCES)
        if isinstance(data, pd.DataFrame):
            # Imputations are made later, from the data as they were.
            data = data.copy(deep=not _COPIES_ON_WRITE)
        table = read_table(data)
        ridge = read_amount("ridge", given.get("ridge", 0))
        return Request(table, given, method, ridge, Control.of(given.get("control")))

    def names(self, columns: Any, skip: Collection[str] = ()) -> list[str]:
        """Those given; or all but the design's, identifiers, dates and free text."""
        if columns is not None:
            if not (named := read_names(columns)):
                raise ModelError("columns= is empty. Name some, or leave it out.")
            return list(named)
        given = (self.keywords.get(name) for name in _ROWS[1:])
        used = [x.column if isinstance(x, Frequencies) else x for x in given]
        used = [x[0] if isinstance(x, list) and len(x) == 1 else x for x in used]
        used = [x.name if isinstance(x, pd.Series) else x for x in used]
        skip = {*skip, *(str(x) for x in used if isinstance(x, str | int))}
        kinds = classified(self.table, None, skip)
        names = set(kinds.columns)
        counted = isinstance(self.keywords.get("weights"), Frequencies)
        for name, why in kinds.carried.items():
            # Rows of counts may all differ, as identifiers do.
            differs = counted and why in CARRIED.values() and self.table.rows < 1_000
            differs = differs and not has_identifying_name(name)
            if "observed value" in why or "stored as text" in why or differs:
                names.add(name)  # to be refused, or used, like any other
            else:
                self.table.notes.append(f"{name!r} {why}, so it was left out.")
        self.table.notes += [note for note in kinds.notes if " repeats " in note]
        if not names:
            raise DataError("The data have no column to model. Name some in columns=.")
        return [name for name in self.table.names if name in names]

    def rows(
        self,
        names: Sequence[str],
        *,
        chosen: bool,
        categorical: Collection[str] = (),
        beside: Sequence[str] = (),
    ) -> Rows:
        """The rows to fit; `chosen` if the user named the columns."""
        table, given = self.table, self.keywords
        columns = {
            name: read_column(table, name, categorical=name in categorical)
            for name in (*names, *beside)
        }
        _, absent = with_reasons(table, columns, None, {})
        sample, design = select(table, columns, **{k: given.get(k) for k in _ROWS})
        for name in (name for name in absent if absent[name][sample.rows].any()):
            raise DataError(
                f"{name!r} is not applicable in "
                f"{sample.row_name(absent[name][sample.rows])}, so it has no value "
                "there to model. Keep the rows in which it applies with subset=, or "
                "leave it out of columns=."
            )
        if isinstance(given.get("subset"), str) and not chosen:
            fixed = set(Expression(given["subset"]).names) & set(names)
            fixed = {name for name in fixed if no_variation(sample.columns[name])}
            names = [name for name in names if name not in fixed]
        if given.get("cases") == "complete":
            sample = _complete_cases(sample, [*names, *beside])
        used = np.logical_or.reduce([sample.columns[name].seen for name in names])
        cov = given.get("cov") or ("observed" if design is None else "robust")
        sampling = Sampling(
            _SAME.get(cov, cov),
            sample.weights[used],
            sample.rows[used],
            design,
            self.control,
            seed_for(given.get("seed")),
            read_workers(given.get("n_jobs")),
        )
        return Rows(sample, list(names), used, sampling, given.get("cov") is None)


@dataclass(frozen=True)
class Rows:
    sample: Sample  # with its empty rows
    names: list[str]
    used: Mask
    sampling: Sampling
    corrected: bool  # whether means have t, for their number of rows

    @property
    def cases(self) -> Array:
        """How many each row stands for."""
        counts = self.sample.counts
        return np.ones(len(self.used)) if counts is None else counts

    @cached_property
    def is_weighted(self) -> bool:
        return bool((self.sample.weights != 1).any())

    @property
    def count(self) -> int:
        return self.sample.count(self.used)

    @property
    def notes(self) -> list[str]:
        empty = self.sample.count(~self.used)
        aside = [f"Rows set aside as empty in these columns: {empty:,}."] * (empty > 0)
        return list(dict.fromkeys([*self.sample.table.notes, *aside]))

    def column(self, name: str) -> Column:
        """Checked; and a copy, so that what is worked out from it is not kept."""
        column = replace(self.sample.columns[name])
        if why := no_variation(column):
            raise DataError(
                f"{name!r} {why}. Leave it out of columns=, or add rows in which it "
                "takes other values."
            )
        for suspicion in set(suspicions([column])) - set(self.sample.table.notes):
            self.sample.table.notes.append(suspicion)
            warnings.warn(suspicion, CodeWarning, stacklevel=5)
        return column

    def also_using(self, names: Sequence[str], design: Array) -> Rows:
        """Rows that have only these, and a design, tell of their distribution."""
        seen = np.logical_or.reduce(
            [self.used, *(self.sample.columns[n].seen for n in names)]
        )
        used = self.used | (seen & ~np.isnan(design).any(axis=0))
        weights, rows = self.sample.weights[used], self.sample.rows[used]
        return replace(
            self, used=used, sampling=replace(self.sampling, weights=weights, rows=rows)
        )

    def freedom(self, counts: Index | Array | float) -> Array:
        """Of t: the design's, or else `counts` unless a covariance was asked for."""
        design, shape = self.sampling.design, np.shape(counts)
        if design is not None and self.sampling.cov in ("robust", "bootstrap"):
            return np.full(shape, 1.0 * design.freedom_for_errors(self.sampling.rows))
        return np.where(self.corrected, np.maximum(counts, 1.0), math.inf)


def read_amount(option: str, given: Any) -> float:
    if isinstance(given, bool) or not (
        isinstance(given, Real) and 0 <= float(given) < math.inf
    ):
        raise ModelError(f"{option} must be a number from 0 up, not {given!r}.")
    return float(given)


def _complete_cases(sample: Sample, names: Sequence[str]) -> Sample:
    whole = np.logical_and.reduce([sample.columns[name].seen for name in names])
    if not whole.any():
        raise DataError(f"No row has all of {listed(names)}. Use cases='all'.")
    sample.table.notes.append(
        f"Rows left out as incomplete: {sample.count(~whole):,} of "
        f"{sample.count(whole | True):,}."
    )
    return sample.take(whole)
