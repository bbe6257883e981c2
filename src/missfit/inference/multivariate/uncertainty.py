"""How sure a vector theta is, in a form that any function of it inherits.

A covariance is kept as a factor F, with FF' the matrix, so that the standard errors of
many quantities need no matrix of them all.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from missfit.inference.estimate import Control
from missfit.inference.resampling import Replicates, resampled_weights
from missfit.inference.survey import SurveyDesign
from missfit.likelihood.multivariate import slices
from missfit.numerics.arrays import Array, Index

# From theta (..., T) to quantities (..., Q). It must take complex numbers too.
View = Callable[[Array], Array]


@dataclass(frozen=True)
class Sampling:
    """How the rows were drawn, and how their errors are to be found."""

    cov: str  # "observed", "sem", "robust" or "bootstrap"
    weights: Array
    rows: Index  # positions in the table
    design: SurveyDesign | None
    control: Control
    seed: int
    n_jobs: int | None

    def replicates(
        self, refit: Callable[[Array], Array | str], size: int
    ) -> Replicates:
        """`refit` takes weights, and gives theta or why there is none."""

        def one(rng: np.random.Generator) -> Array | str:
            weights = resampled_weights(self.weights, self.rows, self.design, rng)
            return refit(weights) if (weights > 0).any() else "no row was drawn"

        shape = self.control.replicates, size
        return Replicates.run(one, shape, self.seed, self.n_jobs, self.control.progress)


def viewed(view: View, thetas: Array) -> Array:
    """The view of each row, a few at a time."""
    runs = slices(max(len(thetas), 1), 4 * thetas.shape[1])
    return np.concatenate([view(thetas[run]) for run in runs])


def slopes(view: View, theta: Array, moves: Array) -> Array:
    """The view's derivatives (Q, D) along `moves` (T, D), exact by the complex step."""
    runs = slices(moves.shape[1], 8 * len(theta))
    steps: Iterator[Any] = (theta + 1e-30j * moves[:, run].T for run in runs)
    parts = [np.imag(view(step)) * 1e30 for step in steps]
    return np.concatenate([np.empty((0, len(view(theta)))), *parts]).T


def factor_of_matrix(covariance: Array) -> Array:
    deviations = np.sqrt(np.maximum(covariance.diagonal(), 0))
    units = np.where(deviations > 0, deviations, 1)
    values, vectors = np.linalg.eigh(covariance / units / units[:, None])
    return np.asarray(deviations[:, None] * vectors * np.sqrt(np.maximum(values, 0)))
