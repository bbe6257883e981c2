"""Chooses the skew of a flexible covariate's error from the rows that show it.

With a normal error, predictors shift the variable's normal score. With a skewed one
they can also shift the variable itself, as in x = z + noise; forcing that into the
first form biases the analysis.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from missfit.families import Flexible
from missfit.families.regression import fit_regressions
from missfit.model.bound import BoundEquation
from missfit.numerics.arrays import Array
from missfit.numerics.optimise import Space

_SKEWS = np.tanh([0.3, 0.6, 0.9, 1.2, 1.5, 1.8])
_LEAST_ROWS = 100
_LEAST_GAIN = 2.0  # in log-likelihood, for each step away from the normal


def with_chosen_skew(
    equation: BoundEquation, features: Array, y: Array, counts: Array | None
) -> BoundEquation:
    family, own = equation.family, equation.features[0]
    if not isinstance(family, Flexible) or family.skew is not None or not len(own):
        return equation
    rows = ~np.isnan(y + features[own].sum(axis=0))
    weights = np.ones(rows.sum()) if counts is None else counts[rows]
    if weights.sum() < max(_LEAST_ROWS, 10 * len(own)):
        return equation
    size = len(own) + family.n_cuts
    alone = replace(equation, places=[slice(0, len(own))], cuts=slice(len(own), size))
    regression = alone.regression(features[:, rows], y[rows], None)

    def fit(skew: float, start: Array) -> tuple[float, Array]:
        tried = replace(regression, family=replace(family, skew=skew))
        ridge = np.full(size, 1e-3)
        found = fit_regressions([(tried, weights)], start, Space.free(size), ridge, 0.1)
        return found.totals.value, found.theta

    best, (top, normal) = 0.0, fit(0.0, alone.null_start(y[rows], None))
    for sign in (1, -1):
        theta = normal
        for skew in sign * _SKEWS:
            value, theta = fit(skew, theta)
            if not value > top + _LEAST_GAIN:
                break
            best, top = float(skew), value
        if best:
            break
    return replace(equation, family=replace(family, skew=best))
