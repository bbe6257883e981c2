"""The scale and the sign of a latent variable, which no row can show."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from missfit.families import Normal
from missfit.families.regression import fit_regressions
from missfit.model.bound import BoundEquation, BoundModel
from missfit.model.equation import Equation
from missfit.model.expression import squeezed
from missfit.model.sample import Sample
from missfit.model.spec import Model
from missfit.model.terms import Feature
from missfit.numerics.arrays import Array, Mask
from missfit.numerics.optimise import Space

_STEP_LIKE = 12.0  # in log odds for each standard deviation
_WHOLLY = float(np.log(1e3))  # times the precision that the outcome has on its own


def _with_offset(name: str, equations: Sequence[Equation]) -> list[Equation]:
    return [
        e
        for e in equations
        if any(name in offset.names for f in e.formulas for offset in f.offsets)
    ]


def spreads(
    model: Model, written: Sequence[Equation], sample: Sample, notes: list[str]
) -> dict[str, float]:
    """Each one's rough size: that of the linear predictors to which it is added."""

    def unit(equation: Equation) -> float:
        column = sample.columns.get(equation.variable)
        if column is None or not (equation.family or Normal()).standardised:
            return 1.0
        return (
            1.0
            if column.levels or column.has_at_most(2)
            else float(column.observed.std())
        )

    notes += [
        f"{name!r} is latent, so the table's column of that name was not used."
        for name in model.latent
        if name in sample.table.names
    ]
    return {
        name: min(map(unit, _with_offset(name, written)), default=1.0)
        for name in model.latent
    }


def normalised(
    model: Model, equations: Sequence[Equation], notes: list[str]
) -> dict[str, float]:
    """With free loadings alone, nothing else would fix the scale."""
    free = [
        e.variable
        for e in equations
        if e.origin == "latent"
        and not (e.per_cell or _with_offset(e.variable, equations))
    ]
    free = [
        name
        for name in free
        if squeezed(f"sigma({name})") not in map(squeezed, model.fixed)
    ]
    notes += [
        f"{name!r} is in no offset(), so sigma({name}) is 1, and its first loading is "
        "taken to be positive unless a constraint decides."
        for name in free
    ]
    return {f"sigma({name})": 1.0 for name in free}


def with_precision_limited(
    equation: BoundEquation, features: Array, values: Array, unseen: Mask
) -> BoundEquation:
    """With a limit at which a latent variable is taken to be the outcome's whole error.

    `unseen` marks the features that involve one.
    """
    j = len(equation.means)
    slot = equation.slots[j] if equation.family.shapes else None
    if slot is None or not (slot.power and unseen[equation.mean_features].any()):
        return equation
    rows = np.flatnonzero(~np.isnan(values[equation.response]))
    if len(slot.coefficients) > 1 or not len(rows):
        return equation
    y = values[equation.shown][..., rows]
    known = None if equation.known is None else values[equation.known, rows]
    regression = equation.regression(
        np.nan_to_num(features) * ~unseen[:, None], y, known, rows
    )
    start = np.zeros(equation.span.stop)
    start[equation.span] = equation.null_start(y, known)
    ridge, space = np.full(len(start), 1e-3), Space.free(len(start))
    alone = fit_regressions(
        [(regression, np.ones(len(rows)))], start, space, ridge, 0.1
    )
    limit = min(alone.theta[equation.places[j].start] + _WHOLLY, slot.limit)
    slots = [replace(s, limit=float(limit)) if s is slot else s for s in equation.slots]
    return replace(equation, slots=slots)


def latent_spreads(model: BoundModel, theta: Array) -> Array:
    """By parameter: a free sigma(b) over its scale, and otherwise 1."""
    parameters, found = model.parameters, np.ones(len(theta))
    for e in (model.equation_of[k] for k in model.latent):
        own = [
            k for k in range(e.places[1].start, e.span.stop) if not parameters.held[k]
        ]
        found[own] = parameters.natural(theta)[0][own] / e.scale
    return found


def runaway_loadings(model: BoundModel, theta: Array) -> Mask:
    """The free loadings that make a category a step in the latent variable."""
    found = np.zeros(len(theta), dtype=bool)
    spreads = latent_spreads(model, theta)
    for latent in (model.equation_of[k] for k in model.latent):
        spread = spreads[latent.places[1]].max()
        for e in (
            e for e in model.equations if e.family.categorical and not e.source.gap
        ):
            own = model.coefficients_on(e, [latent.response])
            found[own] = np.abs(theta[own]) * spread > _STEP_LIKE
    return found & ~model.parameters.held


def loadings(model: BoundModel, variable: int) -> list[int]:
    """The positions of all its coefficients, fixed or free."""
    return [k for e in model.equations for k in model.coefficients_on(e, [variable])]


def turned(model: BoundModel, theta: Array) -> Array | None:
    """The same fit with each first loading positive, if any is negative."""
    parameters, start = model.parameters, theta
    cell_of = {
        k: c.feature.cell
        for e in model.equations
        for slot, place in zip(e.slots, e.places, strict=True)
        for k, c in enumerate(slot.coefficients, place.start)
    }
    for variable in model.latent:
        by_cell: dict[Feature | None, list[int]] = {}
        values = parameters.natural(theta)[0]
        for k in loadings(model, variable):
            if values[k] != 0:
                by_cell.setdefault(cell_of[k], []).append(k)
        sets = list(by_cell.values())
        for own in [[k for s in sets for k in s]] if None in by_cell else sets:
            if theta[min(own)] < 0:
                values = parameters.natural(theta)[0]
                moved = parameters.moved(theta, {k: -values[k] for k in own})
                if abs(parameters.space.nearest(moved) - moved).max() < 1e-8:
                    theta = moved
    return None if theta is start else theta
