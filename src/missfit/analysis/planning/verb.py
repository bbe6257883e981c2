"""`plan`: what a study with gaps would show, before any data are collected."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pandas as pd

from missfit.analysis.model_file.contents import is_model_file
from missfit.analysis.model_file.verb import plan_keywords
from missfit.analysis.planning.request import Request, overridden, read_known
from missfit.analysis.planning.result import Plan
from missfit.analysis.result import Fit
from missfit.errors import ModelError
from missfit.model.spec import Model


def plan(
    model: Model | Fit | str | os.PathLike[str] | Sequence[str | Fit],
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
        equation without a family is normal. Its missingness equations make the gaps;
        to add some to a pilot, list them after it.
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
    stated = {"params": params, "patterns": patterns, "n": n, "design": design}
    stated |= {"known": read_known(known) or None, "weights": weights}
    if isinstance(model, str | os.PathLike) and is_model_file(model):
        for name in keywords:
            raise ModelError(f"{name}= was given beside a model file. Put it there.")
        return Plan(Request.of(**_beside_file(plan_keywords(model), stated)))
    return Plan(Request.of(model, **stated, **keywords))


def _beside_file(filed: dict[str, Any], stated: dict[str, Any]) -> dict[str, Any]:
    """An argument takes the place of its key, and a parameter that of its value."""
    found = stated | filed | {k: x for k, x in stated.items() if x is not None}
    if "params" in filed and not isinstance(stated["params"], Fit | None):
        found["params"] = overridden(filed["params"], stated["params"])
    return found
