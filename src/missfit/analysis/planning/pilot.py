"""A fit to pilot data, as the model, the parameters and the design of a plan."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import fields, replace

import numpy as np

from missfit.analysis.drawn_gaps import with_competing_joined
from missfit.analysis.given_values import GivenValues
from missfit.analysis.planning.designs import Design
from missfit.analysis.planning.truth import Truth, declared_truth
from missfit.analysis.result import Fit
from missfit.data.table import Column, Table
from missfit.errors import DataError, ModelError
from missfit.families import Binomial
from missfit.model.bound import BoundModel
from missfit.model.derived import Gap, Indicator, sources
from missfit.model.expression import suggestion
from missfit.model.rowless import RowlessModel, lacks_rows
from missfit.model.sample import Sample, check_has_column
from missfit.model.shares import with_shares_fixed
from missfit.model.spec import Model
from missfit.numerics.arrays import Array
from missfit.numerics.streams import stream


def pilot_truth(pilot: Fit, changes: Mapping[str, float]) -> Truth:
    """At its estimates, apart from `changes`."""
    if not pilot.converged:
        raise ModelError(
            "The pilot fit did not converge, so its estimates cannot be planned with. "
            "Simplify its model, or state the parameters."
        )
    bound = pilot._fitted.model
    parameters = bound.parameters
    changes = with_shares_fixed(changes, bound.equations, bound.cells)
    values = {parameters.position(name): x for name, x in changes.items()}
    theta = parameters.moved(pilot._fitted.theta, values)
    if np.abs(parameters.space.nearest(theta) - theta).max() > 1e-7:
        raise ModelError(
            "params changes a parameter that the pilot holds fixed, or equal to "
            "another. Refit the pilot without that constraint."
        )
    return Truth(pilot.model, bound, theta)


def with_mechanism(
    pilot: Fit, model: Model, params: Mapping[str, float], notes: list[str]
) -> Truth:
    """The pilot's equations and the missingness ones that `model` adds to them."""
    old = pilot_truth(pilot, {})
    bound, added = old.bound, model.formulas[len(pilot.model.formulas) :]
    if isinstance(bound, RowlessModel):
        raise lacks_rows("Adding equations to a pilot")
    if any(f.gap for f in pilot.model.formulas) or not all(
        f.gap and not f.at_random for f in added
    ):
        raise ModelError(
            "Only missingness equations, written in full, can follow a pilot, and only "
            "one that has none. Refit the pilot with the other equations."
        )
    rng, names = stream(0), [str(column.name) for column in bound.columns]
    pairs = zip(bound.columns, bound.values, strict=True)
    columns = {column.name: column.with_values(row) for column, row in pairs}
    hazards = with_competing_joined(model, [e for e in model.written(names) if e.gap])
    equations = [replace(e.source, family=e.family) for e in bound.equations]
    for e in hazards:
        for name in (
            e.variable,
            *e.term_names,
            *(f.gap.variable for f in added if f.gap),
        ):
            if isinstance(name, Gap | Indicator):  # any values will do for binding
                columns[name] = Column(
                    name, 1.0 * rng.integers(2, size=len(bound.rows))
                )
            elif name not in columns:
                raise ModelError(
                    f"{name!r} is not a variable of the pilot's model. Refit it with "
                    "that as a predictor or an auxiliary." + suggestion(name, names)
                )
        family = e.family
        if isinstance(family, Binomial):
            family = replace(family, levels=(0.0, 1.0), codes=(0.0, 1.0))
        equations.append(replace(e, family=family))
    spreads = {bound.columns[k].name: bound.equation_of[k].scale for k in bound.latent}
    counted = bound.counts is not None
    sample = Sample(
        pilot._table, columns, bound.rows, bound.weights, counted, latent=spreads
    )
    values = GivenValues(model, with_shares_fixed(params, bound.equations, bound.cells))
    values.offer(old.params.items())
    truth = declared_truth(model, equations, sample, values, notes)
    values.check_all_used()
    return truth


def check_has_all_rows(pilot: Fit) -> None:
    if isinstance(pilot._fitted.model, RowlessModel):
        raise lacks_rows("A plan without patterns= and design=")
    if pilot.cases != "all":
        raise ModelError(
            f"The pilot was fitted with cases={pilot.cases!r}, so it does not show the "
            "other rows. Refit it with cases='all', or give patterns=."
        )


def check_says_how_gaps_arise(truth: Truth) -> None:
    """Without patterns, every gap of the pilot's must have an equation."""
    bound, model = truth.bound, truth.specified
    hazards = [f.gap for e in bound.equations for f in e.formulas if f.gap]
    modelled = {sources(gap.variable) for gap in hazards}
    unexplained = np.isnan(bound.values) & ~bound.bounded(bound.values)
    if isinstance(bound, RowlessModel):
        unexplained = np.ones((len(bound.columns), 1), dtype=bool)
    for name in (n for n in truth.variables if unexplained[bound.position[n]].any()):
        deciding = map(sources, model.deciding(name))
        if modelled.isdisjoint(deciding) or any(
            f.at_random for f in model.formulas if f.gap
        ):
            raise ModelError(
                f"The pilot does not say how the gaps in {name!r} arise, so its rows "
                "cannot stand for a study with other parameters or another design. "
                "Give patterns=, such as mf.plan(pilot).patterns, or missingness "
                f"equations, as in mf.plan([pilot, 'missing({name}) ~ 1'], params)."
            )


def own_design(truth: Truth) -> tuple[Design, Array]:
    """The pilot's complete predictors, with their values by position."""
    bound = truth.bound
    if not truth.given:
        return Design.of(None, None), np.empty((0, 1))
    if isinstance(bound, RowlessModel):
        raise lacks_rows("A plan without design=")
    rows = ~np.isnan(bound.values[truth.given]).any(axis=0)
    values = bound.values[truth.given][:, rows]
    table = Table({"row": np.flatnonzero(rows)})
    return Design(table, bound.weights[rows], {}), values


def recoded_design(truth: Truth, table: Table) -> Array:
    """The complete predictors' values, with the levels that the model has."""
    columns = [truth.bound.columns[k] for k in truth.given]
    for column in columns:
        check_has_column(table, column.name)
    values = [table.column_like(column).values for column in columns]
    for column, own in zip(columns, values, strict=True):
        if not np.isfinite(own).all():
            raise DataError(
                f"{column.name!r} is missing in "
                f"{table.row_name(int(np.isfinite(own).argmin()))} of the design. "
                "Fill it in."
            )
    return np.reshape(values, (len(columns), table.rows))


def with_rows(truth: Truth, values: Array) -> Truth:
    """For a pilot saved without rows: the engine takes its scales from some."""
    old, size = truth.bound, values.shape[1]
    values = np.where(np.isnan(values), old.fillers[:, None], values)
    values[list(old.bound_columns)] = np.nan
    bound = BoundModel(**{f.name: getattr(old, f.name) for f in fields(BoundModel)})
    bound = replace(
        bound,
        columns=[
            c.with_values(row) for c, row in zip(old.columns, values, strict=True)
        ],
        values=values,
        observed_features=old.features.evaluate(old.named(values), size),
        weights=np.ones(size),
        rows=np.arange(size),
    )
    return replace(truth, bound=bound)
