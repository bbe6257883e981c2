"""Rectangles of any dimension by Genz's sequential conditioning, at fixed points.

The derivatives are those of the approximation itself, so an optimiser converges.
They are found in each variable's ends and its row of the Cholesky factor, in which
order a stage depends on a leading part of them only. Here the points are the last
axis, after the rows, so that a sum over points is a matrix product.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr, ndtr, ndtri, ndtri_exp

from missfit.numerics.arrays import Array
from missfit.numerics.gaussian import LOG_2PI
from missfit.numerics.rectangles.box import Box, Expansion, log_interval, pairs
from missfit.numerics.rules import log_sum, sobol_uniforms

_CHUNKS = (16_384, 8192, 2048)  # rows times points, by order


class Points(NamedTuple):
    keys: Array  # (n,): each row's digital shift
    power: int
    seed: int


class _Stage(NamedTuple):
    """One variable given the draws before it. The first axis is (upper, lower)."""

    limits: Array  # standardised; zero if infinite
    mass_slopes: Array  # of the log of the interval's probability, in the limits
    draw_slopes: Array


def sampled_expansion(
    box: Box, ends: Sequence[int], points: Points, order: int
) -> Expansion:
    """log P and its derivatives; `ends` is 1 or 2 for each variable."""
    root = np.linalg.cholesky(box.covariance)
    step = max(_CHUNKS[order] >> points.power, 1)
    parts = []
    for start in range(0, len(points.keys), step):
        rows = slice(start, start + step)
        keys = points.keys[rows]
        uniforms = sobol_uniforms(len(box) - 1, points.power, keys, points.seed)
        uniforms = np.ascontiguousarray(uniforms.swapaxes(1, 2))
        parts.append(_expand(box.take(rows), root, ends, uniforms, order))
    value, gradient, hessian = map(np.concatenate, zip(*parts, strict=True))
    if order == 0:
        return Expansion(value)
    jacobian, moves = _jacobian(root, ends)
    gradient = jacobian @ gradient.T
    if order == 1:
        return Expansion(value, gradient)
    hessian = np.ascontiguousarray((jacobian @ hessian @ jacobian.T).transpose(1, 2, 0))
    # The factor is curved in the covariance S: LL' has no second derivative.
    (a, b), tail = pairs(len(box), 0), slice(sum(ends), None)
    products = np.einsum("iak,jbk->ijab", moves, moves)
    bend = (products[..., a, b] + products[..., b, a]) / (1 + (a == b))
    hessian[tail, tail] -= bend @ gradient[tail]
    return Expansion(value, gradient, hessian)


def _expand(
    box: Box, root: Array, ends: Sequence[int], uniforms: Array, order: int
) -> Expansion:
    """The expansion in the ends and the factor, with rows on the first axis."""
    size, (_, count, width) = len(root), uniforms.shape
    draws, log_weights = np.zeros((size, count, width)), np.zeros((count, width))
    stages = []
    for k in range(size):
        mean = np.tensordot(root[k, :k], draws[:k], 1) if k else 0.0
        limits = (np.stack([box.upper[k], box.lower[k]])[..., None] - mean) / root[k, k]
        if k < size - 1:
            log_mass, draws[k] = _truncated(limits, uniforms[k])
        else:
            log_mass = log_interval(limits[1], limits[0])
        log_weights += log_mass
        if order > 0:
            stages.append(_stage(limits, log_mass, draws[k], uniforms[k % (size - 1)]))
    value, shares = log_sum(log_weights.T)
    value -= np.log(width)
    value[(value < -1e299) | (box.lower >= box.upper).any(axis=0)] = -np.inf
    if order == 0:
        return Expansion(value)

    # Backwards: the slopes of each point's log weight in its draws and its limits.
    in_draws, in_mean = np.zeros_like(draws), np.zeros_like(draws)
    in_limits: list[Array] = []
    scores: list[Array] = []
    for k, stage in reversed(list(enumerate(stages))):
        in_draws[k] = np.tensordot(root[k + 1 :, k], in_mean[k + 1 :], 1)
        in_limits.insert(0, stage.mass_slopes + in_draws[k] * stage.draw_slopes)
        in_ends = in_limits[0] / root[k, k]
        in_mean[k] = -in_ends[0] - in_ends[1]
        in_scale = -(in_ends * stage.limits).sum(axis=0, keepdims=True)
        own = in_ends if ends[k] == 2 else -in_mean[k : k + 1]
        scores = [own, in_mean[k] * draws[:k], in_scale, *scores]
    score, shares = (
        np.concatenate(scores).swapaxes(0, 1),
        np.ascontiguousarray(shares.T),
    )
    gradient = (score @ shares[..., None])[..., 0]
    if order == 1:
        return Expansion(value, gradient)
    centred = score - gradient[..., None]
    hessian = (centred * shares[:, None]) @ centred.swapaxes(1, 2)

    # Forwards: each stage's own curvature, along the tangents of its limits.
    tangents = np.zeros((size, count, score.shape[1], width))
    stop = 0
    for k, (stage, slopes) in enumerate(zip(stages, in_limits, strict=True)):
        start, row, stop = stop, stop + ends[k], stop + ends[k] + k + 1
        moved = np.zeros((2, count, stop, width))
        for j in range(k):
            moved[0, :, :start] -= root[k, j] / root[k, k] * tangents[j, :, :start]
        moved[0, :, row : stop - 1] = draws[:k].swapaxes(0, 1) / -root[k, k]
        moved[1] = moved[0]
        moved[0, :, start] = moved[1, :, row - 1] = 1 / root[k, k]
        moved[:, :, -1] = stage.limits / -root[k, k]
        drawn, mass = stage.draw_slopes, stage.mass_slopes
        tangents[k, :, :stop] = np.einsum("enw,enpw->npw", drawn, moved)
        local = in_draws[k] * draws[k] * drawn[:, None] * drawn - mass[:, None] * mass
        local[[0, 1], [0, 1]] -= stage.limits * slopes
        weighted = np.einsum("efnw,fnpw->enpw", local * shares, moved)
        hessian[:, :stop, :stop] += (weighted @ moved.swapaxes(2, 3)).sum(axis=0)
        # The factor's row multiplies the earlier draws, and divides the limits.
        cross = np.empty((count, k + 1, stop))
        pull = (in_mean[k] * shares)[..., None]
        cross[:, :k] = (tangents[:k, :, :stop] @ pull)[..., 0].swapaxes(0, 1)
        pull = (slopes * shares)[..., None] / -root[k, k]
        cross[:, k] = (moved @ pull).sum(axis=0)[..., 0]
        hessian[:, row:stop, :stop] += cross
        hessian[:, :stop, row:stop] += cross.swapaxes(1, 2)
    return Expansion(value, gradient, hessian)


def _truncated(limits: Array, uniforms: Array) -> tuple[Array, Array]:
    """An interval's log probability, and the quantiles of a normal confined to it."""
    upper, lower = limits
    flip = upper > -lower  # work in the lower tail, but give the same quantile
    low, high = np.minimum(lower, -upper), np.minimum(upper, -lower)
    share = np.abs(flip - uniforms)
    below = 0.0 if (low == -np.inf).all() else ndtr(low)
    mass = np.maximum(ndtr(high) - below, 0)
    log_mass, draws = np.log(mass), ndtri(below + share * mass)
    if (far := high < -30).any():
        log_mass[far] = log_interval(low[far], high[far])
        low, whole, far, _ = np.broadcast_arrays(low, log_mass, far, share)
        log_below = np.logaddexp(log_ndtr(low[far]), np.log(share[far]) + whole[far])
        draws[far] = ndtri_exp(log_below)
    return log_mass, draws * (1.0 - 2.0 * flip)


def _stage(limits: Array, log_mass: Array, draws: Array, uniforms: Array) -> _Stage:
    finite = ~np.isinf(limits)
    limits = np.where(finite, limits, 0)
    exponent = limits * limits / -2
    mass_slopes = np.exp(np.where(finite, exponent - (log_mass + LOG_2PI / 2), 0))
    mass_slopes *= finite
    mass_slopes[1] *= -1
    draw_slopes = np.exp(np.where(finite, exponent + draws * draws / 2, 0))
    draw_slopes *= finite
    draw_slopes[0] *= uniforms
    draw_slopes[1] *= 1 - uniforms
    return _Stage(limits, mass_slopes, draw_slopes)


def _jacobian(root: Array, ends: Sequence[int]) -> tuple[Array, Array]:
    """How the stages' coordinates, and the factor, move with those of `Expansion`."""
    size, (a, b) = len(root), pairs(len(root), 0)
    inverse = np.linalg.inv(root).T
    half = inverse[a, :, None] * inverse[b, None]
    moves = root @ ((half + half.swapaxes(1, 2)) * (np.tri(size) - np.eye(size) / 2))
    is_end = np.concatenate([np.arange(e + k + 1) < e for k, e in enumerate(ends)])
    jacobian = np.zeros((len(is_end), len(is_end)))
    jacobian[: sum(ends), is_end] = np.eye(sum(ends))
    jacobian[sum(ends) :, ~is_end] = moves[:, np.tri(size, dtype=bool)]
    return jacobian, moves
