"""Missingness equations meet the data: who is at risk, and what may go unmodelled.

A variable's causes are cut into the shortest runs that no recorded set of causes
straddles. The likelihood is a product over those runs, so each is one equation, and
one that has no cause depending on a hidden value can be left out.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from missfit.data.reasons import SUFFIX, reason_key
from missfit.data.table import Column
from missfit.errors import DataError, ModelError
from missfit.families import Binomial
from missfit.families.causes import Causes
from missfit.model.coarse import known
from missfit.model.derived import Gap, Indicator
from missfit.model.equation import Equation
from missfit.model.expression import column_expression, squeezed, suggestion
from missfit.model.formula import Formula
from missfit.model.sample import Sample
from missfit.model.spec import Model
from missfit.numerics.arrays import Mask

ANY = "any"  # the cause of an equation that pools them all


@dataclass(frozen=True)
class Verdict:
    """What is assumed of one cause, and whether the fit needs a model of it."""

    variable: str
    cause: str
    rows: int  # that it removed, or may have
    mechanism: str  # MCAR, MAR or NMAR
    modelled: bool
    ignorable: bool
    why: str


def indicator_column(name: Indicator, sample: Sample) -> Column:
    gap, column = name.gap, sample.columns[name.gap.variable]
    rows = ~(known(sample, gap.variable) if name.wholly else column.seen)
    if gap.cause is not None:
        cause, chosen = reason_key(gap.cause), np.zeros_like(rows)
        for label, own in recorded_reasons(sample, gap.variable, rows):
            keys = {reason_key(part) for part in label.split("|")}
            if keys == {cause}:
                chosen |= own
            elif cause in keys or not label:
                raise DataError(
                    f"Whether {gap.spelling} holds is not recorded in "
                    f"{sample.row_name(own)}. Give each gap one reason; a label such "
                    "as 'unknown' will do."
                )
        rows = chosen
    return Column(name, 1.0 * (rows != gap.observed))


def recorded_reasons(
    sample: Sample, variable: str, rows: Mask
) -> list[tuple[str, Mask]]:
    """Each label among `rows`, with those that have it. No reason is the label ""."""
    column = sample.columns.get(variable + SUFFIX)
    if column is None:
        return [("", rows)] if rows.any() else []
    codes = np.unique(column.values[rows & column.seen])
    found = [(column.label(code), rows & (column.values == code)) for code in codes]
    blank = rows & ~column.seen
    return [*found, ("", blank)] if blank.any() else found


def check_waves(model: Model, sample: Sample) -> None:
    for earlier, later in itertools.pairwise(model.waves):
        back = known(sample, later) & ~known(sample, earlier)
        if back.any():
            raise DataError(
                f"{later!r} is seen after {earlier!r} is missing, first in "
                f"{sample.row_name(back)}, and waves= is for monotone dropout. Check "
                "their order; or leave waves= out, and let each missingness equation "
                f"use the earlier indicators, such as observed({earlier})."
            )


class Mechanisms:
    """The `equations` to fit, their response `columns`, and each cause's verdict."""

    def __init__(
        self,
        model: Model,
        hazards: Sequence[Equation],
        sample: Sample,
        inapplicable: Mapping[str, Mask],
        notes: list[str],
    ) -> None:
        self._model, self._sample, self._notes = model, sample, notes
        self.equations: list[Equation] = []
        self.columns: list[Column] = []
        self.verdicts: list[Verdict] = []
        self.dropped: list[Gap] = []  # written in full, yet left out
        by_variable: dict[str, list[Equation]] = {}
        for hazard in hazards:
            first = model.gaps_of(_gap(hazard).variable)[0]
            by_variable.setdefault(first.variable, []).append(hazard)
        for variable, own in by_variable.items():
            at_risk = np.ones(len(sample.rows), dtype=bool)
            if variable in inapplicable:
                at_risk &= ~inapplicable[variable]
            if wave := model.wave_of(variable):
                at_risk &= known(sample, model.waves[wave - 1])
            self._add(variable, own, at_risk)
        self._allow_for_ties()

    def _add(self, variable: str, hazards: list[Equation], at_risk: Mask) -> None:
        members = self._members(variable, hazards, at_risk)
        idle = [
            not (own.any() or self._ties(_gap(h)))
            for h, own in zip(hazards, members, strict=True)
        ]
        for hazard in itertools.compress(hazards, idle):
            why = "No row is missing for this cause, so its hazard is 0."
            self.verdicts.append(
                Verdict(variable, _cause(hazard), 0, "MCAR", False, True, why)
            )
            self._drop(hazard, "no row has that gap")
        hazards = [h for h, skip in zip(hazards, idle, strict=True) if not skip]
        members = members[~np.array(idle)]
        together = self._model.causes == "competing"
        cuts = [
            k
            for k in range(1, len(hazards))
            if not (together or (members[:k].any(0) & members[k:].any(0)).any())
        ]
        for start, stop in itertools.pairwise([0, *cuts, len(hazards)]):
            if stop:
                self._add_run(hazards[start:stop], members[start:stop], at_risk)
                at_risk = at_risk & ~members[start:stop].any(axis=0)

    def _members(
        self, variable: str, hazards: Sequence[Equation], at_risk: Mask
    ) -> Mask:
        """For each cause, the rows that it may have removed."""
        sample = self._sample
        seen = sample.columns[variable].seen
        if _gap(hazards[0]).cause is None:
            return (at_risk & ~seen)[None]
        causes = [_cause(hazard) for hazard in hazards]
        keys = list(map(reason_key, causes))
        members = np.zeros((len(keys), len(seen)), dtype=bool)
        for label, rows in recorded_reasons(sample, variable, at_risk & ~seen):
            for part in label.split("|") if label else causes:
                if reason_key(part) not in keys:
                    raise DataError(
                        f"{variable!r} is missing for the reason {part.strip()!r} in "
                        f"{sample.row_name(rows)}, which has no equation. Add "
                        f'"{Gap.of(variable, part.strip()).spelling} ~ mar()", or a '
                        "model of it, at its place in the order of causes."
                        + suggestion(part.strip(), causes)
                    )
                members[keys.index(reason_key(part))] |= rows
            if not label and len(causes) > 1:
                self._notes.append(
                    f"Gaps in {variable!r} with no recorded reason, which may have any "
                    f"of its causes: {sample.count(rows)}."
                )
        self._check_seen(variable, keys, members)
        return members

    def _check_seen(self, variable: str, keys: Sequence[str], members: Mask) -> None:
        sample, reasons = self._sample, self._model.reasons
        if variable in reasons and list(reasons.values()).count(reasons[variable]) > 1:
            return  # the reason may be another variable's
        for label, rows in recorded_reasons(
            sample, variable, sample.columns[variable].seen
        ):
            if reason_key(label) not in keys:
                continue
            if not members[keys.index(reason_key(label))].any():
                raise DataError(
                    f"{variable!r} has a value wherever its reason is {label!r}, first "
                    f"in {sample.row_name(rows)}. If that value is a code, turn it "
                    "into a gap with mf.decode; if not, remove the cause."
                )
            self._notes.append(
                f"Rows with the reason {label!r} and yet a value of {variable!r}, "
                f"which was used: {sample.count(rows)}."
            )

    def _add_run(
        self, hazards: Sequence[Equation], members: Mask, at_risk: Mask
    ) -> None:
        sample, variable = self._sample, _gap(hazards[0]).variable
        competing = self._model.causes == "competing"
        hidden = []
        for k, hazard in enumerate(hazards):
            rows = (
                at_risk
                if competing
                else at_risk & (members[k:].any(0) | ~members.any(0))
            )
            hidden.append(
                tuple(
                    n
                    for n in hazard.predictors
                    if not sample.columns[n].seen[rows].all()
                )
            )
        culprit = next((h for h, own in zip(hazards, hidden, strict=True) if own), None)
        waived = next((h for h in hazards if h.formula.at_random), None)
        for hazard, own, rows in zip(hazards, hidden, members, strict=True):
            mechanism, why = _judge(hazard, own, culprit, competing)
            if hazard.formula.at_random and culprit:
                remedy = (
                    "Use causes='ordered'" if competing else "Record each gap's cause"
                )
                raise ModelError(
                    f"{hazard.formula} would bias the fit. {why} {remedy}, or write "
                    f'the equation, as in "{hazard.formula.left} ~ 1".'
                )
            self.verdicts.append(
                Verdict(
                    variable,
                    _cause(hazard),
                    sample.count(rows),
                    mechanism,
                    not waived,
                    not culprit,
                    why,
                )
            )
            if waived:
                self._drop(hazard, f"it cannot be fitted apart from {waived.formula}")
        if waived:
            return
        values = 2.0 ** np.arange(len(hazards)) @ members
        if len(hazards) == 1:
            values = 1 - values if _gap(hazards[0]).observed else values
            family = replace(_binomial(hazards[0]), levels=(0.0, 1.0), codes=(0.0, 1.0))
            equation = replace(hazards[0], family=family)
        else:
            equation = joined(hazards, competing)
        self.equations.append(equation)
        self.columns.append(
            Column(equation.variable, np.where(at_risk, values, np.nan))
        )

    def _drop(self, hazard: Equation, why: str) -> None:
        if not hazard.formula.at_random:
            self.dropped.append(_gap(hazard))
            self._notes.append(
                f"The equation for {hazard.formula.left} was left out: {why}."
            )

    def _ties(self, gap: str) -> set[str]:
        """The left sides of the other equations with which it shares a parameter."""
        groups = ({squeezed(n).partition("~")[0] for n in g} for g in self._model.equal)
        own = squeezed(gap)
        return {left for lefts in groups if own in lefts for left in lefts} - {own}

    def _allow_for_ties(self) -> None:
        def left(verdict: Verdict) -> str:
            gaps = self._model.gaps_of(verdict.variable)
            return squeezed(next(g for g in gaps if (g.cause or ANY) == verdict.cause))

        free = {left(verdict) for verdict in self.verdicts if verdict.ignorable}
        for k, verdict in enumerate(self.verdicts):
            if verdict.ignorable and (needed := self._ties(left(verdict)) - free):
                why = f"It shares a parameter with {min(needed)}, which the fit needs."
                self.verdicts[k] = replace(verdict, ignorable=False, why=why)


def joined(hazards: Sequence[Equation], competing: bool) -> Equation:
    """One equation for several causes."""
    causes = tuple(map(_cause, hazards))
    links = tuple(_binomial(hazard).link for hazard in hazards)
    left = column_expression(Gap.of(_gap(hazards[0]).variable, "|".join(causes)))
    formulas = tuple(hazard.formula for hazard in hazards)
    return Equation(
        Formula(left, ()), None, Causes(causes, links, competing), hazards=formulas
    )


def _judge(
    hazard: Equation, hidden: Sequence[str], culprit: Equation | None, competing: bool
) -> tuple[str, str]:
    """The kind of mechanism, and why it must or need not be modelled."""
    if hidden:
        names = ", ".join(map(repr, hidden))
        return "NMAR", f"It depends on {names}, which some rows at risk lack."
    if culprit and competing:
        return "NMAR", (
            f"It competes with {_cause(culprit)!r}, which depends on a missing value, "
            "so its own chance does too."
        )
    kind = "MAR" if hazard.formula.factors or hazard.formula.at_random else "MCAR"
    if culprit:
        return kind, (
            f"The reasons are not recorded well enough to part it from "
            f"{_cause(culprit)!r}, which depends on a missing value."
        )
    basis = (
        "It depends only on values seen" if kind == "MAR" else "Its hazard is constant"
    )
    basis = "It is declared to be at random" if hazard.formula.at_random else basis
    return kind, f"{basis}, and no gap of it could be due to a cause that is not."


def _gap(hazard: Equation) -> Gap:
    assert hazard.gap is not None
    return hazard.gap


def _cause(hazard: Equation) -> str:
    return _gap(hazard).cause or ANY


def _binomial(hazard: Equation) -> Binomial:
    assert isinstance(hazard.family, Binomial)
    return hazard.family
