"""What `plan` is given, checked once."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from missfit.analysis.planning.designs import Design
from missfit.analysis.planning.forms import Pattern, SplitForm, TwoPhase, read_patterns
from missfit.analysis.result import Fit
from missfit.errors import ModelError
from missfit.model.expression import squeezed, suggestion
from missfit.model.parameters import spellings
from missfit.model.rowless import RowlessModel
from missfit.model.spec import OPTIONS, Model, as_model, read_names, read_values


@dataclass(frozen=True)
class Request:
    model: Model
    pilot: Fit | None
    params: Mapping[str, float]
    patterns: Mapping[Pattern, float] | TwoPhase | SplitForm | None
    n: float | None
    design: Design | None
    known: Sequence[str]

    @property
    def uses_pilot_rows(self) -> bool:
        stated = self.params or self.patterns or self.design
        return bool(self.pilot and self.model is self.pilot.model and not stated)

    @property
    def size(self) -> float:
        """The rows in the study."""
        if self.n is not None:
            return self.n
        if isinstance(self.patterns, Mapping):
            return sum(self.patterns.values())
        if self.design is not None:
            return self.design.table.rows
        if self.pilot is None or isinstance(self.pilot._fitted.model, RowlessModel):
            raise ModelError(
                "Give n, the number of rows in the study, or counts in patterns=."
            )
        bound = self.pilot._fitted.model
        return bound.count(np.ones(len(bound.rows), dtype=bool))

    @staticmethod
    def of(
        model: Any,
        params: Any,
        patterns: Any,
        n: Any,
        design: Any,
        known: Any,
        weights: Any,
        **keywords: Any,
    ) -> Request:
        for name in set(keywords) - set(OPTIONS):
            raise ModelError(
                f"{name}= is not a keyword of plan."
                + suggestion(name, ["params", "patterns", "design", "known", *OPTIONS])
            )
        pilot, added = _pilot_and_equations(model)
        if pilot and added:
            specified = pilot.model.changed(
                [*pilot.model.equations, *added], **keywords
            )
        else:
            specified = as_model(pilot.model if pilot else model, **keywords)
        if isinstance(params, Fit) and pilot is None:
            pilot, params = _checked_pilot(specified, params), None
            specified = pilot.model
        if pilot is None and params is None:
            raise ModelError(
                "A plan needs params: a value for every parameter, as in {'y~x': 0.5}, "
                "or a fit to pilot data."
            )
        if specified.formulas[0].gap:
            raise ModelError(
                "The first equation is the analysis to be planned. Put the "
                "missingness equations after it."
            )
        table = (
            None if design is None and weights is None else Design.of(design, weights)
        )
        if patterns is None and table is not None and table.parts:
            patterns = {pattern: len(rows) for pattern, rows in table.parts.items()}
        return Request(
            specified,
            pilot,
            read_values("params", {} if params is None else params),
            _read_gaps(patterns),
            read_size(n),
            table,
            read_known(known),
        )

    def changed(self, params: Any, patterns: Any, n: Any) -> Request:
        """A parameter takes those that are held equal to it along."""
        new = read_values("params", {} if params is None else params)
        for group in self.model.equal:
            for name, value in list(new.items()):
                if squeezed(name) in map(squeezed, group):
                    new |= dict.fromkeys(group, value)
        gaps = _read_gaps(patterns)
        if n is None and not isinstance(gaps, Mapping):
            n = self.size
        return replace(
            self,
            params=overridden(self.params, new),
            patterns=gaps or self.patterns,
            n=read_size(n),
        )


def overridden(params: Mapping[str, float], changes: Any) -> dict[str, float]:
    """Each parameter once, however it is spelt."""
    pairs = [*params.items(), *read_values("params", changes).items()]
    return dict({min(spellings(name)): (name, x) for name, x in pairs}.values())


def read_known(known: Any) -> tuple[str, ...]:
    if isinstance(known, Mapping):
        raise ModelError("known lists names only. Give their values in params.")
    return read_names(known)


def read_size(n: Any) -> float | None:
    if n is None:
        return None
    if isinstance(n, bool) or not (isinstance(n, Real) and 0 < float(n) < math.inf):
        raise ModelError(f"n must be a number of rows above 0, not {n!r}.")
    return float(n)


def _read_gaps(patterns: Any) -> Mapping[Pattern, float] | TwoPhase | SplitForm | None:
    if isinstance(patterns, TwoPhase | SplitForm | None):
        return patterns
    return read_patterns(patterns)


def _pilot_and_equations(model: Any) -> tuple[Fit | None, list[str]]:
    """From a fit, alone or at the head of a list."""
    if isinstance(model, list | tuple) and model and isinstance(model[0], Fit):
        return model[0], list(model[1:])
    return model if isinstance(model, Fit) else None, []


def _checked_pilot(model: Model, pilot: Fit) -> Fit:
    """Its model must be the one given, which may leave out its options."""
    same = [str(f) for f in model.formulas] == [str(f) for f in pilot.model.formulas]
    options = model.options.items()
    if not same or any(getattr(pilot.model, name) != x for name, x in options):
        raise ModelError(
            "The pilot was fitted with another model. Give the fit alone, as in "
            "mf.plan(pilot, n=500), or before missingness equations, as in "
            "mf.plan([pilot, 'missing(x) ~ y'], params)."
        )
    return pilot
