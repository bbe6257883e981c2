"""Small tables for the joint models, and their likelihoods written row by row."""

import itertools

import numpy as np
import pandas as pd
from scipy import stats

import missfit as mf

mv = mf.multivariate
AIR = ["Ozone", "Solar_R", "Wind", "Temp"]


def mixed(rows=150, seed=0, share=0.2):
    """Three numbers and three categories; all but z have gaps."""
    rng = np.random.default_rng(seed)
    z, u, v = rng.standard_normal((3, rows)) / np.sqrt(rng.gamma(2.5, 0.4, rows))
    a = np.where(z + rng.logistic(size=rows) > 0, "yes", "no")
    b = np.array(list("pqr"))[np.digitize(u + rng.logistic(size=rows), [-0.8, 0.8])]
    c = 1.0 * (rng.random(rows) < 0.3 + 0.3 * (a == "yes"))
    x = 5 + 0.6 * z + u
    table = pd.DataFrame({"x": x, "y": 3 * (0.5 * x + v), "a": a, "b": b, "c": c})
    return table.mask(rng.random(table.shape) < share).assign(z=z)


def fitters():
    """One call for each model, and for each restriction."""
    numbers, cells = list("xyz"), list("abc")
    return {
        "normal": lambda d, **k: mv.normal(d, numbers, **k),
        "regression": lambda d, **k: mv.normal(d, ["x", "y"], covariates="z", **k),
        "t": lambda d, **k: mv.student_t(d, numbers, **k),
        "t4": lambda d, **k: mv.student_t(d, ["x", "y"], df=4, covariates="z", **k),
        "saturated": lambda d, **k: mv.loglinear(d, cells, **k),
        "pairs": lambda d, **k: mv.loglinear(d, cells, model="(a + b + c)**2", **k),
        "location": lambda d, **k: mv.general_location(d, list("acxz"), **k),
        "additive": lambda d, **k: mv.general_location(
            d, list("abxy"), model="a + b", means="a + b", **k
        ),
    }


def parts(params, names, word="sigma"):
    """The covariance or scale matrix that reported parameters stand for."""
    spreads = np.array([params[f"{word}({name})"] for name in names])
    matrix = np.eye(len(names))
    for j, k in itertools.combinations(range(len(names)), 2):
        matrix[j, k] = matrix[k, j] = params[f"corr({names[j]},{names[k]})"]
    return matrix * np.outer(spreads, spreads)


def densities(values, means, matrix, df=None):
    """Each row's log density of the values that it has."""
    found, seen = np.zeros(len(values)), ~np.isnan(values)
    residuals = values - means
    for pattern in np.unique(seen[seen.any(axis=1)], axis=0):
        rows, own = (seen == pattern).all(axis=1), matrix[np.ix_(pattern, pattern)]
        law = (
            stats.multivariate_normal(cov=own)
            if df is None
            else stats.multivariate_t(shape=own, df=df)
        )
        found[rows] = law.logpdf(residuals[rows][:, pattern])
    return found


def fits_cell(table, names, cell):
    agree = [
        table[n].isna() | (table[n] == x) for n, x in zip(names, cell, strict=True)
    ]
    return np.logical_and.reduce(agree)


def jacobian(function, at, steps):
    moves = np.diag(steps)
    changes = [function(at + move) - function(at - move) for move in moves]
    return np.array(changes).T / (2 * steps)


def numerical_covariances(row_llfs, at, steps):
    """The inverse of the numerical Hessian, and the sandwich; and the score."""
    scores = jacobian(row_llfs, at, steps)
    hessian = jacobian(lambda x: jacobian(row_llfs, x, steps).sum(axis=0), at, steps)
    inverse = np.linalg.inv(-hessian)
    return inverse, inverse @ scores.T @ scores @ inverse, scores.sum(axis=0)
