"""A command's model: from formulas, a model file, and the options beside them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from os.path import isfile
from typing import TYPE_CHECKING, Any, Literal

from cyclopts import Parameter

from missfit.analysis.model_file.names import comma_names, names_among
from missfit.cli import assignments
from missfit.errors import ModelError

if TYPE_CHECKING:
    from missfit.analysis.model_file.contents import ModelFile

Keywords = dict[str, Any]

# An option for one of these replaces only the entries that it names.
_BY_ENTRY = (
    "family",
    "bounds",
    "reasons",
    "fixed",
    "params",
    "two_phase",
    "split_form",
)
_DEFAULTS = {"covariates": "auto", "causes": "ordered", "correlated": False}


@Parameter(name="*", group="The model")
@dataclass(frozen=True)
class Modelling:
    """The model's keywords.

    Parameters
    ----------
    model
        Another way to give the model file, or an equation. Repeatable.
    family
        NAME for the first equation, or RESPONSE=NAME. Repeatable. A beta or a
        Dirichlet takes options, as in "beta(bounds=(0,100), boundary=squeeze)".
    auxiliary
        A column that helps predict what is missing. Repeatable.
    covariates
        How incomplete predictors without an equation are modelled.
        The default is auto.
    bounds
        VARIABLE=LOWER,UPPER: where its missing values lie. Each end is a number, a
        column, or empty. Repeatable.
    reasons
        VARIABLE=COLUMN: where its reasons are, if not VARIABLE__reason. Repeatable.
    causes
        Whether a variable's causes act in the order listed, the default, or compete.
    waves
        A,B,C: variables measured in turn, with monotone dropout.
    correlated
        Give the equations jointly normal errors, as in Heckman's model.
    cells
        A category in each of whose cells the coefficients differ. Repeatable.
    per_cell
        Another parameter that differs by cell, as in "cut(z)". Repeatable.
    latent
        The name of a normal variable that no row shows. Repeatable.
    fixed
        Hold a parameter at a value, as in "y~x=0.5". Repeatable.
    equal
        Tie parameters together, as in "y~x=y~z". Repeatable.
    """

    model: list[str] = field(default_factory=list)
    family: list[str] = field(default_factory=list)
    auxiliary: list[str] = field(default_factory=list)
    covariates: Literal["auto", "normal", "saturated"] | None = None
    bounds: list[str] = field(default_factory=list)
    reasons: list[str] = field(default_factory=list)
    causes: Literal["ordered", "competing"] | None = None
    waves: list[str] = field(default_factory=list)
    correlated: bool | None = None
    cells: list[str] = field(default_factory=list)
    per_cell: list[str] = field(default_factory=list)
    latent: list[str] = field(default_factory=list)
    fixed: list[str] = field(default_factory=list)
    equal: list[str] = field(default_factory=list)

    def keywords(self, equations: Sequence[str], columns: Iterable[str]) -> Keywords:
        """Those that were given."""
        known = names_among(equations, columns)
        found = {
            "family": assignments.families(self.family, next(iter(equations), "")),
            "auxiliary": self.auxiliary,
            "covariates": self.covariates,
            "bounds": assignments.bounds(self.bounds),
            "reasons": assignments.mapping("--reasons", self.reasons, "y=why"),
            "causes": self.causes,
            "waves": comma_names(self.waves, known),
            "correlated": self.correlated,
            "cells": comma_names(self.cells, known),
            "per_cell": self.per_cell,
            "latent": comma_names(self.latent, known),
            "fixed": assignments.numbers("--fixed", self.fixed),
            "equal": assignments.equal_groups(self.equal),
        }
        return {name: x for name, x in found.items() if x or x is False}


@dataclass
class Stated:
    """The equations and keywords of the model, and what was decided in joining them."""

    equations: list[str]
    file: ModelFile | None = None
    options: Keywords = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def joined(self, written: Keywords, given: Keywords) -> Keywords:
        """The file's keywords and the command line's, which win, with a note."""
        from missfit.model.expression import squeezed

        found = dict(written)
        for key, value in given.items():
            old = written.get(key)
            if key in _BY_ENTRY and isinstance(old, dict) and isinstance(value, dict):
                named = set(map(squeezed, value))
                lost = [name for name in old if squeezed(name) in named]
                value = {n: x for n, x in old.items() if n not in lost} | value
                for name in lost:
                    self.replaced(f"{str(name)!r} in [{key}]")
            elif key in written:
                self.replaced(repr(key))
            found[key] = value
        return found

    def replaced(self, what: str) -> None:
        self.notes.append(f"The command line replaces {what} of the model file.")


def state(
    formulas: Sequence[str] | None,
    modelling: Modelling | None,
    columns: Iterable[str],
    *,
    needed: bool = True,
) -> Stated:
    """The model of a command that reads data. Only some have `needed` one."""
    stated = gather(formulas, modelling, columns)
    if stated.file:
        stated.file.check_for_fitting()
        if unused := stated.file.planning_keys:
            stated.notes.append(
                "Not used, being only for planning: "
                f"{', '.join(unused)} in the model file."
            )
        stated.notes += _taken_from_data(stated.options.get("family", {}))
    if needed and not stated.equations:
        raise ModelError('Give a FORMULA, as in "y ~ x", or a file such as model.toml.')
    return stated


def _taken_from_data(families: Keywords) -> list[str]:
    """Someone who lists the levels expects their order to choose the event."""
    remedies = {
        "levels": " Order the column with --levels.",
        "masses": "",
        "values": "",
    }
    return [
        f"Not used, as a fit takes them from the data: the {option} of {str(name)!r} "
        f"in the model file.{remedy}"
        for name, family in families.items()
        for option, remedy in remedies.items()
        if getattr(family, option, None) is not None
    ]


def gather(
    formulas: Sequence[str] | None, modelling: Modelling | None, columns: Iterable[str]
) -> Stated:
    from missfit.analysis.model_file import contents

    modelling = modelling or Modelling()
    texts = [*(formulas or ()), *modelling.model]
    paths = list(filter(contents.is_model_file, texts))
    equations = [text for text in texts if text not in paths]
    for text in (text for text in equations if "~" not in text and isfile(text)):
        raise ModelError(
            f"{text!r} stands where a formula or a model file should. If it is a model "
            "file, end its name in .toml."
        )
    if not paths:
        given = modelling.keywords(equations, columns)
        # With no file to overrule, a default says nothing, and needs no model.
        options = {name: x for name, x in given.items() if x != _DEFAULTS.get(name)}
        return Stated(equations, None, options)
    if len(paths) > 1:
        raise ModelError(
            f"{paths[0]!r} and {paths[1]!r} are both model files; give only one."
        )
    file = contents.ModelFile(paths[0], equations)
    stated = Stated(file.equations, file)
    if equations and equations != file.equations:
        stated.notes.append(
            "The formulas on the command line follow the model file's, so the "
            f"analysis is {file.equations[0]!r}."
        )
    given = modelling.keywords(file.equations, columns)
    if "family" in given:
        given["family"] = contents.by_variable(given["family"], file.equations)
    stated.options = stated.joined(file.options, given)
    return stated
