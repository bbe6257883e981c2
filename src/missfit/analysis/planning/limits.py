"""Where each analysis tends in large samples, and how precisely, under one rule."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from missfit.analysis.planning.analyses import AT_RANDOM, Analysis, is_ignorable
from missfit.analysis.planning.truth import Truth
from missfit.errors import NotIdentifiedError
from missfit.inference.expected import GaussianChain, score_products
from missfit.likelihood import Completions
from missfit.likelihood.factored.likelihood import FactoredLikelihood, distinct_rows
from missfit.likelihood.factored.plan import distinct_columns
from missfit.numerics.arrays import Array, Mask
from missfit.numerics.optimise import Space, maximise

_NAMES = ("complete", "response", "all")
_ROUNDS, _STEPS = 6, 60
_NO_LIMIT = (
    "Its estimates run to infinity, since the rows that it keeps are so selected. Let "
    "every kind of row have some chance of being kept."
)


@dataclass(frozen=True)
class Limit:
    """For a study of one row, on the optimiser's scale."""

    analysis: Analysis
    theta: Array
    information: Array
    reported: Array  # the covariance that the fit will report
    actual: Array  # the same, unless the analysis is biased
    unknown: Mask  # the parameters that it cannot determine
    failure: str | None = None


@dataclass(frozen=True)
class Limits:
    each: Sequence[Limit]
    seen: Mask  # (variables, patterns)
    shares: Array
    work: int  # about the number of scores that were computed


@dataclass
class _Tally:
    """The patterns among some weighted rows, and each one's share."""

    examples: list[Array] = field(default_factory=list)
    weights: list[Array] = field(default_factory=list)

    def add(self, rows: Completions) -> _Tally:
        if len(rows.weights):
            first, pattern = distinct_columns(list(np.isnan(rows.values)))
            self.examples.append(rows.values[:, first])
            self.weights.append(np.bincount(pattern, rows.weights).astype(float))
        return self

    @property
    def rows(self) -> Completions:
        return Completions(np.hstack(self.examples), np.hstack(self.weights))


def gaussian_limits(truth: Truth, parts: Iterable[Completions]) -> Limits:
    """For a Gaussian chain whose gaps depend on the complete predictors alone."""
    chain, tally = GaussianChain(truth.bound, truth.theta), _Tally()
    analyses = [Analysis(truth, name) for name in _NAMES]
    totals = np.zeros((len(analyses), len(truth.theta), len(truth.theta)))
    for rows in _gathered(parts):
        tally.add(rows)
        # Each analysis keeps the rows of the one before.
        earlier = np.zeros(len(rows.weights), dtype=bool)
        for k, analysis in enumerate(analyses):
            own = analysis.uses(rows.values)
            totals[k:] += chain.information(_taken(rows, own & ~earlier))
            earlier = own
    patterns, pairs = tally.rows, zip(analyses, totals, strict=True)
    found = [_unbiased(analysis, [total], patterns) for analysis, total in pairs]
    work = len(patterns.weights) * len(truth.theta) ** 2 // 20
    return Limits(found, ~np.isnan(patterns.values), patterns.weights, work)


def general_limits(
    truth: Truth,
    rows: Completions,
    level: int,
    by_design: Callable[[Iterable[str]], bool],
    sandwich: bool = False,
) -> Limits:
    """For any model. `level` is that of the integrals over each row's gaps.

    An analysis is unbiased if the gaps that decide its rows are `by_design`. With
    `sandwich`, the fits report robust errors.
    """
    patterns, selection = _Tally().add(rows).rows, not is_ignorable(truth, rows.values)
    plain, found, work = _without_mechanism(truth, rows), [], 0
    rule, kept = None, None
    for name in (*_NAMES, *[AT_RANDOM] * selection):
        analysis = Analysis(truth, name, selection and name == "all")
        own = analysis.uses(rows.values)
        if not own.any():
            found.append(
                _unbiased(analysis, [np.zeros((len(truth.theta),) * 2)], patterns)
            )
            continue
        if rule is None or kept != (own.tobytes(), analysis.selection):
            rule = _Rule(
                truth, _taken(rows if analysis.selection else plain, own), level
            )
            kept, work = (own.tobytes(), analysis.selection), work + rule.work
        limit = _unbiased(analysis, rule.informations, patterns)
        deciding = truth.variables if selection else analysis.needed
        if not (limit.failure or analysis.selection or by_design(deciding)):
            limit = _biased(limit, rule)
        elif sandwich:
            robust = limit.reported @ rule.informations[0] @ limit.reported
            limit = replace(limit, reported=robust, actual=robust)
        found.append(limit)
    return Limits(found, ~np.isnan(patterns.values), patterns.weights, work)


class _Rule:
    """The likelihood of some weighted rows, per row of the study."""

    def __init__(self, truth: Truth, rows: Completions, level: int) -> None:
        values, self._weights, _ = distinct_rows(rows)
        self._level = level
        # The engine judges a row's importance, and its tolerances, by weights near 1.
        self._scale = len(self._weights) / self._weights.sum()
        scaled = Completions(values, self._weights * self._scale)
        self._likelihood = FactoredLikelihood(truth.bound, scaled)
        self._likelihood.adapt(truth.theta, level)
        self.work = self._likelihood.work * (len(truth.theta) + 10)
        self.informations = self._informations(truth.theta)

    def _informations(self, theta: Array) -> list[Array]:
        """The scores' products, and the curvature.

        The first is singular just when it should be, however rough the rule. The
        second is the easier to integrate.
        """
        products = score_products(self._likelihood, theta, self._weights)
        return [products, self._likelihood.totals(theta, 2).information / self._scale]

    def maximum(self, start: Array, space: Space) -> tuple[Array, list[Array]] | None:
        """Where the expected log-likelihood is highest, and `informations` there."""
        theta, likelihood = start, self._likelihood
        for _ in range(_ROUNDS):
            optimum = maximise(
                likelihood.totals,
                theta,
                space,
                tolerance=1e-13 * self._scale,
                max_iterations=_STEPS,
                curvature=self.informations[0] * self._scale,
                finish=True,
            )
            moved, theta = np.abs(optimum.theta - theta).max(), optimum.theta
            if likelihood.is_exact or moved < 0.02:
                break
            likelihood.adapt(theta, self._level)
        return (theta, self._informations(theta)) if optimum.converged else None


def _unbiased(
    analysis: Analysis, informations: Sequence[Array], patterns: Completions
) -> Limit:
    """The first of `informations` decides what is identified; the last, how well."""
    theta, values = analysis.truth.theta, patterns.values
    seen = ~np.isnan(values) | analysis.truth.bound.bounded(values)
    try:
        analysis.check_pairs(seen, patterns.weights * analysis.uses(values))
        basis, unknown = analysis.determined(informations[0])
    except NotIdentifiedError as error:
        return _failed(analysis, informations[0], str(error))
    for information in reversed(informations):
        if (inverse := _inverse(information, basis)) is not None:
            return Limit(analysis, theta, information, inverse, inverse, unknown)
    return _failed(analysis, informations[0], _NO_LIMIT)


def _biased(start: Limit, rule: _Rule) -> Limit:
    """At the maximum of the expected log-likelihood, with the sandwich (White 1982)."""
    analysis, basis = start.analysis, start.analysis.determined(rule.informations[0])[0]
    space = replace(analysis.parameters.space, origin=start.theta, basis=basis)
    if found := rule.maximum(start.theta, space):
        theta, (products, information) = found
        inverse = _inverse(information, basis)
        if inverse is not None and np.trace(inverse) < 1e6 * np.trace(start.reported):
            sandwich = inverse @ products @ inverse
            return Limit(analysis, theta, information, inverse, sandwich, start.unknown)
    return _failed(analysis, start.information, _NO_LIMIT)


def _inverse(information: Array, basis: Array) -> Array | None:
    """Within these directions, if it is positive definite there."""
    try:
        root = np.linalg.cholesky(basis.T @ information @ basis)
    except np.linalg.LinAlgError:
        return None
    half = np.linalg.solve(root, basis.T)
    return np.asarray(half.T @ half)


def _failed(analysis: Analysis, information: Array, why: str) -> Limit:
    theta, blank = analysis.truth.theta, np.zeros_like(information)
    unknown = np.ones(len(theta), dtype=bool)
    return Limit(analysis, theta, information, blank, blank, unknown, why)


def _without_mechanism(truth: Truth, rows: Completions) -> Completions:
    values = rows.values.copy()
    values[[e.response for e in truth.bound.equations if e.source.gap]] = np.nan
    return Completions(values, rows.weights)


def _taken(rows: Completions, which: Mask) -> Completions:
    return Completions(rows.values.compress(which, axis=1), rows.weights[which])


def _gathered(parts: Iterable[Completions]) -> Iterable[Completions]:
    """Small parts joined, so that many patterns are one array operation."""
    held: list[Completions] = []
    size = 0
    for part in parts:
        held.append(part)
        if (size := size + part.values.size) > 2_000_000:
            yield Completions.joined(held)
            held, size = [], 0
    if held:
        yield Completions.joined(held)
