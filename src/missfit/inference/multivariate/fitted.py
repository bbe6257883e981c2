"""A joint model at its maximum, with errors that are found when first asked for."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from missfit.errors import LimitError, MissfitError
from missfit.inference.multivariate.curvature import MAX_PARAMETERS, Curvature
from missfit.inference.multivariate.driver import climb
from missfit.inference.multivariate.search import Maximum
from missfit.inference.multivariate.uncertainty import (
    Sampling,
    View,
    factor_of_draws,
    factor_of_matrix,
    slopes,
    viewed,
)
from missfit.inference.resampling import NOT_CONVERGED, Replicates
from missfit.inference.survey import variance_of_sum
from missfit.likelihood.multivariate import JointModel
from missfit.numerics.arrays import Array, Mask

_MOST_NUMBERS = 50_000_000  # in a factor


@dataclass(frozen=True)
class JointFit:
    model: JointModel
    maximum: Maximum
    sampling: Sampling

    @property
    def theta(self) -> Array:
        return self.maximum.climb.theta

    @property
    def is_too_large(self) -> bool:
        """For its information matrix."""
        size = self.model.size
        return size > MAX_PARAMETERS or size * len(self.theta) > _MOST_NUMBERS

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

    @cached_property
    def _factor(self) -> Array:
        curvature, sampling = self.curvature, self.sampling
        if sampling.cov != "robust":
            return curvature.factor
        spread = variance_of_sum(
            self.model.scores(self.theta),
            sampling.weights,
            sampling.rows,
            sampling.design,
        )
        inner = curvature.standardised(curvature.standardised(spread).T)
        return curvature.factor @ factor_of_matrix(inner)

    def _refit(self, weights: Array) -> Array | str:
        model, control = self.model.weighted(weights), self.sampling.control
        try:
            found = climb(model, self.theta, "auto", control, goal=1e-6)
        except (MissfitError, np.linalg.LinAlgError) as error:
            return str(error)
        return found.theta if found.converged else NOT_CONVERGED
