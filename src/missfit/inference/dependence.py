"""The parameters by which gaps depend on outcomes, and hypotheses about them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import qr

from missfit.display.text import listed
from missfit.errors import ModelError
from missfit.families import Normal
from missfit.model.bound import BoundEquation, BoundModel
from missfit.model.selection import is_hidden, links
from missfit.numerics.arrays import Array, Index

HYPOTHESES = {
    "latent_ignorability": "latent ignorability",
    "mar": "missing at random",
    "covariate_dependent": "covariate-dependent missingness",
}
_TINY = 1e-30  # an imaginary step, which gives a derivative to full precision


def slopes_denied(model: BoundModel, hazard: BoundEquation, name: str) -> list[int]:
    """The hazard's coefficients that the hypothesis says are 0."""
    hidden = set(model.hidden_from(hazard))
    if name == "latent_ignorability":
        hidden -= set(model.latent)
    found = model.coefficients_on(hazard, hidden)
    if name != "covariate_dependent":
        return found
    cells = model.cells.variables if model.cells else ()
    outcomes = {
        model.columns[k].name
        for k, e in model.modelled_by.items()
        if e.source.origin in ("written", "auxiliary") and k not in cells
    }
    # An outcome counts even in a term that has it only where it is observed.
    return [
        k
        for slot, place in zip(hazard.slots, hazard.places, strict=True)
        for k, c in enumerate(slot.coefficients, place.start)
        if k in found or outcomes & (c.feature.variables | c.feature.masked)
    ]


def partial_correlations(
    matrices: Array, first: Sequence[int], second: Sequence[int], given: Sequence[int]
) -> Array:
    """Of each of `first` with each of `second`; `matrices` is (cells, D, D)."""
    across = matrices[:, list(given)]
    rest = matrices - across.swapaxes(1, 2) @ np.linalg.solve(
        across[:, :, list(given)], across
    )
    rows, columns = np.array(first)[:, None], np.array(second)[None]
    variances = rest[:, rows, rows] * rest[:, columns, columns]
    return np.asarray(rest[:, rows, columns] / np.sqrt(variances))


@dataclass(frozen=True)
class Hypothesis:
    """That some slopes are 0, as is each outcome's correlation with each hazard.

    Each of `pairs` has positions among the correlated equations: an outcome, a hazard,
    and the outcomes given which their correlation is partial.
    """

    model: BoundModel
    name: str
    slopes: Sequence[int]
    pairs: Sequence[tuple[int, int, Sequence[int]]]

    @staticmethod
    def of(model: BoundModel, name: str) -> Hypothesis:
        slopes = [
            k
            for e in model.equations
            if e.source.gap
            for k in slopes_denied(model, e, name)
        ]
        place, pairs = {e.response: k for k, e in enumerate(model.correlated)}, []
        selecting = {link.hazard.response for link in links(model)}
        outcomes = [e for e in model.correlated if e.response not in selecting]
        for hazard in (e for e in model.correlated if e.response in selecting):
            given = [e for e in outcomes if not is_hidden(model, e, hazard)]
            if name == "covariate_dependent":
                given = []
            elif name == "mar" and len(given) < len(outcomes):
                # No row shows the normal variable beneath a category.
                given = [e for e in given if isinstance(e.family, Normal)]
            known = [place[e.response] for e in given]
            others = (place[e.response] for e in outcomes)
            pairs += [
                (k, place[hazard.response], known) for k in others if k not in known
            ]
        return Hypothesis(model, name, slopes, pairs)

    @property
    def given(self) -> list[int]:
        return sorted({k for _, _, own in self.pairs for k in own})

    @property
    def label(self) -> str:
        return HYPOTHESES[self.name]

    @property
    def is_linear(self) -> bool:
        return not self.given

    @property
    def positions(self) -> list[int]:
        """The parameter that each constraint is chiefly about."""
        if self.model.correlations is None:
            return list(self.slopes)
        own = self.model.correlations.positions
        return [
            *self.slopes,
            *(k for a, b, _ in self.pairs for k in own[:, a, b].tolist()),
        ]

    @property
    def zeros(self) -> dict[str, float]:
        """As much of it as `fixed=` can say."""
        parameters = self.model.parameters
        own = self.positions if self.is_linear else self.slopes
        return {parameters.names[k]: 0.0 for k in own if not parameters.held[k]}

    def at(self, theta: Array) -> tuple[Array, Array]:
        """The values that it says are 0, and their Jacobian."""
        parameters, correlations = self.model.parameters, self.model.correlations
        if self.name == "covariate_dependent" or not (correlations and self.pairs):
            values, jacobian = parameters.natural(theta)
            return values[self.positions], jacobian[self.positions]

        def partials(at: Any) -> Array:
            matrices = correlations.matrices(at)
            found = [
                partial_correlations(matrices, [a], [b], own)
                for a, b, own in self.pairs
            ]
            return np.asarray(np.arctanh(np.ravel(found)))

        values, steps = partials(theta), 1j * _TINY * np.eye(len(theta))
        jacobian = np.zeros((len(values), len(theta)))
        for k in np.flatnonzero(parameters.is_correlation):
            jacobian[:, k] = partials(theta + steps[k]).imag / _TINY
        rows = parameters.matrix[list(self.slopes)]
        slopes = rows @ theta + parameters.shift[list(self.slopes)]
        return np.concatenate([slopes, values]), np.vstack([rows, jacobian])

    def independent(self, theta: Array) -> Index:
        """The constraints that are left, once the model's own are allowed for."""
        free, sizes = self._freedom(theta)
        moving = np.flatnonzero(sizes > 1e-9)
        if not len(moving):
            return moving
        _, root, order = qr(free[moving].T / sizes[moving], pivoting=True)
        return np.asarray(
            np.sort(moving[order[: (np.abs(np.diag(root)) > 1e-7).sum()]])
        )

    def gradients(self, theta: Array) -> Array:
        """Those of the independent constraints."""
        return self.at(theta)[1][self.independent(theta)]

    def check(self, theta: Array) -> None:
        """That the model leaves it open."""
        names, values = self.model.parameters.names, self.at(theta)[0]
        stuck = self._freedom(theta)[1] <= 1e-9
        if (against := stuck & (np.abs(values) > 1e-10)).any():
            own = dict.fromkeys(names[k] for k in np.compress(against, self.positions))
            raise ModelError(
                f"The model rules out {self.label}, because {listed(own)} is fixed or "
                "an offset. Refit with it free."
            )
        if stuck.all():
            raise ModelError(
                f"The model already assumes {self.label}, so there is nothing to test. "
                "Let the gaps depend on an outcome, as in 'missing(y) ~ y + x' or with "
                "correlated=True, or see influence('mechanism')."
            )

    def _freedom(self, theta: Array) -> tuple[Array, Array]:
        """How each value moves within the model's constraints, and how much."""
        jacobian = self.at(theta)[1]
        sizes = np.linalg.norm(jacobian, axis=1, keepdims=True)
        free = jacobian / np.where(sizes > 0, sizes, 1)
        free = free @ self.model.parameters.space.directions()
        return free, np.linalg.norm(free, axis=1)
