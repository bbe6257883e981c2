"""A hierarchical loglinear model of a complete table: its fit, design and posterior."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy.sparse import csc_array, csr_array, diags_array

from missfit.likelihood.multivariate.candidates import distinct_rows
from missfit.numerics.arrays import Array, Index, Mask
from missfit.numerics.rank import independent_columns

# A margin's least probability. It keeps logarithms finite, and lets a cell recover.
_FLOOR = 1e-15
_NEAR_FLOOR = 1e-12
_MOST_CYCLES = 200


class Multinomial:
    """`levels` (variables, cells) places each cell; `terms` generate the model.

    `ridge` is a number of cases, spread evenly over the cells.
    """

    def __init__(
        self, levels: Index, terms: Sequence[Sequence[int]], ridge: float = 0.0
    ) -> None:
        self.count = int(levels.shape[1])
        self.extra = ridge / self.count
        self.margins = [
            distinct_rows(own, (own.max(axis=1) + 1).tolist())[1]
            for own in (levels[list(term)] for term in terms)
        ]
        self._sizes = [int(margin.max()) + 1 for margin in self.margins]
        self.saturated = self.count in self._sizes

    @property
    def columns(self) -> int:
        """Not fewer than the free parameters, and known without any work."""
        return self.count - 1 if self.saturated else sum(self._sizes)

    @cached_property
    def rank(self) -> int:
        if self.saturated:
            return self.count - 1
        return int(self.design(np.ones(self.count)).shape[1])

    def start(self, rng: np.random.Generator | None) -> Array:
        logs = np.zeros(self.count)
        if rng is not None:
            for margin, size in zip(self.margins, self._sizes, strict=True):
                logs += rng.standard_normal(size)[margin] / len(self.margins) ** 0.5
        return normalised(logs)

    def penalty(self, logs: Array) -> float:
        return self.extra * float(logs.sum())

    def maximise(
        self, logs: Array, counts: Array, method: str
    ) -> tuple[Array, float, Array]:
        """The M-step, the squared length of the score, and the metric of `Step`.

        EM repeats proportional fitting until it settles; the others do one cycle.
        """
        counts = counts + self.extra
        total, probabilities = counts.sum(), np.exp(logs)
        targets = [np.bincount(margin, counts) / total for margin in self.margins]
        decrement, metric = 0.0, probabilities
        for margin, target in zip(self.margins, targets, strict=True):
            fitted = np.maximum(np.bincount(margin, probabilities), 1e-300)
            # A margin that is growing from almost nothing is far from its maximum.
            rising = (target > fitted) & (total * fitted < 1)
            stakes = np.where(rising, 1 / total, fitted * (fitted > _NEAR_FLOOR))
            decrement += total * stakes @ np.square(target / fitted - 1)
            if rising.any():
                lifted = rising / (total * np.bincount(margin))
                metric = np.maximum(metric, lifted[margin])
        goals = [np.log(np.maximum(target, _FLOOR)) for target in targets]
        settles = method not in ("auto", "ecm") and len(goals) > 1
        for _ in range(_MOST_CYCLES if settles else 1):
            before, logs = logs, self._cycle(logs, goals)
            if np.abs(np.exp(logs) - np.exp(before)).max() < 1e-15:
                break
        return logs, float(decrement), np.sqrt(metric)

    def draw(self, logs: Array, counts: Array, rng: np.random.Generator) -> Array:
        """Bayesian proportional fitting: each margin in turn, from its Dirichlet."""
        goals = []
        for margin in self.margins:
            shapes = np.bincount(margin, counts)
            # A gamma of small shape underflows; this is its logarithm, which does not.
            drawn = np.log(rng.standard_gamma(shapes + 1))
            drawn -= rng.standard_exponential(len(shapes)) / shapes
            goals.append(np.maximum(normalised(drawn), -200))
        return self._cycle(logs, goals)

    def alive(self, logs: Array, least: float = 0.0) -> Mask:
        """The cells whose margins are all above the floor, and `least`."""
        probabilities, kept = np.exp(logs), np.ones(self.count, bool)
        for margin in () if self.extra else self.margins:
            kept &= (np.bincount(margin, probabilities) > max(least, _NEAR_FLOOR))[
                margin
            ]
        return kept

    def design(self, probabilities: Array) -> csc_array:
        """Independent indicators of margins, over the cells with some probability."""
        live = np.flatnonzero(probabilities)
        if self.saturated:
            kept = np.delete(live, probabilities[live].argmax())
            return diags_array(np.ones(self.count), format="csc")[:, kept]
        offsets = np.cumsum([0, *self._sizes])
        columns = np.array(self.margins)[:, live] + offsets[:-1, None]
        design = csc_array(
            (np.ones(columns.size), (np.tile(live, len(columns)), columns.ravel())),
            (self.count, offsets[-1]),
        )
        means = design.sum(axis=0) / len(live)
        gram = (design.T @ design).toarray() / len(live) - np.outer(means, means)
        gram[np.abs(gram) < 1e-14] = 0
        return design[:, np.sort(independent_columns(gram, 1e-9)[0])]

    def complete_information(
        self, design: csc_array, probabilities: Array, total: float
    ) -> tuple[Array, Array]:
        """In the coefficients of `design`; and how they move the log probabilities."""
        means = design.T @ probabilities
        spread = weighted_gram(design, probabilities) - np.outer(means, means)
        tangent = (design.toarray() - means) * (probabilities > 0)[:, None]
        return (total + self.extra * self.count) * spread, tangent

    def _cycle(self, logs: Array, goals: Sequence[Array]) -> Array:
        for margin, goal in zip(self.margins, goals, strict=True):
            if len(goal) == self.count:
                return normalised(goal[margin])
            fitted = np.maximum(np.bincount(margin, np.exp(logs)), 1e-300)
            logs = logs + (goal - np.log(fitted))[margin]
        return normalised(logs)


def normalised(logs: Array) -> Array:
    shifted = logs - logs.max()
    return np.asarray(shifted - np.log(np.exp(shifted).sum()))


def weighted_gram(matrix: csc_array | csr_array, weights: Array) -> Array:
    return np.asarray((matrix.T @ diags_array(weights) @ matrix).toarray())
