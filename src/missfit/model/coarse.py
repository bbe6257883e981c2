"""Values that are known only to lie within bounds.

Scales, knots and starting values are learnt with a stand-in for each such value. The
likelihood never uses it.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from missfit.data.table import Column
from missfit.errors import DataError
from missfit.families import Family, Flexible
from missfit.families.counts import Count
from missfit.model.sample import Sample
from missfit.model.spec import Bound
from missfit.numerics.arrays import Array, Mask


def bound_names(variable: str) -> tuple[str, str]:
    return f"lower({variable})", f"upper({variable})"


def censoring(sample: Sample, name: str) -> Array | None:
    """The bounds (2, rows) that say something of a value, if any do.

    A range that holds every value seen is only the variable's own, as 0 to 100 is for
    a score, and a gap within it is wholly missing.
    """
    if bound_names(name)[0] not in sample.columns:
        return None
    bounds = np.array([sample.columns[n].values for n in bound_names(name)])
    exact = sample.columns[name].distinct
    if len(exact) > 1:
        bounds[:, ~((bounds[0] > exact[0]) | (bounds[1] < exact[-1]))] = np.nan
    return None if np.isnan(bounds).all() else bounds


def known(sample: Sample, name: str) -> Mask:
    """The rows that have a value, exact or censored."""
    bounds, seen = censoring(sample, name), sample.columns[name].seen
    return seen if bounds is None else seen | ~np.isnan(bounds).all(axis=0)


def check_bounds(
    sample: Sample, name: str, given: Mapping[str, tuple[Bound, Bound]]
) -> None:
    column = sample.columns[name]
    lower, upper = (sample.columns[n].values for n in bound_names(name))
    if (bad := (lower > upper) | (lower == np.inf) | (upper == -np.inf)).any():
        raise DataError(
            f"The bounds of {name!r} are the wrong way round in {sample.row_name(bad)}: "
            f"{lower[bad][0]:g} to {upper[bad][0]:g}. Correct them."
        )
    ends = given.get(name, (None, None))
    low, high = (end if isinstance(end, float) else np.nan for end in ends)
    outside = (column.values < low) | (column.values > high)
    inside = column.seen & ~(column.values <= low) & ~(column.values >= high)
    # Beside a limit of detection, every value seen is outside the gaps' range.
    per_row = any(isinstance(end, str) for end in ends)
    if outside.any() and inside.any() and (not per_row or outside.sum() < inside.sum()):
        rare = outside if outside.sum() <= inside.sum() else inside
        raise DataError(
            f"{name!r} is {column.values[rare][0]:g} in {sample.row_name(rare)}, which "
            f"is {'outside' if rare is outside else 'within'} its bounds {ends}, unlike "
            "most of its values. Correct it; or, if the bounds are meant only for the "
            "rows that lack a value, give them as columns."
        )


def with_stand_ins(sample: Sample, name: str, family: Family | None = None) -> Column:
    """The column, with a value that the family allows within each pair of bounds."""
    column, bounds = sample.columns[name], censoring(sample, name)
    if bounds is None:
        return column
    rows = ~np.isnan(bounds).all(axis=0)
    lower, upper = np.where(np.isnan(bounds), [[-np.inf], [np.inf]], bounds)[:, rows]
    ends = np.concatenate([column.observed, bounds[~np.isnan(bounds)]])
    step = (ends.std() or abs(ends[0]) or 1.0) / 2
    whole = isinstance(family, Count) or bool(
        family and family.known_column and family.categorical
    )
    listed = not whole and bool(
        family and (family.categorical or isinstance(family, Flexible))
    )
    if family is not None and not listed:
        least, most = (0, np.inf) if whole else family.mean_range
        # Far from an open end, the family's limit says less than the other bound.
        lower = np.where(
            np.isinf(lower),
            np.maximum(least, upper - 2 * step),
            np.maximum(lower, least),
        )
        upper = np.where(
            np.isinf(upper), np.minimum(most, lower + 2 * step), np.minimum(upper, most)
        )
        if whole and family.known_column:
            upper = np.fmin(upper, sample.columns[family.known_column].values[rows])
    if listed:
        values = np.append(column.distinct, np.nan)
        first, last = (
            values.searchsorted(lower),
            values.searchsorted(upper, "right") - 1,
        )
        empty, middle = first > last, values[(first + last) // 2]
    else:
        lower = np.where(np.isinf(lower), upper - 2 * step, lower)
        upper = np.where(np.isinf(upper), lower + 2 * step, upper)
        empty, middle = lower >= upper, (lower + upper) / 2
        if whole:
            upper = np.where(np.isnan(bounds[1, rows]), np.ceil(upper), upper)
            lower = np.where(np.isnan(bounds[0, rows]), np.floor(lower), lower)
            empty = np.ceil(lower) > np.floor(upper)
            middle = np.clip(np.rint(middle), np.ceil(lower), np.floor(upper))
    if family is not None and empty.any():
        bad = np.zeros(len(rows), dtype=bool)
        bad[np.flatnonzero(rows)[empty]] = True
        what = "that was seen in another row" if listed else "that is possible"
        raise DataError(
            f"In {sample.row_name(bad)}, the bounds of {name!r} hold no value {what}, "
            f"which the {family.name} family needs. Correct them, or choose a family "
            "such as normal or lognormal."
        )
    values = column.values.copy()
    values[rows] = middle
    return column.with_values(values)
