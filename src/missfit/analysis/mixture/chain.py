"""The equations within patterns: the model's own, or a chain of waves."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

from missfit.analysis.job import Job
from missfit.errors import ModelError
from missfit.inference.survey import SurveyDesign
from missfit.model.bound import BoundModel
from missfit.model.derived import is_gap_name
from missfit.model.equation import Equation
from missfit.model.expression import column_expression
from missfit.model.formula import Formula, term_name


def bind_within(
    job: Job, order: Sequence[str]
) -> tuple[BoundModel, SurveyDesign | None]:
    """The model that holds within each pattern."""
    model, written = job.model.changed(auxiliary=()), job.written
    if order:  # constraints on the analysis are not those of its namesake in a chain
        model = model.changed(
            fixed={name: x for name, x in model.fixed.items() if is_gap_name(name)},
            equal=[group for group in model.equal if all(map(is_gap_name, group))],
        )
        written = _chained(job, order)
    telling = {written[0].variable, *order}
    return replace(job, model=model).bind(written, dict.fromkeys(telling, ()))


def chain_order(job: Job, restriction: Any) -> list[str]:
    """The variables to regress on the earlier ones; none to use the model as is."""
    model, written = job.model, job.written
    names = [name for e in written for name in e.variables]

    def gaps(name: str) -> int:
        return (
            int((~job.table.present(name)).sum())
            if name in job.table.names
            else job.table.rows
        )

    if isinstance(restriction, Mapping):
        values = list(restriction.values())
        if (
            len(values) != 2
            or not all(isinstance(x, Real) and math.isfinite(x) for x in values)
            or not any(values)
        ):
            raise ModelError(
                "A restriction by a combination names two variables, as in "
                "{'y1': 1, 'y2': 0.5}."
            )
        return sorted(restriction, key=gaps)
    if model.waves:
        waves = [
            next((n for n in names if model.wave_of(n) == k), wave)
            for k, wave in enumerate(model.waves)
        ]
        return list(
            dict.fromkeys(
                [*(a for a in model.auxiliary if a not in model.waves), *waves]
            )
        )
    own = {name for e in written if not e.gap for name in e.variables}
    extra = [name for name in model.auxiliary if name not in own]
    return sorted([*extra, written[0].variable], key=gaps) if extra else []


def _chained(job: Job, order: Sequence[str]) -> list[Equation]:
    written = {equation.variable: equation for equation in job.written}
    data = [equation for equation in written.values() if not equation.gap]
    for place, name in enumerate(order):
        later = set(order[place:])
        for _ in data:
            later |= {
                e.variable
                for e in data
                if e.variable not in order and later & set(e.predictors)
            }
        terms = [
            term
            for e in data
            for term in e.formula.terms
            if not any(later & set(f.names) for f in term)
        ]
        alone = {f.names for term in terms if len(term) == 1 for f in term}
        terms += [(column_expression(v),) for v in order[:place] if (v,) not in alone]
        distinct = {frozenset(term_name(term).split(":")): term for term in terms}
        own = written.get(name) or Equation(
            Formula(column_expression(name), ()), None, job.model.family.get(name)
        )
        formula = replace(
            own.formula, terms=tuple(sorted(distinct.values(), key=len)), intercept=True
        )
        helps = (
            name in job.model.auxiliary
            and name not in written
            and name not in job.model.waves
        )
        written[name] = replace(
            own, formula=formula, origin="auxiliary" if helps else "written"
        )
    return list(written.values())


def analysis_alone(job: Job) -> BoundModel:
    """The written equations of variables alone, for their terms and constraints."""
    model, written = job.model, [e for e in job.written if not e.gap]
    names = {name for e in written for name in e.variables}
    own = {
        key: {n: x for n, x in getattr(model, key).items() if n in names}
        for key in ("family", "bounds")
    }
    plain = model.changed(
        [
            text
            for text, f in zip(model.equations, model.formulas, strict=True)
            if not f.gap
        ],
        auxiliary=(),
        reasons={
            n: column
            for n, column in model.reasons.items()
            if n in {*names, *model.waves}
        },
        fixed={n: x for n, x in model.fixed.items() if not is_gap_name(n)},
        equal=[g for g in model.equal if not any(map(is_gap_name, g))],
        **own,
    )
    return replace(job, model=plain).bind()[0]
