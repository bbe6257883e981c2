"""Functions in a formula that learn from the data: centring, splines and scores.

Each takes the observed values and its arguments, and returns a fixed function that
is then used for completions and new rows alike.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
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


def _standardise(mean: float, deviation: float, x: Array) -> Array:
    return (x - mean) / deviation


def _center(x: Array) -> Learnt:
    return Learnt(partial(_standardise, x.mean(), 1.0))


def _scale(x: Array) -> Learnt:
    return Learnt(partial(_standardise, x.mean(), x.std(ddof=1) or 1.0))


def _normal_score(x: Array) -> Learnt:
    return Learnt(score_map(x, None).score)


def _expand(
    name: str, arguments: list[int], options: dict[str, Any], x: Array
) -> Array:
    found = FORMULAIC[name](x, *arguments, **options)
    columns = getattr(found, "__wrapped__", found)
    if isinstance(columns, dict):
        return np.array(list(columns.values()))
    return np.asarray(columns).T


def _basis(name: str, x: Array, /, *arguments: Any, **named: Any) -> Learnt:
    sizes = {k: named.pop(k) for k in ("df", "degree") if k in named}
    if any(not 0 < n <= _MAX_COLUMNS or n % 1 for n in (*arguments, *sizes.values())):
        raise ValueError("df and degree are small whole numbers")
    state: dict[str, Any] = {}
    options = named | {key: int(n) for key, n in sizes.items()} | {"_state": state}
    apply = partial(_expand, name, list(map(int, arguments)), options)
    apply(x)
    return Learnt(apply, list(state.get("knots", ())))


TRANSFORMS: dict[str, Callable[..., Learnt]] = {
    "center": _center,
    "scale": _scale,
    "normal_score": _normal_score,
    "poly": partial(_basis, "poly"),
    # A missing value can lie beyond the values seen, so a spline must go on there.
    "bs": partial(_basis, "bs", extrapolation="extend"),
    "cr": partial(_basis, "cr"),
    "ns": partial(_basis, "cr", constraints="center"),
}
