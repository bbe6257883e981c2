"""A normal or lognormal response of which some values are known only within bounds."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from missfit.families.base import Derivatives, Family, Response
from missfit.families.categorical import between_cuts
from missfit.families.links import Probit
from missfit.numerics.arrays import Array
from missfit.numerics.special import bounded_exp


@dataclass(frozen=True)
class Censored(Family):
    r"""Such a value contributes $\Phi(b) - \Phi(a)$, a and b its bounds' z-scores."""

    base: Family

    name = "censored"

    def within(self, y: Array, known: Array | None, bounds: Array) -> Response:
        """`bounds` is (2, N), with NaN for no limit; a case with neither is exact."""
        cases = np.flatnonzero(~np.isnan(bounds).all(axis=0))
        ends = self.base.to_line(bounds[:, cases])
        finite = np.isfinite(ends)
        weights = 1.0 if known is None else known[cases]
        exact = self.base.prepare(y, known)
        return exact, cases, np.where(finite, ends, 0), finite, weights

    def derivatives(
        self, response: Response, eta: Sequence[Array], order: int
    ) -> Derivatives:
        exact, cases, ends, finite, weights = response
        whole = self.base.derivatives(exact, eta, order)
        shape = whole.value.shape
        mean, log_precision = (np.broadcast_to(slot, shape)[..., cases] for slot in eta)
        root = np.sqrt(weights * bounded_exp(log_precision))
        a, b = (ends[0] - mean) * root, (ends[1] - mean) * root
        found = between_cuts(Probit(), finite[1], finite[0], [0 * a, b, a], order)

        def merged(exact_part: Array, part: Array) -> Array:
            both = np.broadcast_to(exact_part, shape).copy()
            both[..., cases] = part
            return both

        value = merged(whole.value, found.value)
        if order == 0:
            return Derivatives(value)
        by_shift, by_b, by_a = found.first
        by_scale = (b * by_b + a * by_a) / 2
        first = list(
            map(merged, whole.first, [root * by_shift, by_scale], strict=False)
        )
        if order == 1:
            return Derivatives(value, first)
        s = found.second
        stretch = b * b * s[1, 1] + 2 * a * b * s[1, 2] + a * a * s[2, 2]
        second = {
            (0, 0): root * root * s[0, 0],
            (0, 1): root * (b * s[0, 1] + a * s[0, 2] + by_shift) / 2,
            (1, 1): stretch / 4 + by_scale / 2,
        }
        second = {pair: merged(whole.second[pair], x) for pair, x in second.items()}
        return Derivatives(value, first, second)
