"""Rejection sampling for many rows at once."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from missfit.numerics.arrays import Array, Index

_ROUNDS = 11  # each with twice the candidates of the one before
_EFFECTIVE = 30
_ELEMENTS = 2_000_000


def accepted(
    propose: Callable[[Index], tuple[Array, Array]],
    shape: tuple[int, int],
    rng: np.random.Generator,
) -> Array:
    """A draw (values, rows), from candidates and their log chances of acceptance.

    A row that has accepted none, once its candidates are as good as 30 true draws or
    number 2,000, takes one of them in proportion to its chance.
    """
    draws, best = np.full(shape, np.nan), np.full(shape[1], -np.inf)
    sums = np.full((2, shape[1]), -np.inf)  # the logs, of the chances and their squares
    for turn in range(_ROUNDS):
        enough = 2 * sums[0] > sums[1] + np.log(_EFFECTIVE)
        left, copies = np.flatnonzero((best < np.inf) & ~enough), 2**turn
        step = max(_ELEMENTS // (copies * max(shape[0] ** 2, 30)), 1)
        for rows in (left[k : k + step] for k in range(0, len(left), step)):
            found, chances = propose(np.tile(rows, copies))
            chances = np.nan_to_num(chances, nan=-np.inf).reshape(copies, -1)
            taken = np.log(rng.random(chances.shape)) <= chances
            merit = np.where(taken, np.inf, chances + rng.gumbel(size=chances.shape))
            chosen = merit.argmax(axis=0) * len(rows) + np.arange(len(rows))
            better = merit.max(axis=0) >= best[rows]
            draws[:, rows[better]] = found[:, chosen[better]]
            more = np.logaddexp.reduce([chances, 2 * chances], axis=1)
            sums[:, rows] = np.logaddexp(sums[:, rows], more)
            best[rows] = np.maximum(best[rows], merit.max(axis=0))
    return draws
