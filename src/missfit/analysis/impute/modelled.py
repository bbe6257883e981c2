"""The part of an imputation that a fitted model makes."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from missfit.analysis.impute.request import EVERY
from missfit.analysis.impute.setup import Setup
from missfit.analysis.job import Job
from missfit.data.completed import Completer
from missfit.data.reasons import NOT_APPLICABLE
from missfit.data.table import Column, Table, level_label
from missfit.errors import CodeWarning, DataError, MissfitError, ModelError
from missfit.families import Flexible, Multinomial, Ordinal
from missfit.imputation.auxiliaries import helpful
from missfit.imputation.compatible import ModelDraws
from missfit.imputation.constraints import anywhere
from missfit.imputation.rules import admissible
from missfit.imputation.variables import CONSTANT, DERIVED, Variable, within
from missfit.inference.fitted import Fitted
from missfit.model.bound import BoundModel
from missfit.model.derived import sources
from missfit.model.expression import Derived
from missfit.model.selection import links
from missfit.model.spec import Model
from missfit.numerics.arrays import Array


def fitted_for(setup: Setup, keywords: Mapping[str, Any]) -> Fitted:
    """The model at its maximum, with the other columns that help as auxiliaries."""
    assert setup.model is not None
    request, data = setup.request, _table_for_fit(setup)
    for name in set(request.method) & set(setup.modelled):
        raise ModelError(
            f"{name!r} is in the model, which draws it. Set its family= in place of "
            "its method=."
        )
    for name in (n for n in setup.modelled if n in request.derived):
        for shared in setup.problem.sources(name) & set(setup.modelled):
            raise ModelError(
                f"{name!r} is derived from {shared!r}, and both are in the model. "
                f"Write the term in the formula instead, as I({request.derived[name]})."
            )
    asked = [n for v in (EVERY, *setup.modelled) for n in request.predictors.get(v, ())]
    asked = [name for name in dict.fromkeys(asked) if name not in setup.modelled]
    chosen = (
        [] if request.predictors.keys() & {EVERY, *setup.modelled} else _helpful(setup)
    )
    if chosen and not _is_ignorable(_stated(setup, asked), data):
        setup.notes.append(
            "The model says how gaps depend on missing values, and auxiliaries would "
            f"add to that assumption, so {', '.join(map(repr, chosen))} did not help "
            "to predict them. To use a column, put it in the model."
        )
        chosen = []
    numbers = [name for name in chosen if not setup.variables[name].is_categorical]
    attempts = list(dict.fromkeys([tuple(chosen), tuple(numbers), ()]))
    for extra in attempts:
        model = _with_brackets(setup, _stated(setup, [*asked, *extra]), data)
        # An auxiliary that needs a long search is close to separation.
        limit = {"control": {"max_iterations": 60}} if extra else {}
        job = Job.of(model, data, **request.design, **{**limit, **keywords})
        try:
            with warnings.catch_warnings(action="ignore", category=CodeWarning):
                fitted = job.fitted(*job.bind())
        except MissfitError:
            if not extra:
                raise
            continue
        if not (extra and fitted.failure):
            break
    if extra:
        setup.notes.append(
            "Columns outside the model that help to predict its gaps were added as "
            f"auxiliaries: {', '.join(map(repr, extra))}."
        )
    if left := [name for name in chosen if name not in extra]:
        setup.notes.append(
            f"The model could not be fitted with {', '.join(map(repr, left))} as "
            "auxiliaries, so they did not help to predict its gaps."
        )
    return fitted


def _bound(model: Model, data: pd.DataFrame) -> BoundModel:
    with warnings.catch_warnings(action="ignore", category=CodeWarning):
        return Job.of(model, data).bind()[0]


def _is_ignorable(model: Model, data: pd.DataFrame) -> bool:
    if not (model.correlated or any(formula.gap for formula in model.formulas)):
        return True
    bound = _bound(model, data)
    selects = any(link.hidden for link in links(bound))
    return not selects and all(v.mechanism != "NMAR" for v in bound.verdicts)


def _helpful(setup: Setup) -> list[str]:
    inside = [name for name in setup.modelled if name in setup.variables]
    marking = {b.name: name for name in inside for b in setup.beyond(name) if b.marks}
    marking = {other: name for other, name in marking.items() if other not in inside}
    setup.notes += [marker_note(other, name) for other, name in marking.items()]
    groups = [own for own, _ in setup.stated.bracketed.values()]
    outside = [
        name
        for name, v in setup.variables.items()
        if name not in (*inside, *setup.skips, *marking, *groups)
        and v.method not in (CONSTANT, DERIVED)
        and v.censored is None
    ]
    return helpful(setup.problem, inside, outside)


def marker_note(marker: str, name: str) -> str:
    return (
        f"{marker!r} has one value in nearly all the gaps of {name!r}, and in no other "
        "row. It only marks them, so it was not used to predict them."
    )


def _stated(setup: Setup, auxiliary: Sequence[str]) -> Model:
    """With what the request says of the types, bounds and reasons of its variables."""
    model, request = setup.model, setup.request
    assert model is not None
    used, family = [*setup.modelled, *auxiliary], dict(model.family)
    for name in used[1:]:
        variable = setup.variables.get(name)
        declared = name in request.types or name in auxiliary
        if (
            variable
            and declared
            and variable.kind in ("nominal", "ordinal")
            and len(variable.gaps)
        ):
            stored = setup.table.column(name, categorical=True)
            ranked = variable.kind == "ordinal" and (
                stored.ordered or not stored.levels
            )
            family.setdefault(name, Ordinal() if ranked else Multinomial())
    made_from = {*used, *(s for name in used for s in sources(name))}
    return model.changed(
        family=family,
        auxiliary=[*model.auxiliary, *auxiliary],
        bounds={
            **model.bounds,
            **{n: b for n, b in request.bounds.items() if n in used},
        },
        reasons={
            **model.reasons,
            **{n: c for n, c in request.reasons.items() if n in made_from},
        },
    )


def _with_brackets(setup: Setup, model: Model, data: pd.DataFrame) -> Model:
    """Gaps may depend on recorded brackets, so `data` gains them as bounds."""
    bounds, family = dict(model.bounds), dict(model.family)
    for name, (_, limits) in setup.stated.bracketed.items():
        if isinstance(name, Derived):
            continue
        # Bounds alone would rule out the flexible family.
        for e in _bound(model, data).equations:
            if e.variable == name and isinstance(e.family, Flexible):
                family.setdefault(name, Flexible())
        bounds[name] = ends = f"{name} from", f"{name} to"
        data[ends[0]], data[ends[1]] = limits
    return model.changed(bounds=bounds, family=family)


def _table_for_fit(setup: Setup) -> pd.DataFrame:
    """With what the rules have deduced, and with skipped questions marked as such."""
    cells, original = {}, setup.original
    for name, variable in setup.variables.items():
        rows = np.flatnonzero(variable.column.seen & ~original[name].seen)
        if not isinstance(name, Derived) and (
            len(rows) or name not in setup.table.names
        ):
            cells[name] = rows, variable.column.values[rows]
    completer = Completer(setup.table, original)
    frame = completer.frame(cells)
    assert setup.model is not None
    for name in (
        n for n in setup.modelled if n in setup.skips or n in setup.request.derived
    ):
        variable, column = setup.variables[name], setup.model.reason_column(name)
        absent = ~variable.column.seen
        absent[variable.gaps] = False
        if absent.any():
            given = (
                frame[column].to_numpy(object) if column in frame else np.array(None)
            )
            frame[column] = np.where(absent, NOT_APPLICABLE, given)
    return frame


def check_unchanged(table: Table, fitted: Fitted) -> None:
    """A fit keeps the caller's table, which may since have been edited."""
    model = fitted.model
    for column, values in zip(model.columns, model.values, strict=True):
        if column.name in table.names and not isinstance(column.name, Derived):
            now = table.column(column.name, categorical=True)
            seen = ~np.isnan(values)
            if len(now.values) <= model.rows.max() or not np.array_equal(
                now.values[model.rows][seen], values[seen]
            ):
                raise DataError(
                    f"{column.name!r} has changed since the fit. Fit the model again "
                    "before imputing."
                )


class Given:
    """For each variable, the model's values for its gaps, and NaN where it has none.

    A row that shows nothing of the model takes all of it from another, completed row.
    """

    def __init__(self, setup: Setup, fitted: Fitted, rng: np.random.Generator) -> None:
        self._model = model = fitted.model
        self._variables = {
            name: v
            for name, v in setup.variables.items()
            if name in model.position and len(v.gaps) and name not in model.latent_names
        }
        ranges = {
            model.position[name]: v.bounds[:, model.rows]
            for name, v in self._variables.items()
            if v.bounds is not None
        }
        self._draws = ModelDraws(fitted, ranges, rng)
        drawn = {model.columns[k].name for k in self._draws.variables}
        # A value that counts only where it is observed is not the model's to draw.
        whole = {
            c.name
            for c, row in zip(model.columns, model.values, strict=True)
            if not np.isnan(row).any()
        }
        self._variables = {
            n: v for n, v in self._variables.items() if n in drawn | whole
        }
        self._place = np.full(setup.table.rows, -1)
        self._place[model.rows] = np.arange(len(model.rows))
        shown = [
            v.column.seen for n, v in setup.variables.items() if n in model.position
        ]
        self._empty = np.flatnonzero(~np.logical_or.reduce(shown) & (self._place < 0))
        self._outside = self._place < 0
        self._outside[self._empty] = False

    @property
    def names(self) -> list[str]:
        return list(self._variables)

    def covers(self, name: str) -> bool:
        variable = self._variables.get(name)
        return variable is not None and not self._outside[variable.gaps].any()

    def rows_outside(self) -> int:
        """Those with a gap in the model's variables that the fit left out."""
        gaps = [v.gaps[self._outside[v.gaps]] for v in self._variables.values()]
        return len(np.unique(np.concatenate([[], *gaps])))

    def draw(self, rng: np.random.Generator) -> dict[str, Array]:
        model, place = self._model, self._place.copy()
        values = model.values.copy()
        values[:, self._draws.rows] = self._draws.draw(rng)
        if len(self._empty):
            shares = model.weights * rng.standard_exponential(len(model.rows))
            place[self._empty] = rng.choice(
                len(shares), len(self._empty), p=shares / shares.sum()
            )
        found = {}
        for name, variable in self._variables.items():
            own, k = place[variable.gaps], model.position[name]
            drawn = _recoded(values[k, own], model.columns[k], variable.column)
            found[name] = np.where(own < 0, np.nan, _allowed(variable, drawn, rng))
        return found


def _allowed(variable: Variable, values: Array, rng: np.random.Generator) -> Array:
    if (bounds := variable.gap_bounds) is not None:
        # Only where the model gives the range next to no chance.
        wrong = ~within(values, bounds) & ~np.isnan(values)
        values[wrong] = anywhere(variable, bounds[:, wrong], rng.random(wrong.sum()))
    return admissible(variable, values, variable.gaps)


def _recoded(values: Array, source: Column, target: Column) -> Array:
    """Where types= has put the levels in another order."""
    if source.levels == target.levels or target.levels is None:
        return values
    places = {level_label(level): k for k, level in enumerate(target.levels)}
    codes = np.array([places[source.label(code)] for code in source.distinct], float)
    nearest = ((source.distinct[1:] + source.distinct[:-1]) / 2).searchsorted(values)
    return np.asarray(np.where(np.isnan(values), np.nan, codes[nearest]))
