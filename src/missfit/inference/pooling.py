"""`Pooled`: estimates from several imputations, combined by Rubin's rules."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from missfit.errors import ModelError
from missfit.inference.combining import NEGLIGIBLE, barnard_rubin, d1, d2, d3
from missfit.inference.constraints import read_hypothesis
from missfit.inference.delta import Quantities, as_function, delta_method
from missfit.inference.estimates import Estimates
from missfit.inference.hypotheses import Test, wald_test
from missfit.inference.ratios import likelihood_ratios
from missfit.model.spec import check_choice
from missfit.numerics.arrays import Array
from missfit.numerics.parallel import numerical_work


def check_count(m: int) -> None:
    if m < 2:
        raise ModelError(
            f"Pooling needs at least 2 imputations, and there {'is' if m else 'are'} "
            f"{m}: one cannot show the uncertainty about the gaps. Impute with m=20 or "
            "more."
        )


def read_df(df: Any) -> float:
    if isinstance(df, bool) or not (isinstance(df, Real) and float(df) > 0):
        raise ModelError(
            f"df must be the complete-data degrees of freedom, above 0, not {df!r}. "
            "Give math.inf for a large sample."
        )
    return float(df)


def missing_share(within: Array, between: Array, m: int) -> Array:
    r"""$\lambda = (1 + 1/m) B / T$, from variances."""
    added = (1 + 1 / m) * between
    with np.errstate(all="ignore"):
        return np.where(added <= NEGLIGIBLE * within, 0.0, added / (within + added))


class Pooled(Estimates):
    r"""The mean of m estimates, with covariance $T = \bar U + (1 + 1/m) B$.

    Parameters
    ----------
    estimates, covariances
        Shapes (m, P) and (m, P, P). Those that are `positive` are pooled as logs.
    df
        The degrees of freedom had nothing been missing.
    warning
        Why the result is not to be trusted.
    fits
        The likelihoods behind the estimates, for `lr_test`.

    Attributes
    ----------
    m
        The number of imputations.
    converged
        False if any imputation's fit failed, or the imputations are in doubt.
    """

    def __init__(
        self,
        names: Sequence[str],
        estimates: Array,
        covariances: Array,
        *,
        df: float | Array = math.inf,
        notes: Sequence[str] = (),
        warning: str | None = None,
        title: str = "",
        terms: Mapping[str, Sequence[str]] | None = None,
        ratio: str | None = None,
        positive: Collection[str] = (),
        ranges: Mapping[str, tuple[float, float]] | None = None,
        fits: Sequence[Any] = (),
    ) -> None:
        self.m = m = len(estimates)
        check_count(m)
        self.converged = warning is None
        self._estimates, self._covariances, self._fits = estimates, covariances, fits
        self._complete_df: Array = np.full(len(names), df, dtype=float)
        self._given_notes = list(dict.fromkeys(notes))

        logged = np.array([name in positive for name in names], dtype=bool)
        with np.errstate(all="ignore"):
            # Measured from the first, so that equal estimates pool to just that value.
            moves = estimates - estimates[0]
            moves[:, logged] = np.log(estimates[:, logged] / estimates[0, logged])
            move = moves.mean(axis=0)
            values = np.where(logged, estimates[0] * np.exp(move), estimates[0] + move)
            self._deviations = (moves - move) * np.where(logged, values, 1)
            factors = np.where(logged, values / estimates, 1)
            scaled = covariances * factors[:, :, None] * factors[:, None, :]
            self._within: Array = scaled[0] + (scaled - scaled[0]).mean(axis=0)
            self._between = self._deviations.T @ self._deviations / (m - 1)
            self._within_spread = np.einsum("mkk->mk", scaled).var(axis=0, ddof=1)
        self._share = missing_share(np.diag(self._within), np.diag(self._between), m)
        super().__init__(
            names,
            values,
            self._within + (1 + 1 / m) * self._between,
            df=barnard_rubin(self._share, m, self._complete_df),
            notes=self._given_notes,
            title=title,
            terms=terms,
            ratio=ratio,
            positive=positive,
            ranges=ranges,
        )
        self._inherited_warning = warning
        if warning is not None and warning not in self.notes:
            self.notes.append(warning)
        if (needed := self.m_needed) > m:
            worst = self._names[int(np.nanargmax(self._fmi()))]
            self.notes.append(
                f"{m} imputations are too few for results that would repeat: about "
                f"{needed}% of the information on {worst!r} is missing. Use m={needed} "
                "or more."
            )

    @property
    def within(self) -> pd.DataFrame:
        """The mean of the imputations' covariances."""
        return self._frame(self._within)

    @property
    def between(self) -> pd.DataFrame:
        """The covariance of the imputations' estimates."""
        return self._frame(self._between)

    @property
    def estimates(self) -> pd.DataFrame:
        """Each imputation's own estimates, in a row."""
        return pd.DataFrame(self._estimates, columns=list(self._names), copy=True)

    @property
    def lambda_(self) -> pd.Series[float]:
        """The share of each variance that is due to the gaps."""
        return self._series(self._share)

    @property
    def riv(self) -> pd.Series[float]:
        """The relative increase in each variance that is due to the gaps."""
        return self.lambda_ / (1 - self.lambda_)

    @property
    def fmi(self) -> pd.Series[float]:
        """The fraction of missing information: `lambda_`, adjusted for finite `df`."""
        return self._series(self._fmi())

    @property
    def mcse(self) -> pd.Series[float]:
        """How much each estimate would vary between runs of m imputations."""
        return self._series(np.sqrt(np.diag(self._between) / self.m))

    @property
    def mcse_bse(self) -> pd.Series[float]:
        """The same for each standard error, taking B to be a scaled chi-square."""
        m, errors = self.m, self._errors()
        added = (1 + 1 / m) * np.diag(self._between)
        spread = np.sqrt(self._within_spread / m + 2 * added**2 / (m - 1))
        return self._series(spread / (2 * np.where(errors == 0, 1, errors)))

    @property
    def m_needed(self) -> int:
        """100 times the largest `fmi`, which keeps `mcse` to a tenth of `bse`."""
        return max(math.ceil(100 * np.fmax.reduce(self._fmi(), initial=0)), 2)

    def wald_test(
        self, hypothesis: Any, method: str = "D1", df: float | None = None
    ) -> Test:
        """Test linear constraints jointly; `hypothesis` is as for any `Estimates`.

        "D1" pools the estimates and covariances, and "D2" each imputation's statistic.
        `df` replaces the complete-data degrees of freedom: `math.inf` gives D1 its
        large-sample ones.
        """
        check_choice("method", method, ("D1", "D2"))
        constraints = read_hypothesis(hypothesis, self._names, self._terms)
        involved = constraints[0].any(axis=0)
        block = self._within[np.ix_(involved, involved)]
        if np.isnan(block).any() and not np.isnan(np.diag(block)).any():
            raise ModelError(
                f"A test of {constraints[2]} needs the estimates' covariances, and "
                "only their variances were given. Pool them with the whole matrix."
            )
        complete = self._complete_df
        if df is not None:
            complete = np.full_like(complete, read_df(df))
        if method == "D1":
            return d1(
                constraints, self._values, self._deviations, self._within, complete
            )
        tests = [
            wald_test(*constraints, values, covariance, complete)
            for values, covariance in zip(
                self._estimates, self._covariances, strict=True
            )
        ]
        name = f"Pooled Wald test (D2) of {constraints[2]}"
        statistics = np.array([test.statistic for test in tests])
        return d2(name, statistics, tests[0].df, tests[0].df_denom)

    def lr_test(self, other: Pooled, method: str = "D3") -> Test:
        """The likelihood-ratio test against a smaller or larger pooled model.

        "D3" is Meng and Rubin's, and "D2" pools each imputation's statistic.
        """
        check_choice("method", method, ("D3", "D2"))
        if not isinstance(other, Pooled):
            raise ModelError(
                "lr_test compares two pooled results. Fit the other model to the same "
                "imputations."
            )
        if not (self.converged and other.converged):
            raise ModelError(
                "lr_test needs results that converged. "
                f"{self._warning() or other._warning()}"
            )
        with numerical_work():
            statistics, at_pooled, k = likelihood_ratios(self._fits, other._fits)
        if method == "D2":
            return d2("Pooled likelihood-ratio test (D2)", statistics, k)
        return d3(statistics, at_pooled, k)

    def derive(self, function_or_expression: Quantities) -> Pooled:
        """Functions of the parameters, found in each imputation and then pooled.

        They are given as for any `Estimates`. Choose a scale on which they are near
        normal, such as the log of a ratio.
        """
        function = as_function(function_or_expression, self._names)
        labels, values = zip(*map(function, self._estimates), strict=True)
        covariances, df = zip(
            *(
                delta_method(lambda x: function(x)[1], at, own, self._complete_df)
                for at, own in zip(self._estimates, self._covariances, strict=True)
            ),
            strict=True,
        )
        return self._like(
            labels[0],
            np.array(values),
            np.array(covariances),
            df=np.min(df, axis=0),
            title="Derived by the delta method in each imputation",
        )

    def _like(
        self, names: Sequence[str], estimates: Array, covariances: Array, **rest: Any
    ) -> Pooled:
        """Other estimates from the same imputations, under the same cautions."""
        rest |= {"notes": self._given_notes, "warning": self._warning()}
        return Pooled(names, estimates, covariances, **rest)

    def _fmi(self) -> Array:
        adjusted = self._share + (1 - self._share) * 2 / (self._df + 3)
        return np.where(self._share == 0, 0.0, adjusted)

    def _frame(self, matrix: Array) -> pd.DataFrame:
        names = list(self._names)
        return pd.DataFrame(matrix, index=names, columns=names, copy=True)

    def _facts(self) -> list[tuple[str, str]]:
        least = self._complete_df.min()
        had = f"{least:.0f}" if np.isfinite(least) else "infinite"
        return [
            ("Imputations", f"{self.m} ({self.m_needed} needed)"),
            ("Pooling", f"Rubin's rules; complete-data df {had}"),
        ]

    def _extra_columns(self) -> dict[str, Array]:
        errors = np.where(self._errors() == 0, np.nan, self._errors())
        return {
            "FMI": self._fmi(),
            "MC error / SE": np.asarray(self.mcse, float) / errors,
        }

    def _tidy_columns(self, alpha: float, exponentiate: bool = False) -> dict[str, Any]:
        own = {"df": self._df, "fmi": self._fmi(), "mcse": self.mcse.to_numpy()}
        return super()._tidy_columns(alpha, exponentiate) | own
