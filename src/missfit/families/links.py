"""Links for probabilities, each given as the distribution F of a latent error."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, log_ndtr, logit, ndtri

from missfit.errors import ModelError
from missfit.numerics.arrays import Array
from missfit.numerics.gaussian import LOG_2PI
from missfit.numerics.special import bounded_exp, softplus


class Link:
    def log_cdf(self, r: Array) -> Array:
        raise NotImplementedError

    def log_survival(self, r: Array) -> Array:
        return self.log_cdf(-r)

    def log_density(self, r: Array) -> tuple[Array, Array, Array | float]:
        """The log density and its first two derivatives."""
        raise NotImplementedError

    def quantile(self, p: Array) -> Array:
        raise NotImplementedError

    def cdf(self, r: Array) -> Array:
        return np.asarray(np.exp(self.log_cdf(r)))


class Logit(Link):
    def log_cdf(self, r: Array) -> Array:
        return -softplus(-r)

    def log_density(self, r: Array) -> tuple[Array, Array, Array]:
        p = expit(r)
        return r - 2 * softplus(r), 1 - 2 * p, -2 * p * (1 - p)

    def quantile(self, p: Array) -> Array:
        return np.asarray(logit(p))


class Probit(Link):
    def log_cdf(self, r: Array) -> Array:
        return np.asarray(log_ndtr(r))

    def log_density(self, r: Array) -> tuple[Array, Array, float]:
        return -0.5 * (r * r + LOG_2PI), -r, -1.0

    def quantile(self, p: Array) -> Array:
        return np.asarray(ndtri(p))


class Cloglog(Link):
    def log_cdf(self, r: Array) -> Array:
        rate = bounded_exp(np.maximum(r, -40))
        return np.where(r < -40, r, np.log(-np.expm1(-rate)))

    def log_survival(self, r: Array) -> Array:
        return -bounded_exp(r)

    def log_density(self, r: Array) -> tuple[Array, Array, Array]:
        rate = bounded_exp(r)
        return r - rate, 1 - rate, -rate

    def quantile(self, p: Array) -> Array:
        return np.asarray(np.log(-np.log1p(-p)))


@dataclass(frozen=True)
class SkewedProbit(Link):
    r"""$F(r) = \Phi(e)$, $e = (a - s\sqrt{1 - s^2 + a^2})/(1 - s^2)$, $a = r + s$.

    The sinh-arcsinh distribution (Jones and Pewsey 2009), rescaled so that its median
    and its density there do not depend on the skew s, which lies in (-1, 1).
    """

    skew: float

    def _normal(self, r: Array) -> tuple[Array, Array, Array]:
        a, rest = r + self.skew, 1 - self.skew**2
        q = np.sqrt(rest + a * a)
        return (a - self.skew * q) / rest, a, q

    def log_cdf(self, r: Array) -> Array:
        return np.asarray(log_ndtr(self._normal(r)[0]))

    def log_survival(self, r: Array) -> Array:
        return np.asarray(log_ndtr(-self._normal(r)[0]))

    def log_density(self, r: Array) -> tuple[Array, Array, Array]:
        e, a, q = self._normal(r)
        slope = (1 - self.skew * a / q) / (1 - self.skew**2)
        bend = -self.skew / (q * q * q)
        ratio = bend / slope
        value = np.log(slope) - 0.5 * (e * e + LOG_2PI)
        second = -slope * slope - e * bend - ratio * (3 * a / (q * q) + ratio)
        return value, ratio - e * slope, second

    def quantile(self, p: Array) -> Array:
        e = ndtri(p)
        return np.asarray(e + self.skew * (np.sqrt(1 + e * e) - 1))


LINKS = {"logit": Logit(), "probit": Probit(), "cloglog": Cloglog()}


def check_link(name: str) -> None:
    if name not in LINKS:
        raise ModelError(f"{name!r} is not a link. Choose from {', '.join(LINKS)}.")
