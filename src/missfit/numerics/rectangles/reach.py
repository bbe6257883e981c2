"""Where in a rectangle the normal density lies, by trying each face in turn."""

from __future__ import annotations

from functools import cache
from itertools import combinations

import numpy as np

from missfit.numerics.arrays import Array, Index, Mask
from missfit.numerics.rectangles.box import Box, Conditional, times

_NEGLIGIBLE = 25.0  # a fall in the log density


def reach(box: Box) -> tuple[Array, Array, Array]:
    """The greatest of -x'Wx/2, and the range of the first variable where it is near.

    The peak is the centre of some face, and each end of the range is where some face
    meets a contour. Of those candidates, the best that are inside the box are right.
    """
    size, count = box.lower.shape
    ends = np.stack([box.lower, box.upper], axis=1)
    ends[np.isinf(ends)] = np.nan  # fails every comparison
    least, free_first = np.full(count, np.inf), []
    for held in (c for k in range(size + 1) for c in combinations(range(size), k)):
        given = Conditional.given(box.covariance, held)
        x = ends[np.array(held, dtype=int)[:, None], _sides(len(held))]
        distance = (x * times(given.precision, x)).sum(axis=0)
        centre = times(given.slopes, x)
        inside = _inside(box, given.rest, centre)
        least = np.fmin(least, np.fmin.reduce(np.where(inside, distance, np.inf)))
        if 0 not in held:
            free_first.append((given, distance, centre))
    candidates = []
    for given, distance, centre in free_first:
        direction = given.covariance[0] / np.sqrt(given.covariance[0, 0])
        step = direction[:, None, None] * np.sqrt(least + 2 * _NEGLIGIBLE - distance)
        x = np.concatenate([centre - step, centre + step], axis=1)
        candidates.append(np.where(_inside(box, given.rest[1:], x[1:]), x[0], np.nan))
    first = np.concatenate(candidates)
    start = np.maximum(np.fmin.reduce(first), box.lower[0])
    return -least / 2, start, np.minimum(np.fmax.reduce(first), box.upper[0])


def _inside(box: Box, variables: Index, x: Array) -> Mask:
    within = (box.lower[variables, None] <= x) & (x <= box.upper[variables, None])
    return np.asarray(within.all(axis=0))


@cache
def _sides(count: int) -> Index:
    """Every choice of lower (0) or upper (1), shape (count, 2**count)."""
    return np.arange(2**count) >> np.arange(count)[:, None] & 1
