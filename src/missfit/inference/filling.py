r"""Estimates from rows whose gaps are filled by their whole distribution.

This is multiple imputation with infinitely many imputations. An estimate solves
$\sum_i E[u_i \mid seen_i; \theta] = 0$, and row i's influence on it is its own term
plus $G I^{-1} s_i$: its score $s_i$ moves $\theta$, and G is the summed covariance of
u with the complete-data score. Each row carries its pattern, so the patterns' shares
are part of the variance.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag

from missfit.inference.fitted import Fitted
from missfit.likelihood import Completions, Fineness
from missfit.likelihood.factored.likelihood import FactoredLikelihood
from missfit.likelihood.factored.plan import distinct_columns
from missfit.model.bound import BoundModel
from missfit.numerics.arrays import Array, Mask


@dataclass(frozen=True)
class Filler:
    """The parameters that fill some rows, and their Jacobian in all the sources'."""

    rows: Mask
    theta: Array
    jacobian: Array


@dataclass(frozen=True)
class Sources:
    """The fits that the fillers come from, stacked, in their free directions."""

    fits: Sequence[Fitted]
    # Whether two fits share rows and equations, so that their errors are correlated.
    overlapping: bool = False

    @property
    def weakest(self) -> Fitted:
        """The fit with the fewest degrees of freedom."""
        return min(self.fits, key=lambda fit: fit.df)

    @cached_property
    def basis(self) -> Array:
        return np.asarray(block_diag(*(fit.curvature.basis for fit in self.fits)))

    @cached_property
    def inverse(self) -> Array:
        inverses = block_diag(*(fit.curvature.inverse for fit in self.fits))
        return np.asarray(self.basis.T @ inverses @ self.basis)

    @cached_property
    def scores(self) -> Array:
        parts = []
        for fit in self.fits:
            basis = fit.curvature.basis
            parts.append(np.zeros((basis.shape[1], len(fit.adding))))
            for units in fit.likelihood.units(fit.theta):
                parts[-1][:, units.rows] = basis.T @ units.scores
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def variance(self, own: Array, gradient: Array) -> Array:
        """Of estimates with each row's `own` effect and this gradient in the fits."""
        judge, carried = self.weakest, gradient @ self.basis
        refits = [fit.refits for fit in self.fits if fit.refits is not None]
        if len(refits) == len(self.fits):
            return refits[0].variance(carried @ self.basis.T, own, refits)
        if judge.robust or self.overlapping:
            return judge.spread(own + carried @ self.inverse @ self.scores)
        # The part that the scores explain takes its variance from the model, as in a
        # fit; so with nothing shifted, these are that fit's standard errors.
        slopes = (self._projection @ own.T)[: len(self.scores)].T
        carried += slopes @ np.linalg.pinv(self.inverse, hermitian=True)
        through = judge.correction * carried @ self.inverse @ carried.T
        return np.asarray(through + judge.direct_variance(own - slopes @ self.scores))

    @cached_property
    def _projection(self) -> Array:
        """Least squares on the scores, and on the terms to which they are unrelated."""
        model = self.weakest.model
        given = model.observed_features[model.given_features]
        design = np.concatenate([self.scores, given])
        weighted = design * model.weights
        return np.asarray(
            np.linalg.pinv(weighted @ design.T, 1e-12, hermitian=True) @ weighted
        )


@dataclass(frozen=True)
class Filling:
    """How to fill every row of `model`."""

    model: BoundModel
    sources: Sources
    fillers: Sequence[Filler]

    @staticmethod
    def of(fitted: Fitted) -> Filling:
        everyone = np.ones(len(fitted.adding), dtype=bool)
        filler = Filler(everyone, fitted.theta, np.eye(len(fitted.theta)))
        return Filling(fitted.model, Sources([fitted]), [filler])

    def mapped(self, rows: Mask, matrix: Array, move: Array) -> Filling:
        """With an affine map applied to the parameters that fill some rows."""
        fillers = []
        for f in self.fillers:
            moved = Filler(f.rows & rows, matrix @ f.theta + move, matrix @ f.jacobian)
            fillers += [moved, replace(f, rows=f.rows & ~rows)]
        return replace(self, fillers=[f for f in fillers if f.rows.any()])


class Filled:
    """`values` (variables, M) are completions of `variables`, with their `weights`.

    A value that is not applicable stays blank.
    """

    def __init__(
        self,
        filling: Filling,
        variables: Collection[int],
        fineness: Fineness = Fineness.QUINTIC,
    ) -> None:
        self._filling, model = filling, filling.model
        wanted = np.zeros(model.values.shape, dtype=bool)
        for k in variables:
            own = model.equation_of[k].outcomes if k in model.equation_of else [k]
            wanted[k] = np.isnan(model.values[own]).any(axis=0) & model.applies(k)
        whole = np.flatnonzero(~wanted.any(axis=0))
        self._unit = np.empty(len(model.weights), dtype=np.intp)
        self._unit[whole] = np.arange(count := len(whole))
        parts = [Completions(model.values[:, whole], np.ones(count), np.arange(count))]
        self._spans: list[tuple[Filler, slice]] = []
        # Rows that differ only in what is not applicable must not be merged.
        nothing = np.zeros(len(model.weights), dtype=bool)
        _, kinds = distinct_columns([nothing, *model.inapplicable.values()])
        for filler in filling.fillers:
            lacking = filler.rows & wanted.any(axis=0)
            for kind in np.unique(kinds[lacking]):
                rows = np.flatnonzero(lacking & (kinds == kind))
                keep = np.flatnonzero(wanted[:, rows].any(axis=1)).tolist()
                some = Completions(model.values[:, rows], np.ones(len(rows)))
                likelihood = FactoredLikelihood(model, some, keep=keep)
                likelihood.adapt(filler.theta, 1)
                found = likelihood.spread(filler.theta, keep, fineness)
                start = sum(len(part.weights) for part in parts)
                self._spans.append((filler, slice(start, start + len(found.weights))))
                parts.append(
                    Completions(found.values, found.weights, found.units + count)
                )
                self._unit[rows] = count + likelihood.unit_of_row
                count += int(likelihood.unit_of_row.max()) + 1
        joined = Completions.joined(parts)
        self.values = joined.values
        self._shares, self._owner = joined.weights, joined.units
        self.weights = (
            np.bincount(self._unit, model.weights)[self._owner] * self._shares
        )

    def effects(self, influences: Array) -> tuple[Array, Array]:
        """From each completion's effect on some estimates (Q, M): each row's, and G."""
        means = self._by_unit(influences)
        return means[:, self._unit], self._through_parameters(influences, means)

    def by_row(self, quantities: Array) -> Array:
        """From each completion's (Q, M), each row's mean."""
        return self._by_unit(quantities)[:, self._unit]

    def _by_unit(self, quantities: Array) -> Array:
        sums = [np.bincount(self._owner, u * self._shares) for u in quantities]
        return np.array(sums, dtype=float)

    def _through_parameters(self, influences: Array, means: Array) -> Array:
        """G: how the sum of expected influences moves with the sources' parameters."""
        total = np.zeros((len(influences), len(self._filling.sources.basis)))
        for filler, span in self._spans:
            centred = influences[:, span] - means[:, self._owner[span]]
            centred *= self.weights[span]
            completions = Completions(self.values[:, span], np.ones(centred.shape[1]))
            likelihood = FactoredLikelihood(self._filling.model, completions)
            likelihood.adapt(filler.theta, 0)
            for units in likelihood.units(filler.theta):
                total += centred[:, units.rows] @ units.scores.T @ filler.jacobian
        return total
