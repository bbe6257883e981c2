"""Rectangles in 2 to 4 dimensions as signed sums of orthants: fast, but they cancel.

Each orthant is Plackett's integral along a path that frees one variable from the
others. Only signs differ between rows, so they all share the path and its nodes.
"""

from __future__ import annotations

from functools import cache

import numpy as np
from scipy.special import ndtr, roots_legendre

from missfit.numerics.arrays import Array, Index
from missfit.numerics.rectangles.box import Box

_NO_MASS_BEYOND = 9.0  # 1e-19, far below the rounding of the sums
_CHUNK = 40_000  # numbers in an array that stays in the cache


def probability(box: Box) -> Array:
    """P for unit variances, with an absolute error near 1e-15; it may be negative."""
    if len(box) > 2:  # the least predictable variable has the shortest path
        box = box.reordered(np.argsort(np.linalg.inv(box.covariance).diagonal()))
    count = box.lower.shape[1]
    # An orthant is sign * X <= sign * x. Reflection makes the orthants small.
    flip = box.upper > -box.lower
    near = np.where(flip, box.lower, box.upper)
    far = np.where(flip, box.upper, box.lower)
    x = np.clip(near, -_NO_MASS_BEYOND, _NO_MASS_BEYOND)
    owners, parity = np.arange(count), np.ones(count)
    matters = ~(np.abs(far) >= _NO_MASS_BEYOND)  # so that NaN spreads
    for a in np.flatnonzero(matters.any(axis=1)):
        doubled = np.flatnonzero(matters[a, owners])
        opposite = x.take(doubled, axis=1)
        opposite[a] = far[a, owners[doubled]]
        x = np.concatenate([x, opposite], axis=1)
        owners = np.concatenate([owners, owners[doubled]])
        parity = np.concatenate([parity, -parity[doubled]])
    signs = (1.0 - 2.0 * flip).take(owners, axis=1)
    terms = parity * _orthants(x, signs, box.covariance)
    return np.asarray(np.bincount(owners, terms, count), dtype=float)


def _orthants(x: Array, signs: Array, correlation: Array) -> Array:
    size = len(x)
    if size == 2:
        return _bivariate(x, signs, correlation[0, 1])
    total: Array = ndtr(signs[0] * x[0])
    total *= _orthants(x[1:], signs[1:], correlation[1:, 1:])
    maps, weights, inner = _path(correlation)
    rests = _partner_orders(size)[:, 2:]
    step = max(_CHUNK // weights.size, 16)
    for start in range(0, x.shape[1], step):
        rows = slice(start, start + step)
        own = signs[:, rows]
        z = (maps.reshape(-1, size) @ x[:, rows]).reshape(*maps.shape[:3], -1)
        terms = _exp(np.full(2, -0.5) @ np.square(z[:, :, :2]))
        if size == 3:
            terms *= ndtr(z[:, :, 2] * own[rests])
        else:
            terms *= _bivariate(z[:, :, 2:], own[rests][:, None], inner)
        total[rows] += own[0] * (own[1:] * (weights[:, None] @ terms)[:, 0]).sum(axis=0)
    return total


def _path(correlation: Array) -> tuple[Array, Array, Array]:
    """Nodes t for the matrices in which the first variable's correlations are t-fold.

    For each partner b of that variable and each node: the map from x to the pair,
    whitened, and the rest, standardised given the pair; the weight; and the
    correlation that remains between the last two.
    """
    size, links = len(correlation), correlation[0, 1:]
    explained = links @ np.linalg.solve(correlation[1:, 1:], links)
    multiple = np.sqrt(np.maximum(explained, 1e-20))  # singular at t = 1 / multiple
    angles, steps = _fisher_rule(multiple)
    scaled = np.tile(correlation, (len(angles), 1, 1))
    scaled[:, 0, 1:] = scaled[:, 1:, 0] = np.tanh(angles)[:, None] / multiple * links
    orders = _partner_orders(size)
    matrices = scaled[:, orders[:, :, None], orders[:, None]].swapaxes(0, 1)
    roots = np.linalg.cholesky(matrices)
    weights = links[:, None] / multiple * steps / np.cosh(angles) ** 2
    weights /= 2 * np.pi * roots[..., 1, 1]
    spread = np.hypot(roots[..., -1, -1], roots[..., -1, -2] * (size == 4))
    inner = roots[..., -1, -2] / spread
    roots[..., -1, 2:] = 0
    roots[..., -1, -1] = spread
    return np.linalg.inv(roots) @ np.eye(size)[orders][:, None], weights, inner


def _bivariate(x: Array, signs: Array, correlations: Array) -> Array:
    """Orthants for x of shape (..., 2, n), with correlations of shape (...)."""
    angles, steps = _fisher_rule(correlations)
    stretch = np.exp(2 * angles)
    exponents = np.stack([1 + stretch, 1 + 1 / stretch], axis=-1) / -8
    weights = (steps / np.cosh(angles))[..., None, :] / (2 * np.pi)
    # Differences, not products, which would cancel as the correlation nears 1.
    squares = np.square(np.array([[1.0, -1.0], [1.0, 1.0]]) @ x)
    gain = np.empty((*x.shape[:-2], x.shape[-1]))
    step = max(2 * _CHUNK // angles.size, 16)
    for start in range(0, x.shape[-1], step):
        rows = slice(start, start + step)
        gain[..., rows] = (weights @ _exp(exponents @ squares[..., rows]))[..., 0, :]
    margins = ndtr(signs * x)
    gain *= signs[..., 0, :] * signs[..., 1, :]
    return np.asarray(margins[..., 0, :] * margins[..., 1, :] + gain)


def _fisher_rule(correlations: Array) -> tuple[Array, Array]:
    """Gauss-Legendre on (0, atanh r), where the integrand stays smooth as r nears 1."""
    ends = np.arctanh(np.clip(correlations, -1 + 1e-16, 1 - 1e-16))[..., None]
    longest = np.abs(ends).max()
    # The fewest nodes found to leave only rounding errors, and one to spare.
    points, weights = _legendre(int(3 + 4 * np.sqrt(longest) + 7 * longest))
    return ends * points, ends * weights


def _exp(exponents: Array) -> Array:
    """In place. Underflow is very slow, and e**-100 is as good as zero here."""
    np.maximum(exponents, -100, out=exponents)
    return np.asarray(np.exp(exponents, out=exponents))


@cache
def _legendre(size: int) -> tuple[Array, Array]:
    points, weights = roots_legendre(size)
    return (points + 1) / 2, weights / 2


@cache
def _partner_orders(size: int) -> Index:
    """For each partner b of the first variable: 0, b, and then the others."""
    others = range(1, size)
    return np.array([[0, b, *(c for c in others if c != b)] for b in others])
