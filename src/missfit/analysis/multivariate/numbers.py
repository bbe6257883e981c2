"""The continuous variables, standardised so that no result depends on their units."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import solve_triangular

from missfit.analysis.multivariate.covariates import Covariates, check_rank
from missfit.analysis.multivariate.request import Rows
from missfit.data.table import Column
from missfit.errors import DataError, LimitError, NotIdentifiedError
from missfit.likelihood.multivariate.regression import Regression
from missfit.numerics.arrays import Array, Index

MAX_VARIABLES = 300


@dataclass(frozen=True)
class Numbers:
    """A variable is `offsets @ design + scales * values`."""

    names: list[str]  # the responses, then any covariates with gaps
    values: Array  # (p, rows)
    offsets: Array  # (p, q)
    scales: Array
    counts: Index  # of the cases that have each
    covariates: Covariates | None = None
    design: Array | None = None  # (q, rows), with orthogonal columns of unit size
    to_terms: Array | None = None  # (q, q): from its coefficients to those as written

    @staticmethod
    def of(
        rows: Rows,
        names: Sequence[str],
        covariates: Covariates | None = None,
        robust: bool = False,
    ) -> Numbers:
        names = [*names, *(covariates.incomplete if covariates else ())]
        if len(names) > MAX_VARIABLES:
            raise LimitError(
                f"There are {len(names):,} continuous variables, and the limit is "
                f"{MAX_VARIABLES}. Name fewer in columns=, or use mf.impute."
            )
        design = to_terms = None
        if covariates is not None:
            for name in names:
                seen = covariates.design[:, rows.column(name).seen & rows.used]
                check_rank(name, covariates.terms, seen)
            root = np.linalg.qr(covariates.design[:, rows.used].T, "r")
            to_terms = (
                solve_triangular(root, np.eye(len(root))).T * rows.used.sum() ** 0.5
            )
            design = to_terms @ covariates.design

        values, offsets, scales = np.empty((len(names), len(rows.used))), [], []
        for name, standard in zip(names, values, strict=True):
            column = _numeric(rows.column(name))
            offset, scale = _location_and_scale(rows, column, design, robust)
            np.subtract(
                column.values, offset if design is None else offset @ design, standard
            )
            standard /= scale
            offsets.append(offset)
            scales.append(scale)
        counts = np.array(
            [rows.sample.count(rows.sample.columns[n].seen) for n in names]
        )
        return Numbers(
            names,
            values,
            np.array(offsets),
            np.array(scales),
            counts,
            covariates,
            design,
            to_terms,
        )

    @property
    def responses(self) -> list[str]:
        spare = len(self.covariates.incomplete) if self.covariates else 0
        return self.names[: len(self.names) - spare]

    @property
    def coefficient_count(self) -> int:
        """Of each response's mean, with those of the covariates that have gaps."""
        return len(self.covariates.names) if self.covariates else self.regression.q

    @cached_property
    def regression(self) -> Regression:
        return Regression(*self.offsets.shape)

    def natural(self, theta: Array) -> tuple[Array, Array]:
        """The coefficients of the design, and the covariance, in the data's units."""
        coefficients, covariance = self.regression.unpack(theta)
        scales = self.scales[:, None]
        return self.offsets + scales * coefficients, covariance * scales * self.scales

    def check_identified(self, rows: Rows) -> None:
        """Without a ridge."""
        size, width = self.offsets.shape
        if rows.count < size + width:
            raise NotIdentifiedError(
                f"There are {rows.count} rows for {size} variables with {width} "
                f"mean{'s' * (width > 1)} each, which is too few for their covariance "
                "matrix. Name fewer in columns=, or give ridge=1 or more."
            )
        seen = [rows.sample.columns[name].seen for name in self.names]
        if np.logical_and.reduce(seen).any():
            return
        present = np.array(seen, np.float32)
        for j, k in np.argwhere(present @ present.T == 0):
            raise NotIdentifiedError(
                f"{self.names[j]!r} and {self.names[k]!r} are never observed in the "
                f"same row ({self.counts[j]} and {self.counts[k]} rows each), so the "
                "data cannot determine their covariance. Drop one of them, or give "
                "ridge=1 to take them as unrelated given the others."
            )


def _numeric(column: Column) -> Column:
    if column.levels is not None:
        raise DataError(
            f"{column.name!r} holds text or categories, such as "
            f"{column.label(column.observed[0])!r}, and this model needs numbers. "
            "Convert it, leave it out of columns=, or use general_location."
        )
    return column


def _location_and_scale(
    rows: Rows, column: Column, design: Array | None, robust: bool
) -> tuple[Array, float]:
    """From the values seen. If `robust`, far ones are drawn in first."""
    kept = None if rows.used.all() else rows.used[column.seen]
    own = column.observed if kept is None else column.observed[kept]
    if robust:
        apart = np.abs(own - (centre := np.median(own)))
        reach = 6 * np.median(apart[apart > 0])
        own = np.clip(own, centre - reach, centre + reach)
    weights = rows.sample.weights[column.seen & rows.used] if rows.is_weighted else None
    if design is None:
        offset = np.array([np.average(own, weights=weights)])
        residuals = own - offset
    else:
        seen = design[:, column.seen & rows.used]
        weighted = seen if weights is None else seen * weights
        offset = np.linalg.solve(weighted @ seen.T, weighted @ own)
        residuals = own - offset @ seen
    # Dividing first keeps the squares of very large or small units in range.
    unit = max(residuals.max(), -residuals.min())
    if design is not None and unit <= 1e-9 * np.ptp(own):
        raise NotIdentifiedError(
            f"The covariates determine {column.name!r} exactly. Leave it out of "
            "columns=."
        )
    residuals /= unit
    return offset, float(unit * np.sqrt(np.average(residuals**2, weights=weights)))
