"""The one route from a bound model to its maximum, for every fit and refit."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from missfit.display.progress import Progress
from missfit.errors import ModelError, NotIdentifiedError
from missfit.inference.em import Draws, expectation_maximisation
from missfit.inference.start import nearest_allowed, starting_values
from missfit.likelihood import Likelihood
from missfit.likelihood.factored.likelihood import FactoredLikelihood
from missfit.model.bound import BoundModel
from missfit.model.correlations import Correlations
from missfit.model.latent import runaway_loadings
from missfit.model.spec import read_values
from missfit.numerics.arrays import Array
from missfit.numerics.optimise import Objective, Optimum, Totals, maximise

METHODS = ("auto", "em", "mcem")
# How far, in standard errors, a finer rule may still move the estimates.
QUADRATURE_GOAL = 0.001
SOBOL_GOAL = 0.05
_MAX_LEVEL = 4
_MAX_ERROR = 0.25  # past this at the last level, the fit has not converged
_STALE, _MAX_TURNS = 0.5, 25
# A hazard's slope, in log odds per standard deviation, at which it is taken for a step.
STEEPEST = 60.0
# The least eigenvalue of the correlations at which a climb may be meeting their limit.
_WALL = 2e-3
_ROUND = 25  # Newton steps after which the nodes are laid again


@dataclass(frozen=True)
class Control:
    """Settings of the search.

    Parameters
    ----------
    max_iterations
        By default 300, or 5,000 for the EM methods.
    tolerance
        The search ends when the squared distance to the maximum, in standard errors,
        is below this.
    progress
        Report on standard error: always, never, or (None) once a fit proves long.
    general
        Leave every normal variable to the general integrator: slow, and a check.
    start
        Values by joint name, from which to climb to the nearest maximum, in place of
        the usual several starts.
    replicates
        The resamples that `cov="bootstrap"` draws.
    """

    max_iterations: int | None = None
    tolerance: float = 1e-9
    progress: bool | None = None
    general: bool = False
    start: Mapping[str, float] | None = None
    replicates: int = 500

    def __post_init__(self) -> None:
        if not (isinstance(self.replicates, Integral) and self.replicates > 1):
            raise ModelError(
                f"replicates must be a whole number above 1, not {self.replicates!r}."
            )
        if self.start is not None:
            object.__setattr__(self, "start", read_values("start", self.start))
        most = self.max_iterations
        if most is not None and not (isinstance(most, Integral) and most > 0):
            raise ModelError(
                f"max_iterations must be a whole number above 0, not {most!r}."
            )
        if not (isinstance(self.tolerance, Real) and 0 < self.tolerance < 1):
            raise ModelError(
                f"tolerance must lie between 0 and 1, not {self.tolerance!r}."
            )

    @staticmethod
    def of(given: Control | Mapping[str, Any] | None) -> Control:
        if given is None or isinstance(given, Control):
            return given or Control()
        names = [field.name for field in fields(Control)]
        if not isinstance(given, Mapping) or not set(given) <= set(names):
            raise ModelError(
                f"control must map some of {', '.join(names)} to values, not {given!r}."
            )
        return Control(**given)


@dataclass(frozen=True)
class Solution:
    theta: Array
    totals: Totals
    converged: bool
    iterations: int
    out_of_iterations: bool
    trace: list[tuple[int, float, float]]  # rule level, log-likelihood, decrement
    level: int  # of the last integration rule
    integration_error: float  # in standard errors; 0 if nothing was approximated
    value_error: float  # the same, in the log-likelihood
    sampled: bool
    draws: Draws | None
    escaped: bool = False  # whether a slope or the correlations ran to a limit
    lower: tuple[Solution, ...] = ()  # other maxima

    @property
    def unsettled(self) -> bool:
        """Whether the finest integration still moves the estimates too far."""
        return self.integration_error > _MAX_ERROR


def estimate(
    model: BoundModel,
    start: Array | None = None,
    *,
    method: str = "auto",
    control: Control,
    seed: int = 0,
    n_jobs: int | None = None,
    curvature: Array | None = None,
) -> tuple[Solution, Likelihood]:
    """Maximise, refining the integration until the estimates stop moving.

    `curvature` is near the information at `start`, if that is known.
    """
    theta = starting_values(model) if start is None else nearest_allowed(model, start)
    with Progress(control.progress) as progress:
        search = _Search(model, method, control, seed, progress)
        likelihood = FactoredLikelihood(
            model, condition=not control.general, n_jobs=n_jobs, tick=search.report
        )
        return search.run(likelihood, theta, None, curvature), likelihood


def follow(
    model: BoundModel,
    likelihood: Likelihood,
    start: Array,
    like: Solution,
    *,
    method: str = "auto",
    control: Control,
    seed: int = 0,
    n_jobs: int | None = None,
) -> Solution:
    """Maximise from a close start, with rules as fine as the fit `like` needed."""
    search = _Search(model, method, control, seed, Progress(False))
    return search.run(likelihood, nearest_allowed(model, start), like)


def with_barrier(
    objective: Objective, correlations: Correlations | None, weight: float
) -> Objective:
    """Plus a multiple of the log determinant, which keeps the correlations possible."""
    if correlations is None:
        return objective
    return lambda at, order: (
        objective(at, order) + correlations.barrier(at, order, weight)
    )


def value_goal(model: BoundModel) -> float:
    """How far a finer rule may still move the log-likelihood."""
    return max(3e-7 * len(model.rows), 2e-4)


class _Escape(Exception):
    def __init__(self, optimum: Optimum) -> None:
        self.optimum = optimum


class _Search:
    def __init__(
        self,
        model: BoundModel,
        method: str,
        control: Control,
        seed: int,
        progress: Progress,
    ) -> None:
        self._model, self._method, self._control = model, method, control
        self._progress = progress
        self._draws = Draws(model, seed) if method == "mcem" else None
        self._limit = control.max_iterations or (300 if method == "auto" else 5_000)
        self._level = self._iterations = 0
        self._wall = _WALL
        self._trace: list[tuple[int, float, float]] = []

    def report(self) -> None:
        message = f"Fitting {len(self._model.rows):,} rows: step {len(self._trace)}"
        if self._trace:
            _, value, decrement = self._trace[-1]
            message += f", log-likelihood {value:,.3f}, {decrement**0.5:.2g} SE to go"
        self._progress.update(message)

    def run(
        self,
        likelihood: Likelihood,
        theta: Array,
        like: Solution | None,
        curvature: Array | None = None,
    ) -> Solution:
        error, shift, escaped = 0.0, 0.0, False
        try:
            if likelihood.is_exact:
                optimum = self._solve(likelihood, theta, curvature)
            elif like is None:
                optimum, error, shift = self._refine(likelihood, theta, curvature)
            else:
                optimum = self._follow(likelihood, theta, like.level)
                error, shift = like.integration_error, like.value_error
        except _Escape as escape:
            optimum, escaped = escape.optimum, True
        totals = optimum.totals
        if not np.isfinite(totals.value + totals.information.sum()):
            raise NotIdentifiedError(
                "The model gives the data no chance at its starting values, so the "
                "search cannot begin. Check fixed values and offsets, and that the "
                "families suit the columns."
            )
        return Solution(
            optimum.theta,
            totals,
            optimum.converged and error <= _MAX_ERROR,
            self._iterations,
            self._iterations >= self._limit,
            self._trace,
            self._level,
            error,
            shift,
            likelihood.is_sampled,
            self._draws,
            escaped,
        )

    def _solve(
        self, likelihood: Likelihood, theta: Array, curvature: Array | None
    ) -> Optimum:
        likelihood.adapt(theta, 0)
        tolerance = self._control.tolerance
        optimum = self._climb(
            likelihood, theta, curvature, tolerance, True, self._limit
        )
        if optimum.converged and not np.isnan(self._model.values[1:]).any():
            # A classical fit should equal the classical table in every digit.
            return replace(optimum, totals=likelihood.totals(optimum.theta, 2))
        return optimum

    def _follow(self, likelihood: Likelihood, theta: Array, level: int) -> Optimum:
        # The fit's last rule only confirmed the one before.
        # Below level 1, sampled rectangles have only a rough information.
        self._level = max(
            level - 1, int(likelihood.is_sampled and bool(self._model.correlated))
        )
        # The last Newton step leaves the information off by about sqrt(decrement / n).
        tolerance = max(self._control.tolerance, min(3e-7 * len(self._model.rows), 0.1))
        while True:
            likelihood.adapt(theta, self._level)
            optimum = self._climb(likelihood, theta, None, tolerance, True, _ROUND)
            if (
                np.abs(optimum.theta - theta).max() < 0.05
                or self._iterations >= self._limit
            ):
                return optimum
            theta = optimum.theta

    def _refine(
        self, likelihood: Likelihood, theta: Array, curvature: Array | None
    ) -> tuple[Optimum, float, float]:
        goal = SOBOL_GOAL if likelihood.is_sampled else QUADRATURE_GOAL
        rough = (goal / 5) ** 2
        tolerance = self._control.tolerance * (1e3 if likelihood.is_sampled else 1)
        likelihood.adapt(theta, 0)
        optimum = self._climb(likelihood, theta, curvature, rough, False, _ROUND)
        while not optimum.converged and optimum.iterations == _ROUND:
            likelihood.adapt(optimum.theta, 0)
            optimum = self._climb(likelihood, optimum.theta, None, rough, False, _ROUND)
        error = shift = np.nan
        least_shift = value_goal(self._model)
        for turn in itertools.count():
            # After a long move the nodes may only be stale: lay the same rule anew.
            finer = not (error > _STALE and turn < _MAX_TURNS)
            self._level += finer
            before = optimum
            likelihood.adapt(before.theta, self._level)
            if self._iterations >= self._limit:
                break
            error, shift = self._pull(likelihood, before)
            settled = error < goal and (likelihood.is_sampled or shift < least_shift)
            last = (finer and settled and before.converged) or self._level == _MAX_LEVEL
            mark, aim = len(self._trace), tolerance if last else rough
            optimum = self._climb(
                likelihood, before.theta, before.curvature, aim, last, self._limit
            )
            if likelihood.is_sampled and self._ran_away(optimum, mark):
                if self._level == _MAX_LEVEL:
                    return optimum, np.inf, np.inf
                optimum, error = before, 0.0
            elif last:
                return optimum, error, shift
        # Out of iterations: no more steps, only the information where the search is.
        optimum = self._climb(likelihood, optimum.theta, None, tolerance, True, 0)
        return replace(optimum, converged=False), error, shift

    def _ran_away(self, optimum: Optimum, mark: int) -> bool:
        """Whether a climb gained far more than promised, by leaning on one point."""
        if mark == len(self._trace):
            return False
        _, value, decrement = self._trace[mark]
        return optimum.totals.value - value > 3 + 3 * decrement

    def _pull(self, likelihood: Likelihood, before: Optimum) -> tuple[float, float]:
        """How far the new rule moves the analysis, and the log-likelihood."""
        totals = likelihood.totals(before.theta, 1)
        if not np.isfinite(totals.gradient.sum() + before.curvature.sum()):
            return np.inf, np.inf
        space, span = self._model.parameters.space, self._model.equations[0].span
        change = totals.gradient - before.totals.gradient
        basis = space.directions(np.eye(len(change))[:, space.at_limit(before.theta)])
        inverse = np.linalg.pinv(
            basis.T @ before.curvature @ basis, 1e-11, hermitian=True
        )
        watched = self._model.parameters.is_correlation.copy()
        watched[span] = True
        rows = self._model.parameters.matrix[watched] @ basis
        variances = np.abs(np.einsum("ij,ij->i", rows @ inverse, rows))
        moves = (
            rows @ inverse @ (basis.T @ change) / np.sqrt(np.maximum(variances, 1e-300))
        )
        return float(np.abs(moves).max()), abs(totals.value - before.totals.value)

    def _is_cramped(self, theta: Array) -> bool:
        correlations = self._model.correlations
        return correlations is not None and correlations.room(theta) < self._wall

    def _along_wall(self, likelihood: Likelihood, theta: Array) -> Array:
        """Follow a fading barrier, to a peak just inside the limit or else onto it."""
        correlations, rooms, self._wall = self._model.correlations, [], -np.inf
        assert correlations is not None
        for weight in (1.0, 0.1, 0.01, 1e-3):
            theta = maximise(
                with_barrier(likelihood.totals, correlations, weight),
                theta,
                self._model.parameters.space,
                tolerance=weight / 100,
                max_iterations=40,
                newton=True,
            ).theta
            rooms.append(correlations.room(theta))
        if rooms[-1] < min(0.7 * rooms[-2], _WALL):
            totals = likelihood.totals(theta, 2)
            raise _Escape(Optimum(theta, totals, totals.information, True, 0))
        return theta

    def _climb(
        self,
        likelihood: Likelihood,
        theta: Array,
        curvature: Array | None,
        tolerance: float,
        finish: bool,
        most: int,
    ) -> Optimum:
        def observe(value: float, decrement: float) -> None:
            self._trace.append((self._level, value, decrement))

        def steepness(at: Array) -> float:
            return float(np.abs(at[self._model.hidden_slopes]).max(initial=0))

        def runs_away(at: Array) -> bool:
            return bool(runaway_loadings(self._model, at).any())

        # A hazard that has grown much steeper needs a finer rule.
        steep = (
            np.inf if likelihood.is_exact else min(1 + 1.5 * steepness(theta), STEEPEST)
        )
        steps = min(most, self._limit - self._iterations)
        if self._method == "auto":
            optimum = maximise(
                likelihood.totals,
                theta,
                self._model.parameters.space,
                tolerance=tolerance,
                max_iterations=steps,
                curvature=curvature,
                finish=finish,
                observer=observe,
                halt=lambda at: (
                    steepness(at) > steep or self._is_cramped(at) or runs_away(at)
                ),
            )
        else:
            optimum = expectation_maximisation(
                self._model,
                likelihood,
                theta,
                self._draws,
                tolerance=tolerance,
                max_iterations=steps,
                observer=observe,
            )
        self._iterations += optimum.iterations
        if not optimum.converged and runs_away(optimum.theta):
            totals = likelihood.totals(optimum.theta, 2)
            raise _Escape(replace(optimum, totals=totals, converged=True))
        if not optimum.converged and self._is_cramped(optimum.theta):
            theta = self._along_wall(likelihood, optimum.theta)
            return self._climb(likelihood, theta, None, tolerance, finish, most)
        if optimum.converged or steepness(optimum.theta) <= steep:
            return optimum
        likelihood.adapt(optimum.theta, self._level)
        if steepness(optimum.theta) > STEEPEST:
            totals = likelihood.totals(optimum.theta, 2)
            raise _Escape(replace(optimum, totals=totals, converged=True))
        return self._climb(likelihood, optimum.theta, None, tolerance, finish, most)
