"""The five ways into `mf.multivariate`."""

from __future__ import annotations

import math
import warnings
from dataclasses import replace
from numbers import Real
from typing import Any

from missfit.analysis.multivariate.categories import Categories, named_in, read_margins
from missfit.analysis.multivariate.counts import check_names_no_counts, check_not_counts
from missfit.analysis.multivariate.covariates import Covariates, read_terms
from missfit.analysis.multivariate.fitting import fit_problem
from missfit.analysis.multivariate.numbers import Numbers
from missfit.analysis.multivariate.pairwise import Pairwise
from missfit.analysis.multivariate.problem import Problem
from missfit.analysis.multivariate.request import Request
from missfit.analysis.multivariate.result import MultivariateFit
from missfit.data.kinds import with_kind
from missfit.display.text import listed
from missfit.errors import ConvergenceWarning, DataError, ModelError
from missfit.model.chain import categories_in
from missfit.model.sample import read_column
from missfit.model.spec import check_choice, read_names
from missfit.numerics.parallel import numerical_work

_METHODS = ("auto", "em", "ecm")


def normal(
    data: Any, columns: Any = None, *, covariates: Any = None, **keywords: Any
) -> MultivariateFit:
    """Means and covariances by maximum likelihood, with the gaps missing at random.

    Parameters
    ----------
    columns
        By default all, but for identifiers, dates, free text and those used otherwise.
    covariates
        On which the means depend: a list of columns, or terms such as `"age + C(arm)"`.
    method
        `"auto"` is accelerated EM, or the closed form if the gaps are monotone. Plain
        `"em"` and `"ecm"` are the same for this model.
    cov
        `"observed"` (also `"louis"`), `"sem"`, `"robust"` or `"bootstrap"`.
    ridge
        A number of imaginary, uncorrelated rows, for data too sparse to fit without.
    subset, weights, cluster, strata, cases, seed, n_jobs, control
        As in `mf.fit`.
    """
    with numerical_work():
        request = Request.of(data, keywords, _METHODS)
        return fit_problem(_of_numbers(request, columns, covariates, robust=False))


def student_t(
    data: Any,
    columns: Any = None,
    *,
    df: float | None = None,
    covariates: Any = None,
    **keywords: Any,
) -> MultivariateFit:
    """The multivariate t, in which outliers count for less; see the result's `weights`.

    `df` is estimated unless it is given. `method` may also be `"ecme"`, `"aecm"` or
    `"px-em"`. The rest is as in `normal`.
    """
    if df is not None and (
        isinstance(df, bool) or not isinstance(df, Real) or not df > 0
    ):
        raise ModelError(f"df must be above 0, or None to estimate it, not {df!r}.")
    with numerical_work():
        request = Request.of(data, keywords, (*_METHODS, "ecme", "aecm", "px-em"))
        problem = _of_numbers(request, columns, covariates, robust=True)
        assert problem.numbers is not None
        for name in problem.numbers.names[len(problem.numbers.responses) :]:
            raise DataError(
                f"The covariate {name!r} has gaps, and the t needs complete ones. Add "
                "it to columns=, or use mf.fit with family='student_t'."
            )
        # Past this the t is the normal to within rounding.
        fixed = None if df is None else math.inf if df > 1e8 else float(df)
        return fit_problem(replace(problem, is_t=True, df=fixed))


def loglinear(
    data: Any,
    columns: Any = None,
    *,
    model: Any = None,
    structural_zeros: Any = None,
    **keywords: Any,
) -> MultivariateFit:
    """The probabilities of a contingency table, from partly classified rows.

    Parameters
    ----------
    columns
        By default those in `model`, or else all. A value `"a|b"` is one of two levels.
    model
        Terms such as `"a*b + c"`, or margins such as `[["a", "b"], ["c"]]`. Each term
        brings all those within it. The default is saturated.
    structural_zeros
        The cells that cannot occur, as in `[{"sex": "M", "pregnant": 1}]`.
    weights
        `mf.frequencies("count")` for a table of counts.
    method, ridge
        `"ecm"` makes one cycle of proportional fitting in each step. A ridge is spread
        evenly over the cells. The rest is as in `normal`.
    """
    with numerical_work():
        request = Request.of(data, keywords, _METHODS)
        named = None if columns is not None else named_in(model, request.table.names)
        names = named or request.names(columns)
        chosen = columns is not None or bool(named)
        rows = request.rows(names, chosen=chosen, categorical=names)
        check_not_counts(request, rows.names, chosen)
        categories = Categories.of(rows, rows.names, model, structural_zeros)
        return fit_problem(Problem(request, rows, categories=categories))


def general_location(
    data: Any,
    columns: Any = None,
    *,
    categorical: Any = None,
    continuous: Any = None,
    model: Any = None,
    means: Any = None,
    structural_zeros: Any = None,
    **keywords: Any,
) -> MultivariateFit:
    """Categories, and numbers that are normal in each cell with one covariance matrix.

    Parameters
    ----------
    categorical, continuous
        Give either or both. By default text, categories and two-valued columns are
        categorical.
    model, structural_zeros
        For the cells' probabilities, as in `loglinear`.
    means
        The terms on which the means depend, such as `"a + b"`. By default every cell
        has its own. The rest is as in `normal`.
    """
    with numerical_work():
        request = Request.of(data, keywords, _METHODS)
        cells, numeric = read_names(categorical), read_names(continuous)
        for name in set(cells) & set(numeric):
            raise ModelError(
                f"{name!r} is both categorical and continuous. Choose one."
            )
        both = columns is None and bool(cells and numeric)
        names = [] if both else request.names(columns, [*cells, *numeric])
        others = [name for name in names if name not in (*cells, *numeric)]
        if columns is None and not both:
            check_names_no_counts(request, others)
        inferred = [n for n in others if _is_category(request, n, cells, numeric)]
        cells, names = (*cells, *inferred), [*cells, *numeric, *others]
        rows = request.rows(
            names, chosen=both or columns is not None, categorical=cells
        )
        kinds = [
            [n for n in rows.names if (n in cells) == own] for own in (True, False)
        ]
        if not all(kinds):
            raise DataError(
                f"{listed(names)} are all "
                f"{'categorical' if kinds[0] else 'continuous'}, and this model needs "
                "both kinds. Give categorical= or continuous=, or use "
                f"{'loglinear' if kinds[0] else 'normal'}."
            )
        categories = Categories.of(rows, kinds[0], model, structural_zeros)
        terms = read_margins("means", means, kinds[0], mains=False)
        numbers = Numbers.of(rows, kinds[1])
        return fit_problem(Problem.of_both(request, rows, numbers, categories, terms))


def pairwise(data: Any, columns: Any = None, **keywords: Any) -> Pairwise:
    """Each mean, covariance and correlation from the rows that have its variables.

    The errors allow for each estimate's own rows, and for the rows that they share.
    `cov` is `"robust"` or `"bootstrap"`; the rest is as in `normal`.
    """
    check_choice("cov", keywords.get("cov"), (None, "robust", "sandwich", "bootstrap"))
    if "ridge" in keywords:
        raise ModelError("pairwise takes no ridge. Use normal.")
    with numerical_work():
        request = Request.of(data, keywords, ("auto",))
        rows = request.rows(request.names(columns), chosen=columns is not None)
        found = Pairwise(rows, Numbers.of(rows, rows.names))
    if warning := found._warning():
        warnings.warn(warning, ConvergenceWarning, stacklevel=2)
    return found


def _of_numbers(request: Request, columns: Any, given: Any, robust: bool) -> Problem:
    if given is None:
        rows = request.rows(request.names(columns), chosen=columns is not None)
        return Problem(request, rows, Numbers.of(rows, rows.names, robust=robust))
    others = [name for name in request.table.names if name not in read_names(columns)]
    formula = read_terms("covariates", given, others)
    names = request.names(columns, formula.predictors)
    for name in set(names) & set(formula.predictors):
        raise ModelError(f"{name!r} is both in columns= and a covariate. Choose one.")
    rows = request.rows(
        names,
        chosen=columns is not None,
        categorical=categories_in(formula.factors),
        beside=formula.predictors,
    )
    covariates = Covariates.of(formula, rows)
    rows = rows.also_using(covariates.incomplete, covariates.design)
    return Problem(request, rows, Numbers.of(rows, rows.names, covariates, robust))


def _is_category(
    request: Request, name: str, cells: tuple[str, ...], numeric: tuple[str, ...]
) -> bool:
    """Of a column in neither list. With one list given, it belongs to the other."""
    column = read_column(request.table, name)
    if column.levels is not None or bool(cells) != bool(numeric):
        return column.levels is not None or bool(numeric)
    return bool(column.seen.any()) and with_kind(column, None)[1] in (
        "binary",
        "nominal",
    )
