"""A plan's figures as a count or a parameter changes."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from missfit.analysis.planning.account import pattern_label
from missfit.analysis.planning.forms import TwoPhase, pattern_of, two_phase
from missfit.display.plots import lines_plot
from missfit.errors import LimitError, ModelError, NotIdentifiedError
from missfit.model.expression import squeezed, suggestion
from missfit.model.spec import check_choice
from missfit.numerics.arrays import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from missfit.analysis.planning.result import Plan, Term

MAX_VALUES = 1_000
_POINTS = 17
_TESTS = {"power": "Power", "sample_size": "Rows needed", "coverage": "Coverage"}
_TABLES = {
    "variance": "Variance",
    "se": "Standard error",
    "bias": "Bias",
    "gains": "Fall in variance",
}
_WHOLE = {
    "determinant": "Determinant of the information",
    "log_determinant": "Log determinant of the information",
    "trace": "Trace of the information",
}

# Its label, its default values, and the plan at any value.
_Axis = tuple[str, Array, Callable[[float], "Plan"]]


def curve(
    plan: Plan,
    against: Any,
    values: Any,
    term: Term,
    what: str,
    options: Mapping[str, Any],
) -> pd.DataFrame:
    check_choice("what", what, [*_TESTS, *_TABLES, *_WHOLE])
    figure, title = _figure(plan, term, what, options)
    label, grid, at = _axis(plan, against)
    grid = grid if values is None else _read_grid(values)
    own = figure(plan)

    def row(value: float) -> pd.Series[float]:
        try:
            return figure(at(value))
        except NotIdentifiedError:
            return own * np.nan

    table = pd.DataFrame(list(map(row, grid.tolist())))
    return table.set_axis(pd.Index(grid, name=label)).rename_axis(columns=title)


def plot(table: pd.DataFrame, ax: Axes | None) -> Axes:
    table = table.sort_index()
    lines = {
        str(name): own.to_numpy() for name, own in table.items() if own.notna().any()
    }
    labels = str(table.index.name), str(table.columns.name)
    return lines_plot(table.index.to_numpy(), lines, *labels, ax)


def _figure(
    plan: Plan, term: Term, what: str, options: Mapping[str, Any]
) -> tuple[Callable[[Plan], pd.Series[float]], str]:
    allowed = {"alpha", "null", "power"} if what in _TESTS else set()
    allowed -= {"power": {"power"}, "coverage": {"power", "null"}}.get(what, set())
    for name in set(options) - allowed:
        raise ModelError(f"{name}= does not apply to what={what!r}. Leave it out.")
    if what in _WHOLE:
        return lambda own: getattr(own, what), _WHOLE[what]
    slopes = (name for name in plan._coefficients if "~Intercept" not in name)
    names = plan._names(next(slopes, plan.params.index[0]) if term is None else term)
    title = f"{(_TESTS | _TABLES)[what]}: {', '.join(names)}"
    if what in _TESTS:
        return lambda own: getattr(own, what)(names, **options), title
    if len(names) > 1:
        raise ModelError(
            f"what={what!r} is for one parameter, and {term!r} has {len(names)}. Name "
            f"one, such as {names[0]!r}."
        )
    return lambda own: getattr(own, what).loc[names[0]], title


def _axis(plan: Plan, against: Any) -> _Axis:
    patterns = plan._request.patterns
    if not isinstance(against, str):
        return _count(plan, against)
    if against == "n":
        grid = np.linspace(0.1, 2, 39) * plan.n
        return "Rows in the study", grid, lambda n: plan.changed(n=n)
    if against == "fraction":
        if not isinstance(patterns, TwoPhase) or isinstance(patterns.fraction, str):
            raise ModelError(
                "Only a two-phase design whose fraction is a number can be drawn "
                "against it. Plan one; or compare expressions with changed(patterns=)."
            )
        return (
            "Fraction in phase two",
            np.linspace(0.05, 1, 20),
            lambda share: plan.changed(patterns=two_phase(patterns.second, share)),
        )
    return _parameter(plan, against)


def _count(plan: Plan, key: Any) -> _Axis:
    given, pattern = plan._request.patterns, pattern_of(key)
    if not isinstance(given, Mapping):
        raise ModelError(
            "This plan has no counts in patterns= to vary. Give some, or vary 'n' or a "
            "parameter."
        )
    counts = {own: plan.n * x / sum(given.values()) for own, x in given.items()}
    grid = np.linspace(0, max(3 * counts.get(pattern, 0), plan.n), _POINTS)
    return (
        f"Rows that show {'only ' * bool(pattern)}{pattern_label(pattern)}",
        grid[1:] if counts.get(pattern) == plan.n else grid,
        lambda count: plan.changed(patterns=counts | {pattern: count}),
    )


def _parameter(plan: Plan, label: str) -> _Axis:
    truth = plan._truth
    parameters = truth.bound.parameters
    names = {squeezed(parameters.names[k]): k for k in parameters.shown.tolist()}
    slope = f"{truth.bound.equations[0].variable}~{label}"
    k = names.get(squeezed(label), names.get(squeezed(slope)))
    if k is None:
        raise ModelError(
            f"against={label!r} is not 'n', a tuple of observed variables or a "
            "parameter." + suggestion(label, names)
        )
    name = parameters.names[k]
    value = truth.params[name]
    if parameters.is_correlation[k]:
        grid = np.linspace(-0.8, 0.8, _POINTS)
    elif parameters.power[k]:
        grid = np.linspace(0.4, 2, _POINTS) * value
    else:  # a slope of 1 on the optimiser's scale is a strong one
        grid = np.linspace(0, 2, _POINTS) * (value or parameters.matrix[k, k] / 2)
    return name, grid, lambda x: plan.changed({name: x})


def _read_grid(values: Any) -> Array:
    try:
        grid = np.array(list(values), dtype=float)
    except TypeError, ValueError:
        grid = np.empty(0)
    if grid.ndim != 1 or not len(grid) or not np.isfinite(grid).all():
        raise ModelError("values must be a list of numbers, as in [100, 200, 400].")
    if len(grid) > MAX_VALUES:
        raise LimitError(
            f"values has {len(grid):,} numbers, and the limit is {MAX_VALUES:,}. Give "
            "fewer."
        )
    return grid
