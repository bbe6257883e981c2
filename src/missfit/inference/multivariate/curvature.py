"""The observed information of a joint model, by Louis's formula or by SEM."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dsygst

from missfit.likelihood.multivariate import SIMULTANEOUS, JointModel
from missfit.numerics.arrays import Array, Mask
from missfit.numerics.rank import independent_columns

MAX_PARAMETERS = 5_200
CHEAP_PARAMETERS = 1_500  # up to which the information may be found unasked
# The share of a direction's complete information below which the data have none.
_NONE = 1e-5
_SEM_STEP = 1e-3  # in complete-data standard errors


@dataclass(frozen=True)
class Curvature:
    """In directions along which complete data would give independent unit errors.

    The gaps withhold the share `fractions` (increasing) of the information along each.
    """

    fractions: Array  # (D,)
    directions: Array  # (P, D), in the coordinates of the model's scores
    moves: Array  # (T, D), in theta
    asymmetry: float = 0.0  # of SEM's matrix, which is symmetric but for its error

    @staticmethod
    def at(model: JointModel, theta: Array, sem: bool = False) -> Curvature:
        information = model.information(theta)
        # An empty cell leaves its means with no information, but for rounding.
        used = information.complete.diagonal() > 1e-20
        complete = np.where(used & used[:, None], information.complete, 0)
        kept, root = independent_columns(complete, 1e-13)

        def unwhitened(vectors: Array) -> Array:
            directions = np.zeros((len(complete), len(kept)))
            directions[kept] = solve_triangular(root, vectors, trans="T", lower=True)
            return directions

        asymmetry, missing = 0.0, information.missing[np.ix_(kept, kept)]
        if sem:
            moves = information.tangent @ unwhitened(np.eye(len(kept)))
            missing = _rate_matrix(model, theta, moves)
            asymmetry = float(np.abs(missing - missing.T).max(initial=0))
        elif len(kept):
            missing = dsygst(missing, root, lower=True)[0]
        fractions, turn = np.linalg.eigh(missing, "L")
        directions = unwhitened(turn)
        return Curvature(
            fractions, directions, information.tangent @ directions, asymmetry
        )

    @property
    def known(self) -> Mask:
        return self.fractions < 1 - _NONE

    @property
    def is_saddle(self) -> bool:
        return bool((self.fractions > 1 + _NONE).any())

    @property
    def worst(self) -> float:
        return float(np.clip(self.fractions.max(initial=0), 0, 1))

    @property
    def factor(self) -> Array:
        """F, shape (T, D), with FF' the inverse of the observed information."""
        return self.moves[:, self.known] / np.sqrt(1 - self.fractions[self.known])

    def standardised(self, scores: Array) -> Array:
        """From scores (P, n) to their effects, as multiples of `factor`'s columns."""
        known = self.known
        return np.asarray(
            (self.directions[:, known] / np.sqrt(1 - self.fractions[known])).T @ scores
        )


def _rate_matrix(model: JointModel, theta: Array, moves: Array) -> Array:
    """The derivative of the EM map, from EM's own code (Meng and Rubin 1991)."""
    changes = np.empty_like(moves)
    for k, move in enumerate(_SEM_STEP * moves.T):
        up, down = (model.step(theta + s * move, SIMULTANEOUS) for s in (1, -1))
        changes[:, k] = (up.following - down.following) / (2 * _SEM_STEP)
    metric = np.reshape(model.step(theta, SIMULTANEOUS).metric, (-1, 1))
    return np.asarray(np.linalg.lstsq(moves * metric, changes * metric, rcond=1e-14)[0])
