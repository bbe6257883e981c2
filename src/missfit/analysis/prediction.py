"""Predictions for new rows, whose gaps are integrated over."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from missfit.data.table import Column, Table, unseen_level
from missfit.errors import DataError, ModelError
from missfit.families import Normal
from missfit.inference.estimates import critical_value
from missfit.inference.expectation import Expectation
from missfit.inference.fitted import Fitted
from missfit.likelihood.factored.plan import Probe
from missfit.model import checks
from missfit.model.bound import BoundEquation, BoundModel
from missfit.model.causes import indicator_column
from missfit.model.coarse import bound_names, check_bounds, without_ranges
from missfit.model.derived import Indicator
from missfit.model.expression import Derived
from missfit.model.reading import read_variables
from missfit.model.rows import inapplicable_predictor, not_applicable
from missfit.model.sample import Sample, check_has_column
from missfit.model.spec import Model, check_choice
from missfit.numerics.arrays import Array


def predict(
    specified: Model,
    fitted: Fitted,
    new: Table | None,
    index: pd.Index[Any],
    interval: Any,
    alpha: float,
) -> pd.Series[float] | pd.DataFrame:
    interval = read_interval(interval)
    values = predictors(specified, fitted.model, new)
    mean, errors = moments(fitted, values, interval)
    quantile = None if interval is None else critical_value(alpha, fitted.df)
    return tabulated(fitted.model.equations[0], index, mean, errors, quantile)


def read_interval(interval: Any) -> str | None:
    if isinstance(interval, bool):
        return "confidence" if interval else None
    check_choice("interval", interval, (None, "confidence", "prediction"))
    return interval and str(interval)


def predictors(
    specified: Model, model: BoundModel, new: Table | None, remedy: str = ""
) -> Array:
    """The values to predict from. `remedy` is for a gap that has no equation."""
    given = model.values if new is None else _read(specified, model, new, remedy)
    return _only_ancestors(model, given)


def moments(fitted: Fitted, values: Array, interval: str | None) -> tuple[Array, Array]:
    """The means (outcomes, rows) and, for an `interval`, their standard errors."""
    expected = Expectation(fitted, values, Probe(fitted.model.equations[0]))
    mean = expected.values
    if interval is None or fitted.failure:
        errors = np.full_like(mean, np.nan)
    else:
        errors = expected.errors(fitted.covariance)
    if interval == "prediction":
        errors = np.sqrt(errors**2 + _spread(fitted, values, mean))
    return mean, errors


def tabulated(
    analysis: BoundEquation,
    index: pd.Index[Any],
    mean: Array,
    errors: Array,
    quantile: Array | None,
) -> pd.Series[float] | pd.DataFrame:
    """The means alone or, given a `quantile`, with their errors and limits."""
    labels = analysis.family.outcome_labels
    if quantile is None:
        if labels is None:
            return pd.Series(mean[0], index, name=analysis.variable)
        return pd.DataFrame(mean.T, index, list(labels))
    low, high = _limits(mean, quantile * errors, *analysis.family.mean_range)
    parts = {"estimate": mean, "std_error": errors, "conf_low": low, "conf_high": high}
    if labels is None:
        return pd.DataFrame({name: part[0] for name, part in parts.items()}, index)
    columns = pd.MultiIndex.from_product([list(parts), labels])
    return pd.DataFrame(np.concatenate(list(parts.values())).T, index, columns)


def _spread(fitted: Fitted, values: Array, mean: Array) -> Array:
    """The variance of a new response: its error's, and its unknown predictors'."""
    analysis = fitted.model.equations[0]
    if analysis.family != Normal():
        raise ModelError(
            "A prediction interval needs the normal family without precision weights. "
            "Use interval='confidence' for the mean, or simulate()."
        )

    def square(eta: Sequence[Array], cuts: Array) -> list[Array]:
        return [eta[0] ** 2 + fitted.correction * np.exp(-eta[1])]

    found = Expectation(fitted, values, Probe(analysis), square)
    return np.asarray(analysis.scale**2 * found.values - (mean - analysis.centre) ** 2)


def _limits(mean: Array, margin: Array, least: float, most: float) -> Array:
    """Made on a log or logit scale where the mean is bounded, so they stay in range."""
    margins = np.array([-margin, margin])
    if np.isinf(least):
        return mean + margins
    if np.isinf(most):
        return np.asarray(mean * np.exp(margins / mean))
    width = most - least
    share = np.clip((mean - least) / width, 1e-300, 1 - 1e-16)
    steps = margins / (width * share * (1 - share))
    return np.asarray(least + width * expit(logit(share) + steps))


def _only_ancestors(model: BoundModel, given: Array) -> Array:
    """The values that predict the response; a row without gaps needs no others."""
    used = _inputs(model)
    values = model.blanked(given, set(model.equation_of) - set(used))
    for k in set(range(len(values))) - set(model.modelled_by) - model.bound_columns:
        values[k, np.isnan(values[k])] = model.fillers[k]
    return values


def _inputs(model: BoundModel) -> list[int]:
    """The response's ancestors, and what their terms use where it is observed."""
    response = model.equations[0].response
    found = model.ancestors(response)
    equations = (
        model.equation_of[k] for k in (response, *found) if k in model.equation_of
    )
    names = (name for e in equations for name in e.source.term_names)
    return sorted({*found, *(model.position[name] for name in names)})


def _read(specified: Model, model: BoundModel, new: Table, remedy: str) -> Array:
    if not new.rows:
        raise DataError("The new data have no rows. Give at least one.")
    analysis = model.equations[0]
    values = np.full((len(model.columns), new.rows), np.nan)
    for k in (k for k in _inputs(model) if k not in model.latent):
        known = model.columns[k]
        made = isinstance(known.name, Derived) or known.name in specified.bounds
        if k in analysis.parents and not made:
            check_has_column(new, known.name)
        if made or known.name in new.names:
            for column in _read_variable(specified, known, new):
                if column.name in model.position:
                    values[model.position[column.name]] = column.values
    needed = [k for k in analysis.parents if k not in model.latent]
    has_gap = np.isnan(values[needed]).any(axis=0)
    for k in model.ancestors(analysis.response):
        name, equation = model.columns[k].name, model.equation_of.get(k)
        if equation is None and (lacking := has_gap & np.isnan(values[k])).any():
            raise DataError(
                f"{name!r} is missing in {new.row_name(int(lacking.argmax()))} of the "
                "new data, and has no equation because it was complete when the model "
                "was fitted. "
                + (
                    remedy
                    or f"Fill it in, or refit with an equation such as '{name} ~ 1'."
                )
            )
        if equation is not None:
            trials = None if equation.known is None else values[equation.known]
            bad = (
                equation.family.invalid(values[k], trials)
                & has_gap
                & ~np.isnan(values[k])
            )
            if bad.any():
                raise DataError(
                    f"{name!r} is {values[k, bad][0]:g} in "
                    f"{new.row_name(int(bad.argmax()))} of the new data, which its "
                    f"{equation.family.name} family does not allow. Correct the value, "
                    "or blank it."
                )
    _check_terms(model, new, values)
    return values


def _read_variable(specified: Model, known: Column, new: Table) -> list[Column]:
    """The variable, coded as it was in the fit, and its bounds."""
    name = known.name
    reasons = {
        v: column for v, column in specified.reasons.items() if column in new.names
    }
    specified = specified.changed(reasons=reasons, waves=())
    sample = Sample.of(
        new, read_variables(specified, [name], new, [name] if known.levels else [])
    )
    if isinstance(name, Indicator):
        return [indicator_column(name, sample)]
    if name in (absent := not_applicable(specified, sample)) and name in _unmasked(
        specified
    ):
        raise inapplicable_predictor(name, sample.row_name(absent[name]))
    if bound_names(name)[0] in sample.columns:
        check_bounds(sample, name, {})
        if name in specified.bounds:
            sample = without_ranges(sample, name, specified.bounds[name], [])
    plain = not isinstance(name, Derived) and bound_names(name)[0] not in sample.columns
    return [new.column_like(known)] if plain else list(sample.columns.values())


def _unmasked(specified: Model) -> set[str]:
    return {name for formula in specified.formulas for name in formula.predictors}


def _check_terms(model: BoundModel, new: Table, values: Array) -> None:
    columns = {
        c.name: c.with_values(row) for c, row in zip(model.columns, values, strict=True)
    }
    sample = Sample.of(new, columns)
    for factor in model.factors:
        checks.check_factor(factor, sample)
        if factor.codes is not None:
            found = factor.evaluate(model.named(values))
            unseen = found[~np.isnan(found) & ~np.isin(found, factor.codes)]
            if len(unseen):
                column = columns.get(factor.expression.text)
                label = column.label(unseen[0]) if column else f"{unseen[0]:g}"
                raise unseen_level(factor.expression.text, label, factor.labels)
