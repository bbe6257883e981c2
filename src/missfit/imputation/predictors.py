"""Which features predict each variable, and in which order the chain visits them."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from missfit.imputation.overlap import twins
from missfit.imputation.state import Problem
from missfit.imputation.variables import Variable
from missfit.numerics.arrays import Array, Index

_USUAL, _MOST = 25, 100  # features


@dataclass(frozen=True)
class Schedule:
    """`implied` are the later variables that each can do without: they follow it."""

    visits: list[str]
    implied: Mapping[str, Collection[str]]
    is_monotone: bool  # then one sweep is exact
    twins: Mapping[str, Collection[str]]


def schedule(problem: Problem, chosen: Collection[str]) -> Schedule:
    """Left to right, unless the gaps nest. `chosen` have predictors from the user.

    Variables that are missing in the same rows are drawn in turn, each without the
    later ones. Two near copies would otherwise hold each other at their start. So,
    in the rows that lack them all, are `twins`, whose gaps only overlap.
    """
    drawn = [v for v in problem.variables.values() if v.is_drawn]
    ruled = {s for name in problem.order for s in problem.sources(name)}
    ruled |= {*problem.derived, *problem.skips}
    plain = [
        v
        for v in drawn
        if v.name not in (*ruled, *chosen)
        and v.censored is None
        and len(v.gaps) == len(v.unseen)
    ]
    plain_names = {v.name for v in plain}
    by_gaps = sorted(plain, key=lambda v: len(v.gaps))
    nested = len(plain) == len(drawn) and all(
        not later.column.seen[earlier.gaps].any()
        for earlier, later in itertools.pairwise(by_gaps)
    )
    blocks: dict[object, list[Variable]] = {None: by_gaps} if nested else {}
    for v in [] if nested else drawn:
        key = v.gaps.tobytes() if v.name in plain_names else v.name
        blocks.setdefault(key, []).append(v)
    alone = [
        own[0] for own in blocks.values() if len(own) == 1 and own[0].method != "pmm"
    ]
    sets = twins(problem, [v.name for v in alone if v.name in plain_names])
    implied = {
        v.name: [later.name for later in block[k + 1 :]]
        for block in blocks.values()
        for k, v in enumerate(block)
    }
    place = {name: k for k, name in enumerate(implied)}
    place |= {name: place[own[0]] for own in sets for name in own}
    visits = sorted(implied, key=place.__getitem__)
    return Schedule(visits, implied, nested or len(drawn) < 2, later_twins(sets))


def later_twins(sets: Sequence[Sequence[str]]) -> dict[str, Sequence[str]]:
    return {name: own[k + 1 :] for own in sets for k, name in enumerate(own[:-1])}


def most_features(variable: Variable) -> int:
    rows = len(variable.seen)
    return min(max(rows // 10, min(rows // 3, _USUAL)), _MOST)


class Selector:
    """Chooses features by what they share with the value, or with its gaps."""

    def __init__(self, problem: Problem) -> None:
        self._problem, matrix = problem, problem.matrix[: problem.size]
        present = np.ones(matrix.shape, dtype=np.float32)
        for name, variable in problem.variables.items():
            present[problem.places[name], variable.gaps] = 0
        products = matrix @ matrix.T
        self._norms = np.sqrt(np.maximum(np.diag(products), 1e-300))
        # With means in the gaps: too small where pairs are few, but never indefinite.
        self._correlation = products / np.outer(self._norms, self._norms)
        self._present, self._matrix = present, matrix

    def select(self, variable: Variable, candidates: Index) -> Index:
        """Those that add to the others, then the best of the rest, up to the usual."""
        place, most = self._problem.places[variable.name], most_features(variable)
        own = np.arange(place.start, place.stop)
        rows, gaps = len(variable.seen), variable.gaps
        present = self._present.take(gaps, axis=1).sum(axis=1)[candidates]
        usable: Any = np.sqrt(present / len(gaps)) if len(gaps) else present + 1
        with_value = self._correlation[np.ix_(candidates, own)]
        kept = self._stepwise(candidates, with_value, usable, rows, most)
        with_gaps = self._matrix.take(gaps, axis=1).sum(axis=1) / self._norms
        with_gaps = with_gaps[candidates] / np.sqrt(max(len(gaps), 1))
        merit = np.maximum(
            np.abs(with_value).max(axis=1, initial=0), abs(with_gaps) / 2
        )
        merit *= usable
        merit[kept] = np.inf
        count = max(len(kept), min(most, _USUAL))
        best: Index = np.argsort(-merit.round(9), kind="stable")[:count]
        return np.sort(candidates[best])

    def _stepwise(
        self, candidates: Index, with_value: Array, usable: Array, rows: int, most: int
    ) -> list[int]:
        """Forward selection, while the best gain is more than the best of chance."""
        cross, left = with_value.copy(), np.ones(len(candidates))
        unexplained = np.ones(cross.shape[1])
        chance = 2 * np.log(max(cross.size, 2)) / rows
        kept: list[int] = []
        factors = np.empty((most, len(candidates)))
        while len(kept) < most and cross.size:
            gains = (cross**2 / unexplained).max(axis=1) / np.maximum(left, 1e-6)
            gains *= (usable > 0) & (left > 1e-6)
            best = int(gains.round(9).argmax())
            if gains[best] < chance:
                break
            earlier = factors[: len(kept)]
            column = self._correlation[candidates[best], candidates]
            column = (column - earlier[:, best] @ earlier) / np.sqrt(left[best])
            step = cross[best] / np.sqrt(left[best])
            cross -= np.outer(column, step)
            left, unexplained = (
                left - column**2,
                np.maximum(unexplained - step**2, 1e-6),
            )
            factors[len(kept)] = column
            kept.append(best)
        return kept


def features_of(problem: Problem, names: Sequence[str]) -> Index:
    places = (problem.places[name] for name in names)
    return np.array([k for p in places for k in range(p.start, p.stop)], dtype=np.intp)
