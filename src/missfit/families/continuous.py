"""Families for measurements. The second slot is always a log precision."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import digamma, gammaln

from missfit.errors import ModelError
from missfit.families.base import Derivatives, Family, Response, Shape
from missfit.numerics.arrays import Array, Mask
from missfit.numerics.gaussian import LOG_2PI
from missfit.numerics.special import bounded_exp, trigamma

Generator = np.random.Generator

# A residual this small beside the response's own spread is rounding error.
SIGMA = Shape("sigma", power=-0.5, limit=float(np.log(1e14)))
PHI = Shape("phi", limit=float(np.log(1e10)))


@dataclass(frozen=True)
class Normal(Family):
    r"""$y \sim N(\eta, \sigma^2/w)$; `weights` names a column of known precisions w."""

    weights: str | None = None

    name = "normal"
    standardised = True

    @property
    def label(self) -> str:
        weighted = f", precision weights {self.weights}" if self.weights else ""
        return self.name + weighted

    @property
    def shapes(self) -> tuple[Shape, ...]:
        return (replace(SIGMA, limit=np.inf) if self.weights else SIGMA,)

    @property
    def known_column(self) -> str | None:
        return self.weights

    def prepare(self, y: Array, known: Array | None) -> Response:
        weights = 1.0 if known is None else known
        return y, weights, (np.log(weights) - LOG_2PI) / 2

    def derivatives(
        self, response: Response, eta: Sequence[Array], order: int
    ) -> Derivatives:
        y, weights, constant = response
        precision = weights * bounded_exp(eta[1])
        residual = y - eta[0]
        pull = precision * residual
        half_square = 0.5 * pull * residual
        value = (constant + 0.5 * eta[1]) - half_square
        if order == 0:
            return Derivatives(value)
        second = {(0, 0): -precision, (0, 1): pull, (1, 1): -half_square}
        return Derivatives(value, [pull, 0.5 - half_square], second)

    def start(self, y: Array, known: Array | None) -> list[float]:
        weights = 1.0 if known is None else known
        return [y.mean(), -np.log(np.mean(weights * (y - y.mean()) ** 2))]

    def mean(self, eta: Sequence[Array], cuts: Array) -> list[Array]:
        return [eta[0]]

    def draw(
        self, eta: Sequence[Array], cuts: Array, known: Array | None, rng: Generator
    ) -> Array:
        weights = 1.0 if known is None else known
        return rng.normal(eta[0], np.exp(-eta[1] / 2) / np.sqrt(weights))


class _Positive(Family):
    domain = "numbers above 0"

    @property
    def ratio(self) -> str:
        return "ratio"

    @property
    def mean_range(self) -> tuple[float, float]:
        return 0, np.inf

    def invalid(self, y: Array, known: Array | None) -> Mask:
        return y <= 0

    def to_line(self, y: Array) -> Array:
        return np.log(y)

    def from_line(self, t: Array) -> tuple[Array, Array]:
        return np.exp(t), t


@dataclass(frozen=True)
class Lognormal(_Positive):
    r"""$\log y \sim N(\eta, \sigma^2)$."""

    name = "lognormal"

    @property
    def shapes(self) -> tuple[Shape, ...]:
        return (SIGMA,)

    def prepare(self, y: Array, known: Array | None) -> Response:
        logs = np.log(y)
        return logs, 1.0, -logs - LOG_2PI / 2

    def derivatives(
        self, response: Response, eta: Sequence[Array], order: int
    ) -> Derivatives:
        return Normal().derivatives(response, eta, order)

    def start(self, y: Array, known: Array | None) -> list[float]:
        return Normal().start(np.log(y), None)

    def mean(self, eta: Sequence[Array], cuts: Array) -> list[Array]:
        return [bounded_exp(eta[0] + np.exp(-eta[1]) / 2)]

    def draw(
        self, eta: Sequence[Array], cuts: Array, known: Array | None, rng: Generator
    ) -> Array:
        return np.exp(Normal().draw(eta, cuts, None, rng))


@dataclass(frozen=True)
class Gamma(_Positive):
    r"""Mean $\mu = e^\eta$ and shape $\phi$, so the variance is $\mu^2/\phi$."""

    name = "gamma"

    @property
    def shapes(self) -> tuple[Shape, ...]:
        return (PHI,)

    def prepare(self, y: Array, known: Array | None) -> Response:
        return (np.log(y),)

    def derivatives(
        self, response: Response, eta: Sequence[Array], order: int
    ) -> Derivatives:
        (logs,), phi = response, bounded_exp(eta[1])
        relative = bounded_exp(logs - eta[0])
        kernel = phi * (eta[1] + logs - eta[0] - relative)
        value = kernel - logs - gammaln(phi)
        if order == 0:
            return Derivatives(value)
        by_mean, by_phi = phi * (relative - 1), kernel + phi * (1 - digamma(phi))
        second = {
            (0, 0): -phi * relative,
            (0, 1): by_mean,
            (1, 1): by_phi + phi * (1 - phi * trigamma(phi)),
        }
        return Derivatives(value, [by_mean, by_phi], second)

    def start(self, y: Array, known: Array | None) -> list[float]:
        gap = np.log(y.mean()) - np.log(y).mean()
        return [np.log(y.mean()), -np.log(2 * gap)]

    def mean(self, eta: Sequence[Array], cuts: Array) -> list[Array]:
        return [bounded_exp(eta[0])]

    def draw(
        self, eta: Sequence[Array], cuts: Array, known: Array | None, rng: Generator
    ) -> Array:
        return rng.gamma(np.exp(eta[1]), np.exp(eta[0] - eta[1]))


@dataclass(frozen=True)
class StudentT(Family):
    r"""$y = \eta + \sigma t_\nu$. `df` fixes $\nu$; left out, it is estimated."""

    df: float | None = None

    name = "student_t"
    standardised = True

    def __post_init__(self) -> None:
        if self.df is not None and not 0 < self.df < np.inf:
            raise ModelError(f"df must be a positive number, not {self.df!r}.")

    @property
    def label(self) -> str:
        return self.name if self.df is None else f"{self.name}, {self.df:g} df"

    @property
    def shapes(self) -> tuple[Shape, ...]:
        tails = Shape("df", 1.0, np.log(1e5), "the errors are in effect normal")
        return (SIGMA, tails) if self.df is None else (SIGMA,)

    def _df(self, eta: Sequence[Array]) -> Array:
        return bounded_exp(eta[2]) if self.df is None else np.array([float(self.df)])

    def derivatives(
        self, response: Response, eta: Sequence[Array], order: int
    ) -> Derivatives:
        nu, precision = self._df(eta), bounded_exp(eta[1])
        residual = response[0] - eta[0]
        square = precision * residual * residual
        log_term = np.log1p(square / nu)
        constant = gammaln((nu + 1) / 2) - gammaln(nu / 2) - np.log(nu * np.pi) / 2
        value = constant + eta[1] / 2 - (nu + 1) / 2 * log_term
        if order == 0:
            return Derivatives(value)
        share = square / (nu + square)
        weight = (nu + 1) / (nu + square) * precision
        first = [weight * residual, 0.5 - (nu + 1) / 2 * share]
        second = {
            (0, 0): weight * (2 * share - 1),
            (0, 1): first[0] * (1 - share),
            (1, 1): -(nu + 1) / 2 * share * (1 - share),
        }
        if self.df is None:
            own = nu / 2 * (digamma((nu + 1) / 2) - digamma(nu / 2) - log_term)
            first.append(own - first[1])
            second[0, 2] = first[0] * (share - 1 / (nu + 1))
            second[1, 2] = -nu / 2 * share - second[1, 1]
            curve = nu * nu / 4 * (trigamma((nu + 1) / 2) - trigamma(nu / 2))
            second[2, 2] = own + curve + nu / 2 * share - second[1, 2]
        return Derivatives(value, first, second)

    def start(self, y: Array, known: Array | None) -> list[float]:
        middle = float(np.median(y))
        slots = [middle, -2 * np.log(np.abs(y - middle).mean()), np.log(8)]
        return slots[: 1 + len(self.shapes)]

    def mean(self, eta: Sequence[Array], cuts: Array) -> list[Array]:
        return [eta[0]]

    def draw(
        self, eta: Sequence[Array], cuts: Array, known: Array | None, rng: Generator
    ) -> Array:
        noise = rng.standard_t(self._df(eta), len(eta[0]))
        return np.asarray(eta[0] + np.exp(-eta[1] / 2) * noise)

    def to_line(self, y: Array) -> Array:
        return np.arcsinh(y)

    def from_line(self, t: Array) -> tuple[Array, Array]:
        return np.sinh(t), np.log(np.cosh(t))
