"""Read a data file into a pandas table."""

import codecs
import csv
import gzip
import os
import zlib
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from missfit.data.codes import Codebook, Codes, Entries
from missfit.data.declarations import apply_declarations, check_declared_columns
from missfit.data.layout import count, find_layout
from missfit.data.reasons import SUFFIX, looks_inapplicable
from missfit.errors import DataError

if TYPE_CHECKING:
    import pyarrow as pa

TEXT_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", "")
PARQUET_SUFFIXES = (".parquet", ".pq")

Tokens = Collection[str] | Mapping[str, Collection[str]]


def read(
    path: str | os.PathLike[str],
    codes: Codes | None = None,
    not_applicable: Entries = (),
    *,
    applicable: Entries = (),
    types: Mapping[str, str] | None = None,
    levels: Mapping[str, Sequence[object]] | None = None,
    missing: Tokens | None = None,
    encoding: str = "utf-8-sig",
    sep: str | None = None,
    decimal: str | None = None,
    header_line: int | None = None,
) -> pd.DataFrame:
    """Read a CSV, TSV or Parquet file. Text files may be gzipped.

    Whatever was decided on the way, such as which cells were taken as missing and
    which lines were skipped, is a list of sentences in `attrs["notes"]`.

    Parameters
    ----------
    path
        The file; its suffix gives the format.
    codes, not_applicable, applicable
        The codes that mark a gap and say why, as in `decode`. They are taken out
        before `types` and `levels` apply.
    types
        Column to "numeric", "text" (kept as written), "categorical" or "ordered".
    levels
        Column to its levels, lowest first. The column becomes an ordered
        categorical, or an unordered one if `types` says "categorical".
    missing
        The cells that mark a gap, for all columns or by column, in place of the
        usual ones. An empty cell always does.
    encoding
        The text encoding. It is never guessed.
    sep, decimal
        The column separator and the decimal mark, if not to be found from the file.
    header_line
        The line, counting from 1, that names the columns.
    """
    if not isinstance(path, str | os.PathLike):
        raise DataError(f"read needs the path of a file, not a {type(path).__name__}.")
    file = Path(os.path.expanduser(path))
    types, levels = types or {}, levels or {}
    codebook = Codebook(codes, not_applicable, applicable)
    notes: list[str] = []
    suffix = Path(file.name.lower().removesuffix(".gz")).suffix
    try:
        if suffix in PARQUET_SUFFIXES:
            if (missing, sep, decimal, header_line) != (None,) * 4:
                raise DataError(
                    "The missing, sep, decimal and header_line options are for text "
                    "files; leave them out for Parquet."
                )
            frame = _read_parquet(file)
            coded: dict[str, pd.Series] = {}
            keep_text = [name for name in types if types[name] == "text"]
        elif suffix in TEXT_SUFFIXES:
            _check_text_options(sep, decimal, header_line)
            content = _utf8_content(file, encoding)
            frame, coded = _read_text(
                content, codebook, types, missing, sep, decimal, header_line, notes
            )
            keep_text = list(frame.columns)  # what is still text was kept for a reason
        else:
            raise DataError(
                f"Cannot read {str(file)!r}: {suffix} files are not supported; "
                "save it as .csv, .tsv or .parquet."
            )
    except (OSError, EOFError, zlib.error, csv.Error) as error:
        cause = getattr(error, "strerror", None) or error
        raise DataError(
            f"Cannot read {str(file)!r} ({cause}); check the path and the file."
        ) from error
    if frame.empty:
        raise DataError(f"{str(file)!r} has no rows of data; check that it is whole.")
    frame.attrs["notes"] = notes
    if codebook:
        frame = codebook.apply(frame, coded, keep_text)
    apply_declarations(frame, types, levels)
    return frame


def _check_text_options(
    sep: str | None, decimal: str | None, header_line: int | None
) -> None:
    if sep is not None and (len(sep.encode()) != 1 or sep in '"\r\n'):
        raise DataError(f"sep is {sep!r}; give one character, such as ',' or ';'.")
    if decimal not in (None, ".", ","):
        raise DataError(f"decimal is {decimal!r}; give '.' or ','.")
    if header_line is not None and header_line < 1:
        raise DataError(f"header_line is {header_line}; lines count from 1.")


def _check_distinct(names: Sequence[str]) -> None:
    for name, times in Counter(names).items():
        if times > 1:
            raise DataError(
                f"{times} columns are named {name!r}; give each its own name."
            )


def _read_parquet(file: Path) -> pd.DataFrame:
    import pyarrow as pa
    import pyarrow.parquet

    try:
        with file.open("rb") as stream:
            table = pyarrow.parquet.ParquetFile(stream).read()
    except pa.ArrowException as error:
        raise DataError(
            f"{str(file)!r} is not a whole Parquet file; check its format, or write "
            "it again."
        ) from error
    _check_distinct(table.column_names)
    frame: pd.DataFrame = table.to_pandas(date_as_object=False)
    return frame


def _utf8_content(file: Path, encoding: str) -> bytes:
    content = file.read_bytes()
    if file.suffix.lower() == ".gz":
        content = gzip.decompress(content)
    remedy = "save it as UTF-8, or set the encoding option (such as cp1252 or utf-16)"
    try:
        # Plain ASCII is already UTF-8, and large files seldom hold anything else.
        if not (codecs.lookup(encoding).name.startswith("utf-8") and content.isascii()):
            content = content.decode(encoding).removeprefix("\ufeff").encode()
    except LookupError:
        raise DataError(
            f"{encoding!r} is not an encoding; try utf-8, cp1252 or utf-16."
        ) from None
    except UnicodeError as error:
        line = content.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise DataError(
            f"Line {line} of {str(file)!r} is not {encoding.removesuffix('-sig')} "
            f"text; {remedy}."
        ) from None
    if b"\0" in content:
        raise DataError(f"{str(file)!r} holds zero bytes, as text does not; {remedy}.")
    return content


def _read_text(
    content: bytes,
    codebook: Codebook,
    types: Mapping[str, str],
    missing: Tokens | None,
    sep: str | None,
    decimal: str | None,
    header_line: int | None,
    notes: list[str],
) -> tuple[pd.DataFrame, dict[str, pd.Series]]:
    """The table, and by column the coded cells that were taken out of it."""
    import pyarrow as pa

    from missfit.data import cells, delimited

    layout = find_layout(content, sep, header_line)
    notes.extend(layout.notes)
    tokens = _by_column(missing, layout.header.cells)
    reasons = [n for n in layout.header.cells if n.endswith(SUFFIX)]
    for name in reasons:
        own_gaps = isinstance(missing, Mapping) and name in missing
        if not own_gaps and types.get(name) != "text":
            # Among reasons, N/A is an answer: blanking it would get the value imputed.
            # A bare NA is how R writes a blank.
            usual = tokens.get(name, cells.PROGRAM_GAPS)
            tokens[name] = [
                token
                for token in usual
                if token == "NA" or not looks_inapplicable(token)
            ]
    types = {**dict.fromkeys(reasons, "text"), **types}
    options = cells.CellOptions(layout.sep, decimal, tokens, types)

    table = None
    sample = delimited.sample_columns(content, layout)
    if sample is not None:
        sample = sample.drop_columns(
            list(filter(codebook.spellings, sample.column_names))
        )
    if sample is not None and (numeric := cells.evident_decimals(sample, options)):
        taken = set[str]().union(*numeric.values())
        table = delimited.split_with_numbers(content, layout, numeric, taken, notes)
    if table is None:
        table, taken = delimited.split_columns(content, layout, notes), set()
    _check_distinct(table.column_names)
    table, coded = _take_codes(table, codebook)
    table = cells.interpret(table, taken, options, notes)
    frame: pd.DataFrame = table.to_pandas(
        types_mapper={pa.bool_(): pd.BooleanDtype()}.get,
        # Separate blocks save a copy, but a column in one piece would come back
        # read-only, and pandas warns of tables with a hundred blocks.
        split_blocks=table.num_columns < 90
        and all(sum(map(bool, map(len, c.chunks))) > 1 for c in table.columns),
    )
    for name in coded:
        if table[name].type == pa.int64():
            frame[name] = table[name].to_pandas(types_mapper=lambda _: pd.Int64Dtype())
    all_have_gaps = all(column.null_count for column in table.columns)
    if all_have_gaps and (empty := int(frame.isna().all(axis=1).sum())):
        notes.append(f"Kept {count(empty, 'row')} in which every value is missing.")
    return frame, coded


def _take_codes(
    table: pa.Table, codebook: Codebook
) -> tuple[pa.Table, dict[str, pd.Series]]:
    """Blank the codes while they are text: later REF spoils numbers and NA is lost.

    Only exact spellings go, as -9.000 is -9000 where the decimal mark is a comma.
    """
    import pyarrow as pa
    import pyarrow.compute as pc

    coded = {}
    for position, name in enumerate(table.column_names):
        if spellings := codebook.spellings(name):
            text = pc.utf8_trim_whitespace(table[name])
            is_code = pc.is_in(text, pa.array(spellings))
            coded[name] = pc.if_else(is_code, text, None).to_pandas()
            table = table.set_column(position, name, pc.if_else(is_code, None, text))
    return table, coded


def _by_column(missing: Tokens | None, names: list[str]) -> dict[str, list[str]]:
    if missing is None:
        return {}
    by_column = (
        missing if isinstance(missing, Mapping) else dict.fromkeys(names, missing)
    )
    check_declared_columns("missing", by_column, names)
    return {
        name: [tokens] if isinstance(tokens, str) else list(map(str, tokens))
        for name, tokens in by_column.items()
    }
