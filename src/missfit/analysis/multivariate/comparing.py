"""Likelihood ratios between joint models of the same incomplete rows."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from missfit.analysis.multivariate.categories import Categories, Terms
from missfit.analysis.multivariate.problem import Means, Problem
from missfit.errors import ModelError
from missfit.inference.hypotheses import Test
from missfit.inference.multivariate.search import highest
from missfit.likelihood.multivariate.multinomial import Multinomial
from missfit.numerics.arrays import Array, Mask
from missfit.numerics.parallel import numerical_work


def goodness_of_fit(problem: Problem, alive: Mask | bool, llf: float) -> Test:
    """Degrees of freedom count only what the patterns show of the `alive` cells."""
    categories, numbers = problem.categories, problem.numbers
    if categories is None:
        raise ModelError(
            "fit_test() is for restricted loglinear and general location models. To "
            "compare two fits, use lr_test."
        )
    everything = [tuple(range(len(categories.names)))]
    full = replace(problem, categories=replace(categories, terms=everything))
    live = np.flatnonzero(np.broadcast_to(alive, problem.table.count))
    levels, seen = (
        categories.levels[:, live],
        categories.seen_together(problem.rows.used),
    )
    df = Multinomial(levels, seen).rank - Multinomial(levels, categories.terms).rank
    if numbers is not None and problem.means is not None:
        means = Means.of(categories, everything)
        numbers = replace(numbers, offsets=numbers.offsets @ problem.means.design)
        full = replace(full, numbers=numbers, means=means)
        df += len(numbers.names) * (
            len(live) - int(np.linalg.matrix_rank(problem.means.design[:, live]))
        )
    if df < 1:
        raise ModelError(
            "The model is saturated, at least in the cells that it does not leave "
            "empty, so it has no fit to test. Restrict it with model=."
        )
    with numerical_work(), full.naming():
        control = replace(problem.request.control, start=None)
        top = highest(full.fitted_model, "auto", control)
    if not top.converged:
        raise ModelError(
            "The saturated model did not converge, so there is no test of fit. Compare "
            "two restricted models with lr_test."
        )
    statistic = 2 * (top.climb.step.llf + full.log_jacobian - llf)
    return Test.chi_square("Test of fit", statistic, df)


def likelihood_ratio(*fits: tuple[Problem, float]) -> Test:
    (small, low), (large, high) = sorted(fits, key=lambda fit: fit[0].parameter_count)
    if not _same_data(small, large):
        raise ModelError(
            "The two fits differ in their variables, rows or weights, so their "
            "likelihoods cannot be compared. Fit both to the same columns and rows."
        )
    if any(map(_has_incomplete_covariates, (small, large))):
        raise ModelError(
            "A covariate with gaps is modelled too, so the likelihoods differ in more "
            "than the terms of interest. Use wald_test."
        )
    df = large.parameter_count - small.parameter_count
    if not df or not _is_within(small, large):
        raise ModelError(
            "Neither model is a restriction of the other. Compare their aic instead."
        )
    test = Test.chi_square("Likelihood ratio test", 2 * (high - low), df)
    if large.df is None and small.df == math.inf:
        # The normal lies on the edge of the t, so half the time df costs nothing.
        lower = Test.chi_square("", test.statistic, df - 1).pvalue if df > 1 else 0.0
        at_edge = df == 1 and test.statistic < 1e-6
        return replace(test, pvalue=1.0 if at_edge else (test.pvalue + lower) / 2)
    return test


def _same_data(first: Problem, second: Problem) -> bool:
    def contents(problem: Problem, name: str) -> Array:
        return problem.rows.sample.columns[name].values[problem.rows.used]

    numbers = [set(own.numbers.names if own.numbers else ()) for own in (first, second)]
    return (
        set(first.names) == set(second.names)
        and numbers[0] == numbers[1]
        and np.array_equal(first.rows.sampling.weights, second.rows.sampling.weights)
        and all(
            np.array_equal(
                contents(first, name), contents(second, name), equal_nan=True
            )
            for name in first.names
        )
    )


def _is_within(small: Problem, large: Problem) -> bool:
    def covered(inner: Terms, outer: Terms) -> bool:
        assert small.categories is not None
        assert large.categories is not None
        sets = [{large.categories.names[j] for j in term} for term in outer]
        own = ({small.categories.names[j] for j in term} for term in inner)
        return all(any(term <= other for other in sets) for term in own)

    if small.categories and large.categories:
        means = [own.means.terms if own.means else [] for own in (small, large)]
        cells = _zeros(small.categories) == _zeros(large.categories)
        return (
            cells
            and covered(small.categories.terms, large.categories.terms)
            and covered(*means)
        )
    inner, outer = (_design(own) for own in (small, large))
    left = inner - np.linalg.lstsq(outer.T, inner.T)[0].T @ outer
    return large.df in (None, small.df) and bool(np.abs(left).max() < 1e-6)


def _has_incomplete_covariates(problem: Problem) -> bool:
    return (
        problem.numbers is not None
        and problem.numbers.names != problem.numbers.responses
    )


def _zeros(categories: Categories) -> set[frozenset[tuple[str, int]]]:
    cells = np.argwhere(~categories.allowed.reshape(categories.shape)).tolist()
    return {frozenset(zip(categories.names, cell, strict=True)) for cell in cells}


def _design(problem: Problem) -> Array:
    assert problem.numbers is not None
    design, used = problem.numbers.design, problem.rows.used
    return np.ones((1, used.sum())) if design is None else design[:, used]
