"""`Model`: a list of equations, before it meets any data."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from numbers import Real
from typing import Any

import numpy as np

from missfit.data.reasons import NOT_APPLICABLE, SUFFIX, reason_key
from missfit.errors import LimitError, ModelError
from missfit.families import Binomial, Family, as_family
from missfit.model import structure
from missfit.model.derived import Gap, Indicator, Transformed, parts_of, sources
from missfit.model.equation import Equation
from missfit.model.expression import squeezed, suggestion
from missfit.model.formula import Formula, parse

COVARIATE_MODELS = ("auto", "normal", "saturated")
STRUCTURES = ("ordered", "competing")
MAX_CAUSES = 30
OPTIONS = (
    *("family", "auxiliary", "covariates", "bounds", "reasons", "causes", "waves"),
    *("correlated", "cells", "per_cell", "latent", "fixed", "equal"),
)

# One end of a range: a number, the column that holds it, or None for no limit.
Bound = float | str | None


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
    bounds
        Variable to (lower, upper): the range in which its missing values lie. Each
        end is a number, a column, or None.
    reasons
        Variable to the column that says why it is missing, if not `<variable>__reason`.
    causes
        "ordered": of one variable's causes, the first listed acts first. Or
        "competing", in a multinomial logit.
    waves
        Variables measured in turn. A row that has left is no longer at risk.
    correlated
        Give the outcomes' and missingness equations jointly normal errors. Binary,
        ordinal and missingness equations become probits.
    cells
        A category, or a list of them, in each of whose cells every equation has its
        own coefficients, apart from terms written common(x).
    per_cell
        Other parameters that differ by cell, as in ["cut(z)", "sigma(y)", "corr(y,z)"].
    latent
        Names of normal variables that no row shows. Use each as offset(b), offset(-b)
        or, with a free loading, b.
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
        bounds: Mapping[str, tuple[Bound, Bound]] | None = None,
        reasons: Mapping[str, str] | None = None,
        causes: str = "ordered",
        waves: Iterable[str] | None = None,
        correlated: bool = False,
        cells: str | Iterable[str] | None = None,
        per_cell: str | Iterable[str] = (),
        latent: str | Iterable[str] = (),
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
        check_choice("causes", causes, STRUCTURES)
        self.causes = causes
        self.auxiliary, self.waves = read_names(auxiliary), read_names(waves)
        if not isinstance(correlated, bool | np.bool_):
            raise ModelError(f"correlated must be True or False, not {correlated!r}.")
        self.correlated = bool(correlated)
        self.cells = tuple(name.strip("`") for name in read_names(cells))
        self.per_cell = read_names(per_cell)
        self.latent = read_names(latent)
        self.bounds = read_bounds(bounds or {})
        self.reasons = read_reasons(reasons or {})
        self.fixed = read_values("fixed", fixed or {})
        self.equal = _read_equal(equal or ())
        self.formulas = [parse(text) for text in texts]
        self.family = self._read_families(family)
        self._check_causes()
        self.written(())

    def __repr__(self) -> str:
        given = "".join(f", {key}={value!r}" for key, value in self.options.items())
        return f"Model({list(self.equations)!r}{given})"

    @property
    def options(self) -> dict[str, Any]:
        """The keywords that are not at their defaults."""
        found = {name: getattr(self, name) for name in OPTIONS}
        return {k: x for k, x in found.items() if x and x not in ("auto", "ordered")}

    def changed(self, equations: Sequence[str] = (), **options: Any) -> Model:
        return Model(equations or self.equations, **(self.options | options))

    def gaps_of(self, variable: str) -> list[Gap]:
        """The left sides of a variable's missingness equations, in their order."""
        gaps = (formula.gap for formula in self.formulas if formula.gap)
        return [g for g in gaps if sources(g.variable) == sources(variable)]

    def wave_of(self, variable: str) -> int | None:
        names = (variable, *sources(variable))
        return next((self.waves.index(n) for n in names if n in self.waves), None)

    def deciding(self, variable: str) -> list[str]:
        """The variables whose causes can remove this one: earlier waves, and itself."""
        return [*self.waves[: self.wave_of(variable) or 0], variable]

    def reason_column(self, variable: str) -> str:
        return self.reasons.get(variable, sources(variable)[0] + SUFFIX)

    def written(self, columns: Sequence[str]) -> list[Equation]:
        """The equations as written, with `.` standing for the other `columns`."""
        ends = [end for pair in self.bounds.values() for end in pair]
        beside = {*self.auxiliary, *self.reasons.values(), *ends}
        beside |= {*self.cells, *self.latent}
        beside |= {name + SUFFIX for name in columns}
        beside |= {part for f in self.formulas for part in parts_of(f.variable)}
        others = [name for name in columns if name not in beside]
        formulas = [formula.among(others) for formula in self.formulas]
        for name in (formula.variable for formula in self.formulas):
            if isinstance(name, Transformed):
                formulas = [formula.using(name) for formula in formulas]
        formulas, parts = structure.without_parts(formulas)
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
        equations = structure.completed(self, equations, parts)
        causal_order(equations, self)
        return equations

    def check_family_names(self, variables: Sequence[str]) -> None:
        gaps = [formula.gap for formula in self.formulas if formula.gap]
        variables = [*variables, *gaps, *(Gap.of(gap.variable) for gap in gaps)]
        for name in self.family:
            if name not in variables:
                raise ModelError(
                    f"family= names {name!r}, which is not in the model."
                    + suggestion(name, dict.fromkeys(variables))
                )

    def _family_of(self, formula: Formula) -> Family | None:
        family = self.family.get(formula.variable)
        if parts := parts_of(formula.variable):
            family = family or next(filter(None, map(self.family.get, parts)), None)
        if formula.gap:
            family = family or self.family.get(Gap.of(formula.gap.variable), Binomial())
            plain = isinstance(family, Binomial) and family.trials is None
            if not plain or (self.causes == "competing" and family != Binomial()):
                raise ModelError(
                    f"The family of {formula.left} must be binomial and, where causes "
                    f"compete, have the logit link; it is {family.label}."
                )
        if formula.trials is None:
            return family
        if not isinstance(family, Binomial | None):
            raise ModelError(
                f"{formula.left!r} counts successes, so its family must be binomial, "
                f"not {family.name}."
            )
        return replace(family or Binomial(), trials=formula.trials)

    def _check_causes(self) -> None:
        if self.formulas[0].at_random:
            raise ModelError(
                "The first equation is the analysis, so it cannot be mar()."
            )
        for variable in {f.gap.variable for f in self.formulas if f.gap}:
            gaps = self.gaps_of(variable)
            keys = [reason_key(gap.cause or "") for gap in gaps]
            if len(set(keys)) < len(keys) or (len(keys) > 1 and "" in keys):
                raise ModelError(
                    f"{' and '.join(gap.spelling for gap in gaps)} describe some gaps "
                    "twice. Keep one equation for all causes, or one for each."
                )
            if NOT_APPLICABLE in keys:
                raise ModelError(
                    f"A value of {variable!r} that is not applicable is not hidden, so "
                    "it has no cause to model. Remove that equation."
                )
            if len(keys) > MAX_CAUSES:
                raise LimitError(
                    f"{variable!r} has {len(keys)} causes, and the limit is "
                    f"{MAX_CAUSES}. Give similar ones the same label."
                )

    def _read_families(
        self, family: str | Family | Mapping[str, str | Family] | None
    ) -> dict[str, Family]:
        if not isinstance(family, Mapping):
            family = {} if family is None else {self.formulas[0].variable: family}
        variables = {squeezed(f.left): f.variable for f in self.formulas}
        return {
            variables.get(squeezed(str(left)), str(left)): as_family(name)
            for left, name in family.items()
        }


def as_model(model: Model | str | Sequence[str], **options: Any) -> Model:
    """The model that a verb was given, with the keywords that stood beside it."""
    if not isinstance(model, Model):
        return Model(model, **options)
    for name, value in Model(model.equations, **options).options.items():
        if value != getattr(model, name):
            raise ModelError(
                f"{name}= was given beside an mf.Model. Put it in the Model."
            )
    return model


def causal_order(equations: Sequence[Equation], model: Model) -> list[int]:
    """The equations' positions, each after those of the variables in its terms."""
    position = {
        name: k
        for k, equation in enumerate(equations)
        for name in (equation.variable, *parts_of(equation.variable))
    }

    def needs(name: str | None) -> list[int]:
        if not isinstance(name, Indicator):
            return [position[name]] if name in position else []
        deciding = {sources(v) for v in model.deciding(name.gap.variable)}
        gaps = ((k, e.gap) for k, e in enumerate(equations) if e.gap)
        return [k for k, gap in gaps if sources(gap.variable) in deciding]

    graph = {
        k: [j for name in (*e.term_names, e.known) for j in needs(name)]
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


def read_names(names: Any) -> tuple[str, ...]:
    if isinstance(names, str) or not isinstance(names, Iterable):
        names = () if names is None else [names]
    return tuple(dict.fromkeys(map(str, names)))


def read_reasons(reasons: Mapping[str, str]) -> dict[str, str]:
    if not isinstance(reasons, Mapping) or not all(
        isinstance(column, str | int) for column in reasons.values()
    ):
        raise ModelError("reasons must map variables to columns, as in {'y': 'why'}.")
    return {str(name): str(column) for name, column in reasons.items()}


def read_bounds(bounds: Any) -> dict[str, tuple[Bound, Bound]]:
    def end(given: Any) -> Bound:
        if isinstance(given, Real):
            return float(given) if math.isfinite(given) else None
        return given if isinstance(given, str) else None

    if not isinstance(bounds, Mapping) or not all(
        isinstance(pair, tuple | list)
        and len(pair) == 2
        and all(isinstance(given, Real | str | None) for given in pair)
        for pair in bounds.values()
    ):
        raise ModelError(
            "bounds must map variables to (lower, upper), each a number, a column or "
            "None, as in {'x': (0, 'x_limit')}."
        )
    for name, (low, high) in bounds.items():
        if isinstance(low, Real) and isinstance(high, Real) and high <= low:
            raise ModelError(f"The bounds of {name!r} must increase: (lower, upper).")
    return {str(name): (end(low), end(high)) for name, (low, high) in bounds.items()}


def read_values(option: str, given: Any) -> dict[str, float]:
    if not hasattr(given, "items") or not all(
        isinstance(value, Real) and math.isfinite(value) for _, value in given.items()
    ):
        raise ModelError(f"{option} must map names to numbers, as in {{'y~x': 0.5}}.")
    return {str(name): float(value) for name, value in given.items()}


def _read_equal(equal: Iterable[Iterable[str]]) -> tuple[tuple[str, ...], ...]:
    groups = tuple(() if isinstance(g, str) else tuple(map(str, g)) for g in equal)
    if any(len(group) < 2 for group in groups):
        raise ModelError("equal must list groups of names, as in [['y~x', 'y~z']].")
    return groups
