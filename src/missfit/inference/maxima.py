"""The highest of several maxima, for gaps that depend on missing values.

Such a likelihood often has a peak for each sign of a slope. Rough climbs on a few
thousand rows find the peaks; each distinct one is then climbed on all rows.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from missfit.errors import NotIdentifiedError
from missfit.inference.estimate import Control, Solution, estimate
from missfit.inference.start import nearest_allowed, starting_values
from missfit.likelihood import Completions, Likelihood
from missfit.likelihood.factored.likelihood import FactoredLikelihood, row_keys
from missfit.model.bound import BoundModel
from missfit.numerics.arrays import Array
from missfit.numerics.optimise import Optimum, Space, Totals, maximise

START = 2.0  # in log odds for each standard deviation of the values seen
_ROWS = 2_500
_RIDGE = 0.01  # keeps a rough climb finite where the few rows are separated
_MAX_FLIPS = 8
_CLEAR = 3.0  # standard errors from 0, for a few rows to settle a slope's sign


def highest(
    model: BoundModel, *, control: Control, **settings: Any
) -> tuple[Solution, Likelihood]:
    """As `estimate`. The solution lists the lower maxima that were found."""
    if control.start is not None:
        parameters = model.parameters
        given = {parameters.position(name): x for name, x in control.start.items()}
        start = parameters.moved(starting_values(model), given)
        return estimate(model, start, control=control, **settings)
    if not len(model.hidden_slopes):
        return estimate(model, control=control, **settings)
    found, refusal = [], None
    for start in _Scout(model, control).starts():
        try:
            found.append(estimate(model, start, control=control, **settings))
            found[-1][1].release()
        except NotIdentifiedError as error:
            refusal = error
    if not found:
        raise refusal or AssertionError
    # Of two that end level, one that settled is the better witness.
    found.sort(key=lambda pair: -pair[0].totals.value - 1e-3 * pair[0].converged)
    peaks = [found[0][0]]
    for solution, _ in found[1:]:
        if solution.converged and all(_differ(solution, peak) for peak in peaks):
            peaks.append(solution)
    return replace(peaks[0], lower=tuple(peaks[1:])), found[0][1]


def _differ(first: Solution | Optimum, second: Solution | Optimum) -> bool:
    move = first.theta - second.theta
    distance = max(abs(move @ end.totals.information @ move) for end in (first, second))
    return bool(distance > 0.1)


class _Scout:
    def __init__(self, model: BoundModel, control: Control) -> None:
        self._model, self._slopes = model, model.hidden_slopes
        rows = np.arange(len(model.weights))
        self._is_partial = len(rows) > 2 * _ROWS
        if self._is_partial:  # a choice that does not depend on the rows' order
            order = np.lexsort([model.weights, row_keys(model, model.values)])
            rows = order[:: len(rows) // _ROWS]
        some = Completions(model.values[:, rows], model.weights[rows])
        self._likelihood = FactoredLikelihood(
            model, some, condition=not control.general
        )
        self._centre = starting_values(model)

    def starts(self) -> list[Array]:
        """A point near each peak, from every slope up, every one down, and flips."""
        model, slopes = self._model, self._slopes
        sides = [self._with_slopes(self._centre, sign * START) for sign in (1, -1)]
        peaks = [self._climb(side, model.parameters.space, 1e-3) for side in sides]
        for slope in slopes[:_MAX_FLIPS] if len(slopes) > 1 else ():
            best = max(peaks, key=lambda peak: peak.totals.value).theta
            flipped = best.copy()
            flipped[slope] = -np.copysign(START, best[slope])
            if nearest_allowed(model, flipped)[slope] * best[slope] < 0:  # not if tied
                side = self._with_slopes(best, flipped[slopes])
                peaks.append(self._climb(side, model.parameters.space, 1e-3))
        distinct: list[Optimum] = []
        for peak in peaks:
            if all(_differ(peak, other) for other in distinct):
                distinct.append(peak)
        if len(distinct) == 1 and self._is_partial and not self._is_clear(distinct[0]):
            return sides  # all the rows may show two peaks where these show one
        return [peak.theta for peak in distinct]

    def _with_slopes(self, theta: Array, slopes: Array | float) -> Array:
        """The other parameters, suited to these slopes."""
        theta, free = theta.copy(), np.ones(len(theta), dtype=bool)
        theta[self._slopes], free[self._slopes] = slopes, False
        theta = nearest_allowed(self._model, theta)
        return self._climb(
            theta, self._model.parameters.freeing(free, theta).space, 3
        ).theta

    def _climb(self, theta: Array, space: Space, tolerance: float) -> Optimum:
        def objective(at: Array, order: int) -> Totals:
            pull, size = _RIDGE * (self._centre - at), len(at) * (order > 1)
            ridge = _RIDGE * np.eye(size)
            penalty = Totals(float(pull @ (at - self._centre)) / 2, pull, ridge, ridge)
            return penalty + self._likelihood.totals(at, order)

        for _ in range(4):
            self._likelihood.adapt(theta, 0)
            found = maximise(
                objective, theta, space, tolerance=tolerance, max_iterations=15
            )
            theta = found.theta
            if found.converged or not found.iterations:
                break
        return replace(found, totals=replace(found.totals, information=found.curvature))

    def _is_clear(self, peak: Optimum) -> bool:
        basis = self._model.parameters.space.directions(np.empty((len(peak.theta), 0)))
        inverse = basis @ np.linalg.pinv(basis.T @ peak.curvature @ basis) @ basis.T
        errors = np.sqrt(np.abs(np.diag(inverse)))[self._slopes]
        # Either far from 0, or so well known that a second peak has no room.
        return bool(
            (
                (np.abs(peak.theta[self._slopes]) > _CLEAR * errors) | (errors < 0.15)
            ).all()
        )
