"""Regression with missing data, by maximum likelihood from every row."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from missfit.errors import (
    ConvergenceWarning,
    DataError,
    LimitError,
    MissfitError,
    ModelError,
    NotIdentifiedError,
)

if TYPE_CHECKING:
    from missfit import datasets, families
    from missfit.analysis.fit import fit
    from missfit.analysis.result import Fit
    from missfit.analysis.sampling import frequencies
    from missfit.analysis.simulate import simulate
    from missfit.data.readers import read
    from missfit.inference.estimate import Control
    from missfit.inference.estimates import Estimates
    from missfit.model.spec import Model

__all__ = [
    "Control",
    "ConvergenceWarning",
    "DataError",
    "Estimates",
    "Fit",
    "LimitError",
    "MissfitError",
    "Model",
    "ModelError",
    "NotIdentifiedError",
    "datasets",
    "families",
    "fit",
    "frequencies",
    "read",
    "simulate",
]

# Loaded on first use, so that `missfit --help` need not import pandas.
_HOMES = {
    "Control": "inference.estimate",
    "Estimates": "inference.estimates",
    "Fit": "analysis.result",
    "Model": "model.spec",
    "fit": "analysis.fit",
    "frequencies": "analysis.sampling",
    "read": "data.readers",
    "simulate": "analysis.simulate",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"missfit.{_HOMES[name]}"), name)
    if name in ("datasets", "families"):
        return import_module(f"missfit.{name}")
    if name == "__version__":
        return import_module("importlib.metadata").version("missfit")
    raise AttributeError(f"module 'missfit' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
