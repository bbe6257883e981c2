"""Gaps drawn from missingness equations, and their marks on a simulated table."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd

from missfit.data.reasons import reason_key
from missfit.model.causes import joined
from missfit.model.derived import Gap, Indicator, parts_of, sources
from missfit.model.equation import Equation
from missfit.model.spec import Model
from missfit.numerics.arrays import Array, Mask


class DrawnGaps:
    """Each cause is drawn in every row; the first to strike a row at risk counts."""

    def __init__(self, model: Model, size: int) -> None:
        self._model, self._size = model, size
        self._struck: dict[Gap, Mask] = {}

    def record(self, equation: Equation, drawn: Array) -> None:
        for k, gap in enumerate(formula.gap for formula in equation.formulas):
            if gap is not None:
                self._struck[gap] = (drawn == 2**k) != gap.observed

    def decides(self, name: Indicator) -> bool:
        """Whether any drawn cause can remove the indicator's variable."""
        return any(
            gap in self._struck
            for v in self._model.deciding(name.gap.variable)
            for gap in self._model.gaps_of(v)
        )

    def indicator(self, name: Indicator) -> Array:
        rows, causes = self.removed(name.gap.variable)
        if name.gap.cause is not None:
            own = (
                own
                for label, own in causes.items()
                if reason_key(label) == reason_key(name.gap.cause)
            )
            rows = np.logical_or.reduce([np.zeros(self._size, dtype=bool), *own])
        return np.where(rows != name.gap.observed, 1.0, 0.0)

    def applied(self, frame: pd.DataFrame, variables: Sequence[str]) -> pd.DataFrame:
        """With the gaps made, and a column of reasons where causes are named."""
        for name, rows in self.lacking(variables).items():
            frame[str(name)] = frame[str(name)].mask(rows)
        for variable in self._watched:
            rows, causes = self.removed(variable)
            if sources(variable) not in map(sources, variables):
                frame[str(Gap.of(variable))] = 1.0 * rows
            if causes:
                labels = np.full(self._size, None)
                for label, own in causes.items():
                    labels[own] = label
                frame[self._model.reason_column(variable)] = labels
        return frame

    def lacking(self, variables: Sequence[str]) -> dict[str, Mask]:
        """The rows that lack each of these variables, if any cause can remove it."""
        removed = {sources(v): self.removed(v)[0] for v in self._watched}
        found = {n: removed[sources(n)] for n in variables if sources(n) in removed}
        for *others, rest in filter(
            None, (parts_of(f.variable) for f in self._model.formulas)
        ):
            # A reference with no equation for its gaps is what the others leave over.
            own = [found[name] for name in others if name in found]
            if own and not self._model.gaps_of(rest):
                found[rest] = np.logical_or.reduce(own)
        return found

    def at_risk(self, gap: Gap) -> Mask:
        """The rows that no earlier wave or cause has removed."""
        rows = np.ones(self._size, dtype=bool)
        for name in self._model.deciding(gap.variable):
            for earlier in self._model.gaps_of(name):
                if earlier == gap:
                    return rows
                if earlier in self._struck:
                    rows &= ~self._struck[earlier]
        return rows

    @property
    def _watched(self) -> list[str]:
        watched = [*(gap.variable for gap in self._struck), *self._model.waves]
        return list(dict.fromkeys(watched if self._struck else ()))

    def removed(self, variable: str) -> tuple[Mask, dict[str, Mask]]:
        """The rows that lack the variable, and those that left by each named cause."""
        gone = np.zeros(self._size, dtype=bool)
        causes: dict[str, Mask] = {}
        for name in self._model.deciding(variable):
            for gap in (g for g in self._model.gaps_of(name) if g in self._struck):
                if gap.cause is not None:
                    causes[gap.cause] = causes.get(gap.cause, False) | (
                        self._struck[gap] & ~gone
                    )
                gone = gone | self._struck[gap]
        return gone, causes


def with_competing_joined(model: Model, written: Sequence[Equation]) -> list[Equation]:
    if model.causes != "competing":
        return list(written)
    equations = [equation for equation in written if not equation.gap]
    for variable in dict.fromkeys(e.gap.variable for e in written if e.gap):
        own = [e for e in written if e.gap in model.gaps_of(variable)]
        equations.append(joined(own, True) if len(own) > 1 else own[0])
    return equations
