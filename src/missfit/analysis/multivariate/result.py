"""`MultivariateFit`: a joint model at its maximum."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from missfit.analysis.impute.result import Imputations
from missfit.analysis.multivariate.augmentation import Augmentation
from missfit.analysis.multivariate.base import JointEstimates
from missfit.analysis.multivariate.comparing import goodness_of_fit, likelihood_ratio
from missfit.analysis.multivariate.imputing import impute_from
from missfit.analysis.multivariate.posterior import Posterior, posterior_of
from missfit.analysis.multivariate.problem import Problem
from missfit.analysis.multivariate.views import Views
from missfit.display.text import listed, percent
from missfit.errors import ModelError
from missfit.inference.hypotheses import Test
from missfit.inference.multivariate.fitted import JointFit
from missfit.likelihood.multivariate.student import StudentModel
from missfit.numerics.arrays import Array, Mask
from missfit.numerics.parallel import numerical_work

ERRORS = {
    "observed": "observed information",
    "sem": "supplemented EM",
    "robust": "sandwich",
    "bootstrap": "bootstrap",
}


class MultivariateFit(JointEstimates):
    """Standard errors are found when they are first asked for.

    Attributes
    ----------
    llf, nobs, iterations, converged
        `llf` has all its constants, but no multinomial coefficient.
    notes
        Everything that was decided for the user.
    """

    def __init__(
        self,
        fitted: JointFit,
        views: Views,
        asked: Problem,
        notes: Sequence[str],
        failure: str | None,
    ) -> None:
        """`asked` differs from the views' problem where a t has become the normal."""
        super().__init__(fitted, views, notes, failure)
        self._fitted, self._asked = fitted, asked
        self.iterations = fitted.maximum.climb.iterations
        self.llf = fitted.maximum.climb.step.llf + self._problem.log_jacobian
        if fitted.is_examined:
            self._note_undetermined()

    @property
    def aic(self) -> float:
        return 2 * self._asked.parameter_count - 2 * self.llf

    @property
    def bic(self) -> float:
        return math.log(self.nobs) * self._asked.parameter_count - 2 * self.llf

    @property
    def trace(self) -> pd.DataFrame:
        """By iteration, the log-likelihood (with any ridge) and the score's length."""
        values, decrements = np.array(self._fitted.maximum.climb.trace).T
        columns = {"llf": values + self._problem.log_jacobian, "score": decrements**0.5}
        return pd.DataFrame(columns).rename_axis("iteration")

    @property
    def worst_fmi(self) -> float:
        """The largest fraction of missing information, which is plain EM's rate."""
        with numerical_work():
            return self._fitted.curvature.worst

    @property
    def weights(self) -> pd.Series[float]:
        """Each row's weight in a t fit. They average 1, and an outlier's is near 0."""
        if not self._problem.is_t:
            raise AttributeError("Only student_t gives its rows weights.")
        fitted, table = self._fitted, self._problem.request.table
        weights, model = np.full(table.rows, np.nan), fitted.model
        with numerical_work():
            own = (
                model.row_scales(fitted.theta) if isinstance(model, StudentModel) else 1
            )
        weights[fitted.sampling.rows] = own
        return pd.Series(weights, table.index, name="weight")

    def fit_test(self) -> Test:
        """The likelihood ratio against the saturated model of the same rows."""
        self._check_has_likelihood("fit_test()")
        return goodness_of_fit(self._problem, self._views.alive, self.llf)

    def lr_test(self, other: MultivariateFit) -> Test:
        """The likelihood ratio of two nested models of the same data."""
        if not isinstance(other, MultivariateFit):
            raise ModelError("Give lr_test() another fit from mf.multivariate.")
        for own in (self, other):
            own._check_has_likelihood("lr_test()")
        return likelihood_ratio((self._asked, self.llf), (other._asked, other.llf))

    def sample(
        self,
        draws: int | None = None,
        *,
        chains: int = 4,
        warmup: int | None = None,
        prior: Mapping[str, Any] | None = None,
        ridge: float | None = None,
        seed: int | None = None,
        n_jobs: int | None = None,
    ) -> Posterior:
        """The posterior, by data augmentation.

        Parameters
        ----------
        draws
            For each chain. By default 1,000, doubled until the chains have converged.
        warmup
            Draws left out at the start; by default, as many as EM's rate calls for.
        prior, ridge
            `prior` may give `cell`, `mean`, `mean_rows`, `cov` and `cov_rows`. The
            ridge is by default the fit's. The result's notes state the prior in use.
        """
        with numerical_work():
            job = self._augmentation(prior, ridge, seed, n_jobs)
            return posterior_of(job, draws, chains, warmup)

    def impute(
        self,
        m: int | None = None,
        *,
        iterations: int | None = None,
        prior: Mapping[str, Any] | None = None,
        ridge: float | None = None,
        seed: int | None = None,
        n_jobs: int | None = None,
    ) -> Imputations:
        """Proper imputations, each the end of its own chain of data augmentation."""
        with numerical_work():
            job = self._augmentation(prior, ridge, seed, n_jobs)
            return impute_from(job, m, iterations)

    def _augmentation(self, *options: Any) -> Augmentation:
        return Augmentation.of(self._asked, self._fitted, self._warning(), *options)

    def _check_has_likelihood(self, what: str) -> None:
        if self._fitted.sampling.design is not None or self._problem.request.ridge:
            raise ModelError(
                f"{what} needs the likelihood of independent, equally weighted rows, "
                "and this fit has a survey design or a ridge. Use wald_test."
            )
        if not self.converged:
            raise ModelError(f"{what} needs a fit that converged. {self._warning()}")

    def _note_undetermined(self) -> Mask:
        with numerical_work():
            level = self._fitted.undetermined(self._view) & np.isfinite(self._values)
        remedy = "or merge levels" if self._problem.request.ridge else "or give ridge=1"
        self._note(
            level,
            "The data do not determine {}: other values are as likely as those shown, "
            f"and they have no standard error. Restrict the model, {remedy}.",
        )
        return level

    def _note(self, which: Mask, template: str) -> None:
        note = template.format(listed(np.array(self._names, object)[which]))
        if which.any() and self.converged and note not in self.notes:
            self.notes.append(note)

    @cached_property
    def _factor(self) -> Array:
        factor = super()._factor
        level = self._note_undetermined() if self._fitted.is_examined else False
        if self._fitted.sampling.cov == "robust":
            regular = (
                np.isfinite(self._values) & (self._values != 0) & ~np.asarray(level)
            )
            self._note(
                np.isnan(factor).any(axis=1) & regular,
                "The sandwich has no standard error for {}, as a single row or cluster "
                "determines it. Merge rare levels.",
            )
        return factor

    def _errors(self) -> Array:
        return (
            super()._errors() if self._has_errors else np.full(len(self._names), np.nan)
        )

    @property
    def _has_errors(self) -> bool:
        return self._fitted.sampling.cov == "bootstrap" or not self._fitted.is_too_large

    def _facts(self) -> list[tuple[str, str]]:
        fitted, method = self._fitted, self._problem.request.method
        how = "accelerated EM" if method == "auto" else method.upper()
        search = f"{how}, {self.iterations:,} iterations"
        if method == "auto" and not self.iterations:
            search = "closed form"
        facts = [
            *super()._facts(),
            ("Log-likelihood", f"{self.llf:.2f}"),
            ("Method", search),
            ("Errors", ERRORS[fitted.sampling.cov] if self._has_errors else "none"),
        ]
        if fitted.is_examined:
            worst = f"at worst {percent(self.worst_fmi)}"
            latent = ", counting the rows' weights" * (self._problem.df != math.inf)
            facts.append(("Missing information", worst + latent))
        return facts
