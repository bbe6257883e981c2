"""`describe` on hard inputs, in the library and on the command line."""

import datetime
import json

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest

import missfit as mf

ROWS = 60
RNG = np.random.default_rng(0)
BASE = pd.DataFrame({"x": RNG.normal(size=ROWS), "y": RNG.normal(size=ROWS)})
BASE.loc[45:, "y"] = np.nan
DATES = pd.Series(pd.date_range("2024-01-05", periods=ROWS, tz="UTC"))
PROSE = [f"said this on day {k}" if k % 3 else None for k in range(ROWS)]

# The values, their kind, the count of gaps, and words of the note.
HARD = {
    "constant": ([3, 3, None, 3] * 15, "constant", 15, "one value only"),
    "wholly missing": ([None] * ROWS, "empty", ROWS, "no observed value"),
    "one value": ([2.5] + [None] * 59, "constant", 59, "one value only"),
    "text identifier": ([f"P{k:03}" for k in range(ROWS)], "id", 0, "identifiers"),
    "integer identifier": (range(1, ROWS + 1), "id", 0, "identifiers"),
    "free text": (PROSE, "text", 20, "as text"),
    "dates": (DATES.mask(DATES.index < 4), "date", 4, "Dates"),
    "infinite": (np.r_[0.5, -np.inf, BASE["x"][2:]], "numeric", 0, "infinite in row 2"),
    "mixed": (["12", "<5", "7", None] * 15, "mixed", 15, "holds '<5'"),
    "sentinel": ([34, 41, -99, 45] * 15, "numeric", 0, "holds '-99'"),
}


@pytest.fixture(params=["library", "command"])
def described(request, run, tmp_path):
    """Kinds and counts by column, the predictors called out, and the notes."""

    def describe(table):
        if request.param == "library":
            result = mf.describe(table)
            assert "Missing data" in repr(result)
            sure = result.predictors.query("p_adjusted < 0.05")
            return result.columns, set(sure["predictor"]), " ".join(result.notes)
        table.to_csv(tmp_path / "data.csv", index=False)
        assert "Missing data" in run("describe", tmp_path / "data.csv").out
        found = json.loads(run("describe", tmp_path / "data.csv", "--json").out)
        sure = {row["predictor"] for row in found["predictors"]}
        columns = pd.DataFrame.from_dict(found["columns"], orient="index")
        return columns, sure, " ".join(found["notes"])

    return describe


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


@pytest.mark.parametrize("case", HARD)
def test_a_hard_column_is_described_and_noted(case, described):
    values, kind, gaps, words = HARD[case]
    columns, predictors, notes = described(BASE.assign(v=values))

    assert columns.loc["v", ["kind", "n_missing"]].tolist() == [kind, gaps]
    assert words in notes
    assert "'v'" in notes
    assert "v" not in predictors


@pytest.mark.parametrize("kind", ["matrix", "patterns", "distributions"])
def test_a_table_of_hard_columns_can_be_drawn(kind):
    table = BASE.assign(**{name: own[0] for name, own in HARD.items()})
    figure = mf.describe(table).plot(kind, "y" if kind == "distributions" else None)
    figure.canvas.draw()
    assert figure.axes[0].has_data()


def test_a_repeated_identifier_suggests_long_data(described):
    assert "long or clustered" in described(BASE.assign(id=np.arange(ROWS) // 3))[2]


def test_odd_names_come_back_unchanged(described):
    names = ["blood pressure", "age (y)", "a:b", "class", "größe", "count", "count_"]
    table = pd.DataFrame(dict.fromkeys(names, BASE["y"])).assign(x=BASE["x"])
    columns, _, notes = described(table)

    assert list(columns.index) == list(table)
    assert "'count__'" in notes
    assert mf.describe(table).patterns["count__"].tolist() == [45, 15]


@pytest.mark.parametrize("names", [[0, 1], [0, "y"], [1, 2.5], [("a", 1), ("a", 2)]])
def test_names_that_are_not_text_keep_their_type(names):
    labels = pd.Index(names, dtype=object if 2.5 in names else None)
    result = mf.describe(BASE.set_axis(labels, axis=1))

    assert list(result.columns.index) == result.monotone_order == names
    assert list(result.patterns) == [*names, "count"]
    assert result.pairs.index[1] == tuple(names)
    assert result.mcar_test(names).columns == names
    assert result.plot("distributions").axes[0].get_title() == str(names[0])
    assert str(names[1]) in repr(result)


def test_values_that_are_neither_numbers_nor_labels():
    table = pl.DataFrame(
        {
            "list": [[1], None, []],
            "record": [{"a": 1}, None, {"a": 2}],
            "bytes": [b"a", None, b"c"],
            "time": [datetime.time(1), None, datetime.time(2)],
        }
    )
    odd = {"complex": [1j, None, 2j], "huge": pd.Series([10**400, None, 1], dtype="O")}
    for data in (table, table.to_arrow(), table.to_pandas().assign(**odd)):
        result = mf.describe(data)
        assert set(result.columns["n_missing"]) == {1}
        assert set(result.columns["kind"]) == {"other", "date"}
        assert any("'list' holds lists" in note for note in result.notes)


def test_every_spelling_of_a_gap_is_one():
    table = pd.DataFrame({"v": ["a", "b", None, np.nan, pd.NA, pd.NaT, " ", "N/A"]})
    result = mf.describe(table)
    assert result.columns.loc["v", "n_missing"] == 5
    assert result.suspected_codes == {"v": ["N/A"]}


def test_a_sentinel_is_a_reason_once_declared(run, tmp_path):
    table = pd.DataFrame({"age": [34, 41, -99, 45], "weight": [70, 99, 85, 92]})
    assert mf.describe(table).suspected_codes == {"age": [-99]}

    table.to_csv(tmp_path / "data.csv", index=False)
    out = run("describe", tmp_path / "data.csv", "--codes", "age=-99:refused", "--json")
    found = json.loads(out.out)
    assert found["reasons"] == [{"column": "age", "reason": "refused", "count": 1}]
    assert found["suspected_codes"] == {}


@pytest.mark.parametrize(
    ("values", "codes"),
    [
        (pd.Categorical([1, 2, 3, -99] * 15), [-99]),
        (["1", "2", "3", "-99"] * 15, ["-99"]),
        (["34", "41", "999", "?", "45"] * 12, ["?", "999"]),
        (pd.Categorical([1, 2, 3] * 20, [1, 2, 3, -99, "N/A"]), None),
        (["+", "-", "++"] * 20, None),
    ],
)
def test_sentinels_are_found_among_categories_and_text(values, codes):
    assert mf.describe(BASE.assign(v=values)).suspected_codes.get("v") == codes


def test_decimals_stored_as_text_are_not_an_identifier():
    result = mf.describe(BASE.assign(v=BASE["x"].round(2).astype(str)))
    assert result.columns.loc["v", "kind"] == "text"
    assert "'v' holds numbers stored as text" in result.notes[-1]


def test_not_applicable_is_counted_apart_and_a_look_alike_is_queried(described):
    why = [None] * 45 + ["Not applicable"] * 10 + ["NAP"] * 3 + [None] * 2
    columns, _, notes = described(BASE.assign(y__reason=why))

    assert list(columns.index) == ["x", "y"]
    assert columns.loc["y", ["n_missing", "n_not_applicable"]].tolist() == [5, 10]
    assert columns.loc["y", "share_missing"] == 0.1
    assert "'NAP', which may or may not" in notes


def test_gaps_with_no_donors_nearby_name_the_column_that_shows_it(described):
    assert described(BASE.assign(y=BASE["y"].where(BASE["x"] > 0)))[1] == {"x"}


def test_unused_rare_and_many_levels():
    levels = pd.Categorical(["a"] * 30 + ["b"] * 29 + ["c"], list("abcd"))
    many = pd.Categorical(np.arange(ROWS) % 25)
    result = mf.describe(BASE.assign(g=levels, many=many))
    found = result.predictors.set_index("predictor")

    assert found.loc["g", "missing_when"] in ("b", "not a")
    assert found.loc["many", "p_adjusted"] == 1
    assert len(result.plot("distributions", against="many").axes[0].patches) == 24


def test_empty_rows_are_counted(described):
    table = BASE.reindex(range(ROWS + 5))
    result = mf.describe(table)
    assert (result.nobs, result.n_complete, result.n_empty) == (65, 45, 5)
    assert "nothing but an identifier: 5" in described(table.assign(id=range(65)))[2]


def test_nothing_missing(described):
    result = mf.describe(BASE.dropna())
    assert result.monotone is True
    assert result.patterns.to_numpy().tolist() == [[1, 1, 45]]
    assert result.predictors.empty
    assert not described(BASE.dropna())[0].isna().any(axis=None)


def test_no_complete_row_and_pairs_never_seen_together(described):
    table = BASE.assign(w=BASE["x"].where(BASE["y"].isna()), none=np.nan)
    result = mf.describe(table)
    assert (result.n_complete, result.never_together) == (0, [("y", "w")])
    assert "'y' and 'w'" in described(table)[2]


def test_more_columns_than_rows(described):
    rng = np.random.default_rng(1)
    table = pd.DataFrame(rng.normal(size=(15, 50))).mask(rng.random((15, 50)) < 0.2)
    columns, predictors, _ = described(table.add_prefix("v"))
    assert columns["n_missing"].tolist() == table.isna().sum().tolist()
    assert not predictors


def test_the_data_are_neither_changed_nor_read_again():
    values = BASE.to_numpy(copy=True)
    table = pd.DataFrame(values, np.arange(ROWS) % 7, ["x", "y"], copy=False)
    result = mf.describe(table)
    np.testing.assert_array_equal(values, BASE)

    values[:] = 0
    pd.testing.assert_frame_equal(result.predictors, mf.describe(BASE).predictors)


def test_columns_and_kinds_can_be_chosen():
    table = BASE.assign(id=range(ROWS), grade=["low", "high", "mid"] * 20)
    types = {"id": "numeric", "grade": ["low", "mid", "high"]}
    result = mf.describe(table, ["y", "grade", "id"], types=types)

    assert result.columns["kind"].tolist() == ["numeric", "ordinal", "numeric"]
    assert result.predictors.loc[0, "predictor"] == "id"


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (BASE[:0], {}, "no rows"),
        (BASE[[]], {}, "no column to describe"),
        (BASE[["x", "x"]], {}, "2 columns are named 'x'"),
        (BASE.to_numpy(), {}, "must be a pandas, Polars or Arrow table"),
        (BASE, {"columns": ["X"]}, "Did you mean 'x'"),
        (BASE, {"reasons": {"y": "why"}}, "no column 'why'"),
        (BASE, {"weights": "x"}, "no sampling weights"),
        (BASE, {"weights": mf.frequencies("y")}, "'y' is missing in row 46"),
        (BASE.assign(n=-1), {"weights": mf.frequencies("n")}, "negative"),
        (BASE.assign(n=0), {"weights": mf.frequencies("n")}, "no cases"),
    ],
)
def test_what_cannot_be_described(table, options, message):
    with pytest.raises(mf.MissfitError, match=message):
        mf.describe(table, **options)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["pie"], "kind must be one of"),
        (["matrix", "y"], "shows every column"),
        (["distributions", "x"], "'x' does not have both"),
        (["distributions", ["x", "y"]], "one column"),
        (["distributions", "y", "day"], "'day' is of the kind 'date'"),
    ],
)
def test_what_cannot_be_drawn(arguments, message):
    with pytest.raises(mf.MissfitError, match=message):
        mf.describe(BASE.assign(day=DATES)).plot(*arguments)


def test_the_command_prints_what_the_library_gives(run):
    result = mf.describe(mf.datasets.load("airquality"))
    out = run("describe", "example:airquality", "--mcar-test")
    assert (out.status, out.err) == (0, "")
    assert out.out == f"{result!r}\n\n{result.mcar_test()!r}\n"

    chosen = "--columns", "Ozone,Solar_R", "--columns", "Wind,Temp"
    out = run("describe", "example:airquality", *chosen, "--mcar-test", "--json")
    found = json.loads(out.out)
    assert round(found["mcar_test"]["statistic"], 3) == 14.940
    assert [row["count"] for row in found["patterns"]] == [111, 35, 5, 2]
    assert list(found["pairs"][0].values()) == ["Ozone", "Solar_R", 111, 5, 35, 2]
    assert found["monotone"] is False


def test_the_command_takes_counts_reasons_and_kinds(run, tmp_path):
    path = tmp_path / "data.csv"
    path.write_text("g,y,why,n\n1,1,,10\n2,0,,5\n3,,moved,2\n3,,not applicable,4\n")
    options = "--frequencies", "n", "--reasons", "y=why", "--types", "g=nominal"
    found = json.loads(run("describe", path, *options, "--json").out)

    assert (found["nobs"], found["columns"]["g"]["kind"]) == (21, "nominal")
    assert [list(row.values()) for row in found["patterns"]] == [
        [1, 1, 15],
        [1, None, 4],
        [1, 0, 2],
    ]


@pytest.mark.parametrize(
    "options",
    [
        ["--sort"],
        ["--kind", "patterns"],
        ["--kind", "distributions", "--gaps-of", "tv"],
    ],
)
def test_the_command_saves_a_plot(run, tmp_path, options):
    path = tmp_path / "gaps.png"
    assert run("describe", "example:boys", "--plot", path, *options).status == 0
    assert path.read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("x,y\n", [], "no rows"),
        ("x,x\n1,2\n", [], "'x'"),
        ("x,y\n1,2\n", ["--columns", "z"], "no column 'z'"),
        ("x,y\n1,2\n2,1\n", ["--mcar-test"], "no missing value"),
        ("x,y\n1,2\n", ["--kind", "patterns"], "--plot"),
        ("x,y\n1,2\n", ["--plot", "gaps.txt"], ".png"),
    ],
)
def test_the_command_refuses_in_one_sentence(run, tmp_path, text, options, message):
    (tmp_path / "data.csv").write_text(text)
    out = run("describe", tmp_path / "data.csv", *options)
    assert (out.status, out.out, out.err.count("\n")) == (2, "", 1)
    assert message in out.err
