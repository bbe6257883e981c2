"""The normal model's maximum in closed form, where the gaps are monotone."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from missfit.likelihood.multivariate.blocks import Block
from missfit.numerics.arrays import Array, Index


def monotone_order(blocks: Sequence[Block]) -> Index | None:
    """An order of the variables in which every row has the first few, if any."""
    if any(block.lacking.shape[1] > len(block.values) for block in blocks):
        return None
    size = len(blocks[0].values)
    times = sum(np.bincount(b.lacking.ravel(), minlength=size) for b in blocks)
    order = np.argsort(times, kind="stable")
    place = np.argsort(order)
    nested = all((place[b.lacking] >= b.dimension).all() for b in blocks)
    return order if nested else None


def factored_maximum(
    order: Index, products: Array, counts: Array
) -> tuple[Array, Array]:
    """Coefficients and covariance, from each variable's regression on those before.

    `products[k]` holds the cross-products of (design, variables in `order`) over the
    `counts[k]` rows that have variable k (Anderson 1957).
    """
    size = len(order)
    width = products.shape[1] - size
    slopes, variances = np.zeros((size, width + size)), np.empty(size)
    for k, own in enumerate(products):
        at = width + k
        slopes[k, :at] = np.linalg.lstsq(own[:at, :at], own[:at, at])[0]
        variances[k] = (own[at, at] - slopes[k, :at] @ own[:at, at]) / counts[k]
    inverse = np.linalg.inv(np.eye(size) - slopes[:, width:])
    carried = inverse[np.argsort(order)]
    return carried @ slopes[:, :width], (carried * variances) @ carried.T
