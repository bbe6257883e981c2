"""Lists each row's completions: every discrete value, and nodes for the continuous."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from missfit.errors import LimitError
from missfit.likelihood.factored.axes import Axes, ListedAxis, SmoothAxis, span_within
from missfit.likelihood.factored.block import Nodes, Rows
from missfit.numerics.arrays import Array, Index, Mask
from missfit.numerics.frames import Rule, adapt_frames
from missfit.numerics.panels import adapt_panels
from missfit.numerics.rules import (
    GAUSS_DIMENSIONS,
    confine,
    log_sum_runs,
    run_starts,
    rung_count,
    sobol_rule,
    standard_rule,
)

MAX_NODES = 30_000_000  # for one partition of the rows
_LISTED = 256  # completions of several discrete variables that a row can always have
_LISTED_IN_ALL = 300_000  # and with fewer than this in all, it can have more
_LONG_LIST = 40  # a list this long is mostly tail, and worth thinning
_CELLS = 2_000  # integrals adapted together

LogTerms = Callable[[Nodes], Array]


@dataclass(frozen=True)
class Accuracy:
    """How fine the rules are. Tolerances are on a row's log-likelihood."""

    level: int
    sampled: bool  # with Sobol points in the model, finer rules elsewhere are wasted

    @property
    def tolerance(self) -> float:
        return 3e-4 * 0.2**self.level if self.sampled else 1e-6 * 0.03**self.level

    def gauss_rules(self, dimension: int) -> list[Rule]:
        def rule(rung: int, _: Index) -> tuple[Array, Array]:
            points, log_weights = standard_rule(dimension, rung)
            return points[..., None], log_weights[:, None]

        last = rung_count(dimension) - 1 - (self.level == 0)
        rungs = [2, *range(min(3 + self.level // 2, last), last + 1)]
        return [partial(rule, rung) for rung in rungs]

    def sobol_rules(self, dimension: int, keys: Array, extra: int) -> list[Rule]:
        def rule(turn: int, power: int, which: Index) -> tuple[Array, Array]:
            # Points that placed a frame would give a biased integral in it.
            # Each level has its own, so that a freak point does not outlast it.
            return sobol_rule(dimension, power, keys[which] + turn + 5 * self.level)

        least = 5 + (dimension > 4) + (dimension > 8)
        first = least + self.level + extra
        powers = least + extra, *range(first, first + 4)
        return [partial(rule, turn, power) for turn, power in enumerate(powers)]


class Layout:
    """How the outer variables of some rows are covered, and the lists of values."""

    def __init__(self, rows: Rows, axes: Axes, keys: Array) -> None:
        self._rows, self._axes, self._keys = rows, axes, keys
        self._variables = np.flatnonzero(rows.plan.outer.any(axis=1)).tolist()
        outer = rows.plan.outer[self._variables]
        own = [axes[variable] for variable in self._variables]
        everyone, equations = np.arange(len(keys)), rows.roles.model.equation_of
        self._bounds = {
            k: rows.bounds(variable, everyone)
            for k, variable in enumerate(self._variables)
            if equations[variable].bounds
        }
        self._limits = {k: own[k].limits(b) for k, b in self._bounds.items()}
        is_listed = np.array([isinstance(axis, ListedAxis) for axis in own], dtype=bool)
        sizes = np.array(
            [len(a.values) if isinstance(a, ListedAxis) else 1 for a in own]
        )

        listed = outer & is_listed[:, None]
        counts = np.exp(np.log(sizes) @ listed)
        for k, bounds in self._bounds.items():
            if isinstance(axis := own[k], ListedAxis):
                first, stop = span_within(axis.values, bounds)
                counts *= np.where(listed[k], (stop - first) / sizes[k], 1)
        smooth = (outer & ~listed).sum(axis=0)
        # A list beside an integral multiplies its nodes.
        work = counts * np.minimum(8.0**smooth, 32)
        too_many = (work > _LISTED + 0.5) & (outer.sum(axis=0) > 1) & listed.any(axis=0)
        if work[too_many].sum() < _LISTED_IN_ALL * min(1, 0.2 + len(work) / 20_000):
            too_many[:] = False
        listed &= ~too_many
        self._integrated = outer & ~listed
        self._dimension = self._integrated.sum(axis=0, dtype=np.int16)
        uneven = np.array(
            [isinstance(a, ListedAxis) or a.jumps or a.map is not None for a in own],
            bool,
        )
        self._sobol = (self._dimension > GAUSS_DIMENSIONS) | (
            (self._dimension > 1) & self._integrated[uneven].any(axis=0)
        )
        # A row that stands for many has no others to cancel its error.
        doublings = np.clip(0.75 * np.log2(rows.weights), 0, 6)
        self._extra = np.rint(doublings * self._sobol).astype(np.int8)
        self._thinned = (self._dimension > 0) | listed[sizes > _LONG_LIST].any(axis=0)
        self._check_size(
            np.where(too_many, 1, counts) @ np.where(self._dimension, 40, 1)
        )
        self._listed = listed

    @property
    def is_fixed(self) -> bool:
        """Whether the completions are the same for every theta."""
        return not self._thinned.any()

    @property
    def is_sampled(self) -> bool:
        return bool(self._sobol.any())

    def nodes(self, log_terms: LogTerms, accuracy: Accuracy) -> Nodes:
        """The completions that matter at the theta of `log_terms`, sorted by row."""
        listed = self._enumerate(
            min(accuracy.level, 1) if accuracy.sampled else accuracy.level
        )
        if self.is_fixed:
            return listed
        row = listed.row
        parts = [listed.take(np.flatnonzero(~self._thinned[row]))]
        for cells, cover in self._groups(row, accuracy):
            starts, first = run_starts(row[cells]), int(row[cells[0]])
            step = _CELLS if self._dimension[first] else 50 * _CELLS
            bounds = starts[run_starts(starts // step)]
            for chunk in np.split(cells, bounds[1:]):
                found = cover(listed.take(chunk), log_terms)
                parts.append(_thin(*found, accuracy.tolerance * 1e-3))
                self._check_size(sum(map(len, parts)))
        nodes = Nodes.joined(parts)
        return nodes.take(np.argsort(nodes.row, kind="stable"))

    def _groups(
        self, row: Index, accuracy: Accuracy
    ) -> Iterator[tuple[Index, Callable[[Nodes, LogTerms], tuple[Nodes, Array]]]]:
        groups: list[tuple[Mask, Callable[[Nodes, LogTerms], tuple[Nodes, Array]]]] = [
            (self._thinned & (self._dimension == 0), lambda cells, f: (cells, f(cells)))
        ]
        for k, integrated in enumerate(self._integrated):
            alone = integrated & (self._dimension == 1)
            groups.append((alone, partial(self._on_panels, k, accuracy)))
        for dimension in range(2, self._dimension.max() + 1):
            for sobol in (False, True):
                alike = (self._dimension == dimension) & (self._sobol == sobol)
                cover = partial(self._in_frames, sobol, accuracy)
                extras = np.unique(self._extra[alike])
                groups += [(alike & (self._extra == k), cover) for k in extras]
        return (
            (np.flatnonzero(rows[row]), cover) for rows, cover in groups if rows.any()
        )

    def _enumerate(self, level: int) -> Nodes:
        row = np.flatnonzero(self._rows.plan.in_blocks)
        blank = np.full((len(self._listed), len(row)), np.nan)
        nodes = Nodes(row, np.zeros(len(row)), self._variables, blank)
        for k, variable in enumerate(self._variables):
            axis = self._axes[variable]
            if isinstance(axis, ListedAxis):
                values, log_weights = axis.listing(level)
                first, stop = (
                    np.zeros(len(nodes), np.intp),
                    np.full(len(nodes), len(values)),
                )
                if k in self._bounds:
                    first, stop = span_within(values, self._bounds[k][:, nodes.row])
                copies = np.where(self._listed[k][nodes.row], stop - first, 1)
                self._check_size(copies.sum())
                place = np.arange(copies.sum()) + np.repeat(
                    first + copies - np.cumsum(copies), copies
                )
                nodes = nodes.take(np.repeat(np.arange(len(nodes)), copies))
                own = self._listed[k][nodes.row]
                nodes.values[k, own] = values[place[own]]
                nodes.log_weight[own] += log_weights[place[own]]
                known = self._rows.roles.model.equation_of[variable].known
                if known is not None:  # no more successes than trials
                    trials = self._rows.filled[known, nodes.row]
                    nodes = nodes.take(np.flatnonzero(~(nodes.values[k] > trials)))
        return nodes

    def _on_panels(
        self, k: int, accuracy: Accuracy, cells: Nodes, log_terms: LogTerms
    ) -> tuple[Nodes, Array]:
        axis = self._axes[self._variables[k]]
        assert isinstance(axis, SmoothAxis)
        complete = partial(self._completed, cells, np.full((1, len(cells)), k), {})
        # A flexible variable starts from many short panels.
        size = 6 + 2 * accuracy.level if axis.map is None else 3 + accuracy.level
        tolerance = accuracy.tolerance * (
            1 if axis.map is None or accuracy.sampled else 30
        )
        owner, points, log_weights, values = adapt_panels(
            lambda owner, points: log_terms(complete(owner, points)),
            len(cells),
            axis.panels(accuracy.level),
            size,
            tolerance,
            axis.jumps,
            self._limits[k][:, cells.row] if k in self._limits else None,
        )
        nodes = complete(owner, points)
        nodes.log_weight[:] += log_weights
        if not len(axis.atoms):
            return nodes, values + log_weights
        atoms = cells.take(np.tile(np.arange(len(cells)), len(axis.atoms)))
        atoms.values[k] = np.repeat(axis.atoms, len(cells))
        if k in self._bounds:
            lower, upper = self._bounds[k][:, atoms.row]
            beyond = (atoms.values[k] < lower) | (atoms.values[k] > upper)
            atoms = atoms.take(np.flatnonzero(~beyond))
        values = np.concatenate([values + log_weights, log_terms(atoms)])
        return Nodes.joined([nodes, atoms]), values

    def _in_frames(
        self, sobol: bool, accuracy: Accuracy, cells: Nodes, log_terms: LogTerms
    ) -> tuple[Nodes, Array]:
        which = (
            np.nonzero(self._integrated[:, cells.row].T)[1].reshape(len(cells), -1).T
        )
        known = self._rows.values[:, cells.row]
        known[self._variables] = np.fmax(known[self._variables], cells.values)
        features = self._rows.features[:, cells.row]
        mean, covariance = self._axes.guess(
            known, features, np.take(self._variables, which)
        )
        for k, limits in self._limits.items():
            # Confined, the variable's own scale is already that of its range.
            d, cell = np.nonzero(
                (which == k) & np.isfinite(limits[:, cells.row]).any(0)
            )
            mean[d, cell] = covariance[d, :, cell] = covariance[:, d, cell] = 0
            covariance[d, d, cell] = 1
        if sobol:
            rules = accuracy.sobol_rules(
                len(which), self._keys[cells.row], int(self._extra[cells.row[0]])
            )
            tolerance = 0.2 * 0.5**accuracy.level
        else:
            rules, tolerance = accuracy.gauss_rules(len(which)), 10 * accuracy.tolerance
        complete = partial(self._completed, cells, which, self._limits)
        owner, points, log_weights, values = adapt_frames(
            lambda owner, points: log_terms(complete(owner, points)),
            mean,
            covariance,
            rules,
            tolerance,
        )
        nodes = complete(owner, points)
        return replace(
            nodes, log_weight=nodes.log_weight + log_weights
        ), values + log_weights

    def _completed(
        self,
        cells: Nodes,
        which: Index,
        limits: Mapping[int, Array],
        owner: Index,
        points: Array,
    ) -> Nodes:
        """The cells `owner`, their variables `which` (d, cells) set to `points`.

        The points of a variable in `limits` are first confined to its row's range.
        """
        nodes = cells.take(owner)
        for variables, line in zip(which, points, strict=True):
            present = np.unique(variables)
            for k in present:
                own = (
                    slice(None)
                    if len(present) == 1
                    else np.flatnonzero((variables == k)[owner])
                )
                t = line[own]
                if k in limits:
                    t, log_slope = confine(t, limits[k][:, nodes.row[own]])
                    nodes.log_weight[own] += log_slope
                values, log_slope = self._axes[self._variables[k]].from_line(t)
                nodes.values[k, own] = values
                nodes.log_weight[own] += log_slope
        return nodes

    def _check_size(self, count: float | Array) -> None:
        if count > MAX_NODES:
            columns = self._rows.roles.model.columns
            names = ", ".join(repr(columns[k].name) for k in self._variables)
            raise LimitError(
                f"Filling in {names} takes over {MAX_NODES:,} completions of "
                f"{len(self._dimension):,} rows. Merge levels, drop an incomplete "
                "variable, or use covariates='normal'."
            )


def _thin(nodes: Nodes, log_terms: Array, least_share: float) -> Nodes:
    """Drop the completions whose share of their row is too small to matter."""
    order = np.argsort(nodes.row, kind="stable")
    starts = run_starts(nodes.row[order])
    _, shares = log_sum_runs(log_terms[order], starts)
    keep = shares > least_share
    # An impossible row must stay, and be seen.
    keep[starts[~np.logical_or.reduceat(keep, starts)]] = True
    return nodes.take(order[keep])
