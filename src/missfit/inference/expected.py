"""Expected information: in closed form for a Gaussian chain, or from weighted rows."""

from __future__ import annotations

import numpy as np

from missfit.likelihood import Completions, Likelihood
from missfit.likelihood.factored.factors import Cases
from missfit.likelihood.factored.normal import NormalSystem
from missfit.likelihood.factored.plan import distinct_columns
from missfit.model.bound import BoundModel
from missfit.model.derived import Indicator
from missfit.numerics.arrays import Array, Mask
from missfit.numerics.gaussian import Gaps

_ELEMENTS = 4_000_000  # in the largest array of one batch of patterns


def score_products(likelihood: Likelihood, theta: Array, weights: Array) -> Array:
    r"""$\sum_i w_i s_i s_i'$, with s a row's observed-data score.

    Where the rows and weights are a quadrature rule for all that could be seen, this
    is the expected information of any model.
    """
    total = np.zeros((len(theta), len(theta)))
    for units in likelihood.units(theta):
        scaled = units.scores * np.sqrt(weights[units.rows])
        total += scaled @ scaled.T
    return total


def is_gaussian(model: BoundModel) -> bool:
    """Whether, given the complete predictors, the variables are jointly normal."""
    data = [e for e in model.equations if not e.source.gap]
    names, items = {e.variable for e in data}, model.features.items
    return not model.correlations and all(
        e.is_plain_normal
        and not e.bounds
        and all(
            items[k].plain or names.isdisjoint(items[k].variables | items[k].masked)
            for k in e.features[0]
        )
        and not any(isinstance(name, Indicator) for name in e.source.term_names)
        for e in data
    )


class GaussianChain:
    r"""The chain $u = \Gamma z + Bu + e$, whose gaps depend on z alone.

    With $T = (I - B)^{-1}$, u has mean $Cz = T\Gamma z$ and covariance $\Sigma$. A
    parameter a of equation j has $\partial C = t_j c_a'$ and $\partial\Sigma = t_j v_a'
    + v_a t_j'$. With W the inverse of a pattern's part of $\Sigma$, padded with zeros,
    its n rows and $A = \sum zz'$ give, for b in equation k,

    $$I_{ab} = t_j'Wt_k (c_a'Ac_b + n v_a'Wv_b) + n (t_j'Wv_b)(t_k'Wv_a).$$
    """

    def __init__(self, model: BoundModel, theta: Array) -> None:
        equations = [e for e in model.equations if not e.source.gap]
        self._model, self._size = model, len(theta)
        self._variables = [e.response for e in equations]
        self._system = system = NormalSystem(model, equations, self._variables)
        density, k = system.at(theta), len(equations)
        self._t = np.linalg.inv(density.residuals[:, :k])
        scaled = self._t / density.precisions
        self._covariance = scaled @ self._t.T
        means = -self._t @ density.residuals[:, k:]
        given = means.shape[1]
        # A row for each feature that a slope multiplies, then for each log precision.
        self._c = np.vstack([means, np.eye(given), np.zeros((k, given))])
        self._v = np.vstack([self._covariance, np.zeros((given, k)), -scaled.T / 2])
        self._equation = np.append(system.equation, np.arange(k))
        self._row = np.append(system.feature, k + given + np.arange(k))

    def information(self, rows: Completions) -> Array:
        """Of weighted rows, in which only the gaps of the modelled variables matter."""
        total = np.zeros((self._size, self._size))
        if not len(rows.weights):
            return total
        seen = ~np.isnan(rows.values[self._variables])
        first, pattern = distinct_columns(list(seen))
        features = Cases.whole(self._model, rows.values).features
        z = features[self._system.features[len(seen) :]] * np.sqrt(rows.weights)
        order = np.argsort(pattern, kind="stable")
        blocks = np.split(z[:, order], np.cumsum(np.bincount(pattern))[:-1], axis=1)
        counts = np.bincount(pattern, rows.weights).astype(float)
        own = self._system.parameters
        step = max(_ELEMENTS // len(self._v) ** 2, 1)
        for batch in (slice(k, k + step) for k in range(0, len(first), step)):
            moments = np.array([block @ block.T for block in blocks[batch]])
            total[np.ix_(own, own)] += self._of_patterns(
                seen[:, first[batch]], counts[batch], moments
            )
        return total

    def _of_patterns(self, seen: Mask, counts: Array, moments: Array) -> Array:
        """Shapes (variables, G), (G,) and (G, Z, Z)."""
        spread = Gaps(seen).condition(self._covariance, np.zeros(seen.shape))[1]
        w, n = spread.dense().transpose(2, 0, 1), counts[:, None, None]
        tw = self._t.T @ w
        tt, tv = tw @ self._t, tw @ self._v.T
        within = self._c @ moments @ self._c.T + n * (self._v @ w @ self._v.T)
        equation, row = self._equation, self._row
        total = np.empty((len(row), len(row)))
        for j in range(len(seen)):
            own = equation == j
            block = np.tensordot(within[:, row[own]], tt[:, j], (0, 0))
            block += np.tensordot(n * tv[:, :, row[own]], tv[:, j], (0, 0)).transpose(
                1, 2, 0
            )
            total[own] = block[:, row, equation]
        return total
