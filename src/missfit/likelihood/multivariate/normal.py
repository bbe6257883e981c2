"""The multivariate normal model, with a mean that is linear in complete covariates."""

from __future__ import annotations

from collections.abc import Iterator
from copy import copy
from typing import Self

import numpy as np

from missfit.likelihood.multivariate import Completed, Information, Prior, Step, slices
from missfit.likelihood.multivariate.blocks import Block, Conditioned, split
from missfit.likelihood.multivariate.louis import Withheld
from missfit.likelihood.multivariate.monotone import factored_maximum, monotone_order
from missfit.likelihood.multivariate.regression import (
    Moments,
    Point,
    Regression,
    squares_of,
)
from missfit.numerics.arrays import Array, Index
from missfit.numerics.gaussian import LOG_2PI


class NormalModel:
    """`design` is (q, rows), or None for a mean alone."""

    def __init__(
        self, values: Array, design: Array | None, weights: Array, ridge: float = 0.0
    ) -> None:
        self.blocks, self.design = split(values), design
        columns = 1 if design is None else len(design)
        self.regression = Regression(len(values), columns, ridge)
        self._weigh(weights)

    @property
    def size(self) -> int:
        return self.regression.size

    @property
    def effort(self) -> int:
        return len(self.weights) * (self.regression.p + self.regression.q)

    def informed(self, theta: Array) -> int:
        size, width = self.regression.p, self.regression.q
        grams = np.zeros((size, width, width))
        for block in self.blocks:
            design, weights = (
                self._design(block),
                block.seen() * self.weights[block.rows],
            )
            grams += [(design * own) @ design.T for own in weights]
        return int(np.linalg.matrix_rank(grams, 1e-8, hermitian=True).sum())

    def weighted(self, weights: Array) -> Self:
        other = copy(self)
        other._weigh(weights)
        return other

    def start(self, rng: np.random.Generator | None = None) -> Array:
        """Rough available-case correlations, kept well away from being singular."""
        if rng is not None:
            return self.regression.start(rng)
        products = sum(squares_of(block.values, None) for block in self.blocks)
        sizes, rows = np.diag(products), len(self.weights)
        correlation = products * rows / np.maximum(sizes * sizes[:, None], 1e-300)
        np.fill_diagonal(correlation, 1)
        values, vectors = np.linalg.eigh(correlation)
        least = min((len(values) / rows) ** 0.5 - min(values[0], 0), 1)
        covariance = squares_of(vectors, np.clip(values, least, len(values)))
        return self.regression.pack(
            np.zeros((len(values), self.regression.q)), covariance
        )

    def closed_form(self) -> Array | None:
        """The maximum, if the gaps are monotone and there is no ridge."""
        order = None if self.regression.ridge else monotone_order(self.blocks)
        if order is None:
            return None
        length = len(order) + self.regression.q
        products, counts = np.zeros((len(order), length, length)), np.zeros(len(order))
        for block in self.blocks:
            both = np.vstack([self._design(block), block.values[order]])
            weights = self.weights[block.rows]
            products[: block.dimension] += squares_of(both, weights)
            counts[: block.dimension] += weights.sum()
        return self.regression.pack(*factored_maximum(order, products, counts))

    def step(self, theta: Array, method: str) -> Step:
        point, parts, deviance = self.regression.point(theta), [], 0.0
        for given, counts in zip(self._given(point), self._by_pattern, strict=True):
            own = self._moments(given.block, given.residuals)
            deviance += float(np.vdot(point.precision, own.squares))
            deviance += own.count * given.block.dimension * LOG_2PI
            deviance += own.count * point.log_determinant + float(
                counts @ given.log_determinant
            )
            own.squares[...] += given.total_spread(counts)
            parts.append(own)
        following, decrement = self.regression.maximise(point, Moments.total(parts))
        return Step(
            -deviance / 2,
            self.regression.penalty(point),
            decrement,
            following,
            collapsing=self.regression.collapsing(point, self.blocks),
        )

    def information(self, theta: Array) -> Information:
        point, withheld = self.regression.point(theta), Withheld(self.regression)
        parts = []
        for given in self._given(point):
            block = given.block
            withheld.add(given, self._design(block), self.weights[block.rows])
            parts.append(self._moments(block, given.residuals))
        moments = Moments.total(parts)
        complete, tangent = self.regression.complete_information(point, moments)
        return Information(complete, withheld.total(), tangent)

    def scores(self, theta: Array) -> Iterator[tuple[Array, Index]]:
        point = self.regression.point(theta)
        for given in self._given(point):
            for run, products in self._products(given):
                excess = self.regression.excess_spread(point, given, run)
                yield products + excess, given.block.rows[run]

    def draw(self, theta: Array, prior: Prior, rng: np.random.Generator) -> Array:
        point = self.regression.point(theta)
        parts = (self._moments(g.block, g.drawn(rng)) for g in self._given(point))
        return self.regression.draw(point, Moments.total(parts), prior, rng)

    def complete(self, theta: Array, rng: np.random.Generator) -> Completed:
        point = self.regression.point(theta)
        numbers = np.empty((self.regression.p, len(self.weights)))
        for given in self._given(point):
            drawn = given.drawn(rng, self._drawn_scales(theta, given, rng))
            numbers[:, given.block.rows] = self._mean(point, given.block) + drawn
        return Completed(numbers)

    def _weigh(self, weights: Array) -> None:
        self.weights, self._unweighted = weights, bool((weights == 1).all())
        self._by_pattern = [b.by_pattern(weights[b.rows]) for b in self.blocks]

    def _design(self, block: Block) -> Array:
        if self.design is None:
            return np.ones((1, len(block.rows)))
        return self.design.take(block.rows, axis=1)

    def _mean(self, point: Point, block: Block) -> Array:
        if self.design is None:
            return point.coefficients
        return np.asarray(point.coefficients @ self._design(block))

    def _given(self, point: Point) -> Iterator[Conditioned]:
        return (b.condition(point.precision, self._mean(point, b)) for b in self.blocks)

    def _products(self, given: Conditioned) -> Iterator[tuple[slice, Array]]:
        design = self._design(given.block)
        for run in slices(design.shape[1], self.size):
            yield run, self.regression.products(given.residuals[:, run], design[:, run])

    def _moments(
        self, block: Block, residuals: Array, scales: Array | None = None
    ) -> Moments:
        design = self._design(block)
        weights = None if self._unweighted else self.weights[block.rows]
        count = len(block.rows) if weights is None else float(weights.sum())
        if scales is not None:
            weights = scales if weights is None else weights * scales
        weighted = (design if weights is None else design * weights).T
        squares = squares_of(residuals, weights)
        return Moments(count, design @ weighted, residuals @ weighted, squares)

    def _drawn_scales(
        self, theta: Array, given: Conditioned, rng: np.random.Generator
    ) -> Array | None:
        return None
