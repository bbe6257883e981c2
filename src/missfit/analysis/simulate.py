"""`simulate`: data from a model, at given parameters or at a fit's."""

from __future__ import annotations

import itertools
import re
import secrets
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from missfit.analysis.drawing import Drawing
from missfit.analysis.drawn_gaps import DrawnGaps, with_competing_joined
from missfit.analysis.given_values import GivenValues
from missfit.data.reasons import NOT_APPLICABLE
from missfit.data.table import Column, Table
from missfit.display.text import listed
from missfit.errors import DataError, ModelError
from missfit.families import Beta, Binomial, Family, Flexible, Multinomial, Normal
from missfit.families.categorical import Categories
from missfit.model.bound import BoundModel, cut_names, slots_of
from missfit.model.correlations import Correlations, correlated_among, redundant_pairs
from missfit.model.derived import Composition, Gap, Indicator, parts_of, parts_or_whole
from missfit.model.equation import Equation
from missfit.model.expression import squeezed
from missfit.model.latent import normalised
from missfit.model.sample import read_column
from missfit.model.shares import PREFIX, as_log_odds, is_share
from missfit.model.spec import Model, as_model, causal_order
from missfit.model.structure import cell_factors
from missfit.model.terms import Factors
from missfit.numerics.arrays import Array, Index
from missfit.numerics.parallel import numerical_work
from missfit.numerics.streams import stream

_STREAM = 2**31 - 1


def simulate(
    model: Model | str | Sequence[str],
    params: Mapping[str, float] | pd.Series[float],
    n: Any = None,
    design: Any = None,
    *,
    family: str | Family | Mapping[str, str | Family] | None = None,
    causes: str = "ordered",
    waves: Iterable[str] | None = None,
    correlated: bool = False,
    cells: str | Iterable[str] | None = None,
    per_cell: str | Iterable[str] = (),
    latent: str | Iterable[str] = (),
    seed: int | None = None,
) -> Any:
    """Draw a table from a model, with the gaps that its missingness equations make.

    Parameters
    ----------
    params
        A value for every parameter, by its joint name: `y~Intercept`, `sigma(y)`.
    n, design
        The number of rows, or a table of the predictors that have no equation. With
        both, the design's rows are repeated in turn.
    family, causes, waves, correlated, cells, per_cell, latent
        As in `mf.Model`; an equation without a family is normal. Cells are drawn if
        `params` has their probabilities, and otherwise come from the design.
    """
    specified = as_model(
        model,
        family=family,
        causes=causes,
        waves=waves,
        correlated=correlated,
        cells=cells,
        per_cell=per_cell,
        latent=latent,
    )
    if design is None and not isinstance(n, Integral | None):
        n, design = None, n
    table = Table(pd.DataFrame(index=range(1)) if design is None else design)
    count = table.rows if n is None and design is not None else n
    if not (isinstance(count, Integral) and int(count) > 0 and table.rows):
        raise ModelError(
            "Give n, a number of rows above 0, or a design table with rows."
        )
    rows = np.arange(int(count)) % table.rows
    written = specified.written(table.names)
    specified.check_family_names([equation.variable for equation in written])
    values = GivenValues(specified, params)
    written, columns, gaps = drawn_columns(
        specified, written, values, table, rows, _generator(seed)
    )
    shown = (e.variable for e in written if not e.gap and e.origin != "latent")
    modelled = [name for whole in shown for name in parts_or_whole(whole)]
    given = [name for name in table.names if name not in modelled]
    frame = pd.DataFrame(
        {str(name): columns[name].to_pandas() for name in modelled}
        | {name: table.series(name).array.take(rows) for name in given},
        index=table.index
        if design is not None and n is None
        else pd.RangeIndex(len(rows)),
    )
    return table.like(gaps.applied(frame, [*modelled, *given]))


def drawn_columns(
    specified: Model,
    written: Sequence[Equation],
    values: GivenValues,
    table: Table,
    rows: Index,
    rng: np.random.Generator,
) -> tuple[list[Equation], dict[str, Column], DrawnGaps]:
    """The equations with their levels, every variable without gaps, and the gaps."""
    for formula in (e.formula for e in written if e.formula.at_random):
        raise ModelError(
            f"{formula} does not say how to draw those gaps. Write its equation."
        )
    written = with_competing_joined(specified, written)
    gaps = DrawnGaps(specified, len(rows))
    written = _with_cells(written, values)
    values.offer(normalised(specified, written, []).items())
    members = correlated_among(written, []) if specified.correlated else []
    columns = given_columns(written, table, rows)
    factors, drawing = Factors(columns, None), Drawing(values, len(rows), rng)
    with numerical_work():
        for k in causal_order(written, specified):
            equation = written[k]
            for name in (n for n in equation.variables if isinstance(n, Indicator)):
                columns[name] = Column(name, gaps.indicator(name))
            own, column = _declared(equation, values)
            written[k] = replace(equation, family=own)
            named = {name: column.values for name, column in columns.items()}
            if set(specified.cells) <= set(columns):
                drawing.marks = factors.cells(cell_factors(specified))
            if k in members:
                labels = list(drawing.marks)
                correlations = Correlations.of(
                    written, members, specified.per_cell, labels, 0
                )
                idle = tuple(redundant_pairs(written, members, ()).values())
                values.offer((n, 0.0) for n in correlations.names if n.startswith(idle))
                drawing.correlate(correlations, named)
            drawn = drawing.draw(equation, own, slots_of(equation, own, factors), named)
            for label, part in _by_name(equation, drawn).items():
                columns[label] = replace(column, name=label, values=part)
            gaps.record(equation, drawn)
    values.check_all_used()
    return written, columns, gaps


def simulate_fitted(
    specified: Model,
    model: BoundModel,
    theta: Array,
    index: pd.Index[Any],
    seed: int | None,
) -> pd.DataFrame:
    """Every modelled variable drawn anew, at the fitted rows' complete predictors."""
    parameters, rng = model.parameters, _generator(seed)
    params = dict(
        zip(parameters.names, parameters.natural(theta)[0].tolist(), strict=True)
    )
    rows = np.arange(len(index))
    rows = rows if model.counts is None else np.repeat(rows, model.counts.astype(int))
    named, gaps = model.named(model.values[:, rows]), DrawnGaps(specified, len(rows))
    drawing = Drawing.of_fit(model, params, len(rows), rng)
    for k in model.order:
        e = model.equations[k]
        for name in e.source.variables:
            if isinstance(name, Indicator) and gaps.decides(name):
                named[name] = gaps.indicator(name)
        if model.correlations and k in model.correlations.members:
            drawing.correlate(model.correlations, named)
        drawn = drawing.draw(e.source, e.family, e.slots, named)
        named |= _by_name(e.source, drawn)
        gaps.record(e.source, drawn)
    shown = [
        c
        for k, c in enumerate(model.columns)
        if k not in {*model.bound_columns, *model.latent}
        and not isinstance(c.name, Gap | Indicator | Composition)
    ]
    columns = {str(c.name): c.with_values(named[c.name]).to_pandas() for c in shown}
    frame = gaps.applied(pd.DataFrame(columns, index[rows]), [c.name for c in shown])
    for e in (
        e for e in model.equations if e.bounds and e.variable in specified.bounds
    ):
        low, high = specified.bounds[e.variable]
        if not (isinstance(low, str) or isinstance(high, str)):  # a fixed limit censors
            column = frame[str(e.variable)]
            within = column.between(
                -np.inf if low is None else low, np.inf if high is None else high
            )
            frame[str(e.variable)] = column.mask(within)
    for k, absent in model.inapplicable.items():
        name = model.columns[k].name
        reason = specified.reason_column(name)
        frame[str(name)] = frame[str(name)].mask(absent[rows])
        frame[reason] = np.where(
            absent[rows], NOT_APPLICABLE, frame.get(reason, np.full(len(rows), None))
        )
    return frame


def read_seed(seed: int | None) -> int:
    if seed is None:
        return secrets.randbits(32)
    if not isinstance(seed, Integral) or seed < 0:
        raise ModelError(f"seed must be a whole number from 0 up, not {seed!r}.")
    return int(seed)


def _generator(seed: int | None) -> np.random.Generator:
    return stream(read_seed(seed), _STREAM)


def _by_name(equation: Equation, drawn: Array) -> dict[str, Array]:
    names = parts_or_whole(equation.variable)
    return dict(zip(names, np.atleast_2d(drawn), strict=True))


def _with_cells(written: Sequence[Equation], values: GivenValues) -> list[Equation]:
    """With the levels that the cells' probabilities name, or else no equation."""
    own = [e for e in written if e.origin == "cell"]
    shares = {name: values[name] for name in values.names if own and is_share(name)}
    if not shares:
        return [e for e in written if e.origin != "cell"]
    levels = _cell_levels([e.variable for e in own], list(shares))
    cells = [",".join(cell) for cell in itertools.product(*levels.values())]
    if len(shares) != len(cells) or abs(sum(shares.values()) - 1) > 1e-6:
        raise ModelError(
            f"params must give every cell a probability, as in '{PREFIX}{cells[0]}', "
            f"and they must add to 1. Check {listed(shares)}."
        )
    values.offer(as_log_odds(shares, levels, cells).items())

    def declared(names: list[str]) -> Family:
        whole = all(re.fullmatch("0|-?[1-9][0-9]*", name) for name in names)
        return Multinomial(levels=list(map(int, names)) if whole else names)

    return [
        replace(e, family=declared(levels[e.variable])) if e.origin == "cell" else e
        for e in written
    ]


def _cell_levels(
    categories: Sequence[str], shares: Sequence[str]
) -> dict[str, list[str]]:
    """From the names of the probabilities, split at commas outside brackets."""
    labels = [name.partition("@")[2] for name in shares]
    if len(categories) == 1:
        return {categories[0]: [label.strip() for label in labels]}
    split = [re.split(r" *, *(?![^(\[]*[)\]])", label.strip()) for label in labels]
    if any(len(parts) != len(categories) for parts in split):
        raise ModelError(
            f"Name one level of each category in cells=, as in '{PREFIX}a,b'. If a "
            "level has a comma, leave the probabilities out, and give the cells in "
            "design=."
        )
    return {
        name: list(dict.fromkeys(own))
        for name, own in zip(categories, zip(*split, strict=True), strict=True)
    }


@dataclass(frozen=True)
class _Declared(Column):
    """A column that has all its categories, even those that no row drew."""

    codes: tuple[float, ...] = field(default=())

    @cached_property
    def distinct(self) -> Array:
        return np.array(self.codes)


def _declared(equation: Equation, values: GivenValues) -> tuple[Family, Column]:
    """The family with levels, its own or from the parameters' names, and a column."""
    name, family = equation.variable, equation.family or Normal()
    if isinstance(family, Flexible):  # these cuts give the sample's own shape
        values.offer(
            zip(cut_names(name, family), family.start(np.empty(0), None), strict=True)
        )
    if (
        isinstance(family, Beta)
        and family.boundary == "inflate"
        and family.masses is None
    ):
        given = set(map(squeezed, values.names))
        ends = (end for end in ("zero", "one") if squeezed(f"{end}({name})") in given)
        family = replace(family, masses=tuple(ends))
    if not isinstance(family, Categories) or equation.known:
        return family, Column(name, np.empty(0))
    levels: Sequence[str | float] | None = family.levels
    numeric = isinstance(family, Binomial) and not any(
        isinstance(x, str) for x in levels or ()
    )
    if levels is None and isinstance(family, Binomial):
        levels = (0.0, 1.0)
    elif levels is None and isinstance(family, Multinomial):
        found = (
            re.match(rf"{re.escape(name)}\[(.*?)\] *~", text) for text in values.names
        )
        levels = ("reference", *dict.fromkeys(match[1] for match in found if match))
    elif levels is None:
        cut = re.compile(rf"cut\({re.escape(squeezed(name))},(\d+)\)")
        cuts = {m[1] for text in values.names if (m := cut.match(squeezed(text)))}
        levels = tuple(range(1, len(cuts) + 2))
        term = re.compile(rf"[~:] *{re.escape(name)} *($|[:@])")
        numeric = any(map(term.search, values.names))
    if len(set(levels)) < 2 or (isinstance(family, Binomial) and len(levels) > 2):
        raise ModelError(
            f"The levels of {name!r} are not clear. Give them to its family, as in "
            "mf.families.Multinomial(levels=['a', 'b', 'c']), with parameters for each."
        )
    codes = tuple(map(float, levels if numeric else range(len(levels))))
    ordered = not isinstance(family, Binomial | Multinomial)
    column = _Declared(
        name, np.empty(0), None if numeric else tuple(levels), ordered, codes
    )
    return replace(family, levels=tuple(levels), codes=codes), column


def given_columns(
    written: Sequence[Equation], table: Table, rows: Any
) -> dict[str, Column]:
    modelled = {n for e in written for n in (e.variable, *parts_of(e.variable))}
    names = (
        name
        for e in written
        for name in (*e.variables, e.known)
        if name and not isinstance(name, Indicator)
    )
    columns = {}
    for name in dict.fromkeys(name for name in names if name not in modelled):
        if name not in table.names:
            raise ModelError(
                f"{name!r} has no equation and is not in design=. Add an equation such "
                f"as '{name} ~ 1', or give its values in a design table."
            )
        column = read_column(table, name)
        if not column.seen.all():
            raise DataError(
                f"{name!r} is missing in {table.row_name(int(column.seen.argmin()))} "
                "of the design. Fill it in, or give it an equation."
            )
        columns[name] = column.take(rows)
    return columns
