"""`Fit.influence`: how fast the estimates move when the model is perturbed."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from missfit.analysis.perturbations import perturbations
from missfit.analysis.result import Fit
from missfit.display.plots import index_plot
from missfit.display.summary import Summary
from missfit.display.text import listed, number
from missfit.errors import ModelError
from missfit.inference.influence import Curvatures, of_cases, of_parameters
from missfit.model import shares
from missfit.model.derived import is_gap_name
from missfit.model.expression import squeezed, suggestion
from missfit.model.parameters import spellings
from missfit.model.spec import check_choice
from missfit.numerics.arrays import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_UNITS = (
    "Curvature grows with the rows and depends on the perturbation's units, so judge "
    "it by the shifts, and follow them further with mf.sensitivity."
)


class Influence:
    """Cook's local influence: the curvature of the likelihood displacement.

    Attributes
    ----------
    c_max, direction
        The largest curvature, and the unit vector of perturbations that has it.
    per_row
        The curvature when one row alone is perturbed; its mechanism, along `direction`.
    shifts
        To first order, each parameter's move in its standard errors: if a row is left
        out, or for a unit of each perturbation of the mechanism.
    """

    def __init__(
        self,
        perturb: str,
        found: Curvatures,
        rows: pd.Index[int],
        names: Sequence[str] | None,
        errors: pd.Series[float],
        notes: Sequence[str],
    ) -> None:
        self.perturb, self.notes = perturb, list(dict.fromkeys(notes))
        labels = rows if names is None else pd.Index(names)
        self.c_max = found.largest
        self.direction = pd.Series(found.direction, labels, name="direction")
        self.per_row = pd.Series(found.per_row, rows, name="curvature")
        self.shifts = pd.DataFrame(
            found.moves / errors.to_numpy(), labels, errors.index, copy=False
        )

    def summary(self, top: int = 5) -> Summary:
        """The `top` rows by curvature and, for the mechanism, each perturbation."""
        if not isinstance(top, int | np.integer) or top < 1:
            raise ModelError(f"top must be a whole number above 0, not {top!r}.")
        order = np.argsort(-self.per_row.to_numpy(), kind="stable")[:top]
        rows, cases = self.per_row.iloc[order], self.perturb == "cases"
        shown = order if cases else np.arange(len(self.direction))
        shifts = self.shifts.to_numpy()[shown]
        # A hazard's intercept must follow its own slope, which is no news.
        news = np.array([cases or not is_gap_name(n) for n in self.shifts.columns])
        most = np.abs(shifts * (news if news.any() else 1)).argmax(axis=1)
        columns = {
            "Row" if cases else "Perturbed": list(map(str, self.shifts.index[shown])),
            **({"Curvature": list(map(number, rows))} if cases else {}),
            "Direction": [f"{x:.3f}" for x in self.direction.iloc[shown]],
            "Moves most": list(self.shifts.columns[most]),
            "Shift (SE)": list(map(number, shifts[np.arange(len(most)), most])),
        }
        facts = [
            ("Largest curvature", number(self.c_max)),
            ("Mean by row", number(float(self.per_row.mean()))),
            ("Parameters", listed(self.shifts.columns, 4)),
        ]
        tops = [f"{label}: {number(x)}" for label, x in rows.items() if not cases]
        sections = [("Rows with the largest curvature", tops), ("Notes", self.notes)]
        title = f"Local influence of the {self.perturb}"
        return Summary(title, columns, facts, sections)

    def plot(self, what: str = "per_row", ax: Axes | None = None) -> Axes:
        """An index plot of "per_row" or "direction", with the largest labelled."""
        check_choice("what", what, ("per_row", "direction"))
        rows = what == "per_row"
        values = self.per_row if rows else self.direction
        return index_plot(
            np.asarray(values, float),
            lambda k: str(values.index[k]),
            "Row, in order" if rows or self.perturb == "cases" else "Perturbation",
            "Curvature" if rows else "Direction of the largest curvature",
            ax,
        )

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()


def influence(
    fit: Fit,
    perturb: str,
    parameters: str | Iterable[str] | None,
    variable: str | None,
    reason: str | None,
) -> Influence:
    check_choice("perturb", perturb, ("cases", "mechanism"))
    _check_settled(fit, "The fit")
    moved, names = [], None
    if perturb == "mechanism":
        moved = perturbations(fit, variable, reason)
        fit, names = moved[0].null, [name for own in moved for name in own.names]
        _check_settled(fit, "The fit from which the mechanism is perturbed")
        notes = [*(note for own in moved for note in own.notes), _UNITS]
    elif variable is None and reason is None:
        notes = ["A shift is the move if the row were left out, to first order."]
    else:
        raise ModelError("variable= and reason= are for influence('mechanism') only.")

    fitted, subset = fit._fitted, parameters is not None
    errors = fit.joint.bse
    errors = errors[_named(fit, parameters)] if parameters is not None else errors
    if not (errors > 0).any():
        raise ModelError(
            "Those parameters are fixed, perturbed or on a boundary, so nothing moves "
            "them. Name some that have standard errors."
        )
    errors = errors[errors > 0]
    gradient = _gradient(fit, list(errors.index))
    if moved:
        steps = [(own.null._fitted, own.steps) for own in moved]
        found = of_parameters(steps, gradient, subset)
    else:
        found = of_cases(fitted, gradient, subset)
    if fit.boundary:
        notes.append(f"Held on the boundary: {listed(fit.boundary)}.")
    if fitted.model.counts is not None:
        notes.append("A row's curvature and shifts are those of one case in its count.")
    rows = fit._table.index[fitted.model.rows]
    return Influence(perturb, found, rows, names, errors, notes)


def _check_settled(fit: Fit, which: str) -> None:
    if failure := fit._fitted.failure:
        raise ModelError(f"{which} failed, so it has no local influence. {failure}")


def _named(fit: Fit, given: str | Iterable[str]) -> list[str]:
    """Joint names, from those, from coefficients' and from equations' left sides."""
    model, joint = fit._fitted.model, list(fit.joint.params.index)
    names = model.parameters.names
    known: dict[str, Sequence[str]] = {}
    for e in model.equations:
        known |= {s.label: names[p] for s, p in zip(e.slots, e.places, strict=True)}
        known[e.variable] = names[e.span]
        if e.span.start in shares.log_odds(model):
            known[e.variable] = [n for n in joint if n.startswith(shares.PREFIX)]
    known |= {name: [names[k]] for name, k in zip(fit._names, fit._own, strict=True)}
    known |= {name: [name] for name in joint}
    loosely = {squeezed(name): own for name, own in known.items()}
    asked = (
        list(given) if np.iterable(given) and not isinstance(given, str) else [given]
    )
    found: list[str] = []
    for name in map(str, asked):
        close = (loosely[n] for n in spellings(name) if n in loosely)
        if (own := known.get(name, next(close, None))) is None:
            raise ModelError(
                f"{name!r} is neither a parameter nor an equation of the model."
                + suggestion(name, known)
            )
        found += [n for n in own if n in joint]
    return list(dict.fromkeys(found))


def _gradient(fit: Fit, names: Sequence[str]) -> Array:
    """Of these joint parameters, in theta."""
    model = fit._fitted.model
    values, jacobian = model.parameters.natural(fit._fitted.theta)
    labels, _, slopes = shares.cell_shares(model, values)
    rows = dict(zip(model.parameters.names, jacobian, strict=True))
    rows |= dict(zip(labels, slopes @ jacobian, strict=True))
    return np.array([rows[name] for name in names])
