"""One analysis's large-sample figures, by name and in the user's units."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import chndtr, chndtrinc, gammainccinv

from missfit.analysis.coefficients import joint_estimates
from missfit.analysis.planning.limits import Limit
from missfit.inference.estimates import Estimates
from missfit.model.shares import PREFIX, log_odds
from missfit.numerics.arrays import Array

_ROUNDING = 1e-7  # the least bias that is told from none, in one row's deviations
_CERTAIN = 1e6  # a non-centrality past which every test rejects


@dataclass(frozen=True)
class Forecast:
    """For a study of one row, over the parameters that the analysis estimates."""

    truth: pd.Series[float]
    bias: pd.Series[float]
    actual: pd.DataFrame
    reported: pd.DataFrame
    information: pd.DataFrame
    failure: str | None

    @staticmethod
    def of(limit: Limit, error: float) -> Forecast:
        """A bias within the integration's `error` is none; if that is NaN, unknown."""
        truth = _named(limit, limit.analysis.truth.theta, limit.actual).params
        actual = _named(limit, limit.theta, limit.actual)
        reported = _named(limit, limit.theta, limit.reported)
        parameters = limit.analysis.parameters
        held = list(itertools.compress(parameters.names, parameters.held))
        if parameters.held[log_odds(limit.analysis.truth.bound)].all():
            held += [name for name in truth.index if name.startswith(PREFIX)]
        names = truth.index.drop(held, errors="ignore")
        bias, least = actual.params - truth, np.maximum(error, _ROUNDING) * actual.bse
        bias = bias.mask(bias.abs() <= least, 0.0).mask(least.isna())
        return Forecast(
            truth[names],
            bias[names],
            actual.cov_params().loc[names, names],
            reported.cov_params().loc[names, names],
            _information(limit),
            limit.failure,
        )

    def power(self, names: Sequence[str], null: Array, alpha: float, n: float) -> float:
        """Of the fit's Wald test that these parameters are `null`."""
        critical, distance = self._test(names, null, alpha)
        return float(1 - chndtr(critical, len(names), min(n * distance, _CERTAIN)))

    def rows_for(
        self, names: Sequence[str], null: Array, alpha: float, power: float
    ) -> float:
        critical, distance = self._test(names, null, alpha)
        if distance < 1e-24:
            return np.inf
        if 1 - chndtr(critical, len(names), 0) >= power:
            return 1.0
        return float(np.ceil(chndtrinc(critical, len(names), 1 - power) / distance))

    def _test(
        self, names: Sequence[str], null: Array, alpha: float
    ) -> tuple[float, float]:
        """The statistic's critical value, and its non-centrality for each row.

        Both allow for errors that are reported too small or too large: exactly for one
        parameter, and on average for several.
        """
        own = list(names)
        variances = pd.Series(np.diag(self.reported), self.truth.index).reindex(own)
        if variances.isna().any():
            return np.nan, np.nan
        scale = np.sqrt(variances.to_numpy())
        reported, actual = (
            matrix.loc[own, own].to_numpy() / np.outer(scale, scale)
            for matrix in (self.reported, self.actual)
        )
        away = ((self.truth + self.bias.fillna(0))[own].to_numpy() - null) / scale
        inverse = np.linalg.pinv(reported, hermitian=True)
        inflation = np.trace(inverse @ actual) / np.trace(inverse @ reported)
        critical = 2 * gammainccinv(len(own) / 2, alpha)
        return critical / inflation, away @ inverse @ away / inflation


def _named(limit: Limit, theta: Array, covariance: Array) -> Estimates:
    bound = limit.analysis.truth.bound
    values, jacobian = bound.parameters.natural(theta)
    natural = jacobian @ covariance @ jacobian.T
    df, unknown = np.full(len(values), np.inf), limit.unknown
    natural[unknown] = natural[:, unknown] = np.nan
    return joint_estimates(bound, values, (natural + natural.T) / 2, df, ())


def _information(limit: Limit) -> pd.DataFrame:
    """Over the free parameters, the first of a tied group standing for all of it."""
    parameters, basis = limit.analysis.parameters, limit.analysis.basis
    own = np.flatnonzero(~parameters.held)
    if len(own) > basis.shape[1]:
        own = own[_independent(parameters.matrix[own] @ basis)]
    back = basis @ np.linalg.inv(parameters.natural(limit.theta)[1][own] @ basis)
    matrix = back.T @ limit.information @ back
    names = [parameters.names[k] for k in own.tolist()]
    return pd.DataFrame((matrix + matrix.T) / 2, names, names)


def _independent(rows: Array) -> list[int]:
    """The rows that are no combination of earlier ones."""
    kept, directions = [], np.empty((0, rows.shape[1]))
    for k, row in enumerate(rows / np.linalg.norm(rows, axis=1, keepdims=True)):
        rest = row - directions.T @ (directions @ row)
        if (size := np.linalg.norm(rest)) > 1e-9:
            kept.append(k)
            directions = np.vstack([directions, rest / size])
    return kept
