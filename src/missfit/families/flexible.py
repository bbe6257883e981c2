"""The flexible family: any shape of distribution, shifted by the predictors."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from missfit.data.table import Column
from missfit.errors import ModelError
from missfit.families.base import Derivatives, Family, Response
from missfit.families.categorical import between_cuts
from missfit.families.designs import Design, Sparse
from missfit.families.links import Link, Probit, SkewedProbit
from missfit.families.scores import ScoreMap, score_map
from missfit.numerics.arrays import Array, Index
from missfit.numerics.gaussian import LOG_2PI
from missfit.numerics.lookup import Polyline


@dataclass(frozen=True)
class Flexible(Family):
    r"""$P(Y \le y) = F(h(y) - \eta)$, with h increasing and estimated.

    h is piecewise linear in the normal score of y, and its values at the knots are
    the cut points. With few distinct values there is a cut between each two, which
    is the ordinal probit model.

    Parameters
    ----------
    skew
        Of the error distribution F, between -1 and 1; 0 is the normal. Left out, it
        is chosen from the data.
    discrete
        Allow only the values that were seen, however many they are.
    values
        For `mf.simulate`: a sample that shows the shape. A fit uses its data.
    """

    skew: float | None = None
    discrete: bool = False
    values: Sequence[float] | Array | None = field(
        default=None, repr=False, compare=False
    )
    learnt: ScoreMap | None = field(default=None, repr=False, compare=False)

    name = "flexible"
    separable = True

    def __post_init__(self) -> None:
        if self.skew is not None and not -1 < self.skew < 1:
            raise ModelError(f"skew must lie between -1 and 1, not {self.skew!r}.")

    @cached_property
    def map(self) -> ScoreMap:
        if self.learnt is not None:
            return self.learnt
        if self.values is None:
            raise ModelError(
                "The flexible family takes its shape from data. To simulate from it, "
                "give mf.families.Flexible(values=a sample), or use fit.simulate()."
            )
        return score_map(np.asarray(self.values, dtype=float), None, self.discrete)

    @property
    def link(self) -> Link:
        return SkewedProbit(self.skew) if self.skew else Probit()

    @property
    def label(self) -> str:
        return self.name + (f", error skew {self.skew:.2f}" if self.skew else "")

    @property
    def n_cuts(self) -> int:
        return len(self.map.knots)

    def bind(self, column: Column, counts: Array | None) -> Family:
        own = None if counts is None else counts[column.seen]
        return replace(self, learnt=score_map(column.observed, own, self.discrete))

    def prepare(self, y: Array, known: Array | None) -> Response:
        """An atom needs h at its interval's ends; other values, h and its slope."""
        shape = self.map
        atoms, which = shape.atoms_among(y)
        upper, lower = shape.upper[which], shape.lower[which]
        first, constant = shape.score_and_slope(y)
        second = first.copy()
        first[atoms], second[atoms] = (
            np.where(np.isinf(s), 0, s) for s in (upper, lower)
        )
        return atoms, np.isfinite(upper), np.isfinite(lower), constant, first, second

    def cut_designs(self, response: Response) -> list[Design]:
        atoms, *_, first, second = response
        if self.n_cuts == 1:
            only = Sparse(1, [np.zeros(len(first), np.intp)], [np.ones(len(first))])
            return [only, only]
        piece, along = self._locate(first)
        height = Sparse(self.n_cuts, [piece, piece + 1], [1 - along, along])
        piece = piece.copy()
        right = self._pieces.slopes.take(piece)
        left = -right
        piece[atoms], right[atoms] = self._locate(second[atoms])
        left[atoms] = 1 - right[atoms]
        return [height, Sparse(self.n_cuts, [piece, piece + 1], [left, right])]

    def derivatives(
        self, response: Response, eta: Sequence[Array], order: int
    ) -> Derivatives:
        atoms, has_upper, has_lower, constant, *_ = response
        if len(atoms) == len(constant):
            return between_cuts(self.link, has_upper, has_lower, eta, order)
        value, bend, curve = self.link.log_density(eta[1] - eta[0])
        value += np.log(eta[2]) + constant
        first, second = [], {}
        if order > 0:
            first = [-bend, bend, np.broadcast_to(1 / eta[2], value.shape).copy()]
        if order > 1:
            curve = np.broadcast_to(curve, value.shape)
            second = {(0, 0): +curve, (0, 1): -curve, (1, 1): +curve}
            second[2, 2] = -np.square(first[2])
        if len(atoms):
            own = [slot[..., atoms] for slot in eta]
            tied = between_cuts(self.link, has_upper, has_lower, own, order)
            value[..., atoms] = tied.value
            for whole, part in zip(first, tied.first, strict=True):
                whole[..., atoms] = part
            for pair, part in tied.second.items():
                second.setdefault(pair, np.zeros(value.shape))[..., atoms] = part
        return Derivatives(value, first, second)

    def start(self, y: Array, known: Array | None) -> list[float]:
        knots = self.map.knots
        return list(knots + (self.skew or 0) * (np.sqrt(1 + knots**2) - 1))

    def mean(self, eta: Sequence[Array], cuts: Array) -> list[Array]:
        shape = self.map
        middles = self._height((shape.scores[1:] + shape.scores[:-1]) / 2, cuts)
        # The sum is dear, so it is tabulated on a fixed lattice and interpolated.
        low, high = np.clip([eta[0].min(), eta[0].max()], cuts[0] - 9, cuts[-1] + 9)
        grid = np.arange(np.floor(low * 100) - 1, np.ceil(high * 100) + 2) / 100
        above = np.exp(self.link.log_survival(middles - grid[:, None]))
        return [
            shape.values[0] + np.interp(eta[0], grid, above @ np.diff(shape.values))
        ]

    def draw(
        self,
        eta: Sequence[Array],
        cuts: Array,
        known: Array | None,
        rng: np.random.Generator,
    ) -> Array:
        latent = eta[0] + self.link.quantile(rng.random(len(eta[0])))
        if self.map.is_discrete:
            return self.map.atoms[np.searchsorted(cuts, latent)]
        heights = self._height(self.map.scores, cuts)
        return np.asarray(np.interp(latent, heights, self.map.values))

    def support(self, y: Array, known: Array | None) -> tuple[Array, Array] | None:
        atoms = self.map.atoms
        return (atoms, np.zeros(len(atoms))) if self.map.is_discrete else None

    def to_line(self, y: Array) -> Array:
        return self.map.score(y)

    def from_line(self, t: Array) -> tuple[Array, Array]:
        """An atom's probability is spread over its interval like a normal density."""
        y, log_slope = self.map.value_and_slope(t)
        atoms, which = self.map.atoms_among(y)
        log_slope[atoms] = (
            -(t[atoms] ** 2 + LOG_2PI) / 2 - np.log(self.map.atom_mass)[which]
        )
        return y, log_slope

    def _locate(self, scores: Array) -> tuple[Index, Array]:
        knots = self.map.knots
        piece = self._pieces.piece(scores)
        return piece, (scores - knots.take(piece)) * self._pieces.slopes.take(piece)

    @cached_property
    def _pieces(self) -> Polyline:
        return Polyline(self.map.knots, np.arange(float(self.n_cuts)), 0, 1)

    def _height(self, scores: Array, cuts: Array) -> Array:
        if len(cuts) == 1:
            return np.full(len(scores), cuts[0])
        piece, along = self._locate(scores)
        return np.asarray(cuts[piece] + along * np.diff(cuts)[piece])
