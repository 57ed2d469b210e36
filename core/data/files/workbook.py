"""Reading xlsx workbooks."""

import datetime
import functools
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from xml.parsers.expat import ExpatError

from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from duobayes.core.data.files import table_shape as shape
from duobayes.core.data.files.data_source import HEAD_ROWS
from duobayes.core.data.files.sheet_markup import SheetMarkup, WorkbookMarkup, apply_number_format
from duobayes.core.data.files.typed_cells import format_cell
from duobayes.core.data.text_table import TextColumn
from duobayes.core.errors import InputError
from duobayes.core.text import format_count

_PARSE_ERRORS = (CalamineError, zipfile.BadZipFile, zlib.error, ExpatError, SyntaxError, EOFError)
# calamine allocates a dense range from the first cell to the last, so empty cells cost memory.
_MAX_EMPTY_CELLS = 1 << 22


def read_workbook_grid(path: Path, header_row: int | None) -> shape.Grid:
    """Read the largest visible sheet at `path`; the others usually hold notes or a codebook."""
    try:
        with CalamineWorkbook.from_path(path) as workbook, zipfile.ZipFile(path) as archive:
            workbook_markup = WorkbookMarkup(archive)
            markups = {
                sheet.name: markup
                for sheet in workbook.sheets_metadata
                if sheet.visible == SheetVisibleEnum.Visible
                and sheet.typ == SheetTypeEnum.WorkSheet
                if (markup := workbook_markup.parse_sheet(sheet.name)).rows
            }
            if not markups:
                raise shape.make_no_records_error(str(path))
            name = max(markups, key=lambda name: _count_cells(markups[name]))
            origin = f"{path} (sheet {name!r})" if len(markups) > 1 else str(path)
            markup = markups[name]
            _check_extent(origin, markup)
            sheet = workbook.get_sheet_by_name(name, load_merged_cells=True)
    except (*_PARSE_ERRORS, KeyError, ValueError) as error:
        raise InputError(
            f"cannot read {path} as a workbook ({error}); save it again as xlsx, with no password"
        ) from None
    rows = sheet.to_python(skip_empty_area=False)
    _apply_number_formats(rows, markup)
    head = [list(map(_format_sheet_cell, row)) for row in rows[:HEAD_ROWS]]
    header_index = shape.find_header(origin, head, header_row)
    notes = []
    if len(markups) > 1:
        notes.append(
            f"{origin}: read the largest of {len(markups)} sheets; save another alone to use it"
        )
    if hidden_row_count := sum(
        row > header_index for row in markup.rows.intersection(markup.hidden_rows)
    ):
        notes.append(
            f"{origin}: also read {format_count(hidden_row_count, 'row')} that a filter hides, or "
            "that are hidden; to leave such rows out, copy the others to a new workbook"
        )

    def load_columns(column_indices: Sequence[int]) -> list[TextColumn]:
        records, format_cached = (
            rows[header_index + 1 :],
            functools.lru_cache(1 << 16, typed=True)(_format_sheet_cell),
        )
        return [
            TextColumn.from_cells(format_cached(row[p]) for row in records) for p in column_indices
        ]

    cell_errors = [
        *_find_merged_cells(sheet, header_index),
        *_find_uncalculated_formulas(rows, markup, workbook_markup.needs_recalculation),
    ]
    return shape.Grid(
        origin, head[header_index], load_columns, head[:header_index], notes, cell_errors
    )


def _count_cells(markup: SheetMarkup) -> int:
    return len(markup.rows) * len(markup.columns)


def _check_extent(origin: str, markup: SheetMarkup) -> None:
    row_count, column_count = max(markup.rows) + 1, max(markup.columns) + 1
    if row_count * column_count > 2 * _count_cells(markup) + _MAX_EMPTY_CELLS:
        raise InputError(
            f"{origin} has stray cells far from its table, out to row {row_count} and column "
            f"{column_count}; delete them, or copy the table to a new workbook"
        )
    shape.check_size(origin, column_count=column_count)


def _apply_number_formats(rows: list[list[Any]], markup: SheetMarkup) -> None:
    for (column, format_code), row_indices in markup.zero_padded_rows.items():
        for row in (rows[row_index] for row_index in row_indices if row_index < len(rows)):
            cell = row[column] if column < len(row) else None
            if isinstance(cell, float) and cell >= 0 and cell % 1 == 0:
                row[column] = apply_number_format(int(cell), format_code)


def _find_merged_cells(sheet: CalamineSheet, header_index: int) -> Iterator[shape.CellError]:
    """Yield an error for each merged range below `header_index`: only one cell holds its value."""
    for (top, left), (bottom, right) in sheet.merged_cell_ranges or ():
        reason = (
            f"it has merged cells at row {top + 1}, column {left + 1}; "
            "unmerge them and give each cell its value"
        )
        if top > header_index:
            yield shape.CellError(range(left, right + 1), range(top, bottom + 1), reason)


def _find_uncalculated_formulas(
    rows: list[list[Any]], markup: SheetMarkup, needs_recalculation: bool
) -> Iterator[shape.CellError]:
    reason = (
        "it has formulas that were never calculated; open the file in a spreadsheet and save it"
    )
    for column, row_indices in markup.formula_rows.items():
        values = {
            n: rows[n][column] for n in row_indices if n < len(rows) and column < len(rows[n])
        }
        placeholders = ("", 0) if needs_recalculation and not any(values.values()) else ("",)
        yield shape.CellError([column], [n for n in values if values[n] in placeholders], reason)


def _format_sheet_cell(cell: object) -> str:
    if isinstance(cell, float) and cell % 1:
        cell = float(f"{cell:.15g}")  # A spreadsheet shows 15 digits, so 1.1 * 3 is 3.3.
    if isinstance(cell, datetime.timedelta):
        minutes, seconds = divmod(round(abs(cell).total_seconds()), 60)
        return f"{'-' if cell.days < 0 else ''}{minutes // 60:02}:{minutes % 60:02}:{seconds:02}"
    return format_cell(cell)
