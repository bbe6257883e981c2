"""The right side of a formula, as the columns of a design."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from missfit.analysis.multivariate.request import Rows
from missfit.display.text import listed
from missfit.errors import DataError, ModelError, NotIdentifiedError
from missfit.model.checks import check_factor
from missfit.model.expression import quote
from missfit.model.formula import Formula, parse
from missfit.model.spec import read_names
from missfit.model.terms import Factors, evaluate
from missfit.numerics.arrays import Array
from missfit.numerics.rank import dependent_sets


def read_terms(option: str, given: Any, columns: Collection[str]) -> Formula:
    """From `a + b:c`, a column's name, or a list of names."""
    if not isinstance(given, str) or given in columns:
        given = " + ".join(map(quote, read_names(given))) or "1"
    right = given.strip().removeprefix("~")
    if "~" in right and "`" not in right:
        raise ModelError(
            f"{option}={given!r} has a left side. Give the terms alone, as in 'a + b'."
        )
    formula = parse(f"_ ~ {right or 1}", tuple(columns))
    if formula.offsets:
        raise ModelError(f"{option}= takes no offset(). Subtract it from the columns.")
    return formula


@dataclass(frozen=True)
class Covariates:
    """Complete ones make the design; numbers with gaps are modelled with the rest."""

    formula: Formula
    names: list[str]  # of all the coefficients, in the order written
    terms: list[str]  # of the design's columns
    design: Array  # (q, rows)
    incomplete: list[str]

    @staticmethod
    def of(formula: Formula, rows: Rows) -> Covariates:
        sample = rows.sample
        columns = {name: rows.column(name) for name in formula.predictors}
        factors = Factors(columns, sample.counts)
        found = [c for c in factors.coefficients(formula) if c.known is None]
        for factor in factors.bound.values():
            check_factor(factor, sample)
        gappy = {name for name, own in columns.items() if not own.seen[rows.used].all()}
        for own in found:
            if (bad := own.feature.variables & gappy) and not own.feature.plain:
                raise DataError(
                    f"The covariate {min(bad)!r} has gaps, and {own.name!r} is not a "
                    "plain number, so the model would not be normal. Use mf.fit, with "
                    "an equation for each column, or cases='complete'."
                )
        whole = [own for own in found if not own.feature.variables & gappy]
        if not whole or (gappy and not formula.intercept):
            raise ModelError("These covariates need an intercept. Remove the 0 or -1.")
        values = {name: column.values for name, column in columns.items()}
        design = evaluate([own.feature for own in whole], values, len(rows.used))
        incomplete = [str(own.feature.plain) for own in found if own not in whole]
        names = [own.feature.plain or own.name for own in found]
        terms = [own.feature.plain or own.name for own in whole]
        return Covariates(formula, names, terms, design, incomplete)


def check_rank(name: str, terms: Sequence[str], design: Array) -> None:
    """`design` has the rows in which the variable is seen."""
    if design.shape[1] <= len(design):
        raise NotIdentifiedError(
            f"{name!r} has {len(design)} coefficients, and a value in only "
            f"{design.shape[1]} rows. Drop covariates, or add rows."
        )
    constant = terms[0] == "Intercept"
    for members in dependent_sets(design[constant:], constant):
        own = listed(terms[k + constant] for k in members)
        cause = "are collinear" if len(members) > 1 else "has no variation"
        raise NotIdentifiedError(
            f"{own} {cause} in the rows that have {name!r}, so its coefficients cannot "
            "be estimated. Drop a covariate, or merge rare levels."
        )
