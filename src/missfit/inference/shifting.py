"""Shifts the distribution from which a variable's gaps are filled.

What a row shows further down the model would pull a shifted measurement back, so those
equations are made to see it unshifted. Log odds are not pulled back, and need no help.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from missfit.families import Binomial, Gamma, Lognormal, Multinomial
from missfit.inference.filling import Filling
from missfit.model.bound import BoundEquation, BoundModel
from missfit.numerics.arrays import Mask


def shifted(
    filling: Filling,
    equation: BoundEquation,
    rows: Mask,
    amount: float,
    weights: Sequence[float],
) -> Filling:
    """With `amount` times `weights` added to the linear predictors in some rows."""
    model, features = filling.model, filling.model.features
    size = len(model.parameters.names)
    move = np.zeros(size)
    for slot, weight in enumerate(weights):
        where, sign = _intercept(equation, slot)
        move[where] = sign * weight * amount / equation.scale
    filling = filling.mapped(rows, np.eye(size), move)
    if not _is_measurement(equation):
        return filling
    times, plus = (
        (1.0, -amount) if equation.family.standardised else (np.exp(-amount), 0)
    )
    for child, shown in _children(model, equation, rows):
        matrix = np.eye(size)
        for slot in child.means:
            where, sign = _intercept(child, slot)
            for place, k in enumerate(child.features[slot], child.places[slot].start):
                if features.items[k].plain == equation.variable:
                    change = (times - 1) * features.centre[k] + plus
                    matrix[where, place] = sign * change / features.scale[k]
                    matrix[place, place] = times
        filling = filling.mapped(shown, matrix, np.zeros(size))
    return filling


def note_on_damping(
    model: BoundModel, equation: BoundEquation, rows: Mask, refitted: bool = False
) -> list[str]:
    """Says which variables keep the values from moving by the whole shift, if any."""
    family = equation.family
    in_log_odds = isinstance(family, Multinomial) or (
        isinstance(family, Binomial) and family.link == "logit"
    )

    def pulls(child: BoundEquation) -> bool:
        items = (model.features.items[k] for own in child.features for k in own)
        linear = all(f.plain or equation.variable not in f.variables for f in items)
        return refitted or not (in_log_odds or (_is_measurement(equation) and linear))

    names = [
        repr(str(child.variable))
        for child, _ in _children(model, equation, rows)
        if pulls(child)
    ]
    note = (
        f"The missing values of {equation.variable!r} move by less than the shift, "
        f"since their rows also show {', '.join(names)}."
    )
    return [note] if names else []


def _children(
    model: BoundModel, equation: BoundEquation, rows: Mask
) -> Iterator[tuple[BoundEquation, Mask]]:
    """The equations that use the variable, and the `rows` that show each."""
    for child in (e for e in model.equations if equation.response in e.parents):
        shown = rows & model.columns[child.response].seen
        if shown.any():
            yield child, rows if child.source.origin == "auxiliary" else shown


def _is_measurement(equation: BoundEquation) -> bool:
    """Whether a shift adds to the variable's values, or multiplies them."""
    return equation.family.standardised or isinstance(
        equation.family, Gamma | Lognormal
    )


def _intercept(equation: BoundEquation, slot: int) -> tuple[slice | int, int]:
    return (
        (equation.cuts, -1)
        if equation.family.n_cuts
        else (equation.places[slot].start, 1)
    )
