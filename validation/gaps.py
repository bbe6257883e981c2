"""How often `mf.describe` finds fault with gaps that are completely at random."""

import common
import numpy as np
import pandas as pd

import missfit as mf

RATES = ("pvalue", "pvalue_robust", "Predictor")


def correlated(rows: int, columns: int, rng: np.random.Generator) -> np.ndarray:
    return (rng.normal(size=(rows, columns)) + rng.normal(size=(rows, 1))) / 2**0.5


def mixed(rows: int, rng: np.random.Generator) -> dict:
    return {
        "normal": rng.normal(size=rows),
        "skewed": rng.lognormal(size=rows),
        "even": rng.integers(0, 2, rows),
        "rare": 1.0 * (rng.random(rows) < 0.05),
        "levels": pd.Categorical(rng.geometric(0.5, rows).clip(1, 6)),
        "scale": rng.integers(1, 6, rows),
    }


# The columns, from the rows and a generator; the rows; the share missing.
DESIGNS = {
    "4 normal, correlated": (lambda n, r: correlated(n, 4, r), 50, 0.2),
    "10 normal, correlated": (lambda n, r: correlated(n, 10, r), 500, 0.05),
    "4 lognormal, correlated": (lambda n, r: np.exp(correlated(n, 4, r)), 200, 0.15),
    "10 lognormal, correlated": (lambda n, r: np.exp(correlated(n, 10, r)), 500, 0.05),
    "15 lognormal, correlated": (lambda n, r: np.exp(correlated(n, 15, r)), 300, 0.2),
    "10 lognormal, independent": (lambda n, r: r.lognormal(size=(n, 10)), 500, 0.05),
    "10 binary with 10% ones, correlated": (
        lambda n, r: 1.0 * (correlated(n, 10, r) > 1.28),
        500,
        0.05,
    ),
    "6 of mixed kinds, independent": (mixed, 200, 0.1),
}


def faults(table: pd.DataFrame) -> dict:
    """Whether each check found one; NaN for a test that was refused."""
    found = mf.describe(table)
    named = (found.predictors.p_adjusted < 0.05).any()
    try:
        test = found.mcar_test()
        rejected = test.pvalue < 0.05, test.pvalue_robust < 0.05
    except mf.NotIdentifiedError:
        rejected = np.nan, np.nan
    return dict(zip(RATES, (*rejected, named), strict=True))


def main() -> None:
    options = common.parse(__doc__, bare=["samples"], samples=1_000)
    common.print_header(("Columns", "Rows", "Missing", *RATES, "Refused"))
    for k, (name, (columns, rows, share)) in enumerate(DESIGNS.items()):
        # One stream serves all the tables, so they are drawn here, in turn.
        rng, tables = np.random.default_rng(k), []
        for _ in range(options.samples):
            table = pd.DataFrame(columns(rows, rng))
            tables.append(table.mask(rng.random(table.shape) < share))
        truth = dict.fromkeys(RATES, 0)  # so that the bias is the rate
        found = common.study(lambda own: own, faults, truth, tables, options)
        rates = (f"{x:.1%}" for x in found.table["bias"])
        common.print_row([name, rows, f"{share:.0%}", *rates, len(found.failures)])


if __name__ == "__main__":
    main()
