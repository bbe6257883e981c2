"""The methods of `Fit` that return to its likelihood: tests, profiles, influence."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from missfit.analysis.job import Job
from missfit.data.table import Table
from missfit.errors import ModelError
from missfit.inference.boundary import latent_variance_test
from missfit.inference.estimates import Estimates
from missfit.inference.fitted import Fitted
from missfit.inference.hypotheses import Test
from missfit.inference.nesting import likelihood_ratio_test
from missfit.inference.profile import Profile
from missfit.model import shares
from missfit.model.rowless import RowlessModel, lacks_rows
from missfit.model.spec import Model
from missfit.numerics.parallel import numerical_work

if TYPE_CHECKING:
    from missfit.analysis.influence import Influence
    from missfit.analysis.mechanism_test import MechanismTest
    from missfit.analysis.result import Fit


class Refitting(Estimates):
    """`Fit` sets the attributes."""

    model: Model
    cases: str
    _fitted: Fitted
    _table: Table
    _own: list[int]
    _sampling: Mapping[str, Any]
    _settings: Mapping[str, Any] | None = None  # a saved fit keeps none

    def profile(self, name: str, alpha: float = 0.05) -> Profile:
        """The profile likelihood of a coefficient, or of any joint parameter."""
        self._check_can_refit("profile()")
        fitted, parameters = self._fitted, self._fitted.model.parameters
        fitted.check_has_likelihood("A profile likelihood")
        own = dict(zip(self._names, self._own, strict=True))
        if fitted.model.cells and name not in own and shares.is_share(str(name)):
            raise ModelError(
                "A cell's probability has no profile. joint.conf_int() gives an "
                "interval that stays between 0 and 1."
            )
        position = own[name] if name in own else parameters.position(str(name))
        if parameters.held[position] or not fitted.solution.converged:
            raise ModelError(
                f"{name!r} is fixed, or the fit did not converge, so it has no "
                "profile. Refit with it free."
            )
        return Profile(fitted, position, alpha)

    def lr_test(self, other: Fit) -> Test:
        """The likelihood-ratio test between this fit and a smaller or larger one."""
        if not isinstance(other, Refitting):
            raise ModelError(
                "lr_test compares two results of mf.fit. Give the other one."
            )
        for fit in (self, other):
            fit._check_can_refit("lr_test()")
        with numerical_work():
            return likelihood_ratio_test(self._fitted, other._fitted)

    def test_mechanism(self, hypothesis: str, method: str = "lr") -> MechanismTest:
        """Test "latent_ignorability", "mar" or "covariate_dependent" missingness.

        `method` is "lr" or "wald". The result has both, and the `null` fit.
        """
        self._check_can_test("test_mechanism()")
        from missfit.analysis.mechanism_test import mechanism_test

        return mechanism_test(self._job, self._fitted, hypothesis, method)

    def test_latent(self, name: str | None = None) -> Test:
        """The likelihood-ratio test that a latent variable's sigma is 0."""
        self._check_can_test("test_latent()")
        with numerical_work():
            return latent_variance_test(self._fitted, name)

    def influence(
        self,
        perturb: str = "cases",
        parameters: str | Iterable[str] | None = None,
        *,
        variable: str | None = None,
        reason: str | None = None,
    ) -> Influence:
        """Local influence of the weights of the "cases", or of the "mechanism".

        `parameters` names the coefficients, joint parameters or equations that are
        watched. `variable` and `reason` say whose mechanism is perturbed.
        """
        self._check_can_refit("influence()")
        from missfit.analysis.influence import influence

        with numerical_work():
            return influence(cast("Fit", self), perturb, parameters, variable, reason)

    def _check_has_rows(self, what: str) -> None:
        if isinstance(self._fitted.model, RowlessModel):
            raise lacks_rows(what)

    def _check_is_linear(self, what: str) -> None:
        if self._fitted.model.parameters.relations:
            raise ModelError(
                f"{what} cannot keep this fit's partial correlations at 0. Use the "
                "full fit instead."
            )

    def _check_can_refit(self, what: str) -> None:
        self._check_has_rows(what)
        self._check_is_linear(what)

    def _check_can_test(self, what: str) -> None:
        self._check_can_refit(what)
        if not self._fitted.solution.converged:
            raise ModelError(f"{what} needs a maximum. {self._fitted.failure}")

    @property
    def _job(self) -> Job:
        """For refits of related models, with this fit's kind of errors."""
        fitted, job = self._fitted, Job.of(self.model, self._table.native)
        cov = None if np.isfinite(fitted.df) else "observed"
        cov = "bootstrap" if fitted.refits else "robust" if fitted.robust else cov
        settings: dict[str, Any] = dict(self._settings or job.settings, method="auto")
        settings["control"] = replace(settings["control"], start=None)
        sampling = {**job.sampling, **self._sampling}
        return Job(self.model, self._table, self.cases, cov, sampling, settings)
