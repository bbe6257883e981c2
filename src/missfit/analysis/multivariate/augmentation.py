"""Sets up data augmentation from a fit, for a posterior or for imputations."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from missfit.analysis.job import read_workers
from missfit.analysis.multivariate.priors import read_prior
from missfit.analysis.multivariate.problem import Problem
from missfit.analysis.multivariate.request import read_amount
from missfit.analysis.repeated import seed_for
from missfit.errors import LimitError, ModelError
from missfit.inference.multivariate.chains import Sampler
from missfit.inference.multivariate.fitted import JointFit
from missfit.numerics.arrays import Array

_MOST_CASES = 5_000_000
_LEVEL_RATE = 0.98  # where only the prior moves a chain


@dataclass(frozen=True)
class Augmentation:
    problem: Problem
    sampler: Sampler
    rate: float  # at which a chain forgets its start
    slowest: Array | None  # weights on theta, of EM's slowest direction
    notes: list[str]
    failure: str | None

    @staticmethod
    def of(
        problem: Problem,
        fitted: JointFit,
        failure: str | None,
        prior: Any,
        ridge: Any,
        seed: Any,
        n_jobs: Any,
    ) -> Augmentation:
        rows, model, theta = problem.rows, problem.fitted_model, fitted.theta
        if rows.sampling.design is not None:
            raise ModelError(
                "Data augmentation takes rows as independent and equally weighted, and "
                "this fit has a survey design. Use its sandwich or bootstrap errors, "
                "or mf.impute with the design."
            )
        ridge = problem.request.ridge if ridge is None else read_amount("ridge", ridge)
        stated, sentence = read_prior(problem, prior, ridge)
        if rows.is_weighted and problem.numbers is not None:
            if rows.count > _MOST_CASES:
                raise LimitError(
                    f"The frequencies count {rows.count:,} cases, each of which needs "
                    f"its own draws, and the limit is {_MOST_CASES:,}. Use the fit."
                )
            taken = np.repeat(np.flatnonzero(rows.used), model.weights.astype(int))
            model = problem.model(taken, np.ones(len(taken)))

        climb, slowest = fitted.maximum.climb, None
        rate = min(climb.rate, _LEVEL_RATE)
        if fitted.is_examined or fitted.is_cheap:
            curvature, metric = (
                fitted.curvature,
                np.ones(len(theta)) * climb.step.metric,
            )
            known = curvature.fractions[curvature.known].max(initial=0)
            rate = max(known, 0 if curvature.known.all() else _LEVEL_RATE)
            slowest = np.linalg.pinv(curvature.moves * metric[:, None])[-1] * metric
        if problem.categories is not None and not problem.table.saturated:
            rate = max(rate, min(climb.rate, _LEVEL_RATE))  # margins are drawn in turn
        if problem.df is None and len(theta) < model.size:  # the fit was the normal's
            theta = np.append(theta, math.log(50))
            slowest = None if slowest is None else np.append(slowest, 0)
        if problem.categories is not None:
            # Drawn a margin at a time, a chain cannot leave a cell of probability 0.
            table = problem.table
            counts = rows.count * np.exp(theta[-table.count :]) + stated.cell
            inside = table.maximise(table.start(None), counts, "em")[0]
            theta = np.append(theta[: -table.count], inside)
        sampler = Sampler(model, stated, theta, seed_for(seed), read_workers(n_jobs))
        notes = [*dict.fromkeys(problem.request.table.notes), sentence]
        failure = failure and f"The chains started from a failed fit. {failure}"
        return Augmentation(problem, sampler, rate, slowest, notes, failure)
