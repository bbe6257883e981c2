"""The complete predictors' values in a planned study."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from missfit.analysis.planning.forms import Form, Pattern, pattern_of
from missfit.analysis.sampling import read_weights
from missfit.data.table import Table
from missfit.errors import DataError, ModelError
from missfit.numerics.arrays import Array, Index


@dataclass(frozen=True)
class Design:
    """One table, or those of several patterns, end to end."""

    table: Table
    weights: Array
    parts: Mapping[Pattern, Index]  # empty if every pattern shares the table

    @staticmethod
    def of(design: Any, weights: Any) -> Design:
        parts: dict[Pattern, Index] = {}
        if design is None:
            if weights is not None:
                raise ModelError("weights= names a column of design=. Give that too.")
            design = pd.DataFrame(index=range(1))
        elif isinstance(design, Mapping) and any(map(_is_table, design.values())):
            design, parts = _stacked(design)
        table = Table(design)
        if not (table.rows and all(map(len, parts.values()))):
            raise DataError("A design table has no rows. Give it at least one.")
        sizes: Array = np.ones(table.rows)
        if weights is not None:
            sizes = read_weights(table, weights, False, np.ones(table.rows, bool))
        if not all(sizes[own].any() for own in parts.values() or [slice(None)]):
            raise DataError("A design table's weights are all 0. Raise some.")
        return Design(table, sizes, parts)

    def rows_of(self, form: Form) -> tuple[Index, Array]:
        """Positions in the table, and weights that add to the form's share."""
        rows = np.arange(self.table.rows)
        if self.parts:
            if form.observed is None or form.observed not in self.parts:
                raise ModelError(
                    f"design= has no table for the pattern {form.observed or ()!r}. "
                    "Give one for each key of patterns=, or one table for all."
                )
            rows = self.parts[form.observed]
        rows = rows[self.weights[rows] > 0]
        return rows, form.share * self.weights[rows] / self.weights[rows].sum()


def _is_table(item: Any) -> bool:
    return isinstance(item, Mapping) or hasattr(item, "columns")


def _stacked(tables: Mapping[Any, Any]) -> tuple[pd.DataFrame, dict[Pattern, Index]]:
    frames, parts, start = [], {}, 0
    for key, own in tables.items():
        table = Table(own)
        columns = {name: table.series(name).array for name in table.names}
        frames.append(pd.DataFrame(columns, pd.RangeIndex(table.rows)))
        if pattern_of(key) in parts:
            raise ModelError(f"design= has two tables for {key!r}. Join them.")
        parts[pattern_of(key)] = np.arange(start, start := start + table.rows)
    stacked = pd.concat(frames, ignore_index=True)
    for name in stacked.columns:
        kinds = (frame[name].dtype for frame in frames if name in frame)
        # The table that has the most levels gives their order.
        declared = [kind for kind in kinds if isinstance(kind, pd.CategoricalDtype)]
        declared.sort(key=lambda kind: -len(kind.categories))
        if declared:
            levels = [x for kind in declared for x in kind.categories]
            levels = list(dict.fromkeys([*levels, *stacked[name].dropna().unique()]))
            stacked[name] = pd.Categorical(stacked[name], levels, declared[0].ordered)
    return stacked, parts
