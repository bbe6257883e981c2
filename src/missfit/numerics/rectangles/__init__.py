"""The probability that a normal vector lies in a rectangle, and its derivatives.

Limits have shape (d, n) and may be infinite. The n rectangles share one covariance.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from missfit.numerics.arrays import Array
from missfit.numerics.rectangles.box import EXACT_DIMENSIONS, Box
from missfit.numerics.rectangles.logs import log_probability
from missfit.numerics.rectangles.sequential import Points, sampled_expansion

__all__ = ["EXACT_DIMENSIONS", "log_rectangle"]


def log_rectangle(lower: ArrayLike, upper: ArrayLike, correlation: ArrayLike) -> Array:
    """log P(lower < X <= upper), for X normal with mean 0 and unit variances.

    The limits have shape (d, ...). Up to `EXACT_DIMENSIONS` the result is good to
    about 1e-8, and 1e-6 in the far tails. Beyond, it rests on 4096 fixed Sobol points
    and is good to about 1e-4, away from the tails. An empty rectangle gives -inf.
    """
    limits = np.array(np.broadcast_arrays(lower, upper), dtype=float)
    matrix = np.asarray(correlation, dtype=float)
    size = limits.shape[1]
    if matrix.shape != (size, size) or not np.linalg.eigvalsh(matrix)[0] > 0:
        raise ValueError(f"correlation must be positive definite, {size} by {size}.")
    low, high = limits.reshape(2, size, -1)
    box = Box(low, high, matrix)
    with np.errstate(all="ignore"):
        if size <= EXACT_DIMENSIONS:
            value = log_probability(box)
        else:
            points = Points(np.zeros(low.shape[1]), power=12, seed=0)
            value = sampled_expansion(box, (1,) * size, points, 0).value
    return value.reshape(limits.shape[2:])
