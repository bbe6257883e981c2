"""What is refused before fitting: bad values, and parameters the data cannot fix."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import numpy as np

from missfit.data.table import Column
from missfit.display.text import listed
from missfit.errors import DataError, LimitError, ModelError, NotIdentifiedError
from missfit.families import Dirichlet, Family, Normal, StudentT
from missfit.model.defaults import undefined_within
from missfit.model.equation import Equation
from missfit.model.sample import Sample
from missfit.model.terms import Coefficient, Factor, check_level_count
from missfit.numerics.arrays import Mask

MAX_CATEGORIES = 100


def no_variation(column: Column) -> str | None:
    """Why the column can tell a model nothing, if that is so."""
    count = len(column.observed)
    if count < 2:
        return "has only one observed value" if count else "has no observed value"
    if column.has_at_most(1):
        return f"has no variation: it is always {column.label(column.observed[0])}"
    return None


def check_columns(sample: Sample, names: Collection[str], where: str = "") -> None:
    for column in (sample.columns[name] for name in names):
        if np.isinf(column.values).any():
            raise _undefined(column.name, sample.row_name(np.isinf(column.values)))
        if reason := no_variation(column):
            raise DataError(
                f"{column.name!r} {reason}{where}. Remove it from the model, or add "
                "rows in which it takes other values."
            )
        if column.levels is not None:
            check_level_count(column)


def check_factor(factor: Factor, sample: Sample) -> None:
    if factor.expression.column:
        return
    inputs = [sample.columns[name] for name in factor.expression.names]
    found = factor.evaluate({column.name: column.values for column in inputs})
    bad = np.asarray(~np.isfinite(np.atleast_2d(found)).all(axis=0))
    for column in inputs:
        bad &= column.seen
    if bad.any():
        raise _undefined(factor.name, sample.row_name(bad))


def _undefined(name: str, row: str) -> DataError:
    return DataError(
        f"{name} is infinite or undefined in {row}. Correct the value, or use a "
        "transformation that allows it, such as log1p."
    )


def bind_family(
    equation: Equation, sample: Sample, exact: Column, is_predictor: bool
) -> Family:
    """The equation's family, once it is known to suit the column.

    `exact` is the column without stand-ins, from which no shape may be learnt.
    """
    family, column = equation.family or Normal(), sample.columns[equation.variable]
    if equation.gap:
        return family
    if isinstance(family, Dirichlet):
        return _bind_parts(family, sample, column)
    if column.levels is not None and not family.categorical:
        raise DataError(
            f"{column.name!r} holds categories, such as "
            f"{column.label(column.observed[0])!r}, and the {family.name} family needs "
            "numbers. Convert it, or choose binomial, ordinal or multinomial."
        )
    family = family.bind(exact if len(exact.observed) else column, sample.counts)
    if len(family.outcome_labels or ()) > MAX_CATEGORIES:
        raise LimitError(
            f"{column.name!r} has {len(column.distinct)} levels, and the {family.name} "
            f"family takes at most {MAX_CATEGORIES}. Merge levels, or use flexible."
        )
    known = None
    if family.known_column is not None:
        given = sample.columns[family.known_column]
        bad = ~(given.values > 0) & (column.seen | is_predictor)
        if given.levels is not None or bad.any():
            raise DataError(
                f"{given.name!r} must be a number above 0 wherever {column.name!r} is "
                f"used, and is not in {sample.row_name(bad)}. Correct it, or leave "
                "such rows out with subset=."
            )
        known = given.values
    bad = family.invalid(column.values, known) & column.seen
    if bad.any():
        raise DataError(
            f"{column.name!r} is {column.label(column.values[bad][0])} in "
            f"{sample.row_name(bad)}, and the {family.name} family needs "
            f"{family.domain}. Correct the value, or choose another family."
        )
    return family


def _bind_parts(family: Dirichlet, sample: Sample, whole: Column) -> Family:
    columns = [sample.columns[name] for name in family.parts]
    for column in (c for c in columns if c.levels is not None):
        raise DataError(
            f"{column.name!r} holds categories, and a part of a whole must be a "
            "number. Convert it."
        )
    family = family.squeezed(sample.count(whole.seen))
    if problem := family.problem(np.array([column.values for column in columns])):
        rows, cause = problem
        raise DataError(
            f"The parts {listed(family.parts)} in {sample.row_name(rows)} {cause}"
        )
    return family


def check_completions(
    column: Column, family: Family, factors: Sequence[Factor]
) -> None:
    """The family must propose only values that the column's terms can take."""
    if column.seen.all():
        return
    listed = family.support(column.observed, column.observed)
    for factor in factors:
        if factor.codes is None or factor.expression.column != column.name:
            continue
        if listed is None or not np.isin(listed[0], factor.codes).all():
            raise ModelError(
                f"{factor.name} treats {column.name!r} as categories, which its "
                f"{family.name} family does not. Choose multinomial or ordinal."
            )
    if isinstance(family, Normal | StudentT):
        failing = undefined_within(column, [f.expression for f in factors], 3)
        if failing is not None:
            raise ModelError(
                f"A {family.name} model for {column.name!r} gives its missing values a "
                f"real chance of leaving {failing.text} undefined. Give it the "
                "lognormal, gamma or flexible family."
            )


def check_information(
    equation: Equation, coefficients: Sequence[Coefficient], free: int, sample: Sample
) -> None:
    """The rows that have the response must be enough, and must meet each predictor."""
    response = sample.columns[equation.variable]
    rows = sample.count(response.seen)
    if rows <= free:
        raise NotIdentifiedError(
            f"The equation for {response.name!r} has {free} coefficients, and only "
            f"{rows} rows have a value of {response.name!r}. " + _remedy(equation)
        )
    used = {
        name for c in coefficients if c.known is None for name in c.feature.variables
    }
    for other in (sample.columns[n] for n in equation.predictors if n in used):
        if not (other.seen & response.seen).any():
            raise NotIdentifiedError(
                f"{response.name!r} and {other.name!r} are never observed in the same "
                f"row ({rows} and {sample.count(other.seen)} rows each), so the data "
                "cannot determine their association. Drop one of them, or add rows "
                "that have both."
            )


def dependence_error(
    equation: Equation, members: Sequence[Coefficient], seen: Mask
) -> NotIdentifiedError:
    names = ", ".join(repr(c.name) for c in members)
    among = "" if seen.all() else f" in the rows that have {equation.variable!r}"
    if len(members) == 1:
        cause = f"{names} has no variation{among}, so its coefficient"
    else:
        cause = f"{names} are collinear{among}, so their coefficients"
    levels = any(f.codes is not None for c in members for f, _ in c.feature.parts)
    advice = "Merge the rare levels. " if levels else ""
    return NotIdentifiedError(
        f"{cause} in the equation for {equation.variable!r} cannot be estimated. "
        + advice
        + _remedy(equation)
    )


def _remedy(equation: Equation) -> str:
    if equation.formula.cells:
        return "Drop a term, write it as common(x), or merge cells."
    if equation.origin == "written":
        return "Drop a term, or add rows."
    if equation.origin == "auxiliary":
        return f"Drop the auxiliary {equation.variable!r}."
    return (
        "That equation was added because the variable has gaps: write your own with "
        "fewer terms, or drop a term from the analysis."
    )
