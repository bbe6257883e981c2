"""`missfit impute`."""

from collections.abc import Container
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter

from missfit.analysis.model_file.names import comma_names
from missfit.cli import assignments, output
from missfit.cli.modelling import Modelling, state
from missfit.cli.source import Reading, load_with_kinds
from missfit.cli.terminal import complain
from missfit.errors import ModelError

_SAVED = ".missfit"


@Parameter(name="*", group="Imputing")
@dataclass(frozen=True)
class Imputing:
    """The keywords of `impute`.

    Parameters
    ----------
    method
        NAME for all columns that it suits, or COLUMN=NAME: matching, pmm, parametric,
        flexible, or a family. Repeatable.
    iterations
        The default is as many as the chains need.
    predictors
        A,B,C for all columns, or COLUMN=A,B,C. Repeatable.
    exclude
        A,B,C: columns that are neither imputed nor used. Repeatable.
    derived
        COLUMN=EXPRESSION, as in "total=a + b". Repeatable.
    applies
        COLUMN=CONDITION, as in "cigs=smoker == 1". Repeatable.
    shift
        COLUMN=AMOUNT, or COLUMN=REASON:AMOUNT. Repeatable.
    weights
        The column of sampling weights.
    strata
        The column that identifies strata.
    cluster
        The column that identifies clusters.
    seed
        The seed of the draws.
    n_jobs
        The number of workers.
    """

    method: list[str] = field(default_factory=list)
    iterations: int | None = None
    predictors: list[str] = field(default_factory=list)
    exclude: list[str] = field(default_factory=list)
    derived: list[str] = field(default_factory=list)
    applies: list[str] = field(default_factory=list)
    shift: list[str] = field(default_factory=list)
    weights: str | None = None
    strata: str | None = None
    cluster: str | None = None
    seed: int | None = None
    n_jobs: int | None = None

    def keywords(self, columns: Container[str]) -> dict[str, Any]:
        predictors = assignments.mapping(
            "--predictors", _for_all(self.predictors), "y=x,z"
        )
        return vars(self) | {
            "method": assignments.mapping("--method", _for_all(self.method), "x=pmm"),
            "predictors": {
                name: comma_names([own], columns) for name, own in predictors.items()
            },
            "exclude": comma_names(self.exclude, columns),
            "derived": assignments.mapping("--derived", self.derived, '"total=a + b"'),
            "applies": assignments.mapping(
                "--applies", self.applies, '"cigs=smoker == 1"'
            ),
            "shift": _shifts(self.shift),
        }


def impute(
    data: str,
    formula: list[str] | None = None,
    /,
    *,
    out: str | None = None,
    m: Annotated[int | None, Parameter(name=["--m", "-m"])] = None,
    layout: Literal["mice", "stata"] = "mice",
    as_json: Annotated[bool, Parameter(name="--json")] = False,
    imputing: Imputing | None = None,
    modelling: Modelling | None = None,
    reading: Reading | None = None,
) -> int:
    """Fill every gap several times, and write the completed tables.

    Example: missfit impute example:nhanes2 --m 20 --seed 1 --out completed.csv

    Parameters
    ----------
    data
        A CSV, TSV or Parquet file, or example:NAME for a bundled data set.
    formula
        The analysis that the draws must agree with, as in "y ~ x * z", then any further
        equations. Or a model file, as in model.toml.
    out
        A .csv, .tsv or .parquet file for the data and the completed tables, stacked;
        or a .missfit file for mf.load. Without it, only the summary is printed.
    m
        The number of imputations. The default is the percentage of incomplete rows,
        from 20 to 100.
    layout
        Name the first two columns .imp and .id, for R's mice, or imp and id, for Stata.
    as_json
        Print one JSON object in place of the summary.
    """
    output.check_target(out, data, (".csv", ".tsv", ".parquet", _SAVED))
    table, types = load_with_kinds(data, reading or Reading())
    stated = state(formula, modelling, table.columns, needed=False)
    keywords = (imputing or Imputing()).keywords(table.columns) | stated.options
    reader_notes = [*table.attrs.pop("notes", []), *stated.notes]

    from missfit.analysis.impute.verb import impute as impute_table
    from missfit.data.writers import write_table

    with output.plain_warnings():
        result = impute_table(
            table, m=m, model=stated.equations or None, types=types, **keywords
        )
    if out and Path(out).suffix.lower() == _SAVED:
        result.save(out)
    elif out and (guarded := write_table(result._long_parts(layout), out)):
        complain(
            f"{guarded} texts in each table got a leading apostrophe, so that no "
            "spreadsheet runs them as formulas. A .parquet file keeps them as they are."
        )
    if as_json:
        record = {
            **{name: getattr(result, name) for name in ("m", "seed", "iterations")},
            **{
                name: getattr(result, name)
                for name in ("converged", "types", "methods")
            },
            "notes": [*reader_notes, *result.notes],
        }
        output.show_json(record)
    else:
        output.show_summary(result.summary(), reader_notes)
    if not out:
        complain("Nothing was written. Give --out a file for the completed tables.")
    return 0 if result.converged else output.NOT_CONVERGED


def _for_all(values: list[str]) -> list[str]:
    return [text if "=" in text else f"*={text}" for text in values]


def _shifts(values: list[str]) -> dict[str, dict[str, float | str]]:
    found: dict[str, dict[str, float | str]] = {}
    for text in values:
        ((name, given),) = assignments.mapping("--shift", [text], "y=-2").items()
        reason, _, amount = (part.strip() for part in given.rpartition(":"))
        if (reason or "*") in found.setdefault(name, {}):
            raise ModelError(f"--shift gives {text!r} twice; give it once.")
        found[name][reason or "*"] = amount
    return found
