"""What a bootstrap or a study passes on to the fills inside the user's function."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True)
class Repetition:
    """One call of the user's function. `key` is None unless it is on a resample."""

    rng: np.random.Generator
    key: int | None = None
    # Learnt from the data: in a resample an identifier repeats, like a measurement.
    carried: dict[str, str] = field(default_factory=dict)
    seeds: set[int] = field(default_factory=set)

    def again(self, rng: np.random.Generator) -> Repetition:
        """For a resample. Its draws leave those of `rng` as they were."""
        (own,) = rng.spawn(1)
        return Repetition(own, int(own.integers(2**63)), self.carried, self.seeds)

    def seed(self, given: int | None) -> int:
        """One seed in every resample would hide the variance of the draws."""
        if given is None:
            return int(self.rng.integers(2**32))
        if self.key is None:
            self.seeds.add(given)
        elif given in self.seeds:
            return int(np.random.default_rng([self.key, given]).integers(2**32))
        return given

    @contextmanager
    def running(self) -> Iterator[None]:
        token = CURRENT.set(self)
        try:
            yield
        finally:
            CURRENT.reset(token)


CURRENT: ContextVar[Repetition | None] = ContextVar("repetition", default=None)
