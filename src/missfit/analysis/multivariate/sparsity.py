"""Which of a fitted table's cells, and of their means, have anything behind them."""

from __future__ import annotations

import numpy as np

from missfit.analysis.multivariate.problem import Problem
from missfit.analysis.multivariate.views import Views
from missfit.inference.multivariate.fitted import JointFit
from missfit.likelihood.multivariate.location import LocationModel
from missfit.likelihood.multivariate.multinomial import normalised
from missfit.numerics.arrays import Mask

_NO_CASE = 1e-4  # an expected count that is on its way to 0


def views_of(problem: Problem, fitted: JointFit, notes: list[str]) -> Views:
    if problem.categories is None:
        return Views(problem)
    model, table = fitted.model, problem.table
    least = _NO_CASE * min(model.weights.min(), 1)
    logs = normalised(fitted.theta[-table.count :])
    alive = table.alive(logs, least / model.weights.sum())
    if not _witnessed(problem)[alive].all():
        if fitted.is_cheap:
            # A cell can vanish with no margin doing so; its logarithm is then free.
            spreads = np.square(fitted.curvature.moves[-table.count :]).sum(axis=1)
            alive &= bool(table.extra) | (spreads < 1 / least)
        elif not fitted.is_examined:
            notes.append(
                "Some cells have no complete row, so the data may not determine them. "
                "Those that they do not will have no standard error."
            )
    if not (isinstance(model, LocationModel) and len(model.design) == table.count):
        return Views(problem, alive)
    return Views(problem, alive, model.observed_counts(fitted.theta) > least)


def _witnessed(problem: Problem) -> Mask:
    """The cells that hold a row with no gap, which is enough to determine them."""
    assert problem.categories is not None
    rows, categories = problem.rows, problem.categories
    seen = [rows.sample.columns[name].seen for name in problem.names]
    whole = np.logical_and.reduce([*seen, *(own.known for own in categories.variables)])
    codes = [own.codes[whole] for own in categories.variables]
    found = np.zeros(categories.shape, bool)
    found[tuple(codes)] = True
    return np.asarray(found.ravel()[categories.allowed])
