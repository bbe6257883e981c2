"""Rectangles under one normal distribution, and the form of their derivatives."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from math import prod
from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr, ndtr

from missfit.numerics.arrays import Array, Index
from missfit.numerics.gaussian import LOG_2PI

EXACT_DIMENSIONS = 4
NOTHING = np.zeros(0)


class Expansion(NamedTuple):
    """Values (n,), and as far as asked for, gradients (q, n) and Hessians (q, q, n).

    For a rectangle's log probability, the q coordinates are each variable's *ends*,
    then the covariances in the order of `pairs(d, 0)`. A variable has two ends, upper
    and lower, or one that moves both limits, of which one must then be infinite. A
    diagonal coordinate is half the variance, so that all of them obey the same rule:
    the derivative of P in (a, b) is that in a shift of a and a shift of b.
    """

    value: Array
    gradient: Array = NOTHING
    hessian: Array = NOTHING


@dataclass(frozen=True)
class Box:
    lower: Array  # (d, n)
    upper: Array
    covariance: Array  # (d, d); the mean is zero

    def __len__(self) -> int:
        return len(self.covariance)

    def take(self, rows: Index | slice) -> Box:
        return Box(self.lower[:, rows], self.upper[:, rows], self.covariance)

    def reordered(self, order: Sequence[int] | Index) -> Box:
        at = np.asarray(order)
        return Box(self.lower[at], self.upper[at], self.covariance[at[:, None], at])

    def standardised(self) -> Box:
        scale = 1 / np.sqrt(self.covariance.diagonal())[:, None]
        correlation = self.covariance * scale * scale.T
        return Box(self.lower * scale, self.upper * scale, correlation)


class Conditional(NamedTuple):
    """The other variables of a normal vector, given some."""

    rest: Index
    precision: Array  # of those given
    slopes: Array  # (rest, given)
    covariance: Array  # of the rest
    log_peak: float  # of the density of those given

    @classmethod
    def given(cls, covariance: Array, known: Sequence[int]) -> Conditional:
        # Unlike a product with the inverse, sweeping keeps the rest positive definite.
        order, count = _known_first(len(covariance), tuple(known)), len(known)
        swept, log_peak = covariance[order[:, None], order], -count * LOG_2PI / 2
        for k in range(count):
            pivot = swept[k, k]
            column = swept[k] / pivot
            swept -= column[:, None] * swept[k]
            swept[k] = swept[:, k] = column
            swept[k, k] = -1 / pivot
            log_peak -= np.log(pivot) / 2
        top, bottom = swept[:count, :count], swept[count:]
        return cls(order[count:], -top, bottom[:, :count], bottom[:, count:], log_peak)

    def box(self, whole: Box, x: Array) -> Box:
        """The rest of `whole` at the values x (given, K, n), as K n rectangles."""
        mean, size = times(self.slopes, x), len(self.rest)
        lower = (whole.lower[self.rest, None] - mean).reshape(size, -1)
        upper = (whole.upper[self.rest, None] - mean).reshape(size, -1)
        return Box(lower, upper, self.covariance)


def times(matrix: Array, x: Array) -> Array:
    """The product of a matrix with the first axis of x."""
    if len(x) == 1:  # matmul is slow at an outer product
        return np.asarray(matrix.reshape(-1, *[1] * (x.ndim - 1)) * x)
    flat = x.reshape(len(x), prod(x.shape[1:]))
    return np.asarray((matrix @ flat).reshape(len(matrix), *x.shape[1:]))


@cache
def pairs(size: int, offset: int) -> tuple[Index, Index]:
    """The pairs (a, b) with a + offset <= b, by rows."""
    first, second = np.triu_indices(size, offset)
    return first, second


@cache
def _known_first(size: int, known: tuple[int, ...]) -> Index:
    return np.array([*known, *(a for a in range(size) if a not in known)])


def log_interval(lower: Array, upper: Array) -> Array:
    """The log probability that a standard normal lies between the limits."""
    low, high = np.minimum(lower, -upper), np.minimum(upper, -lower)  # the lower tail
    mass = ndtr(high)
    if not (low == -np.inf).all():
        mass = np.maximum(mass - ndtr(low), 0)
    value: Array = np.log(mass)
    if (far := high < -30).any():
        top, bottom = log_ndtr(high[far]), log_ndtr(low[far])
        value[far] = top + np.log(-np.expm1(np.fmin(bottom - top, 0)))
    return value
