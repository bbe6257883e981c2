"""A description in words: its notes and its summary."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from missfit.analysis.describe.gaps import Gaps
from missfit.analysis.describe.predictors import LEVEL
from missfit.data.table import level_label
from missfit.display.summary import Summary
from missfit.display.text import listed, percent
from missfit.errors import ModelError
from missfit.numerics.arrays import Mask

if TYPE_CHECKING:
    from missfit.analysis.describe.result import Description

_NOT_PREDICTORS = {
    "empty": "Columns with no observed value",
    "constant": "Columns with one value only",
    "id": "Taken as identifiers, and so not as predictors",
    "text": "Taken as text, and so not as predictors",
    "date": "Dates, which are not used as predictors",
}
_MOST_PATTERNS, _MOST_ITEMS, _MOST_NAMED = 8, 12, 3


def notes(result: Description, gaps: Gaps, count_name: str) -> list[str]:
    variables, patterns = gaps.variables, gaps.patterns
    found = list(gaps.notes)
    for kind, heading in _NOT_PREDICTORS.items():
        if names := [v.name for v in variables if v.kind == kind]:
            guessed = " types= can say otherwise." * (kind in ("id", "text"))
            found.append(f"{heading}: {listed(names)}.{guessed}")
    answered = patterns.seen[[v.kind != "id" for v in variables]]
    only_named = patterns.seen.any(axis=0) & ~answered.any(axis=0)
    if rows := patterns.cases(only_named & patterns.hidden.any(axis=0)):
        found.append(f"Rows with nothing but an identifier: {rows:,}.")
    if apart := result.never_together:
        pairs = [f"{str(a)!r} and {str(b)!r}" for a, b in apart[:_MOST_NAMED]]
        more = len(apart) - len(pairs)
        found.append(
            "Never seen in the same row, so the data cannot say how they are related: "
            f"{'; '.join(pairs)}{f'; and {more:,} more' if more else ''}."
        )
    if count_name != "count":
        found.append(f"In patterns, the count of rows is named {count_name!r}.")
    found += [v.fault for v in variables if v.fault]
    found += [
        f"{v.name!r} holds {listed(map(level_label, v.codes))}, which was counted as a "
        "value but looks like a code for a missing one. If it is, declare it with "
        "mf.decode, codes= when reading, or --codes."
        for v in variables
        if v.codes
    ]
    return found


def summary(result: Description, gaps: Gaps, most: int | None) -> Summary:
    if most is not None and (not isinstance(most, int) or most < 1):
        raise ModelError(f"most must be a whole number from 1, or None, not {most!r}.")

    def cut(items: Sequence[str], table: str) -> list[str]:
        if most is None or len(items) <= _MOST_ITEMS + 1:
            return list(items)
        more = f"{len(items) - _MOST_ITEMS:,} more are in {table}."
        return [*items[:_MOST_ITEMS], more]

    shown = np.sort(np.argsort(-gaps.n_missing, kind="stable")[:most])
    facts = _facts(result, gaps)
    if len(shown) < len(gaps.names):
        facts.append(("Shown", f"the {len(shown)} columns with most gaps"))
    reasons = [
        f"{name!r}: "
        + "; ".join(cut([f"{r} {n:,}" for r, n in own.items()], "reasons"))
        for name, own in gaps.reasons.items()
    ]
    sections = [
        ("Reasons", cut(reasons, "reasons")),
        ("Patterns", _patterns(gaps)),
        (
            "What goes with the gaps (strength, from 0 to 1)",
            cut(_predictors(result.predictors), "predictors"),
        ),
        ("Notes", cut(result.notes, "notes")),
    ]
    return Summary("Missing data", _table(result.columns.iloc[shown]), facts, sections)


def _facts(result: Description, gaps: Gaps) -> list[tuple[str, str]]:
    complete = f"{result.n_complete:,} complete"
    complete += f" ({percent(result.n_complete / result.nobs)})"
    missing, inapplicable = gaps.n_missing.sum(), gaps.n_not_applicable.sum()
    cells = int(missing + gaps.n_observed.sum())
    values = f"{missing:,} of {cells:,} ({percent(missing / max(cells, 1))})"
    facts = [
        (
            "Rows",
            f"{result.nobs:,}: {complete}"
            + f", {result.n_empty:,} empty" * bool(result.n_empty),
        ),
        ("Columns", f"{len(gaps.names):,}: {(gaps.n_missing > 0).sum():,} with gaps"),
        ("Missing", values + f"; {inapplicable:,} not applicable" * bool(inapplicable)),
    ]
    if missing:
        incomplete = set(gaps.labels[gaps.n_missing > 0])
        order = listed(name for name in result.monotone_order if name in incomplete)
        near = f"no; {percent(result.monotone_share)} of rows fit the order {order}"
        facts.append(
            ("Monotone", f"yes, in the order {order}" if result.monotone else near)
        )
    return facts


def _table(columns: pd.DataFrame) -> dict[str, list[str]]:
    table = {
        "": list(map(str, columns.index)),
        "Kind": list(columns["kind"]),
        "Observed": [f"{n:,}" for n in columns["n_observed"]],
        "Missing": [f"{n:,}" for n in columns["n_missing"]],
        "%": [percent(x).removesuffix("%") for x in columns["share_missing"]],
    }
    if columns["n_not_applicable"].any():
        table["Not applicable"] = [f"{n:,}" for n in columns["n_not_applicable"]]
    for name in ("influx", "outflux"):
        table[name.title()] = [f"{x:.2f}" for x in columns[name]]
    return table


def _patterns(gaps: Gaps) -> list[str]:
    patterns, names = gaps.patterns, np.array(gaps.names, dtype=object)

    def share(count: int) -> str:
        return f"{count:,} ({percent(count / gaps.total)})"

    def words(seen: Mask, hidden: Mask) -> str:
        parts = {"lack": hidden, "not applicable:": ~seen & ~hidden}
        said = [f"{w} {listed(names[own], 6)}" for w, own in parts.items() if own.any()]
        return "; ".join(said if hidden.any() else ["complete", *said])

    lines = [
        f"{share(count)} {words(patterns.seen[:, k], patterns.hidden[:, k])}"
        for k, count in enumerate(patterns.counts[:_MOST_PATTERNS].tolist())
    ]
    if len(rest := patterns.counts[_MOST_PATTERNS:]):
        others = f"{len(rest):,} other patterns" if len(rest) > 1 else "another pattern"
        lines.append(f"{share(int(rest.sum()))} in {others}")
    return [] if patterns.seen.all() else lines


def _predictors(table: pd.DataFrame) -> list[str]:
    """Only what would stand out by chance in fewer than one table in twenty."""
    if table.empty:
        return []
    tests = f"allowing for {len(table):,} comparisons" if len(table) > 1 else "alone"
    sure = table[table["p_adjusted"] < LEVEL]
    if sure.empty:
        return [
            f"Nothing at the {LEVEL:.0%} level, {tests}. That does not show that the "
            "gaps are at random."
        ]
    sure = sure.sort_values("strength", ascending=False, kind="stable")
    lines = []
    for name, own in sure.groupby(sure["column"].map(str), sort=False):
        rows = own[["predictor", "missing_when", "strength"]].to_numpy()[:_MOST_NAMED]
        said = ", ".join(f"{str(x)!r} is {side} ({r:.2f})" for x, side, r in rows)
        more = f", and {len(own) - len(rows)} more" if len(own) > len(rows) else ""
        lines.append(f"{name!r} is missing more where {said}{more}.")
    return lines
