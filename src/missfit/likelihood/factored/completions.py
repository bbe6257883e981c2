"""A block's posterior as weighted complete rows: listed for EM, or drawn."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy.special import ndtri

from missfit.likelihood import Completions, Fineness
from missfit.likelihood.factored.collapse import independent_directions
from missfit.likelihood.factored.posterior import Posterior
from missfit.numerics.arrays import Array, Index, Mask
from missfit.numerics.rules import CURVED_RUNGS, standard_rule

_MOST_LISTED, _DRAWS = 300, 100  # completions for each row


def listed(posterior: Posterior) -> Completions:
    """Every node, with 2m points for an m-dimensional normal remainder.

    The log-likelihood is quadratic in the remainder, so these give its exact mean.
    """
    shares = posterior.shares.T.ravel()
    chosen = np.flatnonzero(shares > 1e-14)
    remainder = posterior.remainder
    if remainder is None:
        return _complete(posterior, chosen, shares[chosen], None)
    sizes = remainder.gaps.counts[chosen // len(posterior.shares)]
    copies = np.maximum(2 * sizes, 1)
    turn = np.arange(copies.sum()) - np.repeat(np.cumsum(copies) - copies, copies)
    noise = np.zeros((sizes.max() + 1, len(turn)))
    noise[turn // 2, np.arange(len(turn))] = (
        np.repeat(np.sqrt(sizes), copies) * (-1) ** turn
    )
    weights = np.repeat(shares[chosen] / copies, copies)
    return _complete(posterior, np.repeat(chosen, copies), weights, noise)


def drawn(posterior: Posterior, draws: int, rng: np.random.Generator) -> Completions:
    """Stratified draws: of the nodes, and in mirrored pairs of the normal remainder."""
    shares, rows = posterior.shares.T.ravel(), len(posterior.block.starts)
    pairs = (draws + 1) // 2
    # Each row's shares add to 1, so its nodes fill one unit of the running total.
    targets = (
        np.arange(rows)[:, None] + (np.arange(pairs) + rng.random((rows, 1))) / pairs
    )
    chosen = np.minimum(
        np.cumsum(shares).searchsorted(targets.ravel()), len(shares) - 1
    )
    remainder = posterior.remainder
    if remainder is None:
        chosen, counts = np.unique(chosen, return_counts=True)
        return _complete(posterior, chosen, counts / pairs, None)
    has_gap = remainder.gaps.counts[chosen // len(posterior.shares)] > 0
    size = remainder.gaps.counts.max()
    strata = rng.permuted(
        np.broadcast_to(np.arange(pairs), (size, rows, pairs)), axis=2
    )
    uniform = (strata + rng.random(strata.shape)).reshape(size, -1)[:, has_gap] / pairs
    whole, counts = np.unique(chosen[~has_gap], return_counts=True)
    noise = np.hstack([ndtri(uniform), -ndtri(uniform), np.zeros((size, len(whole)))])
    weights = np.concatenate([np.full(2 * has_gap.sum(), 0.5), counts]) / pairs
    chosen = np.concatenate([chosen[has_gap], chosen[has_gap], whole])
    return _complete(posterior, chosen, weights, noise)


def sampled(posterior: Posterior, rows: Index, rng: np.random.Generator) -> Array:
    """One independent completion for each of `rows`, which count within the block."""
    shares = np.nan_to_num(posterior.shares.T)
    starts = posterior.block.starts * shares.shape[1]
    below = np.concatenate([[0], np.cumsum(shares)])
    first, stop = starts[rows], np.append(starts[1:], shares.size)[rows]
    targets = below[first] + (below[stop] - below[first]) * rng.random(len(rows))
    chosen = np.clip(below.searchsorted(targets, "right") - 1, first, stop - 1)
    noise = None
    if posterior.remainder is not None:
        noise = rng.standard_normal((posterior.remainder.gaps.counts.max(), len(rows)))
    return _complete(posterior, chosen, np.ones(len(rows)), noise).values


def spread(
    posterior: Posterior, variables: Sequence[int], fineness: Fineness
) -> Completions:
    """Every node, times a Gauss rule over the normal remainder of `variables`.

    Other normal gaps may stay blank. Where that is too many, stratified draws stand in.
    """
    block, roles = posterior.block, posterior.block.rows.roles
    among = block.rows.plan.inner.take(block.nodes.row, axis=1)
    among &= np.isin(roles.inner, variables)[:, None]
    sizes, shares = among.sum(axis=0), posterior.shares.copy()
    shares[0, sizes == 0] = shares[:, sizes == 0].sum(axis=0)
    shares[1:, sizes == 0] = 0
    shares = shares.T.ravel()
    chosen = np.flatnonzero(shares > 1e-14)
    sizes = sizes[chosen // len(posterior.shares)] * (posterior.remainder is not None)
    rules = {m: _normal_rule(m, fineness) for m in np.unique(sizes).tolist()}
    count = sum((sizes == m).sum() * len(rule[1]) for m, rule in rules.items())
    if count > _MOST_LISTED * max(len(block.starts), 100):
        return drawn(posterior, _DRAWS, np.random.default_rng(0))
    parts = []
    for size, (points, weights) in rules.items():
        own = chosen[sizes == size]
        noise = np.tile(points, len(own)) if size else None
        weights = np.outer(shares[own], weights).ravel()
        parts.append(
            _complete(posterior, np.repeat(own, points.shape[1]), weights, noise, among)
        )
    return Completions.joined(parts)


def _normal_rule(dimension: int, fineness: Fineness) -> tuple[Array, Array]:
    if not dimension:
        return np.empty((0, 1)), np.ones(1)
    if fineness is Fineness.CUBIC and dimension > 2:
        axes = np.sqrt(dimension) * np.eye(dimension)
        return np.hstack([axes, -axes]), np.full(2 * dimension, 0.5 / dimension)
    curved = fineness is Fineness.CURVED
    points, log_weights = standard_rule(
        dimension, curved * CURVED_RUNGS.get(dimension, 0)
    )
    weights = np.exp(log_weights - np.square(points).sum(axis=0) / 2)
    return points, weights / weights.sum()


def _complete(
    posterior: Posterior,
    chosen: Index,
    shares: Array,
    noise: Array | None,
    among: Mask | None = None,
) -> Completions:
    """The rows at the `chosen` nodes; `noise` is the remainder, in standard units.

    With `among` (inner variables, N), only those normal gaps are filled.
    """
    block = posterior.block
    roles, plan = block.rows.roles, block.rows.plan
    node, k = np.divmod(chosen, len(posterior.shares))
    values = block.values()[:, node]
    if posterior.mean is not None:
        inner = posterior.mean[:, node]
        for direction, t in zip(posterior.directions, posterior.nodes, strict=True):
            inner += direction[:, node] * t[k, node]
        gaps = plan.inner.take(block.nodes.row, axis=1)
        among = gaps if among is None else among
        if noise is not None and posterior.remainder is not None:
            turn = np.cumsum(among, axis=0) * among
            units = (
                1.0 * (turn == j + 1) for j in range(min(int(turn.max()), len(noise)))
            )
            for j, root in enumerate(
                independent_directions(posterior.remainder, units)
            ):
                inner += root[:, node] * noise[j]
        inner[(gaps & ~among)[:, node]] = np.nan
        scales = np.array([roles.model.equation_of[v].scale for v in roles.inner])
        values[roles.inner] += scales[:, None] * inner
    values[(block.rows.missing & ~plan.needed)[:, block.nodes.row[node]]] = np.nan
    return Completions(values, shares * block.row_weights[node], block.nodes.row[node])
