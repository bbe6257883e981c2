"""Plots of where a table's gaps lie, and of what goes with them."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from missfit.display.plots import (
    BLUE,
    VERMILION,
    labelled,
    panel_grid,
    shortened,
    titled,
)
from missfit.display.text import percent, printable
from missfit.numerics.arrays import Array, Index, Mask

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Light, dark and between, so that they differ in grey as well.
_STATES = {"Observed": "#e8e8e8", "Missing": "#8c3000", "Not applicable": "#56b4e9"}
_FAINTEST = 0.15
_MOST_NAMES, _MOST_BARS = 60, 12
_GROUPS: list[dict[str, Any]] = [
    {"facecolor": BLUE, "alpha": 0.45},
    {"facecolor": "none", "edgecolor": VERMILION, "hatch": "///", "linewidth": 1.3},
]


@dataclass(frozen=True)
class Panel:
    """Values and counts where another column is seen, and where it is missing."""

    name: str
    samples: Sequence[tuple[Array, Index]]
    labels: Sequence[str] | None  # if given, the values are their positions


def matrix_plot(
    names: Sequence[str], hidden: Array, inapplicable: Array, rows: int, label: str
) -> Figure:
    """From the share of gaps of each sort in bands of rows, (bands, names)."""
    from matplotlib import ticker

    figure, (ax,) = panel_grid(1, 1, min(max(2 + 0.22 * len(names), 6), 14), 6)
    _cells(ax, names, hidden, inapplicable, rows)
    ticks = ticker.MaxNLocator(steps=[1, 2, 5, 10], integer=True, min_n_ticks=1)
    ax.yaxis.set_major_locator(ticks)
    ax.yaxis.set_major_formatter("{x:,.0f}")
    if len(hidden) < rows:
        label += " (deeper where more of a band's rows are gaps)"
    ax.set_ylabel(label)
    return figure


def pattern_plot(
    names: Sequence[str],
    hidden: Mask,
    inapplicable: Mask,
    counts: Index,
    rows: int,
    title: str,
) -> Figure:
    """Each pattern, a row of `hidden`, beside a bar for its count."""
    from matplotlib import pyplot

    widths = [max(0.26 * len(names), 1.5), 3.5]
    figure, (grid, bars) = pyplot.subplots(
        ncols=2,
        figsize=(sum(widths) + 0.6, 2.4 + 0.26 * len(counts)),
        width_ratios=widths,
        sharey=True,
        layout="constrained",
    )
    place = np.arange(1, len(counts) + 1)
    drawn = bars.barh(place, counts, 0.7, color=BLUE)
    texts = [f"{n:,} ({percent(n / rows)})" for n in counts.tolist()]
    bars.bar_label(drawn, texts, padding=3, size=9)
    bars.set_xlim(0, 1.7 * counts.max())
    bars.set_title("Rows", loc="left", size=10)
    bars.axis("off")
    _cells(grid, names, hidden.astype(float), inapplicable.astype(float), len(counts))
    grid.hlines(place[1:] - 0.5, -0.5, len(names) - 0.5, color="white")
    grid.set_yticks([])
    figure.suptitle(title, size=11)
    return figure


def distribution_plot(name: str, panels: Sequence[Panel]) -> Figure:
    """Each panel's shares where the column `name` is observed and missing."""
    from matplotlib.patches import Patch

    nothing = "No other column varies across these rows."
    across = 2 if len(panels) == 4 else 3
    figure, axes = panel_grid(len(panels), across, 4, 3, nothing)
    for ax, panel in zip(axes, panels, strict=True):
        if panel.labels is None:
            _histograms(ax, panel)
        else:
            _bars(ax, panel, panel.labels)
        titled(ax, panel.name)
        # Shares look alike whether they come from five rows or five thousand.
        seen, lacking = (counts.sum() for _, counts in panel.samples)
        sizes = f"Rows: {seen:,} observed, {lacking:,} missing"
        ax.set_xlabel(f"{ax.get_xlabel()}\n{sizes}".strip(), size=9)
    if panels:
        words = [f"{shortened(name)} {state}" for state in ("observed", "missing")]
        keys = [Patch(**style) for style in _GROUPS]
        columns = min(len(panels), 2)
        legend = figure.legend(
            keys, words, loc="outside upper right", ncols=columns, frameon=False
        )
        for text in legend.get_texts():
            text.set_parse_math(False)
    return figure


def _cells(
    ax: Axes, names: Sequence[str], hidden: Array, inapplicable: Array, rows: int
) -> None:
    from matplotlib.colors import to_rgb
    from matplotlib.patches import Patch

    # One gap in a band of thousands must still show.
    depths = np.array([hidden, inapplicable])
    depths = np.where(depths > 0, _FAINTEST + (1 - _FAINTEST) * depths, 0)
    depths /= np.maximum(depths.sum(axis=0), 1)
    plain, *colours = np.array([to_rgb(colour) for colour in _STATES.values()])
    image = plain + np.tensordot(depths, np.array(colours) - plain, (0, 0))
    extent = -0.5, len(names) - 0.5, rows + 0.5, 0.5
    ax.imshow(
        image.clip(0, 1),
        aspect="auto",
        extent=extent,
        interpolation="auto" if max(hidden.shape) > 600 else "nearest",
    )
    step = math.ceil(len(names) / _MOST_NAMES)
    texts = _distinct(names[::step])
    places = range(0, len(names), step)
    ax.set_xticks(places, texts, parse_math=False, rotation=90, size=9)
    ax.xaxis.tick_top()
    if step == 1:
        ax.vlines(np.arange(1, len(names)) - 0.5, 0.5, rows + 0.5, color="white")
    else:
        ax.set_xlabel(f"{len(names):,} columns, of which one in {step} is named")
    ax.spines[:].set_visible(False)
    states = list(_STATES.items())[: 3 if inapplicable.any() else 2]
    keys = [Patch(color=colour, label=state) for state, colour in states]
    ax.figure.legend(handles=keys, loc="outside lower center", ncols=3, frameon=False)


def _distinct(names: Sequence[str]) -> list[str]:
    """Shortened; in the middle if they begin alike, as a survey's questions do."""
    texts = [shortened(name) for name in names]
    repeats = Counter(texts)
    return [
        f"{text[:9]}…{printable(name)[-14:]}" if repeats[text] > 1 else text
        for text, name in zip(texts, names, strict=True)
    ]


def _histograms(ax: Axes, panel: Panel) -> None:
    values, counts = (np.concatenate(x) for x in zip(*panel.samples, strict=True))
    if not len(values):
        return
    # A few far values would squeeze the rest into one bin, so they join the end bins.
    low, high = np.quantile(
        values, [0.005, 0.995], weights=counts, method="inverted_cdf"
    )
    beyond = 0 < 2 * (high - low) < np.ptp(values)
    if not beyond:
        low, high = values.min(), values.max()
    smaller = min(own.sum() for _, own in panel.samples)
    edges = np.histogram_bin_edges([low, high], int(np.clip(math.sqrt(smaller), 8, 40)))
    if (values % 1 == 0).all() and high - low < 1e6:  # as many numbers in each bin
        step = math.ceil(edges[1] - edges[0])
        edges = low - 0.5 + step * np.arange((high - low) // step + 2)
    for (own, weights), style in zip(panel.samples, _GROUPS, strict=True):
        totals = np.histogram(own.clip(low, high), edges, weights=weights)[0]
        ax.stairs(totals / max(float(weights.sum()), 1), edges, fill=True, **style)
    labelled(ax, "The end bins hold all beyond them" * bool(beyond), "Share of rows")


def _bars(ax: Axes, panel: Panel, labels: Sequence[str]) -> None:
    shares = np.array(
        [
            np.bincount(own.astype(np.intp), counts, len(labels))
            / max(float(counts.sum()), 1)
            for own, counts in panel.samples
        ]
    )
    shown = np.sort(np.argsort(-shares.sum(axis=0), kind="stable")[:_MOST_BARS])
    place, axis = np.arange(len(shown)), "Share of rows"
    if len(shown) < len(labels):
        axis += f" ({len(shown)} commonest of {len(labels)} levels)"
    for offset, own, style in zip((-0.2, 0.2), shares, _GROUPS, strict=True):
        ax.barh(place + offset, own[shown], 0.36, **style)
    names = _distinct([labels[k] for k in shown.tolist()])
    ax.set_yticks(place, names, parse_math=False)
    ax.invert_yaxis()
    labelled(ax, axis, "")
