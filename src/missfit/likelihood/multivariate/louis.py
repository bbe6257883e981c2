"""The information that normal gaps withhold: the variance of the statistics."""

from __future__ import annotations

import numpy as np
from scipy.sparse import csc_array

from missfit.likelihood.multivariate import slices
from missfit.likelihood.multivariate.blocks import Conditioned
from missfit.likelihood.multivariate.regression import Regression, triangle_places
from missfit.numerics.arrays import Array


class Withheld:
    r"""Sums the conditional covariance of products $z_a z_b$, for $z = (r, x)$.

    By Isserlis's theorem, that of $z_a z_b$ and $z_c z_d$ is the sum of
    $G_{ac,bd} = C_{ac} (\bar z_b \bar z_d + C_{bd} / 2)$ over the four ways to pair a
    factor of one with a factor of the other.
    """

    def __init__(self, regression: Regression) -> None:
        self._regression, length = regression, regression.p + regression.q
        self._lower, self._places = np.tril_indices(length), triangle_places(length)
        self._pairs = regression.p * (regression.p + 1) // 2
        # The last row stays zero, for C of a column of the design.
        self._sums = np.zeros((self._pairs + 1, len(self._lower[0])))

    def add(
        self,
        given: Conditioned,
        design: Array,
        weights: Array,
        scales: Array | float = 1.0,
    ) -> None:
        """`scales` are the expected precisions that the t gives to rows."""
        block, sums = given.block, self._sums[:-1]
        if not len(block.lacking):
            return
        high, low = np.tril_indices(len(block.lacking))
        places = self._places[block.lacking[high], block.lacking[low]]
        columns = np.arange(places.shape[1] + 1) * len(places)
        spread = csc_array(
            (given.spread[high, low].T.ravel(), places.T.ravel(), columns),
            (self._pairs, places.shape[1]),
        )
        halves = ((spread * (block.by_pattern(weights) / 2)) @ spread.T).tocoo()
        sums[halves.row, halves.col] += halves.data

        both = np.vstack([given.residuals, design]) * np.sqrt(weights * scales)
        if places.shape[1] == 1:
            sums[places[:, 0]] += np.outer(spread.data, (both @ both.T)[self._lower])
            return
        for run in slices(len(weights), sums.shape[1]):
            own = both[:, run]
            products = own[self._lower[0]] * own[self._lower[1]]
            sums += spread[:, block.pattern[run]] @ products.T

    def total(self) -> Array:
        first, second = self._regression.factors
        rows = np.minimum(self._places, self._pairs)
        total = np.zeros((len(first), len(first)))
        for a, b in ((first, second), (second, first)):
            for c, d in ((first, second), (second, first)):
                total += self._sums[rows[a][:, c], self._places[b][:, d]]
        return total
