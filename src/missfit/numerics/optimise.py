"""The one optimiser: Newton's method, with BFGS updates while they do as well."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg.lapack import dposv

from missfit.numerics.arrays import Array, Mask


@dataclass(frozen=True)
class Totals:
    """A log-likelihood and, as wanted, its derivatives, summed over units.

    `information` is minus the Hessian; `complete` is what it would be expected to be
    if the values that were integrated over had been seen.
    """

    value: float
    gradient: Array
    information: Array
    complete: Array

    def __add__(self, other: Totals) -> Totals:
        return Totals(
            self.value + other.value,
            self.gradient + other.gradient,
            self.information + other.information,
            self.complete + other.complete,
        )

    @staticmethod
    def zeros(size: int, order: int) -> Totals:
        shape = (size, size) if order > 1 else (0, 0)
        return Totals(0.0, np.zeros(size), np.zeros(shape), np.zeros(shape))


# Takes the parameters and the highest derivative wanted: 0, 1 or 2.
Objective = Callable[[Array, int], Totals]
# Told each step's log-likelihood and Newton decrement.
Observer = Callable[[float, float], None]


@dataclass(frozen=True)
class Space:
    """The parameters allowed: origin + basis @ anything, none above `upper`."""

    origin: Array
    basis: Array | None  # orthonormal columns; None when every parameter is free
    upper: Array

    @staticmethod
    def free(size: int) -> Space:
        return Space(np.zeros(size), None, np.full(size, np.inf))

    @property
    def dimension(self) -> int:
        return len(self.origin) if self.basis is None else self.basis.shape[1]

    def nearest(self, theta: Array) -> Array:
        if self.basis is not None:
            theta = self.origin + self.basis @ (self.basis.T @ (theta - self.origin))
        return np.asarray(np.minimum(theta, self.upper))

    def directions(self, held: Array | None = None) -> Array:
        """An orthonormal basis of the moves allowed that are orthogonal to `held`."""
        basis = np.eye(len(self.origin)) if self.basis is None else self.basis
        if held is None or not held.shape[1]:
            return basis
        vectors, sizes, _ = np.linalg.svd(basis.T @ held)
        rank = int(np.count_nonzero(sizes > 1e-6))
        return np.asarray(basis @ vectors[:, rank:])

    def at_limit(self, theta: Array) -> Mask:
        return np.asarray(theta >= self.upper - 1e-9)

    def newton_step(self, theta: Array, gradient: Array, curvature: Array) -> Array:
        held = self.at_limit(theta) & (gradient > 0)
        if self.basis is None and not held.any():
            return _uphill(curvature, gradient)
        basis = self.directions(np.eye(len(theta))[:, held])
        return np.asarray(
            basis @ _uphill(basis.T @ curvature @ basis, basis.T @ gradient)
        )


@dataclass(frozen=True)
class Optimum:
    theta: Array
    totals: Totals
    curvature: Array  # the information, or the running approximation to it
    converged: bool
    iterations: int


def maximise(
    objective: Objective,
    start: Array,
    space: Space,
    *,
    tolerance: float,
    max_iterations: int,
    curvature: Array | None = None,
    newton: bool = False,
    finish: bool = False,
    stride: float = np.inf,
    observer: Observer | None = None,
    halt: Callable[[Array], bool] | None = None,
) -> Optimum:
    r"""Climb until the Newton decrement $g' I^{-1} g$ is below `tolerance`.

    The decrement is the squared distance to the maximum in standard errors, so the
    rule is free of units.

    Parameters
    ----------
    curvature
        An approximation to the information at `start`, to save computing it.
    newton
        Use the exact information at every step.
    finish
        End with the exact information, and take the last small Newton step.
    stride
        The most that a step may move any parameter.
    halt
        Whether to stop, unconverged, at a point that a step has reached.
    """
    theta = start
    totals = objective(theta, 2 if curvature is None else 1)
    curvature = totals.information if curvature is None else curvature
    previous, stale, iterations = np.inf, 0, 0
    converged = False
    while _is_finite(totals):
        exact = totals.information.size > 0
        step = space.newton_step(theta, totals.gradient, curvature)
        decrement = float(totals.gradient @ step)
        converged = decrement < tolerance
        stop = converged or iterations >= max_iterations
        if stop and (exact or not finish):
            if converged and finish:
                theta = np.minimum(theta + step, space.upper)
                totals = replace(totals, value=totals.value + decrement / 2)
            if observer:
                observer(totals.value, decrement)
            break
        slow = decrement > 0.15 * previous and stale >= 3
        found = None
        if exact or not (stop or slow):
            last = finish and decrement**2 < 0.1 * tolerance * min(previous, 1e3)
            order = 2 if newton or last else 1
            step = step * min(1, stride / np.abs(step).max())
            found = _line_search(
                objective, theta, totals, step, space, order, tolerance
            )
        if found is None:
            if exact:
                # No step helps: rounding has the last word, this close to the top.
                converged = decrement < max(tolerance, 1e-6)
                break
            totals = objective(theta, 2)
            curvature, previous, stale = totals.information, np.inf, 0
            continue
        if observer:
            observer(totals.value, decrement)
        if found[1].information.size:
            curvature, stale = found[1].information, 0
        else:
            change = totals.gradient - found[1].gradient
            curvature, stale = _bfgs(curvature, found[0] - theta, change), stale + 1
        (theta, totals), previous, iterations = found, decrement, iterations + 1
        if halt and halt(theta):
            return Optimum(theta, totals, curvature, False, iterations)
    return Optimum(theta, totals, curvature, converged, iterations)


def _line_search(
    objective: Objective,
    theta: Array,
    totals: Totals,
    step: Array,
    space: Space,
    order: int,
    tolerance: float,
) -> tuple[Array, Totals] | None:
    slope = float(totals.gradient @ step)
    # Parameters are standardised, so a much longer step is never meant.
    length = min(1.0, max(4.0, np.abs(theta).max()) / np.abs(step).max())
    for _ in range(30):
        trial = np.minimum(theta + length * step, space.upper)
        found = objective(trial, order)
        if _is_finite(found):
            gain = found.value - totals.value
            # Near the top, rounding and quadrature blur the value before the slope.
            blur = 0.1 * min(np.sqrt(slope), 0.1) + 1e-13 * abs(totals.value)
            flatter = abs(found.gradient @ step) < 0.9 * slope
            if gain > 1e-4 * length * slope or (flatter and gain > -blur):
                return trial, found
        length *= 0.4
        if length * slope < max(1e-14, min(tolerance, 0.01) ** 2):
            break
    return None


def _uphill(curvature: Array, gradient: Array) -> Array:
    """Solve for the Newton step, mirroring any direction of wrong curvature."""
    if not len(gradient):
        return gradient
    diagonal = np.abs(np.diag(curvature))
    scale = 1 / np.sqrt(np.maximum(diagonal, 1e-12))
    scaled = curvature * np.outer(scale, scale)
    _, step, failed = dposv(scaled + 1e-14 * np.eye(len(scale)), gradient * scale)
    if failed:
        values, vectors = np.linalg.eigh(scaled)
        floor = max(1e-13, min(-values[0], 1e-2))
        step = vectors @ (gradient * scale @ vectors / np.maximum(abs(values), floor))
    return np.asarray(step * scale)


def _bfgs(curvature: Array, move: Array, change: Array) -> Array:
    predicted = curvature @ move
    if change @ move <= 0 or predicted @ move <= 0:
        return curvature
    return np.asarray(
        curvature
        + np.outer(change, change / (change @ move))
        - np.outer(predicted, predicted / (predicted @ move))
    )


def _is_finite(totals: Totals) -> bool:
    return bool(
        np.isfinite(totals.value + totals.gradient.sum() + totals.information.sum())
    )
