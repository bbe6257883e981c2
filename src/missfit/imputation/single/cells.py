"""Imputation cells: forming them, coarsening them, and filling with their means."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from missfit.errors import DataError
from missfit.imputation.single.linear import regress
from missfit.imputation.single.task import Filling, Task
from missfit.numerics.arrays import Array, Index, Mask

_GROUPS = 5
_DONORS_PER_CELL = 10


def is_measured(task: Task, name: str) -> bool:
    """Whether a column has too many values for each to be a cell."""
    return task.is_number(name) and not task.columns[name].has_at_most(_GROUPS)


def groups(task: Task, name: str, cut: bool) -> Index:
    """A column's values, or its fifths; -1 where it is hidden."""
    column = task.columns[name]
    if cut:
        codes = _classes(column.values, column.seen, _GROUPS)
    else:
        codes = column.distinct.searchsorted(column.values)
    return np.where(task.hidden[name], -1, np.where(column.seen, codes + 1, 0))


def _classes(values: Array, rows: Mask, count: int) -> Index:
    shares = np.arange(1, count) / count
    cuts = np.quantile(values[rows], shares, method="inverted_cdf")
    return np.unique(cuts[cuts < values[rows].max()]).searchsorted(values)


def crossed(parts: Sequence[Index], rows: int) -> Index:
    cells = np.zeros(rows, dtype=np.intp)
    for part in parts:
        joint = np.unique(cells * (part.max() + 1) + part, return_inverse=True)[1]
        cells = np.where((cells < 0) | (part < 0), -1, joint)
    return cells


def by_strength(task: Task, names: Sequence[str]) -> list[str]:
    """Those whose groups explain most of the targets' variance come first."""
    responses = []
    for target in task.targets:
        column = task.columns[target]
        response = task.response(target, column.observed)
        responses.append((column.seen, response - response.mean(axis=1, keepdims=True)))

    def unexplained(name: str) -> float:
        codes, total = groups(task, name, is_measured(task, name)) + 1, 0.0
        for seen, response in responses:
            inside = codes[seen]
            counts = np.bincount(inside)
            sums = np.array([np.bincount(inside, row) for row in response])
            share = (sums**2 / np.maximum(counts, 1)).sum() / ((response**2).sum() or 1)
            df = len(inside) - np.count_nonzero(counts)
            total += (1 - share) * (len(inside) - 1) / df if df else 2
        return round(total, 9)

    return sorted(names, key=unexplained)


def can_cross(task: Task, names: Sequence[str]) -> bool:
    """Whether these are categories, whose crossing leaves enough donors in a cell."""
    if any(is_measured(task, name) for name in names):
        return False
    cells = crossed([groups(task, name, False) for name in names], task.rows)
    donors = min(len(task.columns[name].observed) for name in task.targets)
    return len(names) < 2 or bool((cells.max() + 1) * _DONORS_PER_CELL <= donors)


def prediction_scores(task: Task, names: Sequence[str]) -> Array:
    """The first one or two principal components of the targets' predictions.

    Rows alike in these are balanced in any number of predictors.
    """
    design, predictions = task.design(names), []
    for name in task.targets:
        column = task.columns[name]
        response = task.response(name, column.values)
        spread = np.sqrt(response[:, column.seen].var(axis=1).sum()) or np.inf
        predictions.append(regress(design, response, column.seen).predicted / spread)
    scores = np.vstack(predictions)
    scores -= scores.mean(axis=1, keepdims=True)
    sizes, axes = np.linalg.eigh(scores @ scores.T)
    scores = (axes.T @ scores)[::-1].round(9)
    scores *= np.where((scores**3).sum(axis=1, keepdims=True) < 0, -1, 1)  # one sign
    return np.asarray(scores[: 1 + (len(sizes) > 1 and sizes[-2] > sizes[-1] / 20)])


def score_classes(task: Task, names: Sequence[str]) -> list[Index]:
    """About √r classes of rows with like predictions, and then wider ones."""
    scores = prediction_scores(task, names)
    scarce = min((task.columns[name].seen for name in task.targets), key=np.sum)
    count, everyone = math.isqrt(scarce.sum()), np.ones(task.rows, dtype=bool)
    fine = _classes(scores[0], everyone, count)
    # Cut among the donors, these classes all have some.
    levels = [fine, _classes(scores[0], scarce, max(count // 2, 1))]
    if len(scores) > 1:
        second = _classes(scores[1], everyone, max(math.isqrt(count), 2))
        levels.insert(0, crossed([fine, second], task.rows))
    return [*levels, crossed([], task.rows)]


def cell_totals(cells: Index, rows: Mask, values: Array | None = None) -> Array:
    """For each row, the count or the sum of `values` over those `rows` in its cell."""
    rows = rows & (cells >= 0)
    weights = None if values is None else values[rows]
    # The spare last place is the one that -1 reads.
    return np.asarray(
        np.bincount(cells[rows], weights, cells.max() + 2).astype(float)[cells]
    )


def first_level(task: Task, donors: Mask, rows: Mask) -> Index:
    """For each row, the finest level at which its cell has one of `donors`."""
    level = np.full(task.rows, -1)
    for k, cells in reversed(list(enumerate(task.cells))):
        level[cell_totals(cells, donors) > 0] = k
    if (stranded := rows & (level < 0)).any():
        raise DataError(
            f"Row {stranded.argmax() + 1} has no donor in its cell at any step of by=. "
            "Add a coarser step; [] is the whole table."
        )
    return level


def cell_means(task: Task, values: Array, seen: Mask, level: Index) -> Array:
    """The mean of the `seen` values in each row's cell, at that row's `level`."""
    means = np.full(task.rows, np.nan)
    for k, cells in enumerate(task.cells):
        found = cell_totals(cells, seen, values) / cell_totals(cells, seen)
        means = np.where(level == k, found, means)
    return means


def by_cell_means(task: Task) -> Filling:
    """Means for numbers, and the commonest level for categories."""
    filling = Filling()
    for name in task.targets:
        column, hidden = task.columns[name], task.hidden[name]
        level = first_level(task, column.seen, hidden)
        if task.is_number(name):
            means = cell_means(task, column.values, column.seen, level)
            filling.values[name] = means[hidden]
        else:
            shares = [
                cell_means(task, 1.0 * (column.values == value), column.seen, level)[
                    hidden
                ]
                for value in column.distinct
            ]
            filling.values[name] = column.distinct[np.argmax(shares, axis=0)]
        filling.levels[name] = level[hidden]
    return filling
