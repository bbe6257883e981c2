"""The highest of several maxima, for gaps that depend on missing values.

Such a likelihood often has a peak for each sign of a slope or a correlation. Rough
climbs on a few thousand rows find the peaks; each distinct one is then climbed on all
rows.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from missfit.errors import NotIdentifiedError
from missfit.inference.estimate import Control, Solution, estimate, with_barrier
from missfit.inference.start import nearest_allowed, starting_values
from missfit.inference.subsample import subsample
from missfit.likelihood import ROUGH, Completions, Likelihood
from missfit.likelihood.factored.likelihood import FactoredLikelihood
from missfit.model.bound import BoundModel
from missfit.model.latent import runaway_loadings, turned
from missfit.model.selection import links
from missfit.model.shares import with_shares_fixed
from missfit.numerics.arrays import Array, Index
from missfit.numerics.optimise import Optimum, Space, Totals, maximise

START = 2.0  # in log odds for each standard deviation of the values seen
_CORRELATION = float(np.arctanh(0.5))
_ROWS = 2_500
_RIDGE = 0.01  # keeps a rough climb finite where the few rows are separated
_BARRIER = 0.02  # likewise, where they draw the correlations to their limit
_BOWL = 100.0  # squared standard errors from a peak
_MAX_FLIPS = 8
_CLEAR = 3.0  # standard errors from 0, for a few rows to settle a slope's sign


def highest(
    model: BoundModel, *, control: Control, **settings: Any
) -> tuple[Solution, Likelihood]:
    """As `estimate`. The solution lists the lower maxima that were found."""
    if control.start is not None:
        parameters = model.parameters
        named = with_shares_fixed(control.start, model.equations, model.cells)
        given = {parameters.position(name): x for name, x in named.items()}
        stated = parameters.moved(starting_values(model), given)
        return estimate(model, stated, control=control, **settings)

    def climbed(
        start: Array | None, curvature: Array | None = None
    ) -> tuple[Solution, Likelihood]:
        found = estimate(model, start, control=control, curvature=curvature, **settings)
        if (start := turned(model, found[0].theta)) is None:
            return found
        return estimate(model, start, control=control, **settings)

    starts: list[tuple[Array | None, Array | None]] = [(None, None)]
    if len(two_sided(model)):
        starts = [*_Scout(model, control).starts()]
    starts += [(start, None) for start in _with_sigmas_free(model)]
    if len(starts) == 1:
        return climbed(*starts[0])
    found, refusal = [], None
    for start, curvature in starts:
        try:
            found.append(climbed(start, curvature))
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


def _with_sigmas_free(model: BoundModel) -> list[Array]:
    """The maximum without the fixed sigmas, if a normal equation has one and gaps.

    Rows that lack a predictor show only the sum of its part of the variance and the
    error's. With sigma fixed, that puts the slopes on a ring, which can have two peaks.
    """
    parameters = model.parameters
    held = set(map(parameters.position, parameters.fixed))
    sigmas = {
        e.places[1].start
        for e in model.equations
        if e.is_plain_normal
        and e.places[1].start in held
        and np.isnan(model.values[np.setdiff1d(e.parents, model.latent)]).any()
    }
    if not sigmas:
        return []
    fixed = parameters.fixed.items()
    others = {n: x for n, x in fixed if parameters.position(n) not in sigmas}
    free = replace(model, parameters=replace(parameters, fixed=others))
    rough = Control(max_iterations=50, tolerance=0.1, progress=False)
    try:
        return [estimate(free, control=rough)[0].theta]
    except NotIdentifiedError:
        return []


def two_sided(model: BoundModel) -> Index:
    """The free slopes on missing values, and correlations with an outcome's gaps."""
    own = [k for link in links(model) if link.own for k in link.positions]
    own = [k for k in own if not model.parameters.held[k]]
    return np.concatenate([model.hidden_slopes, np.array(own, np.intp)])


def _rivals(model: BoundModel) -> Index:
    """The free slopes, unless each is alone on its outcome within its cell."""
    slopes = model.hidden_slopes
    hazards = [e for e in model.equations if e.source.gap]
    hidden = [k for e in hazards for k in model.hidden_from(e)]
    cells = len(model.cells.labels) if model.cells else 1
    joint = model.cells or model.latent or any(e.parts for e in model.equations)
    alone = len(set(hidden)) == len(hidden) and len(slopes) <= len(hidden) * cells
    return slopes[:0] if len(slopes) < 2 or (joint and alone) else slopes


def _differ(first: Solution, second: Solution) -> bool:
    move = first.theta - second.theta
    distance = max(abs(move @ end.totals.information @ move) for end in (first, second))
    return bool(distance > 0.1)


class _Scout:
    def __init__(self, model: BoundModel, control: Control) -> None:
        self._model, self._slopes = model, two_sided(model)
        self._reach = np.where(model.parameters.is_correlation, _CORRELATION, START)
        # These surfaces bend quickly, and their information costs little more to have.
        self._is_joint = bool(model.latent or model.correlations)
        rows, weights = np.arange(len(model.weights)), model.weights
        self._is_partial = len(rows) > 2 * _ROWS
        if self._is_partial:
            rows, weights = subsample(model, _ROWS)
        self._likelihood = FactoredLikelihood(
            model,
            Completions(model.values[:, rows], weights),
            condition=not control.general,
        )
        self._centre = starting_values(model, rows)

    def starts(self) -> list[tuple[Array, Array | None]]:
        """A point near each peak, from every slope up, every one down, and flips.

        Each has its information, if that was found exactly and on all rows.
        """
        model, slopes = self._model, self._slopes
        peaks: list[Optimum] = []
        sides = [
            self._explore(self._centre, slopes, sign * self._reach[slopes], peaks)
            for sign in (1, -1)
        ]
        # Where causes are not told apart, the others' slopes have two signs as well.
        mixed = [
            k
            for e in model.equations
            if e.source.hazards
            for place in e.places
            for k in range(place.start + 1, place.stop)
            if k not in slopes and not model.parameters.held[k]
        ]
        flips = [(side, k) for k in mixed[:_MAX_FLIPS] for side in sides]
        # Both signs of each slope have been tried, so if they led to one peak, only
        # slopes on the same values can still hide another between them.
        doubtful = slopes if len(peaks) > 1 and len(slopes) > 1 else _rivals(model)
        for slope in doubtful[:_MAX_FLIPS]:
            flips.append((max(peaks, key=lambda peak: peak.totals.value).theta, slope))
        for theta, k in flips:
            flipped, held = theta.copy(), np.union1d(slopes, [k]).astype(np.intp)
            flipped[k] = -np.copysign(self._reach[k], theta[k])
            if nearest_allowed(model, flipped)[k] * theta[k] <= 0:  # not if it is tied
                self._explore(theta, held, flipped[held], peaks)
        if len(peaks) == 1 and self._is_partial and not self._is_clear(peaks[0]):
            # All the rows may show two peaks where these show one.
            return [(side, None) for side in sides]
        known = self._is_joint and not self._is_partial
        return [
            (p.theta, p.curvature if known and p.converged else None) for p in peaks
        ]

    def _explore(
        self, theta: Array, which: Index, values: Array, peaks: list[Optimum]
    ) -> Array:
        """Suit the other parameters to these values, and return that point.

        The peak above it is added, unless the climb comes to one that is known.
        """
        theta, free = theta.copy(), np.ones(len(theta), dtype=bool)
        theta[which], free[which] = values, False
        theta, parameters = nearest_allowed(self._model, theta), self._model.parameters
        held = self._climb(theta, parameters.freeing(free, theta).space, 3, [])
        found = self._climb(held.theta, parameters.space, 1e-2, peaks, held.curvature)
        if not self._is_known(found.theta, found.totals.gradient, peaks):
            peaks.append(found)
        return held.theta

    def _is_known(self, at: Array, gradient: Array, peaks: list[Optimum]) -> bool:
        """Whether the point is at a peak, or near one and sloping as its bowl does."""
        space = self._model.parameters.space
        for peak in peaks:
            move = peak.theta - at
            distance = abs(move @ peak.curvature @ move)
            if distance < 0.5 and abs(move).max() < 0.2:
                return True
            if peak.converged and distance < _BOWL and abs(move).max() < 0.5:
                miss = space.newton_step(at, gradient, peak.curvature) - move
                if abs(miss @ peak.curvature @ miss) < 0.05 * distance:
                    return True
        return False

    def _climb(
        self,
        theta: Array,
        space: Space,
        tolerance: float,
        peaks: list[Optimum],
        curvature: Array | None = None,
    ) -> Optimum:
        """With the `curvature` of the last climb, it goes on from where that ended."""
        model, last = self._model, Totals.zeros(len(theta), 1)
        kept_inside = with_barrier(
            self._likelihood.totals, model.correlations, _BARRIER
        )

        def objective(at: Array, order: int) -> Totals:
            nonlocal last
            pull, size = _RIDGE * (self._centre - at), len(at) * (order > 1)
            ridge = _RIDGE * np.eye(size)
            penalty = Totals(float(pull @ (at - self._centre)) / 2, pull, ridge, ridge)
            last = penalty + kept_inside(at, order)
            return last

        def halt(at: Array) -> bool:
            known = self._is_known(at, last.gradient, peaks)
            return known or bool(runaway_loadings(model, at).any())

        for _ in range(4):
            # A latent variable's nodes follow theta by themselves.
            if curvature is None or not (self._likelihood.is_exact or model.latent):
                self._likelihood.adapt(theta, ROUGH)
                curvature = None
            found = maximise(
                objective,
                theta,
                space,
                tolerance=tolerance,
                max_iterations=15,
                curvature=curvature,
                newton=self._is_joint,
                stride=1.0 if model.latent else 0.6 if self._is_joint else np.inf,
                halt=halt,
            )
            theta, curvature = found.theta, None
            if found.converged or not found.iterations or halt(theta):
                break
        return found

    def _is_clear(self, peak: Optimum) -> bool:
        basis = self._model.parameters.space.directions()
        inverse = basis @ np.linalg.pinv(basis.T @ peak.curvature @ basis) @ basis.T
        errors = np.sqrt(np.abs(np.diag(inverse)))[self._slopes]
        # Either far from 0, or so well known that a second peak has no room.
        return bool(
            (
                (np.abs(peak.theta[self._slopes]) > _CLEAR * errors) | (errors < 0.15)
            ).all()
        )
