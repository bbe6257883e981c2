"""`sensitivity`: refit a model under departures from missing at random."""

from __future__ import annotations

import itertools
import math
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from missfit.analysis.job import Job
from missfit.analysis.sensitivity.correlations import HeldCorrelations, is_correlated
from missfit.analysis.sensitivity.departures import match, read_departures, read_groups
from missfit.analysis.sensitivity.result import Sensitivity, order_label
from missfit.analysis.sensitivity.shifts import Shifts, is_selected
from missfit.analysis.sensitivity.slopes import Slopes
from missfit.data.reasons import reason_label
from missfit.errors import ConvergenceWarning, LimitError, ModelError
from missfit.model.derived import parts_of
from missfit.model.expression import Expression
from missfit.model.spec import Model
from missfit.numerics.parallel import numerical_work

MAX_FITS = 5_000
_SCENARIOS = {"shift": Shifts, "slope": Slopes, "correlation": HeldCorrelations}
_DEFAULT_POINTS = {1: 21, 2: 11}


def sensitivity(
    model: Model | str | Sequence[str],
    data: Any,
    variable: str | Sequence[str],
    shift: Any = None,
    slope: Any = None,
    reason: Any = None,
    by: str | None = None,
    *,
    correlation: Any = None,
    level: Any = None,
    orders: bool | Sequence[Sequence[Any]] = False,
    **keywords: Any,
) -> Sensitivity:
    """Show how far the answer rests on a variable being missing at random.

    Parameters
    ----------
    model, data, keywords
        As in `mf.fit`.
    variable
        The incomplete variable, or a list of two to vary together.
    shift
        Values to add to its linear predictor where it is missing. Left out or "auto",
        a default grid. A mapping gives each variable, reason or arm its own.
    slope
        In place of `shift`: values for its coefficient in its missingness equation,
        which is logit missing(v) ~ v + complete predictors if the model has none.
    correlation
        In place of either, with `correlated=True`: values for the correlation of its
        error with that of its missingness equation. It is such a model's default.
    reason
        Only the gaps with this reason depart; a list of two varies both.
    by
        A column, each of whose levels departs by its own amount.
    level
        For a variable with unordered levels: the one whose log odds move.
    orders
        Orders of the variable's causes to fit in turn, or True for all of them.
    """
    job = Job.of(model, data, **keywords)
    job.check_all_cases("a sensitivity analysis")
    grids = {"shift": shift, "slope": slope, "correlation": correlation}
    given = [kind for kind, grid in grids.items() if grid is not None]
    if len(given) > 1:
        raise ModelError(f"Give {given[0]}= or {given[1]}=, not both.")
    variables = [job.modelled_name(name) for name in _listed("variable", variable)]
    for name in (n for n in variables if parts_of(n) or n in job.model.latent):
        raise ModelError(
            f"{name!r} is not a column. Name a variable, or one part, that has gaps."
        )
    reasons = [
        None if r is None else reason_label(r if isinstance(r, str) else float(r))
        for r in _listed("reason", reason)
    ]
    kind = given[0] if given else _default_kind(job, variables)
    grid = grids[kind]
    departures = []
    if not orders or grid is not None:
        departures = read_departures(
            kind, grid, variables, reasons, _arms(job, variables[0], by, grid)
        )
    models = (
        _in_each_order(job.model, variables[0], orders) if orders else {"": job.model}
    )
    points = _DEFAULT_POINTS.get(
        sum(d.grid is None or len(d.grid) > 1 for d in departures), 5
    )
    fits = len(models) * math.prod(
        points if d.grid is None else len(d.grid) for d in departures
    )
    if fits > MAX_FITS:
        raise LimitError(
            f"The grid has {fits:,} points, and the limit is {MAX_FITS:,}. Use fewer "
            "values."
        )

    with numerical_work():
        scenarios = {
            label: _SCENARIOS[kind](replace(job, model=own), departures, level)
            for label, own in models.items()
        }
        steps = np.arange(points) / (points // 2) - 1
        pairs = zip(departures, next(iter(scenarios.values())).scales, strict=True)
        axes = {
            d.name: scale.large * steps.round(12) if d.grid is None else d.grid
            for d, scale in pairs
        }
        result = Sensitivity(scenarios, axes, job.settings["control"].progress)
    if not result.converged:
        warnings.warn(result.notes[-1], ConvergenceWarning, stacklevel=2)
    return result


def _default_kind(job: Job, variables: Sequence[str]) -> str:
    if any(is_selected(job, name) for name in variables):
        return "slope"
    return "correlation" if all(is_correlated(job, v) for v in variables) else "shift"


def _arms(job: Job, variable: str, by: Any, grid: Any) -> dict[str, Expression]:
    """The levels of `by`; unless they are named, only those that have a gap."""
    if by is None:
        return {}
    columns = job.sample(also=[str(by)])[0].columns
    column = columns[str(by)]
    gappy = column.take(~columns[variable].seen)
    return read_groups(
        column if isinstance(grid, Mapping) or not gappy.seen.any() else gappy
    )


def _listed(option: str, given: Any) -> list[Any]:
    items = (
        list(given)
        if isinstance(given, Iterable) and not isinstance(given, str)
        else [given]
    )
    if not items or len(set(map(str, items))) < len(items):
        raise ModelError(f"{option}= must be one name, or a list of different ones.")
    return items


def _in_each_order(model: Model, variable: str, orders: Any) -> dict[str, Model]:
    gaps = model.gaps_of(variable)
    places = [k for k, formula in enumerate(model.formulas) if formula.gap in gaps]
    texts = {
        gap.cause or "": model.equations[k] for gap, k in zip(gaps, places, strict=True)
    }
    if len(gaps) < 2 or model.causes != "ordered":
        raise ModelError(
            f"orders= needs two or more ordered causes of {variable!r}. Write an "
            "equation for each."
        )
    if orders is True:
        if math.factorial(len(gaps)) > MAX_FITS:
            raise LimitError(
                f"{len(gaps)} causes have too many orders. List the ones to fit."
            )
        orders = itertools.permutations(texts)
    models = {}
    for order in orders:
        causes = [match("orders", cause, texts) for cause in _listed("orders", order)]
        if len(causes) != len(texts):
            raise ModelError(
                f"Each of orders= must list all the causes, as in [{list(texts)}]."
            )
        equations = list(model.equations)
        for place, cause in zip(places, causes, strict=True):
            equations[place] = texts[cause]
        models[order_label(causes)] = model.changed(equations)
    return models
