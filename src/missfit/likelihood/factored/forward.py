"""Draws the gaps that the likelihood prunes, each from its own equation.

A correlated outcome's error is first drawn given the errors that its row shows.
"""

from __future__ import annotations

from functools import partial

import numpy as np

from missfit.families.correlated import with_error
from missfit.likelihood.factored.factors import Cases
from missfit.model.bound import BoundEquation, BoundModel
from missfit.numerics.arrays import Array, Index, Mask
from missfit.numerics.rejection import accepted
from missfit.numerics.rules import confine


class Forward:
    """For `values` (variables, N), in which every gap that has a bearing is filled."""

    def __init__(
        self, model: BoundModel, theta: Array, values: Array, rng: np.random.Generator
    ) -> None:
        self._model, self._theta, self._values, self._rng = model, theta, values, rng
        self._errors = self._correlated_errors() if model.correlated else {}

    def draw(self, e: BoundEquation, rows: Index) -> None:
        """In place. Its predictors must be filled by now."""
        cases = Cases.whole(self._model, self._values[:, rows])
        eta, cuts = _slots(e, self._theta, cases)
        if e.response in self._errors:
            drawn = with_error(e.family, eta, cuts, self._errors[e.response][rows])
        else:
            known = None if e.known is None else cases.of(e.known)
            drawn = e.family.draw(eta, cuts, known, self._rng)
        self._values[e.response, rows] = e.centre + e.scale * drawn

    def _correlated_errors(self) -> dict[int, Array]:
        model, members = self._model, self._model.correlated
        assert model.correlations is not None
        cases = Cases.whole(model, self._values)
        limits = np.array([error_limits(e, self._theta, cases) for e in members])
        matrices = model.correlations.matrices(self._theta)
        cells = np.zeros(limits.shape[-1], np.intp)
        if model.cells and len(matrices) > 1:
            cells = model.cells.of(cases.features)
        propose = partial(_proposed, matrices, cells, limits, self._rng)
        errors = accepted(propose, (len(members), len(cells)), self._rng)
        return {e.response: own for e, own in zip(members, errors, strict=True)}


def error_limits(e: BoundEquation, theta: Array, cases: Cases) -> Array:
    """Of its standard error (2, N): equal if it is known, and infinite in a gap."""
    (mean, *rest), cuts = _slots(e, theta, cases)
    y = cases.of(e.response)
    if not e.family.categorical:
        ends = np.tile(((y - e.centre) / e.scale - mean) * np.exp(rest[0] / 2), (2, 1))
    else:
        inner = np.reshape(cuts, (len(cuts), -1)) if len(cuts) else np.zeros((1, 1))
        edges = np.pad(
            inner - mean, ((1, 1), (0, 0)), constant_values=(-np.inf, np.inf)
        )
        level = np.searchsorted(getattr(e.family, "codes", ()), y)
        ends = np.take_along_axis(edges, level + np.array([[0], [1]]), axis=0)
    return np.where(np.isnan(cases.blanked([e.response])), [[-np.inf], [np.inf]], ends)


def _slots(e: BoundEquation, theta: Array, cases: Cases) -> tuple[list[Array], Array]:
    pairs = zip(e.designs(cases.features), e.places, strict=True)
    eta = np.broadcast_arrays(*(d.dot(theta[place]) for d, place in pairs))
    return list(eta), theta[e.cuts][e.cut_index(cases.features)]


def _proposed(
    matrices: Array, cells: Index, limits: Array, rng: np.random.Generator, rows: Index
) -> tuple[Array, Array]:
    """Errors drawn in turn within their limits, and their log chance of acceptance."""
    limits, covariance = limits[..., rows], matrices.T[..., cells[rows]]
    errors, log_chance = np.zeros((len(limits), len(rows))), np.zeros(len(rows))
    known, free = limits[:, 0] == limits[:, 1], np.asarray(np.isinf(limits).all(axis=1))

    def settle(k: int, now: Mask, move: Array) -> None:
        """Condition all the errors on that one, in the rows whose turn it is."""
        slopes = np.where(now, covariance[k] / covariance[k, k], 0)
        errors[:] += slopes * np.where(now, move, 0)
        covariance[:] -= slopes[:, None] * covariance[k]

    for k in np.flatnonzero(known.any(axis=1)).tolist():
        settle(k, known[k], limits[k, 0] - errors[k])
    earlier = np.zeros(len(rows), dtype=bool)
    for turn in (~known & ~free, free):
        for k in np.flatnonzero(turn.any(axis=1)).tolist():
            sd, normal = np.sqrt(covariance[k, k]), rng.standard_normal(len(rows))
            within, log_slope = confine(normal, (limits[k] - errors[k]) / sd)
            # The first interval's mass is the same for every candidate.
            log_mass = log_slope - (within**2 - normal**2) / 2
            log_chance += np.where(turn[k] & earlier, log_mass, 0)
            earlier |= turn[k]
            settle(k, turn[k], within * sd)
    return errors, log_chance
