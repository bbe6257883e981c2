"""The expected probability of missingness events, over the parts that were not seen.

The room left for those parts is broken like a stick, at independent beta variables.
The probability is interpolated at Chebyshev nodes in each, which are the same for all
shapes, so the result is smooth in the shapes and as accurate for 0.005 as for 5,000.
Its error is absolute, so with one break a tiny result is redone with positive weights.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.fft import dct
from scipy.special import expit

from missfit.families.categorical import Binomial
from missfit.numerics import beta
from missfit.numerics.arrays import Array, Index
from missfit.numerics.jets import Jet, Key, added, logged, raised
from missfit.numerics.special import softplus

_WRONG = 1e-4  # beyond this there is no answer
_MAX_NODES, _MAX_GRID = 4_096, 2**20
_CHUNK = 2**19  # numbers in one array
# How quickly each link bends, beside the logit.
_SHARPNESS = {"logit": 1.0, "probit": 1.4, "cloglog": 2.2}


@dataclass(frozen=True)
class Hazard:
    """P(event) = F(low + rise * share), in rows where `asked` is 1 rather than 0."""

    link: str
    slot: int  # of low; that of rise is the next
    piece: int  # which piece of the stick its share is
    event: Array
    asked: Array
    low: Array
    rise: Array

    def each(self, change: Callable[[Array], Array]) -> Hazard:
        """The hazard with all its arrays changed alike."""
        arrays = map(change, (self.event, self.asked, self.low, self.rise))
        return Hazard(self.link, self.slot, self.piece, *arrays)

    def log_chance(self, share: Array, order: int) -> Jet:
        line = self.low + self.rise * share
        response = self.event, self.asked, 0.0
        found = Binomial(self.link).derivatives(response, [line], order)
        jet: Jet = {(): found.value}
        j, k = self.slot, self.slot + 1
        if order > 0:
            jet |= {(j,): found.first[0], (k,): found.first[0] * share}
        if order > 1:
            bend = found.second[0, 0]
            jet |= {(j, j): bend, (j, k): bend * share, (k, k): bend * share**2}
        return jet


def stick_variable(stick: int, shape: int) -> int:
    """The variable of a stick's first (0) or second (1) shape. Slots are from 0 up."""
    return shape - 2 * stick - 2


def _of_stick(stick: int, jet: Jet) -> Jet:
    return {tuple(stick_variable(stick, k) for k in key): x for key, x in jet.items()}


def log_expected(
    sticks: Sequence[tuple[Array, Array]],
    room: Array,
    hazards: Sequence[Hazard],
    order: int,
    tolerance: float,
) -> Jet:
    """log E of the product of the hazards' terms, (K, N); -inf where out of reach.

    `sticks` has each break's two shapes, (K, N). Piece j is what break j takes, and
    one more piece is what the last leaves. The hazards' arrays are (K, N) or (1, N).
    `tolerance` is of the estimated relative error, which is on the safe side.
    """
    (count, rows), depth = sticks[0][0].shape, len(sticks)
    most = min(_MAX_NODES, round(_MAX_GRID ** (1 / depth)))
    steep = [_SHARPNESS[h.link] * np.abs(h.rise).max(axis=0) for h in hazards]
    # The logistic function has a pole at iπ, which sets the rate of convergence.
    digits = 5 - np.log(tolerance)
    need = np.ceil(digits / np.arcsinh(2 * np.pi / (room * np.max(steep, axis=0)))) + 2
    need = np.where(need < 2 * most, np.clip(need, 4, most), 0).astype(int)
    limit = np.minimum(3 * need, most)
    found: Jet = {(): np.zeros((count, rows))}
    error = np.full((count, rows), np.inf)
    while need.any():
        nodes = int(need.max())
        spread = max(len(x) for h in hazards for x in (h.low, h.rise))
        each = max(count * nodes ** max(depth - 1, 1), spread * nodes**depth)
        at = np.argsort(-need)[: min(max(_CHUNK // each, 1), np.count_nonzero(need))]
        own = [h.each(partial(np.take, indices=at, axis=1)) for h in hazards]
        shapes = [(a[:, at], b[:, at]) for a, b in sticks]
        part, level, tail = _interpolated(shapes, room[at], own, nodes, order)
        size, rounding = np.maximum(part[()], 0), 1e-16 * nodes
        error[:, at] = np.nan_to_num((tail + rounding) / size, nan=np.inf)
        for key, x in logged(part, level, order).items():
            found.setdefault(key, np.zeros((count, rows)))[:, at] = x
        coarse = (tail > np.maximum(tolerance * size, 10 * rounding)).any(axis=0)
        need[at] = np.where(coarse & (nodes < limit[at]), min(nodes * 3 // 2, most), 0)
    if depth == 1:
        _redo(found, error, sticks[0], room, hazards, order, tolerance)
    if (lost := ~(error < _WRONG)).any():
        for key, x in found.items():
            x[lost] = 0 if key else -np.inf
    return found


def _interpolated(
    sticks: Sequence[tuple[Array, Array]],
    room: Array,
    hazards: Sequence[Hazard],
    nodes: int,
    order: int,
) -> tuple[Jet, Array, Array]:
    """The expectation over exp(level); level; and the size of the last coefficients.

    The grid is (N, K or 1, nodes, nodes, ...), so that each row's part is a matrix.
    """
    depth = len(sticks)
    angles = np.pi * (np.arange(nodes) + 0.5) / nodes
    grid = (None,) * depth
    left, pieces = room[:, None, *grid], []
    for j in range(depth):
        half = angles.reshape(-1, *[1] * (depth - 1 - j)) / 2
        pieces.append(left * np.cos(half) ** 2)
        left = left * np.sin(half) ** 2
    pieces.append(left)
    turned = (h.each(lambda x: x.T[..., *grid]) for h in hazards)
    logs = added(*(h.log_chance(pieces[h.piece], order) for h in turned))
    axes = tuple(range(2, 2 + depth))
    level = logs[()].max(axis=axes, keepdims=True)

    moments = []
    for j, (a, b) in enumerate(sticks):
        own = beta.chebyshev_moments(a, b, nodes, order)
        if depth > 1:  # weights at the nodes are then cheaper than coefficients
            own = {key: dct(x.T, 3) / nodes for key, x in own.items()}
        moments.append(_of_stick(j, own))
    found: Jet = {}
    for key, values in raised(logs, level, order):
        if not key:
            last = np.cos(np.outer(angles, [nodes - 2, nodes - 1])) * (2 / nodes)
            tails = (np.abs(np.moveaxis(values, j, -1) @ last).sum(-1) for j in axes)
            tail = np.sum([x.max(axis=axes[:-1]) for x in tails], axis=0)
        found |= _contracted(key, values, moments, order)
    return found, level.reshape(level.shape[:2]).T, tail.T


def _contracted(key: Key, values: Array, moments: Sequence[Jet], order: int) -> Jet:
    """Sums over the grid, with each derivative of the weights that `order` allows."""
    nodes = values.shape[-1]
    if len(moments) == 1:
        series = np.ascontiguousarray(dct(values).T) / nodes
        series[0] /= 2
        return {
            own + key: np.einsum("mkn,mkn->kn", series, x)
            for own, x in moments[0].items()
            if len(own + key) <= order
        }

    def sums(key: Key, values: Array, j: int) -> Iterator[tuple[Key, Array]]:
        if j == len(moments):
            yield key, values[..., 0].T
            return
        values = values.reshape(*values.shape[:2], nodes, -1)
        for own, weights in moments[j].items():
            if len(own + key) > order:
                continue
            if values.shape[1] == 1:
                summed = weights @ values[:, 0]
            else:
                summed = (weights[:, :, None] @ values)[:, :, 0]
            yield from sums(own + key, summed, j + 1)

    return dict(sums(key, values, 0))


def _redo(
    found: Jet,
    error: Array,
    stick: tuple[Array, Array],
    room: Array,
    hazards: Sequence[Hazard],
    order: int,
    tolerance: float,
) -> None:
    """Improve, in place, the cases whose `error` is too large."""
    wanted = ~(error < tolerance)
    for nodes in (161, 641, 2_561):
        cases = np.flatnonzero(wanted)
        step = _CHUNK // (16 * nodes)
        for start in range(0, len(cases), step):
            at = np.unravel_index(cases[start : start + step], error.shape)

            def taken(x: Array, at: tuple[Index, ...] = at) -> Array:
                return np.asarray(np.broadcast_to(x, error.shape)[at][:, None])

            a, b, left = map(taken, (*stick, room))
            part, gap = _summed(
                a, b, left, [h.each(taken) for h in hazards], nodes, order
            )
            # The gap is the error of the coarser rule, and far above this one's.
            wanted[at], better = gap > tolerance, gap < error[at]
            at = tuple(index[better] for index in at)
            error[at] = gap[better]
            for key, x in part.items():
                found.setdefault(key, np.zeros(error.shape))[at] = x[better]


def _summed(
    a: Array, b: Array, room: Array, hazards: Sequence[Hazard], nodes: int, order: int
) -> tuple[Jet, Array]:
    """log E by the trapezoid rule, and E's relative change with half the nodes.

    The logit of the share is centre + scale * sinh(u), which reaches the long tails
    of a small shape. Cases are on the first axis.
    """

    def log_chances(y: Array, rest: Array, order: int) -> list[Jet]:
        return [h.log_chance(room * (y, rest)[h.piece], order) for h in hazards]

    # The centre is the peak with both shapes one larger. The log is concave in y.
    centre = np.zeros(a.shape)
    rises = [h.rise * room * (1 - 2 * h.piece) for h in hazards]
    for step in 16 * 0.5 ** np.arange(16):
        y, rest = expit(centre), expit(-centre)
        slope, bend = (a + 1) * rest - (b + 1) * y, (a + 1) * rest**2 + (b + 1) * y**2
        for h, rise, jet in zip(hazards, rises, log_chances(y, rest, 2), strict=True):
            slope += jet[h.slot,] * rise * y * rest
            bend += np.abs(jet[h.slot, h.slot]) * (rise * y * rest) ** 2
        centre += step * np.sign(slope)
    scale = 1 / np.sqrt(bend)
    low, high = (np.arcsinh((40 / shape + 40) / scale) for shape in (a, b))
    u = (low + high) * np.linspace(0, 1, nodes) - low
    t = centre + scale * np.sinh(u)
    log_y, log_rest = -softplus(-t), -softplus(t)
    density = added(
        beta.log_kernel(a, b, log_y, log_rest, order),
        beta.log_gamma_of_sum(a + b, 2, order),
        {(): np.log(scale * np.cosh(u) * (low + high) / (nodes - 1))},
    )
    chances = log_chances(np.exp(log_y), np.exp(log_rest), order)
    logs = added(_of_stick(0, density), *chances)
    level = logs[()].max(axis=1)
    sums: Jet = {}
    for key, x in raised(logs, level[:, None], order):
        sums[key] = x.sum(axis=1)
        if not key:
            gap = np.abs(2 * x[:, ::2].sum(axis=1) / sums[()] - 1)
    return logged(sums, level, order), gap
