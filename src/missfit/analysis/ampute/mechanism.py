"""Draws the gaps of missingness equations, each variable after those it depends on."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from missfit.analysis.ampute.blanking import Marks, seen_in
from missfit.analysis.ampute.coefficients import Coefficients
from missfit.analysis.ampute.equations import hazards_of
from missfit.analysis.ampute.hazards import Hazards
from missfit.analysis.ampute.rates import read_rates
from missfit.analysis.ampute.streams import stream_for
from missfit.analysis.drawn_gaps import DrawnGaps
from missfit.data.table import Column, Table
from missfit.errors import ModelError
from missfit.model.bound import slots_of
from missfit.model.causes import check_waves, indicator_column
from missfit.model.chain import categories_in
from missfit.model.derived import Indicator, sources
from missfit.model.equation import Equation
from missfit.model.expression import suggestion
from missfit.model.reading import read_variables, reasons_beside
from missfit.model.sample import Sample
from missfit.model.spec import Model
from missfit.model.terms import Factors
from missfit.numerics.arrays import Array, Mask


class Mechanism:
    """Predictors keep the values that they had before any new gap."""

    def __init__(
        self, model: Model, table: Table, params: Any, rate: Any, seed: int
    ) -> None:
        self._model, self._table, self._seed = model, table, seed
        hazards = hazards_of(model, table)
        self._equations = {e.gap: e for e in hazards if e.gap}
        self._rates = read_rates(rate, list(self._equations))
        self._coefficients = Coefficients(model, table, params)
        self._targets = list(
            dict.fromkeys([*model.waves, *(gap.variable for gap in self._equations)])
        )
        self._check_reasons()
        terms = [name for equation in hazards for name in equation.term_names]
        watched = [n.gap.variable for n in terms if isinstance(n, Indicator)]
        self._predicting = {sources(v) for n in watched for v in model.deciding(n)}
        self._before = self._read_gaps([*self._targets, *watched])
        # The columns of reasons that are yet to be written cannot be read.
        recorded = {v: name for v, name in model.reasons.items() if name in table.names}
        self._reading = (
            model if recorded == model.reasons else model.changed(reasons=recorded)
        )
        self._columns = read_variables(
            self._reading,
            (name for name in terms if not isinstance(name, Indicator)),
            table,
            categories_in(f for equation in hazards for f in equation.formula.factors),
        )
        self._factors = Factors(self._columns, None)
        self._gaps = DrawnGaps(model, table.rows)
        self._spared: dict[tuple[str, ...], Array | float] = {}
        for variable in self._targets:
            self._draw(variable)
        self._coefficients.check_all_used()

    def marks(self) -> tuple[Marks, dict[str, Marks]]:
        """The new gaps by column, and the rows of each label by column of reasons."""
        gaps: Marks = {}
        reasons: dict[str, Marks] = {}
        for variable in self._targets:
            rows, causes = self._gaps.removed(variable)
            seen = self._seen(variable)
            gaps |= dict.fromkeys(self._stored_in(variable), rows & seen)
            for label, own in causes.items():
                labels = reasons.setdefault(self._model.reason_column(variable), {})
                labels[label] = labels.get(label, False) | (own & seen)
        return gaps, reasons

    def _draw(self, variable: str) -> Array | float:
        """Returns each row's chance that none of the variable's own causes acts."""
        key = sources(variable)
        if key in self._spared:
            return self._spared[key]
        equations = [self._equations[gap] for gap in self._model.gaps_of(variable)]
        if not equations:
            return 1.0
        seen = self._seen(variable)
        # Chances rather than draws, so that luck cannot put a rate out of reach.
        at_risk = seen / len(seen)
        for wave in self._model.deciding(variable)[:-1]:
            at_risk = at_risk * self._draw(wave)
        hazards = Hazards(
            equations,
            [self._predictor(equation, seen) for equation in equations],
            self._model.causes == "competing",
        )
        hazards.solve(self._rates, at_risk[seen])
        rng = stream_for(self._seed, self._table, self._stored_in(variable)[0], seen)
        struck, spared = np.zeros(len(seen), dtype=bool), np.ones(len(seen))
        causes, spared[seen] = hazards.draw(rng)
        for k, (gap, equation) in enumerate(zip(hazards.gaps, equations, strict=True)):
            struck[seen] = causes == k
            self._gaps.record(equation, 1.0 * (struck != gap.observed))
        if key in self._predicting:  # later hazards see these gaps, so take them as is
            spared[seen] = causes == len(equations)
        self._spared[key] = spared
        return spared

    def _predictor(self, equation: Equation, at_risk: Mask) -> Array:
        for name in equation.term_names:
            if isinstance(name, Indicator) and name not in self._columns:
                self._columns[name] = self._indicator(name)
        assert equation.family is not None
        (slot,) = slots_of(equation, equation.family, self._factors)
        named = {name: self._columns[name].values for name in equation.term_names}
        has_rate = equation.gap in self._rates
        return self._coefficients.predictor(slot, named, at_risk, has_rate)

    def _indicator(self, name: Indicator) -> Column:
        """Of old gaps and new ones alike."""
        variable = name.gap.variable
        for deciding in self._model.deciding(variable):
            self._draw(deciding)
        sample = self._before
        if name.gap.cause is not None:
            recorded = reasons_beside(self._reading, variable, self._table)
            sample = sample.having(filter(None, [recorded]))
        old, new = indicator_column(name, sample), self._gaps.indicator(name)
        return replace(old, values=np.where(self._seen(variable), new, old.values))

    def _read_gaps(self, variables: Sequence[str]) -> Sample:
        """Only whether a value is there, so that a column of any type will do."""
        columns = {}
        for variable in dict.fromkeys(variables):
            seen = [seen_in(self._table, name) for name in self._stored_in(variable)]
            values = np.where(np.all(seen, axis=0), 0.0, np.nan)
            columns[variable] = Column(variable, values)
        sample = Sample.of(self._table, columns)
        check_waves(self._model, sample)
        return sample

    def _seen(self, variable: str) -> Mask:
        return self._before.columns[variable].seen

    def _stored_in(self, variable: str) -> tuple[str, ...]:
        """`simulate` names a column for the transformation that it holds."""
        names = self._table.names
        whole = variable in names and not set(sources(variable)) & set(names)
        return (str(variable),) if whole else sources(variable)

    def _check_reasons(self) -> None:
        model, owners = self._model, dict[str, str]()
        targets = [name for v in self._targets for name in (v, *sources(v))]
        for name in model.reasons:
            if name not in targets and name not in self._table.names:
                raise ModelError(
                    f"reasons= names {name!r}, which is not a column."
                    + suggestion(name, dict.fromkeys(targets))
                )
        for variable in (gap.variable for gap in self._equations if gap.cause):
            column = model.reason_column(variable)
            other = owners.setdefault(column, variable)
            apart = None in (model.wave_of(variable), model.wave_of(other))
            if column in targets or (apart and sources(other) != sources(variable)):
                raise ModelError(
                    f"{column!r} cannot hold the reasons of {variable!r}, as it has "
                    "another use. Give each variable its own column in reasons=."
                )
