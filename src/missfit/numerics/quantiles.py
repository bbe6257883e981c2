"""A stand-in for a random generator, whose draws are chosen quantiles."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import special

from missfit.numerics.arrays import Array

_EDGE = 2.0**-53


class Quantiles:
    """Each call takes the next normal scores (N,), one for each row of its result.

    So whatever can draw from a distribution can also lay a quadrature rule on it.
    """

    def __init__(self, scores: Iterator[Array]) -> None:
        self._scores = scores

    def standard_normal(self, size: Any) -> Array:
        if np.size(size) < 2:
            return next(self._scores)
        return np.array([next(self._scores) for _ in range(size[0])])

    def random(self, size: Any) -> Array:
        uniforms: Array = special.ndtr(self.standard_normal(size))
        return np.clip(uniforms, _EDGE, 1 - _EDGE)

    def normal(self, mean: Array, deviation: Array) -> Array:
        return mean + deviation * next(self._scores)

    def exponential(self, size: Any) -> Array:
        return np.asarray(-special.log_ndtr(-self.standard_normal(size)))

    def gamma(self, shape: Array, scale: Array | float = 1.0) -> Array:
        found = special.gammaincinv(shape, self.random(np.shape(shape)))
        return np.asarray(np.maximum(found, 1e-300) * scale)

    def beta(self, a: Array, b: Array) -> Array:
        return np.asarray(special.betaincinv(a, b, self.random(len(a))))

    def standard_t(self, df: Array, size: int) -> Array:
        scores = next(self._scores)
        tail = special.stdtrit(df, special.ndtr(-np.abs(scores)))
        return np.asarray(np.copysign(tail, scores))

    def poisson(self, mean: Array) -> Array:
        from scipy.stats import poisson

        return np.asarray(poisson.ppf(self.random(len(mean)), mean))

    def binomial(self, trials: Array, chance: Array) -> Array:
        from scipy.stats import binom

        return np.asarray(binom.ppf(self.random(len(chance)), trials, chance))
