"""Functions in a formula that learn from the data: centring, splines and scores.

Each takes the observed values and its arguments, and returns a fixed function that
is then used for completions and new rows alike.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from formulaic.transforms import TRANSFORMS as FORMULAIC

from missfit.families.scores import score_map
from missfit.numerics.arrays import Array

_MAX_COLUMNS = 100


@dataclass(frozen=True)
class Learnt:
    apply: Callable[[Array], Array]  # gives (N,), or (columns, N) for a basis
    knots: list[float] = field(default_factory=list)


def _center(x: Array) -> Learnt:
    mean = x.mean()
    return Learnt(lambda new: new - mean)


def _scale(x: Array) -> Learnt:
    mean, deviation = x.mean(), x.std(ddof=1) or 1.0
    return Learnt(lambda new: (new - mean) / deviation)


def _normal_score(x: Array) -> Learnt:
    return Learnt(score_map(x, None).score)


def _basis(name: str, **preset: Any) -> Callable[..., Learnt]:
    def learn(x: Array, *arguments: Any, **named: Any) -> Learnt:
        sizes = {k: named.pop(k) for k in ("df", "degree") if k in named}
        if any(
            not 0 < n <= _MAX_COLUMNS or n % 1 for n in (*arguments, *sizes.values())
        ):
            raise ValueError("df and degree are small whole numbers")
        options = preset | named | {key: int(n) for key, n in sizes.items()}
        state: dict[str, Any] = {}

        def apply(new: Array) -> Array:
            found = FORMULAIC[name](new, *map(int, arguments), **options, _state=state)
            columns = getattr(found, "__wrapped__", found)
            if isinstance(columns, dict):
                return np.array(list(columns.values()))
            return np.asarray(columns).T

        apply(x)
        return Learnt(apply, list(state.get("knots", ())))

    return learn


TRANSFORMS: dict[str, Callable[..., Learnt]] = {
    "center": _center,
    "scale": _scale,
    "normal_score": _normal_score,
    "poly": _basis("poly"),
    # A missing value can lie beyond the values seen, so a spline must go on there.
    "bs": _basis("bs", extrapolation="extend"),
    "cr": _basis("cr"),
    "ns": _basis("cr", constraints="center"),
}
