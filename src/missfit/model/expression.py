"""Arithmetic on columns, read from text that is never run as Python."""

from __future__ import annotations

import ast
import difflib
import keyword
import operator
import re
import warnings
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import reduce
from typing import Any

import numpy as np
from scipy.special import expit, logit

from missfit.errors import MissfitError, ModelError

MAX_LENGTH = 10_000

FUNCTIONS: dict[str, Callable[..., Any]] = {
    "I": lambda x: x,
    "abs": lambda x: np.abs(x),
    "exp": lambda x: np.exp(x),
    "expit": lambda x: expit(x),
    "log": lambda x: np.log(x),
    "log1p": lambda x: np.log1p(x),
    "log2": lambda x: np.log2(x),
    "log10": lambda x: np.log10(x),
    "logit": lambda x: logit(x),
    "sqrt": lambda x: np.sqrt(x),
    "square": lambda x: np.square(x),
    "power": lambda x, y: np.float_power(x, y),
    "sin": lambda x: np.sin(x),
    "cos": lambda x: np.cos(x),
    "tanh": lambda x: np.tanh(x),
    "minimum": lambda x, y: np.minimum(x, y),
    "maximum": lambda x, y: np.maximum(x, y),
}
_LINEAR = {"I", "center", "scale", "offset"}
_SLOW = {"log", "log1p", "log2", "log10", "normal_score", "expit", "tanh", "sin", "cos"}
_KINKED = {"abs", "minimum", "maximum"}
_ARITHMETIC: dict[type, Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: lambda x, y: np.asarray(x, dtype=float) ** y,
    ast.Mod: np.mod,
    ast.FloorDiv: np.floor_divide,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
}
_LOGIC: dict[type, Callable[..., Any]] = {
    ast.And: np.logical_and,
    ast.Or: np.logical_or,
    ast.Not: np.logical_not,
    ast.Invert: np.logical_not,
}
_COMPARISONS: dict[type, Callable[..., Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: lambda x, options: reduce(np.logical_or, [x == o for o in options]),
    ast.NotIn: lambda x, options: reduce(np.logical_and, [x != o for o in options]),
}
QUOTED = re.compile(r"""'[^']*'|"[^"]*"|`([^`]*)`""")
_TOKENS = re.compile(QUOTED.pattern + r"|&&?|\|\|?")


class Derived(str):
    """The name of a variable that is not a column of the table."""

    label: str  # in the names of coefficients
    spelling: str  # in a formula


class Expression:
    """Numbers, text, column names, operators and the functions in `FUNCTIONS`."""

    def __init__(self, text: str, tree: ast.expr | None = None) -> None:
        self.tree = _parse(text) if tree is None else tree
        name = self.column or text
        self.text = name.label if isinstance(name, Derived) else name
        self.names = _names(self.tree)

    def evaluate(
        self,
        values: Mapping[str, Any],
        functions: Mapping[str, Callable[..., Any]] = FUNCTIONS,
    ) -> Any:
        """The value, as floats. A comparison with a missing value is missing."""
        for name in self.names:
            if name not in values:
                raise ModelError(
                    f"{self.text!r} uses {name!r}, which is not known."
                    + suggestion(name, values)
                )
        try:
            with np.errstate(all="ignore"):
                return self._value(self.tree, values, functions)
        except MissfitError:
            raise
        except (TypeError, ValueError, OverflowError, RecursionError) as error:
            raise ModelError(
                f"{self.text!r} cannot be computed. Check each function's arguments, "
                "and compare text only by ==, != or in, with quoted text: sex == 'f', "
                "stage in ['III', 'IV']."
            ) from error

    def call(self) -> tuple[str, list[Expression], dict[str, Expression]] | None:
        """The function name and arguments, if the whole expression is one call."""
        if not isinstance(self.tree, ast.Call):
            return None
        positional = [self._part(node) for node in self.tree.args]
        named = {str(k.arg): self._part(k.value) for k in self.tree.keywords}
        return _function_name(self.tree), positional, named

    @property
    def column(self) -> str | None:
        """The column's name, if the expression is nothing else."""
        return self.tree.id if isinstance(self.tree, ast.Name) else None

    @property
    def spelling(self) -> str:
        """As a formula must write it."""
        return quote(self.column) if self.column else self.text

    @property
    def is_linear(self) -> bool:
        """Whether the value is a constant plus multiples of the columns."""
        return _is_linear(self.tree)

    @property
    def is_smooth(self) -> bool:
        """Whether the value has no jump or corner."""
        return not (self.jumps or self.calls(_KINKED))

    @property
    def jumps(self) -> bool:
        steps = ast.Compare | ast.Mod | ast.FloorDiv
        return any(isinstance(node, steps) for node in ast.walk(self.tree))

    @property
    def grows(self) -> bool:
        """Whether the value may grow faster than the logarithm of a column."""
        return _grows(self.tree)

    @property
    def constants(self) -> list[float]:
        """The numbers written in the expression: where a jump is likely to be."""
        found = (n.value for n in ast.walk(self.tree) if isinstance(n, ast.Constant))
        return [float(x) for x in found if isinstance(x, int | float) and x < 1e300]

    def calls(self, names: Collection[str]) -> bool:
        calls = (node for node in ast.walk(self.tree) if isinstance(node, ast.Call))
        return any(_function_name(call) in names for call in calls)

    def _part(self, tree: ast.expr) -> Expression:
        return Expression(ast.unparse(tree), tree)

    def _value(
        self,
        node: ast.expr,
        values: Mapping[str, Any],
        functions: Mapping[str, Callable[..., Any]],
    ) -> Any:
        def value(child: ast.expr) -> Any:
            return self._value(child, values, functions)

        match node:
            case ast.Constant(value=str() | None as constant):
                return constant
            case ast.Constant(value=int() | float() as number):
                return float(number)
            case ast.Name(id=name):
                return values[name]
            case ast.List(elts=items) | ast.Tuple(elts=items):
                return [value(item) for item in items]
            case ast.BinOp(left=left, op=op, right=right):
                return self._apply(op, [value(left), value(right)])
            case ast.UnaryOp(op=unary, operand=operand):
                return self._apply(unary, [value(operand)])
            case ast.BoolOp(op=joint, values=parts):
                return reduce(lambda *pair: self._apply(joint, pair), map(value, parts))
            case ast.Compare(left=left, ops=ops, comparators=rest):
                sides = [value(side) for side in (left, *rest)]
                links = (self._apply(o, sides[k : k + 2]) for k, o in enumerate(ops))
                return reduce(lambda *pair: self._apply(ast.And(), pair), links)
            case ast.Call(args=args, keywords=keywords):
                name = _function_name(node)
                if name not in functions:
                    raise ModelError(
                        f"{self.text!r} calls {name!r}, which is not available here. "
                        f"Use one of {', '.join(sorted(functions))}, or add the "
                        "result to the table as a column."
                    )
                named = {str(k.arg): value(k.value) for k in keywords}
                return functions[name](*map(value, args), **named)
        raise self._not_allowed()

    def _apply(self, op: ast.AST, operands: Collection[Any]) -> Any:
        kind = type(op)
        if kind in _ARITHMETIC:
            return _ARITHMETIC[kind](*operands)
        if kind in _COMPARISONS:
            _check_comparable(kind, *operands)
            result = _COMPARISONS[kind](*operands)
        elif kind in _LOGIC:
            result = _LOGIC[kind](*operands)
        else:
            raise self._not_allowed()
        unknown = reduce(np.logical_or, [_is_gap(x) for x in operands])
        if _LOGIC.get(kind) in (np.logical_and, np.logical_or):
            # False and anything is false; true or anything is true.
            decisive = _LOGIC[kind] is np.logical_or
            for x in operands:
                unknown = unknown & (_is_gap(x) | ((x != 0) != decisive))
        return np.where(unknown, np.nan, np.asarray(result, dtype=float))

    def _not_allowed(self) -> ModelError:
        return ModelError(
            f"{self.text!r} is not allowed: use only column names, numbers, "
            "arithmetic, comparisons and the listed functions."
        )


def suggestion(name: str, known: Iterable[object]) -> str:
    """A sentence that offers the nearest known name, or lists the first few."""
    names = [str(item) for item in known]
    by_lower = {item.lower().strip(): item for item in names}
    close = difflib.get_close_matches(name.lower(), by_lower, n=1)
    if close:
        return f" Did you mean {by_lower[close[0]]!r}?"
    more = ", ..." if len(names) > 12 else "."
    return f" Choose from {', '.join(map(repr, names[:12]))}{more}" if names else ""


def quote(name: str) -> str:
    """A column's name as a formula must spell it."""
    if isinstance(name, Derived):
        return name.spelling
    return name if name.isidentifier() and not keyword.iskeyword(name) else f"`{name}`"


def squeezed(name: str) -> str:
    """A name without the spaces and quotes that make no difference to it."""
    return re.sub(r"[ '\"`]", "", name)


def column_expression(name: str) -> Expression:
    return Expression(name, ast.Name(name))


def _is_gap(x: Any) -> Any:
    return False if isinstance(x, list) else np.asarray(x != x)


def _check_comparable(kind: type, left: Any, right: Any) -> None:
    """Refuse text against a number, always false, and text in alphabetical order."""

    def is_text(x: Any) -> bool:
        return isinstance(x, str) or np.asarray(x).dtype.kind == "O"

    options = right if isinstance(right, list) else [right]
    if any(is_text(left) != is_text(option) for option in options):
        raise TypeError("text compared with a number")
    if is_text(left) and kind in (ast.Lt, ast.LtE, ast.Gt, ast.GtE):
        raise TypeError("text has no order")


def _parse(text: str) -> ast.expr:
    aliases: dict[str, str] = {}

    def alias(match: re.Match[str]) -> str:
        if match[1] is None:
            # As in R and pandas' query, these bind less tightly than a comparison.
            return {"&": " and ", "|": " or "}.get(match[0][0], match[0])
        key = f"_quoted_{len(aliases)}_"
        aliases[key] = match[1]
        return key

    class Unalias(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> ast.expr:
            return ast.Name(aliases.get(node.id, node.id))

        def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
            # A dot is part of a name, as in R; nothing has attributes.
            owner = self.visit(node.value)
            if not isinstance(owner, ast.Name):
                raise SyntaxError
            return ast.Name(f"{owner.id}.{node.attr}")

    if text.isidentifier():
        return ast.Name(text)  # also `class` and `lambda`, which Python would refuse
    if len(text) > MAX_LENGTH:
        raise ModelError(f"An expression is over {MAX_LENGTH:,} characters long.")
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(_TOKENS.sub(alias, text).strip(), mode="eval")
        body: ast.expr = Unalias().visit(tree.body)
    except SyntaxError, ValueError, RecursionError, MemoryError:
        raise ModelError(
            f"{text!r} cannot be read. Check its brackets and operators, and put "
            "backticks around names with spaces or signs, as in `blood pressure`."
        ) from None
    return body


def _function_name(node: ast.Call) -> str:
    name = node.func.id if isinstance(node.func, ast.Name) else "?"
    return name.removeprefix("np.")


def _names(tree: ast.AST) -> tuple[str, ...]:
    if isinstance(tree, ast.Name):
        return (tree.id,)
    called = tree.func if isinstance(tree, ast.Call) else None
    children = [c for c in ast.iter_child_nodes(tree) if c is not called]
    return tuple(dict.fromkeys(name for child in children for name in _names(child)))


def _grows(node: ast.AST) -> bool:
    if isinstance(node, ast.Call):
        return _function_name(node) not in _SLOW and any(map(_grows, node.args))
    if isinstance(node, ast.Name | ast.Compare):
        return isinstance(node, ast.Name)
    return any(map(_grows, ast.iter_child_nodes(node)))


def _is_linear(node: ast.expr) -> bool:
    match node:
        case ast.Name():
            return True
        case ast.UnaryOp(op=ast.USub() | ast.UAdd(), operand=operand):
            return _is_linear(operand)
        case ast.BinOp(left=left, op=ast.Add() | ast.Sub(), right=right):
            return _is_linear(left) and _is_linear(right)
        case ast.BinOp(left=left, op=ast.Mult(), right=right) if not _names(left):
            return _is_linear(right)
        case ast.BinOp(left=left, op=ast.Mult() | ast.Div(), right=right):
            return _is_linear(left) and not _names(right)
        case ast.Call(args=[inner]) if _function_name(node) in _LINEAR:
            return _is_linear(inner)
    return not _names(node)
