"""What the information at the maximum says: the covariance, or why there is none."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.linalg.lapack import dpotrf

from missfit.display.text import listed
from missfit.errors import NotIdentifiedError
from missfit.inference.estimate import Solution
from missfit.likelihood.factored.factors import groups_of
from missfit.model.bound import BoundEquation, BoundModel
from missfit.model.latent import latent_spreads, runaway_loadings
from missfit.numerics.arrays import Array, Mask

# A linear predictor whose standard error is this large is on its way to infinity.
_UNBOUNDED_ERROR = 300.0
_FAR = 5.0  # a hazard's linear predictor on its way to infinity has passed this
_IDLE_ERROR = 30.0  # of the intercept of such a hazard
_STEP_LIKE = 25.0  # in log odds for each standard deviation
# The least share of the complete-data information that must remain, in any direction.
_LEAST_OBSERVED = 1e-6
_WEAKLY_OBSERVED = 0.005
_VANISHING = 0.015  # a latent deviation, beside its scale, that is as good as 0
_NEAR_LIMIT = 0.05  # the least eigenvalue of a correlation matrix
_VAGUE_ERROR = 10.0  # of the atanh of a correlation


@dataclass(frozen=True)
class Curvature:
    inverse: Array  # of the information, within `basis`
    basis: Array  # the directions in which the parameters are free and finite
    unknown: Mask  # the parameters that have no standard error
    notes: list[str]
    failure: str | None  # why the analysis cannot be trusted
    boundary: Mask  # the parameters whose best value is infinite, or at a limit


def examine(model: BoundModel, solution: Solution) -> Curvature:
    parameters, totals = model.parameters, solution.totals
    size, notes, failure = len(solution.theta), [], None
    spreads = latent_spreads(model, solution.theta)
    unknown = parameters.space.at_limit(solution.theta) | (spreads < _VANISHING)
    notes += [
        _limit_note(model, e, unknown) for e in model.equations if unknown[e.span].any()
    ]
    held: list[Array] = [np.eye(size)[:, unknown]]
    steep = _steep_slopes(model, solution)
    runaway = runaway_loadings(model, solution.theta)
    # The analysis rests on these, so a coefficient at infinity in them voids it.
    central = [e.response for e in (model.equations[0], *model.correlated)]
    for equation in model.equations:
        idle = _idle_causes(model, equation, solution)
        directions = np.hstack(
            [
                _unbounded_directions(model, equation, solution),
                *(np.eye(size)[:, equation.places[slot]] for slot in idle),
            ]
        )
        if not directions.shape[1]:
            continue
        held.append(directions)
        affected = _involved(model, directions)
        unknown = unknown | affected
        for slot in idle:
            affected[equation.places[slot]] = False
            notes.append(
                f"The hazard {equation.slots[slot].label} is on the boundary: the best "
                "fit gives that cause probability 0, so its parameters have no "
                "standard errors, and the others' take it to be 0."
            )
        names = _names(model, affected, equation)
        if affected[model.hidden_slopes].any():
            steep[model.hidden_slopes] |= affected[model.hidden_slopes]
        elif affected.any() and equation.response in central:
            failure = (
                f"Separation: {names} can predict {equation.variable!r} perfectly, so "
                "the estimates run to infinity. Merge levels, or drop the term."
            )
        elif affected.any():
            notes.append(
                f"In the equation for {equation.variable!r}, {names} reach the "
                "boundary: some values are never seen in a group, and get probability "
                "0 there."
            )
    extreme = _extreme_correlations(model, solution) | runaway
    if steep.any() or extreme.any():
        separation = failure
        first = parameters.names[int((steep if steep.any() else extreme).argmax())]
        failure = (
            f"The fit is on a boundary: the slope {_names(model, steep)} runs to "
            "infinity, or so far that a threshold might decide what is missing. Wald "
            f"errors do not hold there, and are not given. Use profile({first!r}), or "
            "set the slope with mf.sensitivity."
        )
        if separation and not steep.any():
            failure = separation
        elif runaway.any():
            failure = (
                f"The fit is on a boundary: the loading {_names(model, runaway)} runs "
                "to infinity, leaving that outcome no error but the latent variable. "
                "Wald errors are not given. Use an offset, or set the loading with "
                "fixed=."
            )
        elif not steep.any():
            failure = (
                f"The fit is on a boundary, at the limit of {_names(model, extreme)}, "
                "where one error determines another. The answer then rests on the "
                "normal distribution alone, and Wald errors are not given. Use "
                f"profile({first!r}), or set the correlation with fixed= or "
                "mf.sensitivity."
            )
        everything = np.ones(size, dtype=bool)
        basis = parameters.space.directions(np.hstack(held))
        return Curvature(
            np.zeros((size, size)),
            basis,
            everything,
            notes,
            failure,
            unknown | steep | extreme,
        )

    boundary = unknown
    basis = parameters.space.directions(np.hstack(held))
    observed = basis.T @ totals.information @ basis
    # Near 0, a latent variance is judged on its own scale, not that of its logarithm.
    units = np.minimum(spreads, 1) ** 2
    complete = (
        basis.T @ (_yardstick(model, totals.complete) * np.outer(units, units)) @ basis
    )
    root, indefinite = dpotrf(complete, lower=True, clean=True)
    whiten = np.linalg.inv(root) if len(root) and not indefinite else np.eye(len(root))
    relative = whiten @ observed @ whiten.T
    if not dpotrf(relative - _WEAKLY_OBSERVED * np.eye(len(root)))[1]:
        inverse = whiten.T @ np.linalg.inv(relative) @ whiten
        return Curvature(
            basis @ inverse @ basis.T, basis, unknown, notes, failure, boundary
        )

    shares, vectors = np.linalg.eigh(relative)
    directions = basis @ whiten.T @ vectors
    # Just off the top of a curved ridge, what is left of the score bends it a little.
    bend = 30 * np.sqrt(
        abs(solution.trace[-1][2] if solution.trace else 0) / model.weights.sum()
    )
    least = np.clip(bend, _LEAST_OBSERVED, 1e-4)
    flat = shares < (1e-3 if solution.sampled else least)
    moving = _involved(model, directions[:, :1], 0.2)
    names = _names(model, moving)
    if (
        flat.any()
        and solution.converged
        and failure is None
        and not _only_hazards(model, directions[:, flat])
    ):
        remedy = "Drop a term, merge levels, or fix one of these parameters."
        hazards = any(e.source.gap and moving[e.span].any() for e in model.equations)
        if hazards and not moving[parameters.is_correlation].any():
            remedy = (
                "Leave a predictor out of the missingness equation, record the causes, "
                "or set the slope, with fixed= or mf.sensitivity."
            )
        elif moving[parameters.is_correlation].any():
            remedy = "Set the correlation with fixed=, or add an instrument."
        elif any(moving[model.equation_of[k].span].any() for k in model.latent):
            remedy = "Share the latent variable among more outcomes, or fix its sigma."
        elif any(e.bounds and moving[e.span].any() for e in model.equations):
            remedy = (
                "Merge a group that is censored in every row, or fix sigma if all the "
                "bounds are at one threshold."
            )
        cause = ", because the values that would show it are missing"
        cause *= not (model.latent or model.correlated)
        raise NotIdentifiedError(
            f"The data cannot determine {names}: the information is singular{cause}. "
            f"{remedy}"
        )
    if flat.any():
        unknown = unknown | _involved(model, directions[:, flat])
    else:
        notes.append(
            f"Over {1 - _WEAKLY_OBSERVED:.1%} of the information on a combination of "
            f"{names} is missing, so those estimates rest on the form of the model."
        )
    inverse = (directions[:, ~flat] / shares[~flat]) @ directions[:, ~flat].T
    return Curvature(inverse, basis, unknown, notes, failure, boundary)


def _only_hazards(model: BoundModel, directions: Array) -> bool:
    """Whether a grid's slope has merged two causes, which harms nothing else."""
    moving = _involved(model, directions)
    flat = [e.source for e in model.equations if moving[e.span].any()]
    return bool(flat) and all(any(h.held for h in e.hazards) for e in flat)


def _limit_note(model: BoundModel, equation: BoundEquation, at_limit: Mask) -> str:
    if equation.source.origin == "latent":
        return (
            f"sigma({equation.variable}) is on the boundary, at 0: the data show no "
            "shared variation of the signs that the offsets allow. If the outcomes "
            "are related the other way, change an offset's sign or free its loading."
        )
    shapes = zip(
        equation.family.shapes, equation.places[len(equation.means) :], strict=True
    )
    shape = next(shape for shape, place in shapes if at_limit[place].any())
    if shape.at_limit is None and model.coefficients_on(equation, model.latent):
        return (
            f"{shape.name}({equation.variable}) is on the boundary: the best fit "
            f"leaves {equation.variable!r} next to no error but the latent variable. "
            "It is held there, and the other standard errors take it as known. If that "
            "is not plausible, set it with fixed=."
        )
    if shape.at_limit is None:
        raise NotIdentifiedError(
            f"The predictors of {equation.variable!r} fit it exactly in the rows that "
            f"have them all ({equation.source.formula}), so its variance cannot be "
            "estimated. Drop a collinear variable, or use fewer terms."
        )
    return f"{shape.name}({equation.variable}) has no upper bound: {shape.at_limit}."


def _unbounded_directions(
    model: BoundModel, equation: BoundEquation, solution: Solution
) -> Array:
    """Directions in which even complete data say nothing of a linear predictor."""
    complete = solution.totals.complete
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
    reach = np.abs(directions[equation.cuts]).max(axis=0, initial=0)
    for own_features, place in zip(equation.features, means, strict=False):
        features = np.nan_to_num(model.observed_features[own_features])
        if (
            equation.source.hazards
            and abs(solution.theta[place] @ features).max() < _FAR
        ):
            continue  # causes that cannot be told apart are flat, yet finite
        # One wild value is predicted perfectly by any slope, and shows no separation.
        low, high = np.quantile(features, [0.05, 0.95], axis=1, keepdims=True)
        margin = np.where(high > low, 10 * (high - low), np.inf)
        features = np.clip(features, low - margin, high + margin)
        reach = np.maximum(reach, np.abs(directions[place].T @ features).max(axis=1))
    return directions[:, reach**2 > _UNBOUNDED_ERROR**2 * np.abs(values[small])]


def _steep_slopes(model: BoundModel, solution: Solution) -> Mask:
    """The hazards' slopes that are infinite, or so steep that they might as well be."""
    steep = np.zeros(len(solution.theta), dtype=bool)
    sizes = np.abs(solution.theta)
    steep[model.hidden_slopes] = sizes[model.hidden_slopes] > _STEP_LIKE
    if steep.any() and not solution.escaped:
        # The step's width, 1 / slope, is as many errors from 0 as the slope is.
        steep &= sizes**2 < 3**2 * _variances(model, solution)
    return steep


def _extreme_correlations(model: BoundModel, solution: Solution) -> Mask:
    """The free correlations that bring their matrix to its limit, if they do."""
    extreme, correlations = (
        np.zeros(len(solution.theta), dtype=bool),
        model.correlations,
    )
    if correlations is None or correlations.room(solution.theta) > _NEAR_LIMIT:
        return extreme
    values, vectors = np.linalg.eigh(correlations.matrices(solution.theta))
    cell = values[:, 0].argmin()
    shares = np.triu(np.abs(np.outer(*[vectors[cell, :, 0]] * 2)), 1)
    extreme[correlations.positions[cell][shares > 0.2 * shares.max()]] = True
    extreme &= ~model.parameters.held
    # The likelihood can also level off before the limit, as with an empty cell.
    vague = _variances(model, solution)[extreme].max(initial=0) > _VAGUE_ERROR**2
    return np.asarray(extreme & (solution.escaped or vague))


def _yardstick(model: BoundModel, complete: Array) -> Array:
    """Complete data would also show causes and censored values: add about as much."""
    complete, bounded = complete.copy(), model.bounded(model.values)
    for e in model.equations:
        rows = (
            model.columns[e.response].seen if e.source.hazards else bounded[e.response]
        )
        own = np.arange(e.span.start, e.span.stop)
        complete[own, own] += 0.01 * model.weights[rows].sum()
    # A group integrates its own gaps, so its information does not count them.
    step = len(model.rows) // 5_000 + 1
    for e in (e for group in groups_of(model) for e in group.members):
        for features, place in zip(e.features, e.places, strict=True):
            x = np.nan_to_num(model.observed_features[features, ::step])
            complete[place, place] += 0.01 * step * (x * model.weights[::step]) @ x.T
    own = np.flatnonzero(model.parameters.is_correlation)
    complete[own, own] += 0.3 * model.weights.sum()
    return complete


def _idle_causes(
    model: BoundModel, equation: BoundEquation, solution: Solution
) -> list[int]:
    """The slots of the hazards that cannot be told from 0 in any row."""
    gap, idle = equation.source.gap, []
    if gap is None:
        return []
    for j, place in enumerate(equation.places):
        slopes = -solution.theta[place] if gap.observed else solution.theta[place]
        if slopes[0] < -_FAR:  # the mean over rows, so it is quick to rule out
            features = np.nan_to_num(model.observed_features[equation.features[j]])
            vague = _variances(model, solution)[place.start] > _IDLE_ERROR**2
            idle += [j] * bool(vague and (slopes @ features).max() < -_FAR)
    return idle


def _variances(model: BoundModel, solution: Solution) -> Array:
    basis = model.parameters.space.directions()
    values, vectors = np.linalg.eigh(basis.T @ solution.totals.information @ basis)
    return np.asarray(np.square(basis @ vectors) @ (1 / np.maximum(abs(values), 1e-12)))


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
    return listed(terms or names)
