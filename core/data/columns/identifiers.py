"""Parsing, normalising, validating and sorting a table's record IDs."""

import hashlib
import re
import unicodedata
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from duobayes.core.data.columns import dates
from duobayes.core.data.columns.encoding import MISSING, UnusableColumnError
from duobayes.core.data.columns.header_match import HeaderMatch
from duobayes.core.data.columns.id_parts import (
    EXACT,
    IdColumns,
    IdPart,
    get_part_kinds,
    parse_id_parts,
)
from duobayes.core.data.text_table import Index, TextColumn, Texts, TextTable, encode_utf8
from duobayes.core.errors import InputError
from duobayes.core.text import format_names

Ids = NDArray[np.bytes_]

MAX_ID_BYTES = 128

# Letters that Unicode does not decompose into a base letter and an accent, and apostrophes that it
# counts as letters. The marks of other scripts, such as Indic vowels, are not accents.
_ACCENT_FOLDING = str.maketrans(
    dict(zip("øłđðħı", "olddhi", strict=True))
    | {"æ": "ae", "œ": "oe", "þ": "th"}
    | dict.fromkeys([*"ʻʼʹʾʿ", *map(chr, range(0x300, 0x370))], "")
)
_NOT_ALPHANUMERIC = re.compile("[^a-z0-9]")
_DIGITS = re.compile(r"([0-9]+)[.,]00?|([0-9][-0-9 ./,]*)")


class RecordIds:
    """The ID of each row of a table. `parts` have the table's headers and any date format.

    With `format_frozen`, a date whose day and month could be swapped needs an explicit format.
    """

    def __init__(
        self,
        table: TextTable,
        columns: IdColumns,
        header_match: HeaderMatch | None = None,
        format_frozen: bool = False,
    ) -> None:
        self._table, self._format_frozen = table, format_frozen
        header_match = header_match or HeaderMatch(table, {}, {})
        resolved_parts = [
            part._replace(column=_resolve_header(part, header_match))
            for part in parse_id_parts(columns)
        ]
        self.headers = [part.column for part in resolved_parts]
        if len(set(self.headers)) < len(resolved_parts):
            raise InputError(
                f"the ID has {format_names(self.headers)}; name each of its columns once"
            )
        table.check_column_errors(self.headers)
        self._location = (
            f"in column{'s' if len(resolved_parts) > 1 else ''} {format_names(self.headers)} of "
            f"{table.origin}"
        )
        self.parts, part_columns = zip(*map(self._read_part, resolved_parts), strict=True)
        self._ids = (
            self._encode_exact_ids(part_columns[0])
            if get_part_kinds(self.parts) == (EXACT,)
            else _join_id_parts(part_columns)
        )

    def get_row_ids(self) -> Ids:
        return self._ids

    def get_distinct_ids(self) -> Ids:
        return np.unique(self._ids)

    def sort_ids(self) -> tuple[Ids, Index]:
        """Return the UTF-8 IDs in bytewise order, and their row indices. Duplicates raise."""
        order = _argsort_bytewise(self._ids)
        ids = self._ids[order]
        if (is_duplicate := ids[1:] == ids[:-1]).any():
            first_duplicate = self._ids[order[1:][is_duplicate].min()]
            raise self._make_duplicate_error(*np.flatnonzero(self._ids == first_duplicate)[:2])
        return ids, order

    def iter_warnings(self) -> Iterator[str]:
        """Yield warnings about corruption that may prevent matching the peer's IDs."""
        for part in self.parts:
            if part.kind == EXACT and (
                corruption := _detect_numeric_corruption(self._table.columns[part.column].texts)
            ):
                yield (
                    f"the IDs in column {part.column!r} {corruption}, and may not match the other "
                    f"holder's; export them as text, or have both read them as {part.column}:digits"
                )

    def _read_part(self, part: IdPart) -> tuple[IdPart, TextColumn]:
        column = self._table.columns[part.column]
        try:
            if part.kind == "date":
                part, days = self._normalize_dates(part, column.texts.tolist())
                column = TextColumn.from_codes(days, column.index)
            elif part.kind != EXACT:
                normalize = _normalize_text if part.kind == "text" else _normalize_digits
                column = TextColumn.from_codes(
                    [*map(normalize, column.texts.tolist())], column.index
                )
        except UnusableColumnError as error:
            origin = self._table.origin
            raise InputError(
                f"cannot read the IDs in column {part.column!r} of {origin}: {error}"
            ) from None
        if (is_empty := (column.texts == "")[column.index]).any():
            row = int(is_empty.argmax())
            cell = self._get_cell(part.column, row)
            raise InputError(
                f"record {row + 1:,} has an empty ID in column {part.column!r} of "
                f"{self._table.origin}{f', since {cell!r} reads as nothing' if cell else ''} "
                f"({is_empty.sum():,} in all); give each record an ID, or remove it"
            )
        return part, column

    def _normalize_dates(self, part: IdPart, texts: list[str]) -> tuple[IdPart, list[str]]:
        format_detector = dates.make_date_format_detector(
            "day", part.date_format, is_first_file=not self._format_frozen
        )
        try:
            days = dates.compute_date_labels(texts, "day", format_detector)
        except UnusableColumnError as error:
            cause = str(error).rpartition("; ")[0]
            raise UnusableColumnError(
                f"{cause}; correct it, or give the format as in {part.column}:date:%d/%m/%Y"
            ) from None
        if format_detector.fixed_format != part.date_format and dates.is_day_month_swappable(
            format_detector.fixed_format or ""
        ):
            part_with_format = part._replace(date_format=format_detector.fixed_format)
            if self._format_frozen:
                raise UnusableColumnError(
                    f"earlier files had no dates like these; if {format_detector.fixed_format} is "
                    f"their format, give that part of the ID as {part_with_format} (for a holder, "
                    "under id_column)"
                )
            part = part_with_format
        return part, ["" if day == MISSING else day for day in days]

    def _encode_exact_ids(self, column: TextColumn) -> Ids:
        # Characters are counted first, since one long cell would set the width of every row.
        lengths = np.strings.str_len(column.texts)
        if lengths.max() <= MAX_ID_BYTES:
            ids = encode_utf8(column.texts)
            lengths = np.strings.str_len(ids)
        if lengths.max() > MAX_ID_BYTES:
            raise InputError(
                f"the ID that starts {column.texts[lengths.argmax()][:20]!r} {self._location} is "
                f"longer than {MAX_ID_BYTES} bytes, the limit; use shorter IDs, such as their "
                "SHA-256 digests, or read them as :text"
            )
        return ids[column.index]

    def _make_duplicate_error(self, first_row: int, second_row: int) -> InputError:
        first_id, second_id = (
            format_names([self._get_cell(h, row) for h in self.headers])
            for row in (first_row, second_row)
        )
        problem = (
            f"the ID {first_id} is repeated"
            if first_id == second_id
            else f"{first_id} and {second_id} read as one ID"
        )
        return InputError(
            f"{problem} {self._location}, in records {first_row + 1:,} and {second_row + 1:,}; "
            "keep one row for each ID, or give a further --id column that tells them apart"
        )

    def _get_cell(self, header: str, row: int) -> str:
        return self._table.columns[header].get_cells([row])[0]


def is_member(ids: Ids, sorted_ids: Ids) -> NDArray[np.bool_]:
    if not len(sorted_ids):
        return np.zeros(len(ids), np.bool_)
    return np.equal(sorted_ids.take(np.searchsorted(sorted_ids, ids), mode="clip"), ids)


def shrink_itemsize(ids: Ids) -> Ids:
    """Return `ids` with an item size equal to the length of the longest ID."""
    return ids.astype(f"S{np.strings.str_len(ids).max(initial=1)}")


def _resolve_header(part: IdPart, header_match: HeaderMatch) -> str:
    if not header_match.find_headers([part.column]):
        if "," in part.column:
            raise InputError(
                f"there is no column {part.column!r} {header_match.location}; for an ID of "
                "several columns, give --id once for each, or a list in Python and in id_column"
            )
        if header_match.find_headers([part.column.partition(":")[0]]):
            raise InputError(
                f"{part.column!r} is no way to read an ID; after the column's name, give :text, "
                ":date or :digits"
            )
    return header_match.require_header(part.column)


def _normalize_text(text: str) -> str:
    """Return the letters and digits of `text`, case-folded and without accents."""
    if text.isascii():
        return _NOT_ALPHANUMERIC.sub("", text.lower())
    decomposed = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", text).casefold())
    return "".join(
        c for c in decomposed.translate(_ACCENT_FOLDING) if unicodedata.category(c)[0] in "LMN"
    )


def _normalize_digits(text: str) -> str:
    if not text:
        return text
    if not (digits_match := _DIGITS.fullmatch(text)):
        raise UnusableColumnError(
            f"{text!r} is not digits; if a spreadsheet has rounded it, export the column as text, "
            "and if IDs have letters, read them as :text"
        )
    return _NOT_ALPHANUMERIC.sub("", digits_match[1] or digits_match[2]).lstrip("0") or "0"


def _join_id_parts(columns: tuple[TextColumn, ...]) -> Ids:
    """Join the escaped parts with "|". Both holders must produce identical bytes."""
    escaped = (
        np.strings.replace(np.strings.replace(c.texts, "\\", "\\\\"), "|", "\\|")[c.index]
        for c in columns
    )
    texts = next(escaped)
    for part in escaped:
        texts = np.strings.add(np.strings.add(texts, "|"), part)
    # A character takes at most four bytes.
    for row in np.flatnonzero(np.strings.str_len(texts) > MAX_ID_BYTES // 4).tolist():
        if len(content := texts[row].encode()) > MAX_ID_BYTES:
            # No escaped part starts like this.
            texts[row] = "\\#" + hashlib.sha256(content).hexdigest()
    return encode_utf8(texts)


def _detect_numeric_corruption(texts: Texts) -> str | None:
    """Describe any sign that a program converted the distinct IDs `texts` to numbers."""
    if not np.strings.isdigit(texts).all():
        if re.fullmatch(r"\d+\.0", texts[0]) and np.strings.endswith(texts, ".0").all():
            return "end in .0, as if they had been saved as numbers"
        return None
    lengths, is_zero_padded = (
        np.strings.str_len(texts),
        np.strings.startswith(texts, "0") & (texts != "0"),
    )
    max_length = int(lengths.max())
    if is_zero_padded.any():
        has_short_ids = (lengths < lengths[is_zero_padded].min()).any()
    else:
        # Sequential IDs vary in length without any corruption.
        largest_id = max(texts[lengths == max_length].tolist())
        has_short_ids = (
            max_length >= 4 and lengths.min() < max_length and float(largest_id) > 10 * len(texts)
        )
    if not has_short_ids:
        return None
    example = str(texts[lengths.argmin()])
    return f"look as if some lost leading zeros: {example!r} is short of {max_length} digits"


def _argsort_bytewise(ids: Ids) -> Index:
    if ids.itemsize > 8:
        return np.argsort(ids, kind="stable")
    # Big-endian integers sort like their bytes, and several times faster.
    return np.argsort(ids.astype("S8").view(">u8").astype(np.uint64))
