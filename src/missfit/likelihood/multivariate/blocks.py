"""Normal conditioning on blocks of rows that lack the same number of variables.

A block fits the processor's cache, and each of its patterns is inverted once.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from missfit.data.patterns import sorted_by_pattern
from missfit.numerics.arrays import Array, Index, sums_by
from missfit.numerics.gaussian import cholesky, invert

_BLOCK_NUMBERS = 150_000
# The work, rows times gaps squared, at which a pattern earns blocks of its own.
_OWN_BLOCK = 30_000


@dataclass(frozen=True)
class Block:
    rows: Index  # (n,): positions among those that were split
    values: Array  # (p, n), zero in the gaps
    lacking: Index  # (m, patterns)
    pattern: Index  # (n,)

    @cached_property
    def cells(self) -> Index:
        """The gaps' flat positions in `values`, shape (m, n)."""
        count = len(self.rows)
        return np.asarray(self.lacking.take(self.pattern, 1) * count + np.arange(count))

    @cached_property
    def pairs(self) -> Index:
        """Flat positions in a (p, p) matrix, shape (m, m, patterns)."""
        return np.asarray(self.lacking[:, None] * len(self.values) + self.lacking)

    @property
    def dimension(self) -> int:
        """How many variables each row has."""
        return len(self.values) - len(self.lacking)

    @property
    def suits_lapack(self) -> bool:
        """Whether its matrices are few or large, so that sweeping them is slower."""
        size, count = self.lacking.shape
        return bool(size > 20 or (size > 1 and count < 30))

    def seen(self) -> Array:
        """1 for a value and 0 for a gap, shape (p, n)."""
        seen = np.ones_like(self.values)
        seen.ravel()[self.cells] = 0
        return seen

    def by_pattern(self, weights: Array) -> Array:
        return sums_by(self.pattern, weights, self.lacking.shape[1])

    def times(self, matrices: Array, vectors: Array) -> Array:
        """Each row's vector (m, n) times its pattern's matrix (m, m, patterns)."""
        if matrices.shape[2] == 1:
            return np.asarray(matrices[:, :, 0] @ vectors)
        own = matrices.take(self.pattern, axis=2)
        return np.asarray(np.einsum("jkn,kn->jn", own, vectors))

    def condition(self, precision: Array, mean: Array) -> Conditioned:
        r"""Each gap moves to its mean, by $-\Lambda_{mm}^{-1}(\Lambda r)_m$."""
        residuals = self.values - mean
        pull = precision @ residuals
        spread = precision.take(self.pairs)
        if self.suits_lapack:
            stacked = spread.transpose(2, 0, 1)
            log_determinant = np.linalg.slogdet(stacked)[1]
            spread = np.linalg.inv(stacked).transpose(1, 2, 0)
        else:
            log_determinant = invert(spread)
        if len(self.lacking):
            residuals.ravel()[self.cells] -= self.times(spread, pull.take(self.cells))
        return Conditioned(self, residuals, pull, spread, log_determinant)


@dataclass(frozen=True)
class Conditioned:
    block: Block
    residuals: Array  # (p, n), with conditional means in the gaps
    pull: Array  # (p, n)
    spread: Array  # (m, m, patterns): the gaps' conditional covariance, C
    log_determinant: Array  # (patterns,): of the seen variables, less that of all

    @property
    def distances(self) -> Array:
        """Squared Mahalanobis distances of the seen values."""
        return np.asarray(np.einsum("jn,jn->n", self.residuals, self.pull).clip(0))

    def total_spread(self, by_pattern: Array) -> Array:
        """The weighted sum of C, shape (p, p)."""
        size = len(self.residuals)
        weighted = (self.spread * by_pattern).ravel()
        total = sums_by(self.block.pairs.ravel(), weighted, size * size)
        return total.reshape(size, size)

    def drawn(self, rng: np.random.Generator, scales: Array | None = None) -> Array:
        """The residuals, with gaps drawn; a row's covariance is C over its scale."""
        block = self.block
        if not len(block.lacking):
            return self.residuals
        if block.suits_lapack:
            stacked = self.spread.transpose(2, 0, 1)
            roots = np.linalg.cholesky(stacked).transpose(1, 2, 0)
        else:
            roots = cholesky(self.spread)
        noise = block.times(roots, rng.standard_normal(block.cells.shape))
        drawn = self.residuals.copy()
        drawn.ravel()[block.cells] += noise if scales is None else noise / scales**0.5
        return drawn


def split(values: Array) -> list[Block]:
    """From (p, rows) with NaN in the gaps."""
    missing = np.isnan(values)
    order, starts = sorted_by_pattern(missing)
    masks = np.ascontiguousarray(missing.take(order[starts], axis=1).T)
    counts, gaps = np.diff(starts, append=len(order)), masks.sum(axis=1)
    alone = counts * gaps**2 >= _OWN_BLOCK
    group = np.where(alone, len(values) + 1 + np.arange(len(gaps)), gaps)
    ranked = np.argsort(group, kind="stable")
    masks, counts, group = masks[ranked], counts[ranked], group[ranked]
    ends = np.append(0, np.cumsum(counts))
    pattern = np.repeat(np.arange(len(counts)), counts)
    shifts = starts[ranked] - ends[:-1]
    places = np.arange(len(order)) + shifts[pattern]
    order = order[places]

    blocks = []
    for first, last in pairwise([0, *np.flatnonzero(np.diff(group)) + 1, len(group)]):
        size = int(masks[first].sum())
        width = max(len(values), size**2 if last - first > 1 else 0, 20)
        length = max(_BLOCK_NUMBERS // width, 32)
        for start in range(ends[first], ends[last], length):
            run = slice(start, min(start + length, ends[last]))
            own = masks[pattern[run][0] : pattern[run][-1] + 1]
            lacking = np.nonzero(own)[1].reshape(len(own), size).T.copy()
            room = np.empty((len(values), run.stop - start))
            blocks.append(
                Block(order[run], room, lacking, pattern[run] - pattern[start])
            )
    # One variable at a time stays in the cache while it is gathered.
    for j, variable in enumerate(values):
        for block in blocks:
            variable.take(block.rows, out=block.values[j], mode="clip")
    for block in blocks:
        block.values.ravel()[block.cells] = 0
    return blocks
