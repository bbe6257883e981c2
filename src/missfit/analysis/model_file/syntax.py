"""From a path to a TOML document, with syntax errors put in the user's terms."""

from __future__ import annotations

import re
import tomllib
from pathlib import Path
from typing import Any

from missfit.errors import DataError, LimitError, ModelError

MAX_CHARACTERS = 1_000_000
_SHOWN = 60
_PLACE = re.compile(r" \(at (?:line (\d+), column \d+|end of document)\)")
# What the line looks like, and the remedy. The first that fits is given.
_SLIPS = (
    (r"[“”‘’]", 'Use straight quotes, as in "y ~ x".'),
    (r"[\u00a0\u200b\ufeff]", "Retype its spaces: one is not an ordinary space."),
    (r'"[^"]*\\', "Write a path with / in place of \\, or put it in single quotes."),
    (r"=\s*(True|False|TRUE|FALSE)\b", "Write true and false in small letters."),
    (
        r"""[\[,]\s*(None|null|NA|-?Inf)\s*[\],]""",
        "Write an open end as -inf or inf.",
    ),
    (
        r"""^\s*[^\s"'\[#=][^"'=]*[^\sA-Za-z0-9_."'=:-][^"'=]*=""",
        'Put the key in quotes, as in "y~x" = 0.5.',
    ),
    (r"=\s*(-?\.\d|-?\d+,\d|-?\d+\.\s*$|[\d.]+\s*%)", "Write numbers as 0.5 or 1000."),
    (r"""^\s*["']?[\w~]+["']?\s*:""", "Write = between a key and its value."),
    (r"=\s*c?\(", 'Write a list in square brackets, as in ["a", "b"].'),
    (r"=\s*\[?\s*[^\W\d]", 'Put text in quotes, as in family = "poisson".'),
)
_USUAL = (
    "Check the quotes, commas and brackets here and just above, as in "
    'equations = ["y ~ x", "x ~ 1"].'
)


def read_document(file: Path) -> dict[str, Any]:
    name = repr(str(file))
    try:
        with file.open(encoding="utf-8-sig") as stream:
            text = stream.read(MAX_CHARACTERS + 1)
    except OSError as error:
        raise DataError(
            f"Cannot read {name} ({error.strerror}); check the path and the file."
        ) from None
    except UnicodeError:
        raise DataError(f"{name} is not UTF-8 text; save it as UTF-8.") from None
    if len(text) > MAX_CHARACTERS:
        raise LimitError(
            f"{name} has more than {MAX_CHARACTERS:,} characters, the limit for a "
            'model file. Put a large design in its own file: design = "design.csv".'
        )
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise ModelError(_explained(str(error), text, name)) from None
    except RecursionError, ValueError:
        raise LimitError(
            f"{name} has lists nested too deeply, or a number too long, to be read. "
            "Check that it is a model file."
        ) from None


def _explained(message: str, text: str, name: str) -> str:
    lines, place = text.rstrip().split("\n"), _PLACE.search(message)
    number = min(int(place[1]), len(lines)) if place and place[1] else len(lines)
    line, cause = lines[number - 1].strip(" \t"), _PLACE.sub("", message)
    slips = (remedy for slip, remedy in _SLIPS if re.search(slip, line[:200]))
    remedy = next(slips, _USUAL)
    if cause.startswith(("Cannot", "Duplicate")):
        cause, remedy = "a key is given twice", "Give each key and [table] once."
    shown = line[:_SHOWN] + "..." * (len(line) > _SHOWN)
    return (
        f"Line {number} of {name}, {shown!r}, is not valid TOML "
        f"({cause[0].lower()}{cause[1:]}). {remedy}"
    )
