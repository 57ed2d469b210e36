import datetime
import decimal
import uuid
import zoneinfo

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest

from duobayes.core.data.files.read_table import read_table
from support.tables import get_cells

TYPED_COLUMNS = {
    "id": ["007", "7", " 8 "],
    "count": [1.0, None, 12345678901.0],
    "Count": [0.1, 2.5, -3.0],
    "flag": [True, False, None],
    "day": [datetime.date(2020, 1, 2), None, datetime.date(1999, 12, 31)],
    "time": [datetime.datetime(2020, 1, 2), datetime.datetime(2020, 1, 2, 3, 4, 5), None],
}
TYPED_AS_CSV = """id,count,Count,flag,day,time
007,1,0.1,true,2020-01-02,2020-01-02
7,,2.5,false,,2020-01-02 03:04:05
8,12345678901,-3,,1999-12-31,
"""


def make_workbook():
    book = openpyxl.Workbook()
    sheet = book.create_sheet("Data")
    for row in [["Extract"], [], list(TYPED_COLUMNS), *zip(*TYPED_COLUMNS.values(), strict=True)]:
        sheet.append([None, *row])
    return book


def test_typed_cells_match_the_equivalent_csv(table_reader, tmp_path):
    pl.DataFrame(TYPED_COLUMNS).write_parquet(tmp_path / "x.parquet")
    make_workbook().save(tmp_path / "x.xlsx")
    frames = (
        pl.DataFrame(TYPED_COLUMNS),
        pd.DataFrame(TYPED_COLUMNS),
        pd.DataFrame(TYPED_COLUMNS).set_index("id"),
    )
    for source in (*frames, tmp_path / "x.parquet", tmp_path / "x.xlsx"):
        assert get_cells(read_table(source)) == get_cells(table_reader(TYPED_AS_CSV))


def test_categorical_mixed_and_nullable_pandas_columns_are_read():
    frame = pd.DataFrame(
        {
            "category": pd.Categorical(["b", None, "a"]),
            "mixed": [1, "a", None],
            "nullable": pd.array([2**60 + 1, None, 3], "Int64"),
            7: np.array([0.1, np.nan, 2], np.float32),
        }
    )
    assert get_cells(read_table(frame[::-1])) == {
        "category": ["a", "", "b"],
        "mixed": ["", "a", "1"],
        "nullable": ["3", "", str(2**60 + 1)],
        "7": ["2", "", "0.1"],
    }
    assert "twice" in read_table(pd.DataFrame([[1, 2]], columns=["a", "a"])).column_errors["a"]


def test_parquet_with_nested_and_categorical_columns_is_read(tmp_path):
    frame = pl.DataFrame({"s": [{"a": 1, "b": [2]}], "x": pl.Series(["a"], dtype=pl.Categorical)})
    frame.write_parquet(tmp_path / "x.parquet")
    for table in map(read_table, (frame, tmp_path / "x.parquet")):
        assert (table.names, get_cells(table)["x"]) == (("s", "x"), ["a"])


BERLIN = zoneinfo.ZoneInfo("Europe/Berlin")
DURATIONS = [datetime.timedelta(hours=26), datetime.timedelta(seconds=-1.5), datetime.timedelta(3)]
DURATION_TEXTS = ["1 day 02:00:00", "-00:00:01.5", "3 days"]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["Köln".encode(), b"\xff'a"], ["Köln", r"\xFF\x27a"]),
        ([decimal.Decimal("1.50"), decimal.Decimal("-2.00")], ["1.50", "-2.00"]),
        ([datetime.time(1, 2, 3, 500_000), datetime.time(0)], ["01:02:03.5", "00:00:00"]),
        ([1e20, 1e-7, np.inf, 1.1 * 3], ["1e+20", "1e-07", "inf", "3.3000000000000003"]),
        ([["a", "b"], []], ["[a, b]", "[]"]),
        ([{"a": 1}, {"a": 2}], ["{'a': 1}", "{'a': 2}"]),
        ([None, None], ["", ""]),
    ],
)
def test_common_types_read_identically_from_pandas_polars_and_parquet(
    table_reader, values, expected
):
    cells = {"n": range(len(values) + 1), "x": [*values, None]}
    for frame in (pd.DataFrame(cells), pl.DataFrame(cells)):
        assert (
            get_cells(read_table(frame))["x"]
            == get_cells(table_reader(frame))["x"]
            == [*expected, ""]
        )


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (pd.period_range("2024-12", periods=2, freq="M"), ["2024-12", "2025-01"]),
        (pd.period_range("1969-12", periods=2, freq="Q"), ["1969Q4", "1970Q1"]),
        (pd.period_range("2024", periods=2, freq="Y"), ["2024", "2025"]),
        (pd.period_range("2024-02-29", periods=1, freq="D"), ["2024-02-29"]),
        (pd.interval_range(0, 2), ["(0, 1]", "(1, 2]"]),
        (pd.interval_range(0, 1, 2, closed="left"), ["[0.0, 0.5)", "[0.5, 1.0)"]),
        (pd.to_timedelta([*DURATIONS, None]), [*DURATION_TEXTS, ""]),
        (pd.to_timedelta(DURATIONS).as_unit("ns"), DURATION_TEXTS),
        (pd.to_datetime(["2024-01-01", None]).tz_localize(BERLIN), ["2024-01-01", ""]),
        (pd.to_datetime(["2024-12-31 23:30-05:00"]), ["2024-12-31 23:30:00"]),
        (pd.to_datetime(["2024-12-31 23:30Z"]), ["2024-12-31 23:30:00"]),
        (np.array([0.1, 2, np.nan], np.float16), ["0.1", "2", ""]),
        (pd.array([0.1, None], "Float32"), ["0.1", ""]),
        (pd.array([0.1, None], "float32[pyarrow]"), ["0.1", ""]),
        (pd.array([2**64 - 1, None], "UInt64"), [str(2**64 - 1), ""]),
        (pd.array([True, None], "boolean"), ["true", ""]),
        (pd.array(["a", None], "string"), ["a", ""]),
        (pd.Categorical([1.0, None, 2.5], [7, 2.5, 1.0]), ["1", "", "2.5"]),
        (pd.Categorical([1, None]), ["1", ""]),
        ([uuid.UUID(int=1)], [str(uuid.UUID(int=1))]),
    ],
)
def test_pandas_types_read_identically_from_frame_and_parquet(table_reader, values, expected):
    frame = pd.DataFrame({"n": range(len(values)), "x": values})
    assert get_cells(read_table(frame))["x"] == get_cells(table_reader(frame))["x"] == expected


def test_frame_only_types_are_converted_to_text():
    frame = pd.DataFrame(
        {
            "cut": pd.cut([1, 5, 99], [0, 2, 9]),
            "sparse": pd.arrays.SparseArray([0.5, np.nan, 1]),
            "mixed": [True, 1.0, pd.NaT],
        }
    )
    assert get_cells(read_table(frame)) == {
        "cut": ["(0, 2]", "(2, 9]", ""],
        "sparse": ["0.5", "", "1"],
        "mixed": ["true", "1", ""],
    }
    frame = pl.DataFrame(
        {
            "span": DURATIONS,
            "zoned": [datetime.datetime(2024, 1, 1, tzinfo=BERLIN), None, None],
            "enum": pl.Series(["b", None, "a"], dtype=pl.Enum(["b", "c", "a"])),
            "short": pl.Series([0.1, np.nan, None], dtype=pl.Float32),
        }
    )
    assert get_cells(read_table(frame)) == {
        "span": DURATION_TEXTS,
        "zoned": ["2024-01-01", "", ""],
        "enum": ["b", "", "a"],
        "short": ["0.1", "", ""],
    }


def test_pandas_index_is_read_only_if_named(table_reader):
    frame = pd.DataFrame({"x": [*"abab"]})
    assert get_cells(table_reader(frame.iloc[[3, 0, 2]], "x.parq")) == {"x": [*"baa"]}
    for ids in (pd.RangeIndex(9, 1, -2, name="id"), pd.Index([*"9753"], name="id")):
        assert get_cells(table_reader(frame.set_axis(ids))) == {"id": [*"9753"], "x": [*"abab"]}
    partly_named_frame = frame.set_axis(
        pd.MultiIndex.from_arrays([[*"9753"], [0] * 4], names=["id", None])
    )
    assert (
        set(table_reader(partly_named_frame).names)
        == set(read_table(partly_named_frame).names)
        == {"id", "x"}
    )


@pytest.mark.parametrize(
    "pandas_metadata",
    ["[", '{"columns": [{"field_name": "x", "metadata": {"timezone": "Atlantis"}}]}'],
)
def test_invalid_pandas_metadata_is_ignored(tmp_path, pandas_metadata):
    frame = pl.DataFrame({"x": [datetime.datetime(2024, 1, 1, tzinfo=BERLIN)]})
    frame.write_parquet(tmp_path / "x.parquet", metadata={"pandas": pandas_metadata})
    assert get_cells(read_table(tmp_path / "x.parquet")) == {"x": ["2023-12-31 23:00:00"]}
