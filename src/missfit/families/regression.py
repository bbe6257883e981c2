"""One weighted regression on complete cases, and the fitter for any set of them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from missfit.families.base import Derivatives, Family, Response
from missfit.families.designs import Design
from missfit.numerics.arrays import Array, Index, positions
from missfit.numerics.optimise import Optimum, Space, Totals, maximise


@dataclass(frozen=True)
class Regression:
    family: Family
    response: Response
    designs: Sequence[Design]  # one for each slot
    places: Sequence[slice]  # where each slot's coefficients lie in theta

    @property
    def span(self) -> slice:
        return slice(self.places[0].start, self.places[-1].stop)

    @cached_property
    def positions(self) -> Index:
        """Of its coefficients in theta. For one equation, these are its `span`."""
        return np.unique(positions(self.places))

    def slots(self, theta: Array) -> list[Array]:
        pairs = zip(self.designs, self.places, strict=True)
        return [design.dot(theta[place]) for design, place in pairs]

    def derivatives(self, theta: Array, order: int) -> Derivatives:
        return self.family.derivatives(self.response, self.slots(theta), order)

    def add_gradient(self, total: Array, found: Derivatives, weights: Array) -> None:
        for j, design in enumerate(self.designs):
            total[self.places[j]] += design.pull(weights * found.first[j])

    def add_information(self, total: Array, found: Derivatives, weights: Array) -> None:
        for (j, k), second in found.second.items():
            block = self.designs[j].cross(self.designs[k], weights * second)
            total[self.places[j], self.places[k]] -= block
            if j != k:
                total[self.places[k], self.places[j]] -= block.T
        if found.outer:
            scaled = self.scores([part * np.sqrt(weights) for part in found.outer])
            flat = scaled.reshape(len(scaled), -1)
            total[self.span, self.span] -= flat @ flat.T

    def scores(self, first: Sequence[Array]) -> Array:
        """Each case's gradient, shape (p, K, N), from that for each slot."""
        shape = np.broadcast_shapes((1, 1), *(np.shape(part) for part in first))
        scores = np.zeros((len(self.positions), *shape))
        starts = self.positions.searchsorted([place.start for place in self.places])
        for design, start, part in zip(self.designs, starts, first, strict=True):
            own = design.dense()
            scores[start : start + len(own)] += own * part
        return scores

    def totals(self, theta: Array, weights: Array, order: int) -> Totals:
        found = self.derivatives(theta, order)
        totals = Totals.zeros(len(theta), order)
        if order > 0:
            self.add_gradient(totals.gradient, found, weights)
        if order > 1:
            self.add_information(totals.information, found, weights)
        value = float(found.value @ weights)
        return replace(totals, value=value, complete=totals.information)


def fit_regressions(
    weighted: Sequence[tuple[Regression, Array]],
    start: Array,
    space: Space,
    penalty: Array,
    tolerance: float,
    earlier: tuple[Array, Array | None] | None = None,
) -> Optimum:
    """Maximise the weighted regressions' total, less a ridge centred on `start`.

    `earlier` is another point from which to climb, and the curvature there. Without
    that, the climb ends with the exact information and a last Newton step.
    """

    def objective(theta: Array, order: int) -> Totals:
        pull = penalty * (start - theta)
        ridge = np.diag(penalty) if order > 1 else np.zeros((0, 0))
        totals = Totals(float(pull @ (theta - start)) / 2, pull, ridge, ridge)
        for regression, weights in weighted:
            totals += regression.totals(theta, weights, order)
        return totals

    theta, curvature = earlier or (start, None)
    return maximise(
        objective,
        theta,
        space,
        tolerance=tolerance,
        max_iterations=50,
        curvature=curvature,
        newton=earlier is None,
        finish=earlier is not None and curvature is None,
    )
