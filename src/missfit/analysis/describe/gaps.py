"""A table as `describe` reads it: its variables, and the state of every cell."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from missfit.analysis.describe.reasons import count_reasons, reason_columns
from missfit.analysis.describe.variables import Cases, Variable, read_variable
from missfit.analysis.job import read_table
from missfit.analysis.sampling import Frequencies, per_row, read_weights
from missfit.data.kinds import read_types
from missfit.data.patterns import Pairs, Patterns
from missfit.data.reasons import SUFFIX
from missfit.data.table import Table
from missfit.display.text import listed
from missfit.errors import DataError, ModelError
from missfit.model.expression import suggestion
from missfit.model.sample import check_has_column
from missfit.model.spec import read_names, read_reasons
from missfit.numerics.arrays import Index, Mask


@dataclass(frozen=True)
class Gaps:
    variables: list[Variable]
    labels: pd.Index[Any]  # the names as the caller has them, which may not be text
    hidden: Mask  # (variables, rows)
    counts: Index  # of the cases in each row
    patterns: Patterns
    reasons: dict[str, dict[str, int]]
    notes: list[str]  # on reading the table

    @cached_property
    def names(self) -> list[str]:
        return [variable.name for variable in self.variables]

    @cached_property
    def total(self) -> int:
        return int(self.counts.sum())

    @cached_property
    def pairs(self) -> Pairs:
        return self.patterns.pairs()

    @cached_property
    def n_missing(self) -> Index:
        return self.patterns.cases(self.patterns.hidden)

    @cached_property
    def n_observed(self) -> Index:
        return self.patterns.cases(self.patterns.seen)

    @property
    def n_not_applicable(self) -> Index:
        return self.total - self.n_missing - self.n_observed

    def inapplicable(self, place: int) -> Mask:
        return np.asarray(~(self.variables[place].seen | self.hidden[place]))

    def places(self, names: Any) -> list[int]:
        """The positions of the variables that a caller names."""
        chosen = read_names(names)
        for name in (name for name in chosen if name not in self.names):
            raise DataError(
                f"{name!r} is not among the columns described."
                + suggestion(name, self.names)
            )
        return [self.names.index(name) for name in chosen]


def read_gaps(
    data: Any,
    columns: Iterable[Any] | None,
    reasons: Mapping[str, str] | None,
    types: Mapping[Any, Any] | None,
    weights: Any,
) -> Gaps:
    table = read_table(data)
    declared = read_types(table, types)
    sources = reason_columns(table, read_reasons(reasons or {}))
    cases, counted = _read_cases(table, weights)
    names = _chosen(table, columns, sources, counted)
    variables = [read_variable(table, n, declared.get(n), cases) for n in names]
    found = count_reasons(table, variables, sources, cases)
    seen = np.array([variable.seen for variable in variables])
    hidden = ~seen
    for name, rows in found.inapplicable.items():
        hidden[names.index(name)] &= ~rows
    return Gaps(
        variables,
        table.labels(names),
        hidden,
        cases.counts,
        Patterns.of(seen, hidden, cases.counts),
        found.counts,
        [*table.notes, *found.notes],
    )


def _read_cases(table: Table, weights: Any) -> tuple[Cases, str | None]:
    """The cases, and the name of their counts."""
    if weights is None:
        return Cases(slice(None), np.ones(table.rows, np.int64)), None
    if not isinstance(weights, Frequencies):
        raise ModelError(
            "describe counts cases, so it takes no sampling weights. Leave weights= "
            "out, or mark a column of counts with weights=mf.frequencies('count')."
        )
    name = per_row(table, weights.column, "weights")[0]
    counts = read_weights(table, weights.column, True, np.ones(table.rows, bool))
    rows = np.flatnonzero(counts)
    if not len(rows):
        raise DataError(f"Every frequency in {name!r} is 0, so there are no cases.")
    if len(rows) < table.rows:
        table.notes.append(f"Rows left out for a count of 0: {table.rows - len(rows)}.")
    return Cases(rows, counts[rows].astype(np.int64)), name


def _chosen(
    table: Table, columns: Any, sources: Mapping[str, str], counted: str | None
) -> list[str]:
    if columns is None:
        beside = {*sources.values(), counted}
        names = [n for n in table.names if n not in beside and not n.endswith(SUFFIX)]
        if unused := [n for n in table.names if n.endswith(SUFFIX) and n not in beside]:
            table.notes.append(
                f"Left out as reasons of no column here: {listed(unused)}. Name the "
                "variable of each in reasons=."
            )
    else:
        names = list(read_names(columns))
        for name in names:
            check_has_column(table, name)
    if not names:
        raise DataError(
            "There is no column to describe. Give one that holds neither reasons nor "
            "frequencies."
        )
    return names
