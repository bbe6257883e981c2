"""The beta family, for a value between two bounds."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy.special import expit, logit

from missfit.data.table import Column
from missfit.errors import DataError, ModelError
from missfit.families.base import Family, Response, Shape
from missfit.families.bounded import (
    SMALLEST_SHAPE,
    Bounded,
    log_gamma_of_phi,
    precision,
)
from missfit.families.continuous import PHI
from missfit.families.links import LINKS, check_link
from missfit.numerics import beta
from missfit.numerics.arrays import Array, Mask
from missfit.numerics.jets import Jet, added, chained, log_total, placed, scaled, up_to

_REACH, _REACH_FROM_ZERO = 20.0, 200.0
_ENDS = ("zero", "one")


@dataclass(frozen=True)
class Beta(Bounded):
    r"""A value between two `bounds`, with shapes $\mu\phi$ and $(1 - \mu)\phi$.

    A value on a bound has no finite density. `boundary` says what becomes of it:

    - "error": it is refused.
    - "censor": it stands for any value within `resolution` of the bound, in the
      data's units. The mean is that of the values before they were so recorded.
    - "inflate": it is a true zero or one, with a probability of its own. The
      parameters `zero` and `one` are the odds of each bound against the values
      between. `masses` names those that exist when simulating, by default both; a
      fit takes them from the data.
    - "squeeze": every share y becomes (y (n - 1) + 1/2)/n (Smithson and Verkuilen
      2006). The results then depend on n.
    """

    masses: tuple[str, ...] | None = field(default=None, kw_only=True)

    name = "beta"
    policies = (*Bounded.policies, "inflate")

    def __post_init__(self) -> None:
        check_link(self.link)
        super().__post_init__()
        if self.masses is None:
            return
        if self.boundary != "inflate":
            raise ModelError("masses is used only with boundary='inflate'.")
        if not np.iterable(self.masses) or any(m not in _ENDS for m in self.masses):
            raise ModelError(
                f"masses is ('zero',), ('one',) or both, not {self.masses!r}."
            )

    @property
    def ends(self) -> list[int]:
        """The shares, 0 or 1, that have a mass. Their slots follow phi's."""
        named = _ENDS if self.masses is None else self.masses
        return [k for k in (0, 1) if self.boundary == "inflate" and _ENDS[k] in named]

    @property
    def _admitted(self) -> list[int]:
        return [0, 1] if self.boundary in ("censor", "squeeze") else self.ends

    @property
    def domain(self) -> str:  # type: ignore[override]
        low, high = (f"{end:.6g}" for end in self._limits)
        if self.original or len(self._admitted) == 2:
            return (
                f"numbers from {low} to {high}, or others, as in the family "
                "'beta(bounds=(0, 100))'"
            )
        between = f"numbers strictly between its bounds, {low} and {high}"
        if self.boundary == "inflate":
            return between + "".join(f", or {(low, high)[k]}" for k in self.ends)
        return (
            f"{between}, unless given others, as in 'beta(bounds=(0, 100))' (it admits "
            "values on them with boundary='censor' and a resolution if they are "
            "rounded, boundary='inflate' if they are exact, or boundary='squeeze')"
        )

    @property
    def label(self) -> str:
        if self.boundary != "inflate":
            return super().label
        where = " and ".join(f"{self.bounds[k]:.6g}" for k in self.ends)
        return f"{super().label}, inflated at {where or 'neither bound'}"

    @property
    def shapes(self) -> tuple[Shape, ...]:
        return (PHI, *(Shape(_ENDS[k]) for k in self.ends))

    @property
    def ratio(self) -> str | None:
        return "odds ratio" if self.link == "logit" else None

    def bind(self, column: Column, counts: Array | None) -> Family:
        y = column.observed
        if self.boundary == "inflate":
            if np.isin(y, self.bounds).all():
                raise DataError(
                    f"{column.name!r} has no value strictly between its bounds, so "
                    "there is no beta to fit. Choose the binomial family."
                )
            found = tuple(_ENDS[k] for k in (0, 1) if (y == self.bounds[k]).any())
            return replace(self, masses=found)
        if self.invalid(y, None).any():
            return self
        return self.squeezed(len(y) if counts is None else counts[column.seen].sum())

    def invalid(self, y: Array, known: Array | None) -> Mask:
        outside = (y <= self.bounds[0]) | (y >= self.bounds[1])
        for k in self._admitted:
            outside &= y != self.bounds[k]
        return outside

    @cached_property
    def reach(self) -> Array:
        """The logits past which a node is too near a bound to be represented."""
        return np.array([-_REACH if self.bounds[0] else -_REACH_FROM_ZERO, _REACH])

    @cached_property
    def tails(self) -> Array:
        """Two values past `reach`, each of which stands for that whole tail."""
        return np.asarray(
            self.bounds[0] + self.width * expit(self.reach + np.sign(self.reach))
        )

    def prepare(self, y: Array, known: Array | None) -> Response:
        ends = (0, 1) if self.boundary == "censor" else self.ends
        on = {(k, self._eps / self.width): y == self.bounds[k] for k in ends}
        if not self.ends:
            widths = expit(-np.abs(self.reach)).tolist()
            on |= {(k, widths[k]): y == self.tails[k] for k in (0, 1)}
        on = {key: cases for key, cases in on.items() if cases.any()}
        for cases in on.values():
            y = np.where(cases, sum(self.bounds) / 2, y)
        logs = np.log(self.share(y)), np.log((self.bounds[1] - y) / self.width)
        return *logs, -logs[0] - logs[1] - np.log(self.width), on

    def concentrations(self, eta: Sequence[Array]) -> list[Array]:
        link, phi = LINKS[self.link], precision(eta[1])
        shares = link.cdf(eta[0]), np.exp(link.log_survival(eta[0]))
        return [np.maximum(phi * share, SMALLEST_SHAPE) for share in shares]

    def in_slots(
        self, jet: Jet, eta: Sequence[Array], shapes: Sequence[Array], order: int
    ) -> Jet:
        if order == 0:
            return jet
        (a, b), (by_a, by_b) = shapes, (jet[0,], jet[1,])
        log_density, bend, _ = LINKS[self.link].log_density(eta[0])
        slope = precision(eta[1]) * np.exp(log_density)
        found = jet | {(0,): slope * (by_a - by_b), (1,): a * by_a + b * by_b}
        if order == 1:
            return found
        aa, bb = jet[0, 0], jet[1, 1]
        apart_a, apart_b, along_a, along_b = aa, bb, a * aa, b * bb
        if (0, 1) in jet:
            ab = jet[0, 1]
            apart_a, apart_b = aa - ab, bb - ab
            along_a, along_b = along_a + b * ab, along_b + a * ab
        found[0, 0] = found[0,] * bend + slope * slope * (apart_a + apart_b)
        found[0, 1] = found[0,] + slope * (along_a - along_b)
        found[1, 1] = found[1,] + a * along_a + b * along_b
        for k in (key[1] for key in jet if len(key) == 2 and key[0] == 0 < key[1] - 1):
            found[0, k] = slope * (jet[0, k] - jet[1, k])
            found[1, k] = a * jet[0, k] + b * jet[1, k]
        return found

    def log_density(self, response: Response, eta: Sequence[Array], order: int) -> Jet:
        log_y, log_rest, constant, on = response
        a, b = shapes = self.concentrations(eta)
        kernel = beta.log_kernel(a, b, log_y, log_rest, order)
        whole = added(log_gamma_of_phi(eta, 1, order), {(): constant})
        found = added(self.in_slots(kernel, eta, shapes, order), whole)
        if self.ends:
            inside, on_end = 1.0 - sum(on.values()), {k: x for (k, _), x in on.items()}
            odds = [
                scaled(mass, 1.0 * on_end.get(k, 0))
                for k, mass in zip(self.ends, self._odds(eta, order), strict=True)
            ]
            return added(scaled(found, inside), *odds, self._log_inside(eta, order))
        shape = found[()].shape
        for (k, within), cases in on.items():
            at = np.broadcast_to(cases, shape)
            slots = [np.broadcast_to(slot, shape)[at] for slot in eta]
            found = placed(found, self._tail(k, within, slots, order), at, shape)
        return found

    def _tail(self, end: int, within: float, eta: Sequence[Array], order: int) -> Jet:
        shapes = self.concentrations(eta)
        tail = beta.log_cdf(within, shapes[end], shapes[1 - end], order)
        swapped = chained(tail, {0: {(end,): 1}, 1: {(1 - end,): 1}})
        return self.in_slots(swapped, eta, shapes, order)

    def _odds(self, eta: Sequence[Array], order: int) -> list[Jet]:
        slots = range(2, 2 + len(self.ends))
        return [up_to(order, {(): eta[j], (j,): 1.0}) for j in slots]

    def _log_inside(self, eta: Sequence[Array], order: int) -> Jet:
        """The log probability of lying strictly between the bounds."""
        return scaled(log_total([{(): 0.0}, *self._odds(eta, order)], order), -1)

    def mixed(
        self, inside: Jet, at_ends: Sequence[Jet], eta: Sequence[Array], order: int
    ) -> Jet:
        """log E g, from log E g between the bounds and log g at each of `ends`."""
        masses = map(added, self._odds(eta, order), at_ends, strict=False)
        return added(log_total([inside, *masses], order), self._log_inside(eta, order))

    def _chances(self, eta: Sequence[Array]) -> tuple[Array, Array, Array]:
        """Of the lower bound, of the values between, and of the upper bound."""
        log_inside = self._log_inside(eta, 0)[()]
        odds = dict(zip(self.ends, eta[2:], strict=False))
        zero, one = (np.exp(odds.get(k, -np.inf) + log_inside) for k in (0, 1))
        return zero, np.exp(log_inside), one

    def start(self, y: Array, known: Array | None) -> list[float]:
        on = [y == self.bounds[k] for k in self.ends]
        margin = self._eps / self.width / 2
        share = np.clip(
            self.share(y[~np.any(on, axis=0)] if on else y), margin, 1 - margin
        )
        mean = share.mean()
        phi = max(mean * (1 - mean) / max(share.var(), 1e-300) - 1, 0.1)
        odds = [
            np.log(max(float(cases.sum()), 0.5) / max(len(share), 1)) for cases in on
        ]
        return [float(LINKS[self.link].quantile(np.asarray(mean))), np.log(phi), *odds]

    def mean(self, eta: Sequence[Array], cuts: Array) -> list[Array]:
        share = LINKS[self.link].cdf(eta[0])
        if self.ends:
            _, inside, one = self._chances(eta)
            share = inside * share + one
        return [self.bounds[0] + self.width * share]

    def draw(
        self,
        eta: Sequence[Array],
        cuts: Array,
        known: Array | None,
        rng: np.random.Generator,
    ) -> Array:
        a, b, *_ = np.broadcast_arrays(*self.concentrations(eta), *eta[2:])
        y = self._value(rng.beta(a, b))
        if self.ends:
            return self._inflated(y, eta, rng.random(y.shape))
        for end in self.bounds if self.boundary == "censor" else ():
            y[np.abs(y - end) < self._eps] = end
        return y

    def _inflated(self, y: Array, eta: Sequence[Array], uniforms: Array) -> Array:
        (zero, _, one), (low, high) = self._chances(eta), self.bounds
        return np.where(uniforms < zero, low, np.where(1 - uniforms < one, high, y))

    def completed(self, y: Array, eta: Sequence[Array], uniforms: Array) -> Array:
        """y, of shape (1, N), with each gap at the quantile that `uniforms` gives."""
        gaps = np.isnan(y[0])
        u, eta = uniforms[0, gaps], [np.broadcast_to(e, gaps.shape)[gaps] for e in eta]
        (zero, inside, _), (a, b) = self._chances(eta), self.concentrations(eta)
        share = beta.quantile(a, b, np.clip((u - zero) / inside, 0, 1))[0]
        filled = y.copy()
        filled[0, gaps] = self._inflated(self._value(share), eta, u)
        return filled

    def to_line(self, y: Array) -> Array:
        # A value on a bound is given a place, so that a spread can be worked out.
        edge = (self._eps / self.width / 2 or 1e-3) if self._admitted else 0.0
        share = self.share(y)
        share = np.where(share == 0, edge, np.where(share == 1, 1 - edge, share))
        return np.asarray(logit(share))

    def from_line(self, t: Array) -> tuple[Array, Array]:
        log_slope = LINKS["logit"].log_density(t)[0] + np.log(self.width)
        y = self.bounds[0] + self.width * expit(t)
        # A small shape leaves real mass there. The rest of the line carries it.
        for past, tail in zip(
            (self.reach[0] - t, t - self.reach[1]), self.tails, strict=True
        ):
            y, log_slope = (
                np.where(past > 0, tail, y),
                np.where(past > 0, -past, log_slope),
            )
        return y, log_slope
