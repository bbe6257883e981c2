"""The `selection` model by SciPy's BFGS with numerical derivatives.

The log-likelihood is vectorised, on standardised variables. Only the rows lost to the
second cause need an integral, which takes 40 Gauss-Hermite nodes. The result's inverse
Hessian is BFGS's own, so no time is charged for standard errors.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import optimize, special

Array = NDArray[np.float64]

NODES, WEIGHTS = special.roots_hermitenorm(40)
SLOPES = (2.0, -2.0)  # the starts, in log odds for each standard deviation of y2


@dataclass(frozen=True)
class Result:
    params: pd.Series
    bse: pd.Series
    converged: bool


def normal(residuals: Array, log_sd: float) -> float:
    """The log density, less its constant."""
    return -(residuals @ residuals) / (2 * np.exp(2 * log_sd)) - len(residuals) * log_sd


def log_chance(eta: Array) -> float:
    return special.log_expit(eta).sum()


def fit(table: pd.DataFrame) -> Result:
    centre, scale = table[["y1", "y2"]].mean(), table[["y1", "y2"]].std(ddof=0)
    y1, y2 = ((table[["y1", "y2"]] - centre) / scale).to_numpy().T
    seen = ~np.isnan(y2)
    first, second = ((table["cause"] == k).to_numpy() for k in (1, 2))
    signed, sign = np.where(first, y1, -y1), np.where(first, 1.0, -1.0)
    x, y, lost = y1[seen], y2[seen], y1[second]

    def loss(theta: Array) -> float:
        mean, log_sd1, b0, b1, log_sd2, a0, a1, c0, c1 = theta
        eta = (c0 + c1 * (b0 + b1 * lost))[:, None] + c1 * np.exp(log_sd2) * NODES
        total = (
            normal(y1 - mean, log_sd1)
            + normal(y - b0 - b1 * x, log_sd2)
            + log_chance(a0 * sign + a1 * signed)
            + log_chance(-c0 - c1 * y)
            + np.log(special.expit(eta) @ WEIGHTS).sum()
        )
        # A mean, since BFGS's tolerance is absolute and too fine for a sum.
        return -total / len(table)

    b1, b0 = np.polyfit(x, y, 1)
    a0, c0 = special.logit([first.mean(), second[~first].mean()])
    start = [0, 0, b0, b1, np.log(np.std(y - b0 - b1 * x)), a0, 0, c0]
    climbs = [optimize.minimize(loss, [*start, c1], method="BFGS") for c1 in SLOPES]
    best = min(climbs, key=lambda climb: climb.fun)

    def natural(theta: Array) -> pd.Series:
        mean, log_sd1, b0, b1, log_sd2, a0, a1, c0, c1 = theta
        (m1, m2), (s1, s2) = centre, scale
        return pd.Series(
            {
                "y1~Intercept": m1 + s1 * mean,
                "sigma(y1)": s1 * np.exp(log_sd1),
                "y2~Intercept": m2 + s2 * (b0 - b1 * m1 / s1),
                "y2~y1": b1 * s2 / s1,
                "sigma(y2)": s2 * np.exp(log_sd2),
                "missing(y2,1)~Intercept": a0 - a1 * m1 / s1,
                "missing(y2,1)~y1": a1 / s1,
                "missing(y2,2)~Intercept": c0 - c1 * m2 / s2,
                "missing(y2,2)~y2": c1 / s2,
            }
        )

    params, jacobian = natural(best.x), optimize.approx_fprime(best.x, natural)
    variances = np.diag(jacobian @ best.hess_inv @ jacobian.T) / len(table)
    return Result(params, pd.Series(np.sqrt(variances), params.index), best.success)
