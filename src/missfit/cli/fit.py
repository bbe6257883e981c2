"""`missfit fit`."""

from typing import Annotated

from cyclopts import Parameter

from missfit.cli import options, output
from missfit.cli.options import Estimation, Modelling, Sampling
from missfit.cli.source import Reading, load
from missfit.errors import ModelError


def fit(
    data: str,
    formula: list[str],
    /,
    *,
    as_json: Annotated[bool, Parameter(name="--json")] = False,
    exponentiate: bool = False,
    joint: bool = False,
    modelling: Modelling | None = None,
    sampling: Sampling | None = None,
    estimation: Estimation | None = None,
    reading: Reading | None = None,
) -> int:
    """Fit a regression by maximum likelihood, using the incomplete rows too.

    Example: missfit fit example:airquality "Ozone ~ Solar_R + Wind + Temp"

    Parameters
    ----------
    data
        A CSV, TSV or Parquet file, or example:NAME for a bundled data set.
    formula
        The analysis, as in "y ~ x + z", then any further equations.
    as_json
        Print one JSON object in place of the summary.
    exponentiate
        Show odds ratios or rate ratios in the summary.
    joint
        Show every equation's parameters, not only the first's coefficients.
    """
    if as_json and exponentiate:
        raise ModelError(
            "--json gives coefficients and their standard errors, which "
            "--exponentiate does not apply to; leave one of them out."
        )
    keywords = options.keywords(
        formula,
        modelling or Modelling(),
        sampling or Sampling(),
        estimation or Estimation(),
    )
    table = load(data, reading or Reading())
    reader_notes = table.attrs.pop("notes", [])

    from missfit.analysis.fit import fit as fit_model

    with output.plain_warnings():
        result = fit_model(formula, table, **keywords)
    shown = result.joint if joint else result
    if as_json:
        notes = [*reader_notes, *result.notes]
        record = output.fit_record(result) | {"notes": notes}
        if joint:
            record |= {"params": shown.params.to_dict(), "bse": shown.bse.to_dict()}
        output.show_json(record)
    else:
        output.show_summary(shown.summary(exponentiate=exponentiate), reader_notes)
    return 0 if result.converged else output.NOT_CONVERGED
