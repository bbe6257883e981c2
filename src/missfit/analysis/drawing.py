"""Draws one equation after another, from parameters in natural units."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Protocol

import numpy as np

from missfit.errors import ModelError
from missfit.families import Family
from missfit.families.correlated import with_error
from missfit.model.bound import BoundModel, Slot, cut_names
from missfit.model.correlations import Correlations
from missfit.model.equation import Equation
from missfit.model.terms import Feature, evaluate
from missfit.numerics.arrays import Array, Index


class Params(Protocol):
    def __getitem__(self, name: str, /) -> float: ...

    def __contains__(self, name: str, /) -> bool: ...


class Drawing:
    """`marks` has each cell's indicator, once the cells can be told.

    `errors` has the standard normal errors of correlated equations, by variable.
    """

    def __init__(self, params: Params, size: int, rng: np.random.Generator) -> None:
        self._params, self._size, self._rng = params, size, rng
        self.marks: Mapping[str, Feature] = {}
        self.errors: dict[str, Array] = {}

    @staticmethod
    def of_fit(
        model: BoundModel, params: Params, size: int, rng: np.random.Generator
    ) -> Drawing:
        drawing = Drawing(params, size, rng)
        if cells := model.cells:
            marks = (model.features.items[k] for k in cells.features)
            drawing.marks = dict(zip(cells.labels, marks, strict=True))
        return drawing

    def correlate(self, correlations: Correlations, named: Mapping[str, Array]) -> None:
        """Draw the errors of the correlated equations, unless that is done."""
        if self.errors:
            return
        given = np.array([self._params[name] for name in correlations.names])
        theta = np.concatenate([np.zeros(correlations.start), np.arctanh(given)])
        if not ((np.abs(given) < 1).all() and correlations.room(theta) > 0):
            raise ModelError(
                "No correlation matrix has the correlations in params. Bring them "
                "nearer to 0."
            )
        roots = np.linalg.cholesky(correlations.matrices(theta))
        errors = self._rng.standard_normal((roots.shape[1], self._size))
        cells = self._cells(named) if len(roots) > 1 else np.zeros(self._size)
        for k, root in enumerate(roots):
            errors[:, cells == k] = root @ errors[:, cells == k]
        self.errors = dict(zip(correlations.labels, errors, strict=True))

    def draw(
        self,
        equation: Equation,
        family: Family,
        slots: Sequence[Slot],
        named: Mapping[str, Array],
    ) -> Array:
        """The response, or its parts (parts, rows)."""
        vanishing = equation.origin == "latent"
        eta = [self._predictor(slot, named, vanishing) for slot in slots]
        cells = self.marks if "cut" in equation.per_cell else {}
        names = cut_names(equation.variable, family, cells)
        cuts = np.reshape([self._params[name] for name in names], (len(cells) or 1, -1))
        if (np.diff(cuts) <= 0).any():
            raise ModelError(f"The cut points of {equation.variable!r} must increase.")
        cuts = cuts[self._cells(named)].T if cells else cuts[0]
        known = named[equation.known] if equation.known else None
        try:
            if equation.variable in self.errors:
                drawn = with_error(family, eta, cuts, self.errors[equation.variable])
            else:
                trials = None if known is None else np.nan_to_num(known)
                drawn = family.draw(eta, cuts, trials, self._rng)
            usable = (
                np.isfinite(np.array(eta)).all()
                and not np.isinf(drawn[known != 0]).any()
            )
        except ValueError:
            usable = False
        if not usable:
            raise ModelError(
                f"The equation for {equation.variable!r} is undefined or overflows in "
                "some rows. Check its parameters, and that its predictors suit terms "
                "such as log()."
            )
        return drawn if known is None else np.where(known > 0, drawn, np.nan)

    def _predictor(
        self, slot: Slot, named: Mapping[str, Array], vanishing: bool
    ) -> Array:
        coefficients = []
        for c, name in zip(slot.coefficients, slot.names, strict=True):
            if c.known is not None and name not in self._params:
                coefficients.append(c.known)
                continue
            value = self._params[name]
            if slot.power and (value < 0 or not (value or vanishing)):
                raise ModelError(f"{name} must be above 0, not {value:g}.")
            coefficients.append(
                np.log(value or 1e-100) / slot.power if slot.power else value
            )
        features = evaluate([c.feature for c in slot.coefficients], named, self._size)
        return np.asarray(np.array(coefficients) @ features)

    def _cells(self, named: Mapping[str, Array]) -> Index:
        return np.asarray(
            evaluate([*self.marks.values()], named, self._size).argmax(axis=0)
        )
