"""The random numbers behind one column's gaps."""

from __future__ import annotations

import numpy as np

from missfit.data.table import Table
from missfit.numerics.arrays import Mask
from missfit.numerics.streams import stream

_STREAM = 0x616D7075


def stream_for(seed: int, table: Table, name: str, seen: Mask) -> np.random.Generator:
    """Keyed so that a second call with the same seed makes independent gaps."""
    return stream(seed, _STREAM, table.names.index(name), int(seen.sum()))
