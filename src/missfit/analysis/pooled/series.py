"""One model on each completed table: bound once, and then given other values."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from missfit.analysis.job import Job
from missfit.analysis.sampling import Frequencies, select
from missfit.data.table import Column, Table
from missfit.errors import DataError, ModelError, NotIdentifiedError
from missfit.inference.complete import is_complete, solve
from missfit.inference.estimate import estimate
from missfit.inference.fitted import Fitted
from missfit.inference.survey import SurveyDesign
from missfit.model import rows
from missfit.model.binding import bind, rebind
from missfit.model.bound import BoundModel
from missfit.model.causes import indicator_column
from missfit.model.coarse import bound_names
from missfit.model.derived import Gap, Indicator, Interval
from missfit.model.equation import Equation
from missfit.model.expression import Derived, Expression, squeezed
from missfit.model.reading import read_columns, read_variables, recoded
from missfit.model.sample import Sample
from missfit.model.spec import Model
from missfit.numerics.arrays import Array, Mask


class Series:
    """Learns levels, families, knots and scales from the first table, and keeps them.

    `job` is on that table. `also` names further columns to carry.
    """

    def __init__(self, job: Job, original: Table, also: Sequence[str] = ()) -> None:
        self._given, self._original, self._also = job, original, also
        # A filled interval stands beside its ends, and is no column for `.`.
        filled = {
            f.variable for f in job.model.formulas if isinstance(f.variable, Interval)
        }
        written = job.model.written([n for n in job.table.names if n not in filled])
        self.notes: list[str] = []
        self._written = [e for e in written if not e.gap]
        self.job = replace(job, model=_on_completed(job.model, written, self.notes))
        self._check_rows(job.table)

        columns = read_columns(self.job.model, self._written, job.table, also)
        self._known = _with_intervals(columns, job.table)
        used = [n for e in self._written for n in (*e.variables, e.known) if n]
        used += filter(None, (f.known_column for f in self.job.model.family.values()))
        self._names = [n for n in dict.fromkeys([*used, *also]) if n in columns]
        self._indicators = self._read_indicators(used)
        self._cases = self._read_cases()
        self._selected: tuple[list[Any], Sample, SurveyDesign | None] | None = None
        sample, self._design = self._sample(job.table, self._known)
        self.first = self._bind(sample)

    def keeping(self, also: Sequence[str]) -> Series:
        """The same fits, with further columns that must have no gaps left."""
        series = Series(self._given, self._original, also)
        model = series.first
        for k in (model.position[name] for name in also):
            if (model.applies(k) & ~model.columns[k].seen).any():
                raise DataError(
                    f"{model.columns[k].name!r} still has gaps in the completed "
                    "tables. Impute it too, or give it an equation."
                )
        return series

    def bound(self, frame: Any | None) -> tuple[BoundModel, SurveyDesign | None]:
        """The model with this table's values; None stands for the first table."""
        if frame is None:
            return self.first, self._design
        table = Table(frame)
        self._check_rows(table)
        sample, design = self._sample(table, self._read(table))
        swapped, doubtful = rebind(self.first, self.job.model, self._written, sample)
        if doubtful:  # binding afresh says what is wrong, if anything is
            _check_alike(self.first, self._bind(sample))
        return swapped, design

    def fitted(
        self, bound: BoundModel, design: SurveyDesign | None, start: Array | None
    ) -> Fitted:
        settings: dict[str, Any] = {**self.job.settings, "n_jobs": None}
        if is_complete(bound):
            return self.job.fitted(
                bound, design, solve(bound, start, settings["control"])
            )
        solution, likelihood = estimate(bound, start, **settings)
        likelihood.release()
        return self.job.fitted(bound, design, (solution, likelihood))

    def was_filled(self) -> bool:
        """Whether the first fit uses a value that the original table lacks."""
        return any(
            (c.seen & ~self._original.present(c.name)[self.first.rows]).any()
            for c in self.first.columns
            if c.name in self._original.names
        )

    def _bind(self, sample: Sample) -> BoundModel:
        sample = replace(sample, original=self._original)
        return bind(self.job.model, self._written, sample, "all", {}, self._also)

    def _check_rows(self, table: Table) -> None:
        if table.rows != self._original.rows:
            raise DataError(
                f"A completed table has {table.rows} rows, and the original "
                f"{self._original.rows}. Keep every row, and choose some with subset=."
            )

    def _before_filling(self, names: Sequence[str]) -> Sample:
        columns = read_variables(self._given.model, names, self._original, names)
        return Sample.of(self._original, columns)

    def _read_indicators(self, used: Sequence[str]) -> dict[str, Column]:
        names = [name for name in used if isinstance(name, Indicator)]
        if not names:
            return {}
        self.notes.append(
            "observed() and missing() refer to the data before they were imputed."
        )
        sample = self._before_filling(names)
        return {name: indicator_column(name, sample) for name in names}

    def _read_cases(self) -> Mask | None:
        """The rows that `cases` asks for, by the gaps that they once had."""
        if self.job.cases == "all":
            return None
        sample = self._before_filling(self._written[0].variables)
        sample = sample.having(self._indicators.values())
        kept = rows.restricted(
            self.job.model, self._written, sample, self.job.cases, self.notes
        )
        return np.isin(sample.rows, kept.rows)

    def _read(self, table: Table) -> dict[str, Column]:
        """Reasons and bounds are slow to read, and matter only beside a gap."""
        columns: dict[str, Column] = {}
        for name in self._names:
            known = self._known[name]
            made = isinstance(name, Derived) or name in self.job.model.latent
            if name in table.names and not made:
                columns[name] = recoded(table, known)
                if columns[name].seen.all():
                    continue
            found = read_variables(self.job.model, [name], table, [name])
            columns = _with_intervals(found, table) | columns
        return columns

    def _sample(
        self, table: Table, columns: dict[str, Column]
    ) -> tuple[Sample, SurveyDesign | None]:
        """The rows are chosen again only if what chooses them has changed."""
        columns = columns | self._indicators
        deciding = [
            table.series(name) for name in _deciding(self.job.sampling, table.names)
        ]
        whole = any(columns[name].seen.all() for name in self._names)
        if (
            whole
            and self._selected is not None
            and all(map(pd.Series.equals, deciding, self._selected[0], strict=False))
        ):
            _, sample, design = self._selected
            if len(sample.rows) < table.rows:
                columns = {n: c.take(sample.rows) for n, c in columns.items()}
            sample = replace(sample, table=table, columns=columns)
        else:
            sample, design = select(table, columns, **self.job.sampling)
            if whole and self._selected is None:
                self._selected = deciding, replace(sample, columns={}), design
        if self._cases is not None:
            sample = sample.take(self._cases[sample.rows])
        return sample, design


def _deciding(sampling: Mapping[str, Any], columns: Sequence[str]) -> list[str]:
    """The columns that the subset and the design are read from."""
    names: list[str] = []
    for option, given in sampling.items():
        given = given.column if isinstance(given, Frequencies) else given
        given = given[0] if isinstance(given, list) and len(given) == 1 else given
        if option == "subset" and isinstance(given, str):
            names += Expression(given).names
        elif isinstance(given, str | int):
            names.append(str(given))
    return [name for name in names if name in columns]


def _with_intervals(columns: dict[str, Column], table: Table) -> dict[str, Column]:
    """With each interval that the table has filled, in place of its bounds."""
    for name in [n for n in columns if isinstance(n, Interval) and n in table.names]:
        filled = table.column(name)
        if filled.seen.all():
            columns = {n: c for n, c in columns.items() if n not in bound_names(name)}
        exact = np.where(filled.seen, filled.values, columns[name].values)
        columns[name] = Column(name, exact)
        for end in (columns[n] for n in bound_names(name) if n in columns):
            columns[end.name] = end.with_values(
                np.where(filled.seen, np.nan, end.values)
            )
    return columns


def _on_completed(model: Model, written: Sequence[Equation], notes: list[str]) -> Model:
    """The model without the parts that serve only to deal with gaps."""
    if gap := written[0].gap:
        raise ModelError(
            f"Completed tables have no gaps for {gap.spelling} to describe. Fit that "
            "equation with mf.fit, or add the indicator as a column before imputing."
        )
    kept = [e for e in written if not e.gap]
    used = {name for e in kept for name in e.variables}
    # Written or automatic, the equations that completed data do without.
    gone = {n for e in written for n in (e.variable, *e.variables)}
    gone = {*gone, *model.auxiliary} - {e.variable for e in kept}
    owners = "|".join(re.escape(squeezed(name)) for name in gone)
    of_gone = re.compile(
        rf"({owners})[~\[]|(sigma|phi|cut|nu|corr)\((.*,)?({owners})[,)]"
    )
    named = [
        *model.fixed,
        *model.per_cell,
        *(name for group in model.equal for name in group),
    ]
    loose = [name for name in named if gone and of_gone.match(squeezed(name))]
    idle = [f"the equation for {e.gap.spelling}" for e in written if e.gap]
    idle += [f"{k}=" for k in ("auxiliary", "bounds", "waves") if getattr(model, k)]
    idle += [f"the constraint on {name}" for name in dict.fromkeys(loose)]
    if not idle:
        return model
    notes.append(
        f"Left out, as they mean nothing on completed data: {', '.join(idle)}. They "
        "count only in the model that made the imputations."
    )
    pairs = zip(model.equations, model.formulas, strict=True)
    groups = ([name for name in group if name not in loose] for group in model.equal)
    unused = {*gone, *model.waves, *(Gap.of(name) for name in gone | used)} - used
    return model.changed(
        [text for text, formula in pairs if not formula.gap],
        auxiliary=(),
        bounds={},
        waves=(),
        per_cell=[name for name in model.per_cell if name not in loose],
        family={n: f for n, f in model.family.items() if n not in unused},
        reasons={n: why for n, why in model.reasons.items() if n not in unused},
        fixed={n: x for n, x in model.fixed.items() if n not in loose},
        equal=[group for group in groups if len(group) > 1],
    )


def _check_alike(first: BoundModel, other: BoundModel) -> None:
    """Refuse a table that would give the model other terms than the first did."""
    for own, new in zip(first.factors, other.factors, strict=False):
        if own.name == new.name and own.codes is not None:
            references = own.labels[own.reference], new.labels[new.reference]
            for label in sorted(set(own.labels) ^ set(new.labels)):
                term = f"{own.name}[T.{label}]"
                what = "the contrasts with it" if label in references else repr(term)
                raise _rare(own.name, label, label in own.labels, what)
    for e, f in zip(first.equations, other.equations, strict=False):
        levels = [set(getattr(x.family, "labels", ())) for x in (e, f)]
        if e.variable == f.variable and all(levels):
            for label in sorted(levels[0] ^ levels[1]):
                raise _rare(e.variable, label, label in levels[0], "its chance")
    if differing := set(first.parameters.names) ^ set(other.parameters.names):
        raise NotIdentifiedError(
            f"{', '.join(map(repr, sorted(differing)[:8]))} would be in the model for "
            "only one of this imputation and the first, since their gaps or their "
            "values differ in kind. Name the family, and fill the same cells in all."
        )


def _rare(name: str, label: str, in_first: bool, what: str) -> NotIdentifiedError:
    where = (
        "the first imputation, and none in this"
        if in_first
        else "this imputation, and none in the first"
    )
    return NotIdentifiedError(
        f"The level {label!r} of {name!r} has rows in {where}, so {what} cannot be "
        "estimated in all. Merge the level with another, or widen the subset."
    )
