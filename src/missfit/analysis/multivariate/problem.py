"""One joint model of some columns, ready to be built on any of the rows."""

from __future__ import annotations

import math
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations

import numpy as np

from missfit.analysis.multivariate.categories import Categories, Terms, check_candidates
from missfit.analysis.multivariate.numbers import Numbers
from missfit.analysis.multivariate.request import Request, Rows
from missfit.errors import LimitError
from missfit.inference.multivariate.search import naming
from missfit.likelihood.multivariate import JointModel
from missfit.likelihood.multivariate.candidates import distinct_rows
from missfit.likelihood.multivariate.location import LocationModel
from missfit.likelihood.multivariate.loglinear import LoglinearModel
from missfit.likelihood.multivariate.multinomial import Multinomial
from missfit.likelihood.multivariate.normal import NormalModel
from missfit.likelihood.multivariate.student import StudentModel
from missfit.numerics.arrays import Array, Index
from missfit.numerics.rank import independent_columns

MAX_MEANS = 1_000  # for each variable of a general location model
_MOST_MARGIN_CELLS = 30_000_000


@dataclass(frozen=True)
class Means:
    """How a general location model's means depend on its cells."""

    terms: Terms
    design: Array  # (q, cells)

    @staticmethod
    def of(categories: Categories, terms: Terms) -> Means:
        levels = categories.levels
        count, shape = levels.shape[1], categories.shape
        groups = [
            distinct_rows(levels[list(t)], [shape[j] for j in t])[1] for t in terms
        ]
        groups = groups or [np.zeros(count, int)]
        sizes = [int(own.max()) + 1 for own in groups]
        if max(sizes) > MAX_MEANS or sum(sizes) * count > _MOST_MARGIN_CELLS:
            raise LimitError(
                f"Each continuous variable would have up to {sum(sizes):,} means over "
                f"{count:,} cells; the limits are {MAX_MEANS:,} means, and "
                f"{_MOST_MARGIN_CELLS:,} in the product. Restrict them, as in "
                "means='a + b', or name fewer categorical columns."
            )
        design = np.vstack(
            [np.eye(n)[:, own] for n, own in zip(sizes, groups, strict=True)]
        )
        return Means(
            terms, design[np.sort(independent_columns(design @ design.T, 1e-9)[0])]
        )

    @property
    def constant(self) -> Array:
        """The coefficients that give every cell a mean of 1."""
        return np.linalg.solve(self.design @ self.design.T, self.design.sum(axis=1))


@dataclass(frozen=True)
class Problem:
    request: Request
    rows: Rows
    numbers: Numbers | None = None
    categories: Categories | None = None
    means: Means | None = None
    is_t: bool = False
    df: float | None = math.inf  # None if it is estimated

    @staticmethod
    def of_both(
        request: Request,
        rows: Rows,
        numbers: Numbers,
        categories: Categories,
        terms: Terms,
    ) -> Problem:
        means = Means.of(categories, terms)
        numbers = replace(numbers, offsets=numbers.offsets * means.constant)
        return Problem(request, rows, numbers, categories, means)

    @property
    def title(self) -> str:
        if self.categories is not None:
            return "General location model" if self.numbers else "Loglinear model"
        return "Multivariate t" if self.is_t else "Multivariate normal"

    @property
    def names(self) -> list[str]:
        return [
            n for part in (self.categories, self.numbers) if part for n in part.names
        ]

    @cached_property
    def table(self) -> Multinomial:
        assert self.categories is not None
        levels, terms = self.categories.levels, self.categories.terms
        if levels.shape[1] * len(terms) > _MOST_MARGIN_CELLS:
            raise LimitError(
                f"The model has {len(terms):,} terms for {levels.shape[1]:,} cells, "
                f"and the limit on their product is {_MOST_MARGIN_CELLS:,}. Name fewer "
                "columns or terms."
            )
        return Multinomial(levels, terms, self.request.ridge)

    @property
    def cell_design(self) -> Array:
        """Of the means, shape (q, cells); with no categories there is one cell."""
        return np.ones((1, 1)) if self.means is None else self.means.design

    @property
    def parameter_count(self) -> int:
        size = self.numbers.regression.size if self.numbers else 0
        return size + (self.df is None) + (self.table.rank if self.categories else 0)

    @property
    def log_jacobian(self) -> float:
        """What the data's own units add to the log-likelihood."""
        if (numbers := self.numbers) is None:
            return 0.0
        rows, totals = self.rows, numbers.counts
        if rows.is_weighted or not rows.used.all():
            weights = rows.sample.weights * rows.used
            totals = np.array(
                [weights @ rows.sample.columns[n].seen for n in numbers.names]
            )
        return -float(totals @ np.log(numbers.scales))

    @cached_property
    def fitted_model(self) -> JointModel:
        return self.model(np.flatnonzero(self.rows.used), self.rows.sampling.weights)

    def naming(self) -> AbstractContextManager[None]:
        remedy = "Leave one out, or give ridge=1 or more."
        if self.df != math.inf:
            remedy += " Many equal values do this to a t: give it a larger df=."
        return naming(self.numbers.names if self.numbers else (), remedy)

    def model(self, taken: Index, weights: Array) -> JointModel:
        """Of these positions among the rows."""
        numbers, ridge = self.numbers, self.request.ridge
        if self.categories is not None:
            candidates, kind = self.categories.candidates(self.rows, taken)
        if numbers is None:
            return LoglinearModel(self.table, candidates, kind, weights)
        whole = len(taken) == len(self.rows.used) and (np.diff(taken) == 1).all()
        values = numbers.values if whole else numbers.values.take(taken, axis=1)
        if self.means is not None:
            check_candidates(candidates.counts[kind].sum() * max(len(values) / 3, 1))
            own = candidates.take(kind)
            return LocationModel(
                values, self.means.design, self.table, own, weights, ridge
            )
        design = None if numbers.design is None else numbers.design.take(taken, axis=1)
        if self.df == math.inf:
            return NormalModel(values, design, weights, ridge)
        return StudentModel(values, design, weights, ridge, self.df)

    def related(self, name: str) -> list[str]:
        """The variables whose relation with this one the model leaves free."""
        categories, covariates = (
            self.categories,
            self.numbers and self.numbers.covariates,
        )
        if categories is None:
            return [*self.names, *(covariates.formula.predictors if covariates else ())]
        in_means = [
            categories.names[j]
            for t in (self.means.terms if self.means else ())
            for j in t
        ]
        numbers = self.numbers.names if self.numbers else []
        if name in numbers:
            return [*numbers, *in_means]
        terms = (t for t in categories.terms if categories.names.index(name) in t)
        return [
            *(categories.names[j] for t in terms for j in t),
            *numbers * (name in in_means),
        ]

    def interactions(self) -> list[list[str]]:
        """The products and curves that a regression on its draws may use."""
        if self.categories is None:
            covariates = self.numbers and self.numbers.covariates
            terms = covariates.formula.terms if covariates else ()
            return [sorted(factor.text for factor in term) for term in terms]
        names = self.categories.names
        kept = [(t, len(t) - 1) for t in self.categories.terms]
        kept += [(t, len(t)) for t in (self.means.terms if self.means else ())]
        found = {
            c
            for t, most in kept
            for n in (2, 3)
            if n <= most
            for c in combinations(t, n)
        }
        return [sorted(names[j] for j in own) for own in sorted(found)]
