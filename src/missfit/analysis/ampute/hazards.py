"""The causes of one variable's gaps, in the rows that have a value to lose."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from missfit.analysis.ampute.intercepts import ROUNDING, competing_intercepts, intercept
from missfit.errors import ModelError
from missfit.families import Binomial
from missfit.families.links import LINKS
from missfit.model.derived import Gap
from missfit.model.equation import Equation
from missfit.numerics.arrays import Array, Index
from missfit.numerics.rules import log_sum


class Hazards:
    def __init__(
        self, equations: Sequence[Equation], eta: Sequence[Array], competing: bool
    ) -> None:
        self.gaps = [e.gap for e in equations if e.gap]
        families = (e.family for e in equations)
        self._links = [LINKS[f.link] for f in families if isinstance(f, Binomial)]
        self._eta = np.array(eta)
        self._competing = competing and len(equations) > 1

    def solve(self, rates: Mapping[Gap, float], at_risk: Array) -> None:
        """Add the intercepts. `at_risk` is the share of the table in each row."""
        if self._competing:
            return self._solve_together(rates, at_risk)
        for k, gap in enumerate(self.gaps):
            if k:
                at_risk = at_risk * (1 - self._hazard(k - 1))
            if gap in rates:
                reach = _within_reach([gap], rates[gap], at_risk)
                share = rates[gap] / reach if reach else 0.0
                share = 1 - share if gap.observed else share
                self._eta[k] += intercept(
                    self._links[k], self._eta[k], at_risk / reach, share
                )

    def draw(self, rng: np.random.Generator) -> tuple[Index, Array]:
        """Each row's cause, or one past the last for none; and its chance of none."""
        if self._competing:
            below = np.cumsum(self._chances()[1:], axis=0)
        else:
            spared = [1 - self._hazard(k) for k in range(len(self.gaps))]
            below = 1 - np.cumprod(spared, axis=0)
        return (rng.random(below.shape[1]) >= below).sum(axis=0), 1 - below[-1]

    def _hazard(self, k: int) -> Array:
        chance = self._links[k].cdf(self._eta[k])
        return 1 - chance if self.gaps[k].observed else chance

    def _chances(self) -> Array:
        return log_sum(self._with_none(self._eta))[1]

    def _solve_together(self, rates: Mapping[Gap, float], at_risk: Array) -> None:
        wanted = np.array([rates.get(gap, np.nan) for gap in self.gaps])
        free = wanted > 0
        self._eta[wanted == 0] = -np.inf
        named = [gap for gap in self.gaps if gap in rates]
        reach = _within_reach(named, wanted[free].sum(), at_risk)
        if not (reach and free.any()):
            return
        rest = log_sum(self._with_none(self._eta[~free]))[0]
        self._eta[free] += competing_intercepts(
            self._eta[free], rest, at_risk / reach, wanted[free] / reach
        )[:, None]
        if not np.abs(self._chances()[1:] @ at_risk - wanted)[free].max() < 1e-6:
            raise ModelError(
                f"No intercepts were found that give {_spelt(named)} their rates. Make "
                "the slopes less steep, or use causes='ordered'."
            )

    @staticmethod
    def _with_none(eta: Array) -> Array:
        return np.vstack([np.zeros(eta.shape[1]), eta])


def _within_reach(gaps: Sequence[Gap], rate: float, at_risk: Array) -> float:
    """The share of the table that is at risk, which no rate can pass."""
    reach = float(at_risk.sum())
    if rate > reach + ROUNDING:
        raise ModelError(
            f"{_spelt(gaps)} cannot remove {rate:.4g} of the rows, as only {reach:.4g} "
            "are left after existing gaps, earlier waves and earlier causes. Lower "
            "this rate or an earlier one; they add up."
        )
    return reach


def _spelt(gaps: Sequence[Gap]) -> str:
    return " and ".join(gap.spelling for gap in gaps)
