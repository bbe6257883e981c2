"""What to do with each gap: prune it, condition on it, or integrate over it.

An *inner* variable is normal and enters linearly, so it is integrated in closed
form. An *outer* one is enumerated or given quadrature nodes. The rest are pruned.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from missfit.families import Lognormal, Normal
from missfit.likelihood.factored.factors import Factor, groups_of
from missfit.likelihood.factored.normal import NormalSystem
from missfit.model.bound import BoundEquation, BoundModel
from missfit.model.selection import closed_shares
from missfit.numerics.arrays import Array, Index, Mask
from missfit.numerics.rectangles.box import EXACT_DIMENSIONS


@dataclass(frozen=True)
class Probe:
    """An equation's linear predictors, whose distribution given the data is wanted.

    `change` alters the predictors' values first, as a marginal effect needs. Before
    that, the completions of each variable in `limits` are held within its pair.
    """

    equation: BoundEquation
    change: Callable[[dict[str, Array]], dict[str, Array]] | None = None
    limits: Mapping[int, tuple[float, float]] = field(default_factory=dict)


class Roles:
    """What the model's form allows, whatever the row.

    Parameters
    ----------
    incomplete
        Which variables have gaps.
    keep
        Variables to integrate over even where they could be pruned.
    condition
        False leaves everything to the general integrator, as a check on the rest.
    """

    def __init__(
        self,
        model: BoundModel,
        incomplete: Mask,
        keep: Collection[int] = (),
        probe: Probe | None = None,
        condition: bool = True,
    ) -> None:
        self.model, self.keep, self.probe = model, keep, probe
        wanted = {*keep, *(k for e in model.equations for k in e.parents.tolist())}
        probed = probe.equation.parents.tolist() if probe else []
        shares = {
            k: hazards
            for k, hazards in closed_shares(model).items()
            if (condition and k not in probed)
            or len(model.equation_of[k].slots) > 2
            or model.equation_of[k].parts
        }
        groups = groups_of(model, shares)
        grouped = {k for group in groups for k in group.responses}
        # Bounded outcomes that their group integrates, and fills only when asked.
        self.shares = [
            k for own in shares for k in (own, *model.equation_of[own].parts)
        ]
        self.kept_shares = [
            g
            for g in groups
            if not {*keep}.isdisjoint(
                {*self.shares} & {g.responses[0], *g.members[0].parts}
            )
        ]
        # Censored responses whose probability is a difference of normal CDFs.
        self.closed = [
            e.response
            for e in model.equations
            if condition
            and e.bounds
            and e.response not in wanted | grouped
            and isinstance(e.family, Normal | Lognormal)
        ]
        normal = [
            e
            for e in model.equations
            if condition
            and e.is_plain_normal
            and e.response not in {*self.closed, *grouped}
        ]
        gappy = {e.variable for e in normal if incomplete[e.response]}
        joint = [e for e in normal if self._is_plain(e, gappy)]
        self.joint = {e.response for e in joint}
        self.inner = [e.response for e in joint if incomplete[e.response]]
        self.normal = NormalSystem(model, joint, self.inner) if joint else None
        # With many rows and few equations, it pays to sum up the rows that need no
        # integral once and for all.
        pays = len(joint) <= 4 and len(model.rows) >= 5_000 and probe is None
        self.condensed = joint if pays else []
        # The factors outside the joint normal part, and last the probe's.
        alone = [e for e in model.equations if e.response not in self.joint | grouped]
        self.others = [Factor(model, [e]) for e in alone] + groups
        self.others += [Factor(model, [probe.equation])] if probe else []

    def is_probe(self, other: int) -> bool:
        return self.probe is not None and other == len(self.others) - 1

    def linear_in(self, feature: int) -> list[int]:
        """The variables that could be inner in which the feature is linear."""
        item = self.model.features.items[feature]
        linear = {self.model.position[name] for name in item.variables - item.curved}
        return [variable for variable in self.inner if variable in linear]

    def moving_slots(self, factor: Factor) -> int:
        return sum(any(map(self.linear_in, own)) for own in factor.means.values())

    def _is_plain(self, equation: BoundEquation, gappy: set[str]) -> bool:
        items = (self.model.features.items[k] for k in equation.features[0])
        return all(f.plain or gappy.isdisjoint(f.variables - f.curved) for f in items)


@dataclass(frozen=True)
class Kind:
    """Rows of one kind are evaluated together."""

    moving: tuple[int, ...]  # the `others` that involve an inner variable
    dimension: int  # of the integral over their linear predictors
    exhausted: bool  # whether those predictors determine the inner variables
    has_outer: bool


class Plan:
    """The decisions for some rows. Arrays are (variables or `others`, rows)."""

    def __init__(self, roles: Roles, missing: Mask, bounded: Mask) -> None:
        model = roles.model
        wanted = bounded.copy()
        wanted[list(roles.keep)] = True
        if roles.probe:
            wanted[roles.probe.equation.parents] = True
        active = ~missing
        for equation in (model.equations[k] for k in reversed(model.order)):
            wanted[equation.response] |= wanted[equation.outcomes].any(axis=0)
            active[equation.response] |= wanted[equation.response]
            wanted[equation.parents] |= active[equation.response]
        self.needed = missing & wanted
        self.needed[roles.closed + roles.shares] = False

        uses = [(e, active[e.response]) for e in model.equations]
        if roles.probe:
            uses.append((roles.probe.equation, np.ones(missing.shape[1], dtype=bool)))
        inner = _inner(roles, self.needed & ~bounded, uses)
        self.outer = self.needed & ~inner
        # A pruned normal variable stays in the joint normal part, where it integrates
        # to 1 by itself. That part is then the same for every row.
        self.inner = (missing & ~self.outer)[roles.inner]

        shape = len(roles.others), missing.shape[1]
        self.seen, self.static, moving = (np.zeros(shape, dtype=bool) for _ in range(3))
        for k, e in enumerate(roles.others):
            used = uses[-1][1] if roles.is_probe(k) else active[e.responses].any(axis=0)
            moving[k] = used & inner[e.parents].any(axis=0)
            if not roles.is_probe(k):
                listed = self.outer[[*e.parents, *e.responses]].any(axis=0)
                self.static[k] = used & listed & ~moving[k]
                self.seen[k] = used & ~listed & ~moving[k]
        has_outer = np.asarray(self.outer.any(axis=0))
        joint = active[sorted(roles.joint)].any(axis=0)
        self.in_blocks = joint | has_outer | (roles.probe is not None)
        if roles.condensed:
            self.in_blocks &= self.needed.any(axis=0)
        self.in_blocks |= bool(roles.kept_shares)
        self.present = ~missing | self.outer
        hidden = [e.response for e in model.correlated if e.family.categorical]
        self.is_sampled = bool(
            (self.present[hidden].sum(axis=0) > EXACT_DIMENSIONS).any()
        )

        slots = np.array([roles.moving_slots(e) for e in roles.others], dtype=np.intp)
        predictors, gaps = slots @ moving, self.inner.sum(axis=0)
        # Several hazards of one variable need only one dimension between them.
        involved = np.zeros_like(inner)
        for e, moves in zip(roles.others, moving, strict=True):
            involved[e.parents] |= moves
        dimension = np.minimum(predictors, (involved & inner).sum(axis=0))
        exhausted = (gaps == dimension) & (gaps > 0)
        first, self.kind = distinct_columns([*moving, dimension, exhausted, has_outer])
        self.kinds = [
            Kind(
                tuple(np.flatnonzero(moving[:, row]).tolist()),
                int(dimension[row]),
                bool(exhausted[row]),
                bool(has_outer[row]),
            )
            for row in first
        ]


def distinct_columns(rows: Sequence[Index | Mask]) -> tuple[Index, Index]:
    """One of each distinct column of small integers, and each column's label."""
    label = np.zeros(len(rows[0]), dtype=np.intp)
    for row in rows:
        if row.any():
            label = label * (int(row.max()) + 1) + row
            present = np.bincount(label) > 0
            label = (np.cumsum(present) - 1)[label]
    example = np.zeros(label.max() + 1, dtype=np.intp)
    example[label] = np.arange(len(label))
    return example, label


def _inner(
    roles: Roles, needed: Mask, uses: Sequence[tuple[BoundEquation, Mask]]
) -> Mask:
    """Of the gaps that matter, those in which every active equation is linear."""
    model = roles.model
    inner = np.zeros_like(needed)
    inner[roles.inner] = needed[roles.inner]
    products: list[tuple[int, int, Mask]] = []
    for equation, used in uses:
        # A density can have several peaks in a variable that drives its precision.
        for name in (
            equation.source.precision.predictors if equation.source.precision else ()
        ):
            inner[model.position[name]] &= ~used
        for item in (model.features.items[k] for k in equation.mean_features):
            if item.plain:
                continue
            for name in item.curved:
                inner[model.position[name]] &= ~used
            for (f, _), (g, _) in itertools.combinations(item.parts, 2):
                for pair in itertools.product(f.expression.names, g.expression.names):
                    if item.masked.isdisjoint(pair):
                        first, second = sorted(model.position[name] for name in pair)
                        products.append((first, second, used))
    # A product is linear in either variable once the other has been given nodes.
    for first, second, used in sorted(products, key=lambda product: product[:2]):
        inner[first] &= ~(used & inner[second])
    return inner
