"""Data augmentation: dispersed chains, run until they agree."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from missfit.display.progress import Progress
from missfit.inference.multivariate.uncertainty import View, viewed
from missfit.inference.resampling import factor_of_draws
from missfit.likelihood.multivariate import JointModel, Prior
from missfit.numerics.arrays import Array, Mask
from missfit.numerics.parallel import parallel_map
from missfit.numerics.streams import stream

# Vehtari and others (2021).
MOST_R_HAT, LEAST_EFFECTIVE = 1.01, 400
USUAL_DRAWS, _DOUBLINGS = 1_000, 4
MAX_NUMBERS = 200_000_000
_STREAM = 0xDA


@dataclass(frozen=True)
class Diagnostics:
    r_hat: Array
    ess_bulk: Array
    ess_tail: Array

    @staticmethod
    def of(draws: Array) -> Diagnostics:
        """From (chains, draws, Q); NaN for a quantity that is fixed."""
        from arviz_stats.base import array_stats

        varies = np.ptp(draws, axis=(0, 1)) > 0
        own = np.ascontiguousarray(np.moveaxis(draws[:, :, varies], 2, 0))
        found = np.full((3, len(varies)), np.nan)
        found[:, varies] = (
            array_stats.rhat(own),
            array_stats.ess(own),
            array_stats.ess(own, method="tail", prob=(0.05, 0.95)),
        )
        found[0, ~draws.any(axis=(0, 1))] = np.inf  # stuck at 0, and not fixed
        return Diagnostics(*found)

    @property
    def unsettled(self) -> Mask:
        few = np.minimum(self.ess_bulk, self.ess_tail) <= LEAST_EFFECTIVE
        return np.asarray((self.r_hat >= MOST_R_HAT) | few)


@dataclass(frozen=True)
class Chains:
    thetas: Array  # (chains, draws, T)
    diagnostics: Diagnostics

    def draws(self, view: View) -> Array:
        """Shape (chains, draws, Q)."""
        return _viewed(view, self.thetas)

    def values(self, view: View) -> Array:
        return np.asarray(self.draws(view).mean(axis=(0, 1)))

    def factor(self, view: View) -> Array:
        return factor_of_draws(np.concatenate(self.draws(view)))


def steps_to_forget(rate: float, share: float) -> int:
    """After which a chain with EM's `rate` keeps only this share of its start."""
    return math.ceil(math.log(share) / math.log(min(max(rate, 0.01), 0.999)))


@dataclass(frozen=True)
class Sampler:
    model: JointModel
    prior: Prior
    theta: Array  # the maximum
    seed: int
    n_jobs: int | None

    def run(
        self,
        theta: Array,
        count: int,
        rng: np.random.Generator,
        tick: Callable[[int], None],
    ) -> Array:
        thetas = np.empty((count, len(theta)))
        for k in range(count):
            thetas[k] = theta = self.model.draw(theta, self.prior, rng)
            tick(k)
        return thetas

    def chains(
        self,
        count: int,
        draws: int | None,
        warmup: int,
        watched: View,
        progress: Progress,
    ) -> Chains:
        """Unless `draws` is given, they double until the `watched` have settled."""
        rngs = [stream(self.seed, _STREAM, k) for k in range(count)]
        # Several standard errors from the maximum, towards a point taken at random.
        reach = min(0.5, 10 / math.sqrt(self.model.weights.sum()))
        ends = [self.theta + reach * (self.model.start(r) - self.theta) for r in rngs]

        def advance(length: int, k: int) -> Array:
            def tick(at: int) -> None:
                progress.update(
                    f"Chain {k + 1} of {count}: draw {at + 1:,} of {length:,}"
                )

            thetas = self.run(ends[k], length, rngs[k], tick)
            ends[k] = thetas[-1].copy()
            return thetas

        def extend(length: int) -> Array:
            each = partial(advance, length)
            return np.array(list(parallel_map(each, range(count), self.n_jobs)))

        thetas = extend(warmup + (draws or USUAL_DRAWS))[:, warmup:]
        diagnostics = Diagnostics.of(_viewed(watched, thetas))
        for _ in range(0 if draws else _DOUBLINGS):
            if not diagnostics.unsettled.any() or 2 * thetas.size > MAX_NUMBERS:
                break
            thetas = np.concatenate([thetas, extend(thetas.shape[1])], axis=1)
            diagnostics = Diagnostics.of(_viewed(watched, thetas))
        return Chains(thetas, diagnostics)


def _viewed(view: View, thetas: Array) -> Array:
    return np.array([viewed(view, own) for own in thetas])
