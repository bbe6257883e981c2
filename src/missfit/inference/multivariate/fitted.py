"""A joint model at its maximum, with errors that are found when first asked for."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from missfit.errors import LimitError, MissfitError
from missfit.inference.multivariate.curvature import (
    CHEAP_PARAMETERS,
    MAX_PARAMETERS,
    Curvature,
)
from missfit.inference.multivariate.driver import climb
from missfit.inference.multivariate.search import Maximum
from missfit.inference.multivariate.uncertainty import (
    Sampling,
    View,
    factor_of_matrix,
    slopes,
    viewed,
)
from missfit.inference.resampling import NOT_CONVERGED, Replicates, factor_of_draws
from missfit.inference.survey import SurveyDesign, variance_of_sum
from missfit.likelihood.multivariate import JointModel
from missfit.numerics.arrays import Array, Mask

_MOST_NUMBERS = 50_000_000  # in a factor
_EMPIRICAL = ("robust", "bootstrap")


@dataclass(frozen=True)
class JointFit:
    model: JointModel
    maximum: Maximum
    sampling: Sampling
    ridge: float

    @property
    def theta(self) -> Array:
        return self.maximum.climb.theta

    @property
    def is_too_large(self) -> bool:
        """For its information matrix."""
        size = self.model.size
        return size > MAX_PARAMETERS or size * len(self.theta) > _MOST_NUMBERS

    @property
    def is_cheap(self) -> bool:
        """Whether `curvature` may be found unasked."""
        return self.model.size < CHEAP_PARAMETERS and not self.is_too_large

    @property
    def is_examined(self) -> bool:
        """Whether `curvature` is at hand."""
        return self.maximum.curvature is not None or "curvature" in vars(self)

    @cached_property
    def curvature(self) -> Curvature:
        if self.is_too_large:
            raise LimitError(
                f"The model has {self.model.size:,} parameters for {len(self.theta):,} "
                f"estimates, and its information is found for up to {MAX_PARAMETERS:,} "
                f"parameters, or {_MOST_NUMBERS:,} in the product. Name fewer columns, "
                "or use cov='bootstrap'."
            )
        if self.sampling.cov == "sem":
            return Curvature.at(self.model, self.theta, sem=True)
        return self.maximum.curvature or Curvature.at(self.model, self.theta)

    @cached_property
    def replicates(self) -> Replicates:
        return self.sampling.replicates(self._refit, len(self.theta))

    def values(self, view: View) -> Array:
        return view(self.theta)

    def factor(self, view: View) -> Array:
        """Shape (Q, D), and NaN for a quantity that the data do not determine."""
        if self.sampling.cov == "bootstrap":
            values = self.replicates.values
            factor = factor_of_draws(viewed(view, values[~np.isnan(values[:, 0])]))
        else:
            factor = slopes(view, self.theta, self._factor)
        if self.sampling.cov == "robust":
            factor[self._rest_on_one_unit(view, factor)] = np.nan
        if self.ridge and self.sampling.cov in _EMPIRICAL and not self.is_too_large:
            factor = np.hstack([factor, slopes(view, self.theta, self._of_ridge)])
        if self.is_examined:
            factor[self.undetermined(view)] = np.nan
        return factor

    def undetermined(self, view: View) -> Mask:
        """The quantities that change along some level ridge of the likelihood."""
        curvature = self.curvature
        if curvature.known.all():
            return np.zeros(len(view(self.theta)), bool)
        changes = np.square(slopes(view, self.theta, curvature.moves))
        level = changes[:, ~curvature.known].sum(axis=1)
        return np.asarray(level > 1e-6 * changes.sum(axis=1))

    def _rest_on_one_unit(self, view: View, factor: Array) -> Mask:
        """A row or cluster that alone determines a quantity leaves it no residual."""
        usual = slopes(view, self.theta, self.curvature.factor)
        least, design = 1e-4 * np.linalg.norm(usual, axis=1), self.sampling.design
        if design is not None and (np.linalg.norm(factor, axis=1) < least).any():
            # What the strata or a calibration fix does have no variance.
            plain = replace(design, strata=None, weighting=None)
            factor = slopes(view, self.theta, self._sandwich(plain))
        return np.asarray(np.linalg.norm(factor, axis=1) < least)

    @cached_property
    def _factor(self) -> Array:
        robust = self.sampling.cov == "robust"
        return self._sandwich(self.sampling.design) if robust else self.curvature.factor

    def _sandwich(self, design: SurveyDesign | None) -> Array:
        curvature, sampling = self.curvature, self.sampling
        scores = self.model.scores(self.theta)
        spread = variance_of_sum(scores, sampling.weights, sampling.rows, design)
        inner = curvature.standardised(curvature.standardised(spread).T)
        return np.asarray(curvature.factor @ factor_of_matrix(inner))

    @cached_property
    def _of_ridge(self) -> Array:
        """The ridge's rows never vary, so resampling would take them for certain."""
        share = self.ridge / (self.ridge + self.model.weights.sum())
        curvature = self.curvature
        return np.asarray(
            curvature.factor
            * np.sqrt(share / (1 - curvature.fractions[curvature.known]))
        )

    @cached_property
    def _informed(self) -> int:
        return self.model.informed(self.theta)

    def _refit(self, weights: Array) -> Array | str:
        model, control = self.model.weighted(weights), self.sampling.control
        if model.informed(self.theta) < self._informed:
            return "a coefficient or a cell's mean had no row"
        try:
            found = climb(model, self.theta, "auto", control, goal=1e-6)
        except (MissfitError, np.linalg.LinAlgError) as error:
            return str(error)
        return found.theta if found.converged else NOT_CONVERGED
