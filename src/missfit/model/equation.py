"""One equation of a model, before it meets any data."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from missfit.families import Family
from missfit.model.derived import Gap, parts_of
from missfit.model.formula import Formula


@dataclass(frozen=True)
class Equation:
    """One variable's regression. A family of None will follow the column."""

    formula: Formula
    precision: Formula | None = None
    family: Family | None = None
    origin: Literal["written", "covariate", "auxiliary", "cell", "latent"] = "written"
    # The hazards of causes that cannot be fitted apart, in their order.
    hazards: tuple[Formula, ...] = ()
    parts: tuple[Formula, ...] = ()  # of a whole: one for each linear predictor
    per_cell: tuple[str, ...] = ()  # those of cut, sigma and phi that differ by cell

    @property
    def variable(self) -> str:
        return self.formula.variable

    @property
    def formulas(self) -> list[Formula]:
        means = self.hazards or self.parts or [self.formula]
        return [*means, *filter(None, [self.precision])]

    @property
    def gap(self) -> Gap | None:
        return self.formula.gap

    @property
    def term_names(self) -> list[str]:
        """Every variable in a term, even one that counts only where it is observed."""
        names = (n for f in self.formulas for x in f.factors for n in x.names)
        return list(dict.fromkeys(names))

    @property
    def variables(self) -> list[str]:
        """The response, unless it is a gap, and every variable in a term."""
        response = [] if self.gap else [self.variable, *parts_of(self.variable)]
        return list(dict.fromkeys([*response, *self.term_names]))

    @property
    def predictors(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(n for f in self.formulas for n in f.predictors))

    @property
    def known(self) -> str | None:
        return self.family.known_column if self.family else None
