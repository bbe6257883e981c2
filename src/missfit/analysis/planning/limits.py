"""Where each analysis tends in large samples, and how precisely, under one rule."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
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
_NEAR = 1e-6  # a squared distance from a maximum, in deviations for one row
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
    basis: Array  # the directions that it can
    failure: str | None = None


@dataclass(frozen=True)
class Limits:
    each: Sequence[Limit]
    patterns: Completions  # a row of each, weighted by its share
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
    patterns, found = tally.rows, []
    for analysis, total in zip(analyses, totals, strict=True):
        try:
            analysis.check_pairs(patterns)
            found.append(_unbiased(analysis, [total]))
        except NotIdentifiedError as error:
            found.append(_failed(analysis, total, error))
    return Limits(found, patterns, len(patterns.weights) * len(truth.theta) ** 2 // 20)


def general_limits(
    truth: Truth,
    rows: Completions,
    level: int,
    by_design: Callable[[Iterable[str]], bool],
) -> Limits:
    """For any model. `level` is that of the integrals over each row's gaps.

    An analysis is unbiased if the gaps that decide its rows are `by_design`.
    """

    def limit(analysis: Analysis, rule: _Rule, selection: bool) -> Limit:
        found = _unbiased(analysis, rule.informations)
        deciding = truth.variables if selection else analysis.needed
        safe = analysis.selection or by_design(deciding)
        return found if safe else _biased(found, rule)

    return _each_analysis(truth, rows, level, limit)


def observed_limits(truth: Truth, level: int, robust: bool) -> Limits:
    """From a pilot's own rows: what each analysis of them reports."""

    def limit(analysis: Analysis, rule: _Rule, _: bool) -> Limit:
        # A row that is fitted exactly has no score, and yet informs.
        products, curvature = rule.informations
        sizes, vectors = np.linalg.eigh(curvature)
        either = products + vectors * np.abs(sizes) @ vectors.T
        found = _unbiased(analysis, [either, curvature])
        # Another equation may have no finite estimate in so few rows.
        with suppress(NotIdentifiedError):
            found = _biased(found, rule)
        analysis.determined(found.information)
        own = found.actual if robust else found.reported
        return replace(found, reported=own, actual=own)

    weights = truth.bound.weights
    rows = Completions(truth.bound.values, weights / weights.sum())
    return _each_analysis(truth, rows, level, limit)


def _each_analysis(
    truth: Truth,
    rows: Completions,
    level: int,
    limit: Callable[[Analysis, _Rule, bool], Limit],
) -> Limits:
    """`limit` is also told whether the mechanism cannot be ignored."""
    patterns, selection = _Tally().add(rows).rows, not is_ignorable(truth, rows.values)
    plain, found, work = _without_mechanism(truth, rows), [], 0
    rule, kept = None, None
    for name in (*_NAMES, *[AT_RANDOM] * selection):
        analysis = Analysis(truth, name, selection and name == "all")
        own = analysis.uses(rows.values)
        if own.any() and kept != (own.tobytes(), analysis.selection):
            taken = _taken(rows if analysis.selection else plain, own)
            rule = _Rule(truth, taken, level)
            kept, work = (own.tobytes(), analysis.selection), work + rule.work
        try:
            analysis.check_pairs(patterns)
            assert rule is not None
            found.append(limit(analysis, rule, selection))
        except NotIdentifiedError as error:
            nothing = np.zeros((len(truth.theta), len(truth.theta)))
            total = rule.informations[0] if rule and own.any() else nothing
            found.append(_failed(analysis, total, error))
    return Limits(found, patterns, work)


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

    def maximum(self, start: Limit, space: Space) -> tuple[Array, Array, list[Array]]:
        """Where the log-likelihood is highest; the score and `informations` there."""
        theta, likelihood = start.theta, self._likelihood
        for _ in range(_ROUNDS):
            optimum = maximise(
                likelihood.totals,
                theta,
                space,
                tolerance=1e-13 * self._scale,
                max_iterations=_STEPS,
                curvature=start.information * self._scale,
                finish=True,
            )
            moved, theta = np.abs(optimum.theta - theta).max(), optimum.theta
            if likelihood.is_exact or moved < 0.02:
                break
            likelihood.adapt(theta, self._level)
        return theta, optimum.totals.gradient / self._scale, self._informations(theta)


def _unbiased(analysis: Analysis, informations: Sequence[Array]) -> Limit:
    """The first of `informations` decides what is identified; the last, how well."""
    basis, unknown = analysis.determined(informations[0])
    for information in reversed(informations):
        if (inverse := _inverse(information, basis)) is not None:
            theta = analysis.truth.theta
            return Limit(analysis, theta, information, inverse, inverse, unknown, basis)
    raise NotIdentifiedError(_NO_LIMIT)


def _biased(start: Limit, rule: _Rule) -> Limit:
    """At the maximum of the expected log-likelihood, with the sandwich (White 1982)."""
    space = start.analysis.parameters.space
    space = replace(space, origin=start.theta, basis=start.basis)
    theta, gradient, (products, information) = rule.maximum(start, space)
    inverse = _inverse(information, start.basis)
    # The search itself may stop short of its tolerance, where the integrals blur.
    if not (
        inverse is not None
        and gradient @ inverse @ gradient < _NEAR
        and np.trace(inverse) < 1e6 * np.trace(start.reported)
    ):
        raise NotIdentifiedError(_NO_LIMIT)
    sandwich = inverse @ products @ inverse
    return replace(
        start, theta=theta, information=information, reported=inverse, actual=sandwich
    )


def _inverse(information: Array, basis: Array) -> Array | None:
    """Within these directions, if it is positive definite there."""
    try:
        root = np.linalg.cholesky(basis.T @ information @ basis)
    except np.linalg.LinAlgError:
        return None
    half = np.linalg.solve(root, basis.T)
    return np.asarray(half.T @ half)


def _failed(analysis: Analysis, information: Array, why: Exception) -> Limit:
    theta, blank = analysis.truth.theta, np.zeros_like(information)
    unknown = np.ones(len(theta), dtype=bool)
    return Limit(analysis, theta, information, blank, blank, unknown, blank, str(why))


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
