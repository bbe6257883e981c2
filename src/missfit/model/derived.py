"""Variables that a formula makes from columns: indicators of gaps, and intervals.

Each is a name like any other, which also carries the recipe for its values.
"""

from __future__ import annotations

import ast
import copy
from collections.abc import Callable, Sequence

from missfit.data.reasons import reason_label
from missfit.errors import ModelError
from missfit.model.expression import Derived, Expression, quote


class Gap(Derived):
    """The response of a missingness equation. It is blank in rows not at risk."""

    variable: str
    cause: str | None
    observed: bool

    @staticmethod
    def of(variable: str, cause: str | None = None, observed: bool = False) -> Gap:
        function = "observed" if observed else "missing"
        gap = Gap(f"{function}({variable}{'' if cause is None else ',' + cause})")
        gap.variable, gap.cause, gap.observed = variable, cause, observed
        why = "" if cause is None else f", {cause!r}"
        gap.label, gap.spelling = str(gap), f"{function}({quote(variable)}{why})"
        return gap


class Indicator(Derived):
    """A gap as a predictor: 0 or 1 in every row. `wholly` skips censored values."""

    gap: Gap
    wholly: bool

    @staticmethod
    def of(gap: Gap, wholly: bool = False) -> Indicator:
        indicator = Indicator(f"[{'wholly ' * wholly}{gap}]")
        indicator.gap, indicator.wholly = gap, wholly
        indicator.label, indicator.spelling = indicator[1:-1], gap.spelling
        return indicator


class Interval(Derived):
    """A value known to lie between two ends, and known exactly where they agree."""

    ends: list[Expression]

    @staticmethod
    def of(ends: list[Expression]) -> Interval:
        interval = Interval(f"interval({', '.join(end.text for end in ends)})")
        interval.ends, interval.label = ends, str(interval)
        interval.spelling = f"interval({', '.join(end.spelling for end in ends)})"
        return interval


class Transformed(Derived):
    """A function of columns, such as log(y), taken as one variable."""

    expression: Expression

    @staticmethod
    def of(expression: Expression) -> Transformed:
        name = Transformed(expression.text)
        name.expression = expression
        name.label = name.spelling = expression.text
        return name


class Composition(Derived):
    """Columns that are the parts of a whole. It is seen where any of them is."""

    parts: tuple[str, ...]

    @staticmethod
    def of(parts: Sequence[str]) -> Composition:
        whole = Composition("+".join(parts))
        whole.parts, whole.label = tuple(parts), str(whole)
        whole.spelling = " + ".join(map(quote, parts))
        return whole


def parts_of(name: str) -> tuple[str, ...]:
    return name.parts if isinstance(name, Composition) else ()


def parts_or_whole(name: str) -> tuple[str, ...]:
    """The variables that an equation with this left side models."""
    return parts_of(name) or (name,)


def is_gap_name(text: str) -> bool:
    """Whether it is, or starts with, the left side of a missingness equation."""
    return text.lstrip().startswith(("missing(", "observed("))


def sources(name: str) -> tuple[str, ...]:
    """The table's columns from which a variable is made."""
    if isinstance(name, Composition):
        return name.parts
    if isinstance(name, Interval):
        return tuple(column for end in name.ends for column in end.names)
    return name.expression.names if isinstance(name, Transformed) else (name,)


def name_of(expression: Expression) -> str:
    """The variable that the whole expression stands for."""
    named = with_derived(expression)
    return named.column or Transformed.of(named)


def with_derived(expression: Expression) -> Expression:
    """With each call of missing, observed or interval replaced by its name."""
    return _replaced(expression, _derived_name)


def with_variable(expression: Expression, variable: Transformed) -> Expression:
    """With the variable's formula, wherever it occurs, replaced by its name."""
    wanted = ast.dump(variable.expression.tree)
    return _replaced(
        expression, lambda part: variable if ast.dump(part.tree) == wanted else None
    )


def _replaced(
    expression: Expression, find: Callable[[Expression], str | None]
) -> Expression:
    class Replace(ast.NodeTransformer):
        def visit_Call(self, node: ast.Call) -> ast.AST:
            name = find(Expression(ast.unparse(node), node))
            return self.generic_visit(node) if name is None else ast.Name(name)

    if expression.column:
        return expression
    return Expression(expression.text, Replace().visit(copy.deepcopy(expression.tree)))


def _derived_name(part: Expression) -> str | None:
    function, arguments, named = part.call() or ("", [], {})
    if function == "interval":
        if len(arguments) != 2 or named or not any(end.names for end in arguments):
            raise ModelError(f"Write {part.text!r} as interval(lower, upper).")
        return Interval.of(arguments)
    if function not in ("missing", "observed"):
        return None
    most = 2 if function == "missing" else 1
    if named or not 0 < len(arguments) <= most or not arguments[0].names:
        raise ModelError(
            f"Write {part.text!r} as missing(y), missing(y, 'cause') or observed(y)."
        )
    variable = name_of(arguments[0])
    if isinstance(variable, Indicator):
        raise ModelError(f"{part.text!r} nests two indicators. Use the inner one.")
    cause = _cause(arguments[1], part.text) if len(arguments) > 1 else None
    return Indicator.of(Gap.of(variable, cause, function == "observed"))


def _cause(argument: Expression, text: str) -> str:
    label = argument.column or (None if argument.names else argument.evaluate({}))
    if (
        not isinstance(label, str | float)
        or not str(label).strip()
        or "|" in str(label)
    ):
        raise ModelError(
            f"The cause in {text!r} must be one label, as in missing(y, 'refused')."
        )
    return reason_label(label)
