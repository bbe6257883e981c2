"""Normal, binary and ordinal responses whose errors are jointly normal."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from math import prod

import numpy as np

from missfit.families.base import Derivatives, Family, Response
from missfit.families.categorical import Categories
from missfit.numerics.arrays import Array, Index, Mask
from missfit.numerics.rectangles.box import Expansion, pairs
from missfit.numerics.rectangles.joint import Joint
from missfit.numerics.rectangles.sequential import Points

_SLOT_COUNTS = {"normal": 2, "binomial": 1, "ordinal": 3}
_LEAST_EIGENVALUE = 1e-12  # below it, conditioning loses positive definiteness
_SOBOL_POWER = 6  # at level 0
# Rows are taken in chunks whose derivatives fit the cache. But with few rows the calls
# cost more than the arithmetic, so a chunk may grow as far as memory allows.
_CACHED_NUMBERS, _ENOUGH_ROWS, _MOST_NUMBERS = 100_000, 1000, 2_000_000


@dataclass(frozen=True)
class _Pattern:
    """The members that a row has, normal ones first, and the slots that they use."""

    members: Index
    exact: int  # how many are normal
    ends: tuple[int, ...]  # for each of the others: 1 if binomial, 2 if ordinal
    # The means, the log precisions, the correlations, and then the cuts.
    slots: Index
    coordinates: Index  # of `Joint`, for each of those slots


@dataclass(frozen=True)
class _Group:
    """The rows with one pattern in one cell."""

    pattern: _Pattern
    cell: int
    start: int  # among the sorted rows
    rows: Index
    values: Array  # of the pattern's members
    keys: Array


@dataclass(frozen=True)
class _Arrangement:
    groups: list[_Group]
    places: Index  # of each row, among the sorted rows
    cell_rows: Index  # one row of each cell
    used: Mask  # the pairs of slots j <= k that some row has
    level: int


@dataclass(frozen=True)
class Correlated(Family):
    """The density of the normal members, times the probability of the others.

    The slots are each member's in turn, and then atanh of the correlation of each
    pair, by rows. A normal member has (mean, log precision), a binomial one (mean,)
    and an ordinal one (mean, upper cut, lower cut), both with the probit link.
    """

    kinds: tuple[str, ...]

    name = "correlated"

    def arranged(
        self, values: Array, cells: Index, keys: Array, level: int
    ) -> Response:
        """Group the rows by cell and by the members that they have.

        Parameters
        ----------
        values
            Shape (D, N), NaN if missing. A binomial member is 0 or 1. An ordinal one
            is -1 in its lowest category, 1 in its highest, and otherwise 0.
        cells
            Rows of the same cell have the same correlations.
        keys, level
            For rows with more than `EXACT_DIMENSIONS` categorical members: each row's
            shift of the Sobol points, in [0, 1); and 64 * 2**level is their number.
        """
        seen = ~np.isnan(values)
        _, cell_rows, cells = np.unique(cells, return_index=True, return_inverse=True)
        labels = np.vstack([np.packbits(seen, axis=0), cells])
        order = np.lexsort(labels)
        changes = np.diff(labels[:, order], prepend=-1, append=-1).any(axis=0)
        bounds = np.flatnonzero(changes).tolist()
        used = np.zeros((self._starts[-1] + len(self._couples[0]),) * 2, dtype=bool)
        groups = []
        for start, stop in pairwise(bounds):
            rows = order[start:stop]
            if seen[:, rows[0]].any():
                pattern = self._pattern(seen[:, rows[0]])
                used[pattern.slots[:, None], pattern.slots] = True
                own, cell = values[pattern.members[:, None], rows], int(cells[rows[0]])
                groups.append(_Group(pattern, cell, start, rows, own, keys[rows]))
        return (
            _Arrangement(groups, np.argsort(order), cell_rows, np.triu(used), level),
        )

    def derivatives(
        self, response: Response, eta: Sequence[Array], order: int
    ) -> Derivatives:
        plan: _Arrangement = response[0]
        shape = np.broadcast_shapes(plan.places.shape, *(slot.shape for slot in eta))
        nodes, count = prod(shape[:-1]), shape[-1]
        firsts = len(eta) if order > 0 else 0
        j, k = np.nonzero(plan.used & (order > 1))
        lines = np.zeros(plan.used.shape, dtype=int)  # of each pair, in the table
        lines[j, k] = lines[k, j] = 1 + firsts + np.arange(len(j))
        table = np.zeros((1 + firsts + len(j), nodes, count))
        correlations = self._correlations(eta, plan.cell_rows)
        if correlations is None:
            table[0] = -np.inf
        else:
            for group in plan.groups:
                _fill(
                    table,
                    lines,
                    group,
                    correlations[group.cell],
                    eta,
                    plan.level,
                    order,
                )
            for line in table:  # one at a time, so that the table is not held twice
                line[:] = line.take(plan.places, axis=1)
        value, *rest = table.reshape(len(table), *shape)
        keys = zip(j.tolist(), k.tolist(), strict=True)
        return Derivatives(
            value, rest[:firsts], dict(zip(keys, rest[firsts:], strict=True))
        )

    @cached_property
    def _starts(self) -> Index:
        """Each member's first slot, and last that of the correlations."""
        return np.cumsum([0, *(_SLOT_COUNTS[kind] for kind in self.kinds)])

    @property
    def _couples(self) -> tuple[Index, Index]:
        return pairs(len(self.kinds), 1)

    def _pattern(self, seen: Mask) -> _Pattern:
        counts, size = np.diff(self._starts), len(self.kinds)
        normal = counts == _SLOT_COUNTS["normal"]
        members = np.concatenate([np.flatnonzero(seen & k) for k in (normal, ~normal)])
        exact, means = int((seen & normal).sum()), self._starts[members]
        ordinal = counts[members] == _SLOT_COUNTS["ordinal"]
        place = np.zeros((size, size), dtype=int)
        place[self._couples] = self._starts[-1] + np.arange(len(self._couples[0]))
        a, b = pairs(len(members), 1)
        couples = (place + place.T)[members[a], members[b]]
        cuts = (means[ordinal, None] + [1, 2]).ravel()
        slots = np.concatenate([means, means[:exact] + 1, couples, cuts])
        own = np.arange(len(slots) - exact)
        coordinates = np.concatenate(
            [own[: len(means)], own[:exact], own[len(means) :]]
        )
        ends = tuple((1 + ordinal[exact:]).tolist())
        return _Pattern(members, exact, ends, slots, coordinates)

    def _correlations(self, eta: Sequence[Array], cell_rows: Index) -> Array | None:
        """Each cell's matrix; None unless they are all positive definite."""
        matrices = np.tile(np.eye(len(self.kinds)), (len(cell_rows), 1, 1))
        for a, b, slot in zip(*self._couples, eta[self._starts[-1] :], strict=True):
            matrices[:, a, b] = matrices[:, b, a] = np.tanh(_of_rows(slot, cell_rows))
        if np.isnan(matrices).any():
            return None
        definite = (np.linalg.eigvalsh(matrices) > _LEAST_EIGENVALUE).all()
        return matrices if definite else None


def _fill(
    table: Array,
    lines: Index,
    group: _Group,
    correlation: Array,
    eta: Sequence[Array],
    level: int,
    order: int,
) -> None:
    """Write a group's value and derivatives at its place among the sorted rows."""
    pattern, nodes = group.pattern, table.shape[1]
    slots, members = pattern.slots, pattern.members
    correlation = correlation[members[:, None], members]
    joint = Joint(correlation, pattern.ends, order)
    rho = correlation[pairs(len(members), 1)][:, None]
    j, k = pairs(len(slots), 0)
    width = len(slots) ** max(order, 1)
    step = min(max(_CACHED_NUMBERS // width, _ENOUGH_ROWS), _MOST_NUMBERS // width)
    step = max(step // nodes, 1)
    for start in range(0, len(group.rows), step):
        part = slice(start, start + step)
        rows = group.rows[part]
        z, roots, lower, upper = _standardise(
            pattern, group.values[:, part], eta, rows, nodes
        )
        points = Points(
            np.tile(group.keys[part], nodes), _SOBOL_POWER + level, level + 1
        )
        value, first, second = _in_slots(
            joint.expansion(z, lower, upper, points), pattern, z, roots, rho, order
        )
        own = table[:, :, group.start + start :][:, :, : len(rows)]
        own[0] = value.reshape(nodes, -1)
        if order > 0:
            own[1 + slots] = first.reshape(len(slots), nodes, -1)
        if order > 1:
            own[lines[slots[j], slots[k]]] = second.reshape(len(j), nodes, -1)


def _standardise(
    pattern: _Pattern, values: Array, eta: Sequence[Array], rows: Index, nodes: int
) -> tuple[Array, Array, Array, Array]:
    """The normal errors, their root precisions, and the limits of the other errors."""
    exact, size = pattern.exact, len(pattern.members)
    z, roots = np.empty((2, exact, nodes, len(rows)))
    lower, upper = np.empty((2, size - exact, nodes, len(rows)))
    for a, (slot, y) in enumerate(zip(pattern.slots.tolist(), values, strict=False)):
        mean = _of_rows(eta[slot], rows)
        if a < exact:
            z[a], roots[a] = y - mean, np.exp(_of_rows(eta[slot + 1], rows) / 2)
        elif pattern.ends[a - exact] == 1:
            lower[a - exact] = np.where(y == 1, -mean, -np.inf)
            upper[a - exact] = np.where(y == 1, np.inf, -mean)
        else:
            above, below = _of_rows(eta[slot + 1], rows), _of_rows(eta[slot + 2], rows)
            lower[a - exact] = np.where(y == -1, -np.inf, below - mean)
            upper[a - exact] = np.where(y == 1, np.inf, above - mean)
    z *= roots
    count = nodes * len(rows)
    return (
        z.reshape(exact, count),
        roots.reshape(exact, count),
        lower.reshape(-1, count),
        upper.reshape(-1, count),
    )


def _in_slots(
    found: Expansion, pattern: _Pattern, z: Array, roots: Array, rho: Array, order: int
) -> Expansion:
    """The chain rule to the pattern's slots; the Hessian as its upper triangle."""
    value = found.value + np.log(roots).sum(axis=0)
    if order == 0:
        return Expansion(value)
    exact, size, at = pattern.exact, len(pattern.members), pattern.coordinates
    precisions = slice(size, size + exact)
    couples = slice(precisions.stop, precisions.stop + len(rho))
    rates = np.empty((len(at), len(value)))  # of each slot's coordinate
    rates[:exact], rates[exact:size], rates[precisions] = -roots, -1, z / 2
    rates[couples], rates[couples.stop :] = (1 - rho) * (1 + rho), 1
    first = found.gradient[at] * rates
    second = found.hessian
    if order > 1:
        j, k = pairs(len(at), 0)
        second = second[at[j], at[k]]
        second *= rates[j]
        second *= rates[k]
        diagonal = np.flatnonzero(j == k)
        second[diagonal[:exact] + size] += first[:exact] / 2  # mean with log precision
        second[diagonal[precisions]] += first[precisions] / 2
        second[diagonal[couples]] -= 2 * rho * first[couples]
    first[precisions] += 0.5
    return Expansion(value, first, second)


def _of_rows(slot: Array, rows: Index) -> Array:
    return slot if slot.shape[-1] == 1 else slot.take(rows, axis=-1)


def with_error(
    family: Family, eta: Sequence[Array], cuts: Array, error: Array
) -> Array:
    """A member's response, given its standard normal error."""
    if not isinstance(family, Categories):
        return np.asarray(eta[0] + np.exp(-eta[1] / 2) * error)
    above = sum(eta[0] + error > cut for cut in (cuts if family.n_cuts else [0.0]))
    return np.asarray(np.take(family.codes, above))
