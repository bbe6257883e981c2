"""Donors for predictive mean matching, found by one sort."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from missfit.numerics.arrays import Array, Index

DONORS = 5
_OFFSET = 16  # scores are of order 1, and must be rounded alike near 0


class Donors:
    """`scores` are theirs, rising, and `order` the position of each as given.

    If they come `shuffled`, as a resample does, their order settles any short tie.
    """

    def __init__(self, scores: Array, shuffled: bool = False) -> None:
        self.scores, self.order = _sorted(scores)
        lag = 2 * DONORS if shuffled else 1
        self._tied = bool((self.scores[lag:] == self.scores[:-lag]).any())

    def nearest(
        self, recipients: Array, rng: np.random.Generator, count: int = DONORS
    ) -> Index:
        """For each recipient's score, the position of one of the `count` nearest.

        Donors with equal scores are equally likely, afresh for each recipient.
        """
        wanted, turn = _sorted(recipients)  # a search is several times faster in order
        scores, count = self.scores, min(count, len(self.scores))
        # The window moves on when the donor after it is nearer than its first.
        place = (scores[:-count] + scores[count:]).searchsorted(2 * wanted)
        place += (rng.random(len(wanted)) * count).astype(np.intp)
        if self._tied:
            found = scores.take(place)
            place = scores.searchsorted(found)
            ties = scores.searchsorted(found, "right") - place
            place += (rng.random(len(wanted)) * ties).astype(np.intp)
        chosen = np.empty(len(wanted), dtype=np.intp)
        chosen[turn] = self.order.take(place)
        return chosen


def _sorted(scores: Array) -> tuple[NDArray[Any], Index]:
    """In single precision, which keeps rounding from splitting a tie, and their order.

    Each position rides in the spare bits of a double, since argsort is slow.
    """
    packed = (scores + _OFFSET).astype(np.float32).astype(np.float64)
    bits = packed.view(np.int64)
    bits |= np.arange(len(bits))
    packed.sort()
    return packed.astype(np.float32) - _OFFSET, bits & (2**28 - 1)
