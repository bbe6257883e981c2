"""`pattern_mixture`: a distribution for each pattern of gaps, mixed by their shares."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import pandas as pd

from missfit.analysis import account, ignorability
from missfit.analysis.coefficients import FilledEstimates
from missfit.analysis.job import Job
from missfit.analysis.mixture.chain import analysis_alone, bind_within, chain_order
from missfit.analysis.mixture.options import read_sets, with_shifts
from missfit.errors import ConvergenceWarning, ModelError
from missfit.inference.filling import Filling
from missfit.inference.patterns import Patterns
from missfit.inference.projection import regress_filled
from missfit.inference.restrictions import borrowing, through_combination
from missfit.inference.start import starting_values
from missfit.likelihood import Fineness
from missfit.model.bound import BoundModel
from missfit.model.spec import Model, check_choice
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
        rows = f"{self.nobs:,} rows, in {len(self.shares)} patterns"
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
    joint = job.model.correlated or job.model.latent or job.model.cells
    if joint or any(e.parts for e in job.written):
        raise ModelError(
            "A pattern mixture is a chain of regressions, so it takes no correlated=, "
            "latent=, cells= or parts of a whole. Use mf.sensitivity with shift=."
        )
    if isinstance(restriction, str):
        key = restriction.lower().replace("-", " ").replace("_", " ").partition(" ")[0]
        restriction = _OTHER_NAMES.get(key, key if key in RESTRICTIONS else restriction)
    if not isinstance(restriction, Mapping):
        check_choice("restriction", restriction, list(RESTRICTIONS))
    elif sets is not None:
        raise ModelError("A restriction by a combination takes no sets=. Leave it out.")
    with numerical_work():
        order = chain_order(job, restriction)
        bound, design = bind_within(job, order)
        patterns, fit = Patterns(bound), partial(job.fitted, design=design)
        groups = read_sets(job.table, bound, patterns, sets)
        if isinstance(restriction, Mapping):
            weights = [float(restriction[name]) for name in order]
            filling = through_combination(patterns, order, weights, fit)
            parts = (f"{w:g} {name}" for w, name in zip(weights, order, strict=True))
            notes = [f"Gaps in {order[1]!r} depend only on {' + '.join(parts)}."]
        else:
            filling = borrowing(patterns, groups, restriction, fit)
            source = RESTRICTIONS[restriction]
            if sets is not None:  # within which gaps may depend on their values
                source = source.partition(",")[0]
            notes = [f"What a pattern lacks follows its equation in {source}."]
        filling = with_shifts(job, filling, patterns, groups, shift, by, level, notes)
        notes += [*job.table.notes, *_notes_on(filling)]
        analysis = analysis_alone(job) if order else bound
        start = starting_values(analysis)
        projection = regress_filled(filling, analysis, start, _fineness(analysis))
        result = PatternMixture(filling, analysis, projection, notes)
    result.shares = patterns.table()
    if not result.converged:
        warnings.warn(result.notes[-1], ConvergenceWarning, stacklevel=2)
    return result


def _fineness(model: BoundModel) -> Fineness:
    """A linear regression's score is quadratic in its variables, and so is easy."""
    first = model.equations[0]
    items = (model.features.items[k] for k in first.mean_features)
    linear = first.is_plain_normal and all(f.plain or not f.variables for f in items)
    return Fineness.QUINTIC if linear else Fineness.CURVED


def _notes_on(filling: Filling) -> list[str]:
    model, fits = filling.model, filling.sources.fits
    notes = [*model.notes, *model.suspicions]
    for fit in fits:
        notes += fit.curvature.notes
        notes += [note for _, note in ignorability.foundations(fit.model)]
    for e in (e for e in model.equations if e.source.gap):
        if all(fit.model.parameters.held[e.span].all() for fit in fits):
            left = e.source.formula.left
            notes.append(f"{left} does not vary within any set, so it plays no part.")
    return notes
