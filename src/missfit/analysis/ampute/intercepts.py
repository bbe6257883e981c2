"""Intercepts that give wanted shares of the rows; arrays only."""

from __future__ import annotations

import numpy as np
from scipy.optimize import brentq

from missfit.families.links import Link, Logit
from missfit.numerics.arrays import Array
from missfit.numerics.optimise import Space, Totals, maximise
from missfit.numerics.rules import log_sum

# Shares this close are the same but for rounding.
ROUNDING = 1e-10


def intercept(link: Link, eta: Array, weights: Array, share: float) -> float:
    r"""The $a$ at which $\sum_i w_i F(a + \eta_i)$ is `share`; the weights add to 1."""
    if not 0 < share < 1 - ROUNDING:
        return -np.inf if share <= 0 else np.inf
    # At the low end every row's chance is below the share, and at the high end above.
    centre = float(link.quantile(np.array(share)))
    low, high = centre - eta.max(), centre - eta.min()
    if low == high:
        return float(low)

    def excess(a: float) -> float:
        return float(weights @ link.cdf(a + eta)) - share

    return float(brentq(excess, low - 1, high + 1, xtol=ROUNDING, maxiter=2000))


def competing_intercepts(
    eta: Array, rest: Array, weights: Array, shares: Array
) -> Array:
    r"""Those at which causes in a multinomial logit have these `shares`, all above 0.

    `eta` is (causes, rows), and `rest` is the log odds of all other outcomes. The
    shares' excess is the gradient of the concave function
    $s^\top a - \sum_i w_i \log(e^{r_i} + \sum_k e^{a_k + \eta_{ki}})$.
    """
    eta = eta - rest
    shares = shares * min(1, (1 - 10 * ROUNDING) / shares.sum())
    alone = shares / (shares + 1 - shares.sum())
    start = np.array(
        [intercept(Logit(), e, weights, s) for e, s in zip(eta, alone, strict=True)]
    )
    slots = np.vstack([np.zeros(len(weights)), eta + start[:, None]])

    def objective(a: Array, order: int) -> Totals:
        total, chances = log_sum(slots + np.append(0, a)[:, None])
        weighted = chances[1:] * weights
        found = weighted.sum(axis=1)
        information = np.diag(found) - weighted @ chances[1:].T
        return Totals(
            float(shares @ a - weights @ total),
            shares - found,
            information,
            information,
        )

    size = len(shares)
    best = maximise(
        objective,
        np.zeros(size),
        Space.free(size),
        tolerance=1e-12,
        max_iterations=500,
        newton=True,
        finish=True,
    )
    return np.asarray(start + best.theta)
