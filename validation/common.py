"""What the scripts share: their options, their use of `mf.study`, and their tables."""

import argparse
import warnings
import zlib
from types import SimpleNamespace

import numpy as np
import pandas as pd

import missfit as mf

FIGURES = ["estimate", "std_error", "conf_low", "conf_high"]
# Kinds of failure that concern only some of a result's terms.
PARTIAL = ("not finite", "absent")


class Refusal(mf.MissfitError):
    """A sample that a script sets aside, under the label in the message."""


def at_least(least):
    def count(text):
        if int(text) < least:
            raise argparse.ArgumentTypeError(f"must be at least {least}")
        return int(text)

    return count


def parse(description, names=(), matches=str.startswith, **defaults):
    """Each of the `defaults` is an option; one given as a list takes several numbers.

    Words on the command line pick those of `names` that they match, as `.names`.
    """
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    if names:
        parser.add_argument("only", nargs="*", help="words that pick designs by name")
    for name in defaults.pop("bare", ()):
        default = defaults.pop(name)
        parser.add_argument(name, nargs="?", type=at_least(2), default=default)
    for name, default in (defaults | {"jobs": 1}).items():
        parser.add_argument(
            f"--{name}",
            type=int if name == "jobs" else at_least(2 * (name in ("samples", "rows"))),
            nargs="+" if isinstance(default, list) else None,
            default=default,
            help=f"default: {'by design' if default in (None, []) else default}",
        )
    options = parser.parse_args()
    only = getattr(options, "only", ())
    for word in only:
        if not any(matches(name, word) for name in names):
            parser.error(f"{word!r} picks no design; choose from {list(names)}")
    options.names = [n for n in names if not only or any(matches(n, w) for w in only)]
    return options


def print_row(cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def print_header(columns):
    print_row(columns)
    print_row(["---"] * len(columns))


def generator(name, *key):
    return np.random.default_rng([zlib.crc32(name.encode()), *key])


def study(generate, methods, truth, samples, options, keep=None):
    """Samples are numbered from 0. An error that is not missfit's own ends the run."""
    samples = range(samples) if isinstance(samples, int) else samples
    settings = {"seed": 0, "n_jobs": options.jobs, "errors": "count", "keep": keep}
    # The tables give the failures.
    with warnings.catch_warnings(action="ignore", category=mf.ConvergenceWarning):
        found = mf.study(generate, methods, truth, samples, **settings)
    known = [kind.__name__ for kind in mf.MissfitError.__subclasses__()]
    known += ["ConvergenceWarning", "not converged", *PARTIAL]
    for row in found.failures[~found.failures["kind"].isin(known)].itertuples():
        raise SystemExit(f"Sample {row.replicate}: {row.kind}: {row.reason}")
    return found


def tidy(result):
    return result.tidy().set_index("term")[FIGURES]


def joined(*tables, **facts):
    """One result from `tidy` tables. It counts as converged; later names win."""
    table = pd.concat(tables)
    table = table[~table.index.duplicated(keep="last")]
    return SimpleNamespace(
        params=table["estimate"],
        bse=table["std_error"],
        conf_int=lambda alpha: table[FIGURES[2:]],
        converged=True,
        **facts,
    )


def refusals(found):
    """Why each sample that has no result at all has none, by its number."""
    own = found.failures[~found.failures["kind"].isin(PARTIAL)].set_index("replicate")
    return own["kind"].mask(own["kind"] == "Refusal", own["reason"])


def figures(found):
    """Estimates, errors and both limits, each (samples, terms), of a single method.

    Unlike the study's own table, these keep an estimate that has no interval.
    """
    values = found.attempts[["estimate", "se", "low", "high"]].to_numpy()
    return values.T.reshape(4, found.replicates, -1)


def coverage(found):
    """In percent of all the samples: one that failed covers nothing."""
    own = found.attempts
    truth = np.tile(found.table["truth"], found.replicates)
    covered = ((own["low"] < truth) & (truth < own["high"])).to_numpy()
    shares = covered.reshape(found.replicates, -1).mean(axis=0)
    return pd.Series(100 * shares, found.table.index)


def print_failures(found):
    """For a table that has no column for them."""
    for row in found.failures.itertuples():
        print(f"- {row.method}, sample {row.replicate}: {row.kind}: {row.reason}")
