import io

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from duobayes import DataSource
from duobayes.core.data.files.read_table import read_table
from duobayes.core.errors import InputError
from support.tables import get_cells

HEADER = "ResponseId,sex,cost\n"
RECORDS = "".join(f"R{n},{'FM'[n % 2]},{n}\n" for n in range(1, 31))
QUESTION_ROW = "Response ID,What is your sex?,What did it cost?\n"
IMPORT_ID_ROW = ",".join(f'"{{""ImportId"":""QID{n}""}}"' for n in range(3)) + "\n"


@pytest.mark.parametrize(
    ("leading_rows", "trailing_rows", "note"),
    [
        (QUESTION_ROW + IMPORT_ID_ROW, "", "skipped rows 2, 3 "),
        (IMPORT_ID_ROW, "", "skipped row 2 "),
        ("", "Total,,465\n", "skipped row 32 "),
        ("", "Grand Total:,-,465.0\n", "skipped row 32 "),
        ("", ",Summe,465\n", "skipped row 32 "),
    ],
)
def test_certain_non_data_rows_are_skipped_with_a_note(
    table_reader, leading_rows, trailing_rows, note
):
    content = HEADER + leading_rows + RECORDS + trailing_rows
    table = table_reader(content)
    assert get_cells(table) == get_cells(table_reader(HEADER + RECORDS)) and note in table.notes[0]
    assert table_reader(content, odd_rows="keep").row_count == content.count("\n") - 1


@pytest.mark.parametrize(
    ("leading_rows", "trailing_rows", "row_description"),
    [
        (QUESTION_ROW, "", "row 2"),
        ("Record,Sex at birth,Cost in 2024\n", "", "row 2"),
        ("#meta+id,#sex,#value\n", "", "row 2"),
        (",,EUR\n", "", "row 2"),
        ("text,text,number\n,,EUR\n", "", "rows 2, 3"),
        ("----------,---,----\n", "", "row 2"),
        (",Response,Open-Ended Response\n", "", "row 2"),
        ("Total,,465\n", "", "row 2"),
        ("", "Total,,30\n", "row 32"),
        ("", ",,465\n", "row 32"),
        ("", 'Total,,"$465"\n', "row 32"),
        ("", "Total,,465\nMean,,15.5\n", "rows 32, 33"),
        ("Subtotal,,1\n", "Subtotal,,464\nTotal,,465\n", "rows 2, 33, 34"),
        ("", ",,\nSource: registry 2024,,\n", "row 33"),
        ("", "(30 rows affected),,\n", "row 32"),
        ("", "Exported by the clinic,,\n", "row 32"),
    ],
)
def test_suspected_non_data_rows_are_refused_unless_odd_rows_is_set(
    table_reader, leading_rows, trailing_rows, row_description
):
    content = HEADER + leading_rows + RECORDS + trailing_rows
    with pytest.raises(
        InputError, match=f"^{row_description} of .* --odd-rows skip .* --odd-rows keep"
    ):
        table_reader(content)
    assert get_cells(table_reader(content, odd_rows="skip")) == get_cells(
        table_reader(HEADER + RECORDS)
    )
    assert table_reader(content, odd_rows="keep").row_count > 30


def test_repeated_header_is_refused_or_skipped(table_reader):
    content = "id,x\n1,a\n2,b\nid,x\n3,a\n"
    with pytest.raises(InputError, match=r"row 4 .* a second copy of the header"):
        table_reader(content)
    assert get_cells(table_reader(content, odd_rows="skip"))["id"] == ["1", "2", "3"]


def test_second_header_row_of_multi_select_columns_is_refused(table_reader):
    content = "ID,Drinks,,\n,Tea,Coffee,Milk\n1,Tea,,\n2,,Coffee,Milk\n3,Tea,Coffee,\n"
    with pytest.raises(InputError, match=r"row 2 .* a second row of the header.* --header-row 2"):
        table_reader(content)


def test_non_data_rows_are_detected_in_data_frames():
    frame = pd.read_csv(io.StringIO(HEADER + QUESTION_ROW + RECORDS))
    with pytest.raises(InputError, match="row 1 of the data frame"):
        read_table(frame)
    assert read_table(DataSource(frame, odd_rows="skip")).row_count == 30


@pytest.mark.parametrize(
    "record",
    ["R0,,", "R0,NA,NA", "R0,other,0", "test,F,refused", "R0,,9999", "R0,F,465", "R0,unknown,<5"],
)
def test_unusual_record_is_not_skipped(table_reader, record):
    for content in (f"{HEADER}{record}\n{RECORDS}", f"{HEADER}{RECORDS}{record}\n"):
        table = table_reader(content, odd_rows="skip")
        assert (table.row_count, table.notes) == (31, [])


def test_state_named_total_is_not_a_totals_row(table_reader):
    table = table_reader("knee,cost\npartial,1\ntotal,2\npartial,4\ntotal,7\n", odd_rows="skip")
    assert (table.row_count, table.notes) == (4, [])


cell_texts = st.sampled_from(
    ["", "0", "1", "2", "3", "a", "b", "NA", "all", "Why?", "a longer text"]
)


@given(st.lists(st.tuples(cell_texts, cell_texts), min_size=1, max_size=9))
def test_row_with_an_id_is_never_dropped_by_default(rows):
    frame = pd.DataFrame([(n + 1, *row) for n, row in enumerate(rows)], columns=["id", "x", "y"])
    try:
        assert read_table(frame).row_count == len(rows)
    except InputError as error:
        assert "--odd-rows keep" in str(error)
