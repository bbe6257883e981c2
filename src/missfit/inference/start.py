"""Starting values, from the rows that each equation can use as they are."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from missfit.errors import ModelError
from missfit.families.regression import Regression, fit_regressions
from missfit.likelihood.factored.factors import Cases, Factor
from missfit.model.bound import BoundEquation, BoundModel
from missfit.model.selection import links
from missfit.numerics.arrays import Array, Index
from missfit.numerics.gaussian import pairwise_moments
from missfit.numerics.optimise import maximise

# Enough to keep a separated coefficient where the likelihood can still move it.
_RIDGE = 0.02


def starting_values(model: BoundModel, rows: Index | None = None) -> Array:
    """With `rows`, a rough start: moments and missingness equations use those alone."""
    parameters = model.parameters
    theta: Array = np.zeros(len(parameters.names))
    plain, regressions = [], []
    for equation in (e for e in model.equations if e.response not in model.latent):
        free = not parameters.constrained[equation.span].any()
        if (
            equation.is_plain_normal
            and free
            and not model.coefficients_on(equation, model.latent)
        ):
            plain.append(equation)
        else:
            regressions.append(_available_cases(model, equation, theta, rows))
    if plain:
        _from_moments(model, plain, theta, rows)
    theta = nearest_allowed(model, theta)
    if regressions:
        ridge = np.full(len(theta), _RIDGE)
        theta = fit_regressions(regressions, theta, parameters.space, ridge, 1.0).theta
    if model.correlations:
        theta = _with_correlations(model, theta, rows)
    return _with_latent(model, theta) if model.latent else theta


def _with_correlations(model: BoundModel, theta: Array, some: Index | None) -> Array:
    """From the separate fits' residuals. One that says nothing of a pair gives 0."""
    correlations, residuals, attenuation = model.correlations, [], []
    assert correlations is not None
    rows = slice(None) if some is None else some
    values, weights = model.values[:, rows], model.weights[rows]
    cases = Cases(np.nan_to_num(model.observed_features[:, rows]), values, slice(None))
    for e in model.correlated:
        seen = np.flatnonzero(~np.isnan(values[e.response]))
        own = np.full(len(weights), np.nan)
        regression = Factor(model, [e]).regression(replace(cases, where=seen))
        own[seen] = regression.derivatives(theta, 1).first[0]
        residuals.append(own)
        # A category's score is its error's mean, which varies less than the error.
        attenuation.append(
            own[seen].std() if e.family.categorical and len(seen) else 1.0
        )
    covariance = pairwise_moments(np.array(residuals), weights)[1]
    spread = np.sqrt(np.diag(covariance)) * attenuation
    matrix = np.clip(np.nan_to_num(covariance / np.outer(spread, spread)), -0.95, 0.95)
    lefts = [e.response for e in model.correlated]
    for link in (link for link in links(model) if link.own):
        a, b = lefts.index(link.outcome.response), lefts.index(link.hazard.response)
        matrix[a, b] = matrix[b, a] = 0
    np.fill_diagonal(matrix, 1)
    shrink = min(1.0, 0.95 / max(1 - np.linalg.eigvalsh(matrix)[0], 1e-9))
    theta = theta.copy()
    for (a, b), place in zip(correlations.pairs, correlations.places, strict=True):
        theta[place] = np.arctanh(shrink * matrix[a, b])
    return nearest_allowed(model, theta)


def _with_latent(model: BoundModel, theta: Array) -> Array:
    """Away from a variance or loadings of 0, where the likelihood is always flat."""
    parameters = model.parameters
    start: dict[int, float] = {}
    for latent in (model.equation_of[k] for k in model.latent):
        spreads = range(latent.places[1].start, latent.places[1].stop)
        start |= dict.fromkeys(spreads, latent.scale / 2)
        for e in (e for e in model.equations if not e.source.gap):
            loadings = model.coefficients_on(e, [latent.response])
            start |= dict.fromkeys(loadings, e.scale / latent.scale / 2)
    start = {k: x for k, x in start.items() if not parameters.held[k]}
    return nearest_allowed(model, parameters.moved(theta, start))


def nearest_allowed(model: BoundModel, theta: Array) -> Array:
    """The nearest point that meets the constraints, with the cut points kept apart."""
    space, identity = model.parameters.space, np.eye(len(theta))
    nearest = space.nearest(theta)
    if space.basis is not None and any(e.family.n_cuts > 1 for e in model.equations):
        gaps = (
            np.diff(identity[own], axis=0)
            for e in model.equations
            for own in e.cut_positions
        )
        metric = np.vstack([identity, *(1e3 * gap for gap in gaps)])
        move = np.linalg.lstsq(metric @ space.basis, metric @ (theta - nearest))[0]
        nearest = nearest + space.basis @ move
    return _positive_definite(model, nearest)


def _positive_definite(model: BoundModel, theta: Array) -> Array:
    """With the free correlations moved, if need be, until they can occur together."""
    correlations = model.correlations
    if correlations is None or correlations.room(theta) > 1e-9:
        return theta
    space = model.parameters.freeing(model.parameters.is_correlation, theta).space
    for _ in range(40):
        lift = 1e-3 - 1.2 * correlations.room(theta)
        objective = partial(correlations.barrier, weight=1.0, lift=lift)
        theta = maximise(
            objective, theta, space, tolerance=1e-4, max_iterations=3, newton=True
        ).theta
        if correlations.room(theta) > 1e-9:
            return theta
    raise ModelError(
        "No correlation matrix has the correlations that are fixed or tied. Bring "
        "them nearer to 0, or free one."
    )


def _available_cases(
    model: BoundModel, equation: BoundEquation, theta: Array, some: Index | None
) -> tuple[Regression, Array]:
    """The equation on its complete rows or, if too few, with means in its gaps.

    Its part of `theta` is set to the fit with no predictors.
    """
    column = model.columns[equation.response]
    used = (model.observed_features[k] for k in np.concatenate(equation.features))
    whole = column.seen & ~np.isnan(sum(used))
    enough = whole.sum() >= 30 + 5 * (equation.span.stop - equation.span.start)
    if enough and equation.family.categorical and not equation.cells:
        enough = len(np.unique(column.values[whole])) == len(column.distinct)
    enough = enough and not equation.source.gap
    rows = np.flatnonzero(whole if enough else column.seen)
    if equation.source.gap and some is not None and column.seen[some].any():
        rows = some[column.seen[some]]
    weights = model.weights[rows]
    if enough and equation.family.n_cuts and not equation.family.categorical:
        # Flexible cut points need every row; the incomplete ones count little.
        rows = np.flatnonzero(column.seen)
        weights = model.weights[rows] * np.where(whole[rows], 1, 0.05)
    features = model.observed_features.take(rows, axis=1)
    # The values seen say nothing yet of those that are not, nor stand-ins of anything.
    unknown = model.latent + (
        model.hidden_from(equation) if equation.source.gap else []
    )
    names = {model.columns[k].name for k in unknown}
    features[[bool(names & item.variables) for item in model.features.items]] = 0
    np.nan_to_num(features, copy=False)
    known = None if equation.known is None else model.values[equation.known, rows]
    y = model.values[equation.shown][:, rows] if equation.parts else column.values[rows]
    theta[equation.span] = equation.null_start(y, known)
    return equation.regression(features, y, known), weights


def _from_moments(
    model: BoundModel,
    equations: Sequence[BoundEquation],
    theta: Array,
    some: Index | None,
) -> None:
    """Least squares from the pairwise moments, which is exact on complete data."""
    sets = [np.append(e.features[0][1:], e.response_feature or 0) for e in equations]
    used = np.unique(np.concatenate(sets))
    rows = slice(None) if some is None else some
    means, covariance = pairwise_moments(
        model.observed_features[:, rows][used], model.weights[rows]
    )
    for equation, features in zip(equations, sets, strict=True):
        own = used.searchsorted(features)
        x, y = own[:-1], own[-1]
        slopes = np.linalg.solve(covariance[x][:, x], covariance[x, y])
        variance = max(covariance[y, y] - slopes @ covariance[x, y], 1e-15)
        theta[equation.span] = [
            means[y] - slopes @ means[x],
            *slopes,
            -np.log(variance),
        ]
