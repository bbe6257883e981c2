"""A smooth, increasing map between a variable and its normal scores.

It is the fixed part of the flexible family. A value that many rows share (an atom)
keeps a whole interval of scores; a long tail is continued past the last value seen.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtr, ndtri

from missfit.numerics.arrays import Array, Index, Mask
from missfit.numerics.lookup import Polyline

_ATOM_SHARE = 0.05
_LEAST_BETWEEN_KNOTS = 5
_TAIL = np.array([0.75, 1.5, 2.25, 3.0])  # scores past the last value seen
_REFINEMENTS = 4
_LEAST_TO_REFINE = 30  # rows in a piece
_LEAST_MISFIT = 0.03  # in standard deviations
_PIECES = 32  # straight pieces that stand for each cubic one


@dataclass(frozen=True)
class ScoreMap:
    scores: Array  # a table of the map; flat across an atom
    values: Array
    knots: Array  # the scores at which the family has a cut point
    breaks: Array  # the scores between which the map is one smooth piece
    atoms: Array  # includes both ends
    lower: Array  # each atom's interval of scores
    upper: Array

    @property
    def is_discrete(self) -> bool:
        return bool(np.all(self.upper[:-1] == self.lower[1:]))

    @cached_property
    def atom_mass(self) -> Array:
        left = ndtr(self.upper) - ndtr(self.lower)
        right = ndtr(-self.lower) - ndtr(-self.upper)
        return np.asarray(np.where(self.lower > 0, right, left))

    def atoms_among(self, x: Array) -> tuple[Index, Index]:
        """The positions of the values that are atoms, and which atom each is."""
        is_atom = (x <= self.atoms[0]) | (x >= self.atoms[-1])
        for atom in self.atoms[1:-1]:
            is_atom |= x == atom
        where = np.flatnonzero(is_atom)
        return where, self.atoms[:-1].searchsorted(x[where])

    def score(self, x: Array) -> Array:
        """An atom has the mean score of its interval."""
        where, atom = self.atoms_among(x)
        heights = np.exp(-(self.lower**2) / 2) - np.exp(-(self.upper**2) / 2)
        scores = self._to_scores(x)
        scores[where] = (heights / np.sqrt(2 * np.pi) / self.atom_mass)[atom]
        return scores

    def score_and_slope(self, x: Array) -> tuple[Array, Array]:
        """The score, and the log of its derivative, away from the atoms."""
        piece = self._to_scores.piece(x)
        return self._to_scores(x, piece), -self._log_slopes.take(piece)

    def value_and_slope(self, scores: Array) -> tuple[Array, Array]:
        """The inverse of `score_and_slope`."""
        piece = self._to_values.piece(scores)
        return self._to_values(scores, piece), self._log_slopes.take(piece)

    @cached_property
    def _to_values(self) -> Polyline:
        return Polyline(self.scores, self.values, 0, 1)

    @cached_property
    def _to_scores(self) -> Polyline:
        centre = float(np.median(self.values))
        spread = float(np.median(np.abs(self.values - centre))) or 1.0
        return Polyline(self.values, self.scores, centre, spread)

    @cached_property
    def _log_slopes(self) -> Array:
        slopes = self._to_values.slopes
        return np.log(np.where(slopes > 0, slopes, 1))


def score_map(
    observed: Array, counts: Array | None, discrete: bool = False
) -> ScoreMap:
    values, place = np.unique(observed, return_inverse=True)
    tally = np.bincount(place, counts).astype(float)
    rows, below = tally.sum(), np.cumsum(tally)
    edges = ndtri((np.concatenate([[0], below]) + 0.5) / (rows + 1))
    middles = ndtri((below - tally / 2 + 0.5) / (rows + 1))
    low, median, high = np.interp([-1, 0, 1], middles, values)

    few = len(values) <= 10 or (len(values) <= 30 and rows >= 10 * len(values))
    is_atom = tally >= max(0 if few else _ATOM_SHARE * rows, 5)
    # The end nearer the median is a floor or a ceiling, and so is a repeated value.
    reach = np.abs(values[[0, -1]] - median)
    is_atom[[0, -1]] = (reach < reach[::-1] * 2 / 3) | (tally[[0, -1]] > 3)
    # Where the values thin out, the missing ones may lie beyond them.
    closed = is_atom[[0, -1]].all() or len(values) <= 5 or rows < 50
    if discrete or (few and closed):
        edges = np.concatenate([[-np.inf], ndtri(below[:-1] / rows), [np.inf]])
        table = np.repeat(edges[1:-1], 2), np.repeat(values, 2)[1:-1]
        return ScoreMap(*table, edges[1:-1], edges[1:-1], values, edges[:-1], edges[1:])

    cuts = _choose_cuts(edges, below, is_atom)
    points = {
        (edges[j + side], values[j]) for j in np.flatnonzero(is_atom) for side in (0, 1)
    }
    points |= {
        (edges[j], (values[j - 1] + values[j]) / 2)
        for j in cuts
        if not (is_atom[j - 1] or is_atom[j])
    }
    knots = list(edges[cuts])
    for end, sign in ((0, -1), (-1, 1)):
        if not is_atom[end]:
            knots.append(middles[end])
            growth = _tail_growth(sign * middles, sign * (values - median), tally)
            steps = np.concatenate([[0], _TAIL])
            tail = values[end] + (values[end] - median) * np.expm1(growth * steps)
            points |= set(zip(middles[end] + sign * steps, tail, strict=True))
    for _ in range(_REFINEMENTS):
        breaks, heights = np.array(sorted(points)).T
        table = _smooth(breaks, heights, median, (high - low) / 2)
        misfit = (values - np.interp(middles, *table)) * ~is_atom / ((high - low) / 2)
        extra = _worst_fitted(breaks, middles, misfit, tally * ~is_atom)
        if not extra:
            break
        points |= {(middles[j], values[j]) for j in extra}

    atoms = np.unique([table[1][0], *values[is_atom], table[1][-1]])
    lower = table[0][np.searchsorted(table[1], atoms)]
    upper = table[0][np.searchsorted(table[1], atoms, side="right") - 1]
    lower[0], upper[-1] = -np.inf, np.inf
    return ScoreMap(*table, np.sort(knots), np.unique(breaks), atoms, lower, upper)


def _choose_cuts(edges: Array, below: Array, is_atom: Mask) -> list[int]:
    """The edges between values that get a cut point: the atoms', and an even grid."""
    rows = below[-1]
    cuts: list[int] = (np.flatnonzero(is_atom[:-1] | is_atom[1:]) + 1).tolist()
    spacing = 2 * rows ** (-1 / 7)
    for target in sorted(np.arange(-12, 13) * spacing, key=abs):
        j = int(np.abs(edges[1:-1] - target).argmin()) + 1
        others = np.array([0, rows, *below[np.array(cuts, dtype=int) - 1]])
        crowded = np.abs(others - below[j - 1]).min() < _LEAST_BETWEEN_KNOTS
        if not (crowded or np.any(np.abs(edges[cuts] - edges[j]) < spacing / 2)):
            cuts.append(j)
    return sorted(cuts)


def _worst_fitted(
    breaks: Array, scores: Array, misfit: Array, tally: Array
) -> list[int]:
    """A value from each piece in which the map passes well above or below the data.

    That happens beside a hole in the values, as between zero and the smallest doses.
    """
    worst = []
    for own in np.split(np.arange(len(scores)), scores.searchsorted(breaks[1:-1])):
        rows = tally[own].sum()
        if len(own) > 2 and rows >= _LEAST_TO_REFINE:
            mean = tally[own] @ misfit[own] / rows
            size = np.abs(misfit[own]) @ tally[own] / rows
            below = np.cumsum(tally[own]) / rows
            if size > _LEAST_MISFIT and abs(mean) * rows > 0.003 * tally.sum():
                inner = np.abs(misfit[own]) * (below > 0.1) * (below < 0.9)
                worst += [int(own[1 + inner[1:-1].argmax()])]
    return worst


def _tail_growth(scores: Array, distances: Array, tally: Array) -> float:
    """How fast the log distance from the median grows with the score, far out."""
    start = -ndtri(1 / np.sqrt(tally.sum()))
    order = np.argsort(scores)
    base = np.interp(start, scores[order], distances[order])
    outer = scores > start
    if base <= 0 or not outer.any():
        return 0.3
    excess = tally[outer] @ np.log(distances[outer] / base)
    return float(np.clip(excess / (tally[outer] @ (scores[outer] - start)), 0.05, 1.2))


def _smooth(
    scores: Array, values: Array, centre: float, spread: float
) -> tuple[Array, Array]:
    """Tabulate a monotone cubic through the points, on a scale that tames the tails."""
    from scipy.interpolate import PchipInterpolator  # slow to import

    table = [(scores[:1], values[:1])]
    rising = (np.diff(scores) > 0) & (np.diff(values) > 0)
    starts = np.flatnonzero(np.diff(rising, prepend=not rising[0]))
    for start, stop in zip(starts, [*starts[1:], len(rising)], strict=True):
        s, x = scores[start : stop + 1], values[start : stop + 1]
        if rising[start]:
            curve = PchipInterpolator(s, np.arcsinh((x - centre) / spread))
            places = np.arange((len(s) - 1) * _PIECES + 1) / _PIECES
            s = np.interp(places, np.arange(len(s)), s)
            exact, x = x, centre + spread * np.sinh(curve(s))
            x[::_PIECES] = exact
        table.append((s[1:], x[1:]))
    scores, values = (np.concatenate(parts) for parts in zip(*table, strict=True))
    return scores, values
