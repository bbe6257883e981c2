"""`Pairwise`: available-case means, covariances and correlations."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from missfit.analysis.multivariate.numbers import Numbers
from missfit.analysis.multivariate.request import Rows
from missfit.analysis.multivariate.views import (
    covariance_report,
    pair_names,
    upper_triangle,
)
from missfit.display.text import listed, number
from missfit.inference.estimates import Estimates
from missfit.inference.multivariate.curvature import MAX_PARAMETERS
from missfit.inference.multivariate.pairwise import AvailableCases, Pairs
from missfit.inference.multivariate.reported import Report, Reported
from missfit.numerics.arrays import Array

_ASSUMPTION = (
    "Each estimate uses the rows that have its variables, which is sound only if the "
    "gaps are completely at random. mf.multivariate.normal assumes less."
)


@dataclass(frozen=True)
class _Views:
    numbers: Numbers

    def means(self, theta: Array) -> Array:
        return self.numbers.natural(theta)[0][..., 0]

    def scaled(self, theta: Array) -> Array:
        return self.numbers.natural(theta)[1]

    def triangle(self, theta: Array) -> Array:
        return self.numbers.regression.unpack(theta)[1]

    def off_diagonal(self, theta: Array) -> Array:
        return upper_triangle(self.triangle, 1, theta)

    def parameters(self, theta: Array) -> Array:
        variances = np.diagonal(self.triangle(theta), axis1=-2, axis2=-1)
        sigmas = np.sqrt(variances) * self.numbers.scales
        return np.concatenate([self.means(theta), sigmas, self.off_diagonal(theta)], -1)


class Pairwise(Reported):
    """Covariances have the divisor n - 1, for each pair's own n.

    Attributes
    ----------
    mean, cov, corr, counts
        Labelled by the columns; `counts` has the rows behind each entry.
    positive_definite
        Whether `cov` and `corr` are. They are never repaired.
    llf
        NaN, as the estimates maximise no likelihood.
    """

    llf = math.nan

    def __init__(self, rows: Rows, numbers: Numbers) -> None:
        self._rows, self._numbers, self.nobs = rows, numbers, rows.count
        values = numbers.values if rows.used.all() else numbers.values[:, rows.used]
        self._views = _Views(numbers)
        cases = rows.cases[rows.used]
        pairs = Pairs.of(values, rows.sampling.weights, cases)
        self._cases = AvailableCases(values, cases, pairs, rows.sampling, True)
        labels, scales = rows.sample.table.labels(numbers.names), numbers.scales
        self.mean = pd.Series(self._views.means(self._cases.theta), labels, name="mean")
        self.cov = pd.DataFrame(
            pairs.covariance * scales * scales[:, None], labels, labels
        )
        self.corr = pd.DataFrame(pairs.correlation, labels, labels)
        self.counts = pd.DataFrame(pairs.counts.round().astype(int), labels, labels)
        least = min(map(_least_eigenvalue, (pairs.correlation, pairs.covariance)))
        self.positive_definite = least > 1e-12

        notes, failure = [*rows.notes, _ASSUMPTION], None
        correlations = self._correlations()
        unknown = np.isnan(correlations.view(self._cases.theta))
        if unknown.any():
            names = listed(np.array(correlations.names, object)[unknown], 5)
            notes.append(f"{names}: too few rows have both variables, or none varies.")
        elif not self.positive_definite:
            notes.append(
                "The matrix is not positive definite (on a scale of unit variances its "
                f"least eigenvalue is {number(least)}), so it may describe no possible "
                "data. It was not repaired: use mf.multivariate.normal."
            )
        if rows.sampling.cov == "bootstrap":
            notes += self._cases.replicates.notes
            failure = self._cases.replicates.failure
        elif not self._cases.has_errors:
            notes.append(
                f"Standard errors are found for up to {MAX_PARAMETERS:,} estimates. "
                "Name fewer columns, or use cov='bootstrap'."
            )
        sigmas = [f"sigma({name})" for name in numbers.names]
        own = np.tile(rows.freedom(numbers.counts - 1), 2)
        report = Report(
            "Available-case moments",
            [
                *(f"mean({name})" for name in numbers.names),
                *sigmas,
                *correlations.names,
            ],
            self._views.parameters,
            np.append(own, correlations.df),
            sigmas,
            correlations.ranges,
        )
        super().__init__(self._cases, report, notes, failure)
        self.converged = failure is None

    @property
    def correlations(self) -> Estimates:
        """Each pair's, with intervals made on Fisher's z."""
        return self._report(self._correlations())

    @property
    def covariances(self) -> Estimates:
        counts = self._cases.pairs.counts
        df = self._rows.freedom(counts[np.triu_indices(len(counts))] - 1)
        report = covariance_report(self._numbers.names, self._views.scaled, df)
        source = replace(self._cases, correlated=False)
        return Reported(source, report, self.notes, self._warning())

    def _correlations(self) -> Report:
        counts, names = (
            self._cases.pairs.counts,
            pair_names("corr", self._numbers.names, 1),
        )
        df = self._rows.freedom(counts[np.triu_indices(len(counts), 1)] - 2)
        ranges = dict.fromkeys(names, (-1.0, 1.0))
        return Report(
            "Correlations", names, self._views.off_diagonal, df, ranges=ranges
        )

    def _facts(self) -> list[tuple[str, Any]]:
        counts, cov = self.counts.to_numpy(), self._rows.sampling.cov
        return [
            (
                "Rows",
                f"{self.nobs:,}; for each pair, {counts.min():,} to {counts.max():,}",
            ),
            ("Errors", "bootstrap" if cov == "bootstrap" else "sandwich"),
        ]


def _least_eigenvalue(matrix: Array) -> float:
    return (
        float(np.linalg.eigvalsh(matrix)[0]) if np.isfinite(matrix).all() else math.nan
    )
