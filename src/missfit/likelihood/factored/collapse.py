"""Equations that see the inner variables only through their linear predictors.

The inner variables are split into a few independent standard normals t, which
determine those predictors, and a remainder, which stays normal. Only t needs nodes.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from missfit.families.base import Derivatives
from missfit.families.designs import Design, Moving
from missfit.families.regression import Regression
from missfit.numerics.arrays import Array, Index
from missfit.numerics.gaussian import LOG_2PI, Spread, cholesky, solve, solve_upper
from missfit.numerics.rules import standard_rule

_MAX_STEPS = 40


@dataclass(frozen=True)
class Loading:
    """Some features of a slot, each one inner variable times the same multiplier."""

    features: Index
    variables: Index
    multiplier: Array | float


@dataclass(frozen=True)
class Dependent:
    """A regression whose designs hold the inner variables at 0, and how they move."""

    regression: Regression
    loadings: dict[int, Sequence[Loading]]  # by slot

    def each(self) -> Iterator[tuple[int, Loading, Index]]:
        """Every slot and loading, with the places in theta of its coefficients."""
        for slot, loadings in self.loadings.items():
            for loading in loadings:
                yield (
                    slot,
                    loading,
                    self.regression.places[slot].start + loading.features,
                )

    def predictors(self, theta: Array, shape: tuple[int, ...]) -> Iterable[Array]:
        """Each moving slot's gradient in the inner variables, shape (J, N)."""
        gradients = {slot: np.zeros(shape) for slot in self.loadings}
        for slot, loading, places in self.each():
            gradients[slot][loading.variables] += (
                theta[places, None] * loading.multiplier
            )
        return gradients.values()

    def along(self, mean: Array, directions: Sequence[Array]) -> Regression:
        """The regression at the inner variables' mean, with slopes in each t."""
        designs = list(self.regression.designs)
        made: dict[int, Design] = {}  # a multinomial's slots share one design
        for slot, loadings in self.loadings.items():
            if id(designs[slot]) not in made:
                matrix = designs[slot].parts()[0][0]
                parts = [matrix.copy(), *(np.zeros_like(matrix) for _ in directions)]
                for part, vector in zip(parts, (mean, *directions), strict=True):
                    for one in loadings:
                        part[one.features] += vector[one.variables] * one.multiplier
                made[id(designs[slot])] = Moving(parts[0], parts[1:], np.empty(0))
            designs[slot] = made[id(designs[slot])]
        return replace(self.regression, designs=designs)

    def add_information(
        self, total: Array, found: Derivatives, weights: Array, spread: Spread
    ) -> None:
        """What the remainder's variance adds to the complete-data information."""
        for j, left, rows in self.each():
            for k, right, columns in self.each():
                curve = (weights * found.pair(j, k)).sum(axis=0)
                summed = spread.total(curve * left.multiplier * right.multiplier)
                total[np.ix_(rows, columns)] -= summed[left.variables][
                    :, right.variables
                ]


def at_nodes(regression: Regression, nodes: Array) -> Regression:
    designs = [
        replace(design, nodes=nodes) if isinstance(design, Moving) else design
        for design in regression.designs
    ]
    return replace(regression, designs=designs)


def independent_directions(spread: Spread, gradients: Iterable[Array]) -> list[Array]:
    """Each t's effect on the inner variables, by Gram-Schmidt in their covariance."""
    directions: list[Array] = []
    for gradient in gradients:
        direction = spread.times(gradient)
        whole = variance = _dot(direction, gradient)
        for earlier in directions:
            direction -= earlier * _dot(earlier, gradient)
            variance = _dot(direction, gradient)
        direction /= np.sqrt(np.where(variance > 1e-12 * whole, variance, np.inf))
        directions.append(direction)
    return directions


def leading(directions: list[Array], count: int) -> list[Array]:
    """The first `count` that are not zero, completion by completion."""
    if len(directions) <= count:
        return directions
    stacked = np.array(directions)
    order = np.argsort(~stacked.any(axis=1), axis=0, kind="stable")[:count]
    return list(np.take_along_axis(stacked, order[:, None], axis=0))


def lay_nodes(
    regressions: Sequence[Regression], theta: Array, start: Array, rung: int
) -> tuple[Array, Array, Array]:
    """The mode of t, nodes (D, K, N) there, and log weights with its prior."""
    (mode, root), shape = _mode(regressions, theta, start), start.shape
    standard, log_weights = standard_rule(shape[0], rung)
    nodes = solve_upper(root, standard[:, :, None])
    nodes += mode[:, None]
    constant = np.log(np.diagonal(root)).sum(axis=1) + shape[0] * LOG_2PI / 2
    return (
        mode,
        nodes,
        (log_weights[:, None] - constant) - np.einsum("dkn,dkn->kn", nodes, nodes) / 2,
    )


def _mode(
    regressions: Sequence[Regression], theta: Array, t: Array
) -> tuple[Array, Array]:
    """Damped Newton steps from `t`; also the Cholesky factor of the curvature."""
    terms, shape = [], t.shape
    for regression in regressions:
        slots: list[Array] = []
        slopes = {}
        for j, design in enumerate(regression.designs):
            coefficients = theta[regression.places[j]]
            if isinstance(design, Moving):
                slopes[j] = np.array([coefficients @ slope for slope in design.slopes])
                slots.append(coefficients @ design.base)
            else:
                slots.append(design.dot(coefficients))
        family = regression.family
        terms.append((family, family.roughly(regression.response), slots, slopes))

    def look(t: Array) -> tuple[Array, Array, Array]:
        value, gradient = -_dot(t, t) / 2, -t
        curvature = np.repeat(np.eye(shape[0])[..., None], shape[1], axis=2)
        for family, response, slots, slopes in terms:
            eta = [
                s + _dot(slopes[j], t) if j in slopes else s
                for j, s in enumerate(slots)
            ]
            found = family.derivatives(response, eta, 2)
            value += found.value
            for j, slope in slopes.items():
                gradient += found.first[j] * slope
            for (j, k), second in found.second.items():
                if j in slopes and k in slopes:
                    block = second * slopes[j][:, None] * slopes[k]
                    curvature -= block if j == k else block + block.swapaxes(0, 1)
            if found.outer:
                mixed = sum(found.outer[j] * slope for j, slope in slopes.items())
                curvature -= np.expand_dims(mixed, 1) * mixed
        # Never wider than the prior, where the density is not log-concave.
        return value, gradient, cholesky(curvature, 1.0)

    damping = np.ones(shape[1])
    value, gradient, root = look(t)
    for _ in range(_MAX_STEPS):
        step = np.nan_to_num(damping * solve(root, gradient), posinf=0, neginf=0)
        if not (_dot(step, gradient) > 0.1).any():
            return t + step, root
        trial = look(t + step)
        better = trial[0] >= value
        t = np.where(better, t + step, t)
        value, gradient, root = (
            np.where(better, new, old)
            for new, old in zip(trial, (value, gradient, root), strict=True)
        )
        damping = np.where(better, np.minimum(2 * damping, 1), damping / 4)
    return t, root


def _dot(left: Array, right: Array) -> Array:
    return np.asarray(np.einsum("jn,jn->n", left, right))
