"""What the beta and the Dirichlet share: bounds, and a policy for values on them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import ClassVar, Self

import numpy as np

from missfit.errors import ModelError
from missfit.families.base import Derivatives, Family, Response
from missfit.numerics.arrays import Array
from missfit.numerics.jets import Jet
from missfit.numerics.special import bounded_exp, log_gamma

# Smaller shapes would overflow in a second derivative.
SMALLEST_SHAPE = 1e-100


@dataclass(frozen=True)
class Bounded(Family):
    link: str = "logit"
    bounds: tuple[float, float] = (0.0, 1.0)
    boundary: str = "error"
    resolution: float | None = None
    # A squeeze is the same as wider bounds. These are the bounds before it.
    original: tuple[float, float] | None = field(default=None, kw_only=True, repr=False)

    policies: ClassVar[tuple[str, ...]] = ("error", "squeeze", "censor")

    def __post_init__(self) -> None:
        ends = list(self.bounds) if np.iterable(self.bounds) else []
        numbers = len(ends) == 2 and all(isinstance(end, Real) for end in ends)
        if not (numbers and -np.inf < ends[0] < ends[1] < np.inf):
            raise ModelError(f"bounds must be (low, high), not {self.bounds!r}.")
        if self.boundary not in self.policies:
            *others, last = map(repr, self.policies)
            raise ModelError(
                f"boundary is {', '.join(others)} or {last}, not {self.boundary!r}."
            )
        largest = self.width / self.n_shares
        if self.boundary != "censor":
            if self.resolution is not None:
                raise ModelError("resolution is used only with boundary='censor'.")
        elif not (isinstance(self.resolution, Real) and 0 < self._eps < largest):
            raise ModelError(
                "boundary='censor' needs a resolution, the distance within which a "
                f"value is recorded as the bound: above 0 and below {largest:.6g}, not "
                f"{self.resolution!r}."
            )

    @property
    def n_shares(self) -> int:
        """How many shares add up to 1; a beta's are its value and the rest."""
        return 2

    @property
    def width(self) -> float:
        return self.bounds[1] - self.bounds[0]

    @property
    def mean_range(self) -> tuple[float, float]:
        return self.bounds

    @property
    def label(self) -> str:
        low, high = self._limits
        between = "" if (low, high) == (0, 1) else f", between {low:.6g} and {high:.6g}"
        policy = {
            "squeeze": ", squeezed off the bounds",
            "censor": f", censored within {self._eps:.6g} of a bound",
        }.get("squeeze" if self.original else self.boundary, "")
        return f"{self.name}, {self.link} link{between}{policy}"

    @property
    def _limits(self) -> tuple[float, float]:
        """The bounds of the data."""
        return self.original or self.bounds

    @property
    def _eps(self) -> float:
        return self.resolution or 0.0

    def squeezed(self, rows: float) -> Self:
        """The family with its squeeze, if it has one, fixed for so many rows."""
        if self.boundary != "squeeze":
            return self
        low, high = self.bounds
        margin = self.width / (self.n_shares * (max(float(rows), 2) - 1))
        wider = low - margin, high + (self.n_shares - 1) * margin
        return replace(self, bounds=wider, boundary="error", original=(low, high))

    def share(self, y: Array) -> Array:
        return (y - self.bounds[0]) / self.width

    def _value(self, share: Array) -> Array:
        """The inverse of `share`, kept off the bounds, where there is no density."""
        y = self.bounds[0] + self.width * np.maximum(share, 1e-300)
        inside = np.nextafter(self.bounds, self.bounds[::-1])
        return np.asarray(np.clip(y, *(self.original or inside)))

    def concentrations(self, eta: Sequence[Array]) -> list[Array]:
        """The shape of each share."""
        raise NotImplementedError

    def in_slots(
        self, jet: Jet, eta: Sequence[Array], shapes: Sequence[Array], order: int
    ) -> Jet:
        """A jet whose first variables are the `shapes`, as one in the slots."""
        raise NotImplementedError

    def log_density(self, response: Response, eta: Sequence[Array], order: int) -> Jet:
        raise NotImplementedError

    def derivatives(
        self, response: Response, eta: Sequence[Array], order: int
    ) -> Derivatives:
        count = len(self.mean_labels) + len(self.shapes)
        return as_derivatives(self.log_density(response, eta, order), count, order)


def log_gamma_of_phi(eta: Sequence[Array], slot: int, order: int) -> Jet:
    """log Γ(φ). Apart from the shapes, it is usually one number for all rows."""
    phi = precision(eta[slot])
    found = log_gamma(phi, order)
    jet: Jet = {(): found[0]}
    if order > 0:
        jet[slot,] = phi * found[1]
    if order > 1:
        jet[slot, slot] = jet[slot,] + phi * phi * found[2]
    return jet


def precision(slot: Array) -> Array:
    return np.maximum(bounded_exp(slot), SMALLEST_SHAPE)


def as_derivatives(jet: Jet, count: int, order: int) -> Derivatives:
    zero = np.zeros(jet[()].shape[-1])
    first = [jet.get((j,), zero) for j in range(count * (order > 0))]
    second = {(key[0], key[1]): x for key, x in jet.items() if len(key) == 2}
    return Derivatives(jet[()], first, second)
