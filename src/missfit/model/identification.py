"""What is refused of a joint model before fitting: cells, correlations and parts."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from missfit.errors import LimitError, ModelError, NotIdentifiedError
from missfit.families import Beta, Binomial
from missfit.families.selected import MAX_SELECTED_PARTS
from missfit.model.bound import BoundEquation, BoundModel
from missfit.model.correlations import Correlations
from missfit.model.expression import squeezed, suggestion
from missfit.model.parameters import spellings
from missfit.model.sample import Sample
from missfit.model.selection import closed_shares
from missfit.model.spec import Model
from missfit.model.terms import Feature, evaluate


def check_cells_have_rows(marks: Mapping[str, Feature], sample: Sample) -> None:
    values = {name: column.values for name, column in sample.columns.items()}
    for label, mark in marks.items():
        if not (evaluate([mark], values, len(sample.rows)) == 1).any():
            raise NotIdentifiedError(
                f"No row is known to be in the cell {label!r}, so its coefficients "
                "cannot be estimated. Merge levels, or join the categories into one "
                "column that has only the cells that occur."
            )


def check(model: BoundModel, specified: Model) -> None:
    _check_per_cell(model, specified)
    closed = closed_shares(model)
    for equation in model.equations:
        if equation.source.formula.cells and equation.source.origin == "written":
            _check_categories(model, equation)
        if equation.parts or (
            isinstance(equation.family, Beta) and len(equation.family.shapes) > 1
        ):
            _check_shares(model, equation, closed.get(equation.response, []))
    if model.correlations:
        _check_correlations(model, model.correlations)


def _check_per_cell(model: BoundModel, specified: Model) -> None:
    """Each name must have taken effect."""
    possible = ["corr"] * specified.correlated
    for e in (e for e in model.equations if e.source.origin in ("written", "latent")):
        kinds = ["cut"] * bool(e.family.n_cuts and e.family.categorical)
        kinds += [shape.name for shape in e.family.shapes[:1]]
        kinds += ["phi"] * bool(e.source.precision and not e.slots[-1].power)
        names = [e.variable, *(model.columns[k].name for k in e.parts)]
        possible += [f"{kind}({name})" for kind in kinds for name in names]
    if model.correlations:
        possible += model.correlations.pair_names
    for name in specified.per_cell:
        if set(map(squeezed, possible)).isdisjoint(spellings(name)):
            raise ModelError(
                f"per_cell= names {name!r}, which is not a parameter that can differ "
                "by cell." + suggestion(name, dict.fromkeys(possible))
            )


def _check_categories(model: BoundModel, equation: BoundEquation) -> None:
    """Where a cell has its own intercept or cut points, it must show each category."""
    column, slot = model.columns[equation.response], equation.slots[0]
    binary = isinstance(equation.family, Binomial) and equation.known is None
    if model.cells is None or not (binary or equation.cells):
        return
    parameters = model.parameters
    tied = {
        squeezed(name)
        for group in (parameters.fixed, *parameters.equal)
        for name in group
    }
    free = {
        n for n, c in zip(slot.names, slot.coefficients, strict=True) if c.known is None
    }
    for label, mark in zip(model.cells.labels, model.cells.features, strict=True):
        name = (
            f"{slot.label}~Intercept@{label}"
            if binary
            else f"cut({slot.label},1)@{label}"
        )
        if squeezed(name) in tied or (binary and name not in free):
            continue
        shown = column.take(model.observed_features[mark] > 0).distinct
        for code in np.setdiff1d(column.distinct, shown):
            remedy = (
                "Merge levels or cells, or leave its cut points common to the cells."
            )
            if binary:
                remedy = "Merge cells, or write its terms as common(1) + common(x)."
            raise NotIdentifiedError(
                f"{equation.variable!r} is never {column.label(code)} in the cell "
                f"{label!r}, so {name} would be infinite. {remedy}"
            )


def _check_shares(
    model: BoundModel,
    equation: BoundEquation,
    hazards: Sequence[tuple[BoundEquation, int]],
) -> None:
    """Parts and point masses are integrated in closed form, or not at all."""
    gappy = [k for k in equation.outcomes if np.isnan(model.values[k]).any()]
    if equation.bounds:
        raise ModelError(f"{equation.variable!r} cannot have bounds=. Remove them.")
    allowed = [
        hazard.response for hazard, _ in hazards if hazard is not model.equations[0]
    ]
    for child in (e for e in model.equations if e.response not in allowed):
        for k in (k for k in gappy if k in child.parents):
            name = model.columns[k].name
            raise ModelError(
                f"{name!r} has gaps and is a part of a whole, or has point masses, so "
                f"it cannot be used as it is in the equation for {child.variable!r}. "
                f"It may be a plain term, one at a time, of a later equation such as "
                f"'missing({name}) ~ {name}'. Link other outcomes to it with latent=."
            )
    if len({part for _, part in hazards}) > MAX_SELECTED_PARTS:
        raise LimitError(
            f"Missingness may depend on at most {MAX_SELECTED_PARTS} parts of "
            f"{equation.variable!r}. Merge parts."
        )


def _check_correlations(model: BoundModel, correlations: Correlations) -> None:
    members, parameters = model.correlated, model.parameters
    rows = model.count(
        np.any([model.columns[e.response].seen for e in members], axis=0)
    )
    widest = max(len(np.flatnonzero(~parameters.held[e.places[0]])) for e in members)
    if rows < widest + len(members) + 1:
        raise NotIdentifiedError(
            f"The model has {parameters.space.dimension} parameters in {len(members)} "
            f"correlated equations, and only {rows} rows. Drop terms or equations, or "
            "add rows."
        )
    tied = {parameters.position(name) for group in parameters.equal for name in group}
    for (a, b), place in zip(correlations.pairs, correlations.places, strict=True):
        first, second = (model.columns[members[k].response] for k in (a, b))
        within = np.ones((1, len(model.rows)), dtype=bool)
        if model.cells and place.stop - place.start > 1:
            within = model.observed_features[model.cells.features] > 0
        for k, own in enumerate(within, place.start):
            if not (
                (first.seen & second.seen & own).any()
                or parameters.held[k]
                or k in tied
            ):
                name = parameters.names[k]
                raise NotIdentifiedError(
                    f"{first.name!r} and {second.name!r} are never observed in the "
                    f"same row ({model.count(first.seen & own)} and "
                    f"{model.count(second.seen & own)} rows each), so the data cannot "
                    f"determine {name}. Drop one of them, or set it, as in "
                    f"fixed={{{name!r}: 0}}."
                )
