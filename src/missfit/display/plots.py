"""Plots from plain arrays and labels. Matplotlib is imported on first use."""

from __future__ import annotations

import itertools
import math
import textwrap
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from missfit.display.text import number, printable
from missfit.numerics.arrays import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# From the Okabe-Ito palette, which colour-blind readers can tell apart.
BLUE = "#0072b2"
VERMILION = "#d55e00"
CURVES = (BLUE, "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#000000")


def forest_plot(
    labels: Sequence[str],
    estimate: Array,
    low: Array,
    high: Array,
    *,
    axis_label: str,
    title: str = "",
    warning: str | None = None,
    ratios: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """A point and an interval per label, first on top; ratios go on a log axis."""
    from matplotlib import ticker

    ax = ax or _new_axes(8, 1.4 + 0.35 * len(labels))
    place = np.arange(len(labels))
    # The log axis cannot place what has overflowed or underflowed.
    shown = np.array([estimate, low, high])
    if ratios:
        shown[(shown < 1e-100) | (shown > 1e100)] = np.nan
        ax.set_xscale("log")
    ax.axvline(1 if ratios else 0, color="0.5", linestyle="--", linewidth=0.8)
    ax.hlines(place, shown[1], shown[2], color=BLUE)
    ax.plot(shown[0], place, "o", color=BLUE)
    if ratios:
        decades = np.ptp(np.log10(ax.get_xlim()))
        if decades < 3:
            steps = ticker.LogLocator(subs=(1, 2, 5))
            ax.xaxis.set_major_locator(steps if decades > 1 else ticker.AutoLocator())
        ax.xaxis.set_major_formatter("{x:g}")
        ax.xaxis.set_minor_locator(ticker.NullLocator())
    ax.set_yticks(place, [printable(label) for label in labels], parse_math=False)
    ax.set_ylim(len(labels) - 0.5, -0.5)
    ax.set_xlabel(printable(axis_label), parse_math=False)
    heading = textwrap.fill(printable(f"Warning: {warning}" if warning else title), 60)
    ax.set_title(heading, parse_math=False, color=VERMILION if warning else "black")
    ax.spines[["top", "right"]].set_visible(False)
    # Coefficients in different units can look like dots, so print them as well.
    for k, (value, start, end) in enumerate(zip(estimate, low, high, strict=True)):
        span = "fixed" if start == end else f"{number(start)} to {number(end)}"
        text = f"{number(value)} ({span})"
        ax.text(1.02, k, text, transform=ax.get_yaxis_transform(), va="center", size=9)
    return ax


def profile_plot(
    values: Array, deviances: Array, level: float, label: str, ax: Axes | None = None
) -> Axes:
    """A profile's deviance, with a line at the level that sets the interval."""
    ax = ax or _new_axes(6, 4)
    ax.plot(values, deviances, color=BLUE)
    ax.axhline(level, color=VERMILION, linestyle="--", linewidth=0.8)
    return labelled(ax, label, "Twice the fall in log-likelihood")


def index_plot(
    values: Array,
    label: Callable[[int], str],
    x_label: str,
    y_label: str,
    ax: Axes | None = None,
) -> Axes:
    """Each value against its position, with the five largest in size labelled."""
    from matplotlib import ticker

    ax = ax or _new_axes(7, 4)
    ax.axhline(0, color="0.5", linewidth=0.8)
    ax.plot(values, ".", color=BLUE, markersize=4, rasterized=len(values) > 5_000)
    largest = np.argsort(-np.abs(values), kind="stable")[:5]
    ax.vlines(largest, 0, values[largest], color=VERMILION, linewidth=0.8)
    for k in largest.tolist():
        ax.annotate(
            printable(label(k)),
            (k, values[k]),
            (3, 2),
            textcoords="offset points",
            size=9,
            parse_math=False,
        )
    ax.xaxis.set_major_locator(ticker.MaxNLocator(integer=True, min_n_ticks=1))
    return labelled(ax, x_label, y_label)


def curve_plot(
    grid: Array,
    curves: Mapping[str, Array],
    marks: Sequence[float | None],
    null: float,
    x_label: str,
    y_label: str,
    ax: Axes | None = None,
) -> Axes:
    """Curves (estimate, low, high) with their bands, and each one's tipping point."""
    ax = ax or _new_axes(7, 4.5)
    ax.axhline(null, color="0.5", linestyle="--", linewidth=0.8)
    titles, lines = [], []
    for k, ((label, curve), mark) in enumerate(zip(curves.items(), marks, strict=True)):
        colour = CURVES[k % len(CURVES)]
        lines += ax.plot(grid, curve[0], color=colour)
        ax.fill_between(grid, curve[1], curve[2], color=colour, alpha=0.2, linewidth=0)
        if mark is None or np.isnan(mark):
            titles.append(f"{label}: " * bool(label) + "no tipping point in this range")
        else:
            ax.axvline(mark, color=colour if label else VERMILION, linewidth=1)
            titles.append(
                f"{label}: " * bool(label) + f"tipping point at {number(mark)}"
            )
    if len(curves) > 1:
        for text in ax.legend(
            lines, list(map(printable, titles)), frameon=False
        ).get_texts():
            text.set_parse_math(False)
    else:
        ax.set_title(printable(titles[0][0].upper() + titles[0][1:]), parse_math=False)
    return labelled(ax, x_label, y_label)


def lines_plot(
    grid: Array,
    lines: Mapping[str, Array],
    x_label: str,
    y_label: str,
    ax: Axes | None = None,
) -> Axes:
    """Each has its own dashes, since two may lie on one another."""
    ax = ax or _new_axes(7, 4.5)
    styles = itertools.cycle([(":", 3), ("--", 4), ("-", 1.5), ("-.", 1.5)])
    for (label, line), colour, (dashes, width) in zip(
        lines.items(), CURVES, styles, strict=False
    ):
        ax.plot(grid, line, color=colour, linestyle=dashes, lw=width, label=label)
    ax.legend(frameon=False)
    return labelled(ax, x_label, y_label)


def contour_plot(
    grids: Sequence[Array],
    surfaces: Array,
    null: float,
    labels: Sequence[str],
    term: str,
    interval: str,
    ax: Axes | None = None,
) -> Axes:
    """Of surfaces (estimate, low, high): contours, hatched where `null` is inside."""
    ax = ax or _new_axes(7, 5.5)
    estimate, low, high = surfaces.swapaxes(1, 2)
    filled = ax.contourf(*grids, estimate, 12, cmap="cividis")
    bar = ax.figure.colorbar(filled, ax=ax)
    bar.set_label(printable(term), parse_math=False)
    inside = np.minimum(null - low, high - null)
    title = f"The {interval} excludes {null:g} everywhere in this range"
    if (inside > 0).any():
        title = f"Hatched: the {interval} holds {null:g}"
        levels = [0, np.nanmax(inside)]
        ax.contourf(*grids, inside, levels, colors="none", hatches=["//"])
    for limit in (low, high):
        if (limit < null).any() and (limit > null).any():
            ax.contour(
                *grids,
                limit,
                [null],
                colors=VERMILION,
                linewidths=2,
                linestyles="solid",
            )
    ax.set_title(title)
    return labelled(ax, *labels)


def labelled(ax: Axes, x_label: str, y_label: str) -> Axes:
    ax.set_xlabel(printable(x_label), parse_math=False)
    ax.set_ylabel(printable(y_label), parse_math=False)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def titled(ax: Axes, name: str) -> None:
    ax.set_title(textwrap.fill(printable(name), 36), parse_math=False, size=11)


def shortened(label: str) -> str:
    text = printable(label)
    return text if len(text) <= 24 else text[:23] + "…"


def panel_grid(
    count: int, across: int, width: float, height: float, if_none: str = ""
) -> tuple[Figure, list[Axes]]:
    from matplotlib import pyplot

    across = max(min(across, count), 1)
    down = max(math.ceil(count / across), 1)
    size = width * across, height * down + 0.3
    figure = pyplot.figure(figsize=size, layout="constrained")
    if not count:
        figure.text(0.5, 0.5, if_none, ha="center")
    return figure, [figure.add_subplot(down, across, k + 1) for k in range(count)]


def _new_axes(width: float, height: float) -> Axes:
    from matplotlib import pyplot

    return pyplot.subplots(figsize=(width, height), layout="constrained")[1]
