"""The DATA argument, and the options that say how to read it."""

from __future__ import annotations

from dataclasses import dataclass, field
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
    missing: list[str] = field(default_factory=list)
    sep: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    header_line: int | None = None


def load(data: str, reading: Reading) -> pd.DataFrame:
    """The table that DATA names, with the reader's notes in its `attrs`."""
    from missfit import datasets
    from missfit.data.declarations import apply_declarations
    from missfit.data.readers import read

    types = assignments.mapping("--types", reading.types, "stage=categorical")
    levels = assignments.lists("--levels", reading.levels, "dose=low,high")
    if not data.startswith(EXAMPLE_PREFIX):
        return read(
            data,
            types=types,
            levels=levels,
            missing=reading.missing or None,
            encoding=reading.encoding or "utf-8-sig",
            sep="\t" if reading.sep in ("tab", "\\t") else reading.sep,
            decimal=reading.decimal,
            header_line=reading.header_line,
        )
    if reading != Reading(reading.types, reading.levels):
        raise DataError(
            f"Only --types and --levels apply to {data!r}; leave out the other "
            "options for reading a file."
        )
    table = datasets.load(data.removeprefix(EXAMPLE_PREFIX))
    apply_declarations(table, types, levels)
    return table
