"""The factored likelihood of a bound model: the sum over its partitions."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from missfit.likelihood import ROUGH, Completions, Fineness, Units
from missfit.likelihood.factored import completions
from missfit.likelihood.factored.block import Rows
from missfit.likelihood.factored.nodes import Accuracy
from missfit.likelihood.factored.outline import axes_of, summaries
from missfit.likelihood.factored.partition import Partition
from missfit.likelihood.factored.plan import Probe, Roles, distinct_columns
from missfit.likelihood.factored.posterior import Posterior
from missfit.likelihood.factored.shares import draw_shares, spread_shares
from missfit.model.bound import BoundModel
from missfit.numerics.arrays import Array, Index, Mask
from missfit.numerics.optimise import Totals
from missfit.numerics.parallel import parallel_map
from missfit.numerics.rectangles.box import EXACT_DIMENSIONS
from missfit.numerics.rules import run_starts

_PARTITION_ROWS = 25_000
_KEPT_BYTES = 120e6  # for nodes and the blocks kept on them, beyond 3 times the data


class FactoredLikelihood:
    """The likelihood of the model's own rows, or of other `rows` under the model.

    `keep`, `probe` and `condition` are as in `Roles`. `tick` is called after each
    piece of work, so that a long evaluation can show that it is alive.
    """

    def __init__(
        self,
        model: BoundModel,
        rows: Completions | None = None,
        *,
        keep: Collection[int] = (),
        probe: Probe | None = None,
        condition: bool = True,
        n_jobs: int | None = None,
        tick: Callable[[], None] | None = None,
    ) -> None:
        self._model, self._n_jobs, self._tick = model, n_jobs, tick or _unobserved
        # A climb often starts where a check of the rule has just looked.
        self._last: tuple[tuple[bytes, int], Totals] | None = None
        rows = rows or Completions(model.values, model.weights)
        missing = np.isnan(rows.values)
        roles = Roles(model, np.asarray(missing.any(axis=1)), keep, probe, condition)
        values, weights, self._unit = _merged(rows)
        keys: Array = np.broadcast_to(0.0, len(weights))
        self._roles = roles
        gappy = (
            f.responses[0]
            for f in roles.others
            if not (f.is_group or f.members[0].source.gap)
        )
        needed = {*keep, *(k for e in model.equations for k in e.parents.tolist())}
        listed = [*gappy, *needed.intersection(e.response for e in model.correlated)]
        hidden = sum(e.family.categorical for e in model.correlated)
        bounded = any(e.bounds for e in model.equations)
        if (
            bounded
            or hidden > EXACT_DIMENSIONS
            or missing[listed].any()
            or _has_curves(model)
        ):
            # In this order, and with these keys, the nodes do not depend on row order.
            keys = row_keys(model, values)
            order = np.argsort(keys)
            values, keys = values.take(order, axis=1), keys[order]
            # Identical rows would share their Sobol points, and so their error.
            new = ~_repeats(values, keys)
            place = np.cumsum(new) - 1
            weights = np.bincount(place, weights[order]).astype(float)
            values, keys = values.compress(new, axis=1), keys[new]
            self._unit = place[np.argsort(order)][self._unit]

        self._log_scales = np.zeros(len(values))
        for equation in model.equations:
            self._log_scales[equation.response] = np.log(equation.scale)
        self._constant = -float(self._log_scales @ (~missing @ rows.weights))

        count = -(-len(weights) // _PARTITION_ROWS)
        self._starts = np.linspace(0, len(weights), count + 1).astype(int)
        memory, axes = (_KEPT_BYTES + 3 * values.nbytes) / count, axes_of(model)
        self._partitions = [
            Partition(
                Rows(roles, values[:, a:b], weights[a:b], keys[a:b]), axes, memory
            )
            for a, b in zip(self._starts[:-1], self._starts[1:], strict=True)
        ]

    @property
    def is_exact(self) -> bool:
        return all(partition.is_exact for partition in self._partitions)

    @property
    def is_sampled(self) -> bool:
        return any(partition.is_sampled for partition in self._partitions)

    @property
    def work(self) -> int:
        """The rows, and the points at which they are evaluated under the rules laid."""
        pieces = (piece for partition in self._partitions for piece in partition.pieces)
        return int(self._starts[-1]) + sum(piece.points for piece in pieces)

    def adapt(self, theta: Array, level: int) -> None:
        self._last = None
        self.laid = theta, level  # with which a saved fit lays the same nodes
        accuracy = Accuracy(max(level, 0), self.is_sampled or level == ROUGH)
        adapt = partial(Partition.adapt, theta=theta, accuracy=accuracy, level=level)
        for _ in parallel_map(adapt, self._partitions, self._n_jobs):
            self._tick()

    def release(self) -> None:
        self._tick = _unobserved
        for partition in self._partitions:
            for piece in partition.pieces:
                piece.kept = None

    def totals(self, theta: Array, order: int) -> Totals:
        if self._last and self._last[0] == (theta.tobytes(), order):
            return self._last[1]
        if self._last and self._last[0] == (theta.tobytes(), 2) and order == 1:
            nothing = np.zeros((0, 0))
            return replace(self._last[1], information=nothing, complete=nothing)
        tasks: list[Callable[[Array, int], Totals]] = []
        for partition in self._partitions:
            tasks += [partition.seen_totals] if partition.seen else []
            tasks += [piece.totals for piece in partition.pieces]
        zeros = Totals.zeros(len(theta), order)
        totals = Totals(
            self._constant, zeros.gradient, zeros.information, zeros.complete
        )
        for part in parallel_map(lambda task: task(theta, order), tasks, self._n_jobs):
            totals += part
            self._tick()
        self._last = (theta.tobytes(), order), totals
        return totals

    def units(self, theta: Array) -> Iterator[Units]:
        for start, partition in zip(self._starts, self._partitions, strict=False):
            values, scores = partition.units(theta)
            values -= self._log_scales @ ~partition.rows.missing
            merged = np.flatnonzero(
                (self._unit >= start) & (self._unit < start + len(values))
            )
            for rows in np.array_split(merged, 1 + len(merged) // _PARTITION_ROWS):
                own = self._unit[rows] - start
                yield Units(rows, values[own], scores.take(own, axis=1))

    def posteriors(self, theta: Array) -> Iterator[tuple[Index, Posterior]]:
        """Each block's posterior, with the units that are its rows."""
        for start, partition in zip(self._starts, self._partitions, strict=False):
            for piece in partition.pieces:
                posterior = piece.posterior(theta, 1)
                yield (
                    start + posterior.block.nodes.row[posterior.block.starts],
                    posterior,
                )

    @property
    def unit_of_row(self) -> Index:
        """Identical rows are one unit."""
        return self._unit

    def listed(self, theta: Array) -> Completions:
        return self._completions(theta, completions.listed)

    def drawn(self, theta: Array, draws: int, rng: np.random.Generator) -> Completions:
        return self._completions(
            theta, partial(completions.drawn, draws=draws, rng=rng)
        )

    def sampled(self, theta: Array, rows: Index, rng: np.random.Generator) -> Array:
        """One independent completion for each of `rows`, which may repeat."""
        units = self._unit[rows]
        values = np.empty((len(self._log_scales), len(rows)))
        for start, partition in zip(self._starts, self._partitions, strict=False):
            own = np.flatnonzero(
                (units >= start) & (units < start + len(partition.rows.weights))
            )
            local = units[own] - start
            values[:, own] = partition.rows.values[:, local]
            for piece in partition.pieces:
                members = piece.nodes.row[run_starts(piece.nodes.row)]
                if (inside := np.isin(local, members, kind="table")).any():
                    values[:, own[inside]] = completions.sampled(
                        piece.posterior(theta, 0),
                        members.searchsorted(local[inside]),
                        rng,
                    )
        draw_shares(self._roles.kept_shares, theta, values, rng)
        return values

    def spread(
        self, theta: Array, variables: Sequence[int], fineness: Fineness
    ) -> Completions:
        """Completions that give the distribution of `variables`, which are kept.

        The weights add to 1 within each unit.
        """
        parts, shares = [], self._roles.kept_shares
        variables = [
            *variables,
            *(k for group in shares for k in group.parents.tolist()),
        ]
        for units, posterior in self.posteriors(theta):
            found = completions.spread(posterior, variables, fineness)
            row = posterior.block.nodes.row[posterior.block.starts]
            weights = found.weights / posterior.block.rows.weights[found.units]
            parts.append(
                Completions(found.values, weights, found.units + units[0] - row[0])
            )
        return spread_shares(shares, theta, Completions.joined(parts))

    def _completions(
        self, theta: Array, complete: Callable[[Posterior], Completions]
    ) -> Completions:
        parts = [complete(posterior) for _, posterior in self.posteriors(theta)]
        for rows in (partition.rows for partition in self._partitions):
            whole = ~rows.plan.in_blocks
            parts.append(Completions(rows.values[:, whole], rows.weights[whole]))
        return Completions.joined(parts)


def _unobserved() -> None:
    pass


def _has_curves(model: BoundModel) -> bool:
    return any(item.curved or len(item.variables) > 1 for item in model.features.items)


def _merged(rows: Completions) -> tuple[Array, Array, Index]:
    """As `distinct_rows`, if merging would pay."""
    count = len(rows.weights)
    sample = rows.values[:, :: max(1, count // 500)]
    sums = np.sqrt(np.arange(len(sample)) + 2) @ np.nan_to_num(sample, nan=np.pi)
    if len(np.unique(sums)) > 0.8 * len(sums):
        return rows.values, rows.weights, np.arange(count)
    return distinct_rows(rows)


def distinct_rows(rows: Completions) -> tuple[Array, Array, Index]:
    """Their values and summed weights, and each row's place among them."""
    codes = np.zeros(len(rows.weights), dtype=np.intp)
    for row in rows.values:
        own = np.unique(row, return_inverse=True)[1]
        codes = np.unique(codes * (own.max() + 1) + own, return_inverse=True)[1]
    first, unit = distinct_columns([codes])
    weights = np.bincount(unit, rows.weights).astype(float)
    return rows.values.take(first, axis=1), weights, unit


def _repeats(values: Array, keys: Array) -> Mask:
    """Which rows equal the one before; only one with the same key can."""
    tied = np.flatnonzero(np.diff(keys) == 0)
    before, after = values[:, tied], values[:, tied + 1]
    repeats = np.zeros(len(keys), dtype=bool)
    repeats[tied + 1] = ((before == after) | (np.isnan(before) & np.isnan(after))).all(
        0
    )
    return repeats


def row_keys(model: BoundModel, values: Array) -> Array:
    """A haphazard number for each row that does not depend on units or level names."""
    keys = np.zeros(values.shape[1])
    parts = zip(model.columns, summaries(model), values, strict=True)
    for k, (column, summary, row) in enumerate(parts):
        if column.levels is None:
            plain = (row - summary[0]) / summary[1]
        else:
            plain = 10 * summary[np.nan_to_num(row).astype(int)] + 0 * row
        keys += np.sqrt(k + 2.5) * np.nan_to_num(plain, nan=np.e)
    return np.asarray(97 * keys % 1)
