"""What the information at the maximum says: the covariance, or why there is none."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.linalg.lapack import dpotrf

from missfit.errors import NotIdentifiedError
from missfit.inference.estimate import Solution
from missfit.model.bound import BoundEquation, BoundModel
from missfit.numerics.arrays import Array, Mask

# A linear predictor whose standard error is this large is on its way to infinity.
_UNBOUNDED_ERROR = 300.0
# The least share of the complete-data information that must remain, in any direction.
_LEAST_OBSERVED = 1e-6
_WEAKLY_OBSERVED = 0.005


@dataclass(frozen=True)
class Curvature:
    inverse: Array  # of the information, within `basis`
    basis: Array  # the directions in which the parameters are free and finite
    unknown: Mask  # the parameters that have no standard error
    notes: list[str]
    failure: str | None  # why the analysis cannot be trusted


def examine(model: BoundModel, solution: Solution) -> Curvature:
    parameters, totals = model.parameters, solution.totals
    size, notes, failure = len(solution.theta), [], None
    unknown = parameters.space.at_limit(solution.theta)
    notes += [_limit_note(e, unknown) for e in model.equations if unknown[e.span].any()]
    held: list[Array] = [np.eye(size)[:, unknown]]
    for equation in model.equations:
        directions = _unbounded_directions(model, equation, totals.complete)
        if not directions.shape[1]:
            continue
        held.append(directions)
        affected = _involved(model, directions)
        unknown = unknown | affected
        names = _names(model, affected, equation)
        if equation is model.equations[0]:
            failure = (
                f"Separation: {names} can predict {equation.variable!r} perfectly, so "
                "the estimates run to infinity. Merge levels, or drop the term."
            )
        else:
            notes.append(
                f"In the equation for {equation.variable!r}, {names} reach the "
                "boundary: some values are never seen in a group, and get probability "
                "0 there."
            )

    basis = parameters.space.directions(np.hstack(held))
    observed = basis.T @ totals.information @ basis
    root, indefinite = dpotrf(basis.T @ totals.complete @ basis, lower=True, clean=True)
    whiten = np.linalg.inv(root) if len(root) and not indefinite else np.eye(len(root))
    relative = whiten @ observed @ whiten.T
    if not dpotrf(relative - _WEAKLY_OBSERVED * np.eye(len(root)))[1]:
        inverse = whiten.T @ np.linalg.inv(relative) @ whiten
        return Curvature(basis @ inverse @ basis.T, basis, unknown, notes, failure)

    shares, vectors = np.linalg.eigh(relative)
    directions = basis @ whiten.T @ vectors
    flat = shares < (1e-3 if solution.sampled else _LEAST_OBSERVED)
    names = _names(model, _involved(model, directions[:, :1], 0.2))
    if flat.any() and solution.converged and failure is None:
        raise NotIdentifiedError(
            f"The data cannot determine {names}: the likelihood is flat there, because "
            "the values that would show it are missing. Drop a term, merge levels, or "
            "fix one of these parameters."
        )
    if flat.any():
        unknown = unknown | _involved(model, directions[:, flat])
    else:
        notes.append(
            f"Over {1 - _WEAKLY_OBSERVED:.1%} of the information on a combination of "
            f"{names} is missing, so those estimates rest on the form of the model."
        )
    inverse = (directions[:, ~flat] / shares[~flat]) @ directions[:, ~flat].T
    return Curvature(inverse, basis, unknown, notes, failure)


def _limit_note(equation: BoundEquation, at_limit: Mask) -> str:
    shapes = zip(equation.family.shapes, equation.places[1:], strict=True)
    shape = next(shape for shape, place in shapes if at_limit[place].any())
    if shape.at_limit is None:
        raise NotIdentifiedError(
            f"The predictors of {equation.variable!r} fit it exactly in the rows that "
            f"have them all ({equation.source.formula}), so its variance cannot be "
            "estimated. Drop a collinear variable, or use fewer terms."
        )
    return f"{shape.name}({equation.variable}) has no upper bound: {shape.at_limit}."


def _unbounded_directions(
    model: BoundModel, equation: BoundEquation, complete: Array
) -> Array:
    """Directions in which even complete data say nothing of a linear predictor."""
    size = len(complete)
    if not equation.family.separable:
        return np.empty((size, 0))
    means = equation.places[: len(equation.family.mean_labels)]
    outside = np.ones(size, dtype=bool)
    outside[means[0].start : means[-1].stop] = outside[equation.cuts] = False
    own: Array = np.eye(size)[:, ~outside]
    if model.parameters.constrained[~outside].any():
        own = model.parameters.space.directions(np.eye(size)[:, outside])
    values, vectors = np.linalg.eigh(own.T @ complete @ own)
    small = values < 0.01
    directions: Array = own @ vectors[:, small]
    if not small.any():
        return directions
    features = np.nan_to_num(model.observed_features[equation.features[0]])
    # One wild value is predicted perfectly by any slope, and shows no separation.
    low, high = np.quantile(features, [0.05, 0.95], axis=1, keepdims=True)
    margin = np.where(high > low, 10 * (high - low), np.inf)
    features = np.clip(features, low - margin, high + margin)
    reach = np.abs(directions[equation.cuts]).max(axis=0, initial=0)
    for place in means:
        reach = np.maximum(reach, np.abs(directions[place].T @ features).max(axis=1))
    return directions[:, reach**2 > _UNBOUNDED_ERROR**2 * values[small]]


def _involved(model: BoundModel, directions: Array, share: float = 1e-3) -> Mask:
    """The parameters, in the user's terms, that move along the directions."""
    matrix = model.parameters.matrix
    moves = np.abs(matrix @ directions) / np.linalg.norm(matrix, axis=1)[:, None]
    return np.asarray((moves > share * moves.max(axis=0)).any(axis=1))


def _names(
    model: BoundModel, which: Mask, equation: BoundEquation | None = None
) -> str:
    parameters = model.parameters
    names = [parameters.names[k] for k in parameters.shown if which[k]]
    terms = [name for name in names if not name.endswith("~Intercept")]
    if equation is not None:
        terms = [name.removeprefix(f"{equation.variable}~") for name in terms]
    names = terms or names
    more = f" and {len(names) - 8} more" if len(names) > 8 else ""
    return ", ".join(map(repr, names[:8])) + more
