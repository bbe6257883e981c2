"""`Model`: a list of equations, before it meets any data."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from graphlib import CycleError, TopologicalSorter
from numbers import Real
from typing import Any, Literal

from missfit.errors import ModelError
from missfit.families import Binomial, Family, as_family
from missfit.model.expression import suggestion
from missfit.model.formula import Formula, parse

COVARIATE_MODELS = ("auto", "normal", "saturated")


@dataclass(frozen=True)
class Equation:
    """One variable's regression. A family of None will follow the column."""

    formula: Formula
    precision: Formula | None = None
    family: Family | None = None
    origin: Literal["written", "covariate", "auxiliary"] = "written"

    @property
    def variable(self) -> str:
        return self.formula.variable

    @property
    def formulas(self) -> list[Formula]:
        return [self.formula, self.precision] if self.precision else [self.formula]

    @property
    def predictors(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(n for f in self.formulas for n in f.predictors))

    @property
    def known(self) -> str | None:
        return self.family.known_column if self.family else None


class Model:
    """A list of equations, each a regression for one variable.

    Parameters
    ----------
    equations
        A formula or a list of them. The first is the analysis. An incomplete
        predictor that has no equation gets one when the model is fitted.
    family
        A name or `mf.families` object for the first equation, or a mapping from
        variable to family.
    auxiliary
        Variables outside the analysis that help to predict what is missing.
    covariates
        How automatic equations are chosen: "auto", "normal" or "saturated".
    fixed, equal
        Parameters held at a value, and groups of parameters held equal, by their
        joint names.
    """

    def __init__(
        self,
        equations: str | Sequence[str],
        *,
        family: str | Family | Mapping[str, str | Family] | None = None,
        auxiliary: str | Iterable[str] = (),
        covariates: str = "auto",
        fixed: Mapping[str, float] | None = None,
        equal: Iterable[Iterable[str]] = (),
    ) -> None:
        texts = [equations] if isinstance(equations, str) else equations
        if not (isinstance(texts, Sequence) and texts) or not all(
            isinstance(text, str) for text in texts
        ):
            raise ModelError(
                "The model must be a formula such as 'y ~ x + z', a list of formulas "
                "or an mf.Model, and it comes before the data."
            )
        check_choice("covariates", covariates, COVARIATE_MODELS)
        self.equations = tuple(texts)
        self.covariates = covariates
        if isinstance(auxiliary, str) or not isinstance(auxiliary, Iterable):
            auxiliary = () if auxiliary is None else [auxiliary]
        self.auxiliary = tuple(dict.fromkeys(map(str, auxiliary)))
        self.fixed = _read_fixed(fixed or {})
        self.equal = _read_equal(equal or ())
        self._formulas = [parse(text) for text in texts]
        self.family = self._read_families(family)
        self.written(())

    def __repr__(self) -> str:
        options = {
            "family": self.family,
            "auxiliary": self.auxiliary,
            "covariates": self.covariates != "auto" and self.covariates,
            "fixed": self.fixed,
            "equal": self.equal,
        }
        given = "".join(f", {key}={value!r}" for key, value in options.items() if value)
        return f"Model({list(self.equations)!r}{given})"

    def written(self, columns: Sequence[str]) -> list[Equation]:
        """The equations as written, with `.` standing for the other `columns`."""
        others = [name for name in columns if name not in self.auxiliary]
        formulas = [formula.among(others) for formula in self._formulas]
        lefts = [(formula.variable, formula.precision) for formula in formulas]
        for formula, left in zip(formulas, lefts, strict=True):
            if lefts.count(left) > 1:
                raise ModelError(f"{formula.left!r} has two equations. Keep one.")
            if formula.precision and (
                formula is formulas[0] or (formula.variable, False) not in lefts
            ):
                raise ModelError(
                    f"{formula.left!r} needs an equation for {formula.variable!r} "
                    "itself. Write that one first."
                )
        precisions = {f.variable: f for f in formulas if f.precision}
        equations = [
            Equation(f, precisions.get(f.variable), self._family_of(f))
            for f in formulas
            if not f.precision
        ]
        causal_order(equations)
        return equations

    def check_family_names(self, variables: Sequence[str]) -> None:
        for name in self.family:
            if name not in variables:
                raise ModelError(
                    f"family= names {name!r}, which is not in the model."
                    + suggestion(name, variables)
                )

    def _family_of(self, formula: Formula) -> Family | None:
        family = self.family.get(formula.variable)
        if formula.trials is None:
            return family
        if not isinstance(family, Binomial | None):
            raise ModelError(
                f"{formula.left!r} counts successes, so its family must be binomial, "
                f"not {family.name}."
            )
        return replace(family or Binomial(), trials=formula.trials)

    def _read_families(
        self, family: str | Family | Mapping[str, str | Family] | None
    ) -> dict[str, Family]:
        if not isinstance(family, Mapping):
            family = {} if family is None else {self._formulas[0].variable: family}
        variables = {f.left.replace(" ", ""): f.variable for f in self._formulas}
        return {
            variables.get(str(left).replace(" ", ""), str(left)): as_family(name)
            for left, name in family.items()
        }


def as_model(model: Model | str | Sequence[str], **options: Any) -> Model:
    """The model that a verb was given, with the keywords that stood beside it."""
    if not isinstance(model, Model):
        return Model(model, **options)
    beside = Model(model.equations, **options)
    for name in options:
        if getattr(beside, name) not in ({}, (), "auto", getattr(model, name)):
            raise ModelError(
                f"{name}= was given beside an mf.Model. Put it in the Model."
            )
    return model


def causal_order(equations: Sequence[Equation]) -> list[int]:
    """The equations' positions, each after those of its predictors."""
    position = {equation.variable: k for k, equation in enumerate(equations)}
    graph = {
        k: [position[name] for name in (*e.predictors, e.known) if name in position]
        for k, e in enumerate(equations)
    }
    try:
        return list(TopologicalSorter(graph).static_order())
    except CycleError as error:
        cycle = " -> ".join(equations[k].variable for k in error.args[1])
        raise ModelError(
            f"The equations form a cycle ({cycle}): no variable may predict itself. "
            "Remove one of these predictors; the fit uses a response to learn about "
            "its missing predictors without being told."
        ) from None


def check_choice(option: str, value: object, choices: Sequence[object]) -> None:
    if not isinstance(value, str | None) or value not in choices:
        named = ", ".join(repr(choice) for choice in choices if choice is not None)
        raise ModelError(f"{option} must be one of {named}, not {value!r}.")


def _read_fixed(fixed: Mapping[str, float]) -> dict[str, float]:
    if not isinstance(fixed, Mapping) or not all(
        isinstance(value, Real) and math.isfinite(value) for value in fixed.values()
    ):
        raise ModelError("fixed must map names to numbers, as in {'y~x': 0.5}.")
    return {str(name): float(value) for name, value in fixed.items()}


def _read_equal(equal: Iterable[Iterable[str]]) -> tuple[tuple[str, ...], ...]:
    groups = tuple(() if isinstance(g, str) else tuple(map(str, g)) for g in equal)
    if any(len(group) < 2 for group in groups):
        raise ModelError("equal must list groups of names, as in [['y~x', 'y~z']].")
    return groups
