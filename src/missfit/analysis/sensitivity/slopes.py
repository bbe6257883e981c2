"""Slopes of a hazard on the value that it hides, each a held term."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from missfit.analysis.job import Job
from missfit.analysis.sensitivity.departures import (
    Departure,
    chosen_level,
    equals,
    slope_scale,
)
from missfit.analysis.sensitivity.scenario import Scenario, held_place, rows_reached
from missfit.data.reasons import reason_key
from missfit.data.table import Column
from missfit.errors import ModelError
from missfit.model.bound import BoundModel
from missfit.model.causes import recorded_reasons
from missfit.model.chain import categories_in
from missfit.model.derived import Gap, Indicator
from missfit.model.equation import Equation
from missfit.model.expression import (
    Expression,
    column_expression,
    quote,
    squeezed,
    suggestion,
)
from missfit.model.formula import Term
from missfit.model.rows import not_applicable
from missfit.model.sample import Sample
from missfit.model.spec import Model
from missfit.model.terms import unwrap_category
from missfit.numerics.arrays import Mask

# A hazard, and the factor in it whose coefficient is set.
Target = tuple[Gap, Expression]


class Slopes(Scenario):
    def __init__(self, job: Job, departures: Sequence[Departure], level: Any) -> None:
        notes: list[str] = []
        sample, model, gaps = job.sample()[0], job.model, []
        for d in departures:
            model, gap = _with_hazard(job, model, sample, d, notes)
            gaps.append(gap)
        hazards = {e.gap: e for e in model.written(job.table.names) if e.gap}
        targets = [
            _tied(model, hazards, (gap, _factor(hazards[gap], d.variable, sample)))
            for d, gap in zip(departures, gaps, strict=True)
        ]
        axes_of = [
            (_name(t), d.group)
            for d, own in zip(departures, targets, strict=True)
            for t in own
        ]
        if len(set(axes_of)) < len(axes_of):
            raise ModelError(
                "equal= ties these slopes, so they are one. Vary only one of them."
            )
        job = replace(job, model=_unconstrained(model, targets, notes))
        written = job.written
        held: list[dict[tuple[Gap, Term], float]] = []
        for d, own in zip(departures, targets, strict=True):
            held.append({})
            for gap, factor in own:
                group = list(filter(None, [d.group]))
                terms = {
                    (f, *group): weight for f, weight in _scores(factor, sample, level)
                }
                written = [
                    _holding(e, factor, d, list(terms)) if e.gap == gap else e
                    for e in written
                ]
                held[-1] |= {
                    (gap, t): -w if gap.observed else w for t, w in terms.items()
                }
        del sample  # as large as the table
        bound, design = job.bind(written)

        axes, scales = [], []
        for d, own, weights in zip(departures, targets, held, strict=True):
            reached = np.any([_removed(bound, gap) for gap, _ in own], axis=0)
            rows = rows_reached(bound, d, reached)
            axes.append({held_place(bound, *key): w for key, w in weights.items()})
            gap, factor = own[0]
            column = bound.columns[bound.position[d.variable]]
            if not factor.column:
                made = next(f for f in bound.factors if f.name == factor.text)
                column = Column(made.name, made.evaluate(bound.named(bound.values)))
            scales.append(slope_scale(column, hazards[gap].family))
            where = ", and of ".join(f"{f.text} in {g.spelling}" for g, f in own)
            notes.append(
                f"{d.name} is the coefficient of {where}, in {scales[-1].unit}. It "
                f"bears on {bound.count(rows)} "
                f"gaps{f' where {d.group.text}' if d.group else ''}."
            )
        if free := [bound.parameters.names[k] for k in bound.hidden_slopes]:
            notes.append(
                "Still estimated, so that a slope of 0 is not missing at random: "
                f"{', '.join(free)}."
            )
        super().__init__(job, (bound, design), axes, scales, notes)


def _removed(model: BoundModel, gap: Gap) -> Mask:
    """The rows that the hazard removed, or may have."""
    for e in model.equations:
        for j, slot in enumerate(e.slots):
            if slot.label == gap:
                column = model.columns[e.response]
                acted = np.nan_to_num(column.values).astype(np.int64) >> j & 1
                return np.asarray(column.seen & (acted != gap.observed))
    return np.zeros(len(model.rows), dtype=bool)


def _factor(hazard: Equation, variable: str, sample: Sample) -> Expression:
    """The hazard's one term in the variable, such as I(y2 - y1), or the variable."""
    own = [t[0] for t in hazard.formula.terms if len(t) == 1 and variable in t[0].names]
    numeric = sample.columns[variable].levels is None
    if len(own) == 1 and numeric and not own[0].calls({"C", "bs", "cr", "ns", "poly"}):
        return own[0]
    return column_expression(variable)


def _name(target: Target) -> str:
    return squeezed(f"{target[0]}~{target[1].text}")


def _tied(model: Model, hazards: dict[Gap, Equation], target: Target) -> list[Target]:
    """The target, and the slopes that `equal` ties to it."""
    known = {
        _name((g, t[0])): (g, t[0])
        for g, e in hazards.items()
        for t in e.formula.terms
        if len(t) == 1
    }
    names = [_name(target)]
    for _ in model.equal:
        groups = (list(map(squeezed, group)) for group in model.equal)
        names += [name for group in groups if set(group) & set(names) for name in group]
    names = list(dict.fromkeys(names))[1:]
    for name in set(names) - set(known):
        raise ModelError(
            f"The slope is tied to {name!r}, which is not a plain term of a "
            "missingness equation. Remove that tie from equal=."
        )
    return [target, *(known[name] for name in names)]


def _unconstrained(
    model: Model, targets: Sequence[Sequence[Target]], notes: list[str]
) -> Model:
    """Without the constraints on slopes that the grid now sets."""
    names = {_name(target) for own in targets for target in own}
    gaps = "|".join(re.escape(squeezed(gap)) for own in targets for gap, _ in own)

    def stays(name: str) -> bool:
        """A slope also takes the place of its hazard's correlations."""
        plain = squeezed(name)
        per_cell = model.cells and plain.startswith(tuple(f"{n}@" for n in names))
        own = plain in names or per_cell
        return not (own or re.match(rf"corr\((.*,)?({gaps})[,)]", plain))

    fixed = {name: x for name, x in model.fixed.items() if stays(name)}
    notes += [
        f"The grid takes the place of the fixed {n}."
        for n in model.fixed
        if n not in fixed
    ]
    equal = [group for group in model.equal if stays(group[0])]
    return model.changed(
        fixed=fixed, equal=equal, per_cell=[*filter(stays, model.per_cell)]
    )


def _scores(
    factor: Expression, sample: Sample, level: Any
) -> list[tuple[Expression, float]]:
    """Factors whose weighted sum is the variable as the slope sees it."""
    column = sample.columns[factor.column] if factor.column else None
    if column is None or column.levels is None:
        return [(factor, 1.0)]
    levels = column.decode(column.distinct).tolist()
    if column.ordered and level is None:
        return [(equals(column.name, x), float(k)) for k, x in enumerate(levels) if k]
    labels = [column.label(code) for code in column.distinct]
    chosen = labels.index(chosen_level(column.name, labels, level))
    return [(equals(column.name, levels[chosen]), 1.0)]


def _holding(
    equation: Equation, factor: Expression, d: Departure, held: Sequence[Term]
) -> Equation:
    """With held terms in place of the factor's own, and an intercept for each arm."""
    formula = equation.formula

    def is_replaced(term: Term) -> bool:
        texts = {unwrap_category(f)[0].text for f in term}
        return texts == {factor.text} or bool(
            d.group and texts == {factor.text, *d.group.names}
        )

    terms = [term for term in formula.terms if not is_replaced(term)]
    alone = (*(t[0] for t in terms if len(t) == 1), *formula.cells)
    if d.group and not any(f.names == d.group.names for f in alone):
        terms.append((Expression(f"C({quote(d.group.names[0])})"),))
    formula = replace(formula, terms=tuple(terms), held=(*formula.held, *held))
    return replace(equation, formula=formula)


def _with_hazard(
    job: Job, model: Model, sample: Sample, d: Departure, notes: list[str]
) -> tuple[Model, Gap]:
    """The model with an equation for the departure's gaps, and its left side."""
    texts, gaps = list(model.equations), model.gaps_of(d.variable)
    right = " + ".join(
        [quote(d.variable), *_complete_predictors(job, sample, d.variable)]
    )
    if not gaps:
        gap = Gap.of(d.variable, d.reason)
        others = _other_reasons(model, sample, d) if d.reason else []
        texts += [f"{Gap.of(d.variable, label).spelling} ~ mar()" for label in others]
        texts.append(f"{gap.spelling} ~ {right}")
        listed = ", ".join(map(repr, others))
        order = f" The other causes are taken to act first, at random: {listed}."
        notes.append(f"The equation {texts[-1]} was added." + (order if others else ""))
        return model.changed(texts), gap
    lefts = [formula.gap for formula in model.formulas]
    chosen = [
        g for g in gaps if reason_key(g.cause or "") == reason_key(d.reason or "")
    ]
    if d.reason is None and not chosen:
        chosen = [
            g
            for g in gaps
            if len(gaps) == 1 or d.variable in model.formulas[lefts.index(g)].predictors
        ]
    if not chosen and gaps[0].cause is None:
        raise ModelError(
            f"{gaps[0].spelling} pools every cause, so it has no slope for "
            f"{d.reason!r} alone. Write an equation for each cause, or leave reason= "
            "out."
        )
    if len(chosen) != 1:
        raise ModelError(
            f"Say which cause of the gaps in {d.variable!r} the slope is for, with "
            "reason=." + suggestion(d.reason or "", [g.cause for g in gaps if g.cause])
        )
    if model.formulas[k := lefts.index(chosen[0])].at_random:
        texts[k] = f"{chosen[0].spelling} ~ {right}"
        notes.append(f"The equation {texts[k]} took the place of mar().")
    return model.changed(texts), chosen[0]


def _other_reasons(model: Model, sample: Sample, d: Departure) -> list[str]:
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


def _complete_predictors(job: Job, sample: Sample, variable: str) -> list[str]:
    """The predictors that every row at risk shows, such as the earlier waves."""
    written = [e for e in job.written if not e.gap]
    names = [n for e in written for n in e.variables if not isinstance(n, Indicator)]
    filled = np.any([sample.columns[name].seen for name in names], axis=0)
    if wave := job.model.wave_of(variable):
        filled &= sample.columns[job.model.waves[wave - 1]].seen
    coded = categories_in(f for e in written for f in e.formula.factors)
    return [
        coded[name].text if name in coded else quote(name)
        for name in dict.fromkeys(n for e in written for n in e.predictors)
        if name in names
        and name not in (variable, *job.model.cells)
        and sample.columns[name].seen[filled].all()
    ]
