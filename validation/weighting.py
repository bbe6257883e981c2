"""Coverage of 95% intervals after weighting and by the bootstrap, as a Markdown table.

About 40% of y is missing, with a chance that depends on x, z and a three-level g.
"Known" is the same estimate with its weights taken as known, or the sandwich. With
--bootstrap, the number of resamples, the bootstrap is judged in place of the weights.
"""

from functools import partial
from types import SimpleNamespace

import common
import numpy as np
import pandas as pd
from scipy.special import expit

import missfit as mf

RESPONSE = "observed(y) ~ x + z + g"
TOTALS = {"g": {"a": 1e4, "b": 1e4, "c": 1e4}, "old": {0: 1.5e4, 1: 1.5e4}}
CLUSTERS, STRATA = 40, 10
DESIGN = {"cluster": "psu", "strata": "layer"}
COLUMNS = ("Method", "Rows", "Bias / SD", "SE / SD", "Coverage, %", "Known, %")


def sample(rows, rng, clustered=False):
    """The mean of y is 0, and its slope in x alone is 1."""
    psu = np.arange(rows) % CLUSTERS
    x, z, e = rng.standard_normal((3, rows))
    g = rng.integers(3, size=rows)
    old = 1 * (x > 0)
    y = x + z + 0.5 * (g - 1) + e + clustered * rng.normal(0, 0.5, CLUSTERS)[psu]

    def hidden(eta):
        return np.where(rng.random(rows) < expit(eta), y, np.nan)

    return pd.DataFrame(
        {
            "y": hidden(0.5 + 0.6 * x - 0.3 * z + 0.3 * (g - 1)),
            "by_cell": hidden(old + 0.4 * (g - 1)),
            "x": x,
            "z": z,
            "g": np.array(list("abc"))[g],
            "old": old,
            "d": rng.uniform(1, 3, rows),
            "psu": psu,
            "layer": psu % STRATA,
        }
    )


def weighted(analysis, response, data, **options):
    w = mf.weights(response, data, **options)
    design = {k: options[k] for k in ("cluster", "strata") if k in options}
    return (mf.fit(analysis, data, weights=x, **design) for x in (w, w.values))


def booted(data, seed, replicates, **options):
    control = {"replicates": replicates}
    return (
        mf.fit("y ~ x + z + g", data, cov=cov, control=control, seed=seed, **options)
        for cov in ("bootstrap", "robust")
    )


def generate(rows, k):
    rng = np.random.default_rng([rows, k])
    data, survey = sample(rows, rng), sample(rows, rng, clustered=True)
    seeds = [int(rng.integers(2**32)) for _ in range(2)]
    return SimpleNamespace(data=data, survey=survey, seeds=seeds)


def cells(s, **options):
    response = "observed(by_cell) ~ g + old"
    return weighted("by_cell ~ 1", response, s.data, method="cells", **options)


# Each gives the result that is judged and then, if there is one, the "known".
WEIGHTINGS = {
    "propensity, mean": lambda s: weighted("y ~ 1", RESPONSE, s.data),
    "propensity, slope": lambda s: weighted("y ~ x", RESPONSE, s.data),
    "5 propensity strata": lambda s: weighted(
        "y ~ 1", RESPONSE, s.data, method="strata"
    ),
    "cells": cells,
    "cells, then raking": partial(cells, totals=TOTALS),
    "propensity, survey": lambda s: weighted(
        "y ~ 1", RESPONSE, s.survey, base="d", **DESIGN
    ),
    "trimmed at 0.99": lambda s: weighted("y ~ 1", RESPONSE, s.data, trim=0.99),
    "Horvitz-Thompson": lambda s: [
        mf.weights(RESPONSE, s.data).mean(estimator="horvitz_thompson")
    ],
    "doubly robust": lambda s: [mf.weights(RESPONSE, s.data).mean(outcome="x + z + g")],
}


def bootstraps(replicates):
    return {
        "bootstrap, slope": lambda s: booted(s.data, s.seeds[0], replicates),
        "bootstrap, survey": lambda s: booted(
            s.survey, s.seeds[1], replicates, weights="d", **DESIGN
        ),
    }


def judged(analysis, drawn):
    """The slope in x where there is one, and else the mean."""
    tables = []
    for suffix, result in zip(("", ", known"), analysis(drawn), strict=False):
        own = common.tidy(result)
        term, name = ("x", "slope") if "x" in own.index else (own.index[0], "mean")
        tables.append(own.loc[[term]].set_axis([name + suffix]))
    return common.joined(*tables)


def main():
    options = common.parse(__doc__, samples=1_000, rows=[200, 2_000], bootstrap=0)
    analyses = bootstraps(options.bootstrap) if options.bootstrap else WEIGHTINGS
    methods = {name: partial(judged, own) for name, own in analyses.items()}
    truth = {"slope": 1, "slope, known": 1}
    truth |= {} if options.bootstrap else {"mean": 0, "mean, known": 0}
    common.print_header(COLUMNS)
    for rows in options.rows:
        draw = partial(generate, rows)
        found = common.study(draw, methods, truth, options.samples, options)
        coverage = common.coverage(found)
        for name in methods:
            own = found.table.loc[name].iloc[0]
            ratios = (f"{own[x] / own['sd']:z.2f}" for x in ("bias", "mean_se"))
            covers = [*(f"{x:.1f}" for x in coverage[name]), ""][:2]
            common.print_row([name, f"{rows:,}", *ratios, *covers])
        common.print_failures(found)


if __name__ == "__main__":
    main()
