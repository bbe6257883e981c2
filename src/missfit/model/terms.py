"""From terms to features: the columns of a design, as functions of the variables.

A feature is evaluated afresh on every completion of a row, which is what makes an
interaction or a spline of an incomplete variable exact.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from missfit.data.table import Column, level_label
from missfit.errors import DataError, LimitError, ModelError
from missfit.model.expression import FUNCTIONS, Expression, suggestion
from missfit.model.formula import Formula, Term, masked_in, term_key, term_name
from missfit.model.transforms import TRANSFORMS, Learnt
from missfit.numerics.arrays import Array

MAX_LEVELS = 500
MAX_CELLS = 100
MAX_PARAMETERS = 3_000
_MAX_REPEATED = 5_000_000

Values = Mapping[str, Array]


class Factor:
    """One factor of a term, with its levels or knots fixed from the data."""

    def __init__(
        self,
        written: Expression,
        columns: Mapping[str, Column],
        counts: Array | None,
        unfilled: Values | None = None,
    ) -> None:
        self.name = written.text
        self.expression, reference = unwrap_category(written)
        self._columns = {name: columns[name] for name in written.names}
        self._learnt: list[Learnt] = []
        self.codes: Array | None = None
        self.labels: list[str] = []
        self.reference = 0

        source = columns[self.expression.column] if self.expression.column else None
        is_category = self.expression is not written or bool(source and source.levels)
        if source is None:
            values = {name: column.values for name, column in self._columns.items()}
            if unfilled:
                self.evaluate({**values, **unfilled}, counts)
            found = self.evaluate(values, counts)
            if found.ndim == 2:
                self.labels = [str(k + 1) for k in range(len(found))]
            source = Column(self.name, found)
        # Only the levels are needed from here on.
        self._columns = {
            n: c.with_values(np.empty(0)) for n, c in self._columns.items()
        }
        if is_category:
            check_level_count(source)
            self.codes = source.distinct
            self.labels = [source.label(code) for code in self.codes]
            if reference is not None:
                self.reference = self._find(level_label(reference))

    @property
    def learns(self) -> bool:
        """Whether its values depend on the rows that it was bound to."""
        return bool(self._learnt)

    @property
    def knots(self) -> list[float]:
        return [knot for learnt in self._learnt for knot in learnt.knots]

    def evaluate(self, values: Values, counts: Array | None = None) -> Array:
        """Shape (N,), or (columns, N) for a spline. A category gives its code."""
        if self.expression.column:
            return values[self.expression.column]
        inputs = {name: c.decode(values[name]) for name, c in self._columns.items()}
        turn = itertools.count()
        functions: dict[str, Callable[..., Any]] = {
            name: partial(self._transform, learn, turn, counts)
            for name, learn in TRANSFORMS.items()
        }
        functions |= FUNCTIONS | {"offset": FUNCTIONS["I"]}
        found = np.asarray(self.expression.evaluate(inputs, functions))
        if found.dtype.kind != "f":
            raise ModelError(
                f"{self.name!r} gives text, not numbers. Compare it with ==."
            )
        return found

    def _transform(
        self,
        learn: Callable[..., Learnt],
        turn: Iterator[int],
        counts: Array | None,
        x: Array,
        /,
        *arguments: Any,
        **named: Any,
    ) -> Array:
        position, usable = next(turn), np.isfinite(x)
        if position == len(self._learnt):
            sample = x[usable]
            if counts is not None:
                shrink = max(1, counts.sum() / _MAX_REPEATED)
                sample = np.repeat(sample, np.ceil(counts[usable] / shrink).astype(int))
            self._learnt.append(learn(sample, *arguments, **named))
        found = self._learnt[position].apply(np.where(usable, x, 0.0))
        return np.where(usable, found, np.nan)

    def _find(self, label: str) -> int:
        if label not in self.labels:
            raise ModelError(
                f"{label!r} is not an observed level in {self.name}."
                + suggestion(label, self.labels)
            )
        return self.labels.index(label)


def unwrap_category(written: Expression) -> tuple[Expression, Any]:
    """What is inside C(), and its reference level; other factors come back as is."""
    function, arguments, named = written.call() or ("", [], {})
    if function != "C":
        return written, None
    if len(arguments) != 1 or set(named) - {"ref"}:
        raise ModelError(f"Write {written.text!r} as C(x) or C(x, ref='level').")
    reference = named["ref"].evaluate({}) if named else None
    if not isinstance(reference, str | float | None):
        raise ModelError(f"The ref in {written.text!r} must be one level.")
    return arguments[0], reference


def check_level_count(column: Column) -> None:
    levels, rows = len(column.distinct), len(column.observed)
    if levels > 20 and levels > rows / 2:
        raise DataError(
            f"{column.name!r} has {levels} different values in {rows} rows, so it "
            "looks like an identifier, a date or free text, not a category. Leave it "
            "out, convert it to numbers, or group its values."
        )
    if levels > MAX_LEVELS:
        raise LimitError(
            f"{column.name!r} has {levels} levels, and the limit is {MAX_LEVELS}. "
            "Merge levels, or use it as cluster=."
        )


@dataclass(frozen=True)
class Feature:
    """A product of factors' columns; the empty product is the intercept."""

    parts: frozenset[tuple[Factor, int | None]]
    cell: Feature | None = None  # the indicator among its parts, if it is one cell's

    @cached_property
    def variables(self) -> frozenset[str]:
        """Those whose values matter even where they are missing."""
        names = (n for factor, _ in self.parts for n in factor.expression.names)
        return frozenset(names) - self.masked

    @cached_property
    def masked(self) -> set[str]:
        return masked_in(factor.expression for factor, _ in self.parts)

    @cached_property
    def plain(self) -> str | None:
        """The variable's name, if the feature is that number and nothing more."""
        if len(self.parts) != 1:
            return None
        ((factor, column),) = self.parts
        return factor.expression.column if column is None else None

    @cached_property
    def curved(self) -> frozenset[str]:
        """The variables in which the feature is not linear, the others held fixed."""
        curved: set[str] = set()
        met: set[str] = set()
        for factor, column in self.parts:
            names = set(factor.expression.names)
            linear = column is None and factor.expression.is_linear
            curved |= names & met if linear else names
            met |= names
        return frozenset(curved) - self.masked

    def evaluate(self, values: Values, done: dict[Factor, Array]) -> Array | float:
        """`done` keeps each factor's values for the other features that use it."""
        product: Array | float = 1.0
        for factor, column in sorted(self.parts, key=lambda part: part[0].name):
            if factor not in done:
                done[factor] = factor.evaluate(values)
            found = done[factor]
            if factor.codes is not None:
                found = (found == factor.codes[column]) + 0 * found  # NaN stays NaN
            elif column is not None:
                found = found[column]
            product = found if len(self.parts) == 1 else product * found
        if self.masked:
            for factor, _ in self.parts:
                if masked_in([factor.expression]):
                    product = np.where(done[factor] == 0, 0.0, product)
        return product


INTERCEPT = Feature(frozenset())


@dataclass(frozen=True)
class Coefficient:
    name: str
    term: str
    feature: Feature
    known: float | None = None  # an offset's is 1


class Factors:
    """Binds each factor once, so that all equations share its levels and knots."""

    def __init__(
        self,
        columns: Mapping[str, Column],
        counts: Array | None,
        unfilled: Values | None = None,
    ) -> None:
        """Knots and centres are learnt from `unfilled`, where it has the column."""
        self._columns, self._counts, self._unfilled = columns, counts, unfilled
        self.bound: dict[tuple[str, bool], Factor] = {}

    def factor(self, written: Expression) -> Factor:
        key = written.column or written.text, written.column is None
        if key not in self.bound:
            self.bound[key] = Factor(
                written, self._columns, self._counts, self._unfilled
            )
        return self.bound[key]

    def cells(self, categories: Term) -> dict[str, Feature]:
        """Each cell's label and indicator; the last category varies fastest."""
        factors = [self.factor(written) for written in categories]
        count = math.prod(len(factor.labels) for factor in factors)
        if count > MAX_CELLS:
            raise LimitError(
                f"cells= gives {count:,} cells, and the limit is {MAX_CELLS}. Merge "
                "levels, or write the category as a term."
            )
        levels = itertools.product(
            *([(f, k) for k in range(len(f.labels))] for f in factors)
        )
        found = {
            ",".join(f.labels[k] for f, k in own): Feature(frozenset(own))
            for own in levels
            if own
        }
        if factors and len(found) < count:
            raise DataError(
                "Commas in the levels of "
                f"{', '.join(repr(f.expression.text) for f in factors)} give two cells "
                "one name. Rename those levels."
            )
        return found

    def coefficients(
        self, formula: Formula, has_cuts: bool = False
    ) -> list[Coefficient]:
        """The formula's columns, coded and named as formulaic does.

        The intercept comes first, held at 0 if the formula has none. Cut points take
        its place, and that of the first cell's.
        """
        known = None if formula.intercept else 0.0
        found = (
            []
            if has_cuts
            else [Coefficient("Intercept", "Intercept", INTERCEPT, known)]
        )
        cells = self.cells(formula.cells)
        by_cell = formula.intercept and term_key(()) not in formula.common
        if cells and by_cell:
            found = [replace(c, known=0.0) for c in found]
        for k, (label, cell) in enumerate(cells.items()):
            known = None if by_cell and (k or not has_cuts) else 0.0
            found.append(Coefficient(f"Intercept@{label}", "Intercept", cell, known))
        spanned = {frozenset[Factor]()} if formula.intercept or has_cuts else set()
        for term in formula.terms:
            factors = [self.factor(written) for written in term]
            for coding in _codings(factors, spanned):
                own = _columns(term, factors, coding)
                if cells and term_key(term) not in formula.common:
                    own = [_within(c, *cell) for cell in cells.items() for c in own]
                found += own
        for written in formula.offsets:
            feature = Feature(frozenset([(self.factor(written), None)]))
            found.append(Coefficient(written.text, written.text, feature, 1.0))
        for term in formula.held:
            feature = Feature(frozenset((self.factor(f), None) for f in term))
            found.append(Coefficient(held_name(term), term_name(term), feature, 0.0))
        return found


def _within(coefficient: Coefficient, label: str, cell: Feature) -> Coefficient:
    feature = Feature(coefficient.feature.parts | cell.parts, cell)
    return replace(coefficient, name=f"{coefficient.name}@{label}", feature=feature)


def held_name(term: Term) -> str:
    return f"held({term_name(term)})"


def _codings(
    factors: Sequence[Factor], spanned: set[frozenset[Factor]]
) -> list[dict[Factor, bool]]:
    """What a term adds to those before it, as sets of categorical factors.

    Each is marked True for all its levels, or False for contrasts with the reference.
    """
    numbers = frozenset(f for f in factors if f.codes is None)
    categories = [f for f in factors if f.codes is not None]
    codings: list[dict[Factor, bool]] = []
    for size in range(len(categories) + 1):
        for subset in itertools.combinations(categories, size):
            if numbers.union(subset) in spanned:
                continue
            spanned.add(numbers.union(subset))
            coding = dict.fromkeys(subset, False)
            while smaller := [
                other
                for other in codings
                if len(other) == len(coding) - 1 and other.items() <= coding.items()
            ]:
                codings.remove(smaller[0])
                coding = dict.fromkeys(coding, True) | smaller[0]
            codings.append(coding)
    return codings


def _columns(
    term: Term, factors: Sequence[Factor], coding: Mapping[Factor, bool]
) -> list[Coefficient]:
    choices: list[list[tuple[str, Factor, int | None]]] = []
    for f in factors:
        if f.codes is None and not f.labels:
            choices.append([(f.name, f, None)])
        elif f.codes is None or coding.get(f):
            choices.append([(f"{f.name}[{x}]", f, k) for k, x in enumerate(f.labels)])
        elif f in coding:
            levels = [(k, x) for k, x in enumerate(f.labels) if k != f.reference]
            choices.append([(f"{f.name}[T.{x}]", f, k) for k, x in levels])
    count = np.prod([float(len(choice)) for choice in choices])
    if count > MAX_PARAMETERS:
        raise LimitError(
            f"{term_name(term)!r} has {count:,.0f} coefficients, and a model may have "
            f"{MAX_PARAMETERS:,}. Merge levels, or drop the interaction."
        )
    # The first factor varies fastest.
    products = (parts[::-1] for parts in itertools.product(*choices[::-1]))
    return [
        Coefficient(
            ":".join(name for name, _, _ in parts),
            term_name(term),
            Feature(frozenset((factor, k) for _, factor, k in parts)),
        )
        for parts in products
    ]


def evaluate(features: Sequence[Feature], values: Values, size: int) -> Array:
    """The features' values in natural units, shape (len(features), size)."""
    matrix = np.empty((len(features), size))
    done: dict[Factor, Array] = {}
    for k, feature in enumerate(features):
        matrix[k] = feature.evaluate(values, done)
    return matrix
