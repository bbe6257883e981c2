"""Models, data and numerical tools that the tests of joint models share."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from brute import line
from scipy.special import expit, ndtr

import missfit as mf
from missfit.numerics.parallel import numerical_work

DATA = Path(__file__).parent / "data"
HECKMAN = ["y ~ x", "observed(y) ~ x + w"]
RHO = "corr(y,observed(y))"


def density(z):
    return np.exp(-z * z / 2) / np.sqrt(2 * np.pi)


def hermite(size):
    """Points and weights for a mean over a standard normal variable."""
    points, weights = np.polynomial.hermite_e.hermegauss(size)
    return points, weights / weights.sum()


def box(low, high, cov):
    """P(low < V <= high) for V ~ N(0, cov), integrating one variable at a time."""
    sd = np.sqrt(cov[0, 0])
    a, b = low[..., 0] / sd, high[..., 0] / sd
    if len(cov) == 1:
        return ndtr(b) - ndtr(a)
    z, weights = line(np.clip(a, -7, 7), np.clip(b, -7, 7), 40)
    slope = cov[0, 1:] / sd
    low, high = (end[..., None, 1:] - z[..., None] * slope for end in (low, high))
    rest = box(low, high, cov[1:, 1:] - np.outer(slope, slope))
    return (weights * density(z) * rest).sum(axis=-1)


def limits(codes, cuts, eta):
    """The range of the error that gives each code from 0; a gap allows any."""
    edges, codes = np.r_[-np.inf, cuts, np.inf], np.asarray(codes, dtype=float)
    gap, k = np.isnan(codes), np.nan_to_num(codes).astype(int)
    return (
        np.where(gap, -np.inf, edges[k]) - np.asarray(eta),
        np.where(gap, np.inf, edges[k + 1]) - np.asarray(eta),
    )


def mixed_density(residual, sigma, ranges, corr):
    """Of a normal outcome, NaN where missing, and of other errors' ranges."""
    z, *ends = np.broadcast_arrays(
        np.asarray(residual) / sigma, *(end for pair in ranges for end in pair)
    )
    low, high = np.stack(ends[::2], axis=-1), np.stack(ends[1::2], axis=-1)
    corr, gap, found = np.asarray(corr), np.isnan(z), np.empty(z.shape)
    slope, rest, seen = corr[0, 1:], corr[1:, 1:], z[~gap]
    found[gap] = box(low[gap], high[gap], rest)
    low, high = (end[~gap] - seen[:, None] * slope for end in (low, high))
    found[~gap] = density(seen) / sigma * box(low, high, rest - np.outer(slope, slope))
    return found


def covariates(rows, names, seed=0):
    names, rng = names.split(), np.random.default_rng(seed)
    return pd.DataFrame(rng.standard_normal((rows, len(names))), columns=names)


def selected(rows=500, rho=0.6, seed=0):
    """Heckman's model; `full` is y before the gaps, and `z` an ordinal beside it."""
    table = covariates(rows, "x w e f g", seed)
    e, f, g = (table.pop(name) for name in "efg")
    full = 1 + 0.8 * table.x + 1.5 * e
    seen = 0.4 + 0.3 * table.x + table.w + rho * e + np.sqrt(1 - rho**2) * f > 0
    z = np.digitize(0.5 * table.x + 0.6 * e + 0.8 * g, [-0.5, 0.6])
    return table.assign(y=full.where(seen), full=full, z=1.0 * z)


def shared(rows=300, seed=0):
    """A beta and an ordinal that share a latent variable; high values go missing."""
    table, rng = covariates(rows, "x h v b", seed), np.random.default_rng(seed + 1)
    b = 0.7 * table.pop("b")
    mean = expit(-0.2 + 0.8 * table.x + b)
    full = rng.beta(12 * mean, 12 * (1 - mean))
    z = np.digitize(table.h + b + rng.logistic(size=rows), [-0.8, 0.8])
    lost = rng.random(rows) < expit(-2 + 2 * full + 0.5 * table.v)
    return table.assign(y=np.where(lost, np.nan, full), full=full, z=1.0 * z)


def composition(rows=200, seed=0):
    """Three parts with no gaps, the last being the reference."""
    table, rng = covariates(rows, "x v", seed), np.random.default_rng(seed + 1)
    odds = np.exp(np.c_[0.3 + 0.6 * table.x, -0.2 - 0.4 * table.x, np.zeros(rows)])
    parts = rng.gamma(10 * odds / odds.sum(axis=1, keepdims=True))
    table[["p", "q", "r"]] = parts / parts.sum(axis=1, keepdims=True)
    return table


def row_values(fit):
    """Each row's log-likelihood, in the table's order."""
    with numerical_work():
        units = list(fit._fitted.likelihood.units(fit._fitted.theta))
    order = np.argsort(np.concatenate([u.rows for u in units]))
    return np.concatenate([u.values for u in units])[order]


def check_derivatives(fit):
    """The engine's score and information match differences, in random directions."""
    engine, theta = fit._fitted.likelihood, fit._fitted.theta
    with numerical_work():
        if fit.model.latent:  # its rule moves with theta, so both must be accurate
            engine.adapt(theta, 3)
        totals, units = engine.totals(theta, 2), list(engine.units(theta))
        scale = np.sqrt(1 + np.abs(np.diag(totals.information)))
        for step in np.random.default_rng(0).standard_normal((3, len(theta))) / scale:
            up, down = (engine.totals(theta + h * step, 1) for h in (1e-4, -1e-4))
            slope, curve = up.value - down.value, down.gradient - up.gradient
            assert totals.gradient @ step == pytest.approx(slope / 2e-4, abs=1e-5)
            np.testing.assert_allclose(
                totals.information @ step / scale,
                curve / 2e-4 / scale,
                atol=1e-4,
            )
    scores = sum(u.scores.sum(axis=1) for u in units)
    np.testing.assert_allclose(scores, totals.gradient, atol=1e-7)


def assert_same(fit, other, names=None, llf=0.0, errors=1e-3):
    """`other` has the same estimates and errors, under `names` where those differ."""
    first, second = fit.joint, other.joint
    own = [name for name, error in first.bse.items() if error > 0]
    theirs = [(names or {}).get(name, name) for name in own]
    assert fit.converged
    assert other.converged
    assert other.llf == pytest.approx(fit.llf + llf, abs=errors / 10)
    moved = (second.params[theirs].to_numpy() - first.params[own]) / first.bse[own]
    assert moved.abs().max(skipna=False) < errors
    np.testing.assert_allclose(second.bse[theirs], first.bse[own], rtol=errors)


def says(result, *words):
    """Whether one note has all these words."""
    return any(all(word in note for word in words) for note in result.notes)


def heckman(table, equations=HECKMAN, **options):
    return mf.fit(equations, table, **{"correlated": True, "cov": "observed"} | options)
