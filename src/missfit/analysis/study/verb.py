"""`study`: how methods perform on data whose truth is known."""

from __future__ import annotations

import inspect
import math
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from functools import partial
from numbers import Integral
from typing import Any

import pandas as pd

from missfit.analysis.fit import fit
from missfit.analysis.impute.request import read_count
from missfit.analysis.job import read_workers
from missfit.analysis.repeated import seed_for, with_seed
from missfit.analysis.study.record import Record
from missfit.analysis.study.replicate import STREAM, Experiment, Method, Task
from missfit.analysis.study.result import Study
from missfit.display.progress import Progress
from missfit.errors import ConvergenceWarning, LimitError, ModelError
from missfit.inference.estimates import critical_value
from missfit.model.spec import Model, as_model, check_choice
from missfit.numerics.parallel import parallel_map
from missfit.numerics.streams import stream

MAX_REPLICATES = 1_000_000
MAX_ESTIMATES = 10_000_000  # replicates x methods x terms
Given = Callable[..., Any] | Model | str | Sequence[str]


def study(
    generate: Callable[..., Any],
    methods: Given | Mapping[str, Given],
    truth: Mapping[str, float] | pd.Series[float],
    replicates: int | Iterable[Any] = 1_000,
    *,
    alpha: float = 0.05,
    seed: int | None = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
    errors: str = "auto",
    keep: Callable[[Any], Any] | None = None,
) -> Study:
    """Run methods on replicated data, and measure their bias, coverage and power.

    Parameters
    ----------
    generate
        Takes a seed, first or as `seed`, and gives one data set of any type.
    methods
        One method, or a mapping from names to methods. Each is a model for `mf.fit`, or
        a function of the data that gives a result with `params` and `bse` or
        `conf_int`, or only estimates by name. If it requires an argument named `seed`,
        it is given one. Imputations made with no seed follow the study's.
    truth
        The true values, by the names of the estimates or by joint names. NaN marks one
        that is unknown.
    replicates
        How many, or the values to give to `generate`.
    alpha
        Intervals have level 1 - alpha, and a test rejects if its interval omits 0.
    seed, n_jobs
        The results depend on the seed, and not on the number of processes.
    progress
        Report on standard error: always, never, or (None) once the study proves long.
    errors
        What to do when a method raises: "count" a failure, "raise", or ("auto") count
        it unless it looks like a mistake in the code.
    keep
        A function of a method's result, whose values go in `Study.runs`.
    """
    generate = _read_generate(generate, isinstance(replicates, Iterable))
    if not (keep is None or callable(keep)):
        raise ModelError("keep must be a function of a result, as in lambda f: f.llf.")
    critical_value(alpha, math.inf)  # refuses a bad alpha
    check_choice("errors", errors, ("auto", "count", "raise"))
    named, true = _read_methods(methods), _read_truth(truth)
    seed, n_jobs = seed_for(seed), read_workers(n_jobs)
    values = _read_replicates(replicates, seed)
    if (size := len(values) * len(named) * len(true)) > MAX_ESTIMATES:
        raise LimitError(
            f"The study would hold {size:,} estimates, and the limit is "
            f"{MAX_ESTIMATES:,}. Use fewer replicates, methods or names in truth."
        )
    experiment = Experiment(generate, named, tuple(true), alpha, seed, errors, keep)
    record = Record(experiment, len(values))
    outcomes = parallel_map(experiment, _tasks(values), n_jobs, processes=True)
    try:
        with Progress(progress) as line, closing(outcomes):
            for outcome in outcomes:
                record.add(outcome)
                line.update(
                    f"Study: replicate {record.count:,} of {len(values):,}; "
                    f"{len(record.failures):,} failures"
                )
    except KeyboardInterrupt as interrupt:
        if record.count:
            vars(interrupt)["study"] = Study(record, true, values, alpha, seed)
            interrupt.add_note(
                f"The first {record.count:,} replicates are in this exception's "
                "attribute `study`: at a prompt, sys.last_value.study."
            )
        raise
    result = Study(record, true, values, alpha, seed)
    if warning := result._warning():
        warnings.warn(warning, ConvergenceWarning, stacklevel=2)
    return result


def _read_generate(given: Callable[..., Any], listed: bool) -> Callable[[Any], Any]:
    """A seed must not land on another argument: as n, it would fill the memory."""
    if callable(given):
        try:
            signature = inspect.signature(given)
        except ValueError:  # some built-in functions have none
            return given
        named = "seed" in signature.parameters
        if named and _accepts(signature, seed=0):
            return lambda seed: given(seed=seed)
        first = next(iter(signature.parameters), None)
        if _accepts(signature, 0) and (listed or not named or first == "seed"):
            return given
    raise ModelError(
        "study takes a function of a seed first, and gives it nothing else, as in "
        "lambda seed: mf.simulate(model, params, 200, seed=seed)."
    )


def _accepts(signature: inspect.Signature, *values: int, **named: int) -> bool:
    try:
        signature.bind(*values, **named)
    except TypeError:
        return False
    return True


def _read_methods(given: Any) -> dict[str, Method]:
    if not isinstance(given, Mapping):
        name = getattr(given, "__name__", "") if callable(given) else "fit"
        given = {name if name.isidentifier() else "method": given}
    methods = {str(name): _read_method(own) for name, own in given.items()}
    if not methods or len(methods) < len(given):
        raise ModelError("methods must hold at least one, each with its own name.")
    return methods


def _read_method(given: Any) -> Method:
    if callable(given):
        return with_seed(given)
    texts = isinstance(given, Sequence) and all(isinstance(x, str) for x in given)
    if not (texts or isinstance(given, Model)):
        raise ModelError(
            f"A {type(given).__name__} is not a method. Give a function of the data or "
            "a model, or several by name, as in {'all': 'y ~ x', 'mine': function}."
        )
    return with_seed(partial(fit, as_model(given)))


def _read_truth(given: Any) -> dict[str, float]:
    try:
        truth = {str(name): float(x) for name, x in given.items()}
    except AttributeError, TypeError, ValueError:
        truth = {}
    if not truth or len(truth) < len(given) or any(map(math.isinf, truth.values())):
        raise ModelError(
            "truth must map distinct names to finite numbers, as in {'x': 0.5}."
        )
    return truth


def _read_replicates(given: Any, seed: int) -> list[Any]:
    if isinstance(given, Iterable) and not isinstance(given, str | bytes):
        if isinstance(given, range):  # before it is laid out in memory
            read_count("replicates", max(len(given), 1), MAX_REPLICATES)
        values = [int(x) if isinstance(x, Integral) else x for x in given]
        if not values:
            raise ModelError("replicates is empty. Give a count, or some seeds.")
        read_count("replicates", len(values), MAX_REPLICATES)
        return values
    count = read_count("replicates", 0 if given is None else given, MAX_REPLICATES) or 0
    # Every library takes 32 bits, but among so few a long study would draw one twice.
    rng, seeds = stream(seed, STREAM), dict[int, None]()
    while len(seeds) < count:
        seeds |= dict.fromkeys(rng.integers(2**32, size=1024).tolist())
    return list(seeds)[:count]


def _tasks(values: Sequence[Any]) -> list[Task]:
    """Streams follow a seed, not its place, so a failure can be run again alone."""
    tasks, times = [], Counter[int]()
    for k, value in enumerate(values):
        own = value if isinstance(value, int) and value >= 0 else 0
        tasks.append(Task(k, value, (times[own], own)))
        times[own] += 1
    return tasks
