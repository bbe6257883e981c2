"""All that a planned study could show, as weighted rows: a quadrature rule for it."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from scipy.special import ndtri

from missfit.analysis.planning.strata import Stratum
from missfit.analysis.planning.truth import Truth
from missfit.analysis.planning.walk import Walk, is_category, is_count, support
from missfit.families import Beta, Flexible
from missfit.likelihood import Completions
from missfit.model.bound import BoundEquation
from missfit.model.derived import Indicator, parts_of, sources
from missfit.numerics.rules import balanced, sobol_uniforms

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
        self._deciding = self._causes_of(truth.variables)
        data = [e for e in bound.equations if not _is_discrete(e) or e.bounds]
        smooth = {e.variable for e in data}
        self.is_smooth = not (
            any(map(_is_mixed, data))
            or any(
                not x.is_smooth and not smooth.isdisjoint(x.names)
                for x in (*chances, *(factor.expression for factor in bound.factors))
            )
        )

    def by_design(self, variables: Iterable[str]) -> bool:
        """Whether their gaps depend on nothing but the complete predictors."""
        return not self._causes_of(variables)

    def is_discrete(self, gaps_only: bool) -> bool:
        """Whether every product rule is the same, and exact."""
        steps = (e for s in self.strata for e in self._steps(s, gaps_only))
        return not self.truth.bound.correlations and all(map(_is_discrete, steps))

    def product(self, rung: int, most: int, gaps_only: bool) -> Iterator[Completions]:
        """Every discrete value, and a Gauss rule for each continuous one.

        Past `most` rows it raises `TooLarge`. With `gaps_only`, values that are seen
        are only marked as such.
        """
        most = min(most, _ELEMENTS // len(self.truth.bound.columns))
        for stratum in self.strata:
            steps = self._steps(stratum, gaps_only)
            walk = Walk(self.truth, stratum, stratum.rows, stratum.weights, rung, most)
            walk.through(steps, [e.response for e in steps if _is_discrete(e)])
            most -= 0 if gaps_only and not self.hazards else len(walk.rows)
            yield walk.finished(gaps_only)

    def scattered(self, size: int, gaps_only: bool) -> Iterator[Completions]:
        """About `size` rows, from Sobol points. A rare form gets more than its due."""
        roots = np.sqrt([stratum.weights.sum() for stratum in self.strata])
        for turn, stratum in enumerate(self.strata):
            steps = self._steps(stratum, gaps_only)
            listed, thinned, copies = _worth_listing(steps)
            needs = sum(2 + 2 * len(e.parts) for e in steps)
            pairs = max(size * roots[turn] / roots.sum() / copies / 2, 64, 2 * needs)
            power = int(np.ceil(np.log2(pairs)))
            key = np.array([np.sqrt(2 + turn) + np.sqrt(3 + power)])
            points = sobol_uniforms(1 + needs, power, key)[:, :, 0]
            rows, weights = stratum.spread(self.truth, np.tile(points[0], 2))
            scores = balanced(ndtri(points[1:]))
            walk = Walk(self.truth, stratum, rows, weights, scores)
            walk.through(steps, listed, thinned)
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

    def _causes_of(self, variables: Iterable[str]) -> set[int]:
        """The modelled variables on which their gaps depend."""
        truth, bound = self.truth, self.truth.bound
        # A gap in one part of a whole can hide another.
        names = {
            *variables,
            *(n for e in bound.equations for n in parts_of(e.variable)),
        }
        found = {k for k in truth.limits if bound.columns[k].name in names}
        found.discard(bound.equations[0].response)  # if censored, it counts as seen
        used: set[str] = set()
        for form in (stratum.form for stratum in self.strata):
            if form.chance and not names.isdisjoint(form.hidden):
                used |= set(form.chance.names)
        for _ in self.hazards:  # one may depend on the gaps that another makes
            deciding = {sources(v) for n in names for v in truth.specified.deciding(n)}
            for e in self.hazards:
                if e.source.gap and sources(e.source.gap.variable) in deciding:
                    used |= set(e.source.term_names)
                    if any(e is member for member in bound.correlated):
                        found |= {member.response for member in bound.correlated}
            names |= {n.gap.variable for n in used if isinstance(n, Indicator)}
        return found | {k for k in bound.modelled_by if bound.columns[k].name in used}


def _worth_listing(steps: Sequence[BoundEquation]) -> tuple[set[int], bool, int]:
    """The last categories, whose jumps would slow the points' convergence.

    Then whether the gaps are too many to list in full, and the rows for each point.
    """
    sizes = {e.response: len(support(e)) for e in steps if is_category(e)}
    hazards = [e.response for e in steps if e.source.gap]
    listed, copies = set(hazards), math.prod(sizes[k] for k in hazards)
    if thinned := copies > _MOST_LISTED / 2:
        copies = 1 + sum(sizes[k] - 1 for k in hazards)
    for k in (k for k in reversed(sizes) if k not in hazards):
        if copies * sizes[k] <= _MOST_LISTED:
            listed.add(k)
            copies *= sizes[k]
    return listed, thinned, copies


def _is_discrete(e: BoundEquation) -> bool:
    return is_count(e) or is_category(e)


def _is_mixed(e: BoundEquation) -> bool:
    """Whether its values have point masses, parts, corners or censored steps."""
    massed = isinstance(e.family, Beta) and e.family.boundary in ("inflate", "censor")
    censored = e.bounds and _is_discrete(e)
    return bool(massed or e.parts or censored or isinstance(e.family, Flexible))
