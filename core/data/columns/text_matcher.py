"""Matches a cell to an equivalent text in a setting or in a column's states."""

import datetime
import re
import unicodedata
from collections.abc import Callable, Hashable, Mapping

from duobayes.core.data.columns import dates, numbers
from duobayes.core.data.columns.settings import ColumnSettings

_match_unambiguous_number = re.compile(r"-?[0-9]+(\.([0-9]{1,2}|[0-9]{4,}))?").fullmatch
_ZERO_PADDED = re.compile(r"0\d")
# Above this many digits, distinct integers may round to one float.
_MAX_EXACT_DIGITS = 15


def normalize_text(text: str, settings: ColumnSettings) -> str:
    """Return `text` in NFC, case-folded if `settings.case` is "ignore"."""
    text = unicodedata.normalize("NFC", text)
    return text.casefold() if settings.case == "ignore" else text


class TextMatcher:
    """Looks up the keys of `targets` by normalised text or by parsed value.

    Programs differ in how they format numbers, dates and booleans. Numbers are compared only if
    `get_decimal_mark` is given; it is called when a cell such as 1,000 is ambiguous.
    """

    def __init__(
        self,
        targets: Mapping[str, str],
        settings: ColumnSettings,
        get_decimal_mark: Callable[[], str] | None,
    ) -> None:
        self._settings, self._get_decimal_mark, self._type = (
            settings,
            get_decimal_mark,
            settings.implied_type,
        )
        self._by_text = {normalize_text(text, settings): text for text in targets}
        texts_by_value: dict[Hashable, dict[str, str]] = {}
        for text, target in targets.items():
            for value in self._parse_dates(text) or self._parse_values(text)[:1]:
                texts_by_value.setdefault(value, {})[target] = text
        self._by_value = {
            value: text
            for value, text_by_target in texts_by_value.items()
            if len(text_by_target) == 1
            for text in text_by_target.values()
        }
        days = (value for value in self._by_value if isinstance(value, datetime.date))
        has_two_digit_year = "%y" in (settings.date_format or "")
        self._years = {
            f"{day.year % 100:02}" if has_two_digit_year else f"{day.year:04}" for day in days
        }

    def find_key(self, cell: str, by_value: bool) -> str | None:
        """Return the key with the text of `cell` or else, if `by_value`, with its value."""
        key = self.find_by_text(cell)
        return self.find_by_value(cell) if key is None and by_value else key

    def find_by_text(self, cell: str) -> str | None:
        return self._by_text.get(normalize_text(cell, self._settings))

    def find_by_value(self, cell: str) -> str | None:
        if not self._by_value:
            return None
        # Fast path for most cells of a numeric column.
        if (
            _match_unambiguous_number(cell)
            and float(cell) not in self._by_value
            and not self._years
        ):
            return None
        # Parsing a date is slow, and most cells are of other years.
        may_be_date = self._years and any(year in cell for year in self._years)
        values = (may_be_date and self._parse_dates(cell)) or self._parse_values(cell)
        if (
            len(values) > 1
            and self._get_decimal_mark
            and not self._by_value.keys().isdisjoint(values)
        ):
            return self._by_value.get(numbers.parse_number(cell, self._get_decimal_mark()))
        return self._by_value.get(values[0]) if len(values) == 1 else None

    def _parse_dates(self, text: str) -> list[Hashable]:
        if self._type != "date":
            return []
        days = dates.parse_candidate_dates(text, self._settings.date_format)
        return [*days] if len(days) == 1 else []

    def _parse_values(self, text: str) -> list[Hashable]:
        """Return the possible values of `text`, with the decimal-point interpretation first."""
        settings = self._settings
        if text.lower() in ("true", "false"):
            return [text.lower()] if settings.case == "auto" else []
        is_code = _ZERO_PADDED.match(text) and self._type != "number"
        is_long = len(text) > _MAX_EXACT_DIGITS and len(text.partition(".")[0]) > _MAX_EXACT_DIGITS
        if not self._get_decimal_mark or is_code or is_long:
            return []
        candidates = (numbers.parse_number(text, mark) for mark in settings.decimal or ".,")
        return [value for value in dict.fromkeys(candidates) if value is not None]
