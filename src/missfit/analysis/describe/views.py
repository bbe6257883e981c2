"""Chooses what each plot of a description shows."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from missfit.analysis.describe.gaps import Gaps
from missfit.analysis.describe.variables import Variable
from missfit.display.gaps import Panel, distribution_plot, matrix_plot, pattern_plot
from missfit.errors import DataError, ModelError
from missfit.numerics.arrays import Index, Mask

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from missfit.analysis.describe.result import Description

_MOST_BANDS, _MOST_PATTERNS, _MOST_COLUMNS, _USUAL_PANELS = 300, 20, 40, 6


def matrix(gaps: Gaps, sort: bool) -> Figure:
    """A long table's rows are merged into bands, each with its share of gaps."""
    patterns = gaps.patterns
    rows = np.arange(len(patterns.counts)) if sort else patterns.of_row
    counts = patterns.counts if sort else gaps.counts
    edges = np.linspace(0, gaps.total, min(gaps.total, _MOST_BANDS) + 1).round()
    # Cut the rows at the bands' edges too, so that each piece is in one band.
    ends = np.cumsum(counts)
    starts = np.union1d(ends[:-1], edges[:-1])
    sizes = np.diff(starts, append=gaps.total)
    pieces, firsts = (
        rows[ends.searchsorted(starts, "right")],
        starts.searchsorted(edges),
    )
    shares = np.zeros((2, len(edges) - 1, len(gaps.names)))
    for share, masks in zip(
        shares, (patterns.hidden, patterns.inapplicable), strict=True
    ):
        for k in np.flatnonzero(masks.any(axis=1)):
            sums = np.add.reduceat(masks[k].take(pieces) * sizes, firsts[:-1])
            share[:, k] = sums / np.diff(edges)
    label = "Rows, by pattern" if sort else "Row"
    return matrix_plot(gaps.names, shares[0], shares[1], gaps.total, label)


def patterns(gaps: Gaps) -> Figure:
    found = gaps.patterns
    unseen = gaps.total - gaps.n_observed
    most = np.argsort(-unseen, kind="stable")[: np.count_nonzero(unseen) or None]
    places = np.sort(most[:_MOST_COLUMNS])
    counts = found.counts[:_MOST_PATTERNS]
    title = "Patterns of gaps"
    if len(counts) < len(found.counts):
        title = f"The {len(counts)} commonest of {len(found.counts):,} patterns"
    if len(places) < len(most):
        title += f", in the {len(places)} columns with most gaps"
    seen, hidden = (x[places, : len(counts)].T for x in (found.seen, found.hidden))
    names = [gaps.names[k] for k in places]
    return pattern_plot(names, hidden, ~seen & ~hidden, counts, gaps.total, title)


def distributions(result: Description, gaps: Gaps, column: Any, against: Any) -> Figure:
    partly_seen = gaps.n_missing * (gaps.n_observed > 0)
    places = [int(partly_seen.argmax())] if column is None else gaps.places(column)
    if len(places) != 1:
        raise ModelError("Name one column whose gaps to show; give others in against.")
    (place,) = places
    name = gaps.names[place]
    if not partly_seen[place]:
        raise DataError(
            f"{'No column has' if column is None else f'{name!r} does not have'} both "
            "observed and missing values, so there are no two groups of rows to "
            "compare. Choose a column that has, or another plot."
        )
    if against is None:
        table = result.predictors
        against = table["predictor"][table["column"].map(str) == name][:_USUAL_PANELS]
    groups = gaps.variables[place].seen, gaps.hidden[place]
    panels = [
        _panel(gaps.variables[k], groups, gaps.counts) for k in gaps.places(against)
    ]
    return distribution_plot(name, panels)


def _panel(variable: Variable, groups: tuple[Mask, Mask], counts: Index) -> Panel:
    if variable.values is None:
        raise DataError(
            f"{variable.name!r} is of the kind {variable.kind!r}, which has no "
            "distribution to draw. Leave it out, or give its kind in types=."
        )
    column, labels = variable.column, None
    values = column.values
    if variable.kind in ("binary", "nominal", "ordinal") or column.has_at_most(8):
        labels = [column.label(value) for value in column.distinct]
        values = column.distinct.searchsorted(values).astype(float)
    rows = [group & variable.seen & np.isfinite(values) for group in groups]
    samples = [(values[own], counts[own]) for own in rows]
    return Panel(variable.name, samples, labels)
