"""Population totals, matched to the respondents' levels."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from missfit.analysis.weighting.terms import cells_of
from missfit.data.table import level_label
from missfit.errors import DataError, LimitError, ModelError
from missfit.inference.calibration import Margins
from missfit.model.sample import Sample, read_column
from missfit.model.terms import MAX_PARAMETERS
from missfit.numerics.arrays import Mask


def read_totals(
    totals: Any, sample: Sample, responded: Mask, linear: bool
) -> tuple[Margins, list[str]]:
    """The margins, and a label for each of their levels."""
    if not (
        isinstance(totals, Mapping)
        and totals
        and all(isinstance(own, Mapping | pd.Series) for own in totals.values())
    ):
        raise ModelError(
            "totals= must map each column to the population counts of its levels, as "
            "in {'sex': {'f': 5100, 'm': 4900}}."
        )
    codes, labels = [], list[str]()
    counts: dict[str, list[float]] = {}
    for name, given in zip(map(str, totals), totals.values(), strict=True):
        column = read_column(sample.table, name, categorical=True).take(sample.rows)
        if (lacking := responded & ~column.seen).any():
            raise DataError(
                f"{name!r} has totals, and is missing for a respondent in "
                f"{sample.row_name(lacking)}. Give such rows a level, or count them as "
                "nonrespondents by adding the column to observed()."
            )
        values, own = np.unique(column.values[responded], return_inverse=True)
        levels = [column.label(value) for value in values]
        counts[name] = _counts(name, given, levels)
        codes.append(own + len(labels))
        labels += [f"{name}[{level}]" for level in levels]
    if len(labels) > MAX_PARAMETERS:
        raise LimitError(
            f"totals= has {len(labels):,} levels, and the limit is {MAX_PARAMETERS:,}. "
            "Merge levels."
        )
    sums = {name: sum(own) for name, own in counts.items()}
    size = max(sums.values())
    if min(sums.values()) < size * (1 - 1e-6):
        listed = ", ".join(f"{total:,.10g} for {n!r}" for n, total in sums.items())
        raise DataError(
            f"The totals add to {listed}, so no weights can meet them all. Scale them "
            "to one population size."
        )
    cell = np.zeros(len(responded), dtype=np.intp)
    cell[responded] = cells_of([1.0 * own for own in codes], int(responded.sum()))
    first = np.unique(cell[responded], return_index=True)[1]
    scaled = np.concatenate([np.multiply(counts[n], size / sums[n]) for n in counts])
    return Margins(
        list(counts), cell, np.array(codes)[:, first], scaled, linear
    ), labels


def _counts(name: str, given: Any, levels: list[str]) -> list[float]:
    counts = {}
    for key, count in given.items():
        is_number = isinstance(key, Real | np.bool_) and str(key) not in levels
        label = level_label(float(key)) if is_number else str(key)
        if not (isinstance(count, Real) and 0 <= float(count) < np.inf):
            raise DataError(
                f"The total for {name} = {label} is {count!r}. Give a count from 0 up."
            )
        counts[label] = float(count)
    for level in (level for level in levels if not counts.get(level)):
        raise DataError(
            f"Some respondents have {name} = {level}, which has no total above 0. Add "
            "it to totals=, or merge it with another level."
        )
    for label in sorted({key for key in counts if counts[key]} - set(levels)):
        raise DataError(
            f"No respondent has {name} = {label}, so no weights can meet its total. "
            "Merge it with a similar level, in the data and in totals=."
        )
    return [counts[level] for level in levels]
