"""How well the data tell a joint model's parts from each other."""

from __future__ import annotations

import numpy as np
from scipy.linalg import eigh

from missfit.display.text import listed
from missfit.inference.fitted import Fitted
from missfit.likelihood.factored.factors import groups_of
from missfit.numerics.arrays import Array

WEAK = 0.01


def weakest(fitted: Fitted) -> tuple[float, Array]:
    """The least eigenvalue of the scaled information, and its direction.

    Each linear predictor's block is scaled to the identity, so that neither centring
    nor collinearity among ordinary predictors counts.
    """
    model, basis = fitted.model, fitted.curvature.basis
    information = fitted.solution.totals.information
    block = np.arange(len(information))
    for e in model.equations:
        for place in e.places:
            block[place] = place.start
        block[e.cuts] = e.span.start
    within = information * (block[:, None] == block)
    values, vectors = eigh(basis.T @ information @ basis, basis.T @ within @ basis)
    direction = basis @ vectors[:, 0]
    return float(values[0]), direction * np.sqrt(np.abs(np.diag(information)))


def note_on_weakness(fitted: Fitted) -> str | None:
    model = fitted.model
    selected = any(len(group.members) > 1 for group in groups_of(model))
    if (
        fitted.failure
        or not (selected or model.latent)
        or not fitted.curvature.basis.size
    ):
        return None
    try:
        value, direction = weakest(fitted)
    except np.linalg.LinAlgError:  # a block is flat, which the curvature has reported
        return None
    if value >= WEAK:
        return None
    parameters = model.parameters
    large = np.abs(direction) > 0.3 * np.abs(direction[parameters.shown]).max()
    names = [parameters.names[k] for k in parameters.shown if large[k]]
    return (
        f"The model is weakly identified: the data can barely tell {listed(names)} "
        f"apart (the scaled information has an eigenvalue of {value:.2g}, below "
        f"{WEAK}). Trust profile() over the Wald intervals, or fix one of them."
    )
