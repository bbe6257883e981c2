"""How a survey design enters one variable's regression."""

from __future__ import annotations

import numpy as np

from missfit.families import Binomial
from missfit.families.designs import Dense
from missfit.families.regression import Regression, fit_regressions
from missfit.imputation.state import EFFECTS, Problem, State
from missfit.imputation.variables import Variable
from missfit.numerics.arrays import Array, Index
from missfit.numerics.optimise import Space

_STEEPEST = 2.0


def donor_weights(problem: Problem, variable: Variable, used: Index) -> Array | None:
    """Weights under which the rows that have the variable stand for those that lack it.

    If the odds of a gap go as the weight to the power g, given the predictors, that is
    the weight to the power 1 + g. As a predictor, a weight that depends on the variable
    itself would need a model of its own.
    """
    weights = problem.weights
    if weights is None or not len(variable.gaps):
        return weights
    rows = np.concatenate([variable.seen, variable.gaps])
    rows = rows[weights[rows] > 1e-8]
    logs = np.log(weights[rows])
    logs -= logs.mean()
    design = np.vstack([problem.matrix[used][:, rows], logs])
    lacking = (1.0 * ~variable.column.seen[rows], None, 0.0)
    size = len(design)
    regression = Regression(Binomial(), lacking, [Dense(design)], [slice(0, size)])
    ridge = np.append(np.full(size - 1, 0.1), 1.0)
    found = fit_regressions(
        [(regression, np.ones(len(rows)))],
        np.zeros(size),
        Space.free(size),
        ridge,
        0.01,
    )
    power = 1 + np.clip(found.theta[-1], -_STEEPEST, _STEEPEST)
    adjusted = np.where(weights > 1e-8, weights**power, 1e-9)
    return np.asarray(adjusted / adjusted[variable.seen].mean())


def donor_shares(weights: Array, design: Array, response: Array) -> Array:
    """Each donor's chance in a resample: its weight, against that of its neighbours.

    Only neighbours compete, and donors should stay plentiful where weights are small.
    """
    score = np.linalg.lstsq(design.T, response, rcond=1e-6)[0] @ design
    score = np.tanh((score - score.mean()) / (2 * score.std() + 1e-6))
    curve = np.vander(score, 3)[weights > 1e-8]
    trend = np.linalg.lstsq(curve, np.log(weights[weights > 1e-8]), rcond=1e-6)[0]
    shares = weights / np.exp(np.polyval(trend, score))
    return np.asarray(shares / shares.sum())


class GroupEffects:
    """Random intercepts for strata and clusters, drawn afresh at each visit.

    They come from the residuals of a linear regression on the predictors and their
    cluster means, and then serve as predictors, whatever the imputer.
    """

    def __init__(self, problem: Problem, variable: Variable, used: Index) -> None:
        self._variable, place = variable, problem.places[variable.name]
        self._own = np.arange(
            place.start, place.stop - problem.codings[variable.name].partial
        )
        self._own = self._own[:EFFECTS]
        counts = [len(np.unique(group[variable.seen])) for group in problem.groups]
        self._groups = [
            group
            for group, count in zip(problem.groups, counts, strict=True)
            if 1 < count < len(variable.seen)
        ]
        # A cluster mean is estimated from the clusters, not from the rows.
        room = min(counts[-1] // 5, len(variable.seen) // 3 - len(used))
        means = problem.size - 1 + used[1:][: max(room, 0) * bool(self._groups)]
        self._fixed = np.concatenate([used, means])
        self._rows = (
            len(problem.matrix)
            - EFFECTS
            + np.arange(len(self._own) * bool(self._groups))
        )
        self.used = np.concatenate([self._fixed, self._rows])

    def draw(self, state: State, rng: np.random.Generator) -> None:
        if not self._groups:
            return
        seen = self._variable.seen
        x = state.matrix[self._fixed].take(seen, axis=1)
        y = state.matrix[self._own].take(seen, axis=1)
        solver = np.linalg.solve(x @ x.T + 1e-7 * len(seen) * np.eye(len(x)), x)
        residuals = y - (y @ solver.T) @ x
        # The slopes' own uncertainty, by a wild bootstrap of the clusters.
        finest = self._groups[-1]
        signs = rng.standard_normal(finest.max() + 1)[finest[seen]]
        moved = residuals - ((residuals * signs) @ solver.T) @ x
        effects = np.zeros((len(y), state.matrix.shape[1]))
        for effect, fitted, left in zip(effects, residuals, moved, strict=True):
            for group in self._groups:
                drawn = _intercepts(
                    group[seen], int(group.max()) + 1, fitted, left, rng
                )
                effect += drawn[group]
                fitted, left = fitted - drawn[group[seen]], left - drawn[group[seen]]
        state.replace(self._rows, effects)


def _intercepts(
    group: Index, count: int, fitted: Array, residuals: Array, rng: np.random.Generator
) -> Array:
    """From their posterior, with the two variances found by moments of `fitted`."""
    sizes, rows = np.bincount(group, minlength=count), len(group)
    groups, divisor = np.count_nonzero(sizes), np.maximum(sizes, 1)
    apart = (np.bincount(group, fitted, count) ** 2 / divisor).sum()
    inner = max(fitted @ fitted - apart, 1e-9 * rows) / (rows - groups)
    between = (apart - (groups - 1) * inner) / (rows - sizes @ sizes / rows)
    between = max(between, 1e-3 * inner)
    trust = sizes * between / (sizes * between + inner)
    noise = np.sqrt(between * (1 - trust)) * rng.standard_normal(count)
    return np.asarray(trust * np.bincount(group, residuals, count) / divisor + noise)
