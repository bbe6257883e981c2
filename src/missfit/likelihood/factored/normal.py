r"""The equations that are jointly normal, integrated in closed form.

With z the features of those equations, the inner variables first, their residuals are
Az and their log density is $\sum_e (\log\tau_e - \log 2\pi - \tau_e (Az)_e^2)/2$.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from missfit.model.bound import BoundEquation, BoundModel
from missfit.numerics.arrays import Array, Index
from missfit.numerics.gaussian import LOG_2PI, Gaps, Spread


class NormalSystem:
    """Where each parameter of the jointly normal equations acts."""

    def __init__(
        self,
        model: BoundModel,
        equations: Sequence[BoundEquation],
        inner: Sequence[int],
    ) -> None:
        listed = [model.equation_of[variable].response_feature for variable in inner]
        listed += [e.response_feature for e in equations]
        listed += [k for e in equations for k in e.features[0].tolist()]
        position = {feature: k for k, feature in enumerate(dict.fromkeys(listed))}
        self.features = np.array(list(position), dtype=np.intp)
        self.inner = len(inner)
        self.responses = np.array([position[e.response_feature] for e in equations])
        # Each coefficient's equation, feature, and place in theta.
        self.equation, self.feature, self.slopes = np.array(
            [
                (row, position[feature], place)
                for row, e in enumerate(equations)
                for place, feature in enumerate(e.features[0].tolist(), e.span.start)
            ]
        ).T
        self.precisions = np.array([e.places[1].start for e in equations])
        self.parameters: Index = np.concatenate([self.slopes, self.precisions])

    def at(self, theta: Array) -> NormalDensity:
        residuals = np.zeros((len(self.responses), len(self.features)))
        residuals[np.arange(len(self.responses)), self.responses] = 1
        np.subtract.at(residuals, (self.equation, self.feature), theta[self.slopes])
        log_precisions = theta[self.precisions]
        constant = float((log_precisions - LOG_2PI).sum() / 2)
        return NormalDensity(self, residuals, np.exp(log_precisions), constant)


@dataclass(frozen=True)
class NormalDensity:
    system: NormalSystem
    residuals: Array  # A
    precisions: Array  # tau
    constant: float

    def integrate(
        self, features: Array, gaps: Gaps | None
    ) -> tuple[Array, Array, Array | None, Spread | None]:
        """Integrate over the inner variables, which are 0 in `features`.

        Returns the log of the integral, the features' conditional means, and the inner
        variables' conditional means and covariance.
        """
        scaled = self.residuals * np.sqrt(self.precisions)[:, None]
        value, mean, spread = np.full(features.shape[1], self.constant), None, None
        if gaps is not None:
            size = self.system.inner
            precision = scaled[:, :size].T @ scaled
            mean, spread, log_determinant = gaps.condition(
                precision[:, :size].copy(), -precision @ features
            )
            features = features.copy()
            features[:size] += mean
            value += (log_determinant + gaps.counts * LOG_2PI) / 2
        residuals = scaled @ features
        value -= np.einsum("en,en->n", residuals, residuals) / 2
        return value, features, mean, spread

    def add_gradient(self, total: Array, products: Array, weight: float) -> None:
        """`products` is the weighted sum of E[zz'], and `weight` that of 1."""
        system = self.system
        cross = self.precisions[:, None] * (self.residuals @ products)
        total[system.slopes] += cross[system.equation, system.feature]
        total[system.precisions] += (weight - (cross * self.residuals).sum(axis=1)) / 2

    def add_information(self, total: Array, products: Array) -> None:
        system = self.system
        equation, feature = system.equation, system.feature
        cross = self.precisions[:, None] * (self.residuals @ products)
        same = (equation[:, None] == equation) * self.precisions[equation]
        total[np.ix_(system.slopes, system.slopes)] += (
            same * products[feature][:, feature]
        )
        total[system.slopes, system.precisions[equation]] -= cross[equation, feature]
        total[system.precisions[equation], system.slopes] -= cross[equation, feature]
        squares = (cross * self.residuals).sum(axis=1)
        total[system.precisions, system.precisions] += squares / 2

    def scores(self, features: Array, spread: Spread | None) -> Array:
        """The expected complete-data scores, (P, K, N), from features (Z, K, N)."""
        system = self.system
        count = len(system.slopes)
        residuals = np.tensordot(self.residuals, features, 1)
        pulls = residuals * self.precisions[:, None, None]
        scores = np.empty((len(system.parameters), *features.shape[1:]))
        for k, (e, a) in enumerate(zip(system.equation, system.feature, strict=True)):
            np.multiply(pulls[e], features[a], out=scores[k])
        scores[count:] = 0.5 - 0.5 * pulls * residuals
        if spread is not None:
            inner = self.residuals[:, : system.inner]
            cross = np.tensordot(inner * self.precisions[:, None], spread.dense(), 1)
            for k in np.flatnonzero(system.feature < system.inner).tolist():
                scores[k] += cross[system.equation[k], system.feature[k]]
            scores[count:] -= 0.5 * np.einsum("ej,ejn->en", inner, cross)[:, None]
        return scores

    def score_slopes(self) -> Array:
        """B, such that the gradient of score p in the inner variables is B[p] @ z."""
        system = self.system
        count, size = len(system.slopes), system.inner
        pulls = self.precisions[:, None] * self.residuals
        slopes = np.zeros((len(system.parameters), size, len(system.features)))
        slopes[np.arange(count), :, system.feature] = pulls[system.equation, :size]
        own = np.flatnonzero(system.feature < size)
        slopes[own, system.feature[own]] += pulls[system.equation[own]]
        slopes[count:] = -pulls[:, :size, None] * self.residuals[:, None]
        return slopes
