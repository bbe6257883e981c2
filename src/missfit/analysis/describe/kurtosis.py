"""How heavy tails and rare levels widen the null distribution of Little's statistic."""

from __future__ import annotations

import numpy as np
from scipy.special import chdtrc

from missfit.data.patterns import sorted_by_pattern
from missfit.numerics.arrays import Array, Index

_BLOCK_CELLS = 200_000


def robust_pvalue(statistic: float, df: int, excess: float) -> float:
    """From the scaled chi-square with mean `df` and variance `2 df + excess`."""
    scale = 1 + max(excess, 0) / (2 * df)
    return float(max(chdtrc(df / scale, statistic / scale), chdtrc(df, statistic)))


def excess_variance(values: Array, starts: Index, counts: Array) -> float:
    r"""What the statistic's variance has beyond the chi-square's, under random gaps.

    A small pattern's mean is as far from normal as its rows are. With $z_a$ the
    standardised features and $\kappa_{ab}$ the cumulant of $(z_a, z_a, z_b, z_b)$, a
    pattern of $n_j$ cases adds $\kappa_{ab} / n_j$ for each pair that it has. As the
    variances are estimated, $J^2 / n$ is taken from the pair's $\sum_j 1 / n_j$, for
    its $J$ patterns and $n$ cases. Correlation between variables is not taken out,
    which tends to overstate the sum.

    Parameters
    ----------
    values
        Shape (features, rows), with NaN in the gaps; overwritten.
    starts
        The first feature of each variable. A variable's features share their gaps.
    counts
        The cases that each row stands for.
    """
    seen = np.array([~np.isnan(values[k]) for k in starts])
    for block, own in zip(np.split(values, starts[1:]), seen, strict=True):
        _whiten(block, counts * own)
    order, firsts = sorted_by_pattern(seen)
    sizes = np.add.reduceat(counts[order], firsts)
    kinds = seen.take(order[firsts], axis=1)
    cases, patterns, inverses = (
        _products(kinds, w) for w in (sizes, np.ones_like(sizes), 1 / sizes)
    )
    cases = np.maximum(cases, 1)
    crossed = _products(values, counts) ** 2
    crossed = np.add.reduceat(np.add.reduceat(crossed, starts), starts, axis=1)
    # Summed within a variable, the squares do not depend on which level was dropped.
    square, fourth = np.zeros((2, *cases.shape))
    for rows in _blocks(values):
        distances = np.add.reduceat(values[:, rows] ** 2, starts)
        weighted = distances * counts[rows]
        square += weighted @ seen[:, rows].T.astype(float)
        fourth += weighted @ distances.T
    cumulants = (fourth - (square * square.T + 2 * crossed) / cases) / cases
    return float(np.sum(cumulants * np.maximum(inverses - patterns**2 / cases, 0)))


def _whiten(block: Array, weights: Array) -> None:
    """To mean 0 and covariance I where `weights` are positive, and to 0 elsewhere."""
    np.nan_to_num(block, copy=False)
    block -= (block @ weights / weights.sum())[:, None]
    block *= weights > 0
    root = np.linalg.cholesky(_products(block, weights) / weights.sum())
    block[:] = np.dot(np.linalg.inv(root), block)


def _blocks(matrix: Array) -> list[slice]:
    step = _BLOCK_CELLS // len(matrix) + 256
    return [slice(k, k + step) for k in range(0, matrix.shape[1], step)]


def _products(matrix: Array, weights: Array) -> Array:
    total = np.zeros((len(matrix), len(matrix)))
    for rows in _blocks(matrix):
        block = np.asarray(matrix[:, rows], float)
        total += (block * weights[rows]) @ block.T
    return total
