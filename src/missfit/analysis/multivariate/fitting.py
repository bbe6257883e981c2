"""Takes a problem to its maximum, and says what was met on the way."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from missfit.analysis.multivariate.problem import Problem
from missfit.analysis.multivariate.result import MultivariateFit
from missfit.analysis.multivariate.sparsity import views_of
from missfit.analysis.multivariate.starts import start_of
from missfit.analysis.multivariate.views import Views
from missfit.display.text import listed, number
from missfit.errors import ConvergenceWarning
from missfit.inference.multivariate.curvature import MAX_PARAMETERS
from missfit.inference.multivariate.fitted import JointFit
from missfit.inference.multivariate.search import highest
from missfit.likelihood.multivariate.normal import NormalModel
from missfit.likelihood.multivariate.student import StudentModel
from missfit.likelihood.multivariate.tails import LEAST_DF, MOST_DF
from missfit.numerics.arrays import Array

_MOST_ASYMMETRY = 1e-3


def fit_problem(asked: Problem) -> MultivariateFit:
    request, problem, notes = asked.request, asked, []
    if not request.ridge:
        if asked.numbers is not None:
            asked.numbers.check_identified(asked.rows)
        if asked.categories is not None:
            asked.categories.check_identified(asked.rows.used)
    with asked.naming():
        fitted = _maximised(asked, start_of(asked))
        model, at_floor = fitted.model, False
        if isinstance(model, StudentModel) and asked.df is None:
            at_floor = model.df_at(fitted.theta) == LEAST_DF
            if model.df_at(fitted.theta) == MOST_DF:
                problem = replace(asked, df=math.inf)
                fitted = _maximised(problem, fitted.theta[:-1], fitted)
                notes.append(
                    "The tails are no heavier than the normal's, so df is infinite, "
                    "and this is the normal fit."
                )
        views = views_of(problem, fitted, notes)
        failure = _failure(fitted, at_floor)
        notes += _notes(views, fitted)
        if fitted.sampling.cov == "bootstrap":
            notes += fitted.replicates.notes
            failure = failure or fitted.replicates.failure
    if failure:
        warnings.warn(failure, ConvergenceWarning, stacklevel=3)
    return MultivariateFit(fitted, views, asked, asked.rows.notes + notes, failure)


def _maximised(
    problem: Problem, start: Array | None, earlier: JointFit | None = None
) -> JointFit:
    model, request = problem.fitted_model, problem.request
    if start is None and request.method == "auto" and isinstance(model, NormalModel):
        start = model.closed_form()
    maximum = highest(model, request.method, request.control, start)
    if earlier is not None:
        trace = earlier.maximum.climb.trace + maximum.climb.trace
        maximum = replace(maximum, climb=replace(maximum.climb, trace=trace))
    return JointFit(model, maximum, problem.rows.sampling, request.ridge)


def _failure(fitted: JointFit, at_floor: bool) -> str | None:
    climb = fitted.maximum.climb
    if at_floor:
        return (
            f"The fit did not converge: df ran down to {LEAST_DF}, as it does when "
            "many values are equal. Fix it, as with df=4."
        )
    if not climb.converged:
        return (
            f"The fit did not converge in {climb.iterations:,} iterations, so these "
            "are not the maximum likelihood estimates. Raise max_iterations in "
            "control=, use method='auto', or give a ridge."
        )
    if fitted.maximum.at_saddle:
        return "The fit did not converge: it ended at a saddle point. Give a ridge."
    if fitted.sampling.cov == "sem" and fitted.curvature.asymmetry > _MOST_ASYMMETRY:
        return (
            "SEM's matrix is not symmetric, so its standard errors are not to be "
            "trusted. Use cov='observed'."
        )
    return None


def _notes(views: Views, fitted: JointFit) -> Iterator[str]:
    problem, maximum = views.problem, fitted.maximum
    numbers, ridge = problem.numbers, problem.request.ridge
    if ridge:
        parts = {"no correlation": numbers, "equal cells": problem.categories}
        aims = [aim for aim, part in parts.items() if part]
        yield f"A ridge of {ridge:g} rows pulls towards {' and '.join(aims)}."
    if numbers and numbers.covariates and numbers.covariates.incomplete:
        yield (
            f"The covariates {listed(numbers.covariates.incomplete)} have gaps, so "
            "they were modelled as normal too, and are part of the log-likelihood."
        )
    if problem.is_t and views.df(fitted.theta)[0] <= 2:
        yield "A t with df of 2 or less has no covariance. Use scale and corr."
    if maximum.escaped:
        yield "EM stopped at a saddle point, and was moved off it to a maximum."
    if maximum.others:
        lower = ", ".join(number(round(gap, 6)) for gap in maximum.others[:5])
        yield (
            f"The likelihood has other maxima, lower than this by {lower}. Standard "
            "errors describe this one alone."
        )
    if problem.categories is not None:
        labels = np.array(problem.categories.labels, object)
        if not np.all(views.alive):
            yield (
                f"The cells {listed(labels[~np.asarray(views.alive)], 6)} have an "
                "estimate of 0, on the boundary, and no standard error. Declare "
                "impossible cells in structural_zeros=; for the rest, sample() gives "
                "intervals."
            )
        if not np.all(views.informed):
            lacking = labels[~np.all(views.informed, axis=0)]
            yield (
                f"Some means in the cells {listed(lacking, 6)} have no observed value, "
                "and are NaN. Restrict them with means=, or merge levels."
            )
    if fitted.is_too_large and fitted.sampling.cov != "bootstrap":
        yield (
            f"The model is too large for standard errors by its information (the limit "
            f"is {MAX_PARAMETERS:,} parameters). Use cov='bootstrap'."
        )
