"""Puts gaps and their reasons into a copy of a table, and changes nothing else."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from missfit.data.completed import Completer
from missfit.data.table import Table, level_label, without_views
from missfit.model.sample import check_has_column
from missfit.numerics.arrays import Mask

# Rows, by the name of a column or by the label of a reason.
Marks = dict[str, Mask]


def seen_in(table: Table, name: str) -> Mask:
    """The rows that have a value, in a column of any type. Blank text is none."""
    check_has_column(table, name)
    series = table.series(name)
    if series.dtype.kind in "OU" and not table.unusable(name):
        return table.column(name, categorical=True).seen
    return series.notna().to_numpy()


def blanked(table: Table, gaps: Marks, reasons: Mapping[str, Marks]) -> Any:
    for name in gaps:
        table.check_single(name)
    new = {
        name: _labels(marks, table.rows)
        for name, marks in reasons.items()
        if name not in table.names
    }
    data = (_in_pandas if table.is_labelled else _in_native)(table, gaps, new)
    old = {name: marks for name, marks in reasons.items() if name not in new}
    return _relabelled(Table(data), old) if old else data


def _labels(marks: Marks, size: int) -> Any:
    labels = np.full(size, None)
    for label, rows in marks.items():
        labels[rows] = label
    return labels


def _in_pandas(table: Table, gaps: Marks, new: Mapping[str, Any]) -> pd.DataFrame:
    frame: pd.DataFrame = table.native.copy()
    for place, name in enumerate(map(str, table.native.columns)):
        if name in gaps:
            frame.isetitem(place, _without(table.native.iloc[:, place], gaps[name]))
    for name, labels in new.items():
        frame[name] = labels
    return frame


def _without(series: pd.Series[Any], rows: Mask) -> Any:
    if isinstance(series.dtype, pd.ArrowDtype):
        return pd.arrays.ArrowExtensionArray(
            _arrow_without(series.array.__arrow_array__(), rows)
        )
    array: Any = series.array
    if series.dtype.kind in "iub" and isinstance(
        series.dtype, np.dtype | pd.SparseDtype
    ):
        array = pd.array(np.asarray(array))  # nullable, as floats would round them
    taken = array.take(np.where(rows, -1, np.arange(len(rows))), allow_fill=True)
    # Left to itself, pandas infers another type for objects.
    return pd.Series(taken, series.index, object) if series.dtype == object else taken


def _arrow_without(array: Any, rows: Mask) -> Any:
    import pyarrow as pa

    plain = without_views(array)
    taken = plain.take(pa.array(np.arange(len(rows)), mask=rows))
    return taken if plain is array else taken.cast(array.type)


def _in_native(table: Table, gaps: Marks, new: Mapping[str, Any]) -> Any:
    frame = nw.from_native(table.native, eager_only=True).clone()
    data, backend = frame.to_native(), frame.implementation
    for name, rows in gaps.items():
        if backend.is_polars():
            column = data.get_column(name)
            order = type(column)(np.arange(len(rows))).scatter(rows.nonzero()[0], None)
            data = data.with_columns(column.gather(order))
        else:
            field = data.field(name).with_nullable(True)
            column = _arrow_without(data[name], rows)
            data = data.set_column(table.names.index(name), field, column)
    for name, labels in new.items():
        column = nw.new_series(name, labels.tolist(), nw.String, backend=backend)
        data = nw.from_native(data).with_columns(column).to_native()
    return data


def _relabelled(table: Table, reasons: Mapping[str, Marks]) -> Any:
    """With new reasons among the old, in the column's own type if that has room."""
    columns, cells = {}, {}
    for name, marks in reasons.items():
        column = table.column(name, categorical=True)
        old = column.distinct.tolist() if column.levels is None else column.levels
        levels = list(dict.fromkeys([*map(level_label, old), *marks]))
        codes = np.full(table.rows, np.nan)
        for label, rows in marks.items():
            codes[rows] = levels.index(label)
        columns[name] = replace(column, levels=tuple(levels))
        cells[name] = np.arange(table.rows), codes
    return Completer(table, columns).table(cells)
