"""`Plan`: the result of `mf.plan`."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from missfit.analysis.coefficients import coefficients_of
from missfit.analysis.planning import account, curves
from missfit.analysis.planning.analyses import AT_RANDOM
from missfit.analysis.planning.forecast import Forecast
from missfit.analysis.planning.limits import observed_limits
from missfit.analysis.planning.pilot import check_has_all_rows, pilot_truth
from missfit.analysis.planning.refinement import Refined, refined
from missfit.analysis.planning.request import Request, read_size
from missfit.analysis.planning.samples import sample
from missfit.analysis.planning.setting import population_of, with_known
from missfit.analysis.simulate import read_seed
from missfit.display.summary import Summary
from missfit.errors import ModelError, NotIdentifiedError
from missfit.inference.estimates import critical_value
from missfit.model.expression import squeezed, suggestion
from missfit.model.parameters import spellings
from missfit.model.spec import read_names
from missfit.numerics.arrays import Array
from missfit.numerics.parallel import numerical_work

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Term = str | Sequence[str] | None


class Plan:
    """What each analysis of a study would give, in large samples.

    The analyses are "complete", "response" and "all", as for `cases=` in `mf.fit`. If
    the mechanism cannot be ignored, "all" fits it, and "at_random" does not. One that
    the design does not identify has NaN, and a note.

    Attributes
    ----------
    n
        The rows in the study.
    patterns
        The expected rows, by tuple of observed variables.
    error
        The most that the last refinement of the integrals changed a variance in the
        first equation, as a share of it.
    """

    def __init__(self, request: Request) -> None:
        self._request, self.n = request, request.size
        self.notes: list[str] = []
        with numerical_work():
            found = self._solved()
            self._forecasts = {}
            for limit in found.limits.each:
                name = limit.analysis.name
                noise = np.nan if request.uses_pilot_rows else found.change.noise(name)
                self._forecasts[name] = Forecast.of(limit, noise)
        whole = [own for k, own in self._forecasts.items() if k in ("all", AT_RANDOM)]
        if all(own.failure for own in whole):
            raise NotIdentifiedError(whole[-1].failure)
        self._truth = truth = found.limits.each[0].analysis.truth
        self.model, self._method = truth.specified, found.method
        self.error = float(found.change.variance)
        self.patterns = self.n * account.pattern_shares(truth, found.limits)
        self.notes += account.notes_on(request, self._forecasts, found)

    def _solved(self) -> Refined:
        request = self._request
        if request.pilot is None or not request.uses_pilot_rows:
            self._population = population_of(request, self.notes)
            return refined(self._population)
        check_has_all_rows(request.pilot)
        fitted = request.pilot._fitted
        truth = with_known(pilot_truth(request.pilot, {}), request.known)
        robust = fitted.robust and fitted.design is None
        limits = observed_limits(truth, fitted.solution.level, robust)
        return Refined(limits, "the pilot's observed information")

    @property
    def params(self) -> pd.Series[float]:
        """The values assumed for the parameters that are estimated."""
        return self._forecasts["all"].truth.copy()

    @property
    def variance(self) -> pd.DataFrame:
        """Of each estimate, by joint name and analysis."""
        return (
            self._table(lambda own: pd.Series(np.diag(own.actual), own.truth.index))
            / self.n
        )

    @property
    def se(self) -> pd.DataFrame:
        return self.variance**0.5

    @property
    def bias(self) -> pd.DataFrame:
        """Each estimate's limit less the truth. More rows do not reduce it."""
        return self._table(lambda own: own.bias)

    @property
    def gains(self) -> pd.DataFrame:
        """The fall in variance from complete to response, and from that to all."""
        variance = self.variance[["complete", "response", "all"]]
        gains = -variance.diff(axis=1).iloc[:, 1:]
        # Without bias, more rows cannot cost precision: a loss is the integrals' error.
        safe = (self.bias == 0).all(axis=None)
        nothing = (gains if safe else gains.abs()) < 1e-11 * variance.iloc[:, 1:]
        return gains.mask(nothing, 0.0)

    @property
    def covariance(self) -> dict[str, pd.DataFrame]:
        return {name: own.actual / self.n for name, own in self._forecasts.items()}

    @property
    def information(self) -> dict[str, pd.DataFrame]:
        """Each analysis's expected information, for the whole study."""
        return {name: own.information * self.n for name, own in self._forecasts.items()}

    @property
    def trace(self) -> pd.Series[float]:
        """Of the information."""
        return pd.Series({k: np.trace(own) for k, own in self.information.items()})

    @property
    def log_determinant(self) -> pd.Series[float]:
        """Of the information, whose determinant may be too large for a float."""
        logs = {k: np.linalg.slogdet(own)[1] for k, own in self.information.items()}
        return pd.Series(logs, dtype=float).where(self.identified)

    @property
    def determinant(self) -> pd.Series[float]:
        """Of the information."""
        with np.errstate(over="ignore"):
            return self.log_determinant.map(np.exp)

    @property
    def identified(self) -> pd.Series[bool]:
        """Whether the design determines every parameter, in each analysis."""
        return pd.Series({k: not own.failure for k, own in self._forecasts.items()})

    def power(
        self,
        term: Term = None,
        alpha: float = 0.05,
        *,
        null: float = 0.0,
        n: float | None = None,
    ) -> Any:
        """The chance that the two-sided Wald test rejects `null`, in each analysis.

        `term` is a parameter or, for a joint test, a formula's term or a list. Without
        it, the result is a table of the analysis's coefficients.
        """
        critical_value(alpha, np.inf)
        rows, value = read_size(n) or self.n, _read_null(null)
        return self._by_term(
            term, lambda own, names: own.power(names, value, alpha, rows)
        )

    def sample_size(
        self,
        term: Term = None,
        power: float = 0.8,
        alpha: float = 0.05,
        *,
        null: float = 0.0,
    ) -> Any:
        """The rows, complete or not, for this power with the same mix of patterns."""
        critical_value(alpha, np.inf)
        if not (isinstance(power, Real) and alpha < power < 1):
            raise ModelError(
                f"power must lie between alpha and 1, as 0.8 does, not {power!r}."
            )
        value = _read_null(null)
        return self._by_term(
            term, lambda own, names: own.rows_for(names, value, alpha, power)
        )

    def coverage(self, term: Term = None, alpha: float = 0.05) -> Any:
        """How often the interval that the fit reports will hold the truth."""
        critical_value(alpha, np.inf)

        def covered(own: Forecast, names: list[str]) -> float:
            truth = np.asarray(self.params[names], float)
            unknown = own.bias.reindex(names).isna().any()
            return np.nan if unknown else 1 - own.power(names, truth, alpha, self.n)

        return self._by_term(term, covered)

    def changed(
        self, params: Any = None, patterns: Any = None, n: float | None = None
    ) -> Plan:
        """The plan with some other parameters, other patterns or another size."""
        request = self._request.changed(params, patterns, n)
        if params is not None or patterns is not None:
            return Plan(request)
        other = copy.copy(self)
        other._request, other.n = request, request.size
        other.patterns, other.notes = self.patterns * other.n / self.n, [*self.notes]
        return other

    def curve(
        self,
        against: Any = "n",
        values: Any = None,
        term: Term = None,
        what: str = "power",
        **options: Any,
    ) -> pd.DataFrame:
        """A figure for each analysis, as one thing changes.

        Parameters
        ----------
        against
            "n"; a tuple of observed variables, for that pattern's count; "fraction",
            of a two-phase design; or a parameter's name.
        values
            By default, a range around the plan's own.
        term
            As in `power`; by default the first slope.
        what, options
            "power", "sample_size" or "coverage", with their options; or "variance",
            "se", "bias", "gains", "determinant", "log_determinant" or "trace".
        """
        return curves.curve(self, against, values, term, what, options)

    def plot(
        self,
        against: Any = "n",
        values: Any = None,
        term: Term = None,
        what: str = "power",
        *,
        ax: Axes | None = None,
        **options: Any,
    ) -> Axes:
        """Of `curve`."""
        return curves.plot(self.curve(against, values, term, what, **options), ax)

    def simulate(self, seed: int | None = None) -> pd.DataFrame:
        """One data set as planned, which suits `mf.study(plan.simulate, ...)`."""
        if self._request.uses_pilot_rows:
            raise ModelError(
                "This plan rests on the pilot's rows, and does not say how gaps arise. "
                "Give it patterns=, or use pilot.simulate()."
            )
        with numerical_work():
            return sample(self._population, max(round(self.n), 1), read_seed(seed))

    def summary(
        self,
        term: Term = None,
        power: float = 0.8,
        alpha: float = 0.05,
        *,
        null: float = 0.0,
    ) -> Summary:
        """Each coefficient's error, bias, power and sample size, by analysis."""
        return account.summary(self, term, power, alpha, null)

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    @property
    def _coefficients(self) -> list[str]:
        """The joint names of those that the analysis estimates."""
        bound = self._truth.bound
        own = coefficients_of(bound.equations[0], bound.equations[0].means)[0]
        names = (bound.parameters.names[k] for k in own)
        return [name for name in names if name in self._forecasts["all"].truth.index]

    def _names(self, term: str | Sequence[str]) -> list[str]:
        """The joint names for parameters, coefficients or terms of the analysis."""
        bound, estimated = self._truth.bound, self._forecasts["all"].truth.index
        own, short, terms = coefficients_of(
            bound.equations[0], bound.equations[0].means
        )
        joint = dict(zip(short, (bound.parameters.names[k] for k in own), strict=True))
        known = {label: [joint[n] for n in names] for label, names in terms.items()}
        known |= {label: [name] for label, name in joint.items()}
        known |= {name: [name] for name in (*self._truth.params, *estimated)}
        loosely = {squeezed(label): names for label, names in known.items()}
        found: list[str] = []
        for label in read_names(term) or [""]:
            spelt = (loosely[s] for s in spellings(label) if s in loosely)
            if (names := known.get(label) or next(spelt, None)) is None:
                raise ModelError(
                    f"{label!r} is not a term or a parameter of the model."
                    + suggestion(label, known)
                )
            found += names
        for name in (name for name in found if name not in estimated):
            raise ModelError(
                f"{name!r} is not estimated: it is known or fixed, or belongs to a "
                "mechanism that can be ignored. Choose another parameter."
            )
        return list(dict.fromkeys(found))

    def _table(self, column: Callable[[Forecast], pd.Series[float]]) -> pd.DataFrame:
        columns = {name: column(own) for name, own in self._forecasts.items()}
        return pd.DataFrame(columns, self._forecasts["all"].truth.index)

    def _by_term(
        self, term: Term, figure: Callable[[Forecast, list[str]], float]
    ) -> Any:
        def row(names: list[str]) -> dict[str, float]:
            return {k: figure(own, names) for k, own in self._forecasts.items()}

        if term is not None:
            return pd.Series(row(self._names(term)))
        names = self._coefficients
        return pd.DataFrame(
            [row([name]) for name in names], names, list(self._forecasts)
        )


def _read_null(null: Any) -> Array:
    if not (isinstance(null, Real) and np.isfinite(float(null))):
        raise ModelError(f"null must be a number, not {null!r}.")
    return np.array([float(null)])
