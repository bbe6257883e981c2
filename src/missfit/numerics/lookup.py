"""A piecewise linear function, evaluated at many points without a binary search."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from missfit.numerics.arrays import Array, Index

_CELLS = 16_384
_LEAST_POINTS = 3_000  # for the cells to pay


class Polyline:
    """Through the points (x, y), where x never falls, and level beyond the ends.

    `centre` and `spread` say roughly where the x lie.
    """

    def __init__(self, x: Array, y: Array, centre: float, spread: float) -> None:
        self._x, self._y, self._centre, self._spread = x, y, centre, spread
        runs = np.diff(x)
        self.slopes = np.diff(y) / np.where(runs > 0, runs, np.inf)

    def __call__(self, at: Array, piece: Index | None = None) -> Array:
        piece = self.piece(at) if piece is None else piece
        along = np.clip(at, self._x[0], self._x[-1]) - self._x.take(piece)
        return np.asarray(self._y.take(piece) + along * self.slopes.take(piece))

    def piece(self, at: Array) -> Index:
        """The straight piece that holds each point."""
        inner = self._x[1:-1]
        if at.size < _LEAST_POINTS:
            return inner.searchsorted(at, side="right")
        pieces = self._piece_of_cell.take(self._cell(at), mode="clip")
        unsure = np.flatnonzero(pieces < 0)
        pieces[unsure] = inner.searchsorted(at[unsure], side="right")
        return pieces

    def _cell(self, at: Array) -> Index:
        squeezed = at - self._centre
        squeezed /= np.abs(squeezed) + 2 * self._spread
        return ((squeezed + 1) * (_CELLS / 2)).astype(np.intp)

    @cached_property
    def _piece_of_cell(self) -> Index:
        """-1 for a cell where pieces meet, and for the two that take overflow."""
        corners = np.bincount(self._cell(self._x[1:-1]), minlength=_CELLS + 1)
        pieces = np.where(corners > 0, -1, np.cumsum(corners))
        pieces[[0, -1]] = -1
        return pieces
