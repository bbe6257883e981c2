"""Bias and coverage of missfit's fits under default settings, as a Markdown table."""

import operator
import warnings

import common
import numpy as np
from scenarios import SCENARIOS

import missfit as mf

COLUMNS = ("Scenario", "Rows", "Failed", "Bias, %", "Coverage, %", "Seconds a fit")


def summarise(name, options):
    scenario = SCENARIOS[name]
    rows = options.rows or scenario.rows

    def generate(k):
        return scenario.draw(rows, common.generator(name, options.seed, k))

    def fit(table):
        with warnings.catch_warnings(action="error", category=mf.ConvergenceWarning):
            return scenario.fit(scenario.formula, table, control={"progress": False})

    found = common.study(generate, fit, scenario.truth, options.samples, options)
    failed = common.refusals(found).index
    mean = np.nanmean(common.figures(found)[0], axis=0)
    return (
        name,
        f"{rows:,}",
        len(failed),
        ", ".join(f"{x:z.1f}" for x in 100 * (mean / found.table["truth"] - 1)),
        ", ".join(f"{x:.1f}" for x in common.coverage(found)),
        f"{found.runs['seconds'].drop(failed).median():.2f}",
    )


def main():
    options = common.parse(
        __doc__, SCENARIOS, operator.contains, samples=1_000, rows=None, seed=1
    )
    common.print_header(COLUMNS)
    for name in options.names:
        common.print_row(summarise(name, options))


if __name__ == "__main__":
    main()
