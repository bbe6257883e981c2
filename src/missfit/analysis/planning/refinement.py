"""Finer and finer rules for a planned study, until its figures stop moving."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from missfit.analysis.planning.limits import Limits, gaussian_limits, general_limits
from missfit.analysis.planning.population import Population
from missfit.analysis.planning.walk import TooLarge
from missfit.errors import LimitError
from missfit.inference.expected import is_gaussian
from missfit.likelihood import Completions
from missfit.numerics.rules import rung_count

_MOST_ROWS = 1_500_000  # of a product rule
_FIRST_RUNG = 1
# The change at which to stop, by the work that the last rule took.
_GOALS = ((3e6, 1e-7), (2e7, 1e-5), (np.inf, 1e-3))
_ROUGH = 3e-3  # past this, Sobol points do better
_SOBOL_SIZES = (2**12, 2**14, 2**16, 2**18)
_SOBOL_GOAL = 3e-3
_MOST_NOISE = 5e-3
_ENOUGH_WORK = 6e7  # after which no finer rule is tried


@dataclass(frozen=True)
class Change:
    """From one rule to the next: the most in any of the analysis's own parameters."""

    variance: float = 0.0  # relative
    # By analysis, in deviations of the estimate from one row.
    biases: Mapping[str, float] = field(default_factory=dict)
    others: float = 0.0  # either, in the other equations' parameters

    @property
    def own(self) -> float:
        return max([self.variance, *self.biases.values()])

    def noise(self, analysis: str) -> float:
        """The bias that may be no more than the integrals' error."""
        return min(self.biases.get(analysis, 0.0), _MOST_NOISE)


@dataclass(frozen=True)
class Refined:
    limits: Limits
    method: str
    change: Change = field(default_factory=Change)


def refined(population: Population) -> Refined:
    truth = population.truth
    gaussian = population.by_design(truth.variables) and is_gaussian(truth.bound)

    def under(parts: Iterator[Completions], level: int) -> Limits:
        if gaussian:
            return gaussian_limits(truth, parts)
        rows = Completions.joined(list(parts))
        return general_limits(truth, rows, level, population.by_design)

    if gaussian or population.is_smooth:
        found = _by_products(population, gaussian, under)
        if found is not None and found.change.own < _ROUGH:
            return found
    before = None
    for size in _SOBOL_SIZES:
        limits = under(population.scattered(size, gaussian), 0)
        change, before = _change(before, limits), limits
        if change.own < _SOBOL_GOAL or _is_enough(limits, change):
            break
    return Refined(limits, "Sobol points", change)


def _by_products(
    population: Population,
    gaussian: bool,
    under: Callable[[Iterator[Completions], int], Limits],
) -> Refined | None:
    rule = partial(population.product, most=_MOST_ROWS, gaps_only=gaussian)
    found = None
    try:
        if population.is_discrete(gaussian):
            method = "the Gaussian formula" if gaussian else "listing every outcome"
            return Refined(under(rule(0), 1), method)
        # Unless a second rule fits, nothing can show that the first is good.
        for _ in rule(_FIRST_RUNG + 1):
            pass
        for rung in range(_FIRST_RUNG, rung_count(1)):
            limits = under(rule(rung), 1)
            change = _change(found.limits if found else None, limits)
            found = Refined(limits, "Gauss rules", change)
            goal = next(goal for most, goal in _GOALS if limits.work < most)
            if max(change.own, change.others) < goal or _is_enough(limits, change):
                break
    except TooLarge, LimitError:
        pass
    return found


def _is_enough(limits: Limits, change: Change) -> bool:
    return limits.work > _ENOUGH_WORK and change.own < np.inf


def _change(before: Limits | None, after: Limits) -> Change:
    if before is None or len(before.each) != len(after.each):
        return Change(np.inf, {}, np.inf)
    span = after.each[0].analysis.truth.bound.equations[0].span
    variance, biases, others = 0.0, {}, 0.0
    for old, new in zip(before.each, after.each, strict=True):
        parameters = new.analysis.parameters
        own = ~(parameters.held | old.unknown | new.unknown)
        rows = parameters.matrix[own]
        first, last = ((rows @ limit.actual * rows).sum(axis=1) for limit in (old, new))
        moves = np.zeros((2, len(own)))
        moves[:, own] = first / last - 1, rows @ (old.theta - new.theta) / np.sqrt(last)
        moves[0, old.unknown != new.unknown] = np.inf
        moves = np.abs(moves)
        variance = max(variance, moves[0, span].max())
        biases[new.analysis.name] = moves[1, span].max()
        others = max(others, moves[:, span.stop :].max(initial=0))
    return Change(variance, biases, others)
