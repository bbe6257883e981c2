"""Which equations have jointly normal errors, and where their correlations lie."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from missfit.errors import LimitError, ModelError
from missfit.families import Binomial, Family, Multinomial, Normal, Ordinal
from missfit.model.derived import sources
from missfit.model.equation import Equation
from missfit.model.expression import squeezed
from missfit.model.parameters import spellings
from missfit.numerics.arrays import Array, Index
from missfit.numerics.optimise import Totals

MAX_CORRELATED = 20


@dataclass(frozen=True)
class Correlations:
    """Theta ends with the atanh of each pair's correlation, one or one per cell."""

    members: Sequence[int]  # positions among the equations
    labels: Sequence[str]  # of the members
    separate: Sequence[bool]  # for each pair: whether it differs by cell
    cells: Sequence[str]
    start: int

    @staticmethod
    def of(
        equations: Sequence[Equation],
        members: Sequence[int],
        per_cell: Sequence[str],
        cells: Sequence[str],
        start: int,
    ) -> Correlations:
        labels = [str(equations[k].variable) for k in members]
        asked = {s for name in per_cell for s in spellings(name)}
        separate = [
            not asked.isdisjoint(["corr", spellings(f"corr({a},{b})")[0]])
            for a, b in itertools.combinations(labels, 2)
        ]
        return Correlations(members, labels, separate, cells, start)

    @cached_property
    def pairs(self) -> list[tuple[int, int]]:
        return list(itertools.combinations(range(len(self.members)), 2))

    @property
    def pair_names(self) -> list[str]:
        return [f"corr({self.labels[a]},{self.labels[b]})" for a, b in self.pairs]

    @property
    def names(self) -> list[str]:
        return [
            name + cell
            for name, own in zip(self.pair_names, self.separate, strict=True)
            for cell in ([f"@{label}" for label in self.cells] if own else [""])
        ]

    @cached_property
    def places(self) -> list[slice]:
        sizes = [len(self.cells) if own else 1 for own in self.separate]
        ends = itertools.accumulate(sizes, initial=self.start)
        return list(itertools.starmap(slice, itertools.pairwise(ends)))

    @property
    def span(self) -> slice:
        return slice(self.start, self.places[-1].stop)

    @cached_property
    def positions(self) -> Index:
        """In theta, shape (cells or 1, D, D); the diagonal means nothing."""
        sets, size = len(self.cells) if any(self.separate) else 1, len(self.members)
        found = np.full((sets, size, size), self.start)
        for (a, b), place in zip(self.pairs, self.places, strict=True):
            found[:, a, b] = found[:, b, a] = np.arange(place.start, place.stop)
        return found

    def matrices(self, theta: Array) -> Array:
        diagonal = np.eye(len(self.members), dtype=bool)
        return np.where(diagonal, 1.0, np.tanh(theta[self.positions]))

    def room(self, theta: Array) -> float:
        """The least eigenvalue: the matrices are correlations while it is above 0."""
        return float(np.linalg.eigvalsh(np.nan_to_num(self.matrices(theta))).min())

    def barrier(
        self, theta: Array, order: int, weight: float, lift: float = 0.0
    ) -> Totals:
        """`weight` times the log determinants, with `lift` added to the diagonals."""
        totals = Totals.zeros(len(theta), order)
        if not self.room(theta) + lift > 1e-13:
            return replace(totals, value=-np.inf)
        matrices = self.matrices(theta) + lift * np.eye(len(self.members))
        a, b = np.transpose(self.pairs)
        for matrix, own in zip(matrices, self.positions[:, a, b], strict=True):
            inverse, rho = np.linalg.inv(matrix), matrix[a, b]
            slope = 1 - rho * rho
            gradient = 2 * weight * inverse[a, b] * slope
            totals.gradient[own] += gradient
            if order > 1:
                both = inverse[a][:, a] * inverse[b][:, b]
                both += inverse[a][:, b] * inverse[b][:, a]
                curve = 2 * weight * both * np.outer(slope, slope)
                totals.information[np.ix_(own, own)] += curve + np.diag(
                    2 * rho * gradient
                )
        return replace(
            totals, value=weight * float(np.linalg.slogdet(matrices)[1].sum())
        )


def as_probit(family: Family | None, name: str) -> Family | None:
    if not isinstance(family, Binomial | Ordinal):
        return family
    if family.link == "cloglog":
        raise ModelError(
            f"With correlated=True, the equation for {name} is a probit, so it cannot "
            "have the cloglog link. Leave the link out."
        )
    return replace(family, link="probit")


def correlated_among(equations: Sequence[Equation], notes: list[str]) -> list[int]:
    """The positions of those whose errors may be correlated, if two or more may."""
    members, has_cells = [], any(e.formulas[0].cells for e in equations)
    for k, e in enumerate(equations):
        # The cells, their predictors and their gaps come before all the errors.
        if e.origin != "written" or (has_cells and not e.formulas[0].cells):
            continue
        if why := _why_apart(e, equations):
            notes.append(
                f"The error of {e.formula.left} is correlated with no other: {why}."
            )
        elif _is_normal_beneath(e):
            members.append(k)
        else:
            raise _refusal(e)
    if len(members) > MAX_CORRELATED:
        raise LimitError(
            f"The model has {len(members)} correlated equations, and the limit is "
            f"{MAX_CORRELATED}. Fit fewer at once, or link them through latent=."
        )
    if len(members) < 2:
        notes.append("correlated=True found no second equation to correlate.")
    return members if len(members) > 1 else []


def redundant_pairs(
    equations: Sequence[Equation], members: Sequence[int], named: Collection[str]
) -> dict[tuple[int, int], str]:
    """The correlations that would only repeat a slope, unless they are `named`.

    That is so where one variable predicts the other, and has no instrument.
    """

    def given(e: Equation) -> set[str]:
        return set(replace(e.formula, held=()).predictors)

    found, spelt = {}, [s for name in named for s in spellings(name)]
    for a, b in itertools.combinations(members, 2):
        name = f"corr({equations[a].variable},{equations[b].variable})"
        pairs = itertools.permutations((equations[a], equations[b]))
        repeats = any({e.variable, *given(e)} <= given(child) for e, child in pairs)
        if repeats and not any(s.startswith(squeezed(name)) for s in spelt):
            found[a, b] = name
    return found


def _is_normal_beneath(equation: Equation) -> bool:
    family = equation.family or Normal()
    return isinstance(family, Normal | Binomial | Ordinal) and not family.known_column


def _why_apart(equation: Equation, equations: Sequence[Equation]) -> str | None:
    if gap := equation.gap:
        used = {s for name in equation.predictors for s in sources(name)}
        direct = not used.isdisjoint(sources(gap.variable))
        return f"it depends on {gap.variable!r} itself" if direct else None
    outcomes = (e for e in equations if e.origin == "written" and not e.gap)
    predicts = any(equation.variable in e.predictors for e in outcomes)
    if predicts and equation is not equations[0] and not _is_normal_beneath(equation):
        return "it is a predictor that is neither normal, binary nor ordinal"
    return None


def _refusal(equation: Equation) -> ModelError:
    remedy = "Link it to the others through latent= instead, or transform it."
    if isinstance(equation.family, Multinomial):
        remedy = "Give it in cells=, or make it an ordered categorical."
    if equation.hazards:
        remedy = "Record each gap's cause and order the causes, or pool them."
    assert equation.family is not None
    return ModelError(
        "correlated=True needs normal, binary, ordinal and single-cause missingness "
        f"equations, and that for {equation.variable!r} is {equation.family.label}. "
        + remedy
    )
