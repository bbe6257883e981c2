"""The quantities that a joint model reports, each as a named function of theta."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy.sparse import csr_array

from missfit.analysis.multivariate.categories import Categories
from missfit.analysis.multivariate.numbers import Numbers
from missfit.analysis.multivariate.problem import Problem
from missfit.inference.multivariate.reported import Report
from missfit.inference.multivariate.uncertainty import View
from missfit.likelihood.multivariate.candidates import distinct_rows
from missfit.numerics.arrays import Array, Index, Mask


@dataclass(frozen=True)
class Views:
    """`alive` cells have probability, and `informed` (p, cells) means have data."""

    problem: Problem
    alive: Mask | bool = True
    informed: Mask | bool = True

    @property
    def numbers(self) -> Numbers:
        if self.problem.numbers is None:
            raise AttributeError(
                "A loglinear model has no means or covariances. Use probabilities."
            )
        return self.problem.numbers

    @property
    def categories(self) -> Categories:
        if self.problem.categories is None:
            raise AttributeError("This model has no categories. Use mean and cov.")
        return self.problem.categories

    def probabilities(self, theta: Array) -> Array:
        """Of the allowed cells."""
        shares = np.exp(theta[..., -self.categories.levels.shape[1] :]) * self.alive
        return np.asarray(shares / shares.sum(axis=-1, keepdims=True))

    def cell_means(self, theta: Array) -> Array:
        """Shape (..., p, cells)."""
        assert self.problem.means is not None
        means = self.numbers.natural(theta)[0] @ self.problem.means.design
        return np.where(self.informed, means, np.nan)

    def means(self, theta: Array) -> Array:
        """Of the responses, averaged over the cells, or all rows' covariates."""
        numbers = self.numbers
        if self.problem.means is not None:
            means = np.where(self.alive, self.cell_means(theta), 0)
            return np.asarray(
                (means * self.probabilities(theta)[..., None, :]).sum(axis=-1)
            )
        return np.asarray(
            numbers.natural(theta)[0][..., : len(numbers.responses), :] @ self._average
        )

    def regression(self, theta: Array) -> tuple[Array, Array]:
        """The responses' coefficients as written, and their covariance or scale."""
        numbers = self.numbers
        coefficients, covariance = numbers.natural(theta)
        if numbers.covariates is None or numbers.to_terms is None:
            return coefficients, covariance
        size, names = len(numbers.responses), numbers.covariates.names
        across, scales = covariance[..., size:, :size], numbers.scales[size:, None]
        among = covariance[..., size:, size:] / scales / scales.T
        slopes = (np.linalg.solve(among, across / scales) / scales).mT
        own = coefficients[..., :size, :] - slopes @ coefficients[..., size:, :]
        both = np.concatenate([own @ numbers.to_terms, slopes], axis=-1)
        made = [*numbers.covariates.terms, *numbers.covariates.incomplete]
        order = [made.index(name) for name in names]
        return both[..., order], covariance[..., :size, :size] - slopes @ across

    def coefficients(self, theta: Array) -> Array:
        return self.regression(theta)[0]

    def scale(self, theta: Array) -> Array:
        return self.regression(theta)[1]

    def df(self, theta: Array) -> Array:
        """Shape (..., 1)."""
        fixed, last = self.problem.df, theta[..., -1:]
        return np.exp(last) if fixed is None else np.full(last.shape, fixed)

    def covariance(self, theta: Array) -> Array:
        """A t has none, unless df is over 2."""
        if self.problem.df == math.inf:
            return self.scale(theta)
        df = self.df(theta)[..., None]
        return self.scale(theta) * np.where(df.real > 2, df / (df - 2), np.nan)

    def correlation(self, theta: Array) -> Array:
        scale = self.scale(theta)
        deviations = _deviations(scale)
        return np.asarray(scale / deviations[..., None] / deviations[..., None, :])

    def parameters(self) -> Report:
        problem, parts = self.problem, []
        if problem.categories is not None:
            parts.append(self._shares(self.categories.labels, self.probabilities))
        if problem.numbers is not None:
            parts += [self._locations(), self._spreads(), self.correlations()]
        if problem.is_t:
            parts.append(self._report("", ["df"], self.df, positive=True))

        def along(field: str) -> Array:
            each = (np.broadcast_to(getattr(p, field), len(p.names)) for p in parts)
            return np.concatenate(list(each))

        return Report(
            problem.title,
            [name for part in parts for name in part.names],
            partial(_joined, [part.view for part in parts]),
            along("df"),
            [name for part in parts for name in part.positive],
            {name: ends for part in parts for name, ends in part.ranges.items()},
            stretch=along("stretch"),
            lift=along("lift"),
        )

    def overall_means(self) -> Report:
        names = [f"mean({name})" for name in self.numbers.responses]
        left = self.numbers.counts[: len(names)] - self.numbers.regression.q
        held = ", with the covariates held as they are" * bool(self.numbers.covariates)
        return Report(
            f"Means{held}", names, self.means, self.problem.rows.freedom(left)
        )

    def correlations(self) -> Report:
        names = pair_names("corr", self.numbers.responses, 1)
        view = partial(upper_triangle, self.correlation, 1)
        report = self._report("Correlations", names, view, ends=(-1, 1))
        counts = self.numbers.counts[: len(self.numbers.responses)]
        first, second = np.triu_indices(len(counts), 1)
        # About how many rows have both; Fisher's z loses two beyond the means.
        together = counts[first] * (counts[second] / self.problem.rows.count)
        return self._for_few_rows(report, together, 2)

    def covariances(self) -> Report:
        return covariance_report(
            self.numbers.responses, self.covariance, self.problem.rows.freedom(math.inf)
        )

    def margin(self, places: Sequence[int]) -> Report:
        categories = self.categories
        levels = categories.levels[list(places)]
        first, group = distinct_rows(levels, [categories.shape[j] for j in places])
        labels = categories.labels_of(places, levels[:, first])
        return self._shares(labels, partial(_summed, self.probabilities, group))

    def index(self, weights: Array) -> Report:
        view = partial(self._index, weights)
        least = self.numbers.counts[weights != 0].min() - 1
        df = self.problem.rows.freedom(np.array([least, math.inf]))
        return Report("Index", ["mean", "sigma"], view, df, ["sigma"])

    @cached_property
    def _average(self) -> Array:
        design, rows = self.numbers.design, self.problem.rows
        if design is None:
            return np.ones(1)
        known = ~np.isnan(design.sum(axis=0))
        values, weights = design[:, known], rows.sample.weights[known]
        return np.asarray(np.average(values, 1, weights))

    def _index(self, weights: Array, theta: Array) -> Array:
        variance = self.covariance(theta) @ weights @ weights
        return np.stack([self.means(theta) @ weights, np.sqrt(variance)], axis=-1)

    def _shares(self, labels: Sequence[str], view: View) -> Report:
        names = [f"pi@{label}" for label in labels]
        return self._report("Probabilities", names, view, ends=(0, 1))

    def _locations(self) -> Report:
        numbers = self.numbers
        responses, covariates = numbers.responses, numbers.covariates
        view: View = partial(_flat, self.coefficients)
        if self.problem.means is not None:
            cells, view = self.categories.labels, partial(_flat, self.cell_means)
            names = [f"mean({name})@{cell}" for name in responses for cell in cells]
        elif covariates is not None:
            names = [f"{y}~{term}" for y in responses for term in covariates.names]
        else:
            names = [f"mean({name})" for name in responses]
        used = numbers.coefficient_count
        left = np.repeat(
            numbers.counts[: len(responses)] - used, len(names) // len(responses)
        )
        return Report("", names, view, self.problem.rows.freedom(left))

    def _spreads(self) -> Report:
        word = "scale" if self.problem.is_t else "sigma"
        names = [f"{word}({name})" for name in self.numbers.responses]
        report = self._report("", names, self._deviations, positive=True)
        report = self._for_few_rows(report, self.numbers.counts[: len(names)], 1)
        # It is shrunk as much as its error is, which on the log scale needs no t.
        df = self.problem.rows.freedom(math.inf)
        return replace(report, df=df, lift=report.stretch)

    def _for_few_rows(self, report: Report, counts: Array | Index, lost: int) -> Report:
        """With t and wider intervals, for the rows that the means and `lost` take."""
        rows = self.problem.rows
        if not rows.corrected:
            return report
        left = np.maximum(counts - self.numbers.coefficient_count - lost, 1)
        stretch = np.sqrt(np.maximum(counts / left, 1))
        return replace(report, df=rows.freedom(left), stretch=stretch)

    def _deviations(self, theta: Array) -> Array:
        return _deviations(self.scale(theta))

    def _report(
        self,
        title: str,
        names: Sequence[str],
        view: View,
        positive: bool = False,
        ends: tuple[float, float] | None = None,
    ) -> Report:
        df = self.problem.rows.freedom(math.inf)
        ranges = dict.fromkeys(names, ends) if ends else {}
        return Report(title, names, view, df, names if positive else (), ranges)


def pair_names(word: str, names: Sequence[str], above: int) -> list[str]:
    pairs = ((a, b) for j, a in enumerate(names) for b in names[j + above :])
    return [f"{word}({a},{b})" for a, b in pairs]


def covariance_report(names: Sequence[str], view: View, df: float | Array) -> Report:
    own = partial(upper_triangle, view, 0)
    variances = [f"cov({name},{name})" for name in names]
    return Report("Covariances", pair_names("cov", names, 0), own, df, variances)


def upper_triangle(view: View, above: int, theta: Array) -> Array:
    matrix = view(theta)
    first, second = np.triu_indices(matrix.shape[-1], above)
    return matrix[..., first, second]


def _deviations(covariance: Array) -> Array:
    return np.sqrt(np.diagonal(covariance, axis1=-2, axis2=-1))


def _flat(view: View, theta: Array) -> Array:
    found = view(theta)
    return found.reshape(*found.shape[:-2], found.shape[-2] * found.shape[-1])


def _joined(views: Sequence[View], theta: Array) -> Array:
    return np.concatenate([view(theta) for view in views], axis=-1)


def _summed(view: View, group: Index, theta: Array) -> Array:
    members = csr_array((np.ones(len(group)), (np.arange(len(group)), group)))
    return np.asarray(view(theta) @ members)
