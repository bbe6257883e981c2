"""The matrices that turn coefficients into a slot, for N cases.

A slot may take K values per case, at the nodes of an integral. Arrays of shape
(K, N) and (N,) then mix freely.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from missfit.numerics.arrays import Array, Index

# A matrix (p, N), and the factor (K, N) that multiplies it at each node, if any.
Part = tuple[Array, Array | None]


class Design:
    def parts(self) -> list[Part]:
        raise NotImplementedError

    def dot(self, coefficients: Array) -> Array:
        return _combined((coefficients @ m, factor) for m, factor in self.parts())

    def pull(self, values: Array) -> Array:
        """The sum over cases and nodes of the design times `values`."""
        return np.asarray(sum(m @ _per_case(values, f) for m, f in self.parts()))

    def cross(self, other: Design, weights: Array) -> Array:
        """The weighted sum of outer products with another design."""
        if isinstance(other, Constant):
            return self.pull(weights)[:, None]
        others = other.parts()
        return np.asarray(
            sum(
                (left * _per_case(weights, f, g)) @ right.T
                for left, f in self.parts()
                for right, g in others
            )
        )

    def dense(self) -> Array:
        """Shape (p, K, N), where K is 1 if the design is the same at every node."""
        return _combined((m[:, None], factor) for m, factor in self.parts())


@dataclass(frozen=True)
class Dense(Design):
    matrix: Array

    def parts(self) -> list[Part]:
        return [(self.matrix, None)]


@dataclass(frozen=True)
class Constant(Design):
    """An intercept alone. Its slot is one number, which keeps gamma functions cheap."""

    cases: int

    def parts(self) -> list[Part]:
        return [(np.ones((1, self.cases)), None)]

    def dot(self, coefficients: Array) -> Array:
        return coefficients

    def pull(self, values: Array) -> Array:
        return np.array([values.sum()])

    def cross(self, other: Design, weights: Array) -> Array:
        return other.pull(weights)[None]


@dataclass(frozen=True)
class Moving(Design):
    """base + the sum over d of slopes[d] * nodes[d]."""

    base: Array
    slopes: Sequence[Array]
    nodes: Array

    def parts(self) -> list[Part]:
        return [(self.base, None), *zip(self.slopes, self.nodes, strict=True)]


@dataclass(frozen=True)
class Sparse(Design):
    """A few coefficients per case: the sum of weights * coefficients[positions]."""

    size: int
    positions: Sequence[Index]
    weights: Sequence[Array]

    def _entries(self) -> zip[tuple[Index, Array]]:
        return zip(self.positions, self.weights, strict=True)

    def parts(self) -> list[Part]:
        cases = np.arange(len(self.positions[0]))
        matrix = np.zeros((self.size, len(cases)))
        for position, weight in self._entries():
            matrix[position, cases] = weight
        return [(matrix, None)]

    def dot(self, coefficients: Array) -> Array:
        return np.asarray(sum(coefficients.take(p) * w for p, w in self._entries()))

    def pull(self, values: Array) -> Array:
        values = _per_case(values)
        return np.asarray(
            sum(np.bincount(p, w * values, self.size) for p, w in self._entries())
        )

    def cross(self, other: Design, weights: Array) -> Array:
        if not isinstance(other, Sparse):
            return super().cross(other, weights)
        weights, shape = _per_case(weights), (self.size, other.size)
        total = sum(
            np.bincount(p * other.size + q, v * w * weights, shape[0] * shape[1])
            for p, v in self._entries()
            for q, w in other._entries()
        )
        return np.reshape(total, shape)


def _combined(parts: Iterable[Part]) -> Array:
    return reduce(np.add, (m if factor is None else m * factor for m, factor in parts))


def _per_case(values: Array, *factors: Array | None) -> Array:
    for factor in factors:
        if factor is not None:
            values = values * factor
    return values.sum(axis=0) if values.ndim == 2 else values
