"""Bias and coverage of missfit's fits under default settings, as a Markdown table."""

import argparse
import time
import warnings
import zlib

import numpy as np
from joblib import Parallel, delayed
from scenarios import SCENARIOS

import missfit as mf

COLUMNS = ("Scenario", "Rows", "Failed", "Bias, %", "Coverage, %", "Seconds a fit")


def replicate(name, rows, seed):
    """Each judged coefficient's estimate and limits, then the time; NaN if it fails."""
    scenario = SCENARIOS[name]
    table = scenario.draw(
        rows, np.random.default_rng([zlib.crc32(name.encode()), *seed])
    )
    start = time.perf_counter()
    try:
        with warnings.catch_warnings(action="error", category=mf.ConvergenceWarning):
            fit = scenario.fit(scenario.formula, table, control={"progress": False})
    except (mf.MissfitError, mf.ConvergenceWarning):
        return np.full((3, len(scenario.truth)), np.nan), np.nan
    found = fit.tidy().set_index("term").loc[list(scenario.truth)]
    limits = found[["estimate", "conf_low", "conf_high"]].to_numpy().T
    return limits, time.perf_counter() - start


def study(name, options):
    rows = options.rows or SCENARIOS[name].rows
    runs = Parallel(options.jobs)(
        delayed(replicate)(name, rows, (options.seed, k))
        for k in range(options.samples)
    )
    estimate, low, high = np.array([found for found, _ in runs]).swapaxes(0, 1)
    truth = np.array(list(SCENARIOS[name].truth.values()))
    bias = 100 * (np.nanmean(estimate, axis=0) / truth - 1)
    # A failed fit covers nothing.
    coverage = 100 * ((low < truth) & (truth < high)).mean(axis=0)
    return (
        name,
        f"{rows:,}",
        str(np.isnan(estimate[:, 0]).sum()),
        ", ".join(f"{x:z.1f}" for x in bias),
        ", ".join(f"{x:.1f}" for x in coverage),
        f"{np.nanmedian([seconds for _, seconds in runs]):.2f}",
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "only", nargs="*", help="run scenarios whose names hold any of these"
    )
    parser.add_argument("--samples", type=int, default=1_000)
    parser.add_argument("--rows", type=int, help="in place of each scenario's own")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()
    print(f"| {' | '.join(COLUMNS)} |\n{'| --- ' * len(COLUMNS)}|")
    for name in SCENARIOS:
        if any(part in name for part in options.only or [""]):
            print(f"| {' | '.join(study(name, options))} |", flush=True)


if __name__ == "__main__":
    main()
