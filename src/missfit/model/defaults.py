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
from missfit.model.expression import FUNCTIONS, Expression
from missfit.model.transforms import TRANSFORMS
from missfit.numerics.arrays import Array

_LEAST_FOR_SHAPE = 30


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

    The shape must be odd both given the `complete` predictors and given all the
    `others`: selection on the outcome can distort the first, and a curved outcome
    model the second, even when the variable is normal.
    """
    weights = None if counts is None else counts[column.seen]
    rows = len(column.observed) if weights is None else weights.sum()
    if column.has_at_most(10) and rows >= 3 * len(column.distinct):
        return Flexible()
    if undefined_within(column, uses, 6):
        small = rows < _LEAST_FOR_SHAPE and column.observed.min() > 0
        return Lognormal() if small else Flexible()
    odd = rows >= _LEAST_FOR_SHAPE and all(
        _is_odd(_residuals(column, given, weights), weights, rows)
        for given in (complete, others)
    )
    return Flexible() if odd else Normal()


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


def _is_odd(residuals: Array, weights: Array | None, rows: float) -> bool:
    squares = residuals * residuals
    weighted = squares if weights is None else squares * weights
    variance = weighted.sum() / rows
    skewness = weighted @ residuals / rows / variance**1.5
    kurtosis = weighted @ squares / rows / variance**2 - 3
    # Each threshold is the least that matters, or else what chance could give.
    return bool(
        abs(skewness) > max(0.3, 2.5 * np.sqrt(6 / rows))
        or abs(kurtosis) > max(0.6, 4 * np.sqrt(24 / rows))
    )


def _residuals(column: Column, given: Sequence[Column], weights: Array | None) -> Array:
    y = column.observed - np.average(column.observed, weights=weights)
    y /= np.abs(y).max()
    rows: list[Array] = []
    for other in given:
        x = other.values[column.seen]
        if other.levels is None:
            rows.append(x)
        elif other.has_at_most(30):
            rows += [(x == code) + 0 * x for code in other.distinct]
    if not rows or len(rows) > len(y) / 3:
        return y
    design = np.array(rows)
    seen = ~np.isnan(design) * (1.0 if weights is None else weights)
    design -= ((np.nan_to_num(design) * seen).sum(axis=1) / seen.sum(axis=1))[:, None]
    design = np.nan_to_num(design / np.fmax.reduce(np.abs(design), axis=1)[:, None])
    weighted = design if weights is None else design * weights
    slopes = np.linalg.lstsq(weighted @ design.T, weighted @ y, rcond=1e-10)[0]
    return np.asarray(y - slopes @ design)
