"""`pooled_fit`: one model fitted to every completed table, and pooled."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from missfit.analysis import account, averages, prediction
from missfit.analysis.coefficients import coefficients_of, joint_estimates
from missfit.analysis.job import Job
from missfit.analysis.margins import marginal_effects
from missfit.analysis.pooled.prediction import (
    REMEDY,
    check_completions,
    check_same_rows,
    pooled_prediction,
)
from missfit.analysis.pooled.results import Result
from missfit.analysis.pooled.series import Series
from missfit.analysis.pooled.verb import (
    IDENTICAL,
    aligned,
    in_imputation,
    merged_notes,
    with_failures,
)
from missfit.data.table import Table
from missfit.display.progress import Progress
from missfit.errors import CodeWarning, ImputationWarning, ModelError
from missfit.inference.fitted import Fitted
from missfit.inference.pooling import Pooled, check_count
from missfit.model.bound import BoundModel
from missfit.model.derived import Indicator, sources
from missfit.model.spec import Model
from missfit.numerics.arrays import Array, Index, Mask
from missfit.numerics.parallel import numerical_work, parallel_map


@dataclass(frozen=True)
class _Kept:
    """All that is kept of one imputation's fit. Nothing in it grows with the rows."""

    theta: Array
    covariance: Array
    unknown: Mask
    df: float
    correction: float
    rows: int
    failure: str | None
    notes: Sequence[str]

    @staticmethod
    def of(fitted: Fitted) -> _Kept:
        return _Kept(
            fitted.theta,
            fitted.covariance,
            fitted.curvature.unknown,
            fitted.df,
            fitted.correction,
            fitted.model.count(fitted.adding),
            fitted.failure,
            fitted.curvature.notes,
        )

    def into(self, like: Fitted) -> Fitted:
        """A stand-in for the fit, which is enough to predict new rows."""
        fitted = copy.copy(like)
        fitted.theta, fitted.correction = self.theta, self.correction
        fitted.covariance = self.covariance * (np.nan if self.failure else 1)
        return fitted


def pooled_fit(
    model: Model | str | Sequence[str],
    tables: Sequence[pd.DataFrame],
    original: pd.DataFrame,
    keywords: Mapping[str, Any],
    *,
    notes: Sequence[str] = (),
    warning: str | None = None,
    complete: Callable[[Any], Sequence[Any]] | None = None,
) -> PooledFit:
    """Fit each of `tables`, which complete `original`, with the keywords of `fit`.

    `complete` imputes new rows, for predictions.
    """
    m = len(tables)
    check_count(m)
    job = Job.of(model, tables[0], **keywords)
    with numerical_work(), Progress(job.settings["control"].progress) as progress:
        series = Series(job, Table(original))
        first = series.fitted(*series.bound(None), None)
        kept, start = [_Kept.of(first)], None if first.failure else first.theta

        def one(k: int) -> _Kept:
            with in_imputation(k):
                bound, design = series.bound(tables[k])
                if design is first.design and _same(bound, first.model):
                    return kept[0]
                return _Kept.of(series.fitted(bound, design, start))

        for found in parallel_map(one, range(1, m), job.settings["n_jobs"]):
            kept.append(found)
            progress.update(f"Fitted {len(kept)} of {m} imputations")
    for suspicion in first.model.suspicions:
        warnings.warn(suspicion, CodeWarning, stacklevel=3)
    notes = [*notes, *_notes(series, first, kept)]
    if all(own is kept[0] for own in kept) and series.was_filled():
        warnings.warn(IDENTICAL, ImputationWarning, stacklevel=3)
        notes.append(IDENTICAL)
    warning = with_failures(warning, [own.failure for own in kept])
    return PooledFit(
        job.model, _Refits(series, tables, kept, complete), first, notes, warning
    )


def _same(bound: BoundModel, first: BoundModel) -> bool:
    return np.array_equal(bound.weights, first.weights) and (
        bound.values.tobytes() == first.values.tobytes()
    )


def _notes(series: Series, first: Fitted, kept: Sequence[_Kept]) -> list[str]:
    job, model = series.job, first.model
    named = model.equations[0].variable in job.model.family
    own = [*dict.fromkeys(job.table.notes), *account.notes_on(first, named, ())]
    apart = {first.failure, *first.curvature.notes}
    notes = [*series.notes, *(note for note in own if note not in apart)]
    notes += merged_notes([fit.notes for fit in kept])
    counts = [fit.rows for fit in kept]
    if min(counts) < max(counts):
        notes.append(
            f"The rows analysed differ between imputations, from {min(counts):,} to "
            f"{max(counts):,}. nobs is their mean; other counts are the first one's."
        )
    if learnt := [factor.name for factor in model.factors if factor.learns]:
        notes.append(
            f"The knots or scales of {', '.join(learnt)} come from the observed "
            "values, and are the same in all."
        )
    return notes


@dataclass(frozen=True)
class _Refits(Sequence[Fitted]):
    """Each imputation's fit, rebuilt at its maximum whenever its rows are needed."""

    series: Series
    tables: Sequence[pd.DataFrame]
    kept: Sequence[_Kept]
    complete: Callable[[Any], Sequence[Any]] | None = None

    def __len__(self) -> int:
        return len(self.kept)

    def __iter__(self) -> Iterator[Fitted]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, k: Any) -> Any:
        start = self.kept[k].theta
        with in_imputation(k):
            bound, design = self.series.bound(self.tables[k] if k else None)
            return self.series.fitted(bound, design, start)


class PooledFit(Pooled):
    """The first equation's coefficients, pooled over the imputations.

    Attributes
    ----------
    model
        As it was given.
    nobs
        The rows analysed; their mean, if that differs between imputations.
    """

    def __init__(
        self,
        model: Model,
        refits: _Refits,
        first: Fitted,
        notes: Sequence[str],
        warning: str | None,
    ) -> None:
        kept, analysis = refits.kept, first.model.equations[0]
        self.model, self._refits, self._first = model, refits, first
        self.nobs = round(sum(fit.rows for fit in kept) / len(kept))
        own, names, terms = coefficients_of(analysis, analysis.means)
        self._sample_df = min(fit.df for fit in kept)
        if np.isinf(self._sample_df) and any(fit is not kept[0] for fit in kept):
            self._sample_df = max(min(fit.rows for fit in kept) - len(own), 1)
        super().__init__(
            names,
            *self._natural(own),
            df=self._sample_df,
            notes=notes,
            warning=warning,
            title=str(analysis.source.formula),
            terms=terms,
            ratio=analysis.family.ratio,
            fits=refits,
        )

    @cached_property
    def joint(self) -> Pooled:
        """Every parameter of every equation, by its joint name."""
        model = self._first.model
        everything = np.arange(len(model.parameters.names))
        # As in a fit, only the analysis's coefficients have least squares' t.
        exact = self._first.robust | (everything < model.equations[0].places[0].stop)
        df = np.where(exact, self._sample_df, np.inf)
        pairs = zip(*self._natural(everything.tolist()), strict=True)
        each = [joint_estimates(model, *own, df, ()) for own in pairs]
        return self._like(
            each[0]._names,
            np.array([own._values for own in each]),
            np.array([own._covariance for own in each]),
            df=each[0]._df,
            title="All parameters",
            positive=each[0]._positive,
            ranges=each[0]._ranges,
        )

    def predict(
        self,
        new: Any = None,
        *,
        interval: str | bool | None = None,
        alpha: float = 0.05,
    ) -> pd.Series[float] | pd.DataFrame:
        """The mean response, or each category's probability, pooled row by row.

        `new` is a table, whose gaps are imputed without its response, or a sequence of
        m completions of one.
        Without it, each imputation predicts its own rows, and those that all
        have are returned. `interval` is as for a `Fit`.
        """
        kind, series = prediction.read_interval(interval), self._refits.series
        if not isinstance(new, Sequence | None):
            new = self._without_gaps(Table(new))
        several = isinstance(new, Sequence) and not isinstance(new, str)
        if several:
            self._check_completions(new)
        table = series.job.table if new is None else Table(new[0] if several else new)

        def parts() -> Iterator[tuple[Fitted, Array, Index]]:
            for k, kept in enumerate(self._refits.kept):
                if new is None:
                    fitted = self._refits[k]
                    values = prediction.predictors(series.job.model, fitted.model, None)
                    yield fitted, values, fitted.model.rows
                    continue
                if several or not k:
                    own = Table(new[k]) if k else table
                    check_same_rows(own, table)
                    values = prediction.predictors(
                        series.job.model, series.first, own, REMEDY
                    )
                yield kept.into(self._first), values, np.arange(table.rows)

        with numerical_work():
            return pooled_prediction(parts(), table.index, self._sample_df, kind, alpha)

    def margins(self) -> Pooled:
        """Average marginal effects, found in each imputation and then pooled."""
        return self._each(self._refits, marginal_effects, "Average marginal effects")

    def mean(self, variable: str | None = None, by: str | None = None) -> Pooled:
        """The mean or proportions of any column over the rows analysed.

        By default, the response's.
        """
        refits, model = self._refits, self._first.model
        name = model.equations[0].variable if variable is None else variable
        named = [str(n) for n in (name, by) if isinstance(n, str | int)]
        if others := [n for n in named if n not in model.position]:
            with numerical_work():
                refits = replace(refits, series=refits.series.keeping(others))
        return self._each(
            refits,
            lambda fitted: averages.population_mean(fitted, name, by),
            f"Population mean of {name}",
        )

    def _each(
        self, refits: _Refits, find: Callable[[Fitted], averages.Found], title: str
    ) -> Pooled:
        read = []
        with numerical_work():
            for fitted in refits:
                names, values, covariance = find(fitted)
                if fitted.curvature.failure:
                    covariance = np.full_like(covariance, np.nan)
                df = np.full(len(names), self._sample_df)
                read.append(Result(names, values, covariance, df, df, fitted.failure))
        names, values, covariances, df = aligned(read)
        return self._like(names, values, covariances, df=df, title=title)

    def _without_gaps(self, new: Table) -> Any:
        complete, analysis = self._refits.complete, self._first.model.equations[0]
        used = (name for name in analysis.source.predictors if name in new.names)
        if complete is None or all(new.present(name).all() for name in used):
            return new.native
        kept = (name for name in new.names if name not in sources(analysis.variable))
        return complete(
            pd.DataFrame({name: new.series(name).array for name in kept}, new.index)
        )

    def _check_completions(self, new: Sequence[Any]) -> None:
        check_completions(new, self.m)
        for name in (n for n in self._first.model.position if isinstance(n, Indicator)):
            raise ModelError(
                f"Completed tables do not show {name.spelling}, which the model uses. "
                "Give one table, with its gaps."
            )

    def _natural(self, own: list[int]) -> tuple[Array, Array]:
        """Each imputation's values of some parameters, and their covariance."""
        parameters, values, covariances = self._first.model.parameters, [], []
        for fit in self._refits.kept:
            natural, jacobian = parameters.natural(fit.theta)
            covariance = jacobian[own] @ fit.covariance @ jacobian[own].T
            if (unknown := (fit.unknown & ~parameters.held)[own]).any():
                covariance[unknown] = covariance[:, unknown] = np.nan
            values.append(natural[own])
            covariances.append((covariance + covariance.T) / 2)
        return np.array(values), np.array(covariances)

    def _facts(self) -> list[tuple[str, str]]:
        first = self._first
        facts = [
            ("Family", first.model.equations[0].family.label),
            ("Rows used", f"{self.nobs:,}"),
            *super()._facts(),
        ]
        if first.robust:
            facts.append(("In each imputation", account.standard_errors(first)))
        if references := account.reference_levels(first.model):
            facts.append(("Reference levels", ", ".join(references)))
        return facts
