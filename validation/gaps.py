"""How often `mf.describe` finds fault with gaps that are completely at random.

python validation/gaps.py [tables]
"""

import sys

import numpy as np
import pandas as pd

import missfit as mf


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


def main(tables: int = 1_000) -> None:
    print("| Columns | Rows | Missing | pvalue | pvalue_robust | Predictor | Refused |")
    for k, (name, (columns, rows, share)) in enumerate(DESIGNS.items()):
        rng, tests, named = np.random.default_rng(k), [], []
        for _ in range(tables):
            table = pd.DataFrame(columns(rows, rng))
            found = mf.describe(table.mask(rng.random(table.shape) < share))
            named.append((found.predictors.p_adjusted < 0.05).any())
            try:
                test = found.mcar_test()
            except mf.NotIdentifiedError:
                continue
            tests.append((test.pvalue < 0.05, test.pvalue_robust < 0.05))
        rates = " | ".join(f"{x:.1%}" for x in (*np.mean(tests, 0), np.mean(named)))
        refused = tables - len(tests)
        print(f"| {name} | {rows} | {share:.0%} | {rates} | {refused} |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
