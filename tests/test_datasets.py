from importlib.resources import files

import pytest

from missfit import datasets
from missfit.errors import MissfitError

FILES = files("missfit.datasets") / "files"


@pytest.mark.parametrize(
    ("name", "rows", "gaps"),
    [
        ("airquality", 153, {"Ozone": 37, "Solar_R": 7, "Wind": 0}),
        ("boys", 748, {"age": 0, "hgt": 20, "gen": 503, "reg": 3}),
        ("nhanes2", 25, {"age": 0, "bmi": 9, "hyp": 8, "chl": 10}),
        ("pbc", 418, {"hepato": 106, "stage": 6, "log_chol": 134}),
        ("pima_tr2", 300, {"bp": 13, "skin": 98, "bmi": 3}),
        ("arctic_lake", 39, {"sand": 0, "depth": 0}),
        ("psid1976", 753, {"lfp": 0, "log_wage": 325, "fulltime": 325}),
        ("walking", 890, {"YA": 300, "YB": 306}),
    ],
)
def test_a_data_set_has_its_published_rows_and_gaps(name, rows, gaps):
    table = datasets.load(name)

    assert len(table) == rows
    assert table[list(gaps)].isna().sum().to_dict() == gaps
    assert f"{rows} rows" in datasets.describe(name)


def test_every_shipped_file_is_listed():
    shipped = {file.name for file in FILES.iterdir() if file.name.endswith(".csv")}

    assert shipped == {f"{name}.csv" for name in datasets.names()}


@pytest.mark.parametrize("name", datasets.names())
def test_the_description_gives_the_shipped_credit_and_licence(name):
    credits = (FILES / "CREDITS.md").read_text(encoding="utf-8").splitlines()
    (row,) = (line for line in credits if line.startswith(f"| {name}.csv"))

    for fact in row.strip("|").split("|")[1:]:
        assert fact.strip() in datasets.describe(name)


def test_changing_a_loaded_table_leaves_the_next_one_alone():
    first = datasets.load("airquality")
    first.loc[0, "Wind"] = -1

    assert datasets.load("airquality").loc[0, "Wind"] == 7.4


@pytest.mark.parametrize("call", [datasets.load, datasets.describe])
def test_an_unknown_name_lists_the_choices(call):
    with pytest.raises(MissfitError, match=r"'air'.*airquality, arctic_lake"):
        call("air")
