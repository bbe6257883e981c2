"""The maximum under a hypothesis about the mechanism, and whether it is regular."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.linalg import orth

from missfit.errors import NotIdentifiedError
from missfit.inference.dependence import Hypothesis
from missfit.inference.estimate import Solution, estimate
from missfit.inference.fitted import Fitted
from missfit.inference.maxima import highest, two_sided
from missfit.inference.start import nearest_allowed
from missfit.likelihood import Likelihood
from missfit.model.bound import BoundModel
from missfit.numerics.arrays import Array
from missfit.numerics.optimise import Totals, maximise

Maximum = tuple[BoundModel, Solution, Likelihood]


def maximum_with(fitted: Fitted, zeros: dict[str, float], **settings: Any) -> Maximum:
    """The fit's model with these parameters held. `settings` are `estimate`'s."""
    model = replace(fitted.model, parameters=fitted.model.parameters.holding(zeros))
    # A limit is no place to start from, and what dependence is left has several peaks.
    if fitted.curvature.boundary.any() or len(two_sided(model)):
        return model, *highest(model, **settings)
    return model, *estimate(model, fitted.theta, **settings)


def maximum_under(fitted: Fitted, hypothesis: Hypothesis, **settings: Any) -> Maximum:
    """A curved hypothesis is replaced in the model by its tangent at the maximum."""
    if hypothesis.is_linear:
        return maximum_with(fitted, hypothesis.zeros, **settings)
    base = fitted.model.parameters.holding(hypothesis.zeros)
    model, likelihood = replace(fitted.model, parameters=base), fitted.likelihood
    surface = _Surface(replace(hypothesis, model=model, slopes=()))
    # Off any limit, where a partial correlation is infinite.
    shrunk = np.arctanh(0.9 * np.tanh(fitted.theta))
    theta = nearest_allowed(model, np.where(base.is_correlation, shrunk, fitted.theta))
    for _ in range(6):
        theta = surface.climb(likelihood, theta)
        tangent = surface.tangent(theta)
        solution, likelihood = estimate(tangent, theta, **settings)
        theta = solution.theta
        if np.abs(surface.hypothesis.at(theta)[0]).max() < 1e-6:
            return tangent, solution, likelihood
    raise surface.failure()


class _Surface:
    """Where the partial correlations are 0."""

    def __init__(self, hypothesis: Hypothesis) -> None:
        self.hypothesis, self._model = hypothesis, hypothesis.model
        basis = self._model.parameters.space.directions()
        # To move only an outcome's correlations with hazards keeps the matrix possible.
        cost = np.full(len(basis), 1e4)
        cost[hypothesis.positions] = 1
        root = np.linalg.cholesky(basis.T * cost @ basis)
        self._moves = np.linalg.solve(root, basis.T).T

    def failure(self) -> NotIdentifiedError:
        return NotIdentifiedError(
            f"No maximum was found under {self.hypothesis.label}. Free the "
            "correlations that are fixed or tied, or use method='wald'."
        )

    def tangent(self, theta: Array) -> BoundModel:
        rows = self.hypothesis.gradients(theta)
        relations = list(zip(rows, rows @ theta, strict=True))
        parameters = replace(self._model.parameters, relations=relations)
        return replace(self._model, parameters=parameters)

    def climb(self, likelihood: Likelihood, theta: Array) -> Array:
        """Search the tangent plane, and judge each point by its foot on the surface."""
        if (found := self._foot(theta, self._normals(theta))) is None:
            raise self.failure()
        start, normals = found[0], self._normals(found[0])

        def objective(at: Array, order: int) -> Totals:
            if (foot := self._foot(at, normals)) is None:
                return replace(Totals.zeros(len(at), order), value=-np.inf)
            totals, carry = likelihood.totals(foot[0], order), foot[1]
            if order > 1:
                information = carry.T @ totals.information @ carry
                totals = replace(totals, information=information)
            return replace(totals, gradient=totals.gradient @ carry)

        space = self.tangent(start).parameters.space
        top = maximise(objective, start, space, tolerance=1e-10, max_iterations=100)
        return (self._foot(top.theta, normals) or found)[0]

    def _normals(self, theta: Array) -> Array:
        rows = self.hypothesis.gradients(theta)
        return np.asarray(self._moves @ np.linalg.pinv(rows @ self._moves))

    def _foot(self, theta: Array, normals: Array) -> tuple[Array, Array] | None:
        """The point reached along the normals, and its Jacobian in `theta`."""
        for _ in range(50):
            values, jacobian = self.hypothesis.at(theta)
            if not np.isfinite(values.sum() + jacobian.sum()):
                break
            back = normals @ np.linalg.pinv(jacobian @ normals, 1e-9)
            if np.abs(values).max() < 1e-12:
                return theta, np.eye(len(theta)) - back @ jacobian
            step = back @ values
            theta = theta - step / max(1, 2 * np.abs(step).max())
        return None


def distinctness(hypothesis: Hypothesis, null: Maximum) -> float:
    """1 less the highest correlation of a tested score with the others, at the null.

    The scores' products stand for the information, because the full model's curvature
    need not be positive away from its own maximum.
    """
    (model, solution, likelihood), theta = null, null[1].theta
    products = sum(
        (own.scores * model.weights[own.rows]) @ own.scores.T
        for own in likelihood.units(theta)
    )
    values, vectors = np.linalg.eigh(products)
    root = (vectors * np.sqrt(np.maximum(values, 0))).T
    space, free = model.parameters.space, hypothesis.model.parameters.space.directions()
    rows = hypothesis.gradients(theta) @ free
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    others = space.directions(np.eye(len(theta))[:, space.at_limit(solution.theta)])
    tested, sizes, _ = np.linalg.svd(root @ free @ rows.T, full_matrices=False)
    if sizes.min() < 1e-3 * np.sqrt(model.weights.sum()):  # no score to speak of
        return 0.0
    return max(1 - float(np.linalg.norm(tested.T @ orth(root @ others, 1e-6), 2)), 0.0)
