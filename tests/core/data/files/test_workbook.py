import datetime
import io
import re
import zipfile

import openpyxl
import pandas as pd
import pytest

from duobayes.core.errors import InputError
from support.tables import get_cells


def make_workbook(*rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    return book


def rewrite_workbook_xml(book, *substitutions):
    """Return the bytes of `book` after regex `substitutions` that imitate another writer."""
    book.save(buffer := io.BytesIO())
    with (
        zipfile.ZipFile(buffer) as source_archive,
        zipfile.ZipFile(result := io.BytesIO(), "w") as target_archive,
    ):
        for name in source_archive.namelist():
            text = source_archive.read(name).decode()
            for pattern, replacement in (
                substitutions if "sheet1" in name or "book.xml" in name else ()
            ):
                text = re.sub(pattern, replacement, text)
            target_archive.writestr(name, text)
    return result.getvalue()


def test_the_largest_sheet_is_read_and_named(table_reader):
    book = make_workbook(["Read me"])
    book.active["Z99"] = "The end"
    for row in [["id", "x"], [1, "a"], [2, "b"]]:
        (book["Data"] if "Data" in book else book.create_sheet("Data")).append(row)
    table = table_reader(book)
    assert table.names == ("id", "x")
    assert "(sheet 'Data'): read the largest of 2" in table.notes[0]


def test_merged_cells_among_the_records_make_their_columns_unusable(table_reader):
    book = make_workbook(["Extract"], ["id", "x", "y"], [1, "a", 1], [2, None, 2], [3, "b", 4])
    book.active.append(["Total", None, 7])
    for cell_range in ("A1:C1", "B3:B4", "A6:B6"):
        book.active.merge_cells(cell_range)
    column_errors = table_reader(book).column_errors
    assert list(column_errors) == ["x"] and "merged cells at row 3, column 2" in column_errors["x"]


@pytest.mark.parametrize(
    ("value", "number_format", "expected"),
    [
        (9980, "00000", "09980"),
        (123456, "00000", "123456"),
        (0, "000", "000"),
        (7, '"P"0000', "P0007"),
        (12345678, r"000\-00\-0000", "012-34-5678"),
        (21340001, "00000-0000", "02134-0001"),
        (2134, r"[<=99999]00000;00000\-0000", "02134"),
        (21340001, r"[<=99999]00000;00000\-0000", "02134-0001"),
        (7, "000;-000;0;@", "007"),
        (7, "[$-409]000", "007"),
        (7.5, "000", "7.5"),
        ("7", "000", "7"),
        (1234, "#,##0", "1234"),
        (7, "0.00", "7"),
        (7, '0" kg"', "7"),
        (0.25, "0%", "0.25"),
        (1.1 * 3, "General", "3.3"),
        (0.1 * 3 * 10, "General", "3"),
        (1234567890123456, "0", "1234567890123456"),
        (datetime.time(3, 4), "h:mm", "03:04:00"),
        (datetime.timedelta(hours=26), "[h]:mm", "26:00:00"),
        (45000, "dd/mm/yyyy", "2023-03-15"),
        ("#DIV/0!", "General", ""),
    ],
)
def test_cells_are_read_as_a_spreadsheet_displays_them(
    table_reader, value, number_format, expected
):
    book = make_workbook(["id", "x"], [1, value])
    book.active["B2"].number_format = number_format
    full_precision_substitutions = (
        ("<v>3.3</v>", f"<v>{1.1 * 3}</v>"),
        ("<v>3</v>", f"<v>{0.1 * 3 * 10}</v>"),
    )
    assert get_cells(
        table_reader(rewrite_workbook_xml(book, *full_precision_substitutions), "x.xlsx")
    ) == {"id": ["1"], "x": [expected]}


def test_cells_without_addresses_and_with_a_namespace_prefix_are_read(table_reader):
    book = make_workbook(["x", "id"], ["a", 7], ["b", 8])
    book.active["B3"].number_format = "000"
    substitutions = (' r="[A-Z]*[0-9]+"', ""), (r"<(/?)(row|c|v)\b", r"<\1x:\2")
    namespace_substitution = ("<worksheet ", '<worksheet xmlns:x="urn:x" ')
    assert get_cells(
        table_reader(rewrite_workbook_xml(book, *substitutions, namespace_substitution), "x.xlsx")
    )["id"] == ["7", "008"]


def test_formulas_that_were_never_calculated_make_their_column_unusable(table_reader):
    book = make_workbook(["age", "group"], [30, 1], [40, "=A3/10"], [50, "=A4/10"])
    empty_value_pattern, recalculation_substitution = (
        r"</f><v ?(/>|></v>)",
        (' fullCalcOnLoad="1"', ""),
    )

    def read_column_errors(*substitutions):
        return table_reader(rewrite_workbook_xml(book, *substitutions), "x.xlsx").column_errors

    assert (
        list(read_column_errors()) == ["group"]
        and "never calculated" in read_column_errors()["group"]
    )
    assert read_column_errors((empty_value_pattern, "</f>"), recalculation_substitution)
    assert read_column_errors((empty_value_pattern, "</f><v>0</v>"))  # As XlsxWriter leaves them.
    assert not read_column_errors((empty_value_pattern, "</f><v>0</v>"), recalculation_substitution)
    assert not read_column_errors((empty_value_pattern, "</f><v>4</v>"))
    assert not read_column_errors(
        ("><f>", ' t="str"><f>'), recalculation_substitution
    )  # Calculated as an empty string.


def test_hidden_rows_are_read_with_a_note(table_reader):
    book = make_workbook(["id", "x"], [1, "a"], [2, "b"], [3, "a"])
    for row in (2, 4, 9):
        book.active.row_dimensions[row].hidden = True
    table = table_reader(book)
    assert table.row_count == 3 and "also read 2 rows that a filter hides" in table.notes[0]


def test_default_pandas_export_is_read_without_its_index(table_reader, tmp_path):
    cells = {"x": ["a", "b", "a"], "y": ["p", "p", "q"]}
    pd.DataFrame(cells).to_excel(buffer := io.BytesIO())
    assert get_cells(table_reader(buffer.getvalue(), "x.xlsx")) == cells


def test_stray_cells_beside_or_below_the_table_are_ignored(table_reader):
    book = make_workbook(["id", "x"], [1, "a"], [2, "b"])
    book.active["F2"] = book.active["H900"] = "checked"
    assert get_cells(table_reader(book)) == {"id": ["1", "2"], "x": ["a", "b"]}


@pytest.mark.parametrize(
    "substitution", [("</sheetData>", "</x>"), ('r="2"', 'r="x"'), ("r:id", "r:no")]
)
def test_corrupted_workbook_raises_input_error(table_reader, substitution):
    with pytest.raises(InputError, match=r"cannot read .* as a workbook"):
        table_reader(rewrite_workbook_xml(make_workbook(["id"], [1]), substitution), "x.xlsx")
