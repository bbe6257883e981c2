"""What a model assumes of each gap, and what its answer then rests on, in words."""

from __future__ import annotations

from dataclasses import asdict

import numpy as np
import pandas as pd

from missfit.data.reasons import NOT_APPLICABLE
from missfit.display.summary import Summary
from missfit.display.text import listed, number
from missfit.inference.fitted import Fitted
from missfit.model.bound import BoundEquation, BoundModel
from missfit.model.causes import ANY, Verdict
from missfit.model.derived import Indicator, parts_of, sources
from missfit.model.selection import links


def verdicts(model: BoundModel) -> list[Verdict]:
    """On each declared cause, then on the gaps of which the model says nothing."""
    found, bounded = list(model.verdicts), model.bounded(model.values)
    declared = {sources(verdict.variable) for verdict in found}
    for k, equation in model.modelled_by.items():
        name, absent = model.columns[k].name, ~model.applies(k)
        gaps = np.isnan(model.values[k]) & ~absent
        if equation.source.gap or k in model.latent or parts_of(name):
            continue
        if absent.any():
            why = "There is no value to know, so these rows leave its equation."
            rows = model.count(absent)
            found.append(Verdict(name, NOT_APPLICABLE, rows, "none", False, True, why))
        if gaps.any() and sources(name) not in declared:
            what = "coarsened" if bounded[k].any() else "missing"
            why = f"With no equation for them, these are taken as {what} at random."
            found.append(Verdict(name, ANY, model.count(gaps), "MAR", False, True, why))
    return found


class _Report(pd.DataFrame):
    """Prints every reason in full, where pandas would cut it short."""

    def __repr__(self) -> str:
        if self.empty or not {"variable", "cause", "why"} <= set(self.columns):
            return super().__repr__()
        cells = self.drop(columns="why").astype(str).to_dict("list")
        reasons = [
            f"{v}, {c}: {why}"
            for v, c, why in self[["variable", "cause", "why"]].to_numpy()
        ]
        return str(
            Summary(
                "",
                {str(k): own for k, own in cells.items()},
                sections=[("Why", reasons)],
            )
        )


def ignorability_table(model: BoundModel) -> pd.DataFrame:
    columns = ["variable", "cause", "rows", "mechanism", "modelled", "ignorable", "why"]
    records = [asdict(v) | {"variable": str(v.variable)} for v in verdicts(model)]
    return _Report(records, columns=columns)


def describe_causes(model: BoundModel) -> list[str]:
    def status(verdict: Verdict) -> str:
        if not verdict.modelled:
            return "not modelled"
        return "modelled, but need not be" if verdict.ignorable else "must be modelled"

    return [
        f"{v.variable}, {v.cause} ({v.rows:,} rows): {v.mechanism}, {status(v)}. "
        f"{v.why}"
        for v in model.verdicts
    ]


def notes_on_gaps(fitted: Fitted, departs: bool) -> list[str]:
    model, found = fitted.model, verdicts(fitted.model)
    notes = []
    if departs:
        notes.append(
            "Apart from that, the gaps are as the model says, or else at random."
        )
    elif not all(verdict.ignorable for verdict in found):
        rest = dict.fromkeys(
            repr(str(v.variable))
            for v in found
            if v.mechanism == "MAR" and not v.modelled
        )
        notes.append(
            "Some gaps depend on the missing values, as the missingness equations say."
            + (
                f" Other gaps in {', '.join(rest)} are taken to be at random."
                if rest
                else ""
            )
        )
    elif any(v.rows and v.cause != NOT_APPLICABLE for v in found):
        notes.append(
            "Gaps are taken to be missing at random, given the model's variables."
        )
    notes += [
        f"Rows in which {v.variable!r} is not applicable, and which leave its "
        f"equation: {v.rows}."
        for v in found
        if v.cause == NOT_APPLICABLE
    ]
    for k, rows in enumerate(model.bounded(model.values)):
        if rows.any():
            notes.append(
                f"Values of {model.columns[k].name!r} known only to lie within bounds: "
                f"{model.count(rows)}."
            )
    notes += _notes_on_terms(model)
    notes += [note for _, note in foundations(model)]
    if lower := fitted.solution.lower:
        falls = ", ".join(
            number(fitted.solution.totals.value - s.totals.value) for s in lower
        )
        notes.append(
            f"The likelihood has {len(lower) + 1} local maxima, listed in `maxima`. "
            f"This is the highest found, by {falls} in llf; its intervals ignore the "
            "others."
        )
    return notes


def foundations(model: BoundModel) -> list[tuple[bool, str]]:
    """For each hazard on a hidden value: whether shape alone decides it, and a note."""
    found = []
    for e in (e for e in model.equations if e.source.gap):
        for j, (slot, place) in enumerate(zip(e.slots, e.places, strict=True)):
            own = [k for k in model.hidden_slopes if place.start <= k < place.stop]
            if not own:
                continue
            used = {name for f in e.formulas[j].factors for name in f.names}
            named = set().union(
                *(slot.coefficients[k - place.start].feature.variables for k in own)
            )
            hidden = [
                k
                for k in e.parents
                if model.columns[k].name in named and k in model.modelled_by
            ]
            hidden = [k for k in hidden if k in model.hidden_from(e)]
            # A value seen both where the gap is and where it is not shows its slope.
            shown = (
                model.columns[e.response].take(~np.isnan(model.values[k]))
                for k in hidden
            )
            if not e.source.hazards and not any(own.has_at_most(1) for own in shown):
                continue
            spare = [
                name
                for k in hidden
                for name in _neighbours(model, k)
                if name not in used
            ]
            what = ", ".join(repr(model.columns[k].name) for k in hidden)
            first = model.parameters.names[own[0]]
            advice = f"See profile({first!r}) and mf.sensitivity."
            if spare:
                left_out = ", ".join(map(repr, list(dict.fromkeys(spare))[:6]))
                note = (
                    f"The slope {first} rests on the assumed distribution of {what}, "
                    f"and on {slot.label} not depending on {left_out}. The data cannot "
                    f"confirm either. {advice}"
                )
            else:
                note = (
                    f"The answer rests only on the assumed distribution of {what}: no "
                    f"predictor of it is left out of {slot.label}, so the slope is "
                    f"weakly identified, and the usual test of it fails. {advice}"
                )
            found.append((not spare, note))
    return found + _instruments(model)


def _instruments(model: BoundModel) -> list[tuple[bool, str]]:
    """Likewise, for each free correlation of an outcome with its own gaps."""
    found = []
    for link in links(model):
        free = [k for k in link.positions if not model.parameters.held[k]]
        if not (link.own and free):
            continue
        name, outcome = model.parameters.names[free[0]], link.outcome.variable
        advice = f"See profile({name!r}) and mf.sensitivity."
        # One that is itself modelled with or from the outcome is not left out of it.
        related = {*link.outcome.parents, *model.descendants(link.outcome.response)}
        related |= {e.response for e in model.correlated}
        spare = [model.columns[k].name for k in link.hazard.parents if k not in related]
        if spare:
            note = (
                f"{name} rests on jointly normal errors, and on {outcome!r} not "
                f"depending on {listed(spare, 6)}. The data cannot confirm either. "
                f"{advice}"
            )
        else:
            note = (
                "The answer rests only on the assumed normal distribution: "
                f"{link.hazard.variable} has no instrument, a predictor that is left "
                f"out of the equation for {outcome!r}, so {name} is weakly identified. "
                f"{advice}"
            )
        found.append((not spare, note))
    return found


def _neighbours(model: BoundModel, variable: int) -> list[str]:
    """The variables that say something of this one in the rows that lack it."""
    lacking = np.isnan(model.values[variable])

    def involves(e: BoundEquation) -> bool:
        shown = variable in e.parents and model.columns[e.response].seen[lacking].any()
        return not e.source.gap and bool(variable in e.outcomes or shown)

    members = (
        k for e in model.equations if involves(e) for k in (*e.parents, *e.outcomes)
    )
    found = [k for k in members if k != variable]
    # A latent variable speaks only through the other outcomes that share it.
    for latent in (k for k in model.latent if k in found):
        sharing = (
            e for e in model.equations if latent in e.parents and not e.source.gap
        )
        found += [k for e in sharing for k in e.outcomes if k != variable]
    return [model.columns[k].name for k in found if k not in model.latent]


def _notes_on_terms(model: BoundModel) -> list[str]:
    """Assumptions that a term makes, and that are easily overlooked."""
    data = [e for e in model.equations if not e.source.gap]
    written = {
        name
        for e in data
        if e.source.origin != "covariate"
        for name in e.source.variables
    }
    hazards = (e for e in model.equations if e.source.gap)
    only = dict.fromkeys(
        n
        for e in hazards
        for n in e.source.predictors
        if n not in written and not isinstance(n, Indicator)
    )
    for link in (link for link in links(model) if link.own):  # those are instruments
        only = {n: None for n in only if n not in link.hazard.source.predictors}
    notes = []
    if only and not model.equations[0].source.gap:
        notes.append(
            "Used only to explain gaps, and so taken to say nothing more of "
            f"{model.equations[0].variable!r}: {', '.join(map(repr, only))}. If one "
            "does, add it as an auxiliary."
        )
    masked = {
        name
        for e in data
        for k in e.mean_features
        for name in model.features.items[k].masked
    }
    for k in sorted(model.position[name] for name in masked):
        if hidden := model.count(np.isnan(model.values[k]) & model.applies(k)):
            notes.append(
                f"{hidden} hidden values of {model.columns[k].name!r} count as 0 in "
                "its observed() terms. That can bias the other coefficients, even if "
                "they are missing completely at random."
            )
    return notes
