"""`Sensitivity`: estimates over a grid of departures, and where a conclusion tips."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from missfit.analysis.sensitivity.departures import match
from missfit.analysis.sensitivity.scenario import Result, Scenario
from missfit.display.plots import contour_plot, curve_plot, forest_plot
from missfit.display.progress import Progress
from missfit.display.summary import Summary
from missfit.display.text import interval_label, number
from missfit.errors import ModelError, NotIdentifiedError
from missfit.inference.estimates import Estimates
from missfit.inference.path import Point
from missfit.model.expression import suggestion
from missfit.numerics.arrays import Array
from missfit.numerics.parallel import numerical_work

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# A coefficient, "mean(y)", or a function from one result to one estimate.
Quantity = str | Callable[[Any], Estimates]


class Sensitivity:
    """The analysis, refitted at each point of a grid.

    Attributes
    ----------
    grids
        Each varied quantity's values, by its column in `table`.
    converged
        Whether every fit did. One that did not has no estimates in `table`.
    """

    def __init__(
        self,
        scenarios: Mapping[str, Scenario],
        grids: Mapping[str, Array],
        progress: bool | None,
    ) -> None:
        self.grids, self._scenarios, self._progress = dict(grids), scenarios, progress
        self._points = list(itertools.product(*(g.tolist() for g in grids.values())))
        self._varied = [name for name, grid in grids.items() if len(grid) > 1]
        self._walks: dict[Any, dict[tuple[str, Point], Estimates]] = {}
        self._tables: dict[tuple[Any, float], pd.DataFrame] = {}
        first = next(iter(scenarios.values()))
        self._base = first.at((0.0,) * len(grids))
        failed = len(self._points) * len(scenarios) - len(self._walk(None))
        self.converged = not failed
        self.notes = list(self._base.notes)
        if failed:
            self.notes.append(
                f"Fits that did not converge, and so have no estimates: {failed}."
            )

    @property
    def table(self) -> pd.DataFrame:
        """A row for each point of the grid and each coefficient."""
        return self._tabulate(None)

    def means(self, variable: str | None = None, by: str | None = None) -> pd.DataFrame:
        """As `table`, for a variable's population mean; by default the response's."""
        return self._tabulate((variable, by))

    def rows_for(self, term: Quantity, alpha: float = 0.05) -> pd.DataFrame:
        """As `table`, for one coefficient, mean or function of the result."""
        what, name = self._locate(term)
        table = self._tabulate(what, alpha)
        label = f"mean({name})" if isinstance(what, tuple) else name
        return table[table["term"] == name].assign(term=label).reset_index(drop=True)

    def at(self, *point: float, order: str | Sequence[str] | None = None) -> Result:
        """The whole result at one value of each varied quantity."""
        if len(point) != len(self.grids):
            raise ModelError(
                f"at() takes one number for each of: {', '.join(self.grids)}."
            )
        label = order if isinstance(order, str | None) else order_label(order)
        label = (
            match("order", label, self._scenarios)
            if label
            else next(iter(self._scenarios))
        )
        with numerical_work():
            return self._scenarios[label].at(tuple(map(float, point)), alone=True)

    def tipping_point(
        self, term: Quantity, alpha: float = 0.05, null: float = 0.0
    ) -> Any:
        """The value nearest 0 at which the term's interval reaches `null`.

        It is None if there is none within the grid. With two varied quantities, or
        several orders, it is a table: the last one's point for each of the rest, and
        which `limit` of the interval it is.
        """
        if not self._varied:
            raise ModelError(
                "A tipping point needs a grid of at least two shifts or slopes."
            )
        axis = list(self.grids).index(self._varied[-1])
        lines: dict[tuple[str, Point], list[Point]] = {}
        for order, point in itertools.product(self._scenarios, self._points):
            lines.setdefault(
                (order, (*point[:axis], np.inf, *point[axis + 1 :])), []
            ).append(point)
        found = [
            self._root(term, order, line, axis, alpha, null)
            for (order, _), line in lines.items()
        ]
        if len(found) == 1:
            return found[0][0]
        points, limits = zip(*found, strict=True)
        table = pd.DataFrame([self._place(*key) for key in lines])
        return table.assign(
            **{self._varied[-1]: np.array(points, dtype=float)}, limit=limits
        )

    def plot(
        self,
        term: Quantity | None = None,
        alpha: float = 0.05,
        null: float = 0.0,
        ax: Axes | None = None,
    ) -> Axes:
        """A curve with its interval and tipping point; for two quantities, contours.

        By default the term is the first coefficient after the intercept.
        """
        names = list(self._base.params.index)
        term = term or next((n for n in names if n != "Intercept"), names[0])
        rows = self.rows_for(term, alpha)
        label = rows["term"][0]
        values = rows[["estimate", "conf_low", "conf_high"]].to_numpy().T
        heading = f"{label} ({interval_label(alpha)})"
        grids = [self.grids[name] for name in self._varied]
        if not grids:
            return forest_plot(
                list(self._scenarios), *values, axis_label=heading, ax=ax
            )
        scales = dict(
            zip(self.grids, next(iter(self._scenarios.values())).scales, strict=True)
        )
        titles = [f"{name}, in {scales[name].unit}" for name in self._varied]
        if len(grids) == 1:
            tipping = self.tipping_point(term, alpha, null)
            marks = (
                tipping[self._varied[0]].tolist()
                if len(self._scenarios) > 1
                else [tipping]
            )
            curves = dict(
                zip(self._scenarios, np.split(values, len(marks), axis=1), strict=True)
            )
            return curve_plot(grids[0], curves, marks, null, titles[0], heading, ax)
        if len(grids) > 2 or len(self._scenarios) > 1:
            raise ModelError(
                "A plot shows two varied quantities at most, in one order. Hold the "
                "rest at one value."
            )
        surfaces = values.reshape(3, *map(len, grids))
        return contour_plot(
            grids, surfaces, null, titles, label, interval_label(alpha), ax
        )

    def summary(self, alpha: float = 0.05, terms: Sequence[str] = ()) -> Summary:
        """The range and tipping point of each coefficient, or of each of `terms`."""
        terms = [terms] if isinstance(terms, str) else terms or self._base._names
        rows = pd.concat(
            [self.rows_for(term, alpha).assign(term=term) for term in terms]
        )
        rows["holds"] = (rows["conf_low"] <= 0) & (rows["conf_high"] >= 0)
        table = rows.groupby("term", sort=False)
        columns = {"": list(terms)}
        if self.grids and len(self._scenarios) == 1:
            zero = next(iter(self._scenarios)), (0.0,) * len(self.grids)
            located = (
                (self._look_up(what, *zero), name)
                for what, name in map(self._locate, terms)
            )
            columns["At 0"] = [
                number(np.nan if e is None else e.params[n]) for e, n in located
            ]
        columns["Lowest"] = list(map(number, table["estimate"].min()))
        columns["Highest"] = list(map(number, table["estimate"].max()))
        if len(self._varied) == len(self._scenarios) == 1:
            columns["Tipping point"] = [self._described(term, alpha) for term in terms]
        else:
            counts = table["holds"].agg(["sum", "size"]).to_numpy()
            columns[f"Fits whose {interval_label(alpha)} holds 0"] = [
                f"{n} of {size}" for n, size in counts
            ]
        facts = [
            (
                name,
                f"{len(g)} values from {number(g[0])} to {number(g[-1])}"
                if len(g) > 1
                else number(g[0]),
            )
            for name, g in self.grids.items()
        ]
        facts += [("order", label) for label in self._scenarios if label]
        warning = None if self.converged else self.notes[-1]
        return Summary(
            f"Sensitivity of {self._base._title}",
            columns,
            facts,
            [("Notes", self.notes)],
            warning,
        )

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    def _described(self, term: str, alpha: float) -> str:
        try:
            point = self.tipping_point(term, alpha)
        except NotIdentifiedError:
            return "n/a"
        return "none in range" if point is None else number(point)

    def _look_up(self, what: Any, order: str, point: Point) -> Estimates | None:
        walked = self._walk(what).get((order, point))
        return walked or self._estimates(what, order, point)

    def _estimates(self, what: Any, order: str, point: Point) -> Estimates | None:
        """The coefficients, a mean (variable, by) or a function's value, or None."""
        try:
            with numerical_work():
                result = self._scenarios[order].at(point)
        except NotIdentifiedError:
            return None
        if not result.converged:
            return None
        found = (
            result
            if what is None
            else what(result)
            if callable(what)
            else result.mean(*what)
        )
        # A plain copy, which does not keep the rows alive.
        return Estimates(found._names, found._values, found._covariance, df=found._df)

    def _walk(self, what: Any) -> dict[tuple[str, Point], Estimates]:
        """Outwards from 0, so that each fit starts beside finished ones."""
        if what not in self._walks:
            found = {}
            spans = [np.abs(grid).max() or 1.0 for grid in self.grids.values()]
            points = sorted(
                self._points, key=lambda point: np.abs(np.divide(point, spans)).sum()
            )
            keys = list(itertools.product(self._scenarios, points))
            with Progress(self._progress) as progress:
                for done, key in enumerate(keys):
                    progress.update(
                        f"Sensitivity analysis: fit {done + 1} of {len(keys)}"
                    )
                    if (estimates := self._estimates(what, *key)) is not None:
                        found[key] = estimates
            self._walks[what] = found
        return self._walks[what]

    def _place(self, order: str, point: Point) -> dict[str, Any]:
        return ({"order": order} if order else {}) | dict(
            zip(self.grids, point, strict=True)
        )

    def _tabulate(self, what: Any, alpha: float = 0.05) -> pd.DataFrame:
        if (what, alpha) not in self._tables:
            self._tables[what, alpha] = self._laid_out(what, alpha)
        return self._tables[what, alpha].copy()

    def _laid_out(self, what: Any, alpha: float) -> pd.DataFrame:
        found = self._walk(what)
        names = list(next(iter(found.values()), self._base).params.index)
        failed = Estimates(
            names, np.full(len(names), np.nan), np.full((len(names),) * 2, np.nan)
        )
        keys = list(itertools.product(self._scenarios, self._points))
        columns: dict[str, list[Any]] = {}
        for key in keys:
            own = {name: [x] * len(names) for name, x in self._place(*key).items()}
            own |= found.get(key, failed)._tidy_columns(alpha)
            own["converged"] = [key in found] * len(names)
            for name, values in own.items():
                columns.setdefault(name, []).extend(values)
        return pd.DataFrame(columns)

    def _locate(self, term: Quantity) -> tuple[Any, str]:
        """Which set of estimates holds the term, and its name there."""
        names = list(self._base.params.index)
        if term in names:
            return None, str(term)
        what: Any = term
        wanted = None
        if not callable(term):
            asked = re.fullmatch(r"mean(?:\((.*?)(\[.*\])?\))?", str(term).strip())
            if asked is None:
                raise ModelError(
                    f"{term!r} is not a coefficient, nor a mean such as 'mean(y)'."
                    + suggestion(str(term), names)
                )
            what, wanted = (asked[1], None), asked[2] and asked[1] + asked[2]
        found = next(iter(self._walk(what).values()), None)
        names = [] if found is None else list(found.params.index)
        if wanted not in names and (wanted or len(names) != 1):
            raise ModelError(
                f"{term!r} must give one estimate, and gives: "
                f"{', '.join(names) or 'none'}. Name one, as in 'mean(y[level])'."
            )
        return what, wanted or names[0]

    def _root(
        self,
        term: Quantity,
        order: str,
        line: Sequence[Point],
        axis: int,
        alpha: float,
        null: float,
    ) -> tuple[float | None, str | None]:
        from scipy.optimize import brentq

        what, name = self._locate(term)
        known = self._walk(what)

        def excess(x: float, side: int) -> float:
            point = (*line[0][:axis], x, *line[0][axis + 1 :])
            found = self._look_up(what, order, point)
            if found is None:
                raise NotIdentifiedError(
                    f"The fit at {number(x)} did not converge, so the tipping point "
                    "cannot be found. Narrow the grid."
                )
            return float(found._intervals(alpha)[side, found._names.index(name)] - null)

        places = [point[axis] for point in line if (order, point) in known]
        zero = (*line[0][:axis], 0.0, *line[0][axis + 1 :])
        if (
            line[0] < zero < line[-1]
            and zero not in line
            and self._look_up(what, order, zero)
        ):
            places = sorted([*places, 0.0])
        best, limit = None, None
        for low, high in sorted(
            itertools.pairwise(places), key=lambda pair: min(map(abs, pair))
        ):
            if best is not None and abs(best) <= min(abs(low), abs(high)):
                break
            for side in (1, 2):
                ends = excess(low, side), excess(high, side)
                if ends[0] * ends[1] <= 0 and ends[0] != ends[1]:
                    root = float(
                        brentq(
                            excess, low, high, args=(side,), xtol=1e-7 * (high - low)
                        )
                    )
                    if best is None or abs(root) < abs(best):
                        best, limit = root, "lower" if side == 1 else "upper"
        return best, limit


def order_label(causes: Sequence[Any]) -> str:
    return ", ".join(map(str, causes))
