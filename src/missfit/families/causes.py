"""Several causes of one gap, where the data may name only a set of them.

The response is 0 if none acted, and otherwise has bit k set if cause k may have.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from missfit.families.base import Derivatives, Family, Response
from missfit.families.links import LINKS
from missfit.numerics.arrays import Array
from missfit.numerics.rules import log_sum


@dataclass(frozen=True)
class Causes(Family):
    r"""$P_k = h_k \prod_{j<k} (1 - h_j)$; if competing, $P_k \propto e^{\eta_k}$."""

    causes: tuple[str, ...]
    links: tuple[str, ...]
    competing: bool

    name = "causes"
    separable = True

    @property
    def label(self) -> str:
        links = ", ".join(dict.fromkeys(self.links))
        return f"{'competing' if self.competing else 'ordered'} causes, {links} link"

    @property
    def mean_labels(self) -> tuple[str, ...]:
        return self.causes

    @property
    def outcome_labels(self) -> tuple[str, ...]:
        return self.causes

    @property
    def mean_range(self) -> tuple[float, float]:
        return 0, 1

    @property
    def ratio(self) -> str | None:
        return "odds ratio" if set(self.links) == {"logit"} else None

    def prepare(self, y: Array, known: Array | None) -> Response:
        """For no cause and then each cause: 0 where it is possible, or else -inf."""
        sets = y.astype(np.int64)
        possible = [sets == 0, *((sets >> k) & 1 for k in range(len(self.causes)))]
        return tuple(np.where(own, 0.0, -np.inf) for own in possible)

    def derivatives(
        self, response: Response, eta: Sequence[Array], order: int
    ) -> Derivatives:
        logs = self._log_chances(eta)
        terms = [log + allowed for log, allowed in zip(logs, response, strict=True)]
        value, shares = log_sum(np.stack(terms))
        if order == 0:
            return Derivatives(value)
        size = len(eta)
        pairs = [(j, k) for k in range(size * (order > 1)) for j in range(k + 1)]
        if self.competing:
            given, chance = shares[1:], np.exp(logs[1:])
            first = list(given - chance)
            second = {
                (j, k): chance[j] * chance[k]
                - given[j] * given[k]
                + (j == k) * first[j]
                for j, k in pairs
            }
            return Derivatives(value, first, second)
        first, if_survived, bends = [], [], []
        for k, (name, slot) in enumerate(zip(self.links, eta, strict=True)):
            link = LINKS[name]
            log_density, bend, _ = link.log_density(slot)
            survived = shares[0] + shares[k + 2 :].sum(axis=0)
            if_survived.append(-np.exp(log_density - link.log_survival(slot)))
            if_struck = np.exp(log_density - link.log_cdf(slot))
            first.append(shares[k + 1] * if_struck + survived * if_survived[k])
            bends.append(bend)
        second = {
            (j, k): ((bends[j] if j == k else if_survived[j]) - first[j]) * first[k]
            for j, k in pairs
        }
        return Derivatives(value, first, second)

    def start(self, y: Array, known: Array | None) -> list[float]:
        """Each row is shared equally among the causes that it allows."""
        possible = np.exp(self.prepare(y, known))
        shared: Array = possible / possible.sum(axis=0)
        none, *counts = shared.sum(axis=1) + 0.5
        if self.competing:
            return list(np.log(np.array(counts) / none))
        hazards = np.array(counts) / (none + np.cumsum(counts[::-1])[::-1])
        pairs = zip(self.links, hazards, strict=True)
        return [float(LINKS[name].quantile(hazard)) for name, hazard in pairs]

    def mean(self, eta: Sequence[Array], cuts: Array) -> list[Array]:
        return list(np.exp(self._log_chances(eta)[1:]))

    def draw(
        self,
        eta: Sequence[Array],
        cuts: Array,
        known: Array | None,
        rng: np.random.Generator,
    ) -> Array:
        below = np.cumsum(self.mean(eta, cuts), axis=0)
        cause = (rng.random(below.shape[1]) > below).sum(axis=0)
        return np.where(cause < len(below), 2.0**cause, 0.0)

    def support(self, y: Array, known: Array | None) -> tuple[Array, Array]:
        values = np.append(0.0, 2.0 ** np.arange(len(self.causes)))
        return values, np.zeros(len(values))

    def _log_chances(self, eta: Sequence[Array]) -> Array:
        """Of no cause, and then of each."""
        if self.competing:
            slots = np.stack(np.broadcast_arrays(0.0, *eta))
            return np.asarray(slots - log_sum(slots)[0])
        survival, struck = np.zeros(()), []
        for name, slot in zip(self.links, eta, strict=True):
            struck.append(survival + LINKS[name].log_cdf(slot))
            survival = survival + LINKS[name].log_survival(slot)
        return np.stack(np.broadcast_arrays(survival, *struck))
