"""The beta distribution's tail, quantiles and moments. Jets are in the shapes a, b."""

from __future__ import annotations

import numpy as np
from scipy.special import betainc, betaincinv

from missfit.numerics.arrays import Array
from missfit.numerics.jets import Jet, added, logged, up_to
from missfit.numerics.special import log_gamma

_KEYS = ((), (0,), (1,), (0, 0), (0, 1), (1, 1))
_MAX_TERMS = 4_000


def log_kernel(
    a: Array,
    b: Array,
    log_y: Array | float,
    log_rest: Array | float,
    order: int,
    shift: int = 0,
) -> Jet:
    """log of y^a (1 - y)^b / (Γ(a + shift) Γ(b))."""
    in_a, in_b = log_gamma(a + shift if shift else a, order), log_gamma(b, order)
    found: Jet = {(): a * log_y + b * log_rest - (in_a[0] + in_b[0])}
    if order > 0:
        found |= {(0,): log_y - in_a[1], (1,): log_rest - in_b[1]}
    if order > 1:
        found |= {(0, 0): -in_a[2], (1, 1): -in_b[2]}
    return found


def log_gamma_of_sum(total: Array, count: int, order: int) -> Jet:
    """log Γ(total), in the `count` variables that add up to it."""
    found = log_gamma(total, order)
    keys = [(), *((j,) for j in range(count))]
    keys += [(j, k) for j in range(count) for k in range(j, count)]
    return {key: found[len(key)] for key in keys if len(key) <= order}


def log_cdf(x: float, a: Array, b: Array, order: int) -> Jet:
    """log I_x(a, b) for x below 1/2, by the series whose terms are all positive."""
    total, log_x, log_rest = a + b, np.log(x), np.log1p(-x)
    # Chernoff's bound finds where the answer is 1, and the series would be long.
    distance = a * (np.log(a / total) - log_x) + b * (np.log(b / total) - log_rest)
    certain = (a < x * total) & (distance > 40)
    term = np.where(certain, 0.0, 1.0)
    sums = np.zeros((len(_KEYS), len(a)))
    by_a, by_b, bend_a, bend_b = np.zeros((4, len(a)))  # of the term's log
    for n in range(_MAX_TERMS):
        sums[0] += term
        if order > 0:
            sums[1:3] += term * by_a, term * by_b
        if order > 1:
            sums[3] += term * (by_a * by_a + bend_a)
            sums[4:] += term * (by_a * by_b + bend_b), term * (by_b * by_b + bend_b)
        up, down = 1 / (total + n), 1 / (a + (n + 1))
        term *= x * down / up
        # The first term is always added: a tiny one still has large derivatives.
        if n and not (term > 1e-17 * sums[0]).any():
            break
        by_a += up - down
        by_b += up
        bend_a += down * down - up * up
        bend_b -= up * up
    found = added(
        logged(up_to(order, dict(zip(_KEYS, sums, strict=True))), 0.0, order),
        log_kernel(a, b, log_x, log_rest, order, shift=1),
        log_gamma_of_sum(total, 2, order),
    )
    found[()][term > 1e-13 * sums[0]] = -np.inf
    return {key: np.where(certain, 0.0, part) for key, part in found.items()}


def quantile(a: Array, b: Array, p: Array) -> tuple[Array, Array]:
    """The quantile and its distance from 1, each accurate however small."""
    # SciPy's search is slow for shapes so large that the spread is nothing.
    shrink = np.minimum(1e10 / (a + b), 1)
    a, b = a * shrink, b * shrink
    high = p > betainc(a, b, 0.5)
    near = betaincinv(np.where(high, b, a), np.where(high, a, b), np.abs(high - p))
    return np.where(high, 1 - near, near), np.where(high, near, 1 - near)


def chebyshev_moments(a: Array, b: Array, count: int, order: int) -> Jet:
    """E T_m(2Y - 1) for m below `count`, on a new first axis.

    (a + b + m) M[m + 1] = 2 (a - b) M[m] - (a + b - m) M[m - 1], and its derivatives.
    """
    total, gap = a + b, 2 * (a - b)
    keys = [key for key in _KEYS if len(key) <= order]
    moments = np.empty((count, len(keys), *total.shape))
    p, q, r = a / total, b / total, 2 / total
    start = [p - q, q * r, -p * r, -q * r * r, (p - q) * r * r / 2, p * r * r]
    moments[0], moments[0, 0], moments[1] = 0, 1, start[: len(keys)]
    spare = np.empty_like(moments[0])
    for m in range(1, count - 1):
        before, now, new = moments[m - 1 : m + 2]
        inverse = 1 / (total + m)
        np.multiply(now, gap, out=new)
        new -= np.multiply(before, total - m, out=spare)
        new[0] *= inverse
        if order > 0:
            ends, middle = before[0] + new[0], 2 * now[0]
            new[1] += middle - ends
            new[2] -= middle + ends
            new[1:3] *= inverse
        if order > 1:
            ends, middle = before[1:3] + new[1:3], 2 * now[1:3]
            in_a, in_b = middle - ends, middle + ends
            new[3] += 2 * in_a[0]
            new[4] += in_a[1] - in_b[0]
            new[5] -= 2 * in_b[1]
            new[3:] *= inverse
    return {key: moments[:, place] for place, key in enumerate(keys)}
