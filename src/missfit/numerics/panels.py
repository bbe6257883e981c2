"""Many one-dimensional integrals at once, by Gauss rules on panels that split.

The logarithm of a likelihood stays smooth however narrow its peaks are. So each
panel's log integrand is interpolated on a fine grid, which both estimates the
rule's error and shows peaks that fall between the nodes, at no further evaluation.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.polynomial import legendre

from missfit.numerics.arrays import Array, Index

LogIntegrand = Callable[[Index, Array], Array]

_MAX_DEPTH = 18
_MAX_PANELS = 200  # per integral, on average
_FLOOR, _DEEP_FLOOR = -1e3, -1e9
_STEEP = 30.0


def adapt_panels(
    log_integrand: LogIntegrand,
    count: int,
    edges: Array,
    size: int,
    tolerance: float,
    jumps: bool = False,
    limits: Array | None = None,
) -> tuple[Index, Array, Array, Array]:
    """Nodes that give each of `count` integrals to a relative `tolerance`.

    Parameters
    ----------
    log_integrand
        Takes the integrals' numbers (M,) and points (1, M); gives (M,).
    edges
        Shape (2, panels): the first panels' ends, which include any known break.
    size
        Nodes per panel.
    jumps
        Whether the integrand may jump at places that are not among the edges.
    limits
        Shape (2, count): the ends of each integral, if not the whole line.

    Returns
    -------
    Each node's integral, point (1, M), log weight and log integrand.
    """
    points, weights, to_fine, fine_weights, to_last_terms = _panel_rule(size)
    owner = np.repeat(np.arange(count), edges.shape[1])
    ends = np.tile(edges, count)
    if limits is not None:
        ends = np.clip(ends, *limits[:, owner])
        inside = ends[1] > ends[0]
        # An integral with no panel, far out or all atoms, keeps a sliver of one.
        inside[:: edges.shape[1]] |= np.bincount(owner, inside) == 0
        owner, ends = owner[inside], ends[:, inside]
    half = (ends[1] - ends[0]) / 2
    middle = ends[0] + half
    top, settled = np.full(count, -1e300), np.zeros(count)
    best, reach = np.zeros((2, count))
    kept = []
    for depth in range(_MAX_DEPTH + 1):
        nodes = middle + half * points[:, None]
        values = log_integrand(np.tile(owner, size), nodes.reshape(1, -1))
        values = values.reshape(nodes.shape)
        previous = top.copy()
        np.maximum.at(top, owner, values.max(axis=0))
        settled *= np.exp(previous - top)

        relative = np.maximum(values - top[owner], _DEEP_FLOOR)
        fall = np.ptp(relative, axis=0)
        # A steep fall that no polynomial follows would ripple, and show false peaks.
        rough = np.abs(to_last_terms[-1] @ relative) > 1e-4 * fall
        relative = np.maximum(relative, np.where(rough, _FLOOR, _DEEP_FLOOR))
        mass = half * (weights @ np.exp(relative))
        fine = to_fine @ relative
        error = np.abs(half * (fine_weights @ np.exp(np.clip(fine, -80, 80))) - mass)
        # A parabola rises at most an eighth of its second difference above a grid.
        bend = -np.diff(fine, 2, axis=0).min(axis=0)
        summit = np.clip(fine.max(axis=0) + bend / 8, -80, 80)
        error = np.where(bend > 8, np.maximum(error, half * np.exp(summit)), error)
        if jumps:
            error += 0.1 * mass * np.abs(to_last_terms @ relative).sum(axis=0)

        total = settled + np.bincount(owner, mass, count)
        # A peak too narrow to show lies beside the top node, maybe in the next panel.
        k, highest = np.nonzero(values == top[owner])
        best[owner[highest]] = nodes[k, highest]
        reach[owner[highest]] = 0.3 * half[highest]
        beside = np.abs(middle - best[owner]) < half + reach[owner]
        split = (error > tolerance * total[owner]) | (beside & (fall > _STEEP))
        split &= top[owner] > -1e300
        if depth == _MAX_DEPTH or split.sum() > _MAX_PANELS * count:
            split[:] = False
        done = ~split
        settled += np.bincount(owner[done], mass[done], count)
        log_weights = np.log(half[done] * weights[:, None])
        owners = np.tile(owner[done], (size, 1))
        kept.append((owners, nodes[:, done], log_weights, values[:, done]))
        if not split.any():
            break
        owner, half = np.repeat(owner[split], 2), np.repeat(half[split] / 2, 2)
        middle = np.repeat(middle[split], 2) + half * np.tile([-1, 1], split.sum())
    owner, nodes, log_weights, values = (
        np.concatenate([part.ravel() for part in parts])
        for parts in zip(*kept, strict=True)
    )
    return owner, nodes[None], log_weights, values


@cache
def _panel_rule(size: int) -> tuple[Array, Array, Array, Array, Array]:
    points, weights = legendre.leggauss(size)
    fine_points, fine_weights = legendre.leggauss(3 * size)
    to_terms = np.linalg.inv(legendre.legvander(points, size - 1))
    to_fine = legendre.legvander(fine_points, size - 1) @ to_terms
    return points, weights, to_fine, fine_weights, to_terms[-2:]
