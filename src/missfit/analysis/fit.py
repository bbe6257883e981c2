"""`fit`: maximum likelihood from every row."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pandas as pd

from missfit.analysis.ignorability import ignorability_table
from missfit.analysis.job import Job
from missfit.analysis.result import Fit
from missfit.errors import ConvergenceWarning
from missfit.families import Family
from missfit.inference.estimate import Control
from missfit.model.spec import Bound, Model
from missfit.numerics.parallel import numerical_work


def fit(
    model: Model | str | Sequence[str],
    data: Any,
    *,
    family: str | Family | Mapping[str, str | Family] | None = None,
    auxiliary: str | Iterable[str] = (),
    covariates: str = "auto",
    bounds: Mapping[str, tuple[Bound, Bound]] | None = None,
    reasons: Mapping[str, str] | None = None,
    causes: str = "ordered",
    waves: Iterable[str] | None = None,
    correlated: bool = False,
    cells: str | Iterable[str] | None = None,
    per_cell: str | Iterable[str] = (),
    latent: str | Iterable[str] = (),
    fixed: Mapping[str, float] | None = None,
    equal: Iterable[Iterable[str]] = (),
    cases: str = "all",
    subset: Any = None,
    weights: Any = None,
    cluster: Any = None,
    strata: Any = None,
    cov: str | None = None,
    method: str = "auto",
    seed: int | None = None,
    n_jobs: int | None = None,
    control: Control | Mapping[str, Any] | None = None,
) -> Fit:
    """Fit a regression whose response and predictors may have gaps.

    A gap is taken to be at random unless the model has an equation for it, such as
    "missing(y) ~ y".

    Parameters
    ----------
    model
        A formula, a list of them, or an `mf.Model`.
    data
        A pandas, Polars or Arrow table. It is not changed.
    family, auxiliary, covariates, bounds, reasons, causes, waves
        As in `mf.Model`.
    correlated, cells, per_cell, latent, fixed, equal
        Likewise.
    cases
        "all" rows, those whose "response" is seen, or the "complete" ones.
    subset
        A condition such as "age >= 18", or a truth value for each row. The rows left
        out stay in the survey design.
    weights, cluster, strata
        Each a column's name, or a value for each row. `weights` are sampling weights
        unless wrapped in `mf.frequencies`. The result of `mf.weights` brings its
        clusters and strata, and its estimation enters the standard errors.
    cov
        "observed" information, "robust" or "bootstrap". By default robust with a
        survey design, and otherwise observed, with a small-sample correction for a
        normal outcome. `control` sets the bootstrap's `replicates`.
    method
        Direct maximisation ("auto"), EM by weights ("em") or Monte Carlo EM ("mcem").
    seed
        For Monte Carlo EM and the bootstrap; nothing else draws.
    n_jobs
        Threads that share the blocks of rows. The result does not depend on it.
    control
        An `mf.Control`, or a mapping of its settings.
    """
    job = Job.of(**locals())
    with numerical_work():
        fitted = job.fitted(*job.bind())
        result = Fit(job, fitted)
    if not result.converged:
        warnings.warn(str(fitted.failure), ConvergenceWarning, stacklevel=2)
    return result


def ignorability(
    model: Model | str | Sequence[str], data: Any, **keywords: Any
) -> pd.DataFrame:
    """What `fit(model, data).ignorability` would say, without fitting."""
    with numerical_work():
        return ignorability_table(Job.of(model, data, **keywords).bind()[0])
