"""`missfit fit`."""

from typing import Annotated, Any, Literal

from cyclopts import Parameter

from missfit.cli import options, output
from missfit.cli.modelling import Modelling, state
from missfit.cli.options import Estimation, Sampling
from missfit.cli.source import Reading, load
from missfit.errors import ModelError

_TOP_ROWS = 20


def fit(
    data: str,
    formula: list[str] | None = None,
    /,
    *,
    as_json: Annotated[bool, Parameter(name="--json")] = False,
    exponentiate: bool = False,
    joint: bool = False,
    test_mechanism: Literal["latent_ignorability", "mar", "covariate_dependent"]
    | None = None,
    influence: Literal["cases", "mechanism"] | None = None,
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
        The analysis, as in "y ~ x + z", then any further equations. Or a model file,
        as in model.toml.
    as_json
        Print one JSON object in place of the summary.
    exponentiate
        Show odds ratios or rate ratios in the summary.
    joint
        Show every equation's parameters, not only the first's coefficients.
    test_mechanism
        Test this hypothesis about the gaps, by likelihood ratio and by Wald.
    influence
        Show the local influence of the cases, or of the mechanism.
    """
    if as_json and exponentiate:
        raise ModelError(
            "--json gives coefficients and their standard errors, which "
            "--exponentiate does not apply to; leave one of them out."
        )
    keywords = options.keywords(sampling or Sampling(), estimation or Estimation())
    table = load(data, reading or Reading())
    stated = state(formula, modelling, table.columns)
    reader_notes = [*table.attrs.pop("notes", []), *stated.notes]

    from missfit.analysis.fit import fit as fit_model

    with output.plain_warnings():
        result = fit_model(stated.equations, table, **stated.options, **keywords)
        asked: dict[str, Any] = {}
        # A fit that failed is still shown, with its own exit status.
        if test_mechanism and result._fitted.solution.converged:
            method = "lr" if result._fitted.design is None else "wald"
            asked["test_mechanism"] = result.test_mechanism(test_mechanism, method)
        if influence and result.converged:
            asked["influence"] = result.influence(influence)
        further = {k: _RECORDS[k](x) if as_json else repr(x) for k, x in asked.items()}
    shown = result.joint if joint else result
    if as_json:
        notes = [*reader_notes, *result.notes]
        record = output.fit_record(result) | {"notes": notes}
        if joint:
            record |= {"params": shown.params.to_dict(), "bse": shown.bse.to_dict()}
        output.show_json(record | further)
    else:
        output.show_summary(shown.summary(exponentiate=exponentiate), reader_notes)
        for text in further.values():
            output.show_summary(f"\n{text}", [])
    return 0 if result.converged else output.NOT_CONVERGED


def _test_record(test: Any) -> dict[str, Any]:
    def numbers(own: Any) -> dict[str, Any]:
        return {name: getattr(own, name) for name in ("statistic", "df", "pvalue")}

    both = {method: numbers(own) for method, own in test.available.items()}
    return numbers(test) | both | {"notes": test.notes}


def _influence_record(found: Any) -> dict[str, Any]:
    """Rows are given by their positions in the file, from 0."""
    top, by_row = found.per_row.nlargest(_TOP_ROWS), found.perturb == "cases"
    shown = top.index if by_row else found.direction.index
    return {
        "perturb": found.perturb,
        "c_max": found.c_max,
        "per_row": top.to_dict(),
        "direction": found.direction.loc[shown].to_dict(),
        "shifts": found.shifts.loc[shown].to_dict("index"),
        "notes": found.notes,
    }


_RECORDS = {"test_mechanism": _test_record, "influence": _influence_record}
