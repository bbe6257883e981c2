"""Shifts of a variable's linear predictor where it is missing.

A covariate's shift is a held term, and the model is refitted with it. The response's
changes nothing that is seen: the gaps are filled with it, and the analysis is redone.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from missfit.analysis.coefficients import FilledEstimates
from missfit.analysis.job import Job
from missfit.analysis.result import Fit
from missfit.analysis.sensitivity.departures import (
    Departure,
    level_weights,
    shift_scale,
)
from missfit.analysis.sensitivity.scenario import (
    Result,
    Scenario,
    held_place,
    rows_reached,
)
from missfit.errors import ModelError
from missfit.inference.path import Point
from missfit.inference.projection import Anchor
from missfit.inference.shifting import note_on_damping, shifted
from missfit.model.derived import Gap, Indicator, parts_or_whole
from missfit.model.expression import column_expression
from missfit.model.formula import Term
from missfit.numerics.arrays import Mask


class Shifts(Scenario):
    def __init__(self, job: Job, departures: Sequence[Departure], level: Any) -> None:
        response = parts_or_whole(job.written[0].variable)
        held: dict[str, list[Term]] = {d.variable: [] for d in departures}
        terms = [_term(job, d) for d in departures]
        for d, term in zip(departures, terms, strict=True):
            held[d.variable] += [term] * (d.variable not in response)
        bound, design = job.bind(
            (), held, [n for t in terms for f in t for n in f.names]
        )

        axes: list[dict[int, float]] = []
        scales, notes = [], []
        self._of_response: dict[int, tuple[Mask, list[float]]] = {}
        for k, (d, term) in enumerate(zip(departures, terms, strict=True)):
            variable = bound.position[d.variable]
            gaps = bound.values[bound.position[str(term[0].column)]] == 1
            gaps &= bound.applies(variable) & (variable in bound.modelled_by)
            rows, equation = rows_reached(bound, d, gaps), bound.modelled_by[variable]
            weights = level_weights(equation, d.variable if equation.parts else level)
            scales.append(shift_scale(equation))
            notes.append(
                f"{d.name} is added to the linear predictor in the {bound.count(rows)} "
                f"rows where {d.whose}, in {scales[-1].unit}."
            )
            if d.variable in response:
                self._of_response[k] = rows, weights
                axes.append({})
            else:
                places = (
                    held_place(bound, equation.slots[j].label, term)
                    for j in equation.means
                )
                axes.append(dict(zip(places, weights, strict=True)))
            notes += note_on_damping(bound, equation, rows, d.variable not in response)
        super().__init__(job, (bound, design), axes, scales, list(dict.fromkeys(notes)))
        self._last: tuple[Point, Fit, Anchor] | None = None

    def at(self, point: Point, alone: bool = False) -> Result:
        others = tuple(
            0.0 if k in self._of_response else x for k, x in enumerate(point)
        )
        last = self._last
        if alone or last is None or last[0] != others:
            fit = self._fit(others, alone)
            last = others, fit, Anchor(fit._fitted)
            self._last = None if alone else last
        _, fit, anchor = last
        if point == others or not fit.converged:
            return fit
        model, filling = anchor.fitted.model, anchor.filling
        for k, (rows, weights) in self._of_response.items():
            filling = shifted(filling, model.equations[0], rows, point[k], weights)
        projection = anchor.regress(filling)
        return FilledEstimates(filling, model, projection, fit.notes, anchor.fitted)


def is_selected(job: Job, variable: str) -> bool:
    """Whether the model says that the variable's gaps depend on its value."""
    own = job.model.gaps_of(variable)
    return any(e.gap in own and variable in e.predictors for e in job.written)


def _term(job: Job, departure: Departure) -> Term:
    if is_selected(job, departure.variable):
        raise ModelError(
            f"The model already says how the gaps in {departure.variable!r} depend on "
            "its value, so it cannot be shifted as well. Use slope=, or remove that "
            "missingness equation."
        )
    indicator = Indicator.of(Gap.of(departure.variable, departure.reason), wholly=True)
    return column_expression(indicator), *filter(None, [departure.group])
