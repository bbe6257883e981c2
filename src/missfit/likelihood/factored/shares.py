"""Fills the gaps of bounded outcomes, which the likelihood integrates in closed form.

Given all else in its row, such a gap has the outcome's own distribution, weighted by
the chance of what its hazards show.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy.special import ndtr

from missfit.families import Beta, Dirichlet
from missfit.likelihood import Completions
from missfit.likelihood.factored.factors import Cases, Factor
from missfit.numerics.arrays import Array, Index
from missfit.numerics.rules import CURVED_RUNGS, log_sum, standard_rule

_ROUNDS, _MOST_CANDIDATES = 10, 200_000


def draw_shares(
    groups: Sequence[Factor], theta: Array, values: Array, rng: np.random.Generator
) -> None:
    """In place, by rejection. A row that accepts none takes a candidate by weight."""
    for group in groups:
        outcomes = group.members[0].outcomes
        left = np.flatnonzero(np.isnan(values[outcomes]).any(axis=0))
        given, best = values.copy(), np.full(values.shape[1], -np.inf)
        for turn in range(_ROUNDS):
            if not len(left):
                break
            copies = max(min(2**turn, _MOST_CANDIDATES // len(left)), 1)
            uniforms = rng.random((max(len(outcomes) - 1, 1), copies * len(left)))
            found, chances = _proposed(
                group, theta, given[:, np.tile(left, copies)], uniforms
            )
            chances = chances.reshape(copies, -1)
            accepted = np.log(rng.random(chances.shape)) <= chances
            merit = np.where(accepted, np.inf, chances + rng.gumbel(size=chances.shape))
            chosen = merit.argmax(axis=0) * len(left) + np.arange(len(left))
            better = merit.max(axis=0) >= best[left]
            values[np.ix_(outcomes, left[better])] = found[outcomes][:, chosen[better]]
            best[left] = np.maximum(best[left], merit.max(axis=0))
            left = left[~accepted.any(axis=0)]


def spread_shares(
    groups: Sequence[Factor], theta: Array, rows: Completions
) -> Completions:
    """Each completion times a Gauss rule on the normal scores of its missing shares."""
    for group in groups:
        equation = group.members[0]
        missing = np.isnan(rows.values[equation.outcomes]).sum(axis=0)
        parts = []
        for count in np.unique(missing).tolist():
            own: Index = np.flatnonzero(missing == count)
            dimension = max(count - bool(equation.parts), 0)
            points: Array = np.zeros((0, 1))
            log_weights: Array = np.zeros(1)
            if dimension:
                points, log_weights = standard_rule(
                    dimension, CURVED_RUNGS.get(dimension, 1)
                )
                log_weights = log_weights - np.square(points).sum(axis=0) / 2
            uniforms = np.full((max(len(equation.parts) - 1, 1), len(log_weights)), 0.5)
            uniforms[:dimension] = ndtr(points)
            copies = np.tile(own, len(log_weights))
            values = rows.values[:, copies]
            shares: Array = np.ones(len(copies))
            if count:
                values, chances = _proposed(
                    group, theta, values, uniforms.repeat(len(own), 1)
                )
                shares = log_sum(chances.reshape(-1, len(own)) + log_weights[:, None])[
                    1
                ]
            parts.append(
                Completions(
                    values, rows.weights[copies] * shares.ravel(), rows.units[copies]
                )
            )
        rows = Completions.joined(parts)
    return rows


def _proposed(
    group: Factor, theta: Array, values: Array, uniforms: Array
) -> tuple[Array, Array]:
    """With quantiles in the outcome's gaps; and the log chance of its hazards."""
    model, (equation, *hazards) = group.model, group.members
    assert isinstance(equation.family, Beta | Dirichlet)

    def cases() -> Cases:
        filled = np.where(np.isnan(values), model.fillers[:, None], values)
        features = model.features.evaluate(model.named(filled), values.shape[1])
        return Cases(features, filled, slice(None))

    pairs = zip(equation.designs(cases().features), equation.places, strict=True)
    eta = [design.dot(theta[place]) for design, place in pairs]
    own = equation.family.completed(values[equation.outcomes], eta, uniforms)
    values[equation.outcomes], values[equation.response] = own, own.max(axis=0)
    chances, completed = np.zeros(values.shape[1]), cases()
    for hazard in hazards:
        found = (
            Factor(model, [hazard]).regression(completed).derivatives(theta, 0).value
        )
        chances += np.where(np.isnan(values[hazard.response]), 0, found)
    return values, chances
