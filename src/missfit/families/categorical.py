"""Families for two categories, unordered ones and ordered ones."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from scipy.special import gammaln

from missfit.data.table import Column, Level, level_label
from missfit.errors import DataError
from missfit.families.base import Derivatives, Family, Response
from missfit.families.designs import Design, Sparse
from missfit.families.links import LINKS, Link, Logit, check_link
from missfit.numerics.arrays import Array, Index, Mask
from missfit.numerics.rules import log_sum

Generator = np.random.Generator


@dataclass(frozen=True)
class Categories(Family):
    """`levels` names the categories when simulating; a fit takes them from the data."""

    levels: Sequence[Level] | None = field(default=None, kw_only=True)
    # The value that stands for each level in the column.
    codes: tuple[float, ...] = field(default=(), kw_only=True, repr=False)

    categorical = True
    separable = True

    @property
    def outcome_labels(self) -> tuple[str, ...] | None:
        return self.labels

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(map(level_label, self.levels or ()))

    @property
    def mean_range(self) -> tuple[float, float]:
        return 0, 1

    def bind(self, column: Column, counts: Array | None) -> Self:
        levels = tuple(column.decode(column.distinct).tolist())
        return replace(self, levels=levels, codes=tuple(column.distinct.tolist()))

    def support(self, y: Array, known: Array | None) -> tuple[Array, Array]:
        return np.array(self.codes), np.zeros(len(self.codes))

    def _category(self, y: Array) -> Index:
        return np.searchsorted(self.codes, y)

    def _shares(self, y: Array) -> Array:
        counts = np.bincount(self._category(y), minlength=len(self.codes)) + 0.5
        return np.asarray(counts / counts.sum())

    def draw(
        self, eta: Sequence[Array], cuts: Array, known: Array | None, rng: Generator
    ) -> Array:
        below = np.cumsum(self.mean(eta, cuts)[:-1], axis=0)
        return np.asarray(np.take(self.codes, (rng.random(len(eta[0])) > below).sum(0)))


@dataclass(frozen=True)
class Binomial(Categories):
    r"""$P(event) = F(\eta)$, the event being the later level.

    `trials` names a column of trials, as writing `trials(k, n) ~ ...` does.
    """

    link: str = "logit"
    trials: str | None = None

    name = "binomial"
    domain = "whole numbers from 0 to the number of trials"

    def __post_init__(self) -> None:
        check_link(self.link)

    @property
    def label(self) -> str:
        what = f", event {self.labels[1]!r}" if self.levels else ""
        what = f", out of {self.trials}" if self.trials else what
        return f"{self.name}, {self.link} link{what}"

    @property
    def ratio(self) -> str | None:
        return {"logit": "odds ratio", "cloglog": "hazard ratio"}.get(self.link)

    @property
    def known_column(self) -> str | None:
        return self.trials

    @property
    def outcome_labels(self) -> None:
        return None

    def bind(self, column: Column, counts: Array | None) -> Self:
        if self.trials is not None and column.levels is None:
            return self
        if self.trials is not None or len(column.distinct) != 2:
            raise DataError(
                f"{column.name!r} has {len(column.distinct)} distinct values, and the "
                "binomial family needs two, or numbers of successes written as "
                "trials(k, n). Recode it, or choose ordinal or multinomial."
            )
        return super().bind(column, counts)

    def invalid(self, y: Array, known: Array | None) -> Mask:
        if known is None:
            return super().invalid(y, known)
        return np.asarray((y < 0) | (y > known) | (y % 1 != 0) | (known % 1 != 0))

    def prepare(self, y: Array, known: Array | None) -> Response:
        if known is None:
            return (y == self.codes[1]).astype(float), None, 0.0
        ways = gammaln(known + 1) - gammaln(y + 1) - gammaln(known - y + 1)
        return y, known, ways

    def derivatives(
        self, response: Response, eta: Sequence[Array], order: int
    ) -> Derivatives:
        if self.link == "logit":
            return _logistic(response, eta[0], order)
        (y, trials, ways), link = response, LINKS[self.link]
        failures = (1 if trials is None else trials) - y
        log_yes, log_no = link.log_cdf(eta[0]), link.log_survival(eta[0])
        value = y * log_yes + failures * log_no + ways
        if order == 0:
            return Derivatives(value)
        log_density, bend, _ = link.log_density(eta[0])
        yes, no = np.exp(log_density - log_yes), np.exp(log_density - log_no)
        first = y * yes - failures * no
        second = first * bend - y * yes * yes - failures * no * no
        return Derivatives(value, [first], {(0, 0): second})

    def start(self, y: Array, known: Array | None) -> list[float]:
        share = (
            self._shares(y)[1] if known is None else (y.sum() + 0.5) / (known.sum() + 1)
        )
        return [float(LINKS[self.link].quantile(np.asarray(share)))]

    def mean(self, eta: Sequence[Array], cuts: Array) -> list[Array]:
        return [LINKS[self.link].cdf(eta[0])]

    def draw(
        self, eta: Sequence[Array], cuts: Array, known: Array | None, rng: Generator
    ) -> Array:
        (chance,) = self.mean(eta, cuts)
        if known is None:
            return np.where(rng.random(len(chance)) < chance, *self.codes[::-1])
        return rng.binomial(known.astype(np.int64), chance).astype(float)

    def support(self, y: Array, known: Array | None) -> tuple[Array, Array]:
        if known is None:
            return super().support(y, known)
        values = np.arange(np.nanmax(known) + 1)
        return values, np.zeros(len(values))


def _logistic(response: Response, eta: Array, order: int) -> Derivatives:
    """The commonest case, with one exponential and one logarithm."""
    y, trials, ways = response
    small = np.exp(-np.abs(eta))
    log_sum = np.log1p(small) + np.maximum(eta, 0)
    value = y * eta - log_sum if trials is None else y * eta - trials * log_sum + ways
    if order == 0:
        return Derivatives(value)
    chance = np.exp(eta - log_sum)
    first = y - (chance if trials is None else trials * chance)
    if order == 1:
        return Derivatives(value, [first])
    curve = -small / np.square(1 + small)
    return Derivatives(
        value, [first], {(0, 0): curve * (1 if trials is None else trials)}
    )


@dataclass(frozen=True)
class Multinomial(Categories):
    """Log odds of each level against the first."""

    name = "multinomial"

    @property
    def label(self) -> str:
        return self.name + (f", reference {self.labels[0]!r}" if self.levels else "")

    @property
    def mean_labels(self) -> tuple[str, ...]:
        return tuple(f"[{label}]" for label in self.labels[1:])

    @property
    def ratio(self) -> str:
        return "odds ratio"

    def prepare(self, y: Array, known: Array | None) -> Response:
        return tuple(y == code for code in self.codes[1:])

    def derivatives(
        self, response: Response, eta: Sequence[Array], order: int
    ) -> Derivatives:
        total, (_, *chances) = _softmax(eta)
        value = sum(y * slot for y, slot in zip(response, eta, strict=True)) - total
        if order == 0:
            return Derivatives(value)
        first = [y - chance for y, chance in zip(response, chances, strict=True)]
        second = {(j, j): -chance for j, chance in enumerate(chances) if order > 1}
        return Derivatives(value, first, second, chances)

    def start(self, y: Array, known: Array | None) -> list[float]:
        shares = self._shares(y)
        return list(np.log(shares[1:] / shares[0]))

    def mean(self, eta: Sequence[Array], cuts: Array) -> list[Array]:
        return list(_softmax(eta)[1])


def _softmax(eta: Sequence[Array]) -> tuple[Array, Array]:
    return log_sum(np.stack(np.broadcast_arrays(0.0, *eta)))


@dataclass(frozen=True)
class Ordinal(Categories):
    r"""$P(y \le c) = F(cut_c - \eta)$."""

    link: str = "logit"

    name = "ordinal"

    def __post_init__(self) -> None:
        check_link(self.link)

    @property
    def label(self) -> str:
        order = f", {' < '.join(self.labels)}" if 0 < len(self.labels) <= 10 else ""
        return f"{self.name}, {self.link} link{order}"

    @property
    def n_cuts(self) -> int:
        return len(self.codes) - 1

    @property
    def ratio(self) -> str | None:
        return "odds ratio" if self.link == "logit" else None

    def bind(self, column: Column, counts: Array | None) -> Self:
        numeric = column.levels is None
        if not (numeric or column.ordered):
            raise DataError(
                f"The ordinal family needs the order of the levels of {column.name!r}, "
                "which text does not give. Make it an ordered categorical (levels= in "
                "mf.read), or choose multinomial."
            )
        return super().bind(column, counts)

    def prepare(self, y: Array, known: Array | None) -> Response:
        category = self._category(y)
        return category < self.n_cuts, category > 0, category

    def cut_designs(self, response: Response) -> list[Design]:
        has_upper, has_lower, category = response
        return [
            Sparse(self.n_cuts, [category * has_upper], [has_upper * 1.0]),
            Sparse(self.n_cuts, [category - has_lower], [has_lower * 1.0]),
        ]

    def derivatives(
        self, response: Response, eta: Sequence[Array], order: int
    ) -> Derivatives:
        return between_cuts(LINKS[self.link], response[0], response[1], eta, order)

    def start(self, y: Array, known: Array | None) -> list[float]:
        return list(LINKS[self.link].quantile(np.cumsum(self._shares(y))[:-1]))

    def mean(self, eta: Sequence[Array], cuts: Array) -> list[Array]:
        below = [LINKS[self.link].cdf(cut - eta[0]) for cut in cuts]
        return list(np.diff(below, axis=0, prepend=0, append=1))


def between_cuts(
    link: Link, has_upper: Mask, has_lower: Mask, eta: Sequence[Array], order: int
) -> Derivatives:
    """log(F(upper - mean) - F(lower - mean)), for the slots (mean, upper, lower)."""
    if isinstance(link, Logit):
        return _between_logits(has_upper, has_lower, eta, order)
    upper, lower = eta[1] - eta[0], eta[2] - eta[0]
    # Subtract in whichever tail is the smaller, where no digits are lost.
    right = has_lower & (lower > 0)
    large = np.where(
        right, link.log_survival(lower), np.where(has_upper, link.log_cdf(upper), 0)
    )
    small = np.where(right, link.log_survival(upper), link.log_cdf(lower))
    small = np.where(np.where(right, has_upper, has_lower), small, -np.inf)
    value = large + np.log(-np.expm1(small - large))
    if order == 0:
        return Derivatives(value)
    at_upper, upper_bend, _ = link.log_density(upper)
    at_lower, lower_bend, _ = link.log_density(lower)
    by_upper = np.where(has_upper, np.exp(at_upper - value), 0)
    by_lower = np.where(has_lower, -np.exp(at_lower - value), 0)
    first = [-by_upper - by_lower, by_upper, by_lower]
    if order == 1:
        return Derivatives(value, first)
    in_upper = by_upper * (upper_bend - by_upper)
    in_lower = by_lower * (lower_bend - by_lower)
    across = -by_upper * by_lower
    return Derivatives(value, first, _in_cuts(in_upper, in_lower, across))


def _between_logits(
    has_upper: Mask, has_lower: Mask, eta: Sequence[Array], order: int
) -> Derivatives:
    """The difference is a product: F(upper) (1 - F(lower)) (1 - exp(lower - upper))."""
    gap = np.where(has_upper & has_lower, eta[1] - eta[2], np.inf)
    below = _logistic((has_upper, has_upper, 0.0), eta[1] - eta[0], order)
    above = _logistic((0.0, has_lower, 0.0), eta[2] - eta[0], order)
    value = below.value + above.value + np.log(-np.expm1(-gap))
    if order == 0:
        return Derivatives(value)
    pull = 1 / np.expm1(gap)
    first = [
        -below.first[0] - above.first[0],
        below.first[0] + pull,
        above.first[0] - pull,
    ]
    if order == 1:
        return Derivatives(value, first)
    across = np.broadcast_to(pull * (1 + pull), value.shape)
    in_upper, in_lower = (own.second[0, 0] - across for own in (below, above))
    return Derivatives(value, first, _in_cuts(in_upper, in_lower, across))


def _in_cuts(
    in_upper: Array, in_lower: Array, across: Array
) -> dict[tuple[int, int], Array]:
    return {
        (0, 0): in_upper + in_lower + 2 * across,
        (0, 1): -in_upper - across,
        (0, 2): -in_lower - across,
        (1, 1): in_upper,
        (1, 2): across,
        (2, 2): in_lower,
    }
