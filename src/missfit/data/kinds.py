"""What kind of variable each column of a table is, for filling its gaps."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any

import numpy as np

from missfit.data.identifiers import (
    IDENTIFIER,
    has_identifying_name,
    is_whole,
    names_groups,
    why_carried,
)
from missfit.data.reasons import SUFFIX
from missfit.data.sentinels import suspicions
from missfit.data.table import Column, Level, Table, level_label
from missfit.errors import DataError, ModelError

KINDS = ("numeric", "count", "binary", "nominal", "ordinal")
CARRIED = {"id": IDENTIFIER, "text": "is free text"}
_ALIASES = {"continuous": "numeric", "ordered": "ordinal", "identifier": "id"}
_WORDS = (*KINDS, "categorical", *CARRIED)

Declared = str | tuple[Level, ...]


@dataclass(frozen=True)
class Kinds:
    columns: dict[str, Column] = field(default_factory=dict)  # the usable ones
    kind: dict[str, str] = field(default_factory=dict)
    carried: dict[str, str] = field(default_factory=dict)  # why each is not usable
    notes: list[str] = field(default_factory=list)
    suspicions: list[str] = field(default_factory=list)


def classify(
    table: Table, types: Mapping[Any, Any] | None = None, skip: Collection[str] = ()
) -> Kinds:
    """Read every column but those in `skip` and those of reasons.

    `types` maps a column to one of `KINDS`, to "categorical", to "id" or "text", or to
    its levels, lowest first.
    """
    declared = read_types(table, types)
    if not table.rows:
        raise DataError(
            "The data have no rows. Check the file, and any filter or join."
        )
    found = Kinds()
    for name in table.names:
        table.check_single(name)
        if name in skip or name.endswith(SUFFIX):
            continue
        given = declared.get(name)
        column = _read(table, name, given, found.notes)
        if isinstance(column, str):
            found.carried[name] = column
            continue
        column, kind = with_kind(column, given)
        found.columns[name], found.kind[name] = column, kind
        found.suspicions.extend(suspicions([column]))
    found.notes[:0] = _carried_notes(table, found.carried)
    return found


def with_kind(column: Column, given: Declared | None) -> tuple[Column, str]:
    """The kind that was declared, checked, or else the one that the values show."""
    if isinstance(given, tuple):
        column, given = _in_order(column, given), "ordinal"
    return column, _inferred(column) if given is None else _checked(column, given)


def read_types(table: Table, types: Mapping[Any, Any] | None) -> dict[str, Declared]:
    if not isinstance(types, Mapping | None):
        raise ModelError(
            f"types must map columns to kinds, as in {{'stage': 'ordinal'}}, not "
            f"{types!r}."
        )
    declared: dict[str, Declared] = {}
    for label, given in (types or {}).items():
        name = str(label)
        if name not in table.names:
            raise DataError(
                f"types= names {name!r}, which is not a column. Choose from "
                f"{', '.join(map(repr, table.names[:12]))}."
            )
        if isinstance(given, str) and _ALIASES.get(given, given) in _WORDS:
            declared[name] = _ALIASES.get(given, given)
        elif isinstance(given, Iterable) and not isinstance(given, str | set | Mapping):
            declared[name] = tuple(
                float(level) if isinstance(level, Real) else str(level)
                for level in given
            )
        else:
            raise ModelError(
                f"types= gives {name!r} the type {given!r}. Use one of "
                f"{', '.join(map(repr, _WORDS))}, or a list of levels, lowest first."
            )
    return declared


def _read(
    table: Table, name: str, given: Declared | None, notes: list[str]
) -> Column | str:
    """The column, or why it is only carried through."""
    if isinstance(given, str) and given in CARRIED:
        return CARRIED[given]
    if holds := table.unusable(name):
        if given is not None:
            raise DataError(
                f"{name!r} holds {holds}, so it cannot have the type {given!r}. "
                "Convert it to numbers or text first."
            )
        return f"holds {holds}"
    column = table.column(name, categorical=True)
    if len(column.observed) < 2:
        return f"has {'only one' if column.seen.any() else 'no'} observed value"
    if given is not None:
        return column
    reason = why_carried(column)
    plain_text = column.levels is not None and table.series(name).dtype != "category"
    # An identifier may be 1001 in one row and A17 in the next.
    if plain_text and not (reason and has_identifying_name(name)):
        table.refuse_mixed(column)
    if reason == IDENTIFIER and len(column.distinct) < len(column.observed):
        notes.append(
            f"The identifier {name!r} repeats ({len(column.distinct)} values in "
            f"{len(column.observed)} rows), which suggests long or clustered data. "
            "Rows were treated as independent; for repeated measures, reshape to one "
            "row for each unit first."
        )
    return reason or column


def _inferred(column: Column) -> str:
    if column.has_at_most(2) and len(column.distinct) == 2:
        return "binary"
    if column.levels is not None:
        return "ordinal" if column.ordered else "nominal"
    if names_groups(column):
        return "nominal"
    return "count" if _counts(column) else "numeric"


def _counts(column: Column) -> bool:
    return bool(column.observed.min() >= 0) and is_whole(column.observed)


def _checked(column: Column, kind: str) -> str:
    name = column.name
    if kind == "categorical":
        usual = _inferred(column)
        return usual if usual in ("binary", "ordinal") else "nominal"
    if kind in ("numeric", "count") and column.levels is not None:
        raise DataError(
            f"{name!r} holds text or categories, such as "
            f"{column.label(column.observed[0])!r}, so it cannot be {kind}. Convert it "
            "to numbers first."
        )
    if kind == "count" and not _counts(column):
        wrong = next(x for x in column.observed if x < 0 or x % 1)
        raise DataError(
            f"{name!r} holds {level_label(wrong)}, and a count is a whole number from "
            "0 up. Correct it, or give the column the type 'numeric'."
        )
    if kind == "binary" and not column.has_at_most(2):
        raise DataError(
            f"{name!r} has {len(column.distinct)} distinct values, so it cannot be "
            "binary. Recode it, or give it the type 'nominal' or 'ordinal'."
        )
    worded = any(isinstance(level, str) for level in column.levels or ())
    if kind == "ordinal" and worded and not column.ordered:
        raise DataError(
            f"{name!r} is text with no order, and the alphabet is no guide to one. "
            f"List its levels, lowest first, as in types={{{name!r}: "
            f"{[column.label(value) for value in column.distinct[:6]]}}}."
        )
    if kind == "ordinal" and not column.ordered and not _rising(column.levels or ()):
        raise DataError(
            f"The categories of {name!r} are unordered and do not rise. List them in "
            "types=, lowest first."
        )
    return kind


def _rising(levels: tuple[Level, ...]) -> bool:
    numbers = [level for level in levels if not isinstance(level, str)]
    return len(numbers) == len(levels) and numbers == sorted(numbers)


def _in_order(column: Column, levels: tuple[Level, ...]) -> Column:
    place = {level_label(level): k for k, level in enumerate(levels)}
    if len(place) < len(levels):
        raise ModelError(f"types= lists a level of {column.name!r} twice. Drop one.")
    labels = [column.label(value) for value in column.distinct]
    for label in (label for label in labels if label not in place):
        raise DataError(
            f"{column.name!r} has the level {label!r}, which its list in types= lacks. "
            "Add it in its place, or recode it."
        )
    if column.levels is None and _rising(levels):
        return column
    # Each level keeps the spelling and the type that the data give it.
    stored = column.distinct.tolist() if column.levels is None else column.levels
    own = {level_label(level): level for level in stored}
    codes = np.array([*(place[label] for label in labels), np.nan])
    return replace(
        column,
        values=codes[column.distinct.searchsorted(column.values)],
        levels=tuple(own.get(level_label(level), level) for level in levels),
        ordered=True,
    )


def _carried_notes(table: Table, carried: Mapping[str, str]) -> list[str]:
    notes = []
    for name, reason in carried.items():
        gaps = table.rows - int(table.present(name).sum())
        left = f", and its gaps ({gaps}) were left unfilled" if gaps else ""
        guessed = reason in CARRIED.values()
        notes.append(
            f"{name!r} {reason}, so it was carried through without being a "
            f"predictor{left}." + " types= can say otherwise." * guessed
        )
    return notes
