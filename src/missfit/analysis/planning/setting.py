"""From what `plan` is given to the population that its study would sample."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from missfit.analysis.planning import pilot as pilots
from missfit.analysis.planning.designs import Design
from missfit.analysis.planning.forms import (
    Form,
    always_observed,
    counted_forms,
)
from missfit.analysis.planning.population import Population
from missfit.analysis.planning.request import Request
from missfit.analysis.planning.strata import Stratum
from missfit.analysis.planning.truth import (
    SAMPLE_ROWS,
    Truth,
    shown_variables,
    stated_truth,
    unwritten,
    with_automatic,
)
from missfit.errors import ModelError
from missfit.likelihood import Completions
from missfit.likelihood.factored.likelihood import distinct_rows
from missfit.model import identification
from missfit.model.derived import Indicator, sources
from missfit.model.expression import squeezed
from missfit.model.formula import Formula
from missfit.model.rowless import RowlessModel
from missfit.model.sample import read_column
from missfit.numerics.arrays import Array, Mask

VARIANCES = "variances"


def population_of(request: Request, notes: list[str]) -> Population:
    find = _from_formulas if request.pilot is None else _from_pilot
    truth, forms, design, given = find(request, notes)
    truth = with_known(truth, request.known)
    values = np.full((len(truth.bound.columns), design.table.rows), np.nan)
    values[truth.given] = given
    label = distinct_rows(Completions(given, design.weights))[2]

    def stratum(form: Form) -> Stratum:
        names = form.chance.names if form.chance else ()
        others = (n for n in names if n not in truth.bound.position)
        columns = [read_column(design.table, n, categorical=True) for n in others]
        beside = {column.name: column.decode(column.values) for column in columns}
        rows, weights = design.rows_of(form)
        if not beside:  # rows that are alike need one integral
            total, example = np.bincount(label[rows], weights), np.zeros_like(label)
            example[label[rows]] = rows
            rows, weights = (
                example[np.flatnonzero(total)],
                total[total > 0].astype(float),
            )
        return Stratum(form, values, rows, weights, beside)

    if isinstance(truth.bound, RowlessModel):
        whole = Population(
            truth, [stratum(Form(frozenset(), 1, observed=forms[0].observed))], False
        )
        truth = pilots.with_rows(
            truth, next(whole.scattered(SAMPLE_ROWS, False)).values
        )
    population = Population(truth, list(map(stratum, forms)), request.patterns is None)
    _check_gaps(population)
    return population


def with_known(truth: Truth, known: Sequence[str]) -> Truth:
    parameters = truth.bound.parameters
    positions = [parameters.position(name) for name in known if name != VARIANCES]
    if VARIANCES in known:
        positions += np.flatnonzero(parameters.power == -0.5).tolist()
    names = (parameters.names[k] for k in positions)
    held = parameters.holding({name: truth.params[name] for name in names})
    return replace(truth, bound=replace(truth.bound, parameters=held))


def _from_formulas(
    request: Request, notes: list[str]
) -> tuple[Truth, list[Form], Design, Array]:
    model, design = request.model, request.design or Design.of(None, None)
    written = model.written(design.table.names)
    stated = {squeezed(name): x for name, x in request.params.items()}
    for name, value in model.fixed.items():
        if stated.get(squeezed(name), value) != value:
            raise ModelError(f"params and fixed= give {name!r} two values. Keep one.")
    lacking = unwritten(model, written, [*request.params, *model.fixed])
    variables = list(
        dict.fromkeys([*shown_variables(written), *lacking, *model.auxiliary])
    )
    used = [name for e in written for name in e.variables]
    watched = _watched(request, model.formulas, set(used) - set(variables))
    forms = _forms(request, variables, [*used, *design.table.names])
    hidden = {name for form in forms for name in form.hidden}
    hidden |= {name for name in variables if sources(name) in watched}
    model.check_family_names([*(e.variable for e in written), *variables])
    equations = with_automatic(model, written, lacking, hidden, design)
    notes += [f"Equation added: {e.formula}." for e in equations[len(written) :]]
    weights = np.zeros(design.table.rows)
    for rows, own in map(design.rows_of, forms):
        weights[rows] += own
    truth = stated_truth(model, equations, request.params, design, weights, notes)
    return truth, forms, design, _given(truth, design, weights > 0)


def _watched(
    request: Request, formulas: Sequence[Formula], given: Iterable[str]
) -> set[tuple[str, ...]]:
    """The columns of the variables whose gaps these formulas make."""
    gaps = [formula.gap for formula in formulas if formula.gap]
    if gaps and request.patterns is not None:
        raise ModelError(
            f"patterns= and the equation for {gaps[0].spelling} both say where the "
            "gaps are. Keep one of them."
        )
    watched = {sources(gap.variable) for gap in gaps}
    for name in (name for name in given if sources(name) in watched):
        raise always_observed(name)
    return watched


def _given(truth: Truth, design: Design, used: Mask) -> Array:
    """The complete predictors' values, which are coded as the model's sample is."""
    given = np.full((len(truth.given), design.table.rows), np.nan)
    given[:, used] = truth.bound.values[truth.given, : used.sum()]
    return given


def _from_pilot(
    request: Request, notes: list[str]
) -> tuple[Truth, list[Form], Design, Array]:
    pilot, model = request.pilot, request.model
    assert pilot is not None
    bound = pilot._fitted.model
    for name in (bound.columns[k].name for k in bound.inapplicable):
        raise ModelError(
            f"{name!r} is not applicable in some of the pilot's rows, and the model "
            "does not say in which. Plan from the pilot alone, with n=, or refit it "
            "to the rows in which every variable applies."
        )
    if model is not pilot.model:
        truth = pilots.with_mechanism(pilot, model, request.params, notes)
    else:
        truth = pilots.pilot_truth(pilot, request.params)
    complete = [truth.bound.columns[k].name for k in truth.given]
    if model is not pilot.model:
        _watched(request, model.formulas, complete)
    elif request.patterns is None:
        pilots.check_says_how_gaps_arise(truth)
    elif any(e.source.gap for e in bound.equations):
        notes.append("patterns= takes the place of the pilot's missingness equations.")
    if (design := request.design) is None:
        design, given = pilots.own_design(truth)
    else:
        given = pilots.recoded_design(truth, design.table)
    forms = _forms(request, truth.variables, [*complete, *design.table.names])
    return truth, forms, design, given


def _forms(request: Request, variables: list[str], given: list[str]) -> list[Form]:
    patterns = request.patterns
    if patterns is None:
        forms = [Form(frozenset(), 1.0)]
    elif isinstance(patterns, Mapping):
        forms = counted_forms(patterns, variables, given)
    else:
        forms = patterns.forms(variables)
    return [form for form in forms if form.share]


def _check_gaps(population: Population) -> None:
    """What a fit would refuse, had it these gaps."""
    truth = population.truth
    bound, model = truth.bound, truth.specified
    hidden = {name for stratum in population.strata for name in stratum.form.hidden}
    if population.hazards:
        hidden |= {
            name
            for name in truth.variables
            if any(map(model.gaps_of, model.deciding(name)))
        }
    for name in (bound.columns[k].name for k in truth.limits):
        if name in hidden:
            raise ModelError(
                f"bounds= says that every gap in {name!r} lies in its range, and the "
                "plan gives it other gaps too. Drop one of the two."
            )
    chances = [s.form.chance for s in population.strata if s.form.chance]
    for name in (bound.columns[k].name for k in (*truth.limits, *bound.latent)):
        if any(name in chance.names for chance in chances):
            raise ModelError(
                f"The fraction uses {name!r}, which phase one does not always show. "
                "Use other variables, or write a missingness equation."
            )
    for name in (n for n in bound.position if isinstance(n, Indicator) and chances):
        raise ModelError(
            f"A fraction that varies cannot be planned beside the term {name.label}. "
            "Give the fraction as a number, or write a missingness equation."
        )
    values = bound.values.copy()
    values[[bound.position[name] for name in hidden], 0] = np.nan
    identification.check(replace(bound, values=values), model)
