"""The designs of the paper on missing responses and covariates, and their allowances.

The paper does not print the coefficients of the covariates in the first design, or
those of the mechanism in the second. They were recovered from its tables. All data are
drawn with NumPy alone.
"""

from dataclasses import dataclass
from decimal import Decimal
from functools import partial

import numpy as np
import pandas as pd

import missfit as mf

ROWS = 500
CASES = {"CC": "complete", "CR": "response", "AC": "all"}
# The paper's blocks of rows, by the variables that each shows.
BLOCKS = {
    "n1": ("y", "x1", "x2"),
    "n22": ("y", "x2"),
    "n23": ("y", "x1"),
    "n24": ("y",),
    "n3": ("x1", "x2"),
    "n42": ("x2",),
    "n43": ("x1",),
}
PARTIAL = ("n22", "n23", "n24")  # a response, without all its covariates

LINEAR = ["y ~ z + x1 + x2", "x1 ~ z", "x2 ~ z + x1"]
LINEAR_TERMS = {"β0": "y~Intercept", "β1": "y~z", "β2": "y~x1", "β3": "y~x2"}
UNIT_SIGMAS = {"sigma(y)": 1, "sigma(x1)": 1, "sigma(x2)": 1}
LINEAR_TRUTH = {
    **{"y~Intercept": 1, "y~z": 1, "y~x1": 2, "y~x2": 3},
    **{"x1~Intercept": 1, "x1~z": 1},
    **{"x2~Intercept": 1, "x2~z": 1, "x2~x1": 2},
}

LOGISTIC = ["y ~ z + x", "x ~ z"]
LOGISTIC_TERMS = {
    **{"β0": "y~Intercept", "β1": "y~z", "β2": "y~x"},
    **{"α0": "x~Intercept", "α1": "x~z"},
}
LOGISTIC_TRUTH = {
    "y~Intercept": -1.8,
    "y~z": 1,
    "y~x": 2,
    "x~Intercept": -0.5,
    "x~z": 2,
}
MECHANISM = ["observed(y) ~ z", "observed(x) ~ z + observed(y):y"]
MECHANISM_TRUTH = {
    "observed(y)~Intercept": -0.5,
    "observed(y)~z": 2.5,
    "observed(x)~Intercept": 0.5,
    "observed(x)~z": -2,
    "observed(x)~observed(y):y": 1,
}


@dataclass(frozen=True)
class Allowance:
    """How far some of our figures may lie from a reference, and how far they do."""

    what: str
    allowed: str
    found: str
    met: bool

    @classmethod
    def of(cls, what, distances, limit, form, unit=""):
        """A distance that is NaN misses."""
        worst = np.max(np.abs(np.asarray(distances, dtype=float)))
        return cls(what, f"{limit:g}{unit}", f"{worst:{form}}{unit}", worst <= limit)

    @classmethod
    def relative(cls, what, ours, reference, percent):
        ratio = np.asarray(ours, dtype=float) / np.asarray(reference, dtype=float)
        return cls.of(what, 100 * (ratio - 1), percent, ".2f", "%")

    @classmethod
    def rounded(cls, what, ours, reference):
        """The reference is text, whose digits say how far it was rounded."""
        texts = np.ravel(reference)
        last = [10.0 ** Decimal(text).as_tuple().exponent for text in texts]
        distances = (np.ravel(ours) - texts.astype(float)) / last
        return cls.of(what, distances, 0.5, ".2f", " of the last digit")


def figures(text):
    """A table from lines of "label: figures", with the figures kept as text."""
    lines = (line.split(":") for line in text.strip().splitlines())
    rows = {label.strip(): own.split() for label, own in lines}
    return pd.DataFrame.from_dict(rows, orient="index")


def uniform_z(nodes):
    """Gauss-Legendre's design for a uniform z."""
    z, weight = np.polynomial.legendre.leggauss(nodes)
    return {"design": pd.DataFrame({"z": (z + 1) / 2, "w": weight}), "weights": "w"}


def counts(block):
    """The rows in each block, when those with a response and a gap are all in one."""
    return {"n1": 50, block: 200, "n3": 100, "n42": 100, "n43": 50}


def predictor(left, values, columns):
    """The linear predictor of one equation."""
    own = {n.split("~")[1]: x for n, x in values.items() if n.startswith(f"{left}~")}
    return own.pop("Intercept") + sum(x * columns[term] for term, x in own.items())


def draw_linear(seed):
    """With no gaps yet, so that every pattern and analysis shares the sample."""
    rng = np.random.default_rng(seed)
    columns = {"z": rng.random(ROWS)}
    for name in ("x1", "x2", "y"):
        columns[name] = rng.normal(predictor(name, LINEAR_TRUTH, columns))
    return pd.DataFrame(columns)


def fit_linear(block, analysis, table):
    sizes = counts(block)
    gaps = {
        name: table[name].where(
            np.repeat([name in BLOCKS[b] for b in sizes], list(sizes.values()))
        )
        for name in BLOCKS["n1"]
    }
    return mf.fit(
        LINEAR,
        table.assign(**gaps),
        fixed=UNIT_SIGMAS,
        cases=CASES[analysis],
        cov="observed",
    )


def draw_logistic(seed):
    """The values before deletion, and which of them are seen."""
    rng = np.random.default_rng(seed)
    columns, values = {"z": rng.random(ROWS)}, LOGISTIC_TRUTH | MECHANISM_TRUTH
    for name in ("x", "y", "observed(y)", "observed(x)"):
        columns[name] = 1.0 * (rng.logistic(predictor(name, values, columns)) > 0)
        if name == "observed(y)":
            columns["observed(y):y"] = columns[name] * columns["y"]
    return pd.DataFrame(columns)


def fit_logistic(analysis, table):
    """FD is the analysis of the full data."""
    own = table[["y", "x", "z"]]
    if analysis != "FD":
        own = own.assign(
            **{v: own[v].where(table[f"observed({v})"] == 1) for v in "yx"}
        )
    return mf.fit(LOGISTIC, own, cases=CASES.get(analysis, "all"), cov="observed")


def simulation_1(page, replicates):
    methods = {"CC": partial(fit_linear, PARTIAL[0], "CC")} | {
        f"{block} {analysis}": partial(fit_linear, block, analysis)
        for block in PARTIAL
        for analysis in ("CR", "AC")
    }
    truth = {name: LINEAR_TRUTH[name] for name in LINEAR_TERMS.values()}
    return page.study("linear", draw_linear, methods, truth, replicates)


def simulation_2(page, replicates):
    methods = {name: partial(fit_logistic, name) for name in (*CASES, "FD")}
    return page.study("logistic", draw_logistic, methods, LOGISTIC_TRUTH, replicates)
