"""A few rows that stand for a large table in a rough search."""

from __future__ import annotations

import numpy as np

from missfit.data.table import Column
from missfit.likelihood.factored.likelihood import row_keys
from missfit.model.bound import BoundModel
from missfit.numerics.arrays import Array, Index

_EACH = 25  # rows of each kind, where there are so many


def subsample(model: BoundModel, size: int) -> tuple[Index, Array]:
    """Rows chosen whatever their order, and weights that undo the choice.

    Rare kinds are favoured: within each cell, a variable's gaps, its values, and each
    of its levels. Without a level, for one, the cut points beside it could cross.
    """
    count = len(model.weights)
    cell = np.zeros(count, np.intp)
    for k in model.cells.variables if model.cells else ():
        own = _kinds(model.columns[k], by_level=True)
        cell = np.unique(cell * (own.max() + 1) + own, return_inverse=True)[1]
    usual = 1 / (count // size)
    chances = np.full(count, usual)
    for k, column in enumerate(model.columns):
        equation = model.equation_of.get(k)
        by_level = column.levels is not None or column.has_at_most(2)
        by_level |= bool(equation and equation.family.categorical)
        if by_level or equation:
            kinds = _kinds(column, by_level)
            kinds += cell * (kinds.max() + 1)
            needed = _EACH / np.maximum(np.bincount(kinds), _EACH)
            chances = np.maximum(chances, needed[kinds])
    order = np.argsort(row_keys(model, model.values) + 1e-9 * model.weights)
    rows = order[np.diff(np.ceil(np.cumsum(chances[order])), prepend=0) > 0]
    return rows, model.weights[rows] * usual / chances[rows]


def _kinds(column: Column, by_level: bool) -> Index:
    """0 in a gap, and elsewhere 1 or the level's number from 1."""
    if not by_level:
        return column.seen.astype(np.intp)
    return column.seen * (column.distinct.searchsorted(column.values) + 1)
