"""All that a planned study could show, as weighted rows: a quadrature rule for it."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np
from scipy.special import ndtri

from missfit.analysis.drawing import Drawing
from missfit.analysis.drawn_gaps import DrawnGaps
from missfit.analysis.planning.forms import Form
from missfit.analysis.planning.truth import Truth
from missfit.errors import ModelError
from missfit.families import Beta, Flexible
from missfit.families.counts import Count
from missfit.likelihood import Completions
from missfit.likelihood.factored.axes import span_within
from missfit.likelihood.factored.factors import Cases
from missfit.model.bound import BoundEquation
from missfit.model.derived import Indicator, sources
from missfit.numerics.arrays import Array, Index, Mask
from missfit.numerics.quantiles import Quantiles
from missfit.numerics.rules import sobol_uniforms, standard_rule

_NEGLIGIBLE = 1e-17  # of the weight of a row of the design
_FAR = 7.5  # the normal score past which no count is listed
_MOST_LISTED = 16  # combinations of categories beside each Sobol point
_ELEMENTS = 40_000_000  # in the values of one product rule


class TooLarge(Exception):
    """A product rule would not fit in its budget."""


@dataclass(frozen=True)
class Stratum:
    """A form, and the rows of the design among which it falls."""

    form: Form
    values: Array  # (variables, all the design's rows), NaN unless given
    rows: Index
    weights: Array
    beside: Mapping[str, Array]  # the design's other columns that the chance uses

    def chance(self, truth: Truth, values: Array, rows: Index) -> Array:
        """Of this form, given `values` for these rows of the design."""
        if (chance := self.form.chance) is None:
            return np.ones(len(rows))
        bound = truth.bound
        named = {
            c.name: c.decode(row)
            for c, row in zip(bound.columns, values, strict=True)
            if c.name in chance.names
        }
        found = chance.evaluate({n: x[rows] for n, x in self.beside.items()} | named)
        if np.asarray(found).dtype.kind != "f" or not np.all(
            (found >= 0) & (found <= 1)
        ):
            raise ModelError(
                f"The fraction {chance.text!r} must be from 0 to 1 for every row that "
                "could occur. Wrap it in expit(), or in minimum() and maximum()."
            )
        return np.broadcast_to(1 - found if self.form.rest else found, len(rows))

    def start(self, truth: Truth, rows: Index) -> Array:
        """What is known of these rows before anything is drawn."""
        values, hidden = self.values[:, rows], set(map(sources, self.form.hidden))
        for name, k in truth.bound.position.items():
            if isinstance(name, Indicator):
                values[k] = (sources(name.gap.variable) in hidden) != name.gap.observed
        return values


class Population:
    """With `mechanism`, the model's missingness equations make the gaps."""

    def __init__(
        self, truth: Truth, strata: Sequence[Stratum], mechanism: bool
    ) -> None:
        self.truth, self.strata, bound = truth, strata, truth.bound
        self.hazards = [e for e in bound.equations if e.source.gap and mechanism]
        chances = [s.form.chance for s in strata if s.form.chance]
        names = [n for chance in chances for n in chance.names if n in bound.position]
        names += [n for e in self.hazards for n in e.source.term_names]
        self._deciding = {bound.position[n] for n in names} & set(bound.modelled_by)
        self._deciding |= set(truth.limits)
        if any(e.source.gap for e in bound.correlated) and mechanism:
            self._deciding |= {e.response for e in bound.correlated}
        data = [e for e in bound.equations if not (e.source.gap or _is_discrete(e))]
        smooth = {e.variable for e in data}
        self.is_smooth = not (
            bound.correlations
            or any(map(_is_mixed, data))
            or any(
                not x.is_smooth and not smooth.isdisjoint(x.names)
                for x in (*chances, *(factor.expression for factor in bound.factors))
            )
        )

    @property
    def by_design(self) -> bool:
        """Whether the gaps depend on nothing but the complete predictors."""
        return not self._deciding

    def is_discrete(self, gaps_only: bool) -> bool:
        """Whether every product rule is the same, and exact."""
        steps = (e for s in self.strata for e in self._steps(s, gaps_only))
        return all(map(_is_discrete, steps))

    def product(self, rung: int, most: int, gaps_only: bool) -> Iterator[Completions]:
        """Every discrete value, and a Gauss rule for each continuous one.

        Past `most` rows it raises `TooLarge`. With `gaps_only`, values that are seen
        are only marked as such.
        """
        for stratum in self.strata:
            walk = _Walk(self, stratum, stratum.rows, stratum.weights)
            walk.most = min(most, _ELEMENTS // len(walk.values))
            for e in self._steps(stratum, gaps_only):
                walk.list_values(e) if _is_discrete(e) else walk.lay_nodes(e, rung)
            most -= 0 if gaps_only and not self.hazards else len(walk.rows)
            yield walk.finished(gaps_only)

    def scattered(self, size: int, gaps_only: bool) -> Iterator[Completions]:
        """About `size` rows, from Sobol points. A rare form gets more than its due."""
        roots = np.sqrt([stratum.weights.sum() for stratum in self.strata])
        for turn, stratum in enumerate(self.strata):
            steps = self._steps(stratum, gaps_only)
            listed, copies = self._worth_listing(steps)
            wanted = size * roots[turn] / roots.sum() / copies
            power = max(int(np.ceil(np.log2(wanted))), 7)
            needs = 1 + len(self.truth.bound.correlated)
            needs += sum(2 + 2 * len(e.parts) for e in steps)
            key = np.array([np.sqrt(2 + turn) + np.sqrt(3 + power)])
            first, *others = sobol_uniforms(needs, power, key)[:, :, 0]
            rows, weights = _spread(stratum, first)
            walk = _Walk(self, stratum, rows, weights)
            walk.scores = list(ndtri(others))
            for e in steps:
                walk.list_values(e) if e.response in listed else walk.draw(e)
            yield walk.finished(gaps_only)

    def _steps(self, stratum: Stratum, gaps_only: bool) -> list[BoundEquation]:
        """The equations that bear on what the form shows, in causal order."""
        truth, bound = self.truth, self.truth.bound
        shown = [] if gaps_only else set(truth.variables) - stratum.form.hidden
        wanted = {*self._deciding, *(bound.position[name] for name in shown)}
        wanted |= {e.response for e in self.hazards}
        steps = []
        for e in (bound.equations[k] for k in reversed(bound.order)):
            if not wanted.isdisjoint([e.response, *e.parts]):
                wanted |= {bound.position[name] for name in e.source.term_names}
                wanted |= set() if e.known is None else {e.known}
                steps.append(e)
        return steps[::-1]

    def _worth_listing(self, steps: Sequence[BoundEquation]) -> tuple[set[int], int]:
        """The last categories, whose jumps would slow the points' convergence."""
        listed, copies = set[int](), 1
        for e in reversed([] if self.truth.bound.correlations else steps):
            if _is_discrete(e) and not _is_count(e):
                count = len(_support(e))
                if copies * count <= _MOST_LISTED:
                    listed.add(e.response)
                    copies *= count
        return listed, copies


class _Walk:
    """Weighted rows that branch at each equation in turn."""

    def __init__(
        self, population: Population, stratum: Stratum, rows: Index, weights: Array
    ) -> None:
        self._truth, self._stratum = population.truth, stratum
        self._bound = population.truth.bound
        self.values = stratum.start(self._truth, rows)
        self.rows, self._weights = rows, weights
        self._chances = np.ones(len(rows))
        self._point = np.arange(len(rows))
        self._hazards: list[BoundEquation] = []
        self._correlated: Drawing | None = None
        self.scores: list[Array] = []  # for `draw`: each has one for every first row
        self.most = np.inf

    def list_values(self, e: BoundEquation) -> None:
        self._mark_gaps(e)
        log_strides: Array = np.zeros(1)
        if _is_count(e):
            ends = [
                self._at_score(e, np.full(len(self.rows), s)) for s in (-_FAR, _FAR)
            ]
            low, high = np.nan_to_num(ends)
            support = np.arange(high.max() + 1)
            if isinstance(e.family, Count):
                limits = np.nan_to_num(self._truth.limits.get(e.response, 0), posinf=0)
                support, log_strides = e.family.strided(high / 5, 0, np.max(limits))
            first, stop = span_within(support, np.array([low, high]))
        else:
            support = _support(e)
            first, stop = np.outer([0, len(support)], np.ones(len(self.rows), np.intp))
        place = self._branch(stop - first) + np.repeat(first, stop - first)
        self.values[e.response] = y = support[place]
        cases = Cases.whole(self._bound, self.values)
        known = None if e.known is None else cases.of(e.known)
        found = e.regression(cases.features, y, known).derivatives(self._truth.theta, 0)
        strides = np.broadcast_to(log_strides, support.shape)[place]
        self._weigh(np.exp(np.ravel(found.value) + strides))
        self._hazards += [e] if e.source.gap else []

    def lay_nodes(self, e: BoundEquation, rung: int) -> None:
        self._mark_gaps(e)
        (scores,), logs = standard_rule(1, rung)
        weights = np.exp(logs - scores**2 / 2)
        weights /= weights.sum()
        scores, weights = scores[weights > _NEGLIGIBLE], weights[weights > _NEGLIGIBLE]
        place = self._branch(np.full(len(self.rows), len(scores)))
        place = place[self._weigh(weights[place])]
        self.values[e.response] = self._at_score(e, scores[place])

    def draw(self, e: BoundEquation) -> None:
        self._mark_gaps(e)
        drawing = self._correlated or self._drawing(
            lambda: self.scores.pop(0)[self._point]
        )
        bound, named = self._bound, self._bound.named(self.values)
        if bound.correlations and e.response in {c.response for c in bound.correlated}:
            drawing.correlate(bound.correlations, named)
            self._correlated = drawing
        self.values[e.shown] = drawing.draw(e.source, e.family, e.slots, named)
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

    def _at_score(self, e: BoundEquation, scores: Array) -> Array:
        named = self._bound.named(self.values)
        return self._drawing(lambda: scores).draw(e.source, e.family, e.slots, named)

    def _drawing(self, scores: Callable[[], Array]) -> Drawing:
        quantiles = Quantiles(scores() for _ in itertools.count())
        rng = cast(np.random.Generator, quantiles)
        return Drawing.of_fit(self._bound, self._truth.params, len(self.rows), rng)

    def _branch(self, copies: Index) -> Index:
        """Repeat each row, and number its copies from 0."""
        if copies.sum() > self.most:
            raise TooLarge
        self._take(np.repeat(np.arange(len(copies)), copies))
        starts: Index = np.repeat(copies.cumsum() - copies, copies)
        return np.arange(len(starts)) - starts

    def _weigh(self, chances: Array) -> Mask:
        """Returns the rows that stay."""
        self._chances *= chances
        keep = self._chances > _NEGLIGIBLE
        if not keep.all():
            self._take(np.flatnonzero(keep))
        return keep

    def _take(self, which: Index) -> None:
        self.values = self.values.take(which, axis=1)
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


def _spread(stratum: Stratum, uniforms: Array) -> tuple[Index, Array]:
    """A row of the design for each point. Each row that gets one has its due weight."""
    ends = np.cumsum(stratum.weights)
    chosen = np.minimum(ends.searchsorted(uniforms * ends[-1]), len(ends) - 1)
    counts = np.bincount(chosen, minlength=len(ends))
    if counts.all():
        return stratum.rows[chosen], (stratum.weights / counts)[chosen]
    return stratum.rows[chosen], np.full(len(chosen), ends[-1] / len(chosen))


def _is_count(e: BoundEquation) -> bool:
    return isinstance(e.family, Count) or (e.family.categorical and e.known is not None)


def _is_discrete(e: BoundEquation) -> bool:
    return _is_count(e) or e.family.support(np.empty(0), None) is not None


def _support(e: BoundEquation) -> Array:
    support = e.family.support(np.empty(0), None)
    assert support is not None
    return support[0]


def _is_mixed(e: BoundEquation) -> bool:
    """Whether a continuous response has point masses, parts or corners."""
    massed = isinstance(e.family, Beta) and e.family.boundary in ("inflate", "censor")
    return bool(massed or e.parts or e.bounds or isinstance(e.family, Flexible))
