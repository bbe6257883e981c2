"""From a joint model to its highest maximum: past saddles, and from several starts."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

import numpy as np

from missfit.display.progress import Progress
from missfit.display.text import listed
from missfit.errors import NotIdentifiedError
from missfit.inference.estimate import Control
from missfit.inference.multivariate.curvature import CHEAP_PARAMETERS, Curvature
from missfit.inference.multivariate.driver import Climb, climb, uphill
from missfit.likelihood.multivariate import Degenerate, JointModel
from missfit.numerics.arrays import Array
from missfit.numerics.streams import stream

# A second maximum, or a saddle, needs a direction that the data say little about.
_DOUBTFUL = 0.75
_STARTS, _ESCAPES = 8, 5
_APART = 0.05  # complete-data standard errors between two maxima


@dataclass(frozen=True)
class Maximum:
    climb: Climb
    curvature: Curvature | None = None  # if it was cheap, or there was cause to look
    escaped: bool = False  # whether a saddle was met on the way
    at_saddle: bool = False
    others: tuple[float, ...] = ()  # how far below it each other maximum is

    @property
    def converged(self) -> bool:
        return self.climb.converged and not self.at_saddle


def highest(
    model: JointModel, method: str, control: Control, start: Array | None = None
) -> Maximum:
    """Or the one nearest to `start`."""
    with Progress(control.progress) as progress:
        theta = model.start() if start is None else start
        found = [_nearest(model, theta, method, control, progress)]
        curvature, cost = found[0].curvature, model.effort * found[0].climb.iterations
        doubtful = curvature is not None and curvature.worst > _DOUBTFUL
        if start is not None or not doubtful or not found[0].converged or cost > 3e7:
            return found[0]
        brief = replace(control, max_iterations=300)
        for k in range(_STARTS):
            # A start may run off to where the likelihood has no bound.
            with suppress(np.linalg.LinAlgError):
                other = climb(model, model.start(stream(0, k)), "auto", brief, progress)
                if not other.converged:
                    break
                if all(_differ(model, other, f) for f in found):
                    found.append(
                        _nearest(model, other.theta, method, control, progress)
                    )
    found = [own for own in found if own.converged]
    best = max(found, key=lambda own: round(own.climb.step.value, 7))
    lower = (best.climb.step.value - f.climb.step.value for f in found if f is not best)
    return replace(best, others=tuple(sorted(max(gap, 0.0) for gap in lower)))


def _nearest(
    model: JointModel, theta: Array, method: str, control: Control, progress: Progress
) -> Maximum:
    trace: list[tuple[float, float]] = []
    for escapes in range(_ESCAPES):
        own = climb(model, theta, method, control, progress)
        own = replace(own, trace=(trace := trace + own.trace))
        cheap = model.effort * model.size < 1e7 and model.size < 300
        slow = own.rate > _DOUBTFUL and model.size < CHEAP_PARAMETERS
        if not (own.converged and (cheap or slow)):
            return Maximum(own, escaped=escapes > 0)
        curvature = Curvature.at(model, own.theta)
        higher = _past_saddle(model, own, curvature, method)
        if higher is None:
            return Maximum(own, curvature, escapes > 0)
        theta = higher
    return Maximum(own, curvature, at_saddle=True)


def _past_saddle(
    model: JointModel, found: Climb, curvature: Curvature, method: str
) -> Array | None:
    """A higher point along the direction in which the likelihood curves up, if any."""
    if not curvature.is_saddle:
        return None
    # The sign of an eigenvector is an accident of rounding.
    move = curvature.moves[:, -1]
    move = move * np.sign(move[np.abs(move).argmax()])
    for length in (sign * 0.5**k for k in range(16) for sign in (1, -1)):
        higher = uphill(model, found.theta + length * move, found.step, method)
        if higher and higher[1].value > found.step.value + 1e-7:
            return higher[0]
    return None


def _differ(model: JointModel, other: Climb, known: Maximum) -> bool:
    """Whether it is another maximum, and not another point on a level ridge."""
    value, theta = known.climb.step.value, known.climb.theta
    if abs(other.step.value - value) > 1e-6:
        return True
    if known.curvature is None or not known.curvature.known.all():
        return False
    apart = np.linalg.norm((other.theta - theta) * known.climb.step.metric)
    return bool(apart * model.weights.sum() ** 0.5 > _APART)


@contextmanager
def naming(names: Sequence[str], remedy: str) -> Iterator[None]:
    """Say which variables a singular covariance matrix involves."""
    try:
        yield
    except Degenerate as error:
        own = listed(names[k] for k in error.variables)
        cause = (
            f"{own} are collinear, or have too few rows in common to tell that they "
            "are not"
            if len(error.variables) > 1
            else f"{own} has no variation left beside the model's means"
        )
        raise NotIdentifiedError(
            f"{cause}, so the covariance matrix is singular. {remedy}"
        ) from None
