"""The ways in which missing values may differ from those seen, and their grids."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from missfit.data.reasons import reason_key, reason_label
from missfit.data.table import Column, Level, level_label
from missfit.display.text import number
from missfit.errors import ModelError
from missfit.families import Family, Flexible, Multinomial
from missfit.model.bound import BoundEquation
from missfit.model.expression import Expression, quote, suggestion
from missfit.numerics.arrays import Array

_MAX_LEVELS = 20


@dataclass(frozen=True)
class Departure:
    """One axis of the grid: whose missing values depart, and by how much."""

    name: str  # its column in the table
    variable: str
    reason: str | None
    group: Expression | None  # 1 in the rows of one arm
    grid: Array | None  # None for the default

    @property
    def whose(self) -> str:
        why = "" if self.reason is None else f" for the reason {self.reason!r}"
        where = "" if self.group is None else f" and {self.group.text}"
        return f"{self.variable!r} is missing{why}{where}"


class Scale(NamedTuple):
    large: float  # where the default grid ends
    unit: str


def read_departures(
    kind: str,
    grids: Any,
    variables: Sequence[str],
    reasons: Sequence[str | None],
    groups: Mapping[str, Expression],
) -> list[Departure]:
    """One for each variable, each reason or each arm, whichever are several."""
    if sum(len(several) > 1 for several in (variables, reasons, groups)) > 1:
        raise ModelError(
            "Vary several variables, several reasons or several arms, but not two of "
            "these at once."
        )
    found: dict[str, tuple[str, str | None, Expression | None]]
    if groups:
        found = {
            key: (variables[0], reasons[0], group) for key, group in groups.items()
        }
    elif len(reasons) > 1 or (reasons[0] is not None and len(variables) == 1):
        found = {str(reason): (variables[0], reason, None) for reason in reasons}
    else:
        found = {str(variable): (variable, reasons[0], None) for variable in variables}
    chosen = dict.fromkeys(found, grids)
    if isinstance(grids, Mapping):
        chosen = {match(kind, key, found): grid for key, grid in grids.items()}
    if not chosen:
        raise ModelError(f"{kind}= is empty. Give a grid for {', '.join(found)}.")
    plain = len(found) == 1 and not groups
    return [
        Departure(
            kind if plain else f"{kind}[{key}]", *found[key], _read_grid(kind, grid)
        )
        for key, grid in chosen.items()
    ]


def match(option: str, key: Any, known: Iterable[str]) -> str:
    """The label that a key of a mapping names."""
    label = reason_label(key if isinstance(key, str) else float(key))
    names = list(known)
    close = [name for name in names if reason_key(name) == reason_key(label)]
    if label in names or len(close) == 1:
        return label if label in names else close[0]
    raise ModelError(
        f"{option}= names {label!r}, which is not known here."
        + suggestion(label, names)
    )


def read_groups(column: Column) -> dict[str, Expression]:
    """For each level of a column, the condition that a row has it."""
    if not column.has_at_most(_MAX_LEVELS):
        raise ModelError(
            f"by={column.name!r} must have at most {_MAX_LEVELS} levels. Group its "
            "values."
        )
    levels = column.decode(column.distinct).tolist()
    return {level_label(level): equals(column.name, level) for level in levels}


def equals(name: str, level: Level) -> Expression:
    spelt = repr(level) if isinstance(level, str) else level_label(level)
    tree = ast.Compare(ast.Name(name), [ast.Eq()], [ast.Constant(level)])
    return Expression(f"{quote(name)} == {spelt}", tree)


def shift_scale(equation: BoundEquation) -> Scale:
    family = equation.family
    if family.standardised:
        return Scale(2 * equation.scale, f"its own units (SD {number(equation.scale)})")
    if isinstance(family, Flexible):
        return Scale(2, "residual standard deviations of its normal score")
    if family.mean_range[1] == np.inf:
        return Scale(1, "the log of its mean")
    return Scale(2, _link_unit(family))


def slope_scale(column: Column, hazard: Family | None) -> Scale:
    unit = _link_unit(hazard)
    if column.levels is not None:
        return Scale(2, unit + (" for each step up" if column.ordered else ""))
    two = column.has_at_most(2)
    spread = float(np.ptp(column.distinct) if two else column.observed.std())
    one = "between its two values" if two else "per SD"
    return Scale(2 / spread, f"{unit} per unit ({number(1 / spread)} is 1 {one})")


def _link_unit(family: Family | None) -> str:
    link = getattr(family, "link", "logit")
    return "log odds" if link == "logit" else f"{link} units"


def level_weights(equation: BoundEquation, level: Any) -> list[float]:
    """How a shift is shared among the equation's linear predictors."""
    if equation.parts:  # the reference rises as all the others fall
        own = equation.family.mean_labels
        return [1.0 * (part == level) - (level not in own) for part in own]
    if not isinstance(equation.family, Multinomial):
        return [1.0]
    labels = equation.family.labels
    chosen = labels.index(chosen_level(equation.variable, labels, level))
    return [1.0 * (k == chosen) - (chosen == 0) for k in range(1, len(labels))]


def chosen_level(variable: str, labels: Sequence[str], level: Any) -> str:
    if level is None and len(labels) > 2:
        raise ModelError(
            f"{variable!r} has no order, so say which of its levels the missing values "
            f"lean to, as in level={labels[-1]!r}."
        )
    return labels[-1] if level is None else match("level", level, labels)


def _read_grid(kind: str, grid: Any) -> Array | None:
    if grid is None or grid is True or (isinstance(grid, str) and grid == "auto"):
        return None
    try:
        values = np.unique(
            np.array(list(grid) if np.iterable(grid) else grid, dtype=float)
        )
    except TypeError, ValueError:
        values = np.empty(0)
    if isinstance(grid, str) or not len(values) or not np.isfinite(values).all():
        raise ModelError(
            f"{kind}= must be a list of numbers, as in [-2, -1, 0, 1, 2], or 'auto', "
            f"not {grid!r}."
        )
    return values
