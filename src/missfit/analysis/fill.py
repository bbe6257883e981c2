"""`fill` and `filled_mean`: single imputation, and a valid variance for its mean."""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import brentq

from missfit.analysis.fill_request import (
    ALL_ROWS,
    RANDOM,
    Request,
    read_number,
    read_request,
)
from missfit.data.completed import Completer, whole_limits
from missfit.data.table import Column, Table, level_label, with_caveat
from missfit.errors import (
    CodeWarning,
    DataError,
    ImputationWarning,
    ModelError,
    NotIdentifiedError,
)
from missfit.imputation.single.shifts import with_odds_shifted
from missfit.imputation.single.task import Filling, listed
from missfit.imputation.single.variance import uncertainty
from missfit.inference.estimates import Estimates, critical_value
from missfit.numerics.arrays import Array
from missfit.numerics.parallel import numerical_work


@dataclass(frozen=True)
class Filled:
    """A filled table, with the record of how it was filled.

    `donors` has a line for each value taken from a donor: its `column`, its `row` and
    its `donor` as positions from 0, the `level` of coarsening, and the donor's `uses`
    in that column. `covariance` is Buck's corrected one, before any shift or scale.
    """

    data: Any
    notes: list[str]
    donors: pd.DataFrame
    covariance: pd.DataFrame | None
    seed: int | None


def fill(
    data: Any,
    method: str,
    *,
    columns: Any = None,
    by: Any = None,
    predictors: Any = None,
    types: Mapping[Any, Any] | None = None,
    residuals: str = "normal",
    resample: bool = False,
    shift: Any = None,
    scale: Any = None,
    seed: int | None = None,
    details: bool = False,
) -> Any:
    """One filled table, of the kind that went in.

    Ordinary standard errors from it are invalid for inference. Use `filled_mean`, fill
    again in each resample of `mf.bootstrap`, or use `mf.impute`.

    Parameters
    ----------
    method
        "mean", "cell_mean", "regression", "buck", "stochastic", "hot_deck", "nearest"
        or "pmm".
    columns
        The columns to fill; by default, all that can be.
    by
        For "cell_mean" and "hot_deck", the columns that form the cells. A cell with no
        donor drops them from the last. A list of lists spells out each step.
    predictors
        For the regressions, "nearest" and "pmm". By default the complete columns and
        those being filled.
    types
        Kinds of column, as in `mf.impute`.
    residuals
        For "stochastic": "normal", or "sampled" from those observed.
    resample
        For "hot_deck": draw the donors' chances first, by the Bayesian bootstrap.
        Tables filled from different seeds are then proper imputations, for `mf.pool`.
    shift, scale
        Each filled value v becomes scale × v + shift. Each maps columns to numbers, or
        is one number if one column is filled. A shift may be an expression in other
        columns, and is in log odds for a binary column.
    details
        Return a record with `data`, `notes`, `donors`, `covariance` and `seed`. A
        pandas table also has the notes in `attrs["notes"]`.
    """
    table = Table(data)
    with numerical_work():
        request = read_request(
            table, method, columns, by, predictors, types, residuals, seed
        )
        if resample:
            request = _with_resampled_donors(request, method)
        shifts = _by_column(request, "shift", shift)
        scales = _by_column(request, "scale", scale)
        filling, task, cells = request.carry_out(), request.task, {}
        for name in task.targets:
            values = filling.values[name]
            if name in shifts or name in scales:
                moves = shifts.get(name, 0), scales.get(name, 1)
                values = _adjusted(request, name, values, *moves)
            _check_and_describe(request, name, values)
            cells[name] = np.flatnonzero(task.hidden[name]), values
    result = Completer(table, task.columns).table(cells)
    _warn_of_columns(request, columns is None)
    if cells:
        caveat = (
            f"Gaps in {listed(cells)} were filled once, by mf.fill's {method!r}, so "
            "ordinary standard errors, intervals and p-values from this table are "
            "invalid for inference. Give the unfilled data to mf.fit, mf.impute, "
            "mf.filled_mean or mf.bootstrap."
        )
        if resample:
            caveat = (
                f"Gaps in {listed(cells)} were filled by a hot deck of resampled "
                "donors. One such table's standard errors are invalid for inference: "
                "fill with several seeds, and give their analyses to mf.pool."
            )
        result = with_caveat(result, caveat)
        task.notes.insert(0, caveat)
        if not (table.is_labelled or details):  # which have nowhere to show notes
            warnings.warn(caveat, ImputationWarning, stacklevel=2)
    notes = list(dict.fromkeys(task.notes))
    if table.is_labelled:
        result.attrs["notes"] = [*result.attrs.get("notes", ()), *notes]
    if not details:
        return result
    donors = _donor_record(request, filling)
    return Filled(result, notes, donors, filling.covariance, request.seed)


def _by_column(request: Request, option: str, given: Any) -> dict[str, Any]:
    task = request.task
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        if len(task.targets) > 1:
            raise ModelError(
                f"{listed(task.targets)} are being filled, so {option}= must say which "
                f"it is for, as in {option}={{{task.targets[0]!r}: {given!r}}}."
            )
        return dict.fromkeys(task.targets, given)
    for name in map(str, given):
        complete = name in task.hidden and not task.hidden[name].any()
        if name not in task.targets and not complete:
            raise ModelError(
                f"{option}= names {name!r}, which is not being filled. Choose from "
                f"{listed(task.targets)}."
            )
    return {str(name): value for name, value in given.items()}


def _adjusted(
    request: Request, name: str, values: Array, shift: Any, scale: Any
) -> Array:
    """Applied once, at the end, so that it never passes through other columns."""
    task, moves = request.task, request.shift(name, shift)
    scale = read_number("scale", scale)
    if scale == 1 and not moves.any():
        return values
    if task.is_number(name):
        task.notes.append(f"Each filled {name!r}, v, became {scale:g} × v + ({shift}).")
        return np.asarray(scale * values + moves)
    column = task.columns[name]
    if scale != 1 or len(column.distinct) != 2 or request.method not in RANDOM:
        raise ModelError(
            f"{name!r} holds categories. Only two can be shifted, in log odds, with no "
            f"scale, and by a method that draws: {listed(RANDOM)}."
        )
    task.notes.append(
        f"Where {name!r} was filled, the log odds of "
        f"{column.label(column.distinct[1])!r} were shifted by {shift}."
    )
    return with_odds_shifted(task, name, values, moves)


def _check_and_describe(request: Request, name: str, values: Array) -> None:
    task = request.task
    if not np.isfinite(values).all():
        raise DataError(f"{name!r} overflowed as it was filled. Rescale the columns.")
    if not task.is_number(name):
        if request.method not in RANDOM:
            task.notes.append(
                f"{name!r} holds categories, so it was filled with the likeliest, "
                "which overstates the common ones."
            )
        return
    if whole_limits(request.table, name) and (values % 1).any():
        task.notes.append(
            f"{name!r} is stored as integers, so its filled values were rounded. "
            "Convert it to floats to keep their fractions."
        )
    low, high = task.columns[name].distinct[[0, -1]]
    if outside := np.count_nonzero((values < low) | (values > high)):
        task.notes.append(
            f"Filled values of {name!r} outside its observed range, {low:g} to "
            f"{high:g}: {outside}."
        )


def _warn_of_columns(request: Request, filling_all: bool) -> None:
    for suspicion in request.kinds.suspicions:
        warnings.warn(suspicion, CodeWarning, stacklevel=3)
    unfilled = [
        f"{name!r} {reason}"
        for name, reason in request.kinds.carried.items()
        if filling_all and not request.table.present(name).all()
    ]
    if unfilled:
        warnings.warn(
            f"Some gaps were left unfilled: {'; '.join(unfilled)}. Name the columns to "
            "fill in columns=, or say what these hold in types=.",
            ImputationWarning,
            stacklevel=3,
        )


def _donor_record(request: Request, filling: Filling) -> pd.DataFrame:
    parts = [
        pd.DataFrame(
            {
                "column": name,
                "row": np.flatnonzero(request.task.hidden[name]),
                "donor": donors,
                "level": filling.levels.get(name, 0),
                "uses": np.bincount(donors)[donors],
            }
        )
        for name in request.task.targets
        if (donors := filling.donors.get(name)) is not None
    ]
    blank = pd.DataFrame(columns=["column", "row", "donor", "level", "uses"])
    return pd.concat(parts or [blank], ignore_index=True)


class FilledMean(Estimates):
    """The mean of a filled column, at each shift that was asked for."""

    def __init__(
        self,
        names: list[str],
        shifts: list[Any],
        at: Callable[[Any], tuple[float, Array]],
        **keywords: Any,
    ) -> None:
        means, terms = map(np.array, zip(*map(at, shifts), strict=True))
        super().__init__(names, means, terms @ terms.T, **keywords)
        self._shifts = shifts

    def tipping_point(self, value: float = 0.0, alpha: float = 0.05) -> float | None:
        """The shift nearest 0, within the grid, at which the interval meets `value`."""
        if len(self._shifts) < 2:
            raise ModelError("A tipping point needs a grid, as in shift=[-2, 0, 2].")
        value, grid = read_number("value", value), np.array(self._shifts)
        ends, quantile = [0, len(grid) - 1], critical_value(alpha, self._df[0])

        def beyond(shift: float, side: int) -> float:
            # The estimate is linear in the shift, so the grid's ends determine it.
            share = (shift - grid[0]) / np.ptp(grid)
            weights = np.array([1 - share, share])
            variance = weights @ self._covariance[np.ix_(ends, ends)] @ weights
            mean = weights @ self._values[ends]
            return float(mean + side * quantile * np.sqrt(variance) - value)

        roots = [
            float(brentq(beyond, low, high, (side,), xtol=1e-12 * np.ptp(grid)))
            for side in (-1, 1)
            for low, high in itertools.pairwise(grid)
            if beyond(low, side) * beyond(high, side) <= 0
        ]
        return min(roots, key=abs, default=None)


def _with_resampled_donors(request: Request, method: str) -> Request:
    if method != "hot_deck":
        raise ModelError(
            f"The method {method!r} takes no resample=. Use 'hot_deck', or mf.impute."
        )
    task = request.task
    chances = task.rng.standard_exponential(len(request.table.index))
    return replace(request, task=replace(task, chances=chances))


def filled_mean(
    data: Any,
    variable: Any,
    method: str,
    *,
    by: Any = None,
    predictors: Any = None,
    types: Mapping[Any, Any] | None = None,
    residuals: str = "normal",
    shift: Any = 0.0,
    scale: float = 1.0,
    seed: int | None = None,
) -> FilledMean:
    """The mean of `fill(data, method, columns=variable)`, with a valid variance.

    The keywords are those of `fill`. Predictors must be complete, and `shift` may be a
    grid of numbers. Nothing is rounded: for a binary variable, the methods that do not
    draw fill in a chance.
    """
    name, scale = str(variable), read_number("scale", scale)
    gridded = np.ndim(shift) == 1 and len(shift) > 0
    shifts = sorted({read_number("shift", x) for x in shift}) if gridded else [shift]
    with numerical_work():
        request = read_request(
            Table(data), method, [name], by, predictors, types, residuals, seed
        )
        request, label = _for_a_mean(request, name, shifts != [0] or scale != 1)
        filling, task = request.carry_out(), request.task
        column, filled = task.columns[name], filling.values[name]
        size = len(column.observed) + len(filled)
        spread = uncertainty(task, filling, request.method)
        if spread.df < 1:
            raise NotIdentifiedError(
                f"The {len(column.observed)} observed values of {name!r} are fitted "
                "exactly, which leaves no variance to estimate. Use fewer predictors."
            )

        def at(given: Any) -> tuple[float, Array]:
            moves = request.shift(name, given)
            total = column.observed.sum() + (scale * filled + moves).sum()
            return total / size, spread.terms(scale, moves)

        _warn_of_columns(request, False)
        notes = [f"Filled by {method!r}: {len(filled)} of {size} values.", *task.notes]
        if len(filled) and not task.predictors and set(request.steps) <= {ALL_ROWS}:
            notes.append("This assumes that the gaps are completely at random.")
        if scale != 1 or (shifts != [0] and not gridded):
            moved = "shift" if gridded else f"({shift})"
            notes.append(f"Each filled value, v, became {scale:g} × v + {moved}.")
        return FilledMean(
            [f"shift={level_label(x)}" for x in shifts] if gridded else [label],
            shifts,
            at,
            df=spread.df,
            notes=list(dict.fromkeys(notes)),
            title=f"Mean of {label}, after single imputation",
        )


def _for_a_mean(request: Request, name: str, adjusted: bool) -> tuple[Request, str]:
    """With the variable as numbers, and the label of their mean."""
    task, label = request.task, name
    column, kind = task.columns[name], task.kind[name]
    for other in (other for other in task.predictors if task.hidden[other].any()):
        raise ModelError(
            f"The predictor {other!r} has gaps, which this variance does not allow "
            "for. Leave it out, or call mf.fill inside mf.bootstrap."
        )
    if not task.is_number(name):
        if len(column.distinct) != 2:
            raise DataError(
                f"{name!r} holds categories, which have no mean. Make a column of 0 "
                "and 1 for the level of interest."
            )
        if adjusted:
            raise ModelError(
                f"{name!r} is binary, and this variance does not allow for shifting "
                "its log odds. Use mf.sensitivity, or call mf.fill inside mf.bootstrap."
            )
        if column.levels is not None:
            label = f"{name}[{column.label(column.distinct[1])}]"
            column = Column(name, task.response(name, column.values)[0])
        kind = kind if request.method in RANDOM else "numeric"
    task = replace(
        task, columns={**task.columns, name: column}, kind={**task.kind, name: kind}
    )
    if not task.targets:  # with no gaps, every method is the plain mean
        task = replace(task, targets=[name], cells=[np.zeros(task.rows, np.intp)])
        request = replace(request, method="mean", steps=[ALL_ROWS])
    return replace(request, task=task), label
