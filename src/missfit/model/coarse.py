"""Values that are known only to lie within bounds.

Scales, knots and starting values are learnt with a stand-in for each such value, and
for a latent variable. The likelihood never uses it.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np
from scipy.special import ndtri

from missfit.data.table import Column
from missfit.errors import DataError
from missfit.families import Family, Flexible
from missfit.families.counts import Count
from missfit.model.sample import Sample
from missfit.model.spec import Bound
from missfit.numerics.arrays import Array, Mask
from missfit.numerics.streams import stream


def bound_names(variable: str) -> tuple[str, str]:
    return f"lower({variable})", f"upper({variable})"


def censoring(sample: Sample, name: str) -> Array | None:
    """The variable's bounds (2, rows), if any row has one."""
    if bound_names(name)[0] not in sample.columns:
        return None
    bounds = np.array([sample.columns[n].values for n in bound_names(name)])
    return None if np.isnan(bounds).all() else bounds


def without_ranges(
    sample: Sample, name: str, ends: tuple[Bound, Bound], notes: list[str]
) -> Sample:
    """Drop the bounds that are only the variable's range, as 0 to 100 is for a score.

    Those are numbers, not columns, and hold every value seen. To count the range's
    probability in the gaps alone would bias the fit.
    """
    column = sample.columns[name]
    low, high = (end if isinstance(end, float) else np.nan for end in ends)
    if (column.values < low).any() or (column.values > high).any():
        return sample
    bounds = [sample.columns[n] for n in bound_names(name)]
    ranged = bounds[0].seen | bounds[1].seen
    for end, bound in zip(ends, bounds, strict=True):
        ranged &= ~(bound.seen & isinstance(end, str))
    if ranged.any():
        notes.append(
            f"Gaps in {name!r} whose bounds hold every value seen: "
            f"{sample.count(ranged)}. They are fitted, and shifted, as if they had "
            "none."
        )
    return sample.having(
        b.with_values(np.where(ranged, np.nan, b.values)) for b in bounds
    )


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
            f"The bounds of {name!r} are the wrong way round in "
            f"{sample.row_name(bad)}: {lower[bad][0]:g} to {upper[bad][0]:g}. Correct "
            "them."
        )
    ends = given.get(name, (None, None))
    low, high = (end if isinstance(end, float) else np.nan for end in ends)
    outside = (column.values < low) | (column.values > high)
    inside = column.seen & ~(column.values <= low) & ~(column.values >= high)
    check_one_side(name, column.values, ends, outside, inside, sample.row_name)


def check_one_side(
    name: str,
    values: Array,
    ends: tuple[Bound, Bound],
    outside: Mask,
    inside: Mask,
    row_name: Callable[[Mask], str],
) -> None:
    """Refuse bounds that hold some of the values seen and not others."""
    # Beside a limit of detection, every value seen is outside the gaps' range.
    per_row = any(isinstance(end, str) for end in ends)
    if outside.any() and inside.any() and (not per_row or outside.sum() < inside.sum()):
        rare = outside if outside.sum() <= inside.sum() else inside
        raise DataError(
            f"{name!r} is {values[rare][0]:g} in {row_name(rare)}, which is "
            f"{'outside' if rare is outside else 'within'} its bounds {tuple(ends)}, "
            "unlike most of its values. Correct it; or, if the bounds are meant only "
            "for the rows that lack a value, give them as columns."
        )


def with_stand_ins(sample: Sample, name: str, family: Family | None = None) -> Column:
    """The column, with a value that the family allows within each pair of bounds."""
    column, bounds = sample.columns[name], censoring(sample, name)
    if name in sample.latent:  # any that no other variable explains will do
        noise = stream(0, list(sample.latent).index(name)).random(len(column.values))
        noise = ndtri((noise.argsort() + 0.5) / len(noise))
        return column.with_values(noise * sample.latent[name] / (noise.std() or 1))
    if bounds is None:
        return column
    rows: Mask = np.asarray(~np.isnan(bounds).all(axis=0))
    trials = family.known_column if family and family.categorical else None
    if trials:
        bounds[1] = np.fmin(bounds[1], sample.columns[trials].values)
    lower, upper = np.where(np.isnan(bounds), [[-np.inf], [np.inf]], bounds)[:, rows]
    ends = np.concatenate([column.observed, bounds[~np.isnan(bounds)]])
    reach = ends.std() or abs(ends[0]) or 1.0
    values, what = column.values.copy(), "that is possible"
    if family is None:
        values[rows] = _middle(lower, upper, reach)
    elif trials or isinstance(family, Count):
        lower, upper = np.ceil(lower), np.floor(upper)
        middle = _middle(lower - 0.5, upper + 0.5, max(reach, 1), (-0.5, np.inf))
        values[rows] = np.rint(middle)
    elif family.categorical or isinstance(family, Flexible):
        seen, what = np.append(column.distinct, np.nan), "that another row shows"
        first, last = seen.searchsorted(lower), seen.searchsorted(upper, "right") - 1
        values[rows] = np.where(first > last, np.nan, seen[(first + last) // 2])
    else:
        values[rows] = _middle(lower, upper, reach, family.mean_range)
    if family is not None and (empty := rows & np.isnan(values)).any():
        raise DataError(
            f"In {sample.row_name(empty)}, the bounds of {name!r} hold no value "
            f"{what}, which the {family.name} family needs. Correct them, or choose a "
            "family such as normal or lognormal."
        )
    return column.with_values(values)


def _middle(
    lower: Array,
    upper: Array,
    reach: float,
    domain: tuple[float, float] = (-np.inf, np.inf),
) -> Array:
    """Of each interval's part in the domain, an open one going only `reach` far."""
    low, high = np.maximum(lower, domain[0]), np.minimum(upper, domain[1])
    low = np.where(np.isinf(lower), np.maximum(low, high - reach), low)
    high = np.where(np.isinf(upper), np.minimum(high, low + reach), high)
    return np.where(low < high, (low + high) / 2, np.nan)
