"""The analyses that a plan compares: their rows, their parameters, and their flaws."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from missfit.analysis.planning.truth import Truth
from missfit.display.text import listed
from missfit.errors import ModelError, NotIdentifiedError
from missfit.likelihood import Completions
from missfit.model.parameters import Parameters
from missfit.model.rows import needed_by
from missfit.numerics.arrays import Array, Mask

AT_RANDOM = "at_random"
DESCRIPTIONS = {
    "complete": "rows with no gap",
    "response": "rows whose response is seen",
    "all": "every row",
    AT_RANDOM: "every row, without the missingness equations",
}
_NOTHING = 1e-13  # of the most information on any one parameter
_SINGULAR = 1e-11


@dataclass(frozen=True)
class Analysis:
    """With `selection`, it fits the missingness equations too."""

    truth: Truth
    name: str
    selection: bool = False

    @cached_property
    def parameters(self) -> Parameters:
        """With those of the mechanism held, unless they are fitted."""
        parameters, own = self.truth.bound.parameters, of_mechanism(self.truth)
        if self.selection or not own.any():
            return parameters
        groups = (
            [name for name in group if not own[parameters.position(name)]]
            for group in parameters.equal
        )
        untied = replace(parameters, equal=[g for g in groups if len(g) > 1])
        return untied.freeing(~own, self.truth.theta)

    @cached_property
    def basis(self) -> Array:
        basis = self.parameters.space.directions()
        if not basis.size:
            raise ModelError("Every parameter is known. Leave some to be estimated.")
        return basis

    @property
    def needed(self) -> list[str]:
        """The variables that a row must show."""
        written = [e.source for e in self.truth.bound.equations]
        cases = "all" if self.name == AT_RANDOM else self.name
        return needed_by(self.truth.specified, written, cases)

    def uses(self, values: Array) -> Mask:
        """Which of these rows (variables, N) it keeps. A censored response is seen."""
        bound, needed = self.truth.bound, self.needed
        shown, response = ~np.isnan(values), bound.equations[0].response
        shown[response] |= bound.bounded(values)[response]
        return np.asarray(shown[[bound.position[n] for n in needed]].all(axis=0))

    def check_pairs(self, patterns: Completions) -> None:
        """As a fit does."""
        bound, parameters, values = self.truth.bound, self.parameters, patterns.values
        seen = ~np.isnan(values) | bound.bounded(values)
        counts = patterns.weights * self.uses(values)
        if not counts.any():
            raise NotIdentifiedError("The design has no such rows. Add some.")
        together = (seen * counts) @ seen.T
        for e in (e for e in bound.equations if not e.source.gap):
            for k in (k for k in e.parents.tolist() if k not in bound.latent):
                free = ~parameters.held[bound.coefficients_on(e, [k])]
                if free.any() and not together[e.response, k]:
                    raise NotIdentifiedError(
                        f"{e.variable!r} and {bound.columns[k].name!r} are never "
                        "observed together, which a fit needs for their association. "
                        "Add a pattern that has both, or drop the term."
                    )

    def determined(self, information: Array) -> tuple[Array, Mask]:
        """The directions on which there is information, and the parameters without."""
        basis, parameters = self.basis, self.parameters
        within = basis.T @ information @ basis
        diagonal = np.diag(within)
        scale = np.sqrt(np.maximum(diagonal, 0))
        scale[diagonal <= _NOTHING * diagonal.max()] = np.inf
        sizes, vectors = np.linalg.eigh(within / np.outer(scale, scale))
        scale[np.isinf(scale)] = 1
        flat = basis @ np.linalg.qr(vectors[:, sizes < _SINGULAR] / scale[:, None])[0]
        moves = np.linalg.norm(parameters.matrix @ flat, axis=1)
        unknown = moves > 1e-4 * np.linalg.norm(parameters.matrix, axis=1)
        # Leaving rows out may cost some other equation's parameter, and no more.
        whole = self.name in ("all", AT_RANDOM)
        if unknown[slice(None) if whole else self.truth.bound.equations[0].span].any():
            names = listed(itertools.compress(parameters.names, unknown))
            raise NotIdentifiedError(
                f"The design cannot determine {names}, however many rows it has. Add a "
                "pattern that shows those variables together, drop a term, or list a "
                "parameter in known=."
            )
        return parameters.space.directions(flat), unknown


def of_mechanism(truth: Truth) -> Mask:
    """The parameters of the missingness equations, and their correlations."""
    bound, own = truth.bound, np.zeros(len(truth.theta), dtype=bool)
    for e in bound.equations:
        own[e.span] = bool(e.source.gap)
    if correlations := bound.correlations:
        for pair, place in zip(correlations.pairs, correlations.places, strict=True):
            own[place] = any(bound.correlated[k].source.gap for k in pair)
    return own


def is_ignorable(truth: Truth, values: Array) -> bool:
    """Whether, in these rows, the missingness equations can be left out at no cost."""
    bound, own = truth.bound, of_mechanism(truth)
    parameters, seen = bound.parameters, ~np.isnan(values)
    hazards = [e for e in bound.equations if e.source.gap and seen[e.response].any()]
    natural = parameters.natural(truth.theta)[0]
    live = ~parameters.held | (np.abs(natural) > 1e-12)
    if not hazards:
        return True
    if (own & live & parameters.is_correlation).any():
        return False
    tied = ([parameters.position(name) for name in group] for group in parameters.equal)
    if any(own[group].any() and not own[group].all() for group in tied):
        return False
    return not any(
        (seen[e.response] & ~seen[k]).any()
        and live[bound.coefficients_on(e, [k])].any()
        for e in hazards
        for k in e.parents.tolist()
    )
