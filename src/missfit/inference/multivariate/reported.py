"""`Estimates` of any named functions of a joint model's parameters."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, Protocol

import numpy as np

from missfit.errors import LimitError
from missfit.inference.delta import Quantities, as_function
from missfit.inference.estimates import Estimates, critical_value
from missfit.inference.multivariate.chains import Chains
from missfit.inference.multivariate.curvature import MAX_PARAMETERS
from missfit.inference.multivariate.uncertainty import View
from missfit.numerics.arrays import Array
from missfit.numerics.parallel import numerical_work


class Source(Protocol):
    def values(self, view: View) -> Array: ...

    def factor(self, view: View) -> Array: ...


@dataclass(frozen=True)
class Report:
    """Quantities, with what `Estimates` needs to know of them."""

    title: str
    names: Sequence[str]
    view: View
    df: float | Array = math.inf
    positive: Collection[str] = ()
    ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    ratio: str | None = None
    # For small samples: factors for an interval's width, and for both of its limits.
    stretch: float | Array = 1.0
    lift: float | Array = 1.0


class Reported(Estimates):
    """From chains, the estimates are posterior means and the limits are quantiles."""

    def __init__(
        self,
        source: Source,
        report: Report,
        notes: Sequence[str] = (),
        warning: str | None = None,
    ) -> None:
        self._source, self._view = source, report.view
        self._stretch, self._lift = report.stretch, report.lift
        with numerical_work():
            values = source.values(report.view)
        super().__init__(
            report.names,
            values,
            Reported._product,  # unbound, as a cycle would keep the data in memory
            df=report.df,
            notes=notes,
            title=report.title,
            ratio=report.ratio,
            positive=report.positive,
            ranges=report.ranges,
        )
        self._inherited_warning = warning

    def derive(self, function_or_expression: Quantities) -> Estimates:
        if not isinstance(self._source, Chains):
            return super().derive(function_or_expression)
        function = as_function(function_or_expression, self._names)
        view = partial(_of_each_draw, function, self._view)
        return self._report(
            Report("Derived from each draw", function(self._values)[0], view)
        )

    def _report(self, report: Report) -> Reported:
        return Reported(self._source, report, self.notes, self._warning())

    @cached_property
    def _factor(self) -> Array:
        with numerical_work():
            factor = self._source.factor(self._view)
        # An estimate of exactly 0 or infinity is on a boundary, and not fixed.
        edge = (self._values == 0) & ~factor.any(axis=1)
        factor[edge | ~np.isfinite(self._values)] = np.nan
        return factor

    @cached_property
    def _draws(self) -> Array | None:
        if not isinstance(self._source, Chains):
            return None
        with numerical_work():
            return self._source.draws(self._view)

    def _product(self) -> Array:
        if len(self._names) > 2 * MAX_PARAMETERS:
            raise LimitError(
                f"There are {len(self._names):,} estimates, and the limit for a matrix "
                f"of their covariances is {2 * MAX_PARAMETERS:,}. Use bse, or take a "
                "margin or fewer columns."
            )
        return np.asarray(self._factor @ self._factor.T)

    def _errors(self) -> Array:
        return np.asarray(np.linalg.norm(self._factor, axis=1))

    def _interval_errors(self) -> Array:
        return self._errors() * self._stretch

    def _statistics(self) -> Array:
        """A correlation is tested on Fisher's z, as its interval is made."""
        if self._draws is not None:
            return np.full(len(self._names), np.nan)
        r = self._values
        with np.errstate(all="ignore"):
            on_z = np.arctanh(r) * (1 - r**2) / self._interval_errors()
        return np.where(self._limits()[0] == -1, on_z, super()._statistics())

    def _intervals(self, alpha: float, exponentiate: bool = False) -> Array:
        if self._draws is None:
            values, low, high = super()._intervals(alpha, exponentiate)
            return np.array(
                [values, np.minimum(low * self._lift, values), high * self._lift]
            )
        critical_value(alpha, math.inf)  # which checks alpha
        with np.errstate(all="ignore"):
            limits = np.quantile(self._draws, [alpha / 2, 1 - alpha / 2], axis=(0, 1))
            found = np.vstack([self._values, limits])
            own_scale = self._is_positive() | ~np.isnan(self._limits()[0])
            return np.where(own_scale | (not exponentiate), found, np.exp(found))


def _of_each_draw(function: Any, view: View, thetas: Array) -> Array:
    return np.array([function(values)[1] for values in view(thetas)])
