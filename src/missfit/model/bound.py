"""A model bound to its data: arrays, and functions from values to designs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from missfit.data.table import Column
from missfit.errors import ModelError
from missfit.families import Family, Normal
from missfit.families.censored import Censored
from missfit.families.designs import Constant, Dense, Design
from missfit.families.regression import Regression
from missfit.model.causes import Verdict
from missfit.model.correlations import Correlations
from missfit.model.derived import Indicator
from missfit.model.equation import Equation
from missfit.model.features import Cells, FeatureSet
from missfit.model.formula import Formula
from missfit.model.parameters import VANISHED, Parameters
from missfit.model.sample import count_cases
from missfit.model.terms import (
    INTERCEPT,
    Coefficient,
    Factor,
    Factors,
)
from missfit.numerics.arrays import Array, Index, Mask

ALL = slice(None)


@dataclass(frozen=True)
class Slot:
    """One linear predictor of an equation."""

    label: str  # y, g[level], phi(y) or sigma(y)
    coefficients: Sequence[Coefficient]
    power: float = 0.0  # not 0 for a positive parameter, one in all or one per cell
    limit: float = np.inf

    @property
    def names(self) -> list[str]:
        if self.power:
            cells = (c.name.removeprefix("Intercept") for c in self.coefficients)
            return [self.label + cell for cell in cells]
        return [f"{self.label}~{c.name}" for c in self.coefficients]


def slots_of(equation: Equation, family: Family, factors: Factors) -> list[Slot]:
    """The family's means, then its shapes."""
    name = equation.variable
    if equation.hazards:
        return [Slot(f.variable, factors.coefficients(f)) for f in equation.hazards]
    if equation.parts:
        slots = [Slot(f.variable, factors.coefficients(f)) for f in equation.parts]
    else:
        formula = equation.formula
        if "cut" in equation.per_cell:
            formula = replace(formula, intercept=False)
        mean = factors.coefficients(formula, family.n_cuts > 0)
        slots = [Slot(name + label, mean) for label in family.mean_labels]
    first = len(slots)
    intercept = [Coefficient("Intercept", "Intercept", INTERCEPT)]
    for shape in family.shapes:
        limit = VANISHED if equation.origin == "latent" else shape.limit
        slots.append(Slot(f"{shape.name}({name})", intercept, shape.power, limit))
    if equation.precision is not None:
        if not family.shapes:
            raise ModelError(
                f"The {family.name} family has no precision, so phi({name}) cannot "
                "have an equation. Remove it, or choose a family such as normal or "
                "negbin."
            )
        own = factors.coefficients(equation.precision)
        by_cell = {"sigma", "phi"} & set(equation.per_cell)
        slots[first] = (
            replace(slots[first], coefficients=own)
            if by_cell
            else Slot(f"phi({name})", own)
        )
    return slots


def cut_names(variable: str, family: Family, cells: Iterable[str] = ()) -> list[str]:
    """Cell by cell, if they differ by `cells`."""
    suffixes = [f"@{label}" for label in cells] or [""]
    return [
        f"cut({variable},{k + 1}){s}" for s in suffixes for k in range(family.n_cuts)
    ]


@dataclass(frozen=True)
class BoundEquation:
    source: Equation
    family: Family
    slots: Sequence[Slot]
    features: Sequence[Index]  # of each slot
    places: Sequence[slice]  # of each slot in theta
    cuts: slice
    response: int  # positions among the variables
    known: int | None
    parents: Index
    response_feature: int | None = None  # for a family that is standardised
    centre: float = 0.0
    scale: float = 1.0
    bounds: Sequence[int] = ()  # the positions of its lower and upper bounds, if any
    parts: Sequence[int] = ()  # their positions, if the response is a whole of parts
    cells: Cells | None = None  # if each has its own cut points

    @property
    def variable(self) -> str:
        return self.source.variable

    @property
    def formulas(self) -> list[Formula]:
        return self.source.formulas

    @property
    def shown(self) -> int | list[int]:
        """Picks from the variables' values the response as the family takes it."""
        return list(self.parts) or self.response

    @property
    def outcomes(self) -> list[int]:
        """The columns that it models."""
        return list(self.parts) or [self.response]

    @property
    def cut_names(self) -> list[str]:
        return cut_names(
            self.variable, self.family, self.cells.labels if self.cells else ()
        )

    @property
    def cut_positions(self) -> Index:
        """In theta, shape (cells or 1, cut points)."""
        sets = len(self.cells.labels) if self.cells else 1
        return np.arange(self.cuts.start, self.cuts.stop).reshape(sets, -1)

    def cut_index(self, features: Array) -> Index:
        """Picks from all its cut points those of each column, or of every one."""
        own = np.arange(self.family.n_cuts)
        return own[:, None] + len(own) * self.cells.of(features) if self.cells else own

    @property
    def span(self) -> slice:
        return slice(self.places[0].start, self.cuts.stop)

    @property
    def means(self) -> range:
        """The slots that take the formulas' terms."""
        return range(len(self.family.mean_labels))

    @cached_property
    def mean_features(self) -> list[int]:
        return list(
            dict.fromkeys(k for j in self.means for k in self.features[j].tolist())
        )

    @property
    def is_plain_normal(self) -> bool:
        """Whether the response is normal, with one variance for all rows."""
        constant = self.known is None and self.source.precision is None
        return isinstance(self.family, Normal) and constant

    def designs(self, features: Array, where: Index | slice = ALL) -> list[Design]:
        """From the columns `where` of all the model's features."""

        def rows(own: Index) -> Array:
            in_order = len(own) and (np.diff(own) == 1).all()  # then it needs no copy
            matrix = features[own[0] : own[-1] + 1] if in_order else features[own]
            return matrix if isinstance(where, slice) else matrix.take(where, 1)

        designs: list[Design] = []
        for j, (slot, own) in enumerate(zip(self.slots, self.features, strict=True)):
            if j and j in self.means and np.array_equal(own, self.features[0]):
                designs.append(designs[0])
            elif slot.power and len(own) == 1:
                designs.append(Constant(designs[0].parts()[0][0].shape[1]))
            else:
                designs.append(Dense(rows(own)))
        return designs

    def regression(
        self,
        features: Array,
        y: Array,
        known: Array | None,
        where: Index | slice = ALL,
        bounds: Array | None = None,
    ) -> Regression:
        """A case that has `bounds` (2, N) contributes their probability."""
        y = (y - self.centre) / self.scale
        if bounds is not None:
            family = Censored(self.family)
            response = family.within(y, known, (bounds - self.centre) / self.scale)
            return Regression(
                family, response, self.designs(features, where), self.places
            )
        response = self.family.prepare(y, known)
        cuts = self.family.cut_designs(response)
        if self.cells:
            cuts = [self.cells.spread(cut, features, where) for cut in cuts]
        places = [*self.places, *[self.cuts] * len(cuts)]
        return Regression(
            self.family, response, self.designs(features, where) + cuts, places
        )

    def null_start(self, y: Array, known: Array | None) -> Array:
        """The equation's parameters when nothing predicts its response."""
        start = self.family.start((y - self.centre) / self.scale, known)
        theta = np.zeros(self.span.stop - self.span.start)
        if self.family.n_cuts:
            theta[self.cut_positions - self.span.start] = start
        else:
            theta[[place.start - self.span.start for place in self.places]] = start
        return theta


@dataclass(frozen=True)
class BoundModel:
    equations: Sequence[BoundEquation]  # the analysis first
    order: Sequence[int]  # each equation after those of its predictors
    columns: Sequence[Column]  # with stand-ins for censored values
    factors: Sequence[Factor]
    features: FeatureSet
    parameters: Parameters
    # A value to stand in a gap that has no effect. A normal variable's is its centre.
    fillers: Array
    values: Array  # (variables, rows), NaN in the gaps
    observed_features: Array  # (features, rows), standardised, NaN in the gaps
    weights: Array
    rows: Index  # positions in the table
    counts: Array | None  # the weights, if they are frequencies
    notes: Sequence[str]
    verdicts: Sequence[Verdict] = ()
    # By variable: the rows in which it has no value, hidden or not.
    inapplicable: Mapping[int, Mask] = field(default_factory=dict)
    suspicions: Sequence[str] = ()  # of undeclared codes
    cells: Cells | None = None
    correlations: Correlations | None = None

    @cached_property
    def position(self) -> dict[str, int]:
        return {column.name: k for k, column in enumerate(self.columns)}

    @cached_property
    def equation_of(self) -> dict[int, BoundEquation]:
        return {equation.response: equation for equation in self.equations}

    @cached_property
    def modelled_by(self) -> dict[int, BoundEquation]:
        """As `equation_of`, and for the parts of a whole."""
        return self.equation_of | {k: e for e in self.equations for k in e.parts}

    @cached_property
    def latent(self) -> list[int]:
        return [e.response for e in self.equations if e.source.origin == "latent"]

    @property
    def latent_names(self) -> list[str]:
        return [self.columns[k].name for k in self.latent]

    @cached_property
    def correlated(self) -> list[BoundEquation]:
        """The equations whose errors are jointly normal."""
        members = self.correlations.members if self.correlations else ()
        return [self.equations[k] for k in members]

    def coefficients_on(
        self, equation: BoundEquation, variables: Iterable[int]
    ) -> list[int]:
        """The positions of those whose terms involve any of the variables."""
        names = {self.columns[k].name for k in variables}
        return [
            k
            for slot, place in zip(equation.slots, equation.places, strict=True)
            for k, c in enumerate(slot.coefficients, place.start)
            if names & c.feature.variables
        ]

    def hidden_from(
        self, hazard: BoundEquation, among: Iterable[int] | None = None
    ) -> list[int]:
        """Its predictors, or those `among`, that some row at risk lacks.

        A missing cell is not one.
        """
        at_risk = self.columns[hazard.response].seen
        cells = self.cells.variables if self.cells else ()
        return [
            k
            for k in (hazard.parents.tolist() if among is None else among)
            if k not in cells and (np.isnan(self.values[k]) & at_risk).any()
        ]

    @cached_property
    def hidden_slopes(self) -> Index:
        """The free coefficients by which gaps depend on values that may be missing."""
        hazards = (e for e in self.equations if e.source.gap)
        found = [
            k for e in hazards for k in self.coefficients_on(e, self.hidden_from(e))
        ]
        return np.array([k for k in found if not self.parameters.held[k]], np.intp)

    @cached_property
    def given_features(self) -> list[int]:
        """Those of the complete predictors that the model conditions on."""
        drawn = {self.columns[k].name for k in self.modelled_by}
        drawn |= {c.name for c in self.columns if isinstance(c.name, Indicator)}
        items = enumerate(self.features.items)
        return [k for k, item in items if drawn.isdisjoint(item.variables)]

    @cached_property
    def bound_columns(self) -> set[int]:
        """The positions of the columns that hold another variable's bounds."""
        return {k for e in self.equations for k in e.bounds}

    def applies(self, variable: int) -> Mask:
        """The rows in which the variable has a value, seen or hidden."""
        return ~self.inapplicable.get(variable, np.zeros(len(self.rows), dtype=bool))

    def bounded(self, values: Array) -> Mask:
        """Which of `values` (variables, N) are gaps that have a bound."""
        bounded = np.zeros(values.shape, dtype=bool)
        for e in (e for e in self.equations if e.bounds):
            has_bound = ~np.isnan(values[list(e.bounds)]).all(axis=0)
            bounded[e.response] = has_bound & np.isnan(values[e.response])
        return bounded

    def blanked(self, values: Array, variables: Iterable[int]) -> Array:
        """A copy with nothing known of these variables, not even bounds."""
        values = values.copy()
        predictors = {k for e in self.equations if not e.source.gap for k in e.parents}
        for k in variables:
            e = self.equation_of.get(k)
            beside = [*e.bounds, *(set(e.parts) - predictors)] if e else []
            values[[k, *beside]] = np.nan
        return values

    def count(self, rows: Mask) -> int:
        return count_cases(rows, self.counts)

    def named(self, values: Array) -> dict[str, Array]:
        return dict(zip(self.position, values, strict=True))

    def descendants(self, variable: int) -> list[int]:
        """The variable, and all that it predicts, directly or not."""
        found = [variable]
        for equation in (self.equations[k] for k in self.order):
            if not set(found).isdisjoint(equation.parents.tolist()):
                found += [equation.response, *equation.parts]
        return found

    def ancestors(self, variable: int) -> list[int]:
        """All that the variable is predicted from, directly or not."""
        found = {variable}
        for equation in (self.equations[k] for k in reversed(self.order)):
            if not found.isdisjoint([equation.response, *equation.parts]):
                found.update(equation.parents.tolist())
                if equation.known is not None and equation.response != variable:
                    found.add(equation.known)
        return sorted(found - {variable})
