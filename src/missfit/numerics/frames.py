"""Many integrals of several dimensions at once, each rule moved onto its integrand.

A frame is a mean and a covariance. A standard rule is laid in it, the moments that
the rule finds become the next frame, and the rule grows until the integral settles.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from missfit.numerics.arrays import Array, Index
from missfit.numerics.gaussian import cholesky
from missfit.numerics.panels import LogIntegrand
from missfit.numerics.rules import log_sum

# Given the integrals' numbers: points (d, K, n or 1) and log weights (K, n or 1).
Rule = Callable[[Index], tuple[Array, Array]]

_MAX_MOVES = 10


def adapt_frames(
    log_integrand: LogIntegrand,
    mean: Array,
    covariance: Array,
    rules: Sequence[Rule],
    tolerance: float,
) -> tuple[Index, Array, Array, Array]:
    """Nodes for each integral, from first guesses (d, n) and (d, d, n) at its moments.

    The first rule only finds the frames. Each integral then takes the first of the
    others that changes its logarithm by less than `tolerance`, or else the last.
    Returns what `adapt_panels` does.
    """
    dimension, count = mean.shape
    mean, covariance = mean.copy(), covariance.copy()
    integral = np.zeros(count)

    def lay(rule: Rule, which: Index) -> tuple[Array, Array, Array, Array]:
        standard, log_weights = rule(which)
        standard = np.broadcast_to(standard, (*standard.shape[:2], len(which)))
        root = cholesky(covariance[..., which], 1e-13)
        offsets = np.einsum("ijn,jkn->ikn", root, standard)
        points = mean[:, None, which] + offsets
        log_weights = log_weights + np.log(np.diagonal(root)).sum(axis=1)
        owners = np.tile(which, len(log_weights))
        values = log_integrand(owners, points.reshape(dimension, -1))
        values = values.reshape(log_weights.shape)
        integral[which], shares = log_sum(values + log_weights)

        # A few heavy nodes say little about the spread: keep some of the old one.
        effective = 1 / np.maximum(np.square(shares).sum(axis=0), 1e-9)
        trust = effective / (effective + dimension**2 / 4) * (effective < 1e9)
        shift = (shares * offsets).sum(axis=1)
        offsets -= shift[:, None]
        found = np.einsum("ikn,jkn->ijn", offsets * shares, offsets)
        mean[:, which] += shift
        covariance[..., which] += trust * (found - covariance[..., which])
        return points, log_weights, values, effective

    which = np.arange(count)
    healthy = log_sum(_log_normal_weights(rules[0]))[1]
    enough = 0.4 / np.square(healthy).sum()
    for _ in range(_MAX_MOVES):
        which = which[lay(rules[0], which)[3] < enough]
        if not len(which):
            break

    which = np.arange(count)
    kept = []
    for rule in rules[1:]:
        before = integral[which]
        points, log_weights, values, _ = lay(rule, which)
        done = (np.abs(integral[which] - before) < tolerance) | (rule is rules[-1])
        owners = np.tile(which[done], (len(values), 1))
        kept.append((owners, points[..., done], log_weights[:, done], values[:, done]))
        which = which[~done]
        if not len(which):
            break
    owner, points, log_weights, values = (
        np.concatenate([part.reshape(*part.shape[:-2], -1) for part in parts], axis=-1)
        for parts in zip(*kept, strict=True)
    )
    return owner, points, log_weights, values


def _log_normal_weights(rule: Rule) -> Array:
    """The terms that the rule gives a standard normal: the best it can hope for."""
    points, log_weights = rule(np.zeros(1, dtype=np.intp))
    return np.asarray(log_weights - np.square(points).sum(axis=0) / 2)
