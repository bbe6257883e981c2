"""Finer and finer rules for a planned study, until its figures stop moving."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from missfit.analysis.planning.limits import Limits, gaussian_limits, general_limits
from missfit.analysis.planning.population import Population
from missfit.analysis.planning.walk import TooLarge
from missfit.errors import LimitError, ModelError
from missfit.inference.expected import is_gaussian
from missfit.likelihood import Completions
from missfit.numerics.rules import rung_count

_MOST_ROWS = 1_500_000  # of a product rule
_FIRST_RUNG = 1
# The change at which to stop, by the rows that the last rule took.
_GOALS = ((40_000, 1e-8), (200_000, 1e-6), (np.inf, 1e-4))
_ROUGH = 3e-3  # past this, Sobol points do better
_SOBOL_SIZES = (2**11, 2**13, 2**15, 2**17)
_SOBOL_GOAL, _COSTLY_SIZE = 1e-3, 2**13


@dataclass(frozen=True)
class Refined:
    """`error` is the last change: relative in a variance, or in one row's deviation."""

    limits: Limits
    method: str
    error: float


def refined(population: Population, n: float) -> Refined:
    truth = population.truth
    gaussian = population.by_design and is_gaussian(truth.bound)

    def under(parts: Iterator[Completions], level: int) -> tuple[Limits, int]:
        if gaussian:
            return gaussian_limits(truth, parts, n), 0
        rows = Completions.joined(list(parts))
        if abs(rows.weights.sum() - 1) > 1e-3 + 0.05 * (level == 0):
            raise ModelError(
                "The chances of the patterns do not add to 1, since they depend on a "
                "variable whose equation uses observed(). Drop that term."
            )
        found = general_limits(truth, rows, n, level, population.by_design)
        return found, len(rows.weights)

    if gaussian or population.is_smooth:
        found = _by_products(population, gaussian, under)
        if found is not None and found.error < _ROUGH:
            return found
    before = None
    for size in _SOBOL_SIZES:
        limits = under(population.scattered(size, gaussian), 0)[0]
        error, before = _change(before, limits), limits
        if error < _SOBOL_GOAL or (limits.costly and size >= _COSTLY_SIZE):
            break
    return Refined(limits, "Sobol points", error)


def _by_products(
    population: Population,
    gaussian: bool,
    under: Callable[[Iterator[Completions], int], tuple[Limits, int]],
) -> Refined | None:
    rule = partial(population.product, most=_MOST_ROWS, gaps_only=gaussian)
    found = None
    try:
        if population.is_discrete(gaussian):
            method = "the Gaussian formula" if gaussian else "listing every outcome"
            return Refined(under(rule(0), 1)[0], method, 0.0)
        # Unless a second rule fits, nothing can show that the first is good.
        for _ in rule(_FIRST_RUNG + 1):
            pass
        for rung in range(_FIRST_RUNG, rung_count(1)):
            limits, rows = under(rule(rung), 1)
            error = _change(found.limits if found else None, limits)
            found = Refined(limits, "Gauss rules", error)
            if error < next(goal for most, goal in _GOALS if rows < most):
                break
    except (TooLarge, LimitError):
        pass
    return found


def _change(before: Limits | None, after: Limits) -> float:
    if before is None or len(before.each) != len(after.each):
        return np.inf
    changes = [0.0]
    for old, new in zip(before.each, after.each, strict=True):
        if old.failure or new.failure:
            changes.append(0.0 if old.failure and new.failure else np.inf)
            continue
        parameters = new.analysis.parameters
        rows = parameters.matrix[~parameters.held]
        first, last = ((rows @ own.actual * rows).sum(axis=1) for own in (old, new))
        changes.append(np.abs(first / last - 1).max())
        changes.append(np.abs(rows @ (old.theta - new.theta) / np.sqrt(last)).max())
    return float(max(changes))
