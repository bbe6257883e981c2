"""Profile likelihood: the maximum with one parameter held, as that parameter moves."""

from __future__ import annotations

import math
import warnings
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from missfit.display.plots import profile_plot
from missfit.display.text import number, printable
from missfit.errors import ConvergenceWarning, ModelError, NotIdentifiedError
from missfit.inference.estimate import STEEPEST, Control, estimate, value_goal
from missfit.inference.estimates import critical_value
from missfit.inference.fitted import Fitted
from missfit.inference.hypotheses import Test
from missfit.inference.start import nearest_allowed
from missfit.model.parameters import Parameters
from missfit.numerics.arrays import Array
from missfit.numerics.optimise import maximise
from missfit.numerics.parallel import numerical_work

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_STRIDES = 8
_MARGIN = 1e-3  # how near a correlation comes to its limit


def restricted(
    fitted: Fitted, parameters: Parameters, start: Array
) -> tuple[float, Array]:
    """The fall in twice the log-likelihood under further constraints, and where."""
    fall, theta = signed_fall(fitted, parameters, start)
    return max(fall, 0.0), theta


def fall_test(fitted: Fitted, name: str, fall: float, df: int) -> Test:
    """A rise beyond rounding shows that the fit is no maximum, and has no p-value."""
    slack = 4 * max(value_goal(fitted.model), fitted.solution.value_error)
    if fall >= -slack:
        return Test.chi_square(name, fall, df)
    warnings.warn(
        "The restricted fit has the higher likelihood, so the full fit is not the "
        "maximum. Refit it from other starting values.",
        ConvergenceWarning,
        stacklevel=2,
    )
    return Test(fall, df, math.nan, name)


def signed_fall(
    fitted: Fitted, parameters: Parameters, start: Array
) -> tuple[float, Array]:
    model, top = (
        replace(fitted.model, parameters=parameters),
        fitted.solution.totals.value,
    )
    if fitted.solution.sampled:
        # On the same Sobol points, most of the two maxima's error cancels.
        found = maximise(
            fitted.likelihood.totals,
            nearest_allowed(model, start),
            parameters.space,
            tolerance=1e-6,
            max_iterations=300,
        )
        converged, theta, value = found.converged, found.theta, found.totals.value
    else:
        solution, _ = estimate(model, start, control=Control(progress=False))
        converged, theta, value = (
            solution.converged,
            solution.theta,
            solution.totals.value,
        )
    if not converged:
        held = ", ".join(f"{name} = {x:g}" for name, x in parameters.fixed.items())
        raise NotIdentifiedError(
            f"The refit with {held or 'the constraints'} did not converge. Use "
            "wald_test or conf_int, or simplify the model."
        )
    return 2 * (top - value), theta


class Profile:
    """One parameter's profile likelihood. `lower` and `upper` are its limits."""

    def __init__(self, fitted: Fitted, position: int, alpha: float) -> None:
        parameters = fitted.model.parameters
        self.name, self._fitted, self._alpha = parameters.names[position], fitted, alpha
        self._position, self._row = position, parameters.matrix[position]
        self._curved = parameters.power[position] or parameters.is_correlation[position]
        self._centre = self._row @ fitted.theta + parameters.shift[position]
        self.estimate = self._natural(self._centre)
        # How the other parameters follow this one, to first order.
        inverse = fitted.curvature.inverse
        if fitted.curvature.unknown[position]:
            inverse = np.eye(len(inverse))
        self._unit = float(np.sqrt(self._row @ inverse @ self._row))
        self._path = inverse @ self._row / self._unit
        # How many steps each way the parameter can go before it is as good as infinite.
        self._room = {
            -1: np.inf,
            1: (parameters.upper - fitted.theta)[position] / self._unit,
        }
        if position in fitted.model.hidden_slopes:
            here, pace = fitted.theta[position], self._path[position]
            self._room = {s: (STEEPEST - s * here) / pace for s in (-1, 1)}
        self._ends = {s: self._natural(s * np.inf) for s in (-1, 1)}
        if parameters.is_correlation[position]:
            self._ends = {s: self._edge(s) for s in (-1, 1)}
            for s, end in self._ends.items():
                reach = s * (np.arctanh(end - s * _MARGIN) - self._centre)
                self._room[s] = max(reach / self._unit, 0.0)
        self._found = {0.0: (0.0, fitted.theta)}
        self.lower, self.upper = self.conf_int(alpha)

    def conf_int(self, alpha: float | None = None) -> tuple[float, float]:
        """Where twice the log-likelihood has fallen by the chi-square quantile."""
        target = critical_value(self._alpha if alpha is None else alpha, np.inf)
        with numerical_work():
            low, high = sorted(self._limit(sign, target) for sign in (-1, 1))
        return low, high

    @cached_property
    def table(self) -> pd.DataFrame:
        """The profile on a grid: `value`, `llf`, and `deviance` from the maximum."""
        reach = [
            max(1.25 * min(self._found), -self._room[-1]),
            min(1.25 * max(self._found), self._room[1]),
        ]
        steps = np.unique([np.linspace(0, end, 9) for end in reach])
        with numerical_work():
            deviances = {s: self._deviance(s) for s in sorted(steps.tolist(), key=abs)}
        table = pd.DataFrame(
            {
                "value": [
                    self._natural(self._centre + s * self._unit) for s in deviances
                ],
                "llf": [
                    self._fitted.solution.totals.value - d / 2
                    for d in deviances.values()
                ],
                "deviance": list(deviances.values()),
            }
        )
        return table.sort_values("value", ignore_index=True)

    def plot(self, ax: Axes | None = None) -> Axes:
        """The deviance against the parameter, with the level that sets the limits."""
        level = critical_value(self._alpha, np.inf) ** 2
        values, deviances = (
            self.table[name].to_numpy() for name in ("value", "deviance")
        )
        return profile_plot(values, deviances, level, self.name, ax)

    def __repr__(self) -> str:
        return (
            f"{printable(self.name)} = {number(self.estimate)}; "
            f"{100 * (1 - self._alpha):g}% profile likelihood interval "
            f"{number(self.lower)} to {number(self.upper)}"
        )

    def _natural(self, value: float) -> float:
        return self._fitted.model.parameters.natural_value(self._position, value)

    def _edge(self, sign: int) -> float:
        """How far a correlation can go, beside any that are fixed or tied."""
        model, inside, outside = self._fitted.model, self.estimate, float(sign)
        if not (model.parameters.constrained & model.parameters.is_correlation).any():
            return outside
        while abs(outside - inside) > _MARGIN / 100:
            middle = (inside + outside) / 2
            held = model.parameters.holding({self.name: middle})
            try:
                nearest_allowed(replace(model, parameters=held), self._fitted.theta)
                inside = middle
            except ModelError:
                outside = middle
        return outside

    def _deviance(self, step: float) -> float:
        if step not in self._found:
            near = min(self._found, key=lambda known: abs(known - step))
            start = self._found[near][1] + (step - near) * self._path
            if not np.isfinite(self._fitted.likelihood.totals(start, 0).value):
                start = self._found[near][1]
            value = self._natural(self._centre + step * self._unit)
            held = self._fitted.model.parameters.holding({self.name: value})
            self._found[step] = restricted(self._fitted, held, start)
        return self._found[step][0]

    def _limit(self, sign: int, target: float) -> float:
        from scipy.optimize import brentq

        def excess(step: float) -> float:
            return float(np.sqrt(self._deviance(step)) - target)

        # On the log or atanh scale, long strides lose the way.
        longest = 1.5 / self._unit if self._curved else np.inf
        inside, stride, room = 0.0, 1.1 * target, self._room[sign]
        for _ in range(_STRIDES * (2 if self._curved else 1)):
            outside = inside + sign * min(stride, longest)
            if abs(outside) > room:
                if abs(inside) >= room:
                    break
                outside = sign * room
            if excess(outside) >= 0:
                step = brentq(excess, inside, outside, xtol=1e-6)
                return self._natural(self._centre + step * self._unit)
            inside, stride = outside, max(stride, abs(outside))
        return self._ends[sign]
