"""The parameter vector: its names, its natural units, and its constraints.

The optimiser sees coefficients of standardised features. One affine map, then an
exponential for the positive parameters and tanh for the correlations, gives those that
the user sees.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from missfit.errors import ModelError
from missfit.model.expression import squeezed, suggestion
from missfit.numerics.arrays import Array, Index, Mask
from missfit.numerics.optimise import Space

# The log precision at which a latent variable is taken to be 0.
VANISHED = float(np.log(1e7))


def spellings(name: str) -> list[str]:
    """The name squeezed and, for corr(a,b), with the two the other way round."""
    name = squeezed(name)
    if not (found := re.fullmatch(r"corr\((.*)\)(@.*)?", name)):
        return [name]
    pair, cell = found[1], found[2] or ""
    commas = (k for k, c in enumerate(pair) if c == ",")
    return [name, *(f"corr({pair[k + 1 :]},{pair[:k]}){cell}" for k in commas)]


@dataclass(frozen=True)
class Parameters:
    names: Sequence[str]
    matrix: Array
    shift: Array
    power: Array  # 0, or the p in exp(p * value)
    is_correlation: Mask
    upper: Array
    known: Mapping[int, float]  # offsets and absent intercepts, which are not shown
    fixed: Mapping[str, float]
    equal: Sequence[Sequence[str]]
    relations: Sequence[tuple[Array, float]] = ()  # (r, q), for r @ theta = q

    @cached_property
    def shown(self) -> Index:
        return np.array([k for k in range(len(self.names)) if k not in self.known], int)

    def position(self, name: str) -> int:
        shown = {self.names[k]: int(k) for k in self.shown}
        position = shown.get(name)
        if position is None:
            loosely = {squeezed(n): k for n, k in shown.items()}
            position = next((loosely[n] for n in spellings(name) if n in loosely), None)
        if position is None:
            raise ModelError(
                f"{name!r} is not a parameter of the model." + suggestion(name, shown)
            )
        return position

    def holding(self, fixed: Mapping[str, float]) -> Parameters:
        return replace(self, fixed={**self.fixed, **fixed})

    def setting(self, known: Mapping[int, float]) -> Parameters:
        """With new values for coefficients that are not shown."""
        return replace(self, known={**self.known, **known})

    def freeing(self, free: Mask, theta: Array) -> Parameters:
        """With every other parameter held where it is in `theta`."""
        others = zip(np.eye(len(theta))[~free], theta[~free].tolist(), strict=True)
        return replace(self, relations=[*self.relations, *others])

    def moved(self, theta: Array, values: Mapping[int, float]) -> Array:
        """`theta` with some natural values changed, and the others as they were."""
        linear = self.matrix @ theta + self.shift
        for position, value in values.items():
            linear[position] = self.linear_value(position, value)
        return np.asarray(np.linalg.solve(self.matrix, linear - self.shift))

    def natural(self, theta: Array) -> tuple[Array, Array]:
        """The values in the user's units, and their Jacobian."""
        values = self.matrix @ theta + self.shift
        jacobian = self.matrix * ~self.held[:, None]
        for k in np.flatnonzero(self.power):
            values[k] = np.exp(self.power[k] * values[k])
            jacobian[k] *= self.power[k] * values[k]
        own = self.is_correlation
        jacobian[own] /= np.cosh(values[own, None]) ** 2
        values[own] = np.tanh(values[own])
        for name, value in self.fixed.items():
            values[self.position(name)] = value
        return values, jacobian

    def linear_value(self, position: int, value: float) -> float:
        """A natural value on the scale where the map is affine."""
        if self.is_correlation[position]:
            if not -1 < value < 1:
                raise ModelError(
                    f"{self.names[position]} must lie strictly between -1 and 1, not "
                    f"{value:g}."
                )
            return float(np.arctanh(value))
        if not self.power[position]:
            return value
        if value == 0 and self.upper[position] == VANISHED:
            return float(self.shift[position] + 2 * VANISHED)
        if value <= 0:
            raise ModelError(f"{self.names[position]} must be above 0, not {value:g}.")
        return float(np.log(value) / self.power[position])

    def natural_value(self, position: int, linear: float) -> float:
        """The inverse of `linear_value`."""
        if self.is_correlation[position]:
            return float(np.tanh(linear))
        power = self.power[position]
        return float(np.exp(power * linear) if power else linear)

    @cached_property
    def constrained(self) -> Mask:
        """The optimiser's parameters that some constraint involves."""
        rows = self._constraints[0]
        return np.asarray((rows != 0).any(axis=0))

    @cached_property
    def held(self) -> Mask:
        """The parameters that the constraints leave no freedom."""
        if self.space.basis is None:
            return np.zeros(len(self.names), dtype=bool)
        free = np.abs(self.matrix @ self.space.basis).sum(axis=1)
        return np.asarray(free <= 1e-12 * np.abs(self.matrix).sum(axis=1))

    @cached_property
    def space(self) -> Space:
        size = len(self.names)
        rows, targets = self._constraints
        if not len(rows):
            return Space(np.zeros(size), None, self.upper)
        norms = np.linalg.norm(rows, axis=1)
        norms[norms == 0] = 1
        touched = self.constrained
        system, targets = rows[:, touched] / norms[:, None], targets / norms
        origin = np.zeros(size)
        origin[touched], _, rank, _ = np.linalg.lstsq(system, targets, rcond=1e-13)
        if not np.allclose(system @ origin[touched], targets, rtol=1e-9, atol=1e-9):
            raise ModelError("fixed and equal contradict each other. Drop one of them.")
        mixed = np.zeros((size, touched.sum() - rank))
        mixed[touched] = np.linalg.svd(system)[2][rank:].T
        basis = np.hstack([np.eye(size)[:, ~touched], mixed])
        return Space(origin, basis, np.where(touched, np.inf, self.upper))

    @cached_property
    def _constraints(self) -> tuple[Array, Array]:
        values = list(self.known.items())
        for name, value in self.fixed.items():
            position = self.position(name)
            values.append((position, self.linear_value(position, value)))
        rows = [self.matrix[k] for k, _ in values]
        targets = [value - self.shift[k] for k, value in values]
        for row, target in self.relations:
            rows.append(row)
            targets.append(target)
        for first, *others in self.equal:
            j = self.position(first)
            for k in map(self.position, others):
                if self.power[j] != self.power[k] or np.ptp(
                    1 * self.is_correlation[[j, k]]
                ):
                    raise ModelError(
                        f"{first!r} and {self.names[k]!r} are different kinds of "
                        "parameter, and cannot be held equal."
                    )
                rows.append(self.matrix[j] - self.matrix[k])
                targets.append(self.shift[k] - self.shift[j])
        return np.reshape(rows, (-1, len(self.names))), np.array(targets)
