"""A bound model in a saved file: everything that binding decided, and no row.

Loading never binds again, so a later release's defaults cannot change a saved fit.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace

import numpy as np

from missfit.data.table import Column
from missfit.families.stored import family_from, family_record
from missfit.model.bound import BoundEquation, BoundModel, Slot
from missfit.model.causes import Verdict
from missfit.model.correlations import Correlations
from missfit.model.derived import parts_of
from missfit.model.equation import Equation
from missfit.model.features import Cells, FeatureSet
from missfit.model.layout import lay_out
from missfit.model.stored_formulas import (
    Record,
    expression_from,
    expression_record,
    formula_from,
    formula_record,
    name_from,
    name_record,
)
from missfit.model.terms import Coefficient, Factor, Feature
from missfit.model.transforms import Learnt

_VERDICT = ("cause", "rows", "mechanism", "modelled", "ignorable", "why")
_SHARED = 5  # a value that fewer rows have may give one of them away


def bound_record(model: BoundModel) -> Record:
    features, parameters = model.features, model.parameters
    place = {factor: k for k, factor in enumerate(model.factors)}
    return {
        "variables": [
            {
                "name": name_record(column.name),
                "levels": column.levels,
                "ordered": column.ordered,
                "placeholder": _placeholder(model, k),
            }
            for k, column in enumerate(model.columns)
        ],
        "factors": [
            {
                "name": factor.name,
                "expression": expression_record(factor.expression),
                "codes": factor.codes,
                "labels": factor.labels,
                "reference": factor.reference,
                "learnt": [learnt.record for learnt in factor._learnt],
            }
            for factor in model.factors
        ],
        "features": [
            {
                "product": sorted([place[f], column] for f, column in item.parts),
                "cell": features.anchors[k],
                "centre": features.centre[k],
                "scale": features.scale[k],
            }
            for k, item in enumerate(features.items)
        ],
        "equations": [_equation_record(equation) for equation in model.equations],
        "cells": model.cells and asdict(model.cells),
        "correlations": model.correlations and asdict(model.correlations),
        "order": model.order,
        "fixed": parameters.fixed,
        "equal": parameters.equal,
        "set": sorted(parameters.known.items()),
        "causes": [verdict_record(verdict) for verdict in model.verdicts],
    }


def bound_from(record: Record) -> BoundModel:
    """The model, with no rows."""
    columns = [
        Column(
            name_from(own["name"]),
            np.empty(0),
            None if own["levels"] is None else tuple(own["levels"]),
            own["ordered"],
        )
        for own in record["variables"]
    ]
    named = {column.name: column for column in columns}
    factors = [_SavedFactor(own, named) for own in record["factors"]]
    items: list[Feature] = []
    for own in record["features"]:
        parts = frozenset((factors[k], column) for k, column in own["product"])
        items.append(Feature(parts, items[own["cell"]] if own.get("cell") else None))
    cells = correlations = None
    if own := record.get("cells"):
        cells = Cells(own["variables"], own["labels"], np.array(own["features"]))
    if own := record.get("correlations"):
        correlations = Correlations(**own)
    features = FeatureSet(
        items,
        np.array([own["centre"] for own in record["features"]], dtype=float),
        np.array([own["scale"] for own in record["features"]], dtype=float),
    )
    equations: list[BoundEquation] = []
    for own in record["equations"]:
        start = equations[-1].span.stop if equations else 0
        equations.append(_equation_from(own, list(named), features, cells, start))
    parameters = lay_out(
        equations, correlations, features, record["fixed"], record["equal"]
    )
    return BoundModel(
        equations=equations,
        order=record["order"],
        columns=columns,
        factors=factors,
        features=features,
        parameters=parameters.setting(dict(record["set"])),
        fillers=np.array([own["placeholder"] for own in record["variables"]], float),
        values=np.empty((len(columns), 0)),
        observed_features=np.empty((len(features.items), 0)),
        weights=np.empty(0),
        rows=np.empty(0, np.intp),
        counts=None,
        notes=(),
        verdicts=[verdict_from(own) for own in record["causes"]],
        cells=cells,
        correlations=correlations,
    )


def verdict_record(verdict: Verdict) -> Record:
    own = {name: getattr(verdict, name) for name in _VERDICT}
    return {"variable": name_record(verdict.variable), **own}


def verdict_from(record: Record) -> Verdict:
    own = {name: record[name] for name in _VERDICT}
    return Verdict(name_from(record["variable"]), **own)


def _placeholder(model: BoundModel, k: int) -> float:
    """The variable's filler, unless that is one row's value."""
    column, filler = model.columns[k], float(model.fillers[k])
    rare = 0 < (column.values == filler).sum() < _SHARED
    return float(column.observed.mean()) if rare and column.levels is None else filler


class _SavedFactor(Factor):
    def __init__(self, record: Record, columns: Mapping[str, Column]) -> None:
        self.name, self.labels = record["name"], record["labels"]
        self.expression = expression_from(record["expression"])
        self.codes = None if record["codes"] is None else np.array(record["codes"])
        self.reference = record["reference"]
        self._columns = {name: columns[name] for name in self.expression.names}
        self._learnt = [Learnt(own) for own in record["learnt"]]


def _equation_record(equation: BoundEquation) -> Record:
    source = equation.source
    return {
        "origin": source.origin,
        "formula": formula_record(source.formula),
        "precision": source.precision and formula_record(source.precision),
        "hazards": [formula_record(hazard) for hazard in source.hazards],
        "parts": [formula_record(part) for part in source.parts],
        "per_cell": source.per_cell,
        "family": family_record(equation.family),
        "predictors": [
            {
                "label": slot.label,
                "power": slot.power,
                "limit": slot.limit,
                "coefficients": [
                    {"name": c.name, "term": c.term, "feature": k, "known": c.known}
                    for c, k in zip(slot.coefficients, features.tolist(), strict=True)
                ],
            }
            for slot, features in zip(equation.slots, equation.features, strict=True)
        ],
        "response_feature": equation.response_feature,
        "bounds": equation.bounds,
    }


def _equation_from(
    record: Record,
    names: Sequence[str],
    features: FeatureSet,
    cells: Cells | None,
    start: int,
) -> BoundEquation:
    family = family_from(record["family"])
    source = Equation(
        formula_from(record["formula"]),
        record["precision"] and formula_from(record["precision"]),
        family,
        record["origin"],
        tuple(map(formula_from, record["hazards"])),
        tuple(map(formula_from, record.get("parts", ()))),
        tuple(record.get("per_cell", ())),
    )
    cells = cells if "cut" in source.per_cell else None
    slots, used, places = [], [], []
    for own in record["predictors"]:
        coefficients = [
            Coefficient(c["name"], c["term"], features.items[c["feature"]], c["known"])
            for c in own["coefficients"]
        ]
        slots.append(Slot(own["label"], coefficients, own["power"], own["limit"]))
        used.append(np.array([c["feature"] for c in own["coefficients"]], np.intp))
        places.append(slice(start, start + len(coefficients)))
        start = places[-1].stop
    equation = BoundEquation(
        source,
        family,
        slots,
        used,
        places,
        cuts=slice(start, start + family.n_cuts * (len(cells.labels) if cells else 1)),
        response=names.index(source.variable),
        known=names.index(source.known) if source.known else None,
        parents=np.array([names.index(name) for name in source.predictors], np.intp),
        bounds=record["bounds"],
        parts=[names.index(name) for name in parts_of(source.variable)],
        cells=cells,
    )
    if (k := record["response_feature"]) is None:
        return equation
    centre, scale = float(features.centre[k]), float(features.scale[k])
    return replace(equation, response_feature=k, centre=centre, scale=scale)
