"""Families for counts, with a log link."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import digamma, expit, gammaln

from missfit.families.base import Derivatives, Family, Response, Shape
from missfit.numerics.arrays import Array, Mask
from missfit.numerics.special import bounded_exp, softplus, trigamma

Generator = np.random.Generator


class Count(Family):
    separable = True
    domain = "whole numbers from 0 up"

    @property
    def ratio(self) -> str:
        return "rate ratio"

    @property
    def mean_range(self) -> tuple[float, float]:
        return 0, np.inf

    def invalid(self, y: Array, known: Array | None) -> Mask:
        return np.asarray((y < 0) | (y != np.round(y)))

    def prepare(self, y: Array, known: Array | None) -> Response:
        return y, -gammaln(y + 1)

    def mean(self, eta: Sequence[Array], cuts: Array) -> list[Array]:
        return [bounded_exp(eta[0])]

    def support(self, y: Array, known: Array | None) -> tuple[Array, Array]:
        return self.strided(y, 0)

    def strided(self, y: Array, level: int, exact: float = 0) -> tuple[Array, Array]:
        """Every count to 40 past `exact`, then strides under a Poisson's deviation.

        The stride grows smoothly, which keeps a smooth sum exact to rounding. Each
        level divides it by three, until every count is listed, and goes twice as far.
        """
        top, growth = (5 * y.max() + 40) * 2**level, 0.16 / 9**level
        steps = np.arange(exact + 70 + np.sqrt(top / growth))
        if len(steps) > top:
            return np.arange(top + 1), np.zeros(int(top) + 1)
        past = (steps - exact - 60) / 3
        beyond = 3 * softplus(past)
        values = np.where(past < -10, steps, steps + growth * beyond**2)
        strides = 1 + 2 * growth * beyond * expit(past)
        return values[values <= top], np.log(strides[values <= top])


@dataclass(frozen=True)
class Poisson(Count):
    r"""$\log f(y) = y\eta - e^\eta - \log y!$."""

    name = "poisson"

    def derivatives(
        self, response: Response, eta: Sequence[Array], order: int
    ) -> Derivatives:
        (y, constant), mu = response, bounded_exp(eta[0])
        value = y * eta[0] - mu + constant
        if order == 0:
            return Derivatives(value)
        return Derivatives(value, [y - mu], {(0, 0): -mu})

    def start(self, y: Array, known: Array | None) -> list[float]:
        return [np.log(y.mean())]

    def draw(
        self, eta: Sequence[Array], cuts: Array, known: Array | None, rng: Generator
    ) -> Array:
        return rng.poisson(np.exp(eta[0])).astype(float)


@dataclass(frozen=True)
class NegativeBinomial(Count):
    r"""Mean $\mu = e^\eta$ and variance $\mu + \mu^2/\phi$."""

    name = "negbin"

    @property
    def shapes(self) -> tuple[Shape, ...]:
        return (Shape("phi", 1.0, np.log(1e6), "the counts are in effect Poisson"),)

    def derivatives(
        self, response: Response, eta: Sequence[Array], order: int
    ) -> Derivatives:
        (y, constant), phi = response, bounded_exp(eta[1])
        odds = eta[0] - eta[1]
        log_term = softplus(odds)
        value = (gammaln(y + phi) - gammaln(phi) + constant) + y * odds
        value -= (y + phi) * log_term
        if order == 0:
            return Derivatives(value)
        share = np.exp(odds - log_term)
        by_mean = y - (y + phi) * share
        own = phi * (digamma(y + phi) - digamma(phi) - log_term)
        if order == 1:
            return Derivatives(value, [by_mean, own - by_mean])
        curve = (y + phi) * share * (1 - share)
        tails = phi * phi * (trigamma(y + phi) - trigamma(phi))
        second = {
            (0, 0): -curve,
            (0, 1): curve - phi * share,
            (1, 1): own + tails + 2 * phi * share - curve,
        }
        return Derivatives(value, [by_mean, own - by_mean], second)

    def start(self, y: Array, known: Array | None) -> list[float]:
        excess = max(y.var() - y.mean(), 0.05 * y.mean())
        return [np.log(y.mean()), np.log(y.mean() ** 2 / excess)]

    def draw(
        self, eta: Sequence[Array], cuts: Array, known: Array | None, rng: Generator
    ) -> Array:
        rate = rng.gamma(np.exp(eta[1]), np.exp(eta[0] - eta[1]))
        return rng.poisson(rate).astype(float)
