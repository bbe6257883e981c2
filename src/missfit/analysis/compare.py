"""`compare`: one model by each way of handling its gaps."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from missfit.analysis.impute.request import MAX_IMPUTATIONS, read_count
from missfit.analysis.job import Job
from missfit.analysis.pooled.fits import PooledFit
from missfit.analysis.repeated import seed_for
from missfit.analysis.result import Fit
from missfit.analysis.weighting.verb import weights
from missfit.display.comparison import comparison_plot
from missfit.display.summary import Summary
from missfit.display.text import interval_label, listed, number
from missfit.errors import ConvergenceWarning, MissfitError, ModelError
from missfit.model.derived import Indicator, parts_or_whole, sources
from missfit.model.expression import quote, squeezed, suggestion
from missfit.model.spec import Model, read_names
from missfit.numerics.parallel import numerical_work

if TYPE_CHECKING:
    from matplotlib.figure import Figure

METHODS = {
    "complete": "rows with no gap",
    "response": "rows whose response is seen, by maximum likelihood",
    "all": "every row, by maximum likelihood",
    "imputation": "multiple imputation from that likelihood",
    "weighting": "complete rows, weighted by their chance of being complete",
}
Result = Fit | PooledFit


def compare(
    model: Model | str | Sequence[str],
    data: Any,
    methods: str | Iterable[str] = tuple(METHODS),
    *,
    m: int | None = None,
    **keywords: Any,
) -> Comparison:
    """Does the way in which the gaps are handled change the answer?

    Parameters
    ----------
    model, data, keywords
        As in `mf.fit`. Every method gets the same auxiliaries and survey design.
    methods
        Any of "complete", "response", "all", "imputation" and "weighting".
    m
        The number of imputations.
    """
    names = read_names(methods)
    for name in (name for name in names or [""] if name not in METHODS):
        raise ModelError(
            f"{name!r} is not a method to compare." + suggestion(name, METHODS)
        )
    if keywords.get("seed") is None:
        keywords["seed"] = seed_for(None)
    job = Job.of(model, data, **keywords)
    job.check_all_cases("a comparison")
    fits: dict[str, Result] = {}
    errors: dict[str, MissfitError] = {}
    with numerical_work(), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        ways = _Ways(job, read_count("m", m, MAX_IMPUTATIONS, 2))
        for name in names:
            try:
                fits[name] = ways.of(name)()
            except MissfitError as error:
                errors[name] = error
    if not fits:
        raise errors.get("all", errors[names[0]])
    others = {
        (str(w.message), w.category)
        for w in caught
        if w.category is not ConvergenceWarning
    }
    result = Comparison(
        names, fits, {n: str(e) for n, e in errors.items()}, ways.notes()
    )
    for message, category in sorted(others, key=str):
        warnings.warn(message, category, stacklevel=2)
    if not result.converged:
        warnings.warn(str(result._warning()), ConvergenceWarning, stacklevel=2)
    return result


class _Ways:
    def __init__(self, job: Job, m: int | None) -> None:
        self._job, self._m = job, m
        self._bound, self._design = job.bind()
        self._notes: list[str] = []

    def of(self, name: str) -> Callable[[], Result]:
        own: dict[str, Callable[[], Result]] = {
            "all": lambda: self._all,
            "imputation": self._imputation,
            "weighting": self._weighting,
        }
        return own.get(name, lambda: self._at_random(cases=name))

    def notes(self) -> list[str]:
        bound, notes = self._bound, list(self._notes)
        lacking = {
            c.name
            for c, row in zip(bound.columns, bound.values, strict=True)
            if np.isnan(row).any()
        }
        if not lacking:
            notes.append(
                "Nothing is missing, so all the methods give the same estimates."
            )
        elif lacking == {bound.equations[0].variable} and len(bound.equations) == 1:
            notes.append(
                "Only the response is missing, and a row without it says nothing of "
                "the coefficients, so complete, response and all agree. An auxiliary "
                "variable, or a missingness equation, would part them."
            )
        if bound.bounded(bound.values).any():
            notes.append(
                "A value within known bounds counts as seen, except that complete "
                "leaves out the rows in which a predictor has only bounds."
            )
        if any(e.source.gap for e in bound.equations):
            notes.append(
                "Only all and imputation use the missingness equations; the other "
                "methods leave out the rows that those describe."
            )
        return notes

    @cached_property
    def _all(self) -> Fit:
        return Fit(self._job, self._job.fitted(self._bound, self._design))

    def _at_random(self, cases: str = "all", **sampling: Any) -> Fit:
        """Without the equations for gaps."""
        job, model = self._job, self._job.model
        texts = [
            t for t, f in zip(model.equations, model.formulas, strict=True) if not f.gap
        ]
        if model.formulas[0].gap:
            raise ModelError(
                "The analysis is a missingness equation, which needs every row."
            )

        def stays(name: str) -> bool:
            left = squeezed(name).partition("~")[0]
            return "missing(" not in left and "observed(" not in left

        model = model.changed(
            texts,
            family={name: own for name, own in model.family.items() if stays(name)},
            fixed={name: own for name, own in model.fixed.items() if stays(name)},
            per_cell=[name for name in model.per_cell if stays(name)],
            equal=[group for group in model.equal if all(map(stays, group))],
            reasons={
                n: c
                for n, c in model.reasons.items()
                if any(
                    n in sources(v)
                    for e in job.written
                    if not e.gap
                    for v in (*e.variables, *model.auxiliary)
                )
            },
            auxiliary=() if sampling else model.auxiliary,
        )
        job = replace(
            job, model=model, cases=cases, sampling={**job.sampling, **sampling}
        )
        return Fit(job, job.fitted(*job.bind()))

    def _imputation(self) -> PooledFit:
        job, settings = self._job, self._job.settings
        used = {source for name in self._bound.position for source in sources(name)}
        used |= {s for e in job.written for n in e.variables for s in sources(n)} | set(
            job.model.auxiliary
        )
        exclude = [name for name in job.table.names if name not in used]
        imputations = self._all.impute(
            self._m, exclude=exclude, seed=settings["seed"], n_jobs=settings["n_jobs"]
        )
        return imputations.fit(cov=job.cov, control=settings["control"])

    def _weighting(self) -> Fit:
        """The chance of being complete is fitted on the variables that always are."""
        job, bound = self._job, self._bound
        shown = ~np.isnan(bound.values) | bound.bounded(bound.values)
        whole = {
            name
            for name, k in bound.position.items()
            if not np.isnan(bound.values[k]).any()
        }
        analysis = job.written[0]
        needed = [*parts_or_whole(analysis.variable), *analysis.predictors]
        needed = [name for name in needed if name not in job.model.latent]
        lacking = [name for name in needed if not shown[bound.position[name]].all()]
        if not lacking:
            return self._at_random()
        factors = (f for f in analysis.formula.factors if whole.issuperset(f.names))
        terms = [
            f.spelling
            for f in factors
            if not any(isinstance(n, Indicator) for n in f.names)
        ]
        terms += [
            quote(n) for n in (analysis.variable, *job.model.auxiliary) if n in whole
        ]
        right = " + ".join(dict.fromkeys(terms)) or "1"
        formula = f"observed({', '.join(map(quote, lacking))}) ~ {right}"
        sampling = job.sampling
        found = weights(
            formula,
            job.table.native,
            base=sampling["weights"],
            reasons={n: c for n, c in job.model.reasons.items() if n in lacking},
            **{name: sampling[name] for name in ("subset", "cluster", "strata")},
        )
        self._notes.append(f"The weights come from {formula}.")
        if unused := [
            n for n in job.model.auxiliary if n in bound.position and n not in whole
        ]:
            self._notes.append(
                f"Auxiliaries with gaps cannot enter the weights: {listed(unused)}."
            )
        return self._at_random(weights=found)


class _Fits(dict[str, Result]):
    unavailable: Mapping[str, str]

    def __missing__(self, name: str) -> Result:
        if name in self.unavailable:
            raise ModelError(f"{name!r} is unavailable. {self.unavailable[name]}")
        raise KeyError(name)


class Comparison:
    """The same coefficients by several methods.

    Attributes
    ----------
    fits
        Each method's result.
    unavailable
        Why each of the other methods gave none.
    """

    def __init__(
        self,
        methods: Sequence[str],
        fits: Mapping[str, Result],
        unavailable: Mapping[str, str],
        notes: Sequence[str],
    ) -> None:
        self._methods, self.unavailable = methods, dict(unavailable)
        self.fits = _Fits(fits)
        self.fits.unavailable = self.unavailable
        self.converged = all(fit.converged for fit in fits.values())
        self.notes = [
            f"{name} is unavailable. {why}" for name, why in unavailable.items()
        ]
        self.notes += notes
        self._first = fits.get("all", next(iter(fits.values())))
        self._terms = list(
            dict.fromkeys(
                t for fit in (self._first, *fits.values()) for t in fit.params.index
            )
        )
        for name, fit in fits.items():
            if absent := [term for term in self._terms if term not in fit.params.index]:
                self.notes.append(
                    f"The rows of {name} lack {listed(absent)}, so its other terms may "
                    "have another reference level."
                )
        self.notes += [note for note in self._first.notes if note not in self.notes]

    @property
    def table(self) -> pd.DataFrame:
        """A row for each method and term."""
        return self.tidy()

    def tidy(self, alpha: float = 0.05, exponentiate: bool = False) -> pd.DataFrame:
        parts = []
        for name in self._methods:
            fit = self.fits.get(name)
            own = (fit or self._first).tidy(alpha, exponentiate).set_index("term")
            own = (
                (own if fit else own.iloc[:0])
                .reindex(pd.Index(self._terms, name="term"))
                .reset_index()
            )
            own.insert(0, "method", name)
            note = (
                (fit._warning() or "")
                if fit
                else f"unavailable: {self.unavailable[name]}"
            )
            parts.append(
                own.assign(
                    nobs=fit.nobs if fit else 0,
                    converged=bool(fit and fit.converged),
                    note=note,
                )
            )
        return pd.concat(parts, ignore_index=True)

    def summary(self, exponentiate: bool = False) -> Summary:
        """Each estimate, above its standard error."""
        table = self.tidy(exponentiate=exponentiate)
        columns = {"": [*(cell for term in self._terms for cell in (term, "")), "Rows"]}
        for name, own in table.groupby("method", sort=False):
            pairs = zip(own["estimate"], own["std_error"], strict=True)
            cells = [
                c
                for x, se in pairs
                for c in (("", "") if np.isnan(x) else (number(x), f"({number(se)})"))
            ]
            columns[str(name)] = [*cells, f"{own['nobs'].iloc[0]:,}"]
            if name in self.unavailable:
                columns[str(name)] = ["unavailable", *[""] * len(cells)]
        what = (
            "standard errors of their logarithms" if exponentiate else "standard errors"
        )
        facts = [
            ("Shown", f"{self._first._heading(exponentiate)}s, with {what} in brackets")
        ]
        sections = [
            ("Methods", [f"{name}: {METHODS[name]}" for name in self._methods]),
            ("Notes", self.notes),
        ]
        return Summary(self._first._title, columns, facts, sections, self._warning())

    def plot(
        self, alpha: float = 0.05, exponentiate: bool = False, terms: Any = None
    ) -> Figure:
        """A forest plot for each term, by default all but the intercept."""
        shown = (
            list(read_names(terms))
            or [t for t in self._terms if t != "Intercept"]
            or self._terms
        )
        for term in (term for term in shown if term not in self._terms):
            raise ModelError(f"{term!r} is not a term." + suggestion(term, self._terms))
        table = self.tidy(alpha, exponentiate)
        flat = table[["estimate", "conf_low", "conf_high"]].to_numpy(float)
        limits = flat.reshape(len(self._methods), len(self._terms), 3)
        return comparison_plot(
            shown,
            self._methods,
            limits[:, [self._terms.index(term) for term in shown]],
            f"{self._first._heading(exponentiate)} ({interval_label(alpha)})",
            exponentiate,
            self._warning(),
        )

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    def _warning(self) -> str | None:
        failed = [name for name, fit in self.fits.items() if not fit.converged]
        if not failed:
            return self._first._warning()
        return f"Not to be used: {', '.join(failed)}. {self.fits[failed[0]]._warning()}"
