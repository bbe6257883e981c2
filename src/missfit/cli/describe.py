"""`missfit describe`."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter

from missfit.cli import assignments, output
from missfit.cli.source import Reading, load_with_kinds
from missfit.cli.terminal import show
from missfit.errors import ModelError

if TYPE_CHECKING:
    from missfit.analysis.describe.result import Description


@Parameter(name="*", group="The plot")
@dataclass(frozen=True)
class Plotting:
    """What to draw.

    Parameters
    ----------
    plot
        Save a plot to this PNG, PDF or SVG file.
    kind
        Every cell, the default; the commonest patterns; or other columns where one is
        observed and where it is missing.
    sort
        Group the rows of the matrix by pattern.
    gaps_of
        For distributions: the incomplete column. The default has most gaps.
    against
        For distributions: A,B,C, the columns to draw.
    """

    plot: str | None = None
    kind: Literal["matrix", "patterns", "distributions"] = "matrix"
    sort: bool = False
    gaps_of: str | None = None
    against: list[str] = field(default_factory=list)


def describe(
    data: str,
    /,
    *,
    columns: list[str] | None = None,
    reasons: list[str] | None = None,
    frequencies: str | None = None,
    mcar_test: bool = False,
    full: bool = False,
    as_json: Annotated[bool, Parameter(name="--json")] = False,
    plotting: Plotting | None = None,
    reading: Reading | None = None,
) -> int:
    """Show what is missing, and with what.

    Example: missfit describe example:airquality --mcar-test

    Parameters
    ----------
    data
        A CSV, TSV or Parquet file, or example:NAME for a bundled data set.
    columns
        A,B,C: the columns to describe. The default is all. Repeatable.
    reasons
        VARIABLE=COLUMN: where its reasons are, if not VARIABLE__reason. Repeatable.
    frequencies
        The column that says how many cases each row stands for.
    mcar_test
        Add Little's test that the gaps are completely at random.
    full
        List every column and note of a wide table.
    as_json
        Print one JSON object in place of the summary.
    """
    plotting = plotting or Plotting()
    if plotting.plot is None and plotting != Plotting():
        raise ModelError("The options for a plot need a file; add --plot gaps.png.")
    output.check_target(plotting.plot, data, output.PICTURES)
    table, types = load_with_kinds(data, reading or Reading())
    reader_notes = table.attrs.pop("notes", [])

    from missfit.analysis import sampling
    from missfit.analysis.describe.verb import describe as describe_table

    def names(texts: list[str] | None) -> list[str] | None:
        """A column's own name may hold a comma."""
        split = ([t] if t in table else assignments.items(t) for t in texts or ())
        return [name for own in split for name in own] or None

    with output.plain_warnings():
        result = describe_table(
            table,
            names(columns),
            reasons=assignments.mapping("--reasons", reasons or (), "y=why"),
            types=types,
            weights=None if frequencies is None else sampling.frequencies(frequencies),
        )
        test = result.mcar_test() if mcar_test else None
        if plotting.plot is not None:
            shown = plotting.kind, plotting.gaps_of, names(plotting.against)
            output.save_picture(
                lambda: result.plot(*shown, sort=plotting.sort), plotting.plot
            )
    if as_json:
        record = _record(result) | {"notes": [*reader_notes, *result.notes]}
        if test is not None:
            fields = ["statistic", "df", "pvalue", "pvalue_robust"]
            fields += ["columns", "left_out", "nobs", "notes"]
            record["mcar_test"] = {name: getattr(test, name) for name in fields}
        output.show_json(record)
    else:
        summary = result.summary(None) if full else result.summary()
        output.show_summary(summary, reader_notes)
        if test is not None:
            show(f"\n{test!r}")
    return 0


def _record(result: "Description") -> dict[str, Any]:
    import numpy as np

    from missfit.analysis.describe.predictors import LEVEL

    plain = ["nobs", "n_complete", "n_empty", "monotone", "monotone_order"]
    plain += ["monotone_share", "never_together", "suspected_codes"]
    once = np.triu(np.ones((len(result.columns),) * 2, bool), 1).ravel()
    tables = {
        "patterns": result.patterns,
        "pairs": result.pairs[once].reset_index(),
        "reasons": result.reasons,
        "predictors": result.predictors[result.predictors["p_adjusted"] < LEVEL],
    }
    return {
        **{name: getattr(result, name) for name in plain},
        "columns": result.columns.to_dict("index"),
        **{name: table.to_dict("records") for name, table in tables.items()},
    }
