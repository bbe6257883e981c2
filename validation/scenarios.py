"""The designs of the coverage study. Each has a formula, a truth and a generator.

Where a covariate is missing at random, the log odds of a gap rise by 1 per standard
deviation of the outcome, and 35% of its values are missing. The other designs describe
their own gaps.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import causes
import numpy as np
import pandas as pd
from scipy import optimize, special, stats

import missfit as mf

SHARE_MISSING = 0.35
SLOPES = {"linear": 0.5, "logistic": 0.7}
COLON = Path(__file__).parents[1] / "tests" / "data" / "colon.csv"


@dataclass(frozen=True)
class Scenario:
    formula: str | list[str]
    truth: dict[str, float]  # the coefficients that are judged
    draw: Callable[[int, np.random.Generator], pd.DataFrame]
    rows: int
    fit: Callable[..., Any] = mf.fit  # called as `mf.fit` is; its result has `tidy`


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


def masked(values, log_odds, rng):
    return np.where(rng.logistic(log_odds) > 0, np.nan, values)


def joint(formula, table, **keywords):
    return mf.fit(formula, table, **keywords).joint


def selected_outcome():
    """High values of y go missing, 37% in all. z is left out of the hazard."""

    def draw(rows, rng):
        x, z, noise = rng.standard_normal((3, rows))
        y = 1 + 0.5 * x + z + noise
        return pd.DataFrame({"y": masked(y, -1.7 + y - 0.5 * x, rng), "x": x, "z": z})

    truth = {"y~Intercept": 1, "y~x": 0.5, "y~z": 1, "missing(y)~y": 1}
    return Scenario(["y ~ x + z", "missing(y) ~ y + x"], truth, draw, 1_000, joint)


def two_causes():
    """Morikawa and Kano's third design, which loses 72% of y2."""
    judged = ("y2~Intercept", "y2~y1", causes.SLOPE)
    return Scenario(
        causes.equations("mar()"),
        {name: causes.PARAMETERS[name] for name in judged},
        partial(causes.draw, hazard=causes.FALLING),
        1_000,
        partial(joint, reasons={"y2": "cause"}),
    )


def selected_covariate():
    """Gaps in x depend on x and on the binary outcome, and not on z."""

    def draw(rows, rng):
        z, noise = rng.standard_normal((2, rows))
        x = z + noise
        y = 1.0 * (rng.logistic(-0.5 + 0.7 * x + 0.4 * z) > 0)
        return pd.DataFrame({"y": y, "x": masked(x, -1.2 + x + 0.5 * y, rng), "z": z})

    truth = {"y~Intercept": -0.5, "y~x": 0.7, "y~z": 0.4, "missing(x)~x": 1}
    formulas = ["y ~ x + z", "x ~ z", "missing(x) ~ x + y"]
    return Scenario(formulas, truth, draw, 1_000, joint)


def dropout():
    """Diggle and Kenward's model: leaving depends on this wave and the last, alike."""

    def draw(rows, rng):
        x = rng.standard_normal(rows)
        y, table = x + rng.standard_normal(rows), pd.DataFrame({"x": x})
        table["y1"] = y
        for wave in ("y2", "y3"):
            last, y = y, 0.5 + 0.6 * y + 0.8 * x + rng.standard_normal(rows)
            table[wave] = y = masked(y, -2 + y - 0.5 * last, rng)
        return table

    formulas = [
        "y3 ~ y2 + x",
        "y2 ~ y1 + x",
        "missing(y2) ~ y2 + y1",
        "missing(y3) ~ y3 + y2",
    ]
    tied = [["missing(y2)~y2", "missing(y3)~y3"], ["missing(y2)~y1", "missing(y3)~y2"]]
    truth = {"y3~Intercept": 0.5, "y3~y2": 0.6, "y3~x": 0.8, "missing(y2)~y2": 1}
    fit = partial(joint, waves=["y1", "y2", "y3"], equal=tied)
    return Scenario(formulas, truth, draw, 1_000, fit)


def detection_limit():
    """A lognormal x is lost below one of three limits, in 30% of the rows."""

    def draw(rows, rng):
        z, spread, noise = rng.standard_normal((3, rows))
        x, limit = np.exp(0.4 * z + 0.7 * spread), rng.choice([0.4, 0.65, 1], rows)
        y = 1 + 0.5 * x + 0.3 * z + noise
        x[x < limit] = np.nan
        return pd.DataFrame({"y": y, "x": x, "z": z, "limit": limit})

    truth = {"Intercept": 1, "x": 0.5, "z": 0.3}
    fit = partial(mf.fit, bounds={"x": (0, "limit")})
    return Scenario("y ~ x + z", truth, draw, 1_000, fit)


def grouped_outcome():
    """y is one of five bands, the outer two open. x is missing at random."""
    edges = np.array([np.nan, -0.5, 0.5, 1.5, 2.5, np.nan])

    def draw(rows, rng):
        z, spread, noise = rng.standard_normal((3, rows))
        x = 0.5 * z + spread
        band = np.searchsorted(edges[1:-1], 1 + 0.6 * x + 0.4 * z + noise)
        x = masked(x, -0.75 + 0.8 * (band - 2), rng)
        return pd.DataFrame({"lo": edges[band], "hi": edges[band + 1], "x": x, "z": z})

    truth = {"Intercept": 1, "x": 0.6, "z": 0.4}
    return Scenario("interval(lo, hi) ~ x + z", truth, draw, 1_000)


def true_shift():
    """y is higher by a known shift in its gaps, which are commoner at high x."""
    shift, tie, cut = 0.8, 0.6, stats.norm.isf(SHARE_MISSING)

    def draw(rows, rng):
        x, z, pull, noise = rng.standard_normal((4, rows))
        gap = tie * x + np.sqrt(1 - tie**2) * pull > cut
        y = np.where(gap, np.nan, 1 + 0.5 * x + 0.3 * z + noise)
        return pd.DataFrame({"y": y, "x": x, "z": z})

    def fit(formula, table, **keywords):
        return mf.sensitivity(formula, table, "y", [shift], **keywords).at(shift)

    # The full data's regression gains the shift times that of the gap on x and z.
    truth = {
        "Intercept": 1 + shift * SHARE_MISSING,
        "x": 0.5 + shift * tie * stats.norm.pdf(cut),
        "z": 0.3,
    }
    return Scenario("y ~ x + z", truth, draw, 1_000, fit)


def neighbouring_patterns():
    """Rows last seen at waves 1 and 2 share an equation for y2; completers differ."""
    shares = np.array([[0.15, 0.2, 0.65], [0.25, 0.25, 0.5]])  # by arm and last wave

    def waves(arm, last, noise):
        y1 = 1 + 0.3 * arm - 0.4 * last + noise[0]
        y2 = np.where(last < 2, 1.2 + 0.8 * y1, 0.4 + 0.5 * y1) + 0.4 * arm + noise[1]
        return y1, y2, 0.5 + 0.2 * y1 + 0.6 * y2 + 0.5 * arm + noise[2]

    def draw(rows, rng):
        arm, last = np.divmod(rng.choice(6, rows, p=shares.ravel() / 2), 3)
        values = np.array(waves(arm, last, rng.standard_normal((3, rows))))
        values[np.arange(3)[:, None] > last] = np.nan
        return pd.DataFrame(values.T, columns=["y1", "y2", "y3"]).assign(arm=arm)

    means = (shares * waves(*np.indices(shares.shape), np.zeros(3))[2]).sum(axis=1)
    truth = {"Intercept": means[0], "arm": means[1] - means[0]}
    fit = partial(
        mf.pattern_mixture, restriction="neighbouring", waves=["y1", "y2", "y3"]
    )
    return Scenario("y3 ~ arm", truth, draw, 1_000, fit)


def combination():
    """Little's model: the patterns differ only in the distribution of y1 + y2 / 2."""

    def draw(rows, rng):
        gap = rng.random(rows) < SHARE_MISSING
        total = rng.normal(2 + gap, 1.4 + 0.3 * gap)
        y1 = rng.normal(0.65 * total, 0.3)
        return pd.DataFrame({"y1": y1, "y2": np.where(gap, np.nan, 2 * (total - y1))})

    def fit(formula, table, **keywords):
        restriction = {"y1": 1, "y2": 0.5}
        return mf.pattern_mixture(formula, table, restriction, **keywords).mean("y2")

    truth = {"y2": 2 * (1 - 0.65) * (2 + SHARE_MISSING)}
    return Scenario("y2 ~ y1", truth, draw, 1_000, fit)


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
    "selection, outcome": selected_outcome(),
    "selection, two causes": two_causes(),
    "selection, covariate": selected_covariate(),
    "selection, three waves": dropout(),
    "bounds, detection limit": detection_limit(),
    "bounds, grouped outcome": grouped_outcome(),
    "sensitivity, true shift": true_shift(),
    "mixture, neighbouring": neighbouring_patterns(),
    "mixture, combination": combination(),
}
