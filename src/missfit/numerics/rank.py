"""Exact linear dependence among variables that have gaps."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from scipy.linalg.lapack import dpotrf, dpstrf

from missfit.numerics.arrays import Array, Index, Mask

# The share of a variable's variance that the others must leave unexplained.
_LEAST_UNEXPLAINED = 1e-12


def dependent_sets(matrix: Array, constant: bool = True) -> Iterator[Index]:
    """Sets of rows of which the last is a combination of the others (and a constant).

    A set is looked for among the rows without gaps, and then on the columns without
    gaps. It must hold on every column that has all of its members.
    """
    whole = np.flatnonzero(~np.isnan(matrix.sum(axis=1)))
    if len(whole) == len(matrix):
        yield from _dependent(matrix, constant)
        return
    for members in _dependent(matrix[whole], constant):
        yield whole[members]
    gaps = np.isnan(matrix)
    complete = ~gaps.any(axis=0)
    if complete.sum() > len(matrix) + 1:
        candidates = list(_dependent(matrix[:, complete], constant))
    else:
        candidates = [np.array([j, k]) for k in range(len(matrix)) for j in range(k)]
    candidates += [
        np.array([k]) for k in np.flatnonzero(_never_varies(matrix) & constant)
    ]
    for members in candidates:
        together = ~gaps[members].any(axis=0)
        if not together.all() and together.sum() > len(members) + 1:
            for inner in _dependent(matrix[members][:, together], constant):
                yield members[inner]


def independent_columns(gram: Array, least: float) -> tuple[Index, Array]:
    """The columns that each add this share to the others, and their lower factor."""
    used = np.flatnonzero(gram.diagonal() > 0)
    if not len(used):
        return used, np.empty((0, 0))
    norms = np.sqrt(gram.diagonal()[used])
    scaled = gram[np.ix_(used, used)] / norms / norms[:, None]
    root, order, rank, _ = dpstrf(scaled, tol=least, lower=True)
    kept = order[:rank] - 1
    return used[kept], np.tril(root[:rank, :rank]) * norms[kept, None]


def _never_varies(matrix: Array) -> Mask:
    return np.asarray(np.fmax.reduce(matrix, axis=1) == np.fmin.reduce(matrix, axis=1))


def _dependent(matrix: Array, constant: bool) -> Iterator[Index]:
    if constant:
        matrix = matrix - matrix[:, :1]  # leaves a constant row exactly zero
        matrix -= matrix.mean(axis=1, keepdims=True)
    gram = matrix @ matrix.T
    norms = np.sqrt(np.diag(gram))
    gram /= np.outer(*[np.where(norms > 0, norms, 1)] * 2)
    kept = np.arange(len(matrix))
    while len(kept):
        root, failed = dpotrf(gram[np.ix_(kept, kept)], lower=True)
        small = (
            np.diag(root)[: failed - 1 if failed else None] ** 2 < _LEAST_UNEXPLAINED
        )
        if not (failed or small.any()):
            return
        k = int(small.argmax()) if small.any() else failed - 1
        before = kept[:k]
        slopes = np.linalg.solve(gram[np.ix_(before, before)], gram[before, kept[k]])
        yield np.append(before[np.abs(slopes) > 1e-6], kept[k])
        kept = np.delete(kept, k)
