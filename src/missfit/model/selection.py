"""How gaps depend on outcomes: through correlated errors, or a bounded value."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from missfit.display.text import listed
from missfit.families import Beta, Binomial, Normal
from missfit.model.bound import BoundEquation, BoundModel
from missfit.model.causes import ANY, Verdict
from missfit.model.derived import sources


@dataclass(frozen=True)
class Link:
    """The correlation of an outcome's error with that of an equation for gaps."""

    outcome: BoundEquation
    hazard: BoundEquation
    positions: range
    own: bool  # whether the gaps are that outcome's
    hidden: bool  # see `is_hidden`


def is_hidden(model: BoundModel, outcome: BoundEquation, hazard: BoundEquation) -> bool:
    """Whether some row at risk lacks the outcome or a predictor, and so its error."""
    return bool(model.hidden_from(hazard, [outcome.response, *outcome.parents]))


def links(model: BoundModel) -> list[Link]:
    """A binary outcome that decides where another is seen stands for its gaps."""
    if model.correlations is None:
        return []
    found, members = [], model.correlated
    for (a, b), place in zip(
        model.correlations.pairs, model.correlations.places, strict=True
    ):
        for outcome, hazard in ((members[a], members[b]), (members[b], members[a])):
            lacking = np.isnan(model.values[outcome.response])
            column, gap = model.columns[hazard.response], hazard.source.gap
            if gap:
                own = sources(gap.variable) == sources(outcome.variable)
            else:
                binary = isinstance(hazard.family, Binomial) and lacking.any()
                own = binary and column.take(~lacking).has_at_most(1)
            if (gap or own) and not outcome.source.gap:
                hidden = is_hidden(model, outcome, hazard)
                found.append(
                    Link(outcome, hazard, range(place.start, place.stop), own, hidden)
                )
                break
    return found


def judged(model: BoundModel, verdicts: Sequence[Verdict]) -> list[Verdict]:
    """Allowing for slopes fixed at 0, and errors correlated with an outcome's."""
    parameters, found = model.parameters, list(verdicts)
    zero = parameters.held & (np.abs(parameters.space.origin) < 1e-12)
    nought = {
        parameters.position(name) for name, x in parameters.fixed.items() if not x
    }
    active = [link for link in links(model) if not zero[link.positions].all()]
    for k, verdict in enumerate(found):

        def is_its(hazard: BoundEquation, verdict: Verdict = verdict) -> bool:
            gap = hazard.source.gap
            return bool(
                gap
                and (sources(gap.variable), gap.cause or ANY)
                == (sources(verdict.variable), verdict.cause)
            )

        for hazard in filter(is_its, model.equations):
            slopes = model.coefficients_on(hazard, model.hidden_from(hazard))
            if slopes and nought.issuperset(slopes):
                why = "Its slopes on values that may be missing are fixed at 0."
                found[k] = verdict = replace(
                    verdict, mechanism="MAR", ignorable=True, why=why
                )
        own = [link for link in active if is_its(link.hazard)]
        if hidden := [link.outcome.variable for link in own if link.hidden]:
            why = (
                f"Its error is correlated with that of {listed(hidden)}, which some "
                "rows do not show."
            )
            found[k] = replace(verdict, mechanism="NMAR", ignorable=False, why=why)
        elif own and verdict.ignorable:
            why = (
                "Its error is correlated with that of an outcome, which every row "
                "shows."
            )
            found[k] = replace(verdict, mechanism="MAR", ignorable=False, why=why)
    return found


def linear_hazards(
    model: BoundModel, bounded: BoundEquation
) -> list[tuple[BoundEquation, int]]:
    """The equations for gaps that are linear in one of a bounded outcome's columns.

    Each comes with that column's number. Their mean over the outcome has a closed form.
    """
    shares = {
        k
        for e in model.equations
        if e.parts or isinstance(e.family, Beta)
        for k in e.outcomes
    }
    normal = {e.variable for e in model.equations if isinstance(e.family, Normal)}
    found, correlated = [], [e.response for e in model.correlated]
    for e in (e for e in model.equations if e.response not in correlated):
        own = [k for k in e.parents.tolist() if k in shares]
        if not (
            e.source.gap
            and not e.source.hazards
            and len(own) == 1
            and own[0] in bounded.outcomes
        ):
            continue
        name = model.columns[own[0]].name
        items = (model.features.items[k] for k in e.features[0])
        if all(
            name not in f.curved and normal.isdisjoint(f.variables)
            for f in items
            if name in f.variables
        ):
            found.append((e, bounded.outcomes.index(own[0])))
    return found


def closed_shares(model: BoundModel) -> dict[int, list[tuple[BoundEquation, int]]]:
    """By response: the bounded outcomes whose gaps need no nodes, and their hazards."""
    found = {}
    for e in model.equations:
        if not (e.parts or isinstance(e.family, Beta)):
            continue
        hazards = linear_hazards(model, e)
        children = sum(e.response in other.parents for other in model.equations)
        needs = hazards or len(e.family.shapes) > 1  # masses have no place among nodes
        if e.parts or (needs and children == len(hazards) and not e.bounds):
            found[e.response] = hazards
    return found
