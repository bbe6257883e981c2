"""`missfit sensitivity`."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from missfit.cli import assignments, options, output
from missfit.cli.modelling import Modelling, state
from missfit.cli.options import Estimation, Sampling
from missfit.cli.source import Reading, load
from missfit.cli.terminal import show
from missfit.errors import ModelError, NotIdentifiedError

if TYPE_CHECKING:
    from missfit.analysis.sensitivity.result import Sensitivity

Grids = Annotated[list[str], Parameter(allow_leading_hyphen=True)]


@Parameter(name="*", group="What is varied")
@dataclass(frozen=True)
class Varying:
    """The departures from missing at random.

    Parameters
    ----------
    variable
        The incomplete variable; it may also follow the formulas. Repeat for two.
    shift
        Added to its linear predictor where it is missing: A,B,C, FROM:TO:COUNT or
        auto, the default. NAME=GRID, repeated, gives each arm or reason its own.
    slope
        In place of --shift: its coefficient in the log odds of being missing.
    correlation
        In place of either, with --correlated: its error's correlation with that of its
        missingness equation.
    reason
        Only the gaps with this reason depart. Repeat for two.
    by
        A column, each of whose levels departs by its own amount.
    level
        For a variable with unordered levels, the one whose log odds move.
    orders
        An order of the causes to fit, as A,B, or all. Repeatable.
    """

    variable: list[str] = field(default_factory=list)
    shift: Grids = field(default_factory=list)
    slope: Grids = field(default_factory=list)
    correlation: Grids = field(default_factory=list)
    reason: list[str] = field(default_factory=list)
    by: str | None = None
    level: str | None = None
    orders: list[str] = field(default_factory=list)

    def keywords(self) -> dict[str, Any]:
        return {
            "shift": assignments.grids("--shift", self.shift),
            "slope": assignments.grids("--slope", self.slope),
            "correlation": assignments.grids("--correlation", self.correlation),
            "reason": self.reason or None,
            "by": self.by,
            "level": self.level,
            "orders": self.orders == ["all"]
            or list(map(assignments.items, self.orders)),
        }


def sensitivity(
    data: str,
    formula: list[str] | None = None,
    /,
    *,
    term: str | None = None,
    plot: str | None = None,
    as_json: Annotated[bool, Parameter(name="--json")] = False,
    varying: Varying | None = None,
    modelling: Modelling | None = None,
    sampling: Sampling | None = None,
    estimation: Estimation | None = None,
    reading: Reading | None = None,
) -> int:
    """Show how far an answer rests on a variable being missing at random.

    Example: missfit sensitivity example:airquality "Ozone ~ Wind + Temp" Ozone

    Parameters
    ----------
    data
        A CSV, TSV or Parquet file, or example:NAME for a bundled data set.
    formula
        The analysis, any further equations, and then the incomplete variable. A model
        file can stand for the equations.
    term
        The coefficient, or a mean such as "mean(y)", to follow and to plot.
    plot
        A .png, .pdf or .svg file for the curve or contours.
    as_json
        Print one JSON object in place of the summary.
    """
    from missfit.analysis.model_file.contents import is_model_file

    varying, modelling = varying or Varying(), modelling or Modelling()
    equations = [text for text in formula or () if "~" in text or is_model_file(text)]
    variables = [text for text in formula or () if text not in equations]
    variables += varying.variable
    if not (equations or modelling.model) or not variables:
        raise ModelError(
            "Give a formula and the variable whose gaps may not be at random, as in "
            '"y ~ x" --variable y.'
        )
    output.check_target(plot, data, output.PICTURES)
    keywords = varying.keywords() | options.keywords(
        sampling or Sampling(), estimation or Estimation()
    )
    table = load(data, reading or Reading())
    stated = state(equations, modelling, table.columns)
    reader_notes = [*table.attrs.pop("notes", []), *stated.notes]

    from missfit.analysis.sensitivity.verb import sensitivity as vary

    with output.plain_warnings():
        result = vary(stated.equations, table, variables, **stated.options, **keywords)
    if plot is not None:
        output.save_picture(lambda: result.plot(term), plot)
    if as_json:
        output.show_json(_record(result, term, reader_notes))
    else:
        output.show_summary(result.summary(terms=term or ()), reader_notes)
        if term is not None:
            rows = result.rows_for(term).drop(columns=["term", "statistic"])
            show("\n" + rows.to_string(index=False, float_format="{:.4g}".format))
    return 0 if result.converged else output.NOT_CONVERGED


def _record(result: Sensitivity, term: str | None, notes: list[str]) -> dict[str, Any]:
    table = result.table if term is None else result.rows_for(term)
    points = {}
    if any(len(grid) > 1 for grid in result.grids.values()):
        for name in dict.fromkeys(table["term"]) if term is None else [term]:
            try:
                point = result.tipping_point(name)
            except NotIdentifiedError as error:
                notes = [*notes, f"{name!r} has no entry in tipping_points. {error}"]
                continue
            is_table = hasattr(point, "columns")
            points[name] = point.to_dict("records") if is_table else point
    return {
        "table": table.to_dict("records"),
        "tipping_points": points,
        "converged": result.converged,
        "notes": [*notes, *result.notes],
    }
