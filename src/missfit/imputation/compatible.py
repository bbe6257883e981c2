"""Draws from a fitted model: its parameters first, then each row's gaps given them.

The engine's nodes give a draw that is right in its moments but lies on a lattice. A few
Metropolis steps on the complete-data density then make it continuous.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from missfit.families import Beta, Flexible
from missfit.imputation.linear import Generator
from missfit.imputation.tails import reach_of
from missfit.inference.fitted import Fitted
from missfit.likelihood import Completions
from missfit.likelihood.factored.factors import Cases, Factor, groups_of
from missfit.likelihood.factored.forward import Forward
from missfit.likelihood.factored.likelihood import FactoredLikelihood
from missfit.model.selection import closed_shares
from missfit.numerics.arrays import Array, Index, Mask

_POOL, _STEPS = 8, 8
_TRIES = 12  # each with twice the candidates of the one before
_MOST_CANDIDATES = 200_000


class ModelDraws:
    """`ranges` gives some variables, by position, bounds (2, rows) for their draws."""

    def __init__(
        self, fitted: Fitted, ranges: Mapping[int, Array], rng: Generator
    ) -> None:
        self._fitted, self._model = fitted, (model := fitted.model)
        self._equations = [model.equations[k] for k in model.order]
        self.variables = [
            k
            for e in self._equations
            for k in e.outcomes
            if not e.source.gap and np.isnan(model.values[k]).any()
        ]
        self._groups = groups_of(model)
        grouped = {k for group in self._groups for k in group.responses}
        self._factors = [
            Factor(model, [e]) for e in self._equations if e.response not in grouped
        ]
        self.rows = np.flatnonzero(np.isnan(model.values[self.variables]).any(axis=0))
        self._values = model.values[:, self.rows]
        self._limits = {k: ends[:, self.rows] for k, ends in ranges.items()}
        for e in (e for e in self._equations if e.response in self.variables):
            own = np.full((2, len(self.rows)), np.nan)
            if e.bounds:
                own = self._values[list(e.bounds)]
            elif isinstance(e.family, Flexible):  # its far tail is no more than a guess
                own[:] = np.array(reach_of(model.columns[e.response].observed))[:, None]
            else:
                continue
            low, high = self._limits.get(e.response, (-np.inf, np.inf))
            low, high = np.fmax(own[0], low), np.fmin(own[1], high)
            self._limits[e.response] = np.array([low, high])
        spread, directions = np.linalg.eigh(np.nan_to_num(fitted.covariance))
        self._root = (directions * np.sqrt(np.maximum(spread, 0))) @ directions.T
        closed = closed_shares(model)
        shares = {k for own in closed for k in model.equation_of[own].outcomes}
        limited = self._limits.keys() & {e.response for e in model.correlated}
        self._continuous = [
            k for k in self.variables if k not in shares and self._is_continuous(k)
        ]
        self._pool = None
        if len(self.rows):
            self._likelihood = FactoredLikelihood(
                model,
                Completions(self._values, np.ones(len(self.rows))),
                keep=[
                    e.response
                    for e in self._equations
                    # Such a gap cannot simply be drawn again until it is in range.
                    if e.bounds or e.response in closed or e.response in limited
                ],
            )
            self._likelihood.adapt(fitted.theta, 0)
            if not self._likelihood.is_exact:
                self._pool = self._differences(rng)

    def draw(self, rng: Generator) -> Array:
        """Completed values (variables, `rows`); only `variables` are of use."""
        if not len(self.rows):
            return self._values
        theta = self._parameters(rng)
        everyone = np.arange(len(self.rows))
        values = self._likelihood.sampled(theta, everyone, rng)
        # A bound near the edge of a row's distribution may need many candidates.
        left = everyone[~self._within(values, everyone)]
        for turn in range(_TRIES):
            if not len(left):
                break
            rows = np.repeat(left, max(min(2**turn, _MOST_CANDIDATES // len(left)), 1))
            found = self._likelihood.sampled(theta, rows, rng)
            good = self._within(found, rows)
            values[:, rows[good]] = found[:, good]
            left = np.setdiff1d(left, rows[good])
        if self._pool is not None:
            self._polish(values, theta, self._pool, rng)
        return self._forward(values, theta, rng)

    def _parameters(self, rng: Generator) -> Array:
        fitted, parameters = self._fitted, self._model.parameters
        theta = fitted.theta + self._root @ rng.standard_normal(len(fitted.theta))
        for e in self._equations:
            theta[e.cut_positions] = np.sort(theta[e.cut_positions])
            if e.is_plain_normal and not parameters.constrained[e.places[1]].any():
                # The posterior of a variance lies above its maximum likelihood value.
                rows = self._model.count(self._model.columns[e.response].seen)
                theta[e.places[1]] += np.log(
                    max(rows - 1 - len(e.features[0]), 1) / rows
                )
        if (correlations := self._model.correlations) and correlations.room(theta) <= 0:
            return self._parameters(rng)  # the normal approximation, within the limits
        return np.asarray(np.minimum(theta, parameters.space.upper))

    def _differences(self, rng: Generator) -> Array:
        """Draws of the continuous gaps, whose differences are symmetric proposals."""
        theta, everyone = self._fitted.theta, np.arange(len(self.rows))
        pool = [
            self._likelihood.sampled(theta, everyone, rng)[self._continuous]
            for _ in range(_POOL)
        ]
        return np.nan_to_num(pool)

    def _is_continuous(self, variable: int) -> bool:
        equation, model = self._model.equation_of[variable], self._model
        known = None if equation.known is None else model.values[equation.known]
        return equation.family.support(model.columns[variable].observed, known) is None

    def _polish(self, values: Array, theta: Array, pool: Array, rng: Generator) -> None:
        rows = np.flatnonzero((pool[0] != pool[1:]).any(axis=(0, 1)))
        if not len(rows):
            return
        now, own = values[:, rows], self._continuous
        # A value that many rows share has a mass, not a density, and stays put.
        movable = np.array([~self._on_atom(k, now[k]) for k in own])
        movable &= np.isnan(self._values[own][:, rows])
        counts = np.maximum(movable.sum(axis=0), 1)
        reach = 1.5 * movable / np.sqrt(counts)
        density = self._log_density(now, theta)
        for _ in range(_STEPS):
            first = rng.integers(_POOL, size=len(rows))
            second = (first + rng.integers(1, _POOL, size=len(rows))) % _POOL
            steps = (pool[first, :, rows] - pool[second, :, rows]).T
            trial = now.copy()
            trial[own] += steps * reach * rng.random(len(rows))
            found = self._log_density(trial, theta)
            keep = np.log(rng.random(len(rows))) < found - density
            keep &= self._within(trial, rows)
            for k, moves in zip(own, movable, strict=True):
                keep &= ~(moves & self._on_atom(k, trial[k]))
            now, density = np.where(keep, trial, now), np.where(keep, found, density)
        values[:, rows] = now

    def _on_atom(self, variable: int, x: Array) -> Mask:
        family, found = self._model.equation_of[variable].family, np.zeros(len(x), bool)
        if isinstance(family, Flexible):
            found[family.map.atoms_among(x)[0]] = True
        return np.isin(x, family.tails) if isinstance(family, Beta) else found

    def _log_density(self, values: Array, theta: Array) -> Array:
        """Of the equations that a continuous gap enters; NaN where it is undefined."""
        cases, total = Cases.whole(self._model, values), np.zeros(values.shape[1])
        filled = cases.values
        for factor in (*self._factors, *self._groups):
            if not {*factor.responses, *factor.parents.tolist()}.isdisjoint(
                self._continuous
            ):
                found = factor.regression(cases).derivatives(theta, 0).value
                if not factor.is_group:
                    (e,) = factor.members
                    known = None if e.known is None else filled[e.known]
                    found = np.where(
                        e.family.invalid(filled[e.response], known), np.nan, found
                    )
                    found = np.where(np.isnan(values[e.response]), 0, found)
                total += found
        return total

    def _forward(self, values: Array, theta: Array, rng: Generator) -> Array:
        """Draw the gaps that nothing observed depends on, from their own equations."""
        forward = Forward(self._model, theta, values, rng)
        for e in (e for e in self._equations if e.response in self.variables):
            left = np.flatnonzero(np.isnan(values[e.response]))
            for _ in range(200):
                if not len(left):
                    break
                forward.draw(e, left)
                left = left[~self._within(values[:, left], left, [e.response])]
        return values

    def _within(
        self, values: Array, rows: Index, only: list[int] | None = None
    ) -> Mask:
        good = np.ones(len(rows), dtype=bool)
        for k in only or self._limits:
            if k in self._limits:
                (low, high), drawn = (
                    self._limits[k][:, rows],
                    np.isnan(self._values[k, rows]),
                )
                good &= ~(drawn & ((values[k] < low) | (values[k] > high)))
        return good
