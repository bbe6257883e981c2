"""What a joint model's fit and its posterior both give."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from missfit.analysis.multivariate.logistic import logistic_report
from missfit.analysis.multivariate.views import Views
from missfit.errors import ModelError
from missfit.inference.estimates import Estimates
from missfit.inference.multivariate.reported import Reported, Source
from missfit.inference.multivariate.uncertainty import View
from missfit.model.expression import suggestion
from missfit.model.spec import read_names, read_values
from missfit.numerics.arrays import Array
from missfit.numerics.parallel import numerical_work


class JointEstimates(Reported):
    def __init__(
        self, source: Source, views: Views, notes: Sequence[str], warning: str | None
    ) -> None:
        self._views, self._problem = views, views.problem
        self.nobs = views.problem.rows.count
        super().__init__(source, views.parameters(), notes, warning)

    @property
    def converged(self) -> bool:
        return self._warning() is None

    @property
    def mean(self) -> Any:
        """Of each variable; in a general location model, with a row for each cell."""
        views = self._views
        if self._problem.means is None:
            return pd.Series(self._at(views.means), self._variables(), name="mean")
        categories = views.categories
        index = categories.index(self._problem.rows)[categories.allowed]
        return pd.DataFrame(self._at(views.cell_means).T, index, self._variables())

    @property
    def cov(self) -> pd.DataFrame:
        """Within cells, or given the covariates, where there are any."""
        return self._square(self._views.covariance)

    @property
    def corr(self) -> pd.DataFrame:
        return self._square(self._views.correlation)

    @property
    def scale(self) -> pd.DataFrame:
        """The t's scale matrix, which is `cov` times (nu - 2) / nu."""
        return self._square(self._views.scale)

    @property
    def nu(self) -> float:
        """The t's degrees of freedom; infinite for the normal."""
        return float(self._at(self._views.df)[0])

    @property
    def coefficients(self) -> pd.DataFrame:
        """A row for each covariate's coefficient, and a column for each variable."""
        covariates = self._views.numbers.covariates
        if covariates is None:
            raise AttributeError("This model has no covariates. Use mean.")
        values = self._at(self._views.coefficients).T
        return pd.DataFrame(values, covariates.names, self._variables())

    @property
    def probabilities(self) -> pd.Series[float]:
        """Of every cell, labelled by its levels."""
        categories = self._views.categories
        values = np.zeros(len(categories.allowed))
        values[categories.allowed] = self._at(self._views.probabilities)
        return pd.Series(
            values, categories.index(self._problem.rows), name="probability"
        )

    @property
    def means(self) -> Estimates:
        """Each continuous variable's, over all cells or rows."""
        return self._report(self._views.overall_means())

    @property
    def correlations(self) -> Estimates:
        """Each pair's, with intervals made on Fisher's z."""
        return self._report(self._views.correlations())

    @property
    def covariances(self) -> Estimates:
        return self._report(self._views.covariances())

    def margin(self, columns: Any) -> Estimates:
        """The probabilities of one or more categorical variables, over the others."""
        if not (places := self._views.categories.places("margin()", columns)):
            raise ModelError("Give margin() one or more categorical variables.")
        return self._report(self._views.margin(places))

    def logistic(self, outcome: Any) -> Estimates:
        """The regression of a categorical variable on all the others."""
        places = self._views.categories.places("logistic()", outcome)
        if len(places) != 1:
            raise ModelError("Give logistic() one categorical variable.")
        return self._report(logistic_report(self._views, places[0]))

    def index(self, weights: Mapping[Any, float] | Sequence[Any]) -> Estimates:
        """The mean and standard deviation of a weighted sum, or of a list's sum."""
        numbers = self._views.numbers
        if numbers.covariates or self._problem.means:
            raise ModelError(
                "index() is for a model with one mean for each variable. Use derive()."
            )
        if not hasattr(weights, "items"):
            weights = dict.fromkeys(read_names(weights), 1.0)
        given = read_values("index()", weights)
        for name in (name for name in given if name not in numbers.names):
            raise ModelError(
                f"{name!r} is not a variable of the model."
                + suggestion(name, numbers.names)
            )
        if not any(given.values()):
            raise ModelError("Give index() some variables, as in {'a': 1, 'b': 0.5}.")
        own = np.array([given.get(name, 0.0) for name in numbers.names])
        return self._report(self._views.index(own))

    def _at(self, view: View) -> Array:
        with numerical_work():
            return np.array(self._source.values(view))

    def _variables(self) -> pd.Index[Any]:
        return self._problem.request.table.labels(self._views.numbers.responses)

    def _square(self, view: View) -> pd.DataFrame:
        return pd.DataFrame(self._at(view), self._variables(), self._variables())

    def _facts(self) -> list[tuple[str, str]]:
        problem = self._problem
        rows, categories = problem.rows, problem.categories
        seen = [rows.sample.columns[name].seen for name in problem.names]
        whole = rows.sample.count(np.logical_and.reduce(seen))
        facts = [("Rows", f"{self.nobs:,}, of which {whole:,} are complete")]
        if categories is not None:
            shape = " x ".join(map(str, categories.shape))
            cells = f"{shape} of {', '.join(categories.names)}"
            zeros = int((~categories.allowed).sum())
            facts.append(
                ("Cells", cells + f"; structural zeros: {zeros}" * (zeros > 0))
            )
            facts.append(("Model", categories.spelt(categories.terms)))
            if problem.means is not None:
                facts.append(("Means", categories.spelt(problem.means.terms) or "1"))
        return facts
