"""One model with held terms for its departures, refitted wherever they are set."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from missfit.analysis.coefficients import FilledEstimates
from missfit.analysis.job import Job
from missfit.analysis.result import Fit
from missfit.analysis.sensitivity.departures import (
    Departure,
    chosen_level,
    equals,
    level_weights,
    shift_scale,
    slope_scale,
)
from missfit.data.reasons import reason_key
from missfit.data.table import Column
from missfit.errors import DataError, ModelError
from missfit.inference.filling import Filling
from missfit.inference.path import Path, Point
from missfit.model.bound import BoundModel
from missfit.model.causes import recorded_reasons
from missfit.model.chain import categories_in
from missfit.model.derived import Gap, Indicator
from missfit.model.expression import Expression, column_expression, quote, suggestion
from missfit.model.formula import Term
from missfit.model.reading import read_columns
from missfit.model.rows import not_applicable
from missfit.model.sample import Sample
from missfit.model.spec import Equation, Model
from missfit.model.terms import held_name

Result = Fit | FilledEstimates


class Scenario:
    """`scales` holds a large value of each departure, and `units` says in what."""

    def __init__(
        self, job: Job, kind: str, departures: Sequence[Departure], level: Any
    ) -> None:
        self._job, self._departures, self._level = job, departures, level
        self.notes: list[str] = []
        self._refills = False
        if kind == "slope":
            bound, axes, measures = self._with_slopes()
        else:
            bound, axes, measures = self._with_shifts()
        for column in (
            bound.columns[bound.position[d.group.names[0]]]
            for d in departures
            if d.group
        ):
            if not column.seen.all():
                raise DataError(
                    f"by={column.name!r} has gaps. Give them a level of their own, or "
                    "use subset=."
                )
        self.scales, self.units = [m[0] for m in measures], [m[1] for m in measures]
        self._bound, self._path = bound, Path(bound, axes, **job.settings)

    def at(self, point: Point, alone: bool = False) -> Result:
        """Unless `alone`, the result is good only until the next is asked for."""
        job = self._job
        bound, solution, likelihood = self._path.at(point, alone)
        fitted = job.fitted(bound, self._design, (solution, likelihood))
        fit = Fit(job.model, fitted, job.table, job.cases, self.notes)
        if not (self._refills and any(point)) or not fit.converged:
            return fit
        unshifted = dict.fromkeys(bound.parameters.known.keys() & self._moved, 0.0)
        start = bound.parameters.moved(fitted.theta, unshifted)
        return FilledEstimates(Filling.of(fitted), self._bound, start, fit.notes)

    def _with_shifts(
        self,
    ) -> tuple[BoundModel, list[dict[int, float]], list[tuple[float, str]]]:
        job, terms = self._job, []
        shifts: dict[str, list[Term]] = {}
        for d in self._departures:
            if any(
                e.gap
                and d.variable in e.predictors
                and e.gap in job.model.gaps_of(d.variable)
                for e in job.written
            ):
                raise ModelError(
                    f"The model already says how the gaps in {d.variable!r} depend on "
                    "its value, so it cannot be shifted as well. Use slope=, or remove "
                    "that missingness equation."
                )
            indicator = Indicator.of(Gap.of(d.variable, d.reason), wholly=True)
            terms.append((column_expression(indicator), *filter(None, [d.group])))
            shifts.setdefault(d.variable, []).append(terms[-1])
        bound, self._design = job.bind((), shifts)
        axes, measures = [], []
        for d, term in zip(self._departures, terms, strict=True):
            moved = bound.values[bound.position[str(term[0].column)]]
            equation = bound.equation_of.get(bound.position[d.variable])
            applies = bound.applies(bound.position[d.variable])
            if equation is None or not (moved * applies).any():
                raise DataError(
                    f"There is no row in which {d.whose}, so nothing to shift. Check "
                    "the names."
                )
            places = [
                _place(bound, equation.slots[j].label, term) for j in equation.means
            ]
            axes.append(
                dict(zip(places, level_weights(equation, self._level), strict=True))
            )
            measures.append(shift_scale(equation))
            self.notes.append(
                f"{d.name} is added to the linear predictor where {d.whose}, in "
                f"{measures[-1][1]}."
            )
        self._moved = {place for axis in axes for place in axis}
        self._refills = bound.equations[0].variable in shifts
        return bound, axes, measures

    def _with_slopes(
        self,
    ) -> tuple[BoundModel, list[dict[int, float]], list[tuple[float, str]]]:
        job = self._job
        columns = read_columns(
            job.model, job.written, job.table, [d.variable for d in self._departures]
        )
        sample = Sample.of(job.table, columns)
        model, gaps, held = job.model, [], []
        for d in self._departures:
            model, gap = self._with_hazard(model, sample, d)
            gaps.append(gap)
            group = list(filter(None, [d.group]))
            scores = _scores(columns[d.variable], self._level)
            held.append({(factor, *group): weight for factor, weight in scores})
        self._job = job = replace(job, model=model)
        written = job.written
        for d, gap, terms in zip(self._departures, gaps, held, strict=True):
            written = [
                _holding(e, d, list(terms)) if e.gap == gap else e for e in written
            ]
        bound, self._design = job.bind(written)
        axes, measures = [], []
        for d, gap, terms in zip(self._departures, gaps, held, strict=True):
            if not any(slot.label == gap for e in bound.equations for slot in e.slots):
                raise DataError(
                    f"There is no row in which {d.whose}, so no slope to set. Check "
                    "the names."
                )
            sign = -1 if gap.observed else 1
            axes.append(
                {_place(bound, gap, term): sign * w for term, w in terms.items()}
            )
            measures.append(slope_scale(bound.columns[bound.position[d.variable]]))
            self.notes.append(
                f"{d.name} is the coefficient of {d.variable!r} in the chance that "
                f"{d.whose}, in {measures[-1][1]}."
            )
        return bound, axes, measures

    def _with_hazard(
        self, model: Model, sample: Sample, d: Departure
    ) -> tuple[Model, Gap]:
        """The model with an equation for the departure's gaps, and its left side."""
        texts, gaps = list(model.equations), model.gaps_of(d.variable)
        right = " + ".join(self._complete_predictors(sample)) or "1"
        if not gaps:
            gap = Gap.of(d.variable, d.reason)
            others = self._other_reasons(model, sample, d) if d.reason else []
            texts += [
                f"{Gap.of(d.variable, label).spelling} ~ mar()" for label in others
            ]
            texts.append(f"{gap.spelling} ~ {right}")
            listed = ", ".join(map(repr, others))
            order = f" The other causes are taken to act first, at random: {listed}."
            self.notes.append(
                f"The equation {texts[-1]} was added." + (order if others else "")
            )
            return model.changed(texts), gap
        lefts = [formula.gap for formula in model.formulas]
        chosen = [
            g for g in gaps if reason_key(g.cause or "") == reason_key(d.reason or "")
        ]
        if d.reason is None and not chosen:
            chosen = [
                g
                for g in gaps
                if len(gaps) == 1
                or d.variable in model.formulas[lefts.index(g)].predictors
            ]
        if len(chosen) != 1:
            raise ModelError(
                f"Say which cause of the gaps in {d.variable!r} the slope is for, with "
                "reason=."
                + suggestion(d.reason or "", [g.cause for g in gaps if g.cause])
            )
        if model.formulas[k := lefts.index(chosen[0])].at_random:
            texts[k] = f"{chosen[0].spelling} ~ {right}"
            self.notes.append(f"The equation {texts[k]} took the place of mar().")
        return model.changed(texts), chosen[0]

    def _other_reasons(self, model: Model, sample: Sample, d: Departure) -> list[str]:
        rows = ~sample.columns[d.variable].seen & ~not_applicable(model, sample).get(
            d.variable, np.False_
        )
        labels = (
            p.strip()
            for label, _ in recorded_reasons(sample, d.variable, rows)
            for p in label.split("|")
        )
        spelt = {reason_key(label): label for label in labels if label}
        return sorted(
            label for key, label in spelt.items() if key != reason_key(d.reason or "")
        )

    def _complete_predictors(self, sample: Sample) -> list[str]:
        written = [e for e in self._job.written if not e.gap]
        names = [
            n for e in written for n in e.variables if not isinstance(n, Indicator)
        ]
        filled = np.any([sample.columns[name].seen for name in names], axis=0)
        coded = categories_in(f for e in written for f in e.formula.factors)
        return [
            coded[name].text if name in coded else quote(name)
            for name in dict.fromkeys(n for e in written for n in e.predictors)
            if name in names and sample.columns[name].seen[filled].all()
        ]


def _scores(column: Column, level: Any) -> list[tuple[Expression, float]]:
    """Factors whose weighted sum is the variable as the slope sees it."""
    if column.levels is None:
        return [(column_expression(column.name), 1.0)]
    levels = column.decode(column.distinct).tolist()
    if column.ordered and level is None:
        return [(equals(column.name, x), float(k)) for k, x in enumerate(levels) if k]
    labels = [column.label(code) for code in column.distinct]
    chosen = labels.index(chosen_level(column.name, labels, level))
    return [(equals(column.name, levels[chosen]), 1.0)]


def _holding(equation: Equation, d: Departure, held: Sequence[Term]) -> Equation:
    """With held terms in place of the variable's own, and an intercept for each arm."""
    formula = equation.formula
    terms = [t for t in formula.terms if not any(d.variable in f.names for f in t)]
    if d.group and not any(f.names == d.group.names for t in terms for f in t):
        terms.append((Expression(f"C({quote(d.group.names[0])})"),))
    return replace(
        equation,
        formula=replace(formula, terms=tuple(terms), held=(*formula.held, *held)),
    )


def _place(bound: BoundModel, label: str, term: Term) -> int:
    return list(bound.parameters.names).index(f"{label}~{held_name(term)}")
