"""Names for the array types used throughout, and sums by group."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Index = NDArray[np.intp]
Mask = NDArray[np.bool_]


def sums_by(groups: Index, values: Array, count: int = 0) -> Array:
    """`np.bincount`, as floats even when there is nothing to add."""
    return np.asarray(np.bincount(groups, values, count), dtype=float)


def positions(places: Iterable[slice]) -> Index:
    """All that these slices pick, in turn."""
    return np.concatenate([np.arange(p.start, p.stop, dtype=np.intp) for p in places])
