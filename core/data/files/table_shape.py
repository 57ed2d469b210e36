"""Builds a table from a grid of cells: header detection, size limits and row filtering."""

import functools
import operator
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from duobayes.core.data.files.data_source import HEAD_ROWS, DataSource
from duobayes.core.data.files.non_data_rows import (
    NonDataRows,
    Row,
    find_non_data_rows,
    has_records_at_both_ends,
)
from duobayes.core.data.text_table import Index, TextColumn, TextTable
from duobayes.core.errors import InputError
from duobayes.core.limits import MAX_COLUMNS, MAX_ROWS
from duobayes.core.text import format_names

_NUMBER = re.compile(r"[-+]?[0-9][0-9.,]*")


class CellError(NamedTuple):
    """Cells whose stored value differs from the displayed one. `rows` are 0-based sheet indices."""

    columns: Sequence[int]
    rows: Sequence[int]
    reason: str


class Grid(NamedTuple):
    """The output of a format's reader. `load_columns` takes indices into `header`.

    `preamble_rows` are the rows above the header, or None if the format itself names the columns.
    """

    origin: str
    header: Row
    load_columns: Callable[[Sequence[int]], list[TextColumn]]
    preamble_rows: Sequence[Row] | None = None
    notes: Sequence[str] = ()
    cell_errors: Sequence[CellError] = ()


def is_blank(row: Row) -> bool:
    return not any(cell.strip() for cell in row)


def find_header(origin: str, head: Sequence[Row], header_row: int | None) -> int:
    """Return the header's index in `head`: that of the 1-based `header_row`, if given.

    Otherwise it is the first row that is neither blank nor a title. A title is narrower than the
    table, or is a single cell that a spreadsheet padded to the table's width.
    """
    if header_row:
        if header_row > len(head) or is_blank(head[header_row - 1]):
            raise InputError(f"row {header_row} of {origin} is empty; give another --header-row")
        return header_row - 1
    nonempty_columns = [
        [column_index for column_index, cell in enumerate(row) if cell.strip()]
        for row in head[:HEAD_ROWS]
    ]
    if not any(nonempty_columns):
        raise InputError(f"{origin} has no header in its first {HEAD_ROWS} rows; is it empty?")
    column_count = Counter(
        column_indices[-1] + 1 for column_indices in nonempty_columns if column_indices
    ).most_common(1)[0][0]
    max_cell_count = max(len(column_indices) for column_indices in nonempty_columns)
    first_column = min(column_indices[0] for column_indices in nonempty_columns if column_indices)
    candidates = [
        row_index for row_index, column_indices in enumerate(nonempty_columns) if column_indices
    ]
    for row_index in candidates:
        is_single_cell = nonempty_columns[row_index] == [first_column] and max_cell_count > 1
        is_separated = (
            len(nonempty_columns[row_index]) * 2 <= max_cell_count
            and [] in nonempty_columns[row_index + 1 : row_index + 2]
        )
        if not (is_single_cell or is_separated or len(head[row_index]) < column_count):
            return row_index
    return candidates[0]


def check_size(origin: str, *, column_count: int = 0, row_count: int = 0) -> None:
    if column_count > MAX_COLUMNS:
        raise InputError(
            f"{origin} has {column_count:,} columns; the limit is {MAX_COLUMNS:,}. "
            "Export only the columns that the study needs"
        )
    if row_count > MAX_ROWS:
        raise InputError(f"{origin} has more than {MAX_ROWS:,} rows, the limit; use fewer records")


def make_no_records_error(origin: str) -> InputError:
    return InputError(f"{origin} has no records; it needs a header and a row for each record")


def build_table(
    grid: Grid, options: DataSource, requested_columns: Collection[str] | None
) -> TextTable:
    """Build the table of `grid`, stripping cells and dropping unnamed columns and non-data rows."""
    header = [unicodedata.normalize("NFC", name.strip()) for name in grid.header]
    if not any(header):
        raise make_no_records_error(grid.origin)
    columns = _load_columns(grid, header, requested_columns)
    notes, is_nonblank = list(grid.notes), ~_find_blank_rows(header, columns)
    if not is_nonblank.any():
        raise make_no_records_error(grid.origin)
    if not options.header_row:
        _check_header(grid, header, columns)
    if titles := _extract_titles(grid):
        notes.append(f"{grid.origin}: took {format_names(titles, 3)} above the header as a title")
    if not is_nonblank.all():
        blank_row_count = len(is_nonblank) - np.count_nonzero(is_nonblank)
        notes.append(
            f"{grid.origin}: rows with every cell empty are not records ({blank_row_count:,} of "
            "them)"
        )
        columns = {
            column_index: column.take_rows(is_nonblank) for column_index, column in columns.items()
        }

    # Spreadsheet row numbers, but 0-based.
    grid_row_indices = np.flatnonzero(is_nonblank) + len(grid.preamble_rows or ()) + 1
    non_data_groups = [] if options.odd_rows == "keep" else _find_non_data_groups(header, columns)
    for group in non_data_groups:
        location = _describe_rows(grid, columns, group.rows, grid_row_indices)
        if not group.is_certain and options.odd_rows != "skip":
            remedy = "add --odd-rows skip to leave such rows out, or --odd-rows keep to read them"
            if group.rows[0] == 0 and grid.preamble_rows is not None:
                remedy += f"; if the names are there, add --header-row {grid_row_indices[0] + 1}"
            raise InputError(f"{location} may hold {group.description}, and no record; {remedy}")
        notes.append(f"skipped {location} as {group.description}; --odd-rows keep reads such rows")
    if non_data_groups:
        record_indices = np.setdiff1d(
            np.arange(len(grid_row_indices)),
            [r for group_to_skip in non_data_groups for r in group_to_skip.rows],
        )
        if not len(record_indices):
            raise make_no_records_error(grid.origin)
        columns, grid_row_indices = (
            {p: c.take_rows(record_indices) for p, c in columns.items()},
            grid_row_indices[record_indices],
        )
    return _build_named_table(grid, header, columns, grid_row_indices, notes)


def _load_columns(
    grid: Grid, header: Row, requested_columns: Collection[str] | None
) -> dict[int, TextColumn]:
    """Load only the `requested_columns` if they show that every row is a record, and else all."""

    def load_stripped(column_indices: Sequence[int]) -> dict[int, TextColumn]:
        columns = grid.load_columns(column_indices)
        check_size(grid.origin, row_count=len(columns[0]))
        return {
            column_index: column.strip_whitespace()
            for column_index, column in zip(column_indices, columns, strict=True)
        }

    if requested_columns is not None:
        # A total's label is in the first column, or beside it.
        names = {
            "",
            next(filter(None, header)).casefold(),
            *(n.strip().casefold() for n in requested_columns),
        }
        column_indices = [
            column_index for column_index, name in enumerate(header) if name.casefold() in names
        ]
        columns = load_stripped(column_indices)
        if len(column_indices) == len(header) or (
            not _find_blank_rows(header, columns).any()
            and has_records_at_both_ends(list(columns.values()))
            and not _find_non_data_groups(header, columns)
        ):
            return columns
    return load_stripped(range(len(header)))


def _find_non_data_groups(header: Row, columns: Mapping[int, TextColumn]) -> list[NonDataRows]:
    return find_non_data_rows(
        [header[column_index] for column_index in columns], list(columns.values())
    )


def _find_blank_rows(header: Row, columns: Mapping[int, TextColumn]) -> NDArray[np.bool_]:
    empty_masks = (
        column.match_rows("") for column_index, column in columns.items() if header[column_index]
    )
    return functools.reduce(operator.and_, empty_masks)


def _extract_titles(grid: Grid) -> list[str]:
    return [
        " ".join(" ".join(row).split()) for row in grid.preamble_rows or () if not is_blank(row)
    ]


def _check_header(grid: Grid, header: Row, columns: Mapping[int, TextColumn]) -> None:
    """Raise `InputError` if `header` may be the first record."""
    if grid.preamble_rows is None:
        return
    named_indices = [column_index for column_index, name in enumerate(header) if name]
    recurring_indices = [
        p for p in named_indices if p in columns and (columns[p].texts == header[p]).any()
    ]
    value_like_names = [
        header[p] for p in named_indices if p in recurring_indices or _NUMBER.fullmatch(header[p])
    ]
    row_number = len(grid.preamble_rows) + 1
    if value_like_names and (titles := _extract_titles(grid)):
        raise InputError(
            f"cannot tell which row of {grid.origin} is the header: the first, {titles[0]!r}, has "
            f"fewer cells than the rest, and row {row_number} looks like a record "
            f"({format_names(value_like_names, 3)}). Give the header's number as --header-row, or "
            "the --separator if the cells are cut wrongly"
        )
    # One name may equal a value by chance, and a checkbox column holds its own name.
    multi_valued_count = sum(
        np.count_nonzero(columns[p].texts != "") > 1 for p in recurring_indices
    )
    if (recurring_indices and len(value_like_names) == len(named_indices) > 2) or (
        multi_valued_count > 1 and 2 * len(value_like_names) > len(named_indices) > 2
    ):
        raise InputError(
            f"the header of {grid.origin} looks like a record: "
            f"{format_names([header[p] for p in recurring_indices], 3)} also occur as values. Add "
            f"a row that names the columns or, if this one does, add --header-row {row_number}"
        )


def _describe_rows(
    grid: Grid, columns: Mapping[int, TextColumn], rows: list[int], grid_row_indices: Index
) -> str:
    """Describe `rows` for a message: their numbers, counting any header, and some sample cells."""
    row_numbers = ", ".join(map(str, grid_row_indices[rows[:5]] + (grid.preamble_rows is not None)))
    cells = [
        cell[:40] for column in columns.values() for cell in column.get_cells(rows[:1]) if cell
    ]
    row_description = (
        f"row{'s' if len(rows) > 1 else ''} {row_numbers}{' and more' if len(rows) > 5 else ''}"
    )
    return f"{row_description} of {grid.origin} ({format_names(cells, 3)})"


def _build_named_table(
    grid: Grid,
    header: Row,
    columns: Mapping[int, TextColumn],
    grid_row_indices: Index,
    notes: list[str],
) -> TextTable:
    """Key `columns` by name, and record the errors that make a column unusable.

    `grid_row_indices` has the index in `grid` of each record.
    """
    columns_by_name: dict[str, TextColumn] = {}
    column_errors = {}
    placeholder = TextColumn.from_codes([""], np.zeros(len(grid_row_indices), np.uint8))
    for column_index, name in enumerate(header):
        column = columns.get(column_index, placeholder)
        if name and not columns_by_name.setdefault(name, column).has_same_cells(column):
            column_errors[name] = (
                "the header has this name twice; give each column a name of its own"
            )
        elif name and column is placeholder:
            column_errors[name] = "it was not read"
    unnamed_columns = [
        str(p + 1) for p, column in columns.items() if not header[p] and (column.texts != "").any()
    ]
    if unnamed_columns:
        notes.append(
            f"{grid.origin}: left out what has no name in the header, such as row numbers "
            f"(column {', '.join(unnamed_columns)}); name a column to use it"
        )
    is_record = np.zeros(grid_row_indices[-1] + 1, np.bool_)
    is_record[grid_row_indices] = True
    for cell_error in grid.cell_errors:
        names = [
            header[p]
            for p in cell_error.columns
            if p < len(header) and header[p] not in column_errors
        ]
        if names and any(is_record[row] for row in cell_error.rows if row < len(is_record)):
            column_errors |= dict.fromkeys(names, cell_error.reason)
    return TextTable(grid.origin, len(grid_row_indices), columns_by_name, notes, column_errors)
