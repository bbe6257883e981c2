"""Time missfit beside the peers that are installed, and print a Markdown table.

Every program gets one thread, and is timed from a table in memory to estimates with
standard errors. Needs Linux or macOS.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path

import pandas as pd
import workloads

HERE = Path(__file__).parent
NAMES = (
    *workloads.REGRESSIONS,
    *workloads.CHAINED,
    "compatible",
    "selection",
    "sensitivity",
    *workloads.JOINT,
    "normal-em",
    "study",
    "read",
    "import",
)
ONE_THREAD = dict.fromkeys(
    ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1"
)
COMMAND_LINE = (sys.executable, "-c", "from missfit.cli import main; exit(main())")
# Only what fitting needs: readers, plots and the terminal load on use.
DEPENDENCIES = (
    "import numpy, scipy.linalg, scipy.optimize, scipy.special, scipy.stats, pandas, "
    "formulaic, narwhals, joblib, threadpoolctl"
)
COLUMNS = (
    "Workload",
    "missfit, s",
    "First call, s",
    "Command line, s",
    "Peak, MB",
    "Peer",
    "Peer, s",
    "Peer / missfit",
    "Goal",
    "Largest difference, SE",
    "Largest difference of SEs, %",
    "Error in correlations",
)


@dataclass
class Timing:
    seconds: float
    first: float | None = None
    megabytes: float | None = None
    params: dict[str, float] = field(default_factory=dict)
    bse: dict[str, float] = field(default_factory=dict)


@dataclass
class Comparison:
    ours: Timing
    peer_name: str
    peer: Timing | None
    goal: float | None
    command_line: float | None = None
    errors: tuple[float, ...] = ()  # of the imputed correlations: ours, and the peer's

    def cells(self) -> list[str]:
        peer_seconds = self.peer.seconds if self.peer else None
        return [
            _figure(self.ours.seconds),
            _figure(self.ours.first),
            _figure(self.command_line),
            _figure(self.ours.megabytes),
            self.peer_name if self.peer else f"{self.peer_name} (not run)",
            _figure(peer_seconds),
            _figure(peer_seconds and peer_seconds / self.ours.seconds),
            _figure(self.goal),
            _figure(self.largest_difference()),
            _figure(self.largest_difference_of_errors()),
            ", ".join(map(_figure, self.errors)),
        ]

    def largest_difference(self) -> float | None:
        """Between the two programs' estimates, in our standard errors."""
        if not (self.peer and self.peer.params):
            return None
        theirs = {_spelling(term): x for term, x in self.peer.params.items()}
        return max(
            abs(estimate - theirs[_spelling(term)]) / self.ours.bse[term]
            for term, estimate in self.ours.params.items()
        )

    def largest_difference_of_errors(self) -> float | None:
        if not (self.peer and self.peer.bse):
            return None
        ratios = (self.peer.bse[term] / x for term, x in self.ours.bse.items())
        return 100 * max(abs(ratio - 1) for ratio in ratios)


def _spelling(term: str) -> str:
    return term.replace(" ", "")


def _figure(number: float | None) -> str:
    if number is None:
        return ""
    return f"{number:.0f}" if number >= 100 else f"{number:.3g}"


def execute(*command: object) -> str:
    words = list(map(str, command))
    result = subprocess.run(
        words, env=os.environ | ONE_THREAD, capture_output=True, text=True
    )
    if result.returncode:
        raise SystemExit(f"{' '.join(words)} failed:\n{result.stderr}")
    return result.stdout


def process_seconds(*command: object) -> float:
    start = time.perf_counter()
    execute(*command)
    return time.perf_counter() - start


def measure(*arguments: object) -> Timing:
    return Timing(
        **json.loads(execute(sys.executable, HERE / "measure.py", *arguments))
    )


def rscript_with(package: str, candidates: Sequence[str]) -> str | None:
    probe = f"cat(requireNamespace('{package}', quietly = TRUE))"
    return next((r for r in candidates if execute(r, "-e", probe) == "TRUE"), None)


def time_peer(
    workload: workloads.Regression, csv: Path, options: argparse.Namespace
) -> Timing | None:
    if workload.peer == "statsmodels":
        if find_spec("statsmodels") is None:
            return None
        timing = measure("statsmodels", csv.with_suffix(".parquet"), workload.formula)
        # It drops the incomplete rows, so its estimates are not meant to agree.
        return Timing(timing.seconds)
    rscript = rscript_with(workload.peer, options.rscript)
    if rscript is None:
        return None
    script, out = HERE / "peers" / f"{workload.peer}.R", csv.with_name("peer.csv")
    execute(rscript, script, csv, workload.formula, workload.family, options.seed, out)
    result = pd.read_csv(out, index_col="term")
    return Timing(result["seconds"].iloc[0], params=result["estimate"].to_dict())


def save(table: pd.DataFrame, folder: Path) -> tuple[Path, Path]:
    csv, parquet = folder / "data.csv", folder / "data.parquet"
    table.to_csv(csv, index=False)
    table.to_parquet(parquet)
    return csv, parquet


def compare_fits(name: str, folder: Path, options: argparse.Namespace) -> Comparison:
    workload = workloads.REGRESSIONS[name]
    csv, parquet = save(workload.table(options.seed, options.scale), folder)
    return Comparison(
        measure("fit", parquet, workload.formula, workload.family),
        workload.peer,
        None if options.no_peers else time_peer(workload, csv, options),
        workload.goal,
        process_seconds(
            *COMMAND_LINE, "fit", csv, workload.formula, "--family", workload.family
        ),
    )


def compare_compatible(folder: Path, options: argparse.Namespace) -> Comparison:
    workload = workloads.REGRESSIONS["mixed"]
    csv, parquet = save(workload.table(options.seed, options.scale), folder)
    model = ("--model", workload.formula, "--m", 20, "--out", folder / "out.parquet")
    return Comparison(
        measure("compatible", parquet, workload.formula),
        workload.peer,
        None if options.no_peers else time_peer(workload, csv, options),
        50,
        process_seconds(*COMMAND_LINE, "impute", csv, *model),
    )


def compare_chains(name: str, folder: Path, options: argparse.Namespace) -> Comparison:
    workload, out = workloads.CHAINED[name], folder / "out.csv"
    rows = round(workload.rows * options.scale)
    csv, parquet = save(workload.generate(rows, options.seed), folder)
    whole = workload.generate(rows, options.seed, gaps=False)
    m, iterations = workloads.IMPUTATIONS, workloads.ITERATIONS

    def error() -> float:
        """The root mean square, from the correlations had nothing been missing."""
        tables = pd.read_csv(out)[whole.columns], whole
        found, true = (pd.get_dummies(table).corr().to_numpy() for table in tables)
        return float(((found - true) ** 2).mean() ** 0.5)

    counts = ("--m", m, "--iterations", iterations, "--seed", 1)
    seconds = process_seconds(*COMMAND_LINE, "impute", csv, *counts, "--out", out)
    pd.read_csv(out)[rows:].to_csv(out)  # without the data themselves
    errors, peer, program = [error()], None, None
    if workload.peer == "mice" and (rscript := rscript_with("mice", options.rscript)):
        program = rscript, HERE / "peers/mice.R"
    elif workload.peer == "sklearn" and find_spec("sklearn"):
        program = sys.executable, HERE / "peers/iterative.py"
    if program and not options.no_peers:
        peer = Timing(float(execute(*program, csv, m, iterations, 1, out)))
        errors.append(error())
    ours = measure("impute", parquet)
    return Comparison(ours, workload.peer, peer, workload.goal, seconds, tuple(errors))


def compare_causes(name: str, folder: Path, options: argparse.Namespace) -> Comparison:
    """The selection model beside BFGS, or its grid of slopes beside one fit of it."""
    rows = round(workloads.SELECTION_ROWS * options.scale)
    csv, parquet = save(workloads.two_causes(rows, options.seed), folder)
    model = (csv, *workloads.SELECTION, "--reasons", "y2=cause")
    if name == "selection":
        peer = None if options.no_peers else measure("bfgs", parquet)
        seconds = process_seconds(*COMMAND_LINE, "fit", *model)
        return Comparison(measure(name, parquet), "SciPy's BFGS", peer, 20, seconds)
    peer = None if options.no_peers else Timing(measure("selection", parquet).seconds)
    slopes = "--slope={}:{}:{}".format(*workloads.SLOPES)
    seconds = process_seconds(
        *COMMAND_LINE, name, *model, "--variable", "y2", "--reason", 2, slopes
    )
    return Comparison(measure(name, parquet), "one fit", peer, 1 / 6, seconds)


def compare_joint(name: str, folder: Path, options: argparse.Namespace) -> Comparison:
    workload, peer = workloads.JOINT[name], None
    rows = round(workload.rows * options.scale)
    csv, parquet = save(workload.generate(rows, options.seed), folder)
    if options.no_peers:
        pass
    elif name != "heckman":
        peer = measure(name.replace("joint", "bfgs"), parquet)
    elif rscript := rscript_with("maxLik", options.rscript):
        out = folder / "peer.csv"
        execute(rscript, HERE / "peers/maxLik.R", csv, *workload.equations, out)
        found = pd.read_csv(out, index_col="term")
        params, bse = found["estimate"].to_dict(), found["std_error"].to_dict()
        peer = Timing(found["seconds"].iloc[0], params=params, bse=bse)
    return Comparison(
        measure(name, parquet),
        "maxLik, a stand-in" if name == "heckman" else "SciPy's BFGS",
        peer,
        workload.goal,
        process_seconds(*COMMAND_LINE, "fit", csv, *workload.arguments()),
    )


def compare_moments(folder: Path, options: argparse.Namespace) -> Comparison:
    """Means and covariances alone are timed, as norm gives no standard errors."""
    rows = round(100_000 * options.scale)
    csv, parquet = save(workloads.normals(30, 0.10, rows, options.seed), folder)
    peer, out = None, folder / "peer.csv"
    if not options.no_peers and (rscript := rscript_with("norm", options.rscript)):
        execute(rscript, HERE / "peers/norm.R", csv, out)
        found = pd.read_csv(out, index_col="term")
        peer = Timing(found["seconds"].iloc[0], params=found["estimate"].to_dict())
    return Comparison(measure("normal-em", parquet), "norm", peer, 2)


def compare_studies(options: argparse.Namespace) -> dict[str, Comparison]:
    """The first call on two cores starts the second process; later ones reuse it."""
    rows = round(workloads.REGRESSIONS["small"].rows * options.scale)
    found = json.loads(execute(sys.executable, HERE / "study.py", rows, options.seed))
    times = {name: Timing(**own) for name, own in found.items()}
    pairs = {
        "study": ("study", "a loop that draws and fits", "loop", 1 / 1.2),
        "study, tables given": ("study of fits", "the fits alone", "fits", 1 / 1.2),
        "study, draws included": ("study", "the fits alone", "fits", None),
        "study, two cores": ("two cores", "one core", "study", 1.7),
    }
    return {
        name: Comparison(times[ours], label, times[peer], goal)
        for name, (ours, label, peer, goal) in pairs.items()
    }


def compare_reading(folder: Path, options: argparse.Namespace) -> Comparison:
    """Read 200 MB of the `mixed` data: decimals, whole numbers, labels and gaps."""
    table = workloads.mixed(20_000, options.seed)
    header, rows = table.to_csv(index=False, float_format="%.8g").split("\n", 1)
    path = folder / "large.csv"
    with path.open("w") as file:
        file.write(f"{header}\n")
        file.writelines([rows] * max(1, round(200e6 * options.scale / len(rows))))
    peer = None if options.no_peers else measure("pandas", path)
    return Comparison(measure("read", path), "pandas.read_csv", peer, 1)


def compare_importing(options: argparse.Namespace) -> Comparison:
    def timing(code: str) -> Timing:
        times = [process_seconds(sys.executable, "-c", code) for _ in range(6)]
        return Timing(statistics.median(times[1:]), times[0])

    peer = None if options.no_peers else timing(DEPENDENCIES)
    # Naming `fit` counts whatever the package puts off until its first use.
    return Comparison(
        timing("from missfit import fit"), "its dependencies", peer, 1 / 1.2
    )


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "workloads", nargs="*", help=f"default: all of {', '.join(NAMES)}"
    )
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the rows")
    parser.add_argument("--no-peers", action="store_true", help="time missfit alone")
    parser.add_argument(
        "--rscript",
        action="append",
        default=[],
        metavar="PATH",
        help="an Rscript to look for peers in, before the one on PATH; repeatable",
    )
    options = parser.parse_args()
    for name in options.workloads:
        if name not in NAMES:
            parser.error(f"{name!r} is not a workload; choose from {', '.join(NAMES)}")
    for path in options.rscript:
        if shutil.which(path) is None:
            parser.error(f"--rscript {path!r} is not a program")
    if options.scale <= 0 or options.seed < 0:
        parser.error("--scale must be positive, and --seed not negative")
    options.rscript += filter(None, [shutil.which("Rscript")])
    return options


def print_row(cells: Sequence[str]) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    options = parse_arguments()
    print_row(COLUMNS)
    print_row(["---"] * len(COLUMNS))
    for name in options.workloads or NAMES:
        if name == "study":
            for label, comparison in compare_studies(options).items():
                print_row([label, *comparison.cells()])
            continue
        with tempfile.TemporaryDirectory() as folder:
            if name == "import":
                comparison = compare_importing(options)
            elif name == "read":
                comparison = compare_reading(Path(folder), options)
            elif name == "normal-em":
                comparison = compare_moments(Path(folder), options)
            elif name == "compatible":
                comparison = compare_compatible(Path(folder), options)
            elif name in workloads.CHAINED:
                comparison = compare_chains(name, Path(folder), options)
            elif name in workloads.JOINT:
                comparison = compare_joint(name, Path(folder), options)
            elif name in ("selection", "sensitivity"):
                comparison = compare_causes(name, Path(folder), options)
            else:
                comparison = compare_fits(name, Path(folder), options)
        print_row([name, *comparison.cells()])


if __name__ == "__main__":
    main()
