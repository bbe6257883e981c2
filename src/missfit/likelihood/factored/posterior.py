"""One block at one theta: its likelihood, and what is missing given what is seen.

The score is the posterior mean of the complete-data score, and the information is
the complete-data information less the posterior variance of that score (Louis 1982).
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property

import numpy as np

from missfit.families.designs import Dense, Design, Moving
from missfit.families.regression import Regression
from missfit.likelihood.factored.block import Block
from missfit.likelihood.factored.collapse import (
    at_nodes,
    independent_directions,
    lay_nodes,
    leading,
)
from missfit.numerics.arrays import Array, Index
from missfit.numerics.gaussian import Spread
from missfit.numerics.optimise import Totals
from missfit.numerics.rules import log_sum, log_sum_runs


class Posterior:
    """Arrays are (N,) over the block's completions, or (K, N) over the nodes of t too.

    Parameters
    ----------
    order
        The highest derivative that will be asked for.
    rung
        Which of the standard rules integrates over t.
    start
        Where to begin looking for the mode of t; by default at 0.
    """

    def __init__(
        self,
        block: Block,
        theta: Array,
        order: int,
        rung: int,
        start: Array | None = None,
    ) -> None:
        self.block, self._theta, self._order = block, theta, order
        self.log_terms = block.log_weight.copy()
        self._static = [r.derivatives(theta, order) for r, _ in block.static]
        for (_, where), found in zip(block.static, self._static, strict=True):
            self.log_terms[where] += found.value

        system = block.rows.roles.normal
        self._normal = system.at(theta) if system else None
        self.mean = self._spread = None
        if self._normal and block.normal_features is not None:
            value, self._features, self.mean, self._spread = self._normal.integrate(
                block.normal_features, block.gaps
            )
            self.log_terms += value

        self.directions: list[Array] = []
        self.nodes: Array = np.empty((0, 1, len(block.nodes)))
        self._node_shares: Array = np.ones((1, len(block.nodes)))
        self._moving: list[Regression] = []
        self.mode = start
        if self._spread is not None and block.kind.dimension:
            self._collapse(self._spread, rung)
        # A far node can round onto a bound, where the density is undefined or infinite.
        self.log_terms[~np.isfinite(self.log_terms)] = -np.inf

    def _collapse(self, spread: Spread, rung: int) -> None:
        block, theta, gaps = self.block, self._theta, spread.gaps
        gradients: Iterable[Array] = map(gaps.unit_vectors, range(block.kind.dimension))
        if not block.kind.exhausted:
            dependents = [*block.moving, *filter(None, [block.probe])]
            gradients = (g for d in dependents for g in d.predictors(theta, gaps.shape))
        directions = independent_directions(spread, gradients)
        self.directions = leading(directions, block.kind.dimension)
        moving = [d.along(self._inner_mean, self.directions) for d in block.moving]
        shape = len(self.directions), len(block.nodes)
        start = np.zeros(shape) if self.mode is None else self.mode
        self.mode, self.nodes, log_terms = lay_nodes(moving, theta, start, rung)
        self._moving = [at_nodes(regression, self.nodes) for regression in moving]
        self._found = [r.derivatives(theta, self._order) for r in self._moving]
        for found in self._found:
            log_terms += found.value
        value, self._node_shares = log_sum(log_terms)
        self.log_terms += value

    @property
    def _inner_mean(self) -> Array:
        return np.empty(0) if self.mean is None else self.mean

    @cached_property
    def remainder(self) -> Spread | None:
        """The inner variables' covariance once t is known."""
        if self._spread is None or self.block.kind.exhausted:
            return None
        return (
            self._spread.without(self.directions) if self.directions else self._spread
        )

    @cached_property
    def _by_row(self) -> tuple[Array, Array]:
        if not self.block.kind.has_outer:
            return self.log_terms, self._node_shares
        values, shares = log_sum_runs(self.log_terms, self.block.starts)
        return values, shares * self._node_shares

    @property
    def row_values(self) -> Array:
        """Each row's log-likelihood, for the equations that the block holds."""
        return self._by_row[0]

    @property
    def shares(self) -> Array:
        """Posterior probabilities, (K, N), which add to 1 within each row."""
        return self._by_row[1]

    def probed(self) -> Regression:
        """The probe's equation, with its designs at every node."""
        assert self.block.probe is not None
        along = self.block.probe.along(self._inner_mean, self.directions)
        return at_nodes(along, self.nodes)

    def totals(self) -> Totals:
        block = self.block
        totals = Totals.zeros(len(self._theta), self._order)
        value = float(self.row_values @ block.row_weights[block.starts])
        if self._order == 0 or not np.isfinite(value):
            return replace(totals, value=value)
        weights = self.shares * block.row_weights
        per_node = weights.sum(axis=0)
        terms = [
            (regression, found, per_node[where])
            for (regression, where), found in zip(
                block.static, self._static, strict=True
            )
        ]
        terms += [(r, self._found[k], weights) for k, r in enumerate(self._moving)]
        for regression, found, own in terms:
            regression.add_gradient(totals.gradient, found, own)
            if self._order > 1:
                regression.add_information(totals.complete, found, own)
        if self._normal:
            products = self._design.cross(self._design, weights)
            if self.remainder:
                size = self._normal.system.inner
                products[:size, :size] += self.remainder.total(per_node)
            self._normal.add_gradient(totals.gradient, products, per_node.sum())
            if self._order > 1:
                self._normal.add_information(totals.complete, products)
        if self._order > 1:
            if self.remainder:
                for k, dependent in enumerate(block.moving):
                    dependent.add_information(
                        totals.complete, self._found[k], weights, self.remainder
                    )
                self._subtract_within(totals.information, weights, self.remainder)
            self._subtract_between(totals.information, weights)
            totals.information[:] += totals.complete
        return replace(totals, value=value)

    def scores(self, weights: Array) -> Array:
        """Each row's sum of weights (K, N) times the complete-data score, (P, rows)."""
        per_node = weights.sum(axis=0)
        summed = np.zeros((len(self._theta), len(self.block.starts)))
        moving = np.einsum("pkn,kn->pn", self._moving_scores, weights)
        summed[self._moving_parameters] = self.per_row(moving)
        summed[self._static_parameters] = self.per_row(self._static_scores() * per_node)
        return summed

    def per_row(self, values: Array) -> Array:
        """Sums over each row's completions, which are the last axis."""
        if not self.block.kind.has_outer:
            return values
        return np.add.reduceat(values, self.block.starts, axis=-1)

    @cached_property
    def _design(self) -> Design:
        """The normal equations' features, given t."""
        if not self.directions:
            return Dense(self._features)
        slopes = np.zeros((len(self.directions), *self._features.shape))
        slopes[:, : len(self.directions[0])] = self.directions
        return Moving(self._features, list(slopes), self.nodes)

    @cached_property
    def _dense_features(self) -> Array:
        return self._design.dense()

    @cached_property
    def _moving_parameters(self) -> Index:
        normal = (
            self._normal.system.parameters if self._normal else np.empty(0, np.intp)
        )
        return np.concatenate([normal, _parameters(self._moving)])

    @cached_property
    def _static_parameters(self) -> Index:
        return _parameters(regression for regression, _ in self.block.static)

    @cached_property
    def _moving_scores(self) -> Array:
        """The expected scores, given t, of the normal and the moving equations."""
        parts = [r.scores(self._found[k].first) for k, r in enumerate(self._moving)]
        if self._normal:
            parts.insert(0, self._normal.scores(self._dense_features, self.remainder))
        if len(parts) == 1:
            return parts[0]
        return np.concatenate([np.empty((0, *self._node_shares.shape)), *parts])

    def _static_scores(self) -> Array:
        scores = np.zeros((len(self._static_parameters), len(self.block.nodes)))
        start = 0
        for (regression, where), found in zip(
            self.block.static, self._static, strict=True
        ):
            own = regression.scores(found.first)[:, 0]
            scores[start : start + len(own), where] = own
            start += len(own)
        return scores

    def _subtract_within(self, total: Array, weights: Array, remainder: Spread) -> None:
        """The variance of the score that comes from the normal remainder."""
        assert self._normal is not None
        normal = self._normal.score_slopes()
        loadings = [
            (self._found[k].first[slot] * loading.multiplier, loading, places)
            for k, dependent in enumerate(self.block.moving)
            for slot, loading, places in dependent.each()
        ]
        count, size, length = normal.shape
        slopes = np.zeros((len(self._moving_parameters), size, length + len(loadings)))
        slopes[:count, :, :length] = normal
        local = np.zeros(len(total), dtype=np.intp)
        local[self._moving_parameters] = np.arange(len(slopes))
        means = self._dense_features
        for k, (_, loading, places) in enumerate(loadings):
            slopes[local[places], loading.variables, length + k] = 1
        if loadings:
            means = np.concatenate([means, [first for first, _, _ in loadings]])
        own = np.ix_(self._moving_parameters, self._moving_parameters)
        total[own] -= remainder.quadratic_covariance(slopes, means, weights)

    def _subtract_between(self, total: Array, weights: Array) -> None:
        """The score's variance from node to node: over t, then over completions."""
        block = self.block
        if not (self.directions or block.kind.has_outer):
            return
        scores, per_node = self._moving_scores, weights.sum(axis=0)
        means = scores[:, 0]
        if self.directions:
            means = np.einsum("pkn,kn->pn", scores, self._node_shares)
            own = np.ix_(self._moving_parameters, self._moving_parameters)
            total[own] -= _squares(scores, weights) - _squares(means, per_node)
        if block.kind.has_outer:
            roots = np.sqrt(per_node)
            scaled = np.concatenate([means, self._static_scores()])
            scaled *= roots
            products = scaled @ scaled.T
            scaled *= roots
            by_row = _squares(self.per_row(scaled), 1 / block.row_weights[block.starts])
            both = np.concatenate([self._moving_parameters, self._static_parameters])
            total[np.ix_(both, both)] -= products - by_row


def _parameters(regressions: Iterable[Regression]) -> Index:
    return np.concatenate([np.empty(0, np.intp), *(r.positions for r in regressions)])


def _squares(values: Array, weights: Array) -> Array:
    scaled = (values * np.sqrt(weights)).reshape(len(values), -1)
    return np.asarray(scaled @ scaled.T)
