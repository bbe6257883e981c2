"""Averages over the population: means, proportions and marginal effects."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping

import numpy as np

from missfit.data.table import Column
from missfit.errors import ModelError
from missfit.inference.expectation import Expectation
from missfit.inference.filling import Filled, Filling
from missfit.inference.fitted import Fitted
from missfit.likelihood.factored.plan import Probe
from missfit.model.bound import BoundEquation, BoundModel
from missfit.model.derived import Indicator, sources
from missfit.model.expression import suggestion
from missfit.model.terms import Factor
from missfit.numerics.arrays import Array

# The names of some estimates, their values and their covariance.
Found = tuple[list[str], Array, Array]

_MAX_GROUPS = 100
_MAX_STEPS = 20
_STEP = 2e-4  # in standard deviations


class _PerRow:
    """A variable's expected value (or its categories' chances) in each of some rows."""

    def __init__(
        self, fitted: Fitted, variable: int, rows: Array, split: bool = False
    ) -> None:
        model = fitted.model
        column, equation = model.columns[variable], model.equation_of.get(variable)
        self._size, self._expected = len(fitted.theta), None
        self.labels: list[str] | None = None
        if equation is None or not np.isnan(rows[variable, 0]):
            self.values = rows[variable][None]
            if split or column.levels is not None:
                self.values = 1.0 * (self.values == column.distinct[:, None])
                self.labels = [column.label(code) for code in column.distinct]
            return
        self._expected = Expectation(fitted, rows, Probe(equation))
        found, family = self._expected.values, equation.family
        # The values are an affine map of what the family gives.
        self._map, shift = np.eye(len(found)), np.zeros(len(found))
        if family.categorical and equation.known is None:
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


def population_mean(fitted: Fitted, variable: str, by: str | None) -> Found:
    """The model's mean given the complete predictors, averaged over the sample's.

    A variable without gaps needs no model, and gets its sample mean.
    """
    model = fitted.model
    target = _position(model, variable)
    group = None if by is None else _position(model, by)
    involved = [
        j
        for k in (target, target if group is None else group)
        for j in (k, *model.ancestors(k))
    ]
    if any(
        k in model.inapplicable or isinstance(model.columns[k].name, Indicator)
        for k in involved
    ):
        # The distribution of the predictors then differs between kinds of row.
        return filled_mean(Filling.of(fitted), variable, by)
    equation = model.equation_of.get(target)
    whole = not np.isnan(
        model.values[[target, target if group is None else group]]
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
            [f"{variable}[{x}]" for x in expected.labels]
            if expected.labels
            else [variable]
        )
        names += own if by is None else [f"{name} | {by}={label}" for name in own]
        means.append(mean)
        gradients.append(gradient)
        directs.append(deviations * share / (model.weights @ share))
    covariance = fitted.variance(np.concatenate(gradients), np.concatenate(directs))
    return names, np.concatenate(means), covariance


def filled_mean(filling: Filling, variable: str, by: str | None) -> Found:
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
    filled = Filled(filling, [k for k in (target, group) if k in model.equation_of])
    column, y = model.columns[target], filled.values[target]
    equation = model.equation_of.get(target)
    if equation and equation.family.categorical and equation.known is not None:
        y = y / filled.values[equation.known]
    quantities = {variable: y}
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
    return names, np.array(means), filled.covariance(np.array(influences))


def marginal_effects(fitted: Fitted) -> Found:
    """Each predictor's effect on the mean response, averaged over completed rows."""
    model, analysis = fitted.model, fitted.model.equations[0]
    done: dict[tuple[str, str, float | None, float], Array] = {}

    def average(name: str, level: float | None, step: float) -> Array:
        """The mean response, then its gradient, with one variable set or raised."""

        def change(values: dict[str, Array]) -> dict[str, Array]:
            own = values[name]
            return values | {
                name: own + step if level is None else np.full_like(own, level)
            }

        # A variable that counts only where it is observed is averaged over those rows.
        masked = "" if name in analysis.source.predictors else name
        weights = model.weights * model.applies(analysis.response)
        weights *= model.columns[model.position[name]].seen if masked else 1
        weights /= weights.sum()
        key = masked, name if step or level is not None else "", level, step
        if key not in done:
            found = Expectation(fitted, model.values, Probe(analysis, change))
            done[key] = np.column_stack(
                [found.values @ weights, found.gradient(weights)]
            )
        return done[key]

    names, effects = [], []
    outcomes = analysis.family.outcome_labels
    in_terms = (
        n for term in analysis.source.formula.terms for f in term for n in f.names
    )
    for name in (n for n in dict.fromkeys(in_terms) if not isinstance(n, Indicator)):
        for label, contrast in _contrasts(model, model.columns[model.position[name]]):
            names += [f"{label} on P({x})" for x in outcomes] if outcomes else [label]
            effects.append(
                sum(c * average(name, level, step) for c, level, step in contrast)
            )
    if not names:
        raise ModelError(
            "The analysis has no predictor, so no marginal effect. Use mean()."
        )
    stacked = np.concatenate(effects)
    return names, stacked[:, 0], fitted.variance(stacked[:, 1:])


def _contrasts(
    model: BoundModel, column: Column
) -> Iterator[tuple[str, list[tuple[float, float | None, float]]]]:
    """Each effect as a sum of multiples of averages, at a level or after a step."""
    items = (model.features.items[k] for k in model.equations[0].features[0])
    own = {
        f for item in items for f, _ in item.parts if column.name in f.expression.names
    }
    coded = next(
        (
            f
            for f in model.factors
            if f in own and f.codes is not None and f.expression.column
        ),
        None,
    )
    # A normal score jumps at a value that many rows share.
    scored = any(f.expression.calls({"normal_score"}) for f in own)
    jumps = scored or any(f.codes is not None or f.expression.jumps for f in own)
    if jumps and not (coded or column.has_at_most(_MAX_STEPS)):
        raise ModelError(
            f"{column.name!r} enters through a step, so it has no slope to average. "
            "Put the step in the table as a column, and use that in the formula."
        )
    if not (jumps or column.has_at_most(2)):
        # One-sided, since a step down could leave log(x) undefined.
        step = _STEP * min(
            column.observed.std(), np.median(np.abs(column.observed)) or np.inf
        )
        if not all(_has_slope(model, factor, column.name, step) for factor in own):
            raise ModelError(
                f"A term of {column.name!r} has no finite slope at some of its values, "
                "as sqrt has none at 0, so it has no average slope. Compare "
                "predictions at two values instead."
            )
        yield (
            column.name,
            [(c / step, None, k * step) for k, c in enumerate((-1.5, 2, -0.5))],
        )
        return
    reference = column.distinct[coded.reference if coded else 0]
    for code in column.distinct[column.distinct != reference]:
        plain = not jumps and code - reference == 1
        label = column.name if plain else f"{column.name}[T.{column.label(code)}]"
        yield label, [(1, code, 0), (-1, reference, 0)]


def _has_slope(model: BoundModel, factor: Factor, name: str, step: float) -> bool:
    """Whether two steps up change the factor about equally, over the rows as seen."""
    values = model.named(model.values)
    path = np.array(
        [factor.evaluate(values | {name: values[name] + k * step}) for k in range(3)]
    )
    first, second = np.diff(path[:, ~np.isnan(path[0])], axis=0)
    return bool(np.abs(second - first).sum() <= 0.02 * np.abs(first).sum())


def _position(model: BoundModel, name: str) -> int:
    if not isinstance(name, str | int):
        raise ModelError(f"mean() takes one variable, and one for by=, not {name!r}.")
    response = model.equations[0].variable
    if str(name) in model.position:
        return model.position[str(name)]
    if name in sources(response):
        raise ModelError(
            f"The model has {name!r} only as {response!r}. Ask for that, or model "
            f"{name!r} itself with a family such as lognormal."
        )
    raise ModelError(
        f"{name!r} is not in the model, so the fit knows nothing of it. Add it as "
        "a predictor." + suggestion(str(name), model.position)
    )


def _check_grouping(
    model: BoundModel, group: int, target: int, modelled: Mapping[int, BoundEquation]
) -> None:
    by, equation = model.columns[group].name, modelled.get(group)
    _check_groups(model, group, target, modelled)
    if equation and (group in model.descendants(target) or target not in modelled):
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
