"""The multivariate t: a normal in which each row has its own, unseen, precision."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np
from scipy.linalg import block_diag

from missfit.likelihood.multivariate import SIMULTANEOUS, Information, Prior, Step
from missfit.likelihood.multivariate.blocks import Conditioned
from missfit.likelihood.multivariate.louis import Withheld
from missfit.likelihood.multivariate.normal import NormalModel
from missfit.likelihood.multivariate.regression import Moments, squares_of
from missfit.likelihood.multivariate.tails import LEAST_DF, MOST_DF, Tails
from missfit.numerics.arrays import Array, Index

_OBSERVED = ("ecme", "aecm", "auto", SIMULTANEOUS)  # df maximises the seen likelihood
_EXPANDED = ("px-em", "aecm", "auto")  # the scale is divided by the rows' total weight
_ONE_CYCLE = ("em", "px-em", SIMULTANEOUS)  # no E-step follows that for df


class StudentModel(NormalModel):
    """With `df=None`, theta ends with its logarithm."""

    def __init__(
        self,
        values: Array,
        design: Array | None,
        weights: Array,
        ridge: float = 0.0,
        df: float | None = None,
    ) -> None:
        super().__init__(values, design, weights, ridge)
        self.df = df
        sizes = [len(block.rows) for block in self.blocks]
        self._order = np.concatenate([block.rows for block in self.blocks])
        self._cuts = np.cumsum(sizes)[:-1]

    @property
    def size(self) -> int:
        return self.regression.size + (self.df is None)

    def start(self, rng: np.random.Generator | None = None) -> Array:
        df = 6.0 if rng is None else rng.uniform(2, 30)
        return self._with_df(self.regression.start(rng), df)

    def closed_form(self) -> None:
        return None

    def df_at(self, theta: Array) -> float:
        if self.df is not None:
            return self.df
        if theta[-1] >= math.log(MOST_DF) - 1e-9:
            return MOST_DF
        return (
            LEAST_DF if theta[-1] <= math.log(LEAST_DF) + 1e-9 else math.exp(theta[-1])
        )

    def row_scales(self, theta: Array) -> Array:
        tails = self._tails(list(self._given(self.regression.point(theta))))
        return tails.scales(self.df_at(theta))[np.argsort(self._order)]

    def step(self, theta: Array, method: str) -> Step:
        """The cycle for df comes first, so that both share one conditioning."""
        point, df = self.regression.point(theta), self.df_at(theta)
        given = list(self._given(point))
        tails = self._tails(given)
        llf = tails.llf(df) - point.log_determinant * tails.weights.sum() / 2
        expanded = method in _EXPANDED and not self.regression.ridge

        new_df, df_decrement = df, 0.0
        if self.df is None:
            if method in _OBSERVED:
                new_df = tails.most_likely(df)
            else:
                new_df = tails.expected_best(df, expanded)
            if not new_df == df in (LEAST_DF, MOST_DF):
                df_decrement = tails.score(df) ** 2 / abs(tails.information(df))

        scales, parts = tails.scales(df if method in _ONE_CYCLE else new_df), []
        for own, counts, scale in zip(
            given, self._by_pattern, np.split(scales, self._cuts), strict=True
        ):
            llf -= counts @ own.log_determinant / 2
            parts.append(self._moments(own.block, own.residuals, scale))
            parts[-1].squares[...] += own.total_spread(counts)
        following, decrement = self.regression.maximise(
            point,
            Moments.total(parts),
            float(tails.weights @ scales) if expanded else None,
        )
        return Step(
            llf,
            self.regression.penalty(point),
            decrement + df_decrement,
            self._with_df(following, new_df),
            collapsing=self.regression.collapsing(point, self.blocks),
        )

    def information(self, theta: Array) -> Information:
        """The precisions are integrated out of df's own information, as in ECME."""
        point, df = self.regression.point(theta), self.df_at(theta)
        withheld, size = Withheld(self.regression), self.regression.size
        between, shared, parts, about_df = (
            np.zeros((size, size)),
            np.zeros(size),
            [],
            0.0,
        )
        for given in self._given(point):
            block, tails = given.block, self._tails([given])
            scales = tails.scales(df)
            withheld.add(given, self._design(block), tails.weights, scales)
            parts.append(self._moments(block, given.residuals, scales))
            variances = tails.weights * 2 * scales / (df + tails.distances)
            slopes = tails.weights * tails.scale_slopes(df)
            for run, products in self._products(given):
                between += squares_of(products, variances[run])
                shared += products @ slopes[run]
            about_df += tails.information(df)
        moments = Moments.total(parts)
        complete, tangent = self.regression.complete_information(point, moments)
        missing = withheld.total() + between
        if self.df is not None:
            return Information(complete, missing, tangent)
        missing = block_diag(missing, 0.0)
        missing[-1, :-1] = missing[:-1, -1] = shared
        return Information(
            block_diag(complete, about_df), missing, block_diag(tangent, 1)
        )

    def scores(self, theta: Array) -> Iterator[tuple[Array, Index]]:
        point, df = self.regression.point(theta), self.df_at(theta)
        for given in self._given(point):
            tails = self._tails([given])
            scales, in_df = tails.scales(df), tails.scores(df)
            for run, products in self._products(given):
                own = products * scales[run]
                own += self.regression.excess_spread(point, given, run)
                own = own if self.df else np.vstack([own, in_df[run]])
                yield own, given.block.rows[run]

    def draw(self, theta: Array, prior: Prior, rng: np.random.Generator) -> Array:
        point = self.regression.point(theta)
        given = list(self._given(point))
        df = self.df or self._tails(given).draw(math.exp(theta[-1]), rng)
        parts = []
        for own in given:
            scales = _gamma_scales(own, df, rng)
            parts.append(self._moments(own.block, own.drawn(rng, scales), scales))
        drawn = self.regression.draw(point, Moments.total(parts), prior, rng)
        return self._with_df(drawn, df)

    def _drawn_scales(
        self, theta: Array, given: Conditioned, rng: np.random.Generator
    ) -> Array:
        return _gamma_scales(given, self.df_at(theta), rng)

    def _with_df(self, theta: Array, df: float) -> Array:
        return theta if self.df else np.append(theta, math.log(df))

    def _tails(self, given: Sequence[Conditioned]) -> Tails:
        blocks = [own.block for own in given]
        return Tails(
            np.concatenate([own.distances for own in given]),
            np.repeat([b.dimension for b in blocks], [len(b.rows) for b in blocks]),
            np.concatenate([self.weights[b.rows] for b in blocks]),
        )


def _gamma_scales(given: Conditioned, df: float, rng: np.random.Generator) -> Array:
    rates = (df + given.distances) / 2
    return rng.standard_gamma((df + given.block.dimension) / 2, len(rates)) / rates
