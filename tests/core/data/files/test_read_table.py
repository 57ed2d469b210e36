import csv
import gzip
import io
import itertools
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from duobayes.core.data.files import engine, table_shape
from duobayes.core.data.files.read_table import read_table
from duobayes.core.data.files.write_csv import write_csv
from duobayes.core.data.ingestion import IngestOptions, ingest_table
from duobayes.core.data.text_table import TextColumn, TextTable
from duobayes.core.errors import InputError, UnavailableError
from support.tables import get_cells

CLEAN_CSV = "id,x,y\n007,None,é\n7,NA,\n7.0,?,b\n"
EXPECTED_CELLS = {"id": ["007", "7", "7.0"], "x": ["None", "NA", "?"], "y": ["é", "", "b"]}
R_TABLE = '"id" "x" "y"\n"1" "007" "None" "é"\n"2" "7" NA ""\n"3" "7.0" "?" "b"\n'
LONG_CSV = "id,x\n" + "".join(f"{n},a\n" for n in range(3000))


@pytest.mark.parametrize(
    "content",
    [
        CLEAN_CSV,
        CLEAN_CSV.rstrip(),
        *(CLEAN_CSV.replace(",", separator) for separator in (";", "\t", "|", " , ", "\u00a0,")),
        *(
            CLEAN_CSV.replace("\n", end)
            for end in ("\r\n", "\r", "\n\n", "\n  \n", "\n,,\n", ",\n")
        ),
        '\ufeff"id","x","y"\r\n"007","None","é"\r\n"7","NA",""\r\n"7.0","?","b"\r\n',
        "id,x,y\n007,None,é,\n7,NA,,\n7.0,?,b,\n",
        "\n\n" + CLEAN_CSV,
        "Extract\n" + CLEAN_CSV,
        "Extract,,\n,,\n" + CLEAN_CSV,
        'Extract, May\n"Ward\n3"\n\n' + CLEAN_CSV,
        "Extract, May\n" + CLEAN_CSV.replace(",", ";"),
        "sep=;\n" + CLEAN_CSV.replace(",", ";"),
        # Mixed line ends, as after appending to a file from another system.
        CLEAN_CSV.replace("\n", "\r\n", 1),
        CLEAN_CSV.replace("\n", "\r\n", 3),
        CLEAN_CSV.replace("\n7,", "\r\n7,"),
        CLEAN_CSV.replace("\n7,", "\r7,"),
        CLEAN_CSV.replace("\n", "\r\r\n") + "\x1a",
        "Extract\r\n" + CLEAN_CSV.replace("\n", "\r", 1),
        # Row numbers from pandas, R's write.csv and R's write.table.
        ",id,x,y\n0,007,None,é\n1,7,NA,\n2,7.0,?,b\n",
        '"","id","x","y"\n"1","007","None","é"\n"2","7",NA,""\n"3","7.0","?","b"\n',
        *(R_TABLE.replace(" ", separator) for separator in " \t,"),
        '  id     x  y \n 007  None  é\n   7    NA  ""\n\n 7.0     ?  b  \n',
        # A join in a database repeats the key.
        "id,x,id,y\n007,None,007,é\n7,NA,7,\n7.0,?,7.0,b\n",
    ],
)
def test_csv_dialects_yield_the_same_table(table_reader, content):
    table = table_reader(content)
    assert (table.row_count, table.names, get_cells(table)) == (3, ("id", "x", "y"), EXPECTED_CELLS)


def test_skipped_title_and_blank_rows_are_noted(table_reader):
    title_note, blank_row_note = table_reader("Extract\n" + CLEAN_CSV + ",,\n").notes
    assert "'Extract'" in title_note
    assert "1 of them" in blank_row_note


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-be", "mac-roman", "UTF-8"])
@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_explicit_encoding_is_applied(table_reader, encoding, compress):
    content = compress(
        (LONG_CSV + "3000,é€\n").replace(",", "\t").replace("\n", "\r\n").encode(encoding)
    )
    table = table_reader(content, "x.txt" if compress is bytes else "x.txt.gz", encoding=encoding)
    assert get_cells(table) == {"id": list(map(str, range(3001))), "x": [*"a" * 3000, "é€"]}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"encoding": "ansi"}, "encoding must be a name such as cp1252"),
        ({"encoding": "hex"}, "encoding must be"),
        ({"encoding": "utf-16"}, "not UTF-16 text"),
        ({"separator": "::"}, "separator must be tab, space or a sign"),
        ({"separator": '"'}, "separator must be"),
        ({"header_row": 0}, "header_row must be a whole number from 1"),
        ({"header_row": 9}, "row 9 .* is empty"),
        ({"odd_rows": True}, "odd_rows must be one of"),
    ],
)
def test_invalid_options_raise_input_error(table_reader, options, message):
    with pytest.raises(InputError, match=message):
        table_reader(CLEAN_CSV, **options)


def test_explicit_header_row_overrides_detection(table_reader):
    assert get_cells(table_reader("0,1,2\n0,1,2\n1,0,2\n1,1,0\n", header_row=1))["0"] == [
        "0",
        "1",
        "1",
    ]
    assert get_cells(table_reader("a,b,c\n" + CLEAN_CSV, header_row=2)) == EXPECTED_CELLS
    # R's write.table, without quotes.
    assert get_cells(table_reader("x,y\nP1,a,p\nP2,a,q\n", header_row=1)) == {
        "x": [*"aa"],
        "y": [*"pq"],
    }


@pytest.mark.parametrize("separator", "~^:'\\")
def test_explicit_separator_is_applied(table_reader, separator):
    content = CLEAN_CSV.replace(",", separator)
    assert "give their --separator" in table_reader(content).notes[0]
    assert get_cells(table_reader(content + " \n", separator=separator)) == EXPECTED_CELLS


def test_space_separator_is_inferred_only_if_consistent_and_is_noted(table_reader):
    names = "full name\nAnn Lee\nBo Wu\n"
    assert "took spaces to separate columns" in table_reader(names).notes[0]
    assert table_reader(names, separator=",").names == ("full name",)
    assert table_reader("home town\nUlm\nNew York\nBonn\n").names == ("home town",)
    assert table_reader('"a" "b"\n"1" "x, y" 2\n"2" "x, z" 3\n').names == ("a", "b")
    assert table_reader("a b,c\n1 2,3\n4 5,6\n").names == ("a b", "c")
    assert get_cells(table_reader('a  b\n1,5 "x  y"\n', separator="space")) == {
        "a": ["1,5"],
        "b": ["x  y"],
    }


def test_long_cell_in_the_first_rows_is_read(table_reader):
    assert get_cells(table_reader(f"id,x\n1,a\n2,{'b' * 200_000}\n"))["x"] == ["a", "b" * 200_000]


@pytest.mark.parametrize("extension", [".dta", ".sav", ".sas7bdat", ".rds", ".xls", ".zip"])
def test_unsupported_format_is_not_reported_as_an_encoding_error(table_reader, extension):
    with pytest.raises(InputError, match="cannot read; give the table as CSV"):
        table_reader(b"\x01\x00\xff\xd0", "x" + extension)
    assert get_cells(table_reader(CLEAN_CSV, "x" + extension)) == EXPECTED_CELLS


def test_invalid_column_raises_only_if_required(table_reader):
    table = table_reader("id,x,note,note,\n1,a,p,q,\n2,b,p,p,checked\n")
    ingested_batch = ingest_table(table, IngestOptions("id"))
    assert (
        list(ingested_batch.encodings) == ["x"]
        and "twice" in ingested_batch.unusable_columns["note"]
    )
    assert "no name in the header, such as row numbers (column 5)" in ingested_batch.table_notes[0]
    for options in (IngestOptions("id", required_columns=["note"]), IngestOptions("note")):
        with pytest.raises(InputError, match=r"'note' .* is unusable: the header has this name"):
            ingest_table(table, options)


def test_unrequested_columns_are_read_only_to_detect_non_data_rows(table_reader):
    content = "a,b,C\n" + "x,1,p\ny,2,q\n" * 5
    table = table_reader(content, requested_columns=["c"])
    assert list(table.column_errors) == ["b"] and get_cells(table)["C"] == [*"pq" * 5]
    assert table_reader(content + ",3,\nx,1,p\n", requested_columns=["c"]).row_count == 12
    assert table_reader(content + "Total,15,\n", requested_columns=["c"]).row_count == 10
    with pytest.raises(InputError, match="more cells"):
        table_reader(content + "x,1,p,p\n", requested_columns=["a"])


def test_decimal_commas_are_not_detected_as_separators(table_reader):
    assert get_cells(table_reader("a, kg;b, m\n1,5;2,5\n")) == {"a, kg": ["1,5"], "b, m": ["2,5"]}


def test_line_break_in_a_header_cell_does_not_set_the_line_terminator(table_reader):
    assert get_cells(table_reader('id,"x\ny"\r\n1,a\r\n')) == {"id": ["1"], "x\ny": ["a"]}


def test_column_dictionary_has_no_unused_texts(table_reader):
    (_, column) = table_reader('id,x\n1,  "a"\n2, "b"\n3,b\n').columns.values()
    assert column.count_texts().all()


def test_single_column_file_is_read(table_reader):
    assert get_cells(table_reader('id\n1\n"a,b"\nc;d\n')) == {"id": ["1", "a,b", "c;d"]}


def test_gzip_is_read_and_its_checksum_verified(table_reader):
    assert (
        get_cells(table_reader(gzip.compress(CLEAN_CSV.encode()), "data.csv.GZ")) == EXPECTED_CELLS
    )
    compressed_bytes = gzip.compress(LONG_CSV.encode(), compresslevel=0)
    for corrupted_bytes in (compressed_bytes[:-20], compressed_bytes.replace(b"2999,a", b"2999,b")):
        with pytest.raises(InputError, match="not a whole gzip file"):
            table_reader(corrupted_bytes, "data.csv.gz")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no header"),
        ("id,x\n", "no records"),
        ("id,x\n1\n2,b\n", "line 2 .* fewer cells"),
        ("id;x\n1\n2\n", "line 2 .* fewer cells"),
        ("id,x\n1,a\n2,b,c\n", "line 3 .* more cells"),
        (LONG_CSV + "9,b,c\n", "line 3002 .* more cells"),
        ('id,x\n1,"a\n2,b\n3,c\n', "line 2 .* unclosed"),
        ("id,x\n1,a,p\n2,b,q\n3,c,r\n", "which row .* is the header"),
        ("id,\nP1,a\nP2,a\n", "which row .* is the header"),
        ("1,yes,low\n2,yes,low\n", "looks like a record"),
        (CLEAN_CSV + CLEAN_CSV, "looks like a record"),
        ("P1,yes,,yes,low\nP2,no,1,no,low\nP3,yes,2,yes,high\n", "looks like a record"),
        ("0,1,2\n0,0,1\n2,1,2\n", "looks like a record.* --header-row 1"),
        ("id,x\n1,a\n(1 row)\n", "line 3 .* remove it if it is no record"),
        ("a b\n" + "1 2\n" * 30 + "1 2 3\n", "line 32 .* more cells"),
        (CLEAN_CSV.encode("cp1252"), "line 2 .* not UTF-8 .* --encoding cp1252"),
        (CLEAN_CSV.encode("utf-16"), "line 1 .* not UTF-8"),
        (LONG_CSV.encode() + b"9,\xe9\n", "line 3002 .* not UTF-8"),
        (CLEAN_CSV.encode("utf-16-le"), "not UTF-8 .* --encoding utf-16"),
        (LONG_CSV.encode("utf-16-be"), "line 1 .* not UTF-8"),
        (LONG_CSV + "9," + "b" * 3_000_000 + "\n", "line 3002 .* longer than 2,000,000"),
        (",".join(f"c{n}" for n in range(1001)) + "\n", "1,001 columns; the limit is 1,000"),
    ],
    ids=lambda value: ascii(value[:30]),
)
def test_malformed_file_error_states_the_cause(table_reader, content, message):
    with pytest.raises(InputError, match=message):
        table_reader(content)


def test_row_limit_applies_to_frames_parquet_and_csv(table_reader, tmp_path, monkeypatch):
    monkeypatch.setattr(table_shape, "MAX_ROWS", 3)
    assert table_reader(CLEAN_CSV).row_count == 3
    frame = pl.DataFrame({"x": [1, 2, 3, 4]})
    frame.write_parquet(tmp_path / "x.parquet")
    frame.write_csv(tmp_path / "x.csv")
    for source in (frame, tmp_path / "x.parquet", tmp_path / "x.csv"):
        with pytest.raises(InputError, match="more than 3 rows"):
            read_table(source)


@pytest.mark.parametrize(
    "name", ["*.csv", "[o]ther.csv", "othe?.csv", "it's.csv", "b\\c[1].csv", "\udce9.csv"]
)
def test_path_is_not_expanded_as_a_glob(table_reader, name, tmp_path):
    (tmp_path / "b").mkdir()
    for content, extension in ((CLEAN_CSV, ""), (pl.DataFrame(EXPECTED_CELLS), ".parquet")):
        for other_name in ("other.csv", "b/c[1].csv"):
            table_reader(
                pl.DataFrame({"x": [1]}) if extension else "id,x,y\n1,2,3\n", other_name + extension
            )
        assert get_cells(table_reader(content, name + extension)) == EXPECTED_CELLS


def test_path_is_not_parsed_as_a_url_or_hive_partition(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file:" / "c0=1").mkdir(parents=True)
    (tmp_path / "file:" / "c0=1" / "data.csv").write_bytes(CLEAN_CSV.encode())
    assert get_cells(read_table("file://c0=1/data.csv")) == EXPECTED_CELLS


def test_source_that_is_not_a_table_is_refused(table_reader, tmp_path):
    sources = [(tmp_path, "not a regular"), (tmp_path / "no.csv", "not exist"), ([1], "a list")]
    for source, message in sources:
        with pytest.raises(InputError, match=message):
            read_table(source)
    for name in ("data.xlsx", "data.parquet"):
        with pytest.raises(InputError, match="cannot read"):
            table_reader(CLEAN_CSV, name)


def test_duckdb_neither_downloads_nor_spills():
    names = ("autoinstall_known_extensions", "autoload_known_extensions", "temp_directory")
    query = "SELECT " + ", ".join(f"current_setting('{name}')" for name in names)
    with engine.open_database("x.csv") as database:
        assert database.execute(query).fetchall() == [(False, False, "")]


def test_out_of_memory_raises_unavailable_error():
    with (
        pytest.raises(UnavailableError, match=r"not enough memory to read x\.csv"),
        engine.open_database("x.csv") as database,
    ):
        database.execute("SET memory_limit = '1MB'; CREATE TABLE t AS FROM range(10000000)")


def test_files_and_polars_frames_need_neither_pandas_nor_pyarrow(tmp_path):
    script = """
import sys, polars
from duobayes.core.data.files.read_table import read_table
frame = polars.DataFrame({"x": ["a", "b", None], "y": [1, 2, 3]})
frame.write_csv("x.csv"), frame.write_parquet("x.parquet")
print([read_table(source).row_count for source in (frame, "x.csv", "x.parquet")])
print({"pandas", "pyarrow"} & set(sys.modules))
"""
    stdout = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert stdout == "[3, 3, 3]\nset()\n"


@pytest.mark.slow
def test_columns_of_any_cardinality_preserve_row_order(tmp_path):
    # More than half a million distinct texts are fetched in several chunks.
    row_count, rng = 600_000, np.random.default_rng(1)
    values = {
        "unique": rng.permutation(row_count),
        "nearly unique": rng.permutation(row_count).clip(5),
        "repeats": rng.integers(0, 5000, row_count),
        "sorted": np.arange(row_count) // 14_000,
        "wide": rng.integers(0, 255, row_count),
        "late": np.arange(row_count) == row_count - 1,
    }
    frame = pl.DataFrame(values).cast(pl.Int64)
    frame.write_csv(tmp_path / "x.csv")
    for name, column in read_table(tmp_path / "x.csv").columns.items():
        assert np.array_equal(column.texts.astype(int)[column.index], values[name])
        assert len(column.texts) == len(np.unique(values[name]))


special_character_texts = st.text("a1é😀 ,;|\t\"'\n\r\\#=", max_size=5).map(str.strip)


@given(
    st.lists(st.tuples(special_character_texts, special_character_texts), min_size=1, max_size=6),
    special_character_texts,
    st.booleans(),
)
@example(rows=[(";\r1", ";1")], suffix=";1", zipped=False)
@example(rows=[(";\r1", ";")], suffix=";1", zipped=False)
def test_written_csv_round_trips(tmp_path_factory, rows, suffix, zipped):
    path = tmp_path_factory.mktemp("written") / ("x.csv.gz" if zipped else "x.csv")
    columns = {"id": TextColumn.from_range(len(rows))}
    for name, cells in zip(("x" + suffix, "y"), zip(*rows, strict=True), strict=True):
        columns[name] = TextColumn.from_cells(cells)
    write_csv(path, columns)
    assert get_cells(read_table(path)) == get_cells(TextTable("", len(rows), columns))


def test_csv_write_is_atomic_private_and_minimally_quoted(tmp_path):
    column = TextColumn.from_codes(["no", "a,b", "unused"], np.array([1, 0], np.uint8))
    write_csv(tmp_path / "x.csv", {"id": TextColumn.from_range(2), "x": column})
    with pytest.raises(IndexError):
        write_csv(tmp_path / "x.csv", {"x": TextColumn.from_codes(["a"], np.array([5]))})
    with pytest.raises(InputError, match="cannot write"):
        write_csv(tmp_path / "absent" / "x.csv", {"x": column})
    (path,) = tmp_path.iterdir()
    assert path.read_text() == 'id,x\n1,"a,b"\n2,no\n'
    assert path.stat().st_mode & 0o077 == 0


@given(st.text('ab,"\n ', max_size=8), st.text('ab,"\n', max_size=12))
@example(above="a,a,", below="")
@example(above=",a,", below="a,,")
def test_arbitrary_text_around_records_drops_no_record(tmp_path_factory, above, below):
    path = tmp_path_factory.mktemp("junk") / "x.csv"
    content = f"{above}\nid,x,y\nP,p,p\nQ,q,q\nR,r,r\n{below}"
    path.write_text(content)
    try:
        table = read_table(path)
    except InputError:
        return
    rows = csv.reader(io.StringIO(content), skipinitialspace=True)
    nonblank_rows = [
        [cell.strip() for cell in row] for row in rows if not table_shape.is_blank(row)
    ]
    header_index = [tuple(dict.fromkeys(filter(None, row))) for row in nonblank_rows].index(
        table.names
    )
    # A row with values only in unnamed columns, such as row numbers, is not a record.
    names = nonblank_rows[header_index]
    rows = nonblank_rows[header_index + 1 :]
    is_record = [len(row) != len(names) or any(itertools.compress(row, names)) for row in rows]
    assert table.row_count == sum(is_record)
