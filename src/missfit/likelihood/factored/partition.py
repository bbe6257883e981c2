"""A bounded set of rows, cut into ordinary regressions and blocks of completions."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from missfit.likelihood import ROUGH
from missfit.likelihood.factored.axes import Axes
from missfit.likelihood.factored.block import Block, Nodes, Rows
from missfit.likelihood.factored.factors import Factor
from missfit.likelihood.factored.nodes import Accuracy, Layout
from missfit.likelihood.factored.plan import Kind
from missfit.likelihood.factored.posterior import Posterior
from missfit.numerics.arrays import Array, Index
from missfit.numerics.optimise import Totals
from missfit.numerics.rules import (
    CURVED_RUNGS,
    GAUSS_DIMENSIONS,
    run_starts,
    rung_count,
    standard_rule,
)

_ELEMENTS = 2_500_000  # in a block's largest array
_TRIED = 500  # rows on which a first rule over t is chosen
_LATENT_RUNGS = {1: 3, 2: 2, 3: 1}
_SEARCH_RUNG = 1  # enough to tell which completions matter


@dataclass
class Piece:
    """A block, or the means to make it again where memory does not allow keeping it."""

    rows: Rows
    nodes: Nodes
    kind: Kind
    rung: int = 0
    kept: Block | None = None
    mode: Array | None = None  # of a latent variable, when the rules were laid

    @property
    def points(self) -> int:
        return len(self.nodes) * _points(self.kind, self.rung)

    def block(self) -> Block:
        return self.kept or Block(self.rows, self.nodes, self.kind)

    def posterior(self, theta: Array, order: int) -> Posterior:
        found = Posterior(self.block(), theta, order, self.rung, self.mode)
        if (
            self.mode is not None
            and self.rows.level == ROUGH
            and np.isfinite(found.log_terms.sum())
        ):
            self.mode = found.mode  # a rough search need not be repeatable from theta
        return found

    def totals(self, theta: Array, order: int) -> Totals:
        return self.posterior(theta, order).totals()

    def split(self, size: int) -> list[Piece]:
        """Into runs of whole rows, each of about `size` completions at most."""
        count = -(-len(self.nodes) // size)
        if count == 1:
            return [self]
        starts = run_starts(self.nodes.row)
        bounds = [*starts[run_starts(starts * count // len(self.nodes))], None]
        parts = (self.nodes.take(slice(*ends)) for ends in itertools.pairwise(bounds))
        return [Piece(self.rows, nodes, self.kind, self.rung) for nodes in parts]


class Partition:
    """`memory` is the bytes that it may spend on keeping blocks between evaluations."""

    def __init__(self, rows: Rows, axes: Axes, memory: float) -> None:
        self.rows, self._memory = rows, memory
        self.layout = Layout(rows, axes, rows.keys)
        self.pieces: list[Piece] = []
        self._make_plain()
        self._placed = False

    def _make_plain(self) -> None:
        """A factor is an ordinary regression in the rows that have its variables."""
        rows, roles, plan = self.rows, self.rows.roles, self.rows.plan
        pairs = zip(roles.others, plan.seen, strict=True)
        self._plain = [
            (factor, own)
            for factor, seen in pairs
            if seen.any()
            for own in np.array_split(
                np.flatnonzero(seen),
                1 + factor.is_group * seen.sum() * factor.slots**2 // _ELEMENTS,
            )
        ]
        self.seen = [
            (rows.regression(f, own), rows.weights[own]) for f, own in self._plain
        ]
        for equation in roles.condensed:
            if len(
                own := np.flatnonzero(
                    ~plan.in_blocks & ~rows.missing[equation.response]
                )
            ):
                self._plain.append((Factor(roles.model, [equation]), own))
                self.seen.append(rows.condensed(equation, own))
        rows.forget()

    @property
    def is_sampled(self) -> bool:
        return self.layout.is_sampled or self.rows.plan.is_sampled

    @property
    def is_exact(self) -> bool:
        plan = self.rows.plan
        approximate = plan.is_sampled or any(kind.dimension for kind in plan.kinds)
        return self.layout.is_fixed and not approximate

    def adapt(self, theta: Array, accuracy: Accuracy, level: int) -> None:
        roles = self.rows.roles
        rough = (roles.shares or roles.model.latent) and ROUGH in (
            level,
            self.rows.level,
        )
        if (self.rows.plan.is_sampled or rough) and level != self.rows.level:
            self.rows.level, self._placed = level, False
            self._make_plain()
        if not (self._placed and self.layout.is_fixed):
            self.pieces = []
            nodes = self.layout.nodes(partial(self._log_terms, theta), accuracy)
            for kind, own in self._by_kind(nodes):
                whole = Piece(self.rows, nodes.take(own), kind)
                self.pieces += whole.split(self._block_size(kind, _SEARCH_RUNG))
            self._placed = True
        self._keep_blocks()
        for piece in self.pieces:
            self._choose_rung(piece, theta, accuracy)
        # A finer rule over t needs smaller blocks.
        sizes = [3 * self._block_size(p.kind, p.rung) // 2 for p in self.pieces]
        pairs = zip(self.pieces, sizes, strict=True)
        self.pieces = [part for piece, size in pairs for part in piece.split(size)]
        self._keep_blocks()
        self.rows.forget()

    def seen_totals(self, theta: Array, order: int) -> Totals:
        totals = Totals.zeros(len(theta), order)
        for regression, weights in self.seen:
            totals += regression.totals(theta, weights, order)
        return totals

    def units(self, theta: Array) -> tuple[Array, Array]:
        """Each row's log-likelihood and score."""
        values = np.zeros(len(self.rows.weights))
        scores = np.zeros((len(theta), len(values)))
        for factor, own in self._plain:
            regression = self.rows.regression(factor, own)
            found = regression.derivatives(theta, 1)
            values[own] += found.value
            scores[np.ix_(regression.positions, own)] += regression.scores(found.first)[
                :, 0
            ]
        for piece in self.pieces:
            posterior = piece.posterior(theta, 1)
            own = posterior.block.nodes.row[posterior.block.starts]
            values[own] += posterior.row_values
            scores[:, own] += posterior.scores(posterior.shares)
        return values, scores

    def _by_kind(self, nodes: Nodes) -> Iterator[tuple[Kind, Index]]:
        labels = self.rows.plan.kind[nodes.row]
        for label in np.flatnonzero(np.bincount(labels)):
            yield self.rows.plan.kinds[label], np.flatnonzero(labels == label)

    def _block_size(self, kind: Kind, rung: int) -> int:
        roles = self.rows.roles
        width = max(len(roles.model.parameters.names), len(roles.inner) ** 2 // 3, 40)
        width = max([width, *(f.slots**2 for f in roles.others if f.is_group)])
        return max(_ELEMENTS // (width * _points(kind, rung)), 4)

    def _log_terms(self, theta: Array, nodes: Nodes) -> Array:
        values = np.empty(len(nodes))
        for kind, own in self._by_kind(nodes):
            size = self._block_size(kind, _SEARCH_RUNG)
            for chunk in np.split(own, range(size, len(own), size)):
                block = Block(self.rows, nodes.take(chunk), kind)
                values[chunk] = Posterior(block, theta, 0, _SEARCH_RUNG).log_terms
        return values

    def _keep_blocks(self) -> None:
        roles, memory = self.rows.roles, self._memory
        width = len(roles.model.features.items)
        width += sum(len(e.features[0]) + 8 for f in roles.others for e in f.members)
        # The nodes are held twice over while they are laid.
        memory -= sum(
            16 * len(p.nodes) * (len(p.nodes.values) + 2) for p in self.pieces
        )
        for piece in self.pieces:
            memory -= 8 * width * len(piece.nodes)
            piece.kept = piece.block() if memory > 0 else None

    def _choose_rung(self, piece: Piece, theta: Array, accuracy: Accuracy) -> None:
        """The smallest rule over t that the next one does not improve on."""
        dimension = piece.kind.dimension
        if not dimension:
            return
        block, last = piece.block(), rung_count(dimension) - 1
        while last > 1 and _points(piece.kind, last) * len(block.nodes) > 2 * _ELEMENTS:
            last -= 1
        # A probe adds nothing to the likelihood, so its needs do not show there.
        least = CURVED_RUNGS.get(dimension, 1) if block.probe else 0
        if (
            latent := self.rows.roles.model.latent
        ):  # its variance's score needs higher moments
            least = max(
                least,
                _LATENT_RUNGS.get(dimension, 0)
                + (dimension == 1 and not accuracy.sampled),
            )
        piece.rung = min(max(piece.rung, least), last)
        tolerance = accuracy.tolerance
        if latent and not accuracy.sampled:
            tolerance /= 10  # every row has the integral, and their errors share a sign
        if dimension > GAUSS_DIMENSIONS:  # Sobol points gain digits slowly
            tolerance = Accuracy(accuracy.level, sampled=True).tolerance
        if (
            accuracy.level == 0
            and len(block.nodes) > 2 * _TRIED
            and not (piece.kind.has_outer or latent)
        ):
            # A sample will do, since the next level looks at every row.
            some = block.nodes.take(slice(None, None, len(block.nodes) // _TRIED))
            block = Block(self.rows, some, piece.kind)
        weights = block.row_weights[block.starts]
        first = Posterior(block, theta, 0, piece.rung)
        values, mode = first.row_values, first.mode if latent else None
        piece.mode = mode
        while piece.rung < last:
            finer = Posterior(block, theta, 0, piece.rung + 1, mode).row_values
            if np.abs(finer - values) @ weights < tolerance * weights.sum():
                break
            piece.rung, values = piece.rung + 1, finer


def _points(kind: Kind, rung: int) -> int:
    return standard_rule(kind.dimension, rung)[1].size if kind.dimension else 1
