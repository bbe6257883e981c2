"""`bootstrap`: standard errors from redoing a whole analysis in each resample."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from missfit.analysis.job import read_table, read_workers
from missfit.analysis.repeated import has_converged, numbers_of, seed_for, with_seed
from missfit.analysis.sampling import read_design
from missfit.data.table import Table
from missfit.errors import ConvergenceWarning, ModelError
from missfit.imputation.repetition import Repetition
from missfit.inference.estimate import Control
from missfit.inference.estimates import Estimates, critical_value
from missfit.inference.resampling import NOT_CONVERGED, Replicates, covariance_of
from missfit.numerics.arrays import Array, Index
from missfit.numerics.parallel import numerical_work


class Bootstrap(Estimates):
    """The estimates from the data, with the covariance of their replicates.

    Attributes
    ----------
    failed, failures
        How many replicates failed or did not converge; and how many for each cause.
    converged
        False if over a tenth did, or if the analysis of the data did not converge.
    """

    def __init__(
        self, original: Any, found: Replicates, df: float, notes: list[str]
    ) -> None:
        estimates = _numbers(original)
        covariance = covariance_of(found.values)
        failure = found.failure
        if not has_converged(original):
            failure = "The analysis of the data itself did not converge."
        super().__init__(
            list(estimates.index),
            np.asarray(estimates, float),
            covariance,
            df=df,
            notes=[*notes, *found.notes, *filter(None, [failure])],
            title="Bootstrap",
        )
        if isinstance(original, Estimates):
            self._terms, self._ratio = original._terms, original._ratio
            self._positive = original._positive
            self._title = f"Bootstrap of {original._title}".removesuffix(" of ")
        self._found, self._inherited_warning = found, failure
        self.converged, self.seed = failure is None, found.seed
        self.failed, self.failures = found.failed, dict(found.failures)

    @property
    def replicates(self) -> pd.DataFrame:
        """A row for each replicate; that of one that failed is blank."""
        return pd.DataFrame(self._found.values, columns=list(self._names), copy=True)

    @property
    def bias(self) -> pd.Series[float]:
        """The replicates' mean less the estimate."""
        return self.replicates.mean() - self.params

    def percentile_interval(self, alpha: float = 0.05) -> pd.DataFrame:
        """Quantiles of the replicates, laid out as in `conf_int`."""
        critical_value(alpha, math.inf)  # refuses a bad alpha
        limits = self.replicates.quantile([alpha / 2, 1 - alpha / 2])
        return limits.reset_index(drop=True).T

    def _facts(self) -> list[tuple[str, str]]:
        count = len(self._found.values)
        return [("Replicates", f"{count:,}, of which {self.failed:,} failed")]


def bootstrap(
    function: Callable[..., Any],
    data: Any,
    replicates: int = 1_000,
    *,
    cluster: Any = None,
    strata: Any = None,
    seed: int | None = None,
    n_jobs: int | None = None,
) -> Bootstrap:
    """Resample whole rows, incomplete ones too, and redo `function` on each resample.

    Parameters
    ----------
    function
        Takes a table of the kind of `data`, and gives a number, an array, a Series, a
        mapping, or a result with `params`. Do any filling or weighting inside it. If
        it requires an argument named `seed`, each call is given its own. `mf.fill`
        draws afresh in each resample, with a fixed seed or with none.
    cluster, strata
        Each a column's name, or a value for each row. Whole clusters are drawn, within
        strata. A named cluster column is renumbered, so one drawn twice is two.
    seed, n_jobs
        The resamples depend on the seed, and not on the number of threads.
    """
    if not callable(function):
        raise ModelError(
            "bootstrap takes a function of a table first, as in "
            "mf.bootstrap(lambda d: mf.fit('y ~ x', d), data, 500)."
        )
    count = Control(replicates=replicates).replicates
    table, seed, n_jobs = read_table(data), seed_for(seed), read_workers(n_jobs)
    data = pd.DataFrame(dict(data)) if isinstance(data, Mapping) else data
    everyone = np.ones(table.rows, dtype=bool)
    design = read_design(table, cluster, strata, everyone, everyone)
    named = cluster[0] if isinstance(cluster, list) and len(cluster) == 1 else cluster
    label = str(named) if isinstance(named, str | int) else None
    analyse = with_seed(function)

    own = data.copy() if isinstance(data, pd.DataFrame) else _taken(data, design.rows)
    stream = np.random.default_rng(seed)
    first = Repetition(stream.spawn(1)[0])
    with first.running():
        original = analyse(own, stream)
    estimates = _numbers(original)

    def one(rng: np.random.Generator) -> Array | str:
        rows, draws = design.resampled_rows(rng)
        resample = _taken(data, rows)
        if label is not None:
            resample = _renumbered(resample, table, label, draws)
        try:
            with first.again(rng).running():
                return _matched(analyse(resample, rng), estimates)
        except Exception as error:  # whatever the user's analysis raises is counted
            return f"{type(error).__name__}: {error}"

    with numerical_work(), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the analysis of the data has given them once
        found = Replicates.run(one, (count, len(estimates)), seed, n_jobs)
    unit = "rows" if cluster is None else "clusters"
    notes = [
        f"Whole {unit} were resampled{'' if strata is None else ' within strata'}."
    ]
    simple = cluster is None and strata is None
    df = math.inf if simple else design.degrees_of_freedom(design.rows)
    result = Bootstrap(original, found, df, notes)
    if not result.converged:
        warnings.warn(result.notes[-1], ConvergenceWarning, stacklevel=2)
    return result


def _taken(data: Any, rows: Index) -> Any:
    if isinstance(data, pd.DataFrame):
        return data.take(rows).reset_index(drop=True)
    return nw.from_native(data, eager_only=True)[rows].to_native()


def _renumbered(data: Any, table: Table, name: str, draws: Index) -> Any:
    """Labels that were not numbers stay text, so that a formula reads them alike."""
    labels = draws if table.series(name).dtype.kind in "iuf" else draws.astype(str)
    if isinstance(data, pd.DataFrame):
        data[next(column for column in data if str(column) == name)] = labels
        return data
    frame = nw.from_native(data, eager_only=True)
    column = nw.new_series(name, labels, backend=frame.implementation)
    return frame.with_columns(column).to_native()


def _numbers(result: Any) -> pd.Series[float]:
    names, values = numbers_of(result)
    return pd.Series(values, names, dtype=float)


def _matched(result: Any, estimates: pd.Series[float]) -> Array | str:
    """A replicate's values in the order of the `estimates`, or why they will not do."""
    if not has_converged(result):
        return NOT_CONVERGED
    own = _numbers(result)
    # A lost level may have been the reference, and then no term means what it did.
    if odd := sorted(set(own.index) ^ set(estimates.index)):
        return f"the terms were not those of the data, as to {odd[0]!r}"
    values, defined = own[estimates.index].to_numpy(), np.isfinite(estimates.to_numpy())
    if (bad := defined & ~np.isfinite(values)).any():
        return f"{estimates.index[bad][0]!r} was infinite or undefined"
    return np.where(defined, values, np.nan)
