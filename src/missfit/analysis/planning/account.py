"""What a plan says of itself: its patterns, its notes and its summary."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from missfit.analysis.planning.analyses import AT_RANDOM, DESCRIPTIONS
from missfit.analysis.planning.forecast import Forecast
from missfit.analysis.planning.limits import Limits
from missfit.analysis.planning.refinement import Refined
from missfit.analysis.planning.request import Request
from missfit.analysis.planning.truth import Truth
from missfit.display.summary import Summary
from missfit.display.text import listed, number, percent
from missfit.likelihood.factored.plan import distinct_columns

if TYPE_CHECKING:
    from missfit.analysis.planning.result import Plan, Term

_PATTERNS_SHOWN = 12
_NOTICEABLE = 0.005


def pattern_shares(truth: Truth, limits: Limits) -> pd.Series[float]:
    """The fullest patterns first. A censored value counts as seen."""
    bound, values = truth.bound, limits.patterns.values
    seen = ~np.isnan(values) | bound.bounded(values)
    seen = seen[[bound.position[name] for name in truth.variables]]
    first, pattern = distinct_columns(list(~seen))
    shares, seen = np.bincount(pattern, limits.patterns.weights), seen[:, first]
    order = np.argsort(-seen.sum(axis=0), kind="stable")
    names = np.array([str(name) for name in truth.variables], dtype=object)
    labels = [tuple(names[own]) for own in seen.T[order]]
    index = pd.Index(labels, tupleize_cols=False, name="observed")
    return pd.Series(shares[order] / shares.sum(), index, name="rows")


def pattern_label(observed: Sequence[str]) -> str:
    return ", ".join(observed) or "none of the modelled variables"


def notes_on(
    request: Request, forecasts: Mapping[str, Forecast], found: Refined
) -> list[str]:
    notes = []
    if request.uses_pilot_rows:
        notes.append(
            "The study is taken to be like the pilot, gaps and all. That cannot show "
            "bias, so the power of each analysis assumes that it has none."
        )
    elif isinstance(request.patterns, Mapping):
        notes.append(
            "Counts of patterns assume gaps that depend on the complete predictors "
            "alone. If they will depend on others, write missingness equations."
        )
    elif request.patterns is None and len(found.limits.patterns.weights) == 1:
        notes.append("With no patterns= and no missingness equation, no row has a gap.")
    pilot = request.pilot._fitted if request.pilot else None
    if pilot and (pilot.weighted or getattr(pilot, "design", None)):
        notes.append(
            "The pilot has a survey design, and this plan is for independent, equally "
            "weighted rows. Multiply its sample sizes by the design effect."
        )
    if AT_RANDOM in forecasts:
        notes.append(
            "The mechanism cannot be ignored. 'all' fits its equations, and rests on "
            f"their being right; {AT_RANDOM!r} uses every row without them."
        )
    for name, own in forecasts.items():
        biased = own.bias.index[own.bias.abs() > 0]
        if own.failure:
            notes.append(f"The analysis {name!r} is unavailable. {own.failure}")
        elif len(unknown := own.actual.index[np.isnan(np.diag(own.actual))]):
            notes.append(f"The analysis {name!r} cannot determine {listed(unknown)}.")
        if len(biased):
            notes.append(
                f"The analysis {name!r} is biased for {listed(biased)}. Its power "
                "counts the rejections that the bias brings."
            )
    change = found.change
    if (moved := max(change.variance, change.others)) == np.inf:
        notes.append(
            "The integrals did not settle, so these figures are rough. Check them with "
            "mf.study(plan.simulate, ...)."
        )
    elif moved > _NOTICEABLE:
        notes.append(
            "The last refinement of the integrals moved the first equation's variances "
            f"by up to {percent(change.variance)}, and any other by up to "
            f"{percent(moved)}."
        )
    if request.size < 1.001:
        notes.append("These figures are for one row. Give n, the size of the study.")
    return notes


def summary(plan: Plan, term: Term, power: float, alpha: float, null: float) -> Summary:
    names = plan._coefficients if term is None else plan._names(term)
    analyses = plan.identified.index[plan.identified]
    figures = {
        "SE": plan.se.loc[names],
        "Bias": plan.bias.loc[names],
        "Power": pd.DataFrame([plan.power(n, alpha, null=null) for n in names]),
        f"Rows for {100 * power:g}%": pd.DataFrame(
            [plan.sample_size(n, power, alpha, null=null) for n in names]
        ),
    }
    formats: list[Callable[[float], str]] = [number, number, _share, _rows]
    columns = {
        "": [name * (k == 0) for name in names for k in range(len(analyses))],
        "Value": [
            number(plan.params[name]) * (k == 0)
            for name in names
            for k in range(len(analyses))
        ],
        "Analysis": [*analyses] * len(names),
    }
    for (heading, table), shown in zip(figures.items(), formats, strict=True):
        cells = table.reindex(columns=analyses).to_numpy().ravel()
        columns[heading] = list(map(shown, cells))
    patterns = plan.patterns
    if len(patterns) > _PATTERNS_SHOWN:
        patterns = patterns.nlargest(_PATTERNS_SHOWN)
    lines = [f"{pattern_label(k)}: {_count(patterns[k])}" for k in patterns.index]
    if more := len(plan.patterns) - len(patterns):
        lines.append(f"{more:,} rarer patterns")
    facts = [
        ("Rows", _count(plan.n)),
        ("Test", f"of {null:g}; two-sided Wald at {100 * alpha:g}%, in large samples"),
        ("Computed by", plan._method),
    ]
    if plan._request.known:
        facts.append(("Known", ", ".join(plan._request.known)))
    return Summary(
        f"Plan for {plan._truth.bound.equations[0].source.formula}",
        columns,
        facts,
        [
            ("Analyses", [f"{k}: {DESCRIPTIONS[k]}" for k in plan.identified.index]),
            ("Rows by the variables observed", lines),
            ("Notes", plan.notes),
        ],
    )


def _count(rows: float) -> str:
    return f"{rows:,.1f}".removesuffix(".0")


def _share(share: float) -> str:
    return "n/a" if np.isnan(share) else ">99.9%" if share > 0.999 else percent(share)


def _rows(rows: float) -> str:
    return f"{rows:,.0f}" if np.isfinite(rows) else number(rows)
