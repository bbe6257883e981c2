"""The maximum of a model that has no gaps, without the engine that integrates them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from missfit.inference.estimate import Control, Solution
from missfit.inference.start import starting_values
from missfit.likelihood import Completions, Units
from missfit.model.bound import BoundModel
from missfit.numerics.arrays import Array
from missfit.numerics.optimise import Totals, maximise


def is_complete(model: BoundModel) -> bool:
    """Whether every row has every response and every term, each in its own factor."""
    if model.correlations or any(e.parts for e in model.equations):
        return False
    responses = model.values[list(model.equation_of)]
    return not np.isnan(responses.sum() + model.observed_features.sum()) and not any(
        e.bounds for e in model.equations
    )


class CompleteLikelihood:
    """A `Likelihood` that is a plain sum of regressions."""

    is_exact, is_sampled = True, False

    def __init__(self, model: BoundModel) -> None:
        self._model = model
        self._log_scale = float(sum(np.log(e.scale) for e in model.equations))
        self._regressions = [
            e.regression(
                model.observed_features,
                model.values[e.response],
                None if e.known is None else model.values[e.known],
            )
            for e in model.equations
        ]

    def adapt(self, theta: Array, level: int) -> None:
        """There is nothing to integrate."""

    def release(self) -> None:
        """Nothing is kept."""

    def totals(self, theta: Array, order: int) -> Totals:
        weights = self._model.weights
        first, *others = (r.totals(theta, weights, order) for r in self._regressions)
        totals = sum(others, first)
        return replace(totals, value=totals.value - self._log_scale * weights.sum())

    def units(self, theta: Array) -> Iterator[Units]:
        rows = np.arange(len(self._model.rows))
        values = np.full(len(rows), -self._log_scale)
        scores = np.zeros((len(theta), len(rows)))
        for regression in self._regressions:
            found = regression.derivatives(theta, 1)
            values += found.value
            scores[regression.span] = regression.scores(found.first)[:, 0]
        yield Units(rows, values, scores)

    def listed(self, theta: Array) -> Completions:
        return self.drawn(theta, 1, None)

    def drawn(
        self, theta: Array, draws: int, rng: np.random.Generator | None
    ) -> Completions:
        """Every draw of a complete row is that row."""
        return Completions(self._model.values, self._model.weights)


def solve(
    model: BoundModel, start: Array | None, control: Control
) -> tuple[Solution, CompleteLikelihood]:
    """As `estimate`, for a model that `is_complete`."""
    likelihood, limit = CompleteLikelihood(model), control.max_iterations or 300
    exact = _least_squares(model)
    if exact is not None or start is None:
        start = starting_values(model) if exact is None else exact
    trace: list[tuple[int, float, float]] = []
    found = maximise(
        likelihood.totals,
        start,
        model.parameters.space,
        tolerance=control.tolerance,
        max_iterations=limit,
        newton=True,
        finish=True,
        observer=lambda value, decrement: trace.append((0, value, decrement)),
    )
    totals = found.totals
    if found.converged and trace and trace[-1][2] > 1e-18:
        totals = likelihood.totals(found.theta, 2)  # the last step moved it
    solution = Solution(
        found.theta,
        totals,
        found.converged,
        found.iterations,
        out_of_iterations=found.iterations >= limit,
        trace=trace,
        level=0,
        integration_error=0.0,
        value_error=0.0,
        sampled=False,
        draws=None,
    )
    return solution, likelihood


def _least_squares(model: BoundModel) -> Array | None:
    """The maximum itself, where it has a closed form."""
    e, *others = model.equations
    if others or not e.is_plain_normal or model.parameters.space.basis is not None:
        return None
    x, weights = model.observed_features[e.features[0]], model.weights
    y, weighted = (model.values[e.response] - e.centre) / e.scale, x * weights
    slopes = np.linalg.solve(weighted @ x.T, weighted @ y)
    variance = (y - slopes @ x) ** 2 @ weights / weights.sum()
    return np.append(slopes, -np.log(max(variance, 1e-15)))
