"""`pattern_mixture`: a distribution for each pattern of gaps, mixed by their shares."""

from __future__ import annotations

import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from missfit.analysis import account, ignorability
from missfit.analysis.coefficients import FilledEstimates
from missfit.analysis.job import Job
from missfit.analysis.sensitivity.departures import level_weights, match, shift_scale
from missfit.analysis.sensitivity.verb import modelled_name
from missfit.data.table import Table
from missfit.display.text import number
from missfit.errors import ConvergenceWarning, DataError, ModelError
from missfit.inference.filling import Filling
from missfit.inference.patterns import Patterns
from missfit.inference.restrictions import borrowing, through_combination
from missfit.inference.start import starting_values
from missfit.model.bound import BoundModel
from missfit.model.expression import column_expression
from missfit.model.formula import Formula, Term, term_name
from missfit.model.sample import read_column
from missfit.model.spec import Equation, Model, check_choice
from missfit.numerics.arrays import Mask
from missfit.numerics.parallel import numerical_work

RESTRICTIONS = {
    "available": "every pattern that has it, which is missing at random",
    "complete": "the complete cases",
    "neighbouring": "the nearest pattern that has it",
}
_OTHER_NAMES = {
    **dict.fromkeys(["acmv", "mar"], "available"),
    "ccmv": "complete",
    **dict.fromkeys(["ncmv", "neighboring", "neighbour", "neighbor"], "neighbouring"),
}


class PatternMixture(FilledEstimates):
    """The analysis's coefficients, over all patterns. `shares` lists the patterns."""

    shares: pd.DataFrame

    def _facts(self) -> list[tuple[str, str]]:
        rows = f"{self.nobs:,}, in {len(self.shares)} patterns"
        return [
            ("Pattern mixture", rows),
            ("Standard errors", "allow for the patterns' shares"),
        ]

    def _sections(self) -> list[tuple[str, list[str]]]:
        equations = map(account.describe_equation, self._filling.model.equations)
        return [("Equations within patterns", list(equations))]


def pattern_mixture(
    model: Model | str | Sequence[str],
    data: Any,
    restriction: str | Mapping[str, float] = "available",
    shift: Any = None,
    sets: Any = None,
    *,
    by: str | None = None,
    level: Any = None,
    **keywords: Any,
) -> PatternMixture:
    """Fit the analysis to a mixture of patterns, each borrowing what it never shows.

    Parameters
    ----------
    model, data, keywords
        As in `mf.fit`. With `waves=` or `auxiliary=`, each of those variables is
        regressed on the earlier ones and on the model's predictors.
    restriction
        Where a pattern borrows a variable's equation: the "complete" cases, the
        "neighbouring" pattern, or all "available" ones. Or {"y1": 1, "y2": λ}, if a
        gap in y2 depends only on y1 + λ y2.
    shift
        Added to the borrowed linear predictor of the response, or of each wave. A
        mapping gives variables their own. With `by`, each is a mapping from level.
    sets
        Sets of patterns, within which the model's missingness equations hold: "unit"
        to part the rows that show no incomplete variable from the rest, a column's
        name, or lists of patterns, each a tuple of the incomplete variables seen.
    level
        As in `mf.sensitivity`.
    """
    job = Job.of(model, data, **keywords)
    job.check_all_cases("a pattern mixture")
    if isinstance(restriction, str):
        key = restriction.lower().replace("-", " ").replace("_", " ").partition(" ")[0]
        restriction = _OTHER_NAMES.get(key, key if key in RESTRICTIONS else restriction)
    if not isinstance(restriction, Mapping):
        check_choice("restriction", restriction, list(RESTRICTIONS))
    with numerical_work():
        order = _chain_order(job, restriction)
        within = replace(
            job,
            model=job.model.changed(auxiliary=(), **_own_constraints(job, bool(order))),
        )
        written = _chained(within, order) if order else job.written
        telling: dict[str, list[Term]] = {
            e.variable: []
            for e in written
            if not e.gap and (e is written[0] or e.variable in order)
        }
        bound, design = within.bind(written, telling)
        analysis = _analysis(job) if order else bound
        patterns = Patterns(bound)
        groups = _read_sets(job.table, bound, patterns, sets)

        def fit(donors: BoundModel) -> Any:
            return within.fitted(donors, design)

        if isinstance(restriction, Mapping):
            if sets is not None:
                raise ModelError(
                    "A restriction by a combination takes no sets=. Leave it out."
                )
            weights = [float(restriction[name]) for name in order]
            filling = through_combination(patterns, order, weights, fit)
            combination = " + ".join(
                f"{w:g} {name}" for w, name in zip(weights, order, strict=True)
            )
            notes = [
                f"Whether {order[1]!r} is missing is taken to depend only on "
                f"{combination}."
            ]
        else:
            filling = borrowing(patterns, groups, restriction, fit)
            notes = [
                "A variable that a pattern lacks follows its equation in "
                f"{RESTRICTIONS[restriction]}."
            ]
        filling = _shifted(job, filling, patterns, groups, shift, by, level, notes)
        notes += [*job.table.notes, *bound.notes, *bound.suspicions]
        for source in filling.sources.fits:
            notes += [
                *source.curvature.notes,
                *(n for _, n in ignorability.foundations(source.model)),
            ]
        notes += [
            f"{e.source.formula.left} does not vary within any set, so it plays no "
            "part."
            for e in bound.equations
            if e.source.gap
            and all(s.model.parameters.held[e.span].all() for s in filling.sources.fits)
        ]
        first = analysis.equations[0]
        linear = all(
            analysis.features.items[k].plain or not analysis.features.items[k].variables
            for k in first.mean_features
        )
        start = starting_values(analysis)
        result = PatternMixture(
            filling, analysis, start, notes, not (first.is_plain_normal and linear)
        )
    result.shares = patterns.table()
    if not result.converged:
        warnings.warn(result.notes[-1], ConvergenceWarning, stacklevel=2)
    return result


def _chain_order(job: Job, restriction: Any) -> list[str]:
    """The variables to regress on the earlier ones; none to use the model as is."""
    model, written = job.model, job.written
    names = [name for e in written for name in e.variables]

    def gaps(name: str) -> int:
        return (
            int((~job.table.present(name)).sum())
            if name in job.table.names
            else job.table.rows
        )

    if isinstance(restriction, Mapping):
        values = list(restriction.values())
        if (
            len(values) != 2
            or not all(isinstance(x, Real) and math.isfinite(x) for x in values)
            or not any(values)
        ):
            raise ModelError(
                "A restriction by a combination names two variables, as in "
                "{'y1': 1, 'y2': 0.5}."
            )
        return sorted(restriction, key=gaps)
    if model.waves:
        waves = [
            next((n for n in names if model.wave_of(n) == k), wave)
            for k, wave in enumerate(model.waves)
        ]
        return list(
            dict.fromkeys(
                [*(a for a in model.auxiliary if a not in model.waves), *waves]
            )
        )
    extra = [name for name in model.auxiliary if name not in names]
    return sorted([*extra, written[0].variable], key=gaps) if extra else []


def _chained(job: Job, order: Sequence[str]) -> list[Equation]:
    written = {equation.variable: equation for equation in job.written}
    data = [equation for equation in written.values() if not equation.gap]
    for place, name in enumerate(order):
        later = set(order[place:])
        for _ in data:
            later |= {
                e.variable
                for e in data
                if e.variable not in order and later & set(e.predictors)
            }
        terms = [
            term
            for e in data
            for term in e.formula.terms
            if not any(later & set(f.names) for f in term)
        ]
        alone = {f.names for term in terms if len(term) == 1 for f in term}
        terms += [(column_expression(v),) for v in order[:place] if (v,) not in alone]
        distinct = {frozenset(term_name(term).split(":")): term for term in terms}
        own = written.get(name) or Equation(
            Formula(column_expression(name), ()), None, job.model.family.get(name)
        )
        formula = replace(
            own.formula, terms=tuple(sorted(distinct.values(), key=len)), intercept=True
        )
        written[name] = replace(own, formula=formula)
    return list(written.values())


def _own_constraints(job: Job, chained: bool) -> dict[str, Any]:
    """In a chain, constraints on the analysis are not those of its namesake."""
    if not chained:
        return {}
    fixed = {n: x for n, x in job.model.fixed.items() if _is_of_gap(n)}
    return {
        "fixed": fixed,
        "equal": [g for g in job.model.equal if all(map(_is_of_gap, g))],
    }


def _is_of_gap(name: str) -> bool:
    return name.lstrip().startswith(("missing(", "observed("))


def _analysis(job: Job) -> BoundModel:
    """The written equations of variables alone, for their terms and constraints."""
    model, written = job.model, [e for e in job.written if not e.gap]
    names = {name for e in written for name in e.variables}
    own = {
        key: {n: x for n, x in getattr(model, key).items() if n in names}
        for key in ("family", "bounds")
    }
    plain = model.changed(
        [
            text
            for text, f in zip(model.equations, model.formulas, strict=True)
            if not f.gap
        ],
        auxiliary=(),
        waves=(),
        reasons={n: column for n, column in model.reasons.items() if n in names},
        fixed={n: x for n, x in model.fixed.items() if not _is_of_gap(n)},
        equal=[g for g in model.equal if not any(map(_is_of_gap, g))],
        **own,
    )
    return replace(job, model=plain).bind()[0]


def _read_sets(
    table: Table, model: BoundModel, patterns: Patterns, sets: Any
) -> list[Mask] | None:
    if sets is None:
        if any(not verdict.ignorable for verdict in model.verdicts):
            raise ModelError(
                "The model's missingness equations have no gaps to describe within a "
                "single pattern. Give sets=, as in sets='unit', or remove them."
            )
        return None
    if isinstance(sets, str) and (sets in table.names or sets != "unit"):
        return list(_levels(table, model, "sets", sets).values())
    if isinstance(sets, str):
        nothing = np.asarray(patterns.lacks.all(axis=0))
        return [rows for rows in (~nothing, nothing) if rows.any()]
    try:
        listed = [
            [(p,) if isinstance(p, str) else tuple(map(str, p)) for p in own]
            for own in sets
        ]
    except TypeError:
        raise ModelError(
            "sets= must be 'unit', a column, or lists of patterns, as in [[('y1', "
            "'y2'), ('y1',)], [()]]."
        ) from None
    return patterns.grouped(listed)


def _levels(table: Table, model: BoundModel, option: str, name: str) -> dict[str, Mask]:
    column = read_column(table, str(name), categorical=True).take(model.rows)
    if not column.seen.all() or not column.has_at_most(100):
        raise DataError(
            f"{option}={name!r} must have no gaps and at most 100 levels. Fill it in, "
            "or group its values."
        )
    return {column.label(code): column.values == code for code in column.distinct}


def _shifted(
    job: Job,
    filling: Filling,
    patterns: Patterns,
    groups: Sequence[Mask] | None,
    shift: Any,
    by: str | None,
    level: Any,
    notes: list[str],
) -> Filling:
    """With each shift added to the intercept, in the rows that borrow its variable."""
    model = filling.model
    incomplete = [model.columns[k].name for k in patterns.variables]
    arms = (
        {"": np.ones(len(model.rows), dtype=bool)}
        if by is None
        else _levels(job.table, model, "by", by)
    )
    if shift is None:
        return filling
    named = isinstance(shift, Mapping) and (
        by is None or all(isinstance(x, Mapping) for x in shift.values())
    )
    if not named:
        waves = [name for name in incomplete if job.model.wave_of(name) is not None]
        shift = dict.fromkeys(waves or [model.equations[0].variable], shift)
    for given, amounts in shift.items():
        name = given if given in incomplete else modelled_name(job, given)
        borrowers = patterns.borrowers(model.position[name], groups)
        amounts = (
            amounts
            if isinstance(amounts, Mapping) and by
            else dict.fromkeys(arms, amounts)
        )
        for arm, amount in amounts.items():
            if not (isinstance(amount, Real) and math.isfinite(amount)):
                raise ModelError(
                    f"The shift of {name!r} must be a number, not {amount!r}. For a "
                    "grid, use mf.sensitivity."
                )
            if not amount:
                continue
            if not borrowers.any():
                raise DataError(
                    f"No pattern or set borrows {name!r}, so there is nothing to "
                    "shift. Check the name, and sets=."
                )
            equation = model.equation_of[model.position[name]]
            rows = borrowers & arms[arm if by is None else match("shift", arm, arms)]
            weights = level_weights(equation, level)
            filling = filling.shifted(equation, rows, float(amount), weights)
            where = "" if by is None else f" where {by} is {arm}"
            notes.append(
                f"The borrowed {name!r} is shifted by {number(float(amount))}{where}, "
                f"in {shift_scale(equation).unit}."
            )
    return filling
