"""Weighted rows that branch at each equation in turn, into the values it may give."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator, Sequence
from typing import cast

import numpy as np
from scipy.special import ndtr

from missfit.analysis.drawing import Drawing
from missfit.analysis.drawn_gaps import DrawnGaps
from missfit.analysis.planning.strata import Stratum
from missfit.analysis.planning.truth import Truth
from missfit.families.counts import Count
from missfit.likelihood import Completions
from missfit.likelihood.factored.axes import span_within
from missfit.likelihood.factored.factors import Cases
from missfit.likelihood.factored.forward import error_limits
from missfit.model.bound import BoundEquation
from missfit.model.derived import Indicator
from missfit.model.terms import evaluate
from missfit.numerics.arrays import Array, Index, Mask
from missfit.numerics.quantiles import Quantiles
from missfit.numerics.rules import confine, standard_rule

_NEGLIGIBLE = 1e-17  # of the weight of a row of the design
_IMPOSSIBLE = 2e-3  # the most weight that may lie where a term is undefined
_FAR = 7.5  # the normal score past which no count is listed


class TooLarge(Exception):
    """A product rule would not fit in its budget."""


class Walk:
    """`scores` is the rung of a Gauss rule, or normal scores (any, rows) to use up."""

    def __init__(
        self,
        truth: Truth,
        stratum: Stratum,
        rows: Index,
        weights: Array,
        scores: int | Array,
        most: float = np.inf,
    ) -> None:
        self._truth, self._bound, self._stratum = truth, truth.bound, stratum
        self.values = stratum.start(truth, rows)
        self.rows, self._weights, self._most = rows, weights, most
        self._scores = scores if isinstance(scores, int) else iter(scores)
        self._chances: Array = np.ones(len(rows))
        self._point: Index = np.arange(len(rows))
        self._hazards: list[BoundEquation] = []
        self._members = [e.response for e in truth.bound.correlated]
        self._errors: dict[int, Array] = {}  # of the members so far, by their number

    def through(
        self,
        steps: Sequence[BoundEquation],
        listed: Collection[int],
        thin: bool = False,
    ) -> None:
        """The responses in `listed` take every value, and the others are integrated.

        With `thin`, a row that has one gap keeps only one outcome of each later hazard,
        so that complete rows are exact, and yet the rows do not double at each.
        """
        members = [e for e in steps if e.response in self._members]
        for e in steps:
            self._mark_gaps(e)
            self._drop_undefined(e)
            if e.response not in listed:
                self._integrate(e)
            elif e.response in self._members:
                self._list_correlated(e, e is members[-1])
            else:
                self._list(e, thin and bool(e.source.gap))
            self._hazards += [e] if e.source.gap else []

    def finished(self, gaps_only: bool) -> Completions:
        """With the gaps made. A missingness equation's response is blank off risk."""
        truth, bound, stratum = self._truth, self._bound, self._stratum
        self._chances *= stratum.chance(truth, self.values, self.rows)
        self._weigh(np.ones(len(self.rows)))
        values, gaps = self.values, self._gaps()
        for name, k in bound.position.items():
            if isinstance(name, Indicator) and gaps.decides(name):
                values[k] = gaps.indicator(name)
        for k in (bound.position[name] for name in truth.variables if gaps_only):
            values[k] = bound.fillers[k]
        for k, ends in truth.limits.items():
            within = (values[k] >= ends[0]) & (values[k] <= ends[1])
            values[k, within] = np.nan
            for place, end in zip(bound.equation_of[k].bounds, ends, strict=True):
                values[place, within] = end if np.isfinite(end) else np.nan
        for name, rows in gaps.lacking(truth.variables).items():
            values[bound.position[name], rows] = np.nan
        values[[*bound.latent, *(bound.position[n] for n in stratum.form.hidden)]] = (
            np.nan
        )
        for e in (e for e in bound.equations if e.parts):
            values[e.response] = np.fmax.reduce(values[e.outcomes])
        for e in self._hazards:
            first = e.formulas[0].gap
            assert first is not None
            values[e.response, ~gaps.at_risk(first)] = np.nan
        return Completions(values, self._weights * self._chances)

    def _integrate(self, e: BoundEquation) -> None:
        if e.response in self._truth.limits and isinstance(self._scores, int):
            scores = self._scores_by_stretch(e)
        else:
            scores = self._next_scores()
        self.values[e.shown] = self._at(e, scores)
        if e.response in self._members:
            self._errors[self._members.index(e.response)] = self._error(e, scores)

    def _at(self, e: BoundEquation, scores: Array) -> Array:
        if e.response in self._members:
            return self._drawn(e, iter(()), {e.variable: self._error(e, scores)})
        # Only Sobol points serve a family that needs more than one score.
        later = (self._next_scores() for _ in itertools.count())
        return self._drawn(e, itertools.chain([scores], later), {})

    def _error(self, e: BoundEquation, scores: Array) -> Array:
        mean, deviation = self._error_given_earlier(e)
        return mean + deviation * scores

    def _scores_by_stretch(self, e: BoundEquation) -> Array:
        """A rule on each side of every limit, so that none straddles the jump."""
        edges = [np.full(len(self.rows), -np.inf)]
        for limit in filter(np.isfinite, self._truth.limits[e.response]):
            scores: Array = np.zeros(len(self.rows))
            for step in _FAR / 2.0 ** np.arange(1, 40):
                scores += np.where(self._at(e, scores) < limit, step, -step)
            edges.append(scores)
        pairs = np.array([edges, [*edges[1:], -edges[0]]]).swapaxes(1, 2).reshape(2, -1)
        self._branch(np.full(len(self.rows), len(edges)))
        self._point = np.arange(len(self.rows))  # a Gauss rule has no other use for it
        scores = self._next_scores()
        within, mass = _confined(scores, pairs[:, self._point])
        return within[self._weigh(mass)]

    def _drop_undefined(self, e: BoundEquation) -> None:
        """A fit allows log(x) of a normal x whose far tail is negative."""
        own = [self._bound.features.items[k] for slot in e.features for k in slot]
        if curved := [feature for feature in own if feature.curved]:
            found = evaluate(curved, self._bound.named(self.values), len(self.rows))
            defined, weights = (
                np.isfinite(found).all(axis=0),
                self._weights * self._chances,
            )
            if weights @ ~defined < _IMPOSSIBLE * weights.sum():
                self._weigh(np.where(defined, 1.0, 0.0))

    def _list(self, e: BoundEquation, thin: bool) -> None:
        log_strides = self._branch_by_value(e)
        cases = Cases.whole(self._bound, self.values)
        known = None if e.known is None else cases.of(e.known)
        regression = e.regression(cases.features, cases.of(e.response), known)
        found = regression.derivatives(self._truth.theta, 0)
        chances = np.exp(np.ravel(found.value) + log_strides)
        if thin:
            lacking = self._gaps().lacking(self._truth.variables).values()
            incomplete = np.logical_or.reduce([np.zeros(len(chances), bool), *lacking])
            below = chances.reshape(-1, len(support(e))).cumsum(axis=1).ravel()
            uniforms = ndtr(self._next_scores())
            drawn = (below - chances <= uniforms) & (uniforms < below)
            chances = np.where(incomplete, drawn, chances)
        self._weigh(chances)

    def _list_correlated(self, e: BoundEquation, last: bool) -> None:
        """Each category, then the error within it: a smooth integrand (Genz 1992)."""
        self._branch_by_value(e)
        scores = np.zeros(len(self.rows)) if last else self._next_scores()
        mean, deviation = self._error_given_earlier(e)
        limits = error_limits(
            e, self._truth.theta, Cases.whole(self._bound, self.values)
        )
        within, mass = _confined(scores, (limits - mean) / deviation)
        self._errors[self._members.index(e.response)] = mean + deviation * within
        self._weigh(mass)

    def _error_given_earlier(self, e: BoundEquation) -> tuple[Array, Array]:
        """Its mean and deviation in each row."""
        bound, size = self._bound, len(self.rows)
        assert bound.correlations is not None
        order = [*self._errors, self._members.index(e.response)]
        matrices = bound.correlations.matrices(self._truth.theta)
        precision = np.linalg.inv(matrices[:, order][:, :, order])[:, -1]
        if bound.cells and len(matrices) > 1:
            precision = precision[
                bound.cells.of(Cases.whole(bound, self.values).features)
            ]
        *slopes, own = precision.T
        pairs = zip(slopes, self._errors.values(), strict=True)
        return sum((-b / own * x for b, x in pairs), np.zeros(size)), own**-0.5

    def _branch_by_value(self, e: BoundEquation) -> Array:
        """Returns the log of the number of counts that each value stands for."""
        log_strides: Array = np.zeros(1)
        if is_count(e):
            far = (itertools.repeat(np.full(len(self.rows), s)) for s in (-_FAR, _FAR))
            ends = np.nan_to_num([self._drawn(e, scores, {}) for scores in far])
            if isinstance(e.family, Count):
                values, log_strides = e.family.strided(ends[1] / 5, 0)
            else:
                values = np.arange(ends.max() + 1)
            first, stop = span_within(values, ends)
        else:
            values = support(e)
            first, stop = np.outer([0, len(values)], np.ones(len(self.rows), np.intp))
        place = self._branch(stop - first) + np.repeat(first, stop - first)
        self.values[e.response] = values[place]
        return np.asarray(np.broadcast_to(log_strides, values.shape)[place])

    def _next_scores(self) -> Array:
        if not isinstance(self._scores, int):
            own: Array = next(self._scores)
            return own[self._point]
        (scores,), logs = standard_rule(1, self._scores)
        weights = np.exp(logs - scores**2 / 2)
        weights /= weights.sum()
        useful = np.flatnonzero(weights > _NEGLIGIBLE)
        place = useful[self._branch(np.full(len(self.rows), len(useful)))]
        return np.asarray(scores[place[self._weigh(weights[place])]])

    def _drawn(
        self, e: BoundEquation, scores: Iterator[Array], errors: dict[str, Array]
    ) -> Array:
        rng = cast(np.random.Generator, Quantiles(scores))
        drawing = Drawing.of_fit(self._bound, self._truth.params, len(self.rows), rng)
        drawing.errors = errors
        return drawing.draw(e.source, e.family, e.slots, self._bound.named(self.values))

    def _branch(self, copies: Index) -> Index:
        """Repeat each row, and number its copies from 0."""
        if copies.sum() > self._most:
            raise TooLarge
        self._take(np.repeat(np.arange(len(copies)), copies))
        starts: Index = np.repeat(copies.cumsum() - copies, copies)
        return np.asarray(np.arange(len(starts)) - starts)

    def _weigh(self, chances: Array) -> Mask:
        """Returns the rows that stay."""
        self._chances *= chances
        keep = self._chances > _NEGLIGIBLE
        if not keep.all():
            self._take(np.flatnonzero(keep))
        return keep

    def _take(self, which: Index) -> None:
        self.values = self.values.take(which, axis=1)
        self._errors = {k: own[which] for k, own in self._errors.items()}
        self.rows, self._point = self.rows[which], self._point[which]
        self._weights, self._chances = self._weights[which], self._chances[which]

    def _gaps(self) -> DrawnGaps:
        gaps = DrawnGaps(self._truth.specified, len(self.rows))
        for e in self._hazards:
            gaps.record(e.source, self.values[e.response])
        return gaps

    def _mark_gaps(self, e: BoundEquation) -> None:
        for name in (n for n in e.source.term_names if isinstance(n, Indicator)):
            if (gaps := self._gaps()).decides(name):
                self.values[self._bound.position[name]] = gaps.indicator(name)


def _confined(scores: Array, limits: Array) -> tuple[Array, Array]:
    """The same quantiles of a normal within `limits` (2, N), and its mass there."""
    within, log_slope = confine(scores, limits)
    return within, np.exp(log_slope - (within**2 - scores**2) / 2)


def is_count(e: BoundEquation) -> bool:
    return isinstance(e.family, Count) or (e.family.categorical and e.known is not None)


def is_category(e: BoundEquation) -> bool:
    return not is_count(e) and e.family.support(np.empty(0), None) is not None


def support(e: BoundEquation) -> Array:
    found = e.family.support(np.empty(0), None)
    assert found is not None
    return found[0]
