"""The columns that a model needs, read from the table for the rows that it may use."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from missfit.data.table import Column, Table
from missfit.errors import DataError, ModelError
from missfit.model.chain import categories_in
from missfit.model.expression import Expression, suggestion
from missfit.model.spec import Equation, Model
from missfit.numerics.arrays import Array, Index, Mask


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


def read_columns(
    model: Model, written: Sequence[Equation], table: Table
) -> dict[str, Column]:
    """Each variable of the model, the analysis's response first."""
    factors = [f for e in written for formula in e.formulas for f in formula.factors]
    categories = {*categories_in(factors)}
    categories |= {name for name, family in model.family.items() if family.categorical}
    derived = {
        e.variable: e.formula.response for e in written if not e.formula.response.column
    }
    names = [name for e in written for name in (e.variable, *e.predictors)]
    names += [
        *model.auxiliary,
        *filter(None, (f.known_column for f in model.family.values())),
    ]
    names += filter(None, (e.known for e in written))
    columns = {
        name: _derive(derived[name], table)
        if name in derived
        else read_column(table, name, categorical=name in categories)
        for name in dict.fromkeys(names)
    }
    for name, expression in derived.items():
        shared = [n for n in expression.names if n in columns]
        if len(shared) == len(expression.names) or not all(
            columns[n].seen[columns[name].seen | _any_seen(columns)].all()
            for n in shared
        ):
            raise ModelError(
                f"{name!r} is made from {shared[0]!r}, which the model also uses as it "
                "is. Use one form of it throughout."
            )
    return columns


def _any_seen(columns: dict[str, Column]) -> Mask:
    return np.asarray(np.any([column.seen for column in columns.values()], axis=0))


def _derive(expression: Expression, table: Table) -> Column:
    if expression.text in table.names and not set(expression.names) & set(table.names):
        return table.column(expression.text)  # as `simulate` names it
    inputs = [read_column(table, name) for name in expression.names]
    values = np.asarray(
        expression.evaluate({c.name: c.decode(c.values) for c in inputs})
    )
    if values.dtype.kind != "f":
        raise ModelError(f"{expression.text!r} gives text, not numbers.")
    # An undefined value is marked, to be refused if its row is used.
    seen = np.logical_and.reduce([column.seen for column in inputs])
    return Column(expression.text, np.where(seen & np.isnan(values), np.inf, values))
