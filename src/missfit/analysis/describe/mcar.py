"""Chooses and codes the columns of Little's test."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from missfit.analysis.describe.gaps import Gaps
from missfit.analysis.describe.variables import Variable
from missfit.data.table import Column
from missfit.display.summary import Summary
from missfit.display.text import listed
from missfit.errors import DataError, NotIdentifiedError
from missfit.inference.hypotheses import Test
from missfit.inference.mcar import little_test
from missfit.numerics.arrays import Array, Mask
from missfit.numerics.rank import dependent_sets

_MOST_LEVELS = 20  # unless the column is named
_UNUSABLE = {
    "id": "an identifier",
    "text": "text",
    "date": "dates",
    "mixed": "numbers mixed with text",
    "other": "neither numbers nor categories",
    "empty": "no observed value",
    "constant": "one value only",
}
_MEANING = (
    "A small p-value says that the means differ between patterns, so the gaps are not "
    "completely at random. A large one does not show that they are, and no test can "
    "show that they do not depend on the missing values."
)


@dataclass(frozen=True, repr=False)
class McarTest(Test):
    """With the `columns` and number of rows used, and why others were `left_out`."""

    columns: list[Any] = field(kw_only=True)
    left_out: dict[Any, str] = field(kw_only=True)
    nobs: int = field(kw_only=True)
    notes: list[str] = field(kw_only=True)

    def __repr__(self) -> str:
        notes = Summary("", {}, sections=[("Notes", self.notes)])
        return f"{super().__repr__()}\n\n{notes!r}"


def mcar_test(gaps: Gaps, columns: Any) -> McarTest:
    places, left_out = _chosen(gaps, columns)
    rows, notes = _rows(gaps, places)
    counts = gaps.counts[rows]
    features: dict[str, tuple[int, Array]] = {}
    # Of a dependent set the last is dropped, so the least observed come last.
    for k in sorted(places, key=lambda k: gaps.n_missing[k]):
        own = _features(gaps.variables[k], rows)
        features |= {name: (k, values) for name, values in own.items()}
        if not own:
            left_out[k] = "one value only, in the rows used"
    _check_gaps(gaps, [k for k in places if k not in left_out], rows, left_out)
    if len(features) >= len(counts):
        raise NotIdentifiedError(
            f"Little's test needs more rows than variables, and has {len(counts)} rows "
            f"for {len(features)} variables, counting each level but the first of a "
            "category. Name fewer columns."
        )
    names, owners = list(features), [k for k, _ in features.values()]
    values = np.array([own for _, own in features.values()])
    kept = _independent(values, names, notes)
    used = sorted(set(np.array(owners)[kept].tolist()))
    left_out |= dict.fromkeys(set(owners) - set(used), "determined by other columns")
    _check_gaps(gaps, used, rows, left_out)
    test = little_test(
        values[kept],
        [name for name, keep in zip(names, kept, strict=True) if keep],
        counts.astype(float) if counts.max() > 1 else None,
    )
    nobs = int(counts.sum())
    notes[:0] = [
        f"Used {nobs:,} rows of {listed((gaps.names[k] for k in used), 20)}.",
        *_left_out_notes(gaps, left_out),
    ]
    if coded := [gaps.names[k] for k in used if _is_categorical(gaps.variables[k])]:
        notes.append(
            f"Coded as indicators of their levels: {listed(coded)}. The test assumes "
            "normal variables, so it is approximate, above all with rare levels."
        )
    return McarTest(
        **asdict(test),
        columns=gaps.labels[used].tolist(),
        left_out={gaps.labels[k]: left_out[k] for k in sorted(left_out)},
        nobs=nobs,
        notes=[*notes, _MEANING],
    )


def _chosen(gaps: Gaps, columns: Any) -> tuple[list[int], dict[int, str]]:
    """The positions of the columns to use, and why each other was not."""
    if columns is not None:
        places = gaps.places(columns)
        for variable in (gaps.variables[k] for k in places):
            if why := _why_unusable(variable, named=True):
                raise DataError(
                    f"Little's test cannot use {variable.name!r}: {why}. Leave it out, "
                    "or convert it to finite numbers or categories that vary."
                )
        return places, {}
    whys = (_why_unusable(variable, named=False) for variable in gaps.variables)
    left_out = {k: why for k, why in enumerate(whys) if why}
    places = [k for k in range(len(gaps.variables)) if k not in left_out]
    # A column that applies to some rows only would cost the test all the others.
    everywhere = [k for k in places if not gaps.n_not_applicable[k]]
    if not gaps.n_missing[everywhere].any():
        everywhere += [k for k in places if gaps.n_missing[k]]
    partial = set(places) - set(everywhere)
    return everywhere, left_out | dict.fromkeys(partial, "not applicable in some rows")


def _why_unusable(variable: Variable, named: bool) -> str | None:
    if variable.values is None or not (named or variable.is_measured):
        return _UNUSABLE[variable.kind]
    if np.isinf(variable.values).any():
        return "an infinite value"
    if named or not _is_categorical(variable):
        return None
    few = variable.column.has_at_most(_MOST_LEVELS)
    return None if few else f"more than {_MOST_LEVELS} levels"


def _rows(gaps: Gaps, places: Sequence[int]) -> tuple[Mask, list[str]]:
    """Those in which every column applies, and some is seen."""
    applies, filled = np.ones_like(gaps.hidden[0]), np.zeros_like(gaps.hidden[0])
    for k in places:
        applies &= ~gaps.inapplicable(k)
        filled |= gaps.variables[k].seen
    notes = []
    if not applies.all():
        partial = listed(gaps.names[k] for k in places if gaps.n_not_applicable[k])
        notes.append(
            f"Rows set aside because {partial} is not applicable, which is no random "
            f"gap: {gaps.counts[~applies].sum():,}."
        )
    if empty := gaps.counts[applies & ~filled].sum():
        notes.append(f"Rows set aside as empty in these columns: {empty:,}.")
    return applies & filled, notes


def _is_categorical(variable: Variable) -> bool:
    return variable.levels is not None or variable.kind in ("nominal", "binary")


def _features(variable: Variable, rows: Mask) -> dict[str, Array]:
    """The numbers, or an indicator for each level but the first; none if constant."""
    column: Column = variable.column.take(rows)
    if column.has_at_most(1):
        return {}
    if not _is_categorical(variable):
        return {column.name: column.values}
    return {
        f"{column.name}[{column.label(level)}]": np.where(
            column.seen, column.values == level, np.nan
        )
        for level in column.distinct[1:]
    }


def _independent(values: Array, names: Sequence[str], notes: list[str]) -> Mask:
    kept = np.ones(len(values), bool)
    for members in dependent_sets(values):
        # A set of one is constant only where some other variable is seen.
        if len(members) > 1 and kept[members].all():
            kept[members[-1]] = False
            *others, last = (names[k] for k in members.tolist())
            notes.append(f"{last!r} is a linear function of {listed(others)}.")
    return kept


def _check_gaps(
    gaps: Gaps, places: Sequence[int], rows: Mask, left_out: dict[int, str]
) -> None:
    if not any(gaps.hidden[k][rows].any() for k in places):
        incomplete = {k: why for k, why in left_out.items() if gaps.n_missing[k]}
        said = "".join(f" {note}" for note in _left_out_notes(gaps, incomplete))
        raise DataError(
            "Little's test compares rows with different gaps, and its columns have no "
            f"missing value in a row that has others.{said} Give it a column of "
            "numbers or categories with gaps, and another beside it."
        )


def _left_out_notes(gaps: Gaps, left_out: dict[int, str]) -> list[str]:
    by_cause: dict[str, list[str]] = {}
    for k in sorted(left_out):
        by_cause.setdefault(left_out[k], []).append(gaps.names[k])
    return [f"Left out {listed(names)}: {why}." for why, names in by_cause.items()]
