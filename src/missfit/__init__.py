"""Regression with missing data, by maximum likelihood from every row."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from missfit.errors import (
    CodeWarning,
    ConvergenceWarning,
    DataError,
    ImputationWarning,
    LimitError,
    MissfitError,
    ModelError,
    NotIdentifiedError,
)

if TYPE_CHECKING:
    from missfit import datasets, families, multivariate
    from missfit.analysis.ampute.verb import ampute
    from missfit.analysis.bootstrap import bootstrap
    from missfit.analysis.compare import Comparison, compare
    from missfit.analysis.describe.result import Description
    from missfit.analysis.describe.verb import describe
    from missfit.analysis.fill import fill, filled_mean
    from missfit.analysis.fit import fit, ignorability
    from missfit.analysis.impute.result import Imputations
    from missfit.analysis.impute.verb import impute
    from missfit.analysis.influence import Influence
    from missfit.analysis.mechanism_test import MechanismTest
    from missfit.analysis.mechanisms import Mechanisms, mechanisms
    from missfit.analysis.mixture.verb import PatternMixture, pattern_mixture
    from missfit.analysis.model_file.verb import read_model
    from missfit.analysis.planning.forms import split_form, two_phase
    from missfit.analysis.planning.result import Plan
    from missfit.analysis.planning.verb import plan
    from missfit.analysis.pooled.verb import pool, pool_tests
    from missfit.analysis.result import Fit
    from missfit.analysis.sampling import frequencies
    from missfit.analysis.saving.verb import load
    from missfit.analysis.sensitivity.result import Sensitivity
    from missfit.analysis.sensitivity.verb import sensitivity
    from missfit.analysis.simulate import simulate
    from missfit.analysis.study.result import Study
    from missfit.analysis.study.verb import study
    from missfit.analysis.weighting.result import Weights
    from missfit.analysis.weighting.verb import weights
    from missfit.data.codes import decode
    from missfit.data.readers import read
    from missfit.inference.estimate import Control
    from missfit.inference.estimates import Estimates
    from missfit.inference.pooling import Pooled
    from missfit.model.spec import Model

__all__ = [
    "CodeWarning",
    "Comparison",
    "Control",
    "ConvergenceWarning",
    "DataError",
    "Description",
    "Estimates",
    "Fit",
    "ImputationWarning",
    "Imputations",
    "Influence",
    "LimitError",
    "MechanismTest",
    "Mechanisms",
    "MissfitError",
    "Model",
    "ModelError",
    "NotIdentifiedError",
    "PatternMixture",
    "Plan",
    "Pooled",
    "Sensitivity",
    "Study",
    "Weights",
    "ampute",
    "bootstrap",
    "compare",
    "datasets",
    "decode",
    "describe",
    "families",
    "fill",
    "filled_mean",
    "fit",
    "frequencies",
    "ignorability",
    "impute",
    "load",
    "mechanisms",
    "multivariate",
    "pattern_mixture",
    "plan",
    "pool",
    "pool_tests",
    "read",
    "read_model",
    "sensitivity",
    "simulate",
    "split_form",
    "study",
    "two_phase",
    "weights",
]

# Loaded on first use, so that `missfit --help` need not import pandas.
_HOMES = {
    "Comparison": "analysis.compare",
    "Control": "inference.estimate",
    "Description": "analysis.describe.result",
    "Estimates": "inference.estimates",
    "Fit": "analysis.result",
    "Imputations": "analysis.impute.result",
    "Influence": "analysis.influence",
    "MechanismTest": "analysis.mechanism_test",
    "Mechanisms": "analysis.mechanisms",
    "Model": "model.spec",
    "PatternMixture": "analysis.mixture.verb",
    "Plan": "analysis.planning.result",
    "Pooled": "inference.pooling",
    "Sensitivity": "analysis.sensitivity.result",
    "Study": "analysis.study.result",
    "Weights": "analysis.weighting.result",
    "ampute": "analysis.ampute.verb",
    "bootstrap": "analysis.bootstrap",
    "compare": "analysis.compare",
    "decode": "data.codes",
    "describe": "analysis.describe.verb",
    "fill": "analysis.fill",
    "filled_mean": "analysis.fill",
    "fit": "analysis.fit",
    "frequencies": "analysis.sampling",
    "ignorability": "analysis.fit",
    "impute": "analysis.impute.verb",
    "load": "analysis.saving.verb",
    "mechanisms": "analysis.mechanisms",
    "pattern_mixture": "analysis.mixture.verb",
    "plan": "analysis.planning.verb",
    "pool": "analysis.pooled.verb",
    "pool_tests": "analysis.pooled.verb",
    "read": "data.readers",
    "read_model": "analysis.model_file.verb",
    "sensitivity": "analysis.sensitivity.verb",
    "simulate": "analysis.simulate",
    "split_form": "analysis.planning.forms",
    "study": "analysis.study.verb",
    "two_phase": "analysis.planning.forms",
    "weights": "analysis.weighting.verb",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"missfit.{_HOMES[name]}"), name)
    if name in ("datasets", "families", "multivariate"):
        return import_module(f"missfit.{name}")
    if name == "__version__":
        return import_module("importlib.metadata").version("missfit")
    raise AttributeError(f"module 'missfit' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
