"""Quadrature rules on the real line and its powers, for a near-normal integrand."""

from __future__ import annotations

from functools import cache

import numpy as np
from scipy.special import log_ndtr, ndtri, ndtri_exp, roots_hermitenorm

from missfit.numerics.arrays import Array, Index
from missfit.numerics.gaussian import LOG_2PI

GAUSS_DIMENSIONS = 3
_GAUSS_SIZES = {
    1: (3, 4, 6, 8, 11, 15, 21, 32, 65, 129, 257, 513),
    2: (3, 4, 6, 8, 11, 15, 21, 32, 48),
    3: (3, 4, 5, 7, 9, 12, 16, 21),
}
# By dimension: the least rung for the mean of a curved function.
CURVED_RUNGS = {1: 5, 2: 3, 3: 2}
_SOBOL_POWERS = (5, 6, 7, 8, 9, 10, 11, 12)
_LARGEST_HERMITE = 48
_BITS = 24


def rung_count(dimension: int) -> int:
    """How many rules of growing size `standard_rule` has."""
    return len(_GAUSS_SIZES.get(dimension, _SOBOL_POWERS))


@cache
def standard_rule(dimension: int, rung: int) -> tuple[Array, Array]:
    r"""Points (dimension, K) and log weights with $\int f \approx \sum w f(z)$."""
    if dimension > GAUSS_DIMENSIONS:
        integers = _sobol_integers(dimension, _SOBOL_POWERS[rung] + dimension // 16)
        points = balanced(ndtri((integers + 0.5) / 2**_BITS))
        return points, -_log_normal(points).sum(axis=0) - np.log(points.shape[1])
    line, log_weights = _line_rule(_GAUSS_SIZES[dimension][rung])
    grid = np.indices([len(line)] * dimension).reshape(dimension, -1)
    return line[grid], log_weights[grid].sum(axis=0)


def balanced(half: Array) -> Array:
    """Normal scores (d, K) mirrored and whitened: moments to the third are exact."""
    points = np.concatenate([half, -half], axis=1)
    root = np.linalg.cholesky(points @ points.T / points.shape[1])
    return np.asarray(np.linalg.solve(root, points))


def sobol_uniforms(dimension: int, power: int, keys: Array, seed: int = 0) -> Array:
    """2**power Sobol points, shifted digitally by each key; shape (d, K, n).

    A different shift for each row makes the rows' errors cancel, not add.
    """
    primes = np.sqrt(np.arange(dimension) * 2.0 + 2.1)
    shifts = (np.outer(1009 * primes, keys) % 1 * 2**_BITS).astype(np.int64)
    integers = _sobol_integers(dimension, power, seed)[:, :, None] ^ shifts[:, None]
    return np.asarray((integers + 0.5) / 2**_BITS)


def sobol_rule(dimension: int, power: int, keys: Array) -> tuple[Array, Array]:
    """`sobol_uniforms` on the line, with log weights; shapes (d, K, n), (K, n).

    The points are wider than the normal, with heavier tails, so no importance weight
    is large.
    """
    normal = ndtri(sobol_uniforms(dimension, power, keys))
    bend = 0.5 / np.sqrt(dimension)
    width = 1 + 0.85 * bend
    log_density = _log_normal(normal) - np.log(width * np.cosh(bend * normal))
    points = width / bend * np.sinh(bend * normal)
    return points, -log_density.sum(axis=0) - power * np.log(2)


def confine(t: Array, limits: Array) -> tuple[Array, Array]:
    """Map the line onto intervals (2, N), with the log of the map's derivative.

    A standard normal goes to a truncated one, so a near-normal integrand stays so.
    """
    sign = np.where(limits[0] > -limits[1], -1, 1)  # work in the lower tail
    low, high = log_ndtr(np.sort(limits * sign, axis=0))
    below = np.logaddexp(low + log_ndtr(-t), high + log_ndtr(t))
    x = np.clip(ndtri_exp(below) * sign, *limits)
    log_mass = high + np.log(-np.expm1(low - high))
    free = np.isinf(limits).all(axis=0)
    return np.where(free, t, x), np.where(free, 0, log_mass + (x * x - t * t) / 2)


def log_sum(values: Array) -> tuple[Array, Array]:
    """The log of the sum of exponentials over axis 0, and each term's share."""
    top = np.maximum(values.max(axis=0), -1e300)
    shares = np.exp(values - top)
    total = np.maximum(shares.sum(axis=0), 1e-300)
    shares /= total
    return top + np.log(total), shares


def log_sum_runs(values: Array, starts: Index) -> tuple[Array, Array]:
    """Like `log_sum`, over the consecutive runs that begin at `starts`."""
    lengths = np.diff(starts, append=len(values))
    top = np.maximum(np.maximum.reduceat(values, starts), -1e300)
    shares = np.exp(values - np.repeat(top, lengths))
    total = np.maximum(np.add.reduceat(shares, starts), 1e-300)
    return top + np.log(total), shares / np.repeat(total, lengths)


def run_starts(labels: Index) -> Index:
    return np.flatnonzero(np.diff(labels, prepend=-1))


def _line_rule(size: int) -> tuple[Array, Array]:
    if size <= _LARGEST_HERMITE:
        points, weights = roots_hermitenorm(size)
        return points, np.log(weights) + points**2 / 2
    # What Gauss-Hermite cannot do is steep or long-tailed: a stretched trapezoid
    # rule reaches further and is finer in the middle.
    grid, step = np.linspace(-4.5, 4.5, size, retstep=True)
    return 1.5 * np.sinh(grid), np.log(1.5 * np.cosh(grid) * step)


@cache
def _sobol_integers(dimension: int, power: int, seed: int = 0) -> Index:
    from scipy.stats import qmc  # slow to import, and most fits never need it

    sample = qmc.Sobol(dimension, bits=_BITS, seed=seed).random_base2(power)
    return np.asarray(sample.T * 2**_BITS, dtype=np.int64)


def _log_normal(points: Array) -> Array:
    return -(points**2 + LOG_2PI) / 2
