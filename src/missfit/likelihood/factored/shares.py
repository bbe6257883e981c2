"""Fills the gaps of bounded outcomes, which the likelihood integrates in closed form.

Given all else in its row, such a gap has the outcome's own distribution, weighted by
the chance of what its hazards show.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np
from scipy.special import ndtr

from missfit.families import Beta, Dirichlet
from missfit.likelihood import Completions
from missfit.likelihood.factored.factors import Cases, Factor
from missfit.numerics.arrays import Array, Index
from missfit.numerics.rejection import accepted
from missfit.numerics.rules import CURVED_RUNGS, log_sum, standard_rule


def draw_shares(
    groups: Sequence[Factor], theta: Array, values: Array, rng: np.random.Generator
) -> None:
    """In place, by rejection."""

    def propose(group: Factor, gaps: Index, rows: Index) -> tuple[Array, Array]:
        outcomes = group.members[0].outcomes
        uniforms = rng.random((max(len(outcomes) - 1, 1), len(rows)))
        found, chances = _proposed(group, theta, values[:, gaps[rows]], uniforms)
        return found[own], chances

    for group in groups:
        own = np.array([group.responses[0], *group.members[0].parts])
        gaps = np.flatnonzero(np.isnan(values[own]).any(axis=0))
        shape = len(own), len(gaps)
        values[np.ix_(own, gaps)] = accepted(partial(propose, group, gaps), shape, rng)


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

    designs = equation.designs(Cases.whole(model, values).features)
    pairs = zip(designs, equation.places, strict=True)
    eta = [design.dot(theta[place]) for design, place in pairs]
    own = equation.family.completed(values[equation.outcomes], eta, uniforms)
    values[equation.outcomes], values[equation.response] = own, own.max(axis=0)
    chances, completed = np.zeros(values.shape[1]), Cases.whole(model, values)
    for hazard in hazards:
        found = (
            Factor(model, [hazard]).regression(completed).derivatives(theta, 0).value
        )
        chances += np.where(np.isnan(values[hazard.response]), 0, found)
    return values, chances
