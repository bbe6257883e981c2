"""Multivariate regression on completed rows: its M-step, information and posterior."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag
from scipy.linalg.lapack import dpotrf, dtrtri

from missfit.likelihood.multivariate import Degenerate, Prior
from missfit.likelihood.multivariate.blocks import Block, Conditioned
from missfit.numerics.arrays import Array, Index

# The share of a variable's variance that the others must leave unexplained.
_LEAST_PIVOT = 1e-10
_LEAST_UNWITNESSED = 1e-5  # the same, unless enough rows have all those variables


@dataclass(frozen=True)
class Point:
    coefficients: Array  # (p, q)
    covariance: Array
    whitener: Array  # the inverse of the covariance's lower factor
    precision: Array
    log_determinant: float


@dataclass(frozen=True)
class Moments:
    """Weighted sums over rows, of residuals r from a point and of the design x."""

    count: float
    gram: Array  # x x'
    cross: Array  # r x'
    squares: Array  # r r'

    @staticmethod
    def total(parts: Iterable[Moments]) -> Moments:
        first, *others = parts
        sums = first.count, first.gram, first.cross, first.squares
        for own in others:
            count, gram, cross, squares = sums
            sums = (
                count + own.count,
                gram + own.gram,
                cross + own.cross,
                squares + own.squares,
            )
        return Moments(*sums)


def squares_of(residuals: Array, weights: Array | None) -> Array:
    scaled = residuals if weights is None else residuals * np.sqrt(weights)
    return np.asarray(scaled @ scaled.T)


def root_of(covariance: Array) -> Array:
    root, failed = dpotrf(covariance, lower=True, clean=True)
    if failed or not (root.diagonal() ** 2 > _LEAST_PIVOT).all():
        raise Degenerate(_most_dependent(covariance))
    return np.asarray(root)


def _most_dependent(covariance: Array) -> Index:
    loadings = np.abs(np.linalg.eigh(np.nan_to_num(covariance))[1][:, 0])
    return np.flatnonzero(loadings > 0.01 * loadings.max())


@dataclass(frozen=True)
class Regression:
    """Of p variables on q columns. `ridge` is a number of uncorrelated rows."""

    p: int
    q: int
    ridge: float = 0.0

    @property
    def size(self) -> int:
        return self.p * self.q + self.p * (self.p + 1) // 2

    @cached_property
    def lower(self) -> tuple[Index, Index]:
        first, second = np.tril_indices(self.p)
        return first, second

    @cached_property
    def places(self) -> Index:
        """Where each entry of the covariance is in theta, shape (p, p)."""
        return self.p * self.q + triangle_places(self.p)

    @cached_property
    def factors(self) -> tuple[Index, Index]:
        """Each sufficient statistic is a product of these two entries of (r, x)."""
        variables, columns = np.divmod(np.arange(self.p * self.q), self.q)
        first, second = self.lower
        return np.append(variables, first), np.append(self.p + columns, second)

    def pack(self, coefficients: Array, covariance: Array) -> Array:
        return np.concatenate([coefficients.ravel(), covariance[self.lower]])

    def unpack(self, theta: Array) -> tuple[Array, Array]:
        """The coefficients and covariance, for any leading axes of theta."""
        shape = *theta.shape[:-1], self.p, self.q
        return theta[..., : self.p * self.q].reshape(shape), theta[..., self.places]

    def point(self, theta: Array) -> Point:
        coefficients, covariance = self.unpack(theta)
        root = root_of(covariance)
        whitener = dtrtri(root, lower=True)[0]
        log_determinant = 2 * float(np.log(root.diagonal()).sum())
        return Point(
            coefficients, covariance, whitener, whitener.T @ whitener, log_determinant
        )

    def collapsing(self, point: Point, blocks: Sequence[Block]) -> Index | None:
        """Variables that are dependent, or nearly so with too few rows to deny it."""
        unexplained = 1 / point.precision.diagonal().max()
        if self.ridge or unexplained > _LEAST_UNWITNESSED:
            return None
        members = _most_dependent(point.covariance)
        if unexplained < 10 * _LEAST_PIVOT:
            return members
        whole = sum(int(block.seen()[members].all(axis=0).sum()) for block in blocks)
        return members if whole < len(members) + self.q else None

    def start(self, rng: np.random.Generator | None) -> Array:
        if rng is None:
            return self.pack(np.zeros((self.p, self.q)), np.eye(self.p))
        loadings = rng.standard_normal((self.p, 2))
        return self.pack(
            rng.standard_normal((self.p, self.q)) / 2,
            0.4 * loadings @ loadings.T + 0.2 * np.eye(self.p),
        )

    def penalty(self, point: Point) -> float:
        return -self.ridge / 2 * float(point.log_determinant + point.precision.trace())

    def maximise(
        self, point: Point, moments: Moments, divisor: float | None = None
    ) -> tuple[Array, float]:
        """The M-step's point, and the squared length of the score."""
        # A direction that no row informs, such as an empty cell's, stays where it is.
        gram = moments.gram + 1e-12 * np.eye(self.q)
        change = np.linalg.solve(gram, moments.cross.T).T
        explained = change @ moments.cross.T
        rows = moments.count + self.ridge
        squares = moments.squares + self.ridge * np.eye(self.p)
        excess = point.whitener @ (squares / rows - point.covariance) @ point.whitener.T
        decrement = np.vdot(point.precision, explained) + rows / 2 * np.vdot(
            excess, excess
        )
        covariance = (squares - explained) / (divisor or rows)
        return self.pack(point.coefficients + change, covariance), float(decrement)

    def complete_information(
        self, point: Point, moments: Moments
    ) -> tuple[Array, Array]:
        r"""In the natural parameters of $rx'$ and $rr'$; and how they move theta."""
        sigma, (first, second) = point.covariance, self.lower
        products = sigma[first][:, first] * sigma[second][:, second]
        products += sigma[first][:, second] * sigma[second][:, first]
        rows = moments.count + self.ridge
        return (
            block_diag(np.kron(sigma, moments.gram), rows * products),
            block_diag(np.kron(sigma, np.eye(self.q)), products),
        )

    def products(self, residuals: Array, design: Array) -> Array:
        """The sufficient statistics of rows with these values, shape (size, n)."""
        both = np.vstack([residuals, design])
        return np.asarray(both[self.factors[0]] * both[self.factors[1]])

    def excess_spread(
        self, point: Point, given: Conditioned, run: slice | Index
    ) -> Array:
        r"""$C - \Sigma$: what a row's score has beyond its `products`."""
        pattern, pairs = given.block.pattern[run], given.block.pairs
        excess = np.zeros((self.size, len(pattern)))
        places = self.places.take(pairs[:, :, pattern])
        excess[places, np.arange(len(pattern))] = given.spread[:, :, pattern]
        excess[self.p * self.q :] -= point.covariance[self.lower][:, None]
        return excess

    def draw(
        self, point: Point, moments: Moments, prior: Prior, rng: np.random.Generator
    ) -> Array:
        """From the normal-inverse-Wishart posterior, by Bartlett's decomposition."""
        gram, cross = moments.gram, moments.cross
        squares = moments.squares + prior.squares
        if prior.gram is not None:
            offset = prior.coefficients - point.coefficients
            gram, cross = gram + prior.gram, cross + offset @ prior.gram
            squares = squares + offset @ prior.gram @ offset.T
        unit = dtrtri(np.linalg.cholesky(gram), lower=True)[0]
        explained = cross @ unit.T
        root = root_of(squares - explained @ explained.T)
        freedom = moments.count + prior.rows - self.q
        bartlett = rng.standard_normal((self.p, self.p)) * self._below_diagonal
        bartlett.flat[:: self.p + 1] = rng.chisquare(freedom - np.arange(self.p)) ** 0.5
        half = root @ dtrtri(bartlett, lower=True)[0].T
        change = (explained + half @ rng.standard_normal((self.p, self.q))) @ unit
        return self.pack(point.coefficients + change, half @ half.T)

    @cached_property
    def _below_diagonal(self) -> Array:
        return np.tri(self.p, k=-1)


def triangle_places(size: int) -> Index:
    """Each entry's position in the flattened lower triangle of a symmetric matrix."""
    index = np.arange(size)
    high, low = np.maximum.outer(index, index), np.minimum.outer(index, index)
    return np.asarray(high * (high + 1) // 2 + low)
