"""What a single imputation is given, and what it gives back."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from missfit.data.patterns import sorted_by_pattern
from missfit.data.table import Column
from missfit.display import text
from missfit.numerics.arrays import Array, Index, Mask


@dataclass(frozen=True)
class Task:
    columns: Mapping[str, Column]
    kind: Mapping[str, str]
    hidden: Mapping[str, Mask]  # the gaps, less those that are not applicable
    targets: Sequence[str]
    predictors: Sequence[str]
    cells: Sequence[Index]  # each row's cell or -1, at each level, finest first
    sampled_residuals: bool
    rng: np.random.Generator
    notes: list[str]
    by_scores: bool = False  # whether distance is between predictions
    chances: Array | None = None  # of each row to be a donor, if they are not equal

    @property
    def rows(self) -> int:
        return len(next(iter(self.hidden.values())))

    def is_number(self, name: str) -> bool:
        return self.kind[name] in ("numeric", "count")

    def response(self, name: str, values: Array) -> Array:
        """Rows of numbers: the values, their ranks, or an indicator for each level."""
        if self.is_number(name):
            return values[None]
        distinct = self.columns[name].distinct
        if self.kind[name] == "nominal":
            coded = (values == distinct[:, None]).astype(float)
        else:
            coded = distinct.searchsorted(values)[None].astype(float)
        return np.where(np.isnan(values), np.nan, coded)

    def likeliest(self, name: str, predicted: Array) -> Array:
        """The values that predictions of `response` stand for."""
        if self.is_number(name):
            return np.asarray(predicted[0])
        distinct = self.columns[name].distinct
        # Rounding first keeps a tie from turning on the last bit.
        predicted = predicted.round(9)
        if self.kind[name] == "nominal":
            return np.asarray(distinct[predicted.argmax(axis=0)])
        ranks = np.rint(predicted[0]).astype(np.intp)
        return np.asarray(distinct.take(ranks, mode="clip"))

    def features(self, name: str, values: Array | None = None) -> Array:
        """As `response`, with a last row that marks any values that do not apply."""
        column = self.columns[name]
        coded = self.response(name, column.values if values is None else values)
        absent = ~column.seen & ~self.hidden[name]
        if not absent.any():
            return coded
        centre = coded[:, column.seen].mean(axis=1, keepdims=True)
        return np.vstack([np.where(absent, centre, coded), absent])

    def design(self, names: Iterable[str]) -> Array:
        return np.vstack([np.empty((0, self.rows)), *map(self.features, names)])


@dataclass(frozen=True)
class Filling:
    """For each target, one entry for each hidden value, in the order of the rows."""

    values: dict[str, Array] = field(default_factory=dict)
    donors: dict[str, Index] = field(default_factory=dict)
    levels: dict[str, Index] = field(default_factory=dict)  # of the cells used
    covariance: pd.DataFrame | None = None  # Buck's


def listed(names: Iterable[str]) -> str:
    return text.listed(names, 10)


def patterns(gaps: Mask) -> list[Index]:
    """The rows of each pattern in `gaps` (variables, rows), the commonest first."""
    order, starts = sorted_by_pattern(gaps)
    return sorted(np.split(order, starts[1:]), key=len, reverse=True)
