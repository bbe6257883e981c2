"""The categorical variables as a table: its cells, and what each row says of them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from missfit.analysis.multivariate.covariates import read_terms
from missfit.analysis.multivariate.request import Rows
from missfit.data.table import Column, level_label, unseen_level
from missfit.display.text import listed
from missfit.errors import DataError, LimitError, ModelError, NotIdentifiedError
from missfit.likelihood.multivariate.candidates import Candidates, distinct_rows
from missfit.model.expression import suggestion
from missfit.model.spec import read_names
from missfit.model.terms import unwrap_category
from missfit.numerics.arrays import Array, Index, Mask

MAX_CELLS = 300_000
MAX_CANDIDATES = 30_000_000
_MOST_MEASURED_LEVELS = 20

Terms = list[tuple[int, ...]]


@dataclass(frozen=True)
class Category:
    """A row's code is a level's position; later codes stand for several levels."""

    column: Column
    stored: Array  # each level's value in the column
    codes: Index
    options: Mask  # (codes, levels)

    @staticmethod
    def of(rows: Rows, name: str) -> Category:
        column = rows.column(name)
        _check_not_measured(column, rows.sample.count(column.seen))
        labels = [column.label(value) for value in column.distinct]
        plain = {label for label in labels if "|" not in label}
        parts = [{part.strip() for part in label.split("|")} for label in labels]
        partial = np.array(
            [
                x not in plain and bool(own & plain)
                for x, own in zip(labels, parts, strict=True)
            ]
        )
        levels = [label for label, own in zip(labels, partial, strict=True) if not own]
        options = [*np.eye(len(levels), dtype=bool)]
        for k in np.flatnonzero(partial):
            for part in sorted(parts[k] - plain):
                raise DataError(
                    f"{name!r} holds {labels[k]!r}, which reads as one of several "
                    f"levels, but no row has {part!r} alone. Correct it, or rename a "
                    "level that has | in its name."
                )
            options.append(np.isin(levels, list(parts[k])))
        place = np.append(np.argsort(np.argsort(partial, kind="stable")), len(labels))
        codes = place[column.distinct.searchsorted(column.values)]
        anything = np.ones(len(levels), bool)
        return Category(
            column, column.distinct[~partial], codes, np.array([*options, anything])
        )

    @cached_property
    def labels(self) -> list[str]:
        return [self.column.label(value) for value in self.stored]

    @property
    def levels(self) -> list[Any]:
        own = self.column.decode(self.stored).tolist()
        return [int(x) if isinstance(x, float) and x.is_integer() else x for x in own]

    @property
    def known(self) -> Mask:
        return self.codes < len(self.stored)


@dataclass(frozen=True)
class Categories:
    variables: list[Category]
    allowed: Mask  # over the whole table, with the last variable fastest
    terms: Terms

    @staticmethod
    def of(rows: Rows, names: Sequence[str], model: Any, zeros: Any) -> Categories:
        variables = [Category.of(rows, name) for name in names]
        shape = [len(own.stored) for own in variables]
        if math.prod(shape) > MAX_CELLS:
            raise LimitError(
                f"{listed(names)} make a table of {math.prod(shape):,} cells, and the "
                f"limit is {MAX_CELLS:,}. Name fewer columns, merge levels, or use "
                "mf.impute."
            )
        allowed = np.ones(shape, bool)
        for zero in _read_zeros(zeros):
            allowed[np.ix_(*_levels_named(zero, names, variables))] = False
        notes = rows.sample.table.notes
        for name, own in zip(names, variables, strict=True):
            if count := rows.sample.count(own.column.seen & ~own.known):
                notes.append(
                    f"Values of {name!r} written with |, and taken as one of those "
                    f"levels: {count:,}."
                )
        return Categories(
            variables, allowed.ravel(), read_margins("model", model, names)
        )

    @property
    def names(self) -> list[str]:
        return [own.column.name for own in self.variables]

    @property
    def shape(self) -> list[int]:
        return [len(own.stored) for own in self.variables]

    @cached_property
    def levels(self) -> Index:
        """Of each allowed cell, shape (variables, cells)."""
        return np.array(np.unravel_index(np.flatnonzero(self.allowed), self.shape))

    @cached_property
    def labels(self) -> list[str]:
        return self.labels_of(range(len(self.variables)), self.levels)

    def labels_of(self, variables: Iterable[int], levels: Index) -> list[str]:
        each = (
            np.array(self.variables[j].labels, object)[own]
            for j, own in zip(variables, levels, strict=True)
        )
        labels = list(map(",".join, zip(*each, strict=True)))
        if len(set(labels)) < len(labels):
            raise DataError(
                f"Commas in the levels of {listed(self.names)} give two cells one "
                "name. Rename those levels."
            )
        return labels

    def index(self, rows: Rows) -> pd.Index[Any]:
        """Of the whole table."""
        labels = rows.sample.table.labels(self.names)
        index = pd.MultiIndex.from_product(
            [v.levels for v in self.variables], names=list(labels)
        )
        return index if len(labels) > 1 else index.get_level_values(0)

    def places(self, option: str, given: Any) -> list[int]:
        return _places(option, read_names(given), self.names)

    def candidates(self, rows: Rows, taken: Index) -> tuple[Candidates, Index]:
        """Those of each kind of row among the `taken`, and each row's kind."""
        codes = np.array([own.codes[taken] for own in self.variables])
        options = [own.options for own in self.variables]
        first, kind = distinct_rows(codes, list(map(len, options)))
        codes = codes[:, first]
        sizes = [own.sum(axis=1)[at] for own, at in zip(options, codes, strict=True)]
        check_candidates(np.prod(sizes, axis=0, dtype=float).sum())
        found = Candidates.of(codes, options, self.allowed)
        if not found.counts.all():
            position = rows.sample.rows[taken[first[found.counts == 0].min()]]
            raise DataError(
                f"The values of {listed(self.names)} in "
                f"{rows.sample.table.row_name(int(position))} lie in a structural "
                "zero. Correct the row, or structural_zeros=."
            )
        return found, kind

    def seen_together(self, used: Mask) -> Terms:
        """The largest sets of variables of which some row says something."""
        seen = np.array([own.column.seen[used] for own in self.variables])
        patterns = seen[:, distinct_rows(seen.astype(int), [2] * len(seen))[0]]
        if patterns.all(axis=0).any():
            return [tuple(range(len(seen)))]
        return _largest(tuple(np.flatnonzero(own).tolist()) for own in patterns.T)

    def check_identified(self, used: Mask) -> None:
        """Without a ridge."""
        for term in self.terms:
            seen = [self.variables[j].column.seen for j in term]
            if not np.logical_and.reduce([used, *seen]).any():
                raise NotIdentifiedError(
                    f"{listed(self.names[j] for j in term)} are never all observed in "
                    "the same row, so the data cannot determine their interaction. "
                    "Give a model= without it, or ridge=1."
                )

    def spelt(self, terms: Terms) -> str:
        return " + ".join("*".join(self.names[j] for j in term) for term in terms)


def check_candidates(count: float) -> None:
    if count > MAX_CANDIDATES:
        raise LimitError(
            f"The rows' gaps can be filled in {count:,.0f} ways, and the limit is "
            f"{MAX_CANDIDATES:,}. Name fewer categorical columns, or use mf.impute."
        )


def read_margins(
    option: str, given: Any, names: Sequence[str], mains: bool = True
) -> Terms:
    """The generating terms, from `a*b + c` or [["a", "b"], ["c"]]; by default one."""
    if given is None or (isinstance(given, str) and given == "saturated"):
        return [tuple(range(len(names)))]
    if isinstance(given, str):
        written = []
        for term in read_terms(option, given, names).terms:
            inner = [unwrap_category(factor)[0] for factor in term]
            written.append([factor.column or factor.text for factor in inner])
    elif isinstance(given, Iterable):
        written = [list(read_names(term)) for term in given]
    else:
        raise ModelError(f"{option} must be terms, as in 'a*b + c', not {given!r}.")
    terms = [tuple(sorted(_places(option, term, names))) for term in written]
    return _largest([*terms, *((j,) for j in range(len(names) * mains))])


def named_in(model: Any, columns: Sequence[str]) -> list[str]:
    """In the table's order, whichever way the model is spelt."""
    place = {name: k for k, name in enumerate(columns)}
    return sorted(_used_by(model, columns), key=lambda name: place.get(name, 0))


def _used_by(model: Any, columns: Sequence[str]) -> list[str]:
    """The columns that a model's terms use; none if it is for whichever there are."""
    if not isinstance(model, str):
        terms = model if isinstance(model, Iterable) else ()
        return list(dict.fromkeys(n for term in terms for n in read_names(term)))
    used = read_terms("model", model, columns).predictors
    # A `.` gives other terms when it has other columns to stand for.
    dotted = model not in columns and used != read_terms("model", model, ()).predictors
    return [] if dotted or model == "saturated" else list(used)


def _largest(terms: Iterable[tuple[int, ...]]) -> Terms:
    distinct = [term for term in dict.fromkeys(terms) if term]
    sets = list(map(set, distinct))
    return [
        t
        for t, own in zip(distinct, sets, strict=True)
        if not any(own < s for s in sets)
    ]


def _places(option: str, given: Sequence[str], names: Sequence[str]) -> list[int]:
    for name in (name for name in given if name not in names):
        raise ModelError(
            f"{option} names {name!r}, which is not one of the categorical variables."
            + suggestion(name, names)
        )
    return [names.index(name) for name in given]


def _check_not_measured(column: Column, cases: int) -> None:
    count = len(column.distinct)
    fractions = column.levels is None and bool((column.distinct % 1).any())
    if count > _MOST_MEASURED_LEVELS and (fractions or count > cases / 2):
        raise DataError(
            f"{column.name!r} has {count:,} different values in {cases:,} rows, so it "
            "is no category. Group its values, leave it out of columns=, or make it "
            "continuous in general_location."
        )


def _read_zeros(given: Any) -> list[Mapping[Any, Any]]:
    zeros = [] if given is None else [given] if isinstance(given, Mapping) else given
    if not isinstance(zeros, list | tuple) or not all(
        isinstance(zero, Mapping) and zero for zero in zeros
    ):
        raise ModelError(
            "structural_zeros must list the levels that cannot go together, as in "
            f"[{{'sex': 'M', 'pregnant': 1}}], not {given!r}."
        )
    return list(zeros)


def _levels_named(
    zero: Mapping[Any, Any], names: Sequence[str], variables: Sequence[Category]
) -> list[list[int]]:
    chosen = [list(range(len(own.stored))) for own in variables]
    places = _places("structural_zeros", list(map(str, zero)), names)
    for j, given in zip(places, zero.values(), strict=True):
        several = isinstance(given, Iterable) and not isinstance(given, str)
        chosen[j], known = [], variables[j].labels
        for level in given if several else [given]:
            label = level_label(float(level) if isinstance(level, Real) else str(level))
            if label not in known:
                raise unseen_level(names[j], label, known)
            chosen[j].append(known.index(label))
    return chosen
