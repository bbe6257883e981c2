"""The expected response of an equation, given whatever each row shows."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from missfit.families import Normal
from missfit.inference.fitted import Fitted
from missfit.likelihood import Completions
from missfit.likelihood.factored.likelihood import FactoredLikelihood
from missfit.likelihood.factored.plan import Probe
from missfit.likelihood.factored.posterior import Posterior
from missfit.model.bound import BoundEquation, BoundModel
from missfit.model.rowless import RowlessModel
from missfit.numerics.arrays import Array, Index

# From an equation's slots and cut points to Q quantities, such as its mean.
Measure = Callable[[Sequence[Array], Array], list[Array]]

_STEP = 1e-5


def limits_for(
    model: BoundModel, equation: BoundEquation
) -> dict[int, tuple[float, float]]:
    """The observed range of each predictor whose tail could make the mean infinite.

    Under a log link, that is one whose terms grow faster than its logarithm, unless it
    is normal and they are linear.
    """
    if equation.family.mean_range != (0, np.inf):
        return {}
    if isinstance(model, RowlessModel):
        return dict(model.outline.limits)
    limits: dict[int, tuple[float, float]] = {}
    for item in (model.features.items[k] for k in equation.features[0]):
        for factor, _ in item.parts:
            if factor.codes is not None or not factor.expression.grows:
                continue
            for k in (model.position[name] for name in factor.expression.names):
                own, column = model.equation_of.get(k), model.columns[k]
                if own is None or own.family.mean_range[1] < np.inf:
                    continue
                if column.name in item.curved or not isinstance(own.family, Normal):
                    limits[k] = column.observed.min(), column.observed.max()
    return limits


@dataclass(frozen=True)
class _Part:
    units: Index
    posterior: Posterior
    at_nodes: Array  # (Q, K, N)
    values: Array  # (Q, units)


class Expectation:
    """`values` (Q, rows) holds the mean, or each category's probability, row by row.

    Its gradient is the expected gradient of the mean, plus the mean's covariance with
    the complete-data score, since the parameters also decide what the gaps may hold.
    """

    def __init__(
        self,
        fitted: Fitted,
        rows: Array,
        probe: Probe,
        measure: Measure | None = None,
    ) -> None:
        model, theta, solution = fitted.model, fitted.theta, fitted.solution
        self._theta, self._equation = theta, probe.equation
        self._measure = measure or self._mean
        completions = Completions(rows, np.ones(rows.shape[1]))
        probe = replace(probe, limits=limits_for(model, probe.equation))
        self._likelihood = FactoredLikelihood(model, completions, probe=probe)
        self._likelihood.adapt(theta, 1 if solution.sampled else max(solution.level, 1))
        self._unit = self._likelihood.unit_of_row
        self.values = self._by_row(
            [(part.units, part.values) for part in self._parts()]
        )

    def gradient(self, weights: Array) -> Array:
        """Of the sum over rows, shape (Q, P); `weights` is (rows,) or (Q, rows)."""
        weights = np.broadcast_to(weights, self.values.shape)
        merged = np.array([np.bincount(self._unit, own) for own in weights])
        total = np.zeros((len(weights), len(self._theta)))
        for part in self._parts():
            for q, gradients in enumerate(self._gradients(part)):
                total[q] += gradients @ merged[q, part.units]
        return total

    def errors(self, covariance: Array) -> Array:
        """Each value's standard error, given the parameters' covariance."""
        variances = [
            (
                part.units,
                np.array([(covariance @ g * g).sum(0) for g in self._gradients(part)]),
            )
            for part in self._parts()
        ]
        return np.sqrt(np.maximum(self._by_row(variances), 0))

    def _by_row(self, parts: Sequence[tuple[Index, Array]]) -> Array:
        units = np.concatenate([units for units, _ in parts])
        values = np.concatenate([values for _, values in parts], axis=1)
        return values[:, np.argsort(units)[self._unit]]

    def _mean(self, eta: Sequence[Array], cuts: Array) -> list[Array]:
        equation = self._equation
        return [
            equation.centre + equation.scale * m
            for m in equation.family.mean(eta, cuts)
        ]

    def _measured(
        self, posterior: Posterior, eta: Sequence[Array], cuts: Array
    ) -> Array:
        # A node that cannot occur may leave a term undefined.
        possible, cuts = posterior.shares > 0, cuts[posterior.block.cut_index]
        return np.array([np.where(possible, m, 0) for m in self._measure(eta, cuts)])

    def _parts(self) -> Iterator[_Part]:
        cuts = self._theta[self._equation.cuts]
        for units, posterior in self._likelihood.posteriors(self._theta):
            at_nodes = self._measured(
                posterior, posterior.probed().slots(self._theta), cuts
            )
            values = posterior.per_row((at_nodes * posterior.shares).sum(axis=1))
            yield _Part(units, posterior, at_nodes, values)

    def _gradients(self, part: _Part) -> Iterator[Array]:
        """For each quantity, shape (P, units)."""
        posterior, place = part.posterior, self._equation.cuts
        regression, shares = posterior.probed(), posterior.shares
        eta, cuts = regression.slots(self._theta), self._theta[place]

        def slope(k: int) -> Array:
            ends = []
            for step in (_STEP, -_STEP):
                moved = [slot + step * (j == k) for j, slot in enumerate(eta)]
                own = cuts + step * (np.arange(len(cuts)) == k - len(eta))
                ends.append(self._measured(posterior, moved, own))
            return np.asarray((ends[0] - ends[1]) * shares / (2 * _STEP))

        slopes = np.array([slope(k) for k in range(len(eta) + len(cuts))])
        lengths = np.diff(posterior.block.starts, append=shares.shape[1])
        for q, (at_nodes, values) in enumerate(
            zip(part.at_nodes, part.values, strict=True)
        ):
            gradients = posterior.scores(
                shares * (at_nodes - np.repeat(values, lengths))
            )
            by_slot = np.nan_to_num(regression.scores(list(slopes[: len(eta), q])))
            gradients[regression.span] += posterior.per_row(by_slot.sum(axis=1))
            gradients[place] += posterior.per_row(slopes[len(eta) :, q].sum(axis=1))
            yield gradients
