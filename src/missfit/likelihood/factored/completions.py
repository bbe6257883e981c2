"""A block's posterior as weighted complete rows: listed for EM, or drawn."""

from __future__ import annotations

import numpy as np
from scipy.special import ndtri

from missfit.likelihood import Completions
from missfit.likelihood.factored.collapse import independent_directions
from missfit.likelihood.factored.posterior import Posterior
from missfit.numerics.arrays import Array, Index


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


def _complete(
    posterior: Posterior, chosen: Index, shares: Array, noise: Array | None
) -> Completions:
    """The rows at the `chosen` nodes; `noise` is the remainder, in standard units."""
    block = posterior.block
    roles, plan = block.rows.roles, block.rows.plan
    node, k = np.divmod(chosen, len(posterior.shares))
    values = np.array(list(block.values().values()))[:, node]
    if posterior.mean is not None:
        inner = posterior.mean[:, node]
        for direction, t in zip(posterior.directions, posterior.nodes, strict=True):
            inner += direction[:, node] * t[k, node]
        if noise is not None and posterior.remainder is not None:
            gaps = posterior.remainder.gaps
            units = map(gaps.unit_vectors, range(gaps.counts.max()))
            for j, root in enumerate(
                independent_directions(posterior.remainder, units)
            ):
                inner += root[:, node] * noise[j]
        scales = np.array([roles.model.equation_of[v].scale for v in roles.inner])
        values[roles.inner] += scales[:, None] * inner
    values[(block.rows.missing & ~plan.needed)[:, block.nodes.row[node]]] = np.nan
    return Completions(values, shares * block.row_weights[node])
