"""The bundled data sets: what each is, whose it is, and how to load it."""

from dataclasses import dataclass
from importlib.resources import files

import pandas as pd

from missfit.errors import DataError


@dataclass(frozen=True)
class Source:
    """What a data set holds and the terms on which it is shipped."""

    about: str
    credit: str
    licence: str


SOURCES = {
    "airquality": Source(
        "Daily air quality in New York, May to September 1973. 153 rows; "
        "Ozone and Solar_R have gaps.",
        "Chambers et al. (1983), by way of the R package datasets",
        "GPL-2 or GPL-3",
    ),
    "arctic_lake": Source(
        "Shares of sand, silt and clay in lake sediment, by depth. 39 rows; no gaps.",
        "Aitchison (2003), by way of the R package DirichletReg",
        "GPL-2 or later",
    ),
    "boys": Source(
        "Growth and puberty of Dutch boys. 748 rows; every column but age has gaps.",
        "Fredriks et al. (2000), by way of the R package mice",
        "GPL-2 or later",
    ),
    "nhanes2": Source(
        "An extract of a US health survey. 25 rows; bmi, hyp and chl have gaps.",
        "Schafer (1997), by way of the R package mice",
        "GPL-2 or later",
    ),
    "pbc": Source(
        "The Mayo Clinic study of primary biliary cholangitis. 418 rows; hepato, "
        "spiders, stage, stage_number, log_chol, log_copper and platelet have gaps.",
        "Therneau and Grambsch (2000), by way of the R package survival",
        "LGPL-2 or later",
    ),
    "pima_tr2": Source(
        "Diabetes in Pima women. 300 rows; bp, skin and bmi have gaps.",
        "Smith et al. (1988), by way of the R package MASS",
        "GPL-2 or GPL-3",
    ),
    "psid1976": Source(
        "Married women's work and wages. 753 rows; wage, log_wage and fulltime have "
        "gaps where lfp is 0.",
        "Mroz (1987), by way of the R package AER",
        "GPL-2 or GPL-3",
    ),
    "walking": Source(
        "Two ordinal items on walking disability. 890 rows; YA and YB have gaps.",
        "van Buuren et al. (2005), by way of the R package mice",
        "GPL-2 or later",
    ),
}


def names() -> list[str]:
    """The names that `load` and `describe` accept."""
    return list(SOURCES)


def load(name: str) -> pd.DataFrame:
    """A fresh copy of a bundled data set, with NaN in its gaps."""
    _check_name(name)
    with (files("missfit.datasets") / "files" / f"{name}.csv").open("rb") as file:
        return pd.read_csv(file, keep_default_na=False, na_values=[""])


def describe(name: str) -> str:
    """What a bundled data set is, with its credit and licence."""
    _check_name(name)
    source = SOURCES[name]
    return (
        f"{name}: {source.about}\nCredit: {source.credit}.\nLicence: {source.licence}."
    )


def _check_name(name: str) -> None:
    if name not in SOURCES:
        raise DataError(
            f"There is no bundled data set {name!r}; "
            f"choose one of {', '.join(SOURCES)}."
        )
