"""The rows of a planned study that are given one form."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from missfit.analysis.planning.forms import Form
from missfit.analysis.planning.truth import Truth
from missfit.errors import ModelError
from missfit.model.derived import Indicator, sources
from missfit.numerics.arrays import Array, Index


@dataclass(frozen=True)
class Stratum:
    """A form, and the rows of the design among which it falls."""

    form: Form
    values: Array  # (variables, all the design's rows), NaN unless given
    rows: Index
    weights: Array
    beside: Mapping[str, Array]  # the design's other columns that the chance uses

    def chance(self, truth: Truth, values: Array, rows: Index) -> Array:
        """Of this form, given `values` for these rows of the design."""
        if (chance := self.form.chance) is None:
            return np.ones(len(rows))
        bound = truth.bound
        named = {
            c.name: c.decode(row)
            for c, row in zip(bound.columns, values, strict=True)
            if c.name in chance.names
        }
        found = chance.evaluate({n: x[rows] for n, x in self.beside.items()} | named)
        if np.asarray(found).dtype.kind != "f" or not np.all(
            (found >= 0) & (found <= 1)
        ):
            raise ModelError(
                f"The fraction {chance.text!r} must be from 0 to 1 for every row that "
                "could occur. Wrap it in expit(), or in minimum() and maximum()."
            )
        return np.broadcast_to(1 - found if self.form.rest else found, len(rows))

    def start(self, truth: Truth, rows: Index) -> Array:
        """What is known of these rows before anything is drawn."""
        values, hidden = self.values[:, rows], set(map(sources, self.form.hidden))
        for name, k in truth.bound.position.items():
            if isinstance(name, Indicator):
                values[k] = (sources(name.gap.variable) in hidden) != name.gap.observed
        return values

    def spread(self, truth: Truth, uniforms: Array) -> tuple[Index, Array]:
        """A row of the design for each point, and the point's weight.

        A row on which some coefficient leans, as in a rare group, gets more points.
        """
        bound, total = truth.bound, self.weights.sum()
        named = bound.named(self.values[:, self.rows])
        z = bound.features.evaluate(
            named, len(self.rows), np.array(bound.given_features)
        )
        inverse = np.linalg.pinv(z * self.weights @ z.T / total, hermitian=True)
        boost = np.maximum((inverse @ z * z).sum(axis=0) / (4 * len(z)), 1)
        # Such rows lie together, where the points cover them evenly.
        order = np.argsort(np.ceil(np.log2(boost)), kind="stable")
        ends = np.cumsum((self.weights * boost)[order])
        chosen = order[
            np.minimum(ends.searchsorted(uniforms * ends[-1]), len(ends) - 1)
        ]
        counts = np.bincount(chosen, minlength=len(ends))
        weights = (self.weights / counts if counts.all() else 1 / boost)[chosen]
        return self.rows[chosen], weights * total / weights.sum()
