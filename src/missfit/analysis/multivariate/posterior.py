"""`Posterior`: a joint model's draws, their summaries and their convergence."""

from __future__ import annotations

import warnings
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from missfit.analysis.impute.request import read_count
from missfit.analysis.impute.result import Imputations
from missfit.analysis.multivariate.augmentation import Augmentation
from missfit.analysis.multivariate.base import JointEstimates
from missfit.analysis.multivariate.imputing import impute_from
from missfit.analysis.multivariate.views import Views
from missfit.display.progress import Progress
from missfit.display.text import listed
from missfit.errors import ConvergenceWarning, LimitError
from missfit.inference.multivariate.chains import (
    LEAST_EFFECTIVE,
    MAX_NUMBERS,
    MOST_R_HAT,
    USUAL_DRAWS,
    Chains,
    steps_to_forget,
)
from missfit.inference.multivariate.uncertainty import View
from missfit.numerics.arrays import Array
from missfit.numerics.parallel import numerical_work

SLOWEST = "slowest direction"
_LEAST_WARMUP = 100


class Posterior(JointEstimates):
    """Estimates are posterior means, errors their deviations, and limits quantiles.

    Attributes
    ----------
    diagnostics
        Rank-normalised split R-hat, and bulk and tail effective sizes, of each
        parameter and of the direction in which EM is slowest.
    converged
        Whether every R-hat is under 1.01, and every effective size over 400.
    """

    def __init__(self, job: Augmentation, chains: Chains, warmup: int) -> None:
        super().__init__(chains, Views(job.problem), job.notes, job.failure)
        self._job, self._chains, self.warmup = job, chains, warmup
        self._title += ": posterior"
        self.seed = job.sampler.seed
        if job.problem.is_t and (chains.draws(self._views.df) <= 2).any():
            self.notes.append(
                "Some draws have df of 2 or less, and so no covariance. Use scale and "
                "corr."
            )
        watched = [*self._names, SLOWEST][: len(chains.diagnostics.r_hat)]
        self.diagnostics = pd.DataFrame(asdict(chains.diagnostics), watched)
        if slow := list(self.diagnostics.index[chains.diagnostics.unsettled]):
            self._inherited_warning = (
                f"The chains did not converge: {listed(slow, 5)} need an R-hat under "
                f"{MOST_R_HAT} and effective sizes over {LEAST_EFFECTIVE}. Raise "
                "draws, or give a ridge if the data are sparse."
            )

    @property
    def draws(self) -> dict[str, Array]:
        """Each parameter's, of shape (chain, draw), for ArviZ's `from_dict`."""
        assert self._draws is not None
        return dict(
            zip(self._names, np.moveaxis(self._draws, 2, 0).copy(), strict=True)
        )

    def impute(
        self, m: int | None = None, *, iterations: int | None = None
    ) -> Imputations:
        """Proper imputations under the same prior and seed, each from its own chain."""
        with numerical_work():
            return impute_from(self._job, m, iterations)

    def _heading(self, exponentiate: bool) -> str:
        return super()._heading(exponentiate) if exponentiate else "Mean"

    def _extra_columns(self) -> dict[str, Array]:
        return {"R-hat": self._chains.diagnostics.r_hat[: len(self._names)]}

    def _facts(self) -> list[tuple[str, str]]:
        chains, draws, _ = self._chains.thetas.shape
        least = self.diagnostics[["ess_bulk", "ess_tail"]].min().min()
        return [
            *super()._facts(),
            (
                "Draws",
                f"{chains} chains of {draws:,}, after {self.warmup:,} to warm up",
            ),
            ("Seed", str(self.seed)),
            ("Effective size", f"at least {least:,.0f}"),
        ]


def posterior_of(job: Augmentation, draws: Any, chains: Any, warmup: Any) -> Posterior:
    draws = read_count("draws", draws, 1_000_000, 10)
    chains = read_count("chains", chains, 100, 2) or 4
    warmup = read_count("warmup", warmup, 1_000_000, 0)
    if warmup is None:
        warmup = max(steps_to_forget(job.rate, 1e-4), _LEAST_WARMUP)
    size = len(job.sampler.theta)
    if chains * (warmup + (draws or USUAL_DRAWS)) * size > MAX_NUMBERS:
        raise LimitError(
            f"The draws of {size:,} parameters would be over the limit of "
            f"{MAX_NUMBERS:,} numbers. Lower draws, or name fewer columns; impute() "
            "keeps no draws."
        )
    watched = partial(_watched, Views(job.problem).parameters().view, job.slowest)
    with (
        Progress(job.problem.request.control.progress) as progress,
        job.problem.naming(),
    ):
        found = job.sampler.chains(chains, draws, warmup, watched, progress)
    posterior = Posterior(job, found, warmup)
    if warning := posterior._warning():
        warnings.warn(warning, ConvergenceWarning, stacklevel=3)
    return posterior


def _watched(view: View, slowest: Array | None, thetas: Array) -> Array:
    if slowest is None:
        return view(thetas)
    return np.column_stack([view(thetas), thetas @ slowest])
