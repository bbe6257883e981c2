"""A model file, read and checked, and the model that it states."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from missfit.analysis.model_file import keys
from missfit.analysis.model_file.families import read_family
from missfit.analysis.model_file.syntax import read_document
from missfit.errors import DataError, MissfitError, ModelError
from missfit.model.expression import suggestion
from missfit.model.formula import parse
from missfit.model.spec import OPTIONS, read_names

Location = str | os.PathLike[str]

_MEANT = {
    **dict.fromkeys(("model", "formula", "formulas"), "equations"),
    **dict.fromkeys(("param", "parameters"), "params"),
    "sample_size": "n",
}
# Keywords of the verbs, which people expect to find in the file.
_BESIDE = (
    *("data", "cases", "subset", "frequencies", "cluster", "strata", "cov", "method"),
    *("seed", "m", "term", "power", "alpha"),
)


def is_model_file(given: object) -> bool:
    """Whether an argument is a model file's path, rather than a formula."""
    if not isinstance(given, str):
        return isinstance(given, os.PathLike)
    return given.lower().endswith(".toml") and (
        "~" not in given[1:] or os.path.exists(given)
    )


class ModelFile:
    """`formulas` are further equations, to follow the file's own."""

    def __init__(self, path: Location, formulas: Sequence[str] = ()) -> None:
        if not isinstance(path, str | os.PathLike):
            raise DataError(
                f"A model file is given by its path, not by a {type(path).__name__}."
            )
        self.path = Path(os.path.expanduser(path))
        self.document = document = read_document(self.path)
        with self.naming():
            for key, value in document.items():
                _check_key(key, value)
            written = document.get("equations", [])
            written = [written] if keys.is_text(written) else written
            self.equations: list[str] = [*written, *formulas]
            self._one_family = self._has_one_family()
            for key in keys.ENTRIES:
                entries = document.get(key)
                if isinstance(entries, dict) and not (
                    key == "family" and self._one_family
                ):
                    keys.check_entries(key, entries, self.uses)
            self._check_forms()
            self.options = self._options()

    @property
    def planning_keys(self) -> list[str]:
        return [key for key in keys.PLANNING if key in self.document]

    def uses(self, name: str) -> bool:
        """Whether the model has this word, so that a column may be called n."""
        beside = ("auxiliary", "cells", "waves", "weights")
        texts = [n for key in beside for n in read_names(self.document.get(key))]
        word = re.compile(rf"(?<![\w.]){re.escape(name)}(?![\w.(])")
        return any(map(word.search, [*self.equations, *texts]))

    def check_for_fitting(self) -> None:
        """Someone who writes weights = "w" expects a weighted fit."""
        patterns = self.document.get("patterns")
        tables = [self.document, *(patterns if isinstance(patterns, list) else ())]
        with self.naming():
            if "weights" in self.document and not any("design" in t for t in tables):
                raise ModelError(
                    "'weights' names a column of a plan's design, and there is no "
                    "design. Give sampling weights beside the model, as weights= or "
                    "--weights."
                )
        self.check_has_equations()

    def check_has_equations(self) -> None:
        if not self.equations:
            raise ModelError(
                f"{str(self.path)!r} has no equations. Start it with a line such as "
                f"{keys.MODEL['equations'].example}."
            )

    @contextmanager
    def naming(self) -> Iterator[None]:
        """Say which file an error is in."""
        try:
            yield
        except MissfitError as error:
            raise type(error)(f"In {str(self.path)!r}: {error}") from None

    def _has_one_family(self) -> bool:
        family = self.document.get("family", {})
        if keys.is_text(family):
            return True
        return keys.is_text(family.get("name")) and not self.uses("name")

    def _check_forms(self) -> None:
        document = self.document
        if "two_phase" in document:
            kinds = keys.TWO_PHASE
            keys.check_table("[two_phase]", document["two_phase"], kinds, kinds)
        if "split_form" in document:
            kinds = keys.SPLIT_FORM
            keys.check_table("[split_form]", document["split_form"], kinds, ["blocks"])
        if isinstance(patterns := document.get("patterns"), list):
            for number, pattern in enumerate(patterns, 1):
                where = f"[[patterns]] number {number}"
                keys.check_table(where, pattern, keys.PATTERN, ["observed", "count"])
                if keys.is_table(pattern.get("design")):
                    keys.check_entries("design", pattern["design"], self.uses)

    def _options(self) -> dict[str, Any]:
        """The keywords of `Model` that the file gives."""
        options = {key: self.document[key] for key in OPTIONS if key in self.document}
        if self._one_family:
            family = read_family("[family]", options["family"])
            options["family"] = by_variable(family, self.equations)
        elif "family" in options:
            options["family"] = {
                name: read_family(f"the family of {name!r}", given)
                for name, given in options["family"].items()
            }
        return options


def by_variable(family: Any, equations: Sequence[str]) -> Any:
    """A family that names no variable is the first equation's."""
    if keys.is_table(family) or not equations:
        return family
    return {parse(equations[0]).variable: family}


def _check_key(key: str, value: Any) -> None:
    if key in keys.KEYS:
        return keys.KEYS[key].check(repr(key), value)
    if keys.is_table(value) and (inner := [k for k in value if k in keys.KEYS]):
        remedy = f" Remove the line [{key}]: {inner[0]!r} belongs at the top level."
    elif key in _BESIDE:
        remedy = " Give it on the command line, or in the call, beside the file."
    else:
        remedy = suggestion(_MEANT.get(key.lower(), key), keys.KEYS)
    raise ModelError(f"{key!r} is not a key of a model file.{remedy}")
