"""The cells of a table in which each partly classified row may lie."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from missfit.numerics.arrays import Array, Index, Mask
from missfit.numerics.rules import log_sum_runs


def distinct_rows(codes: Index, sizes: Sequence[int]) -> tuple[Index, Index]:
    """Of (variables, rows): one row of each kind, and each row's kind."""
    key, bound = np.zeros(codes.shape[1], np.int64), 1
    for own, size in zip(codes, sizes, strict=True):
        if bound * size >= 2**62:
            key, bound = np.unique(key, return_inverse=True)[1], len(key)
        key, bound = key * size + own, bound * size
    _, first, kind = np.unique(key, return_index=True, return_inverse=True)
    return first, kind


def _runs(starts: Index, counts: Index) -> Index:
    """The ranges from each start, end to end."""
    shifts = starts - (np.cumsum(counts) - counts)
    return np.asarray(np.arange(counts.sum()) + np.repeat(shifts, counts))


@dataclass(frozen=True)
class Candidates:
    """Row i may lie in `cells[starts[i]:starts[i + 1]]`."""

    starts: Index
    cells: Index

    @staticmethod
    def of(codes: Index, options: Sequence[Mask], allowed: Mask) -> Candidates:
        """`options[j][code]` marks the levels of variable j that a code stands for.

        Cells are numbered among the `allowed`, with the last variable fastest.
        """
        row = np.arange(codes.shape[1])
        cells = np.zeros_like(row)
        for own, meant in zip(codes, options, strict=True):
            sizes = meant.sum(axis=1)
            counts = sizes[own[row]]
            places = _runs((np.cumsum(sizes) - sizes)[own[row]], counts)
            cells = (
                np.repeat(cells * meant.shape[1], counts) + meant.nonzero()[1][places]
            )
            row = np.repeat(row, counts)
        kept = allowed[cells]
        counts = np.bincount(row[kept], minlength=codes.shape[1])
        return Candidates(
            np.append(0, counts.cumsum()), allowed.cumsum()[cells[kept]] - 1
        )

    @cached_property
    def counts(self) -> Index:
        return np.diff(self.starts)

    @cached_property
    def row(self) -> Index:
        return np.repeat(np.arange(len(self.counts)), self.counts)

    def take(self, rows: Index) -> Candidates:
        counts = self.counts[rows]
        cells = self.cells[_runs(self.starts[rows], counts)]
        return Candidates(np.append(0, counts.cumsum()), cells)

    def matrix(self, values: Array, size: int) -> csr_array:
        """Shape (rows, cells)."""
        return csr_array((values, self.cells, self.starts), (len(self.counts), size))

    def posterior(self, logs: Array) -> tuple[Array, Array]:
        """From joint log densities: each candidate's chance, and each row's log sum."""
        totals, chances = log_sum_runs(logs, self.starts[:-1])
        return chances, totals

    def pick(self, chances: Array, rng: np.random.Generator) -> Index:
        """One candidate for each row, as a position in `cells`."""
        first, running = self.starts[:-1], np.cumsum(chances)
        targets = running[first] - chances[first] + rng.random(len(first))
        return np.clip(running.searchsorted(targets), first, self.starts[1:] - 1)

    def allocate(self, chances: Array, cases: Array, rng: np.random.Generator) -> Array:
        """How many of each row's `cases` go to each of its candidates."""
        drawn = np.empty(len(chances))
        for rows, places in self._by_count:
            drawn[places] = rng.multinomial(cases[rows].astype(int), chances[places])
        return drawn

    @cached_property
    def _by_count(self) -> list[tuple[Index, Index]]:
        groups = {int(n): np.flatnonzero(self.counts == n) for n in set(self.counts)}
        return [
            (r, self.starts[r, None] + np.arange(n)) for n, r in sorted(groups.items())
        ]
