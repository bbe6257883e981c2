"""A hazard's linear predictor, from the user's coefficients or the default ones."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from missfit.analysis.ampute.equations import gap_parameters, tied_to
from missfit.analysis.given_values import GivenValues
from missfit.data.table import Table
from missfit.display.text import listed
from missfit.errors import DataError, ModelError
from missfit.model.bound import Slot
from missfit.model.derived import Indicator
from missfit.model.expression import quote, squeezed
from missfit.model.spec import Model, read_values
from missfit.model.terms import INTERCEPT, Coefficient, evaluate
from missfit.numerics.arrays import Array, Mask


class Coefficients:
    """Defaults serve only if none is given, so that a slip cannot go unnoticed."""

    def __init__(self, model: Model, table: Table, params: Any) -> None:
        self._model, self._table = model, table
        stated = read_values("params", {} if params is None else params)
        self._values = GivenValues(*gap_parameters(model, table, stated))
        self._given = set(map(squeezed, self._values.names))
        self._stated = [*dict.fromkeys([*self._values.names, *stated])]

    def predictor(
        self, slot: Slot, named: Mapping[str, Array], at_risk: Mask, has_rate: bool
    ) -> Array:
        """In the rows at risk; without the intercept, if a rate is to set that."""
        if has_rate:
            self._check_intercept_free(slot)
        elif not self._stated:
            raise ModelError(
                f"Nothing says how many gaps {slot.label} makes. Give it a rate=, or "
                "give its coefficients in params."
            )
        features = [c.feature for c in slot.coefficients]
        design = evaluate(features, named, len(at_risk))
        if not at_risk.all():
            design = design.compress(at_risk, axis=1)
        eta = np.zeros(design.shape[1])
        for name, c, column in zip(slot.names, slot.coefficients, design, strict=True):
            if not (usable := np.isfinite(column)).all():
                row = int(np.flatnonzero(at_risk)[usable.argmin()])
                raise self._undefined(slot, c, named, row)
            if c.known is not None:
                eta += c.known * column
            elif not (has_rate and c.feature == INTERCEPT):
                eta += self._value(name, c, column) * column
        if not np.isfinite(eta).all():
            raise ModelError(
                f"The equation for {slot.label} overflows. Check its parameters."
            )
        return eta

    def check_all_used(self) -> None:
        self._values.check_all_used()

    def _value(self, name: str, coefficient: Coefficient, column: Array) -> float:
        if not self._stated:
            slope = self._default(name, coefficient, column)
            self._values.offer((n, slope) for n in (name, *tied_to(self._model, name)))
        try:
            return self._values[name]
        except ModelError:
            remedy = (
                "Add one, or give that equation a rate=."
                if coefficient.feature == INTERCEPT
                else "Give every slope or, for the default ones, none."
            )
            raise ModelError(
                f"params has no value for {name!r}. {remedy} It has "
                f"{listed(self._stated)}."
            ) from None

    def _default(self, name: str, coefficient: Coefficient, column: Array) -> float:
        low, high = (column.min(), column.max()) if len(column) else (0.0, 0.0)
        if low < high:
            scaled = (column - low) / (high - low)
            two_values = ((scaled == 0) | (scaled == 1)).all()
            return float(1 / (high - low) / (1 if two_values else scaled.std()))
        # Whether another gap's indicator varies is a matter of chance.
        by_chance = any(isinstance(n, Indicator) for n in coefficient.feature.variables)
        if len(column) and not by_chance:
            raise DataError(
                f"{coefficient.name!r} does not vary in the rows at risk, so {name!r} "
                "has no default. Remove the term, or give params."
            )
        return 0.0

    def _check_intercept_free(self, slot: Slot) -> None:
        name = slot.names[0]
        if slot.coefficients[0].known is not None:
            raise ModelError(
                f"{slot.label} has no single intercept for rate= to set. Give it one, "
                "or leave its rate out and give params."
            )
        if tied_to(self._model, name):
            raise ModelError(
                f"equal= ties {name!r}, so rate= cannot set it. Remove one of the two."
            )
        if squeezed(name) in self._given:
            raise ModelError(
                f"{name!r} is given a value, and rate= would set it too. Remove one of "
                "the two."
            )

    def _undefined(
        self, slot: Slot, term: Coefficient, named: Mapping[str, Array], row: int
    ) -> DataError:
        where = self._table.row_name(row)
        for name in sorted(term.feature.variables):
            if np.isnan(named[name][row]):
                seen = f"observed({quote(name)})"
                return DataError(
                    f"{name!r} is already missing in {where}, so the chance of "
                    f"{slot.label} there is unknown. Drop or fill such rows, or write "
                    f"{seen} + {seen}:{quote(name)}."
                )
        return DataError(
            f"{term.name!r} is undefined in {where}, so the chance of {slot.label} "
            "there is unknown. Correct the value, or change the term."
        )
