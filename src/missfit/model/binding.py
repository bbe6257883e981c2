"""Binds a model to a sample: its rows, then its equations, then their arrays."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from missfit.data.sentinels import suspicions
from missfit.data.table import Column
from missfit.errors import LimitError, ModelError
from missfit.model import checks, identification, latent, rows, selection
from missfit.model.binder import Binder
from missfit.model.bound import BoundModel
from missfit.model.causes import Mechanisms, check_waves, indicator_column
from missfit.model.chain import Chain
from missfit.model.coarse import (
    bound_names,
    censoring,
    check_bounds,
    with_stand_ins,
    without_ranges,
)
from missfit.model.derived import Indicator, parts_of
from missfit.model.equation import Equation
from missfit.model.expression import Derived, squeezed
from missfit.model.formula import Term
from missfit.model.sample import Sample
from missfit.model.spec import Model
from missfit.model.terms import MAX_CELLS
from missfit.numerics.arrays import Mask
from missfit.numerics.rank import dependent_sets


def bind(
    model: Model,
    written: Sequence[Equation],
    sample: Sample,
    cases: str,
    shifts: Mapping[str, Sequence[Term]],
    also: Sequence[str],
) -> BoundModel:
    """Gaps in the keys of `shifts` matter, and their equations get its held terms.

    `also` names further columns to keep.
    """
    notes: list[str] = []
    model.check_family_names(list(sample.columns))
    mentioned = list(dict.fromkeys(name for e in written for name in e.variables))
    sample = _usable_rows(model, written, sample, mentioned, shifts, notes)
    sample = replace(sample, latent=latent.spreads(model, written, sample, notes))
    indicators = (n for n in (*mentioned, *also) if isinstance(n, Indicator))
    sample = sample.having(
        indicator_column(n, sample) for n in indicators if n not in sample.columns
    )
    inapplicable = rows.not_applicable(model, sample)

    rough = _with_stand_ins(sample)
    checks.check_columns(rough, mentioned)
    for column in (rough.columns[name] for name in model.cells):
        most = min(MAX_CELLS, max(len(column.observed) // 2, 2))
        if not column.has_at_most(most):
            raise LimitError(
                f"{column.name!r} has {len(column.distinct)} different values in "
                f"{len(column.observed)} rows, and cells= needs a category with at "
                f"most {most}. Group them, or write it as a term."
            )
    # An auxiliary stays one when a missingness equation uses it.
    own = {name for e in written if not e.gap for name in e.variables}
    analysed = [n for n in mentioned if n in own or n not in model.auxiliary]
    auxiliary = _useful_auxiliaries(model, rough, analysed, notes)
    auxiliary, marks = _with_applicability(auxiliary, inapplicable)
    sample, rough = sample.having(marks), rough.having(marks)
    used = {name: rough.columns[name] for name in (*mentioned, *auxiliary)}
    coarse = {n: bounds for n in used if (bounds := censoring(sample, n)) is not None}
    chain = Chain(model, written, used, sample.counts, auxiliary, coarse, inapplicable)
    equations = [_shifted(e, shifts) for e in chain.equations()]
    for name in set(model.family) & set(used) - {e.variable for e in equations}:
        notes.append(f"{name!r} has no equation, so its family was not used.")
    if cases != "all":
        sample = rows.restricted(model, written, sample, cases, notes)
        where = f" among the rows of cases={cases!r}"
        checks.check_columns(_with_stand_ins(sample), used, where)
        inapplicable = rows.not_applicable(model, sample)

    hazards = [equation for equation in equations if equation.gap]
    mechanisms = Mechanisms(model, hazards, sample, inapplicable, notes)
    equations = _in_force(equations, mechanisms)
    sample = rows.check_applicable(
        equations, sample.having(mechanisms.columns), inapplicable
    )
    names = [*used, *also, *(e.variable for e in equations)]
    names += [e.known for e in equations if e.known]
    columns = {name: sample.columns[name] for name in names}
    for name in (e.variable for e in equations):
        if censoring(sample, name) is not None:
            columns |= {n: sample.columns[n] for n in bound_names(name)}
    sample = replace(sample, columns=columns)
    notes += _unused_levels(sample)
    gone = set(map(squeezed, mechanisms.dropped))
    fixed = {
        n: x
        for n, x in model.fixed.items()
        if squeezed(n).partition("~")[0] not in gone
    }
    fixed = latent.normalised(model, equations, notes) | fixed
    bound = Binder(model, fixed, equations, sample, notes).bound()
    identification.check(bound, model)
    notes += _other_orders(bound)
    return replace(
        bound,
        verdicts=selection.judged(bound, mechanisms.verdicts),
        inapplicable={
            bound.position[n]: own
            for n, own in inapplicable.items()
            if n in bound.position
        },
        suspicions=suspicions(
            sample.columns[n]
            for n in used
            if not isinstance(n, Derived) and n not in model.latent
        ),
    )


def rebind(
    bound: BoundModel, model: Model, written: Sequence[Equation], sample: Sample
) -> tuple[BoundModel, bool]:
    """`bound` with other values of its variables, and whether they may not suit it.

    Levels, families, knots and scales stay as they were learnt.
    """
    inapplicable: dict[str, Mask] = {}
    rough = sample
    if not all(column.seen.all() for column in sample.columns.values()):
        mentioned = list(dict.fromkeys(name for e in written for name in e.variables))
        sample = _usable_rows(model, written, sample, mentioned, (), [])
        inapplicable = rows.not_applicable(model, sample)
        sources = [e.source for e in bound.equations]
        sample = rows.check_applicable(sources, sample, inapplicable)
        spreads = {
            bound.columns[k].name: bound.equation_of[k].scale for k in bound.latent
        }
        sample = replace(sample, latent=spreads)
        rough = sample.having(
            with_stand_ins(sample, e.variable, e.family) for e in bound.equations
        )
    blank = Column("", np.full(len(sample.rows), np.nan))  # for bounds that are gone
    columns = [rough.columns.get(name, blank) for name in bound.position]
    values = np.array([sample.columns.get(n, blank).values for n in bound.position])
    named = {column.name: column.values for column in columns}
    swapped = replace(
        bound,
        columns=columns,
        values=values,
        observed_features=bound.features.evaluate(named, len(sample.rows)),
        weights=sample.weights,
        rows=sample.rows,
        counts=sample.counts,
        inapplicable={
            bound.position[n]: own
            for n, own in inapplicable.items()
            if n in bound.position
        },
    )
    return swapped, not _suits(swapped)


def _suits(bound: BoundModel) -> bool:
    """A quick look for what `bind` refuses, and for levels that have come or gone."""
    named = {column.name: column.values for column in bound.columns}
    features = bound.observed_features
    for factor in (f for f in bound.factors if f.codes is not None):
        found = np.unique(factor.evaluate(named))
        if not np.array_equal(found[~np.isnan(found)], np.asarray(factor.codes)):
            return False
    for e in bound.equations:
        column = bound.columns[e.response]
        known = None if e.known is None else bound.values[e.known, column.seen]
        codes = getattr(e.family, "codes", ())
        if (
            not np.isfinite(column.observed.sum())
            or not (known is None or (known > 0).all())
            or e.family.invalid(column.observed, known).any()
            or (codes and tuple(column.distinct) != codes)
        ):
            return False
        for own in e.features[: len(e.formulas)]:
            terms = features[own[own > 0]].compress(column.seen, axis=1)
            if (
                len(column.observed) <= len(own)
                or not np.isfinite(terms.sum())
                or any(True for _ in dependent_sets(terms))
            ):
                return False
    return True


def _usable_rows(
    model: Model,
    written: Sequence[Equation],
    sample: Sample,
    analysed: Sequence[str],
    shifted: Collection[str],
    notes: list[str],
) -> Sample:
    sample = rows.without_inapplicable_rows(model, written, sample, notes)
    names = [n for n in (*analysed, *model.auxiliary) if not isinstance(n, Indicator)]
    gaps = [e.gap for e in written if e.gap and not e.formula.at_random]
    watched = {gap.variable for gap in gaps}
    telling = {
        *shifted,
        *watched,
        *(n for n in names if set(model.gaps_of(n)) & set(gaps)),
    }
    names += [name for name in watched if name not in names]
    sample = rows.without_empty_rows(model, sample, names, telling, notes)
    for name in sample.columns:
        if bound_names(name)[0] in sample.columns:
            check_bounds(sample, name, model.bounds)
            if name in model.bounds:
                sample = without_ranges(sample, name, model.bounds[name], notes)
    check_waves(model, sample)
    used = {model.wave_of(name) for name in names}
    if idle := [repr(wave) for k, wave in enumerate(model.waves) if k not in used]:
        notes.append(
            f"Waves in no equation, which say only who is at risk: {', '.join(idle)}. "
            "To use their values, add them as auxiliaries."
        )
    return sample


def _with_stand_ins(sample: Sample) -> Sample:
    return sample.having(with_stand_ins(sample, name) for name in sample.columns)


def _with_applicability(
    auxiliary: Sequence[str], inapplicable: Mapping[str, Mask]
) -> tuple[list[str], list[Column]]:
    """Whether an auxiliary applies is one too: to leave that out would bias the fit."""
    partial = [name for name in auxiliary if name in inapplicable]
    marks: dict[bytes, Column] = {}
    for name in partial:
        mark = Column(f"{name} applies", 1.0 * ~inapplicable[name])
        marks.setdefault(mark.values.tobytes(), mark)
    whole = [name for name in auxiliary if name not in partial]
    return [*whole, *(mark.name for mark in marks.values()), *partial], list(
        marks.values()
    )


def _shifted(equation: Equation, shifts: Mapping[str, Sequence[Term]]) -> Equation:
    names = [equation.variable, *parts_of(equation.variable)]
    held = tuple(term for name in names for term in shifts.get(name, ()))
    if not held:
        return equation
    parts = tuple(replace(formula, held=held) for formula in equation.parts)
    return replace(equation, formula=replace(equation.formula, held=held), parts=parts)


def _in_force(equations: Sequence[Equation], mechanisms: Mechanisms) -> list[Equation]:
    """The analysis, the other variables' equations, and the missingness ones."""
    others = [equation for equation in equations if not equation.gap]
    first = equations[0].formula
    if not first.gap:
        return others + mechanisms.equations
    if not any(first in e.formulas for e in mechanisms.equations):
        raise ModelError(
            f"The analysis, {first.left}, cannot be fitted: no row has that gap, or it "
            "cannot be told from a cause that is mar(). Check the data and the reasons."
        )
    ordered = sorted(mechanisms.equations, key=lambda e: first not in e.formulas)
    return ordered[:1] + others + ordered[1:]


def _unused_levels(sample: Sample) -> list[str]:
    notes = []
    for column in (c for c in sample.columns.values() if c.levels is not None):
        codes = set(range(len(column.levels or ())))
        if unused := sorted(codes - set(column.distinct.tolist())):
            labels = ", ".join(repr(column.label(code)) for code in unused[:10])
            notes.append(
                f"Levels of {column.name!r} that no row has get no term: {labels}."
            )
    return notes


def _other_orders(bound: BoundModel) -> list[str]:
    notes = []
    for e in bound.equations:
        listed, found = (getattr(f, "labels", ()) for f in (e.source.family, e.family))
        if [x for x in listed if x in found] != [x for x in found if x in listed]:
            notes.append(
                f"The levels of {e.variable!r} are in the column's order, "
                f"{', '.join(found)}, and not that of its family's levels=, which "
                "serve simulation. To change the order, make the column a categorical."
            )
    return notes


def _useful_auxiliaries(
    model: Model, sample: Sample, analysed: Sequence[str], notes: list[str]
) -> list[str]:
    kept: list[str] = []
    for name in model.auxiliary:
        column = sample.columns[name]
        reason = (
            "is in the model already"
            if name in analysed
            else checks.no_variation(column)
        )
        if reason is None and column.levels is None:
            numbers = [
                n
                for n in (*analysed, *kept, name)
                if not (sample.columns[n].levels or parts_of(n))
            ]
            matrix = np.array([sample.columns[n].values for n in numbers])
            for members in dependent_sets(matrix):
                if len(members) > 1 and members[-1] == len(numbers) - 1:
                    others = ", ".join(repr(numbers[k]) for k in members[:-1])
                    reason = f"is collinear with {others}"
        if reason is None:
            checks.check_columns(sample, [name])
            kept.append(name)
        else:
            notes.append(f"The auxiliary {name!r} was left out: it {reason}.")
    return kept
