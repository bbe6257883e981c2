"""The linear equations in two models' parameters under which they say the same."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from missfit.model.bound import BoundEquation, BoundModel
from missfit.model.derived import Gap
from missfit.model.latent import loadings
from missfit.model.terms import Values
from missfit.numerics.arrays import Array, Index

_SEED = 0x6D61746368


def matched(large: BoundModel, small: BoundModel) -> tuple[Array, Array, Array] | None:
    """(A, B, c), for A @ large's theta = B @ small's + c, if their forms agree."""
    size, live = len(large.parameters.names), live_latent(small)
    values, blocks, constants = _filled(large), [], []
    for name in small.latent_names:
        values.setdefault(name, np.zeros(len(large.rows)))
    if small.cells and any(
        small.columns[k].name not in values for k in small.cells.variables
    ):
        return None
    cells = _cell_pairs((large, small), values)
    for narrow in small.equations:
        origin = narrow.source.origin
        if (origin == "latent" and narrow.variable not in live) or (
            origin != "written" and not small.parameters.constrained[narrow.span].any()
        ):
            continue
        wide, sign = counterpart(large, narrow)
        if (
            wide is None
            or (wide.family, wide.family.n_cuts)
            != (narrow.family, narrow.family.n_cuts)
            or not set(narrow.source.term_names) <= set(values)
        ):
            return None
        pairs = ((large, wide), (small, narrow))
        for j in range(len(wide.slots)):
            block, ones = _predictors(pairs, j, values)
            block[:, size:] *= sign
            blocks.append(block)
            # Each model gives a latent variable its own unit.
            rescaled = origin == "latent" and j == 1
            constants.append(ones * 2 * np.log(wide.scale / narrow.scale) * rescaled)
        if wide.family.n_cuts:
            blocks.append(_cut_gaps(pairs, cells))
            constants.append(np.zeros(len(blocks[-1])))
    for block in _correlations(large, small, cells):
        blocks.append(block)
        constants.append(np.zeros(len(block)))
    left, right = np.split(np.vstack(blocks), [size], axis=1)
    return left, right, np.concatenate(constants)


def counterpart(
    model: BoundModel, other: BoundEquation
) -> tuple[BoundEquation | None, int]:
    """The model's equation for the same variable, and the sign between the two."""
    within, gap = {e.variable: e for e in model.equations}, other.source.gap
    if other.variable in within or not gap or other.family.ratio == "hazard ratio":
        return within.get(other.variable), 1
    # Under a symmetric link, missing(y) and observed(y) differ only in sign.
    return within.get(Gap.of(gap.variable, gap.cause, not gap.observed)), -1


def live_latent(model: BoundModel) -> dict[str, set[str]]:
    """Each latent variable that can matter, with any cells in which it is held at 0."""
    parameters, found = model.parameters, {}
    values = parameters.natural(parameters.space.origin)[0]
    zero = parameters.held & (np.abs(values) < 1e-12)
    for k in model.latent:
        place = model.equation_of[k].places[1]
        own = [j for j in range(place.start, place.stop) if j not in parameters.known]
        if not (zero[own].all() or zero[loadings(model, k)].all()):
            found[model.columns[k].name] = {parameters.names[j] for j in own if zero[j]}
    return found


def _filled(model: BoundModel) -> dict[str, Array]:
    """Any possible values will do to tell whether some terms make up others."""
    # With a common seed, the draws could repeat a column of simulated data.
    values, rng = model.values.copy(), np.random.default_rng(_SEED)
    live = live_latent(model)
    for k, (row, column) in enumerate(zip(values, model.columns, strict=True)):
        if k in model.latent:
            spread = model.equation_of[k].scale * (column.name in live)
            row[:] = rng.normal(0, spread, len(row))
        elif len(column.observed):
            row[np.isnan(row)] = rng.choice(column.observed, np.isnan(row).sum())
    return model.named(values)


def _size(values: Values) -> int:
    return len(next(iter(values.values())))


def _marks(model: BoundModel, values: Values, by_cell: bool = True) -> Array:
    """Each cell's indicator, or one row of ones."""
    if not (by_cell and model.cells):
        return np.ones((1, _size(values)))
    return 1.0 * (
        model.features.evaluate(values, _size(values), model.cells.features) > 0
    )


def _cell_pairs(models: Sequence[BoundModel], values: Values) -> Index:
    """Shape (2, pairs): the cells of the two models that occur together."""
    first, second = (_marks(model, values) for model in models)
    return np.array(np.nonzero(first @ second.T))


def _predictors(
    pairs: Sequence[tuple[BoundModel, BoundEquation]], slot: int, values: Values
) -> tuple[Array, Array]:
    """A few rows that give one slot from each model's parameters, side by side.

    With them comes what a constant of 1 is in those rows.
    """
    size, parts = _size(values), []
    for model, e in pairs:
        # The marks carry the first cut point, from which the slot is taken.
        parts.append(model.features.evaluate(values, size, e.features[slot]))
        parts.append(_marks(model, values, e.cells is not None))
    features = np.vstack(parts)
    root = np.linalg.qr(features[:, np.isfinite(features.sum(axis=0))].T, "r")
    roots = np.split(root / np.sqrt(size), np.cumsum([len(p) for p in parts]), axis=1)
    sides = []
    for (model, e), terms, marks in zip(pairs, roots[::2], roots[1::2], strict=False):
        sides.append(np.zeros((len(root), len(model.parameters.names))))
        sides[-1][:, e.places[slot]] = terms
        if e.family.n_cuts:
            sides[-1][:, e.cut_positions[:, 0]] = -marks
    return np.hstack(sides), roots[1].sum(axis=1)


def _cut_gaps(pairs: Sequence[tuple[BoundModel, BoundEquation]], cells: Index) -> Array:
    """The distances between cut points, in each cell."""
    sides = []
    for (model, e), own in zip(pairs, cells, strict=True):
        identity = np.eye(len(model.parameters.names))
        cuts = identity[e.cut_positions[own * (e.cells is not None)]]
        sides.append(np.diff(cuts, axis=1).reshape(-1, len(identity)))
    return np.hstack(sides)


def _correlations(
    large: BoundModel, small: BoundModel, cells: Index
) -> Iterator[Array]:
    """Each pair's in each cell; it is 0 in a model that does not correlate them."""
    members = {e.variable: e for e in large.correlated}
    for other in small.correlated:
        if (e := counterpart(large, other)[0]) is not None:
            members[e.variable] = e
    for pair in itertools.combinations(members.values(), 2):
        sides = []
        for model, own in zip((large, small), cells, strict=True):
            sides.append(np.zeros((len(own), len(model.parameters.names))))
            place = {e.variable: k for k, e in enumerate(model.correlated)}
            found, signs = zip(*(counterpart(model, e) for e in pair), strict=True)
            a, b = (place.get(e.variable) if e else None for e in found)
            if model.correlations and a is not None and b is not None:
                sets = model.correlations.positions[:, a, b]
                sides[-1][np.arange(len(own)), sets[own % len(sets)]] = np.prod(signs)
        yield np.hstack(sides)
