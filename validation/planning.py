"""Planned power, errors and coverage beside those of simulated studies.

Each design is y ~ x + z, with x normal and incomplete. The figures are for x's slope.
"""

from functools import partial

import common
import numpy as np
import pandas as pd

import missfit as mf

CHAIN = ["y ~ x + z", "x ~ z"]
DESIGN = pd.DataFrame({"z": np.linspace(-1, 1, 10)})
BASE = {"y~Intercept": 0, "y~z": 0.5, "x~Intercept": 0, "x~z": 0.5, "sigma(x)": 1}
COUNTS = {("x", "y"): 200, ("y",): 250, ("x",): 150}
BY_OUTCOME = [*CHAIN, "missing(x) ~ y"]
HAZARD = {"missing(x)~Intercept": 0, "missing(x)~y": 1.5}
LINEAR = BASE | {"y~x": 0.18, "sigma(y)": 1}
PLANS = {
    "linear, counts": partial(mf.plan, CHAIN, LINEAR, COUNTS),
    "linear, gaps by outcome": partial(mf.plan, BY_OUTCOME, LINEAR | HAZARD, n=500),
    "the same, 5,000 rows": partial(
        mf.plan, BY_OUTCOME, LINEAR | HAZARD | {"y~x": 0.057}, n=5_000
    ),
    "logistic, counts": partial(
        mf.plan, CHAIN, BASE | {"y~x": 0.4}, COUNTS, family="binomial"
    ),
    "logistic, case-control phase": partial(
        mf.plan,
        CHAIN,
        BASE | {"y~Intercept": -2, "y~x": 0.3},
        mf.two_phase("x", "0.2 + 0.8 * y"),
        n=1_200,
        family="binomial",
    ),
}
ANALYSES = ("complete", "all")
COLUMNS = ("Design", "Cases", "Failed", "Bias", "SD", "Coverage, %", "Power, %")


def main():
    options = common.parse(__doc__, PLANS, samples=4_000)
    common.print_header(COLUMNS)
    for name in options.names:
        plan = PLANS[name](design=DESIGN)
        fit = partial(mf.fit, CHAIN, family=plan.model.family)
        methods = {cases: partial(fit, cases=cases) for cases in ANALYSES}
        truth = {"x": plan.params["y~x"]}
        found = common.study(plan.simulate, methods, truth, options.samples, options)
        for (cases, _), own in found.table.iterrows():
            pairs = [
                (plan.bias.loc["y~x", cases], own["bias"], "z.3f"),
                (plan.se.loc["y~x", cases], own["sd"], ".4f"),
                (100 * plan.coverage("x")[cases], 100 * own["coverage"], ".1f"),
                (100 * plan.power("x")[cases], 100 * own["power"], ".1f"),
            ]
            cells = (f"{planned:{as_}}, {met:{as_}}" for planned, met, as_ in pairs)
            common.print_row([name, cases, int(own["failed"]), *cells])


if __name__ == "__main__":
    main()
