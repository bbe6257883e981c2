"""Correlations of an outcome's error with that of its gaps, each held in turn."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from missfit.analysis.job import Job
from missfit.analysis.sensitivity.departures import Departure, Scale
from missfit.analysis.sensitivity.scenario import Result, Scenario
from missfit.data.reasons import reason_key
from missfit.errors import ModelError
from missfit.inference.path import Point
from missfit.model.bound import BoundModel
from missfit.model.parameters import spellings
from missfit.model.selection import Link, links

_LARGE = 0.9


class HeldCorrelations(Scenario):
    def __init__(self, job: Job, departures: Sequence[Departure], level: Any) -> None:
        bound, design = job.bind()
        parameters, axes, notes = bound.parameters, [], []
        for d in departures:
            if d.group is not None or level is not None:
                raise ModelError(
                    "A correlation takes no by= or level=. Use shift= or slope=."
                )
            if d.grid is not None and np.abs(d.grid).max() >= 1:
                raise ModelError("correlation= must lie strictly between -1 and 1.")
            link = _link(bound, d)
            axes.append(dict.fromkeys(link.positions, 1.0))
            own = ", ".join(parameters.names[k] for k in link.positions)
            notes.append(f"{d.name} is the value given to {own}.")
        held = [k for axis in axes for k in axis]
        names = {s for k in held for s in spellings(parameters.names[k])}
        if any(
            spellings(name)[0] in names for group in parameters.equal for name in group
        ):
            raise ModelError(
                "equal= ties the correlation that is to vary. Remove that tie."
            )
        fixed = {
            n: x for n, x in parameters.fixed.items() if spellings(n)[0] not in names
        }
        notes += [
            f"The grid takes the place of the fixed {n}."
            for n in parameters.fixed
            if n not in fixed
        ]
        parameters = replace(parameters, fixed=fixed).setting(dict.fromkeys(held, 0.0))
        scales = [Scale(_LARGE, "units of correlation")] * len(axes)
        super().__init__(
            job, (replace(bound, parameters=parameters), design), axes, scales, notes
        )

    def at(self, point: Point, alone: bool = False) -> Result:
        return self._fit(tuple(np.arctanh(point).tolist()), alone)


def is_correlated(job: Job, variable: str) -> bool:
    """Whether the variable's error is correlated with that of its own gaps."""
    return job.model.correlated and bool(_own_links(job.bind()[0], variable))


def _own_links(model: BoundModel, variable: str) -> list[Link]:
    return [x for x in links(model) if x.own and x.outcome.variable == variable]


def _link(model: BoundModel, d: Departure) -> Link:
    found = [
        link
        for link in _own_links(model, d.variable)
        if d.reason is None
        or (
            (gap := link.hazard.source.gap)
            and reason_key(gap.cause or "") == reason_key(d.reason)
        )
    ]
    if len(found) > 1:
        raise ModelError(
            f"Say which cause of the gaps in {d.variable!r} the correlation is for, "
            "with reason=."
        )
    if not found:
        raise ModelError(
            f"No equation for the gaps in {d.variable!r} is correlated with it. Give "
            f"correlated=True and one such as 'observed({d.variable}) ~ x + w', or use "
            "shift=."
        )
    return found[0]
