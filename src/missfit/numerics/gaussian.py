"""Normal conditioning for many rows at once, each with its own gaps.

The batch is always the last axis: a small matrix has shape (m, m, n), so every
step is one contiguous array operation and no loop runs over rows or patterns.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_matrix

from missfit.numerics.arrays import Array, Index, Mask

LOG_2PI = float(np.log(2 * np.pi))


def invert(matrices: Array) -> Array:
    """Invert positive definite matrices in place; return their log determinants."""
    pivots = np.empty(matrices.shape[1:])
    for k in range(len(matrices)):
        pivots[k] = matrices[k, k]
        column = matrices[:, k] / pivots[k]
        row = matrices[k].copy()
        matrices -= column[:, None] * row
        matrices[k] = row / pivots[k]
        matrices[:, k] = -column
        matrices[k, k] = 1 / pivots[k]
    return np.asarray(np.log(pivots).sum(axis=0))


def cholesky(matrices: Array, least_pivot: float = 0.0) -> Array:
    """Lower factors. Pivots are raised to `least_pivot`; a zero one gives zeros."""
    roots = np.zeros_like(matrices)
    for k in range(len(matrices)):
        column = matrices[k:, k] - (roots[k:, :k] * roots[k, :k]).sum(axis=1)
        column[0] = np.maximum(column[0], least_pivot)
        roots[k:, k] = column / np.sqrt(np.where(column[0] > 1e-14, column[0], np.inf))
    return roots


def solve_upper(roots: Array, right: Array) -> Array:
    """Solve L'x = right, for lower factors L; `right` has shape (m, ..., n)."""
    solution = np.empty(np.broadcast_shapes(right.shape, roots.shape[-1:]))
    for k in reversed(range(len(roots))):
        known = sum(roots[j, k] * solution[j] for j in range(k + 1, len(roots)))
        solution[k] = (right[k] - known) / roots[k, k]
    return solution


def solve(roots: Array, right: Array) -> Array:
    """Solve LL'x = right."""
    # Reversing both axes turns the forward substitution into a backward one.
    half = solve_upper(roots[::-1, ::-1].swapaxes(0, 1), right[::-1])[::-1]
    return solve_upper(roots, half)


@dataclass(frozen=True)
class Batch:
    """The columns that lack the same number, m, of variables."""

    columns: Index  # (n,)
    variables: Index  # (m, n)
    cells: Index  # (m, n): flat positions in a (variables, columns) array
    pairs: Index  # (m, m, n): flat positions in a (variables, variables) array


class Gaps:
    """Which of J normal variables each of N columns lacks."""

    def __init__(self, missing: Mask) -> None:
        self.shape = size, width = missing.shape
        self.counts = missing.sum(axis=0)
        self.batches = []
        by_column = np.ascontiguousarray(missing.T)
        for count in np.flatnonzero(np.bincount(self.counts)[1:]) + 1:
            columns = np.flatnonzero(self.counts == count)
            places = np.flatnonzero(by_column[columns]).reshape(-1, count)
            variables = np.ascontiguousarray(places.T) - np.arange(len(columns)) * size
            cells = variables * width + columns
            pairs = variables[:, None] * size + variables
            self.batches.append(Batch(columns, variables, cells, pairs))

    def condition(self, precision: Array, pull: Array) -> tuple[Array, Spread, Array]:
        r"""Integrate $\exp(u'b - u'\Lambda u/2)$ over each column's missing u.

        Returns the means $\Lambda_{mm}^{-1} b_m$ (zero where nothing is missing), the
        covariances $\Lambda_{mm}^{-1}$ and their log determinants. `pull` is b.
        """
        mean = np.zeros(self.shape)
        log_determinant = np.zeros(self.shape[1])
        covariances = []
        for batch in self.batches:
            covariance = precision.take(batch.pairs)
            log_determinant[batch.columns] = -invert(covariance)
            shift = np.einsum("jkn,kn->jn", covariance, pull.take(batch.cells))
            mean.ravel()[batch.cells] = shift
            covariances.append(covariance)
        return mean, Spread(self, covariances), log_determinant

    def unit_vectors(self, position: int) -> Array:
        """Indicators of each column's first, second, ... missing variable."""
        vectors = np.zeros(self.shape)
        for batch in self.batches:
            vectors.ravel()[batch.cells[position : position + 1]] = 1
        return vectors

    @cached_property
    def by_pair(self) -> tuple[Index, Index, Index, Index]:
        """All covariance entries with j <= k, sorted by the pair (j, k).

        Returns their positions among the flattened covariances, their columns, the
        distinct pairs, and where each pair's run starts and ends.
        """
        pairs = np.concatenate([b.pairs.ravel() for b in self.batches])
        columns = np.concatenate(
            [np.tile(b.columns, len(b.variables) ** 2) for b in self.batches]
        )
        upper = np.concatenate(
            [(b.variables[:, None] <= b.variables).ravel() for b in self.batches]
        )
        entries = np.flatnonzero(upper)
        keys = pairs[entries].astype(np.min_scalar_type(self.shape[0] ** 2))
        entries = entries[np.argsort(keys, kind="stable")]
        counts = np.bincount(keys)
        present = np.flatnonzero(counts)
        bounds = np.concatenate([[0], np.cumsum(counts[present])])
        return entries, columns[entries], present, bounds


@dataclass(frozen=True)
class Spread:
    """A covariance matrix C for each column, stored for its missing variables only."""

    gaps: Gaps
    covariances: list[Array]

    def _each(self) -> zip[tuple[Batch, Array]]:
        return zip(self.gaps.batches, self.covariances, strict=True)

    def total(self, weights: Array) -> Array:
        """The weighted sum of C over columns, shape (J, J)."""
        size = self.gaps.shape[0]
        total = np.zeros(size * size)
        for batch, covariance in self._each():
            weighted = (covariance * weights[batch.columns]).ravel()
            total += np.bincount(batch.pairs.ravel(), weighted, size * size)
        return total.reshape(size, size)

    def times(self, vectors: Array) -> Array:
        """C v for each column; `vectors` has shape (J, N)."""
        product = np.zeros(self.gaps.shape)
        for batch, covariance in self._each():
            own = vectors.take(batch.cells)
            product.ravel()[batch.cells] = np.einsum("jkn,kn->jn", covariance, own)
        return product

    def without(self, directions: list[Array]) -> Spread:
        """C minus the outer product of each direction."""
        remaining = []
        for batch, covariance in self._each():
            owns = (direction.take(batch.cells) for direction in directions)
            remaining.append(covariance - sum(own[:, None] * own for own in owns))
        return Spread(self.gaps, remaining)

    def dense(self) -> Array:
        """Shape (J, J, N), zero where a variable is seen."""
        size, width = self.gaps.shape
        dense = np.zeros((size, size, width))
        for batch, covariance in self._each():
            dense.ravel()[batch.pairs * width + batch.columns] = covariance
        return dense

    def quadratic_covariance(
        self, slopes: Array, means: Array, weights: Array
    ) -> Array:
        r"""The summed covariance of P quadratic functions of a normal vector z.

        The first J entries of z have covariance C; the others are constant. Function
        p has gradient $B_p z$ in those J entries, so with $\bar z$ the mean,

        $$Cov(p, q) = \sum_{jk} C_{jk} B_{pj} (\bar z \bar z' + C/2) B_{qk}'.$$

        Parameters
        ----------
        slopes
            B, shape (P, J, Z).
        means, weights
            Shapes (Z, K, N) and (K, N): K weighted values of the mean per column.
        """
        count, size, length = slopes.shape
        entries, columns, pairs, bounds = self.gaps.by_pair
        values = np.concatenate([c.ravel() for c in self.covariances])[entries]
        scaled = np.ascontiguousarray((means * np.sqrt(weights)).T)
        moments = np.empty((len(pairs), length, length))
        for k in range(len(pairs)):
            run = slice(bounds[k], bounds[k + 1])
            own = scaled.take(columns[run], axis=0)
            weighted = own * values[run, None, None]
            moments[k] = weighted.reshape(-1, length).T @ own.reshape(-1, length)

        values *= np.sqrt(weights.sum(axis=0) / 2)[columns]
        sparse = csr_matrix((values, columns, bounds), (len(pairs), len(scaled)))
        products = (sparse @ sparse.T).toarray()
        first, second = np.divmod(pairs, size)
        moments[:, first, second] += products
        moments[:, second, first] += products * (first != second)

        tensor = np.zeros((size, length, size, length))
        tensor[first, :, second] = tensor[second, :, first] = moments
        flat = slopes.reshape(count, size * length)
        return np.asarray(flat @ tensor.reshape(size * length, -1) @ flat.T)


def pairwise_moments(values: Array, weights: Array) -> tuple[Array, Array]:
    """Means and a positive definite covariance of variables (rows) with gaps.

    Only a starting point: each correlation uses the columns that have both values.
    """
    seen = ~np.isnan(values)
    filled = np.where(seen, values, 0.0)
    present = (seen * weights).T
    with np.errstate(all="ignore"):
        counts = seen @ present
        means = filled @ present / counts
        variances = np.square(filled) @ present / counts - means**2
        cross = (filled * weights) @ filled.T / counts - means * means.T
        correlation = cross / np.sqrt(variances * variances.T)
    correlation[~(np.minimum(variances, variances.T) > 1e-12)] = 0
    np.fill_diagonal(correlation, 1)
    eigenvalues, vectors = np.linalg.eigh(correlation)
    floor = max(-eigenvalues[0], 1e-14)
    repaired = (vectors * np.maximum(eigenvalues, floor)) @ vectors.T
    deviations = np.sqrt(np.fmax(np.diag(variances), 1e-12))
    return np.nan_to_num(np.diag(means)), repaired * np.outer(deviations, deviations)
