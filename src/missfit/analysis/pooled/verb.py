"""`pool` and `pool_tests`: one answer from an analysis of each imputation."""

from __future__ import annotations

import math
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from missfit.analysis import prediction
from missfit.analysis.pooled.prediction import (
    REMEDY,
    check_completions,
    check_same_rows,
    pooled_prediction,
    statsmodels_prediction,
)
from missfit.analysis.pooled.results import Result, read_result
from missfit.analysis.result import Fit
from missfit.data.table import Table
from missfit.errors import (
    ConvergenceWarning,
    DataError,
    ImputationWarning,
    MissfitError,
    ModelError,
    NotIdentifiedError,
)
from missfit.inference.combining import d2
from missfit.inference.estimates import Estimates
from missfit.inference.fitted import Fitted
from missfit.inference.hypotheses import Test
from missfit.inference.pooling import Pooled, check_count, read_df
from missfit.numerics.arrays import Array, Index
from missfit.numerics.parallel import numerical_work

IDENTICAL = (
    "Every imputation gave the same estimates, so the standard errors allow nothing "
    "for the gaps. That is right only if the analysis used no filled value; otherwise "
    "draw different imputations, with mf.impute."
)


class PooledResults(Pooled):
    """What `pool` gives. Fits, ours or statsmodels', can also predict."""

    def __init__(self, results: Sequence[Any], *arguments: Any, **rest: Any) -> None:
        super().__init__(*arguments, **rest)
        self._results = results

    @property
    def nobs(self) -> int | None:
        """The rows analysed, or their mean; None if the results do not say."""
        counts: list[Any] = [getattr(own, "nobs", None) for own in self._results]
        known = all(isinstance(count, Real) for count in counts)
        return round(sum(counts) / self.m) if known else None

    def predict(
        self,
        new: Any = None,
        *,
        interval: str | bool | None = None,
        alpha: float = 0.05,
    ) -> pd.Series[float] | pd.DataFrame:
        """Each fit's predictions, pooled row by row.

        `new` is a table, or a sequence of m completions of one. Without it, fits from
        `mf.fit` predict the rows that all of them analysed.
        """
        kind, fits = prediction.read_interval(interval), self._results
        ours = self._are_ours("predict", "get_prediction")
        if new is None and not ours:
            raise ModelError("statsmodels' fits need the rows to predict. Give new=.")
        if new is None:
            for fit in fits:
                fit._check_has_rows("predict() without new data")
            tables = [fit._table for fit in fits]
            if not all(table.index.equals(tables[0].index) for table in tables):
                raise DataError(
                    "The fits were given different rows. Give the rows to predict as "
                    "new=."
                )
        elif isinstance(new, Sequence) and not isinstance(new, str):
            check_completions(new, self.m)
            tables = list(map(Table, new))
        else:
            tables = [Table(new)] * self.m
        for table in tables:
            check_same_rows(table, tables[0])
        df = float(self._complete_df.min())
        if not ours:
            return statsmodels_prediction(fits, tables, df, kind, alpha)

        def parts() -> Iterator[tuple[Fitted, Array, Index]]:
            for fit, table in zip(fits, tables, strict=True):
                model, own = fit._fitted.model, None if new is None else table
                values = prediction.predictors(fit.model, model, own, REMEDY)
                rows = model.rows if own is None else np.arange(own.rows)
                yield fit._fitted, values, rows

        with numerical_work():
            return pooled_prediction(parts(), tables[0].index, df, kind, alpha)

    def margins(self) -> Pooled:
        """Average marginal effects, found in each imputation and then pooled.

        statsmodels' are those of `get_margeff()`, with its defaults.
        """
        ours = self._are_ours("margins", "get_margeff")
        return self._each(lambda fit: fit.margins() if ours else fit.get_margeff())

    def mean(self, variable: str | None = None, by: str | None = None) -> Pooled:
        """The pooled `mean` of fits from `mf.fit`."""
        self._are_ours("mean")
        return self._each(lambda fit: fit.mean(variable, by))

    def _are_ours(self, what: str, method: str | None = None) -> bool:
        """If they are not, they must have statsmodels' `method`."""
        if all(isinstance(result, Fit) for result in self._results):
            return True
        if method and all(hasattr(result, method) for result in self._results):
            return False
        raise ModelError(
            f"{what}() needs fits from mf.fit"
            + (f", or statsmodels results that have {method}()" if method else "")
            + ". Find the quantity and its variance in each imputation, and pool those."
        )

    def _each(self, find: Callable[[Any], Any]) -> Pooled:
        read = []
        for k, result in enumerate(self._results):
            with in_imputation(k):
                found = find(result)
                read.append(read_result(found))
        names, values, covariances, _ = aligned(read)
        title = getattr(found, "_title", "Average marginal effects")
        df = self._complete_df.min()
        return self._like(names, values, covariances, df=df, title=title)


def pool(
    results: Iterable[Any],
    df: float | None = None,
    *,
    notes: Sequence[str] = (),
    warning: str | None = None,
    complete: bool = False,
) -> PooledResults:
    """Combine an analysis of each imputation by Rubin's rules.

    Parameters
    ----------
    results
        Objects with `params` and `cov_params()`, or pairs (estimate, variance) of
        numbers, arrays or pandas objects. Terms are matched by name.
    df
        The degrees of freedom had nothing been missing. By default the results' own,
        and infinite where they have none.
    notes, warning
        For the summary. A warning stands at its top, and makes `converged` false.
    complete
        Whether the data had no gaps, so that identical results are to be expected.
    """
    given, read = _listed(results, "pool() takes a list of results"), []
    for k, result in enumerate(given):
        with in_imputation(k):
            read.append(read_result(result))
    names, values, covariances, degrees = aligned(read)
    same = bool((values == values[0]).all())
    notes = [*notes, *_notes_of(given)]
    if same and not complete:
        warnings.warn(IDENTICAL, ImputationWarning, stacklevel=2)
        notes.append(IDENTICAL)
    if df is not None:
        degrees = np.full(len(names), read_df(df))
    elif same:
        degrees = read[0].own_df
    elif np.isinf(degrees).any():
        notes.append(
            "The complete-data degrees of freedom are unknown, and were taken as "
            "infinite. For a small sample, give df=."
        )
    first = given[0]
    described: dict[str, Any] = {"title": "Pooled estimates"}
    if isinstance(first, Estimates):
        described = {
            "title": first._title,
            "terms": first._terms,
            "ratio": first._ratio,
            "positive": first._positive,
            "ranges": first._ranges,
        }
    else:
        described["terms"] = _terms(names)
    return PooledResults(
        given,
        names,
        values,
        covariances,
        df=degrees,
        notes=notes,
        warning=with_failures(warning, [result.failure for result in read]),
        fits=[
            result._fitted if isinstance(result, Fit) else result for result in given
        ],
        **described,
    )


def pool_tests(statistics: Iterable[Any], df: int | None = None) -> Test:
    """Combine a chi-square test from each imputation, by the D2 rule.

    Give numbers and their degrees of freedom `df`, or missfit's own tests.
    """
    given = _listed(statistics, "pool_tests() takes a list of statistics")
    tests = [test for test in given if isinstance(test, Test)]
    numbers: list[Any] = [x.statistic if isinstance(x, Test) else x for x in given]
    for k, x in enumerate(numbers):
        if not (isinstance(x, Real) and 0 <= float(x) < math.inf):
            raise ModelError(
                f"The statistic of imputation {k + 1} is {x!r}. Give a chi-square "
                "value, at least 0: the square of z or t, or F times its first df."
            )
    degrees = [test.df for test in tests] + ([] if df is None else [df])
    k = degrees[0] if degrees else 0
    if not isinstance(k, Real) or k < 1 or k % 1 or any(x != k for x in degrees):
        raise ModelError(
            "The tests must share one whole number of degrees of freedom. Give it as "
            "df=, and test the same constraints in every imputation."
        )
    complete = min((test.df_denom for test in tests), default=math.inf)
    return d2("Pooled test (D2)", np.array(numbers, dtype=float), int(k), complete)


@contextmanager
def in_imputation(k: int) -> Iterator[None]:
    try:
        yield
    except MissfitError as error:
        raise type(error)(f"In imputation {k + 1}: {error}") from None


def with_failures(warning: str | None, failures: Sequence[str | None]) -> str | None:
    """The line for the top of the summary, which counts the fits that failed."""
    failed = [k for k, failure in enumerate(failures) if failure is not None]
    if not failed:
        return warning
    line = (
        f"{len(failed)} of {len(failures)} fits did not converge, first in imputation "
        f"{failed[0] + 1}. They are pooled with the rest, so the result is not to be "
        f"used. {failures[failed[0]]}"
    ).strip()
    warnings.warn(line, ConvergenceWarning, stacklevel=3)
    return line if warning is None else f"{warning} {line}"


def _listed(given: Any, what: str) -> list[Any]:
    if not np.iterable(given) or isinstance(given, str | Mapping | pd.DataFrame):
        raise ModelError(f"{what}, one for each imputation.")
    listed = list(given)
    check_count(len(listed))
    return listed


def aligned(read: Sequence[Result]) -> tuple[list[str], Array, Array, Array]:
    """Names, estimates, covariances and the smallest df, in the first one's order."""
    names = list(dict.fromkeys(name for result in read for name in result.names))
    usable = [
        {
            name
            for name, x in zip(r.names, r.values + np.diag(r.covariance), strict=True)
            if np.isfinite(x) or r.failure is not None
        }
        for r in read
    ]
    for name in names:
        if lacking := [k for k, own in enumerate(usable) if name not in own]:
            raise NotIdentifiedError(
                f"{name!r} has no estimate or no variance in {len(lacking)} of "
                f"{len(read)} imputations, first in imputation {lacking[0] + 1}, so it "
                "cannot be pooled. Fit one model to all; merge rare levels, or drop "
                "the term."
            )
    places = ({name: k for k, name in enumerate(r.names)} for r in read)
    pairs = [(r, [own[n] for n in names]) for r, own in zip(read, places, strict=True)]
    return (
        names,
        np.array([r.values[order] for r, order in pairs]),
        np.array([r.covariance[np.ix_(order, order)] for r, order in pairs]),
        np.min([r.df[order] for r, order in pairs], axis=0),
    )


def _terms(names: Sequence[str]) -> dict[str, list[str]]:
    """Formula terms, from coefficients such as g[T.b] and g[T.b]:x."""
    terms: dict[str, list[str]] = {}
    for name in names:
        terms.setdefault(re.sub(r"\[.*?\]+(?=:|$)", "", name), []).append(name)
    return {term: own for term, own in terms.items() if term not in names}


def merged_notes(lists: Sequence[Sequence[str]]) -> list[str]:
    """Each of the imputations' notes once, even if its numbers differ between them."""
    kinds: dict[str, list[tuple[int, str]]] = {}
    for k, own in enumerate(lists):
        for note in own:
            kind = re.sub(r"('[^']*')|\d[\d,.]*", r"\1", note)
            kinds.setdefault(kind, []).append((k, note))
    notes = []
    for found in kinds.values():
        first, counts = found[0][0], Counter(note for _, note in found)
        notes += [
            note if counts[note] >= len(lists) else f"In imputation {k + 1}: {note}"
            for k, note in found
            if k == first
        ]
    return notes


def _notes_of(results: Sequence[Any]) -> list[str]:
    notes = merged_notes([r.notes if isinstance(r, Estimates) else () for r in results])
    fits = [result._fitted.model for result in results if isinstance(result, Fit)]
    if len({tuple(k for f in fit.factors for k in f.knots) for fit in fits}) > 1:
        notes.append(
            "Each fit placed its own knots, so its spline coefficients mean something "
            "else. Use the imputations' fit(), which places them once."
        )
    return notes
