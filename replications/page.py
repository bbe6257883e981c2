"""What the replications share: their options, their simulations and their Markdown."""

import argparse
import re
import sys
import textwrap
from pathlib import Path
from types import SimpleNamespace

import pandas as pd

import missfit as mf

ROOT = Path(__file__).parents[1]
# For the designs in validation/, whose scripts also import each other by bare names.
sys.path += [str(ROOT), str(ROOT / "validation")]

WIDTH = 100


class Page:
    """One page of the manual, and the command line of the script that writes it."""

    def __init__(self, name, description, arguments=None):
        parser = argparse.ArgumentParser(description=description)
        parser.add_argument(
            "--replicates", type=int, help="for every simulation, in place of its own"
        )
        parser.add_argument("--seed", type=int, default=1)
        parser.add_argument("--jobs", type=int, default=1)
        parser.add_argument(
            "--out", type=Path, default=ROOT / "docs" / "replications", help="a folder"
        )
        parser.add_argument(
            "--cache",
            type=Path,
            help="a folder that keeps each simulation, for work on the text. Empty it "
            "when a design or missfit changes",
        )
        self.name, self.options = name, parser.parse_args(arguments)
        if self.options.replicates is not None and self.options.replicates < 2:
            parser.error("--replicates must be at least 2")

    def replicates(self, usual):
        return self.options.replicates or usual

    def size(self, usual):
        """Every section that rests on a simulation says this; no other does."""
        return f"{self.replicates(usual):,} replicates, seed {self.options.seed}"

    def study(self, label, generate, methods, truth, usual, **keywords):
        """The summary table and the estimates of `mf.study`."""
        replicates, options = self.replicates(usual), self.options
        name = re.sub(r"\W+", "-", f"{self.name} {label} {replicates} {options.seed}")
        kept = options.cache and options.cache / f"{name}.pickle"
        if kept and kept.exists():
            return pd.read_pickle(kept)
        study = mf.study(
            generate,
            methods,
            truth,
            replicates,
            seed=options.seed,
            n_jobs=options.jobs,
            **keywords,
        )
        found = study.table, study.estimates
        if kept:
            kept.parent.mkdir(parents=True, exist_ok=True)
            pd.to_pickle(found, kept)
        return found

    def command(self, remark):
        script = f"replications/{self.name.replace('-', '_')}.py"
        return f"```sh\npython {script}    # writes this page; {remark}\n```"

    def write(self, *blocks):
        path = self.options.out / f"{self.name}.md"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("\n\n".join(map(_filled, blocks)) + "\n", encoding="utf-8")
        print(path)


def whatever_the_end(estimates):
    """A result that `mf.study` counts even if its fit stopped at a boundary."""
    return SimpleNamespace(params=estimates, converged=True)


def error_of_variance(variance, rows):
    """The standard error of a normal variance, estimated from rows with no gaps."""
    params = {"y~Intercept": 0, "sigma(y)": variance**0.5}
    plan = mf.plan("y ~ 1", params, {("y",): rows})
    return 2 * params["sigma(y)"] * plan.se.loc["sigma(y)", "all"]


def _filled(block):
    if block.startswith(("#", "|", "```", "- ")):
        return block
    return _lines(block)


def _lines(text, first="", rest=""):
    # At the start of a line, "1." or "+" would open a list.
    text = re.sub(r" (?=\d+[.)]\B|[-+*] )", "\0", " ".join(text.split()))
    return textwrap.fill(
        text,
        WIDTH,
        initial_indent=first,
        subsequent_indent=rest,
        break_long_words=False,
        break_on_hyphens=False,
    ).replace("\0", " ")


def bullets(*items):
    return "\n".join(_lines(item, "- ", "  ") for item in items)


def table(columns, rows):
    lines = [columns, ["---"] * len(columns), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def beside(ours, printed, form):
    """Our figure, and in brackets the paper's as it was printed."""
    return f"{ours:z{form}}" + (f" ({printed})" if printed else "")


def span(values, form):
    low, high = (f"{x:z{form}}" for x in (min(values), max(values)))
    return low if low == high else f"{low} to {high}"
