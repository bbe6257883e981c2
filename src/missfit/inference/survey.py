"""Stratified cluster sampling: the variance of a total, and resamples."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from missfit.display.text import listed
from missfit.errors import DataError
from missfit.numerics.arrays import Array, Index

if TYPE_CHECKING:
    from missfit.inference.weighting import Weighting


@dataclass(frozen=True)
class SurveyDesign:
    """Integer codes for the `rows` of the table that are in the design.

    `strata` indexes its labels. Clusters are nested: one code in two strata means two
    clusters. With no `cluster` each row is its own, and with no `strata` there is one.
    """

    cluster: Index | None
    strata: Index | None
    strata_labels: Sequence[str]
    strata_name: str
    rows: Index  # increasing
    weighting: Weighting | None = None  # if the weights were estimated
    corrected: bool = True  # whether to multiply by n / (n - 1)

    def check(self) -> None:
        """Refuse a design whose variance cannot be estimated."""
        unit = "row" if self.cluster is None else "cluster"
        sizes = np.bincount(self._clusters[1])
        if sizes.sum() < 2 and self.strata is None:
            raise DataError(
                f"The data hold a single {unit}, so the variation between {unit}s "
                "cannot be estimated. Use a finer cluster= column, or leave it out."
            )
        codes = np.flatnonzero(sizes == 1).tolist()
        lonely = [self.strata_labels[code] for code in codes]
        if lonely:
            noun = "stratum" if len(lonely) == 1 else "each of the strata"
            raise DataError(
                f"There is a single {unit} in {noun} {listed(lonely, 5)} of "
                f"{self.strata_name!r}, so the variation within it cannot be "
                "estimated. Merge it with a similar stratum; to analyse part of a "
                "survey, pass the whole table and use subset=."
            )

    def variance_of_total(self, parts: Iterable[tuple[Array, Index]]) -> Array:
        r"""The with-replacement linearisation variance, shape (P, P).

        With cluster totals $t_{hi}$ it is
        $\sum_h \frac{n_h}{n_h - 1} \sum_i (t_{hi} - \bar t_h)(t_{hi} - \bar t_h)^\top$.

        Each of `parts` is weighted contributions, shape (P, n), and their positions in
        the table. Rows in no part count as zero, but their clusters stay in the design,
        as domain estimation requires.
        """
        self.check()
        cluster, stratum = self._clusters
        sizes = np.maximum(np.bincount(stratum), 2)
        factors = np.sqrt(sizes / (sizes - self.corrected))
        if self.weighting is not None:
            effects = self.weighting.effects(_laid_out(parts, self.weighting.weights))
            parts = [(effects[:, self.rows], self.rows)]
        parts = ((values, self.rows.searchsorted(rows)) for values, rows in parts)
        if self.cluster is not None:
            totals = sum(
                group_sums(c, cluster[rows], len(stratum)) for c, rows in parts
            )
            parts = [(np.asarray(totals), np.arange(len(stratum)))]
        products = by_stratum = np.zeros(())
        for values, units in parts:
            scaled = values * factors[stratum[units]]
            products = products + scaled @ scaled.T
            by_stratum = by_stratum + group_sums(scaled, stratum[units], len(sizes))
        return np.asarray(products - (by_stratum / sizes) @ by_stratum.T)

    def degrees_of_freedom(self, rows: Index) -> int:
        """Clusters minus strata, among those that hold any of `rows`."""
        cluster, stratum = self._clusters
        present = np.unique(cluster[self.rows.searchsorted(rows)])
        return len(present) - len(np.unique(stratum[present]))

    def freedom_for_errors(self, rows: Index) -> int:
        """`degrees_of_freedom`, which must be some."""
        if (count := self.degrees_of_freedom(rows)) < 1:
            raise DataError(
                "The rows used lie in one cluster of each stratum, so the variation "
                "between clusters cannot be estimated. Widen the subset, or use finer "
                "clusters."
            )
        return count

    def resample(self, rng: np.random.Generator) -> Index:
        """Clusters drawn with replacement, as many from each stratum as it has.

        Independent draws give (n - 1) / n of the variance: half, with two clusters. So
        with chance n / 2(n - 1) the last draw repeats the first, which restores it.
        """
        stratum = self._clusters[1]
        order = np.argsort(stratum, kind="stable")
        sizes = np.unique(stratum, return_counts=True)[1]
        starts = np.cumsum(sizes) - sizes
        drawn = np.repeat(starts, sizes) + rng.integers(np.repeat(sizes, sizes))
        repeats = rng.random(len(sizes)) < sizes / (2 * (sizes - 1))
        drawn[(starts + sizes - 1)[repeats]] = drawn[starts[repeats]]
        return np.asarray(order[drawn])

    def resampled_counts(self, rng: np.random.Generator) -> Index:
        """How often a resample holds each of `rows`."""
        cluster, stratum = self._clusters
        return np.bincount(self.resample(rng), minlength=len(stratum))[cluster]

    def resampled_rows(self, rng: np.random.Generator) -> tuple[Index, Index]:
        """A resample's positions in the table, and the draw that brought each."""
        drawn, (members, starts) = self.resample(rng), self._members
        sizes = np.diff(starts)[drawn]
        draw = np.repeat(np.arange(len(drawn)), sizes)
        shifts = starts[drawn] - (np.cumsum(sizes) - sizes)
        return members[np.arange(len(draw)) + shifts[draw]], draw

    @cached_property
    def _members(self) -> tuple[Index, Index]:
        """The rows, cluster by cluster, and where each cluster starts among them."""
        cluster = self._clusters[0]
        starts = np.append(0, np.cumsum(np.bincount(cluster)))
        return self.rows[np.argsort(cluster, kind="stable")], starts

    @cached_property
    def _clusters(self) -> tuple[Index, Index]:
        """Each row's cluster, numbered across strata, and each cluster's stratum."""
        count = len(self.rows)
        strata = np.zeros(count, np.int64) if self.strata is None else self.strata
        if self.cluster is None:
            return np.arange(count), strata
        codes, compact = np.unique(self.cluster, return_inverse=True)
        pairs = strata.astype(np.int64) * len(codes) + compact
        distinct, cluster = np.unique(pairs, return_inverse=True)
        return cluster, distinct // len(codes)


def variance_of_sum(
    parts: Iterable[tuple[Array, Index]],
    weights: Array,
    rows: Index,
    design: SurveyDesign | None,
) -> Array:
    """Of weighted influences (Q, n), each with its positions in `weights` and `rows`.

    With no design, the weights count independent cases.
    """
    if design is None:
        scaled = (u * np.sqrt(weights[own]) for u, own in parts)
        return np.asarray(sum(u @ u.T for u in scaled))
    return design.variance_of_total((u * weights[own], rows[own]) for u, own in parts)


def _laid_out(parts: Iterable[tuple[Array, Index]], like: Array) -> Array:
    whole = np.empty(0)
    for values, rows in parts:
        whole = whole if whole.size else np.zeros((len(values), len(like)))
        whole[:, rows] = values
    return whole


def group_sums(values: Array, groups: Index, count: int) -> Array:
    """From (Q, N) to (Q, count)."""
    return np.array([np.bincount(groups, row, count) for row in values])
