"""How estimates perform over replicates, each measure with its Monte Carlo error."""

from __future__ import annotations

import math

import numpy as np

from missfit.numerics.arrays import Array

MEASURES = ("bias", "sd", "mean_se", "rms_se", "coverage", "mse", "power")
_UNKNOWN = math.nan, math.nan


def performance(figures: Array, truth: float) -> dict[str, float]:
    r"""From n rows of estimate, standard error and limits.

    The errors are those of Morris, White and Crowther (2019): $s / \sqrt n$ for a
    mean, $\sqrt{p (1 - p) / n}$ for a share, and $sd / \sqrt{2 (n - 1)}$ for `sd`,
    which takes the estimates to be normal. `rms_se` is their average model standard
    error.
    """
    estimate, se, low, high = figures.T
    count, limited = len(estimate), not np.isnan(figures[:, 2:]).any()
    with np.errstate(all="ignore"):
        sd = estimate.std(ddof=1) if count > 1 else math.nan
        variance, variance_error = _mean(se**2)
        rms = np.sqrt(variance)
        found = {
            "bias": _mean(estimate - truth),
            "sd": (sd, sd / math.sqrt(2 * max(count - 1, 1))),
            "mean_se": _mean(se),
            "rms_se": (rms, variance_error / (2 * rms) if rms else 0.0),
            "mse": _mean((estimate - truth) ** 2),
        }
    if count and limited:
        found["power"] = _share((low > 0) | (high < 0))
        if not math.isnan(truth):
            found["coverage"] = _share((low <= truth) & (truth <= high))
    return {
        name + suffix: float(x)
        for name in MEASURES
        for suffix, x in zip(("", "_mcse"), found.get(name, _UNKNOWN), strict=True)
    }


def _mean(values: Array) -> tuple[float, float]:
    if len(values) < 2:
        return next(iter(values), math.nan), math.nan
    return values.mean(), values.std(ddof=1) / math.sqrt(len(values))


def _share(events: Array) -> tuple[float, float]:
    share = events.mean()
    return share, math.sqrt(share * (1 - share) / len(events))
