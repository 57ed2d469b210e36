"""Heuristic detection of non-data rows: labels under the header, totals and footnotes."""

import contextlib
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from duobayes.core.data.columns.encoding import UnusableColumnError
from duobayes.core.data.columns.numbers import Floats, is_missing_token, is_number, parse_numbers
from duobayes.core.data.text_table import TextColumn

# At either end of the table: the number of candidate rows, and of rows in the comparison window.
_MAX_NON_DATA_ROWS, _WINDOW_ROWS = 4, 60
_MIN_ROWS_TO_DETECT_LABELS, _MIN_ROWS_TO_DETECT_OUTLIERS = 4, 20
_DIGIT = re.compile(r"\d")
_LABEL = re.compile(
    r"\W*+\w.*\?|#[a-z_]+( ?\+\w+)*|-{3,}|(open-ended )?response"
    r"|\(?\d+ (rows?|records?)\b.*|(source|notes?):.*|\{.ImportId.*",
    re.IGNORECASE | re.DOTALL,
)
_TOTAL = re.compile(
    r"(.* )?(sub-?)?tota(ls?|le|al|ux)(\W.*)?|sum|all|overall|mean|average|"
    r"(zwischen)?summe|(ins)?gesamt\w*|ergebnis|somme|suma|summa|合計|合计|总计|итого",
    re.IGNORECASE,
)

Row = Sequence[str]


class NonDataRows(NamedTuple):
    """The indices of `rows` that match `description`. Unless `is_certain`, it is a heuristic."""

    rows: list[int]
    description: str
    is_certain: bool = False


def find_non_data_rows(header: Row, columns: Sequence[TextColumn]) -> list[NonDataRows]:
    if len(columns[0]) < 3:
        return []
    head_rows, tail_rows = _get_head_and_tail(columns)
    groups: list[NonDataRows] = []
    for group in (
        *_find_repeated_headers(header, columns),
        *_find_total_rows(columns, head_rows, tail_rows),
        *_find_label_rows(header, head_rows),
        *_find_footnotes(header, tail_rows, len(columns[0])),
    ):
        if rows := sorted(
            set(group.rows).difference(*(previous_group.rows for previous_group in groups))
        ):
            groups.append(group._replace(rows=rows))
    return groups


def has_records_at_both_ends(columns: Sequence[TextColumn]) -> bool:
    """Whether `columns` prove that the first and last rows are records, whatever others hold."""
    return len(columns[0]) > 2 and all(
        all(rows[0]) and _has_data(rows[0], rows[1:]) for rows in _get_head_and_tail(columns)
    )


def _get_head_and_tail(columns: Sequence[TextColumn]) -> tuple[list[Row], list[Row]]:
    """Return the first `_WINDOW_ROWS` rows, and the last `_WINDOW_ROWS` in reverse order."""
    head_rows, tail_rows = (
        list[Row](zip(*(column.get_cells(rows) for column in columns), strict=True))
        for rows in (slice(_WINDOW_ROWS), slice(None, -_WINDOW_ROWS - 1, -1))
    )
    return head_rows, tail_rows


def _find_repeated_headers(header: Row, columns: Sequence[TextColumn]) -> Iterator[NonDataRows]:
    if len(header) > 1 and not any(map(is_number, header)):
        matches_header = np.ones(len(columns[0]), np.bool_)
        for name, column in zip(header, columns, strict=True):
            if name and not (matches_header := matches_header & column.match_rows(name)).any():
                return
        yield NonDataRows(np.flatnonzero(matches_header).tolist(), "a second copy of the header")


def _find_label_rows(header: Row, head_rows: list[Row]) -> Iterator[NonDataRows]:
    for row_index, row in enumerate(head_rows[:2]):
        if any(cell.startswith('{"ImportId":') for cell in row):
            is_certain = not _has_data(head_rows[0], head_rows[1:])
            yield NonDataRows(
                list(range(row_index + 1)), "the labels that Qualtrics adds", is_certain
            )
    if count := _count_leading_non_data_rows(header, head_rows):
        yield NonDataRows(list(range(count)), "labels, or a second row of the header")


def _find_footnotes(header: Row, tail_rows: list[Row], row_count: int) -> Iterator[NonDataRows]:
    if count := _count_leading_non_data_rows(header, tail_rows):
        yield NonDataRows(list(range(row_count - count, row_count)), "a footnote")


def _count_leading_non_data_rows(header: Row, rows: list[Row]) -> int:
    """Count the leading `rows` that have no data-like cell and some label-like cells."""
    max_count = min(_MAX_NON_DATA_ROWS, len(rows) // 3)
    for row_index, row in enumerate(rows[:max_count]):
        if _has_data(row, rows[row_index + 1 :]):
            return row_index
        reference_columns = zip(*rows[max_count:], strict=True)
        if sum(map(_score_cell_anomaly, header, row, reference_columns)) < 2:
            return row_index
    return max_count


def _has_data(row: Row, other_rows: list[Row]) -> bool:
    for cell, column in zip(row, zip(*other_rows, strict=True), strict=True):
        # A checkbox column may hold nothing but its own label.
        is_repeated = cell in column and not {cell, ""}.issuperset(column)
        if cell and (is_repeated or is_number(cell)):
            return True
    return False


def _score_cell_anomaly(name: str, cell: str, reference_cells: Sequence[str]) -> int:
    """Return 2 if `cell` looks like a label, 1 if it is only the sole unique value, and else 0."""
    values = Counter(text for text in reference_cells if not is_missing_token(text))
    if is_missing_token(cell) or not values or (name and cell in values):
        return 0
    if (
        _LABEL.fullmatch(cell)
        or _normalize_label(cell) == _normalize_label(name) != ""
        or (not name and [*values] == [cell])
    ):
        return 2
    if values.total() >= _MIN_ROWS_TO_DETECT_LABELS and (
        (not _DIGIT.search(cell) and all(map(_DIGIT.search, values)))
        or (" " in cell and len(cell) > 2 * max(map(len, values)))
    ):
        return 2
    return len(reference_cells) >= _MIN_ROWS_TO_DETECT_OUTLIERS and min(values.values()) > 1


def _normalize_label(text: str) -> str:
    return "".join(filter(str.isalnum, text.casefold()))


def _find_total_rows(
    columns: Sequence[TextColumn], head_rows: list[Row], tail_rows: list[Row]
) -> Iterator[NonDataRows]:
    last_index = len(columns[0]) - 1
    for column_index, column in enumerate(columns):
        if any(
            _is_total_row(row, column_index)
            for row in (head_rows[0], *tail_rows[:_MAX_NON_DATA_ROWS])
        ):
            is_label = np.array([bool(_TOTAL.fullmatch(text)) for text in column.texts.tolist()])
            rows = np.flatnonzero(is_label[column.index]).tolist()
            if _are_distinct_from_records(columns, rows, column_index):
                is_certain = (
                    rows == [last_index]
                    and not any(tail_rows[0][:column_index])
                    and _has_trailing_sum(columns, tail_rows)
                )
                yield NonDataRows(rows, "totals", is_certain)
    # With neither a label nor an empty cell, a sum of few terms may be a coincidence.
    min_terms = 5 if all(tail_rows[0]) else 3
    if all(map(is_number, filter(None, tail_rows[0]))) and _has_trailing_sum(
        columns, tail_rows, min_terms
    ):
        yield NonDataRows([last_index], "totals")


def _is_total_row(row: Row, label_index: int) -> bool:
    """Whether `row` has a word such as Total at `label_index`, and otherwise only numbers."""
    if not _TOTAL.fullmatch(row[label_index]):
        return False
    return all(
        is_missing_token(cell) or _TOTAL.fullmatch(cell) or is_number(cell.strip("$€£% "))
        for cell in row
    )


def _are_distinct_from_records(
    columns: Sequence[TextColumn], rows: list[int], label_index: int
) -> bool:
    """Whether `rows` differ from the records, since a word such as Total may also be a state."""
    cells = [column.get_cells(rows) for column in columns]
    if not all(_is_total_row(row, label_index) for row in zip(*cells, strict=True)):
        return False
    return len(set(cells[label_index])) == len(rows) or any(
        not any(candidate_cells) and column.match_rows("").sum() == len(rows)
        for candidate_cells, column in zip(cells, columns, strict=True)
    )


def _has_trailing_sum(
    columns: Sequence[TextColumn], tail_rows: list[Row], min_terms: int = 3
) -> bool:
    """Whether some column ends in the sum of at least `min_terms` numbers, none negative."""
    for column, (cell, *preceding_cells) in zip(columns, zip(*tail_rows, strict=True), strict=True):
        # Most columns are ruled out by their last rows, and need not be parsed in full.
        if not is_number(cell) or cell in preceding_cells:
            continue
        if (tail_values := _parse_numbers_or_zeros([*preceding_cells, cell]))[
            -1
        ] and _compute_sum_residual(tail_values) >= 0:
            values = _parse_numbers_or_zeros(column.texts.tolist())[column.index]
            if (
                values.min() >= 0
                and np.count_nonzero(values) > min_terms
                and not _compute_sum_residual(values)
            ):
                return True
    return False


def _compute_sum_residual(values: Floats) -> float:
    """Return the last of `values` minus the sum of the others, or 0 within rounding error."""
    total = float(values[:-1].sum())
    return 0 if math.isclose(values[-1], total) else float(values[-1]) - total


def _parse_numbers_or_zeros(texts: Sequence[str]) -> Floats:
    """Parse `texts`, with 0 for missing values. Return all zeros if they are not numeric."""
    for mark in ".,":
        with contextlib.suppress(UnusableColumnError):
            return np.nan_to_num(parse_numbers(texts, mark))
    return np.zeros(len(texts))
