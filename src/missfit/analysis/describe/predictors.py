"""What goes with each variable's gaps: every other variable, one at a time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import gammaincc, ndtr

from missfit.analysis.describe.gaps import Gaps
from missfit.analysis.describe.variables import Variable
from missfit.numerics.arrays import Array, Index, Mask

LEVEL = 0.05
_FEW_VALUES = 12
# Of a number's rank, and of its distance from the middle: below, then above.
_SIDES = np.array([["low", "middling"], ["high", "extreme"]], dtype=object)


def gap_predictors(gaps: Gaps) -> pd.DataFrame:
    """A row for each incomplete variable and each predictor, the surest first."""
    targets = np.flatnonzero((gaps.n_missing > 0) & (gaps.n_observed > 0))
    weights = gaps.counts.astype(float)
    partial = np.flatnonzero(gaps.n_not_applicable[targets])
    rows = _Rows(
        _weighted(list(gaps.hidden[targets]), weights),
        _weighted([gaps.inapplicable(k) for k in targets[partial].tolist()], weights),
        partial,
        weights,
    )
    places = [k for k, v in enumerate(gaps.variables) if v.is_measured and len(targets)]
    found = np.empty((2, len(places), len(targets)))
    where = np.empty(found.shape[1:], dtype=object)
    lacking = gaps.pairs.only_first[places][:, targets]
    cases = gaps.pairs.both[places][:, targets] + lacking
    for k, place in enumerate(places):
        found[:, k], where[k] = _association(
            gaps.variables[place], rows, cases[k, :, None], lacking[k, :, None]
        )
    predictor, target = np.nonzero(~np.isnan(found[0]))
    strength, p = found[:, predictor, target]
    # Large tables give p = 0 many times over, and rounding must not break ties.
    order = np.lexsort([-strength.round(9), p.astype(np.float32), target])
    p = np.minimum(p, 1)
    table = {
        "column": gaps.labels[targets[target]],
        "predictor": gaps.labels[np.array(places, dtype=np.intp)[predictor]],
        "missing_when": where[predictor, target],
        "strength": strength,
        "n": cases[predictor, target],
        "p_value": p,
        "p_adjusted": holm(p),
    }
    return pd.DataFrame({name: own[order] for name, own in table.items()})


def holm(p: Array) -> Array:
    """P-values that hold the chance of any false finding, however they depend."""
    order, adjusted = np.argsort(p), np.empty_like(p)
    adjusted[order] = np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1))
    return np.minimum(adjusted, 1)


def _weighted(masks: Sequence[Mask], weights: Array) -> Any:
    rows = [np.flatnonzero(mask) for mask in masks]
    places = np.concatenate([np.empty(0, np.intp), *rows])
    starts = np.cumsum([0, *map(len, rows)])
    return sparse.csr_array(
        (weights[places], places, starts), shape=(len(masks), len(weights))
    )


@dataclass(frozen=True)
class _Rows:
    """Sparse weights, (targets, rows), that sum a feature over each target's gaps."""

    hidden: Any
    inapplicable: Any  # only for the targets listed in `partial`
    partial: Index
    weights: Array

    def where_applies(self, feature: Array) -> Array:
        """The sums of `feature` over the rows that each target has."""
        sums = np.full(self.hidden.shape[0], self.weights @ feature)
        sums[self.partial] -= self.inapplicable @ feature
        return sums

    def by_level(self, codes: Any, size: int) -> tuple[Array, Any]:
        """Each target's gaps and its cases, by the `codes` below `size` of the rows."""

        def counted(rows: Any) -> Any:  # entries in one place are added
            entries = rows.data, codes.take(rows.indices), rows.indptr
            return sparse.csr_array(entries, (rows.shape[0], size)).toarray()

        in_gaps = counted(self.hidden)
        cases = np.tile(np.bincount(codes, self.weights, size), (len(in_gaps), 1))
        cases[self.partial] -= counted(self.inapplicable)
        return in_gaps, cases


class _Sums(NamedTuple):
    in_gaps: Array  # of each feature over each target's gaps, (targets, features)
    powers: Array  # of its first three powers where the target applies
    sides: Any  # words for a negative and a positive correlation, (2, features)
    are_levels: bool


def _association(
    variable: Variable, rows: _Rows, n: Index, gaps: Index
) -> tuple[Array, Any]:
    """By target: the strength and p-value, and the direction in words.

    Of the `n` cases with the variable, `gaps` lack the target; both are (targets, 1).
    A p-value may exceed 1, so that it still sorts.
    """
    if variable.kind in ("binary", "nominal"):
        return _best_feature(_level_sums(variable, rows), n, gaps)
    by_rank, side = _best_feature(_rank_sums(variable, rows), n, gaps)
    if not variable.column.has_at_most(_FEW_VALUES):
        return by_rank, side
    # One month or grade may stand out, with no trend.
    by_level, level = _best_feature(_level_sums(variable, rows), n, gaps)
    better = by_level[1] < by_rank[1] * (1 - 1e-6)
    better |= (by_level[1] == 0) & (by_level[0] > by_rank[0] + 1e-9)
    return np.where(better, by_level, by_rank) * [[1], [2]], np.where(
        better, level, side
    )


def _best_feature(sums: _Sums, n: Index, gaps: Index) -> tuple[Array, Any]:
    """The one most surely correlated with the gaps, allowing for the number tried."""
    in_gaps, powers, sides, are_levels = sums
    share, (mean, square, cube) = gaps / n, powers / n
    variance, spread = square - mean**2, np.sqrt(share * (1 - share))
    varies = (variance > 1e-9 * square) & (square > 1e-13) & (spread > 0)
    sd = np.sqrt(np.where(varies, variance, np.nan))
    r = np.clip((in_gaps / n - share * mean) / (sd * spread), -1, 1)
    skew = (cube - 3 * mean * variance - mean**3) / sd**3 * (1 - 2 * share) / spread
    skew *= np.sqrt(n - 1) * (1 - 2 / n) / n
    p = np.where(varies, _two_sided(r * np.sqrt(n - 1), skew), np.inf)
    # Of two levels, each mirrors the other: name the one with more gaps.
    tried = varies.sum(axis=1)
    if are_levels:
        p[(tried == 2)[:, None] & (r < 0)] = np.inf
        tried -= tried == 2
    best = np.arange(len(p)), np.lexsort([-np.abs(r), p]).T[0]
    strength = np.abs(r[best])
    if are_levels:  # Cramér's V, which for two levels is the size of the correlation
        strength = np.sqrt(np.minimum(np.nansum(r**2 * (1 - mean), axis=1), 1))
    strength[tried == 0] = np.nan
    found = np.array([strength, p[best] * tried])
    return found, sides[(r[best] > 0).astype(np.intp), best[1]]


def _level_sums(variable: Variable, rows: _Rows) -> _Sums:
    """The features are the levels' indicators, and so are their powers."""
    column = variable.column
    labels = [column.label(value) for value in column.distinct]
    # A gap sorts last. Small integers stay in the cache while each target reads them.
    codes = column.distinct.searchsorted(column.values)
    codes = codes.astype(np.min_scalar_type(len(labels)))
    in_gaps, cases = rows.by_level(codes, len(labels) + 1)
    return _Sums(
        in_gaps[:, :-1],
        np.array([cases[:, :-1]] * 3),
        np.array([[f"not {label}" for label in labels], labels], dtype=object),
        are_levels=True,
    )


def _rank_sums(variable: Variable, rows: _Rows) -> _Sums:
    """The features are the centred rank and its size, which finds gaps in the tails."""
    rank = _centred_ranks(variable, rows.weights)
    features, square = (rank, np.abs(rank)), rank * rank
    powers = [
        np.column_stack([rows.where_applies(x) for x in own])
        for own in (features, (square, square), (x * square for x in features))
    ]
    in_gaps = np.column_stack([rows.hidden @ x for x in features])
    return _Sums(in_gaps, np.array(powers), _SIDES, are_levels=False)


def _centred_ranks(variable: Variable, weights: Array) -> Array:
    """Mid-ranks among the cases seen, from -1/2 to 1/2, and 0 in the gaps."""
    rows = np.flatnonzero(variable.seen)
    values = variable.column.values.take(rows)
    rows = rows.take(np.argsort(values))
    values.sort()  # quicker than a second pass in that order
    below = np.arange(len(rows) + 1.0)
    if weights.max() > 1:
        np.cumsum(weights.take(rows), out=below[1:])
    steps = values[1:] != values[:-1]
    edges = np.flatnonzero(np.r_[True, steps, True]) if not steps.all() else None
    if edges is not None:
        below = below[edges]
    middles = (below[:-1] + below[1:] - below[-1]) / (2 * below[-1])
    ranks = np.zeros(len(weights))
    ranks[rows] = middles if edges is None else np.repeat(middles, np.diff(edges))
    return ranks


def _two_sided(z: Array, skew: Array) -> Array:
    r"""Twice the tail of a standardised sum with this skewness $\gamma$.

    A few gaps in a rare level give a huge $z$ by chance. So the long tail is that of
    the gamma distribution with the same three moments, of shape $4 / \gamma^2$. The
    short tail is the normal's, which overstates it.
    """
    tail = ndtr(-np.abs(z))
    long = (z * skew > 0) & (np.abs(skew) > 1e-3)
    shape = 4 / skew[long] ** 2
    tail[long] = np.maximum(
        tail[long], gammaincc(shape, shape + np.abs(z[long]) * np.sqrt(shape))
    )
    return np.asarray(2 * tail)
