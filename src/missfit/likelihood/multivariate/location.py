"""The general location model: multinomial cells, and normal numbers within each."""

from __future__ import annotations

from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import block_diag
from scipy.sparse import csr_array

from missfit.likelihood.multivariate import Completed, Information, Prior, Step, slices
from missfit.likelihood.multivariate.blocks import Conditioned, split
from missfit.likelihood.multivariate.candidates import Candidates
from missfit.likelihood.multivariate.louis import Withheld
from missfit.likelihood.multivariate.multinomial import Multinomial, normalised
from missfit.likelihood.multivariate.regression import (
    Moments,
    Point,
    Regression,
    squares_of,
)
from missfit.numerics.arrays import Array, Index, sums_by
from missfit.numerics.gaussian import LOG_2PI


@dataclass(frozen=True)
class _Expectation:
    point: Point
    logs: Array  # of the cells' probabilities
    given: list[Conditioned]
    chances: Array  # of each candidate
    llf: float


class LocationModel:
    """Each row is repeated for each of its `candidates`; `design` is (q, cells)."""

    def __init__(
        self,
        values: Array,
        design: Array,
        table: Multinomial,
        candidates: Candidates,
        weights: Array,
        ridge: float = 0.0,
    ) -> None:
        self.design, self.table, self.weights = design, table, weights
        self.regression = Regression(len(values), len(design), ridge)
        self.candidates = candidates
        self._blocks = split(values.take(candidates.row, axis=1))

    @property
    def size(self) -> int:
        return self.regression.size + self.table.columns

    @property
    def effort(self) -> int:
        return len(self.candidates.cells) * (self.regression.p + 1)

    def informed(self, theta: Array) -> int:
        cells = self.observed_counts(theta) > 1e-4
        if len(self.design) == self.table.count:
            return int(cells.sum())
        return sum(int(np.linalg.matrix_rank(self.design * own)) for own in cells)

    def weighted(self, weights: Array) -> Self:
        other = copy(self)
        other.weights = weights
        return other

    def start(self, rng: np.random.Generator | None = None) -> Array:
        return np.append(self.regression.start(rng), self.table.start(rng))

    def step(self, theta: Array, method: str) -> Step:
        found = self._expectation(theta)
        weights = found.chances * self.weights[self.candidates.row]
        moments, counts = self._moments(found, weights)
        numbers, decrement = self.regression.maximise(found.point, moments)
        logs, more, metric = self.table.maximise(found.logs, counts, method)
        shares = np.sqrt(np.diag(moments.gram) / moments.count)
        size = self.regression.p
        own = self.regression.pack(np.tile(shares, (size, 1)), np.ones((size, size)))
        return Step(
            found.llf,
            self.regression.penalty(found.point) + self.table.penalty(found.logs),
            decrement + more,
            np.append(numbers, logs),
            np.append(own, metric),
            self.regression.collapsing(found.point, self._blocks),
        )

    def information(self, theta: Array) -> Information:
        """What is withheld within each candidate cell, plus what is between them."""
        found, row = self._expectation(theta), self.candidates.row
        weights = found.chances * self.weights[row]
        withheld = Withheld(self.regression)
        for given in found.given:
            rows = given.block.rows
            design = self.design[:, self.candidates.cells[rows]]
            withheld.add(given, design, weights[rows])
        moments, _ = self._moments(found, weights)
        numbers = self.regression.complete_information(found.point, moments)
        probabilities = self._probabilities(found.logs)
        indicators = self.table.design(probabilities)
        cells = self.table.complete_information(
            indicators, probabilities, moments.count
        )

        missing = block_diag(withheld.total(), np.zeros_like(cells[0]))
        residuals = self._in_order([given.residuals for given in found.given])
        unsure = np.flatnonzero(self.candidates.counts > 1)
        for places, statistics, means, owner in self._by_row(
            found, residuals, cells[1], unsure
        ):
            missing += squares_of(statistics - means[:, owner], weights[places])
        complete, tangent = map(block_diag, numbers, cells, strict=True)
        return Information(complete, missing, tangent)

    def scores(self, theta: Array) -> Iterator[tuple[Array, Index]]:
        found, candidates = self._expectation(theta), self.candidates
        probabilities = self._probabilities(found.logs)
        indicators = self.table.design(probabilities)
        centred = self.table.complete_information(indicators, probabilities, 1)[1]
        residuals = self._in_order([given.residuals for given in found.given])
        for given in found.given:
            block = given.block
            # C is the same for all of a row's candidates, so the first one brings it.
            first = candidates.starts[candidates.row[block.rows]] == block.rows
            done, leading = 0, np.flatnonzero(first)
            rows = candidates.row[block.rows[leading]]
            for _, _, means, _ in self._by_row(found, residuals, centred, rows):
                run = slice(done, done := done + means.shape[1])
                excess = self.regression.excess_spread(found.point, given, leading[run])
                means[: len(excess)] += excess
                yield means, rows[run]

    def draw(self, theta: Array, prior: Prior, rng: np.random.Generator) -> Array:
        found = self._expectation(theta)
        picked, residuals = self._drawn(found, rng)
        cells = self.candidates.cells[picked]
        counts = np.bincount(cells, minlength=self.table.count).astype(float)
        sums = np.array([sums_by(cells, own, len(counts)) for own in residuals])
        moments = self._from_cells(counts, sums, squares_of(residuals, None))
        return np.append(
            self.regression.draw(found.point, moments, prior, rng),
            self.table.draw(found.logs, counts + prior.cell, rng),
        )

    def complete(self, theta: Array, rng: np.random.Generator) -> Completed:
        found = self._expectation(theta)
        picked, residuals = self._drawn(found, rng)
        cells = self.candidates.cells[picked]
        means = found.point.coefficients @ self.design
        return Completed(means[:, cells] + residuals, cells)

    def observed_counts(self, theta: Array) -> Array:
        """The expected number of values seen, for each variable and cell."""
        weights = self._expectation(theta).chances * self.weights[self.candidates.row]
        seen = [block.seen() for block in self._blocks]
        cells, count = self.candidates.cells, self.table.count
        return np.array(
            [sums_by(cells, own * weights, count) for own in self._in_order(seen)]
        )

    def _expectation(self, theta: Array) -> _Expectation:
        point = self.regression.point(theta)
        logs, cells = normalised(theta[self.regression.size :]), self.candidates.cells
        means, joint, given = point.coefficients @ self.design, logs[cells], []
        for block in self._blocks:
            own = block.condition(
                point.precision, means.take(cells[block.rows], axis=1)
            )
            constants = own.log_determinant + point.log_determinant
            constants += block.dimension * LOG_2PI
            joint[block.rows] -= (own.distances + constants[block.pattern]) / 2
            given.append(own)
        chances, densities = self.candidates.posterior(joint)
        return _Expectation(
            point, logs, given, chances, float(self.weights @ densities)
        )

    def _probabilities(self, logs: Array) -> Array:
        return np.asarray(np.exp(logs) * self.table.alive(logs))

    def _moments(self, found: _Expectation, weights: Array) -> tuple[Moments, Array]:
        """With each cell's expected count."""
        size, cells = self.regression.p, self.candidates.cells
        counts = sums_by(cells, weights, self.table.count)
        sums, squares = np.zeros((size, len(counts))), np.zeros((size, size))
        for given in found.given:
            own, places = weights[given.block.rows], cells[given.block.rows]
            sums += [sums_by(places, r, len(counts)) for r in given.residuals * own]
            squares += squares_of(given.residuals, own)
            squares += given.total_spread(given.block.by_pattern(own))
        return self._from_cells(counts, sums, squares), counts

    def _from_cells(self, counts: Array, sums: Array, squares: Array) -> Moments:
        gram = squares_of(self.design, counts)
        return Moments(float(counts.sum()), gram, sums @ self.design.T, squares)

    def _in_order(self, parts: list[Array]) -> Array:
        """From one array for each block, to (p, candidates)."""
        whole = np.empty((self.regression.p, len(self.candidates.cells)))
        for block, part in zip(self._blocks, parts, strict=True):
            whole[:, block.rows] = part
        return whole

    def _drawn(
        self, found: _Expectation, rng: np.random.Generator
    ) -> tuple[Index, Array]:
        picked = self.candidates.pick(found.chances, rng)
        return picked, self._in_order([own.drawn(rng) for own in found.given])[
            :, picked
        ]

    def _by_row(
        self, found: _Expectation, residuals: Array, centred: Array, rows: Index
    ) -> Iterator[tuple[Index, Array, Array, Index]]:
        """For runs of rows: their candidates, with statistics, rows' means and rows."""
        numbered = Candidates(self.candidates.starts, np.arange(len(found.chances)))
        usual = int(self.candidates.counts[rows].mean()) if len(rows) else 1
        for run in slices(len(rows), self.size * usual):
            own = numbered.take(rows[run])
            places, cells = own.cells, self.candidates.cells[own.cells]
            numbers = self.regression.products(
                residuals[:, places], self.design[:, cells]
            )
            statistics = np.vstack([numbers, centred[cells].T])
            average = csr_array(
                (found.chances[places], np.arange(len(places)), own.starts)
            )
            yield places, statistics, (average @ statistics.T).T, own.row
