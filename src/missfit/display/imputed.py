"""Plots that check imputations: their chains, and their values beside those seen."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from missfit.display.plots import (
    BLUE,
    CURVES,
    VERMILION,
    labelled,
    panel_grid,
    shortened,
    titled,
)
from missfit.display.text import number
from missfit.numerics.arrays import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_BARS = 12
_BINS = 256
_NOTHING = "Nothing was imputed."


def trace_plot(
    names: Sequence[str], statistics: Sequence[str], traces: Array
) -> Figure:
    """A line for each chain, from `traces` (chains, iterations, names, statistics)."""
    from matplotlib import ticker

    across = len(statistics) * (1 if len(names) <= 6 else 2)
    figure, axes = panel_grid(len(names) * len(statistics), across, 4, 2, _NOTHING)
    steps = np.arange(1, traces.shape[1] + 1)
    marker = "o" if len(steps) == 1 else ""
    for ax, (j, k) in zip(axes, np.ndindex(*traces.shape[2:]), strict=True):
        ax.set_prop_cycle(color=CURVES)
        ax.plot(steps, traces[:, :, j, k].T, marker=marker, linewidth=0.8, alpha=0.7)
        ax.xaxis.set_major_locator(
            ticker.MaxNLocator("auto", steps=[1, 2, 5], integer=True, min_n_ticks=1)
        )
        titled(ax, names[j])
        labelled(ax, "Iteration", statistics[k])
    return figure


def imputed_plot(
    panels: Sequence[tuple[str, Array, Array, Sequence[str] | None]],
) -> Figure:
    """Each panel is a name, observed values, imputed ones (m, gaps) and any labels.

    With labels, the values are their positions.
    """
    from matplotlib.lines import Line2D

    figure, axes = panel_grid(len(panels), 2 if len(panels) == 4 else 3, 4, 3, _NOTHING)
    for ax, (name, observed, imputed, labels) in zip(axes, panels, strict=True):
        sets = [values[np.isfinite(values)] for values in (observed, *imputed)]
        distinct = np.unique(np.concatenate(sets))
        if labels is None and len(distinct) <= _MOST_BARS:
            sets = [distinct.searchsorted(values) for values in sets]
            labels = [f"{x:.0f}" if x % 1 == 0 else number(x) for x in distinct]
        if labels is None:
            _densities(ax, sets)
        else:
            _shares(ax, sets, labels)
        titled(ax, name)
    if panels:
        keys = [Line2D([], [], color=c, linewidth=3) for c in (BLUE, VERMILION)]
        words = ["Observed", "Each imputation"]
        figure.legend(keys, words, loc="outside upper right", ncols=2, frameon=False)
    return figure


def _densities(ax: Axes, sets: Sequence[Any]) -> None:
    """Binned kernel densities, with one bandwidth so that their shapes compare."""
    pooled = np.concatenate(sets)
    spread = np.subtract(*np.percentile(pooled, [75, 25])) / 1.34 or np.inf
    size = math.sqrt(max(len(sets[0]), 1) * max(1, *map(len, sets[1:] or sets)))
    edges = np.linspace(pooled.min(), pooled.max(), _BINS + 1)
    step = edges[1] - edges[0]
    width = max(0.9 * min(pooled.std(), spread) * size**-0.2, step)
    centres = edges[:-1] + step / 2
    kernel = np.exp(-0.5 * ((centres[:, None] - centres) / width) ** 2)
    kernel /= width * math.sqrt(2 * math.pi)
    for k, values in enumerate(sets):
        if len(values):
            density = kernel @ np.histogram(values, edges)[0] / len(values)
            if k:
                ax.plot(centres, density, color=VERMILION, linewidth=0.7, alpha=0.45)
            else:
                ax.plot(centres, density, color=BLUE, linewidth=2.2, zorder=3)
    ax.set_ylim(bottom=0)
    labelled(ax, "", "Density")


def _shares(ax: Axes, sets: Sequence[Any], labels: Sequence[str]) -> None:
    """Bars for the observed shares and a dot for each imputation's."""
    counts = np.array([np.bincount(x.astype(int), minlength=len(labels)) for x in sets])
    totals = counts.sum(axis=1, keepdims=True)
    shares = counts / np.where(totals > 0, totals, np.nan)
    shown, axis = np.arange(len(labels)), "Share"
    if len(labels) > _MOST_BARS:
        common = np.argsort(-np.nanmean(shares, axis=0), kind="stable")
        shown = np.sort(common[:_MOST_BARS])
        axis = f"Share ({_MOST_BARS} commonest of {len(labels)} levels)"
    place = np.arange(len(shown))
    ax.barh(place, shares[0, shown], 0.7, color=BLUE, alpha=0.75)
    offsets = np.linspace(-0.3, 0.3, len(sets) + 1)[1:-1, None]
    dots = shares[1:, shown].ravel(), (place + offsets).ravel()
    ax.plot(*dots, "o", color=VERMILION, markersize=3, clip_on=False)
    texts = [shortened(labels[k]) for k in shown.tolist()]
    ax.set_yticks(place, texts, parse_math=False)
    ax.invert_yaxis()
    labelled(ax, axis, "")
