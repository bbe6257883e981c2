"""The cells' probabilities, `pi@cell`, which the model holds as log odds."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from missfit.errors import ModelError
from missfit.model.bound import BoundEquation, BoundModel
from missfit.model.expression import squeezed, suggestion
from missfit.model.features import Cells
from missfit.numerics.arrays import Array
from missfit.numerics.rules import log_sum

PREFIX = "pi@"


def is_share(name: str) -> bool:
    """For a model that has cells."""
    return squeezed(name).startswith(PREFIX)


def _automatic(
    equations: Sequence[BoundEquation], cells: Cells | None
) -> list[BoundEquation]:
    """The cells' equations, unless the user wrote one and so gave it predictors."""
    own = [e for e in equations if e.source.origin == "cell"]
    return own if cells and len(own) == len(cells.variables) else []


def log_odds(model: BoundModel) -> list[int]:
    """The parameters for which the shares stand."""
    own = _automatic(model.equations, model.cells)
    return [k for e in own for k in range(e.span.start, e.span.stop)]


def cell_shares(model: BoundModel, values: Array) -> tuple[list[str], Array, Array]:
    """Names, values, and the Jacobian in all the natural `values`."""
    shares, slopes = np.ones(1), np.zeros((1, len(values)))
    for e in _automatic(model.equations, model.cells):
        # For each cell of the earlier categories, the log odds of each later level.
        own = np.array([np.arange(p.stop - len(shares), p.stop) for p in e.places])
        chances = log_sum(np.vstack([np.zeros(len(shares)), values[own]]))[1].T
        added = np.zeros((*chances.shape, len(values)))
        for j, places in enumerate(own, 1):
            cell = np.arange(len(places))
            added[cell, :, places] = (np.arange(chances.shape[1]) == j) - chances[
                :, [j]
            ]
        slopes = (slopes[:, None] + added).reshape(-1, len(values))
        shares = (shares[:, None] * chances).ravel()
    if len(shares) == 1 or model.cells is None:
        return [], shares[:0], slopes[:0]
    return [PREFIX + x for x in model.cells.labels], shares, shares[:, None] * slopes


def as_log_odds(
    given: Mapping[str, float],
    levels: Mapping[str, Sequence[str]],
    labels: Sequence[str],
) -> dict[str, float]:
    """`given` with its shares replaced. One of them may be left to the others."""
    found = {n: x for n, x in given.items() if not is_share(n)}
    if len(found) == len(given):
        return found
    shares = np.full(len(labels), np.nan)
    for name in (name for name in given if name not in found):
        shares[_cell(name, labels)] = given[name]
    if np.isnan(shares).sum() == 1:
        shares[np.isnan(shares)] = 1 - np.nansum(shares)
    if not ((shares > 0).all() and abs(shares.sum() - 1) < 1e-6):
        raise ModelError(
            "The cells' probabilities must be above 0 and add to 1. Give all of "
            f"{', '.join(PREFIX + label for label in labels)}, or all but one."
        )
    earlier = [""]
    for variable, own in levels.items():
        margin = shares.reshape(len(earlier), len(own), -1).sum(axis=2)
        for cell, row in zip(earlier, margin, strict=True):
            for level, share in zip(own[1:], row[1:], strict=True):
                name = f"{variable}[{level}]~Intercept{cell}"
                found[name] = float(np.log(share / row[0]))
        earlier = [f"{c}{',' if c else '@'}{x}" for c in earlier for x in own]
    return found


def with_shares_fixed(
    fixed: Mapping[str, float], equations: Sequence[BoundEquation], cells: Cells | None
) -> Mapping[str, float]:
    own = _automatic(equations, cells)
    levels = {e.variable: e.family.outcome_labels or () for e in own}
    return as_log_odds(fixed, levels, cells.labels) if own and cells else fixed


def check_shares_untied(equal: Sequence[Sequence[str]]) -> None:
    if any(is_share(name) for group in equal for name in group):
        raise ModelError(
            "equal= cannot tie the cells' probabilities. Give their values in fixed=, "
            "or test them with joint.wald_test."
        )


def _cell(name: str, labels: Sequence[str]) -> int:
    names = [PREFIX + label for label in labels]
    if name in names:
        return names.index(name)
    if squeezed(name) not in map(squeezed, names):
        raise ModelError(
            f"{name!r} is not a cell's probability." + suggestion(name, names)
        )
    return list(map(squeezed, names)).index(squeezed(name))
