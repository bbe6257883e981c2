"""`missfit describe`."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter

from missfit.analysis.model_file.names import comma_names
from missfit.cli import output
from missfit.cli.modelling import Modelling, Stated, state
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
    formula: list[str] | None = None,
    /,
    *,
    model: list[str] | None = None,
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
    formula
        Equations, or a model file, whose variables are described.
    model
        Another way to give the model file, or an equation. Repeatable.
    columns
        A,B,C: the columns to describe. The default is the model's, or all. Repeatable.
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
    modelling = Modelling(model=model or [], reasons=reasons or [])
    stated = state(formula, modelling, table.columns, needed=False)
    reader_notes = [*table.attrs.pop("notes", []), *stated.notes]
    modelled, why = _variables(stated, list(table.columns))

    from missfit.analysis import sampling
    from missfit.analysis.describe.verb import describe as describe_table

    def names(texts: list[str] | None) -> list[str] | None:
        return comma_names(texts or (), table.columns) or None

    with output.plain_warnings():
        result = describe_table(
            table,
            names(columns) or modelled,
            reasons=why,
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


def _variables(
    stated: Stated, columns: list[str]
) -> tuple[list[str] | None, dict[str, str]]:
    """The columns of which the model's variables are made, and their reasons."""
    from missfit.model.derived import Indicator, sources
    from missfit.model.spec import Model

    if not stated.equations:
        return None, stated.options.get("reasons", {})
    model = Model(stated.equations, **stated.options)
    written = model.written(columns)
    used = [name for e in written for name in (*e.variables, e.known) if name]
    used += [e.gap.variable for e in written if e.gap]
    used += [*model.auxiliary, *model.waves, *model.cells]
    plain = (n.gap.variable if isinstance(n, Indicator) else n for n in used)
    made_of = {name: sources(name) for name in plain if name not in model.latent}
    return [column for own in made_of.values() for column in own], {
        made_of.get(name, [name])[0]: why for name, why in model.reasons.items()
    }


def _record(result: Description) -> dict[str, Any]:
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
