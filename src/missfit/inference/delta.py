"""The delta method: the covariance of a smooth function of estimates."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from missfit.errors import ModelError
from missfit.inference.constraints import CoefficientReader
from missfit.numerics.arrays import Array

Quantities = Callable[[Any], Any] | str | Sequence[str] | Mapping[str, str]


def as_function(
    quantities: Quantities, names: Sequence[str]
) -> Callable[[Array], tuple[list[str], Array]]:
    """A function from the parameters to the quantities' labels and values."""
    if callable(quantities):
        index = pd.Index(names)
        return lambda at: _labelled(quantities(pd.Series(at, index, copy=True)))
    given: Any = [quantities] if isinstance(quantities, str) else quantities
    texts = given.values() if isinstance(given, Mapping) else given
    if not np.iterable(texts) or not all(isinstance(text, str) for text in texts):
        raise ModelError(
            "derive() cannot use its argument. Give a function of the parameters, "
            "an expression such as 'x / z', or a list or mapping of expressions."
        )
    reader = CoefficientReader(names)
    expressions = {
        label: reader.parse(reader.alias(text), text)
        for label, text in zip(given, texts, strict=True)
    }

    def evaluate(at: Array) -> tuple[list[str], Array]:
        values = dict(zip(reader.aliases.values(), at, strict=True))
        return _labelled({k: e.evaluate(values) for k, e in expressions.items()})

    return evaluate


def delta_method(
    function: Callable[[Array], Array], values: Array, covariance: Array, df: Array
) -> tuple[Array, Array]:
    r"""$J V J^\top$, and each quantity's smallest `df` among the parameters it uses."""
    variance = np.diag(covariance)
    known = np.isfinite(variance) & (variance >= 0)
    size = np.where(np.isfinite(values), np.abs(values), 0.0)
    scale = np.where(known, np.sqrt(np.abs(variance)), size + 1.0)
    # The floor keeps a very precise estimate from swallowing its own step.
    steps = np.maximum(1e-5 * scale, 1e-10 * size)
    with np.errstate(all="ignore"):
        centre = function(values)
        jacobian = np.zeros((len(centre), len(values)))
        for k in np.flatnonzero(variance != 0):
            up, down = values.copy(), values.copy()
            up[k] += steps[k]
            down[k] -= steps[k]
            change = function(up) - function(down)
            jacobian[:, k] = np.where(change == 0, 0.0, change / (up[k] - down[k]))
        slopes, block = jacobian[:, known], covariance[np.ix_(known, known)]
        result = slopes @ np.nan_to_num(block) @ slopes.T
        result[(slopes != 0) @ np.isnan(block) @ (slopes != 0).T] = np.nan
        result = (result + result.T) / 2
    np.fill_diagonal(result, np.maximum(np.diag(result), 0.0))
    uses = jacobian != 0
    unknown = uses[:, ~known].any(axis=1) | ~np.isfinite(centre)
    result[unknown] = result[:, unknown] = np.nan
    return result, np.where(uses, df, np.inf).min(axis=1, initial=np.inf)


def _labelled(result: Any) -> tuple[list[str], Array]:
    keyed = isinstance(result, Mapping | pd.Series)
    pairs = list(result.items()) if keyed else []
    try:
        values = np.array([v for _, v in pairs] if keyed else result, dtype=float)
    except TypeError, ValueError:
        values = np.empty(0)
    if result is None or values.size == 0 or values.ndim > 1:
        raise ModelError(
            "What derive() was given does not yield numbers. It must give a number, "
            "or a flat array, Series or mapping with at least one."
        )
    if values.ndim == 0:
        return ["derived"], values.reshape(1)
    labels = [str(label) for label, _ in pairs]
    return labels or [f"derived[{k}]" for k in range(len(values))], values
