"""Starting values, from the rows that each equation can use as they are."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from missfit.families.regression import Regression, fit_regressions
from missfit.model.bound import BoundEquation, BoundModel
from missfit.numerics.arrays import Array, Index
from missfit.numerics.gaussian import pairwise_moments

# Enough to keep a separated coefficient where the likelihood can still move it.
_RIDGE = 0.02


def starting_values(model: BoundModel, rows: Index | None = None) -> Array:
    """With `rows`, missingness equations start from those alone."""
    parameters = model.parameters
    theta: Array = np.zeros(len(parameters.names))
    plain, regressions = [], []
    for equation in model.equations:
        free = not parameters.constrained[equation.span].any()
        if equation.is_plain_normal and free:
            plain.append(equation)
        else:
            regressions.append(_available_cases(model, equation, theta, rows))
    if plain:
        _from_moments(model, plain, theta)
    theta = nearest_allowed(model, theta)
    if not regressions:
        return theta
    ridge = np.full(len(theta), _RIDGE)
    return fit_regressions(regressions, theta, parameters.space, ridge, 1.0).theta


def nearest_allowed(model: BoundModel, theta: Array) -> Array:
    """The nearest point that meets the constraints, with the cut points kept apart."""
    space, identity = model.parameters.space, np.eye(len(theta))
    nearest = space.nearest(theta)
    if space.basis is None or not any(e.family.n_cuts > 1 for e in model.equations):
        return nearest
    gaps = [1e3 * np.diff(identity[e.cuts], axis=0) for e in model.equations]
    metric = np.vstack([identity, *gaps])
    move = np.linalg.lstsq(metric @ space.basis, metric @ (theta - nearest))[0]
    return np.asarray(nearest + space.basis @ move)


def _available_cases(
    model: BoundModel, equation: BoundEquation, theta: Array, some: Index | None
) -> tuple[Regression, Array]:
    """The equation on its complete rows or, if too few, with means in its gaps.

    Its part of `theta` is set to the fit with no predictors.
    """
    column = model.columns[equation.response]
    used = model.observed_features[np.concatenate(equation.features)]
    whole = column.seen & ~np.isnan(used.sum(axis=0))
    enough = whole.sum() >= 30 + 5 * (equation.span.stop - equation.span.start)
    if enough and equation.family.categorical:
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
    if equation.source.gap:  # the values seen say nothing yet of those that are not
        features[np.isnan(features).any(axis=1)] = 0
    np.nan_to_num(features, copy=False)
    known = None if equation.known is None else model.values[equation.known, rows]
    theta[equation.span] = equation.null_start(column.values[rows], known)
    return equation.regression(features, column.values[rows], known), weights


def _from_moments(
    model: BoundModel, equations: Sequence[BoundEquation], theta: Array
) -> None:
    """Least squares from the pairwise moments, which is exact on complete data."""
    sets = [np.append(e.features[0][1:], e.response_feature or 0) for e in equations]
    used = np.unique(np.concatenate(sets))
    means, covariance = pairwise_moments(model.observed_features[used], model.weights)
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
