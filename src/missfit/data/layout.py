"""Find the table in a delimited text file: its separator, header and last line."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from missfit.errors import DataError

SEPARATORS = ("\t", ";", ",", "|")
SAMPLE_LINES = 200
TAIL_BYTES = 1 << 16

_LINE = re.compile(rb"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
_NUMBER = re.compile(r"[+-]?[.,]?\d[\d.,]*([eE][+-]?\d+)?")
_EXCEL_HINT = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)


@dataclass(frozen=True)
class Row:
    """The trimmed cells of one record, and the line (from 1) on which it ends."""

    cells: list[str]
    line: int

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))


@dataclass(frozen=True)
class Layout:
    """Where the table is: `content[start:stop]` holds the rows below the header."""

    sep: str
    header: Row
    start: int
    stop: int
    notes: list[str]


def find_layout(content: bytes, sep: str | None, header_line: int | None) -> Layout:
    """Decide the layout of UTF-8 `content` from its first and last lines."""
    skipped = 0 if header_line is None else header_line - 1
    matches = list(islice(_LINE.finditer(content), skipped + SAMPLE_LINES))
    lines = [match.group().decode() for match in matches]
    if lines and (hint := _EXCEL_HINT.fullmatch(lines[0])):
        sep = sep or hint.group(1)
        skipped = max(skipped, 1)
    lines[:skipped] = ["\n"] * len(lines[:skipped])

    sep = sep or _choose_separator(lines)
    rows = [row for row in _split(lines, sep) if row.filled]
    if not rows:
        raise DataError(
            "The file has no header; it needs a line of column names, then the rows."
        )
    header = rows[0] if header_line is not None else _choose_header(rows)
    notes = []
    if titles := [row for row in rows if row.line < header.line]:
        notes.append(
            f"Skipped {count(len(titles), 'line')} above the header on line "
            f"{header.line}, starting {_opening(titles[0].cells)!r}."
        )
    start = matches[header.line - 1].end()
    stop = _end_of_table(content, start, sep, len(header.cells), notes)
    return Layout(sep, header, start, stop, notes)


def count(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def _opening(cells: Sequence[str]) -> str:
    return " ".join(filter(None, cells))[:40]


def _split(lines: Sequence[str], sep: str) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=sep, skipinitialspace=True)
    for cells in reader:
        yield Row([cell.strip() for cell in cells], reader.line_num)


def _is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def _choose_separator(lines: Sequence[str]) -> str:
    """The separator that splits the most lines into equally many cells."""
    agreeing = {}
    for sep in SEPARATORS:
        rows = [row for row in _split(lines, sep) if row.filled]
        split = [row for row in rows if len(row.cells) > 1]
        # Under one name, commas between digits are decimal marks, not separators.
        worded = any(not all(map(_is_number, row.cells)) for row in split)
        if 2 * len(split) >= len(rows) > 0 and (worded or len(split) == len(rows)):
            agreeing[sep] = max(Counter(len(row.cells) for row in split).values())
    if not agreeing:
        return " " if _is_aligned_with_spaces(lines) else "\t"
    best = [sep for sep in agreeing if agreeing[sep] == max(agreeing.values())]
    if len(best) > 1 and "," in best:
        # Names and numbers hold commas far more often than any other separator.
        best.remove(",")
    if len(best) == 1:
        return best[0]

    import clevercsv

    dialect = clevercsv.Detector().detect("".join(lines), delimiters=best)
    if dialect is None or dialect.delimiter not in best:
        raise DataError(
            f"The columns could be separated by {best[0]!r} or by {best[1]!r}; "
            "say which with the sep option."
        )
    return str(dialect.delimiter)


def _is_aligned_with_spaces(lines: Sequence[str]) -> bool:
    rows = [row for row in _split(lines, " ") if row.filled]
    return (
        len({row.filled for row in rows}) == 1
        and rows[0].filled > 1
        and any(_is_number(cell) for row in rows for cell in row.cells)
    )


def _choose_header(rows: Sequence[Row]) -> Row:
    """The first row wide enough to name the columns; those above it are titles."""
    width = Counter(len(row.cells) for row in reversed(rows)).most_common(1)[0][0]
    used = {j for row in rows for j, cell in enumerate(row.cells[:width]) if cell}

    def is_title(row: Row) -> bool:
        if row.cells[0].startswith("#") and len(row.cells) != width:
            return True
        # A blank first name is a column of row labels, as R and pandas write it.
        named = row.filled + (not row.cells[0] and 0 in used)
        return named < len(used) - 1 or 2 * named <= len(used)

    position = next((i for i, row in enumerate(rows) if not is_title(row)), 0)
    header = rows[position]
    if _looks_like_data(header, rows[position + 1 :]):
        raise DataError(
            f"Line {header.line} ({_opening(header.cells)!r}) holds values where "
            "column names are expected; add a line that names every column, or give "
            "the header's line number with the header_line option."
        )
    return header


def _looks_like_data(header: Row, body: Sequence[Row]) -> bool:
    numbers = [cell for cell in header.cells if _is_number(cell)]
    if not numbers:
        return False
    for row in body:
        for name, cell in zip(header.cells, row.cells, strict=False):
            if _is_number(cell) and name not in ("", "NA") and not _is_number(name):
                return False
    # Numbered or yearly columns run in even steps: 0, 1, 2 or 2000, 2005, 2010.
    if len(numbers) > 1 and all(map(str.isdecimal, numbers)):
        first, step = int(numbers[0]), int(numbers[1]) - int(numbers[0])
        even = all(int(name) == first + j * step for j, name in enumerate(numbers))
        return not (even and step > 0)
    return True


def _end_of_table(
    content: bytes, start: int, sep: str, width: int, notes: list[str]
) -> int:
    """The offset past the last row, leaving out closing remarks and empty rows."""
    tail_start = max(start, len(content) - TAIL_BYTES)
    lines = content[tail_start:].splitlines(keepends=True)
    if tail_start > start:
        del lines[0]  # It may begin in the middle of a line.

    closing: list[Row] = []
    for line in reversed(lines):
        (row,) = _split([line.decode()], sep)
        remark = width > 1 and row.filled == 1 and not _is_number(row.cells[0] or "0")
        if (row.filled and not remark) or line.count(b'"') % 2:
            break
        closing.insert(0, row)

    # A label alone can be a case with nothing observed. It is a remark only below
    # an empty row, or when it is prose on a line with no separator.
    def is_case(row: Row) -> bool:
        prose = len(row.cells) == 1 and re.search(r"[ :#]", row.cells[0])
        return row.filled > 0 and not prose

    while closing and is_case(closing[0]):
        del closing[0]

    if remarks := [row for row in closing if row.filled]:
        notes.append(
            f"Skipped {count(len(remarks), 'line')} below the table, "
            f"starting {_opening(remarks[0].cells)!r}."
        )
    if empty := sum(len(row.cells) > 1 and not row.filled for row in closing):
        notes.append(f"Skipped {count(empty, 'empty row')} at the end of the file.")
    return len(content) - sum(map(len, lines[len(lines) - len(closing) :]))
