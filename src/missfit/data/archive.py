"""The saved file: a versioned zip of one JSON record and Parquet tables.

docs/saving.md describes the format. Nothing in a file is imported or run.
"""

from __future__ import annotations

import json
import math
import os
import shutil
import tempfile
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from missfit.data.stored_arrays import Shelf
from missfit.data.stored_tables import describe_table, table_from
from missfit.errors import DataError, MissfitError

FORMAT, VERSION = "missfit", 2
_MANIFEST = "missfit.json"
_NUMBER = "$number"  # JSON has no NaN or infinity


@dataclass(frozen=True)
class Archive:
    kind: str
    record: dict[str, Any]
    tables: dict[str, Any]


@contextmanager
def atomic(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A temporary path of the same name, which replaces `path` if nothing fails."""
    given = _as_path(path)
    try:
        target = Path(os.path.realpath(given))
        if target.exists() and not target.is_file():
            raise OSError(0, "it is a folder or a device")
        with tempfile.TemporaryDirectory(prefix=".missfit-", dir=target.parent) as own:
            temporary = Path(own, given.name)
            yield temporary
            with temporary.open("r+b") as written:
                os.fsync(written.fileno())
            if target.exists():
                shutil.copymode(target, temporary)
            os.replace(temporary, target)
    except OSError as error:
        raise DataError(
            f"{str(given)!r} could not be written: {_cause(error)}. Name a file in a "
            "folder that exists, has room, and may be written to."
        ) from None


@contextmanager
def reading(path: str | os.PathLike[str]) -> Iterator[None]:
    """Whatever goes wrong in rebuilding a file's contents means that it is damaged."""
    try:
        yield
    except MissfitError, MemoryError:
        raise
    except Exception as error:
        raise DataError(
            f"{os.fspath(path)!r} is damaged, or was changed after it was saved "
            f"({type(error).__name__}: {' '.join(str(error).split())[:100]}). Copy it "
            "again from its source, or save it again."
        ) from error


def write_archive(
    path: str | os.PathLike[str],
    kind: str,
    record: Mapping[str, Any],
    tables: Mapping[str, Any],
) -> None:
    """`record` may hold NaN, and NumPy arrays, which come back as lists."""
    shelf = Shelf()
    manifest = {
        "format": FORMAT,
        "version": VERSION,
        "kind": kind,
        "record": record,
        "tables": {name: describe_table(t, shelf) for name, t in tables.items()},
    }
    text = json.dumps(_plain(manifest), allow_nan=False, separators=(",", ":"))
    with atomic(path) as temporary, zipfile.ZipFile(temporary, "w") as file:
        # A ZipInfo has a fixed date, so that equal contents give equal files.
        file.writestr(zipfile.ZipInfo(_MANIFEST), text, zipfile.ZIP_DEFLATED)
        for name, content in shelf.files():
            file.writestr(zipfile.ZipInfo(name), content)


def read_archive(path: str | os.PathLike[str]) -> Archive:
    given = _as_path(path)
    try:
        source = given.open("rb")
    except OSError as error:
        raise DataError(
            f"{str(given)!r} could not be read: {_cause(error)}. Give the path of a "
            "file that save() wrote."
        ) from None
    foreign = DataError(
        f"{str(given)!r} is not a file that missfit's save() wrote. To open a table of "
        "data, use mf.read."
    )
    with source, reading(given):
        if source.read(2) != b"PK":
            raise foreign
        with zipfile.ZipFile(source) as file:
            if _MANIFEST not in file.namelist():
                raise foreign
            manifest = json.loads(file.read(_MANIFEST), object_hook=_restored)
            if manifest["format"] != FORMAT:
                raise foreign
            if manifest["version"] not in range(1, VERSION + 1):
                raise DataError(
                    f"{str(given)!r} is in format {manifest['version']!r}, and this "
                    f"missfit reads formats up to {VERSION}. Upgrade missfit."
                )
            shelf = Shelf(file.read)
            tables = {k: table_from(t, shelf) for k, t in manifest["tables"].items()}
        return Archive(str(manifest["kind"]), dict(manifest["record"]), tables)


def _as_path(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike) or "\0" in str(path):
        raise DataError(
            f"The path must be a file's name, such as 'fit.missfit', not {path!r:.60}."
        )
    return Path(os.path.expanduser(path))


def _cause(error: OSError) -> str:
    cause = error.strerror or str(error)
    return cause[:1].lower() + cause[1:]


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, float):
        return value if math.isfinite(value) else {_NUMBER: str(value)}
    if isinstance(value, str | int | None):
        return value
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {key: _plain(item) for key, item in value.items()}
    raise DataError(
        f"{value!r:.60} cannot be saved. Use numbers, text, lists, and mappings whose "
        "keys are text."
    )


def _restored(item: dict[str, Any]) -> Any:
    special = len(item) == 1 and item.get(_NUMBER) in ("nan", "inf", "-inf")
    return float(item[_NUMBER]) if special else item
