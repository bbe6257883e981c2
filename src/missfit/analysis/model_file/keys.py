"""The keys of a model file, and the kind of value that each takes."""

from __future__ import annotations

import reprlib
import sys
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

from missfit.errors import ModelError
from missfit.model.expression import suggestion

Test = Callable[[Any], bool]


@dataclass(frozen=True)
class Kind:
    what: str
    example: str
    accepts: Test

    def check(self, where: str, value: Any) -> None:
        if not self.accepts(value):
            # An unquoted dot makes a table of what was meant as one name.
            dots = ", and put a key with a dot in quotes" * is_table(value)
            raise ModelError(
                f"{where} must be {self.what}, not {reprlib.repr(value)}. Write it as "
                f"in {self.example}{dots}."
            )


def is_text(value: Any) -> bool:
    return isinstance(value, str)


def is_table(value: Any) -> bool:
    return isinstance(value, dict)


def _is_flag(value: Any) -> bool:
    return isinstance(value, bool)


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) <= sys.float_info.max


def _list_of(test: Test) -> Test:
    return lambda value: isinstance(value, list) and all(map(test, value))


def _either(*tests: Test) -> Test:
    return lambda value: any(test(value) for test in tests)


def _is_range(value: Any) -> bool:
    return (
        isinstance(value, list)
        and len(value) == 2
        and all(
            is_text(end) or _is_number(end) or end == float(open_end)
            for end, open_end in zip(value, ("-inf", "inf"), strict=True)
        )
    )


def _text(example: str) -> Kind:
    return Kind("text in quotes", example, is_text)


def _number(example: str) -> Kind:
    return Kind("a number", example, _is_number)


def _names(example: str) -> Kind:
    return Kind("text or a list of texts", example, _either(is_text, _list_of(is_text)))


def _groups(example: str) -> Kind:
    return Kind("a list of lists of names", example, _list_of(_list_of(is_text)))


def _table(key: str, entry: str) -> Kind:
    return Kind("a table", f"{key} = {{ {entry} }}", is_table)


_DESIGN = Kind(
    "a file's path or a table of columns",
    'design = "design.csv" or design = { x = [0, 1] }',
    _either(is_text, is_table),
)
_COLUMN = _either(_list_of(is_text), _list_of(_is_number), _list_of(_is_flag))

MODEL = {
    "equations": _names('equations = ["y ~ x", "x ~ 1"]'),
    "family": Kind(
        "a name or a table",
        'family = "poisson" or family = { x = "gamma" }',
        _either(is_text, is_table),
    ),
    "auxiliary": _names('auxiliary = ["a", "b"]'),
    "covariates": _text('covariates = "normal"'),
    "bounds": _table("bounds", 'x = [0, "x_limit"]'),
    "reasons": _table("reasons", 'y = "why"'),
    "causes": _text('causes = "competing"'),
    "waves": _names('waves = ["y1", "y2"]'),
    "correlated": Kind("true or false", "correlated = true", _is_flag),
    "cells": _names('cells = ["sex"]'),
    "per_cell": _names('per_cell = ["cut(z)"]'),
    "latent": _names('latent = ["b"]'),
    "fixed": _table("fixed", '"y~x" = 0.5'),
    "equal": _groups('equal = [["y~x", "y~z"]]'),
}
PLANNING = {
    "pilot": _text('pilot = "pilot.csv"'),
    "params": _table("params", '"y~x" = 0.5'),
    "patterns": Kind(
        "a table or a list of tables",
        'patterns = { "x,y" = 50, y = 200 }',
        _either(is_table, _list_of(is_table)),
    ),
    "two_phase": _table("two_phase", 'second = ["x"], fraction = 0.3'),
    "split_form": _table("split_form", 'blocks = [["a"], ["b"], ["c"]]'),
    "n": _number("n = 200"),
    "design": _DESIGN,
    "weights": _text('weights = "share"'),
    "known": _names('known = ["sigma(y)"]'),
}
KEYS = MODEL | PLANNING

# In tables whose keys are the user's own names.
ENTRIES = {
    "family": Kind(
        "a name or a table",
        'x = "gamma" or x = { name = "student_t", df = 4 }',
        _either(is_text, is_table),
    ),
    "bounds": Kind(
        "a lower and an upper end, each a number or a column",
        'x = [0, "x_limit"], x = [0, inf] or x = [-inf, 0]',
        _is_range,
    ),
    "reasons": _text('y = "why"'),
    "fixed": _number('"y~x" = 0.5'),
    "params": _number('"y~x" = 0.5'),
    "patterns": _number('"x,y" = 50'),
    "design": Kind("a list of numbers or of texts", "x = [0, 1]", _COLUMN),
}
# In tables whose keys are fixed.
PATTERN = {
    "observed": _names('observed = ["x", "y"]'),
    "count": _number("count = 50"),
    "design": _DESIGN,
}
TWO_PHASE = {
    "second": _names('second = ["x"]'),
    "fraction": Kind(
        "a number or an expression", "fraction = 0.3", _either(_is_number, is_text)
    ),
}
SPLIT_FORM = {
    "blocks": _groups('blocks = [["a"], ["b"], ["c"]]'),
    "per_form": Kind("a whole number", "per_form = 2", lambda x: type(x) is int),
}
FAMILY = {
    "name": _text('name = "beta"'),
    "link": _text('link = "probit"'),
    "weights": _text('weights = "precision"'),
    "df": _number("df = 4"),
    "bounds": Kind("two numbers", "bounds = [0, 100]", _list_of(_is_number)),
    "boundary": _text('boundary = "censor"'),
    "resolution": _number("resolution = 0.5"),
    "masses": Kind("a list of texts", 'masses = ["zero"]', _list_of(is_text)),
    "parts": Kind("a list of texts", 'parts = ["sand", "clay"]', _list_of(is_text)),
    "trials": _text('trials = "tries"'),
    "levels": Kind("a list of numbers or of texts", 'levels = ["a", "b"]', _COLUMN),
    "skew": _number("skew = 0.3"),
    "discrete": Kind("true or false", "discrete = true", _is_flag),
    "values": Kind("a list of numbers", "values = [1, 2, 5]", _list_of(_is_number)),
}


def check_table(
    where: str,
    table: Mapping[str, Any],
    kinds: Mapping[str, Kind],
    needed: Collection[str] = (),
) -> None:
    """A table inside the file whose keys are fixed."""
    for key, value in table.items():
        if key not in kinds:
            refuse_misplaced(where, key)
            raise ModelError(
                f"{key!r} is not a key of {where}." + suggestion(key, kinds)
            )
        kinds[key].check(f"{key!r} in {where}", value)
    for key in (key for key in needed if key not in table):
        raise ModelError(f"{where} has no {key!r}. Add it, as in {kinds[key].example}.")


def check_entries(key: str, table: Mapping[str, Any], uses: Test) -> None:
    """A table of the user's names. `uses` says whether one is in the model."""
    for name, value in table.items():
        variable = key not in ("fixed", "params") and uses(name)
        is_entry = variable and ENTRIES[key].accepts(value)
        if name in KEYS and KEYS[name].accepts(value) and not is_entry:
            refuse_misplaced(f"[{key}]", name)
        ENTRIES[key].check(f"{name!r} in [{key}]", value)


def refuse_misplaced(where: str, key: str) -> None:
    """In TOML a [table] runs to the next one, whatever blank lines come between."""
    if key in KEYS:
        raise ModelError(
            f"{key!r} is written under {where}, but belongs at the top level. Move it "
            "above the first [table] of the file."
        )
