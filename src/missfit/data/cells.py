"""Turn columns of text into numbers, dates, truth values or labels, with gaps."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from missfit.data import numerals
from missfit.data.layout import count
from missfit.data.numerals import PREVIEW, Numerals, first_where
from missfit.errors import DataError

# What programs write for a gap. These are gaps among labels too.
PROGRAM_GAPS = frozenset(
    {"NA", "N/A", "n/a", "n.a.", "NaN", "nan", "NULL", "null", "<NA>", "NaT", "."}
    | {"#N/A", "#NULL!", "#DIV/0!", "#VALUE!", "#NUM!", "#REF!", "\\N"}
)
# What people type for a gap among numbers. Among labels it may be a level. "None"
# is in neither set: it is a common level, and among numbers it may mean zero.
TYPED_GAPS = frozenset(
    {"na", "Na", "N/a", "n.a", "N.A.", "NAN", "Nan", "Null", "..", "...", "?"}
    | {"-", "--", "–", "—", "missing", "Missing", "MISSING"}
)
# Other labels of one or two letters can differ in case alone, as AA, Aa and aa do.
SHORT_WORDS = frozenset({"y", "n", "no", "m", "f", "ja", "ok"})
MOST_LEVELS_MERGED = 200
SAMPLE_ROWS = 2000
LOCAL_DATE = r"^\d{1,4}[ ./-](\d\d?|[A-Za-z]{3,9})[ ./-]\d{2,4}\b"


@dataclass(frozen=True)
class CellOptions:
    """What the user said about the cells; `missing` and `types` are by column."""

    sep: str
    decimal: str | None
    missing: Mapping[str, Collection[str]]
    types: Mapping[str, str]


@dataclass
class _Column:
    """A column on its way from text to values."""

    name: str
    text: pa.ChunkedArray
    values: pa.ChunkedArray | None = None
    written: Numerals | None = None
    gaps: dict[str, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    @property
    def is_numeric(self) -> bool:
        return self.values is not None or self.written is not None


def evident_decimals(sample: pa.Table, options: CellOptions) -> dict[str, set[str]]:
    """The columns of `sample` that plainly hold numbers with decimal points.

    Each comes with the gap tokens seen in it. Arrow can convert these columns as it
    splits the file, in half the time that going through text takes.
    """
    if options.decimal == ",":
        return {}
    found = {}
    for name, text in zip(sample.column_names, sample, strict=True):
        if not name or name in options.types or name in options.missing:
            continue
        cells, gaps = _blank(text, PROGRAM_GAPS)
        numbers = numerals.plain_numbers(cells)
        if numbers is not None and _plain_as_numerals(cells).marks == (".",):
            found[name] = set(gaps)
    return found


def interpret(
    table: pa.Table, taken: set[str], options: CellOptions, notes: list[str]
) -> pa.Table:
    """Give each column of text its type, and add what was decided to `notes`.

    Columns that are already numbers had the tokens `taken` read as gaps.
    """
    columns = [
        _try_numbers(name, text, options)
        for name, text in zip(table.column_names, table, strict=True)
    ]
    _settle_decimal_marks(columns, options)
    # A file marks its gaps one way, so its numbers tell what its labels mean.
    gaps_in_numbers = taken.union(*(column.gaps for column in columns))
    for column in columns:
        if column.values is None and _needs_no_change(column, gaps_in_numbers, options):
            column.values = column.text
        elif column.values is None:
            _read_labels(column, gaps_in_numbers, options)
        if column.gaps:
            found = ", ".join(
                f"{token!r} ({count(times, 'cell')})"
                for token, times in column.gaps.items()
            )
            notes.append(f"In {column.name!r}, took {found} as missing.")
        elif taken and column.text.type != pa.string() and column.text.null_count:
            found = " or ".join(map(repr, sorted(taken)))
            notes.append(f"In {column.name!r}, took any {found} as missing.")
        notes.extend(column.notes)
    return pa.table([column.values for column in columns], names=table.column_names)


def _blank(
    text: pa.ChunkedArray, tokens: Collection[str]
) -> tuple[pa.ChunkedArray, dict[str, int]]:
    """Make `tokens` and empty cells null, and count the tokens."""
    is_gap = pc.is_in(text, pa.array(["", *tokens], pa.string()))
    if not pc.any(is_gap).as_py():
        return text, {}
    found = _tally(text.filter(is_gap))
    found.pop("", None)
    return pc.if_else(is_gap, pa.scalar(None, pa.string()), text), found


def _tally(text: pa.ChunkedArray) -> dict[str, int]:
    counts = pc.value_counts(text.drop_null()).to_pylist()
    return {entry["values"]: entry["counts"] for entry in counts}


def _try_numbers(name: str, text: pa.ChunkedArray, options: CellOptions) -> _Column:
    if pa.types.is_floating(text.type):
        return _Column(name, text, text)
    declared = options.types.get(name)
    if len(text) > SAMPLE_ROWS:
        sample = _try_numbers(name, text[:SAMPLE_ROWS], options)
        if not sample.is_numeric:
            return _Column(name, text, notes=sample.notes)
    numbers = None
    if declared != "text" and name not in options.missing:
        numbers = numerals.plain_numbers(text)
    if numbers is not None and not pc.any(pc.is_nan(numbers)).as_py():
        column = _Column(name, text, numbers)
    else:
        text = pc.utf8_trim_whitespace(text)
        if declared == "text":
            return _Column(name, text)
        cells, gaps = _blank(text, options.missing.get(name, PROGRAM_GAPS | TYPED_GAPS))
        column = _Column(name, cells, numerals.plain_numbers(cells), gaps=gaps)
        if column.values is None:
            column.written = numerals.written_numbers(cells)
        if not column.is_numeric:
            _report_mixture(column, required=declared == "numeric", options=options)
            return _Column(name, text, notes=column.notes)

    if column.values is not None and declared != "numeric":
        example = numerals.identifier_example(column.text, column.values)
        if example is not None:
            column.values = column.text
            column.notes.append(
                f"Kept {name!r} as text, because {example!r} looks like an identifier; "
                "declare it numeric with the types option if it is a quantity."
            )
    return column


def _report_mixture(column: _Column, *, required: bool, options: CellOptions) -> None:
    """Name the first cell that keeps a mostly numeric column from being numbers."""
    cells = column.text
    marks = options.decimal or ".,"

    def share(mark: str) -> float:
        return pc.mean(numerals.matches(cells[:SAMPLE_ROWS], mark)).as_py() or 0

    mark = max(marks, key=share)
    if not required and share(mark) < 0.5:
        return
    row = pc.index(numerals.matches(cells, mark), False).as_py()
    culprit = f"{cells[row].as_py()!r} in row {row + 1} is not a number"
    remedy = "correct it, or list it in the missing option if it marks a gap"
    if required:
        raise DataError(f"In {column.name!r}, {culprit}; {remedy}.")
    column.notes.append(f"Kept {column.name!r} as text, because {culprit}; {remedy}.")


def _settle_decimal_marks(columns: list[_Column], options: CellOptions) -> None:
    """Read 1,234 and 1.234 by the mark that the file's other numbers show."""
    commas_expected = options.decimal == "," or options.sep == ";"
    if not commas_expected and not any(column.written for column in columns):
        return
    shown = set()
    for column in columns:
        if column.values is not None and pa.types.is_floating(column.values.type):
            if column.text.type == pa.string():
                column.written = _plain_as_numerals(column.text)
            else:
                shown.add(".")
        if column.written and len(column.written.marks) == 1:
            shown.add(column.written.marks[0])
    for column in columns:
        if column.written is not None:
            _read_numerals(column, column.written, shown, options)


def _plain_as_numerals(cells: pa.ChunkedArray) -> Numerals:
    either = all(
        pc.all(numerals.matches(part, ","), min_count=0).as_py()
        for part in (cells[:PREVIEW], cells)
    )
    return Numerals(cells, (".", ",") if either else (".",))


def _read_numerals(
    column: _Column, written: Numerals, shown: set[str], options: CellOptions
) -> None:
    name, example = column.name, written.example_with(".,")
    if example is None:
        mark = "."
    elif options.decimal is not None:
        mark = options.decimal
        if mark not in written.marks:
            wrong = pc.invert(numerals.matches(written.cells, mark))
            raise DataError(
                f"In {name!r}, {first_where(written.cells, wrong)!r} is not a number "
                f"with the decimal mark {mark!r}; change the decimal option, or "
                "declare the column text with the types option."
            )
    elif written.marks == (",",) and "." in shown and options.sep == ",":
        column.notes.append(
            f"Kept {name!r} as text, because {example!r} has a comma where the other "
            "columns have a decimal point."
        )
        return
    elif len(written.marks) == 1:
        mark = written.marks[0]
    elif len(shown) == 1:
        (mark,) = shown
    elif column.values is not None and options.sep != ";":
        mark = "."
    else:
        raise DataError(
            f"In {name!r}, {example!r} could have a decimal mark or a thousands "
            "separator; set the decimal option to '.' or ','."
        )
    if mark == "." and column.values is not None:
        return
    column.values = numerals.plain_numbers(written.values(mark))
    if example is not None:
        number = Numerals(pa.chunked_array([[example]]), ()).values(mark)
        column.notes.append(f"In {name!r}, read {example!r} as {number[0].as_py()}.")
    if written.unit:
        column.notes.append(f"In {name!r}, dropped the sign {written.unit!r}.")


def _needs_no_change(
    column: _Column, gaps_in_numbers: set[str], options: CellOptions
) -> bool:
    """Try a long column of few labels on its distinct cells alone, to save time."""
    text = column.text
    if len(text) <= SAMPLE_ROWS or len(pc.unique(text[:SAMPLE_ROWS])) > PREVIEW:
        return False
    distinct = pa.chunked_array([pc.unique(text)])
    trial = _Column(column.name, distinct)
    _read_labels(trial, gaps_in_numbers, options)
    return not trial.notes and bool(distinct.equals(trial.values))


def _read_labels(
    column: _Column, gaps_in_numbers: set[str], options: CellOptions
) -> None:
    column.text = pc.utf8_trim_whitespace(column.text)
    verbatim = options.types.get(column.name) == "text"
    if column.name in options.missing:
        tokens = options.missing[column.name]
    else:
        tokens = () if verbatim else _gaps_among_labels(column, gaps_in_numbers)
    text, gaps = _blank(column.text, tokens)
    column.gaps |= gaps
    if verbatim:
        column.values = text
        return
    for read in (_dates, _truth_values):
        if (values := read(text)) is not None:
            column.values = values
            return
    if pc.all(pc.match_substring_regex(text[:PREVIEW], LOCAL_DATE)).as_py():
        column.notes.append(
            f"Kept {column.name!r} as text; write its dates as year-month-day "
            "(2024-01-31) to have them read as dates."
        )
    column.values = _merge_spellings(column, text)


def _gaps_among_labels(column: _Column, gaps_in_numbers: set[str]) -> set[str]:
    def has(label: str) -> bool:
        return bool(pc.any(pc.equal(column.text, label)).as_py())

    tokens = set(PROGRAM_GAPS) | (gaps_in_numbers & TYPED_GAPS)
    if "-" in tokens and has("+"):
        tokens -= {"-", "--"}
    if "NA" not in gaps_in_numbers and has("NA"):
        is_code = pc.match_substring_regex(column.text, "^([A-Z]{2})?$")
        if pc.all(is_code).as_py():
            tokens.remove("NA")
            column.notes.append(
                f"In {column.name!r}, kept 'NA' as a label, because the others are "
                "two-letter codes too; list it in the missing option if it is a gap."
            )
    return tokens


def _dates(text: pa.ChunkedArray) -> pa.ChunkedArray | None:
    """ISO 8601 dates and times. Other forms, such as 01/02/2024, are ambiguous."""
    return numerals.cast_to_first(text, pa.timestamp("us"), pa.timestamp("us", "UTC"))


def _truth_values(text: pa.ChunkedArray) -> pa.ChunkedArray | None:
    for part in (text[:PREVIEW], text):
        words = pc.ascii_lower(part)
        if not set(pc.unique(words).to_pylist()) <= {"true", "false", None}:
            return None
    return pc.equal(words, "true")


def _merge_spellings(column: _Column, text: pa.ChunkedArray) -> pa.ChunkedArray:
    """Give Yes, yes and YES the commonest of those spellings."""
    for part in (text[:SAMPLE_ROWS], text):
        if pc.count_distinct(part).as_py() > MOST_LEVELS_MERGED:
            return text
    counts = _tally(text)
    groups = defaultdict(list)
    for label in sorted(counts, key=lambda label: -counts[label]):
        groups[" ".join(label.casefold().split())].append(label)
    for word, (usual, *others) in groups.items():
        if not others:
            continue
        listed = ", ".join(map(repr, others))
        if _is_a_word(word, [usual, *others]):
            text = pc.if_else(pc.is_in(text, pa.array(others)), usual, text)
            column.notes.append(f"In {column.name!r}, read {listed} as {usual!r}.")
        else:
            column.notes.append(
                f"In {column.name!r}, kept {listed} apart from {usual!r}, because "
                "case can matter in a code."
            )
    return text


def _is_a_word(word: str, spellings: list[str]) -> bool:
    """Whether the spellings differ as typing does, and not as AaBb and AABb do."""
    parts = [part for spelling in spellings for part in spelling.split()]
    typed = all(
        part in (part.lower(), part.upper(), part.title(), part.capitalize())
        for part in parts
    )
    return typed and (len(word) > 2 or word in SHORT_WORDS)
