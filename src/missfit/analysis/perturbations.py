"""What `influence("mechanism")` perturbs, and the fit at which it does so."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from missfit.analysis.job import Job
from missfit.analysis.mechanism_test import null_fit
from missfit.analysis.result import Fit
from missfit.analysis.sensitivity.departures import Departure
from missfit.analysis.sensitivity.slopes import Slopes
from missfit.data.reasons import reason_key
from missfit.display.text import listed
from missfit.errors import DataError, ModelError
from missfit.inference.dependence import slopes_denied
from missfit.inference.nulls import maximum_with
from missfit.model.bound import BoundEquation, BoundModel
from missfit.model.coarse import known
from missfit.model.derived import Gap, Indicator, parts_of, parts_or_whole, sources
from missfit.model.parameters import Parameters
from missfit.model.sample import Sample
from missfit.model.selection import links
from missfit.numerics.arrays import Array


@dataclass(frozen=True)
class Perturbation:
    """A unit of each of `names` moves the parameters by a column of `multipliers`."""

    null: Fit
    names: list[str]
    multipliers: Array
    notes: list[str]

    @property
    def steps(self) -> Array:
        """In theta, with every other natural parameter as it was."""
        parameters = self.null._fitted.model.parameters
        pace = 1 - np.where(parameters.is_correlation, self.null._all, 0) ** 2
        return np.asarray(
            np.linalg.solve(parameters.matrix, self.multipliers / pace[:, None])
        )


def perturbations(
    fit: Fit, variable: str | None, reason: str | None
) -> list[Perturbation]:
    """The model's own dependence on missing values or, with none, an added slope."""
    job, model = fit._job, fit._fitted.model
    if job.cov == "bootstrap":  # not worth hundreds of refits, for a unit of size
        job = replace(job, cov="robust")
    variable = None if variable is None else job.modelled_name(variable)
    own = _dependence(model, variable, reason)
    if not own:
        # Only this reads the table again, which the caller may since have changed.
        if len(job.table.native) == job.table.rows:
            added = _added(job, variable, reason)
            if _agree(model, added[0].null._fitted.model):
                return added
        raise DataError("The table has changed since it was fitted. Fit it again.")
    parameters = model.parameters
    free = [k for k in own if not parameters.held[k]]
    groups = _tied(parameters, free) if free else [[k] for k in own]
    names = [parameters.names[group[0]] for group in groups]
    multipliers = np.array([np.isin(range(len(fit._all)), g) for g in groups], float).T
    if not free:
        note = f"The model holds {listed(names)}, so each is perturbed from its value."
        return [Perturbation(fit, names, multipliers, [note])]
    found = maximum_with(fit._fitted, dict.fromkeys(names, 0.0), **job.settings)
    notes = [f"The perturbation starts from the fit with {listed(names)} at 0."]
    null = null_fit(job, fit._fitted, found, notes[0])
    if rest := [parameters.names[k] for k in own if k not in free and fit._all[k]]:
        notes.append(f"Held as the model has them: {listed(rest)}.")
    return [Perturbation(null, names, multipliers, notes)]


def _agree(first: BoundModel, second: BoundModel) -> bool:
    _, own, other = np.intersect1d(first.rows, second.rows, return_indices=True)
    return all(
        np.array_equal(
            first.values[k, own], second.values[second.position[name], other], True
        )
        for name, k in first.position.items()
        if name in second.position and not isinstance(name, Gap)
    )


def _dependence(
    model: BoundModel, variable: str | None, reason: str | None
) -> list[int]:
    def is_asked(hazard: BoundEquation, k: int, stands_for: str = "") -> bool:
        places = zip(hazard.formulas, hazard.places, strict=False)
        gap = next((f.gap for f, p in places if p.start <= k < p.stop), None)
        gap = gap or hazard.source.gap
        whose = sources(gap.variable if gap else stands_for)
        return (variable is None or whose == sources(variable)) and (
            reason is None
            or bool(gap and reason_key(gap.cause or "") == reason_key(reason))
        )

    found = [
        k
        for e in model.equations
        if e.source.gap
        for k in slopes_denied(model, e, "mar")
        if is_asked(e, k)
    ]
    own = [x for x in links(model) if is_asked(x.hazard, -1, x.outcome.variable)]
    if any(link.hidden for link in own):
        found += [k for link in own for k in link.positions]
    return found


def _tied(parameters: Parameters, free: list[int]) -> list[list[int]]:
    """Parameters that `equal` ties are perturbed as one."""
    ties = [set(map(parameters.position, group)) for group in parameters.equal]
    groups: list[list[int]] = []
    for k in free:
        own = {k}
        for _ in ties:
            own = own.union(*(tie for tie in ties if tie & own))
        if not any(k in group for group in groups):
            groups.append([k, *(own - {k})])
    return groups


def _added(job: Job, variable: str | None, reason: str | None) -> list[Perturbation]:
    """One slope, or one for each later level of a category that has no order."""
    job.check_all_cases("the mechanism")
    sample, notes = job.sample()[0], []
    gaps = _gap_counts(job, sample)
    if variable is None:
        if not any(gaps.values()):
            raise ModelError(
                "No outcome or predictor has a gap in the rows fitted, so there is no "
                "mechanism to perturb. Use influence('cases')."
            )
        response = job.written[0].variable
        own = [n for n in parts_or_whole(response) if gaps.get(n)]
        variable = own[0] if own else max(gaps, key=gaps.__getitem__)
        if sum(map(bool, gaps.values())) > 1:
            notes.append(
                f"Only the gaps in {variable!r} are perturbed; variable= names another."
            )
    elif not gaps.get(variable):
        raise ModelError(
            f"{variable!r} has no gaps whose mechanism could be perturbed. Name a "
            "variable that has, or leave variable= out."
        )
    column = sample.columns[variable]
    if not column.seen.any():
        raise ModelError(
            f"No row has an exact value of {variable!r}, so its chance of being seen "
            "cannot depend on it. Name another variable, or use influence('cases')."
        )
    levels: list[str | None] = [None]
    if column.levels is not None and not column.ordered:
        levels = [column.label(code) for code in column.distinct[1:]]
    del sample
    found, departure = [], Departure("The perturbation", variable, reason, None, None)
    for level in levels:
        scenario = Slopes(job, [departure], level)
        null = scenario.at((0.0,))
        assert isinstance(null, Fit)
        axis, names = scenario.axes[0], null._fitted.model.parameters.names
        multipliers = np.zeros((len(names), 1))
        multipliers[list(axis), 0] = list(axis.values())
        # The sensitivity's slope is always of going missing.
        hazard = names[next(iter(axis))].partition("~")[0]
        name = f"{hazard.replace('observed(', 'missing(', 1)}~{variable}"
        name += "" if level is None else f"[T.{level}]"
        found.append(Perturbation(null, [name], multipliers, [*scenario.notes, *notes]))
    return found


def _gap_counts(job: Job, sample: Sample) -> dict[str, int]:
    """A censored value is no gap, nor is a latent one."""
    names = [n for e in job.written for n in e.variables] + list(job.model.auxiliary)
    return {
        name: sample.count(~known(sample, name))
        for name in names
        if not (isinstance(name, Indicator) or parts_of(name))
        and name not in job.model.latent
    }
