"""A fit's account of itself in words: its rows, its equations and what was decided."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from missfit.analysis.ignorability import notes_on_gaps
from missfit.display.text import listed, number
from missfit.inference.estimate import QUADRATURE_GOAL, value_goal
from missfit.inference.expectation import limits_for
from missfit.inference.fitted import Fitted
from missfit.inference.weakness import note_on_weakness
from missfit.model.bound import BoundEquation, BoundModel
from missfit.model.formula import Formula
from missfit.numerics.arrays import Array

BLOCKS = {
    "B1": "response and predictors seen",
    "B2": "response seen, a predictor missing",
    "B3": "response missing, predictors seen",
    "B4": "response and a predictor missing",
    "B5": "nothing modelled is seen; they add nothing",
}
_FEW_CLUSTERS = 30
_MOST_SHOWN = 15  # correlations; `joint` has any number
_ORIGINS = {
    "covariate": "automatic",
    "auxiliary": "auxiliary",
    "cell": "the cells",
    "latent": "latent",
}


def block_counts(fitted: Fitted) -> dict[str, int]:
    model, analysis = fitted.model, fitted.model.equations[0]
    seen = model.columns[analysis.response].seen
    if analysis.parts:
        seen = np.isfinite(model.values[analysis.outcomes].sum(axis=0))
    needed = [k for k in analysis.parents if k not in model.latent]
    whole = ~np.isnan(model.values[needed]).any(axis=0)
    rest = fitted.adding & ~seen
    blocks = seen & whole, seen & ~whole, rest & whole, rest & ~whole, ~fitted.adding
    return dict(zip(BLOCKS, map(model.count, blocks), strict=True))


def describe_equation(equation: BoundEquation) -> str:
    source, formulas = equation.source, equation.formulas
    if source.parts:  # only those that differ from the whole's
        own = [
            f for f in formulas if f.precision or _right(f) != _right(source.formula)
        ]
        formulas = [source.formula] * (len(own) < len(formulas)) + own
    if {"sigma", "phi"} & set(source.per_cell):
        formulas = formulas[:-1]
    about = [equation.family.label]
    about += [_ORIGINS[source.origin]] if source.origin in _ORIGINS else []
    if source.formula.cells:
        about.append(f"by {', '.join(f.names[0] for f in source.formula.cells)}")
    return f"{'; '.join(map(str, formulas))}  [{'; '.join(about)}]"


def _right(formula: Formula) -> str:
    return str(formula).removeprefix(formula.left)


def other_parameters(model: BoundModel, values: Array) -> list[tuple[str, str]]:
    """The analysis's shapes and cut points, latent spreads, and the correlations."""
    parameters, analysis, facts = model.parameters, model.equations[0], []
    wanted = parameters.is_correlation & (
        parameters.is_correlation.sum() <= _MOST_SHOWN
    )
    for e in (analysis, *(model.equation_of[k] for k in model.latent)):
        wanted[e.span] = parameters.power[e.span] != 0
    for k in (k for k in parameters.shown if wanted[k]):
        facts.append((parameters.names[k], number(values[k])))
    if analysis.family.categorical and analysis.family.n_cuts:
        cells = [f" @{x}" for x in analysis.cells.labels] if analysis.cells else [""]
        for cell, own in zip(cells, analysis.cut_positions, strict=True):
            facts.append((f"Cut points{cell}", ", ".join(map(number, values[own]))))
    return facts


def reference_levels(model: BoundModel) -> list[str]:
    own = {
        f
        for c in model.equations[0].slots[0].coefficients
        for f, _ in c.feature.parts
        if f"{f.name}[" in c.name
    }
    return [
        f"{factor.expression.text} = {factor.labels[factor.reference]}"
        for factor in model.factors
        if factor in own and factor.codes is not None
    ]


def standard_errors(fitted: Fitted) -> str:
    design = fitted.design
    if not fitted.robust:
        small = f", small-sample correction, t on {fitted.df:.0f} df"
        return "observed information" + (small if np.isfinite(fitted.df) else "")
    kind = "robust"
    if fitted.refits is not None:
        kind = f"bootstrap of {len(fitted.refits.replicates.values):,} replicates"
    if design is None:
        return kind if fitted.refits else "robust (sandwich)"
    parts = {
        "estimated weights" if design.weighting else "weights": fitted.weighted,
        "clusters": design.cluster is not None,
        "strata": design.strata is not None,
    }
    used = ", ".join(name for name, present in parts.items() if present)
    return f"{kind}, for the design ({used}), t on {fitted.df:.0f} df"


def notes_on(
    fitted: Fitted, named_family: bool, departures: Sequence[str]
) -> list[str]:
    """`departures` says how a sensitivity analysis has changed the gaps."""
    model, solution = fitted.model, fitted.solution
    analysis, notes = model.equations[0], [*departures, *model.notes, *model.suspicions]
    if not named_family and analysis.family.categorical and not analysis.source.gap:
        notes.append(
            f"The family of {analysis.variable!r} follows its column: "
            f"{analysis.family.label}."
        )
    automatic = [e for e in model.equations if e.source.origin == "covariate"]
    if automatic:
        given = ", ".join(f"{e.variable!r} ({e.family.name})" for e in automatic)
        notes.append(f"Incomplete predictors were given equations: {given}.")
    if model.correlated:
        notes.append(
            f"The errors of {listed(e.variable for e in model.correlated)} are jointly "
            "normal, so those that are not continuous have the probit link."
        )
    notes += notes_on_gaps(fitted, bool(departures))
    if (idle := model.count(~fitted.adding)) and not departures:
        note = f"Rows that show no modelled variable add nothing: {idle}."
        if len(model.equations) == 1:
            note += " With only the response missing, this is the complete-case fit."
        notes.append(note)
    notes += fitted.curvature.notes
    notes += filter(None, [note_on_weakness(fitted)])
    notes += _notes_on_design(fitted)
    rough = solution.integration_error > QUADRATURE_GOAL
    rough |= solution.value_error > max(0.01, value_goal(model))
    if solution.sampled or rough:
        notes.append(
            f"Integrals are by {'Sobol points' if solution.sampled else 'quadrature'}; "
            "the last refinement moved the estimates by "
            f"{solution.integration_error:.2g} standard errors, and llf by "
            f"{solution.value_error:.2g}."
        )
    if limited := [repr(model.columns[k].name) for k in limits_for(model, analysis)]:
        notes.append(
            "In predictions, means and margins, missing values of "
            f"{', '.join(limited)} are held within the observed range: with a log "
            "link, the unseen tail would decide the average."
        )
    if solution.draws:
        notes.append(
            f"Monte Carlo EM used seed {solution.draws.seed} and at last "
            f"{solution.draws.size} draws a row. Its Monte Carlo error is at most "
            f"{abs(solution.trace[-1][2]) ** 0.5:.2g} standard errors."
        )
    return notes + ([fitted.failure] if fitted.failure else [])


def _notes_on_design(fitted: Fitted) -> list[str]:
    notes, weights = [], fitted.model.weights[fitted.adding]
    if fitted.weighted:
        notes.append(
            "Sampling weights were scaled to mean 1: the largest is "
            f"{weights.max():.3g}, and the effective size "
            f"{weights.sum() ** 2 / (weights @ weights):,.0f}. llf is a "
            "pseudo-likelihood, so aic and bic are not given."
        )
    if fitted.design is not None and not fitted.robust:
        notes.append(
            "With cov='observed', the standard errors ignore the survey design"
            + (
                ", and that the weights were estimated."
                if fitted.design.weighting
                else "."
            )
        )
    elif fitted.design is not None and fitted.df < _FEW_CLUSTERS:
        notes.append(
            f"The design has only {fitted.df:.0f} degrees of freedom, so robust "
            "standard errors may be too small."
        )
    return notes
