"""Coverage of `mf.filled_mean`'s 95% intervals, for each method of single imputation.

About 35% of y is missing: completely at random, or given x and g. In the last design
the errors are skewed, and their spread grows with x.
"""

import common
import numpy as np
import pandas as pd
from scipy.special import expit

import missfit as mf

METHODS = [
    "mean",
    "cell_mean",
    "regression",
    "stochastic",
    "hot_deck",
    "nearest",
    "pmm",
]
COLUMNS = ("Design", "Method", "Bias", "SE / SD", "Coverage")
DESIGNS = ["completely at random", "at random", "at random, uneven errors"]


def sample(design: str, rows: int, rng: np.random.Generator) -> pd.DataFrame:
    """The mean of y is 1."""
    x, z, error = rng.standard_normal((3, rows))
    g = rng.integers(3, size=rows)
    if design == DESIGNS[2]:
        error = (rng.gamma(4, size=rows) - 4) / 2 * np.exp(0.25 * x)
    y = 0.5 + 0.8 * x + 0.3 * z + 0.5 * g + error
    odds = -0.6 if design == DESIGNS[0] else -1.1 + 0.8 * x + 0.4 * g
    y[rng.random(rows) < expit(odds)] = np.nan
    return pd.DataFrame({"y": y, "x": x, "z": z, "g": pd.Categorical(g)})


def filling(method):
    return lambda drawn: mf.filled_mean(drawn[1], "y", method, seed=drawn[0])


def main():
    options = common.parse(__doc__, bare=["samples", "rows"], samples=1_000, rows=200)
    methods = {method: filling(method) for method in METHODS}
    common.print_header(COLUMNS)
    for number, design in enumerate(DESIGNS):
        # One stream serves all the samples, so they are drawn here, in turn.
        rng = np.random.default_rng(number)
        drawn = [(k, sample(design, options.rows, rng)) for k in range(options.samples)]
        found = common.study(lambda own: own, methods, {"y": 1}, drawn, options)
        for (method, _), own in found.table.iterrows():
            figures = own["bias"], own["rms_se"] / own["sd"], own["coverage"]
            common.print_row([design, method, *(f"{x:.3f}" for x in figures)])
        common.print_failures(found)


if __name__ == "__main__":
    main()
