"""The density of some standard normals times the probability of the others' limits.

Given the values z, the others have a rectangle of their own. With W the precision of
z padded with zeros, and M the map from all variables to the others' residuals, a
change dR of the correlations moves its covariance by M dR M', and its limits by
-M dR Wz.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

import numpy as np

from missfit.numerics.arrays import Array, Index
from missfit.numerics.rectangles.box import (
    EXACT_DIMENSIONS,
    Box,
    Conditional,
    Expansion,
    pairs,
    times,
)
from missfit.numerics.rectangles.faces import exact_expansion
from missfit.numerics.rectangles.sequential import Points, sampled_expansion


class Joint:
    """Variables seen exactly, followed by those seen within limits.

    The coordinates are a shift of each variable (of z, or of both limits), the
    correlations in the order of `pairs(size, 1)`, and the upper and lower limits of
    the variables that have two `ends`.
    """

    def __init__(self, correlation: Array, ends: Sequence[int], order: int) -> None:
        self.ends, self.order, self.size = ends, order, len(correlation)
        self.exact = exact = self.size - len(ends)
        self.given = Conditional.given(correlation, range(exact))
        self.precision = np.zeros_like(correlation)
        self.precision[:exact, :exact] = self.given.precision
        self.couples = slice(self.size, self.size * (self.size + 1) // 2)
        if ends and order > 0:
            residual = np.hstack([-self.given.slopes, np.eye(len(ends))]).T
            (i, j), count = pairs(len(ends), 0), sum(ends)
            half = residual[:, None, i] * residual[:, j]
            self.spreads = half + half.swapaxes(0, 1) * (i != j)
            cuts = np.eye(count)[np.repeat(ends, ends) == 2]
            # The part of the chain rule that is the same for all rows.
            self.jacobian = np.zeros((self.couples.stop + len(cuts), count + len(i)))
            self.jacobian[: self.size, :count] = np.repeat(residual, ends, axis=1)
            self.jacobian[self.couples, count:] = self.spreads[pairs(self.size, 1)]
            self.jacobian[self.couples.stop :, :count] = cuts

    def expansion(
        self, z: Array, lower: Array, upper: Array, points: Points
    ) -> Expansion:
        size, exact, count = self.size, self.exact, z.shape[1]
        pull = times(self.precision[:, :exact], z)
        value = self.given.log_peak - np.einsum("an,an->n", z, pull[:exact]) / 2
        if self.ends:
            inner = self._rectangle(z, lower, upper, points)
            value += inner.value
        if self.order == 0:
            return Expansion(value)
        a, b = pairs(size, 1)
        if self.ends:
            gradient = self._carry(inner.gradient, pull)
        else:
            gradient = np.zeros((self.couples.stop, count))
        if exact:
            gradient[:exact] -= pull[:exact]
            gradient[self.couples] += pull[a] * pull[b] - self.precision[a, b, None]
        if self.order == 1:
            return Expansion(value, gradient)
        if self.ends:
            half = self._carry(inner.hessian, pull)
            hessian = self._carry(half.swapaxes(0, 1), pull)
        else:
            hessian = np.zeros((len(gradient), *gradient.shape))
        if exact:
            # Each variable's entry on the diagonal of the correlations' gradient.
            own = -pull * (pull + 2 * gradient[:size])
            own -= self.precision.diagonal()[:, None]
            if self.ends:
                diagonal = np.einsum("aaq->aq", self.spreads)
                own += times(diagonal, inner.gradient[sum(self.ends) :])
            self._add_curvature(hessian, gradient, own)
        return Expansion(value, gradient, hessian)

    def _rectangle(
        self, z: Array, lower: Array, upper: Array, points: Points
    ) -> Expansion:
        if self.exact:
            mean = times(self.given.slopes, z)
            lower, upper = lower - mean, upper - mean
        box = Box(lower, upper, self.given.covariance)
        if len(box) <= EXACT_DIMENSIONS:
            return exact_expansion(box, self.ends, self.order)
        return sampled_expansion(box, self.ends, points, self.order)

    def _carry(self, slopes: Array, pull: Array) -> Array:
        """The chain rule from the rectangle's coordinates, for shape (..., q, n)."""
        carried: Array = self.jacobian @ slopes
        shifts, couples = carried[..., : self.size, :], carried[..., self.couples, :]
        for a in range(self.exact):
            later = self.size - a - 1
            couples[..., :later, :] -= shifts[..., a + 1 :, :] * pull[a]
            normal = pull[a + 1 : self.exact]
            couples[..., : len(normal), :] -= shifts[..., a, None, :] * normal
            couples = couples[..., later:, :]
        return carried

    def _add_curvature(self, hessian: Array, gradient: Array, own: Array) -> None:
        """The normal density's Hessian, and the bending of the map to the rectangle."""
        (a, b), exact, precision = pairs(self.size, 1), self.exact, self.precision
        hessian[:exact, :exact] -= self.given.precision[..., None]
        cross = precision[:exact, a, None] * gradient[b]
        cross += precision[:exact, b, None] * gradient[a]
        hessian[:exact, self.couples] -= cross
        hessian[self.couples, :exact] -= cross.swapaxes(0, 1)
        entries = np.concatenate([precision.diagonal(), precision[a, b]])
        slopes = np.concatenate([own, gradient[self.couples]]) + entries[:, None] / 2
        places = _crossings(self.size)
        mirrored = places[::-1]
        crossed = np.einsum("tjk,tjkn->jkn", entries[places], slopes[mirrored])
        hessian[self.couples, self.couples] -= crossed


@cache
def _crossings(size: int) -> Index:
    """For pairs ab and cd, where ac, ad, bc and bd lie in (diagonal, pairs)."""
    a, b = pairs(size, 1)
    place = np.diag(np.arange(size))
    place[a, b] = place[b, a] = size + np.arange(len(a))
    return np.stack([place[i[:, None], j] for i in (a, b) for j in (a, b)])
