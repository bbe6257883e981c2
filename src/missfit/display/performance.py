"""Measures from a simulation, shown with their Monte Carlo errors."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from missfit.display.plots import BLUE, VERMILION
from missfit.display.text import number, printable
from missfit.numerics.arrays import Array

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def with_error(value: float, error: float) -> str:
    """No more digits than the error leaves worth reading."""
    if error == 0:
        return f"{value:.4g} (0)"
    if not 0 < error < math.inf:
        return number(value)
    # A second digit only where the first is small, and rounding would hide much.
    places = -math.floor(math.log10(error / 3))
    if -4 < places < 7:
        return f"{value:z.{max(places, 0)}f} ({error:.{max(places, 0)}f})"
    return f"{value:.2e} ({error:.0e})"


def performance_plot(
    methods: Sequence[str],
    terms: Sequence[str],
    measures: Mapping[str, float | None],
    found: Array,
    warning: str | None,
) -> Figure:
    """`found` is (methods, terms, measures, 2): values and their errors.

    `measures` maps each heading to the value that it should have, if any.
    """
    from matplotlib import pyplot

    across, place = len(measures), np.arange(len(methods))
    size = 1.2 + 3 * across, len(terms) * (0.8 + 0.25 * len(methods)) + 0.5
    figure = pyplot.figure(figsize=size, layout="constrained")
    axes = figure.subplots(len(terms), across, sharey=True, squeeze=False)
    for t, term in enumerate(terms):
        for m, (heading, ideal) in enumerate(measures.items()):
            ax, (value, error) = axes[t, m], found[:, t, m].T
            if ideal is not None:
                ax.axvline(ideal, color="0.5", linestyle="--", linewidth=0.8)
            ax.hlines(place, value - 1.96 * error, value + 1.96 * error, color=BLUE)
            ax.plot(value, place, "o", color=BLUE)
            ax.locator_params(axis="x", nbins=4)
            ax.set_title(printable(f"{term}: {heading}"), parse_math=False, size=10)
            ax.spines[["top", "right"]].set_visible(False)
        axes[t, 0].set_yticks(place, list(map(printable, methods)), parse_math=False)
    axes[0, 0].set_ylim(len(methods) - 0.5, -0.5)
    if warning:
        text = textwrap.fill(printable(f"Warning: {warning}"), 36 * across)
        figure.suptitle(text, color=VERMILION, parse_math=False, size=10)
    return figure
