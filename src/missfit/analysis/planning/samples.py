"""A data set such as a planned study would collect."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pandas as pd

from missfit.analysis.planning.population import Population
from missfit.analysis.planning.strata import Stratum
from missfit.analysis.simulate import simulate_fitted
from missfit.data.table import Table
from missfit.numerics.arrays import Array, Index
from missfit.numerics.streams import stream

_STREAM = 2**31 - 7


def sample(population: Population, n: int, seed: int) -> pd.DataFrame:
    """Each pattern has its count, to the nearest row, unless it has a chance."""
    truth, rng = population.truth, stream(seed, _STREAM)
    strata = [stratum for stratum in population.strata if not stratum.form.rest]
    counts = _whole(np.array([stratum.form.share for stratum in strata]), n)
    rows = [_rows(s, count, rng) for s, count in zip(strata, counts, strict=True)]
    values = np.hstack(
        [s.start(truth, own) for s, own in zip(strata, rows, strict=True)]
    )
    bound = replace(truth.bound, values=values, counts=None)
    if not population.hazards:
        order = [k for k in bound.order if not bound.equations[k].source.gap]
        bound = replace(bound, order=order)
    frame = simulate_fitted(truth.specified, bound, truth.theta, pd.RangeIndex(n), seed)
    owner = np.repeat(np.arange(len(strata)), counts)
    lacks = {
        name: np.array([name in s.form.hidden for s in strata])[owner]
        for name in truth.variables
    }
    for stratum in (s for s in population.strata if s.form.rest):
        table = Table(frame)
        for name in (name for name in truth.variables if name in table.names):
            k = bound.position[name]
            values[k] = table.column_like(bound.columns[k]).values
        left = rng.random(n) < stratum.chance(truth, values, rows[0])
        lacks |= dict.fromkeys(stratum.form.hidden, left)
    for name, own in lacks.items():
        if own.any():
            frame[str(name)] = frame[str(name)].mask(own)
    return frame


def _rows(stratum: Stratum, count: int, rng: np.random.Generator) -> Index:
    """Each row of the design as often as its weight says, to within one."""
    order = rng.permutation(len(stratum.rows))
    ends = np.cumsum(stratum.weights[order])
    points = (np.arange(count) + rng.random()) * ends[-1] / max(count, 1)
    chosen = np.minimum(ends.searchsorted(points), len(ends) - 1)
    return np.sort(stratum.rows[order[chosen]])


def _whole(shares: Array, n: int) -> Index:
    return np.diff(np.rint(n * np.cumsum(shares)), prepend=0).astype(np.intp)
