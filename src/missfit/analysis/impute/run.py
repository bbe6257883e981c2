"""Runs the chains of one setup, and collects what they drew."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from missfit.analysis.impute.modelled import Given
from missfit.analysis.impute.relations import undefined
from missfit.analysis.impute.request import EVERY
from missfit.analysis.impute.setup import Setup
from missfit.display.progress import Progress
from missfit.display.text import listed
from missfit.errors import LimitError
from missfit.imputation.chain import Equations, run_chain
from missfit.imputation.convergence import (
    LEAST_TO_JUDGE,
    TO_STOP,
    TO_TRUST,
    Mixing,
    Standard,
    mixing,
)
from missfit.imputation.predictors import schedule
from missfit.imputation.shifts import apply_shifts
from missfit.imputation.state import State
from missfit.inference.fitted import Fitted
from missfit.numerics.arrays import Array, Index
from missfit.numerics.parallel import parallel_map
from missfit.numerics.streams import stream

# The first chains choose the number of iterations, so that it does not depend on m.
_PILOTS, _LADDER = 5, (10, 25, 60, 150)
MAX_CELLS = 1_000_000_000


@dataclass(frozen=True)
class _Outcome:
    cells: dict[str, Array]
    trace: Array
    unsettled: set[str]


class Run:
    """`cells` has each variable's draws (m, gaps), and `traces` each chain's trace."""

    def __init__(
        self,
        setup: Setup,
        fitted: Fitted | None,
        m: int | None,
        iterations: int | None,
        seed: int,
        n_jobs: int | None,
    ) -> None:
        self.setup, self.fitted, self._seed, self._n_jobs = setup, fitted, seed, n_jobs
        incomplete = np.zeros(setup.table.rows, dtype=bool)
        for variable in setup.variables.values():
            incomplete[variable.gaps] = True
        self.m = m or usual_count(int(incomplete.sum()), len(incomplete))
        check_size(sum(len(own.gaps) for own in setup.variables.values()), self.m)
        self.given = None if fitted is None else Given(setup, fitted, stream(seed, 1))
        self._shifts = setup.shifts()
        self.problem = problem = setup.problem
        if self.given is not None:
            settled = _settled_by(self.given, setup)
            variables = {
                name: replace(v, given=name in settled)
                for name, v in problem.variables.items()
            }
            self.problem = problem = replace(problem, variables=variables)
        self.schedule = schedule(problem, set(setup.request.predictors) - {EVERY})
        self.predictors: Mapping[str, Index] = {
            name: setup.predictors(name, self.schedule.implied[name])
            for name in self.schedule.visits
        }
        self._equations = Equations.of(problem, self.predictors, self.schedule.twins)
        with Progress() as self._progress:
            outcomes = self._outcomes(iterations)
        self.traces = np.array([outcome.trace for outcome in outcomes])
        self.iterations = self.traces.shape[1]
        self.mixing = self._mixing(self.traces, TO_TRUST)
        outcomes = outcomes[: self.m]
        self.unsettled = [outcome.unsettled for outcome in outcomes]
        self.cells = {
            name: np.array([outcome.cells.pop(name) for outcome in outcomes])
            for name in problem.order
        }

    @property
    def failure(self) -> str | None:
        """Why the imputations are not to be used, if so."""
        if self.fitted is not None and self.fitted.failure:
            return f"The imputations come from a failed fit. {self.fitted.failure}"
        if failed := [names for names in self.unsettled if names]:
            return (
                f"The regression for {min(failed[0])!r} did not converge in "
                f"{len(failed)} of {self.m} imputations. Give it fewer predictors=, or "
                "another method=."
            )
        slow = np.array(self.schedule.visits, dtype=object)[~self.mixing.settled]
        if not len(slow):
            return None
        names = listed(slow, 6)
        if self.iterations < LEAST_TO_JUDGE:
            return (
                f"The chains did not converge: iterations={self.iterations} is too few "
                f"for {names} to leave their random start. Leave iterations out."
            )
        return (
            f"The chains for {names} did not converge in {self.iterations} iterations. "
            "Raise iterations; or, if columns nearly determine each other, declare one "
            "in derived= or exclude it."
        )

    def _mixing(self, traces: Array, standard: Standard) -> Mixing:
        gaps = [len(self.problem.variables[name].gaps) for name in self.schedule.visits]
        found = mixing(
            traces, np.array(gaps), self.problem.rows, standard, self.given is None
        )
        exact = self.schedule.is_monotone
        return replace(found, settled=found.settled | exact)

    def _outcomes(self, iterations: int | None) -> list[_Outcome]:
        exact = self.schedule.is_monotone
        pilots = range(min(self.m, _PILOTS) if exact else _PILOTS)
        for count in (iterations,) if iterations else (1,) if exact else _LADDER:
            outcomes = self._chains(pilots, count)
            traces = np.array([outcome.trace for outcome in outcomes])
            if self._mixing(traces, TO_STOP).settled.all():
                break
        return outcomes + self._chains(range(_PILOTS, self.m), count)

    def _chains(self, numbers: range, iterations: int) -> list[_Outcome]:
        def chain(k: int) -> _Outcome:
            rng, message = (
                stream(self._seed, 0, k),
                f"Imputation {k + 1} of {max(self.m, k + 1)}",
            )
            self._progress.update(message)
            given = {} if self.given is None else self.given.draw(rng)
            state, trace = run_chain(
                self._equations,
                given,
                iterations,
                rng,
                lambda: self._progress.update(message),
            )
            apply_shifts(state, self._shifts, rng)
            check_defined(self.setup, state)
            cells = {name: state.cells(name) for name in self.problem.order}
            return _Outcome(cells, trace, state.unsettled)

        return list(parallel_map(chain, numbers, self._n_jobs))


def _settled_by(given: Given, setup: Setup) -> set[str]:
    """The variables that no chain need visit: the model's, and y beside log(y)."""
    found = {name for name in setup.variables if given.covers(name)}
    for rule in (r for r in setup.derived.values() if r.smooth and r.target in found):
        lacking = [name for name in rule.inputs if len(setup.variables[name].gaps)]
        if len(lacking) == 1 and setup.variables[lacking[0]].column.levels is None:
            found.update(lacking)
    # A gate must still agree with the answers that follow it.
    return found - {name for rule in setup.skips.values() for name in rule.inputs}


def check_defined(setup: Setup, state: State) -> None:
    for name, rule in state.problem.derived.items():
        gaps = state.problem.variables[name].gaps
        inputs = np.array([state.values[n][gaps] for n in rule.inputs])
        if (
            len(gaps)
            and (
                bad := ~np.isfinite(state.hidden[name]) & ~np.isnan(inputs).any(axis=0)
            ).any()
        ):
            row = f"row {gaps[bad.argmax()] + 1}, with its imputed values"
            raise undefined(name, setup.request.derived.get(name, name), row)


def usual_count(incomplete: int, rows: int) -> int:
    """Of imputations: the percentage of incomplete rows, from 20 to 100."""
    return int(np.clip(-(-100 * incomplete // rows), 20, 100))


def check_size(gaps: int, m: int) -> None:
    if m * gaps > MAX_CELLS:
        raise LimitError(
            f"{m} imputations of {gaps:,} gaps are over the limit of {MAX_CELLS:,} "
            "values. Lower m, or leave columns out with exclude=."
        )
