"""Refits of one model as some of its held coefficients move, each from the last."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from missfit.inference.estimate import Solution, estimate, follow
from missfit.inference.maxima import highest
from missfit.likelihood import Likelihood
from missfit.model.bound import BoundModel
from missfit.numerics.arrays import Array

Point = tuple[float, ...]


@dataclass(frozen=True)
class _Visit:
    solution: Solution
    tangents: Array  # (parameters, axes)


class Path:
    """Each of `axes` maps the coefficients that it moves to their multipliers."""

    def __init__(
        self, model: BoundModel, axes: Sequence[Mapping[int, float]], **settings: Any
    ) -> None:
        self._model, self._settings = model, settings
        self._multipliers = np.zeros((len(model.parameters.names), len(axes)))
        for k, axis in enumerate(axes):
            self._multipliers[list(axis), k] = list(axis.values())
        self._moves = np.linalg.solve(model.parameters.matrix, self._multipliers)
        # Where causes are not told apart, a neighbour's peak may not be the highest.
        sets = (
            model.columns[e.response].distinct
            for e in model.equations
            if e.source.hazards
        )
        self._has_mixture = any((np.log2(own[own > 0]) % 1).any() for own in sets)
        origin = (0.0,) * len(axes)
        self._first, self._likelihood = highest(model, **settings)
        self._visits = {origin: self._visit(model, self._first)}

    def at(
        self, point: Point, alone: bool = False
    ) -> tuple[BoundModel, Solution, Likelihood]:
        """Unless `alone`, the likelihood suits this point only until the next call."""
        values = self._multipliers @ point
        moved = np.flatnonzero(self._multipliers.any(axis=1))
        parameters = self._model.parameters.setting(
            dict(zip(moved.tolist(), values[moved], strict=True))
        )
        model = replace(self._model, parameters=parameters)
        if not point:
            return model, self._first, self._likelihood
        if self._has_mixture:
            return model, *highest(model, **self._settings)
        if alone:
            return model, *estimate(model, self._guess(point), **self._settings)
        solution = follow(
            model, self._likelihood, self._guess(point), self._first, **self._settings
        )
        if solution.converged and not solution.escaped:
            self._visits[point] = self._visit(model, solution)
        return model, solution, self._likelihood

    def _visit(self, model: BoundModel, solution: Solution) -> _Visit:
        space, information = model.parameters.space, solution.totals.information
        basis = space.directions(
            np.eye(len(information))[:, space.at_limit(solution.theta)]
        )
        inverse = np.linalg.pinv(basis.T @ information @ basis, 1e-9, hermitian=True)
        follows = basis @ inverse @ basis.T @ information @ self._moves
        return _Visit(solution, self._moves - follows)

    def _guess(self, point: Point) -> Array:
        """Along the nearest fit's tangent, bent by Hermite's rule through others."""
        scale = np.abs(self._moves).max(axis=0)
        offsets = {known: np.subtract(known, point) for known in self._visits}
        order = sorted(offsets, key=lambda known: np.abs(offsets[known]) @ scale)
        near, away = self._visits[order[0]], offsets[order[0]]
        step = -near.tangents @ away
        if np.abs(step).max() > 1:  # too far to trust a tangent
            return np.asarray(near.solution.theta - self._moves @ away)
        if np.count_nonzero(away) != 1:
            return np.asarray(near.solution.theta + step)
        axis = int(np.abs(away).argmax())
        places: list[float] = []
        targets = []
        for known in order[:12]:
            t, visit = offsets[known][axis] / away[axis], self._visits[known]
            spaced = all(abs(t - other) > 0.3 for other in places)
            if (
                np.count_nonzero(offsets[known]) == 1
                and 0 < abs(t) < 5
                and spaced
                and len(places) < 3
            ):
                places.append(t)
                targets += [visit.solution.theta, visit.tangents[:, axis] * away[axis]]
        powers = np.arange(len(targets))
        rows = [
            row for t in places for row in (t**powers, powers * t ** (powers - 1.0))
        ]
        bent = np.linalg.solve(rows, targets)[0] - near.solution.theta
        trusted = np.abs(bent - step).max() < 0.5 * np.abs(step).max()
        return np.asarray(near.solution.theta + (bent if trusted else step))
