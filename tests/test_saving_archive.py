"""The saved file: tables come back exactly, and a bad file is named as such."""

import datetime as dt
import json
import pickle
import uuid
import zipfile
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import polars.testing
import pyarrow as pa
import pytest

import missfit as mf
from missfit.data.archive import atomic, read_archive, write_archive

WHEN = pd.to_datetime(["2024-01-05 10:00", None, "2024-07-01 00:30"])
LEVELS = pa.DictionaryArray.from_arrays(
    pa.array([2, None, 0], pa.int8()), pa.array([30, 20, 10]), ordered=True
)
COLUMNS = {
    "float": [1.5, np.nan, -np.inf],
    0: np.array([1, 2, 2**63], "uint64"),
    "0": np.array([1, 2, np.nan], "float32"),
    "half": np.array([1, 2, np.nan], "float16"),
    "größe (m)": [True, False, True],
    "Int8": pd.array([1, None, 3], "Int8"),
    "Int64": pd.array([2**62 + 1, None, 3], "Int64"),
    "Float32": pd.array([1.5, None, 3], "Float32"),
    "boolean": pd.array([True, None, False], "boolean"),
    "text": ["a", None, ""],
    "string": pd.array(["a", None, "c"], "string[python]"),
    "arrow string": pd.array(["a", None, "c"], "string[pyarrow]"),
    "arrow int": pd.array([1, None, 3], "int16[pyarrow]"),
    "arrow seconds": pd.array(WHEN, "timestamp[s][pyarrow]"),
    "arrow levels": pd.arrays.ArrowExtensionArray(LEVELS),
    "ordered": pd.Categorical(["b", None, "a"], ["c", "b", "a"], ordered=True),
    "numbered": pd.Categorical([3, 1, None], [3, 2, 1]),
    "mixed levels": pd.Categorical([1, "a", None], ["a", 1, 2.5]),
    "cut": pd.cut([1, 5, np.nan], [0, 2, 4, 6]),
    "seconds": WHEN.as_unit("s"),
    "paris": WHEN.as_unit("ns").tz_localize("Europe/Paris"),
    "offset": WHEN.tz_localize(dt.timezone(dt.timedelta(hours=-3.5))),
    "utc": WHEN.tz_localize("UTC"),
    "span": WHEN - WHEN[0],
    "month": WHEN.to_period("M"),
    "sparse": pd.arrays.SparseArray([0, 0, 2]),
}
CELLS = [
    *("a", 1, 1.0, True, None, np.nan, pd.NA, pd.NaT, 10**30, b"\0", Decimal("1.10")),
    *(dt.date(2024, 1, 5), dt.time(1, 2), dt.datetime(2024, 1, 5, 1), WHEN[0]),
    *(COLUMNS["paris"][2], dt.timedelta(-1, 2), pd.Timedelta(5), uuid.UUID(int=5)),
    *(np.int8(3), np.float32(0.1), np.str_("b"), np.datetime64("2024-01-05")),
    *((1, "a"), [1, [2.5]], {1: "a"}),
]
INDEXES = [
    pd.RangeIndex(9, 0, -3, name="n"),
    pd.Index([7, 3, 3], name=0),
    pd.Index(["a", 1, (2, 3)]),
    pd.Index(["a", "b", "c"], dtype=object),
    pd.MultiIndex.from_arrays([["b", "a", "a"], [1, None, 1]], names=["id", None]),
    pd.CategoricalIndex(["b", "a", "a"], ["c", "b", "a"], ordered=True),
    pd.date_range("2024-01-01", periods=3, tz="Asia/Tokyo", name=("a", 1)),
]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "saved.missfit"


def again(table, path):
    write_archive(path, "test", {}, {"t": table})
    return read_archive(path).tables["t"]


def assert_same(found, table):
    pd.testing.assert_frame_equal(
        found, table, check_exact=True, check_index_type=True, check_column_type=True
    )


@pytest.mark.parametrize("rows", [3, 0])
def test_every_pandas_type_comes_back(path, rows):
    table = pd.DataFrame(COLUMNS).iloc[:rows]
    table.attrs = {"labels": {0: "zero"}}
    found = again(table, path)
    assert_same(found, table)
    assert found.attrs == table.attrs


@pytest.mark.parametrize("index", INDEXES)
def test_row_and_column_labels_come_back(path, index):
    table = pd.DataFrame(np.eye(3), index, index)
    assert_same(again(table, path), table)
    assert_same(again(table.iloc[:, :0], path), table.iloc[:, :0])


def test_objects_keep_their_types(path):
    table = pd.DataFrame({"mixed": CELLS, "text": "a", "when": WHEN[0]}, dtype=object)
    found = again(table, path)
    assert (found.dtypes == "object").all()
    assert [(type(x), str(x)) for x in found["mixed"]] == [
        (type(x), str(x)) for x in CELLS
    ]


def test_a_loaded_table_can_be_changed(path):
    found = again(pd.DataFrame(COLUMNS).drop(columns="sparse"), path)
    for k in range(found.shape[1]):
        found.iloc[2, k] = found.iloc[0, k]
    assert found["Int8"].tolist()[2] == 1


@pytest.mark.parametrize("rows", [3, 0])
def test_arrow_tables_come_back(path, rows):
    table = pa.table(
        {
            "x": [1.0, None, 2.0],
            "levels": LEVELS,
            "seconds": pa.array([1, None, 3], pa.timestamp("s", "Europe/Paris")),
            "day": pa.array([0, None, 86_400_000], pa.date64()),
            "lists": [[1], None, []],
            "nothing": pa.nulls(3),
        },
        metadata={"source": "survey"},
    )
    table = pa.concat_tables([table, table]).slice(0, 2 * rows)
    assert again(table, path).equals(table, check_metadata=False)
    assert again(table, path).schema.metadata == {b"source": b"survey"}


@pytest.mark.parametrize("rows", [3, 0])
def test_polars_tables_come_back(path, rows):
    table = pl.DataFrame(
        {
            "x": [1.0, None, np.nan],
            "n": pl.Series([1, None, 3], dtype=pl.UInt8),
            "text": ["a", None, ""],
            "enum": pl.Series(["b", None, "a"], dtype=pl.Enum(["c", "b", "a"])),
            "category": pl.Series(["b", None, "a"], dtype=pl.Categorical),
            "when": pl.Series(COLUMNS["paris"].to_series()),
            "day": [dt.date(2024, 1, 5), None, None],
            "money": [Decimal("1.10"), None, Decimal(2)],
            "lists": [[1], None, []],
            "nothing": [None] * 3,
        }
    )[:rows]
    polars.testing.assert_frame_equal(again(table, path), table, check_exact=True)


@pytest.mark.parametrize(
    "table",
    [
        pd.DataFrame({"odd": [1, object()]}),
        pd.DataFrame({"odd": [1j, 2j]}),
        pl.DataFrame({"odd": pl.Series([object()], dtype=pl.Object)}),
        pa.table({"odd": [{}, {}]}),
    ],
)
def test_a_column_that_cannot_come_back_is_refused_by_name(path, table):
    with pytest.raises(mf.DataError, match="'odd' cannot be saved"):
        again(table, path)
    assert not list(path.parent.iterdir())


def test_the_record_is_strict_json_and_keeps_every_digit(path):
    record = {"x": [0.1 + 0.2, np.inf, -np.inf], "größe": np.arange(2), "nan": np.nan}
    write_archive(path, "test", record, {})
    archive = read_archive(path)
    assert archive.kind == "test"
    np.testing.assert_equal(archive.record, record)
    json.loads(zipfile.ZipFile(path).read("missfit.json"), parse_constant=pytest.fail)


def test_a_failed_write_leaves_the_old_file_and_nothing_else(path):
    path.write_text("old")

    def write(error):
        with atomic(path) as temporary:
            temporary.write_text("half")
            raise error

    with pytest.raises(KeyboardInterrupt):
        write(KeyboardInterrupt())
    with pytest.raises(mf.DataError, match="no space left"):
        write(OSError(28, "No space left on device"))
    assert path.read_text() == "old"
    assert list(path.parent.iterdir()) == [path]


def test_a_path_that_cannot_be_used_is_named(tmp_path):
    for bad in (tmp_path, tmp_path / "absent" / "file", None):
        with pytest.raises(mf.DataError, match=r"could not be written|must be a file"):
            write_archive(bad, "test", {}, {})
        with pytest.raises(mf.DataError, match=r"could not be read|must be a file"):
            mf.load(bad)


def test_foreign_and_newer_files_are_told_apart(path):
    for content in (b"", b"x,y\n1,2\n", pickle.dumps({"a": 1})):
        path.write_bytes(content)
        with pytest.raises(mf.DataError, match="not a file that missfit"):
            mf.load(path)
    manifest = {"format": "missfit", "version": 1, "record": {}, "tables": {}}
    for name, change, message in [
        ("other.json", {}, "not a file that missfit"),
        ("missfit.json", {"version": 99}, "format 99.*Upgrade"),
        ("missfit.json", {"kind": "os.system"}, "'os.system'.*Upgrade"),
        ("missfit.json", {"kind": "fit"}, "damaged"),
    ]:
        with zipfile.ZipFile(path, "w") as file:
            file.writestr(name, json.dumps(manifest | change))
        with pytest.raises(mf.DataError, match=message):
            mf.load(path)


def test_a_damaged_file_is_refused_or_unharmed(path):
    table = pd.DataFrame({"x": [1.5, 2.5], "g": pd.Categorical(["a", "b"])})
    again(table, path)
    whole, refused = path.read_bytes(), 0
    for k in range(0, len(whole), 7):
        flipped = whole[:k] + bytes([whole[k] ^ 255]) + whole[k + 1 :]
        for content in (whole[:k], flipped):
            path.write_bytes(content)
            try:
                assert_same(read_archive(path).tables["t"], table)
            except mf.DataError:
                refused += 1
    assert refused > len(whole) / 4
