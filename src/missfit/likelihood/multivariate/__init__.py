"""Joint models of a table with ignorable gaps: what each offers to EM and to Gibbs.

A model's `theta` holds, where it has them and in this order: coefficients, the lower
triangle of a covariance, log degrees of freedom, and the cells' log probabilities.
Numbers arrive standardised, with shape (variables, rows).
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np

from missfit.numerics.arrays import Array, Index

# The map whose derivative SEM takes: every parameter moves from the same point.
SIMULTANEOUS = "simultaneous"


class Degenerate(np.linalg.LinAlgError):
    """A covariance matrix is singular, in a combination of these `variables`."""

    def __init__(self, variables: Index) -> None:
        super().__init__("the covariance matrix became singular")
        self.variables = variables


@dataclass(frozen=True)
class Step:
    """What one E-step tells about a point."""

    llf: float
    penalty: float  # the ridge's term, which is maximised along with `llf`
    decrement: float  # the score's squared length, in complete-data standard errors
    following: Array  # the point that the M-step gives
    metric: Array | float = 1.0  # how much a change in each part of theta matters
    collapsing: Index | None = None  # variables whose covariance is going singular

    @property
    def value(self) -> float:
        return self.llf + self.penalty


@dataclass(frozen=True)
class Information:
    """Louis's two terms (P, P), in coordinates that move theta by `tangent` (T, P)."""

    complete: Array
    missing: Array
    tangent: Array


@dataclass(frozen=True)
class Prior:
    """Imaginary data, on the standardised scale; zero for none."""

    cell: Array | float = 0.0  # cases in each cell
    coefficients: Array | float = 0.0  # (p, q)
    gram: Array | None = None  # (q, q): the design of the rows that have them
    squares: Array | float = 0.0  # (p, p): cross-products of `rows` residuals
    rows: float = 0.0


@dataclass(frozen=True)
class Completed:
    """One draw of every row's numbers (p, rows) and cell (rows,)."""

    numbers: Array | None = None
    cells: Index | None = None


class JointModel(Protocol):
    weights: Array  # (rows,)

    @property
    def size(self) -> int:
        """The number of free parameters."""

    @property
    def effort(self) -> int:
        """About how many numbers one E-step handles."""

    def start(self, rng: np.random.Generator | None = None) -> Array:
        """A sensible point; or, with `rng`, one far from it."""

    def step(self, theta: Array, method: str) -> Step: ...

    def information(self, theta: Array) -> Information: ...

    def scores(self, theta: Array) -> Iterator[tuple[Array, Index]]:
        """Unweighted (P, k), in the coordinates of `information`, and their rows."""

    def informed(self, theta: Array) -> int:
        """How many of the means' coefficients have rows behind them."""

    def weighted(self, weights: Array) -> Self: ...

    def draw(self, theta: Array, prior: Prior, rng: np.random.Generator) -> Array:
        """One cycle of data augmentation."""

    def complete(self, theta: Array, rng: np.random.Generator) -> Completed: ...


def slices(count: int, width: int) -> Iterator[slice]:
    """Runs of `count` items, short enough that `width` numbers for each stay small."""
    length = max(2_000_000 // max(width, 1), 64)
    return (slice(k, k + length) for k in range(0, count, length))
