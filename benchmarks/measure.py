"""Time one job in this fresh process, and print the measurement as JSON.

python measure.py JOB DATA [FORMULA FAMILY]

A process for each job gives a true first call and a true peak of memory.
"""

import contextlib
import json
import resource
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow
import workloads

Job = Callable[[], Any]


def prepare(job: str, path: str, formula: str = "", family: str = "") -> Job:
    """Do the imports and the loading, which are not timed."""
    if job == "pandas":
        return lambda: pd.read_csv(path)
    if job == "statsmodels":
        from statsmodels.formula.api import ols

        complete = pd.read_parquet(path).dropna()
        return lambda: ols(formula, complete).fit()
    if job == "read":
        from missfit import read

        return lambda: read(path)
    table = pd.read_parquet(path)
    if job == "bfgs":
        from peers import bfgs

        return lambda: settled(bfgs.fit(table))
    if job in ("bfgs-probit", "bfgs-bounded"):
        from peers import joint

        return lambda: settled(getattr(joint, job.removeprefix("bfgs-"))(table))
    if job == "normal-em":
        from missfit.multivariate import normal

        return lambda: settled(with_moments(normal(table)))
    from missfit import Model, fit, impute, sensitivity

    if own := workloads.JOINT.get(job):
        return lambda: settled(fit(Model(own.equations, **own.options), table)).joint
    if job == "impute":
        counts = {"m": workloads.IMPUTATIONS, "iterations": workloads.ITERATIONS}
        return lambda: [len(own) for own in settled(impute(table, **counts, seed=1))]
    if job == "compatible":
        return lambda: settled(impute(table, m=20, model=formula, seed=1).fit())
    if job == "fit":
        return lambda: settled(fit(formula, table, family=family))
    model, reasons = workloads.SELECTION, {"y2": "cause"}
    if job == "selection":
        return lambda: settled(fit(model, table, reasons=reasons)).joint
    grid = {"slope": np.linspace(*workloads.SLOPES), "reason": "2"}
    return lambda: (
        settled(sensitivity(model, table, "y2", reasons=reasons, **grid)).table
    )


def settled(result: Any) -> Any:
    if not result.converged:
        raise SystemExit("The fit did not converge, so its time means nothing.")
    return result


def with_moments(fit: Any) -> Any:
    if fit.mean.isna().any() or fit.cov.isna().any(axis=None):
        raise SystemExit("The fit has no moments, so its time means nothing.")
    return fit


def peak_megabytes() -> float:
    # On Linux, ru_maxrss starts from the parent's size; this count does not.
    status = Path("/proc/self/status")
    if status.exists():
        return int(status.read_text().split("VmHWM:")[1].split()[0]) / 1e3
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def measure(job: Job, with_errors: bool) -> dict[str, Any]:
    """The first call, then the median of at least three that fill a second."""
    times: list[float] = []
    while len(times) < 4 or sum(times[1:]) < 1:
        result = None  # Free the last result, so that it does not add to the peak.
        start = time.perf_counter()
        result = job()
        # Results may put off their standard errors until asked.
        if with_errors:
            getattr(result, "bse", None)
        times.append(time.perf_counter() - start)
    record = {
        "seconds": statistics.median(times[1:]),
        "first": times[0],
        "megabytes": peak_megabytes(),
    }
    if (errors := getattr(result, "bse", None)) is None:
        return record
    return record | {"params": result.params.to_dict(), "bse": errors.to_dict()}


if __name__ == "__main__":
    pyarrow.set_cpu_count(1)
    with contextlib.suppress(KeyError):  # Older versions of pandas have no threads.
        pd.set_option("mode.max_threads", 1)
    print(json.dumps(measure(prepare(*sys.argv[1:]), sys.argv[1] != "normal-em")))
