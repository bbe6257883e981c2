"""The typed table: any pandas, Polars or Arrow table as columns of floats.

Types and levels are decided here, once. A gap is NaN, and a category is the
position of its level.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype, is_numeric_dtype

from missfit.errors import DataError
from missfit.numerics.arrays import Array, Index, Mask

Level = str | float

_NUMBERS = {"floating", "integer", "mixed-integer-float", "decimal", "boolean", "empty"}
_FILLED = "missfit_filled"
_TIMES = ("date", "time", "period")


def level_label(level: Level) -> str:
    """1.0 is spelt 1, so that names do not depend on how numbers are stored."""
    return level if isinstance(level, str) else repr(float(level)).removesuffix(".0")


@dataclass(frozen=True)
class Column:
    name: str
    values: Array
    levels: tuple[Level, ...] | None = None  # None for numbers
    ordered: bool = False

    @cached_property
    def seen(self) -> Mask:
        return ~np.isnan(self.values)

    @cached_property
    def observed(self) -> Array:
        return self.values if self.seen.all() else self.values[self.seen]

    @cached_property
    def distinct(self) -> Array:
        return np.unique(self.observed)

    def has_at_most(self, count: int) -> bool:
        """Whether there are at most `count` distinct values; quick when not."""
        few = len(set(self.observed[:100].tolist())) <= count
        return few and len(self.distinct) <= count

    def take(self, rows: Index | Mask) -> Column:
        return replace(self, values=self.values[rows])

    def with_values(self, values: Array) -> Column:
        return replace(self, values=values)

    def label(self, value: float) -> str:
        return level_label(value if self.levels is None else self.levels[int(value)])

    def decode(self, values: Array) -> Any:
        """The levels that `values` stand for, with NaN in the gaps."""
        if self.levels is None:
            return values
        text = any(isinstance(level, str) for level in self.levels)
        lookup = np.array([*self.levels, np.nan], dtype=object if text else float)
        return lookup[np.nan_to_num(values, nan=-1).astype(np.intp)]

    def to_pandas(self) -> Any:
        if self.levels is None:
            return self.values
        codes = np.nan_to_num(self.values, nan=-1).astype(np.intp)
        return pd.Categorical.from_codes(codes, pd.Index(self.levels), self.ordered)


class Table:
    """Reads the caller's columns on demand, and never changes them."""

    def __init__(self, data: Any) -> None:
        if isinstance(data, Mapping):
            try:
                data = pd.DataFrame(dict(data))
            except ValueError as error:
                raise DataError(f"The columns do not form a table: {error}.") from None
        self._frame = data if isinstance(data, pd.DataFrame) else _wrap(data)
        self._positions: dict[str, list[int]] = {}
        for position, name in enumerate(self._frame.columns):
            self._positions.setdefault(str(name), []).append(position)
        self.names = tuple(self._positions)
        self.rows = len(self._frame)
        self.is_labelled = isinstance(self._frame, pd.DataFrame)
        self.index: pd.Index[Any] = getattr(
            self._frame, "index", pd.RangeIndex(self.rows)
        )
        self.notes: list[str] = _caveats(data)

    @property
    def native(self) -> Any:
        """The caller's own table, which must not be changed."""
        frame = self._frame
        return frame if isinstance(frame, pd.DataFrame) else frame.to_native()

    def labels(self, names: Sequence[str]) -> pd.Index[Any]:
        """These columns as the caller's table calls them, which may not be text."""
        own = {str(label): label for label in self._frame.columns}
        return as_labels([own.get(name, name) for name in names])

    def row_name(self, position: int) -> str:
        return f"row {position + 1} (index {self.index[position]})"

    def check_single(self, name: str) -> None:
        if (count := len(self._positions[name])) > 1:
            raise DataError(
                f"{count} columns are named {name!r}. Rename or drop the duplicates."
            )

    def series(self, name: str) -> pd.Series[Any]:
        self.check_single(name)
        if isinstance(self._frame, pd.DataFrame):
            series = self._frame[self._frame.columns[self._positions[name][0]]]
            if hasattr(getattr(series.dtype, "pyarrow_dtype", None), "ordered"):
                import pyarrow

                return pd.Series(
                    pyarrow.chunked_array(series).to_pandas().array, series.index
                )
            return series
        column = self._frame.get_column(name)
        if column.dtype == nw.Categorical and self._frame.implementation.is_polars():
            column = column.cast(nw.String)  # its order is an accident of loading
        if self._frame.implementation.is_pyarrow():  # this keeps a dictionary's levels
            return pd.Series(without_views(column.to_native()).to_pandas(), name=name)
        if column.dtype in (nw.Int128, nw.UInt128):  # which pandas cannot take
            column = column.cast(nw.Float64)
        return column.to_pandas()

    def unusable(self, name: str) -> str | None:
        """What a column holds, if that is neither numbers nor labels."""
        series = self.series(name)
        if isinstance(series.dtype, pd.CategoricalDtype):
            return None
        if is_numeric_dtype(series.dtype):
            return "complex numbers" if series.dtype.kind == "c" else None
        seen = series.dropna()
        kind = infer_dtype(seen)
        if kind in _NUMBERS or kind == "string":
            return None
        if kind.startswith(_TIMES):
            return "dates"
        odd = next((x for x in seen if not isinstance(x, str | Real | np.bool_)), None)
        if isinstance(odd, list | tuple | np.ndarray):
            return "lists"
        return None if odd is None else f"values of the type {type(odd).__name__}"

    def column(self, name: str, *, categorical: bool = False) -> Column:
        """With `categorical`, text may look like numbers without being refused."""
        return self._typed(name, self.series(name), categorical)

    def limits(self, name: str) -> Column:
        """A column of bounds: numbers, which may be infinite."""
        series = self.series(name)
        numbers = pd.to_numeric(series, errors="coerce").to_numpy(
            float, na_value=np.nan
        )
        wrong = np.isnan(numbers) & series.notna().to_numpy()
        if wrong.any() or series.dtype.kind in "mM":
            raise DataError(
                f"{name!r} gives bounds, and is not a number in "
                f"{self.row_name(int(wrong.argmax()))}. Correct it, or blank it where "
                "there is no bound."
            )
        return Column(name, numbers)

    def present(self, name: str) -> Mask:
        """The rows in which a column of any type has a value."""
        if isinstance(self._frame, pd.DataFrame):
            return self._frame.iloc[:, self._positions[name][0]].notna().to_numpy()
        return self.series(name).notna().to_numpy()

    def column_like(self, known: Column) -> Column:
        """The column of that name, coded as `known` is."""
        new = self.column(known.name, categorical=known.levels is not None)
        if known.levels is None:
            if new.levels is not None and new.seen.any():
                raise DataError(
                    f"{known.name!r} held numbers when the model was fitted, and is "
                    "now text or categories. Convert it to numbers."
                )
            return new
        codes = {level_label(level): k for k, level in enumerate(known.levels)}
        values = np.full(self.rows, np.nan)
        for value in new.distinct:
            if new.label(value) not in codes:
                raise unseen_level(known.name, new.label(value), list(codes))
            values[new.values == value] = codes[new.label(value)]
        return replace(known, values=values)

    def like(self, frame: pd.DataFrame) -> Any:
        """A pandas table as the kind of table that this one came from."""
        if isinstance(self._frame, pd.DataFrame):
            return frame
        import pyarrow

        arrow = pyarrow.Table.from_pandas(frame, preserve_index=False)
        native = nw.from_arrow(arrow, backend=self._frame.implementation)
        for name in frame.columns:
            dtype = frame[name].dtype
            ordered = isinstance(dtype, pd.CategoricalDtype) and dtype.ordered
            if ordered and native.implementation.is_polars():
                levels = nw.Enum(map(level_label, frame[name].cat.categories))
                native = native.with_columns(native[name].cast(nw.String).cast(levels))
        return native.to_native()

    def _typed(self, name: str, series: pd.Series[Any], categorical: bool) -> Column:
        dtype = series.dtype
        if isinstance(dtype, pd.CategoricalDtype):
            codes = series.cat.codes.to_numpy()
            numeric = dtype.categories.dtype.kind in "iuf"
            levels = tuple(float(x) if numeric else str(x) for x in dtype.categories)
            values = np.where(codes < 0, np.nan, codes)
            return Column(name, values, levels, bool(dtype.ordered))
        if is_numeric_dtype(dtype) and dtype.kind != "c":
            return self._numbers(name, series.to_numpy(float, na_value=np.nan))
        seen = series.notna().to_numpy()
        kind = infer_dtype(series[seen])
        if kind in _NUMBERS or not seen.any():
            values = np.full(len(series), np.nan)
            values[seen] = series[seen].to_numpy(float)
            return self._numbers(name, values)
        if kind.startswith(_TIMES):
            raise DataError(
                f"{name!r} holds dates or times, which have no scale of their own. "
                "Convert it to a number, such as days since the study began."
            )
        return self._text(name, series, seen, categorical)

    def _numbers(self, name: str, values: Array) -> Column:
        infinite = np.isinf(values)
        if infinite.any():
            raise DataError(
                f"{name!r} is infinite in {self.row_name(int(infinite.argmax()))}. "
                "Correct the value, or blank it if it is unknown."
            )
        return Column(name, values)

    def _text(
        self, name: str, series: pd.Series[Any], seen: Mask, categorical: bool
    ) -> Column:
        codes, found = pd.factorize(series[seen].astype(str), sort=True)
        blank = np.array([not level.strip() for level in found])
        values = np.full(len(series), np.nan)
        values[seen] = np.where(blank, np.nan, np.cumsum(~blank) - 1)[codes]
        if blank.any():
            count = blank[codes].sum()
            self.notes.append(f"{count} blank texts in {name!r} were taken as missing.")
        column = Column(name, values, tuple(found[~blank]))
        if not categorical:
            self.refuse_mixed(column)
        return column

    def refuse_mixed(self, column: Column) -> None:
        levels = pd.Series(column.levels, dtype=object)
        numeric = pd.to_numeric(levels, errors="coerce").notna().to_numpy()
        in_rows = numeric[column.observed.astype(np.intp)]
        if not numeric.all() and (in_rows.mean() >= 0.5 or numeric.mean() > 0.5):
            row = int(np.flatnonzero(column.seen)[in_rows.argmin()])
            raise DataError(
                f"{column.name!r} mixes numbers with text: {self.row_name(row)} holds "
                f"{column.label(column.values[row])!r}. Replace the text by a number "
                "or a gap, or declare the column categorical."
            )


def as_labels(names: list[Any]) -> pd.Index[Any]:
    """Left to itself, pandas splits tuples, and makes 1 a float beside 2.5."""
    alike = len(set(map(type, names))) == 1
    return pd.Index(names, dtype=None if alike else object, tupleize_cols=False)


def unseen_level(name: str, label: str, known: list[str]) -> DataError:
    return DataError(
        f"{name!r} has the level {label!r}, which the fitted data lack. Recode it as "
        f"one of {', '.join(map(repr, known[:12]))}."
    )


def without_views(array: Any) -> Any:
    """Arrow has few kernels for the string views that Polars exports."""
    import pyarrow as pa

    kind = array.type
    if pa.types.is_dictionary(kind) and pa.types.is_string_view(kind.value_type):
        return array.cast(pa.dictionary(kind.index_type, pa.string(), kind.ordered))
    return array.cast(pa.large_string()) if pa.types.is_string_view(kind) else array


def with_caveat(data: Any, caveat: str) -> Any:
    """A table of our own making, marked so that any `Table` of it has this note.

    pandas and Arrow pass the mark on to most tables made from it; Polars does not.
    """
    text = "\n".join([*_caveats(data), caveat])
    if isinstance(data, pd.DataFrame):
        data.attrs[_FILLED] = text
    elif hasattr(data, "replace_schema_metadata"):
        metadata = data.schema.metadata or {}
        return data.replace_schema_metadata(metadata | {_FILLED.encode(): text})
    else:
        setattr(data, _FILLED, text)
    return data


def _caveats(data: Any) -> list[str]:
    if isinstance(data, pd.DataFrame):
        text = data.attrs.get(_FILLED, "")
    elif hasattr(data, "replace_schema_metadata"):
        text = (data.schema.metadata or {}).get(_FILLED.encode(), b"").decode()
    else:
        text = getattr(data, _FILLED, "")
    return str(text).splitlines()


def _wrap(data: Any) -> nw.DataFrame[Any]:
    try:
        frame: nw.DataFrame[Any] = nw.from_native(data, eager_only=True)
    except TypeError:
        raise DataError(
            f"The data must be a pandas, Polars or Arrow table, not "
            f"{type(data).__name__}. Open a file with mf.read(path), and collect a "
            "lazy table first."
        ) from None
    except nw.exceptions.DuplicateError as error:
        raise DataError(f"{' '.join(str(error).split())}. Rename them.") from None
    return frame
