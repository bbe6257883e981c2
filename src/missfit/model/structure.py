"""What parts, cells, latent variables and correlation add to the written equations."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from missfit.errors import ModelError
from missfit.families import Dirichlet, Multinomial, Normal
from missfit.model.correlations import as_probit
from missfit.model.derived import parts_of
from missfit.model.equation import Equation
from missfit.model.expression import Expression, column_expression, quote, squeezed
from missfit.model.formula import Formula, Term

if TYPE_CHECKING:
    from missfit.model.spec import Model


def without_parts(
    formulas: Sequence[Formula],
) -> tuple[list[Formula], dict[str, Formula]]:
    """The other formulas, and those for single parts. phi(part) becomes its whole's."""
    whole_of: dict[str, Expression] = {}
    for formula in (f for f in formulas if not f.precision):
        for part in parts_of(formula.variable):
            whole_of.setdefault(part, formula.response)
    others, parts = [], {}
    for formula in formulas:
        name = formula.variable
        if formula.part and (name not in whole_of or formula is formulas[0]):
            raise ModelError(
                f"{formula.left} needs an equation for the whole, such as "
                f"'{quote(name)} + other + rest ~ 1'. Write that one first."
            )
        if formula.precision:
            others.append(
                replace(formula, response=whole_of.get(name, formula.response))
            )
        elif formula.part and name not in parts:
            parts[name] = formula
        elif name in whole_of or any(
            whole_of[p].column != name for p in parts_of(name)
        ):
            raise ModelError(
                f"{formula.left!r} gives a part of a whole a second equation. For its "
                "own predictors, write part(name) ~ ... once."
            )
        else:
            others.append(formula)
    return others, parts


def completed(
    model: Model, equations: Sequence[Equation], parts: Mapping[str, Formula]
) -> list[Equation]:
    equations = [_with_parts(e, parts) for e in equations]
    if model.correlated:
        equations = [
            e
            if e.variable in model.cells
            else replace(e, family=as_probit(e.family, e.formula.left))
            for e in equations
        ]
    equations += [_latent(model, name, equations) for name in model.latent]
    if model.cells:
        return _in_cells(model, equations)
    if model.per_cell or any(f.common for f in model.formulas):
        raise ModelError("per_cell= and common() need cells=. Name the category there.")
    return equations


def _with_parts(equation: Equation, own: Mapping[str, Formula]) -> Equation:
    parts, family = parts_of(equation.variable), equation.family
    if not parts and not isinstance(family, Dirichlet):
        return equation
    if not (parts and isinstance(family, Dirichlet | None)):
        raise ModelError(
            f"The equation for {equation.formula.left} does not suit its family. Parts "
            "of a whole, as in 'a + b + c ~ x', go with dirichlet; one share goes with "
            "beta; and a total is written I(a + b)."
        )
    family = replace(family or Dirichlet(), parts=parts)
    if parts[-1] in own and parts[-1] not in family.mean_labels:
        raise ModelError(
            f"{parts[-1]!r} is the reference part, so it has no predictors. List "
            "another part last, or use the family dirichlet:log."
        )
    formulas = tuple(
        own.get(
            name, replace(equation.formula, response=column_expression(name), part=True)
        )
        for name in family.mean_labels
    )
    return replace(equation, family=family, parts=formulas)


def _latent(model: Model, name: str, equations: Sequence[Equation]) -> Equation:
    taken = {*model.cells, *model.auxiliary, *model.bounds, *model.family}
    taken |= {e.gap.variable if e.gap else e.variable for e in equations}
    if name in taken:
        raise ModelError(
            f"{name!r} is latent: normal, never seen, and only a predictor. Remove its "
            "other uses, or give the latent variable another name."
        )
    if not any(name in e.predictors for e in equations):
        raise ModelError(
            f"The latent variable {name!r} is in no equation. Add offset({name}) or "
            f"{name} to the equations that share it."
        )
    formula = Formula(column_expression(name), (), intercept=False)
    return Equation(formula, None, Normal(), "latent")


def cell_factors(model: Model) -> Term:
    return tuple(Expression(f"C({quote(name)})") for name in model.cells)


def _in_cells(model: Model, equations: Sequence[Equation]) -> list[Equation]:
    cells = cell_factors(model)
    if (name := equations[0].variable) in model.cells and len(equations) == 1:
        raise ModelError(
            f"{name!r} is the only outcome, so it cannot be in cells= too. Name a "
            "category there."
        )
    # These come before the cells, or describe their gaps, so cannot differ by them.
    before = {n for e in equations if e.variable in model.cells for n in e.predictors}
    before |= set(model.cells)
    found = [
        e
        if (e.gap.variable if e.gap else e.variable) in before
        else _by_cell(model, e, cells)
        for e in equations
    ]
    for k, name in enumerate(model.cells):
        if all(e.variable != name for e in equations):
            formula = Formula(column_expression(name), (), cells=cells[:k])
            found.append(Equation(formula, None, Multinomial(), "cell"))
    return found


def _by_cell(model: Model, equation: Equation, cells: Term) -> Equation:
    terms = (term for formula in equation.formulas for term in formula.terms)
    for name in (
        t[0].names[0] for t in terms if len(t) == 1 and t[0].names[0] in model.cells
    ):
        raise ModelError(
            f"{name!r} is in cells=, which already gives each of its levels an "
            f"intercept. Remove it from the equation for {equation.formula.left}."
        )
    asked = set(map(squeezed, model.per_cell))
    names = (equation.variable, *parts_of(equation.variable))
    own = [
        kind
        for kind in ("cut", "sigma", "phi")
        if not asked.isdisjoint(squeezed(f"{kind}({name})") for name in names)
    ]
    precision = equation.precision
    if {"sigma", "phi"} & set(own):
        if precision is not None:  # then it is its coefficients that differ
            own = [kind for kind in own if kind == "cut"]
        precision = precision or Formula(equation.formula.response, (), precision=True)
        precision = replace(precision, cells=cells)
    equation = replace(equation, precision=precision, per_cell=tuple(own))
    if equation.origin == "latent" or equation.formula.at_random:
        return equation
    return replace(
        equation,
        formula=replace(equation.formula, cells=cells),
        parts=tuple(replace(formula, cells=cells) for formula in equation.parts),
    )
