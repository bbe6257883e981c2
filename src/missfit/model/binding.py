"""Binds a model to a sample: rows, equations, levels, scaling and checks, once."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from missfit.data.table import Column
from missfit.errors import DataError, LimitError
from missfit.families import Family
from missfit.model import checks
from missfit.model.bound import (
    BoundEquation,
    BoundModel,
    FeatureSet,
    Slot,
    lay_out,
    slots_of,
)
from missfit.model.chain import Chain
from missfit.model.expression import column_expression
from missfit.model.sample import Sample
from missfit.model.skew import with_chosen_skew
from missfit.model.spec import Equation, Model, causal_order
from missfit.model.terms import (
    INTERCEPT,
    MAX_PARAMETERS,
    Coefficient,
    Factors,
    Feature,
    evaluate,
)
from missfit.numerics.arrays import Array, Index
from missfit.numerics.rank import dependent_sets

CASES = ("all", "response", "complete")
_BIAS = {
    "response": "This can be biased where cases='all' is not: it is safe when the gaps "
    "in the response depend only on complete predictors.",
    "complete": "This can be biased where cases='all' is not: it is safe when being "
    "complete does not depend on the response, given the predictors.",
}


def bind(
    model: Model, written: Sequence[Equation], sample: Sample, cases: str
) -> BoundModel:
    notes: list[str] = []
    model.check_family_names(list(sample.columns))
    analysed = list(
        dict.fromkeys(n for e in written for n in (e.variable, *e.predictors))
    )
    sample = _without_empty_rows(sample, [*analysed, *model.auxiliary], notes)
    checks.check_columns(sample, analysed)
    auxiliary = _useful_auxiliaries(model, sample, analysed, notes)
    used = {name: sample.columns[name] for name in (*analysed, *auxiliary)}
    equations = Chain(model, written, used, sample.counts).equations(auxiliary)
    for name in set(model.family) - {e.variable for e in equations}:
        notes.append(f"{name!r} has no equation, so its family was not used.")
    if cases != "all":
        sample = _restricted(sample, equations[0], cases, notes)
        checks.check_columns(sample, used, f" among the rows of cases={cases!r}")
    names = [*used, *(e.known for e in equations if e.known)]
    sample = replace(sample, columns={name: sample.columns[name] for name in names})
    for column in sample.columns.values():
        unused = sorted(set(range(len(column.levels or ()))) - set(_codes(column)))
        if unused:
            labels = ", ".join(repr(column.label(code)) for code in unused[:10])
            notes.append(
                f"Levels of {column.name!r} that no row has get no term: {labels}."
            )
    return _Binder(model, equations, sample, notes).bound()


def _codes(column: Column) -> list[float]:
    return [] if column.levels is None else column.distinct.tolist()


def _without_empty_rows(
    sample: Sample, names: Sequence[str], notes: list[str]
) -> Sample:
    filled = np.logical_or.reduce([sample.columns[name].seen for name in names])
    if not filled.any():
        raise DataError(
            f"No row has a value of {', '.join(map(repr, names))}. Check the data, and "
            "any subset or weights."
        )
    if not filled.all():
        count = sample.count(~filled)
        notes.append(
            f"Rows set aside as empty in every variable of the model: {count}."
        )
    return sample.take(filled)


def _restricted(
    sample: Sample, analysis: Equation, cases: str, notes: list[str]
) -> Sample:
    names = [analysis.variable, *(analysis.predictors if cases == "complete" else ())]
    keep = np.logical_and.reduce([sample.columns[name].seen for name in names])
    if not keep.any():
        raise DataError(
            f"No row has all of {', '.join(map(repr, names))}, so a complete-case fit "
            "is unavailable. Use cases='all'."
        )
    notes.append(f"cases={cases!r} left out {sample.count(~keep)} rows. {_BIAS[cases]}")
    return sample.take(keep)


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
                n for n in (*analysed, *kept, name) if not sample.columns[n].levels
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


class _Binder:
    def __init__(
        self,
        model: Model,
        equations: Sequence[Equation],
        sample: Sample,
        notes: list[str],
    ) -> None:
        self._model, self._equations = model, equations
        self._sample, self._notes = sample, notes
        self._position = {name: k for k, name in enumerate(sample.columns)}
        self._values = np.array([column.values for column in sample.columns.values()])
        self._factors = Factors(sample.columns, sample.counts)
        self._constrained = {
            name.replace(" ", "")
            for group in (model.fixed, *model.equal)
            for name in group
        }

        predictors = {name for e in equations for name in e.predictors}
        self._families = [
            checks.bind_family(e, sample, e.variable in predictors) for e in equations
        ]
        pairs = list(zip(equations, self._families, strict=True))
        self._slots = [slots_of(e, family, self._factors) for e, family in pairs]
        factors = list(self._factors.bound.values())
        for factor in factors:
            checks.check_factor(factor, sample)
        for (e, family), slots in zip(pairs, self._slots, strict=True):
            checks.check_completions(sample.columns[e.variable], family, factors)
            free = self._free(slots[0])
            checks.check_information(e, free, len(free), sample)
        self._check_size()

        items = [INTERCEPT, *(self._plain(e) for e, f in pairs if f.standardised)]
        items += [c.feature for own in self._slots for s in own for c in s.coefficients]
        self._index = {feature: k for k, feature in enumerate(dict.fromkeys(items))}
        self._features, self._observed = self._standardised(list(self._index))

    def bound(self) -> BoundModel:
        equations: list[BoundEquation] = []
        for source, family, slots in zip(
            self._equations, self._families, self._slots, strict=True
        ):
            start = equations[-1].span.stop if equations else 0
            equation = self._placed(
                source, family, self._estimable(source, slots), start
            )
            if equations:  # an analysis's coefficients must keep a stated meaning
                y = self._values[equation.response]
                equation = with_chosen_skew(
                    equation, self._observed, y, self._sample.counts
                )
            equations.append(equation)
        columns = list(self._sample.columns.values())
        centres = {e.response: e.centre for e in equations if e.family.standardised}
        fillers = [
            centres.get(k) if k in centres else c.observed.max()
            for k, c in enumerate(columns)
        ]
        return BoundModel(
            equations,
            causal_order(self._equations),
            # On the model's own copy, which the caller cannot change later.
            [c.with_values(row) for c, row in zip(columns, self._values, strict=True)],
            list(self._factors.bound.values()),
            self._features,
            lay_out(equations, self._features, self._model.fixed, self._model.equal),
            np.array(fillers),
            self._values,
            self._observed,
            self._sample.weights,
            self._sample.rows,
            self._sample.counts,
            self._notes,
        )

    def _check_size(self) -> None:
        sizes = [sum(len(s.coefficients) for s in slots) for slots in self._slots]
        if sum(sizes) > MAX_PARAMETERS:
            largest = self._equations[int(np.argmax(sizes))].variable
            raise LimitError(
                f"The model has {sum(sizes):,} parameters, {max(sizes):,} of them for "
                f"{largest!r}, and the limit is {MAX_PARAMETERS:,}. Merge levels, drop "
                "variables, or write shorter equations for the incomplete predictors."
            )

    def _plain(self, equation: Equation) -> Feature:
        factor = self._factors.factor(column_expression(equation.variable))
        return Feature(frozenset([(factor, None)]))

    def _free(self, slot: Slot) -> list[Coefficient]:
        return [
            c
            for c, name in zip(slot.coefficients, slot.names, strict=True)
            if c.known is None and name.replace(" ", "") not in self._constrained
        ]

    def _standardised(self, items: list[Feature]) -> tuple[FeatureSet, Array]:
        values = dict(zip(self._position, self._values, strict=True))
        matrix = evaluate(items, values, self._values.shape[1])
        centre, scale = np.zeros(len(items)), np.ones(len(items))
        for k in range(1, len(items)):
            seen = matrix[k][~np.isnan(matrix[k])]
            if len(seen):
                centre[k] = seen.mean()
                seen -= centre[k]
                scale[k] = np.sqrt(seen @ seen / len(seen)) if np.ptp(seen) else 1.0
        matrix -= centre[:, None]
        matrix /= scale[:, None]
        return FeatureSet(items, centre, scale), matrix

    def _features_of(self, coefficients: Sequence[Coefficient]) -> Index:
        return np.array([self._index[c.feature] for c in coefficients], dtype=np.intp)

    def _estimable(self, equation: Equation, slots: list[Slot]) -> list[Slot]:
        """Refuse dependent terms, but drop those an automatic equation can spare."""
        seen = self._sample.columns[equation.variable].seen
        spared: set[Coefficient] = set()
        for slot in slots[:2] if equation.precision else slots[:1]:
            free = self._free(slot)
            terms = [c for c in free if c.feature != INTERCEPT]
            constant = len(terms) < len(free) or all(
                c.feature != INTERCEPT for c in slot.coefficients
            )
            own = self._features_of(terms)
            matrix = self._observed[own]
            if not constant:
                matrix += (self._features.centre[own] / self._features.scale[own])[
                    :, None
                ]
            for members in dependent_sets(matrix.compress(seen, axis=1), constant):
                last = terms[members[-1]]
                everywhere = any(
                    True for _ in dependent_sets(matrix[members], constant)
                )
                harmless = everywhere or len(last.feature.parts) > 1
                if equation.origin == "auxiliary" or (
                    equation.origin == "covariate" and harmless
                ):
                    spared.add(last)
                else:
                    raise checks.dependence_error(
                        equation, [terms[k] for k in members], seen
                    )
        if spared:
            names = ", ".join(sorted(repr(c.name) for c in spared))
            self._notes.append(
                f"The equation for {equation.variable!r} leaves out {names}, which its "
                "other terms determine in the rows that have it."
            )
        return (
            [
                replace(s, coefficients=[c for c in s.coefficients if c not in spared])
                for s in slots
            ]
            if spared
            else slots
        )

    def _placed(
        self, source: Equation, family: Family, slots: list[Slot], start: int
    ) -> BoundEquation:
        places = []
        for slot in slots:
            places.append(slice(start, start + len(slot.coefficients)))
            start = places[-1].stop
        equation = BoundEquation(
            source,
            family,
            slots,
            [self._features_of(slot.coefficients) for slot in slots],
            places,
            slice(start, start + family.n_cuts),
            self._position[source.variable],
            self._position[source.known] if source.known else None,
            np.array(
                [self._position[name] for name in source.predictors], dtype=np.intp
            ),
        )
        if not family.standardised:
            return equation
        own = self._index[self._plain(source)]
        centre, scale = self._features.centre[own], self._features.scale[own]
        return replace(equation, response_feature=own, centre=centre, scale=scale)
