"""A function's value and derivatives, carried through sums, logs and compositions.

A jet maps () to the value, (j,) to the derivative in variable j, and (j, k), with
j <= k, to a second derivative. What it leaves out is zero.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import reduce
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

Key = tuple[int, ...]
Jet = dict[Key, Any]


def up_to(order: int, jet: Jet) -> Jet:
    return {key: x for key, x in jet.items() if len(key) <= order}


def variables(jet: Jet) -> list[int]:
    return sorted(key[0] for key in jet if len(key) == 1)


def added(*jets: Jet) -> Jet:
    return _collected(item for jet in jets for item in jet.items())


def scaled(jet: Jet, factor: Any) -> Jet:
    return {key: factor * x for key, x in jet.items()}


def raised(jet: Jet, level: Any, order: int) -> Iterator[tuple[Key, Any]]:
    """The entries of exp(jet - level), one at a time since they may be large."""
    value = np.exp(jet[()] - level)
    yield (), value
    own = variables(jet) if order else []
    for place, j in enumerate(own):
        first = value * jet[j,]
        yield (j,), first
        for k in own[place:] if order > 1 else ():
            second = first * jet[k,]
            yield (j, k), second + value * jet[j, k] if (j, k) in jet else second


def logged(jet: Jet, level: Any, order: int) -> Jet:
    """level + log(jet)."""
    inverse = 1 / jet[()]
    found = {key: x * inverse for key, x in jet.items() if key}
    for j, k in combinations_with_replacement(variables(jet) if order > 1 else (), 2):
        found[j, k] = found.get((j, k), 0.0) - found[j,] * found[k,]
    return found | {(): level + np.log(jet[()])}


def log_total(jets: Sequence[Jet], order: int) -> Jet:
    """The log of the sum of the exponentials."""
    top = reduce(np.maximum, (jet[()] for jet in jets))
    total = _collected(item for jet in jets for item in raised(jet, top, order))
    return logged(total, top, order)


def chained(outer: Jet, inner: Mapping[int, Jet]) -> Jet:
    """`outer` with some variables replaced by functions, whose values are not needed.

    Both must stop at the same order.
    """
    own = {i: inner.get(i, {(i,): 1}) for i in variables(outer)}
    slopes = {i: [(j, jet[j,]) for j in variables(jet)] for i, jet in own.items()}
    halves = _collected(
        ((other, j), _times(x, slope))
        for key, x in outer.items()
        if len(key) == 2
        for i, other in dict.fromkeys([key, key[::-1]])
        for j, slope in slopes[i]
    )

    def terms() -> Iterator[tuple[Key, Any]]:
        yield (), outer[()]
        for i, jet in own.items():
            yield from ((key, _times(outer[i,], x)) for key, x in jet.items() if key)
        for (i, j), half in halves.items():
            yield from (((j, k), _times(half, x)) for k, x in slopes[i] if j <= k)

    return _collected(terms())


def placed(jet: Jet, part: Jet, where: Any, shape: tuple[int, ...]) -> Jet:
    """A copy of `jet`, of the full `shape`, in which `part` stands at `where`."""
    found = {key: np.full(shape, jet.get(key, 0.0)) for key in jet | part}
    for key, x in found.items():
        x[where] = part.get(key, 0.0)
    return found


def _times(x: Any, factor: Any) -> Any:
    return x if isinstance(factor, int) and factor == 1 else x * factor


def _collected(items: Iterable[tuple[Key, Any]]) -> Jet:
    total: Jet = {}
    for key, x in items:
        total[key] = total[key] + x if key in total else x
    return total
