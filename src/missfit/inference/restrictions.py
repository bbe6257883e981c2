"""How each pattern gets the equations that its own rows cannot show."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from missfit.errors import ModelError, NotIdentifiedError
from missfit.inference.filling import Filler, Filling, Sources
from missfit.inference.fitted import Fitted
from missfit.inference.patterns import Patterns
from missfit.inference.start import starting_values
from missfit.model.bound import BoundModel
from missfit.numerics.arrays import Array, Mask
from missfit.numerics.rank import dependent_sets

Fitter = Callable[[BoundModel], Fitted]
# Some rows, and for each variable that they need, the rows that lend its equation.
Loan = tuple[Mask, Mapping[int, Mask]]


def borrowing(
    patterns: Patterns, sets: Sequence[Mask] | None, restriction: str, fit: Fitter
) -> Filling:
    """Within a set, a variable that is ever seen follows the set's own fit."""
    model, complete = patterns.model, np.asarray(~patterns.lacks.any(axis=0))
    everyone = np.ones(len(complete), dtype=bool)
    if restriction == "complete" and not complete.any():
        raise NotIdentifiedError(
            "No row is complete, so there is nothing to borrow from. Use "
            "restriction='available'."
        )
    whole = dict.fromkeys(
        _informed(model, everyone, False),
        complete if restriction == "complete" else everyone,
    )
    if sets is None and restriction != "neighbouring":
        return _filling(model, [(everyone, whole)], fit)
    sets = sets or patterns.each
    never = [patterns.never_seen(rows) for rows in sets]

    def lender(variable: int) -> Mask:
        able = [
            k for k, rows in enumerate(sets) if model.columns[variable].seen[rows].any()
        ]
        if restriction == "complete":
            able = [k for k in able if complete[sets[k]].any()]
        elif restriction == "neighbouring":
            able = [
                k for k in able if len(never[k]) == max(len(never[j]) for j in able)
            ]
        return np.asarray(np.any([sets[k] for k in able], axis=0))

    loans: list[Loan] = []
    for rows, lacking in zip(sets, never, strict=True):
        own = _informed(model, rows, True)
        blocked = [(k, j) for k in lacking for j in own if j in model.descendants(k)]
        single = np.ptp(patterns.labels[rows]) == 0
        if blocked and (restriction == "neighbouring" or not single):
            earlier, later = (model.columns[k].name for k in blocked[0])
            raise ModelError(
                f"Some rows show {later!r} and never {earlier!r}, on which it depends, "
                "so the patterns are not monotone in the model's order. Give that "
                "order as waves=, or use restriction='complete' or 'available' without "
                "sets=."
            )
        has_gaps = np.isnan(
            model.values[[k for k in own if k in patterns.variables]][:, rows]
        ).any()
        borrowed = {k: lender(k) for k in lacking} | dict.fromkeys(
            own if has_gaps else (), rows
        )
        loans.append((rows, whole if blocked else borrowed))
    return _filling(model, loans, fit)


def through_combination(
    patterns: Patterns, names: Sequence[str], weights: Sequence[float], fit: Fitter
) -> Filling:
    r"""Little's (1994) model, in which a gap in $y_2$ depends on $y^* = a y_1 + b y_2$.

    The regression on $y^*$ is then the same in both patterns. So whatever moves $y_1$'s
    mean or variance between them moves $y_2$ by $c = Cov(y_2, y^*)/Cov(y_1, y^*)$.
    """
    model = patterns.model
    first, second = (model.equation_of[model.position[name]] for name in names)
    own = second.features[0].tolist()
    if not (
        patterns.variables == [second.response]
        and first.is_plain_normal
        and second.is_plain_normal
        and sorted(own)
        == sorted([*first.features[0].tolist(), first.response_feature or 0])
    ):
        raise ModelError(
            f"A restriction by a combination needs {names[0]!r} and {names[1]!r} "
            "normal and linear in each other, and gaps in only one of them. Use "
            "another restriction."
        )
    gaps = patterns.lacks[0]
    shared = second.span.start + np.array([own.index(k) for k in first.features[0]])
    slope = second.span.start + own.index(first.response_feature)
    a, b = weights[0] * first.scale, weights[1] * second.scale

    def among_gaps(stacked: Array) -> Array:
        seen, unseen = stacked.reshape(2, -1)
        s11, t11 = (np.exp(-theta[first.span.stop - 1]) for theta in (seen, unseen))
        s12 = seen[slope] * s11
        s22 = seen[slope] * s12 + np.exp(-seen[second.span.stop - 1])
        c = (a * s12 + b * s22) / (a * s11 + b * s12)
        t12, t22 = s12 + c * (t11 - s11), s22 + c * c * (t11 - s11)
        before, after = seen[first.places[0]], unseen[first.places[0]]
        theta = seen.copy()
        theta[slope] = t12 / t11
        theta[shared] += (
            seen[slope] * before + c * (after - before) - theta[slope] * after
        )
        theta[second.span.stop - 1] = -np.log(t22 - t12 * t12 / t11)
        return theta

    start = starting_values(model)
    sources = [
        fit(_among(model, ~gaps, [first.response, second.response], start)),
        fit(_among(model, gaps, [first.response], start)),
    ]
    stacked = np.concatenate([source.theta for source in sources])
    steps = 1e-6 * np.eye(len(stacked))
    jacobian = (
        np.array([among_gaps(stacked + h) - among_gaps(stacked - h) for h in steps]).T
        / 2e-6
    )
    if not np.isfinite(jacobian).all():
        raise NotIdentifiedError(
            f"No distribution of {names[1]!r} fits this combination: {names[0]!r} "
            f"varies too little where it is missing. Give {names[1]!r} less weight."
        )
    return Filling(
        model, Sources(sources), [Filler(gaps, among_gaps(stacked), jacobian)]
    )


def _informed(model: BoundModel, rows: Mask, gaps_too: bool) -> list[int]:
    """The variables whose equations these rows say something of."""
    found = []
    for k, equation in model.equation_of.items():
        column = model.columns[k].take(rows)
        if equation.source.gap:
            found += [k] * (gaps_too and not column.has_at_most(1))
        elif len(column.observed):
            found.append(k)
    return found


def _filling(model: BoundModel, loans: Sequence[Loan], fit: Fitter) -> Filling:
    lenders: dict[bytes, tuple[Mask, set[int]]] = {}
    for variable, rows in (pair for _, loan in loans for pair in loan.items()):
        lenders.setdefault(rows.tobytes(), (rows, set()))[1].add(variable)
    start = starting_values(model)
    fitted = [(rows, _to_fit(model, rows, wanted)) for rows, wanted in lenders.values()]
    sources = [fit(_among(model, rows, free, start)) for rows, free in fitted]
    overlapping = any(
        (rows & others).any() and bool(set(free) & set(also))
        for (rows, free), (others, also) in itertools.combinations(fitted, 2)
    )
    size, fillers = len(start), []
    for rows, loan in loans:
        theta, jacobian = start.copy(), np.zeros((size, size * len(sources)))
        for e in (e for e in model.equations if e.source.gap):
            theta[e.span] = 0  # a hazard says nothing of a borrowed value
        for variable, lent in loan.items():
            k, span = (
                list(lenders).index(lent.tobytes()),
                model.equation_of[variable].span,
            )
            theta[span] = sources[k].theta[span]
            jacobian[span, k * size : (k + 1) * size] = np.eye(size)[span]
        fillers.append(Filler(rows, theta, jacobian))
    return Filling(model, Sources(sources, overlapping), fillers)


def _to_fit(model: BoundModel, rows: Mask, wanted: Collection[int]) -> Collection[int]:
    """The wanted equations alone, if they are ordinary regressions in these rows."""
    used = {j for k in wanted for j in (k, *model.ancestors(k))}
    return (
        _informed(model, rows, True)
        if np.isnan(model.values[list(used)][:, rows]).any()
        else wanted
    )


def _among(
    model: BoundModel, rows: Mask, free: Collection[int], start: Array
) -> BoundModel:
    """The model as these rows show it, with only some equations left to fit."""
    kept = {j for k in free for j in (k, *model.ancestors(k))}
    values = model.blanked(model.values, set(model.equation_of) - kept)
    values[:, ~rows] = model.blanked(values[:, ~rows], model.equation_of)
    moving = np.zeros(len(start), dtype=bool)
    for equation in (model.equation_of[k] for k in free):
        moving[equation.span] = True
        lending = rows & model.columns[equation.response].seen
        coefficients = equation.slots[0].coefficients
        own = equation.features[0][[c.known is None for c in coefficients]]
        design = model.observed_features[own][:, lending]
        constant = equation.family.n_cuts > 0 or coefficients[0].known is None
        if not constant:  # the terms as they are, not centred
            design += (model.features.centre / model.features.scale)[own, None]
        alike = next(dependent_sets(design[own > 0], constant), None)
        if model.count(lending) <= len(coefficients) or alike is not None:
            raise NotIdentifiedError(
                f"The {model.count(lending)} rows that must lend the equation "
                f"{equation.source.formula} are too few, or too alike, to estimate it. "
                "Use restriction='available', merge patterns with sets=, or drop a "
                "term."
            )
    return replace(
        model, values=values, parameters=model.parameters.freeing(moving, start)
    )
