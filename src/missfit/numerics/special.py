"""Special functions, where SciPy's are too slow for an inner loop."""

import numpy as np

from missfit.numerics.arrays import Array

_BERNOULLI = np.array([1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730])
_EVEN = np.arange(2.0, 13.0, 2.0)
_ROOT_2PI = np.sqrt(2 * np.pi)


def trigamma(x: Array) -> Array:
    """The second derivative of log gamma, for x > 0, to twelve digits."""
    near = sum(1 / np.square(x + k) for k in range(8))
    r = 1 / (x + 8)
    s = r * r
    series = 1 / 6 - s * (1 / 30 - s * (1 / 42 - s * (1 / 30 - s * 5 / 66)))
    return np.asarray(near + r + s / 2 + r * s * series)


def log_gamma(x: Array, order: int) -> list[Array]:
    """Log gamma and its derivatives up to `order`, for 0 < x < 1e75.

    Stirling's series at x + 8, less the eight factors between. They pair up as
    (x + k)(x + 7 - k) = x (x + 7) + k (7 - k), which halves the work.
    """
    u = x * (x + 7)
    pairs = [u, u + 6, u + 10, u + 12]
    z = x + 8
    log_z, r = np.log(z), 1 / z
    s = r * r

    def series(coefficients: Array) -> Array:
        total = coefficients[-1] * s
        for coefficient in coefficients[-2:0:-1]:
            total += coefficient
            total *= s
        total += coefficients[0]
        return np.asarray(total)

    value = (z - 0.5) * log_z - z + r * series(_BERNOULLI / (_EVEN * (_EVEN - 1)))
    value -= np.log(pairs[0] * pairs[1]) + np.log(pairs[2] * pairs[3] / _ROOT_2PI)
    if order == 0:
        return [value]
    slope = x + z - 1
    for pair in pairs:
        np.reciprocal(pair, out=pair)
    near = pairs[0] + pairs[1] + pairs[2] + pairs[3]
    first = log_z - 0.5 * r - s * series(_BERNOULLI / _EVEN) - slope * near
    if order == 1:
        return [value, first]
    for pair in pairs:
        pair *= pair
    second = slope * slope * (pairs[0] + pairs[1] + pairs[2] + pairs[3]) - 2 * near
    second += r + s * (0.5 + r * series(_BERNOULLI))
    return [value, first, second]


def bounded_exp(x: Array) -> Array:
    """exp, kept finite so that a node of no weight cannot turn a sum into NaN."""
    return np.asarray(np.exp(np.minimum(x, 150)))


def softplus(x: Array) -> Array:
    """log(1 + exp(x))."""
    return np.asarray(np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))))
