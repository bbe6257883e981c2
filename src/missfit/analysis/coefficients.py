"""An equation's coefficients as users name them, and results made from filled rows."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from missfit.analysis.averages import mixture_mean
from missfit.inference.estimates import Estimates
from missfit.inference.filling import Filling
from missfit.inference.fitted import Fitted
from missfit.inference.projection import Projection
from missfit.model import shares
from missfit.model.bound import BoundEquation, BoundModel
from missfit.numerics.arrays import Array
from missfit.numerics.parallel import numerical_work


def coefficients_of(
    equation: BoundEquation, slots: Sequence[int]
) -> tuple[list[int], list[str], dict[str, list[str]]]:
    """Positions, names and terms. Several slots need joint names to differ."""
    positions, names = [], []
    terms: dict[str, list[str]] = {}
    for slot, place in ((equation.slots[j], equation.places[j]) for j in slots):
        pairs = zip(slot.coefficients, slot.names, strict=True)
        for k, (coefficient, joint) in enumerate(pairs, place.start):
            if coefficient.known is None:
                positions.append(k)
                names.append(joint if len(slots) > 1 else coefficient.name)
                terms.setdefault(coefficient.term, []).append(names[-1])
    return positions, names, terms


def joint_estimates(
    model: BoundModel, values: Array, covariance: Array, df: Array, notes: Sequence[str]
) -> Estimates:
    """From all natural `values`, with the cells' probabilities for their log odds."""
    parameters, odds = model.parameters, shares.log_odds(model)
    shown = np.setdiff1d(parameters.shown, odds)
    labels, chances, slopes = shares.cell_shares(model, values)
    across = slopes[:, odds] @ covariance[odds]
    within = across[:, odds] @ slopes[:, odds].T
    names = np.array(parameters.names, dtype=object)
    correlations = dict.fromkeys(names[parameters.is_correlation], (-1.0, 1.0))
    return Estimates(
        [*names[shown], *labels],
        np.concatenate([values[shown], chances]),
        np.block(
            [
                [covariance[np.ix_(shown, shown)], across[:, shown].T],
                [across[:, shown], within],
            ]
        ),
        df=np.concatenate(
            [df[shown], np.full(len(labels), df[odds].min(initial=np.inf))]
        ),
        notes=notes,
        title="All parameters",
        positive=names[parameters.power != 0].tolist(),
        ranges=correlations | dict.fromkeys(labels, (0.0, 1.0)),
    )


class FilledEstimates(Estimates):
    """The analysis's coefficients in a population that mixes patterns of gaps."""

    def __init__(
        self,
        filling: Filling,
        analysis: BoundModel,
        projection: Projection,
        notes: Sequence[str],
        base: Fitted | None = None,
    ) -> None:
        first, self._filling = analysis.equations[0], filling
        self._response, self._base = first.variable, base
        failure = next(filter(None, (s.failure for s in filling.sources.fits)), None)
        self.converged = failure is None
        self.nobs = filling.model.count(np.ones(len(filling.model.rows), dtype=bool))
        covariance = projection.covariance(filling)
        values, jacobian = analysis.parameters.natural(projection.theta)
        own, names, terms = coefficients_of(first, first.means)
        super().__init__(
            names,
            values[own],
            self._trusted(jacobian[own] @ covariance @ jacobian[own].T),
            df=filling.sources.weakest.df,
            notes=list(dict.fromkeys([*notes, *filter(None, [failure])])),
            title=str(first.source.formula),
            terms=terms,
            ratio=first.family.ratio,
        )
        self._inherited_warning = failure

    def mean(self, variable: str | None = None, by: str | None = None) -> Estimates:
        """The mean or proportions over all patterns; by default the response's."""
        variable = self._response if variable is None else variable
        with numerical_work():
            names, values, covariance = mixture_mean(
                self._filling, variable, by, self._base
            )
        result = Estimates(
            names,
            values,
            self._trusted(covariance),
            df=self._filling.sources.weakest.df,
            notes=self.notes,
            title=f"Population mean of {variable}",
        )
        result._inherited_warning = self._warning()
        return result

    def _trusted(self, covariance: Array) -> Array:
        failed = any(source.curvature.failure for source in self._filling.sources.fits)
        return np.full_like(covariance, np.nan) if failed else covariance
