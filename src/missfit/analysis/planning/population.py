"""All that a planned study could show, as weighted rows: a quadrature rule for it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.special import ndtri

from missfit.analysis.planning.strata import Stratum
from missfit.analysis.planning.truth import Truth
from missfit.analysis.planning.walk import Walk, is_count, is_discrete, support
from missfit.families import Beta, Flexible
from missfit.likelihood import Completions
from missfit.model.bound import BoundEquation
from missfit.numerics.arrays import Array, Index
from missfit.numerics.rules import sobol_uniforms

_MOST_LISTED = 16  # combinations of categories beside each Sobol point
_ELEMENTS = 40_000_000  # in the values of one product rule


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
        data = [e for e in bound.equations if not is_discrete(e) or e.bounds]
        smooth = {e.variable for e in data}
        self.is_smooth = not (
            any(map(_is_mixed, data))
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
        return not self.truth.bound.correlations and all(map(is_discrete, steps))

    def product(self, rung: int, most: int, gaps_only: bool) -> Iterator[Completions]:
        """Every discrete value, and a Gauss rule for each continuous one.

        Past `most` rows it raises `TooLarge`. With `gaps_only`, values that are seen
        are only marked as such.
        """
        most = min(most, _ELEMENTS // len(self.truth.bound.columns))
        for stratum in self.strata:
            steps = self._steps(stratum, gaps_only)
            walk = Walk(self.truth, stratum, stratum.rows, stratum.weights, rung, most)
            walk.through(steps, [e.response for e in steps if is_discrete(e)])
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
            needs = 1 + sum(2 + 2 * len(e.parts) for e in steps)
            key = np.array([np.sqrt(2 + turn) + np.sqrt(3 + power)])
            points = sobol_uniforms(needs, power, key)[:, :, 0]
            rows, weights = _spread(stratum, points[0])
            walk = Walk(self.truth, stratum, rows, weights, ndtri(points[1:]))
            walk.through(steps, listed)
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
        for e in reversed(steps):
            if is_discrete(e) and not is_count(e):
                count = len(support(e))
                if copies * count <= _MOST_LISTED:
                    listed.add(e.response)
                    copies *= count
        return listed, copies


def _spread(stratum: Stratum, uniforms: Array) -> tuple[Index, Array]:
    """A row of the design for each point. Each row that gets one has its due weight."""
    ends = np.cumsum(stratum.weights)
    chosen = np.minimum(ends.searchsorted(uniforms * ends[-1]), len(ends) - 1)
    counts = np.bincount(chosen, minlength=len(ends))
    if counts.all():
        return stratum.rows[chosen], (stratum.weights / counts)[chosen]
    return stratum.rows[chosen], np.full(len(chosen), ends[-1] / len(chosen))


def _is_mixed(e: BoundEquation) -> bool:
    """Whether a continuous response has point masses, parts or corners."""
    massed = isinstance(e.family, Beta) and e.family.boundary in ("inflate", "censor")
    return bool(massed or e.parts or e.bounds or isinstance(e.family, Flexible))
