"""How a variable's gaps lie against the other columns."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln

from missfit.imputation.state import Problem
from missfit.imputation.variables import Variable
from missfit.numerics.arrays import Array

_TWINS = 0.97  # the correlation at which two columns hold each other in place
_HEAP = 0.8


@dataclass(frozen=True)
class Beyond:
    """Gaps whose value of another column no row with the variable comes near."""

    name: str
    count: int
    levels: tuple[str, ...]  # of a category
    # Whether nearly all gaps share one such value, as non-workers have 0 hours.
    marks: bool


def beyond_donors(problem: Problem, variable: Variable) -> list[Beyond]:
    """By each column that shows more than chance would, the worst first."""
    gaps, seen, found = variable.gaps, variable.seen, []
    if not (len(gaps) and len(seen)):
        return []
    # Most columns are cleared by the range of a few rows, so try that first.
    some = problem.matrix.take(seen[:: 1 + len(seen) // 200], axis=1)
    own = problem.matrix.take(gaps, axis=1)
    counts = ((own < some.min(1)[:, None]) | (own > some.max(1)[:, None])).sum(axis=1)
    flat, many = np.ptp(some, axis=1) == 0, counts >= max(0.1 * len(gaps), 1)
    for name, other in problem.variables.items():
        place = problem.places[name]
        suspect = other.is_categorical or (many[place] | flat[place]).any()
        if name == variable.name or not suspect:
            continue
        donors, x = other.column.values[seen], other.column.values[gaps]
        donors = donors[~np.isnan(donors)]
        if not len(donors):
            continue
        if other.is_categorical:
            outside = x[~np.isnan(x) & ~np.isin(x, np.unique(donors))]
        else:
            outside = max(x[x < donors.min()], x[x > donors.max()], key=len)
            if not _is_unlikely(len(outside), len(gaps), len(donors)):
                continue
            outside = x[(x < donors.min()) | (x > donors.max())]
        if len(outside):
            values, tally = np.unique(outside, return_counts=True)
            levels = (
                tuple(map(other.column.label, values)) if other.is_categorical else ()
            )
            marks = bool(tally.max() >= max(_HEAP * len(gaps), 5))
            if marks and not other.is_categorical:  # unlike the last of a few waves
                usual = np.unique(donors, return_counts=True)[1]
                marks = len(usual) > 10 and bool(tally.max() > 3 * usual.max())
            found.append(Beyond(name, len(outside), levels, marks))
    return sorted(found, key=lambda own: -own.count)


def _is_unlikely(outside: int, gaps: int, donors: int) -> bool:
    """That so many of the most extreme rows should all be gaps."""
    ways = gammaln(gaps + 1) - gammaln(gaps - outside + 1)
    ways -= gammaln(gaps + donors + 1) - gammaln(gaps + donors - outside + 1)
    return outside >= 0.1 * gaps and np.exp(ways) < (
        0.03 if outside == gaps > 1 else 1e-4
    )


def never_with(problem: Problem, variable: Variable) -> list[str]:
    """The variables that are hidden in every row that has this one."""
    return [
        name
        for name, other in problem.variables.items()
        if 0 < len(variable.seen) <= len(other.gaps)
        and len(other.seen)
        and np.isin(variable.seen, other.gaps).all()
    ]


def twins(problem: Problem, names: Sequence[str]) -> list[list[str]]:
    """Sets of near copies among these variables, each in the order given."""
    if len(names) < 2:
        return []
    places = [problem.places[name] for name in names]
    owner = np.repeat(np.arange(len(names)), [p.stop - p.start for p in places])
    x = np.vstack([problem.matrix[place] for place in places]).astype(np.float32)
    seen = np.array([problem.variables[name].column.seen for name in names], np.float32)
    squares = (np.square(x) @ seen.T)[:, owner]
    close = np.square(x @ x.T) > _TWINS**2 * squares * squares.T + 1e-6
    close &= (seen @ seen.T)[np.ix_(owner, owner)] >= 10
    label = np.arange(len(names))
    for first, second in owner[np.argwhere(np.triu(close, 1))]:
        label[label == label[second]] = label[first]
    sets = (
        np.flatnonzero(label == own) for own in np.flatnonzero(np.bincount(label) > 1)
    )
    return [[names[k] for k in own.tolist()] for own in sets]


def brackets(variable: Variable, groups: Variable) -> Array | None:
    """Bounds (2, rows) on a number, if a category is that number in brackets."""
    both = variable.column.seen & groups.column.seen
    x, codes = variable.column.values[both], groups.column.distinct
    level = codes.searchsorted(groups.column.values[both])
    if len(codes) < 2 or np.bincount(level, minlength=len(codes)).min() < 8:
        return None
    low, high = np.full(len(codes), np.inf), np.full(len(codes), -np.inf)
    np.minimum.at(low, level, x)
    np.maximum.at(high, level, x)
    order = np.argsort(low)
    if not ((high[order[:-1]] < low[order[1:]]).all() and (low < high).all()):
        return None
    low[order[0]], high[order[-1]] = -np.inf, np.inf
    ends = np.array([[*low, -np.inf], [*high, np.inf]])
    return ends[:, codes.searchsorted(groups.column.values)]
