"""The analysis, refitted to filled rows."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from missfit.errors import NotIdentifiedError
from missfit.families.regression import fit_regressions
from missfit.inference.filling import Filled, Filling
from missfit.inference.fitted import Fitted
from missfit.likelihood import Fineness
from missfit.model.bound import BoundEquation, BoundModel
from missfit.model.derived import parts_of
from missfit.numerics.arrays import Array, Index


@dataclass(frozen=True)
class Projection:
    theta: Array
    moving: Index  # the parameters that were refitted, which the rest describe
    own: Array  # each row's direct effect
    gradient: Array  # in the parameters of the sources

    def covariance(self, filling: Filling) -> Array:
        covariance = np.zeros((len(self.theta),) * 2)
        covariance[np.ix_(self.moving, self.moving)] = filling.sources.variance(
            self.own, self.gradient
        )
        return covariance


class Anchor:
    """A fit, from which other fillings of its rows depart.

    An estimate is the fit's plus the change in the filled rows'. Most of a rule's error
    cancels in that change, so the coarsest will do.
    """

    def __init__(self, fitted: Fitted) -> None:
        self.fitted, self.filling = fitted, Filling.of(fitted)

    def regress(self, filling: Filling) -> Projection:
        after, before, theta = (
            self._regress(filling),
            self._unshifted,
            self.fitted.theta,
        )
        return Projection(
            theta + after.theta - before.theta,
            after.moving,
            after.own - before.own,
            np.eye(len(theta))[after.moving] + after.gradient - before.gradient,
        )

    @cached_property
    def _unshifted(self) -> Projection:
        return self._regress(self.filling)

    def _regress(self, filling: Filling) -> Projection:
        return regress_filled(
            filling, self.fitted.model, self.fitted.theta, Fineness.CUBIC
        )


def regress_filled(
    filling: Filling, analysis: BoundModel, start: Array, fineness: Fineness
) -> Projection:
    """The parameters, had `analysis` been fitted with no gaps."""
    equations, position = _tied_to_first(analysis), filling.model.position
    names = [
        analysis.columns[k].name for e in equations for k in (e.response, *e.parents)
    ]
    filled = Filled(filling, {position[name] for name in names}, fineness)
    values = {name: filled.values[k] for name, k in position.items()}
    size, free = len(filled.weights), np.zeros(len(start), dtype=bool)
    features = np.zeros((len(analysis.features.items), size))
    weighted, used = [], []
    for e in equations:
        free[e.span], own = True, np.unique(np.concatenate(e.features))
        features[own] = analysis.features.evaluate(values, size, own)
        y, known = values[e.variable], values.get(e.source.known or "")
        used.append(np.flatnonzero(np.isfinite(y + features[own].sum(axis=0))))
        if e.parts:
            y = np.array([values[name] for name in parts_of(e.variable)])
        known = None if known is None else known[used[-1]]
        regression = e.regression(features, y[..., used[-1]], known, used[-1])
        weighted.append((regression, filled.weights[used[-1]]))
    space = analysis.parameters.freeing(free, start).space
    found = fit_regressions(weighted, start, space, np.zeros(len(start)), 1e-14)
    basis = space.directions(np.eye(len(start))[:, space.at_limit(found.theta)])
    information = basis.T @ found.totals.information @ basis
    if not found.converged or np.linalg.eigvalsh(information)[0] < 1e-8:
        raise NotIdentifiedError(
            f"{equations[0].source.formula} has no finite estimates on the filled "
            "rows. Merge levels, drop a term, or use a smaller shift."
        )
    bread = np.linalg.solve(information, basis.T)
    influences = np.zeros((len(bread), size))
    for (regression, _), cases in zip(weighted, used, strict=True):
        scores = regression.scores(regression.derivatives(found.theta, 1).first)[:, 0]
        influences[:, cases] += bread[:, regression.span] @ scores
    direct, gradient = filled.effects(influences)
    moving = np.flatnonzero(free)
    return Projection(
        found.theta, moving, basis[moving] @ direct, basis[moving] @ gradient
    )


def _tied_to_first(model: BoundModel) -> list[BoundEquation]:
    parameters = model.parameters
    tied = [parameters.position(name) for group in parameters.equal for name in group]
    owners = [
        e for e in model.equations if any(e.span.start <= k < e.span.stop for k in tied)
    ]
    first = model.equations[0]
    if not any(e is first for e in owners):
        return [first]
    return [e for e in owners if not e.source.gap]
