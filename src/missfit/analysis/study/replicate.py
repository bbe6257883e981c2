"""One replicate of a study: draw the data, and try each method on them."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import numpy as np

from missfit.analysis.repeated import convergence_flag
from missfit.analysis.study.terms import Reading, UnreadableError, read
from missfit.errors import ConvergenceWarning, ModelError
from missfit.imputation.repetition import Repetition
from missfit.inference.estimates import Estimates
from missfit.inference.resampling import NOT_CONVERGED
from missfit.numerics.parallel import numerical_work
from missfit.numerics.streams import stream

STREAM = 0x57D7
UNSETTLED = "not converged"
# No data set is to blame for these.
MISTAKES = (
    AttributeError,
    ImportError,
    NameError,
    SyntaxError,
    TypeError,
    UnreadableError,
)
Method = Callable[[Any, np.random.Generator], Any]


@dataclass(frozen=True)
class Task:
    number: int
    value: Any  # what `generate` is given
    key: tuple[int, ...]  # of the streams for draws that are made with no seed


@dataclass(frozen=True)
class Attempt:
    """Of one method on one data set."""

    reading: Reading | None  # None if the method raised
    failure: tuple[str, str] | None  # its kind and its reason
    seconds: float
    warnings: tuple[str, ...]
    kept: Any


@dataclass(frozen=True)
class Outcome:
    attempts: list[Attempt]
    warnings: tuple[str, ...]  # from `generate`
    columns: tuple[str, ...]  # of the first replicate's data, if a table


@dataclass(frozen=True)
class Experiment:
    """All that a worker needs."""

    generate: Callable[[Any], Any]
    methods: Mapping[str, Method]
    terms: tuple[str, ...]
    alpha: float
    seed: int
    errors: str
    keep: Callable[[Any], Any] | None

    def __call__(self, task: Task) -> Outcome:
        where = "generate"
        try:
            with numerical_work():
                with _recorded() as caught, self._repetition(task, 0).running():
                    data = self.generate(task.value)
                attempts = []
                for name, method in self.methods.items():
                    where = f"method {name!r}"
                    attempts.append(self._attempt(method, self._own(data), task))
        except Exception as error:
            shown = f", seed {task.value}" * isinstance(task.value, int)
            error.add_note(f"In mf.study: {where}, replicate {task.number}{shown}.")
            raise
        return Outcome(attempts, _texts(caught), () if task.number else _columns(data))

    def _repetition(self, task: Task, part: int) -> Repetition:
        return Repetition(stream(self.seed, STREAM, part, *task.key))

    def _own(self, data: Any) -> Any:
        """Even a lone method gets a copy: `generate` may give one table each time."""
        try:
            return copy.deepcopy(data)
        except Exception as error:
            if len(self.methods) == 1:
                return data
            raise ModelError(
                f"Each method needs its own copy of the data, and what generate gave "
                f"cannot be copied ({error}). Return tables, arrays or plain values."
            ) from error

    def _attempt(self, method: Method, data: Any, task: Task) -> Attempt:
        # Every method has the same stream, so none depends on which others are run.
        repetition, start = self._repetition(task, 1), perf_counter()
        with _recorded() as caught, repetition.running():
            try:
                result = method(data, repetition.rng)
                reading = read(result, self.terms, self.alpha)
            except Exception as error:
                mistake = self.errors == "auto" and isinstance(error, MISTAKES)
                if mistake or self.errors == "raise":
                    raise
                failure = type(error).__name__, str(error)
                seconds = perf_counter() - start
                return Attempt(None, failure, seconds, _texts(caught), None)
            seconds = perf_counter() - start
            kept = None if self.keep is None else self.keep(result)
        unsettled = _unsettled(result, caught)
        return Attempt(reading, unsettled, seconds, _texts(caught), kept)


def _recorded() -> warnings.catch_warnings[list[warnings.WarningMessage]]:
    return warnings.catch_warnings(record=True, action="always")


def _texts(caught: list[warnings.WarningMessage]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(f"{w.category.__name__}: {w.message}" for w in caught))


def _unsettled(
    result: Any, caught: list[warnings.WarningMessage]
) -> tuple[str, str] | None:
    """What is taken from a fit has no flag, so the fit's warning stands for one."""
    flag = convergence_flag(result)
    said = [str(w.message) for w in caught if w.category is ConvergenceWarning]
    if flag or (flag is None and not said):
        return None
    own = result._warning() if isinstance(result, Estimates) else None
    return UNSETTLED, next(iter(said), own or NOT_CONVERGED)


def _columns(data: Any) -> tuple[str, ...]:
    names = getattr(data, "column_names", getattr(data, "columns", ()))
    return tuple(map(str, names)) if np.iterable(names) else ()
