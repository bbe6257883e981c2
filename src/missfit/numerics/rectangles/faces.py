"""Exact derivatives of a rectangle's log probability, from its faces.

The derivative of P in one limit each of several variables is their density there
times the conditional probability of the rest. Repeated derivatives follow from these
by recursion, and a covariance acts like a shift of each of its two variables.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations_with_replacement

import numpy as np

from missfit.numerics.arrays import Array
from missfit.numerics.rectangles.box import Box, Conditional, Expansion, times
from missfit.numerics.rectangles.logs import log_probability, log_terms

Variables = tuple[int, ...]  # sorted, with a repeat for each further derivative


def exact_expansion(box: Box, ends: Sequence[int], order: int) -> Expansion:
    """log P and its derivatives; `ends` is 1 or 2 for each variable."""
    value = log_probability(box)
    if order == 0:
        return Expansion(value)
    faces, variables = _Faces(box, ends, value), range(len(box))
    couples = list(combinations_with_replacement(variables, 2))
    by_end = [faces.by_end((a,), a) for a in variables]
    gradient = np.concatenate([*by_end, *(faces.by_end(ab) for ab in couples)])
    if order == 1:
        return Expansion(value, gradient)
    hessian = gradient[:, None] * -gradient
    spans = [slice(sum(ends[:a]), sum(ends[: a + 1])) for a in variables]
    for a, b in couples:
        block = faces.derivative((a, b)).reshape(ends[a], -1, len(value))
        if a == b:  # a variable's two limits do not interact in P
            for side in range(ends[a]):
                hessian[spans[a].start + side, spans[a].start + side] += block[side, 0]
        else:
            hessian[spans[a], spans[b]] += block
            hessian[spans[b], spans[a]] += block.swapaxes(0, 1)
    for j, ab in enumerate(couples, sum(ends)):
        for c in variables:
            hessian[j, spans[c]] += faces.by_end(_joined(ab, c), c)
        for k, cd in enumerate(couples[: j + 1 - sum(ends)], sum(ends)):
            hessian[j, k : k + 1] += faces.by_end(_joined(ab, *cd))
        hessian[:j, j] = hessian[j, :j]
    return Expansion(value, gradient, hessian)


class _Faces:
    """Derivatives of P, over P. Axes: each variable's ends, then the rows."""

    def __init__(self, box: Box, ends: Sequence[int], value: Array) -> None:
        self.box, self.ends, self.value = box, ends, value
        self.limits, self.signs = [], []
        for a, (lower, upper) in enumerate(zip(box.lower, box.upper, strict=True)):
            shape = [*(ends[a] if b == a else 1 for b in range(len(box))), -1]
            if ends[a] == 1:
                below = upper < np.inf
                limit, sign = np.where(below, upper, lower), 2.0 * below - 1
            else:
                limit = np.stack([upper, lower])
                finite = ~np.isinf(limit)
                limit, sign = np.where(finite, limit, 0), finite * [[1.0], [-1.0]]
            self.limits.append(limit.reshape(shape))
            self.signs.append(sign.reshape(shape))
        self.known: dict[Variables, Array] = {}
        self.sums: dict[tuple[Variables, int | None], Array] = {}
        # For each face: its conditional, and the slopes of its log density.
        self.faces: dict[Variables, tuple[Conditional, Array]] = {}

    def by_end(self, variables: Variables, kept: int | None = None) -> Array:
        """The sum over the ends of all variables but one; shape (its ends, n)."""
        if (variables, kept) not in self.sums:
            found = self.derivative(variables)
            axes = tuple(a for a in set(variables) if a != kept and self.ends[a] > 1)
            total = found.sum(axis=axes) if axes else found
            self.sums[variables, kept] = total.reshape(-1, len(self.value))
        return self.sums[variables, kept]

    def derivative(self, variables: Variables) -> Array:
        if variables not in self.known:
            held = tuple(sorted(set(variables)))
            self.known[variables] = (
                self._face(held) if held == variables else self._repeat(variables, held)
            )
        return self.known[variables]

    def _face(self, held: Variables) -> Array:
        given = Conditional.given(self.box.covariance, held)
        sign = self.signs[held[0]]
        for a in held[1:]:
            sign = sign * self.signs[a]
        x = np.empty((len(held), *sign.shape))
        for j, a in enumerate(held):
            x[j] = self.limits[a]
        slopes = times(-given.precision, x)
        self.faces[held] = given, slopes
        log_ratio = (x * slopes).sum(axis=0) / 2 + (given.log_peak - self.value)
        if sign.size == len(self.value):  # one face for each row, and none is absent
            if len(given.rest):
                inner = given.box(self.box, x.reshape(len(held), 1, -1))
                log_ratio = log_terms(inner, log_ratio.reshape(1, -1), 0.0)
            return np.asarray(sign * np.exp(log_ratio))
        present = np.flatnonzero(sign)
        log_ratio = log_ratio.take(present)
        if len(given.rest) and len(present):
            inner = given.box(self.box, x.reshape(len(held), -1, len(self.value)))
            log_ratio = log_terms(inner.take(present), log_ratio[None], 0.0)[0]
        ratio = np.zeros(sign.shape)
        ratio.ravel()[present] = sign.take(present) * np.exp(log_ratio)
        return ratio

    def _repeat(self, variables: Variables, held: Variables) -> Array:
        """Moving a face changes its density, and shifts the conditional rectangle."""
        j = next(j for j, a in enumerate(held) if variables.count(a) > 1)
        fewer = _without(variables, held[j])
        before = self.derivative(fewer)
        given, slopes = self.faces[held]
        total: Array = slopes[j] * before
        for k, c in enumerate(held):
            if repeats := fewer.count(c) - 1:
                lower = self.derivative(_without(fewer, c))
                total -= repeats * given.precision[j, k] * lower
        for k, b in enumerate(given.rest.tolist()):
            wider = self.derivative(_joined(fewer, b))
            shift = wider.sum(axis=b, keepdims=True) if self.ends[b] > 1 else wider
            total -= given.slopes[k, j] * shift
        return total


def _joined(variables: Variables, *more: int) -> Variables:
    return tuple(sorted(variables + more))


def _without(variables: Variables, one: int) -> Variables:
    at = variables.index(one)
    return variables[:at] + variables[at + 1 :]
