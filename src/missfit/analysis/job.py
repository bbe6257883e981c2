"""What every verb that fits a model is given, checked once."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from missfit.analysis.repeated import seed_for
from missfit.analysis.sampling import Frequencies, select
from missfit.analysis.simulate import read_seed
from missfit.data.table import Table
from missfit.errors import CodeWarning, DataError, ModelError
from missfit.inference.estimate import METHODS, Control, Solution
from missfit.inference.fitted import COVARIANCES, Fitted
from missfit.inference.maxima import highest
from missfit.inference.resampling import Refits
from missfit.inference.survey import SurveyDesign
from missfit.likelihood import Likelihood
from missfit.model.binding import bind
from missfit.model.bound import BoundModel
from missfit.model.derived import sources
from missfit.model.equation import Equation
from missfit.model.expression import suggestion
from missfit.model.formula import Term
from missfit.model.reading import read_columns
from missfit.model.rows import CASES
from missfit.model.sample import Sample
from missfit.model.spec import OPTIONS, Model, as_model, check_choice

_SAMPLING = ("subset", "weights", "cluster", "strata")
_KEYWORDS = (
    *OPTIONS,
    *_SAMPLING,
    "cases",
    "cov",
    "method",
    "seed",
    "n_jobs",
    "control",
)


def read_workers(n_jobs: int | None) -> int | None:
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise ModelError(f"n_jobs must be a number of workers, or -1, not {n_jobs!r}.")
    return n_jobs


def read_table(data: Any) -> Table:
    table = Table(data)
    if not table.rows:
        raise DataError(
            "The data have no rows. Check the file, and any filter or join."
        )
    return table


@dataclass(frozen=True)
class Job:
    model: Model
    table: Table
    cases: str
    cov: str | None
    sampling: Mapping[str, Any]  # as `select` takes them
    settings: Mapping[str, Any]  # as `estimate` takes them

    @staticmethod
    def of(model: Model | str | Sequence[str], data: Any, **given: Any) -> Job:
        """From the keywords of `fit`."""
        for name in set(given) - set(_KEYWORDS):
            raise ModelError(f"{name}= is not a keyword." + suggestion(name, _KEYWORDS))
        specified = as_model(model, **{k: given[k] for k in OPTIONS if k in given})
        cases, method = given.get("cases", "all"), given.get("method", "auto")
        check_choice("cases", cases, CASES)
        check_choice("cov", given.get("cov"), COVARIANCES)
        check_choice("method", method, METHODS)
        # A fit that draws follows the seed of a study that it is part of.
        draws = method == "mcem" or given.get("cov") == "bootstrap"
        settings = {
            "method": method,
            "control": Control.of(given.get("control")),
            "seed": (seed_for if draws else read_seed)(given.get("seed")),
            "n_jobs": read_workers(given.get("n_jobs")),
        }
        table = read_table(data)
        sampling = {name: given.get(name) for name in _SAMPLING}
        return Job(specified, table, cases, given.get("cov"), sampling, settings)

    @property
    def written(self) -> list[Equation]:
        return self.model.written(self.table.names)

    def modelled_name(self, given: Any) -> str:
        """The model's variable of this name, or the one made from that column."""
        names = [*(n for e in self.written for n in e.variables), *self.model.auxiliary]
        found = [name for name in names if name == str(given)]
        found += [name for name in names if sources(name) == (str(given),)]
        if not found:
            raise ModelError(
                f"{given!r} is not a variable of the model."
                + suggestion(str(given), dict.fromkeys(names))
            )
        return found[0]

    def sample(
        self, written: Sequence[Equation] = (), also: Sequence[str] = ()
    ) -> tuple[Sample, SurveyDesign | None]:
        """The model's variables, and `also` these, in the rows asked for."""
        columns = read_columns(self.model, written or self.written, self.table, also)
        return select(self.table, columns, **self.sampling)

    def bind(
        self,
        written: Sequence[Equation] = (),
        shifts: Mapping[str, Sequence[Term]] | None = None,
        also: Sequence[str] = (),
    ) -> tuple[BoundModel, SurveyDesign | None]:
        """The model, or these equations in its place; the rest are as in `bind`."""
        written = written or self.written
        sample, design = self.sample(written, also)
        bound = bind(self.model, written, sample, self.cases, shifts or {}, also)
        for suspicion in bound.suspicions:
            warnings.warn(suspicion, CodeWarning, stacklevel=3)
        return bound, design

    def fitted(
        self,
        bound: BoundModel,
        design: SurveyDesign | None,
        found: tuple[Solution, Likelihood] | None = None,
    ) -> Fitted:
        """At the maximum, which is looked for unless it is already `found`."""
        weights = self.sampling["weights"]
        sampled = weights is not None and not isinstance(weights, Frequencies)
        solution, likelihood = found or highest(bound, **self.settings)
        refits = None
        if self.cov == "bootstrap":
            given = (self.settings[name] for name in ("control", "seed", "n_jobs"))
            refits = Refits(bound, solution, design, *given)
        fitted = Fitted(bound, solution, likelihood, design, self.cov, sampled, refits)
        if found is None:
            likelihood.release()
        return fitted

    def check_all_cases(self, what: str) -> None:
        if self.cases != "all":
            raise ModelError(
                f"cases={self.cases!r} leaves out the rows that {what} is about. Use "
                "cases='all'."
            )
