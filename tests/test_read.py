import gzip
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from missfit.data.readers import read
from missfit.errors import DataError

CLEAN = """\
city,smoker,income,bmi
Zürich,Yes,52000,22.5
New York,No,,31.25
Oslo,,1250.5,
Zürich,Yes,1234567,-27
"""
EXPECTED = pd.DataFrame(
    {
        "city": ["Zürich", "New York", "Oslo", "Zürich"],
        "smoker": ["Yes", "No", None, "Yes"],
        "income": [52000, np.nan, 1250.5, 1234567],
        "bmi": [22.5, 31.25, np.nan, -27],
    }
)
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def read_text(tmp_path):
    def write_and_read(text, name="data.csv", **options):
        path = tmp_path / name
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return read(path, **options)

    return write_and_read


def notes(frame):
    return " ".join(frame.attrs["notes"])


def values(column):
    return [None if pd.isna(value) else value for value in column]


SAME_AS_CLEAN = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": EUROPEAN,
    "thousands dots": EUROPEAN.replace("52000", "52.000").replace("1250", "1.250"),
    "thousands spaces": EUROPEAN.replace("1234567", "1\u00a0234\u00a0567"),
    "thousands commas": CLEAN.replace("52000", '"52,000"'),
    "byte-order mark": "\ufeff" + CLEAN,
    "Windows line ends": CLEAN.replace("\n", "\r\n"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "Excel's hint": "sep=;\n" + EUROPEAN,
    "title": "Health survey, 2024\n\n" + CLEAN,
    "padded title": "Health survey,,,\n,,,\n" + CLEAN,
    "comments": "# exported\n" + CLEAN.replace("Oslo", "# checked\nOslo"),
    "footnote": CLEAN + "\nSource: a survey\n",
    "padded footnote": CLEAN + ",,,\nConfidential,,,\n",
    "total": CLEAN + "Total,,1287817.5,\n",
    "units": CLEAN.replace("bmi\n", "bmi\n,,(EUR),(kg/m2)\n"),
    "repeated header": CLEAN.replace("Oslo", "city,smoker,income,bmi\nOslo"),
    "blank lines": CLEAN.replace("\n", "\n\n"),
    "lines of spaces": CLEAN.replace("\n", "\n  \n"),
    "empty rows at the end": CLEAN + ",,,\n,,,\n",
    "separator at line ends": CLEAN.replace("\n", ",\n"),
    "empty first column": "".join(f",{line}\n" for line in CLEAN.splitlines()),
    "stray spaces": CLEAN.replace(",", " , "),
    "space before a quote": CLEAN.replace(",Yes", ', "Yes"'),
    "R's gaps": CLEAN.replace(",,", ",NA,").replace(",\n", ",NA\n"),
    "typed gaps": CLEAN.replace(",,", ",-,").replace(",\n", ",n/a\n"),
    "Stata's gaps": CLEAN.replace("No,,", "No,.,"),
    "letter case": CLEAN.replace("Yes,1234567", "YES,1234567"),
    "typeset minus": CLEAN.replace("-27", "\u221227"),
}


@pytest.mark.parametrize("form", SAME_AS_CLEAN)
def test_a_file_as_people_save_it_gives_the_clean_table(read_text, form):
    pd.testing.assert_frame_equal(read_text(SAME_AS_CLEAN[form]), EXPECTED)


@pytest.mark.parametrize(
    ("form", "note"),
    [
        ("title", "Skipped 1 line above the header on line 3"),
        ("footnote", "Skipped 1 line below the table"),
        ("total", "Skipped the last row, 'Total'"),
        ("empty rows at the end", "Skipped 2 empty rows"),
        ("R's gaps", "In 'smoker', took 'NA' (1 cell) as missing."),
        ("letter case", "In 'smoker', read 'YES' as 'Yes'."),
        ("thousands dots", "In 'income', read '52.000' as 52000."),
    ],
)
def test_each_decision_is_noted(read_text, form, note):
    assert note in notes(read_text(SAME_AS_CLEAN[form]))


def test_a_clean_file_has_no_notes(read_text):
    assert read_text(CLEAN).attrs["notes"] == []


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header"),
        ("a,b\n", "no rows"),
        ("a,b,a\n1,2,3\n", "2 columns are named 'a'"),
        ("1.5,2.5\n3.5,4.5\n", "Line 1 .* holds values"),
        ("a,b,c\n1,2,3\n4,5\n6,7,8\n", "Line 3 has 2 cells"),
        ("a,b,c\n1,2,3\n4,5,5,6\n6,7,8\n", "Line 3 has 4 cells"),
        ('a,b\n1,x\n2,"y\n3,z\n4,w\n', "quote opened on line 3"),
        ('a,b\n1,"1,250"\n2,"3,500"\n', "'b', '1,250' could have a decimal mark"),
        ("a;b\n1;1.250\n2;3.500\n", "'b', '1.250' could have a decimal mark"),
        (CLEAN.encode("cp1252"), "Line 2 .* is not utf-8 text.*encoding"),
        ("a,b\n1,2\n".encode("utf-16-le"), "encoding option"),
    ],
)
def test_an_unclear_file_is_refused_with_the_cause(read_text, text, message):
    with pytest.raises(DataError, match=message):
        read_text(text)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"types": {"incom": "text"}}, "did you mean 'income'"),
        ({"types": {"bmi": "real"}}, "'bmi' is declared 'real'"),
        ({"types": {"city": "numeric"}}, "'city', 'Zürich' in row 1 is not a number"),
        ({"types": {"city": "ordered"}}, "order cannot be guessed"),
        ({"levels": {"smoker": ["Yes"]}}, "'smoker', 'No' in row 2 is not among"),
        ({"levels": {"smoker": ["No", "No"]}}, "each level once"),
        ({"decimal": ","}, "'income', '1250.5' is not a number"),
        ({"decimal": ";"}, "decimal is ';'"),
        ({"sep": "::"}, "one character"),
        ({"encoding": "runes"}, "not an encoding"),
        ({"name": "data.xlsx"}, r"\.xlsx files are not supported"),
        ({"name": "data.parquet"}, "not a whole Parquet file"),
        ({"name": "data.csv.gz"}, "Not a gzipped file"),
    ],
)
def test_a_bad_option_is_refused_with_the_cause(read_text, options, message):
    with pytest.raises(DataError, match=message):
        read_text(CLEAN, **options)


def test_an_absent_file_is_a_data_error(tmp_path):
    with pytest.raises(DataError, match=r"absent\.csv"):
        read(tmp_path / "absent.csv")


@pytest.mark.parametrize(("decimal", "expected"), [(".", 1.25), (",", 1250)])
def test_the_decimal_option_settles_an_ambiguous_column(read_text, decimal, expected):
    assert read_text("a;b\n1;1.250\n", decimal=decimal).b[0] == expected


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_a_declared_encoding_is_used(read_text, encoding):
    frame = read_text(CLEAN.encode(encoding), encoding=encoding)

    pd.testing.assert_frame_equal(frame, EXPECTED)


def test_gzip_and_parquet_give_the_same_table(read_text):
    zipped = read_text(gzip.compress(CLEAN.encode()), "data.csv.gz")
    parquet = read_text(EXPECTED.to_parquet(), "data.parquet")

    pd.testing.assert_frame_equal(zipped, EXPECTED)
    pd.testing.assert_frame_equal(parquet, EXPECTED)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["007", "012", "100"], ["007", "012", "100"]),
        (["9007199254740993", "", "1"], ["9007199254740993", None, "1"]),
        (["12", "<5", "7"], ["12", "<5", "7"]),
        (["None", "Mild", "NA"], ["None", "Mild", None]),
        (["None", "10", "20"], ["None", "10", "20"]),
        (["ZA", "NA", "BW"], ["ZA", "NA", "BW"]),
        (["AA", "Aa", "aa"], ["AA", "Aa", "aa"]),
        (["+", "-", "+"], ["+", "-", "+"]),
        (["12%", "7.5 %", ""], [12, 7.5, None]),
        (["12%", "0.5", ""], ["12%", "0.5", None]),
        (["1", "inf", "NaN"], [1, np.inf, None]),
        (["TRUE", "false", "NA"], [True, False, None]),
        (["2024-01-05", "."], [pd.Timestamp("2024-01-05"), None]),
        (["01/02/2024", ""], ["01/02/2024", None]),
        (["", "NA"], [None, None]),
    ],
)
def test_cells_keep_their_meaning(read_text, cells, expected):
    text = "row,x\n" + "".join(f"{i},{cell}\n" for i, cell in enumerate(cells))

    assert values(read_text(text).x) == expected


def test_a_mixed_column_is_noted_with_its_first_odd_cell(read_text):
    assert "'<5' in row 2 is not a number" in notes(read_text("x\n12\n<5\n7\n"))


def test_a_cell_far_down_a_column_still_decides_its_type(read_text):
    frame = read_text("a,b,c\n" + "1,1,1\n" * 300_000 + "1.5,NA,007\n")

    assert values(frame.iloc[-1]) == [1.5, None, "007"]


@pytest.mark.parametrize("gap", ["", "NA"])
@pytest.mark.parametrize(
    "last",
    [
        "ZA,1,2.5,Yes",
        "NA,007,2.5,YES",
        "ZA,1,n/a, No",
        "ZA,1,NaN,NA",
        "ZA,1,<5,",
        'ZA,1,"2,500",No',
        "country,k,x,smoker",
        "Total,40000,30000,",
    ],
)
def test_the_route_for_large_files_gives_the_same_table(
    read_text, monkeypatch, gap, last
):
    text = "country,k,x,smoker\n" + f"ZA,1,1.5,Yes\nBW,1,{gap},{gap}\n" * 20_000 + last
    quick = read_text(text)
    monkeypatch.setattr("missfit.data.delimited.SAMPLE_BYTES", len(text))
    monkeypatch.setattr("missfit.data.cells.SAMPLE_ROWS", len(text))

    pd.testing.assert_frame_equal(quick, read_text(text))


@pytest.mark.parametrize("rows", [3, 400_000])
def test_the_table_can_be_edited(read_text, rows):
    frame = read_text("x,k\n" + "1.5,1\n" * rows)
    frame.loc[0, ["x", "k"]] = 2

    assert values(frame.iloc[0]) == [2, 2]


def test_na_among_codes_is_a_gap_where_the_numbers_use_it_too(read_text):
    assert values(read_text("state,x\nNY,1\nNA,NA\nTX,2\n").state) == ["NY", None, "TX"]


def test_the_missing_option_replaces_the_usual_gaps(read_text):
    frame = read_text(
        "g,x,y\nNA,-99,-99\nother,5,NA\n", missing={"g": [], "x": ["-99"]}
    )

    assert [values(frame[name]) for name in frame] == [
        ["NA", "other"],
        [None, 5],
        [-99, None],
    ]


def test_a_case_with_nothing_observed_is_kept(read_text):
    frame = read_text("id,x,y\nP1,1,2\n,,\nP3,3,4\nP4,,\n")

    assert values(frame.id) == ["P1", None, "P3", "P4"]
    assert "Kept 1 row in which every value is missing" in notes(frame)


def test_one_column_keeps_its_gaps_and_decimal_commas(read_text):
    assert values(read_text("x\n1,5\n\n2,25\n").x) == [1.5, None, 2.25]


def test_columns_aligned_with_spaces(read_text):
    frame = read_text("  x    y\n1.5   NA\n 10    2\n", "data.txt")

    assert [values(frame[name]) for name in "xy"] == [[1.5, 10], [None, 2]]


def test_commas_in_names_and_numbers_do_not_hide_the_semicolons(read_text):
    frame = read_text("mass, kg;height, m\n70,5;1,8\n61,2;1,65\n")

    assert frame.to_dict("list") == {"mass, kg": [70.5, 61.2], "height, m": [1.8, 1.65]}


def test_quoted_text_may_span_lines(read_text):
    frame = read_text('x,remark\n1,"two\nlines"\n2,"said ""no"""\n')

    assert values(frame.remark) == ["two\nlines", 'said "no"']


def test_row_labels_and_numbered_columns_are_a_header(read_text):
    frame = read_text(pd.DataFrame([[1.5, 2.5], [3.5, 4.5]]).to_csv())

    assert list(frame.columns) == ["column_1", "0", "1"]


def test_header_line_overrides_the_guess(read_text):
    frame = read_text("dose,dose\n0.1,0.5\n3,4\n", header_line=2)

    assert frame.to_dict("list") == {"0.1": [3], "0.5": [4]}


def test_declared_types_and_levels(read_text):
    frame = read_text(
        "month,code,stage,visit,arm\n01,1.50,2,week12,b\n02,NA,,week4,a\n03,2,1,,b\n",
        types={
            "month": "numeric",
            "code": "text",
            "stage": "ordered",
            "arm": "categorical",
        },
        levels={"visit": ["week4", "week8", "week12"], "arm": ["b", "a"]},
    )

    assert values(frame.month) == [1, 2, 3]
    assert values(frame.code) == ["1.50", "NA", "2"]
    assert list(map(str, frame.stage.cat.categories)) == ["1", "2"]
    assert frame.visit.cat.codes.tolist() == [2, 0, -1]
    assert frame.arm.cat.codes.tolist() == [0, 1, 0]
    assert [frame[name].cat.ordered for name in ("visit", "arm")] == [True, False]


def test_levels_given_as_text_match_numbers(read_text):
    frame = read_text("x,y\n1,0\n,0\n2,0\n", levels={"x": ["2", "1"]})

    assert frame.x.cat.codes.tolist() == [1, -1, 0]


@settings(max_examples=40, deadline=None)
@given(
    numbers=st.lists(st.none() | st.floats(allow_nan=False), min_size=1, max_size=8),
    sep=st.sampled_from(",;\t"),
    decimal=st.sampled_from(".,"),
)
def test_numbers_survive_a_round_trip(tmp_path_factory, numbers, sep, decimal):
    path = tmp_path_factory.getbasetemp() / "round_trip.csv"
    written = pd.DataFrame({"row": range(len(numbers)), "x": np.array(numbers, float)})
    written.to_csv(path, sep=sep, decimal=decimal, index=False)

    assert values(read(path, decimal=decimal).x) == numbers


def test_reader_libraries_load_only_on_use():
    script = (
        "import sys, missfit.data.readers;"
        "print({'clevercsv', 'pyarrow.csv', 'pyarrow.parquet'} & set(sys.modules))"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True)

    assert result.stdout.strip() == b"set()"
