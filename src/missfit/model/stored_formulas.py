"""Variables, expressions and formulas in a saved file, as the fit understood them."""

from __future__ import annotations

import ast
import copy
from collections.abc import Mapping, Sequence
from typing import Any

from missfit.model.derived import Composition, Gap, Indicator, Interval, Transformed
from missfit.model.expression import Expression, column_expression
from missfit.model.formula import Formula, Term

Record = dict[str, Any]


def name_record(name: str) -> str | Record:
    """A column is its name, and a variable made from columns is its recipe."""
    if isinstance(name, Gap):
        variable = name_record(name.variable)
        return {"gap": variable, "cause": name.cause, "observed": name.observed}
    if isinstance(name, Indicator):
        return {"indicator": name_record(name.gap), "wholly": name.wholly}
    if isinstance(name, Interval):
        return {"interval": [expression_record(end) for end in name.ends]}
    if isinstance(name, Composition):
        return {"parts": name.parts}
    if isinstance(name, Transformed):
        return {"transformed": expression_record(name.expression)}
    return name


def name_from(record: str | Record) -> Any:
    if isinstance(record, str):
        return record
    if "gap" in record:
        return Gap.of(name_from(record["gap"]), record["cause"], record["observed"])
    if "indicator" in record:
        return Indicator.of(name_from(record["indicator"]), record["wholly"])
    if "parts" in record:
        return Composition.of(record["parts"])
    if "interval" in record:
        return Interval.of([expression_from(end) for end in record["interval"]])
    return Transformed.of(expression_from(record["transformed"]))


def expression_record(expression: Expression) -> Record:
    """`form` is in the formula language, with v0, v1, ... for its `variables`."""
    if expression.column:
        return {"variable": name_record(expression.column)}
    aliases = {name: f"v{k}" for k, name in enumerate(expression.names)}
    return {
        "text": expression.text,
        "form": ast.unparse(_renamed(expression.tree, aliases)),
        "variables": [name_record(name) for name in expression.names],
    }


def expression_from(record: Record) -> Expression:
    if "variable" in record:
        return column_expression(name_from(record["variable"]))
    names = {f"v{k}": name_from(own) for k, own in enumerate(record["variables"])}
    return Expression(record["text"], _renamed(Expression(record["form"]).tree, names))


def formula_record(formula: Formula) -> Record:
    def terms(own: Sequence[Term]) -> list[list[Record]]:
        return [[expression_record(factor) for factor in term] for term in own]

    return {
        "response": expression_record(formula.response),
        "terms": terms(formula.terms),
        "intercept": formula.intercept,
        "offsets": [expression_record(offset) for offset in formula.offsets],
        "trials": formula.trials,
        "precision": formula.precision,
        "at_random": formula.at_random,
        "held": terms(formula.held),
        "part": formula.part,
        "cells": [expression_record(factor) for factor in formula.cells],
        "common": formula.common,
    }


def formula_from(record: Record) -> Formula:
    def terms(own: list[list[Record]]) -> tuple[Term, ...]:
        return tuple(tuple(map(expression_from, term)) for term in own)

    return Formula(
        expression_from(record["response"]),
        terms(record["terms"]),
        intercept=record["intercept"],
        offsets=tuple(map(expression_from, record["offsets"])),
        trials=record["trials"],
        precision=record["precision"],
        at_random=record["at_random"],
        held=terms(record["held"]),
        part=record.get("part", False),
        cells=tuple(map(expression_from, record.get("cells", ()))),
        common=tuple(record.get("common", ())),
    )


def _renamed(tree: ast.expr, names: Mapping[str, str]) -> ast.expr:
    # A column may share its name with a function, as in log(log).
    tree = copy.deepcopy(tree)
    called = [node.func for node in ast.walk(tree) if isinstance(node, ast.Call)]
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and node not in called:
            node.id = names[node.id]
    return tree
