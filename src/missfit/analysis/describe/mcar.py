"""Chooses and codes the columns of Little's test."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

import numpy as np

from missfit.analysis.describe.gaps import Gaps
from missfit.analysis.describe.kurtosis import excess_variance, robust_pvalue
from missfit.analysis.describe.predictors import LEVEL
from missfit.analysis.describe.variables import Variable
from missfit.display.summary import Summary
from missfit.display.text import listed, p_statement
from missfit.errors import DataError, LimitError, NotIdentifiedError
from missfit.inference.hypotheses import Test
from missfit.inference.mcar import little_test
from missfit.numerics.arrays import Array, Mask
from missfit.numerics.rank import dependent_sets
from missfit.numerics.rules import run_starts

MAX_VARIABLES = 300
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
    """With the `columns` and number of rows used, and why others were `left_out`.

    `pvalue` assumes normal variables; `pvalue_robust` allows for their kurtosis.
    """

    pvalue_robust: float = field(kw_only=True)
    columns: list[Any] = field(kw_only=True)
    left_out: dict[Any, str] = field(kw_only=True)
    nobs: int = field(kw_only=True)
    notes: list[str] = field(kw_only=True)

    def __repr__(self) -> str:
        notes = Summary("", {}, sections=[("Notes", self.notes)])
        p = p_statement(self.pvalue_robust)
        robust = f"Allowing for heavy tails and rare levels: {p}"
        return f"{super().__repr__()}\n{robust}\n\n{notes!r}"


def mcar_test(gaps: Gaps, columns: Any) -> McarTest:
    places, left_out = _chosen(gaps, columns)
    rows, notes = _rows(gaps, places)
    counts = gaps.counts[rows].astype(float)
    # Of a dependent set the last is dropped, so the least observed come last.
    ordered = sorted(places, key=lambda k: gaps.n_missing[k])
    features = [own for k in ordered for own in _features(gaps, k, rows)]
    used = _still_used(places, features, left_out, "one value only, in the rows used")
    _check_gaps(gaps, used, rows, left_out)
    _check_size(len(features), len(counts))
    matrix = np.empty((len(features), len(counts)))
    for feature, own in zip(features, matrix, strict=True):
        feature.fill(own, gaps.variables[feature.place].column.values[rows])
    kept = _independent(matrix, [feature.name for feature in features], notes)
    if len(kept) < len(features):
        matrix, features = matrix[kept], [features[k] for k in kept]
        used = _still_used(used, features, left_out, "determined by other columns")
        _check_gaps(gaps, used, rows, left_out)
    test = little_test(matrix, [feature.name for feature in features], counts)
    starts = run_starts(np.array([own.place for own in features]))
    excess = excess_variance(matrix, starts, counts)
    robust = robust_pvalue(test.statistic, test.df, excess)
    nobs = int(counts.sum())
    notes[:0] = [
        f"Used {nobs:,} rows of {listed((gaps.names[k] for k in used), 20)}.",
        *_left_out_notes(gaps, left_out),
    ]
    notes += _cautions(gaps, used)
    if test.pvalue < LEVEL <= robust:
        notes.append(
            "Rely on the second p-value, pvalue_robust. The first assumes normal "
            "variables, and with tails like these it rejects random gaps too often."
        )
    return McarTest(
        **asdict(test),
        pvalue_robust=robust,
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


class _Feature(NamedTuple):
    """A variable's numbers, or the indicator of one of its levels."""

    place: int
    name: str
    level: float | None

    def fill(self, out: Array, values: Array) -> None:
        if self.level is None:  # from 0 to 1, so that no units can overflow a square
            np.subtract(values, np.nanmin(values), out=out)
            out /= np.nanmax(out)
        else:
            np.add(values == self.level, 0 * values, out=out)


def _features(gaps: Gaps, place: int, rows: Mask) -> list[_Feature]:
    """A category has one for each level but the first, and a constant has none."""
    column = gaps.variables[place].column.take(rows)
    if not _is_categorical(gaps.variables[place]):
        return [] if column.has_at_most(1) else [_Feature(place, column.name, None)]
    return [
        _Feature(place, f"{column.name}[{column.label(level)}]", level)
        for level in column.distinct[1:]
    ]


def _still_used(
    places: list[int], features: list[_Feature], left_out: dict[int, str], why: str
) -> list[int]:
    used = {feature.place for feature in features}
    left_out |= dict.fromkeys(set(places) - used, why)
    return sorted(used)


def _check_size(variables: int, rows: int) -> None:
    counted = (
        f"{variables:,} variables, counting each level but the first of a category. "
        "Name fewer columns, in mcar_test([...]) or --columns."
    )
    if variables >= rows:
        raise NotIdentifiedError(
            f"Little's test needs more rows than variables, and has {rows} rows for "
            + counted
        )
    if variables > MAX_VARIABLES:
        raise LimitError(
            f"Little's test has a limit of {MAX_VARIABLES}, and was given {counted}"
        )


def _independent(values: Array, names: Sequence[str], notes: list[str]) -> list[int]:
    kept = np.ones(len(values), bool)
    for members in dependent_sets(values):
        # A set of one is constant only where some other variable is seen.
        if len(members) > 1 and kept[members].all():
            kept[members[-1]] = False
            *others, last = (names[k] for k in members.tolist())
            notes.append(f"{last!r} is a linear function of {listed(others)}.")
    return np.flatnonzero(kept).tolist()


def _cautions(gaps: Gaps, used: Sequence[int]) -> list[str]:
    variables = [gaps.variables[k] for k in used]
    found = {
        "Coded as indicators of their levels: {}.": filter(_is_categorical, variables),
        "Values that look like codes for a gap were used as values, in {}.": (
            v for v in variables if v.codes
        ),
        "Rows were taken as independent, though the identifier {} repeats. If a unit "
        "has several rows, both p-values can be too small; reshape to one row each.": (
            v for v in gaps.variables if v.kind == "id" and v.fault
        ),
    }
    named = {text: [v.name for v in own] for text, own in found.items()}
    return [text.format(listed(names)) for text, names in named.items() if names]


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
