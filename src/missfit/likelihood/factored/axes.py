"""The standardised scale on which each outer variable is listed or integrated."""

from __future__ import annotations

from functools import cached_property, partial

import numpy as np
from scipy.special import ndtri

from missfit.families import Beta, Family, Flexible
from missfit.families.counts import Count
from missfit.model.bound import BoundEquation, BoundModel
from missfit.numerics.arrays import Array, Index
from missfit.numerics.gaussian import LOG_2PI, Gaps, pairwise_moments

_EDGES = np.array([1.8, 3.8, 7.0, 16.0, 60.0])


def span_within(values: Array, bounds: Array) -> tuple[Index, Index]:
    """Where the sorted values that lie within each pair of bounds start and stop."""
    lower = np.nan_to_num(bounds[0], nan=-np.inf)
    return values.searchsorted(lower), values.searchsorted(bounds[1], "right")


class ListedAxis:
    """A discrete variable. For Sobol points, each value gets a stretch of the line."""

    def __init__(
        self,
        family: Family,
        support: tuple[Array, Array],
        observed: Array,
        bounds: Array,
    ) -> None:
        self._listing = None
        if isinstance(family, Count):  # no stride may step over a bound
            exact = np.fmax.reduce(bounds, axis=None, initial=0)
            self._listing = partial(
                family.strided, observed, exact=min(exact, 5 * observed.max())
            )
            support = self._listing(0)
        self.values, self.log_weights = values, _ = support
        self._middles = (values[1:] + values[:-1]) / 2
        counts = np.bincount(
            self._middles.searchsorted(observed), minlength=len(values)
        )
        self._shares = (counts + 1 / len(values)) / (counts.sum() + 1)
        self._edges = ndtri(np.cumsum(self._shares)[:-1])

    def listing(self, level: int) -> tuple[Array, Array]:
        """The values and their log weights; a higher level skips fewer large counts."""
        if self._listing:
            return self._listing(level)
        return self.values, self.log_weights

    def limits(self, bounds: Array) -> Array:
        """The stretch of the line (2, N) that holds the values within the bounds."""
        first, stop = span_within(self.values, bounds)
        return np.concatenate([[-np.inf], self._edges, [np.inf]])[[first, stop]]

    def to_line(self, x: Array) -> Array:
        scores = ndtri(np.cumsum(self._shares) - self._shares / 2)
        return np.asarray(
            np.where(np.isnan(x), np.nan, scores[self._middles.searchsorted(x)])
        )

    def from_line(self, t: Array) -> tuple[Array, Array]:
        k = self._edges.searchsorted(t)
        log_weights = self.log_weights - np.log(self._shares)
        return self.values[k], log_weights[k] - (t * t + LOG_2PI) / 2


class SmoothAxis:
    """A continuous variable, on its family's unbounded scale."""

    def __init__(
        self, model: BoundModel, equation: BoundEquation, observed: Array
    ) -> None:
        self._equation, family = equation, equation.family
        self.map = family.map if isinstance(family, Flexible) else None
        self._centre, self._scale = 0.0, 1.0
        if self.map is None:
            line = self.to_line(observed)
            self._centre, self._scale = line.mean(), line.std()

        # Where the terms of the variable may bend or jump.
        self.jumps = False
        known: list[float] = []
        for factor in model.factors:
            expression = factor.expression
            if equation.variable in expression.names and not expression.is_linear:
                known += factor.knots
                if not expression.is_smooth:
                    self.jumps = True
                    known += [
                        0.0,
                        *(s * c for c in expression.constants for s in (1, -1)),
                    ]
        breaks = self.to_line(np.array(known))
        self._breaks = breaks[np.abs(breaks) < _EDGES[2]]
        if isinstance(family, Beta):
            ends = (
                np.add.outer(family.reach, [-30, -4, 0, 4, 30]).ravel() - self._centre
            ) / self._scale
            self._breaks = np.append(self._breaks, ends[np.abs(ends) < _EDGES[3]])

    @property
    def atoms(self) -> Array:
        return np.empty(0) if self.map is None else self.map.atoms

    def to_line(self, x: Array) -> Array:
        equation = self._equation
        line = equation.family.to_line((x - equation.centre) / equation.scale)
        return np.where(np.isnan(x), np.nan, (line - self._centre) / self._scale)

    def from_line(self, t: Array) -> tuple[Array, Array]:
        equation = self._equation
        x, log_slope = equation.family.from_line(self._centre + self._scale * t)
        log_slope = np.asarray(log_slope + np.log(self._scale))
        return equation.centre + equation.scale * x, log_slope

    def limits(self, bounds: Array) -> Array:
        """The stretch of the line (2, N) that holds the values within the bounds."""
        line = np.array([self.to_line(end) for end in bounds])
        if self.map is not None:  # an atom on a bound lies wholly within it
            for own, end, scores in zip(
                line, bounds, (self.map.lower, self.map.upper), strict=True
            ):
                where, atom = self.map.atoms_among(end)
                own[where] = scores[atom]
        # A bound beyond the family's own range has no place on the line.
        return np.where(np.isnan(line), [[-np.inf], [np.inf]], line)

    def panels(self, level: int) -> Array:
        """The first panels' ends. They vary by level, so that no flaw hides in all."""
        if self.map is None:
            half = _EDGES * (1 - 0.07 * level)
            edges = np.unique([*-half, 0.0, *half, *self._breaks])
            return np.array([edges[:-1], edges[1:]])
        edges = np.unique([*self.map.breaks, *self._breaks])
        panels = np.array([edges[:-1], edges[1:]])
        middles = self.map.value_and_slope(panels.mean(axis=0))[0]
        return np.delete(panels, self.map.atoms_among(middles)[0], axis=1)


class Axes:
    """Every modelled variable's axis, made when first asked for."""

    def __init__(self, model: BoundModel) -> None:
        self._model = model
        self._made: dict[int, ListedAxis | SmoothAxis] = {}

    def __getitem__(self, variable: int) -> ListedAxis | SmoothAxis:
        if variable not in self._made:
            model, equation = self._model, self._model.equation_of[variable]
            observed = model.columns[variable].observed
            known = None if equation.known is None else model.values[equation.known]
            support = equation.family.support(observed, known)
            self._made[variable] = (
                SmoothAxis(model, equation, observed)
                if support is None
                else ListedAxis(
                    equation.family,
                    support,
                    observed,
                    model.values[list(equation.bounds)],
                )
            )
        return self._made[variable]

    def guess(
        self, values: Array, features: Array, wanted: Index
    ) -> tuple[Array, Array]:
        """Rough moments of the `wanted` variables (d, N), given each column's values.

        They come from a normal distribution fitted to the axes, and only start the
        search for the integrand.
        """
        centre, precision = self._guide
        line = self._line(values, features) - centre[:, None]
        size = len(self._model.equations)
        gaps = Gaps(np.isnan(line[:size]))
        pull = -precision[:size] @ np.nan_to_num(line)
        mean, spread, _ = gaps.condition(precision[:size, :size].copy(), pull)
        position = np.zeros(len(values), dtype=np.intp)
        position[list(self._model.equation_of)] = np.arange(size)
        own, columns = position[wanted], np.arange(values.shape[1])
        return mean[own, columns] + centre[own], spread.dense()[
            own[:, None], own, columns
        ]

    @cached_property
    def _guide(self) -> tuple[Array, Array]:
        model = self._model
        values = model.values.copy()
        for k in model.latent:
            values[k] = model.columns[k].values
        line = self._line(values, model.observed_features)
        centre, covariance = pairwise_moments(line, model.weights)
        # A little shrinkage keeps the guess wide where the variables are collinear.
        return centre, np.linalg.inv(covariance + 0.02 * np.diag(np.diag(covariance)))

    def _line(self, values: Array, features: Array) -> Array:
        model = self._model
        modelled = {equation.variable for equation in model.equations}
        items = model.features.items
        given = [bool(f.variables) and modelled.isdisjoint(f.variables) for f in items]
        lines = [
            self[variable].to_line(values[variable]) for variable in model.equation_of
        ]
        return np.concatenate([lines, features[given]])
