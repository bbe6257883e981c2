"""Exact relations among columns: finding linear ones, and what they reveal."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from missfit.imputation.rules import Rule, Values, admissible, solved
from missfit.imputation.variables import Variable
from missfit.numerics.arrays import Array, Index
from missfit.numerics.rank import dependent_sets

_LEAST_TOGETHER = 5  # rows, unless they are most of those that there are


def linear_identities(
    variables: Sequence[Variable], kept: Collection[str]
) -> list[Rule]:
    """A rule for one member, not among `kept`, of each exactly collinear set."""
    if len(variables) < 2:
        return []
    matrix = np.array([v.column.values for v in variables])
    for row, variable in zip(matrix, variables, strict=True):
        row -= variable.column.observed.mean()
        row /= variable.column.observed.std()
    rules: list[Rule] = []
    for members in _candidates(matrix):
        own = [variables[k] for k in members]
        taken = {rule.target for rule in rules}
        values = matrix[members]
        values = values[:, ~np.isnan(values).any(axis=0)]
        if taken & {v.name for v in own} or max(len(np.unique(x)) for x in values) < 3:
            continue
        if values.shape[1] < _LEAST_TOGETHER and all(
            v.whole or v.is_categorical for v in own
        ):
            continue  # a few whole numbers can line up by chance
        centred = values - values.mean(axis=1, keepdims=True)
        null = np.linalg.eigh(centred @ centred.T)[1][:, 0]
        # A total, whose deviation is the largest, is made from its parts.
        free = [k for k, v in enumerate(own) if v.name not in kept]
        if free:
            rank = [(round(abs(null[k]), 3), len(own[k].gaps), k) for k in free]
            rules.append(_linear_rule(own, max(rank)[-1]))
    return rules


def _candidates(matrix: Array) -> Iterator[Index]:
    """Any pair, and larger sets among the columns that are often seen together."""
    seen = ~np.isnan(matrix)
    present, x = 1.0 * seen, np.nan_to_num(matrix)
    counts = np.maximum(present @ present.T, 1)
    sums = x @ present.T
    squares = np.square(x) @ present.T - sums**2 / counts
    products = x @ x.T - sums * sums.T / counts
    exact = products**2 > (1 - 1e-11) * squares * squares.T
    most = 2 * counts >= np.minimum.outer(np.diag(counts), np.diag(counts))
    exact &= (counts >= np.where(most, 3, _LEAST_TOGETHER)) & (
        np.minimum(squares, squares.T) > 1e-6
    )
    yield from np.argwhere(np.triu(exact, 1))
    order = np.argsort(-seen.sum(axis=1), kind="stable")
    together = np.logical_and.accumulate(seen[order]).sum(axis=1)
    count = np.arange(len(order))
    enough = np.where(
        2 * together >= seen.shape[1], count + 3, 2 * count + _LEAST_TOGETHER
    )
    some = np.sort(order[np.logical_and.accumulate(together >= enough)])
    if len(some) > 2:
        yield from (some[k] for k in dependent_sets(matrix[some]) if len(k) > 2)


def _linear_rule(members: Sequence[Variable], target: int) -> Rule:
    rows = np.logical_and.reduce([v.column.seen for v in members])
    y = members[target].column.values[rows]
    inputs = [v for k, v in enumerate(members) if k != target]
    x = np.array([v.column.values[rows] for v in inputs])
    centres, scales = x.mean(axis=1), x.std(axis=1)
    slopes = np.linalg.lstsq((x.T - centres) / scales, y - y.mean())[0] / scales
    # So that a plain sum is exact.
    slopes = np.array([float(f"{slope:.12g}") for slope in slopes])
    constant = float(np.median(y - slopes @ x))
    names = tuple(v.name for v in inputs)

    def function(values: Values) -> Array:
        return np.asarray(constant + slopes @ np.array([values[n] for n in names]))

    return Rule(members[target].name, names, function, True)


def deduced(
    variables: Mapping[str, Variable], rules: Collection[Rule]
) -> dict[str, Variable]:
    """With the gaps that the rules leave in no doubt counted as seen."""
    found = dict(variables)

    def learn(name: str, rows: Index, values: Array) -> bool:
        variable, good = found[name], np.isfinite(values)
        if good.any():
            whole = variable.column.values.copy()
            whole[rows[good]] = values[good]
            gaps = np.setdiff1d(variable.gaps, rows[good]).astype(np.intp)
            found[name] = replace(
                variable, column=variable.column.with_values(whole), gaps=gaps
            )
        return bool(good.any())

    changed = True
    while changed:
        changed = False
        for rule in rules:
            values = {name: v.column.values for name, v in found.items()}
            lacking = sum(np.isnan(values[name]) for name in rule.inputs)
            gaps = found[rule.target].gaps
            gaps = gaps[np.take(lacking, gaps) == 0]
            changed |= learn(rule.target, gaps, rule.at(values, gaps))
            known = ~np.isnan(values[rule.target]) & (lacking == 1) & rule.smooth
            for variable in (found[name] for name in rule.inputs):
                rows = variable.gaps[known[variable.gaps]]
                if len(rows) and variable.column.levels is None:
                    roots = _only_root(rule, variable, values, rows)
                    nearest = admissible(variable, roots, rows)
                    # Further off than rounding, the row is in conflict.
                    nearest[
                        np.abs(nearest - roots)
                        > 0.5 * variable.whole + 1e-6 * np.ptp(variable.span)
                    ] = np.nan
                    changed |= learn(variable.name, rows, nearest)
    return found


def _only_root(rule: Rule, variable: Variable, values: Values, rows: Index) -> Array:
    """NaN where searches from two ends disagree, as they do for a square."""
    low, high = variable.span
    function, target = (
        rule.varying(values, rows, variable.name),
        values[rule.target][rows],
    )
    first, second = (
        np.where(met, x, np.nan)
        for end in (low, high)
        for x, met in [
            solved(function, target, np.full(len(rows), end), high - low or 1.0)
        ]
    )
    agree = ~(np.abs(first - second) > 1e-6 * (high - low))
    return np.where(agree, np.fmax(first, second), np.nan)
