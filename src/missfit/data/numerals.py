"""Read columns of numbers as people write them: 1,234.5, 1.234,5, 1 234,5, 12%."""

from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

# Enough cells to rule out most text columns without scanning them.
PREVIEW = 64
OTHER_MARK = {".": ",", ",": "."}
UNITS = "%$€£¥"

_SPACES = " \u00a0\u202f\u2009'’"
_EXACT_INTEGERS = 2**53


@dataclass(frozen=True)
class Numerals:
    """A column whose cells are all numbers under each decimal mark in `marks`."""

    cells: pa.ChunkedArray
    marks: tuple[str, ...]
    unit: str = ""

    def example_with(self, characters: str) -> str | None:
        """The first cell that holds one of `characters`."""
        holds = pc.match_substring_regex(self.cells, f"[{characters}]")
        return first_where(self.cells, holds)

    def values(self, mark: str) -> pa.ChunkedArray:
        """The cells in the plain form that `plain_numbers` reads."""
        grouping = f"[{OTHER_MARK[mark]}{_SPACES}]"
        cells = pc.replace_substring_regex(self.cells, grouping, "")
        return pc.replace_substring(cells, mark, ".")


def first_where(cells: pa.ChunkedArray, mask: pa.ChunkedArray) -> str | None:
    position = pc.index(mask, True).as_py()
    return None if position < 0 else str(cells[position].as_py())


def plain_numbers(cells: pa.ChunkedArray) -> pa.ChunkedArray | None:
    """The cells as numbers if all are written as a program writes them, else None."""
    if cells.null_count == len(cells):
        return pc.cast(cells, pa.float64())
    return cast_to_first(cells, pa.int64(), pa.float64())


def cast_to_first(
    cells: pa.ChunkedArray, *kinds: pa.DataType
) -> pa.ChunkedArray | None:
    """The cells as the first of `kinds` that holds them all, else None."""
    for kind in kinds:
        try:
            # A cast that fails is slow, so let it fail on few cells.
            pc.cast(cells[:PREVIEW], kind)
            return pc.cast(cells, kind)
        except pa.ArrowInvalid:
            continue
    return None


def identifier_example(cells: pa.ChunkedArray, numbers: pa.ChunkedArray) -> str | None:
    """A cell that a number would not preserve (007, or 20 digits), if all are whole."""
    is_integer = pa.types.is_integer(numbers.type)
    parts = () if is_integer else (cells[:PREVIEW], cells)
    if any(pc.all(pc.ascii_is_decimal(part)).as_py() is False for part in parts):
        return None
    # pandas holds integers with gaps as floats.
    exact = is_integer and numbers.null_count == 0
    if not exact and (pc.max(numbers).as_py() or 0) >= _EXACT_INTEGERS:
        return first_where(cells, pc.equal(numbers, pc.max(numbers)))
    long = cells.filter(pc.greater(pc.binary_length(cells), 1))
    return first_where(long, pc.starts_with(long, "0"))


def matches(cells: pa.ChunkedArray, mark: str) -> pa.ChunkedArray:
    """Which cells are numbers when `mark` is the decimal mark."""
    point, group = f"[{mark}]", f"[{OTHER_MARK[mark]}{_SPACES}]"
    # Groups of two before the last three digits are the Indian lakh and crore.
    whole = (
        rf"(\d+|[1-9]\d{{0,2}}({group}\d{{3}})+|[1-9]\d?({group}\d\d)+{group}\d{{3}})"
    )
    number = rf"({whole}({point}\d*)?|{point}\d+)(e[+-]?\d+)?"
    return pc.match_substring_regex(cells, f"(?i)^[+-]?({number}|inf|infinity)$")


def written_numbers(cells: pa.ChunkedArray) -> Numerals | None:
    """The cells as numerals, or None if some cell is a number under neither mark."""
    if len(cells) > PREVIEW and written_numbers(cells[:PREVIEW]) is None:
        return None
    cells = pc.replace_substring_regex(cells, f"^([{UNITS}]\\s*)?[−–]", r"\1-")
    sample = "".join(cells.drop_null()[:1].to_pylist())
    unit = next((unit for unit in UNITS if unit in sample), "")
    if unit:
        # 12% beside a bare 0.5 could be on either scale, so all must carry the unit.
        if not pc.all(pc.match_substring(cells, unit)).as_py():
            return None
        symbol = f"[{_SPACES}]*[{unit}][{_SPACES}]*"
        cells = pc.replace_substring_regex(cells, f"^(-?){symbol}|{symbol}$", r"\1")
    marks = tuple(
        mark for mark in OTHER_MARK if pc.all(matches(cells, mark), min_count=0).as_py()
    )
    return Numerals(cells, marks, unit) if marks else None
