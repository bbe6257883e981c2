"""The engines. Each gives a log-likelihood that adds over independent units."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Protocol

import numpy as np

from missfit.numerics.arrays import Array, Index
from missfit.numerics.optimise import Totals

ROUGH = -1  # the level of rules that serve only to find a maximum


class Fineness(Enum):
    """What a rule over normal gaps must integrate: polynomials, or any curve."""

    CUBIC = auto()
    QUINTIC = auto()
    CURVED = auto()


@dataclass(frozen=True)
class Units:
    """Some rows' own log-likelihoods and scores, before any weighting."""

    rows: Index
    values: Array
    scores: Array  # (parameters, rows)


@dataclass(frozen=True)
class Completions:
    """Rows with their gaps filled in, several times each, and the copies' weights.

    A gap that has no bearing on the likelihood stays NaN.
    """

    values: Array  # (variables, completions)
    weights: Array
    units: Index = field(default_factory=lambda: np.empty(0, np.intp))  # each one's row

    @staticmethod
    def joined(parts: Sequence[Completions]) -> Completions:
        return Completions(
            np.concatenate([part.values for part in parts], axis=1),
            np.concatenate([part.weights for part in parts]),
            np.concatenate([part.units for part in parts]),
        )


class Likelihood(Protocol):
    @property
    def is_exact(self) -> bool:
        """Whether every sum and integral is in closed form."""

    @property
    def is_sampled(self) -> bool:
        """Whether some integral uses Sobol points."""

    def adapt(self, theta: Array, level: int) -> None:
        """Lay the integration rules for `theta`; a higher level is finer."""

    def release(self) -> None:
        """Stop reporting progress, and free what was kept only to save time."""

    def totals(self, theta: Array, order: int) -> Totals:
        """The weighted log-likelihood, with derivatives up to `order`."""

    def units(self, theta: Array) -> Iterator[Units]:
        """Every row's terms, in parts of bounded size."""

    def listed(self, theta: Array) -> Completions:
        """Completions that give the expected complete-data log-likelihood."""

    def drawn(self, theta: Array, draws: int, rng: np.random.Generator) -> Completions:
        """`draws` random completions of each row, given what is seen."""
