"""Bias and coverage after `mf.impute` with default settings, as a Markdown table.

40% of x is missing, the log odds of a gap rising by 1 for each deviation of y.
"""

from functools import partial

import common
import numpy as np
import pandas as pd
from imputation_designs import DESIGNS
from scipy.optimize import brentq
from scipy.special import expit

import missfit as mf

COLUMNS = ("Design", "Rows", "Failed", "Slope bias, SD", "Slope coverage, %")
COLUMNS += ("Mean bias, SD", "Mean coverage, %")
MEAN = "mean(x)"


def generate(name, rows, seed, k):
    """A table with gaps, and a seed for its imputations."""
    design, rng = DESIGNS[name], common.generator(name, rows, seed, k)
    table = pd.DataFrame(design.draw(rng, rows))
    y = ((table["y"] - table["y"].mean()) / table["y"].std()).to_numpy()
    y = y + (table.pop("odds").to_numpy() if "odds" in table else 0)
    level = brentq(lambda a: expit(a + y).mean() - 0.4, -5, 5)
    table["x"] = table["x"].mask(rng.random(rows) < expit(level + y))
    return table, int(rng.integers(2**32))


def analyse(design, drawn):
    imputed = mf.impute(drawn[0], seed=drawn[1], **design.keywords)
    fits = [imputed.fit(design.formula)]
    if design.mean is not None:
        fits.append(imputed.fit("x ~ 1", family="normal"))
    if not all(fit.converged for fit in fits):
        raise common.Refusal("not converged")
    slopes, *means = map(common.tidy, fits)
    return common.joined(slopes, *(own.set_axis([MEAN]) for own in means))


def summarise(name, rows, options):
    design = DESIGNS[name]
    truth = design.truth | ({} if design.mean is None else {MEAN: design.mean})
    draw = partial(generate, name, rows, options.seed)
    found = common.study(
        draw, partial(analyse, design), truth, options.samples, options
    )
    errors = common.figures(found)[0] - list(truth.values())
    bias = np.nanmean(errors, axis=0) / np.nanstd(errors, axis=0)
    coverage = common.coverage(found).to_numpy()
    cells = [name, f"{rows:,}", len(common.refusals(found))]
    for own in (slice(len(design.truth)), slice(len(design.truth), None)):
        cells.append(", ".join(f"{x:z.2f}" for x in bias[own]))
        cells.append(", ".join(f"{x:.1f}" for x in coverage[own]))
    return cells


def main():
    options = common.parse(__doc__, DESIGNS, samples=1_000, rows=[200, 2_000], seed=1)
    common.print_header(COLUMNS)
    for name in options.names:
        for rows in options.rows:
            common.print_row(summarise(name, rows, options))


if __name__ == "__main__":
    main()
