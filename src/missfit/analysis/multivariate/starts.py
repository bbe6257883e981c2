"""A starting point that the user gave, by the parameters' names."""

from __future__ import annotations

import math

import numpy as np

from missfit.analysis.multivariate.problem import Problem
from missfit.analysis.multivariate.views import Views
from missfit.errors import ModelError
from missfit.likelihood.multivariate.multinomial import normalised
from missfit.model.expression import suggestion
from missfit.numerics.arrays import Array


def start_of(problem: Problem) -> Array | None:
    """What is not named starts where it usually does."""
    given, numbers = problem.request.control.start, problem.numbers
    if given is None:
        return None
    if numbers is not None and numbers.covariates is not None:
        raise ModelError("A model with covariates takes no start. Leave it out.")
    report = Views(problem).parameters()
    values = dict(
        zip(report.names, report.view(problem.fitted_model.start()), strict=True)
    )
    for name, value in given.items():
        if name not in values:
            raise ModelError(
                f"start names {name!r}, which is no parameter."
                + suggestion(name, report.names)
            )
        low, high = report.ranges.get(
            name, (0 if name in report.positive else -math.inf, math.inf)
        )
        if not low < value < high:
            raise ModelError(
                f"The start of {name!r} must lie between {low} and {high}."
            )
    rest, parts = np.array(list((values | dict(given)).values())), []
    if problem.categories is not None:
        table = problem.table
        shares, rest = np.split(rest, [table.count])
        # The nearest table that the model allows.
        parts.append(normalised(table.maximise(table.start(None), shares, "em")[0]))
    if numbers is not None:
        size = len(numbers.names)
        design = problem.cell_design
        means, deviations, rest = np.split(
            rest, np.cumsum([size * design.shape[1], size])
        )
        coefficients = np.linalg.lstsq(design.T, means.reshape(size, -1).T)[0].T
        upper = np.zeros((size, size))
        upper[np.triu_indices(size, 1)] = rest[: size * (size - 1) // 2]
        correlation, spreads = (
            upper + upper.T + np.eye(size),
            deviations / numbers.scales,
        )
        if np.linalg.eigvalsh(correlation)[0] < 1e-8:
            raise ModelError(
                "No data could have the correlations in start. Shrink them."
            )
        own = numbers.regression.pack(
            (coefficients - numbers.offsets) / numbers.scales[:, None],
            correlation * spreads * spreads[:, None],
        )
        parts.insert(
            0, np.append(own, np.log(rest[-1:])) if problem.df is None else own
        )
    return np.concatenate(parts)
