"""`joint-probit` and `joint-bounded` by SciPy's BFGS with numerical derivatives.

The log-likelihoods are vectorised, and rows are grouped once by what they show. The
cell shares have a closed form and stay out of the search. Like missfit, each climbs
twice from separate fits of the equations. BFGS's own inverse Hessian is too rough for
standard errors, so these come from second differences at the better maximum.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import combinations

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from peers.bfgs import SLOPES, Result
from scipy import optimize, special

Array = NDArray[np.float64]
Loglik = Callable[[Array], float]

TINY = 1e-300  # keeps a wild step of the line search finite
ALONG, ALONG_WEIGHTS = special.roots_sh_legendre(10)
HERMITE, HERMITE_WEIGHTS = special.roots_hermitenorm(25)
ANGLES = np.pi * (np.arange(16) + 0.5) / 16
CHEBYSHEV = (1 + np.cos(ANGLES)) / 2
# From a function's values at those nodes to its coefficients in the polynomials.
EXPANSION = np.cos(np.outer(range(16), ANGLES)) * np.r_[1, [2] * 15][:, None] / 16

# Once glibc has freed a block this large, it keeps the smaller ones for reuse. Without
# that, `bounded` spends a quarter of its time on page faults.
np.empty(3_000_000)


class Cells:
    """The table's columns, and designs with a coefficient for each of two cells."""

    def __init__(self, table: pd.DataFrame) -> None:
        self.table, self.rows = table.assign(Intercept=1.0), len(table)
        self.cell = table["cell"].to_numpy() - 1
        self.y, self.z = table[["y", "z"]].to_numpy().T
        self.has_y, self.has_z = ~np.isnan(self.y), ~np.isnan(self.z)
        self.level = np.nan_to_num(self.z).astype(int)  # 0 where it is missing

    def design(self, *terms: str) -> Array:
        x = self.table[list(terms)].to_numpy()
        return (x[:, :, None] * np.eye(2)[self.cell][:, None]).reshape(self.rows, -1)

    def result(
        self,
        loglik: Loglik,
        starts: list[Array],
        natural: Callable[[Array], Array],
        names: list[str],
    ) -> Result:
        climbs = [climb(loglik, start, self.rows) for start in starts]
        best = min(climbs, key=lambda found: found.fun)
        jacobian = optimize.approx_fprime(best.x, natural)
        cov = jacobian @ np.linalg.solve(-hessian(loglik, best.x), jacobian.T)
        shares = np.bincount(self.cell) / self.rows
        variances = np.r_[np.diag(cov), shares * (1 - shares) / self.rows]
        params = pd.Series(np.r_[natural(best.x), shares], names + by_cell("pi"))
        return Result(params, pd.Series(np.sqrt(variances), params.index), best.success)


def by_cell(*names: str) -> list[str]:
    return [f"{name}@{cell}" for name in names for cell in (1, 2)]


def slopes(left: str, *terms: str) -> list[str]:
    return by_cell(*(f"{left}~{term}" for term in terms))


def climb(loglik: Loglik, start: Array, rows: int) -> optimize.OptimizeResult:
    # A mean, since BFGS's tolerance is absolute and too fine for a sum.
    return optimize.minimize(lambda theta: -loglik(theta) / rows, start, method="BFGS")


def hessian(loglik: Loglik, theta: Array, step: float = 1e-3) -> Array:
    """Central differences, with two evaluations for each distinct entry."""
    centre, moves = loglik(theta), step * np.eye(len(theta))

    def bend(move: Array) -> float:
        return (loglik(theta + move) + loglik(theta - move) - 2 * centre) / step**2

    found = np.diag([bend(move) for move in moves])
    for i, j in combinations(range(len(theta)), 2):
        both = bend(moves[i] + moves[j]) - found[i, i] - found[j, j]
        found[i, j] = found[j, i] = both / 2
    return found


def log_sum(chances: Array) -> float:
    return np.log(np.maximum(chances, TINY)).sum()


def cut_points(free: Array) -> Array:
    """From the first cut points, then the logs of the gaps to the second."""
    first, gap = free.reshape(2, -1)
    return np.array([first, first + np.exp(gap)])


def binary_fit(x: Array, seen: Array, cdf: np.ufunc) -> Array:
    signed = np.where(seen[:, None], x, -x)
    return climb(lambda b: log_sum(cdf(signed @ b)), np.zeros(x.shape[1]), len(x)).x


def ordinal_fit(data: Cells, x: Array, cdf: np.ufunc, sets: int) -> Array:
    """Two slopes, then 1 or 2 sets of cut points."""
    x, level, own = x[data.has_z], data.level[data.has_z], data.cell[data.has_z] % sets
    far = np.full(sets, np.inf)

    def loglik(theta: Array) -> float:
        cuts, eta = np.vstack([-far, cut_points(theta[2:]), far]), x @ theta[:2]
        return log_sum(cdf(cuts[level, own] - eta) - cdf(cuts[level - 1, own] - eta))

    return climb(loglik, np.repeat([0, -0.5, 0], [2, sets, sets]), len(x)).x


def normal2(h: Array, k: Array, rho: float) -> Array:
    """The bivariate normal distribution function."""
    angle = np.arcsin(rho)
    sine = np.sin(angle * ALONG)[:, None]
    terms = np.exp((sine * (h * k) - (h * h + k * k) / 2) / (1 - sine**2))
    return special.ndtr(h) * special.ndtr(k) + angle / 2 / np.pi * ALONG_WEIGHTS @ terms


def normal3(h: Array, r: Array) -> Array:
    """The trivariate one, along a path that starts with one variable independent."""
    i = np.abs([r[1, 2], r[0, 2], r[0, 1]]).argmax()
    j, k = (i + 1) % 3, (i + 2) % 3
    total = special.ndtr(h[i]) * normal2(h[j], h[k], r[j, k])
    for m, n in ((j, k), (k, j)):
        a, b, c = ALONG * r[i, m], ALONG * r[i, n], r[m, n]
        rest = 1 - a * a
        spread = np.sqrt(rest * (rest - b * b - c * c + 2 * a * b * c))
        given = (np.array([a * c - b, a * b - c, rest]) / spread).T @ h[[i, m, n]]
        squares = np.array([h[i] * h[m], (h[i] ** 2 + h[m] ** 2) / 2])
        density = np.exp(np.array([a / rest, -1 / rest]).T @ squares)
        weights = r[i, m] * ALONG_WEIGHTS / (2 * np.pi * np.sqrt(rest))
        total += weights @ (density * special.ndtr(given))
    return total


def correlations(free: Array) -> Array:
    """Of y, z and their gaps; the rows of a triangle are scaled to unit length."""
    root = np.eye(4)
    root[np.tril_indices(4, -1)] = free
    root /= np.linalg.norm(root, axis=1, keepdims=True)
    return root @ root.T


def probit(table: pd.DataFrame) -> Result:
    data = Cells(table)
    xy, xz = data.design("Intercept", "x"), data.design("x")
    wy, wz = (data.design("Intercept", "x", w) for w in ("w_y", "w_z"))
    # The parameters: y 0-3, log sigma 4, z 5-6, cuts 7-8, gaps 9-20, correlations.
    # Within a group, each variable is reflected into the lower tail the same way.
    groups = []
    for seen in (True, False):
        for levels in ([0], [1, 2], [3]):
            rows = np.flatnonzero((data.has_y == seen) & np.isin(data.level, levels))
            sign = np.where([levels != [3], seen, levels != [0]], 1, -1) * [1, -1, -1]
            middle = np.flatnonzero(data.level[rows] == 2)
            groups.append((seen, levels, rows, sign, middle))

    def loglik(theta: Array) -> float:
        r, cuts = correlations(theta[21:]), cut_points(theta[7:9]).ravel()
        e = (data.y - xy @ theta[:4]) / np.exp(theta[4])
        limits = -np.array([xz @ theta[5:7], wy @ theta[9:15], wz @ theta[15:21]])
        spread = np.sqrt(1 - r[0, 1:] ** 2)
        partial = (r[1:, 1:] - np.outer(r[0, 1:], r[0, 1:])) / np.outer(spread, spread)
        total = 0.0
        for seen, levels, rows, sign, middle in groups:
            h, own, scale = limits[:, rows], r[1:, 1:], np.ones(3)
            h[0] += cuts[int(levels == [3])]
            if seen:
                shown, own, scale = e[rows], partial, spread
                h -= np.outer(r[0, 1:], shown)
                total -= shown @ shown / 2 + len(rows) * theta[4]
            h, own = h * (sign / scale)[:, None], own * np.outer(sign, sign)
            if levels == [0]:
                total += log_sum(normal2(h[1], h[2], own[1, 2]))
                continue
            upper = h[:, middle]
            upper[0] += (cuts[1] - cuts[0]) / scale[0]
            corners = normal3(np.hstack([h, upper]), own)
            corners[middle] = corners[len(rows) :] - corners[middle]
            total += log_sum(corners[: len(rows)])
        return total

    def natural(theta: Array) -> Array:
        found = theta.copy()
        found[4], found[7:9] = np.exp(theta[4]), cut_points(theta[7:9]).ravel()
        found[21:] = correlations(theta[21:])[np.triu_indices(4, 1)]
        return found

    beta, squares = np.linalg.lstsq(xy[data.has_y], data.y[data.has_y])[:2]
    separate = np.r_[
        beta,
        np.log(squares / data.has_y.sum()) / 2,
        ordinal_fit(data, xz, special.ndtr, 1),
        binary_fit(wy, data.has_y, special.ndtr),
        binary_fit(wz, data.has_z, special.ndtr),
    ]
    # Each outcome correlates 0.5 with its own gaps, and then -0.5.
    starts = [np.r_[separate, 0, x, 0, 0, x, 0] for x in (3**-0.5, -(3**-0.5))]
    variables = ("y", "z", "observed(y)", "observed(z)")
    names = [
        *slopes("y", "Intercept", "x"),
        "sigma(y)",
        *slopes("z", "x"),
        *("cut(z,1)", "cut(z,2)"),
        *slopes("observed(y)", "Intercept", "x", "w_y"),
        *slopes("observed(z)", "Intercept", "x", "w_z"),
        *(f"corr({a},{b})" for a, b in combinations(variables, 2)),
    ]
    return data.result(loglik, starts, natural, names)


def log_beta(log_y: Array, logit_y: Array, eta: Array, phi: float) -> Array:
    a = phi * special.expit(eta)
    b = phi - a
    constant = special.gammaln(phi) + (phi - 2) * log_y
    return constant - (b - 1) * logit_y - special.gammaln(a) - special.gammaln(b)


def beta_mean(values: Array, eta: Array, phi: float) -> Array:
    """The mean under a beta of each row's function, given at the Chebyshev nodes."""
    coefficients = (EXPANSION @ values)[:, None]
    first = np.tanh(eta / 2)
    before, moment, twice = 1.0, first, 2 * phi * first
    total = coefficients[0] + coefficients[1] * first
    for m in range(1, len(values) - 1):
        before, moment = moment, (twice * moment - (phi - m) * before) / (phi + m)
        total += coefficients[m + 1] * moment
    return total


def bounded(table: pd.DataFrame) -> Result:
    data = Cells(table)
    xy, xz = data.design("Intercept", "x1"), data.design("x2")
    w, cell = data.design("Intercept", "v"), data.cell
    seen, lost = np.flatnonzero(data.has_y), np.flatnonzero(~data.has_y)
    y = data.y[seen]
    log_y, logit_y = np.log(y), special.logit(y)
    # The gaps depend on standardised values, which shortens the search.
    means, sds = np.nanmean([data.y, data.z], 1), np.nanstd([data.y, data.z], 1)
    y_seen, y_nodes = ((values - means[0]) / sds[0] for values in (y, CHEBYSHEV))
    codes = (np.arange(1, 4) - means[1]) / sds[1]
    groups = [np.flatnonzero(data.level == level) for level in range(4)]
    nodes = HERMITE[:, None]
    log_weights = np.log(HERMITE_WEIGHTS)[:, None] + nodes**2 / 2
    # The parameters: y 0-3, log phi 4, z 5-6, cuts 7-10, log sigma 11, the gaps of y
    # 12-15 with slopes 16-17, and those of z 18-21 with slopes 22-23.

    def placed(eta: Array, phi: float, sigma: float) -> tuple[Array, Array]:
        """The centre and width of each row's nodes. Only a seen y moves them much."""
        centre, width = np.zeros(data.rows), np.full(data.rows, sigma)
        # As if logit(y) were normal about eta + b, and then by Fisher's scoring.
        precision = phi * y * (1 - y)
        b = (logit_y - eta) * precision / (precision + sigma**-2)
        for _ in range(3):
            mean = special.expit(eta + b)
            slope = phi * mean * (1 - mean)
            expected = special.digamma(phi * mean) - special.digamma(phi * (1 - mean))
            precision = slope + 0.5 + sigma**-2
            b += (slope * (logit_y - expected) - b / sigma**2) / precision
        centre[seen], width[seen] = b, precision**-0.5
        return centre, width

    def loglik(theta: Array) -> float:
        phi, sigma = np.exp(theta[[4, 11]])
        eta, gap_y, gap_z = xy @ theta[:4], w @ theta[12:16], w @ theta[18:22]
        omega, psi = theta[16:18][cell], theta[22:24][cell]
        centre, width = placed(eta[seen], phi, sigma)
        b = centre + width * nodes
        logs = log_weights - b * b / (2 * sigma**2)
        logs[:, seen] += log_beta(log_y, logit_y, eta[seen] + b[:, seen], phi)
        top = logs.max(axis=0)
        terms = np.exp(logs - top)
        hazards = special.expit(-gap_y[lost] - np.outer(y_nodes, omega[lost]))
        terms[:, lost] *= beta_mean(hazards, eta[lost] + b[:, lost], phi)
        total = (top + np.log(width / sigma)).sum()
        total += special.log_expit(gap_y[seen] + omega[seen] * y_seen).sum()
        # The odds against z <= c are those at b = 0, times exp(-b).
        odds = np.exp(xz @ theta[5:7] - cut_points(theta[7:11])[:, cell])
        for level, rows in enumerate(groups):
            shift, own = np.exp(-b[:, rows]), odds[:, None, rows]
            if level == 0:
                gone = special.expit(-gap_z[rows] - np.outer(codes, psi[rows]))
                steps = -np.diff(gone, axis=0)[:, None]
                chance = gone[2] + (steps / (1 + own * shift)).sum(axis=0)
            else:
                total += special.log_expit(
                    gap_z[rows] + psi[rows] * codes[level - 1]
                ).sum()
                upper = 1 / (1 + own[level - 1] * shift) if level < 3 else 1
                chance = upper - (1 / (1 + own[level - 2] * shift) if level > 1 else 0)
            total += log_sum((terms[:, rows] * chance).sum(axis=0))
        return total

    def natural(theta: Array) -> Array:
        found = theta.copy()
        found[[4, 11]] = np.exp(theta[[4, 11]])
        found[7:11] = cut_points(theta[7:11]).ravel()
        for k, mean, sd in zip((12, 18), means, sds, strict=True):
            found[k + 4 : k + 6] /= sd
            found[k : k + 2] -= mean * found[k + 4 : k + 6]
        return found

    def beta_alone(theta: Array) -> float:
        return log_beta(log_y, logit_y, x @ theta[:4], np.exp(theta[4])).sum()

    x = xy[seen]
    outcomes = np.r_[
        climb(beta_alone, np.zeros(5), len(y)).x,
        ordinal_fit(data, xz, special.expit, 2),
        np.log(0.5),
    ]
    of_y, of_z = (binary_fit(w, has, special.expit) for has in (data.has_y, data.has_z))
    starts = [np.r_[outcomes, of_y, s, s, of_z, s, s] for s in SLOPES]
    names = [
        *slopes("y", "Intercept", "x1"),
        "phi(y)",
        *slopes("z", "x2"),
        *by_cell("cut(z,1)", "cut(z,2)"),
        "sigma(b)",
        *slopes("observed(y)", "Intercept", "v", "y"),
        *slopes("observed(z)", "Intercept", "v", "z"),
    ]
    return data.result(loglik, starts, natural, names)
