"""EM by weights and Monte Carlo EM: completions, handed to the regression fitter.

Both stop on the observed-data score, since small steps alone prove nothing.
"""

from __future__ import annotations

import numpy as np

from missfit.likelihood import Completions, Likelihood
from missfit.likelihood.factored.likelihood import FactoredLikelihood
from missfit.model.bound import BoundModel
from missfit.numerics.arrays import Array
from missfit.numerics.optimise import Observer, Optimum, maximise

# The Newton decrement at which Monte Carlo EM stops: every parameter is then within
# 0.03 standard errors of the maximum.
MONTE_CARLO_TOLERANCE = 1e-3
_MAX_CELLS = 15_000_000


class Draws:
    """The growing sample of Monte Carlo EM."""

    def __init__(self, model: BoundModel, seed: int) -> None:
        self.seed = seed
        self.rng = np.random.default_rng(seed)
        self.size = 10
        incomplete = np.isnan(model.values).any(axis=0).sum()
        self._most = np.clip(
            _MAX_CELLS // (len(model.values) * (incomplete + 1)), 10, 20_000
        )
        self._at_most = 0

    def grow(self) -> float:
        """Enlarge the sample, and give the weight of the next step.

        Once memory allows no more draws, steps are averaged to the same end.
        """
        self.size = min(2 * int(0.6 * self.size + 1), int(self._most))
        self._at_most += self.size == self._most
        return float(max(self._at_most - 5, 1) ** -0.7)


def expectation_maximisation(
    model: BoundModel,
    likelihood: Likelihood,
    theta: Array,
    draws: Draws | None,
    *,
    tolerance: float,
    max_iterations: int,
    observer: Observer,
) -> Optimum:
    space = model.parameters.space
    if draws is not None:
        tolerance = max(tolerance, MONTE_CARLO_TOLERANCE)
    curvature: Array = np.empty(0)
    for iteration in range(max_iterations + 1):
        # The information only measures the distance left, so it need not be fresh.
        totals = likelihood.totals(theta, 1 if iteration % 10 else 2)
        curvature = totals.information if totals.information.size else curvature
        if not np.isfinite(totals.value + totals.gradient.sum() + curvature.sum()):
            return Optimum(theta, totals, curvature, False, iteration)
        decrement = float(
            totals.gradient @ space.newton_step(theta, totals.gradient, curvature)
        )
        observer(totals.value, decrement)
        if decrement < tolerance or iteration == max_iterations:
            break
        if draws is None:
            theta = _maximised(model, likelihood.listed(theta), theta)
        else:
            weight = draws.grow()
            drawn = likelihood.drawn(theta, draws.size, draws.rng)
            theta = theta + weight * (_maximised(model, drawn, theta) - theta)
    totals = totals if totals.information.size else likelihood.totals(theta, 2)
    return Optimum(theta, totals, totals.information, decrement < tolerance, iteration)


def _maximised(model: BoundModel, completions: Completions, theta: Array) -> Array:
    """The M-step. With no gaps, the engine is the weighted regression fitter."""
    complete = FactoredLikelihood(model, completions)
    complete.adapt(theta, 0)
    space = model.parameters.space
    return maximise(
        complete.totals, theta, space, tolerance=1e-12, max_iterations=3
    ).theta
