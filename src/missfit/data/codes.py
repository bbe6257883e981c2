"""Turn codes such as -9 into gaps, and record the reason that each stands for."""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping
from numbers import Real
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api.types import is_list_like, is_string_dtype

from missfit.data.declarations import check_declared_columns
from missfit.data.layout import count
from missfit.data.reasons import (
    HIDDEN_MARK,
    NOT_APPLICABLE,
    SUFFIX,
    looks_inapplicable,
    reason_key,
    reason_label,
)
from missfit.data.table import Level, Table
from missfit.errors import DataError
from missfit.numerics.arrays import Mask

Codes = Mapping[Any, Mapping[Any, Any] | Collection[Any]]
Entries = Collection[Any] | Mapping[Any, Collection[Any]]
Labels = NDArray[np.object_]  # a text or None for each row


def decode(
    data: Any,
    codes: Codes | None = None,
    *,
    not_applicable: Entries = (),
    applicable: Entries = (),
) -> Any:
    """A copy of `data` with each coded cell a gap, labelled in `<column>__reason`.

    Parameters
    ----------
    data
        A pandas, Polars or Arrow table. The same kind comes back.
    codes
        Column to {code: label}, or to a list of codes that are their own labels.
        -9, -9.0 and "-9" are one code.
    not_applicable
        The labels or codes that mean there is no value to find, for all columns or
        by column. A code given by column need not be in `codes`.
    applicable
        Likewise, those that look like "not applicable" but do hide a value.
    """
    return Codebook(codes, not_applicable, applicable).apply(data)


class Codebook:
    """The options of `decode`, checked, with one spelling for columns and codes."""

    def __init__(
        self, codes: Codes | None, not_applicable: Entries, applicable: Entries
    ) -> None:
        self._codes = _checked_codes({} if codes is None else codes)
        self._absent = _Listed("not_applicable", not_applicable)
        self._hidden = _Listed("applicable", applicable)

    def __bool__(self) -> bool:
        return bool(self._codes or self._absent or self._hidden)

    def spellings(self, name: str) -> list[str]:
        """The cells that a reader must take out of a column before typing it."""
        listed = [e for e in self._absent.by_column.get(name, ()) if _is_text(e)]
        return [*self._codes.get(name, ()), *listed]

    def apply(
        self,
        data: Any,
        taken: Mapping[str, pd.Series[Any]] | None = None,
        keep_text: Collection[str] = (),
    ) -> Any:
        """Decode `data`. `taken` has, by column, the cells that a reader took out."""
        table = Table(data)
        check_declared_columns("codes", self._codes, table.names)
        for listed in (self._absent, self._hidden):
            check_declared_columns(listed.option, listed.by_column, table.names)
        names = [*self._codes, *self._absent.by_column]
        if self._absent or self._hidden:
            names += [n.removesuffix(SUFFIX) for n in table.names if n.endswith(SUFFIX)]

        values, reasons, notes = {}, {}, []
        for name in dict.fromkeys(names):
            recorded = _recorded(table, name + SUFFIX)
            labels = self._relabelled(name, recorded)
            if self._codes.get(name) or self._absent.by_column.get(name):
                series = table.series(name)
                codes = self._codes_of(name, recorded[series.isna().to_numpy()])
                new = self._find(name, codes, series, (taken or {}).get(name))
                coded = pd.notna(new)
                labels[coded] = new[coded]
                if name in self._codes or coded.any():
                    column = _without(series, coded, codes, name in keep_text)
                    values[name] = column, coded
                    notes.append(_note(name, new))
            if name in values or (labels != recorded).any():
                reasons[name] = labels
        self._absent.check_used()
        self._hidden.check_used()
        if table.is_labelled:
            return _into_pandas(data, values, reasons, notes)
        return _into_native(data, table, values, reasons)

    def _codes_of(self, name: str, at_gaps: Labels) -> dict[str, str]:
        codes = dict(self._codes.get(name, {}))
        labels = {*codes.values(), *at_gaps}
        for entry in self._absent.by_column.get(name, ()):
            # A reason numbered 3 says nothing of the cells that hold a real 3.
            if _is_text(entry) or entry not in labels:
                codes.setdefault(entry, entry)
        return codes

    def _find(
        self, name: str, codes: Mapping[str, str], *sources: pd.Series[Any] | None
    ) -> Labels:
        """The reason in each row where one of `sources` holds a code."""
        cells = [_Cells(source) for source in sources if source is not None]
        found = np.full(cells[0].rows, None)
        for code, label in codes.items():
            rows = np.any([each.holding(code) for each in cells], axis=0)
            # An undeclared word that no cell holds is more likely a mistyped label.
            if rows.any() or code in self._codes.get(name, ()) or not _is_text(code):
                found[rows] = self._reason(name, label, code)
        return found

    def _relabelled(self, name: str, recorded: Labels) -> Labels:
        rows, labels = pd.factorize(recorded)
        new = [self._reason(name, label) for label in labels]
        return np.array([*new, None], dtype=object)[rows]

    def _reason(self, name: str, label: str, code: str | None = None) -> str:
        absent = self._absent.names(name, label, code)
        hidden = self._hidden.names(name, label, code)
        if absent and hidden:
            raise DataError(
                f"The reason {label!r} of {name!r} is given as both not_applicable "
                "and applicable; keep it in one of them."
            )
        if absent:
            return NOT_APPLICABLE
        if "|" in label:
            return "|".join(self._reason(name, part) for part in label.split("|"))
        doubtful = looks_inapplicable(label) or reason_key(label) == NOT_APPLICABLE
        return label + HIDDEN_MARK if hidden and doubtful else label


class _Listed:
    """The entries of not_applicable or applicable, and what they were compared to."""

    def __init__(self, option: str, given: Entries) -> None:
        self.option = option
        self.by_column: dict[str, list[str]] = {}
        self._everywhere: list[str] = []
        if isinstance(given, Mapping):
            for name, entries in given.items():
                where = f"The {option} option for {name!r}"
                self.by_column[str(name)] = self._checked(entries, where)
        else:
            self._everywhere = self._checked(given, f"The {option} option")
        self._met: dict[str, dict[str, str]] = {}

    def __bool__(self) -> bool:
        return bool(self.by_column or self._everywhere)

    @staticmethod
    def _checked(entries: Any, where: str) -> list[str]:
        if isinstance(entries, Mapping):
            raise DataError(f"{where} is {entries!r}; give a list of labels or codes.")
        entries = entries if is_list_like(entries) else [entries]
        return [_spelling(entry, where) for entry in entries]

    def names(self, name: str, label: str, code: str | None) -> bool:
        keys = {reason_key(text): label for text in (label, code) if text}
        self._met.setdefault(name, {}).update(keys)
        entries = self.by_column.get(name, self._everywhere)
        return any(reason_key(entry) in keys for entry in entries)

    def check_used(self) -> None:
        for name, entries in [(None, self._everywhere), *self.by_column.items()]:
            met = [keys for n, keys in self._met.items() if name in (None, n)]
            for entry in entries:
                if any(reason_key(entry) in keys for keys in met):
                    continue
                labels = sorted({label for keys in met for label in keys.values()})
                shown = ", ".join(map(repr, labels[:12]))
                raise DataError(
                    f"The {self.option} option lists {entry!r}, which is no code or "
                    f"reason of {'any column' if name is None else repr(name)}; "
                    + (f"use one of {shown}, or " if shown else "")
                    + "declare it in the codes option."
                )


def _checked_codes(codes: Codes) -> dict[str, dict[str, str]]:
    if not isinstance(codes, Mapping):
        raise DataError(
            f"The codes option is {codes!r}, but codes are per column; write it as "
            "in {'income': {-9: 'refused'}}."
        )
    checked: dict[str, dict[str, str]] = {}
    for name, given in codes.items():
        where = f"The codes option for {name!r}"
        if not is_list_like(given):
            raise DataError(
                f"{where} is {given!r}; give each column a list of codes, or labels "
                "as in {'income': {-9: 'refused'}}."
            )
        pairs = given.items() if hasattr(given, "items") else ((c, c) for c in given)
        labels = checked.setdefault(str(name), {})
        for code, label in pairs:
            code, label = _spelling(code, where), _spelling(label, where)
            if labels.setdefault(code, label) != label:
                raise DataError(f"{where} gives {code} two labels; keep one.")
    return checked


def _spelling(value: Any, where: str) -> str:
    if isinstance(value, str | Real) and pd.notna(value) and str(value).strip():
        return reason_label(str(value))
    raise DataError(
        f"{where} holds {value!r}; a code or label is a number, or text that is not "
        "blank."
    )


def _as_code(spelling: str) -> Level:
    number = float(pd.to_numeric(spelling, errors="coerce"))
    return spelling if np.isnan(number) else number


def _is_text(spelling: str) -> bool:
    return isinstance(_as_code(spelling), str)


class _Cells:
    """A column's cells as numbers and as text, whatever their storage."""

    def __init__(self, series: pd.Series[Any]) -> None:
        self.rows = len(series)
        self._positions, distinct = pd.factorize(series)
        if isinstance(distinct, pd.CategoricalIndex):
            distinct = distinct.astype(distinct.categories.dtype)
        if distinct.dtype.kind in "iuf":
            self._text = None
            # 99.9 stored in 32 bits equals only the code rounded likewise.
            single = distinct.dtype.kind == "f" and distinct.dtype.itemsize == 4  # type: ignore[union-attr]
            self._numbers = distinct.to_numpy(np.float32 if single else float)
        else:
            self._text = pd.Series([str(x).strip() for x in distinct], dtype=object)
            self._numbers = pd.to_numeric(self._text, errors="coerce").to_numpy(float)

    def holding(self, spelling: str) -> Mask:
        code = _as_code(spelling)
        if not isinstance(code, str):
            hit = self._numbers == code
        elif self._text is None:
            return np.zeros(self.rows, bool)
        else:
            hit = (self._text == code).to_numpy()
        rows: Mask = np.append(hit, False)[self._positions]
        return rows


def _recorded(table: Table, name: str) -> Labels:
    if name not in table.names:
        return np.full(table.rows, None)
    rows, found = pd.factorize(table.series(name))
    labels = [reason_label(str(label)) or None for label in found]
    return np.array([*labels, None], dtype=object)[rows]


def _without(
    series: pd.Series[Any], coded: Mask, codes: Collection[str], keep_text: bool
) -> pd.Series[Any]:
    """`series` with gaps in the coded rows, in the type that its other cells need."""
    if isinstance(series.dtype, pd.CategoricalDtype):
        levels = series.cat.categories
        cells = _Cells(levels.to_series())
        lost = np.any([cells.holding(code) for code in codes], axis=0)
        return series.cat.set_categories(levels[~lost])
    if series.dtype.kind in "iub" and isinstance(series.dtype, np.dtype):
        series = series.convert_dtypes()
    series = series.mask(coded)
    if keep_text or not is_string_dtype(series.dtype):
        return series
    text = series.astype("string").str.strip().replace("", None)
    numbers = pd.to_numeric(text, errors="coerce")
    # A number would not preserve an identifier such as 007, or a very long one.
    if numbers.count() < text.count() or text.str.match(r"0\d|\d{17}").any():
        return series
    return numbers if numbers.dtype.kind in "iu" else numbers.astype(float)


def _note(name: str, labels: Labels) -> str:
    counts = pd.Series(labels).value_counts()
    if counts.empty:
        return f"In {name!r}, no cell holds one of its codes."
    found = ", ".join(f"{label!r} ({count(n, 'cell')})" for label, n in counts.items())
    return f"In {name!r}, took codes as missing, for the reasons {found}."


def _into_pandas(
    data: Any,
    values: Mapping[str, tuple[pd.Series[Any], Mask]],
    reasons: Mapping[str, Labels],
    notes: list[str],
) -> pd.DataFrame:
    frame = data.copy() if isinstance(data, pd.DataFrame) else pd.DataFrame(dict(data))
    for name, labels in reasons.items():
        # By position, as column labels need not be text nor row labels distinct.
        names = list(map(str, frame.columns))
        if name in values:
            frame.isetitem(names.index(name), values[name][0].array)
        if name + SUFFIX in names:
            frame.isetitem(names.index(name + SUFFIX), labels)
        else:
            frame.insert(names.index(name) + 1, name + SUFFIX, labels)
    if notes:
        frame.attrs["notes"] = [*frame.attrs.get("notes", ()), *notes]
    return frame


def _into_native(
    data: Any,
    table: Table,
    values: Mapping[str, tuple[pd.Series[Any], Mask]],
    reasons: Mapping[str, Labels],
) -> Any:
    frame = nw.from_native(data, eager_only=True)
    backend, order = frame.implementation, list(frame.columns)
    for name, (series, coded) in values.items():
        became_numbers = series.dtype.kind in "iuf" and frame.schema[name] == nw.String
        if became_numbers or isinstance(series.dtype, pd.CategoricalDtype):
            column = nw.from_native(table.like(series.to_frame(name)))[name]
            frame = frame.with_columns(column)
        else:
            # The way through pandas would turn integers with gaps into floats.
            kept = nw.new_series(name, ~coded, backend=backend)
            frame = frame.with_columns(nw.when(kept).then(frame[name]).alias(name))
    for name, labels in reasons.items():
        reason = name + SUFFIX
        column = nw.new_series(reason, labels.tolist(), nw.String, backend=backend)
        frame = frame.with_columns(column)
        if reason not in order:
            order.insert(order.index(name) + 1, reason)
    result = frame.select(order).to_native()
    if backend.is_pyarrow() and (stored := result.schema.pandas_metadata):
        # Arrow remembers pandas' types, and would turn new numbers back into text.
        changed = {*values, *(name + SUFFIX for name in reasons)}
        stored["columns"] = [c for c in stored["columns"] if c["name"] not in changed]
        metadata = {**result.schema.metadata, b"pandas": json.dumps(stored)}
        return result.replace_schema_metadata(metadata)
    return result
