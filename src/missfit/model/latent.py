"""The scale and the sign of a latent variable, which no row can show."""

from __future__ import annotations

from collections.abc import Sequence

from missfit.families import Normal
from missfit.model.bound import BoundModel
from missfit.model.equation import Equation
from missfit.model.sample import Sample
from missfit.model.spec import Model
from missfit.numerics.arrays import Array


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
    free = [name for name in free if f"sigma({name})" not in model.fixed]
    notes += [
        f"{name!r} is in no offset(), so sigma({name}) is 1, and its first loading is "
        "taken to be positive unless a constraint decides."
        for name in free
    ]
    return {f"sigma({name})": 1.0 for name in free}


def loadings(model: BoundModel, variable: int) -> list[int]:
    """The positions of all its coefficients, fixed or free."""
    return [k for e in model.equations for k in model.coefficients_on(e, [variable])]


def turned(model: BoundModel, theta: Array) -> Array | None:
    """The same fit with each first loading positive, if any is negative."""
    parameters, start = model.parameters, theta
    for variable in model.latent:
        by_cell: dict[str, list[int]] = {}
        for k in loadings(model, variable):
            if parameters.natural(theta)[0][k] != 0:
                by_cell.setdefault(parameters.names[k].partition("@")[2], []).append(k)
        sets = list(by_cell.values())
        for own in [[k for s in sets for k in s]] if "" in by_cell else sets:
            if theta[min(own)] < 0:
                values = parameters.natural(theta)[0]
                moved = parameters.moved(theta, {k: -values[k] for k in own})
                if abs(parameters.space.nearest(moved) - moved).max() < 1e-8:
                    theta = moved
    return None if theta is start else theta
