"""Counts gaps by their recorded reason, and finds those that hide no value."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from missfit.analysis.describe.variables import Cases, Variable
from missfit.data.reasons import (
    NOT_APPLICABLE,
    SUFFIX,
    as_reasons,
    looks_inapplicable,
    reason_key,
)
from missfit.data.table import Table
from missfit.display.text import listed
from missfit.errors import DataError
from missfit.model.sample import check_has_column
from missfit.numerics.arrays import Mask

UNRECORDED = "(not recorded)"


@dataclass(frozen=True)
class Reasons:
    counts: dict[str, dict[str, int]]  # by variable and reason, the commonest first
    inapplicable: dict[str, Mask]
    notes: list[str]


def reason_columns(table: Table, given: Mapping[str, str]) -> dict[str, str]:
    """The column of reasons for each variable that has one."""
    for name in (*given, *given.values()):
        check_has_column(table, name)
    names = set(table.names)
    return {n: n + SUFFIX for n in table.names if n + SUFFIX in names} | dict(given)


def count_reasons(
    table: Table,
    variables: Sequence[Variable],
    sources: Mapping[str, str],
    cases: Cases,
) -> Reasons:
    found = Reasons({}, {}, [])
    # A blank reason is usual, so the notes on reading these are not kept.
    table = Table(table.native)
    for variable in (v for v in variables if v.name in sources and not v.seen.all()):
        name, gaps = variable.name, ~variable.seen
        try:
            column = as_reasons(name, table.column(sources[name], categorical=True))
        except DataError as error:
            found.notes.append(f"The reasons of {name!r} were not read. {error}")
            continue
        labels = [
            NOT_APPLICABLE if _parts(str(label)) == {NOT_APPLICABLE} else str(label)
            for label in (*(column.levels or ()), UNRECORDED)
        ]
        recorded = column.values[cases.rows]
        codes = np.nan_to_num(recorded, nan=len(labels) - 1).astype(np.intp)
        totals = np.bincount(codes[gaps], cases.counts[gaps])
        counts = found.counts[name] = {}
        for k in np.argsort(-totals, kind="stable")[: np.count_nonzero(totals)]:
            counts[labels[k]] = counts.get(labels[k], 0) + int(totals[k])
        if NOT_APPLICABLE in counts:
            absent = np.array([label == NOT_APPLICABLE for label in labels])
            found.inapplicable[name] = gaps & absent[codes]
        if doubtful := [label for label in counts if _is_doubtful(label)]:
            found.notes.append(
                f"{name!r} has the reason {listed(doubtful)}, which may or may not "
                "mean that there is no value to know. It was counted as missing. Say "
                "which with not_applicable= or applicable= in mf.decode, or with "
                "--not-applicable or --applicable."
            )
    return found


def _parts(label: str) -> set[str]:
    return {reason_key(part) for part in label.split("|")}


def _is_doubtful(label: str) -> bool:
    parts = _parts(label)
    one_of_several = NOT_APPLICABLE in parts and len(parts) > 1
    return one_of_several or any(map(looks_inapplicable, parts))
