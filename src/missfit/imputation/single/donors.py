"""Hot decks: one donor, from the same cell or the nearest, for all that a row lacks."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from scipy.spatial import KDTree

from missfit.imputation.single.cells import first_level, prediction_scores
from missfit.imputation.single.task import Filling, Task, patterns
from missfit.numerics.arrays import Array, Index, Mask

# Each pattern is a pass over the rows, so in large tables the rare ones are merged.
_MOST_WORK = 20_000_000
_COMMON_PATTERNS = 50
_ENOUGH_DONORS = 100


def by_donors(task: Task, nearest: bool) -> Filling:
    hidden = np.array([task.hidden[name] for name in task.targets])
    seen = np.array([task.columns[name].seen for name in task.targets])
    points = coordinates(task) if nearest else np.empty((0, task.rows))
    donors, levels = np.zeros((2, *hidden.shape), dtype=np.intp)
    for rows, items in _groups(task, hidden, seen, np.isnan(points)):
        able = np.asarray(seen[items].all(axis=0))
        block = np.ix_(items, rows)
        if nearest:
            donors[block] = _nearest(task, points, able, rows)
        else:
            donors[block], levels[block] = _from_cells(task, able, rows)
    filling = Filling()
    for k, name in enumerate(task.targets):
        filling.donors[name] = donors[k, hidden[k]]
        filling.values[name] = task.columns[name].values[filling.donors[name]]
        if not nearest:
            filling.levels[name] = levels[k, hidden[k]]
    return filling


def _groups(
    task: Task, hidden: Mask, seen: Mask, unplaced: Mask
) -> Iterator[tuple[Index, Index]]:
    """Rows that can share a pool of donors, with the items that a donor must have."""
    found = patterns(np.vstack([hidden, unplaced]))
    found = [rows for rows in found if hidden[:, rows[0]].any()]
    large = len(found) > _COMMON_PATTERNS and len(found) * task.rows > _MOST_WORK
    if large and seen.all(axis=0).sum() >= max(_ENOUGH_DONORS, task.rows / 100):
        rare = np.concatenate(found[_COMMON_PATTERNS:])
        found = [*found[:_COMMON_PATTERNS], rare]
        task.notes.append(
            f"To save time, the {len(rare)} rows with the rarest patterns of gaps took "
            "their donors from the rows with no gap in any filled column."
        )
    for rows in found:
        waiting = [np.flatnonzero(hidden[:, rows].any(axis=1))]
        while waiting:
            items = waiting.pop()
            if seen[items].all(axis=0).any():
                yield rows, items
                continue
            waiting += np.array_split(items, 2)
            task.notes.append(
                "Where no one row has all that another lacks, several donors were used."
            )


def _from_cells(task: Task, able: Mask, rows: Index) -> tuple[Index, Index]:
    wanted = np.zeros(task.rows, dtype=bool)
    wanted[rows] = True
    level = first_level(task, able, wanted)[rows]
    pool, found = np.flatnonzero(able), np.empty_like(rows)
    for k in np.unique(level).tolist():
        cells, here = task.cells[k], level == k
        order = pool[np.argsort(cells[pool], kind="stable")]
        start = cells[order].searchsorted(cells[rows[here]])
        end = cells[order].searchsorted(cells[rows[here]], "right")
        if task.chances is None:
            found[here] = order[task.rng.integers(start, end)]
        else:
            running = np.append(0, task.chances[order].cumsum())
            drawn = running.searchsorted(task.rng.uniform(running[start], running[end]))
            found[here] = order[np.clip(drawn - 1, start, end - 1)]
    return found, level


def coordinates(task: Task) -> Array:
    """Numbers and ranks in standard deviations; two nominal levels lie 2 apart."""
    if task.by_scores:
        return prediction_scores(task, task.predictors)
    parts = [np.empty((0, task.rows))]
    for name in task.predictors:
        part = task.features(name)
        part = part - np.nanmean(part, axis=1, keepdims=True)
        if task.kind[name] == "nominal":
            parts.append(part * np.sqrt(2))
        else:
            parts.append(part / np.nanstd(part, axis=1, keepdims=True))
    return np.vstack(parts)


def _nearest(task: Task, points: Array, able: Mask, rows: Index) -> Index:
    """Distance is in the predictors that these rows have, if any donor has them."""
    placed = ~np.isnan(points)
    axes = placed[:, rows].all(axis=1)
    if not (able & placed[axes].all(axis=0)).any():
        axes &= placed[:, able].all(axis=1)
    pool = np.flatnonzero(able & placed[axes].all(axis=0))
    points = points[axes]
    return pool[closest(points[:, pool], points[:, rows], task.rng, 1)]


def closest(
    donors: Array, recipients: Array, rng: np.random.Generator, count: int
) -> Index:
    """`matching.Donors.nearest` for points (coordinates, rows); ties go at random."""
    size = recipients.shape[1]
    if not len(donors):
        return np.asarray(rng.integers(donors.shape[1], size=size))
    order = np.lexsort(donors)
    changes = np.diff(donors[:, order], axis=1).any(axis=0)
    starts = np.flatnonzero(np.append(True, changes))
    sizes = np.diff(starts, append=len(order))
    nudged = recipients + 1e-9 * rng.standard_normal(recipients.shape)
    ranks = range(1, min(count, len(starts)) + 1)
    near = KDTree(donors[:, order[starts]].T).query(nudged.T, list(ranks))[1]
    rank = rng.integers(min(count, len(order)), size=(size, 1))
    run = near[np.arange(size), (sizes[near].cumsum(axis=1) <= rank).sum(axis=1)]
    return np.asarray(order[starts[run] + rng.integers(sizes[run])])
