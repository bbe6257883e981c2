"""The likelihood-ratio test of one fit within another.

Dropping a predictor changes the automatic equations, and with them the data that the
likelihood describes. So the larger model is refitted, held to the smaller's terms.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy.linalg import null_space

from missfit.errors import ModelError
from missfit.inference.fitted import Fitted
from missfit.inference.hypotheses import Test
from missfit.inference.profile import restricted
from missfit.model.bound import BoundModel, Slot
from missfit.model.parameters import Parameters
from missfit.model.terms import Values, evaluate
from missfit.numerics.arrays import Array, Mask


def likelihood_ratio_test(first: Fitted, second: Fitted) -> Test:
    for fitted in (first, second):
        fitted.check_has_likelihood("A likelihood-ratio test")
        if not fitted.solution.converged:
            raise ModelError(
                "A fit did not converge, so it has no maximum to compare. Refit it."
            )
    _check_same_data(first.model, second.model)
    for large, small in ((first, second), (second, first)):
        if held := _held_to(large.model, small.model):
            df = large.model.parameters.space.dimension - held.space.dimension
            statistic, _ = restricted(large, held, large.theta)
            return Test.chi_square("Likelihood-ratio test", statistic, df)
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


def _held_to(large: BoundModel, small: BoundModel) -> Parameters | None:
    """The larger's parameters, constrained to give the smaller's written equations."""
    own, other = large.parameters, small.parameters
    within = {equation.variable: equation for equation in large.equations}
    values = _filled(large)
    relations: list[tuple[Array, float]] = []
    for narrow in (e for e in small.equations if e.source.origin == "written"):
        wide = within.get(narrow.variable)
        if wide is None or wide.family != narrow.family:
            return None
        if not set(narrow.source.predictors) <= set(values):
            return None
        for slot, place, inner in zip(
            wide.slots, wide.places, narrow.slots, strict=True
        ):
            found = _relations(slot, inner, values, wide.family.n_cuts > 0)
            if found is None:
                return None
            rows = np.zeros((len(found[0]), len(own.names)))
            rows[:, place] = found[0]
            relations += zip(rows, found[1], strict=True)
    try:
        held = replace(own, fixed=other.fixed, equal=other.equal, relations=relations)
        # The larger's own constraints must add nothing to the smaller's.
        both = replace(held.holding(own.fixed), equal=[*own.equal, *other.equal])
        agree = all(other.fixed.get(name, x) == x for name, x in own.fixed.items())
        nested = both.space.dimension == held.space.dimension < own.space.dimension
    except ModelError:
        return None
    return held if agree and nested else None


def _filled(model: BoundModel) -> Values:
    """Any possible values will do to tell whether some terms make up others."""
    values, rng = model.values.copy(), np.random.default_rng(0)
    for row, column in zip(values, model.columns, strict=True):
        row[~column.seen] = rng.choice(column.observed, (~column.seen).sum())
    return model.named(values)


def _relations(
    wide: Slot, narrow: Slot, values: Values, has_cuts: bool
) -> tuple[Array, Array] | None:
    """R and q such that Rb = q leaves `wide` just the predictors that `narrow` has."""
    (large, offset, free), (small, inner_offset, _) = (
        _design(slot, values) for slot in (wide, narrow)
    )
    usable = np.isfinite(large.sum(axis=1) + small.sum(axis=1) + offset + inner_offset)
    large = large[usable]
    targets = np.column_stack([small, inner_offset - offset])[usable]
    sizes, target_sizes = (np.linalg.norm(m, axis=0) + 1e-300 for m in (large, targets))
    if has_cuts:  # they absorb any constant
        large, targets = large - large.mean(axis=0), targets - targets.mean(axis=0)
    mixtures = np.linalg.lstsq(large / sizes, targets / target_sizes)[0]
    residuals = large / sizes @ mixtures - targets / target_sizes
    if np.linalg.norm(residuals, axis=0).max() > 1e-8:
        return None
    across = (
        null_space(mixtures[:, :-1].T, 1e-9).T if small.size else np.eye(len(sizes))
    )
    rows = np.zeros((len(across), len(free)))
    rows[:, free] = np.where(np.abs(across) < 1e-10, 0, across) * sizes
    return rows, across @ mixtures[:, -1] * target_sizes[-1]


def _design(slot: Slot, values: Values) -> tuple[Array, Array, Mask]:
    """The columns with coefficients, the sum of the offsets, and which is which."""
    size = len(next(iter(values.values())))
    matrix = evaluate([c.feature for c in slot.coefficients], values, size).T
    free = np.array([c.known is None for c in slot.coefficients], dtype=bool)
    return matrix[:, free], matrix @ [c.known or 0 for c in slot.coefficients], free
