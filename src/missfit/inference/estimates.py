"""Named estimates with their covariance: the base of every result."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import expit, logit, ndtr, ndtri, stdtr, stdtrit

from missfit.display.plots import forest_plot
from missfit.display.summary import Summary
from missfit.display.text import interval_label, number, p_value
from missfit.errors import ModelError
from missfit.inference.constraints import read_hypothesis
from missfit.inference.delta import Quantities, as_function, delta_method
from missfit.inference.hypotheses import Test, wald_test
from missfit.numerics.arrays import Array, Mask

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def critical_value(alpha: float, df: float | Array) -> Any:
    """The two-sided quantile of t, or of the normal where `df` is infinite."""
    if not isinstance(alpha, Real) or not 0 < alpha < 1:
        raise ModelError(
            f"alpha={alpha!r} is not between 0 and 1. Use 0.05 for 95% intervals."
        )
    return -np.where(np.isinf(df), ndtri(alpha / 2), stdtrit(df, alpha / 2))


class Estimates:
    """Estimates, standard errors, intervals and tests, spelt as in statsmodels.

    Parameters
    ----------
    names, values, covariance
        A variance of exactly 0 marks a fixed parameter, and NaN an unknown one.
        The covariance may be a function of this object, to be called when needed.
    df
        Degrees of freedom for t, one or per parameter; infinite means normal.
    notes
        Everything that was decided for the user.
    terms
        The coefficients of each formula term, for `wald_test`.
    ratio
        What exp(coefficient) is called, such as "odds ratio".
    positive
        Parameters such as `sigma(y)`, on their natural scale. Their intervals are
        made on the log scale; they have no p-value and are never exponentiated.
    ranges
        The two limits of each correlation or probability. Its interval is made on the
        logit scale between them, and it is never exponentiated.
    """

    def __init__(
        self,
        names: Sequence[str],
        values: Array,
        covariance: Array | Callable[[Any], Array],
        *,
        df: float | Array = math.inf,
        notes: Sequence[str] = (),
        title: str = "",
        terms: Mapping[str, Sequence[str]] | None = None,
        ratio: str | None = None,
        positive: Collection[str] = (),
        ranges: Mapping[str, tuple[float, float]] | None = None,
    ) -> None:
        self.notes = list(notes)
        self._names = tuple(names)
        self._values: Array = np.array(values, dtype=float)
        size = len(self._names)
        if callable(covariance):
            self._deferred = covariance
        else:
            self._covariance = np.array(covariance, dtype=float)
            shape = self._covariance.shape
            if self._values.shape != (size,) or shape != (size, size):
                raise ModelError(
                    f"{size} names came with values of shape {self._values.shape} and "
                    f"a covariance of shape {shape}. Give one value, row and column "
                    "for each name."
                )
        self._df: Array = np.full(size, df, dtype=float)
        self._title = title
        self._terms = dict(terms or {})
        self._ratio = ratio
        self._positive, self._ranges = frozenset(positive), dict(ranges or {})
        self._inherited_warning: str | None = None

    @property
    def params(self) -> pd.Series[float]:
        """The estimates."""
        return self._series(self._values)

    @property
    def bse(self) -> pd.Series[float]:
        """The standard errors."""
        return self._series(self._errors())

    @property
    def tvalues(self) -> pd.Series[float]:
        """Each estimate over its standard error."""
        return self._series(self._statistics())

    @property
    def pvalues(self) -> pd.Series[float]:
        """Two-sided p-values for each parameter being zero."""
        return self._series(self._pvalues())

    @property
    def df(self) -> pd.Series[float]:
        """The degrees of freedom of each t statistic; infinite means normal."""
        return self._series(self._df)

    def cov_params(self) -> pd.DataFrame:
        """The covariance of the estimates."""
        names = list(self._names)
        return pd.DataFrame(self._covariance, index=names, columns=names, copy=True)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Lower and upper confidence limits, in columns 0 and 1."""
        return pd.DataFrame(self._intervals(alpha)[1:].T, index=list(self._names))

    def tidy(self, alpha: float = 0.05, exponentiate: bool = False) -> pd.DataFrame:
        """One row per parameter.

        As in R's broom, `exponentiate` changes the estimate and its limits, and
        leaves `std_error` on the scale of the coefficient.
        """
        return pd.DataFrame(self._tidy_columns(alpha, exponentiate))

    def summary(self, alpha: float = 0.05, exponentiate: bool = False) -> Summary:
        """The table and notes, for a terminal or a notebook."""
        estimate, low, high = self._intervals(alpha, exponentiate)
        errors = self._errors()
        with np.errstate(all="ignore"):  # Both limits of a ratio may be infinite.
            margin = (high - low) / 4
        level = interval_label(alpha).removesuffix(" CI")
        columns = {
            "": self._labels(exponentiate),
            self._heading(exponentiate): list(
                map(number, estimate, margin, strict=True)
            ),
            "SE of log" if exponentiate else "Std. error": [
                number(error) if error else "fixed" for error in errors
            ],
        }
        for side, limits in (("Lower", low), ("Upper", high)):
            cells = zip(map(number, limits, margin, strict=True), errors, strict=True)
            columns[f"{side} {level}"] = [c if error else "" for c, error in cells]
        columns["p-value"] = list(map(p_value, self._pvalues()))
        for heading, extra in self._extra_columns().items():
            columns[heading] = ["" if math.isnan(x) else f"{x:z.2f}" for x in extra]
        sections = [*self._sections(), ("Notes", list(self.notes))]
        return Summary(self._title, columns, self._facts(), sections, self._warning())

    def plot(
        self, alpha: float = 0.05, exponentiate: bool = False, ax: Axes | None = None
    ) -> Axes:
        """A forest plot of the estimates and their intervals."""
        estimate, low, high = self._intervals(alpha, exponentiate)
        return forest_plot(
            self._labels(exponentiate),
            estimate,
            low,
            high,
            axis_label=f"{self._heading(exponentiate)} ({interval_label(alpha)})",
            title=self._title,
            warning=self._warning(),
            ratios=exponentiate,
            ax=ax,
        )

    def wald_test(self, hypothesis: Any) -> Test:
        """Test linear constraints jointly.

        `hypothesis` is a term or coefficient (tested against zero), text such as
        `"x = z"` or `"x + 2*z = 1, w = 0"`, a list of those, a matrix R for R b = 0,
        or a tuple (R, q) for R b = q.
        """
        constraints = read_hypothesis(hypothesis, self._names, self._terms)
        return wald_test(*constraints, self._values, self._covariance, self._df)

    def derive(self, function_or_expression: Quantities) -> Estimates:
        """Functions of the parameters, with standard errors by the delta method.

        Give an expression such as `"x / z"`, a list or mapping of them, or a function
        of `params` that returns a number, an array, a Series or a mapping.
        """
        function = as_function(function_or_expression, self._names)
        names, values = function(self._values)
        covariance, df = delta_method(
            lambda at: function(at)[1], self._values, self._covariance, self._df
        )
        title = "Derived by the delta method"
        result = Estimates(names, values, covariance, df=df, title=title)
        result.notes = list(self.notes)
        result._inherited_warning = self._warning()
        return result

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    @cached_property
    def _covariance(self) -> Array:
        return self._deferred(self)

    def _warning(self) -> str | None:
        """For subclasses: a prominent line at the top of the summary."""
        return self._inherited_warning

    def _facts(self) -> list[tuple[str, str]]:
        """For subclasses: labels and values above the table."""
        return []

    def _extra_columns(self) -> dict[str, Array]:
        """For subclasses: further columns, shown to two decimals."""
        return {}

    def _sections(self) -> list[tuple[str, list[str]]]:
        """For subclasses: headed lists between the table and the notes."""
        return []

    def _tidy_columns(self, alpha: float, exponentiate: bool = False) -> dict[str, Any]:
        estimate, low, high = self._intervals(alpha, exponentiate)
        return {
            "term": list(self._names),
            "estimate": estimate,
            "std_error": self._errors(),
            "statistic": self._statistics(),
            "p_value": self._pvalues(),
            "conf_low": low,
            "conf_high": high,
        }

    def _series(self, values: Array) -> pd.Series[float]:
        return pd.Series(values, index=list(self._names), dtype=float, copy=True)

    def _is_positive(self) -> Mask:
        return np.array([name in self._positive for name in self._names], dtype=bool)

    def _errors(self) -> Array:
        variance = np.diag(self._covariance)
        return np.sqrt(np.where(variance >= 0, variance, np.nan))

    def _interval_errors(self) -> Array:
        """For subclasses, which may widen them."""
        return self._errors()

    def _statistics(self) -> Array:
        errors = self._errors()
        tested = (errors > 0) & ~self._is_positive() & (self._limits()[0] != 0)
        return np.asarray(self._values / np.where(tested, errors, np.nan))

    def _pvalues(self) -> Array:
        tail = -np.abs(self._statistics())
        area: Array = np.where(np.isinf(self._df), ndtr(tail), stdtr(self._df, tail))
        return 2 * area

    def _intervals(self, alpha: float, exponentiate: bool = False) -> Array:
        """Three rows: the estimates, the lower limits and the upper limits."""
        errors, positive = self._interval_errors(), self._is_positive()
        quantile = -critical_value(alpha, self._df)
        with np.errstate(all="ignore"):
            down = np.where(errors == 0, 0.0, quantile * errors)
            shifts = np.array([np.zeros_like(down), down, -down])
            plain = self._values + shifts
            factors = np.where(shifts == 0, 1.0, np.exp(shifts / self._values))
            others = np.exp(plain) if exponentiate else plain
            low, high = self._limits()
            share = (self._values - low) / (high - low)
            odds = logit(share) + shifts / ((high - low) * share * (1 - share))
            within = np.where(
                shifts == 0, self._values, low + (high - low) * expit(odds)
            )
            others = np.where(np.isnan(low), others, within)
            return np.where(positive, self._values * factors, others)

    def _limits(self) -> Array:
        none = math.nan, math.nan
        return np.reshape(
            [self._ranges.get(name, none) for name in self._names], (-1, 2)
        ).T

    def _heading(self, exponentiate: bool) -> str:
        if not exponentiate:
            return "Estimate"
        return self._ratio[0].upper() + self._ratio[1:] if self._ratio else "exp(coef)"

    def _labels(self, exponentiate: bool) -> list[str]:
        marked = {*self._positive, *self._ranges} if exponentiate else set()
        return [f"{n} (own scale)" if n in marked else n for n in self._names]
