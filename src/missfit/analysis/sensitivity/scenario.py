"""One model with held terms for its departures, refitted wherever they are set."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from missfit.analysis.coefficients import FilledEstimates
from missfit.analysis.job import Job
from missfit.analysis.result import Fit
from missfit.analysis.sensitivity.departures import Departure, Scale
from missfit.errors import DataError
from missfit.inference.path import Path, Point
from missfit.inference.survey import SurveyDesign
from missfit.model.bound import BoundModel
from missfit.model.formula import Term
from missfit.model.terms import held_name
from missfit.numerics.arrays import Mask

Result = Fit | FilledEstimates


class Scenario:
    """Each of `axes` maps a departure's coefficients to their multipliers."""

    def __init__(
        self,
        job: Job,
        binding: tuple[BoundModel, SurveyDesign | None],
        axes: Sequence[Mapping[int, float]],
        scales: Sequence[Scale],
        notes: Sequence[str],
    ) -> None:
        self._job, self._design, self.scales, self._notes = (
            job,
            binding[1],
            scales,
            notes,
        )
        self.axes, self.notes = axes, notes
        self._path = Path(binding[0], axes, **job.settings)

    def at(self, point: Point, alone: bool = False) -> Result:
        """Unless `alone`, the result is good only until the next is asked for."""
        return self._fit(point, alone)

    def _fit(self, point: Point, alone: bool) -> Fit:
        job = self._job
        bound, solution, likelihood = self._path.at(point, alone)
        fitted = job.fitted(bound, self._design, (solution, likelihood))
        return Fit(job, fitted, self._notes)


def rows_reached(model: BoundModel, departure: Departure, gaps: Mask) -> Mask:
    """Those of the `gaps` that lie in the departure's arm; there must be some."""
    if departure.group is not None:
        column = model.columns[model.position[departure.group.names[0]]]
        if not column.seen.all():
            raise DataError(
                f"by={column.name!r} has gaps. Give them a level of their own, or use "
                "subset=."
            )
        values = {column.name: column.decode(column.values)}
        gaps = gaps & (departure.group.evaluate(values) == 1)
    if not np.any(gaps):
        raise DataError(
            f"There is no row in which {departure.whose}, so nothing to vary. Check "
            "the names and any subset. A censored value is not shifted."
        )
    return gaps


def held_place(model: BoundModel, label: str, term: Term) -> int:
    return list(model.parameters.names).index(f"{label}~{held_name(term)}")
