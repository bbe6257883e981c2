"""Where each analysis tends in large samples, and how precisely, under one rule."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from missfit.analysis.planning.analyses import AT_RANDOM, Analysis, is_ignorable
from missfit.analysis.planning.truth import Truth
from missfit.errors import NotIdentifiedError
from missfit.inference.expected import GaussianChain, score_products
from missfit.likelihood import Completions, Likelihood
from missfit.likelihood.factored.likelihood import FactoredLikelihood, distinct_rows
from missfit.likelihood.factored.plan import distinct_columns
from missfit.numerics.arrays import Array, Mask
from missfit.numerics.optimise import maximise

_NAMES = ("complete", "response", "all")
_ROUNDS, _STEPS = 6, 60
_NO_LIMIT = (
    "Its estimates run to infinity, since the rows that it keeps are so selected. Let "
    "every kind of row have some chance of being kept."
)


@dataclass(frozen=True)
class Limit:
    """For a study of one row, on the optimiser's scale. NaN marks what is unknown."""

    analysis: Analysis
    theta: Array
    information: Array
    reported: Array  # the covariance that the fit will report
    actual: Array  # the same, unless the analysis is biased
    failure: str | None = None


@dataclass(frozen=True)
class Limits:
    each: Sequence[Limit]
    seen: Mask  # (variables, patterns)
    shares: Array
    costly: bool = False  # whether each row needed Sobol points of its own


@dataclass
class _Tally:
    """The patterns among some weighted rows, and each one's share."""

    truth: Truth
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


def gaussian_limits(truth: Truth, parts: Iterable[Completions], n: float) -> Limits:
    """For a Gaussian chain whose gaps depend on the complete predictors alone."""
    chain, tally = GaussianChain(truth.bound, truth.theta), _Tally(truth)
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
    pairs = zip(analyses, totals, strict=True)
    found = [_unbiased(analysis, total, tally.rows, n) for analysis, total in pairs]
    return Limits(found, ~np.isnan(tally.rows.values), tally.rows.weights)


def general_limits(
    truth: Truth, rows: Completions, n: float, level: int, by_design: bool
) -> Limits:
    """For any model. `level` is that of the integrals over each row's gaps."""
    patterns, selection = (
        _Tally(truth).add(rows).rows,
        not is_ignorable(truth, rows.values),
    )
    plain = [Analysis(truth, name) for name in _NAMES]
    found, costly = {}, False
    if selection:
        plain[-1] = Analysis(truth, AT_RANDOM)
        rule = _Rule(truth, rows, level)
        (total,), costly = rule.products(truth.theta), rule.likelihood.is_sampled
        found["all"] = _unbiased(Analysis(truth, "all", True), total, patterns, n)
    rule = _Rule(truth, _without_mechanism(truth, rows), level)
    masks = [analysis.uses(rule.rows.values) for analysis in plain]
    totals = rule.products(truth.theta, masks)
    for analysis, own, total in zip(plain, masks, totals, strict=True):
        limit = _unbiased(analysis, total, patterns, n)
        if not (limit.failure or by_design or (own.all() and not selection)):
            limit = _biased(limit, _Rule(truth, _taken(rule.rows, own), level))
        found[analysis.name] = limit
    return Limits(
        [found[name] for name in (*_NAMES, AT_RANDOM) if name in found],
        ~np.isnan(patterns.values),
        patterns.weights,
        costly or rule.likelihood.is_sampled,
    )


def observed_limits(truth: Truth, level: int, robust: bool) -> Limits:
    """From a pilot's own rows, each analysis at its own estimates."""
    bound, n = truth.bound, truth.bound.weights.sum()
    rows = Completions(bound.values, bound.weights / n)
    patterns, found = _Tally(truth).add(rows).rows, []
    selection = not is_ignorable(truth, rows.values)
    for name in (*_NAMES, *[AT_RANDOM] * selection):
        analysis = Analysis(truth, name, selection and name == "all")
        own = _taken(rows, analysis.uses(rows.values))
        limit = _unbiased(analysis, np.zeros((len(truth.theta),) * 2), patterns, n)
        if len(own.weights):
            own = own if analysis.selection else _without_mechanism(truth, own)
            rule = _Rule(truth, own, level)
            limit = _unbiased(analysis, rule.products(truth.theta)[0], patterns, n)
            limit = limit if limit.failure else _biased(limit, rule)
        found.append(
            replace(limit, reported=limit.actual)
            if robust
            else replace(limit, actual=limit.reported)
        )
    return Limits(found, ~np.isnan(patterns.values), patterns.weights)


class _Rule:
    """The likelihood of some weighted rows, per row of the study."""

    def __init__(self, truth: Truth, rows: Completions, level: int) -> None:
        values, weights, _ = distinct_rows(rows)
        self.rows, self.level = Completions(values, weights), level
        # The engine judges a row's importance, and its tolerances, by weights near 1.
        self.scale = len(weights) / weights.sum()
        scaled = Completions(values, weights * self.scale)
        self.likelihood: Likelihood = FactoredLikelihood(truth.bound, scaled)
        self.likelihood.adapt(truth.theta, level)

    def products(self, theta: Array, masks: Sequence[Mask] = ()) -> list[Array]:
        weights = [self.rows.weights * own for own in masks] or [self.rows.weights]
        return score_products(self.likelihood, theta, weights)


def _unbiased(
    analysis: Analysis, total: Array, patterns: Completions, n: float
) -> Limit:
    theta, values = analysis.truth.theta, patterns.values
    seen = ~np.isnan(values) | analysis.truth.bound.bounded(values)
    limit = Limit(analysis, theta, total, total, total)
    try:
        analysis.check_pairs(seen, n * patterns.weights * analysis.uses(values))
        inverse = analysis.inverse(total)
    except NotIdentifiedError as error:
        return _failed(limit, str(error))
    return replace(limit, reported=inverse, actual=inverse)


def _biased(start: Limit, rule: _Rule) -> Limit:
    """At the maximum of the expected log-likelihood, with the sandwich (White 1982)."""
    analysis, theta, likelihood = start.analysis, start.theta, rule.likelihood
    for _ in range(_ROUNDS):
        optimum = maximise(
            likelihood.totals,
            theta,
            analysis.parameters.space,
            tolerance=1e-13 * rule.scale,
            max_iterations=_STEPS,
            curvature=start.information * rule.scale,
            finish=True,
        )
        moved, theta = np.abs(optimum.theta - theta).max(), optimum.theta
        if likelihood.is_exact or moved < 0.02:
            break
        likelihood.adapt(theta, rule.level)
    information = optimum.totals.information / rule.scale
    try:
        inverse = analysis.inverse(information)
    except NotIdentifiedError:
        return _failed(start, _NO_LIMIT)
    if not optimum.converged or np.trace(inverse) > 1e6 * np.trace(start.reported):
        return _failed(start, _NO_LIMIT)
    sandwich = inverse @ rule.products(theta)[0] @ inverse
    return Limit(analysis, theta, information, inverse, sandwich)


def _failed(limit: Limit, why: str) -> Limit:
    unknown = np.full_like(limit.information, np.nan)
    return replace(limit, reported=unknown, actual=unknown, failure=why)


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
