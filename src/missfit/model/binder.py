"""From equations and columns to arrays: levels, scaling and checks, once."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from missfit.errors import LimitError
from missfit.families import Family
from missfit.model import checks, identification
from missfit.model.bound import (
    BoundEquation,
    BoundModel,
    Slot,
    slots_of,
)
from missfit.model.coarse import bound_names, with_stand_ins
from missfit.model.correlations import Correlations, correlated_among, redundant_pairs
from missfit.model.derived import parts_of
from missfit.model.equation import Equation
from missfit.model.expression import column_expression, squeezed
from missfit.model.features import Cells, FeatureSet
from missfit.model.latent import with_precision_limited
from missfit.model.layout import lay_out
from missfit.model.sample import Sample
from missfit.model.shares import check_shares_untied, with_shares_fixed
from missfit.model.skew import with_chosen_skew
from missfit.model.spec import Model, causal_order
from missfit.model.structure import cell_factors
from missfit.model.terms import (
    INTERCEPT,
    MAX_PARAMETERS,
    Coefficient,
    Factors,
    Feature,
    evaluate,
)
from missfit.numerics.arrays import Index, Mask
from missfit.numerics.rank import dependent_sets

_FEW_ROWS = 5_000


class Binder:
    """`declared` families have their levels and shapes, and learn none from rows."""

    def __init__(
        self,
        model: Model,
        fixed: Mapping[str, float],
        equations: Sequence[Equation],
        exact: Sample,
        notes: list[str],
        declared: bool = False,
    ) -> None:
        self._model, self._fixed, self._equations = model, fixed, equations
        members = correlated_among(equations, notes) if model.correlated else []
        named = [name for group in (fixed, *model.equal) for name in group]
        self._redundant = redundant_pairs(equations, members, named)
        notes += [
            f"{name} is held at 0: one predicts the other and has no instrument, so it "
            "would only repeat that slope. To assume another value, use fixed=."
            for name in self._redundant.values()
        ]
        linked = set(itertools.combinations(members, 2)) - set(self._redundant)
        self._members = sorted({k for pair in linked for k in pair})
        sample = exact.having(
            with_stand_ins(exact, e.variable, e.family) for e in equations
        )
        self._sample, self._notes = sample, notes
        self._position = {name: k for k, name in enumerate(sample.columns)}
        self._values = np.array([column.values for column in exact.columns.values()])
        # On the model's own copy, which the caller cannot change later.
        self._columns = [
            column.with_values(row) if column is exact.columns[column.name] else column
            for column, row in zip(sample.columns.values(), self._values, strict=True)
        ]
        self._factors = Factors(sample.columns, sample.counts, sample.unfilled())
        self._constrained = {
            squeezed(name) for group in (fixed, *model.equal) for name in group
        }

        predictors = {name for e in equations for name in e.predictors}
        self._families = [
            e.family
            if declared and e.family
            else checks.bind_family(
                e, sample, exact.columns[e.variable], e.variable in predictors
            )
            for e in equations
        ]
        categories = cell_factors(model)
        self._marks = self._factors.cells(categories)
        identification.check_cells_have_rows(self._marks, sample)
        pairs = list(zip(equations, self._families, strict=True))
        self._slots = [slots_of(e, family, self._factors) for e, family in pairs]
        factors = list(self._factors.bound.values())
        for factor in factors:
            checks.check_factor(factor, sample)
        for (e, family), slots in zip(pairs, self._slots, strict=True):
            checks.check_completions(sample.columns[e.variable], family, factors)
            if e.origin == "cell":
                continue
            free = [
                c for slot in slots[: len(e.hazards) or 1] for c in self._free(slot)
            ]
            checks.check_information(e, free, len(free), sample)
        self._check_size()

        items = [INTERCEPT, *self._marks.values()]
        items += [c.feature for own in self._slots for s in own for c in s.coefficients]
        items += [self._plain(e) for e, f in pairs if f.standardised]
        self._index = {feature: k for k, feature in enumerate(dict.fromkeys(items))}
        self._named = {column.name: column.values for column in self._columns}
        self._features, self._observed = FeatureSet.learnt(
            list(self._index), self._named, len(sample.rows)
        )
        self._cells = None
        if model.cells:
            self._cells = Cells(
                [self._position[name] for name in model.cells],
                list(self._marks),
                np.array([self._index[mark] for mark in self._marks.values()]),
            )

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
            if self._sample.latent:
                items, latent = self._features.items, self._sample.latent.keys()
                unseen = np.array([not latent.isdisjoint(f.variables) for f in items])
                equation = with_precision_limited(
                    equation, self._observed, self._values, unseen
                )
            equations.append(equation)
        centres = {e.response: e.centre for e in equations if e.family.standardised}
        fillers = [
            centres.get(k) if k in centres else np.fmax.reduce(c.values)
            for k, c in enumerate(self._columns)
        ]
        correlations = None
        if self._members:
            correlations = Correlations.of(
                self._equations,
                self._members,
                self._model.per_cell,
                list(self._marks),
                equations[-1].span.stop,
            )
        fixed = dict(with_shares_fixed(self._fixed, equations, self._cells))
        for name in correlations.names if correlations else ():
            if name.startswith(tuple(self._redundant.values())):
                fixed[name] = 0.0
        equal = self._model.equal
        check_shares_untied(equal if self._cells else ())
        return BoundModel(
            equations,
            causal_order(self._equations, self._model),
            self._columns,
            list(self._factors.bound.values()),
            self._features,
            lay_out(equations, correlations, self._features, fixed, equal),
            np.array(fillers),
            self._values,
            self._observed,
            self._sample.weights,
            self._sample.rows,
            self._sample.counts,
            self._notes,
            cells=self._cells,
            correlations=correlations,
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
            if c.known is None and squeezed(name) not in self._constrained
        ]

    def _features_of(self, coefficients: Sequence[Coefficient]) -> Index:
        return np.array([self._index[c.feature] for c in coefficients], dtype=np.intp)

    def _estimable(self, equation: Equation, slots: list[Slot]) -> list[Slot]:
        """Refuse dependent terms, but drop those an automatic equation can spare."""
        seen = self._sample.columns[equation.variable].seen
        spared: set[Coefficient] = set()
        for slot in slots[: len(equation.formulas)]:
            free = self._free(slot)
            terms = [c for c in free if c.feature != INTERCEPT]
            constant = len(terms) < len(free) or all(
                c.feature != INTERCEPT for c in slot.coefficients
            )
            if "cut" in equation.per_cell:
                terms = [*slot.coefficients[1 : len(self._marks)], *terms]
            own = self._features_of(terms)
            if self._plainly_independent(own, seen, constant):
                continue
            matrix, anchors = self._observed[own], self._features.anchors[own]
            # Centring is harmless only where a constant is there to take it up.
            uncentred = ~np.where(anchors > 0, np.isin(anchors, own), constant)
            if uncentred.any():
                items = [c.feature for c in itertools.compress(terms, uncentred)]
                matrix[uncentred] = evaluate(items, self._named, len(seen))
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

    def _plainly_independent(self, own: Index, seen: Mask, constant: bool) -> bool:
        """Whether a few of many rows already show it."""
        rows = np.flatnonzero(seen)
        if not constant or len(rows) <= 2 * _FEW_ROWS:
            return False
        some = self._observed[np.ix_(own, rows[:: len(rows) // _FEW_ROWS])]
        return (
            bool(np.isfinite(some.sum())) and next(dependent_sets(some), None) is None
        )

    def _placed(
        self, source: Equation, family: Family, slots: list[Slot], start: int
    ) -> BoundEquation:
        places, cells = [], self._cells if "cut" in source.per_cell else None
        for slot in slots:
            places.append(slice(start, start + len(slot.coefficients)))
            start = places[-1].stop
        equation = BoundEquation(
            source,
            family,
            slots,
            [self._features_of(slot.coefficients) for slot in slots],
            places,
            slice(start, start + family.n_cuts * (len(cells.labels) if cells else 1)),
            self._position[source.variable],
            self._position[source.known] if source.known else None,
            np.array(
                [self._position[name] for name in source.predictors], dtype=np.intp
            ),
            parts=[self._position[name] for name in parts_of(source.variable)],
            cells=cells,
        )
        if bound_names(source.variable)[0] in self._position:
            bounds = [self._position[name] for name in bound_names(source.variable)]
            equation = replace(equation, bounds=bounds)
        if not family.standardised:
            return equation
        own = self._index[self._plain(source)]
        centre, scale = self._features.centre[own], self._features.scale[own]
        return replace(equation, response_feature=own, centre=centre, scale=scale)
