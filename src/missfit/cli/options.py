"""The options of every command that fits a model, as the keywords of `fit`."""

from dataclasses import dataclass
from typing import Any, Literal

from cyclopts import Parameter

from missfit.errors import ModelError


@Parameter(name="*", group="The sample")
@dataclass(frozen=True)
class Sampling:
    """Which rows count, and for how much.

    Parameters
    ----------
    cases
        Use every row, those whose response is seen, or those with no gap.
        The default is all.
    subset
        A condition on the rows, as in "age >= 18". It keeps the survey design.
    weights
        The column of sampling weights.
    frequencies
        The column that says how many cases each row stands for.
    cluster
        The column that identifies clusters.
    strata
        The column that identifies strata.
    """

    cases: Literal["all", "response", "complete"] = "all"
    subset: str | None = None
    weights: str | None = None
    frequencies: str | None = None
    cluster: str | None = None
    strata: str | None = None


@Parameter(name="*", group="Estimation")
@dataclass(frozen=True)
class Estimation:
    """How the likelihood is maximised.

    Parameters
    ----------
    cov
        The covariance of the estimates: observed, robust or bootstrap.
    method
        Direct maximisation (auto), EM by weights, or Monte Carlo EM.
    seed
        The seed for whatever is drawn at random.
    n_jobs
        The number of workers.
    max_iterations
        Give up after this many iterations.
    tolerance
        The tolerance for convergence.
    replicates
        The number of resamples for --cov bootstrap.
    no_progress
        Show no progress on standard error.
    """

    cov: str | None = None
    method: Literal["auto", "em", "mcem"] = "auto"
    seed: int | None = None
    n_jobs: int | None = None
    max_iterations: int | None = None
    tolerance: float | None = None
    replicates: int | None = None
    no_progress: bool = False

    def control(self) -> dict[str, Any] | None:
        settings = {
            "max_iterations": self.max_iterations,
            "tolerance": self.tolerance,
            "replicates": self.replicates,
            "progress": False if self.no_progress else None,
        }
        return {
            key: value for key, value in settings.items() if value is not None
        } or None


def keywords(sampling: Sampling, estimation: Estimation) -> dict[str, Any]:
    weights: object = sampling.weights
    if sampling.frequencies is not None:
        if weights is not None:
            raise ModelError("--weights and --frequencies were both given; use one.")
        from missfit.analysis.sampling import frequencies

        weights = frequencies(sampling.frequencies)
    return {
        "cases": sampling.cases,
        "subset": sampling.subset,
        "weights": weights,
        "cluster": sampling.cluster,
        "strata": sampling.strata,
        "cov": estimation.cov,
        "method": estimation.method,
        "seed": estimation.seed,
        "n_jobs": estimation.n_jobs,
        "control": estimation.control(),
    }
