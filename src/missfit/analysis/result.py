"""`Fit`: the result of `mf.fit`."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from missfit.analysis import account, averages, ignorability, prediction
from missfit.analysis.coefficients import coefficients_of, joint_estimates
from missfit.analysis.job import Job
from missfit.analysis.margins import marginal_effects
from missfit.analysis.refitting import Refitting
from missfit.analysis.simulate import simulate_fitted
from missfit.data.table import Table
from missfit.errors import ModelError
from missfit.inference.estimates import Estimates
from missfit.inference.fitted import Fitted
from missfit.inference.weakness import note_on_weakness
from missfit.model.expression import squeezed
from missfit.numerics.arrays import Array
from missfit.numerics.parallel import numerical_work

if TYPE_CHECKING:
    from missfit.analysis.impute.result import Imputations


class _ByLeftSide(dict[str, Estimates]):
    def __missing__(self, key: str) -> Estimates:
        """missing(y, 'moved') finds missing(y,moved)."""
        return {squeezed(left): part for left, part in self.items()}[squeezed(key)]


class Fit(Refitting):
    """The first equation's coefficients, and the fitted model behind them.

    Attributes
    ----------
    llf
        The log-likelihood of every equation, given the complete predictors.
    nobs
        The rows that add to it.
    converged
        False if the search stopped short, or a coefficient runs to infinity.
    """

    def __init__(
        self, job: Job, fitted: Fitted, departures: Sequence[str] = ()
    ) -> None:
        bound, model, table = fitted.model, job.model, job.table
        values, jacobian = bound.parameters.natural(fitted.theta)
        covariance = jacobian @ fitted.covariance @ jacobian.T
        unknown = fitted.curvature.unknown & ~bound.parameters.held
        covariance[unknown] = covariance[:, unknown] = np.nan
        named = bound.equations[0].variable in model.family
        notes = [*dict.fromkeys(table.notes)]
        notes += account.notes_on(fitted, named, departures)
        self._hold(fitted, values, (covariance + covariance.T) / 2, notes)

        self.model, self.cases, self._table = model, job.cases, table
        self._sampling, self._settings = job.sampling, job.settings
        self.nobs = bound.count(fitted.adding)
        fragile = (note for alone, note in ignorability.foundations(bound) if alone)
        self._inherited_warning = fitted.failure or next(
            fragile, note_on_weakness(fitted)
        )

    def _hold(
        self, fitted: Fitted, values: Array, covariance: Array, notes: Sequence[str]
    ) -> None:
        """`values` and `covariance` are of every parameter, in natural units."""
        analysis = fitted.model.equations[0]
        self.llf = float(fitted.solution.totals.value)
        self.converged = fitted.failure is None
        self._fitted, self._all, self._all_covariance = fitted, values, covariance
        corrected = fitted.robust | (np.arange(len(values)) < analysis.places[0].stop)
        self._all_df = np.where(corrected, fitted.df, np.inf)
        self._own, names, terms = coefficients_of(analysis, analysis.means)
        super().__init__(
            names,
            values[self._own],
            covariance[np.ix_(self._own, self._own)],
            df=fitted.df,
            notes=notes,
            title="; ".join(
                map(str, analysis.source.hazards or [analysis.source.formula])
            ),
            terms=terms,
            ratio=analysis.family.ratio,
        )

    @property
    def aic(self) -> float:
        """Comparable only between fits that model the same variables."""
        return self._criterion(2)

    @property
    def bic(self) -> float:
        return self._criterion(math.log(self.nobs))

    @property
    def trace(self) -> pd.DataFrame:
        """Each step's integration level, log-likelihood and squared distance to go."""
        return pd.DataFrame(
            self._fitted.solution.trace, columns=["level", "llf", "decrement"]
        )

    @property
    def blocks(self) -> pd.Series[int]:
        """The rows in each block, B1 (complete) to B5 (nothing modelled is seen)."""
        return pd.Series(account.block_counts(self._fitted), name="rows")

    @property
    def fmi(self) -> pd.Series[float]:
        """The fraction of each coefficient's information that the gaps have cost."""
        with numerical_work():
            return self._series(self._fitted.missing_information[self._own])

    @cached_property
    def joint(self) -> Estimates:
        """Every parameter of every equation, by its joint name."""
        fitted = self._fitted
        joint = joint_estimates(
            fitted.model, self._all, self._all_covariance, self._all_df, self.notes
        )
        joint._inherited_warning = self._warning()
        return joint

    @cached_property
    def equations(self) -> Mapping[str, Estimates]:
        """The coefficients of each equation, by its left side; `joint` has the rest."""
        found = _ByLeftSide()
        for e in self._fitted.model.equations:
            title, ratio = account.describe_equation(e), e.family.ratio
            found[str(e.variable)] = self._part(
                *coefficients_of(e, e.means), title, ratio
            )
            for j, formula in enumerate(e.formulas):
                j = len(e.means) if formula.precision else j
                if formula is not e.source.formula and not e.slots[j].power:
                    own = coefficients_of(e, [j])
                    found[str(e.slots[j].label)] = self._part(
                        *own, str(formula), ratio if formula.gap else None
                    )
        return found

    @property
    def ignorability(self) -> pd.DataFrame:
        """Each cause of a gap: its mechanism, whether it may go unmodelled, and why."""
        return ignorability.ignorability_table(self._fitted.model)

    @property
    def boundary(self) -> list[str]:
        """The parameters whose best value is at a limit, and has no standard error."""
        parameters = self._fitted.model.parameters
        on = self._fitted.curvature.boundary & ~parameters.held
        return [parameters.names[k] for k in parameters.shown if on[k]]

    @property
    def maxima(self) -> pd.DataFrame:
        """Each local maximum found, this fit's first: its `llf` and its parameters."""
        parameters, top = self._fitted.model.parameters, self._fitted.solution
        peaks = [
            [s.totals.value, *parameters.natural(s.theta)[0][parameters.shown]]
            for s in (top, *top.lower)
        ]
        return pd.DataFrame(
            peaks, columns=["llf", *(parameters.names[k] for k in parameters.shown)]
        )

    def predict(
        self,
        new: Any = None,
        *,
        interval: str | bool | None = None,
        alpha: float = 0.05,
    ) -> pd.Series[float] | pd.DataFrame:
        """The mean response, or each category's probability, given the predictors.

        Gaps in `new` are integrated over; its response is never used. Without `new`,
        the fitted rows are predicted. `interval` is "confidence" for the mean or, with
        a normal outcome, "prediction" for a new value.
        """
        if new is None:
            self._check_has_rows("predict() without new data")
        table = None if new is None else Table(new)
        index = (
            self._table.index[self._fitted.model.rows] if table is None else table.index
        )
        with numerical_work():
            return prediction.predict(
                self.model, self._fitted, table, index, interval, alpha
            )

    def margins(self) -> Estimates:
        """Average marginal effects: slopes for numbers, differences for categories."""
        self._check_has_rows("margins()")
        with numerical_work():
            found = marginal_effects(self._fitted)
        return self._average(*found, "Average marginal effects")

    def mean(self, variable: str | None = None, by: str | None = None) -> Estimates:
        """A variable's population mean or proportions; by default the response's."""
        self._check_has_rows("mean()")
        variable = (
            self._fitted.model.equations[0].variable if variable is None else variable
        )
        with numerical_work():
            found = averages.population_mean(self._fitted, variable, by)
        return self._average(*found, f"Population mean of {variable}")

    def conditional(
        self, variable: str | None = None
    ) -> pd.Series[float] | pd.DataFrame:
        """Each row's value or, in a gap, its mean given all that the row shows.

        A category gives each level's probability, and a latent variable its score.
        """
        self._check_has_rows("conditional()")
        model = self._fitted.model
        variable = model.equations[0].variable if variable is None else variable
        with numerical_work():
            names, values = averages.conditional_means(self._fitted, variable)
        index = self._table.index[model.rows]
        if names is None:
            return pd.Series(values[0], index, name=str(variable))
        return pd.DataFrame(values.T, index, names)

    def simulate(self, seed: int | None = None) -> Any:
        """A table drawn from the fit, at the data's complete predictors.

        It has the gaps of the causes that were modelled and of fixed limits of
        censoring, and no others.
        """
        self._check_has_rows("simulate()")
        model = self._fitted.model
        with numerical_work():
            frame = simulate_fitted(
                self.model,
                model,
                self._fitted.theta,
                self._table.index[model.rows],
                seed,
            )
        return self._table.like(frame)

    def impute(self, m: int | None = None, **options: Any) -> Imputations:
        """`m` completed tables, drawn from this model with its uncertainty.

        The options are those of `mf.impute`.
        """
        self._check_has_rows("impute()")
        from missfit.analysis.impute.verb import impute_from_fit

        return impute_from_fit(self, m, **options)

    def save(self, path: str | os.PathLike[str], data: bool = False) -> None:
        """Write the fit to a file that `mf.load` reads.

        The file holds no rows, and the loaded fit can report and predict. With `data`
        it holds the whole table that was given, and the loaded fit can do everything.
        """
        from missfit.analysis.saving.fits import save_fit

        if not isinstance(data, bool | np.bool_):
            raise ModelError(
                "data must be True, to save the fit's table with it, or False."
            )
        if data:
            self._check_has_rows("save(data=True)")
        self._check_is_linear("save()")
        with numerical_work():
            save_fit(self, path, bool(data))

    def _criterion(self, penalty: float) -> float:
        size = self._fitted.model.parameters.space.dimension
        return math.nan if self._fitted.weighted else penalty * size - 2 * self.llf

    def _part(
        self,
        positions: list[int],
        names: list[str],
        terms: Mapping[str, Sequence[str]],
        title: str,
        ratio: str | None = None,
    ) -> Estimates:
        own = np.array(positions, dtype=np.intp)
        part = Estimates(
            names,
            self._all[own],
            self._all_covariance[np.ix_(own, own)],
            df=self._all_df[own],
            notes=self.notes,
            title=title,
            terms=terms,
            ratio=ratio,
        )
        part._inherited_warning = self._warning()
        return part

    def _average(
        self, names: list[str], values: Array, covariance: Array, title: str
    ) -> Estimates:
        if self._fitted.curvature.failure:
            covariance = np.full_like(covariance, np.nan)
        result = Estimates(
            names, values, covariance, df=self._fitted.df, notes=self.notes, title=title
        )
        result._inherited_warning = self._warning()
        return result

    def _facts(self) -> list[tuple[str, str]]:
        model, analysis = self._fitted.model, self._fitted.model.equations[0]
        complete = account.block_counts(self._fitted)["B1"]
        fit = f"{self.llf:.2f}"
        if not self._fitted.weighted:
            fit += f" (AIC {self.aic:.1f}, BIC {self.bic:.1f})"
        facts = [
            ("Family", analysis.family.label),
            ("Rows used", f"{self.nobs:,}, of which {complete:,} are complete"),
            ("Standard errors", account.standard_errors(self._fitted)),
            ("Log-likelihood", fit),
        ]
        if references := account.reference_levels(model):
            facts.append(("Reference levels", ", ".join(references)))
        return facts + account.other_parameters(model, self._all)

    def _extra_columns(self) -> dict[str, Array]:
        return {"FMI": np.asarray(self.fmi, float)}

    def _sections(self) -> list[tuple[str, list[str]]]:
        counts = account.block_counts(self._fitted)
        blocks = [f"{k} {account.BLOCKS[k]}: {n:,}" for k, n in counts.items() if n]
        equations = list(map(account.describe_equation, self._fitted.model.equations))
        return [
            ("FMI is the fraction of missing information. Rows by block", blocks),
            ("Equations assumed", equations),
            ("Causes of gaps", ignorability.describe_causes(self._fitted.model)),
        ]
