"""The logistic regression that a general location model implies."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from missfit.analysis.multivariate.views import Views
from missfit.errors import ModelError
from missfit.inference.multivariate.reported import Report
from missfit.numerics.arrays import Array, Index


def logistic_report(views: Views, place: int) -> Report:
    """Each level of one variable against its first, in each cell of the others."""
    categories, means = views.categories, views.problem.means
    if means is None:
        raise ModelError("Only a general location model implies a logistic regression.")
    numbered = np.where(categories.allowed, categories.allowed.cumsum() - 1, -1)
    cells = np.moveaxis(numbered.reshape(categories.shape), place, 0)
    cells = cells.reshape(len(cells), -1)
    others = [j for j in range(len(categories.shape)) if j != place]
    suffixes = [""]
    if others:
        levels = np.indices([categories.shape[j] for j in others]).reshape(
            len(others), -1
        )
        suffixes = [f"@{label}" for label in categories.labels_of(others, levels)]
    level, stratum = np.argwhere((cells[1:] >= 0) & (cells[0] >= 0)).T
    # Slopes are shared, unless the means have an interaction with the outcome.
    shared = all(len(term) == 1 for term in means.terms if place in term)
    sloped = np.unique(level, return_index=True)[1] if shared else np.arange(len(level))

    outcome = categories.variables[place]
    name, labels = outcome.column.name, outcome.labels
    prefixes = [f"{name}[{x}]~" if len(labels) > 2 else "" for x in labels[1:]]
    names = [
        f"{prefixes[k]}Intercept{suffixes[g]}"
        for k, g in zip(level, stratum, strict=True)
    ]
    names += [
        f"{prefixes[level[k]]}{x}{'' if shared else suffixes[stratum[k]]}"
        for k in sloped
        for x in views.numbers.names
    ]
    view = _Contrasts(views, cells[level + 1, stratum], cells[0, stratum], sloped)
    events = f"{labels[1]} against" if len(labels) == 2 else "each level against"
    title = f"Implied logistic regression of {name}: {events} {labels[0]}"
    df = views.problem.rows.freedom(math.inf)
    return Report(title, names, view, df, ratio="odds ratio")


@dataclass(frozen=True)
class _Contrasts:
    r"""Intercepts, $\log(\pi_1/\pi_0) - \beta'(\mu_1 + \mu_0)/2$, and then slopes.

    Those are $\beta = \Sigma^{-1}(\mu_1 - \mu_0)$, of the contrasts in `sloped`.
    """

    views: Views
    events: Index
    references: Index
    sloped: Index

    def __call__(self, theta: Array) -> Array:
        views, scales = self.views, self.views.numbers.scales[:, None]
        means, shares = views.cell_means(theta), views.probabilities(theta)
        first, second = means[..., self.events], means[..., self.references]
        standard = views.scale(theta) / scales / scales.T
        slopes = np.linalg.solve(standard, (first - second) / scales) / scales
        odds = np.log(shares[..., self.events] / shares[..., self.references])
        intercepts = odds - (slopes * (first + second)).sum(axis=-2) / 2
        own = slopes[..., self.sloped].mT
        flat = own.reshape(*own.shape[:-2], own.shape[-2] * own.shape[-1])
        return np.concatenate([intercepts, flat], axis=-1)
