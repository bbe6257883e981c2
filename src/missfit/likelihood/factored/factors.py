"""The factors of a row's likelihood that lie outside its jointly normal part.

Most are one equation. Correlated equations are one factor, and so is a bounded outcome
with the hazards that are linear in it. Such a group integrates its own gaps.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from missfit.families import Beta, Dirichlet
from missfit.families.correlated import Correlated
from missfit.families.designs import Constant, Dense, Design, Sparse
from missfit.families.regression import Regression
from missfit.families.selected import Selected
from missfit.likelihood import ROUGH
from missfit.model.bound import BoundEquation, BoundModel
from missfit.model.selection import closed_shares
from missfit.numerics.arrays import Array, Index, Mask


@dataclass(frozen=True)
class Cases:
    """The columns `where` of some completions, with fillers in their gaps."""

    features: Array
    values: Array  # (variables, N)
    where: Index | slice
    present: Mask | None = None  # (variables, where); needed by groups alone
    keys: Array | None = None  # (where,): each one's shift of the Sobol points
    level: int = 0
    bounds: Array | None = None

    @staticmethod
    def whole(model: BoundModel, values: Array) -> Cases:
        """Of rows as they stand, with NaN in any gaps."""
        present, size = ~np.isnan(values), values.shape[1]
        filled = np.where(present, values, model.fillers[:, None])
        features = model.features.evaluate(model.named(filled), size)
        return Cases(features, filled, slice(None), present, np.full(size, 0.5), 2)

    def of(self, variable: int | list[int]) -> Array:
        return self.values[variable][..., self.where]

    def blanked(self, variables: list[int]) -> Array:
        """With NaN for the fillers."""
        assert self.present is not None
        return np.where(self.present[variables], self.of(variables), np.nan)


@dataclass(frozen=True)
class Factor:
    model: BoundModel
    members: Sequence[BoundEquation]

    is_group = False

    @cached_property
    def responses(self) -> list[int]:
        return [e.response for e in self.members]

    @cached_property
    def parents(self) -> Index:
        return np.unique(np.concatenate([e.parents for e in self.members]))

    @property
    def means(self) -> dict[int, Index]:
        """The features of each slot that takes a formula's terms."""
        (e,) = self.members
        return {j: e.features[j] for j in e.means}

    @property
    def slots(self) -> int:
        return sum(len(e.slots) + 2 * bool(e.family.n_cuts) for e in self.members)

    def regression(self, cases: Cases) -> Regression:
        return _alone(self.members[0], cases)


class Together(Factor):
    """Equations with jointly normal errors."""

    is_group = True

    @property
    def means(self) -> dict[int, Index]:
        sizes = [Factor(self.model, [e]).slots for e in self.members]
        starts = np.cumsum([0, *sizes]).tolist()
        return {k: e.features[0] for k, e in zip(starts, self.members, strict=False)}

    @property
    def slots(self) -> int:
        return super().slots + len(self.members) * (len(self.members) - 1) // 2

    def regression(self, cases: Cases) -> Regression:
        model, correlations = self.model, self.model.correlations
        assert correlations is not None
        assert cases.keys is not None
        assert cases.present is not None
        alone = [_alone(e, cases) for e in self.members]
        values = np.array(
            [
                1.0 * r.response[1] - r.response[0]
                if e.family.n_cuts
                else r.response[0]
                for e, r in zip(self.members, alone, strict=True)
            ]
        )
        values[~cases.present[self.responses]] = np.nan
        size = values.shape[1]
        cells = np.zeros(size, np.intp)
        if model.cells and any(correlations.separate):
            cells = model.cells.of(cases.features, cases.where)
        by_cell = Sparse(len(correlations.cells), [cells], [np.ones(size)])
        family = Correlated(tuple(e.family.name for e in self.members))
        designs: list[Design] = [d for r in alone for d in r.designs]
        designs += [by_cell if own else Constant(size) for own in correlations.separate]
        return Regression(
            family,
            family.arranged(values, cells, cases.keys, cases.level),
            designs,
            [*(place for r in alone for place in r.places), *correlations.places],
        )


@dataclass(frozen=True)
class WithHazards(Factor):
    """A bounded outcome, then the hazards that are linear in its columns `hazarded`."""

    hazarded: Sequence[int] = ()

    is_group = True

    @cached_property
    def parents(self) -> Index:
        return np.setdiff1d(
            Factor(self.model, self.members).parents, self.members[0].outcomes
        )

    @property
    def means(self) -> dict[int, Index]:
        bounded, *hazards = self.members
        lows = {
            len(bounded.slots) + 2 * k: e.features[0] for k, e in enumerate(hazards)
        }
        return Factor(self.model, [bounded]).means | lows

    @property
    def slots(self) -> int:
        return super().slots + len(self.hazarded)

    def regression(self, cases: Cases) -> Regression:
        bounded, *hazards = self.members
        base, model = bounded.family, self.model
        assert isinstance(base, Beta | Dirichlet)
        designs = bounded.designs(cases.features, cases.where)
        places, links = list(bounded.places), []
        values = cases.values[:, cases.where].copy()
        for hazard, part in zip(hazards, self.hazarded, strict=True):
            own, ends = hazard.features[0], []
            items = (model.features.items[k] for k in own)
            name = model.columns[bounded.outcomes[part]].name
            moving = np.array([name in item.variables for item in items])
            for end in base.bounds:
                values[bounded.outcomes[part]] = end
                found = model.features.evaluate(
                    model.named(values), values.shape[1], own[moving]
                )
                ends.append(cases.features[own][:, cases.where])
                ends[-1][moving] = np.nan_to_num(found, posinf=0, neginf=0)
            designs += [Dense(ends[0]), Dense(ends[1] - ends[0])]
            places += [hazard.places[0]] * 2
            links.append((part, getattr(hazard.family, "link", "logit")))
        family = Selected(base, tuple(links), rough=cases.level == ROUGH)
        response = family.arranged(
            cases.blanked(bounded.outcomes), cases.blanked(self.responses[1:])
        )
        return Regression(family, response, designs, places)


def groups_of(
    model: BoundModel,
    closed: Mapping[int, Sequence[tuple[BoundEquation, int]]] | None = None,
) -> list[Factor]:
    """`closed` is as `closed_shares` gives it, by default all of that."""
    groups: list[Factor] = [Together(model, model.correlated)] * bool(model.correlated)
    for response, own in (closed_shares(model) if closed is None else closed).items():
        members = [model.equation_of[response], *(hazard for hazard, _ in own)]
        groups.append(WithHazards(model, members, [part for _, part in own]))
    return groups


def _alone(equation: BoundEquation, cases: Cases) -> Regression:
    known = None if equation.known is None else cases.of(equation.known)
    return equation.regression(
        cases.features, cases.of(equation.shown), known, cases.where, cases.bounds
    )
