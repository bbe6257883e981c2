"""Log probabilities in up to 4 dimensions, however small.

Rows too small for the sum of orthants are redone as the integral of one variable's
density times the probability of the rest, which is positive and log concave.
"""

from __future__ import annotations

from functools import cache

import numpy as np
from numpy.polynomial import legendre
from scipy.special import roots_jacobi

from missfit.numerics.arrays import Array
from missfit.numerics.gaussian import LOG_2PI
from missfit.numerics.rectangles.box import Box, Conditional, log_interval
from missfit.numerics.rectangles.orthants import probability
from missfit.numerics.rectangles.reach import reach
from missfit.numerics.rules import log_sum

_LOG_TRUSTED = float(np.log(1e-7))  # above it, a sum of orthants keeps 8 digits
_ONLY_THE_PEAK = -1e8  # below it, the rest is under a millionth of the logarithm
_NODES = 24
_TOLERANCE = 3e-7  # of a panel's last coefficients; the integral is far better
_MOST_HALVINGS = 14
_MOST_PANELS = 12  # of a row at once: more are chasing rounding errors
_CHUNK = 1000


def log_probability(box: Box) -> Array:
    """log P for each rectangle."""
    return log_terms(box, np.zeros((1, box.lower.shape[1])), -np.inf).ravel()


def log_terms(box: Box, log_weights: Array, log_scale: Array | float) -> Array:
    """log(weight P), for K n rectangles and weights (K, n).

    A term is accurate relative to the largest in its column, or to the scale if that
    is larger. This spares the slow integral for terms that do not matter.
    """
    box = box.standardised()
    if len(box) == 1:
        return log_weights + log_interval(box.lower, box.upper).reshape(
            log_weights.shape
        )
    value = np.log(np.maximum(probability(box), 0))
    value[(box.lower >= box.upper).any(axis=0)] = -np.inf
    terms: Array = log_weights + value.reshape(log_weights.shape)
    doubtful = (value < _LOG_TRUSTED).reshape(terms.shape)
    if doubtful.any():
        largest = np.maximum(np.where(doubtful, -np.inf, terms).max(axis=0), log_scale)
        redo = np.flatnonzero(doubtful & (log_weights + _LOG_TRUSTED > largest))
        for start in range(0, len(redo), _CHUNK):
            rows = redo[start : start + _CHUNK]
            terms.flat[rows] = log_weights.flat[rows] + _log_small(box.take(rows))
    return terms


def _log_small(box: Box) -> Array:
    """Given the least likely variable, the rest are often no longer in a tail."""
    margins = log_interval(box.lower, box.upper)
    outermost, possible = margins.argmin(axis=0), margins.min(axis=0) > -np.inf
    value = np.full(len(outermost), -np.inf)
    for a in np.unique(outermost[possible]):
        rows = np.flatnonzero(possible & (outermost == a))
        order = np.roll(np.arange(len(box)), -a)
        value[rows] = _log_integral(box.take(rows).reordered(order))
    return value


def _log_integral(box: Box) -> Array:
    """Integrate over the first variable, halving the panels that are not resolved."""
    peak, start, stop = reach(box)
    count, rest = len(peak), Conditional.given(box.covariance, [0])
    narrowest = (box.upper - box.lower).min(axis=0)
    rounding = 1e-10 * -peak + 1e-13 * (1 - peak) / narrowest
    log_tolerance = np.log(_TOLERANCE + rounding)
    points, weights, last_coefficients = _lobatto()
    total = np.where(peak > _ONLY_THE_PEAK, -np.inf, peak)
    rows = np.flatnonzero(peak > _ONLY_THE_PEAK)
    start, width = start[rows], (stop - start)[rows]
    for halvings in range(_MOST_HALVINGS + 1):
        if not len(rows):
            break
        x = start + width * points[:, None]
        log_weights = np.log(width) - (x * x + LOG_2PI) / 2
        inner = rest.box(box.take(rows), x[None])
        scale, shares = log_sum(log_terms(inner, log_weights, total[rows]))
        value = scale + np.log(weights @ shares)
        error = scale + np.log(np.abs(last_coefficients @ shares).max(axis=0))
        estimate = total.copy()
        np.logaddexp.at(estimate, rows, value)
        rough = error > (estimate + log_tolerance)[rows]
        rough &= np.bincount(rows, rough, count)[rows] <= _MOST_PANELS / 2
        rough &= halvings < _MOST_HALVINGS
        np.logaddexp.at(total, rows[~rough], value[~rough])
        rows, start, width = np.tile(rows[rough], 2), start[rough], width[rough] / 2
        start, width = np.concatenate([start, start + width]), np.tile(width, 2)
    return total


@cache
def _lobatto() -> tuple[Array, Array, Array]:
    """Points and weights on (0, 1), and the map to the last two Legendre coefficients.

    With the ends among the points, a log concave function can hide no cliff.
    """
    inner = roots_jacobi(_NODES - 2, 1, 1)[0]
    points = np.concatenate([[-1], inner, [1]])
    coefficients = np.linalg.inv(legendre.legvander(points, _NODES - 1))
    return (points + 1) / 2, coefficients[0], coefficients[-2:] / np.sqrt(_NODES)
