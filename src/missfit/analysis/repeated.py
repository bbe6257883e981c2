"""An analysis that `bootstrap` or `study` repeats: its seeds, columns and numbers."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd

from missfit.analysis.simulate import read_seed
from missfit.data.identifiers import IDENTIFIER
from missfit.data.kinds import Kinds, classify
from missfit.data.table import Table
from missfit.errors import ModelError
from missfit.imputation.repetition import CURRENT
from missfit.numerics.arrays import Array

_TYPE_OF_CARRIED = {IDENTIFIER: "id", "is free text": "text"}


def classified(
    table: Table, types: Mapping[Any, Any] | None, skip: Collection[str]
) -> Kinds:
    """A resample carries through the columns that the data did."""
    repetition = CURRENT.get()
    if repetition is None:
        return classify(table, types, skip)
    if repetition.key is not None:
        known = {n: word for n, word in repetition.carried.items() if n in table.names}
        return classify(table, {**known, **(types or {})}, skip)
    kinds, declared = classify(table, types, skip), set(map(str, types or ()))
    for name, reason in kinds.carried.items():
        if reason in _TYPE_OF_CARRIED and name not in declared:
            repetition.carried[name] = _TYPE_OF_CARRIED[reason]
    return kinds


def seed_for(given: int | None) -> int:
    seed, repetition = read_seed(given), CURRENT.get()
    if repetition is None:
        return seed
    return repetition.seed(None if given is None else seed)


def with_seed(
    function: Callable[..., Any],
) -> Callable[[Any, np.random.Generator], Any]:
    """A function that requires an argument named `seed` is given one."""
    try:
        seed = inspect.signature(function).parameters.get("seed")
    except ValueError:  # some built-in functions have no signature
        seed = None
    if seed is None or seed.default is not seed.empty:
        return lambda data, _: function(data)
    return lambda data, rng: function(data, seed=int(rng.integers(2**32)))


def convergence_flag(result: Any) -> bool | None:
    """None if the result does not say."""
    if isinstance(result, pd.Series | pd.DataFrame):
        return None
    search = getattr(result, "mle_retvals", None)  # statsmodels
    flag = search.get("converged") if isinstance(search, Mapping) else None
    flag = getattr(result, "converged", flag)
    return None if flag is None else bool(flag)


def has_converged(result: Any) -> bool:
    return convergence_flag(result) is not False


def numbers_of(result: Any) -> tuple[list[str], Array]:
    """The names and values of whatever the user's function gave."""
    given = (
        result if isinstance(result, pd.Series) else getattr(result, "params", result)
    )
    keyed = isinstance(given, Mapping | pd.Series)
    try:
        values = np.array([x for _, x in given.items()] if keyed else given, float)
    except TypeError, ValueError:
        values = np.empty(0)
    if given is None or not values.size or values.ndim > 1:
        raise ModelError(
            f"The function gave a {type(result).__name__}. It must give a number, a "
            "flat array, Series or mapping of numbers, or a result that has params."
        )
    names = (
        ["value"] if values.ndim == 0 else [f"value[{k}]" for k in range(len(values))]
    )
    names = [str(name) for name, _ in given.items()] if keyed else names
    if len(set(names)) < len(names):
        raise ModelError(
            "The function gave two values one name. Name each its own way."
        )
    return names, values.reshape(-1)
