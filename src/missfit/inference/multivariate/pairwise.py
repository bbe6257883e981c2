"""Available-case moments: each from the rows that have its variables."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from missfit.inference.multivariate.curvature import MAX_PARAMETERS
from missfit.inference.multivariate.uncertainty import (
    Sampling,
    View,
    factor_of_matrix,
    slopes,
    viewed,
)
from missfit.inference.resampling import Replicates, factor_of_draws
from missfit.inference.survey import variance_of_sum
from missfit.likelihood.multivariate import slices
from missfit.numerics.arrays import Array, Index


@dataclass(frozen=True)
class Pairs:
    """Entry (j, k) is over the rows that have both; one-sided ones describe j."""

    totals: Array  # of the weights
    counts: Array  # of cases
    means: Array
    variances: Array  # with the total as divisor, as the next has
    products: Array

    @staticmethod
    def of(values: Array, weights: Array, cases: Array) -> Pairs:
        sums = np.zeros((5, len(values), len(values)))
        for run in slices(len(weights), 20 * len(values)):
            seen = 1.0 * ~np.isnan(values[:, run])
            filled, present = np.nan_to_num(values[:, run]), (seen * weights[run]).T
            sums[:3] += [own @ present for own in (seen, filled, filled**2)]
            sums[3] += (filled * weights[run]) @ filled.T
            sums[4] += (seen * cases[run]) @ seen.T
        totals, means = sums[0], sums[1] / sums[0]
        variances = sums[2] / totals - means**2
        variances[variances < 1e-12 * sums[2] / totals] = 0
        return Pairs(
            totals, sums[4], means, variances, sums[3] / totals - means * means.T
        )

    @property
    def covariance(self) -> Array:
        return np.where(self.counts > 1, self.products * self.inflation(1), np.nan)

    @property
    def correlation(self) -> Array:
        spreads = np.sqrt(self.variances * self.variances.T)
        return np.where(spreads > 0, np.clip(self.products / spreads, -1, 1), np.nan)

    def inflation(self, lost: int) -> Array:
        return self.counts / np.where(self.counts > lost, self.counts - lost, np.nan)


@dataclass(frozen=True)
class AvailableCases:
    """Theta is the means, then a lower triangle of covariances.

    If `correlated`, the triangle has correlations off its diagonal.
    """

    numbers: Array  # (p, rows), standardised
    cases: Array  # (rows,): how many each stands for
    pairs: Pairs
    sampling: Sampling
    correlated: bool

    @cached_property
    def theta(self) -> Array:
        return self._theta(self.pairs)

    @cached_property
    def replicates(self) -> Replicates:
        return self.sampling.replicates(self._refit, len(self.theta))

    @property
    def has_errors(self) -> bool:
        return self.sampling.cov == "bootstrap" or len(self.theta) <= MAX_PARAMETERS

    def values(self, view: View) -> Array:
        return view(self.theta)

    def factor(self, view: View) -> Array:
        if self.sampling.cov == "bootstrap":
            return factor_of_draws(viewed(view, self.replicates.values))
        if not self.has_errors:
            return np.full((len(view(self.theta)), 1), np.nan)
        sampling = self.sampling
        spread = variance_of_sum(
            self._influences(), sampling.weights, sampling.rows, sampling.design
        )
        unknown = ~np.isfinite(spread.diagonal())
        factor = factor_of_matrix(np.nan_to_num(spread))
        factor[unknown] = np.nan
        return slopes(view, self.theta, factor)

    def _theta(self, pairs: Pairs) -> Array:
        matrix = pairs.covariance
        if self.correlated:
            matrix = np.where(np.eye(len(matrix)), matrix, pairs.correlation)
        return np.append(pairs.means.diagonal(), matrix[np.tril_indices(len(matrix))])

    def _refit(self, weights: Array) -> Array | str:
        cases = weights if self.sampling.design is None else self.cases
        theta = self._theta(Pairs.of(self.numbers, weights, cases))
        lost = np.isnan(theta) & ~np.isnan(self.theta)
        return "a pair of variables had too few rows" if lost.any() else theta

    def _influences(self) -> Iterator[tuple[Array, Index]]:
        """Each row's effect on theta, scaled up where rows are few."""
        pairs, size = self.pairs, len(self.numbers)
        j, k = np.tril_indices(size)
        ratio = (j != k) & self.correlated
        deviations = np.sqrt(pairs.variances)
        first, second = (
            np.where(ratio, d[j, k], 1)[:, None] for d in (deviations, deviations.T)
        )
        centre = pairs.products[j, k, None] / first / second
        # A design's variance has its own correction, for the clusters that it has.
        simple = self.sampling.design is None
        of_means = pairs.inflation(simple).diagonal() ** 0.5 / pairs.totals.diagonal()
        of_pairs = np.where(ratio, pairs.inflation(3)[j, k], pairs.inflation(1)[j, k])
        of_pairs = of_pairs / pairs.totals[j, k]
        rows = np.arange(len(self.cases))
        for run in slices(len(rows), 8 * len(j)):
            seen = ~np.isnan(self.numbers[:, run])
            filled = np.nan_to_num(self.numbers[:, run])
            u = (filled[j] - pairs.means[j, k, None]) / first
            v = (filled[k] - pairs.means[k, j, None]) / second
            products = u * v - centre * np.where(ratio[:, None], (u * u + v * v) / 2, 1)
            means = (
                (filled - pairs.means.diagonal()[:, None]) * seen * of_means[:, None]
            )
            products *= (seen[j] & seen[k]) * of_pairs[:, None]
            yield np.vstack([means, products]), rows[run]
