"""A loglinear model of a table whose rows may be only partly classified."""

from __future__ import annotations

from collections.abc import Iterator
from copy import copy
from typing import Self

import numpy as np
from scipy.sparse import csc_array, csr_array

from missfit.likelihood.multivariate import Completed, Information, Prior, Step, slices
from missfit.likelihood.multivariate.candidates import Candidates
from missfit.likelihood.multivariate.multinomial import (
    Multinomial,
    normalised,
    weighted_gram,
)
from missfit.numerics.arrays import Array, Index, sums_by


class LoglinearModel:
    """`candidates` are those of each kind of row, and `kind` is each row's."""

    def __init__(
        self, table: Multinomial, candidates: Candidates, kind: Index, weights: Array
    ) -> None:
        self.table, self._candidates, self._kind = table, candidates, kind
        self._fits = candidates.matrix(np.ones(len(candidates.cells)), table.count)
        self._gathers = self._fits.T
        self.weights, self._cases = weights, sums_by(kind, weights)

    @property
    def size(self) -> int:
        return self.table.columns

    @property
    def effort(self) -> int:
        return len(self._candidates.cells) + self.table.count * len(self.table.margins)

    def informed(self, theta: Array) -> int:
        return 0

    def weighted(self, weights: Array) -> Self:
        other = copy(self)
        other.weights, other._cases = weights, sums_by(self._kind, weights)
        return other

    def start(self, rng: np.random.Generator | None = None) -> Array:
        return self.table.start(rng)

    def step(self, theta: Array, method: str) -> Step:
        logs = normalised(theta)
        probabilities = np.exp(logs)
        chances = np.maximum(self._fits @ probabilities, 1e-300)
        counts = probabilities * (self._gathers @ (self._cases / chances))
        following, decrement, metric = self.table.maximise(logs, counts, method)
        llf = float(self._cases @ np.log(chances))
        return Step(llf, self.table.penalty(logs), decrement, following, metric)

    def information(self, theta: Array) -> Information:
        probabilities, design, posterior = self._linearised(theta)
        complete, tangent = self.table.complete_information(
            design, probabilities, self._cases.sum()
        )
        missing = weighted_gram(design, posterior.T @ self._cases)
        if self.table.saturated:
            missing -= weighted_gram(posterior @ design, self._cases)
        else:
            dense = design.toarray()
            for run in slices(len(self._cases), dense.shape[1]):
                means = posterior[run] @ dense
                missing -= (means.T * self._cases[run]) @ means
        return Information(complete, missing, tangent)

    def scores(self, theta: Array) -> Iterator[tuple[Array, Index]]:
        probabilities, design, posterior = self._linearised(theta)
        means, rows = probabilities @ design, np.arange(len(self._kind))
        for run in slices(len(rows), len(means)):
            yield ((posterior[self._kind[run]] @ design).toarray() - means).T, rows[run]

    def draw(self, theta: Array, prior: Prior, rng: np.random.Generator) -> Array:
        candidates = self._candidates
        chances = candidates.posterior(theta[candidates.cells])[0]
        drawn = candidates.allocate(chances, self._cases, rng)
        counts = sums_by(candidates.cells, drawn, self.table.count)
        return self.table.draw(normalised(theta), counts + prior.cell, rng)

    def complete(self, theta: Array, rng: np.random.Generator) -> Completed:
        candidates = self._candidates.take(self._kind)
        chances = candidates.posterior(theta[candidates.cells])[0]
        return Completed(cells=candidates.cells[candidates.pick(chances, rng)])

    def _linearised(self, theta: Array) -> tuple[Array, csc_array, csr_array]:
        logs, candidates = normalised(theta), self._candidates
        probabilities = np.exp(logs) * self.table.alive(logs)
        chances = candidates.posterior(logs[candidates.cells])[0]
        posterior = candidates.matrix(chances, self.table.count)
        return probabilities, self.table.design(probabilities), posterior
