"""The planning keys of a model file, as the keywords of `plan`.

`planning` reads no other file, so the command line can replace any key first.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from missfit.analysis.fit import fit
from missfit.analysis.model_file.contents import ModelFile
from missfit.analysis.model_file.names import comma_names, names_among
from missfit.analysis.planning.forms import Pattern, pattern_of, split_form, two_phase
from missfit.analysis.result import Fit
from missfit.analysis.saving.verb import load
from missfit.data.readers import read
from missfit.errors import DataError, ModelError
from missfit.model.spec import Model

Keywords = dict[str, Any]

# The ways to say which values a study will lack.
FORMS = ("patterns", "two_phase", "split_form")


def planning(file: ModelFile) -> Keywords:
    """With patterns as tuples, inline designs as tables, and paths made whole."""
    found = {key: file.document[key] for key in file.planning_keys}
    with file.naming():
        _check_one_form(found)
        for key in found.keys() & {"design", "pilot"}:
            found[key] = _source(file, found[key])
        patterns = found.get("patterns")
        if isinstance(patterns, dict):
            known = names_among(file.equations)
            found["patterns"] = by_pattern(
                (comma_names([text], known), count) for text, count in patterns.items()
            )
        elif patterns:
            found["patterns"] = by_pattern(
                (p["observed"], p["count"]) for p in patterns
            )
            if any("design" in pattern for pattern in patterns):
                shared = found.get("design")
                found["design"] = by_pattern(
                    (p["observed"], _source(file, p.get("design", shared)))
                    for p in patterns
                    if "design" in p or shared is not None
                )
    return found


def by_pattern[T](pairs: Iterable[tuple[Any, T]]) -> dict[Pattern, T]:
    found: dict[Pattern, T] = {}
    for observed, value in pairs:
        if (pattern := pattern_of(observed)) in found:
            raise ModelError(
                f"The pattern {','.join(pattern)!r} is given twice. Give it once."
            )
        found[pattern] = value
    return found


def keywords_of(
    equations: Sequence[str],
    options: Keywords,
    planned: Keywords,
    read_table: Callable[[Path], pd.DataFrame] = read,
) -> Keywords:
    """From the keywords of `Model` and those of `planning`. A pilot is fitted here."""

    def table(source: Any) -> Any:
        if isinstance(source, dict):
            return {pattern: table(own) for pattern, own in source.items()}
        return read_table(source) if isinstance(source, Path) else source

    _check_one_form(planned)
    found = dict(planned)
    if "two_phase" in found:
        found["patterns"] = two_phase(**found.pop("two_phase"))
    if "split_form" in found:
        found["patterns"] = split_form(**found.pop("split_form"))
    if "design" in found:
        found["design"] = table(found["design"])
    pilot = found.pop("pilot", None)
    if pilot is not None and is_saved(pilot):
        return {"model": _saved_pilot(pilot, equations, options), **found}
    if not equations:
        raise ModelError(
            'A plan needs equations, as in "y ~ x", or a saved fit as its pilot. Give '
            "one of them."
        )
    model = Model(equations, **options)
    return {"model": model if pilot is None else fit(model, table(pilot)), **found}


def is_saved(path: str | Path) -> bool:
    return str(path).lower().endswith(".missfit")


def _saved_pilot(path: Path, equations: Sequence[str], options: Keywords) -> Fit:
    if equations or options:
        raise ModelError(
            f"The saved fit {str(path)!r} brings its own model. Leave out "
            f"{'the equations' if equations else repr(next(iter(options)))}, or give "
            "the pilot's data in its place."
        )
    saved = load(path)
    if not isinstance(saved, Fit):
        raise DataError(
            f"{str(path)!r} holds imputations, and a pilot is a fit. Save one with "
            "fit.save(), or give the pilot's data."
        )
    return saved


def _check_one_form(planned: Keywords) -> None:
    if len(given := [key for key in FORMS if key in planned]) > 1:
        raise ModelError(
            f"{given[0]} and {given[1]} both say which values are missing. Keep one."
        )


def _source(file: ModelFile, given: Any) -> Any:
    """A path, taken from the model file's folder, or the table that is written out."""
    if isinstance(given, str):
        return file.path.parent / os.path.expanduser(given)
    if not isinstance(given, dict):
        return given
    if len(set(map(len, given.values()))) > 1:
        short, *_, long = sorted(given, key=lambda name: len(given[name]))
        raise ModelError(
            f"In the design, {long!r} has {len(given[long])} values and {short!r} has "
            f"{len(given[short])}. Give every column one for each row."
        )
    return pd.DataFrame(given)
