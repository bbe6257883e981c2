"""The Dirichlet family, for parts of one whole. Its y is (M, N), with NaN in gaps."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from missfit.errors import ModelError
from missfit.families.base import Response, Shape
from missfit.families.bounded import (
    SMALLEST_SHAPE,
    Bounded,
    log_gamma_of_phi,
    precision,
)
from missfit.families.continuous import PHI
from missfit.numerics import beta
from missfit.numerics.arrays import Array, Index, Mask
from missfit.numerics.jets import Jet, added, chained, scaled, up_to
from missfit.numerics.rules import log_sum
from missfit.numerics.special import log_gamma

# How far rounded parts may be from adding up to the whole.
_SLACK = 0.02
# A remainder this small is the rounding error of a sum.
_NO_ROOM = 1e-15
_REMEDIES = (
    "Use the family \"dirichlet(boundary='censor', resolution=0.001)\", with the size "
    "below which a part is recorded as nothing, or boundary='squeeze'"
)


@dataclass(frozen=True)
class Dirichlet(Bounded):
    r"""Parts of one whole, each between `bounds`; percentages have (0, 100).

    With the "logit" link the shapes are $\mu_m\phi$, and each part but the last has
    an equation for $\log(\mu_m/\mu_M)$. With "log", each part has one for the log of
    its shape. A part of zero has no finite density. `boundary` says what becomes of it:

    - "error": it is refused.
    - "censor": it stands for any value below `resolution`, in the data's units,
      which should be small.
    - "squeeze": every share y becomes (y (n - 1) + 1/M)/n. The results then depend
      on n.

    `parts` names the columns; a model takes them from its formula.
    """

    parts: tuple[str, ...] = ()

    name = "dirichlet"

    def __post_init__(self) -> None:
        if self.link not in ("logit", "log"):
            raise ModelError(
                f"The dirichlet family has the logit and log links, not {self.link!r}."
            )
        names = () if isinstance(self.parts, str) else set(self.parts)
        if len(names) != len(self.parts) or len(names) == 1:
            raise ModelError(
                f"parts must name two or more different columns, not {self.parts!r}."
            )
        super().__post_init__()

    @property
    def n_shares(self) -> int:
        return max(len(self.parts), 2)

    @property
    def shapes(self) -> tuple[Shape, ...]:
        return (PHI,) if self.link == "logit" else ()

    @property
    def mean_labels(self) -> tuple[str, ...]:
        return self.parts[:-1] if self.link == "logit" else self.parts

    @property
    def outcome_labels(self) -> tuple[str, ...]:
        return self.parts

    @property
    def ratio(self) -> str:
        return "ratio"

    def _recorded(self, y: Array) -> Array:
        """The shares before any squeeze."""
        low, high = self._limits
        return (y - low) / (high - low)

    def _room(self, y: Array) -> Array:
        """The share left for the missing parts, before any squeeze."""
        left = 1 - np.nansum(self._recorded(y), axis=0)
        return np.where(np.isnan(y).any(axis=0) & (left > _NO_ROOM), left, 0)

    def _squeeze(self, shares: Array, count: Index | int = 1) -> Array:
        """Recorded shares, each the sum of `count` parts, as the density has them."""
        low, high = self._limits
        return shares * ((high - low) / self.width) + count * self.share(np.array(low))

    def split(self, y: Array) -> tuple[Array, Array]:
        """The shares, with NaN where not determined, and the sum of the missing."""
        shares, room, missing = self._recorded(y), self._room(y), np.isnan(y)
        shares = shares / np.where(room > 0, 1, np.nansum(shares, axis=0))
        count = missing.sum(axis=0)
        room = self._squeeze(room, count)
        determined = missing & ((count == 1) | (room == 0))
        return np.where(determined, room, self._squeeze(shares)), room

    def problem(self, y: Array) -> tuple[Mask, str] | None:
        """The rows with the first kind of fault, and its cause and remedy."""
        (low, high), shares = self._limits, self._recorded(y)
        complete, total = (
            np.asarray(~np.isnan(y).any(axis=0)),
            np.nansum(shares, axis=0),
        )
        sums, whole = np.nansum(y, axis=0), high + (len(y) - 1) * low
        percent = "If they are percentages, use the family 'dirichlet(bounds=(0, 100))'"
        if (rows := np.asarray(((shares < 0) | (shares > 1)).any(axis=0))).any():
            first = y[:, rows.argmax()]
            value = first[(first < low) | (first > high)][0]
            likely = high == 1 and low == 0 and np.nanmin(y) >= 0 and value <= 100
            remedy = (
                percent if likely else "Correct it, or give the family other bounds"
            )
            added_up = f" and add up to {sums[rows][0]:.6g}" * bool(complete[rows][0])
            return rows, (
                f"include {value:.6g}{added_up}, but each must lie between {low:.6g} "
                f"and {high:.6g}. {remedy}."
            )
        if (rows := complete & (np.abs(total - 1) > _SLACK + 1e-12)).any():
            remedy = "Correct them, or divide them by their sum"
            if abs(sums[rows][0] - 100) <= 100 * _SLACK:
                remedy = percent
            elif total[rows][0] < 1:
                remedy = "Add a column for the rest, or divide them by their sum"
            return rows, f"add up to {sums[rows][0]:.6g}, not {whole:.6g}. {remedy}."
        if (rows := total > 1 + _SLACK + 1e-12).any():
            return rows, (
                f"exceed the whole: those observed already add up to "
                f"{sums[rows][0]:.6g}. Correct them."
            )
        if self.boundary != "error" or self.original:
            return None
        if (rows := (shares == 0).any(axis=0)).any():
            return rows, f"include {low:.6g}, which has no density. {_REMEDIES}."
        if (rows := ~complete & (self._room(y) == 0)).any():
            return rows, (
                "leave no room for the missing ones: those observed add up to "
                f"{sums[rows][0]:.6g}. {_REMEDIES}."
            )
        return None

    def prepare(self, y: Array, known: Array | None) -> Response:
        """Each seen part is a cell, and the missing ones of a row are one more."""
        (shares, room), missing = self.split(y), np.isnan(y)
        count = missing.sum(axis=0)
        cells, used = np.where(missing, room, shares), count < len(y)
        zero = (cells == 0) & (self.boundary == "censor")
        logs = np.log(np.where(zero, self._eps / self.width, cells)) * used
        weights = np.where(missing, 1 / np.maximum(count, 1), 1) * used
        free = np.where(zero, 0, weights)
        constant = (used - free.sum(axis=0)) * np.log(self.width)
        constant -= (free * logs).sum(axis=0)
        pooled = missing & (count > 1) & used
        return logs, weights, constant, 1.0 * zero, pooled, 1.0 * used

    def _means(self, eta: Sequence[Array]) -> Array:
        logs = [*eta[:-1], np.zeros(1)] if self.link == "logit" else eta
        return log_sum(np.array(np.broadcast_arrays(*logs)))[1]

    def concentrations(self, eta: Sequence[Array]) -> list[Array]:
        if self.link == "log":
            return list(map(precision, eta))
        phi = precision(eta[-1])
        return [np.maximum(phi * mean, SMALLEST_SHAPE) for mean in self._means(eta)]

    def in_slots(
        self, jet: Jet, eta: Sequence[Array], shapes: Sequence[Array], order: int
    ) -> Jet:
        if order == 0:
            return jet
        own = {m: up_to(order, {(m,): a, (m, m): a}) for m, a in enumerate(shapes)}
        found = chained(jet, own)
        if self.link == "log":
            return found
        # Each log shape is its slot plus the reference part's log shape.
        last, inverse = len(shapes) - 1, 1 / precision(eta[-1])
        found = chained(found, {m: {(m,): 1, (last,): 1} for m in range(last)})
        means = [a * inverse for a in shapes[:-1]]
        reference: Jet = {(last,): 1} | {(m,): -mean for m, mean in enumerate(means)}
        if order > 1:
            reference |= {(m, m): mean * (mean - 1) for m, mean in enumerate(means)}
            pairs = combinations(range(last), 2)
            reference |= {(m, n): means[m] * means[n] for m, n in pairs}
        return chained(found, {last: reference})

    def log_density(self, response: Response, eta: Sequence[Array], order: int) -> Jet:
        logs, weights, constant, zero, pooled, used = response
        shapes, pools = self.concentrations(eta), pooled.any(axis=1)
        pool = sum(a * pooled[m] for m, a in enumerate(shapes) if pools[m])
        found: Jet = {(): constant}
        for m, a in enumerate(shapes):
            cell = np.where(pooled[m], pool, a) if pools[m] else a
            # eps^a / (a Γ(a)) is eps^a / Γ(a + 1).
            gamma = log_gamma(cell + zero[m] if zero[m].any() else cell, order)
            found[()] = found[()] + (a * logs[m] - weights[m] * gamma[0])
            if order > 0:
                found[m,] = logs[m] - used * gamma[1]
            if order > 1:
                found[m, m] = -used * gamma[2]
                for n in range(m + 1, len(shapes)):
                    if (both := pooled[m] & pooled[n]).any():
                        found[m, n] = found[m, m] * both
        if self.link == "log":
            whole = beta.log_gamma_of_sum(sum(shapes[1:], shapes[0]), len(eta), order)
            return self.in_slots(added(found, scaled(whole, used)), eta, shapes, order)
        whole = log_gamma_of_phi(eta, len(shapes) - 1, order)
        return added(self.in_slots(found, eta, shapes, order), scaled(whole, used))

    def start(self, y: Array, known: Array | None) -> list[float]:
        shares = self.split(y)[0]
        counts = (~np.isnan(shares)).sum(axis=1)
        means = np.nansum(shares, axis=1) / np.maximum(counts, 1)
        squares = np.nansum((shares - means[:, None]) ** 2)
        widest = np.maximum(counts - 1, 0) @ (means * (1 - means))
        phi = np.clip(widest / squares - 1, 0.1, 1e6) if squares > 0 else len(y)
        unseen = counts == 0
        means[unseen] = max(1 - means.sum(), 0.05) / max(unseen.sum(), 1)
        logs = np.log(np.maximum(means / means.sum(), 1e-6))
        if self.link == "log":
            return list(logs + np.log(phi))
        return [*(logs[:-1] - logs[-1]), np.log(phi)]

    def mean(self, eta: Sequence[Array], cuts: Array) -> list[Array]:
        return list(self.bounds[0] + self.width * self._means(eta))

    def draw(
        self,
        eta: Sequence[Array],
        cuts: Array,
        known: Array | None,
        rng: np.random.Generator,
    ) -> Array:
        a = np.array(np.broadcast_arrays(*self.concentrations(eta)))
        # A gamma variable of tiny shape underflows, and its log does not.
        logs = np.log(rng.gamma(a + 1)) - rng.exponential(size=a.shape) / a
        shares = log_sum(logs)[1]
        zero = shares < self._eps / self.width
        y = self._values(np.where(zero, 0, shares), np.ones(a.shape[1:]))
        return np.where(zero, self.bounds[0], y)

    def _values(self, shares: Array, room: Array) -> Array:
        """Parts in the data's units and bounds, whose recorded shares fill `room`."""
        low, high = self._limits
        if self.original:
            shares = np.maximum(shares - self.share(np.array(low)), 1e-300)
        shares = shares * (room / np.maximum(shares.sum(axis=0), 1e-300))
        return low + (high - low) * shares if self.original else self._value(shares)

    def completed(self, y: Array, eta: Sequence[Array], uniforms: Array) -> Array:
        """y with its gaps filled by breaking what is left at beta quantiles.

        A row with k gaps uses the first k - 1 rows of `uniforms`.
        """
        missing, room, left = np.isnan(y), self._room(y), self.split(y)[1]
        a = missing * [np.broadcast_to(x, room.shape) for x in self.concentrations(eta)]
        later = np.cumsum(a[:0:-1], axis=0)[::-1]
        turn, shares = np.cumsum(missing, axis=0) - 1, np.zeros(y.shape)
        for m in range(len(y)):
            shares[m] = left * missing[m]
            rows = np.flatnonzero(missing[m] & (turn[m] < turn[-1]))
            if len(rows):
                u = uniforms[turn[m, rows], rows]
                taken, rest = beta.quantile(a[m, rows], later[m, rows], u)
                shares[m, rows] *= taken
                left[rows] *= rest
        filled = np.where(room > 0, self._values(shares, room), self._limits[0])
        return np.where(missing, filled, y)
