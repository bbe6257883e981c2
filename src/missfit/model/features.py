"""A model's features with their scaling, and the cells that some of them mark."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from missfit.families.designs import Design, Sparse
from missfit.model.terms import Feature, Values, evaluate
from missfit.numerics.arrays import Array, Index


@dataclass(frozen=True)
class FeatureSet:
    """Every distinct feature of the model, with the scaling that is used throughout.

    One cell's feature is centred and scaled within that cell, and stays 0 outside it.
    """

    items: Sequence[Feature]
    centre: Array
    scale: Array

    @staticmethod
    def learnt(
        items: Sequence[Feature], values: Values, size: int
    ) -> tuple[FeatureSet, Array]:
        """With the standardised values. The first item is the intercept."""
        matrix = evaluate(items, values, size)
        found = FeatureSet(items, np.zeros(len(items)), np.ones(len(items)))
        for k in range(1, len(items)):
            anchor = found.anchors[k]
            seen = matrix[k][~np.isnan(matrix[k]) & (not anchor or matrix[anchor] == 1)]
            if len(seen):
                found.centre[k] = seen.mean()
                seen -= found.centre[k]
                found.scale[k] = (
                    np.sqrt(seen @ seen / len(seen)) if np.ptp(seen) else 1.0
                )
        return found, found._standardised(matrix, values, np.arange(len(items)))

    @cached_property
    def anchors(self) -> Index:
        """For each, the feature that its centre multiplies: the intercept or a cell."""
        place = {item: k for k, item in enumerate(self.items)}
        return np.array([place[f.cell] if f.cell else 0 for f in self.items], np.intp)

    def evaluate(self, values: Values, size: int, which: Index | None = None) -> Array:
        """Standardised values, shape (features, size)."""
        which = np.arange(len(self.items)) if which is None else which
        matrix = evaluate([self.items[k] for k in which.tolist()], values, size)
        return self._standardised(matrix, values, which)

    def _standardised(self, matrix: Array, values: Values, which: Index) -> Array:
        centre, anchors = self.centre[which, None], self.anchors[which]
        if anchors.any():
            used, place = np.unique(anchors, return_inverse=True)
            marks = evaluate(
                [self.items[k] for k in used.tolist()], values, matrix.shape[1]
            )
            centre = centre * marks[place]
        matrix -= centre
        matrix /= self.scale[which, None]
        return matrix


@dataclass(frozen=True)
class Cells:
    variables: Sequence[int]
    labels: Sequence[str]
    features: Index  # each cell's indicator

    def of(self, features: Array, where: Index | slice = slice(None)) -> Index:
        """Each column's cell, from all the model's features."""
        return np.asarray((features[self.features][:, where] > 0).argmax(axis=0))

    def spread(self, design: Design, features: Array, where: Index | slice) -> Design:
        """The design over one copy of its coefficients for each cell."""
        assert isinstance(design, Sparse)
        shift = design.size * self.of(features, where)
        positions = [position + shift for position in design.positions]
        return Sparse(design.size * len(self.labels), positions, design.weights)
