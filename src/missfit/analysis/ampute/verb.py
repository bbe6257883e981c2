"""`ampute`: make gaps in a table, by a mechanism or in given patterns."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pandas as pd

from missfit.analysis.ampute.blanking import blanked
from missfit.analysis.ampute.equations import read_equations
from missfit.analysis.ampute.mechanism import Mechanism
from missfit.analysis.ampute.patterns import Shares
from missfit.analysis.job import read_table
from missfit.analysis.repeated import seed_for
from missfit.errors import ModelError
from missfit.families import Family
from missfit.model.spec import Model
from missfit.numerics.parallel import numerical_work


def ampute(
    data: Any,
    equations: Model | str | Sequence[Any] | None = None,
    params: Mapping[str, float] | pd.Series[float] | None = None,
    *,
    rate: float | Mapping[Any, float] | pd.Series[float] | None = None,
    like: Any = None,
    patterns: Mapping[Any, float] | None = None,
    family: str | Family | Mapping[str, str | Family] | None = None,
    causes: str = "ordered",
    waves: Iterable[str] | None = None,
    reasons: Mapping[str, str] | None = None,
    seed: int | None = None,
) -> Any:
    """A copy of `data` with new gaps, as the kind of table that went in.

    Parameters
    ----------
    equations
        Missingness equations, such as "missing(x) ~ y", or an `mf.Model` that has
        some. A column's name stands for gaps completely at random. Left out, they are
        the columns that `rate` names or, if it is a number, all of them.
    params
        Coefficients by joint name: `missing(x)~y`. Give every slope or none. With
        none, each is 1 per standard deviation of its term, or 1 between the values of
        a term that has only two.
    rate
        The expected share of all rows that newly lose a value, which sets the
        intercept: one number for each variable, or a mapping by variable or cause. A
        variable's causes share its rate equally. Gaps already there, and those left by
        earlier waves, come on top.
    like
        A table whose rows' patterns of gaps are copied, in its proportions.
    patterns
        Each tuple of observed variables, to its count or share of the rows. A column
        that no tuple names is left alone.
    family, causes, waves, reasons
        As in `mf.Model`. A `family` that is one name serves every equation.
    """
    table, seed = read_table(data), seed_for(seed)
    options: dict[str, Any] = {"family": family, "waves": waves, "reasons": reasons}
    if like is None and patterns is None:
        model = read_equations(table, equations, rate, causes=causes, **options)
        with numerical_work():
            mechanism = Mechanism(model, table, params, rate, seed)
        return blanked(table, *mechanism.marks())
    options |= {"equations": equations, "params": params, "rate": rate}
    options |= {"causes": None if causes == "ordered" else causes}
    options |= {"like": like, "patterns": patterns}
    *others, last = (name for name, value in options.items() if value is not None)
    if others:
        raise ModelError(
            f"{last}= decides every gap, so it cannot go with {others[0]}=. Keep one, "
            "or call ampute twice."
        )
    shares = (
        Shares.stated(table, patterns) if like is None else Shares.copied(table, like)
    )
    return blanked(table, shares.dealt(table, seed), {})
