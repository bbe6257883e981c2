"""`plan`: what a study with gaps would show, before any data are collected."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pandas as pd

from missfit.analysis.planning.request import Request
from missfit.analysis.planning.result import Plan
from missfit.analysis.result import Fit
from missfit.model.spec import Model


def plan(
    model: Model | Fit | str | os.PathLike[str] | Sequence[str],
    params: Mapping[str, float] | pd.Series[float] | Fit | None = None,
    patterns: Any = None,
    n: float | None = None,
    design: Any = None,
    known: str | Iterable[str] = (),
    *,
    weights: Any = None,
    **keywords: Any,
) -> Plan:
    """The precision, power and bias of complete-case, complete-response and full fits.

    Parameters
    ----------
    model
        Formulas, an `mf.Model`, the path of a model file, or a `Fit` to pilot data. An
        equation without a family is normal. Its missingness equations make the gaps.
    params
        A value for every parameter, by its joint name, or a pilot `Fit`. Beside a
        pilot, those that are to differ from its estimates.
    patterns
        A tuple of observed variables to its number of rows, as in
        {("x", "y"): 50, ("y",): 200}; or `mf.two_phase`, or `mf.split_form`. Counts
        suit gaps that depend on the complete predictors alone.
    n
        The rows in the study. Beside counts, it rescales them.
    design, weights
        A table of the complete predictors' values, or a mapping from pattern to table,
        and its column of weights if the rows are not equally common.
    known
        Joint names of parameters that will not be estimated. "variances" stands for
        every sigma.
    keywords
        As in `mf.Model`.
    """
    return Plan(
        Request.of(model, params, patterns, n, design, known, weights, **keywords)
    )
