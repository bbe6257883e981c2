"""The degrees of freedom of a multivariate t, given each row's distance."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.optimize import brentq
from scipy.special import digamma, gammaln, zeta

from missfit.numerics.arrays import Array, Index, sums_by

# Below the first there is soon no maximum; past the second the t is the normal.
LEAST_DF, MOST_DF = 0.3, 1e4
# A gamma prior with a mean of 20 (Juárez and Steel 2010).
PRIOR_SHAPE, PRIOR_RATE = 2.0, 0.1


@dataclass(frozen=True)
class Tails:
    distances: Array  # squared
    dimensions: Index  # how many variables each row has
    weights: Array

    def scales(self, df: float) -> Array:
        """The expected precision of each row, which is its weight in the estimates."""
        return np.asarray((df + self.dimensions) / (df + self.distances))

    def llf(self, df: float) -> float:
        """All but the determinants."""
        sizes, counts = self._by_dimension
        constants = gammaln((df + sizes) / 2) - gammaln(df / 2)
        constants -= sizes / 2 * math.log(df * math.pi)
        kernels = (df + self.dimensions) * np.log1p(self.distances / df)
        return float(counts @ constants - self.weights @ kernels / 2)

    def scores(self, df: float) -> Array:
        """Each row's derivative in log df."""
        sizes, d = self._by_dimension[0], self.distances
        constants = digamma((df + sizes) / 2) - digamma(df / 2)
        kernels = (d - self.dimensions) / (df + d) - np.log1p(d / df)
        return np.asarray(df / 2 * (constants[self.dimensions] + kernels))

    def score(self, df: float) -> float:
        return float(self.weights @ self.scores(df))

    def information(self, df: float) -> float:
        """About log df, where its score is zero."""
        (sizes, counts), d = self._by_dimension, self.distances
        constants = (zeta(2, (df + sizes) / 2) - zeta(2, df / 2)) / 2
        kernels = (d**2 + df * self.dimensions) / (df * (df + d) ** 2)
        return float(-(df**2) / 2 * (counts @ constants + self.weights @ kernels))

    def scale_slopes(self, df: float) -> Array:
        """The derivative of `scales` in log df."""
        d = self.distances
        return np.asarray(df * (d - self.dimensions) / (df + d) ** 2)

    def most_likely(self, df: float) -> float:
        """ECME's step, on the likelihood of what was seen."""
        found = _root(self.score, df)
        near = abs(math.log(found / df)) < 1e-3
        return found if near or self.llf(found) >= self.llf(df) else df

    def expected_best(self, df: float, expanded: bool) -> float:
        """EM's step, on the precisions' expected log density.

        If `expanded`, their mean is a free parameter too.
        """
        scales, half = self.scales(df), (df + self.dimensions) / 2
        shares = self.weights / self.weights.sum()
        mean_log = shares @ (np.log(scales) + digamma(half) - np.log(half))
        mean = shares @ scales
        target = mean_log - (math.log(mean) if expanded else mean - 1)
        return _root(lambda x: math.log(x / 2) - digamma(x / 2) + target, df)

    def draw(self, df: float, rng: np.random.Generator) -> float:
        """A slice sample (Neal 2003) of log df, with the precisions integrated out."""

        def density(at: float) -> float:
            return self.llf(math.exp(at)) + PRIOR_SHAPE * at - PRIOR_RATE * math.exp(at)

        at = math.log(df)
        level, low = density(at) - rng.exponential(), at - 3 * rng.random()
        high = low + 3
        while density(trial := rng.uniform(low, high)) < level:
            low, high = (trial, high) if trial < at else (low, trial)
        return math.exp(trial)

    @cached_property
    def _by_dimension(self) -> tuple[Index, Array]:
        counts = sums_by(self.dimensions, self.weights)
        return np.arange(len(counts)), counts


def _root(slope: Callable[[float], float], df: float) -> float:
    """The first zero uphill of df, or the limit on that side."""
    rising = slope(df) > 0
    limit, factor = (MOST_DF, 1.2) if rising else (LEAST_DF, 1 / 1.2)
    while df != limit:
        further = min(max(df * factor, LEAST_DF), MOST_DF)
        if (slope(further) > 0) != rising:
            return float(brentq(slope, df, further, xtol=1e-13, rtol=1e-13))
        df, factor = further, factor**2
    return df
