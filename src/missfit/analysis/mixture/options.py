"""Reads `sets=` and `shift=` of a pattern mixture."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from missfit.analysis.job import Job
from missfit.analysis.sensitivity.departures import level_weights, match, shift_scale
from missfit.data.table import Table
from missfit.display.text import number
from missfit.errors import DataError, ModelError
from missfit.inference.filling import Filling
from missfit.inference.patterns import Patterns
from missfit.inference.shifting import note_on_damping, shifted
from missfit.model.bound import BoundModel
from missfit.model.sample import read_column
from missfit.numerics.arrays import Mask


def read_sets(
    table: Table, model: BoundModel, patterns: Patterns, sets: Any
) -> list[Mask] | None:
    if sets is None:
        if any(not verdict.ignorable for verdict in model.verdicts):
            raise ModelError(
                "The model's missingness equations have no gaps to describe within a "
                "single pattern. Give sets=, as in sets='unit', or remove them."
            )
        return None
    if isinstance(sets, str) and (sets in table.names or sets != "unit"):
        return list(_levels(table, model, "sets", sets).values())
    if isinstance(sets, str):
        nothing = np.asarray(patterns.lacks.all(axis=0))
        return [rows for rows in (~nothing, nothing) if rows.any()]
    try:
        listed = [
            [(p,) if isinstance(p, str) else tuple(map(str, p)) for p in own]
            for own in sets
        ]
    except TypeError:
        raise ModelError(
            "sets= must be 'unit', a column, or lists of patterns, as in [[('y1', "
            "'y2'), ('y1',)], [()]]."
        ) from None
    return patterns.grouped(listed)


def _levels(table: Table, model: BoundModel, option: str, name: str) -> dict[str, Mask]:
    column = read_column(table, str(name), categorical=True).take(model.rows)
    if not column.seen.all() or not column.has_at_most(100):
        raise DataError(
            f"{option}={name!r} must have no gaps and at most 100 levels. Fill it in, "
            "or group its values."
        )
    return {column.label(code): column.values == code for code in column.distinct}


def with_shifts(
    job: Job,
    filling: Filling,
    patterns: Patterns,
    groups: Sequence[Mask] | None,
    shift: Any,
    by: str | None,
    level: Any,
    notes: list[str],
) -> Filling:
    """With each shift added to the intercept, in the rows that borrow its variable."""
    model = filling.model
    incomplete = [model.columns[k].name for k in patterns.variables]
    arms = (
        {"": np.ones(len(model.rows), dtype=bool)}
        if by is None
        else _levels(job.table, model, "by", by)
    )
    if shift is None:
        return filling
    named = isinstance(shift, Mapping) and (
        by is None or all(isinstance(x, Mapping) for x in shift.values())
    )
    if not named:
        waves = [name for name in incomplete if job.model.wave_of(name) is not None]
        shift = dict.fromkeys(waves or [model.equations[0].variable], shift)
    for given, amounts in shift.items():
        name = given if given in incomplete else job.modelled_name(given)
        borrowers = patterns.borrowers(model.position[name], groups)
        amounts = (
            amounts
            if isinstance(amounts, Mapping) and by
            else dict.fromkeys(arms, amounts)
        )
        for arm, amount in amounts.items():
            if not (isinstance(amount, Real) and math.isfinite(amount)):
                raise ModelError(
                    f"The shift of {name!r} must be a number, not {amount!r}. For a "
                    "grid, use mf.sensitivity."
                )
            if not amount:
                continue
            if not borrowers.any():
                raise DataError(
                    f"No pattern or set borrows {name!r}, so there is nothing to "
                    "shift. Check the name, and sets=."
                )
            equation = model.equation_of[model.position[name]]
            rows = borrowers & arms[arm if by is None else match("shift", arm, arms)]
            weights = level_weights(equation, level)
            filling = shifted(filling, equation, rows, float(amount), weights)
            notes += note_on_damping(model, equation, rows)
            where = "" if by is None else f" where {by} is {arm}"
            notes.append(
                f"The borrowed {name!r} is shifted by {number(float(amount))}{where}, "
                f"in {shift_scale(equation).unit}."
            )
    return filling
