"""The prior of data augmentation: read, put on the standard scale, and stated."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from missfit.analysis.multivariate.numbers import Numbers
from missfit.analysis.multivariate.problem import Problem
from missfit.analysis.multivariate.request import read_amount
from missfit.display.text import listed
from missfit.errors import ModelError, NotIdentifiedError
from missfit.likelihood.multivariate import Prior
from missfit.likelihood.multivariate.tails import PRIOR_RATE, PRIOR_SHAPE
from missfit.numerics.arrays import Array, Mask

_OF_NUMBERS = ("mean", "mean_rows", "cov", "cov_rows")


def read_prior(problem: Problem, given: Any, ridge: float) -> tuple[Prior, str]:
    """With a sentence that states it."""
    keys = (*("cell",) * bool(problem.categories), *_OF_NUMBERS * bool(problem.numbers))
    given = {} if given is None else given
    if not isinstance(given, Mapping) or not set(given) <= set(keys):
        raise ModelError(
            f"prior must map some of {', '.join(keys)} to values, not {given!r}."
        )
    prior, said = Prior(), []
    if problem.categories is not None:
        count = problem.table.count
        # Jeffreys's half, unless that would add more than four cases in all.
        cells = (
            _by_cell(given.get("cell", min(0.5, 4 / count)), problem) + ridge / count
        )
        if not cells.all():
            raise ModelError("The prior's cell must be above 0, or it is improper.")
        prior, ends = Prior(cells), dict.fromkeys([cells.min(), cells.max()])
        said.append(
            f"Dirichlet, with {' to '.join(f'{x:.3g}' for x in ends)} cases in each "
            "cell"
        )
    if problem.numbers is not None:
        prior = _with_means(prior, problem, problem.numbers, given, said)
        prior = _with_covariance(prior, problem.numbers, given, ridge, said)
        size, width = problem.numbers.offsets.shape
        if (short := size + width - problem.rows.count - prior.rows) > 0:
            raise NotIdentifiedError(
                f"{problem.rows.count} rows are too few for a posterior of {size} "
                f"variables. Give ridge={np.ceil(ridge + short):.0f} or more."
            )
    if problem.df is None:
        said.append(f"gamma, of shape {PRIOR_SHAPE:g} and rate {PRIOR_RATE:g}, for df")
    return prior, f"The prior: {'; '.join(said)}."


def _by_cell(given: Any, problem: Problem) -> Array:
    """From one number, or one for each label in `probabilities`."""
    categories = problem.categories
    assert categories is not None
    labels = categories.index(problem.rows)[categories.allowed]
    if not hasattr(given, "items"):
        return np.full(len(labels), read_amount("The prior's cell", given))
    own = dict(given.items())
    return np.array(
        [read_amount(f"The prior's cell {x!r}", own.get(x)) for x in labels]
    )


def _rows_behind(part: str, given: Mapping[str, Any]) -> float:
    rows = read_amount(f"The prior's {part}_rows", given.get(f"{part}_rows", 0))
    if part in given and not rows:
        raise ModelError(
            f"Give the prior's {part}_rows too: how many rows its {part} is worth."
        )
    return rows


def _with_means(
    prior: Prior,
    problem: Problem,
    numbers: Numbers,
    given: Mapping[str, Any],
    said: list[str],
) -> Prior:
    rows = _rows_behind("mean", given)
    if rows and numbers.covariates:
        raise ModelError(
            "With covariates the coefficients' prior is flat. Drop mean_rows."
        )
    design = problem.cell_design
    weights = np.full(design.shape[1], rows)
    if not rows and problem.means is not None:
        weights = 1.0 * _weak_cells(problem, numbers, design)
    if not weights.any():
        said.append("flat for the means")
        return prior

    coefficients: Array | float = 0.0
    if "mean" in given:
        means = _by_variable(given["mean"], numbers, 1)[:, None]
        constant = 1 if problem.means is None else problem.means.constant
        coefficients = (means * constant - numbers.offsets) / numbers.scales[:, None]
    centre = "the given means" if "mean" in given else "the observed means"
    if rows:
        said.append(
            f"{rows:g} rows at {centre}" + " in each cell" * bool(problem.means)
        )
    else:
        assert problem.categories is not None
        cells = listed(np.array(problem.categories.labels, object)[weights > 0], 5)
        said.append(
            f"flat for the means, with one row at {centre} in the sparse cells {cells}"
        )
    gram = (design * weights) @ design.T
    rank = int(np.linalg.matrix_rank(gram, hermitian=True))
    return replace(prior, coefficients=coefficients, gram=gram, rows=rank)


def _weak_cells(problem: Problem, numbers: Numbers, design: Array) -> Mask:
    """Those with a mean that the fully classified rows do not determine."""
    assert problem.categories is not None
    taken = np.flatnonzero(problem.rows.used)
    candidates, kind = problem.categories.candidates(problem.rows, taken)
    sure, cells = (
        candidates.counts[kind] == 1,
        candidates.cells[candidates.starts[kind]],
    )
    weak = np.zeros(design.shape[1], bool)
    for values in numbers.values:
        known = design[:, np.unique(cells[sure & ~np.isnan(values[taken])])]
        left = design - known @ np.linalg.lstsq(known, design)[0]
        weak |= np.abs(left).max(axis=0) > 1e-6
    return weak


def _with_covariance(
    prior: Prior,
    numbers: Numbers,
    given: Mapping[str, Any],
    ridge: float,
    said: list[str],
) -> Prior:
    rows = _rows_behind("cov", given)
    unit = matrix = np.eye(len(numbers.names))
    if "cov" in given:
        matrix = (
            _by_variable(given["cov"], numbers, 2)
            / numbers.scales
            / numbers.scales[:, None]
        )
        if not (np.allclose(matrix, matrix.T) and np.linalg.eigvalsh(matrix)[0] > 0):
            raise ModelError("The prior's cov must be symmetric and positive definite.")
    total = rows + ridge
    if not total:
        said.append("Jeffreys's for the covariance")
    else:
        stated = rows * ("cov" in given)
        parts = [f"{stated:g} rows with the given covariance"] * bool(stated)
        parts += [
            f"{total - stated:g} uncorrelated rows with the observed variances"
        ] * (total > stated)
        said.append(f"inverse Wishart for the covariance, worth {' and '.join(parts)}")
    return replace(prior, squares=rows * matrix + ridge * unit, rows=prior.rows + total)


def _by_variable(given: Any, numbers: Numbers, axes: int) -> Array:
    """A vector or matrix, labelled or in the variables' order."""
    names = numbers.names
    try:
        if isinstance(given, pd.DataFrame):
            given = given.rename(index=str, columns=str).loc[names, names]
        elif hasattr(given, "items"):
            given = pd.Series(given).rename(str)[names]
        values = np.array(given, dtype=float)
        if axes == 1:
            values = np.broadcast_to(values, len(names))
    except KeyError, TypeError, ValueError:
        values = np.empty(0)
    if values.shape != (len(names),) * axes or not np.isfinite(values).all():
        what = (
            "mean must have a number" if axes == 1 else "cov must have a row and column"
        )
        raise ModelError(f"The prior's {what} for each of {listed(names)}.")
    return values
