"""The family that a variable gets when none is named."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from missfit.data.table import Column
from missfit.families import (
    Binomial,
    Family,
    Flexible,
    Lognormal,
    Multinomial,
    Normal,
    Ordinal,
)
from missfit.families.censored import Censored
from missfit.families.designs import Constant, Dense
from missfit.families.regression import Regression, fit_regressions
from missfit.model.expression import FUNCTIONS, Expression
from missfit.model.transforms import TRANSFORMS
from missfit.numerics.arrays import Array
from missfit.numerics.optimise import Space

_LEAST_FOR_SHAPE = 30
_GROSS = 2.0
_MAX_STEPPED = 100


def family_of_column(column: Column, as_category: bool) -> Family:
    if column.has_at_most(2):
        return Binomial()
    if column.ordered:
        return Ordinal()
    return Multinomial() if column.levels is not None or as_category else Normal()


def family_by_shape(
    column: Column,
    complete: Sequence[Column],
    others: Sequence[Column],
    uses: Sequence[Expression],
    counts: Array | None,
) -> Family:
    """Normal, unless the numbers are few, skewed, odd-tailed or must stay positive.

    A mildly odd shape given the `complete` predictors may come from selection on the
    outcome, so it must persist given all the `others`. A grossly odd one need not:
    an outcome that predicts the variable closely would hide it.
    """
    weights = None if counts is None else counts[column.seen]
    rows = len(column.observed) if weights is None else weights.sum()
    if column.has_at_most(10) and rows >= 3 * len(column.distinct):
        return Flexible()
    if undefined_within(column, uses, 6):
        small = rows < _LEAST_FOR_SHAPE and column.observed.min() > 0
        return Lognormal() if small else Flexible()
    if rows >= _LEAST_FOR_SHAPE:
        oddness = _oddness(_residuals(column, complete, weights), weights, rows)
        if 1 < oddness < _GROSS:
            oddness = _oddness(_residuals(column, others, weights), weights, rows)
        if oddness > 1:
            return Flexible()
    # Between whole numbers, a normal value would fall on either side of a step.
    stepped = any(column.name in use.names and use.jumps for use in uses)
    if stepped and column.has_at_most(_MAX_STEPPED) and not (column.distinct % 1).any():
        return Flexible(discrete=True)
    return Normal()


def family_when_censored(
    column: Column,
    bounds: Array,
    complete: Sequence[Column],
    uses: Sequence[Expression],
    counts: Array | None,
) -> Family:
    """Lognormal if it is possible and fits better than the normal, or is needed.

    The flexible family cannot learn the shape of a part that is never seen.
    """
    lower, upper = bounds = bounds[:, column.seen]
    exact = np.asarray(np.isnan(bounds).all(axis=0))
    if (column.observed[exact] <= 0).any() or (upper <= 0).any() or (lower < 0).any():
        return Normal()
    if undefined_within(column, uses, 6):
        return Lognormal()
    weights = np.ones(len(exact)) if counts is None else counts[column.seen]
    design = Dense(np.vstack([np.ones(len(exact)), _design(column, complete, weights)]))
    size = len(design.matrix) + 1
    scale = np.abs(column.observed).mean()
    y = (
        np.where(column.observed > 0, column.observed, np.fmin(upper / 2, scale))
        / scale
    )

    def likelihood(family: Family) -> float:
        censored, start = Censored(family), np.zeros(size)
        start[[0, -1]] = family.start(y, None)
        regression = Regression(
            censored,
            censored.within(y, None, bounds / scale),
            [design, Constant(len(y))],
            [slice(0, size - 1), slice(size - 1, size)],
        )
        ridge, space = np.full(size, 1e-3), Space.free(size)
        found = fit_regressions([(regression, weights)], start, space, ridge, 0.01)
        return found.totals.value

    return max(Normal(), Lognormal(), key=likelihood)


def undefined_within(
    column: Column, uses: Sequence[Expression], deviations: float
) -> Expression | None:
    """A factor, such as log(x), that fails this many deviations from the mean."""
    unchanged = dict.fromkeys([*TRANSFORMS, "C", "offset"], lambda x, *_, **__: x)
    for factor in uses:
        if factor.names == (column.name,) and not factor.is_linear:
            spread = deviations * column.observed.std()
            ends = column.observed.mean() + np.array([-spread, spread])
            found = factor.evaluate({column.name: ends}, FUNCTIONS | unchanged)
            if np.isnan(found).any():
                return factor
    return None


def _oddness(residuals: Array, weights: Array | None, rows: float) -> float:
    """Skewness or kurtosis, over the least that matters and is not chance."""
    squares = residuals * residuals
    weighted = squares if weights is None else squares * weights
    variance = weighted.sum() / rows
    skewness = weighted @ residuals / rows / variance**1.5
    kurtosis = weighted @ squares / rows / variance**2 - 3
    return float(
        max(
            abs(skewness) / max(0.3, 2.5 * np.sqrt(6 / rows)),
            abs(kurtosis) / max(0.6, 4 * np.sqrt(24 / rows)),
        )
    )


def _residuals(column: Column, given: Sequence[Column], weights: Array | None) -> Array:
    y = column.observed - np.average(column.observed, weights=weights)
    y /= np.abs(y).max()
    design = _design(column, given, weights)
    weighted = design if weights is None else design * weights
    slopes = np.linalg.lstsq(weighted @ design.T, weighted @ y, rcond=1e-10)[0]
    return np.asarray(y - slopes @ design)


def _design(column: Column, given: Sequence[Column], weights: Array | None) -> Array:
    """Centred main effects in the rows that have `column`; none if rows are few."""
    rows: list[Array] = []
    for other in given:
        x = other.values[column.seen]
        if other.levels is None:
            rows.append(x)
        elif other.has_at_most(30):
            rows += [(x == code) + 0 * x for code in other.distinct]
    if not rows or len(rows) > len(column.observed) / 3:
        return np.empty((0, len(column.observed)))
    design = np.array(rows)
    seen = ~np.isnan(design) * (1.0 if weights is None else weights)
    design -= ((np.nan_to_num(design) * seen).sum(axis=1) / seen.sum(axis=1))[:, None]
    design /= np.fmax.reduce(np.abs(design), axis=1)[:, None]
    return np.nan_to_num(design)
