"""Names for the array types used throughout, and sums by group."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.floating[Any]]
Index = NDArray[np.signedinteger[Any]]
Mask = NDArray[np.bool_]


def sums_by(groups: Index, values: Array, count: int = 0) -> Array:
    """`np.bincount`, as floats even when there is nothing to add."""
    return np.asarray(np.bincount(groups, values, count), dtype=float)
