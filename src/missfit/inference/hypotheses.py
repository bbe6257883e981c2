"""The result of a test, and the Wald test of linear constraints."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc, fdtrc

from missfit.display.text import number, p_statement, printable
from missfit.errors import ModelError
from missfit.numerics.arrays import Array

# Both are relative, so no decision depends on the units of a parameter.
_CANCELLED = 1e-11
_SINGULAR = 1e-13


@dataclass(frozen=True, repr=False)
class Test:
    """A chi-square `statistic` on `df` degrees of freedom.

    Where `df_denom` is finite, `pvalue` refers `statistic / df` to an F distribution.
    A pooled test has `riv`, the relative increase in variance that is due to the gaps.
    """

    __test__ = False

    statistic: float
    df: int
    pvalue: float
    name: str = "Test"
    df_denom: float = math.inf
    riv: float = 0.0

    @property
    def fvalue(self) -> float:
        return self.statistic / self.df

    @classmethod
    def chi_square(
        cls, name: str, statistic: float, df: int, df_denom: float = math.inf
    ) -> Test:
        # Rounding can leave a likelihood ratio just below zero.
        statistic = max(float(statistic), 0.0)
        if math.isinf(df_denom):
            pvalue = chdtrc(df, statistic)
        else:
            pvalue = fdtrc(df, df_denom, statistic / df)
        return cls(statistic, int(df), float(pvalue), name, float(df_denom))

    def __repr__(self) -> str:
        parts = [f"chi-square = {number(self.statistic)} on {self.df} df"]
        if math.isfinite(self.df_denom):
            degrees = f"{self.df}, {round(self.df_denom, 1):.10g}"
            parts.append(f"F({degrees}) = {number(self.fvalue)}")
        parts.append(p_statement(self.pvalue))
        return f"{printable(self.name)}: {', '.join(parts)}"


def wald_test(
    matrix: Array,
    target: Array,
    label: str,
    values: Array,
    covariance: Array,
    df: Array,
) -> Test:
    r"""Test $Rb = q$ by $(Rb - q)^\top (R V R^\top)^{-} (Rb - q)$.

    Redundant constraints are dropped. The denominator degrees of freedom are the
    smallest among the parameters involved.
    """
    name = f"Wald test of {label}"
    variance = np.diag(covariance)
    involved = matrix.any(axis=0)
    fixed, free = involved & (variance == 0), involved & (variance != 0)
    covariance = covariance[np.ix_(free, free)]
    if not np.isfinite(covariance).all() or (variance[free] < 0).any():
        count = len(_independent(matrix, np.zeros(len(matrix)), label)[0])
        return Test.chi_square(name, math.nan, count)
    error = np.sqrt(variance[free])
    target = _subtract(target, matrix[:, fixed] @ values[fixed])
    matrix, target = _independent(matrix[:, free] * error, target, label)
    scaled = values[free] / error
    correlation = covariance / error / error[:, None]
    spread, directions = np.linalg.eigh(matrix @ correlation @ matrix.T)
    distance = (matrix @ scaled - target) @ directions
    varies = spread > _SINGULAR * spread.max(initial=1.0)
    rounding = 1e-6 * np.abs(scaled).max(initial=1.0)
    if not varies.any() or (np.abs(distance[~varies]) > rounding).any():
        raise ModelError(
            f"{label!r} cannot be tested, because some of it has no sampling "
            "variance: parameters are fixed or tied, or there are too few clusters. "
            "Test fewer constraints, on free parameters."
        )
    statistic = np.sum(distance[varies] ** 2 / spread[varies])
    return Test.chi_square(name, statistic, int(varies.sum()), float(df[free].min()))


def _independent(matrix: Array, target: Array, label: str) -> tuple[Array, Array]:
    """Equivalent independent constraints, each with a largest multiplier of 1.

    Elimination, unlike a singular value cut-off, keeps both of `a + b` and `a - b`
    when a's standard error dwarfs b's.
    """
    rows = np.column_stack([matrix, target])
    kept = np.zeros(len(rows), dtype=bool)
    for k in range(len(rows)):
        if rows[k, :-1].any():
            pivot = np.abs(rows[k, :-1]).argmax()
            rows[k] /= rows[k, pivot]
            later = rows[k + 1 :]
            later[:] = _subtract(later, np.outer(later[:, pivot], rows[k]))
            kept[k] = True
        elif rows[k, -1]:
            raise ModelError(
                f"{label!r} cannot hold: its constraints contradict each other or "
                "a fixed parameter. Remove the one in conflict."
            )
    return rows[kept, :-1], rows[kept, -1]


def _subtract(left: Array, right: Array) -> Array:
    """The difference, exactly zero where only rounding error is left."""
    difference = left - right
    return np.where(np.abs(difference) <= _CANCELLED * np.abs(left), 0.0, difference)
