"""Lays out the parameters: their names, and the map that undoes all scaling."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from missfit.model.bound import BoundEquation
from missfit.model.correlations import Correlations
from missfit.model.features import FeatureSet
from missfit.model.parameters import Parameters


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
            for k in np.flatnonzero(anchors).tolist():
                row = own.tolist().index(anchors[k])
                matrix[place.start + row, place.start + k] = -moves[k]
            moves[anchors > 0] = 0
            if e.family.n_cuts:
                matrix[e.cuts, place] = moves
            else:
                matrix[place.start, place] -= moves
                shift[place.start] = {0: e.centre, 1: -2 * np.log(e.scale)}.get(j, 0.0)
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
