"""A bounded outcome, together with missingness equations that depend on its parts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from missfit.families.base import Derivatives, Family, Response
from missfit.families.beta import Beta
from missfit.families.bounded import as_derivatives
from missfit.families.dirichlet import Dirichlet
from missfit.families.links import check_link
from missfit.families.unseen import Hazard, log_expected, stick_variable
from missfit.numerics.arrays import Array, Index, Mask
from missfit.numerics.jets import Jet, added, chained

# The work for a row that lacks k such parts grows as 16^k or faster. With four, a rise
# above about 15 is out of reach; with three, 40.
MAX_SELECTED_PARTS = 4


@dataclass(frozen=True)
class _Pattern:
    """The rows in which the same parts are unknown and bear on an event."""

    rows: Index
    parts: list[int]
    others: Mask  # (M, rows): the unknown shares that bear on none
    room: Array  # what all the unknown shares add up to


@dataclass(frozen=True)
class Selected(Family):
    """The density of what is seen, times the probability of the events.

    Each of `hazards` is a part and a link F. It adds two slots to those of `base`:
    P(event | part) = F(low + rise * share), with the share on the base's bounds. The
    probability is averaged over the parts that are not known.
    """

    base: Beta | Dirichlet
    hazards: tuple[tuple[int, str], ...]
    rough: bool = False  # whether five digits of that average will do, in place of nine

    name = "selected"

    def __post_init__(self) -> None:
        for _, link in self.hazards:
            check_link(link)

    @property
    def _n_base(self) -> int:
        return len(self.base.mean_labels) + len(self.base.shapes)

    def arranged(self, y: Array, events: Array) -> Response:
        """`y` is (M, N) or (1, N). `events` is (H, N): 1, 0, or NaN for no term."""
        seen = np.flatnonzero(~np.isnan(y).all(axis=0))
        room: Array
        if isinstance(self.base, Beta):
            prepared = self.base.prepare(y[0, seen], None)
            share = self.base.share(y[0])
            shares, room = np.array([share, 1 - share]), np.ones(len(share))
        else:
            prepared = self.base.prepare(y[:, seen], None)
            shares, room = self.base.split(y)
        unknown, asked = np.isnan(shares), ~np.isnan(events)
        telling = np.zeros_like(unknown)
        for h, (part, _) in enumerate(self.hazards):
            telling[part] |= unknown[part] & asked[h]
        others, patterns = unknown & ~telling, []
        kinds = np.vstack([telling, others.any(axis=0)])
        left = np.flatnonzero(telling.any(axis=0))
        while len(left):
            alike = (kinds[:, left] == kinds[:, left[:1]]).all(axis=0)
            rows, left = left[alike], left[~alike]
            parts = np.flatnonzero(telling[:, rows[0]]).tolist()
            patterns.append(_Pattern(rows, parts, others[:, rows], room[rows]))
        direct = [
            np.flatnonzero(asked[h] & ~unknown[part])
            for h, (part, _) in enumerate(self.hazards)
        ]
        return seen, prepared, shares, events, direct, patterns

    def roughly(self, response: Response) -> Response:
        return *response[:4], [], []

    def derivatives(
        self, response: Response, eta: Sequence[Array], order: int
    ) -> Derivatives:
        seen, prepared, shares, events, direct, patterns = response
        own, pieces = eta[: self._n_base], []
        if len(seen):
            slots = [_taken(slot, seen) for slot in own]
            pieces.append((seen, self.base.log_density(prepared, slots, order)))
        for h, rows in enumerate(direct):
            hazard = self._hazard(h, 0, events, eta, rows)
            share = shares[self.hazards[h][0], rows]
            pieces.append((rows, hazard.log_chance(share, order)))
        pieces += [(p.rows, self._unseen(p, events, eta, order)) for p in patterns]
        shape = np.broadcast_shapes(shares.shape[1:], *(slot.shape for slot in eta))
        return as_derivatives(_assembled(pieces, shape), len(eta), order)

    def _hazard(
        self, h: int, piece: int, events: Array, eta: Sequence[Array], rows: Index
    ) -> Hazard:
        slot, event = self._n_base + 2 * h, events[h, rows][None]
        asked = ~np.isnan(event)
        low, rise = (np.where(asked, _taken(x, rows), 0) for x in eta[slot : slot + 2])
        link = self.hazards[h][1]
        return Hazard(link, slot, piece, 1.0 * (event == 1), 1.0 * asked, low, rise)

    def _unseen(
        self, pattern: _Pattern, events: Array, eta: Sequence[Array], order: int
    ) -> Jet:
        """The log probability of the events that depend on unknown parts."""
        base, rows, parts = self.base, pattern.rows, pattern.parts
        hazards = [
            self._hazard(h, parts.index(part), events, eta, rows)
            for h, (part, _) in enumerate(self.hazards)
            if part in parts
        ]
        slots = [_taken(slot, rows) for slot in eta[: self._n_base]]
        shapes = base.concentrations(slots)
        lines = [x for h in hazards for x in (h.low, h.rise)]
        full = np.broadcast_shapes(*(x.shape for x in (*shapes, *lines)))
        # Each break sets one part against those after it and the others. Without any
        # others, the last part is what the last break leaves.
        others = {
            m: 1 if x.all() else x for m, x in enumerate(pattern.others) if x.any()
        }
        sticks = []
        sums: dict[int, Jet] = {}
        for j, part in enumerate(parts if others else parts[:-1]):
            later = others | dict.fromkeys(parts[j + 1 :], 1)
            rest = sum(shapes[m] * weight for m, weight in later.items())
            sticks.append(
                (np.broadcast_to(shapes[part], full), np.broadcast_to(rest, full))
            )
            sums[stick_variable(j, 0)] = {(part,): 1}
            sums[stick_variable(j, 1)] = {(m,): weight for m, weight in later.items()}
        found = chained(
            log_expected(
                sticks, pattern.room, hazards, order, 2e-5 if self.rough else 2e-9
            ),
            sums,
        )
        if len(found) > 1:
            found = base.in_slots(found, slots, shapes, order)
        if isinstance(base, Beta) and base.ends:
            at_ends = [
                added(*(h.log_chance(np.array(float(end)), order) for h in hazards))
                for end in base.ends
            ]
            lost = np.isneginf(found[()])
            found = base.mixed(found, at_ends, slots, order)
            found[()] = np.where(lost, -np.inf, found[()])
        return found


def _taken(slot: Array, rows: Index) -> Array:
    whole = slot.shape[-1] in (1, len(rows))
    return slot if whole else slot.take(rows, axis=-1)


def _assembled(pieces: Sequence[tuple[Index, Jet]], shape: tuple[int, ...]) -> Jet:
    """The sum of jets that each cover some of the rows."""
    total: Jet = {}
    for rows, jet in pieces:
        for key, x in jet.items():
            if key in total:
                x = x + total[key].take(rows, axis=-1)
            else:
                total[key] = np.zeros(shape)
            total[key].reshape(-1, shape[-1])[:, rows] = x
    return total or {(): np.zeros(shape)}
