"""`missfit compare`."""

from typing import Annotated

from cyclopts import Parameter

from missfit.cli import assignments, options, output
from missfit.cli.modelling import Modelling, state
from missfit.cli.options import Estimation, Sampling
from missfit.cli.source import Reading, load


def compare(
    data: str,
    formula: list[str] | None = None,
    /,
    *,
    methods: list[str] | None = None,
    m: Annotated[int | None, Parameter(name=["--m", "-m"])] = None,
    plot: str | None = None,
    as_json: Annotated[bool, Parameter(name="--json")] = False,
    exponentiate: bool = False,
    modelling: Modelling | None = None,
    sampling: Sampling | None = None,
    estimation: Estimation | None = None,
    reading: Reading | None = None,
) -> int:
    """Fit one model by complete cases, likelihood, imputation and weighting.

    Example: missfit compare example:airquality "Ozone ~ Solar_R + Wind + Temp"

    Parameters
    ----------
    data
        A CSV, TSV or Parquet file, or example:NAME for a bundled data set.
    formula
        The analysis, as in "y ~ x + z", then any further equations. Or a model file,
        as in model.toml.
    methods
        Some of complete,response,all,imputation,weighting. The default is all five.
    m
        The number of imputations.
    plot
        Save a forest plot to this PNG, PDF or SVG file.
    as_json
        Print one JSON object in place of the table.
    exponentiate
        Show odds ratios or rate ratios in the table and the plot.
    """
    keywords = options.keywords(sampling or Sampling(), estimation or Estimation())
    if methods:
        keywords["methods"] = [
            name for text in methods for name in assignments.items(text)
        ]
    output.check_target(plot, data, output.PICTURES)
    table = load(data, reading or Reading())
    stated = state(formula, modelling, table.columns)
    reader_notes = [*table.attrs.pop("notes", []), *stated.notes]

    from missfit.analysis.compare import compare as compare_methods

    with output.plain_warnings():
        result = compare_methods(
            stated.equations, table, m=m, **stated.options, **keywords
        )
    if plot:
        output.save_picture(lambda: result.plot(exponentiate=exponentiate), plot)
    if as_json:
        record = {
            "fits": {name: output.fit_record(fit) for name, fit in result.fits.items()},
            "unavailable": result.unavailable,
            "converged": result.converged,
            "notes": [*reader_notes, *result.notes],
        }
        output.show_json(record)
    else:
        output.show_summary(result.summary(exponentiate), reader_notes)
    return 0 if result.converged else output.NOT_CONVERGED
