"""Imputers that draw from a family, or for very many levels by discriminants."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.sparse import csr_array

from missfit.families import Family, Lognormal, Normal
from missfit.families.base import Response
from missfit.families.censored import Censored
from missfit.families.designs import Constant, Dense, Design
from missfit.families.regression import Regression, fit_regressions
from missfit.imputation.linear import Conditional, Generator, Imputer, truncated_normal
from missfit.imputation.state import Problem, State
from missfit.imputation.variables import Variable
from missfit.numerics.arrays import Array, Index
from missfit.numerics.optimise import Space

# A normal prior with deviation 2.5 for each standardised slope survives separation.
_PRECISION, _FLAT = 0.16, 1e-4
_SHRINKAGE = 0.2  # rows at the overall mean that are added to each level


class FamilyDraws(Imputer):
    """Refitted under random weights (the Bayesian bootstrap), from the last visit."""

    def __init__(self, problem: Problem, variable: Variable, used: Index) -> None:
        super().__init__(problem, variable, used)
        assert variable.family is not None
        column = variable.column
        self.family = family = variable.family.bind(column, None)
        self._centre, self._scale = 0.0, 1.0
        if family.standardised:
            self._centre, self._scale = self.observed.mean(), self.observed.std()
        self._fitted, self._response, self._cases = self._prepared(family)
        self._cuts = self._fitted.cut_designs(self._response)
        self._terms = self.used[1:] if family.n_cuts else self.used
        sizes = [len(self._terms)] * len(family.mean_labels) + [1] * len(family.shapes)
        stops = np.cumsum([0, *sizes]).tolist()
        self._places = list(map(slice, stops[:-1], stops[1:], strict=True))
        self._tail = slice(stops[-1], stops[-1] + family.n_cuts)

        self._start = np.zeros(self._tail.stop)
        own = self._tail if family.n_cuts else stops[:-1]
        self._start[own] = family.start(self._standard(self.observed), None)
        self._penalty = np.full(len(self._start), _PRECISION)
        self._penalty[own] = _FLAT
        # A term that never varies among the donors should have no effect at all.
        varies = np.ptp(problem.matrix[self._terms].take(self.seen, axis=1), axis=1) > 0
        self._doubted = (self._penalty == _PRECISION) & family.categorical
        self._doubted[: len(varies) * len(family.mean_labels)] &= np.tile(
            varies, len(family.mean_labels)
        )
        upper = np.full(len(self._start), np.inf)
        for shape, place in zip(family.shapes[::-1], self._places[::-1], strict=False):
            upper[place] = shape.limit
        self._space = replace(Space.free(len(upper)), upper=upper)
        # One more Newton step from this close errs by a tenth of a standard error.
        rarest = self.rows
        if family.categorical:
            rarest = int(np.unique(self.observed, return_counts=True)[1].min())
        self._tolerance = 0.2 * np.sqrt(rarest)

    def fit(
        self, state: State, features: Array, memory: dict[str, Array], rng: Generator
    ) -> Conditional:
        theta = self.parameters(state, memory, rng)

        def draw(features: Array, bounds: Array | None, rng: Generator) -> Array:
            eta = list(self.slots(theta, features))
            if self.family.mean_range == (0, np.inf):  # a log link must not run away
                eta[0] = np.minimum(eta[0], np.log(10 * self.variable.span[1]))
            if bounds is None or not isinstance(self.family, Normal | Lognormal):
                found = self.family.draw(eta, theta[self._tail], None, rng)
            else:
                line = self.family.to_line(self._standard(bounds))
                line[0] = np.nan_to_num(line[0], nan=-np.inf, neginf=-np.inf)
                line = truncated_normal(eta[0], np.exp(-eta[1] / 2), line, rng)
                found = self.family.from_line(line)[0]
            return np.asarray(self._centre + self._scale * found)

        return draw

    def parameters(
        self, state: State, memory: dict[str, Array], rng: Generator
    ) -> Array:
        weights = rng.standard_exponential(len(self._cases))
        if self.all_weights is not None:
            weights *= self.all_weights[self._cases]
        x = np.empty((len(self._terms), len(self._cases)))
        for term, row in zip(self._terms, x, strict=True):
            state.matrix[term].take(self._cases, out=row, mode="clip")
        regression = self._regression(x, self._response, self._cuts)
        # The prior is resampled too, or an empty cell would leave no doubt at all.
        noise = rng.standard_normal(len(self._start)) / np.sqrt(_PRECISION)
        found = fit_regressions(
            [(regression, weights)],
            self._start + noise * self._doubted,
            self._space,
            self._penalty,
            self._tolerance,
            (memory.get("theta", self._start), memory.get("curvature")),
        )
        first = not memory
        memory.update(theta=found.theta, curvature=found.curvature)
        if not found.converged:
            memory.clear()
            state.unsettled.add(self.variable.name)
            return found.theta
        state.unsettled.discard(self.variable.name)
        if first:
            found.theta[self._tail].sort()
            return found.theta
        step = self._space.newton_step(
            found.theta, found.totals.gradient, found.curvature
        )
        theta = self._space.nearest(found.theta + step * (np.abs(step).max() < 1))
        theta[self._tail].sort()
        return theta

    def chances(self, theta: Array, features: Array) -> list[Array]:
        """Of the event, or of each level."""
        return self.family.mean(self.slots(theta, features), theta[self._tail])

    def slots(self, theta: Array, features: Array) -> Sequence[Array]:
        terms, means = features.take(self._terms, axis=0), len(self.family.mean_labels)
        return [theta[place] @ terms for place in self._places[:means]] + [
            theta[place] for place in self._places[means:]
        ]

    def _regression(
        self, x: Array, response: Response, cuts: list[Design]
    ) -> Regression:
        designs: list[Design] = [Dense(x)] * len(self.family.mean_labels)
        designs += [Constant(x.shape[1])] * len(self.family.shapes)
        places = [*self._places, *[self._tail] * len(cuts)]
        return Regression(self._fitted, response, designs + cuts, places)

    def _standard(self, values: Array) -> Array:
        return (values - self._centre) / self._scale

    def _prepared(self, family: Family) -> tuple[Family, Response, Index]:
        """A censored gap is a case too: it adds the probability of its bounds."""
        variable = self.variable
        if variable.censored is None or variable.bounds is None:
            return (
                family,
                family.prepare(self._standard(self.observed), None),
                self.seen,
            )
        cases = np.flatnonzero(variable.column.seen | variable.censored)
        known = np.isfinite(variable.bounds) & variable.censored
        bounds = self._standard(np.where(known, variable.bounds, np.nan))[:, cases]
        y = np.nan_to_num(variable.column.values[cases], nan=self.observed[0])
        censored = Censored(family)
        return censored, censored.within(self._standard(y), None, bounds), cases


class Augmented(FamilyDraws):
    """mice's logreg, polr and polyreg: a fit that has a few pseudo-observations.

    For each predictor they lie on both sides of its mean, with every outcome, and
    together weigh one more than there are predictors (White, Daniel and Royston 2010).
    As in mice, only a binary variable's coefficients are then drawn.
    """

    def parameters(
        self, state: State, memory: dict[str, Array], rng: Generator
    ) -> Array:
        codes, size = self.variable.column.distinct, len(self.used)
        x = state.matrix.take(self._terms, axis=0)
        steps = np.diag(x.std(axis=1, ddof=1) / 2)[:, len(x) - size + 1 :]
        pseudo = x.mean(axis=1)[:, None] + np.hstack([steps, -steps] * len(codes))
        pseudo = np.clip(pseudo, x.min(axis=1)[:, None], x.max(axis=1)[:, None])
        y = np.append(self.observed, np.repeat(codes, 2 * (size - 1)))
        weights = np.full(len(y), size / max(pseudo.shape[1], 1))
        weights[: len(self.seen)] = self.rows / self.total
        weights[: len(self.seen)] *= 1 if self.weights is None else self.weights
        response = self.family.prepare(y, None)
        regression = self._regression(
            np.hstack([x[:, self.seen], pseudo]),
            response,
            self.family.cut_designs(response),
        )
        found = fit_regressions(
            [(regression, weights)],
            self._start,
            self._space,
            np.full(len(self._start), _FLAT),
            1e-2,
            (memory.get("theta", self._start), None),
        )
        memory["theta"] = theta = found.theta
        if len(codes) > 2:
            return theta
        root = np.linalg.cholesky(found.totals.information)
        return np.asarray(
            theta + np.linalg.solve(root.T, rng.standard_normal(len(theta)))
        )


class Discriminant(Imputer):
    """Predictors are normal within each level, with one covariance.

    That implies a multinomial logit, and takes one pass however many the levels are.
    """

    def fit(
        self, state: State, features: Array, memory: dict[str, Array], rng: Generator
    ) -> Conditional:
        codes, terms = self.variable.column.distinct, self.used[1:]
        weights = rng.standard_exponential(len(self.seen))
        weights *= 1 if self.weights is None else self.weights
        level = codes.searchsorted(self.observed)
        x = state.matrix.take(terms, axis=0).take(self.seen, axis=1)
        centre = x @ weights / weights.sum()
        x -= centre[:, None]
        sizes = np.bincount(level, weights)
        sums = csr_array((weights, (level, np.arange(len(level))))) @ x.T
        means = sums / (sizes[:, None] + _SHRINKAGE)
        scatter = (x * weights) @ x.T - means.T @ sums
        scatter = scatter / weights.sum() + 1e-3 * np.eye(len(terms))
        slopes = cho_solve(cho_factor(scatter), means.T).T if len(terms) else means
        heights = np.log(sizes) - (slopes * means).sum(axis=1) / 2

        def draw(features: Array, bounds: Array | None, rng: Generator) -> Array:
            logits = slopes @ (features.take(terms, axis=0) - centre[:, None])
            logits += heights[:, None] + rng.gumbel(size=logits.shape)
            return np.asarray(codes[logits.argmax(axis=0)])

        return draw
