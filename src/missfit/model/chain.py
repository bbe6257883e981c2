"""Completes a model with an equation for each incomplete predictor and auxiliary."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from missfit.data.table import Column
from missfit.errors import LimitError
from missfit.families import Family, Flexible, Multinomial, Normal, Ordinal
from missfit.families.scores import score_map
from missfit.model.correlations import as_probit
from missfit.model.defaults import (
    family_by_shape,
    family_of_column,
    family_when_censored,
)
from missfit.model.derived import Indicator, parts_of
from missfit.model.equation import Equation
from missfit.model.expression import Expression, column_expression, quote
from missfit.model.formula import Formula, Term
from missfit.model.spec import Model
from missfit.model.terms import unwrap_category
from missfit.numerics.arrays import Array

_MAX_CELLS = 1_000


class Chain:
    """Decides the equations, given the columns of the rows that are not empty.

    `coarse` has the bounds of censored values, whose columns hold stand-ins.
    """

    def __init__(
        self,
        model: Model,
        written: Sequence[Equation],
        columns: Mapping[str, Column],
        counts: Array | None,
        auxiliary: Sequence[str],
        coarse: Mapping[str, Array],
        inapplicable: Collection[str],
    ) -> None:
        self._model, self._columns, self._counts = model, columns, counts
        formulas = [formula for e in written for formula in e.formulas]
        self._factors = [factor for formula in formulas for factor in formula.factors]
        self._as_category = categories_in(self._factors)
        used = dict.fromkeys(name for e in written for name in e.predictors)
        apart = {
            *auxiliary,
            *model.latent,
            *(p for e in written for p in parts_of(e.variable)),
        }
        predictors = [name for name in used if name not in apart]
        self._auxiliary = auxiliary
        self._coarse, self._inapplicable = coarse, inapplicable
        self._incomplete = [
            name
            for name in predictors
            if name in coarse or not columns[name].seen.all()
        ]
        # An indicator that is modelled, or only explains other gaps, comes last of all.
        given = {name for e in written if not e.gap for name in e.predictors}
        self._complete = [
            name
            for name in predictors
            if name not in self._incomplete
            and not (
                isinstance(name, Indicator)
                and (name not in given or model.gaps_of(name.gap.variable))
            )
        ]
        self._complete_terms = self._terms_of_complete(formulas)
        self._scores: dict[str, list[Term]] = {}
        self._equations = {
            e.variable: replace(e, family=e.family or self._written_family(e.variable))
            for e in written
        }

    def equations(self) -> list[Equation]:
        """The written equations, then the covariates', then the auxiliaries'."""
        families = {name: self._family(name) for name in self._incomplete}
        order = sorted(self._incomplete, key=lambda name: _rank(families[name]))
        for k, name in enumerate(order):
            if name not in self._equations:
                earlier = [v for v in order[:k] if v not in self._inapplicable]
                self._add_covariate(name, families[name], earlier)
        for name in self._auxiliary:
            modelled = (
                v
                for e in self._equations.values()
                if not e.gap and e.origin != "latent"
                for v in parts_of(e.variable)[:-1] or [e.variable]
            )
            given = [
                v
                for v in modelled
                if v not in self._complete
                and not (v in self._inapplicable and v in self._auxiliary)
            ]
            terms = self._complete_terms + self._terms_of(given, name)
            below = self._descendants(name)
            terms = [t for t in terms if below.isdisjoint(_names(t))]
            formula = Formula(column_expression(name), tuple(terms))
            self._equations[name] = Equation(
                formula, None, self._family(name), "auxiliary"
            )
        return list(self._equations.values())

    def _add_covariate(self, name: str, family: Family, earlier: Sequence[str]) -> None:
        below = self._descendants(name)
        terms = self._complete_terms + self._terms_of(earlier, name)
        if self._model.covariates == "saturated" and family.categorical:
            given = [v for v in (*self._complete, *earlier) if v not in below]
            terms += self._crossed([v for v in given if self._is_category(v)], name)
            if isinstance(family, Ordinal) and name not in self._model.family:
                family = Multinomial()
        terms = [t for t in _distinct(terms) if below.isdisjoint(_names(t))]
        formula = Formula(column_expression(name), tuple(terms))
        self._equations[name] = Equation(formula, None, family, "covariate")

    def _written_family(self, name: str) -> Family | None:
        family = self._plain_family(name)
        probit = self._model.correlated and name not in self._model.cells
        return as_probit(family, name) if probit else family

    def _plain_family(self, name: str) -> Family:
        if name in self._coarse and name not in self._as_category:
            return Normal()
        return family_of_column(self._columns[name], name in self._as_category)

    def _family(self, name: str) -> Family:
        given = self._equations.get(name, self._model.family.get(name))
        family = given.family if isinstance(given, Equation) else given
        if family is not None:
            return family
        family = self._plain_family(name)
        if not isinstance(family, Normal) or self._model.covariates == "normal":
            return family
        complete = [self._columns[other] for other in self._complete]
        column = self._columns[name]
        if name in self._coarse:
            return family_when_censored(
                column, self._coarse[name], complete, self._factors, self._counts
            )
        others = [
            c
            for n, c in self._columns.items()
            if n != name and not isinstance(n, Indicator)
        ]
        return family_by_shape(column, complete, others, self._factors, self._counts)

    def _is_category(self, name: str) -> bool:
        return self._plain_family(name).categorical

    def _main_effect(self, name: str) -> Expression:
        return self._as_category.get(name) or column_expression(name)

    def _terms_of_complete(self, formulas: Sequence[Formula]) -> list[Term]:
        """The complete predictors, in the form that the equations give them."""
        complete = set(self._complete)
        terms: list[Term] = []
        for formula in formulas:
            for term in formula.terms:
                if complete.issuperset(_names(term)):
                    terms.append(term)
                else:
                    terms += [(f,) for f in term if complete.issuperset(f.names)]
            for offset in formula.offsets:
                if complete.issuperset(offset.names):
                    terms.append(
                        (Expression("I" + offset.text.removeprefix("offset")),)
                    )
        covered = {name for term in terms for name in _names(term)}
        terms += [(self._main_effect(v),) for v in self._complete if v not in covered]
        return sorted(_distinct(terms), key=len)

    def _terms_of(self, modelled: Sequence[str], response: str) -> list[Term]:
        terms: list[Term] = [(self._main_effect(name),) for name in modelled]
        seen = self._columns[response].seen
        rows = seen.sum() if self._counts is None else self._counts[seen].sum()
        if rows >= 20 * (len(self._complete_terms) + len(terms)):
            terms += [term for name in modelled for term in self._score_of(name)]
        return terms

    def _score_of(self, name: str) -> list[Term]:
        """A skewed variable may act on its own scale or on its normal one: use both."""
        if name not in self._scores:
            self._scores[name] = []
            column, equation = self._columns[name], self._equations.get(name)
            flexible = equation is not None and isinstance(equation.family, Flexible)
            if flexible and not column.has_at_most(4) and name not in self._as_category:
                counts = None if self._counts is None else self._counts[column.seen]
                scores = score_map(column.observed, counts).score(column.observed)
                moments = np.cov(column.observed, scores, aweights=counts)
                if moments[0, 1] ** 2 < 0.98 * moments[0, 0] * moments[1, 1]:
                    self._scores[name] = [(Expression(f"normal_score({quote(name)})"),)]
        return self._scores[name]

    def _crossed(self, names: Sequence[str], response: str) -> list[Term]:
        sizes = [float(len(self._columns[v].distinct)) for v in (*names, response)]
        if np.prod(sizes) > _MAX_CELLS:
            raise LimitError(
                f"The saturated table of {', '.join((*names, response))} has "
                f"{np.prod(sizes):,.0f} cells, and the limit is {_MAX_CELLS:,}. Use "
                "covariates='auto', or write equations with the interactions you need."
            )
        factors = [self._main_effect(name) for name in names]
        return [
            term
            for size in range(1, len(factors) + 1)
            for term in itertools.combinations(factors, size)
        ]

    def _descendants(self, name: str) -> set[str]:
        found = {name}
        while new := {
            e.variable
            for e in self._equations.values()
            if e.variable not in found and not found.isdisjoint(e.predictors)
        }:
            found |= new | {part for whole in new for part in parts_of(whole)}
        indicators = (n for n in self._complete if isinstance(n, Indicator))
        return found | {n for n in indicators if n.gap.variable in found}


def categories_in(factors: Iterable[Expression]) -> dict[str, Expression]:
    """The columns that are written C(x), each with the first such factor."""
    found: dict[str, Expression] = {}
    for factor in factors:
        inner = unwrap_category(factor)[0]
        if inner is not factor and inner.column:
            found.setdefault(inner.column, factor)
    return found


def _rank(family: Family) -> int:
    """Normal variables go last, where they can be integrated in closed form."""
    return 0 if family.categorical else 2 if isinstance(family, Normal) else 1


def _names(term: Term) -> list[str]:
    return [name for factor in term for name in factor.names]


def _distinct(terms: Sequence[Term]) -> list[Term]:
    found: dict[frozenset[str], Term] = {}
    for term in terms:
        found.setdefault(frozenset(factor.text for factor in term), term)
    return list(found.values())
