"""A model bound without data, at the parameters that a plan assumes."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from missfit.analysis.given_values import GivenValues
from missfit.analysis.planning.designs import Design
from missfit.analysis.simulate import drawn_columns
from missfit.data.table import Column
from missfit.errors import ModelError
from missfit.families import Flexible, Normal
from missfit.model import latent
from missfit.model.binder import Binder
from missfit.model.bound import BoundModel
from missfit.model.chain import Chain
from missfit.model.coarse import bound_names
from missfit.model.derived import Composition, Indicator, Interval, parts_or_whole
from missfit.model.equation import Equation
from missfit.model.expression import squeezed
from missfit.model.sample import Sample, read_column
from missfit.model.spec import Model
from missfit.numerics.arrays import Array
from missfit.numerics.streams import stream

SAMPLE_ROWS = 2_000


@dataclass(frozen=True)
class Truth:
    """`bound` supplies terms, levels and scales; its own rows mean nothing."""

    specified: Model
    bound: BoundModel
    theta: Array

    @cached_property
    def params(self) -> dict[str, float]:
        parameters = self.bound.parameters
        values = parameters.natural(self.theta)[0].tolist()
        return dict(zip(parameters.names, values, strict=True))

    @cached_property
    def variables(self) -> list[str]:
        """Those that a row can show or lack."""
        return shown_variables([e.source for e in self.bound.equations])

    @cached_property
    def given(self) -> list[int]:
        """The positions of the complete predictors."""
        bound = self.bound
        others = {*bound.modelled_by, *bound.bound_columns}
        return [
            k
            for k, column in enumerate(bound.columns)
            if k not in others and not isinstance(column.name, Indicator)
        ]

    @cached_property
    def limits(self) -> dict[int, tuple[float, float]]:
        """By position: the range in which a variable is censored."""
        return {
            e.response: _limits(self.specified, e.variable)
            for e in self.bound.equations
            if e.bounds
        }


def shown_variables(equations: Sequence[Equation]) -> list[str]:
    own = (e for e in equations if not e.gap and e.origin != "latent")
    return [name for e in own for name in parts_or_whole(e.variable)]


def unwritten(
    model: Model, written: Sequence[Equation], names: Sequence[str]
) -> list[str]:
    """The predictors that have no equation, but have parameters among `names`."""
    lefts = {squeezed(name).partition("~")[0].partition("[")[0] for name in names}
    modelled = {*shown_variables(written), *model.latent, *model.auxiliary}
    used = dict.fromkeys(name for e in written for name in e.predictors)
    return [
        name
        for name in used
        if name not in modelled
        and not isinstance(name, Indicator)
        and (squeezed(name) in lefts or name in model.family)
    ]


def with_automatic(
    model: Model,
    written: Sequence[Equation],
    lacking: Sequence[str],
    hidden: Collection[str],
    design: Design,
) -> list[Equation]:
    """With the equations that a fit would add for `lacking` and the auxiliaries."""
    auxiliary = [n for n in model.auxiliary if n not in shown_variables(written)]
    if not (lacking or auxiliary):
        return list(written)
    drawn = [*shown_variables(written), *lacking, *auxiliary]
    columns = {}
    for name in dict.fromkeys([*(n for e in written for n in e.variables), *auxiliary]):
        gappy = name in hidden or name in lacking
        columns[name] = (
            read_column(design.table, name)
            if name in design.table.names and name not in drawn
            else Column(name, np.array([0, 1, 2, np.nan if gappy else 3]))
        )
    families = dict.fromkeys([*lacking, *auxiliary], Normal()) | model.family
    stated = [replace(e, family=e.family or Normal()) for e in written]
    chain = Chain(
        model.changed(family=families), stated, columns, None, auxiliary, {}, ()
    )
    return chain.equations()


def stated_truth(
    model: Model,
    written: Sequence[Equation],
    params: Mapping[str, float],
    design: Design,
    weights: Array,
    notes: list[str],
) -> Truth:
    """Bound to rows drawn from the model itself. `weights` are the design rows'."""
    values, rng = GivenValues(model, params), stream(0)
    used = np.flatnonzero(weights)
    rows = np.tile(used, -(-SAMPLE_ROWS // len(used)))
    written, drawn, _ = drawn_columns(model, written, values, design.table, rows, rng)
    equations = [_settled(e) for e in written]
    columns = _for_binding(model, equations, drawn, rng)
    counts = np.ones(len(rows))
    if uneven := bool(np.ptp(weights[used])):  # then knots and centres must heed them
        counts = np.ceil(1e6 * weights[rows] / weights[rows].sum())
    spreads = {name: float(drawn[name].values.std()) or 1.0 for name in model.latent}
    sample = Sample(design.table, columns, rows, counts, uneven, latent=spreads)
    truth = declared_truth(model, equations, sample, values, notes)
    modelled = set(shown_variables(equations))
    notes += [
        f"{factor.name} takes its knots or centre from {len(rows):,} simulated rows. "
        "To settle them yourself, write them out, or plan from a pilot."
        for factor in truth.bound.factors
        if factor.learns and not modelled.isdisjoint(factor.expression.names)
    ]
    return truth


def declared_truth(
    model: Model,
    equations: Sequence[Equation],
    sample: Sample,
    values: GivenValues,
    notes: list[str],
) -> Truth:
    """For equations whose families have their levels and shapes."""
    fixed = latent.normalised(model, equations, notes) | model.fixed
    bound = Binder(model, fixed, equations, sample, notes, declared=True).bound()
    parameters = bound.parameters
    natural = {k: values[parameters.names[k]] for k in parameters.shown.tolist()}
    start = np.zeros(len(parameters.names))
    return Truth(model, bound, parameters.moved(start, natural | {**parameters.known}))


def _settled(equation: Equation) -> Equation:
    """A flexible family with no skew was drawn with none, so none may be chosen."""
    family = equation.family
    if isinstance(family, Flexible):
        family = replace(family, skew=family.skew or 0.0, learnt=family.map)
    return replace(equation, family=family)


def _for_binding(
    model: Model,
    equations: Sequence[Equation],
    drawn: Mapping[str, Column],
    rng: np.random.Generator,
) -> dict[str, Column]:
    """The columns, with enough of each rare level that no term seems constant."""
    columns = dict(drawn)
    size = len(next(iter(drawn.values())).values)
    blank = np.full(size, np.nan)
    codes = {e.variable: getattr(e.family, "codes", ()) for e in equations}
    codes |= {name: (0.0, 1.0) for name in drawn if isinstance(name, Indicator)}
    for name, own in codes.items():
        if own:
            mixed = rng.random(size) < 0.25
            values = np.where(mixed, rng.choice(own, size), columns[name].values)
            columns[name] = columns[name].with_values(values)
        elif isinstance(name, Composition):
            parts = [drawn[part].values for part in name.parts]
            columns[name] = Column(name, np.fmax.reduce(parts))
    for name in (n for n in codes if n in model.bounds or isinstance(n, Interval)):
        low, high = _limits(model, name)
        # Bounds that hold every value are the variable's range, and censor nothing.
        if ((drawn[name].values < low) | (drawn[name].values > high)).any():
            columns |= {n: Column(n, blank) for n in bound_names(name)}
    return columns | {name: Column(name, blank) for name in model.latent}


def _limits(model: Model, name: str) -> tuple[float, float]:
    low, high = model.bounds.get(name, ("", ""))
    if isinstance(low, str) or isinstance(high, str):
        raise ModelError(
            f"The bounds of {name!r} come from columns, so the model does not say "
            "which values they will hide. Give fixed limits in bounds=, or simulate "
            "the study with mf.study."
        )
    return -np.inf if low is None else low, np.inf if high is None else high
