"""Whole patterns of gaps, dealt to the rows completely at random."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from missfit.analysis.ampute.blanking import Marks, seen_in
from missfit.analysis.ampute.streams import stream_for
from missfit.analysis.job import read_table
from missfit.data.patterns import Patterns
from missfit.data.reasons import SUFFIX
from missfit.data.table import Table
from missfit.errors import DataError, ModelError
from missfit.model.expression import suggestion
from missfit.model.sample import check_has_column
from missfit.model.spec import read_names
from missfit.numerics.arrays import Array, Mask


@dataclass(frozen=True)
class Shares:
    names: Sequence[str]
    hidden: Mask  # (variables, patterns)
    sizes: Array  # in proportion to the patterns' shares

    @staticmethod
    def copied(table: Table, like: Any) -> Shares:
        other = read_table(like)
        variables = [name for name in other.names if not name.endswith(SUFFIX)]
        seen = {name: seen_in(other, name) for name in variables}
        names = [name for name in variables if not seen[name].all()]
        for name in (name for name in names if name not in table.names):
            raise DataError(
                f"like= has gaps in {name!r}, which the data lack. Drop or rename that "
                "column." + suggestion(name, table.names)
            )
        if not names:
            _check_complete(table, other)
            return Shares([], np.empty((0, 1), dtype=bool), np.ones(1))
        masks = np.array([seen[name] for name in names])
        found = Patterns.of(masks, ~masks, np.ones(other.rows, np.int64))
        return Shares(names, found.hidden, found.counts.astype(float))

    @staticmethod
    def stated(table: Table, patterns: Any) -> Shares:
        items = list(patterns.items()) if hasattr(patterns, "items") else []
        if not items or not all(
            isinstance(x, Real) and 0 <= float(x) < math.inf for _, x in items
        ):
            raise ModelError(
                "patterns must map tuples of observed variables to counts or shares, "
                "as in {('x', 'y'): 0.6, ('y',): 0.4}."
            )
        observed = [read_names(key) for key, _ in items]
        names = list(dict.fromkeys(name for own in observed for name in own))
        for name in names:
            check_has_column(table, name)
        sizes = np.array([x for _, x in items], dtype=float)
        if min(abs(sizes.sum() - 1), abs(sizes.sum() - table.rows)) > 1e-6:
            raise ModelError(
                f"The patterns add to {sizes.sum():.10g}. Give counts that add to the "
                f"{table.rows} rows, or shares that add to 1."
            )
        hidden = np.array([[name not in own for own in observed] for name in names])
        return Shares(names, hidden, sizes)

    def dealt(self, table: Table, seed: int) -> Marks:
        hidden = {
            n: own for n, own in zip(self.names, self.hidden, strict=True) if own.any()
        }
        if not hidden:
            return {}
        first = next(name for name in table.names if name in hidden)
        rng = stream_for(seed, table, first, seen_in(table, first))
        # One random shift rounds every count up or down, and keeps it right on average.
        ends = np.append(0, np.cumsum(self.sizes))
        ends = np.round(ends / ends[-1] * table.rows, 6)
        counts = np.diff(np.floor(ends + rng.random()).astype(np.intp))
        of_row = rng.permutation(np.repeat(np.arange(len(counts)), counts))
        return {name: own[of_row] for name, own in hidden.items()}


def _check_complete(table: Table, like: Table) -> None:
    """A table with no gaps may be meant, unless it cannot be like the data."""
    shared = [name for name in like.names if name in table.names]
    if not shared:
        raise DataError(
            "like= has no gaps, and none of the data's columns. Give a table whose "
            "columns have the same names."
        )

    def flags(own: Table) -> bool:
        return all(own.series(name).dtype.kind == "b" for name in shared)

    if flags(like) and not flags(table):
        raise DataError(
            "like= holds only True and False, and has no gaps to copy. Give the "
            "incomplete table itself, not its isna()."
        )
