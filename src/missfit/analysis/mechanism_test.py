"""`Fit.test_mechanism`: a hypothesis about the gaps, by likelihood ratio and Wald."""

from __future__ import annotations

import math
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property

import numpy as np

from missfit.analysis.job import Job
from missfit.analysis.result import Fit
from missfit.display.summary import Summary
from missfit.display.text import listed
from missfit.errors import MissfitError, ModelError, NotIdentifiedError
from missfit.inference.dependence import HYPOTHESES, Hypothesis
from missfit.inference.fitted import Fitted
from missfit.inference.hypotheses import Test, wald_test
from missfit.inference.nulls import Maximum, distinctness, maximum_under
from missfit.inference.profile import fall_test, signed_fall
from missfit.inference.weakness import WEAK
from missfit.model.spec import check_choice
from missfit.numerics.parallel import numerical_work

_METHODS = ("lr", "wald")
_ASSUMED = (
    "The test rests on the model's distributions and on what its equations leave out. "
    "Without those, no data can tell whether gaps are at random."
)


@dataclass(frozen=True, repr=False)
class MechanismTest(Test):
    """The test by the method asked for. What needs a refit is made on first use."""

    _trial: _Trial = field(kw_only=True, compare=False)

    @property
    def lr(self) -> Test:
        return self._trial.lr

    @property
    def wald(self) -> Test:
        return self._trial.wald

    @property
    def null(self) -> Fit:
        """The fit under the hypothesis."""
        return self._trial.null

    @property
    def notes(self) -> list[str]:
        return list(self._trial.notes)

    @property
    def available(self) -> dict[str, Test]:
        """By method, those that can be made. The notes say why another cannot."""
        return dict(self._trial.attempts[0])

    def __repr__(self) -> str:
        lines = map(repr, self.available.values())
        notes = Summary("", {}, sections=[("Notes", self.notes)])
        return "\n".join([*lines, "", repr(notes)])


def mechanism_test(
    job: Job, fitted: Fitted, hypothesis: str, method: str
) -> MechanismTest:
    check_choice("hypothesis", hypothesis, tuple(HYPOTHESES))
    check_choice("method", method, _METHODS)
    trial = _Trial(job, fitted, Hypothesis.of(fitted.model, hypothesis))
    return MechanismTest(**asdict(getattr(trial, method)), _trial=trial)


def null_fit(job: Job, fitted: Fitted, found: Maximum, note: str) -> Fit:
    """The result for a maximum of the fit's model with more of it held."""
    model, solution, likelihood = found
    fixed = model.parameters.fixed
    added = {n: x for n, x in fixed.items() if n not in fitted.model.parameters.fixed}
    job = replace(job, model=job.model.changed(fixed={**job.model.fixed, **added}))
    null = job.fitted(model, fitted.design, (solution, likelihood))
    likelihood.release()
    return Fit(job, null, [note])


class _Trial:
    def __init__(self, job: Job, fitted: Fitted, hypothesis: Hypothesis) -> None:
        self._job, self._fitted, self._hypothesis = job, fitted, hypothesis
        with numerical_work():
            hypothesis.check(fitted.theta)
            self._rows = hypothesis.independent(fitted.theta)

    @cached_property
    def _maximum(self) -> Maximum:
        hypothesis = self._hypothesis
        with numerical_work():
            model, solution, likelihood = maximum_under(
                self._fitted, hypothesis, **self._job.settings
            )
        likelihood.release()
        if hypothesis.name != "latent_ignorability":
            why = f"The fit is held to {hypothesis.label}."
            verdicts = [
                replace(v, mechanism="MAR", ignorable=hypothesis.is_linear, why=why)
                if v.modelled and v.mechanism == "NMAR"
                else v
                for v in model.verdicts
            ]
            model = replace(model, verdicts=verdicts)
        return model, solution, likelihood

    @cached_property
    def null(self) -> Fit:
        note = f"This is the fit under the hypothesis of {self._hypothesis.label}."
        with numerical_work():
            return null_fit(self._job, self._fitted, self._maximum, note)

    @cached_property
    def lr(self) -> Test:
        fitted, label = self._fitted, self._hypothesis.label
        if fitted.design is not None:
            raise ModelError(
                "A likelihood ratio needs independent, equally weighted rows, and this "
                "fit has a survey design. Use method='wald', which allows for it."
            )
        model, solution, _ = self._maximum
        if not solution.converged:
            raise NotIdentifiedError(
                f"The refit under {label} did not converge. Use method='wald', or "
                "simplify the model."
            )
        fall = 2 * (fitted.solution.totals.value - solution.totals.value)
        if fitted.solution.sampled:
            with numerical_work():
                fall = signed_fall(fitted, model.parameters, solution.theta)[0]
        name = f"Likelihood-ratio test of {label}"
        return fall_test(fitted, name, fall, len(self._rows))

    @cached_property
    def wald(self) -> Test:
        fitted, size = self._fitted, len(self._rows)
        values, jacobian = (x[self._rows] for x in self._hypothesis.at(fitted.theta))
        covariance = jacobian @ fitted.covariance @ jacobian.T
        unknown = fitted.curvature.unknown & ~fitted.model.parameters.held
        if fitted.failure or jacobian[:, unknown].any():
            covariance = np.full_like(covariance, np.nan)
        df = np.full(size, fitted.df if fitted.robust else math.inf)
        label = self._hypothesis.label
        return wald_test(np.eye(size), np.zeros(size), label, values, covariance, df)

    @cached_property
    def attempts(self) -> tuple[dict[str, Test], list[str]]:
        tests, refusals = {}, []
        for method in _METHODS:
            try:
                tests[method] = getattr(self, method)
            except MissfitError as error:
                refusals.append(str(error))
        return tests, refusals

    @cached_property
    def notes(self) -> list[str]:
        tests, refusals = self.attempts
        notes = [self._statement(), *filter(None, [self._fitted.failure]), *refusals]
        if any(test.statistic < 0 for test in tests.values()):
            notes.append(
                "The fit under the hypothesis has the higher likelihood, so the full "
                "fit is not the maximum and neither test holds. Refit it, starting "
                "near the estimates in null.joint."
            )
        try:
            notes += self._irregularities()
        except MissfitError as error:
            notes.append(str(error))
        return list(dict.fromkeys([*notes, _ASSUMED]))

    def _statement(self) -> str:
        hypothesis, model = self._hypothesis, self._fitted.model
        names = dict.fromkeys(model.parameters.names[k] for k in hypothesis.positions)
        given = listed(model.correlated[k].variable for k in hypothesis.given)
        partial = f", each correlation being partial, given {given}"
        return f"Held to 0: {listed(names)}{partial * (not hypothesis.is_linear)}."

    def _irregularities(self) -> list[str]:
        solution = self._maximum[1]
        with numerical_work():
            value = distinctness(self._hypothesis, self._maximum)
        notes = []
        if value < WEAK:
            kind = "singular" if value < 1e-6 else f"weak ({value:.2g}, below {WEAK})"
            notes.append(
                f"Under the hypothesis the information is {kind}, so the chi-square "
                "distribution does not hold and the p-values may mislead. Add an "
                "instrument: a predictor of the gaps alone for a correlation, or of "
                "the outcome alone for a slope."
            )
        if solution.escaped:
            notes.append(
                "The fit under the hypothesis is on a boundary, where the chi-square "
                "distribution does not hold."
            )
        return notes
