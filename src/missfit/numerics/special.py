"""Special functions, where SciPy's are too slow for an inner loop."""

import numpy as np

from missfit.numerics.arrays import Array


def trigamma(x: Array) -> Array:
    """The second derivative of log gamma, for x > 0, to twelve digits."""
    near = sum(1 / np.square(x + k) for k in range(8))
    r = 1 / (x + 8)
    s = r * r
    series = 1 / 6 - s * (1 / 30 - s * (1 / 42 - s * (1 / 30 - s * 5 / 66)))
    return np.asarray(near + r + s / 2 + r * s * series)


def bounded_exp(x: Array) -> Array:
    """exp, kept finite so that a node of no weight cannot turn a sum into NaN."""
    return np.asarray(np.exp(np.minimum(x, 150)))


def softplus(x: Array) -> Array:
    """log(1 + exp(x))."""
    return np.asarray(np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))))
