"""`missfit plan`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from missfit.analysis.model_file.names import comma_names
from missfit.cli import assignments, output
from missfit.cli.modelling import Modelling
from missfit.cli.planning import Planning, study
from missfit.cli.source import Reading
from missfit.cli.terminal import show

if TYPE_CHECKING:
    import pandas as pd

    from missfit.analysis.planning.result import Plan


@Parameter(name="*", group="The curve")
@dataclass(frozen=True)
class Curve:
    """A figure for each analysis, as one thing changes.

    Parameters
    ----------
    against
        What changes: n, the default; fraction; a parameter; or A,B, for the count of
        that pattern.
    values
        Its values, as A,B,C or FROM:TO:COUNT.
    what
        The figure: power, the default; sample_size, coverage, variance, se, bias,
        gains, determinant, log_determinant or trace.
    plot
        Draw the curve in this PNG, PDF or SVG file, in place of listing it.
    """

    against: str | None = None
    values: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None
    what: str | None = None
    plot: str | None = None

    def of(
        self, result: Plan, term: str | None, power: float, alpha: float, null: float
    ) -> pd.DataFrame:
        against: Any = "n" if self.against is None else self.against
        variables = {name for pattern in result.patterns.index for name in pattern}
        names = comma_names([against], variables)
        # A lone variable is a pattern, so its slope is spelt in full, as y~x.
        several = len(names) > 1 and not {"~", "@"} & set(against)
        if against not in ("n", "fraction") and (several or set(names) <= variables):
            against = tuple(names)
        grid = assignments.grids("--values", [self.values or "auto"])
        what = self.what or "power"
        options = {
            "power": {"alpha": alpha, "null": null},
            "coverage": {"alpha": alpha},
            "sample_size": {"alpha": alpha, "power": power, "null": null},
        }.get(what, {})
        values = None if grid == "auto" else grid
        return result.curve(against, values, term, what, **options)


def plan(
    formula: list[str] | None = None,
    /,
    *,
    term: str | None = None,
    power: float = 0.8,
    alpha: float = 0.05,
    null: float = 0.0,
    as_json: Annotated[bool, Parameter(name="--json")] = False,
    planning: Planning | None = None,
    curve: Curve | None = None,
    modelling: Modelling | None = None,
    reading: Reading | None = None,
) -> int:
    """Find the precision, power and bias of a study that will have gaps.

    Example: missfit plan "Ozone ~ Wind" --pilot example:airquality --n 300

    Parameters
    ----------
    formula
        The analysis and any further equations; a model file, as in study.toml; or a
        saved fit, as in pilot.missfit.
    term
        The one term or parameter to test and to plot.
    power
        The power for which the sample size is found. The default is 0.8.
    alpha
        The level of the tests. The default is 0.05.
    null
        The value that the tests are of, such as a margin. The default is 0.
    as_json
        Print one JSON object in place of the summary.
    """
    curve = curve or Curve()
    output.check_target(curve.plot, "", output.PICTURES)

    from missfit.analysis.planning import curves
    from missfit.analysis.planning.verb import plan as plan_study

    with output.plain_warnings():
        keywords, reader_notes = study(
            formula or (),
            planning or Planning(),
            modelling or Modelling(),
            reading or Reading(),
        )
        result = plan_study(**keywords)
        asked = term, power, alpha, null
        summary = result.summary(term, power, alpha, null=null)
        report = _record(result, *asked) if as_json else summary
        table = None if curve == Curve() else curve.of(result, *asked)
    if table is not None and curve.plot is not None:
        output.save_picture(lambda: curves.plot(table, None), curve.plot)
    if isinstance(report, dict):
        drawn = {} if table is None else {"curve": _curve_record(table)}
        output.show_json(report | drawn | {"notes": [*reader_notes, *result.notes]})
    else:
        output.show_summary(report, reader_notes)
        if table is not None and curve.plot is None:
            listing = table.rename_axis(columns=None).reset_index()
            text = listing.to_string(
                index=False, float_format="{:.4g}".format, na_rep="n/a"
            )
            show(f"\n{table.columns.name}\n{text}")
    return 0


def _record(
    result: Plan, term: str | None, power: float, alpha: float, null: float
) -> dict[str, Any]:
    def by_term(figures: Any) -> Any:
        return figures.to_dict("index") if term is None else {term: figures.to_dict()}

    tables = "variance", "se", "bias", "gains"
    series = "params", "identified", "determinant", "log_determinant", "trace"
    return {
        "n": result.n,
        "patterns": [
            {"observed": list(observed), "count": count}
            for observed, count in zip(
                result.patterns.index, result.patterns, strict=True
            )
        ],
        **{name: getattr(result, name).to_dict() for name in series},
        **{name: getattr(result, name).to_dict("index") for name in tables},
        "power": by_term(result.power(term, alpha, null=null)),
        "sample_size": by_term(result.sample_size(term, power, alpha, null=null)),
    }


def _curve_record(table: pd.DataFrame) -> dict[str, Any]:
    return {
        "against": table.index.name,
        "what": table.columns.name,
        "values": table.index.tolist(),
        "analyses": table.to_dict("list"),
    }
