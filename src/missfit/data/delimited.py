"""Split a delimited text file into named columns of text, losing no row."""

import csv
import io
import math
import re
from collections.abc import Collection, Iterator
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from missfit.data.layout import Layout, count
from missfit.errors import DataError

SAMPLE_BYTES = 1 << 17

_UNIT = re.compile(r"[(\[][^\d-][^,]*[)\]]")
_TOTAL = re.compile(r"(grand )?(totals?|sum):?", re.IGNORECASE)


def sample_columns(content: bytes, layout: Layout) -> pa.Table | None:
    """The first rows as text, if the file is large, regular and fully named."""
    stop = content.find(b"\n", layout.start + SAMPLE_BYTES, layout.stop)
    names = layout.header.cells
    if stop < 0 or len(set(names)) < len(names):
        return None
    sample = _split_regular(content, replace(layout, stop=stop))
    return None if sample is None else sample.rename_columns(names)


def split_with_numbers(
    content: bytes,
    layout: Layout,
    numeric: Collection[str],
    gaps: Collection[str],
    notes: list[str],
) -> pa.Table | None:
    """As `split_columns`, with the `numeric` columns converted and `gaps` null in them.

    None if some row needs a closer look, which only text allows.
    """
    table = _split_regular(content, layout, numeric, gaps)
    if table is None:
        return None
    for column in table.columns:
        if column.type == pa.string():
            if _TOTAL.fullmatch((column[-1].as_py() or "").strip()):
                return None
        elif math.isnan(pc.sum(column).as_py()):
            return None
    return _name_columns(table, layout.header.cells, notes)


def split_columns(content: bytes, layout: Layout, notes: list[str]) -> pa.Table:
    """The cells below the header as text, null where a cell is empty."""
    table = _split_regular(content, layout)
    if table is None:
        table = _split_line_by_line(content, layout, notes)
    table = _name_columns(table, layout.header.cells, notes)
    for drop in (_drop_units, _drop_repeated_headers, _drop_total):
        table = drop(table, notes)
    return table


def _split_regular(
    content: bytes,
    layout: Layout,
    numeric: Collection[str] = (),
    gaps: Collection[str] = (),
) -> pa.Table | None:
    """The fast route; None if the file has a form that Arrow refuses or misreads."""
    quoted = content.find(b'"', layout.start, layout.stop) >= 0
    space_before_quote = f'{layout.sep} "'.encode()
    if layout.sep == " " or (
        quoted and content.find(space_before_quote, layout.start, layout.stop) >= 0
    ):
        return None
    kinds = {
        str(j): pa.float64() if name in numeric else pa.string()
        for j, name in enumerate(layout.header.cells)
    }
    names = list(kinds)
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(pa.py_buffer(content)[layout.start : layout.stop]),
            pyarrow.csv.ReadOptions(column_names=names),
            pyarrow.csv.ParseOptions(
                delimiter=layout.sep,
                quote_char='"' if quoted else False,
                newlines_in_values=quoted,
                # With one column, a blank line is that column's gap.
                ignore_empty_lines=len(names) > 1,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=kinds,
                null_values=["", *gaps],
                # Whether NA is a gap among labels is decided later.
                strings_can_be_null=not gaps,
                check_utf8=False,
            ),
        )
    except pa.ArrowInvalid:
        return None
    # Arrow lets a quote that is never closed swallow the rows after it.
    texts = [j for j, kind in enumerate(kinds.values()) if kind == pa.string()]
    if quoted and any(_has_line_break(table.column(j)) for j in texts):
        return None
    return table


def _has_line_break(column: pa.ChunkedArray) -> bool:
    texts = (chunk.buffers()[2] for chunk in column.chunks)
    return any(
        b"\n" in text or b"\r" in text for text in map(bytes, filter(None, texts))
    )


def _split_line_by_line(content: bytes, layout: Layout, notes: list[str]) -> pa.Table:
    """The careful route, which knows the line number of whatever is wrong."""
    width = len(layout.header.cells)
    named = max(j for j, name in enumerate(layout.header.cells, 1) if name)
    rows = []
    for line, cells in _records(content, layout, notes):
        if len(cells) <= 1 < width and not "".join(cells).strip():
            continue
        if width > 1 and len(cells) == 1 and cells[0].startswith("#"):
            notes.append(f"Skipped the comment on line {line}.")
            continue
        too_short = len(cells) < named and "".join(cells).strip()
        if too_short or "".join(cells[width:]).strip():
            remedy = (
                "give every column a cell, left empty where its value is missing"
                if too_short
                else f"put quotes round any value that contains {layout.sep!r}"
            )
            raise DataError(
                f"Line {line} has {count(len(cells), 'cell')} but the header on line "
                f"{layout.header.line} names {count(named, 'column')}; {remedy}, or "
                "correct the sep and header_line options."
            )
        rows.append(cells[:width] + [""] * (width - len(cells)))
    return pa.table(
        {
            str(j): pa.array([row[j] or None for row in rows], pa.string())
            for j in range(width)
        }
    )


def _records(
    content: bytes, layout: Layout, notes: list[str]
) -> Iterator[tuple[int, list[str]]]:
    """Each record with the line on which it starts."""
    text = content[layout.start : layout.stop].decode()
    lines = io.StringIO(text, newline="").readlines()
    reader = csv.reader(lines, delimiter=layout.sep, skipinitialspace=True)
    done, spanning = 0, []
    try:
        for cells in reader:
            line = layout.header.line + done + 1
            if reader.line_num > done + 1:
                # Only a properly closed quote may join lines into one record.
                joined = lines[done : reader.line_num]
                next(csv.reader(joined, reader.dialect, strict=True))
                spanning.append(line)
            yield line, cells
            done = reader.line_num
    except csv.Error:
        raise DataError(
            f"A quote opened on line {layout.header.line + done + 1} is not closed; "
            'close it, or double it ("") inside a quoted value.'
        ) from None
    if spanning:
        notes.append(
            f"Quoted text runs over several lines in {count(len(spanning), 'row')}, "
            f"first on line {spanning[0]}."
        )


def _name_columns(table: pa.Table, header: list[str], notes: list[str]) -> pa.Table:
    names, columns = [], []
    for position, (name, column) in enumerate(zip(header, table, strict=True), 1):
        if not name:
            if not pc.any(pc.not_equal(pc.utf8_trim_whitespace(column), "")).as_py():
                continue
            name = f"column_{position}"
            notes.append(f"Column {position} has no name and is called {name!r}.")
        names.append(name)
        columns.append(column)
    return pa.table(columns, names=names)


def _drop_units(table: pa.Table, notes: list[str]) -> pa.Table:
    """Drop a first row such as "(kg),(cm)". Bare units could be values, so stay."""
    first = (column[0].as_py() for column in table.columns if table.num_rows > 1)
    cells = [cell.strip() for cell in first if cell and cell.strip()]
    if not cells or not all(map(_UNIT.fullmatch, cells)):
        return table
    notes.append(f"Skipped the row of units below the header, starting {cells[0]!r}.")
    return table.slice(1)


def _drop_repeated_headers(table: pa.Table, notes: list[str]) -> pa.Table:
    """Files that were joined end to end repeat the header among the rows."""
    if table.num_columns < 2:
        return table
    repeated = pa.scalar(True)
    for name, column in zip(table.column_names, table, strict=True):
        repeated = pc.and_(repeated, pc.equal(column, name).fill_null(False))
        if not pc.any(repeated).as_py():
            return table
    times = count(pc.sum(repeated).as_py(), "row")
    notes.append(f"Skipped {times} that repeated the header.")
    return table.filter(pc.invert(repeated))


def _drop_total(table: pa.Table, notes: list[str]) -> pa.Table:
    """Drop a last row labelled as a total, if it does add up some column."""
    label = table.column(0)[-1].as_py() if table.num_rows > 2 else None
    if not _TOTAL.fullmatch((label or "").strip()):
        return table
    for column in table.columns[1:]:
        cells = (re.sub(r"[,.]", ".", cell or "") for cell in column.to_pylist())
        *parts, total = (
            float(cell) if re.fullmatch(r"-?\d+(\.\d+)?", cell) else 0 for cell in cells
        )
        if total and math.isclose(math.fsum(parts), total, rel_tol=1e-4):
            notes.append(f"Skipped the last row, {label!r}, which sums those above.")
            return table.slice(0, table.num_rows - 1)
    notes.append(
        f"The last row is labelled {label!r} but does not sum those above, so it is "
        "kept; delete it if it is not a case."
    )
    return table
