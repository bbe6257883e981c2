"""The columns that a model needs, for the rows that it may use."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from missfit.data.table import Column, Table
from missfit.errors import DataError
from missfit.model.expression import suggestion
from missfit.numerics.arrays import Array, Index, Mask

_LEAST_TO_LEARN = 10


def count_cases(rows: Mask, counts: Array | None) -> int:
    """How many cases these rows stand for."""
    return int(rows.sum() if counts is None else counts[rows].sum())


@dataclass(frozen=True)
class Sample:
    table: Table
    columns: dict[str, Column]
    rows: Index  # positions in the table
    weights: Array
    weights_are_counts: bool
    original: Table | None = None  # the table before its gaps were filled
    latent: Mapping[str, float] = field(default_factory=dict)  # with a likely spread

    @staticmethod
    def of(table: Table, columns: dict[str, Column]) -> Sample:
        """Every row of the table, unweighted."""
        return Sample(table, columns, np.arange(table.rows), np.ones(table.rows), False)

    @property
    def counts(self) -> Array | None:
        return self.weights if self.weights_are_counts else None

    def count(self, rows: Mask) -> int:
        return count_cases(rows, self.counts)

    def take(self, keep: Mask) -> Sample:
        if keep.all():
            return self
        columns = {name: column.take(keep) for name, column in self.columns.items()}
        return replace(
            self, columns=columns, rows=self.rows[keep], weights=self.weights[keep]
        )

    def having(self, columns: Iterable[Column]) -> Sample:
        """With these columns added, or in place of those of the same names."""
        return replace(self, columns=self.columns | {c.name: c for c in columns})

    def unfilled(self) -> dict[str, Array]:
        """The observed values of the columns in which others were imputed."""
        found, original = {}, self.original
        for name, column in self.columns.items():
            if original is not None and name in original.names:
                seen = original.present(name)[self.rows]
                if _LEAST_TO_LEARN <= seen.sum() < len(seen):
                    found[name] = np.where(seen, column.values, np.nan)
        return found

    def row_name(self, rows: Mask) -> str:
        """The first of these rows, as the user knows it."""
        return self.table.row_name(int(self.rows[rows.argmax()]))


def check_has_column(table: Table, name: str) -> None:
    if name not in table.names:
        raise DataError(
            f"The data have no column {name!r}." + suggestion(name, table.names)
        )


def read_column(table: Table, name: str, *, categorical: bool = False) -> Column:
    check_has_column(table, name)
    return table.column(name, categorical=categorical)
