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
from missfit.inference.matching import counterpart, live_latent, matched
from missfit.inference.profile import fall_test, signed_fall
from missfit.model.bound import BoundModel
from missfit.model.parameters import Parameters
from missfit.numerics.arrays import Array


def likelihood_ratio_test(first: Fitted, second: Fitted) -> Test:
    large, held, df = held_within(first, second)
    fall, _ = signed_fall(large, held, large.theta)
    return fall_test(large, "Likelihood-ratio test", fall, df)


def held_within(first: Fitted, second: Fitted) -> tuple[Fitted, Parameters, int]:
    """The larger fit, its parameters held to give the smaller, and the df lost."""
    for fitted in (first, second):
        fitted.check_has_likelihood("A likelihood-ratio test")
        if not fitted.solution.converged:
            raise ModelError(
                "A fit did not converge, so it has no maximum to compare. Refit it."
            )
    _check_same_data(first.model, second.model)
    _check_same_causes(first.model, second.model)
    for large, small in ((first, second), (second, first)):
        if held := _held_to(large.model, small.model):
            df = large.model.parameters.space.dimension - held.space.dimension
            return large, held, df
    raise ModelError(
        _why_apart(first.model, second.model)
        or "Neither model is a special case of the other. Write the larger as the "
        "smaller plus further terms, or compare aic where both have the same other "
        "equations."
    )


def is_nested(small: BoundModel, large: BoundModel) -> bool:
    return _held_to(large, small) is not None


def modelled_gaps(model: BoundModel) -> set[tuple[str, str | None, int, int]]:
    """Each gap that has an equation, with its numbers at risk and removed."""
    found = set()
    for e in model.equations:
        if gap := e.source.gap:
            column = model.columns[e.response]
            removed = column.seen & ((column.values > 0) != gap.observed)
            found.add(
                (
                    gap.variable,
                    gap.cause,
                    model.count(column.seen),
                    model.count(removed),
                )
            )
    return found


def _check_same_causes(first: BoundModel, second: BoundModel) -> None:
    own, other = modelled_gaps(first), modelled_gaps(second)
    if own and other and own != other:
        raise ModelError(
            "The fits model different causes, or the same ones in another order, so "
            "their likelihoods cannot be compared. Write the same missingness "
            "equations in both, with fewer terms in one."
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
        response = model.columns[model.position[own.variable]]
        column = model.columns[model.position[name]]
        rows = response.seen & column.seen
        x, y = column.values[rows], response.values[rows]
        return np.asarray(
            np.array([rows[rows], x * x, (x + y) ** 2, (x + 1) ** 2])
            @ model.weights[rows]
        )

    for name in (n for n, k in first.position.items() if k not in first.latent):
        if name in second.position and not np.allclose(
            summary(first, name), summary(second, name), rtol=1e-10, atol=0
        ):
            raise ModelError(
                f"The fits use different rows or values of {name!r}, so their "
                "likelihoods cannot be compared. Fit both to the same data, with "
                "cases='all'."
            )


def _held_to(large: BoundModel, small: BoundModel) -> Parameters | None:
    """The larger's parameters, held to give the smaller's predictors and correlations.

    Only the equations that the smaller writes or constrains are compared.
    """
    if _why_apart(large, small) or (terms := matched(large, small)) is None:
        return None
    own, other = large.parameters, small.parameters
    left, right, constant = terms
    outer, inner = own.space.directions(), other.space.directions()
    gap = right @ other.space.origin - left @ own.space.origin + constant
    design, targets = left @ outer, np.column_stack([right @ inner, gap])
    mixtures = np.linalg.lstsq(design, targets, rcond=1e-11)[0]
    if np.abs(design @ mixtures - targets).max() > 1e-7 * max(np.abs(gap).max(), 1):
        return None
    allowed = np.hstack([mixtures[:, :-1], null_space(design, 1e-11)])
    across = null_space(allowed.T, 1e-9).T if allowed.size else np.eye(len(allowed))
    rows = across @ outer.T
    rows[np.abs(rows) < 1e-10] = 0
    point = own.space.origin + outer @ mixtures[:, -1]
    relations = list(zip(rows, rows @ point, strict=True))
    return replace(own, relations=relations) if relations else None


def _why_apart(first: BoundModel, second: BoundModel) -> str | None:
    """Where terms might match, and yet the chi-square would be wrong."""
    own, other = live_latent(first), live_latent(second)
    for name in sorted({*own, *other}):
        if own.get(name) != other.get(name):
            return (
                f"One fit has no variance in the latent {name!r} where the other has. "
                "That is on a boundary, so the chi-square does not hold. Use "
                f"test_latent({name!r}) on the larger fit."
            )
    for one, two in ((first, second), (second, first)):
        for e in (e for e in one.correlated if counterpart(two, e)[0] is None):
            return (
                f"Only one fit has the correlated equation for {e.variable!r}. Write "
                "the same equations in both, or use test_mechanism."
            )
    return None
