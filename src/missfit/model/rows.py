"""Which rows a model sets aside, and which values are not there to be known."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from missfit.data.reasons import (
    NOT_APPLICABLE,
    SUFFIX,
    looks_inapplicable,
    reason_key,
)
from missfit.errors import DataError, ModelError
from missfit.model.causes import recorded_reasons
from missfit.model.coarse import bound_names, known
from missfit.model.derived import Interval, parts_of, parts_or_whole, sources
from missfit.model.equation import Equation
from missfit.model.sample import Sample
from missfit.model.spec import Model
from missfit.numerics.arrays import Mask

CASES = ("all", "response", "complete")
_BIAS = {
    "response": "This can be biased where cases='all' is not: it is safe when the gaps "
    "in the response depend only on complete predictors.",
    "complete": "This can be biased where cases='all' is not: it is safe when being "
    "complete does not depend on the response, given the predictors.",
}


def not_applicable(model: Model, sample: Sample) -> dict[str, Mask]:
    """For each variable that has any, the rows in which it has no value to hide."""
    found: dict[str, Mask] = {}
    for name, column in sample.columns.items():
        if name + SUFFIX not in sample.columns:
            continue
        declared = {reason_key(g.cause or "") for g in model.gaps_of(name)}
        for label, rows in recorded_reasons(sample, name, ~column.seen):
            parts = {reason_key(part) for part in label.split("|")}
            if parts == {NOT_APPLICABLE}:
                found[name] = found.get(name, False) | rows
            elif NOT_APPLICABLE in parts or any(
                map(looks_inapplicable, parts - declared)
            ):
                raise DataError(
                    f"{name!r} is missing with the reason {label!r}, first in "
                    f"{sample.row_name(rows)}, which may or may not mean that there is "
                    "no value to know. Say which: mf.decode(data, "
                    f"not_applicable=[{label!r}]), or applicable=[{label!r}] if a "
                    "value is hidden. On the command line, use --not-applicable or "
                    "--applicable."
                )
    # What ends at one wave, as life does, does not come back.
    ended = np.zeros(len(sample.rows), dtype=bool)
    for wave in model.waves:
        same = [n for n in sample.columns if model.wave_of(n) == model.wave_of(wave)]
        ended = np.logical_or.reduce([ended, *(found[n] for n in same if n in found)])
        if ended.any():
            found |= {name: ended & ~sample.columns[name].seen for name in same}
    return found


def without_inapplicable_rows(
    model: Model, written: Sequence[Equation], sample: Sample, notes: list[str]
) -> Sample:
    """Set aside the rows that have left every equation written for a variable."""
    masks = not_applicable(model, sample)
    own = (e.variable for e in written if not e.gap and e.origin == "written")
    responses = [name for whole in own for name in parts_or_whole(whole)]
    if not responses or not set(responses) <= set(masks):
        return sample
    idle = np.logical_and.reduce([masks[name] for name in responses])
    if idle.all():
        raise DataError(
            f"{responses[0]!r} is not applicable in any row. Check subset=."
        )
    if idle.any():
        notes.append(
            f"Rows set aside because {', '.join(map(repr, responses))} is not "
            f"applicable: {sample.count(idle)}. The results describe the other rows."
        )
    return sample.take(~idle)


def check_applicable(
    equations: Sequence[Equation], sample: Sample, masks: Mapping[str, Mask]
) -> Sample:
    """Refuse a predictor that has no value. An auxiliary leaves such rows instead."""
    columns, absent = dict(sample.columns), dict(masks)
    nowhere = np.zeros(len(sample.rows), dtype=bool)
    for equation in equations:
        response = columns[equation.variable]
        parts = {n: masks.get(n, nowhere) for n in parts_of(equation.variable)}
        for name, own in parts.items():
            if (rows := own & ~np.logical_and.reduce([*parts.values()])).any():
                raise DataError(
                    f"The part {name!r} is not applicable in {sample.row_name(rows)}, "
                    "where other parts apply, so that row divides a different whole. "
                    "Merge it with another part, or leave such rows out with subset=."
                )
        for name in (name for name in equation.predictors if name in absent):
            left = absent.get(equation.variable, nowhere)
            if equation.origin == "auxiliary":
                absent[equation.variable] = left = left | absent[name]
                blanked = np.where(left, np.nan, response.values)
                columns[equation.variable] = response.with_values(blanked)
            elif (
                rows := absent[name] & (response.seen if equation.gap else ~left)
            ).any():
                raise inapplicable_predictor(name, sample.row_name(rows))
    return replace(sample, columns=columns)


def inapplicable_predictor(name: str, row: str) -> DataError:
    return DataError(
        f"{name!r} is not applicable in {row}, so it has no value to predict with. "
        "Give such rows a value (0, or a level of their own), leave them out with "
        f"subset=, or, if it has no other gaps, use the terms observed({name}) + "
        f"observed({name}):{name}."
    )


def without_empty_rows(
    model: Model,
    sample: Sample,
    names: Sequence[str],
    telling: Collection[str],
    notes: list[str],
) -> Sample:
    """Set aside blank rows. A gap in a `telling` variable is itself a finding."""
    columns = sample.columns
    filled = np.logical_or.reduce(
        [np.zeros(len(sample.rows), bool), *(columns[name].seen for name in names)]
    )
    telling = {*telling, *model.bounds}
    for name in columns:
        ends = name.ends if isinstance(name, Interval) else model.bounds.get(name, ())
        for end, bound in zip(ends, bound_names(name), strict=False):
            filled |= bound in columns and columns[bound].seen & (
                not isinstance(end, float)
            )
        if name in telling and name + SUFFIX in columns:
            filled |= columns[name + SUFFIX].seen
    if telling and not filled.all():
        filled = ~_blank(sample, set(names) - set(telling), telling, filled)
    if not filled.any():
        raise DataError(
            f"No row has a value of {', '.join(map(repr, names))}. Check the data, and "
            "any subset or weights."
        )
    if not filled.all():
        count = sample.count(~filled)
        notes.append(
            f"Rows set aside as empty in every variable of the model: {count}."
        )
    return sample.take(filled)


def _blank(
    sample: Sample, others: Collection[str], telling: Collection[str], filled: Mask
) -> Mask:
    """The empty rows that also lack a column which every other row has."""
    table, blank = sample.table, np.zeros(len(filled), dtype=bool)
    present = [sample.columns[name].seen for name in others]
    always_seen = np.logical_and.reduce([sample.columns[n].seen for n in telling])
    if not any(seen[filled].all() for seen in present):
        present = [table.present(name)[sample.rows] for name in table.names]
        # A column that is missing just when the telling ones are shows nothing.
        present = [seen for seen in present if (seen & ~always_seen).any()]
    for seen in present:
        if seen[filled].all():
            blank |= ~seen & ~filled
    return blank


def needed_by(model: Model, written: Sequence[Equation], cases: str) -> list[str]:
    """The variables that a row must show to be among `cases`."""
    joint, analysis = model.correlated or bool(model.latent), written[0]
    names = [] if analysis.gap or cases == "all" else [analysis.variable]
    if cases == "complete":
        names += [*analysis.predictors, *parts_of(analysis.variable)]
        for e in (e for e in written if joint and e.origin == "written" and not e.gap):
            names += [e.variable, *parts_of(e.variable), *e.predictors]
    return [name for name in dict.fromkeys(names) if name not in model.latent]


def restricted(
    model: Model,
    written: Sequence[Equation],
    sample: Sample,
    cases: str,
    notes: list[str],
) -> Sample:
    """The rows that `cases` asks for. A censored response counts as seen."""
    analysis, columns = written[0], sample.columns
    names = needed_by(model, written, cases)
    for gap in (e.gap for e in written if e.gap and not e.formula.at_random):
        if set(sources(gap.variable)) & {s for name in names for s in sources(name)}:
            raise ModelError(
                f"cases={cases!r} leaves out the rows that {gap.spelling} describes. "
                "Use cases='all'."
            )
    keep = np.ones(len(sample.rows), dtype=bool)
    for name in names:
        keep &= known(sample, name) if name == analysis.variable else columns[name].seen
    if not keep.any():
        raise DataError(
            f"No row has all of {', '.join(map(repr, names))}, so a complete-case fit "
            "is unavailable. Use cases='all'."
        )
    notes.append(f"cases={cases!r} left out {sample.count(~keep)} rows. {_BIAS[cases]}")
    return sample.take(keep)
