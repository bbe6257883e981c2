"""Time `mf.study` beside bare loops in this fresh process, and print JSON.

python study.py ROWS SEED

The jobs take turns, so that a change in the machine's load falls on all alike.
"""

import json
import statistics
import sys
import time

import workloads
from measure import peak_megabytes, settled

import missfit as mf

ROUNDS = 9


def jobs(rows: int, seed: int) -> dict:
    workload, count = workloads.REGRESSIONS["small"], workloads.REPLICATES
    seeds = range(seed * count, (seed + 1) * count)

    def generate(seed):
        return workload.generate(rows, seed)

    def loop(tables):
        for table in tables:
            settled(mf.fit(workload.formula, table))

    def study(generate, replicates, n_jobs=None):
        arguments = generate, workload.formula, workloads.SMALL, replicates
        if mf.study(*arguments, n_jobs=n_jobs, progress=False).table["failed"].any():
            raise SystemExit("Some fits failed, so the time means nothing.")

    tables = list(map(generate, seeds))
    loop(tables[:1])
    return {
        "loop": lambda: loop(map(generate, seeds)),
        "study": lambda: study(generate, seeds),
        "two cores": lambda: study(generate, seeds, 2),
        "fits": lambda: loop(tables),
        "study of fits": lambda: study(tables.__getitem__, range(count)),
    }


def main(rows: int, seed: int) -> None:
    named = jobs(rows, seed)
    times: dict[str, list[float]] = {name: [] for name in named}
    for _ in range(1 + ROUNDS):
        for name, job in named.items():
            start = time.perf_counter()
            job()
            times[name].append(time.perf_counter() - start)
    record = {
        name: {
            "seconds": statistics.median(later),
            "first": first,
            "megabytes": peak_megabytes(),
        }
        for name, (first, *later) in times.items()
    }
    print(json.dumps(record))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
