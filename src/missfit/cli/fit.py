"""`missfit fit`."""

import json
import math
import warnings
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter

from missfit.cli import assignments
from missfit.cli.source import Reading, load
from missfit.cli.terminal import complain, show
from missfit.errors import ModelError

if TYPE_CHECKING:
    from missfit.analysis.result import Fit

NOT_CONVERGED = 1


@Parameter(name="*", group="The model")
@dataclass(frozen=True)
class Modelling:
    """The model's keywords.

    Parameters
    ----------
    family
        NAME for the first equation, or RESPONSE=NAME. Repeatable.
    auxiliary
        A column that helps predict what is missing. Repeatable.
    covariates
        How incomplete predictors without an equation are modelled.
        The default is auto.
    fixed
        Hold a parameter at a value, as in "y~x=0.5". Repeatable.
    equal
        Tie parameters together, as in "y~x=y~z". Repeatable.
    """

    family: list[str] = field(default_factory=list)
    auxiliary: list[str] = field(default_factory=list)
    covariates: Literal["auto", "normal", "saturated"] = "auto"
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
        The covariance of the estimates, such as observed or robust.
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
    no_progress
        Show no progress on standard error.
    """

    cov: str | None = None
    method: Literal["auto", "em", "mcem"] = "auto"
    seed: int | None = None
    n_jobs: int | None = None
    max_iterations: int | None = None
    tolerance: float | None = None
    no_progress: bool = False

    def control(self) -> dict[str, Any] | None:
        settings = {
            "max_iterations": self.max_iterations,
            "tolerance": self.tolerance,
            "progress": False if self.no_progress else None,
        }
        return {
            key: value for key, value in settings.items() if value is not None
        } or None


def fit(
    data: str,
    formula: list[str],
    /,
    *,
    as_json: Annotated[bool, Parameter(name="--json")] = False,
    exponentiate: bool = False,
    modelling: Modelling | None = None,
    sampling: Sampling | None = None,
    estimation: Estimation | None = None,
    reading: Reading | None = None,
) -> int:
    """Fit a regression by maximum likelihood, using the incomplete rows too.

    Example: missfit fit example:airquality "Ozone ~ Solar_R + Wind + Temp"

    Parameters
    ----------
    data
        A CSV, TSV or Parquet file, or example:NAME for a bundled data set.
    formula
        The analysis, as in "y ~ x + z", then any further equations.
    as_json
        Print one JSON object in place of the summary.
    exponentiate
        Show odds ratios or rate ratios in the summary.
    """
    if as_json and exponentiate:
        raise ModelError(
            "--json gives coefficients and their standard errors, which "
            "--exponentiate does not apply to; leave one of them out."
        )
    keywords = _keywords(
        formula,
        modelling or Modelling(),
        sampling or Sampling(),
        estimation or Estimation(),
    )
    table = load(data, reading or Reading())
    reader_notes = table.attrs.pop("notes", [])

    from missfit.analysis.fit import fit as fit_model

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        result = fit_model(formula, table, **keywords)
    for sentence in dict.fromkeys(str(warning.message) for warning in caught):
        complain(sentence)

    if as_json:
        print(_to_json(result, reader_notes))
    else:
        show(str(result.summary(exponentiate=exponentiate)))
        if reader_notes:
            show("\n".join(["", "Reading the file", *(f"- {n}" for n in reader_notes)]))
    return 0 if result.converged else NOT_CONVERGED


def _keywords(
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
        "family": assignments.families(modelling.family, formulas[0]),
        "auxiliary": modelling.auxiliary,
        "covariates": modelling.covariates,
        "fixed": assignments.fixed_values(modelling.fixed) or None,
        "equal": assignments.equal_groups(modelling.equal),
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


def _to_json(result: "Fit", reader_notes: list[str]) -> str:
    record = {
        "params": {str(term): _finite(x) for term, x in result.params.items()},
        "bse": {str(term): _finite(x) for term, x in result.bse.items()},
        "llf": _finite(result.llf),
        "nobs": int(result.nobs) if result.nobs % 1 == 0 else float(result.nobs),
        "converged": bool(result.converged),
        "notes": [*reader_notes, *result.notes],
    }
    return json.dumps(record, indent=2, allow_nan=False)


def _finite(number: float) -> float | None:
    """JSON has no NaN or infinity."""
    return float(number) if math.isfinite(number) else None
