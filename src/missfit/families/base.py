"""What every family provides.

A family's log density is a function of a few linear predictors, its slots: first
the means, then the logarithms of its shape parameters, then any two cut points.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from missfit.data.table import Column
from missfit.families.designs import Design
from missfit.numerics.arrays import Array, Mask

# Whatever `prepare` works out once from the response, for `derivatives` to reuse.
Response = tuple[Any, ...]


@dataclass(frozen=True)
class Shape:
    """A positive parameter, reported as exp(power * slot)."""

    name: str
    power: float = 1.0
    limit: float = np.inf  # of the slot; beyond it the family has become another
    at_limit: str | None = None  # what that means; None if the fit is then void


@dataclass(frozen=True)
class Derivatives:
    """A log density, and its derivatives with respect to the slots.

    `second` holds the pairs (j, k) with j <= k that are not zero. The outer product
    of `outer` is added to it, which spares a multinomial most of its pairs.
    """

    value: Array
    first: Sequence[Array] = ()
    second: Mapping[tuple[int, int], Array] = field(default_factory=dict)
    outer: Sequence[Array] = ()

    def pair(self, j: int, k: int) -> Array | float:
        direct = self.second.get((min(j, k), max(j, k)), 0.0)
        return direct + self.outer[j] * self.outer[k] if self.outer else direct


@dataclass(frozen=True)
class Family:
    name: ClassVar[str]
    # Whether the response may be shifted and scaled to unit variance.
    standardised: ClassVar[bool] = False
    # Whether the values are categories, so that the column may be text.
    categorical: ClassVar[bool] = False
    # Whether a coefficient can run to infinity while the likelihood still rises.
    separable: ClassVar[bool] = False
    # How the values that the family allows are described in an error.
    domain: ClassVar[str] = "numbers"

    @property
    def label(self) -> str:
        return self.name

    @property
    def shapes(self) -> tuple[Shape, ...]:
        return ()

    @property
    def mean_labels(self) -> tuple[str, ...]:
        """One suffix for each slot that takes the formula's terms."""
        return ("",)

    @property
    def n_cuts(self) -> int:
        return 0

    @property
    def ratio(self) -> str | None:
        """What the exponential of a coefficient is called."""
        return None

    @property
    def known_column(self) -> str | None:
        """A column that the density needs beside the response."""
        return None

    @property
    def outcome_labels(self) -> tuple[str, ...] | None:
        """The categories whose probabilities `mean` gives; None for one mean."""
        return None

    @property
    def mean_range(self) -> tuple[float, float]:
        return -np.inf, np.inf

    def bind(self, column: Column, counts: Array | None) -> Family:
        """The family with what it learns from the data, such as the levels."""
        return self

    def invalid(self, y: Array, known: Array | None) -> Mask:
        return np.zeros(len(y), dtype=bool)

    def prepare(self, y: Array, known: Array | None) -> Response:
        return (y,)

    def roughly(self, response: Response) -> Response:
        """Without any costly terms that barely move the peak of an integrand."""
        return response

    def cut_designs(self, response: Response) -> list[Design]:
        return []

    def derivatives(
        self, response: Response, eta: Sequence[Array], order: int
    ) -> Derivatives:
        """The log density with all constants, and derivatives up to `order`."""
        raise NotImplementedError

    def start(self, y: Array, known: Array | None) -> list[float]:
        """Each slot's intercept (or, last, each cut) when nothing predicts y."""
        raise NotImplementedError

    def mean(self, eta: Sequence[Array], cuts: Array) -> list[Array]:
        raise NotImplementedError

    def draw(
        self,
        eta: Sequence[Array],
        cuts: Array,
        known: Array | None,
        rng: np.random.Generator,
    ) -> Array:
        raise NotImplementedError

    def support(self, y: Array, known: Array | None) -> tuple[Array, Array] | None:
        """The values to sum over, with log weights; None if they are a continuum."""
        return None

    def to_line(self, y: Array) -> Array:
        """A continuous response on the unbounded scale where it is integrated."""
        return y

    def from_line(self, t: Array) -> tuple[Array, Array | float]:
        """The inverse of `to_line`, and the log of its derivative."""
        return t, 0.0
