"""What a table says of a column's gaps: which hide a value, and within what bounds."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from missfit.data.completed import whole_limits
from missfit.data.identifiers import is_whole
from missfit.data.table import Column, Table
from missfit.errors import DataError
from missfit.imputation.variables import CATEGORICAL, Variable
from missfit.model.coarse import check_one_side
from missfit.model.reading import read_end, reasons_beside
from missfit.model.rows import not_applicable
from missfit.model.sample import Sample
from missfit.model.spec import Bound, Model
from missfit.numerics.arrays import Array, Mask


def with_reasons(
    table: Table,
    columns: Mapping[str, Column],
    model: Model | None,
    reasons: Mapping[str, str],
) -> tuple[Sample, dict[str, Mask]]:
    """The columns beside their reasons, and where each is not applicable."""
    if not columns:
        return Sample.of(table, {}), {}
    # With no model, any one will do to carry the names of the columns of reasons.
    stated = model or Model("y ~ 1")
    stated = stated.changed(reasons=reasons) if reasons != stated.reasons else stated
    beside = (reasons_beside(stated, name, table) for name in columns)
    sample = Sample.of(table, dict(columns)).having(c for c in beside if c is not None)
    return sample, not_applicable(stated, sample)


@dataclass(frozen=True)
class Limits:
    """A column's bounds (2, rows), infinite for none.

    They are a range if they hold the values seen. Otherwise they tell where some
    gaps lie, as a limit of detection does, and those are `censored`.
    """

    ends: Array
    censored: Mask | None

    @staticmethod
    def of(table: Table, name: str, given: tuple[Bound, Bound]) -> Limits:
        column = table.column(name)
        if column.levels is not None:
            raise DataError(
                f"{name!r} holds categories, and bounds need numbers. Store its levels "
                "as numbers, or leave its bounds out."
            )
        ends = read_ends(table, name, given)
        x, per_row = column.values, [isinstance(end, str) for end in given]
        stated = np.isfinite(ends[per_row if any(per_row) else slice(None)]).any(axis=0)
        outside = (x < ends[0]) | (x > ends[1])
        # A reading may equal its limit of detection, on the side of the others.
        inside = (x > ends[0]) & (x < ends[1])
        if outside.any():
            inside |= x == ends[0 if (x > ends[1]).any() else 1]
        inside &= stated
        check_one_side(
            name, x, given, outside, inside, lambda r: table.row_name(int(r.argmax()))
        )
        is_range = not outside.any() and (inside.any() or not any(per_row))
        return Limits(ends, None if is_range else stated & ~column.seen)


def read_ends(table: Table, name: str, given: tuple[Bound, Bound]) -> Array:
    ends = np.array([read_end(end, table) for end in given])
    ends = np.where(np.isnan(ends), [[-np.inf], [np.inf]], ends)
    if (bad := (ends[0] > ends[1]) | (ends[0] == np.inf) | (ends[1] == -np.inf)).any():
        raise DataError(
            f"The bounds of {name!r} are the wrong way round in "
            f"{table.row_name(int(bad.argmax()))}. Correct them."
        )
    return ends


def limit_columns(
    bounds: Mapping[str, tuple[Bound, Bound]], limits: Mapping[str, Limits]
) -> set[str]:
    """Those that only hold limits. The end of a range may be a variable, as age is."""
    return {
        end
        for name, own in limits.items()
        for end in bounds[name]
        if isinstance(end, str) and own.censored is not None
    }


def variable_of(
    table: Table, column: Column, kind: str, absent: Mask | None, limits: Limits | None
) -> Variable:
    hidden = ~column.seen if absent is None else ~column.seen & ~absent
    numeric = kind not in CATEGORICAL
    ends, censored = (limits.ends, limits.censored) if limits else (None, None)
    held = (
        whole_limits(table, column.name)
        if numeric and column.name in table.names
        else None
    )
    variable = Variable(column, kind, np.flatnonzero(hidden), bounds=ends)
    if held and (held[0] == 0 or held[1] < 2**31 - 1):  # a wider type holds any draw
        variable = narrowed(variable, np.array(held)[:, None])
    whole = numeric and bool(
        held or (len(column.observed) and is_whole(column.observed))
    )
    if whole and not held and ends is not None:  # whole readings above a limit of 0.5
        whole = bool((np.ceil(ends[0]) < np.floor(ends[1]))[hidden].all())
    if censored is not None:
        censored = censored & hidden
    censored = censored if censored is not None and censored.any() else None
    return replace(variable, censored=censored, whole=whole)


def narrowed(variable: Variable, ends: Array) -> Variable:
    """Within these bounds as well as its own."""
    low, high = (-np.inf, np.inf) if variable.bounds is None else variable.bounds
    low, high = np.fmax(low, ends[0]), np.fmin(high, ends[1])
    both = np.array([low, high])
    return replace(
        variable, bounds=np.broadcast_to(both, (2, len(variable.column.values)))
    )


def without(variable: Variable, rows: Mask) -> Variable:
    """With these rows no longer counted as gaps."""
    return replace(variable, gaps=variable.gaps[~rows[variable.gaps]])
