"""The likelihood-ratio test of one fit within another.

Dropping a predictor changes the automatic equations, and with them the data that the
likelihood describes. So the larger model is refitted with the dropped terms at 0.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from missfit.errors import ModelError
from missfit.inference.fitted import Fitted
from missfit.inference.hypotheses import Test
from missfit.inference.profile import restricted
from missfit.model.bound import BoundEquation, BoundModel
from missfit.model.parameters import Parameters
from missfit.numerics.arrays import Array

_NAME = "Likelihood-ratio test"


def likelihood_ratio_test(first: Fitted, second: Fitted) -> Test:
    for fitted in (first, second):
        fitted.check_has_likelihood("A likelihood-ratio test")
        if not fitted.solution.converged:
            raise ModelError(
                "A fit did not converge, so it has no maximum to compare. Refit it."
            )
    _check_same_data(first.model, second.model)
    pairs = (first, second), (second, first)
    for large, small in pairs:
        if parameters := _as_constraints(large.model, small.model):
            df = large.model.parameters.space.dimension - parameters.space.dimension
            return Test.chi_square(
                _NAME, restricted(large, parameters, large.theta)[0], df
            )
    for large, small in pairs:
        df = (
            large.model.parameters.space.dimension
            - small.model.parameters.space.dimension
        )
        if df > 0 and _spans(large.model, small.model):
            gain = large.solution.totals.value - small.solution.totals.value
            return Test.chi_square(_NAME, 2 * gain, df)
    raise ModelError(
        "Neither model is a special case of the other. Write the larger as the smaller "
        "plus further terms, or compare aic where both have the same other equations."
    )


def _check_same_data(first: BoundModel, second: BoundModel) -> None:
    own, other = first.equations[0], second.equations[0]
    if (own.variable, own.family) != (other.variable, other.family):
        raise ModelError(
            f"The fits model {own.variable!r} as {own.family.label} and "
            f"{other.variable!r} as {other.family.label}. Compare fits with one "
            "response and one family."
        )

    def summary(model: BoundModel, name: str) -> Array:
        seen = model.columns[model.position[own.variable]].seen
        column = model.columns[model.position[name]]
        rows = seen & column.seen
        weights = model.weights[rows]
        return np.array([weights.sum(), weights @ column.values[rows] ** 2])

    for name in first.position:
        if name in second.position and not np.allclose(
            summary(first, name), summary(second, name), rtol=1e-10, atol=0
        ):
            raise ModelError(
                f"The fits use different rows or values of {name!r}, so their "
                "likelihoods cannot be compared. Fit both to the same data, with "
                "cases='all'."
            )


def _coefficients(equation: BoundEquation) -> dict[str, float | None]:
    """Each coefficient's joint name, and its value if the formula sets it."""
    return {
        f"{slot.label}~{c.name}": c.known
        for j, slot in enumerate(equation.slots)
        for c in slot.coefficients
        if j < len(equation.family.mean_labels) or c.name != "Intercept"
    }


def _as_constraints(large: BoundModel, small: BoundModel) -> Parameters | None:
    """The larger's parameters, held to the smaller; None if names do not show how."""
    own, other = large.parameters, small.parameters
    fixed = {**own.fixed, **other.fixed}
    within = {equation.variable: equation for equation in large.equations}
    for equation in small.equations:
        wider = within.get(equation.variable)
        if equation.source.origin != "written":
            continue
        if wider is None or wider.family.name != equation.family.name:
            return None
        wide, narrow = _coefficients(wider), _coefficients(equation)
        if not set(narrow) <= set(wide):
            return None
        for name, known in wide.items():
            value = narrow.get(name, 0.0)
            if known is not None and value != known:
                return None
            if known is None and value is not None:
                fixed[name] = value
    try:
        if any(other.fixed.get(name, x) != x for name, x in own.fixed.items()):
            return None
        held = replace(own, fixed=fixed, equal=[*own.equal, *other.equal])
        freed = replace(
            held,
            fixed={k: x for k, x in fixed.items() if k not in own.fixed}
            | dict(other.fixed),
            equal=other.equal,
        )
        nested = held.space.dimension == freed.space.dimension < own.space.dimension
    except ModelError:
        return None
    return held if nested else None


def _spans(large: BoundModel, small: BoundModel) -> bool:
    """Whether only the analyses differ, the larger's terms making up the smaller's."""

    def rest(model: BoundModel) -> list[str]:
        return sorted(model.parameters.names[model.equations[0].places[0].stop :])

    plain = not any(m.parameters.constrained.any() for m in (large, small))
    if not (
        plain and rest(large) == rest(small) and np.array_equal(large.rows, small.rows)
    ):
        return False
    wide, narrow = (
        m.observed_features[m.equations[0].features[0]] for m in (large, small)
    )
    whole = ~np.isnan(wide.sum(axis=0) + narrow.sum(axis=0))
    wide, narrow = (
        np.vstack([wide[:, whole], np.ones(whole.sum())]).T,
        narrow[:, whole].T,
    )
    residuals = narrow - wide @ np.linalg.lstsq(wide, narrow)[0]
    return bool(len(wide) > wide.shape[1] and np.abs(residuals).max(initial=0) < 1e-7)
