"""The designs of the coverage study. Each has a formula, a truth and a generator.

In each, the log odds of a gap in a covariate rise by 1 per standard deviation of the
outcome, and 35% of its values are missing.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import optimize, special, stats

import missfit as mf

SHARE_MISSING = 0.35
SLOPES = {"linear": 0.5, "logistic": 0.7}
COLON = Path(__file__).parents[1] / "tests" / "data" / "colon.csv"


@dataclass(frozen=True)
class Scenario:
    formula: str
    truth: dict[str, float]  # the coefficients that are judged
    draw: Callable[[int, np.random.Generator], pd.DataFrame]
    rows: int


def with_outcome(table, eta, outcome, incomplete, rng):
    if outcome == "linear":
        y = eta + rng.standard_normal(len(table))
    else:
        y = 1.0 * (rng.random(len(table)) < special.expit(eta))
    pull = (y - y.mean()) / y.std()
    base = optimize.brentq(
        lambda a: special.expit(a + pull).mean() - SHARE_MISSING, -9, 9
    )
    for name in incomplete:
        table[name] = table[name].mask(rng.random(len(y)) < special.expit(base + pull))
    return table.assign(y=y)


def correctly_specified(kind, outcome, interaction):
    """x is normal, binary or of three levels, and follows its automatic equation."""
    slopes = {"x[T.b]": 0.5, "x[T.c]": -0.4} if kind == "categorical" else {"x": 0.6}
    products = {f"{name}:z": 0.3 for name in slopes} if interaction else {}

    def draw(rows, rng):
        z = rng.standard_normal(rows)
        if kind == "categorical":
            odds = np.outer(z, [0, 0.5, -0.5]) + rng.gumbel(size=(rows, 3))
            x = pd.Categorical.from_codes(odds.argmax(axis=1), list("abc"))
            columns = np.eye(3)[x.codes, 1:]
        else:
            noise = (
                rng.standard_normal(rows)
                if kind == "normal"
                else rng.logistic(size=rows)
            )
            x = 0.5 * z + noise if kind == "normal" else 1.0 * (0.5 * z + noise > 0)
            columns = x[:, None]
        eta = -0.3 + 0.4 * z + columns @ list(slopes.values())
        eta += 0.3 * interaction * z * columns.sum(axis=1)
        return with_outcome(pd.DataFrame({"x": x, "z": z}), eta, outcome, ["x"], rng)

    truth = {"Intercept": -0.3, "z": 0.4} | slopes | products
    return Scenario("y ~ x * z" if interaction else "y ~ x + z", truth, draw, 1_000)


def resampled(values):
    values = np.asarray(values.dropna(), dtype=float)
    return partial(np.quantile, values, method="inverted_cdf")


def half_zeros(u):
    return np.exp(0.5 * special.ndtri(np.abs(2 * u - 1))) * (u > 0.5)


# Quantile functions. x is tied to z through its normal score, except in the last.
SHAPES = {
    "lognormal 0.5": stats.lognorm(0.5).ppf,
    "lognormal 1": stats.lognorm(1).ppf,
    "Poisson 1.5": partial(np.searchsorted, stats.poisson(1.5).cdf(np.arange(30))),
    "skewed 1-5 rating": lambda u: 1 + np.searchsorted([0.05, 0.12, 0.27, 0.55], u),
    "half zeros": half_zeros,
    "uniform": lambda u: u,
    "pbc bilirubin": resampled(np.exp(mf.datasets.load("pbc")["log_bili"])),
    "pbc copper": resampled(np.exp(mf.datasets.load("pbc")["log_copper"])),
    "colon nodes": resampled(pd.read_csv(COLON)["nodes"]),
    "Ozone": resampled(mf.datasets.load("airquality")["Ozone"]),
    "rounded income": lambda u: np.round(np.exp(10.5 + 0.8 * special.ndtri(u)), -4),
    "z + skewed error": None,
}


def five_levels(rows, rng):
    return (rng.integers(5, size=rows) - 2) / np.sqrt(2)


def shaped(shape, z, noise):
    if SHAPES[shape] is None:
        return 0.5 * z - np.log(special.ndtr(-noise))
    return SHAPES[shape](special.ndtr(0.4 * z + np.sqrt(0.84) * noise))


@cache
def moments(shape):
    rng = np.random.default_rng(0)
    x = shaped(shape, five_levels(10**6, rng), rng.standard_normal(10**6))
    return x.mean(), x.std()


def skewed(shapes, outcome, rows):
    """Standardised covariates of these shapes, whose errors correlate 0.3."""
    names = [f"x{k + 1}" for k in range(len(shapes))]

    def draw(rows, rng):
        z, shared = five_levels(rows, rng), rng.standard_normal(rows)
        table = pd.DataFrame({"z": z})
        for name, shape in zip(names, shapes, strict=True):
            noise = np.sqrt(0.3) * shared + np.sqrt(0.7) * rng.standard_normal(rows)
            mean, deviation = moments(shape)
            table[name] = (shaped(shape, z, noise) - mean) / deviation
        eta = SLOPES[outcome] * table[names].to_numpy().sum(axis=1) + 0.3 * z
        return with_outcome(table, eta, outcome, names, rng)

    truth = dict.fromkeys(names, SLOPES[outcome])
    return Scenario(f"y ~ {' + '.join(names)} + z", truth, draw, rows)


THREE = ["lognormal 0.5", "pbc copper", "half zeros"]
MODELS = {
    "linear": ("linear", False),
    "interaction": ("linear", True),
    "logistic": ("logistic", False),
}
SCENARIOS = {
    **{
        f"{kind}, {name}": correctly_specified(kind, *model)
        for kind in ("normal", "binary", "categorical")
        for name, model in MODELS.items()
    },
    **{
        f"{s}, {outcome}": skewed([s], outcome, 5_000)
        for s in SHAPES
        for outcome in SLOPES
    },
    **{f"three skewed, {outcome}": skewed(THREE, outcome, 2_000) for outcome in SLOPES},
}
