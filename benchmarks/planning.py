"""Time `mf.plan`, `missfit plan` and `mf.ampute`, and print a Markdown table."""

import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import missfit as mf

RNG = np.random.default_rng(0)


def planning(covariates, gaps, rows=200, family="normal"):
    """y on z and a chain of normal covariates. `gaps` names what they depend on."""
    names = [f"x{k}" for k in range(covariates)]
    terms = {"y": ["z", *names]} | {x: ["z", *names[:k]] for k, x in enumerate(names)}
    params = {f"sigma({x})": 1 for x in terms if x != "y" or family == "normal"}
    terms |= {f"missing({x})": [gaps] for x in names if gaps}
    for left, own in terms.items():
        params[f"{left}~Intercept"] = -1.5 * left.startswith("missing")
        params |= {f"{left}~{x}": 0.5 / len(own) ** 0.5 for x in own}
    model = [f"{left} ~ {' + '.join(own)}" for left, own in terms.items()]
    forms = None if gaps else mf.split_form(names)
    design = pd.DataFrame({"z": RNG.standard_normal(rows)})
    return partial(mf.plan, model, params, forms, 1_000, design, family=family)


def amputing(rows):
    table = pd.DataFrame(RNG.standard_normal((rows, 3)), columns=["y", "x", "z"])
    return partial(mf.ampute, table, "missing(x) ~ y + z", rate=0.3, seed=1)


COMMAND = [Path(sys.executable).with_name("missfit"), "plan", "Ozone ~ Wind + Temp"]
COMMAND += ["--pilot", "example:airquality", "--n", "400"]
JOBS = {
    "linear, 5 covariates, split forms": planning(5, None),
    "the same, a design of 100,000 rows": planning(5, None, 100_000),
    "the same, 1,000,000 rows": planning(5, None, 1_000_000),
    "linear, 30 covariates, split forms": planning(30, None),
    "logistic, 2 covariates, gaps by outcome": planning(2, "y", family="binomial"),
    "logistic, 10 covariates, gaps by outcome": planning(10, "y", family="binomial"),
    "`missfit plan` from a pilot's data": partial(
        subprocess.run, COMMAND, check=True, capture_output=True
    ),
    "`mf.ampute`, 100,000 rows": amputing(100_000),
    "`mf.ampute`, 1,000,000 rows": amputing(1_000_000),
}

if __name__ == "__main__":
    print("| Job | Seconds | The plan's `error` |\n|---|---|---|")
    for name, job in JOBS.items():
        times = []
        for _ in range(3):
            start, result = time.perf_counter(), job()
            times.append(time.perf_counter() - start)
        error = f"{result.error:.1g}" if isinstance(result, mf.Plan) else ""
        print(f"| {name} | {np.median(times):.2g} | {error} |", flush=True)
