"""The result of `describe`. Its larger tables are made on first use."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from missfit.analysis.describe import account, views
from missfit.analysis.describe.gaps import Gaps
from missfit.analysis.describe.mcar import McarTest, mcar_test
from missfit.analysis.describe.predictors import gap_predictors
from missfit.data.patterns import flux, monotone_order
from missfit.data.table import as_labels
from missfit.display.summary import Summary
from missfit.errors import ModelError
from missfit.model.spec import check_choice
from missfit.numerics.parallel import numerical_work

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PLOTS = ("matrix", "patterns", "distributions")


class Description:
    """The gaps of a table. A value that is not applicable is never counted as missing.

    Attributes
    ----------
    nobs, n_complete, n_empty
        The rows; those with no gap; those with nothing but gaps.
    monotone
        Whether the columns have an order in which nothing is seen after a gap.
    monotone_order, monotone_share
        That order, or else a near one; and the share of rows that keep to it.
    never_together
        The pairs of columns that have values, but never in the same row.
    suspected_codes
        By column, the values that may be undeclared codes for a gap.
    """

    def __init__(self, gaps: Gaps) -> None:
        self._gaps, patterns, labels = gaps, gaps.patterns, gaps.labels
        self._incomplete = patterns.hidden.any(axis=0)
        self.nobs = gaps.total
        self.n_complete = int(patterns.cases(~self._incomplete))
        self.n_empty = int(
            patterns.cases(self._incomplete & ~patterns.seen.any(axis=0))
        )
        order = monotone_order(gaps.pairs)
        strays = patterns.cases(patterns.out_of_order(order).any(axis=0))
        self.monotone = not strays
        self.monotone_order: list[Any] = labels[order].tolist()
        self.monotone_share = float(1 - strays / self.nobs)
        held = gaps.n_observed > 0
        first, second = np.nonzero(np.triu(gaps.pairs.both == 0) & held & held[:, None])
        self.never_together = list(zip(labels[first], labels[second], strict=True))
        self.suspected_codes = {
            label: list(variable.codes)
            for label, variable in zip(labels, gaps.variables, strict=True)
            if variable.codes
        }
        self._count = "count"
        while self._count in gaps.names:
            self._count += "_"
        self.notes = account.notes(self, gaps, self._count)

    @cached_property
    def columns(self) -> pd.DataFrame:
        """A row for each column: its kind, counts, influx, outflux and fico."""
        gaps, patterns = self._gaps, self._gaps.patterns
        influx, outflux = flux(gaps.pairs)
        seen_in_incomplete = patterns.cases(patterns.seen & self._incomplete)
        with numerical_work():
            table = {
                "kind": [variable.kind for variable in gaps.variables],
                "n_missing": gaps.n_missing,
                "share_missing": gaps.n_missing
                / np.maximum(gaps.n_missing + gaps.n_observed, 1),
                "n_observed": gaps.n_observed,
                "n_not_applicable": gaps.n_not_applicable,
                "influx": influx,
                "outflux": outflux,
                "fico": seen_in_incomplete / gaps.n_observed,
            }
        return pd.DataFrame(table, index=gaps.labels.rename("column"))

    @cached_property
    def patterns(self) -> pd.DataFrame:
        """A row for each, the commonest first: 1 is seen, 0 missing, NA inapplicable.

        The last column is `count`, or `count_` if a variable has that name.
        """
        patterns = self._gaps.patterns
        cells = zip(patterns.seen.astype(np.int8), patterns.inapplicable, strict=True)
        states = [pd.arrays.IntegerArray(x, na) if na.any() else x for x, na in cells]
        table = pd.DataFrame(dict(enumerate([*states, patterns.counts])))
        table.columns = as_labels([*self._gaps.labels, self._count])
        return table

    @cached_property
    def pairs(self) -> pd.DataFrame:
        """For each ordered pair of columns, the rows with both, one or neither seen."""
        pairs, labels = self._gaps.pairs, self._gaps.labels
        table = {
            "both": pairs.both.ravel(),
            "only_first": pairs.only_first.ravel(),
            "only_second": pairs.only_first.T.ravel(),
            "neither": pairs.neither.ravel(),
        }
        codes = np.indices(pairs.both.shape).reshape(2, -1).tolist()
        index = pd.MultiIndex([list(labels)] * 2, codes, names=["first", "second"])
        return pd.DataFrame(table, index=index)

    @cached_property
    def reasons(self) -> pd.DataFrame:
        """The `count` of each `column`'s gaps by `reason`, where any are recorded."""
        gaps = self._gaps
        rows = [
            (label, reason, count)
            for label, name in zip(gaps.labels, gaps.names, strict=True)
            for reason, count in gaps.reasons.get(name, {}).items()
        ]
        table = pd.DataFrame(rows, columns=["column", "reason", "count"])
        return table.astype({"count": np.int64})

    @cached_property
    def predictors(self) -> pd.DataFrame:
        """How each `column`'s gaps go with each `predictor`, where that is seen.

        `strength` runs from 0 to 1, and `p_adjusted` allows for the whole table.
        """
        with numerical_work():
            return gap_predictors(self._gaps)

    def mcar_test(self, columns: Any = None) -> McarTest:
        """Little's test that the gaps are completely at random.

        By default it uses every column of numbers or categories that it can. The
        result says which were used, and why others were not.
        """
        with numerical_work():
            return mcar_test(self._gaps, columns)

    def plot(
        self,
        kind: str = "matrix",
        column: Any = None,
        against: Any = None,
        *,
        sort: bool = False,
    ) -> Figure:
        """Draw the gaps.

        Parameters
        ----------
        kind
            "matrix" shows every cell, "patterns" the commonest combinations of gaps,
            and "distributions" other columns where `column` is seen and missing.
        column, against
            For "distributions". The defaults are the column with most gaps, and the
            six that go with them most surely.
        sort
            For "matrix": group the rows by pattern.
        """
        check_choice("kind", kind, PLOTS)
        if sort and kind != "matrix":
            raise ModelError("Only the 'matrix' plot can be sorted. Leave sort out.")
        if kind == "distributions":
            return views.distributions(self, self._gaps, column, against)
        if column is not None or against is not None:
            raise ModelError(
                f"The {kind!r} plot shows every column. To look at one column's gaps, "
                "ask for the 'distributions' plot."
            )
        if kind == "patterns":
            return views.patterns(self._gaps)
        return views.matrix(self._gaps, sort)

    def summary(self, most: int | None = 40) -> Summary:
        """Of a wide table, the `most` columns with most gaps; None cuts no list."""
        return account.summary(self, self._gaps, most)

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()
