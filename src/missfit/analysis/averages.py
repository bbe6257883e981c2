"""Averages over the population: means and proportions."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from missfit.errors import ModelError
from missfit.inference.expectation import Expectation
from missfit.inference.filling import Filled, Filling, Sources
from missfit.inference.fitted import Fitted
from missfit.likelihood.factored.plan import Probe
from missfit.model.bound import BoundEquation, BoundModel
from missfit.model.derived import Indicator, parts_of, sources
from missfit.model.expression import squeezed, suggestion
from missfit.numerics.arrays import Array

# The names of some estimates, their values and their covariance.
Found = tuple[list[str], Array, Array]

_MAX_GROUPS = 100


class _PerRow:
    """A variable's expected value (or its categories' chances) in each of some rows."""

    def __init__(
        self, fitted: Fitted, variable: int, rows: Array, split: bool = False
    ) -> None:
        model = fitted.model
        column, equation = model.columns[variable], model.modelled_by.get(variable)
        self._size, self._expected = len(fitted.theta), None
        self.labels: list[str] | None = None
        if equation is None or not np.isnan(rows[variable]).any():
            self.values = rows[_outcomes(model, variable)]
            self.labels = list(parts_of(column.name)) or None
            if split or column.levels is not None:
                self.values = 1.0 * (self.values == column.distinct[:, None])
                self.labels = [column.label(code) for code in column.distinct]
            return
        self._expected = Expectation(fitted, rows, Probe(equation))
        found, family = self._expected.values, equation.family
        # The values are an affine map of what the family gives.
        self._map, shift = np.eye(len(found)), np.zeros(len(found))
        if variable in equation.parts:
            self._map, shift = self._map[[equation.parts.index(variable)]], shift[:1]
        elif equation.parts:
            self.labels = list(family.outcome_labels or ())
        elif family.categorical and equation.known is None:
            if family.outcome_labels is None:
                self._map, shift = np.array([[-1.0], [1.0]]), np.array([1.0, 0.0])
            if split or column.levels is not None:
                self.labels = [column.label(code) for code in column.distinct]
            else:
                self._map, shift = (
                    column.distinct[None] @ self._map,
                    column.distinct[None] @ shift,
                )
        self.values = self._map @ found + shift[:, None]

    def gradient(self, weights: Array, which: int | None = None) -> Array:
        """Of each value's weighted sum over rows, or of value `which` alone."""
        if self._expected is None:
            gradient = np.zeros((len(self.values), self._size))
        else:
            gradient = self._map @ self._expected.gradient(weights)
        return gradient if which is None else gradient[which]


@dataclass(frozen=True)
class _Means:
    names: list[str]
    values: Array
    gradient: Array  # in the parameters
    direct: Array  # each row's own effect


def population_mean(fitted: Fitted, variable: str, by: str | None) -> Found:
    means = _mean_of_fit(fitted, variable, by)
    if not _by_pattern(fitted.model, variable, by):
        return means.names, means.values, fitted.variance(means.gradient, means.direct)
    # A row's pattern bears on its own term and on its score, so the two covary.
    return (
        means.names,
        means.values,
        Sources([fitted]).variance(means.direct, means.gradient),
    )


def mixture_mean(
    filling: Filling, variable: str, by: str | None, base: Fitted | None
) -> Found:
    """The mean of the filled rows.

    If they depart from a `base` fit, it is that fit's mean plus the change in theirs,
    so that no departure gives the fit's mean whatever the model.
    """
    means = _filled_mean(filling, variable, by)
    values, gradient, direct = means.values, means.gradient, means.direct
    if base is not None:
        start, before = (
            _mean_of_fit(base, variable, by),
            _filled_mean(Filling.of(base), variable, by),
        )
        same = [start.names.index(name) for name in means.names]
        values = values + start.values[same] - before.values
        gradient = gradient + start.gradient[same] - before.gradient
        direct = direct + start.direct[same] - before.direct
    return means.names, values, filling.sources.variance(direct, gradient)


def conditional_means(fitted: Fitted, variable: str) -> tuple[list[str] | None, Array]:
    """Of its levels or its parts, with their names, or else of its value."""
    model = fitted.model
    target = _position(model, variable)
    column, own = model.columns[target], _outcomes(model, target)
    filled = Filled(Filling.of(fitted), [target] * (target in model.modelled_by))
    equation, values = model.equation_of.get(target), filled.values[own]
    graded = equation and equation.family.outcome_labels and not equation.parts
    if graded or column.levels is not None:
        chances = (values == column.distinct[:, None]) + 0 * values
        return [column.label(code) for code in column.distinct], filled.by_row(chances)
    return list(parts_of(column.name)) or None, filled.by_row(values)


def _by_pattern(model: BoundModel, variable: str, by: str | None) -> list[bool]:
    """For each way in which the mean depends on a row's gaps: whether it is a shift."""
    own = [_position(model, name) for name in (variable, by) if name is not None]
    involved = {j for k in own for j in (k, *model.ancestors(k))}
    names = (model.columns[k].name for k in involved)
    shifts = [name.wholly for name in names if isinstance(name, Indicator)]
    # Nor does an equation alone give the mean beside an error correlated with its own.
    correlated = len(involved.intersection(e.response for e in model.correlated)) > 1
    return shifts + [False for k in involved if k in model.inapplicable or correlated]


def _mean_of_fit(fitted: Fitted, variable: str, by: str | None) -> _Means:
    """The model's mean given the complete predictors, averaged over the sample's.

    A variable without gaps needs no model, and gets its sample mean.
    """
    model = fitted.model
    if not all(_by_pattern(model, variable, by)):
        # The distribution of the predictors then differs between kinds of row.
        return _filled_mean(Filling.of(fitted), variable, by)
    target = _position(model, variable)
    group = None if by is None else _position(model, by)
    equation = model.equation_of.get(target)
    whole = not np.isnan(
        model.values[[*_outcomes(model, target), target if group is None else group]]
    ).any()
    trials = equation and equation.family.categorical and equation.known is not None
    modelled = {} if whole and not trials else model.equation_of
    if group is not None:
        _check_grouping(model, group, target, modelled)
    rows = model.blanked(model.values, modelled)
    shares = None if group is None else _PerRow(fitted, group, rows, split=True)

    names, means, gradients, directs = [], [], [], []
    expected = None
    for k, label in enumerate((shares and shares.labels) or [""]):
        if group is not None and group in modelled:
            rows = rows.copy()
            rows[group], expected = model.columns[group].distinct[k], None
        expected = expected or _PerRow(fitted, target, rows)
        share = shares.values[k] if shares else np.ones(len(model.weights))
        weights = model.weights / (model.weights @ share)
        mean = expected.values @ (weights * share)
        deviations = expected.values - mean[:, None]
        gradient = expected.gradient(weights * share)
        if shares and group in modelled:
            gradient += [shares.gradient(weights * own, k) for own in deviations]
        own = (
            [_label(model, target, variable, x) for x in expected.labels]
            if expected.labels
            else [variable]
        )
        names += own if by is None else [f"{name} | {by}={label}" for name in own]
        means.append(mean)
        gradients.append(gradient)
        directs.append(deviations * share / (model.weights @ share))
    return _Means(
        names, np.concatenate(means), np.vstack(gradients), np.vstack(directs)
    )


def _filled_mean(filling: Filling, variable: str, by: str | None) -> _Means:
    """The average over the rows in which the variable applies, their gaps filled."""
    model = filling.model
    target = _position(model, variable)
    group = None if by is None else _position(model, by)
    if group is not None:
        gappy = (
            {group: model.equation_of[group]}
            if np.isnan(model.values[group]).any() and group in model.equation_of
            else {}
        )
        _check_groups(model, group, target, gappy)
    filled = Filled(filling, [k for k in (target, group) if k in model.modelled_by])
    column, y = model.columns[target], filled.values[target]
    equation = model.equation_of.get(target)
    if equation and equation.family.categorical and equation.known is not None:
        y = y / filled.values[equation.known]
    quantities = {variable: y}
    if equation and equation.parts:
        quantities = {model.columns[k].name: filled.values[k] for k in equation.parts}
    if column.levels is not None:
        quantities = {
            f"{variable}[{column.label(code)}]": 1.0 * (y == code)
            for code in column.distinct
        }
    groups = {"": ~np.isnan(y)}
    if group is not None:
        labels = model.columns[group]
        groups = {
            f" | {by}={labels.label(code)}": groups[""] & (filled.values[group] == code)
            for code in labels.distinct
        }
    names, means, influences = [], [], []
    for (where, rows), (name, x) in itertools.product(
        groups.items(), quantities.items()
    ):
        if total := filled.weights[rows].sum():
            names.append(name + where)
            means.append(x[rows] @ filled.weights[rows] / total)
            influences.append(np.where(rows, x - means[-1], 0) / total)
    direct, gradient = filled.effects(np.array(influences))
    return _Means(names, np.array(means), gradient, direct)


def _outcomes(model: BoundModel, variable: int) -> list[int]:
    equation = model.equation_of.get(variable)
    return equation.outcomes if equation else [variable]


def _label(model: BoundModel, target: int, variable: str, level: str) -> str:
    return level if parts_of(model.columns[target].name) else f"{variable}[{level}]"


def _position(model: BoundModel, name: str) -> int:
    if not isinstance(name, str | int):
        raise ModelError(f"Give one variable, and at most one for by=, not {name!r}.")
    response = model.equations[0].variable
    if str(name) in model.position:
        return model.position[str(name)]
    for whole in (n for n in model.position if parts_of(n)):
        if squeezed(whole) == squeezed(str(name)):
            return model.position[whole]
    if name in sources(response):
        raise ModelError(
            f"The model has {name!r} only as {response!r}. Ask for that, or model "
            f"{name!r} itself with a family such as lognormal."
        )
    named = [n for n in model.position if not isinstance(n, Indicator)]
    raise ModelError(
        f"{name!r} is not in the model, so the fit knows nothing of it. Add it as "
        "a predictor." + suggestion(str(name), named)
    )


def _check_grouping(
    model: BoundModel, group: int, target: int, modelled: Mapping[int, BoundEquation]
) -> None:
    by, equation = model.columns[group].name, modelled.get(group)
    _check_groups(model, group, target, modelled)
    if equation and (
        group in model.descendants(target) or target not in model.modelled_by
    ):
        raise ModelError(
            f"{by!r} is modelled given {model.columns[target].name!r}, so it cannot "
            "group that variable's mean. Group by a predictor."
        )


def _check_groups(
    model: BoundModel, group: int, target: int, modelled: Mapping[int, BoundEquation]
) -> None:
    by, equation = model.columns[group].name, modelled.get(group)
    if group == target:
        raise ModelError(f"{by!r} cannot group its own mean. Leave by= out.")
    discrete = equation is None or (
        equation.family.categorical and equation.known is None
    )
    if not (discrete and model.columns[group].has_at_most(_MAX_GROUPS)):
        raise ModelError(
            f"by={by!r} must be a category with at most {_MAX_GROUPS} levels. Group "
            "its values, or write it as C(x) in the formula."
        )
