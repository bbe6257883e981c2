"""Reads what one analysis gave, whichever library it came from."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from missfit.errors import ModelError, NotIdentifiedError
from missfit.inference.estimates import Estimates
from missfit.numerics.arrays import Array
from missfit.numerics.rank import dependent_sets


@dataclass(frozen=True)
class Result:
    names: list[str]
    values: Array
    covariance: Array  # NaN where it is unknown
    df: Array  # had nothing been missing
    own_df: Array  # what its own intervals use
    failure: str | None


def read_result(result: Any) -> Result:
    if hasattr(result, "params") and hasattr(result, "cov_params"):
        estimate, variance = result.params, result.cov_params
        variance = variance() if callable(variance) else variance
    elif hasattr(result, "margeff_cov"):  # from statsmodels' get_margeff()
        estimate, variance = _effects(result), result.margeff_cov
        result = result.results
    elif isinstance(result, tuple | list) and len(result) == 2:
        estimate, variance = result
    else:
        raise ModelError(
            f"A {type(result).__name__} cannot be pooled, since it has no variance. "
            "Give an object with params and cov_params(), or a pair (estimate, "
            "variance)."
        )
    terms = getattr(getattr(result, "model", None), "exog_names", None)
    if isinstance(estimate, np.ndarray) and estimate.shape == (len(terms or ()),):
        estimate = pd.Series(estimate, terms)
    if (
        terms
        and isinstance(estimate, np.ndarray)
        and estimate.shape[:-1] == (len(terms),)
    ):
        estimate = pd.DataFrame(estimate, terms)
    if isinstance(estimate, pd.DataFrame):  # a column for each equation
        names = [f"{left}~{term}" for left in estimate for term in estimate.index]
        estimate = pd.Series(estimate.to_numpy().ravel("F"), names)
        variance = np.asarray(variance)
    try:
        names, values, covariance = _arrays(estimate, variance)
    except TypeError, ValueError, KeyError:
        raise ModelError(
            "The estimate must be a number, or a vector with distinct names, and its "
            "variance a number, vector or matrix to match. Check shapes and names."
        ) from None
    if (negative := np.diag(covariance) < 0).any():
        raise ModelError(
            f"The variance of {names[negative.argmax()]!r} is negative. Give the "
            "estimate first, and its squared standard error second."
        )
    _check_rank(result, names)
    df, own_df = (np.full(len(names), x) for x in _degrees(result, len(names)))
    return Result(names, values, covariance, df, own_df, _failure(result))


def _effects(margins: Any) -> Any:
    if np.ndim(margins.margeff) > 1:
        raise ModelError(
            "statsmodels' margins can be pooled only for one equation, averaged or at "
            "one point. Use the default at=, or the margins() of mf.fit."
        )
    return pd.Series(margins.margeff, margins.summary_frame().index)


def _arrays(estimate: Any, variance: Any) -> tuple[list[str], Array, Array]:
    estimate, variance = (
        pd.Series(x) if isinstance(x, Mapping) else x for x in (estimate, variance)
    )
    values = np.array(estimate, dtype=float, ndmin=1)
    names = [f"estimate[{k}]" for k in range(len(values))]
    if isinstance(estimate, pd.Series):
        labels, names = estimate.index, list(map(str, estimate.index))
        labelled = isinstance(variance, pd.Series | pd.DataFrame)
        numbered = labelled and isinstance(variance.index, pd.RangeIndex)
        in_order = numbered and labels.inferred_type == "string"
        if labelled and not (in_order or variance.index.equals(labels)):
            if isinstance(variance, pd.DataFrame):
                variance = variance[labels]
            variance = variance.loc[labels]
    elif np.ndim(estimate) == 0:
        names = ["estimate"]
    covariance, size = np.array(variance, dtype=float, ndmin=1), len(values)
    if covariance.shape == (size,):
        covariance = np.where(np.eye(size, dtype=bool), covariance, np.nan)
    if values.ndim > 1 or covariance.shape != (size, size):
        raise ValueError
    if estimate is None or variance is None or not size or len(set(names)) < size:
        raise ValueError
    return names, values, covariance


def _check_rank(result: Any, names: list[str]) -> None:
    """statsmodels gives a number even for a term that its data cannot determine."""
    design = getattr(getattr(result, "model", None), "exog", None)
    if isinstance(design, np.ndarray) and design.shape[1:] == (len(names),):
        for members in dependent_sets(design.T.astype(float), constant=False):
            listed = ", ".join(repr(names[k]) for k in members)
            why = "are collinear" if len(members) > 1 else "is 0 in every row"
            raise NotIdentifiedError(
                f"{listed} {why}, and cannot be estimated. Merge rare levels, or drop "
                "the term."
            )


def _degrees(result: Any, size: int) -> tuple[Any, Any]:
    if isinstance(result, Estimates):
        own, rows = result._df, getattr(result, "nobs", 0)
        return np.where(np.isinf(own), _known(rows - size), own), own
    # With clustered errors, statsmodels keeps the design's apart.
    given = (getattr(result, n, None) for n in ("df_resid_inference", "df_resid"))
    df = _known(next((x for x in given if x is not None), None))
    return df, df if getattr(result, "use_t", True) else math.inf


def _known(df: Any) -> float:
    return float(df) if isinstance(df, Real) and float(df) > 0 else math.inf


def _failure(result: Any) -> str | None:
    """Why the result is not to be used; "" if it does not say why."""
    if isinstance(result, Estimates):
        # What is derived from a fit has no flag, only the fit's warning.
        converged = getattr(result, "converged", result._warning() is None)
        return None if converged else result._warning() or ""
    search = getattr(result, "mle_retvals", None)
    reached = search.get("converged", True) if isinstance(search, Mapping) else True
    return None if reached and getattr(result, "converged", True) else ""
