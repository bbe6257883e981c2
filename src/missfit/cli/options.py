"""The options of every command that fits a model, as the keywords of `fit`."""

from dataclasses import dataclass, field
from typing import Any, Literal

from cyclopts import Parameter

from missfit.cli import assignments
from missfit.errors import ModelError


@Parameter(name="*", group="The model")
@dataclass(frozen=True)
class Modelling:
    """The model's keywords.

    Parameters
    ----------
    family
        NAME for the first equation, or RESPONSE=NAME. Repeatable. A beta or a
        Dirichlet takes options, as in "beta(bounds=(0,100), boundary=squeeze)".
    auxiliary
        A column that helps predict what is missing. Repeatable.
    covariates
        How incomplete predictors without an equation are modelled.
        The default is auto.
    bounds
        VARIABLE=LOWER,UPPER: where its missing values lie. Each end is a number, a
        column, or empty. Repeatable.
    reasons
        VARIABLE=COLUMN: where its reasons are, if not VARIABLE__reason. Repeatable.
    causes
        Whether a variable's causes act in the order listed, the default, or compete.
    waves
        A,B,C: variables measured in turn, with monotone dropout.
    correlated
        Give the equations jointly normal errors, as in Heckman's model.
    cells
        A category in each of whose cells the coefficients differ. Repeatable.
    per_cell
        Another parameter that differs by cell, as in "cut(z)". Repeatable.
    latent
        The name of a normal variable that no row shows. Repeatable.
    fixed
        Hold a parameter at a value, as in "y~x=0.5". Repeatable.
    equal
        Tie parameters together, as in "y~x=y~z". Repeatable.
    """

    family: list[str] = field(default_factory=list)
    auxiliary: list[str] = field(default_factory=list)
    covariates: Literal["auto", "normal", "saturated"] = "auto"
    bounds: list[str] = field(default_factory=list)
    reasons: list[str] = field(default_factory=list)
    causes: Literal["ordered", "competing"] = "ordered"
    waves: list[str] = field(default_factory=list)
    correlated: bool = False
    cells: list[str] = field(default_factory=list)
    per_cell: list[str] = field(default_factory=list)
    latent: list[str] = field(default_factory=list)
    fixed: list[str] = field(default_factory=list)
    equal: list[str] = field(default_factory=list)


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


def model_keywords(formulas: list[str], modelling: Modelling) -> dict[str, Any]:
    def names(texts: list[str]) -> list[str]:
        return [name for text in texts for name in assignments.items(text)]

    return {
        "family": assignments.families(modelling.family, formulas[0]),
        "auxiliary": modelling.auxiliary,
        "covariates": modelling.covariates,
        "bounds": assignments.bounds(modelling.bounds),
        "reasons": assignments.mapping("--reasons", modelling.reasons, "y=why"),
        "causes": modelling.causes,
        "waves": names(modelling.waves),
        "correlated": modelling.correlated,
        "cells": names(modelling.cells),
        "per_cell": modelling.per_cell,
        "latent": names(modelling.latent),
        "fixed": assignments.fixed_values(modelling.fixed) or None,
        "equal": assignments.equal_groups(modelling.equal),
    }


def keywords(
    formulas: list[str],
    modelling: Modelling,
    sampling: Sampling,
    estimation: Estimation,
) -> dict[str, Any]:
    weights: object = sampling.weights
    if sampling.frequencies is not None:
        if weights is not None:
            raise ModelError("--weights and --frequencies were both given; use one.")
        from missfit.analysis.sampling import frequencies

        weights = frequencies(sampling.frequencies)
    return {
        **model_keywords(formulas, modelling),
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
