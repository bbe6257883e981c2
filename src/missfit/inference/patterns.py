"""A bound model's rows by pattern: which incomplete variables each one lacks."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd

from missfit.errors import ModelError
from missfit.likelihood.factored.plan import distinct_columns
from missfit.model.bound import BoundModel
from missfit.model.derived import sources
from missfit.model.expression import suggestion
from missfit.numerics.arrays import Mask


class Patterns:
    """`lacks` is (`variables`, rows); censored and inapplicable values are not."""

    def __init__(self, model: BoundModel) -> None:
        self.model = model
        ordered = (model.equations[k] for k in model.order)
        lacking = {
            e.response: ~model.columns[e.response].seen & model.applies(e.response)
            for e in ordered
            if not e.source.gap
        }
        self.variables = [k for k, rows in lacking.items() if rows.any()]
        self.lacks = np.array([lacking[k] for k in self.variables], bool).reshape(
            -1, len(model.rows)
        )
        self._examples, self.labels = distinct_columns(
            [np.zeros(len(model.rows), bool), *self.lacks]
        )

    @property
    def each(self) -> list[Mask]:
        return [self.labels == label for label in range(len(self._examples))]

    def seen_in(self, row: int) -> tuple[str, ...]:
        pairs = zip(self.variables, self.lacks[:, row], strict=True)
        return tuple(str(self.model.columns[k].name) for k, lacks in pairs if not lacks)

    def never_seen(self, rows: Mask) -> list[int]:
        """The variables that some of these rows lack, and none shows."""
        pairs = zip(self.variables, self.lacks, strict=True)
        return [
            k
            for k, lacks in pairs
            if lacks[rows].any() and not self.model.columns[k].seen[rows].any()
        ]

    def borrowers(self, variable: int, sets: Sequence[Mask] | None) -> Mask:
        """The rows that take the variable's equation from other patterns or sets."""
        if variable not in self.variables:
            return np.zeros(len(self.labels), dtype=bool)
        lacks: Mask = self.lacks[self.variables.index(variable)].copy()
        for rows in sets or ():
            lacks[rows] &= variable in self.never_seen(rows)
        return lacks

    def grouped(self, sets: Sequence[Sequence[Sequence[str]]]) -> list[Mask]:
        """The rows of each set of patterns, a pattern being the variables seen."""
        position = {sources(c.name): c.name for c in self.model.columns} | {
            (c.name,): c.name for c in self.model.columns
        }
        for name in {n for own in sets for pattern in own for n in pattern}:
            if (name,) not in position:
                raise ModelError(
                    f"sets= names {name!r}, which is not in the model."
                    + suggestion(name, self.model.position)
                )
        incomplete = {self.model.columns[k].name for k in self.variables}
        keys = [
            {frozenset(position[(n,)] for n in pattern) & incomplete for pattern in own}
            for own in sets
        ]
        owner = []
        for row in self._examples:
            holders = [
                k for k, own in enumerate(keys) if frozenset(self.seen_in(row)) in own
            ]
            if len(holders) != 1:
                raise ModelError(
                    f"The pattern {self.seen_in(row)} is in {len(holders)} of the "
                    "sets. List it in exactly one."
                )
            owner += holders
        return [np.take(owner, self.labels) == k for k in sorted(set(owner))]

    def table(self) -> pd.DataFrame:
        model = self.model
        weights = np.bincount(self.labels, model.weights)
        return pd.DataFrame(
            {
                "seen": [self.seen_in(row) for row in self._examples],
                "rows": np.bincount(self.labels, model.counts).astype(int),
                "share": weights / weights.sum(),
            }
        )
