"""The one EM loop: plain, or accelerated without ever going downhill."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from missfit.display.progress import Progress
from missfit.inference.estimate import Control
from missfit.inference.multivariate.curvature import CHEAP_PARAMETERS, Curvature
from missfit.likelihood.multivariate import Degenerate, JointModel, Step
from missfit.numerics.arrays import Array

MAX_ACCELERATED, MAX_PLAIN = 2_000, 20_000
_MEMORY = 10
# Squared standard errors from the maximum at which rounding may end the search.
_CLOSE, _PATIENCE = 1e-6, 50

Visit = tuple[Array, Step]


@dataclass(frozen=True)
class Climb:
    theta: Array
    step: Step
    converged: bool
    rate: float  # the slowest that plain steps were seen to shrink
    trace: list[tuple[float, float]]  # the value and decrement at each point

    @property
    def iterations(self) -> int:
        return len(self.trace) - 1


def climb(
    model: JointModel,
    theta: Array,
    method: str,
    control: Control,
    progress: Progress | None = None,
    goal: float | None = None,
) -> Climb:
    r"""Until the score puts the maximum within the tolerance, in standard errors.

    That squared distance, $g' I_{obs}^{-1} g$, is at most the step's decrement over one
    less EM's rate. A small sample's errors are wide, and its steps cheap, so its
    tolerance is finer, unless a `goal` is given.
    """
    goal = goal or control.tolerance * min(1.0, 1e-5 * model.weights.sum())
    most = control.max_iterations or (
        MAX_ACCELERATED if method == "auto" else MAX_PLAIN
    )
    visits = deque([(theta, model.step(theta, method))], _MEMORY)
    trace, nearest, waited, gap, stretch = [], np.inf, 0, 1.0, 2.0
    while True:
        theta, step = visits[-1]
        if step.collapsing is not None:  # towards which EM would creep for ever
            raise Degenerate(step.collapsing)
        trace.append((step.value, step.decrement))
        gap = min(gap, _rate_gap(visits))
        distance = step.decrement / gap
        waited = 0 if distance < nearest else waited + 1
        nearest = min(nearest, distance)
        stalled = waited > _PATIENCE and step.value < trace[-_PATIENCE][0] + 1e-8
        converged = distance < goal or (stalled and distance < _CLOSE)
        if converged or len(trace) > most or not np.isfinite(step.value):
            return Climb(theta, step, bool(converged), 1 - gap, trace)
        if progress is not None:
            progress.update(f"EM iteration {len(trace):,}: score {distance**0.5:.1e}")

        found = None
        if method == "auto" and _is_newton_due(model, step, len(trace)):
            found = _newton(model, theta, step)
        if method == "auto" and found is None and len(visits) > 1:
            found = uphill(model, _extrapolated(visits), step, method)
            if found is None:
                # Where the surface is not concave, only a longer step gains anything.
                longer = theta + stretch * (step.following - theta)
                found = uphill(model, longer, step, method)
                stretch = max(2.0, stretch * (2 if found else 0.25))
                visits = deque([visits[-1]], _MEMORY)
        visits.append(found or (step.following, model.step(step.following, method)))


def uphill(model: JointModel, theta: Array, last: Step, method: str) -> Visit | None:
    """A trial point, unless it is invalid or lower than the last."""
    try:
        step = model.step(theta, method)
    except np.linalg.LinAlgError:
        return None
    rounding = 4e-15 * abs(last.value)
    usable = step.value >= last.value - rounding and np.isfinite(step.decrement)
    return (theta, step) if usable else None


def _is_newton_due(model: JointModel, step: Step, iteration: int) -> bool:
    """A maximum on a boundary is neared too slowly for any mixture of EM's steps."""
    period = 3 + model.size // 30
    usable = model.size < CHEAP_PARAMETERS and not step.penalty
    return usable and iteration > 30 + period and iteration % period == 0


def _newton(model: JointModel, theta: Array, step: Step) -> Visit | None:
    """Damped towards EM's own step until it gains."""
    curvature = Curvature.at(model, theta)
    score = np.sum([own @ model.weights[rows] for own, rows in model.scores(theta)], 0)
    slopes, gaps = score @ curvature.directions, np.abs(1 - curvature.fractions)
    for damping in np.geomspace(1e-8, 0.1, 8):
        trial = theta + curvature.moves @ (slopes / (gaps + damping))
        # The ridge of the likelihood is curved, and an M-step returns to it.
        with suppress(np.linalg.LinAlgError):
            settled = model.step(trial, "auto").following
            if found := uphill(model, settled, step, "auto"):
                return found
    return None


def _extrapolated(visits: Sequence[Visit]) -> Array:
    """Anderson's (1965) mixture of past steps, whose own step would be the shortest."""
    ends = np.array([step.following for _, step in visits])
    moves = (ends - [theta for theta, _ in visits]) * visits[-1][1].metric
    changes = np.diff(moves, axis=0)
    norms = np.maximum(np.linalg.norm(changes, axis=1), 1e-300)
    shares = np.linalg.lstsq(changes.T / norms, moves[-1], rcond=1e-10)[0] / norms
    return np.asarray(ends[-1] - shares @ np.diff(ends, axis=0))


def _rate_gap(visits: Sequence[Visit]) -> float:
    """One less EM's rate of convergence, along the last move."""
    if len(visits) < 2:
        return 1.0
    (before, first), (after, second) = visits[-2], visits[-1]
    moved = (after - before) * second.metric
    change = (second.following - first.following) * second.metric - moved
    gap = np.linalg.norm(change) / max(float(np.linalg.norm(moved)), 1e-300)
    return max(float(gap), 1e-4)
