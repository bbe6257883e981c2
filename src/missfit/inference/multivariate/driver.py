"""The one EM loop: plain, or accelerated without ever going downhill."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from missfit.display.progress import Progress
from missfit.inference.estimate import Control
from missfit.likelihood.multivariate import JointModel, Step
from missfit.numerics.arrays import Array

MAX_ITERATIONS = 20_000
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
    most = control.max_iterations or MAX_ITERATIONS
    visits = deque([(theta, model.step(theta, method))], _MEMORY)
    trace, nearest, waited, gap, stretch = [], np.inf, 0, 1.0, 2.0
    while True:
        theta, step = visits[-1]
        trace.append((step.value, step.decrement))
        gap = min(gap, _rate_gap(visits))
        distance = step.decrement / gap
        waited = 0 if distance < nearest else waited + 1
        nearest = min(nearest, distance)
        converged = distance < goal or (waited > _PATIENCE and distance < _CLOSE)
        if converged or len(trace) > most or not np.isfinite(step.value):
            return Climb(theta, step, bool(converged), 1 - gap, trace)
        if progress is not None:
            progress.update(f"EM iteration {len(trace):,}: score {distance**0.5:.1e}")

        found = None
        if method == "auto" and len(visits) > 1:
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
