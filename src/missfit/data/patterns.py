"""Which cells are missing together: patterns, pairs, flux and monotone order.

A cell is seen, hidden, or neither, when there is no value to find.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from missfit.numerics.arrays import Array, Index, Mask

_BLOCK_CELLS = 500_000


def sorted_by_pattern(bits: Mask) -> tuple[Index, Index]:
    """Of (variables, rows): an order of the rows, and where each pattern starts."""
    # Bytes hold any number of variables, where an integer key would overflow.
    packed = np.zeros((len(bits) // 8 + 1, bits.shape[1]), np.uint8)
    for place in range(8):  # np.packbits is slow across rows
        own = bits[place::8].view(np.uint8)
        packed[: len(own)] |= own * np.uint8(128 >> place)
    order = np.lexsort(packed)
    changes = np.diff(packed.take(order, axis=1), axis=1).any(axis=0)
    return order, np.append(0, np.flatnonzero(changes) + 1)


@dataclass(frozen=True)
class Pairs:
    """Counts of cases, each (variables, variables)."""

    both: Index
    only_first: Index  # the first is seen and the second hidden
    neither: Index


@dataclass(frozen=True)
class Patterns:
    """The distinct rows of a table's gaps: the commonest first, then the fullest."""

    seen: Mask  # (variables, patterns)
    hidden: Mask
    counts: Index
    of_row: Index

    @staticmethod
    def of(seen: Mask, hidden: Mask, counts: Index) -> Patterns:
        """From masks (variables, rows), and the cases that each row stands for."""
        three_states = ~(seen | hidden).all(axis=1)
        order, starts = sorted_by_pattern(
            np.vstack([seen[~seen.all(axis=1)], hidden[three_states]])
        )
        totals, first = np.add.reduceat(counts[order], starts), order[starts]
        rank = np.lexsort([-seen.take(first, axis=1).sum(axis=0), -totals])
        place, of_row = np.empty_like(rank), np.empty_like(order)
        place[rank] = np.arange(len(rank))
        of_row[order] = np.repeat(place, np.diff(starts, append=len(order)))
        seen, hidden = (mask.take(first[rank], axis=1) for mask in (seen, hidden))
        return Patterns(seen, hidden, totals[rank], of_row)

    @property
    def inapplicable(self) -> Mask:
        return ~(self.seen | self.hidden)

    def cases(self, masks: Mask | np.bool_) -> Index:
        """The count of cases in each of `masks` (..., patterns)."""
        return np.asarray(np.einsum("...k,k", masks, self.counts))

    def pairs(self) -> Pairs:
        size = len(self.seen)
        # Seen is what the other two states leave, so only theirs are multiplied.
        bits = np.vstack([self.hidden, self.inapplicable])
        used, step = np.flatnonzero(bits.any(axis=1)), _BLOCK_CELLS // size + 256
        sums = np.zeros((len(used), len(used)))
        for start in range(0, len(self.counts), step):
            block = bits[used, start : start + step].astype(float)
            sums += (block * self.counts[start : start + step]) @ block.T
        products = np.zeros((2 * size, 2 * size), np.int64)
        products[np.ix_(used, used)] = sums
        quarters = products.reshape(2, size, 2, size)
        unseen, neither = quarters.sum(axis=(0, 2)), quarters[0, :, 0]
        own = np.diag(unseen)
        return Pairs(
            both=self.counts.sum() - own - own[:, None] + unseen,
            only_first=np.diag(neither) - quarters[:, :, 0].sum(axis=0),
            neither=neither,
        )

    def out_of_order(self, order: Index) -> Mask:
        """The hidden cells that a seen one follows, with the variables in `order`."""
        later_seen = np.zeros(len(self.counts), bool)
        found = np.empty_like(self.hidden)
        for k in order[::-1]:
            found[k] = self.hidden[k] & later_seen
            later_seen |= self.seen[k]
        return found


def flux(pairs: Pairs) -> tuple[Array, Array]:
    r"""Influx and outflux (van Buuren 2018, section 4.1).

    With $u_{jk}$ the cases that have $j$ and lack $k$, influx is $\sum_k u_{kj}$ over
    the count of seen cells, and outflux $\sum_k u_{jk}$ over that of hidden ones.
    """
    seen, hidden = np.trace(pairs.both), np.trace(pairs.neither)
    influx = pairs.only_first.sum(axis=0) / max(seen, 1)
    if not hidden:
        return influx, np.ones(len(influx))  # as for any complete variable
    return influx, pairs.only_first.sum(axis=1) / hidden


def monotone_order(pairs: Pairs) -> Index:
    """An order in which nothing is seen after a gap, if any; else fewest gaps first.

    Counts of gaps alone would settle it, if every value applied.
    """
    left = np.argsort(np.diag(pairs.neither), kind="stable")
    conflicts, order = pairs.only_first.sum(axis=0), []
    while len(left):
        place = int((conflicts[left] == 0).argmax())
        order.append(left[place])
        conflicts = conflicts - pairs.only_first[left[place]]
        left = np.delete(left, place)
    return np.array(order)
