"""Little's (1988) test that gaps are completely at random."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from missfit.data.patterns import sorted_by_pattern
from missfit.errors import DataError, NotIdentifiedError
from missfit.inference.estimate import Control
from missfit.inference.hypotheses import Test
from missfit.inference.multivariate.search import highest, naming
from missfit.likelihood.multivariate.blocks import split
from missfit.likelihood.multivariate.normal import NormalModel
from missfit.likelihood.multivariate.regression import Point
from missfit.numerics.arrays import Array
from missfit.numerics.parallel import numerical_work

_REMEDY = "Name fewer columns for the test."


def little_test(values: Array, names: Sequence[str], weights: Array) -> Test:
    r"""$\sum_j n_j (\bar y_j - \mu_j)' \Sigma_j^{-1} (\bar y_j - \mu_j)$, by pattern.

    `values` (variables, rows) has NaN in its gaps, and no constant variable. It is
    standardised in place. `weights` count each row's cases.
    """
    with numerical_work(), naming(names, _REMEDY):
        for own in values:
            own -= np.nanmean(own)
            own /= np.nanstd(own)
        converged, point = _maximum(values, weights)
        means, sizes = _pattern_means(values, weights)
        statistic = sum(
            float(sizes[own.block.rows] @ own.distances)
            for own in (
                b.condition(point.precision, point.coefficients) for b in split(means)
            )
        )
    dimensions = int((~np.isnan(means)).sum())
    if dimensions <= len(values):
        raise DataError(
            "Little's test compares the patterns of gaps that share a variable, and "
            "none do. Add a column that more rows have."
        )
    if not converged:
        raise NotIdentifiedError(
            "Little's test needs the means and covariances, and their fit did not "
            f"converge. {_REMEDY}"
        )
    return Test.chi_square("Little's MCAR test", statistic, dimensions - len(values))


def _maximum(values: Array, weights: Array) -> tuple[bool, Point]:
    model = NormalModel(values, None, weights)
    found = highest(model, "auto", Control(), model.closed_form())
    return found.converged, model.regression.point(found.climb.theta)


def _pattern_means(values: Array, weights: Array) -> tuple[Array, Array]:
    order, starts = sorted_by_pattern(np.isnan(values))
    sizes = np.add.reduceat(weights[order], starts)
    sums = [np.add.reduceat((own * weights)[order], starts) for own in values]
    return np.array(sums) / sizes, sizes
