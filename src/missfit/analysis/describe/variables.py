"""Reads a column of any kind for a description, noting what a model would refuse."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from missfit.data.cells import PROGRAM_GAPS, TYPED_GAPS
from missfit.data.identifiers import (
    IDENTIFIER,
    has_identifying_name,
    is_whole,
    why_carried,
)
from missfit.data.kinds import CARRIED, KINDS, Declared, with_kind
from missfit.data.sentinels import suspected_codes
from missfit.data.table import Column, Level, Table
from missfit.errors import DataError
from missfit.numerics.arrays import Array, Index, Mask

_CARRIED_KINDS = {IDENTIFIER: "id", "holds dates": "date"}
_GAP_WORDS = PROGRAM_GAPS | TYPED_GAPS
# The most cases that a table of counts is expanded to, to judge a column's kind.
_MOST_EXPANDED = 100_000


@dataclass(frozen=True)
class Cases:
    """The rows of a table that count, and the cases that each stands for."""

    rows: Index | slice
    counts: Index

    def expanded(self, column: Column) -> Column:
        """A row for each case: rows of counts would all differ, as identifiers do."""
        total = self.counts.sum()
        if total == len(self.counts):
            return column
        times = np.ceil(self.counts * min(_MOST_EXPANDED / total, 1)).astype(np.intp)
        return column.with_values(np.repeat(column.values, times))


@dataclass(frozen=True)
class Variable:
    """`values` are numbers or the positions of `levels`, and None if neither."""

    name: str
    kind: str
    seen: Mask
    values: Array | None = None
    levels: tuple[Level, ...] | None = None
    codes: tuple[Level, ...] = ()  # values that may stand for a gap
    fault: str | None = None

    @property
    def is_measured(self) -> bool:
        """Whether it varies, and holds numbers or categories."""
        return self.kind in KINDS

    @property
    def column(self) -> Column:
        assert self.values is not None
        return Column(self.name, self.values, self.levels)


def read_variable(
    table: Table, name: str, given: Declared | None, cases: Cases
) -> Variable:
    if holds := table.unusable(name):
        return _gaps_only(table, name, holds, cases)
    fault = None
    try:
        whole = table.column(name, categorical=True)
    except DataError as error:  # an infinite value, which is no gap
        whole, fault = table.limits(name), str(error)
    except OverflowError:
        return _gaps_only(table, name, "numbers too large to work with", cases)
    # A copy, as parts of the description are made later, from the data as they were.
    column = whole.with_values(whole.values[cases.rows].copy())
    if not column.seen.any():
        return Variable(name, "empty", column.seen)
    if isinstance(given, str) and given in CARRIED:
        return Variable(name, given, column.seen)
    expanded = cases.expanded(column)
    if expanded.has_at_most(1):
        kind = "constant"
    elif given is not None:
        column, kind = with_kind(column, given)
    elif fault:
        kind = "numeric"
    else:
        kind, fault = _judged(table, whole, expanded)
    codes = () if kind == "id" else _codes(expanded)
    found = Variable(name, kind, column.seen, codes=codes, fault=fault)
    if found.is_measured or (kind == "id" and column.levels is None):
        return replace(found, values=column.values, levels=column.levels)
    return found


def _gaps_only(table: Table, name: str, holds: str, cases: Cases) -> Variable:
    seen = table.present(name)[cases.rows].copy()
    if not seen.any() or holds == "dates":
        return Variable(name, "date" if seen.any() else "empty", seen)
    fault = f"{name!r} holds {holds}, so only its gaps are described."
    return Variable(name, "other", seen, fault=fault)


def _judged(table: Table, whole: Column, column: Column) -> tuple[str, str | None]:
    """The kind of a column that varies, and what is wrong with it."""
    name, carried = column.name, why_carried(column)
    plain_text = column.levels is not None and table.series(name).dtype != "category"
    # An identifier may be 1001 in one row and A17 in the next.
    if plain_text and not (carried and has_identifying_name(name)):
        try:
            table.refuse_mixed(whole)
        except DataError as error:
            return "mixed", str(error)
    if carried is None:
        return with_kind(column, None)[1], None
    if plain_text and not has_identifying_name(name) and _are_decimals(column):
        carried = "holds numbers stored as text"
    kind, fault = _CARRIED_KINDS.get(carried, "text"), None
    if kind == "id" and len(column.distinct) < len(column.observed):
        fault = (
            f"The identifier {name!r} repeats, which suggests long or clustered data. "
            "The tests here take rows as independent, and a visit with no row is not "
            "counted as a gap. Reshape to one row for each unit first."
        )
    elif kind == "text" and carried != CARRIED["text"]:
        fault = f"{name!r} {carried}. Convert it to numbers."
    return kind, fault


def _numbers(column: Column) -> Array:
    """What each level spells, or NaN."""
    levels = pd.Series(column.levels, dtype=object)
    return np.asarray(pd.to_numeric(levels, errors="coerce"), float)


def _are_decimals(column: Column) -> bool:
    """Whether text spells measurements, and not whole-number codes."""
    numbers = _numbers(column)
    return bool(np.isfinite(numbers).all()) and not is_whole(numbers)


def _codes(column: Column) -> tuple[Level, ...]:
    if column.levels is None:
        finite = np.isfinite(column.observed)
        own = column if finite.all() else column.with_values(column.observed[finite])
        return tuple(suspected_codes(own))
    held = {column.levels[k] for k in column.distinct.astype(np.intp).tolist()}
    signs = {"-", "--"} if "+" in held else set()
    found: list[Level] = sorted(_GAP_WORDS.intersection(held) - signs)
    if not np.isnan(numbers := _numbers(column)).all():
        codes = _codes(Column(column.name, numbers[column.observed.astype(np.intp)]))
        found += [column.levels[k] for k in np.flatnonzero(np.isin(numbers, codes))]
    return tuple(found)
