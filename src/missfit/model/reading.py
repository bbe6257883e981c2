"""Reads a model's variables from a table, with their reasons and their bounds."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from missfit.data.reasons import SUFFIX, as_reasons
from missfit.data.table import Column, Table
from missfit.errors import DataError, ModelError
from missfit.model.chain import categories_in
from missfit.model.coarse import bound_names
from missfit.model.derived import Composition, Indicator, Interval, Transformed, sources
from missfit.model.equation import Equation
from missfit.model.expression import Expression, suggestion
from missfit.model.sample import check_has_column, read_column
from missfit.model.spec import Bound, Model
from missfit.numerics.arrays import Array, Mask


def read_columns(
    model: Model, written: Sequence[Equation], table: Table, also: Sequence[str] = ()
) -> dict[str, Column]:
    """Each variable of the model, then the reasons and bounds of those with gaps."""
    factors = [f for e in written for formula in e.formulas for f in formula.factors]
    categories = {*categories_in(factors)}
    categories |= {name for name, family in model.family.items() if family.categorical}
    used = [name for e in written for name in e.variables]
    used += [*model.auxiliary, *filter(None, (e.known for e in written))]
    used += filter(None, (family.known_column for family in model.family.values()))
    watched = [*(e.gap.variable for e in written if e.gap), *model.waves, *also]
    columns = read_variables(model, [*used, *watched], table, categories)
    _check_one_form(columns, used)
    made_from = [column for name in columns for column in (name, *sources(name))]
    for option, known in (("bounds", used), ("reasons", made_from)):
        for name in set(getattr(model, option)) - set(known):
            raise ModelError(
                f"{option}= names {name!r}, which is not a variable of the model."
                + suggestion(name, dict.fromkeys(known))
            )
    return columns


def read_variables(
    model: Model, names: Iterable[str], table: Table, categories: Collection[str] = ()
) -> dict[str, Column]:
    """An indicator's values depend on the rows, so its variable is read for it."""
    plain = (n.gap.variable if isinstance(n, Indicator) else n for n in names)
    columns: dict[str, Column] = {}
    beside: list[Column] = []
    for name in dict.fromkeys(plain):
        ends = name.ends if isinstance(name, Interval) else model.bounds.get(name)
        if name in model.latent:
            columns[name] = Column(name, np.full(table.rows, np.nan))
            continue
        if isinstance(name, Composition):
            parts = [read_column(table, part).values for part in name.parts]
            columns[name] = Column(name, np.fmax.reduce(parts))
            continue
        if name in table.names and not set(sources(name)) & set(table.names):
            columns[name] = table.column(name)  # from `simulate`
        elif ends is None or _needs_no_bounds(name, ends, table):
            columns[name] = _variable(name, table, name in categories)
        else:
            columns[name], *bounds = _bounded(name, ends, table)
            beside += bounds
        beside += filter(None, [reasons_beside(model, name, table)])
    return {column.name: column for column in beside} | columns


def recoded(table: Table, known: Column) -> Column:
    """The table's column with the codes of `known`; further levels get later ones."""
    if known.levels is None:
        return table.column_like(known)
    series = table.series(known.name)
    if isinstance(series.dtype, pd.CategoricalDtype):
        found = pd.Categorical(series)
        codes, labels = found.codes, found.categories.tolist()
    else:
        codes, distinct = pd.factorize(series)
        labels = distinct.tolist()
    place = {level: k for k, level in enumerate(known.levels)}
    if not all(label in place for label in labels):
        column = table.column(known.name, categorical=True)
        labels = column.decode(column.distinct).tolist()
        codes = column.distinct.searchsorted(column.values)
    lookup = np.array([*(place.setdefault(x, len(place)) for x in labels), np.nan])
    return Column(known.name, lookup[codes], tuple(place), known.ordered)


def reasons_beside(model: Model, name: str, table: Table) -> Column | None:
    given = [model.reasons[n] for n in (name, *sources(name)) if n in model.reasons]
    given += [n + SUFFIX for n in sources(name) if n + SUFFIX in table.names]
    if not given:
        return None
    return as_reasons(name, read_column(table, given[0], categorical=True))


def _variable(name: str, table: Table, categorical: bool = False) -> Column:
    if not isinstance(name, Transformed):
        return read_column(table, name, categorical=categorical)
    inputs = [read_column(table, column) for column in sources(name)]
    values = _evaluated(name.expression, inputs)
    # An undefined value is marked, to be refused if its row is used.
    seen = np.logical_and.reduce([column.seen for column in inputs])
    return Column(name, np.where(seen & np.isnan(values), np.inf, values))


def _evaluated(expression: Expression, inputs: Sequence[Column]) -> Array:
    named = {column.name: column.decode(column.values) for column in inputs}
    values = np.asarray(expression.evaluate(named))
    if values.dtype.kind != "f":
        raise ModelError(f"{expression.text!r} gives text, not numbers.")
    return values


def _needs_no_bounds(
    name: str, ends: Sequence[Bound | Expression], table: Table
) -> bool:
    """New rows in which the variable is always seen may leave out its bounds."""
    absent = any(isinstance(end, str) and end not in table.names for end in ends)
    return absent and name in table.names and bool(table.present(name).all())


def _bounded(
    name: str, ends: Sequence[Bound | Expression], table: Table
) -> list[Column]:
    """The variable, then its lower and upper bounds, blank where it is known."""
    lower, upper = (read_end(end, table) for end in ends)
    values = np.full(table.rows, np.nan)
    if not isinstance(name, Interval) and set(sources(name)) <= set(table.names):
        column = _variable(name, table)
        if column.levels is not None:
            raise DataError(
                f"{name!r} holds categories, and bounds need numbers. Store its levels "
                "as numbers, and give it the ordinal family."
            )
        values = column.values
    values = np.where(np.isnan(values) & (lower == upper), lower, values)
    known = ~np.isnan(values)
    lower = np.where(known | (lower == -np.inf), np.nan, lower)
    upper = np.where(known | (upper == np.inf), np.nan, upper)
    return list(
        map(Column, (name, *bound_names(name)), (values, lower, upper), strict=True)
    )


def read_end(end: Bound | Expression, table: Table) -> Array:
    if not isinstance(end, str | Expression):
        return np.full(table.rows, np.nan if end is None else end)
    names = [end] if isinstance(end, str) else end.names
    for name in names:
        check_has_column(table, name)
    inputs = [table.limits(name) for name in names]
    values = inputs[0].values if isinstance(end, str) else _evaluated(end, inputs)
    if inputs and (bad := np.isnan(values) & _seen(inputs, np.all)).any():
        raise DataError(
            f"A bound made from {names[0]!r} is undefined in "
            f"{table.row_name(int(bad.argmax()))}. Correct the value, or blank it."
        )
    return np.broadcast_to(values, table.rows)


def _check_one_form(columns: dict[str, Column], used: Sequence[str]) -> None:
    for name in (name for name in used if isinstance(name, Transformed)):
        shared = [n for n in sources(name) if n in used]
        filled = _seen([columns[n] for n in used if n in columns], np.any)
        if len(shared) == len(sources(name)) or not all(
            columns[n].seen[filled].all() for n in shared
        ):
            raise ModelError(
                f"{name!r} is made from {shared[0]!r}, which the model also uses as it "
                "is. Use one form of it throughout."
            )


def _seen(columns: Sequence[Column], combine: Callable[..., Any]) -> Mask:
    return np.asarray(combine([column.seen for column in columns], axis=0))
