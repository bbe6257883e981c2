"""Imputations from a joint model: the end of one chain for each."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from missfit.analysis.impute.account import MODEL, Account, ColumnAccount
from missfit.analysis.impute.filled import Filled
from missfit.analysis.impute.request import (
    MAX_IMPUTATIONS,
    MAX_ITERATIONS,
    Request,
    read_count,
)
from missfit.analysis.impute.result import Imputations
from missfit.analysis.impute.run import check_size, usual_count
from missfit.analysis.multivariate.augmentation import Augmentation
from missfit.analysis.multivariate.problem import Problem
from missfit.data.completed import whole_limits
from missfit.data.identifiers import is_whole
from missfit.data.kinds import with_kind
from missfit.data.reasons import SUFFIX
from missfit.data.table import Column
from missfit.display.progress import Progress
from missfit.display.text import listed
from missfit.errors import ConvergenceWarning, DataError, ModelError
from missfit.imputation.chain import STATISTICS
from missfit.inference.multivariate.chains import steps_to_forget
from missfit.likelihood.multivariate import Completed
from missfit.numerics.arrays import Array, Index
from missfit.numerics.parallel import parallel_map
from missfit.numerics.streams import stream

# A chain starts at the maximum, so it lacks the square of this share of its variance.
_FORGOTTEN, _TOO_MUCH = 0.01, 0.2
_STREAM = 0x1DA


def impute_from(job: Augmentation, m: Any, iterations: Any) -> Imputations:
    problem, sampler = job.problem, job.sampler
    table, gaps = problem.request.table, _Gaps(problem)
    gaps.check()
    m = read_count("m", m, MAX_IMPUTATIONS) or usual_count(len(gaps.rows), table.rows)
    check_size(sum(map(len, gaps.by_column.values())), m)
    # Few rows have a posterior far from its normal approximation, and steps are cheap.
    least = 5 if problem.rows.count > 2_000 and not problem.is_t else 25
    steps = read_count("iterations", iterations, MAX_ITERATIONS)
    steps = steps or max(steps_to_forget(job.rate, _FORGOTTEN), least)
    filler = (
        problem.model(gaps.rows, np.ones(len(gaps.rows))) if len(gaps.rows) else None
    )

    def one(k: int) -> dict[str, Array]:
        if filler is None:
            return {}
        rng, theta = stream(sampler.seed, _STREAM, k), sampler.theta
        for _ in range(steps):
            theta = sampler.model.draw(theta, sampler.prior, rng)
            progress.update(f"Imputation {k + 1} of {m}")
        return gaps.filled(filler.complete(theta, rng), rng)

    with Progress(problem.request.control.progress) as progress, problem.naming():
        drawn = list(parallel_map(one, range(m), sampler.n_jobs))
    cells = {
        name: (rows, np.array([own[name] for own in drawn]))
        for name, rows in gaps.by_column.items()
    }
    failure = job.failure
    if job.rate**steps > _TOO_MUCH:
        failure = (
            f"The chains did not converge: {steps:,} iterations are too few when "
            f"{job.rate:.1%} of some information is missing. Raise iterations to "
            f"{steps_to_forget(job.rate, _FORGOTTEN):,}, or give a ridge."
        )
    if failure:
        warnings.warn(failure, ConvergenceWarning, stacklevel=3)
    return _assembled(job, gaps, cells, m, steps, failure)


@dataclass(frozen=True)
class _Gaps:
    """Every row of the table is among the problem's."""

    problem: Problem

    def check(self) -> None:
        rows, numbers = self.problem.rows, self.problem.numbers
        if rows.sample.weights_are_counts:
            Request.of(weights=self.problem.request.keywords["weights"])  # refuses
        if len(rows.used) < self.problem.request.table.rows:
            raise ModelError(
                "The fit left out some rows, by subset= or cases=, so it cannot fill "
                "the table. Select the rows first, and fit all of them."
            )
        if numbers and numbers.design is not None and np.isnan(numbers.design).any():
            row = rows.sample.row_name(np.isnan(numbers.design.sum(0)))
            raise DataError(
                f"A covariate is missing in {row}, which has none of the modelled "
                "variables either. Drop such rows, or use mf.impute."
            )

    @cached_property
    def by_column(self) -> dict[str, Index]:
        problem = self.problem
        known = {n: problem.rows.sample.columns[n].seen for n in problem.names}
        for own in problem.categories.variables if problem.categories else ():
            known[own.column.name] = own.known
        return {
            name: np.flatnonzero(~own) for name, own in known.items() if not own.all()
        }

    @cached_property
    def rows(self) -> Index:
        return np.unique(np.concatenate([np.empty(0, int), *self.by_column.values()]))

    @cached_property
    def rounded(self) -> dict[str, tuple[float, float]]:
        """The columns of whole numbers, and what their type can hold."""
        problem, found = self.problem, {}
        for name in problem.numbers.names if problem.numbers else ():
            column = problem.rows.sample.columns[name]
            if name in self.by_column and is_whole(column.observed):
                found[name] = whole_limits(problem.request.table, name) or (
                    -np.inf,
                    np.inf,
                )
        return found

    @cached_property
    def _places(self) -> dict[str, Index]:
        return {n: self.rows.searchsorted(own) for n, own in self.by_column.items()}

    def filled(self, drawn: Completed, rng: np.random.Generator) -> dict[str, Array]:
        """Each column's gaps, coded as the column is."""
        categories, numbers, found = self.problem.categories, self.problem.numbers, {}
        if categories is not None and drawn.cells is not None:
            for own, levels in zip(
                categories.variables, categories.levels, strict=True
            ):
                if (places := self._places.get(own.column.name)) is not None:
                    found[own.column.name] = own.stored[levels[drawn.cells[places]]]
        if numbers is None or drawn.numbers is None:
            return found
        for j, name in enumerate(numbers.names):
            if (places := self._places.get(name)) is None:
                continue
            design = self.problem.cell_design[:, :1]  # the offset is every cell's
            if numbers.design is not None:
                design = numbers.design[:, self.by_column[name]]
            values = (
                numbers.offsets[j] @ design
                + numbers.scales[j] * drawn.numbers[j, places]
            )
            column = self.problem.rows.sample.columns[name]
            if column.has_at_most(2):
                values = _two_valued(column, values, rng)
            elif name in self.rounded:
                values = np.clip(np.round(values), *self.rounded[name])
            found[name] = values
        return found


def _two_valued(column: Column, drawn: Array, rng: np.random.Generator) -> Array:
    """The highest draws get the higher value: as many as keeps the draws' mean."""
    low, high = column.distinct
    count = np.floor(((drawn - low) / (high - low)).sum() + rng.random())
    return np.asarray(np.where(np.argsort(np.argsort(-drawn)) < count, high, low))


def _assembled(
    job: Augmentation,
    gaps: _Gaps,
    cells: dict[str, tuple[Index, Array]],
    m: int,
    steps: int,
    failure: str | None,
) -> Imputations:
    problem = job.problem
    table, columns = problem.request.table, problem.rows.sample.columns
    categorical = problem.categories.names if problem.categories else ()
    accounts = {
        name: ColumnAccount(
            with_kind(column, "categorical" if name in categorical else None)[1],
            MODEL if name in cells else "",
            respects=problem.related(name) if name in cells else None,
        )
        for name, column in columns.items()
    }
    notes = [
        *job.notes,
        f"Each imputation ends its own chain of {steps:,} steps of data augmentation.",
    ]
    binary = [n for n in cells if n not in categorical and columns[n].has_at_most(2)]
    if binary:
        notes.append(
            f"Draws of {listed(binary)} were rounded to the two values seen. "
            "general_location models such a column as it is."
        )
    if whole := [name for name in gaps.rounded if name not in binary]:
        notes.append(f"Draws of {listed(whole)} were rounded to whole numbers.")
    others = [n for n in table.names if n not in columns and not n.endswith(SUFFIX)]
    if unfilled := [name for name in others if not table.present(name).all()]:
        notes.append(f"The gaps in {listed(unfilled)}, outside the model, were left.")
    account = Account(
        job.sampler.seed,
        steps,
        accounts,
        [*notes, *filter(None, [failure])],
        failure,
        [],
        problem.interactions(),
        [f"{problem.title} of {listed(problem.names, 20)}"],
    )
    filled = Filled.of_cells(table, columns, cells, m)
    traces = np.empty((m, steps, 0, len(STATISTICS)))
    return Imputations(filled, account, traces, Request(exclude=tuple(others)), None)
