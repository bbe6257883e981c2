"""Lays out the parameters: their names, and the map that undoes all scaling."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from missfit.model.bound import BoundEquation
from missfit.model.correlations import Correlations
from missfit.model.features import FeatureSet
from missfit.model.parameters import Parameters
from missfit.numerics.arrays import Array, Index


def lay_out(
    equations: Sequence[BoundEquation],
    correlations: Correlations | None,
    features: FeatureSet,
    fixed: Mapping[str, float],
    equal: Sequence[Sequence[str]],
) -> Parameters:
    last = correlations.names if correlations else []
    size = equations[-1].span.stop + len(last)
    matrix, shift, power = np.eye(size), np.zeros(size), np.zeros(size)
    upper = np.full(size, np.inf)
    names: list[str] = []
    known = {}
    for e in equations:
        for j, (slot, own, place) in enumerate(
            zip(e.slots, e.features, e.places, strict=True)
        ):
            slopes = (e.scale if j == 0 else 1.0) / features.scale[own]
            matrix[place, place] = np.diag(slopes)
            moves, anchors = slopes * features.centre[own], features.anchors[own]
            for anchor in np.unique(anchors).tolist():
                rows, signs = _constant(e, j, anchor)
                columns = place.start + np.flatnonzero(anchors == anchor)
                matrix[np.ix_(rows, columns)] -= np.outer(
                    signs, moves[anchors == anchor]
                )
            if not e.family.n_cuts:
                offset = {0: e.centre, 1: -2 * np.log(e.scale)}.get(j, 0.0)
                shift[_cell_intercepts(e, j) or place.start] = offset
            power[place], upper[place] = slot.power, slot.limit
            for k, coefficient in enumerate(slot.coefficients, place.start):
                if coefficient.known is not None:
                    known[k] = coefficient.known
            names += slot.names
        names += e.cut_names
    is_correlation = np.arange(size) >= len(names)
    return Parameters(
        names + last, matrix, shift, power, is_correlation, upper, known, fixed, equal
    )


def _cell_intercepts(e: BoundEquation, slot: int) -> list[int]:
    """The positions of those that the slot does not hold at 0."""
    own = enumerate(e.slots[slot].coefficients, e.places[slot].start)
    return [
        k
        for k, c in own
        if c.term == "Intercept" and c.feature.parts and c.known is None
    ]


def _constant(e: BoundEquation, slot: int, anchor: int) -> tuple[Index, Array]:
    """The parameters that add 1 to the slot where the anchor is 1, and by how much.

    Free ones are chosen where there are any: through one that is held at 0, a
    predictor's distance from 0 would make the information ill-conditioned.
    """
    start, cuts = e.places[slot].start, np.arange(e.cuts.start, e.cuts.stop)
    if not anchor:
        return (
            (cuts, -np.ones(len(cuts)))
            if len(cuts)
            else (np.array([start]), np.ones(1))
        )
    own, others = (
        start + e.features[slot].tolist().index(anchor),
        _cell_intercepts(e, slot),
    )
    if e.cells:
        cuts = e.cut_positions[e.cells.features.tolist().index(anchor)]
    elif own in others or not (others and len(cuts)):
        return np.array([own]), np.ones(1)
    return np.append(cuts, others).astype(np.intp), -np.ones(len(cuts) + len(others))
