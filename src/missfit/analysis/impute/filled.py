"""One table with its gaps, and the values that fill them in each imputation."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from missfit.data.completed import Cells, Completer
from missfit.data.table import Column, Table
from missfit.imputation.variables import Variable
from missfit.model.derived import Transformed
from missfit.numerics.arrays import Array, Index


@dataclass(frozen=True)
class Filled:
    """`cells` has, for each column, rows (gaps,) and coded values (m, gaps)."""

    completer: Completer
    columns: Mapping[str, Column]
    cells: Mapping[str, tuple[Index, Array]]
    m: int

    @staticmethod
    def of(
        table: Table,
        original: Mapping[str, Column],
        variables: Mapping[str, Variable],
        draws: Mapping[str, Array],
        m: int,
    ) -> Filled:
        """What the rules deduced is filled too; in a new column it counts as seen."""
        cells, new, columns = {}, {}, {}
        for name, variable in variables.items():
            if isinstance(name, Transformed):
                continue
            known, column = variable.column, original[name]
            if name not in table.names:
                new[str(name)], column = (variable.seen, known.observed), known
            columns[str(name)] = column
            rows = np.union1d(np.flatnonzero(known.seen & ~column.seen), variable.gaps)
            if len(rows):
                values = np.tile(known.values[rows], (m, 1))
                values[:, rows.searchsorted(variable.gaps)] = draws.get(name, np.nan)
                cells[str(name)] = np.asarray(rows, np.intp), values
        if new:
            table = Table(Completer(table, columns).table(new))
        return Filled.of_cells(table, columns, cells, m)

    @staticmethod
    def of_cells(
        table: Table,
        columns: Mapping[str, Column],
        cells: Mapping[str, tuple[Index, Array]],
        m: int,
    ) -> Filled:
        # Only the levels are kept: the values are in the table.
        coding = {
            n: Column(n, np.empty(0), c.levels, c.ordered) for n, c in columns.items()
        }
        return Filled(Completer(table, coding), coding, cells, m)

    @property
    def table(self) -> Table:
        return Table(self.completer.native)

    def __getitem__(self, k: int) -> Cells:
        return {name: (rows, values[k]) for name, (rows, values) in self.cells.items()}

    def observed(self, name: str) -> Array:
        """Coded as the cells are."""
        return self.table.column_like(self.columns[name]).observed
