"""The information that the rows would have held, had nothing been missing."""

from __future__ import annotations

import numpy as np

from missfit.inference.estimate import Solution
from missfit.likelihood import Completions
from missfit.likelihood.factored.factors import groups_of
from missfit.likelihood.factored.forward import Forward
from missfit.likelihood.factored.likelihood import FactoredLikelihood, row_keys
from missfit.model.bound import BoundModel
from missfit.model.selection import closed_shares
from missfit.numerics.arrays import Array, Index
from missfit.numerics.streams import stream

_DRAWS = 8_000  # shared among the incomplete rows, each of which has at least one


def information_without_gaps(model: BoundModel, solution: Solution) -> Array:
    if model.latent or groups_of(model):
        return _by_drawing(model, solution)
    response = model.equations[0].response
    complete, rows = solution.totals.complete, np.isnan(model.values[response])
    rows &= model.applies(response)
    if rows.any() and not model.equations[0].source.gap:
        # Pruning dropped what these rows would have said had they had a response.
        lacking = Completions(model.values[:, rows], model.weights[rows])
        for sign, keep in ((1, [response]), (-1, [])):
            likelihood = FactoredLikelihood(model, lacking, keep=keep)
            likelihood.adapt(solution.theta, 0)
            complete = complete + sign * likelihood.totals(solution.theta, 2).complete
    return complete


def _by_drawing(model: BoundModel, solution: Solution) -> Array:
    """What filling the gaps adds. A latent variable would be unseen even then."""
    theta, data = solution.theta, (e for e in model.equations if not e.source.gap)
    keep = [k for e in data if e.response not in model.latent for k in e.outcomes]
    gaps = np.array([np.isnan(model.values[k]) & model.applies(k) for k in keep])
    rows: Index = np.flatnonzero(gaps.any(axis=0))
    if not len(rows):
        return solution.totals.information
    rows = rows[np.argsort(row_keys(model, model.values[:, rows]))]
    weights = model.weights[rows]

    def information(values: Array, weights: Array) -> Array:
        likelihood = FactoredLikelihood(model, Completions(values, weights))
        likelihood.adapt(theta, 0)
        return likelihood.totals(theta, 2).information

    lacking = Completions(model.values[:, rows], weights)
    sampler = FactoredLikelihood(model, lacking, keep=closed_shares(model))
    sampler.adapt(theta, -1)
    draws = _DRAWS * 100 // max(len(theta), 100)
    each = np.ceil(draws * weights / weights.sum()).astype(np.intp)
    copies, rng = np.arange(len(rows)).repeat(each), stream(0)
    filled = sampler.sampled(theta, copies, rng)
    forward = Forward(model, theta, filled, rng)
    for e in (model.equations[k] for k in model.order):
        if not e.source.gap and (left := np.isnan(filled[e.response])).any():
            forward.draw(e, np.flatnonzero(left))
    filled[model.latent] = np.nan
    for k, absent in model.inapplicable.items():
        filled[k, absent[rows][copies]] = np.nan
    gain = information(filled, weights[copies] / each[copies])
    return np.asarray(
        solution.totals.information + gain - information(lacking.values, weights)
    )
