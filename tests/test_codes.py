import json

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from missfit import datasets
from missfit.cli import main
from missfit.data.codes import decode
from missfit.data.readers import read
from missfit.data.reasons import HIDDEN_MARK, NOT_APPLICABLE, looks_inapplicable
from missfit.data.sentinels import suspected_codes
from missfit.data.table import Column, Table
from missfit.errors import DataError

AGE = {"age": {-99: "refused"}}


def cells(column):
    return [None if pd.isna(value) else value for value in column]


@pytest.fixture
def write(tmp_path):
    def write_text(text):
        path = tmp_path / "survey.csv"
        path.write_text(text, encoding="utf-8")
        return path

    return write_text


def test_a_declared_code_becomes_a_gap_with_its_reason_in_that_column_only():
    data = pd.DataFrame(
        {"age": [34, 41, -99, 45], "change": [-99, 0, 1, 2]}, index=[7, 3, 3, 10]
    )
    data.attrs["notes"] = ["Earlier."]
    before = data.copy()

    result = decode(data, AGE)

    assert result["age"].mean() == 40
    assert list(result) == ["age", "age__reason", "change"]
    assert cells(result["age__reason"]) == [None, None, "refused", None]
    pd.testing.assert_series_equal(result["change"], data["change"])
    assert "'refused' (1 cell)" in result.attrs["notes"][1]
    pd.testing.assert_frame_equal(data, before)
    assert data.attrs["notes"] == ["Earlier."]


@pytest.mark.parametrize("code", [-9, -9.0, "-9", "-9.0", np.int8(-9)])
@pytest.mark.parametrize(
    ("values", "dtype", "becomes"),
    [
        ([1, -9], "int16", "Int16"),
        ([1, -9], "Int64", "Int64"),
        ([1, -9], "int64[pyarrow]", "int64[pyarrow]"),
        ([1, -9], "float32", "float32"),
        (["1", " -9.0"], "string", "Int64"),
        ([1.0, "-9"], "object", "float64"),
        ([1, -9], "category", "category"),
    ],
)
def test_codes_match_whatever_the_storage(code, values, dtype, becomes):
    result = decode(pd.DataFrame({0: pd.Series(values, dtype=dtype)}), {0: [code]})

    assert cells(result[0]) == [1, None]
    assert result[0].dtype == becomes
    assert cells(result["0__reason"]) == [None, "-9"]


@pytest.mark.parametrize("dtype", ["float32", "Float32", "float32[pyarrow]"])
def test_a_decimal_code_matches_in_single_precision(dtype):
    data = pd.DataFrame({"x": pd.Series([1, 99.9], dtype=dtype)})
    assert cells(decode(data, {"x": [99.9]})["x"]) == [1, None]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["1.5", "REF", None, " "], [1.5, None, None, None]),
        (["yes", "REF", "3"], ["yes", None, "3"]),
        (["007", "REF", "12"], ["007", None, "12"]),
        (["REF", "REF"], [None, None]),
    ],
)
def test_text_becomes_numeric_if_only_quantities_remain(values, expected):
    assert cells(decode({"x": values}, {"x": ["REF"]})["x"]) == expected


@pytest.mark.parametrize("ordered", [True, False])
def test_a_categorical_loses_the_code_and_keeps_its_order(ordered):
    dose = pd.Categorical(["high", "REF"], ["low", "REF", "high", "DK"], ordered)
    result = decode(pd.DataFrame({"dose": dose}), {"dose": ["REF", "DK"]})["dose"]

    assert list(result.cat.categories) == ["low", "high"]
    assert result.cat.ordered == ordered
    assert cells(result) == ["high", None]


MIXED = {
    "n": [2**60 + 1, -9, None],
    "text": ["1.5", "REF", "2"],
    "word": ["a", "REF", None],
    "dose": ["high", "REF", "low"],
    "other": [1, None, 3],
}
MIXED_CODES = {"n": [-9], "text": ["REF"], "word": ["REF"], "dose": ["REF"]}


def test_polars_comes_back_as_polars():
    kinds = {"dose": pl.Enum(["low", "REF", "high"]), "word": pl.Categorical}
    data = pl.DataFrame(MIXED, schema_overrides=kinds)

    result = decode(data, MIXED_CODES)

    assert result.columns[:3] == ["n", "n__reason", "text"]
    assert result.row(0)[::2] == (2**60 + 1, 1.5, "a", "high", 1)
    assert result.row(1) == (None, "-9", *(None, "REF") * 3, None)
    assert result.schema["dose"] == pl.Enum(["low", "high"])
    for name in ("n", "word", "other"):
        assert result.schema[name] == data.schema[name]


def test_arrow_comes_back_as_arrow():
    frame = pd.DataFrame(MIXED | {"n": pd.array(MIXED["n"])})
    frame["dose"] = pd.Categorical(frame["dose"], ["low", "REF", "high"], ordered=True)
    data = pa.Table.from_pandas(frame)

    result = decode(data, MIXED_CODES)

    assert result["n"].to_pylist() == [2**60 + 1, None, None]
    assert result["n__reason"].to_pylist() == [None, "-9", None]
    assert result["other"].equals(data["other"])
    assert cells(result.to_pandas()["text"]) == [1.5, None, 2]
    assert result.to_pandas()["dose"].dtype == pd.CategoricalDtype(
        ["low", "high"], True
    )


def test_blanks_among_reasons_in_an_arrow_dictionary_stay_blank():
    reasons = pa.array([None, "NAP"]).dictionary_encode()
    data = pa.table({"y": [1, None], "y__reason": reasons})

    result = decode(data, not_applicable={"y": ["NAP"]})

    assert result["y__reason"].to_pylist() == [None, NOT_APPLICABLE]


def test_reasons_merge_with_those_already_recorded():
    data = {"y": [None, -9, 3, None], "x": range(4), "y__reason": [1, None, None, 2]}
    result = decode(data, {"y": {-9: "refused", -8: "unused"}}, not_applicable=[2])

    assert list(result) == list(data)
    assert cells(result["y__reason"]) == ["1", "refused", None, NOT_APPLICABLE]


@pytest.mark.parametrize(
    ("codes", "not_applicable"),
    [
        ({"cigs": {-1: "Non-smoker"}}, ["non-smoker"]),
        ({"cigs": {-1: "non-smoker"}}, "non-smoker"),
        ({"cigs": {-1: "non-smoker"}}, ["-1"]),
        ({"cigs": {-1: "non-smoker"}}, {"cigs": ["non-smoker"]}),
        (None, {"cigs": [-1, -2]}),
    ],
)
def test_not_applicable_is_named_by_label_or_code(codes, not_applicable):
    data = pd.DataFrame({"cigs": [10, -1, None], "change": [-1, 0, 1]})
    result = decode(data, codes, not_applicable=not_applicable)

    assert cells(result["cigs"]) == [10, None, None]
    assert cells(result["cigs__reason"]) == [None, NOT_APPLICABLE, None]
    assert cells(result["change"]) == [-1, 0, 1]


def test_a_numbered_reason_is_not_taken_for_a_code():
    data = {"cigs": [3, None], "cigs__reason": [None, 3]}
    result = decode(data, not_applicable={"cigs": [3]})

    assert cells(result["cigs"]) == [3, None]
    assert cells(result["cigs__reason"]) == [None, NOT_APPLICABLE]


def test_look_alikes_change_only_when_declared():
    data = {"y": [None] * 3, "y__reason": ["NAP", "valid skip", "valid skip|moved"]}
    reasons = cells(decode(data, applicable=["Valid Skip"])["y__reason"])

    assert reasons == [
        "NAP",
        "valid skip" + HIDDEN_MARK,
        f"valid skip{HIDDEN_MARK}|moved",
    ]
    assert not looks_inapplicable(reasons[1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"codes": {"agee": [-99]}}, "'agee'.*did you mean 'age'"),
        ({"codes": [-99]}, "per column"),
        ({"codes": {-99: "refused"}}, "give each column a list"),
        ({"codes": {"age": {-99: None}}}, "'age' holds None"),
        ({"codes": {"age": [np.nan]}}, "'age' holds nan"),
        ({"codes": {"age": {-99: "a", "-99": "b"}}}, "'age' gives -99 two labels"),
        ({"codes": AGE, "not_applicable": ["refusd"]}, "'refusd'.*one of 'refused'"),
        ({"not_applicable": [-99]}, "any column; declare it"),
        ({"not_applicable": {"age": ["skip"]}}, "'skip'.*of 'age'"),
        ({"not_applicable": {"age": {-99: "skip"}}}, "give a list"),
        ({"not_applicable": {"x": [1]}}, "'x', which is not a column"),
        ({"applicable": ["NAP"]}, "applicable option lists 'NAP'"),
        ({"codes": AGE, "not_applicable": [-99], "applicable": ["refused"]}, "both"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(DataError, match=message):
        decode({"age": [34, -99]}, **options)


@pytest.mark.parametrize("repeats", [1, 5000])
def test_a_file_keeps_the_reason_of_every_kind_of_code(write, repeats):
    rows = ["1.5", "REF", "NA", " . ", "n/a", "-9.00", "NULL", ""]
    path = write("x,y\n" + "".join(f"0.25,{row}\n" for row in rows) * repeats)

    data = read(path, {"y": ["REF", "NA", ".", -9]}, {"y": ["n/a"]})

    assert cells(data["y"][-8:]) == [1.5, *[None] * 7]
    expected = [None, "REF", "NA", ".", NOT_APPLICABLE, "-9", None, None]
    assert cells(data["y__reason"][-8:]) == expected
    assert f"'REF' ({repeats} cell" in data.attrs["notes"][-1]


def test_codes_are_found_among_decimal_commas(write):
    path = write("id;y\n1;2,5\n2;REF\n3;-9,0\n4;99,9\n5;-9.000\n")
    data = read(path, {"y": ["REF", -9, 99.9]})

    assert cells(data["y"]) == [2.5, None, None, None, -9000]


@pytest.mark.parametrize("parquet", [False, True])
def test_codes_go_before_types_and_levels(write, tmp_path, parquet):
    path = write("n,stage,id\n4,2,1.50\n-9,9,REF\n5,1,2\n")
    if parquet:
        read(path).to_parquet(path := tmp_path / "survey.parquet")
    codes = {"n": [-9], "stage": [9], "id": ["REF"]}

    data = read(path, codes, levels={"stage": [1, 2]}, types={"id": "text"})

    assert data["n"].dtype == "Int64"
    assert cells(data["stage"].cat.codes) == [1, -1, 0]
    assert cells(data["id"]) == ["1.50", None, "2"]


@pytest.mark.parametrize("missing", [None, ["NA", "N/A"]])
def test_a_column_of_reasons_keeps_its_labels(write, missing):
    path = write("x,y,y__reason\n1,,N/A\n2,,NAP\n3,,n/a\n4,7,NA\n5,,\n")

    kept = read(path, missing=missing)["y__reason"]
    settled = read(path, None, ["N/A"], missing=missing)["y__reason"]

    assert cells(kept) == ["N/A", "NAP", "n/a", None, None]
    assert cells(settled) == [NOT_APPLICABLE, "NAP", NOT_APPLICABLE, None, None]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([34, 41, -99, 45, np.nan], [-99]),
        ([*range(18, 90), -999, 999], [-999, 999]),
        ([*range(18, 66), 99, 99, 99], [99]),
        ([1, 2, 3, 4, 5, 97, 98, 99], [97, 98, 99]),
        ([1, 2, 3, 4, 5, 9] * 3, [9]),
        ([0, 20_000, 54_000, -9, -8], [-9, -8]),
        ([*range(18, 90), -1, -1, -1], [-1]),
        ([-1.2, 0.3, 2.1, 888], [888]),
        (range(50, 121), []),
        ([*range(18, 96), 99], []),
        ([0, 1, 1, 2, 2, 3, 4, 5, 9], []),
        ([-1, 0, 1] * 9, []),
        ([-1, 1] * 9, []),
        ([*range(-3, 10)] * 4, []),
        ([0, 33, 66, 99] * 5, []),
        ([300, 450, 800, 1500, 3100, 6400, 9999], []),
        ([99], []),
        ([np.nan], []),
    ],
)
def test_undeclared_codes_are_suspected(values, expected):
    assert suspected_codes(Column("x", np.array(values, float))) == expected


@pytest.mark.parametrize("name", datasets.names())
def test_nothing_in_the_bundled_data_is_suspected(name):
    table = Table(datasets.load(name))
    assert not any(suspected_codes(table.column(column)) for column in table.names)


def test_the_command_line_takes_codes(write, capsys):
    path = write("age\n34\n41\n-99\n45\nDK\n-1\nS\n")
    codes = "age=-99:refused, DK:don't know,-1:NAP,S:NIU"
    options = ["--codes", codes, "--not-applicable", "-1", "--applicable", "NIU"]

    assert main(["fit", str(path), "age ~ 1", "--json", *options]) == 0

    result = json.loads(capsys.readouterr().out)
    assert result["params"]["Intercept"] == pytest.approx(40)
    for label in ("refused", "don't know", NOT_APPLICABLE, "NIU" + HIDDEN_MARK):
        assert f"{label!r} (1 cell)" in " ".join(result["notes"])


def test_the_command_line_decodes_a_bundled_data_set(capsys):
    arguments = ["example:airquality", "Ozone ~ Wind", "--codes", "Ozone=168", "--json"]

    assert main(["fit", *arguments]) == 0
    assert json.loads(capsys.readouterr().out)["nobs"] == 115


@pytest.mark.parametrize(
    "option",
    [
        "--codes=-9",
        "--codes=Ozone=",
        "--codes=Ozone=-9:no, thanks",
        "--codes=Ozone=-9:a,-9:b",
        "--codes=ozone=-9",
        "--not-applicable=NAP",
    ],
)
def test_the_command_line_refuses_bad_codes(capsys, option):
    assert main(["fit", "example:airquality", "Ozone ~ Wind", option]) == 2
    assert "codes" in capsys.readouterr().err
