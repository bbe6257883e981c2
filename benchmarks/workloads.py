"""Seeded data sets on which missfit's speed is measured.

Except in `two_causes`, `heckman` and the joint cases, values are missing at random, and
not completely at random. Binary columns hold 0 and 1, and factors the letters a to d.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

Array = NDArray[np.float64]

LEVELS = ("a", "b", "c", "d")
SMALL = {"Intercept": 1, "x1": 0.8, "x2": -0.5, "x3": 0.3}
REPLICATES = 1_000  # of `small`, in a study

# The true parameters of the joint cases. A pair holds the values in cells 1 and 2.
PROBIT = {
    "y~Intercept": (1.0, 2.0),
    "y~x": (0.8, -0.5),
    "sigma(y)": 1.5,
    "z~x": (0.6, -0.4),
    "cut(z,1)": -0.5,
    "cut(z,2)": 0.6,
    "observed(y)~Intercept": (0.6, 0.4),
    "observed(y)~x": (0.3, -0.3),
    "observed(y)~w_y": (1.0, 1.1),
    "observed(z)~Intercept": (0.7, 0.5),
    "observed(z)~x": (-0.3, 0.2),
    "observed(z)~w_z": (1.0, 0.9),
    "corr(y,z)": 0.4,
    "corr(y,observed(y))": 0.5,
    "corr(y,observed(z))": 0.2,
    "corr(z,observed(y))": 0.15,
    "corr(z,observed(z))": -0.4,
    "corr(observed(y),observed(z))": 0.3,
    "pi": (0.45, 0.55),
}
BOUNDED = {
    "y~Intercept": (-0.3, 0.3),
    "y~x1": (0.8, -0.7),
    "phi(y)": 20.0,
    "z~x2": (-1.2, 1.3),
    "cut(z,1)": (-0.8, -0.4),
    "cut(z,2)": (0.8, 1.0),
    "sigma(b)": 0.7,
    "observed(y)~Intercept": (2.0, 0.2),
    "observed(y)~v": (0.5, -0.5),
    "observed(y)~y": (-2.0, 1.8),
    "observed(z)~Intercept": (-0.3, 2.2),
    "observed(z)~v": (0.5, 0.4),
    "observed(z)~z": (0.7, -0.6),
    "pi": (0.45, 0.55),
}


def linear(rows: int = 20_000, seed: int = 1) -> pd.DataFrame:
    """Normal y on 15 correlated normal covariates; 15% of every column missing.

    Model: y ~ x1 + ... + x15, with intercept 1, slopes evenly spaced from -1
    to 1 and residual variance 4.
    """
    rng = np.random.default_rng(seed)
    x = correlated_normals(rows, 15, rng)
    y = 1 + x @ np.linspace(-1, 1, 15) + 2 * rng.standard_normal(rows)
    table = pd.DataFrame({"y": y, **numbered("x", x)})
    return delete_values(table, dict.fromkeys(table.columns, 0.15), rng)


def logistic(rows: int = 5_000, seed: int = 1) -> pd.DataFrame:
    """Complete binary y on 8 correlated normal covariates, each 15% missing.

    Model: y ~ x1 + ... + x8, with intercept -0.5 and slopes evenly spaced
    from -1 to 1.
    """
    rng = np.random.default_rng(seed)
    x = correlated_normals(rows, 8, rng)
    y = draw_binary(-0.5 + x @ np.linspace(-1, 1, 8), rng)
    table = pd.DataFrame({"y": y, **numbered("x", x)})
    return delete_values(table, dict.fromkeys(table.columns[1:], 0.15), rng)


def skewed(rows: int = 5_000, seed: int = 1) -> pd.DataFrame:
    """Like `logistic`, but x1, x3, x5 and x7 are lognormal, with variance 1."""
    rng = np.random.default_rng(seed)
    x = correlated_normals(rows, 8, rng)
    spread = 0.7
    centre = np.exp(spread**2 / 2)
    scale = centre * np.sqrt(np.expm1(spread**2))
    x[:, ::2] = (np.exp(spread * x[:, ::2]) - centre) / scale
    y = draw_binary(-0.5 + x @ np.linspace(-1, 1, 8), rng)
    table = pd.DataFrame({"y": y, **numbered("x", x)})
    return delete_values(table, dict.fromkeys(table.columns[1:], 0.15), rng)


def mixed(rows: int = 5_000, seed: int = 1) -> pd.DataFrame:
    """Binary y, 10% missing, on complete, binary, factor and normal covariates.

    Model: y ~ z1 + z2 + b1 + b2 + g + x1 + x2 + b1:x1. The z are complete and
    the other covariates 15% missing. They are drawn as a chain of regressions
    in the order b1, b2, g, x1, x2, so that chain is correctly specified.
    """
    rng = np.random.default_rng(seed)
    z1, z2 = correlated_normals(rows, 2, rng).T
    b1 = draw_binary(-0.2 + 0.6 * z1, rng)
    b2 = draw_binary(-0.4 + 0.5 * z2 + 0.6 * b1, rng)
    logits = np.column_stack([np.zeros(rows), 0.4 * z1, -0.3 + 0.5 * b1, -0.4 * b2])
    g = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    x1 = 0.4 * z1 + 0.5 * b1 + np.array([0, 0.3, -0.3, 0.5])[g]
    x1 += rng.standard_normal(rows)
    x2 = 0.3 * z2 - 0.4 * b2 + 0.4 * x1 + rng.standard_normal(rows)
    eta = -0.5 + 0.5 * z1 - 0.4 * z2 + 0.6 * b1 - 0.5 * b2
    eta += np.array([0, 0.4, -0.4, 0.7])[g] + 0.6 * x1 - 0.5 * x2 + 0.4 * b1 * x1
    table = pd.DataFrame(
        {
            "z1": z1,
            "z2": z2,
            "y": draw_binary(eta, rng),
            "b1": b1,
            "b2": b2,
            "g": as_factor(g),
            "x1": x1,
            "x2": x2,
        }
    )
    rates = {"y": 0.10, **dict.fromkeys(["b1", "b2", "g", "x1", "x2"], 0.15)}
    return delete_values(table, rates, rng)


def nonlinear(rows: int = 2_000, seed: int = 1) -> pd.DataFrame:
    """Complete normal y on a product and a square of covariates, each 20% missing.

    Model: y ~ x1 + x2 + x3 + x1:x2 + I(x1**2).
    """
    rng = np.random.default_rng(seed)
    x = correlated_normals(rows, 3, rng)
    mean = 1 + x @ [0.8, -0.5, 0.3] + 0.4 * x[:, 0] * x[:, 1] - 0.3 * x[:, 0] ** 2
    table = pd.DataFrame({"y": mean + rng.standard_normal(rows), **numbered("x", x)})
    return delete_values(table, dict.fromkeys(table.columns[1:], 0.20), rng)


def two_causes(rows: int = 100_000, seed: int = 1) -> pd.DataFrame:
    """Normal y2 on complete y1; 58% is lost through y1, then 14% through y2 itself.

    Model: `SELECTION`, the third design of Morikawa and Kano's simulation. `cause`
    is 0 where y2 is seen.
    """
    rng = np.random.default_rng(seed)
    y1 = rng.normal(50, 15, rows)
    y2 = rng.normal(20 + 0.6 * y1, 12)
    acts = [draw_binary(eta, rng) > 0 for eta in ((53 - y1) / 2, (50 - y2) / 7)]
    cause = np.select(acts, [1, 2])
    return pd.DataFrame({"y1": y1, "y2": np.where(cause, np.nan, y2), "cause": cause})


def heckman(rows: int = 100_000, seed: int = 1) -> pd.DataFrame:
    """Normal y, missing not at random; the two errors have correlation 0.5.

    Model: y ~ x1 + ... + x6 and observed(y) ~ x1 + ... + x8.
    """
    rng = np.random.default_rng(seed)
    x = correlated_normals(rows, 8, rng)
    selection_error, noise = rng.standard_normal((2, rows))
    error = 0.5 * selection_error + np.sqrt(0.75) * noise
    y = 1 + x[:, :6] @ np.linspace(-1, 1, 6) + 2 * error
    seen = 0.4 + x @ np.linspace(-0.3, 0.6, 8) + selection_error > 0
    return pd.DataFrame({"y": np.where(seen, y, np.nan), **numbered("x", x)})


def joint_probit(rows: int = 2_000, seed: int = 1) -> pd.DataFrame:
    """Normal y, ordinal z and the gaps of each, with correlated errors, in 2 cells."""
    rng = np.random.default_rng(seed)
    table, p = draw_cells(PROBIT, ("x", "w_y", "w_z"), rows, rng)
    upper = np.zeros((4, 4))
    upper[np.triu_indices(4, 1)] = [x for k, x in PROBIT.items() if "corr" in k]
    root = np.linalg.cholesky(np.eye(4) + upper + upper.T)
    errors = root @ rng.standard_normal((4, rows))
    y = predictor("y", p, table) + p["sigma(y)"] * errors[0]
    z = category(predictor("z", p, table) + errors[1], p)
    for name, values, error in zip("yz", (y, z), errors[2:], strict=True):
        seen = predictor(f"observed({name})", p, table) + error > 0
        table[name] = np.where(seen, values, np.nan)
    return table


def joint_bounded(rows: int = 2_000, seed: int = 1) -> pd.DataFrame:
    """Beta y and ordinal z that share a latent b, each lost by its value; 2 cells."""
    rng = np.random.default_rng(seed)
    table, p = draw_cells(BOUNDED, ("x1", "x2", "v"), rows, rng)
    b = rng.normal(0, p["sigma(b)"])
    mean = expit(predictor("y", p, table) + b)
    # A draw can round to exactly 1, which has no density.
    y = rng.beta(p["phi(y)"] * mean, p["phi(y)"] * (1 - mean))
    table["y"] = np.minimum(y, np.nextafter(1, 0))
    table["z"] = category(rng.logistic(predictor("z", p, table) - b), p)
    for name in "yz":
        seen = draw_binary(predictor(f"observed({name})", p, table), rng)
        table[name] = table[name].where(seen > 0)
    return table


def draw_cells(
    truth: Mapping[str, Any],
    covariates: tuple[str, ...],
    rows: int,
    rng: np.random.Generator,
) -> tuple[pd.DataFrame, dict[str, Array]]:
    """The cells with standard normal covariates, and each row's parameters."""
    cell = rng.choice(2, rows, p=truth["pi"])
    columns = {name: rng.standard_normal(rows) for name in covariates}
    own = {name: np.broadcast_to(x, 2)[cell] for name, x in truth.items()}
    return pd.DataFrame({"cell": cell + 1, **columns}), own


def predictor(left: str, p: Mapping[str, Array], table: pd.DataFrame) -> Array:
    columns = table.assign(Intercept=1.0).items()
    return sum(
        p[f"{left}~{k}"] * x.to_numpy() for k, x in columns if f"{left}~{k}" in p
    )


def category(latent: Array, p: Mapping[str, Array]) -> Array:
    return 1.0 + (latent > p["cut(z,1)"]) + (latent > p["cut(z,2)"])


def chained(rows: int = 10_000, seed: int = 1, gaps: bool = True) -> pd.DataFrame:
    """12 numeric, 5 binary and 3 four-level columns, each 15% missing."""
    rng = np.random.default_rng(seed)
    latent = rng.permutation(correlated_normals(rows, 20, rng), axis=1)
    binary = (latent[:, 12:17] > np.linspace(-0.6, 0.6, 5)).astype(float)
    codes = np.digitize(latent[:, 17:], [-0.8, 0.0, 0.6])
    factors = {f"g{j}": as_factor(column) for j, column in enumerate(codes.T, 1)}
    table = pd.DataFrame(
        {**numbered("x", latent[:, :12]), **numbered("b", binary), **factors}
    )
    return delete_values(table, dict.fromkeys(table.columns, 0.15 * gaps), rng)


def normals(
    columns: int, share: float, rows: int, seed: int = 1, gaps: bool = True
) -> pd.DataFrame:
    """Correlated normal columns, each with that share missing."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(numbered("x", correlated_normals(rows, columns, rng)))
    return delete_values(table, dict.fromkeys(table.columns, share * gaps), rng)


def correlated_normals(rows: int, columns: int, rng: np.random.Generator) -> Array:
    """Standard normals with correlation 0.2 + 0.8 * 0.5^|j - k|."""
    lag = np.abs(np.subtract.outer(np.arange(columns), np.arange(columns)))
    root = np.linalg.cholesky(0.2 + 0.8 * 0.5**lag)
    return rng.standard_normal((rows, columns)) @ root.T


def delete_values(
    table: pd.DataFrame, rates: Mapping[str, float], rng: np.random.Generator
) -> pd.DataFrame:
    """Delete the given share of each named column, at random.

    Going from left to right, a value is more likely to be deleted where the
    column before it is observed and large. Only values that stay observed are
    consulted, so the mechanism is ignorable.
    """
    result = table.copy()
    driver = np.zeros(len(table))
    for name in table.columns:
        if name in rates:
            chance = np.minimum(1.0, rates[name] * relative_risk(driver))
            result[name] = table[name].mask(rng.random(len(table)) < chance)
        driver = observed_scores(result[name])
    return result


def relative_risk(driver: Array) -> Array:
    """An increasing, bounded function of `driver` with mean 1."""
    risk = expit(driver)
    return risk / float(risk.mean())


def observed_scores(column: pd.Series) -> Array:
    """The column as numbers (level codes for a factor), zero where missing."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return np.asarray(column.cat.codes.clip(lower=0), dtype=np.float64)
    return column.fillna(0).to_numpy(dtype=float)


def expit(eta: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-eta)), dtype=np.float64)


def draw_binary(eta: Array, rng: np.random.Generator) -> Array:
    return (rng.random(len(eta)) < expit(eta)).astype(float)


def as_factor(codes: NDArray[np.intp]) -> pd.Categorical[str]:
    return pd.Categorical.from_codes(codes, categories=pd.Index(LEVELS))


def numbered(prefix: str, values: Array) -> dict[str, Array]:
    return {f"{prefix}{j}": column for j, column in enumerate(values.T, 1)}


def small(rows: int = 200, seed: int = 1) -> pd.DataFrame:
    """Normal y on three normal covariates; 15% of every column missing."""
    rng = np.random.default_rng(seed)
    x = correlated_normals(rows, 3, rng)
    intercept, *slopes = SMALL.values()
    y = intercept + x @ slopes + rng.standard_normal(rows)
    table = pd.DataFrame({"y": y, **numbered("x", x)})
    return delete_values(table, dict.fromkeys(table.columns, 0.15), rng)


def sum_of(prefix: str, terms: int) -> str:
    return " + ".join(f"{prefix}{j}" for j in range(1, terms + 1))


@dataclass(frozen=True)
class Regression:
    """A model to fit, the peer to time beside it, and the ratio to reach."""

    generate: Callable[[int, int], pd.DataFrame]
    rows: int
    formula: str
    family: str
    peer: str
    goal: float

    def table(self, seed: int, scale: float) -> pd.DataFrame:
        return self.generate(round(self.rows * scale), seed)


@dataclass(frozen=True)
class Imputation:
    """A table to impute `IMPUTATIONS` times, with `ITERATIONS` iterations each."""

    generate: Callable[..., pd.DataFrame]
    rows: int
    peer: str
    goal: float


@dataclass(frozen=True)
class Joint:
    """Several equations, with the keywords of `mf.Model`."""

    generate: Callable[[int, int], pd.DataFrame]
    rows: int
    equations: tuple[str, ...]
    options: Mapping[str, Any]
    goal: float

    def arguments(self) -> list[str]:
        """The same model, for the command line."""
        words = list(self.equations)
        for name, value in self.options.items():
            flag = f"--{name.replace('_', '-')}"
            if isinstance(value, dict):
                words += [f"{flag}={key}={x}" for key, x in value.items()]
            else:
                words.append(flag if value is True else f"{flag}={value}")
        return words


IMPUTATIONS, ITERATIONS = 5, 10
CHAINED = {
    "chained": Imputation(chained, 10_000, "mice", 50),
    "chained-numeric": Imputation(partial(normals, 20, 0.15), 10_000, "sklearn", 8),
    "wide": Imputation(partial(normals, 150, 0.10), 1_000, "sklearn", 20),
}
MIXED = "y ~ z1 + z2 + b1 + b2 + g + x1 + x2 + b1:x1"
NONLINEAR = "y ~ x1 + x2 + x3 + x1:x2 + I(x1**2)"
SELECTION = ("y2 ~ y1", "y1 ~ 1", "missing(y2, '1') ~ y1", "missing(y2, '2') ~ y2")
SELECTION_ROWS = 100_000
SLOPES = (-0.2, 0.2, 21)  # of the sensitivity analysis: first, last and how many

# The goal of heckman was set against sampleSelection, for which R's maxLik stands in.
JOINT = {
    "heckman": Joint(
        heckman,
        100_000,
        (f"y ~ {sum_of('x', 6)}", f"observed(y) ~ {sum_of('x', 8)}"),
        {"correlated": True},
        5,
    ),
    "joint-probit": Joint(
        joint_probit,
        2_000,
        ("y ~ x", "z ~ 0 + x", "observed(y) ~ x + w_y", "observed(z) ~ x + w_z"),
        {"family": {"z": "ordinal"}, "correlated": True, "cells": "cell"},
        20,
    ),
    "joint-bounded": Joint(
        joint_bounded,
        2_000,
        (
            "y ~ x1 + offset(b)",
            "z ~ x2 + offset(-b)",
            "observed(y) ~ v + y",
            "observed(z) ~ v + z",
        ),
        {
            "family": {"y": "beta", "z": "ordinal"},
            "latent": "b",
            "cells": "cell",
            "per_cell": "cut(z)",
        },
        20,
    ),
}

# The goals of logistic, skewed, mixed and nonlinear were set against misaem and mdmb.
# smcfcs stands in for them and is slower, so its ratios flatter missfit.
REGRESSIONS = {
    "linear": Regression(
        linear, 20_000, f"y ~ {sum_of('x', 15)}", "normal", "lavaan", 100
    ),
    "logistic": Regression(
        logistic, 5_000, f"y ~ {sum_of('x', 8)}", "binomial", "smcfcs", 100
    ),
    "mixed": Regression(mixed, 5_000, MIXED, "binomial", "smcfcs", 50),
    "skewed": Regression(
        skewed, 5_000, f"y ~ {sum_of('x', 8)}", "binomial", "smcfcs", 10
    ),
    "nonlinear": Regression(nonlinear, 2_000, NONLINEAR, "normal", "smcfcs", 10),
    "small": Regression(
        small, 200, f"y ~ {sum_of('x', 3)}", "normal", "statsmodels", 1 / 3
    ),
}
