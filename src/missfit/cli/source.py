"""The DATA argument, and the options that say how to read it."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from cyclopts import Parameter

from missfit.cli import assignments
from missfit.errors import DataError

if TYPE_CHECKING:
    import pandas as pd

EXAMPLE_PREFIX = "example:"


@Parameter(name="*", group="Reading the file")
@dataclass(frozen=True)
class Reading:
    """How to read DATA.

    Parameters
    ----------
    types
        COLUMN=TYPE, with numeric, text, categorical or ordered. Repeatable.
    levels
        COLUMN=A,B,C, lowest first; makes the column ordered. Repeatable.
    codes
        COLUMN=CODE:LABEL,CODE:LABEL for codes that mark a gap and say why. Repeatable.
    not_applicable
        A label or code that means there is no value to find. Repeatable.
    applicable
        A label that looks like "not applicable" but hides a value. Repeatable.
    missing
        A cell that marks a gap, in place of the usual ones. Repeatable.
    sep
        The column separator: one character, or tab.
    decimal
        The decimal mark: a point or a comma.
    encoding
        The text encoding, if not UTF-8.
    header_line
        The line that names the columns, counting from 1.
    """

    types: list[str] = field(default_factory=list)
    levels: list[str] = field(default_factory=list)
    codes: list[str] = field(default_factory=list)
    not_applicable: list[str] = field(default_factory=list)
    applicable: list[str] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    sep: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    header_line: int | None = None


def load(data: str, reading: Reading) -> pd.DataFrame:
    """The table that DATA names, with the reader's notes in its `attrs`."""
    from missfit import datasets
    from missfit.data.codes import decode
    from missfit.data.declarations import apply_declarations
    from missfit.data.readers import read

    types = assignments.mapping("--types", reading.types, "stage=categorical")
    levels = assignments.lists("--levels", reading.levels, "dose=low,high")
    codes = _codes(reading.codes)
    if not data.startswith(EXAMPLE_PREFIX):
        return read(
            data,
            codes,
            reading.not_applicable,
            applicable=reading.applicable,
            types=types,
            levels=levels,
            missing=reading.missing or None,
            encoding=reading.encoding or "utf-8-sig",
            sep="\t" if reading.sep in ("tab", "\\t") else reading.sep,
            decimal=reading.decimal,
            header_line=reading.header_line,
        )
    text_options = reading.sep, reading.decimal, reading.encoding, reading.header_line
    if reading.missing or text_options != (None,) * 4:
        raise DataError(
            f"Only --codes, --not-applicable, --applicable, --types and --levels apply "
            f"to {data!r}; leave out the other options for reading a file."
        )
    table: pd.DataFrame = decode(
        datasets.load(data.removeprefix(EXAMPLE_PREFIX)),
        codes,
        not_applicable=reading.not_applicable,
        applicable=reading.applicable,
    )
    apply_declarations(table, types, levels)
    return table


def load_with_kinds(data: str, reading: Reading) -> tuple[pd.DataFrame, dict[str, str]]:
    """--types takes the kinds of `impute` as well as those of a file's columns."""
    types = assignments.mapping("--types", reading.types, "stage=categorical")
    stored = {"categorical", "ordered", "text", "numeric"}
    own = [
        text
        for text, kind in zip(reading.types, types.values(), strict=True)
        if kind in stored
    ]
    kinds = {
        name: kind
        for name, kind in types.items()
        if kind not in stored - {"numeric", "categorical"}
    }
    return load(data, replace(reading, types=own)), kinds


def _codes(values: list[str]) -> dict[str, dict[str, str]]:
    example = "income=-9:refused,-8:unknown"
    codes: dict[str, dict[str, str]] = {}
    for name, items in assignments.lists("--codes", values, example).items():
        pairs = [[part.strip() for part in item.split(":", 1)] for item in items]
        codes[name] = {pair[0]: pair[-1] for pair in pairs}
        # A comma inside a label would otherwise turn the rest of it into a code.
        if len(set(map(len, pairs))) > 1 or len(codes[name]) < len(pairs):
            raise DataError(
                f"--codes gives {name!r} the codes {','.join(items)!r}; list each "
                "once, and label all or none, with no comma in a label, as in "
                f"--codes {example}."
            )
    return codes
