r"""Cook's local influence: the curvature $2 l' \Delta' I^{-1} \Delta l$.

Everything goes through a root $L$ of the inverse information, so that no matrix is
larger than parameters by rows.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import orth

from missfit.inference.fitted import Fitted
from missfit.numerics.arrays import Array

_STEP = 1e-4  # in standardised parameters, for a difference of scores


@dataclass(frozen=True)
class Curvatures:
    largest: float
    direction: Array
    per_row: Array
    moves: Array  # (perturbations, estimates), to first order


def of_cases(fitted: Fitted, gradient: Array, subset: bool) -> Curvatures:
    """For the estimates that have this `gradient` in theta; moves leave a case out."""
    model, root = fitted.model, _root(fitted, gradient if subset else None)
    scores = _scores(fitted, fitted.theta)
    whitened = root.T @ scores
    per_row = 2 * np.einsum("ij,ij->j", whitened, whitened)
    if model.counts is not None:
        whitened *= np.sqrt(model.counts)
    moves = scores.T @ -(gradient @ fitted.curvature.inverse).T
    return Curvatures(*_steepest(whitened), per_row, moves)


def of_parameters(
    perturbed: Sequence[tuple[Fitted, Array]], gradient: Array, subset: bool
) -> Curvatures:
    """Each fit has the steps in theta, (P, some), for a unit of its held parameters.

    The fits differ only in what those parameters multiply. Each row's curvature is
    for a perturbation of that row alone, in the direction of the largest.
    """
    fitted = perturbed[0][0]
    root = _root(fitted, gradient if subset else None)
    delta = np.hstack([-f.solution.totals.information @ d for f, d in perturbed])
    largest, direction = _steepest(root.T @ delta)
    whitened = np.zeros((root.shape[1], len(fitted.model.rows)))
    ends = np.cumsum([steps.shape[1] for _, steps in perturbed])[:-1]
    for (own, steps), share in zip(perturbed, np.split(direction, ends), strict=True):
        move = steps @ share
        size = _STEP / (np.abs(move).max() or 1)
        for h in (size, -size):
            whitened += root.T / (2 * h) @ _scores(own, own.theta + h * move)
    moves = (gradient @ fitted.curvature.inverse @ delta).T
    per_row = 2 * np.einsum("ij,ij->j", whitened, whitened)
    return Curvatures(largest, direction, per_row, moves)


def _scores(fitted: Fitted, theta: Array) -> Array:
    """Each row's, times its sampling weight. A count stands for so many cases."""
    model = fitted.model
    scores = np.zeros((len(theta), len(model.rows)))
    for units in fitted.likelihood.units(theta):
        scores[:, units.rows] = units.scores
    if model.counts is None:
        scores *= model.weights
    return scores


def _root(fitted: Fitted, gradient: Array | None) -> Array:
    """For a subset, of the inverse information less that of the other parameters."""
    values, vectors = np.linalg.eigh(fitted.curvature.inverse)
    root = (vectors * np.sqrt(np.abs(values)))[:, values > 1e-14 * values.max()]
    if gradient is None:
        return np.asarray(root)
    rows = gradient @ root
    return np.asarray(root @ orth(rows.T / np.linalg.norm(rows, axis=1), 1e-9))


def _steepest(whitened: Array) -> tuple[float, Array]:
    """The largest curvature, and its direction with the largest entry positive."""
    values, vectors = np.linalg.eigh(whitened @ whitened.T)
    direction = vectors[:, -1] @ whitened
    if not direction.any():  # nothing moves, so any direction will do
        direction = np.ones(len(direction))
    direction /= np.linalg.norm(direction) * np.sign(direction[abs(direction).argmax()])
    return 2 * float(values[-1]), direction
