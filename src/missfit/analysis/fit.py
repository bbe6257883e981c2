"""`fit`: maximum likelihood from every row."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any

from missfit.analysis.result import Fit
from missfit.analysis.sampling import select
from missfit.analysis.simulate import read_seed
from missfit.data.table import Table
from missfit.errors import ConvergenceWarning, DataError, ModelError
from missfit.families import Family
from missfit.inference.estimate import METHODS, Control, estimate
from missfit.inference.fitted import COVARIANCES, Fitted
from missfit.model.binding import CASES, bind
from missfit.model.sample import read_columns
from missfit.model.spec import Model, as_model, check_choice
from missfit.numerics.parallel import numerical_work


def fit(
    model: Model | str | Sequence[str],
    data: Any,
    *,
    family: str | Family | Mapping[str, str | Family] | None = None,
    auxiliary: str | Iterable[str] = (),
    covariates: str = "auto",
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

    The gaps are taken to be missing at random.

    Parameters
    ----------
    model
        A formula, a list of them, or an `mf.Model`.
    data
        A pandas, Polars or Arrow table. It is not changed.
    family, auxiliary, covariates, fixed, equal
        As in `mf.Model`.
    cases
        "all" rows, those whose "response" is seen, or the "complete" ones.
    subset
        A condition such as "age >= 18", or a truth value for each row. The rows left
        out stay in the survey design.
    weights, cluster, strata
        Each a column's name, or a value for each row. `weights` are sampling weights
        unless wrapped in `mf.frequencies`.
    cov
        "observed" information or "robust". By default robust with a survey design,
        and otherwise observed, with a small-sample correction for a normal outcome.
    method
        Direct maximisation ("auto"), EM by weights ("em") or Monte Carlo EM ("mcem").
    seed
        For Monte Carlo EM; the other methods draw nothing.
    n_jobs
        Threads that share the blocks of rows. The result does not depend on it.
    control
        An `mf.Control`, or a mapping of its settings.
    """
    specified = as_model(
        model,
        family=family,
        auxiliary=auxiliary,
        covariates=covariates,
        fixed=fixed,
        equal=equal,
    )
    check_choice("cases", cases, CASES)
    check_choice("cov", cov, COVARIANCES)
    check_choice("method", method, METHODS)
    settings, seed = Control.of(control), read_seed(seed)
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise ModelError(f"n_jobs must be a number of workers, or -1, not {n_jobs!r}.")
    table = Table(data)
    if not table.rows:
        raise DataError(
            "The data have no rows. Check the file, and any filter or join."
        )

    with numerical_work():
        written = specified.written(table.names)
        sample, design = select(
            table,
            read_columns(specified, written, table),
            subset=subset,
            weights=weights,
            cluster=cluster,
            strata=strata,
        )
        bound = bind(specified, written, sample, cases)
        sampled = weights is not None and not sample.weights_are_counts
        del sample  # as large as the table
        solution, likelihood = estimate(
            bound, method=method, control=settings, seed=seed, n_jobs=n_jobs
        )
        fitted = Fitted(bound, solution, likelihood, design, cov, sampled)
        likelihood.release()
        result = Fit(specified, fitted, table, cases)
    if not result.converged:
        warnings.warn(str(fitted.failure), ConvergenceWarning, stacklevel=2)
    return result
