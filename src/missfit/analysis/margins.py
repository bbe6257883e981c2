"""Average marginal effects."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from missfit.analysis.averages import Found
from missfit.data.table import Column
from missfit.errors import ModelError
from missfit.inference.expectation import Expectation
from missfit.inference.fitted import Fitted
from missfit.likelihood.factored.plan import Probe
from missfit.model.bound import BoundModel
from missfit.model.derived import Indicator
from missfit.model.terms import Factor
from missfit.numerics.arrays import Array

_MAX_STEPS = 20
_STEP = 2e-4  # in standard deviations


def marginal_effects(fitted: Fitted) -> Found:
    """Each predictor's effect on the mean response, averaged over completed rows."""
    model, analysis = fitted.model, fitted.model.equations[0]
    rows = model.values
    if model.latent:  # averaged over its own distribution, which is quicker
        rows = model.blanked(
            rows, set(model.equation_of) - {*model.ancestors(analysis.response)}
        )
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
            found = Expectation(fitted, rows, Probe(analysis, change))
            done[key] = np.column_stack(
                [found.values @ weights, found.gradient(weights)]
            )
        return done[key]

    names, effects = [], []
    outcomes = analysis.family.outcome_labels
    in_terms = (
        n
        for formula in analysis.source.parts or [analysis.source.formula]
        for term in formula.terms
        for f in term
        for n in f.names
    )
    seen = (n for n in dict.fromkeys(in_terms) if n not in model.latent_names)
    for name in (n for n in seen if not isinstance(n, Indicator)):
        for label, contrast in _contrasts(model, model.columns[model.position[name]]):
            on = (x if analysis.parts else f"P({x})" for x in outcomes or ())
            names += [f"{label} on {x}" for x in on] or [label]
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
    items = (model.features.items[k] for k in model.equations[0].mean_features)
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
