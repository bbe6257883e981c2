"""A model at its maximum, with the covariance of its parameters."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from missfit.errors import ModelError
from missfit.families import Lognormal, Normal
from missfit.inference.curvature import examine
from missfit.inference.estimate import Solution
from missfit.inference.ideal import information_without_gaps
from missfit.inference.resampling import Refits
from missfit.inference.survey import SurveyDesign, variance_of_sum
from missfit.likelihood import Likelihood
from missfit.model.bound import BoundModel
from missfit.numerics.arrays import Array, Index

COVARIANCES = (None, "observed", "robust", "bootstrap")
_NO_BOOTSTRAP = (
    "The fit failed, so it was not resampled: its errors are the sandwich's."
)


class Fitted:
    """Everything is on the optimiser's scale. `weighted` marks sampling weights.

    With `refits`, every variance is the bootstrap's.
    """

    refits: Refits | None = None

    def __init__(
        self,
        model: BoundModel,
        solution: Solution,
        likelihood: Likelihood,
        design: SurveyDesign | None,
        cov: str | None,
        weighted: bool,
        refits: Refits | None = None,
    ) -> None:
        self.model, self.solution, self.likelihood = model, solution, likelihood
        self.design, self.weighted = design, weighted
        self.theta = solution.theta
        self.curvature = examine(model, solution)
        self.robust = design is not None if cov is None else cov != "observed"
        shown = ~np.isnan(model.values) | model.bounded(model.values)
        self.adding = np.asarray(shown[list(model.equation_of)].any(axis=0))
        self.df, self.correction = math.inf, 1.0
        self._inflation = np.ones(len(self.theta))
        if self.robust and design is not None:
            self.df = design.freedom_for_errors(model.rows[self.adding])
        elif cov is None:
            self._correct_for_sample_size()
        if refits is not None:
            notes = [_NO_BOOTSTRAP]
            if self.failure is None:
                self.refits, notes = refits, refits.notes
            self.curvature = replace(self.curvature, notes=self.curvature.notes + notes)
        self.covariance = self.variance(np.eye(len(self.theta)))

    @property
    def failure(self) -> str | None:
        """Why the estimates are not to be used, if so."""
        solution = self.solution
        if self.refits is not None:
            return self.refits.replicates.failure
        if self.curvature.failure or solution.converged:
            return self.curvature.failure
        if solution.out_of_iterations:
            cause = f"in {solution.iterations} iterations"
            remedy = "Raise max_iterations, or simplify the model."
        elif solution.unsettled:
            cause = "(the integrals over the gaps did not settle)"
            remedy = "Look for outliers, or transform the skewed variables."
        else:
            cause = "(the search stalled)"
            remedy = (
                "Look for very large coefficients in `joint`, and drop those terms or "
                "auxiliaries."
            )
        return (
            f"The fit did not converge {cause}, so these are not the maximum "
            f"likelihood estimates. {remedy}"
        )

    def variance(self, gradient: Array, direct: Array | None = None) -> Array:
        """The covariance of Q estimates with this gradient (Q, P) in the parameters.

        `direct` (Q, rows) is each case's own effect on them, beside that through the
        parameters, as in an average over the sample.
        """
        inverse, basis = self.curvature.inverse, self.curvature.basis
        if self.refits is not None:
            return self.refits.variance(gradient @ basis @ basis.T, direct)
        if not self.robust:
            gradient = gradient * self._inflation
            variance = gradient @ inverse @ gradient.T
            if direct is not None:
                variance += self.direct_variance(direct)
            return np.asarray(variance)
        carried = gradient @ inverse

        def influences() -> Iterator[tuple[Array, Index]]:
            for units in self.likelihood.units(self.theta):
                own = 0 if direct is None else direct[:, units.rows]
                yield carried @ units.scores + own, units.rows

        return self._spread(influences())

    def direct_variance(self, direct: Array) -> Array:
        """What each row's own effect (Q, rows) adds, where errors are not robust."""
        rows = self.model.weights.sum()
        return self.spread(direct) * float(
            rows / (rows - 1) if np.isfinite(self.df) else 1
        )

    def spread(self, influences: Array) -> Array:
        """The variance of the weighted sum of the rows' `influences`, (Q, rows)."""
        return self._spread([(influences, np.arange(influences.shape[1]))])

    def _spread(self, parts: Iterable[tuple[Array, Index]]) -> Array:
        design = self.design if self.robust else None
        return variance_of_sum(parts, self.model.weights, self.model.rows, design)

    @cached_property
    def missing_information(self) -> Array:
        """Each parameter's 1 - (variance had nothing been missing) / (variance)."""
        model, basis = self.model, self.curvature.basis
        complete = information_without_gaps(model, self.solution)
        jacobian = model.parameters.natural(self.theta)[1]
        within = jacobian @ basis
        ideal = within @ np.linalg.pinv(basis.T @ complete @ basis, hermitian=True)
        actual = (jacobian @ self.curvature.inverse * jacobian).sum(axis=1)
        share = np.clip(1 - (ideal * within).sum(axis=1) / actual, 0, 1)
        return np.asarray(
            np.where(self.curvature.unknown, np.nan, np.where(share < 1e-9, 0, share))
        )

    def check_has_likelihood(self, what: str) -> None:
        if self.design is not None:
            raise ModelError(
                f"{what} needs independent, equally weighted rows, and this fit has a "
                "survey design. Use wald_test or conf_int, which allow for it."
            )

    def _correct_for_sample_size(self) -> None:
        """Least squares' n / (n - p) and t, over the rows that have a response."""
        model, analysis = self.model, self.model.equations[0]
        constant = analysis.source.precision is None
        if not (isinstance(analysis.family, Normal | Lognormal) and constant):
            return
        place, parameters = analysis.places[0], model.parameters
        if parameters.held[analysis.places[1]].any():
            return
        basis = parameters.space.basis
        free = (
            place.stop if basis is None else np.linalg.matrix_rank(basis[place], 1e-9)
        )
        rows = model.count(model.columns[analysis.response].seen & self.adding)
        self.df = max(rows - int(free), 1)
        self.correction = rows / self.df
        self._inflation[place] = math.sqrt(self.correction)
