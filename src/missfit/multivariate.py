"""Means, covariances and contingency tables from incomplete data."""

from missfit.analysis.multivariate.pairwise import Pairwise
from missfit.analysis.multivariate.posterior import Posterior
from missfit.analysis.multivariate.result import MultivariateFit
from missfit.analysis.multivariate.verbs import (
    general_location,
    loglinear,
    normal,
    pairwise,
    student_t,
)

__all__ = [
    "MultivariateFit",
    "Pairwise",
    "Posterior",
    "general_location",
    "loglinear",
    "normal",
    "pairwise",
    "student_t",
]
