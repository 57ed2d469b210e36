"""Parsing dates in common formats, and labelling each with its period."""

import datetime
import functools
import itertools
import re
from collections.abc import Callable, Sequence

from duobayes.core.data.columns.encoding import MISSING, UnusableColumnError
from duobayes.core.data.columns.formats import FormatDetector, Notation
from duobayes.core.data.columns.numbers import is_missing_token

# Two-digit years have an ambiguous century, so they need a declared format.
_FORMATS = (
    *(f"%Y{s}%m{s}%d" for s in ("-", "/", ".", "")),
    *(f"%d{s}%m{s}%Y" for s in "-/."),
    *(f"%m{s}%d{s}%Y" for s in "-/."),
    *("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d%b%Y", "%d/%b/%Y", "%Y-%b-%d"),
    *("%b %d, %Y", "%B %d, %Y", "%b %d %Y", "%B %d %Y", "%A, %B %d, %Y"),
)
# SAS puts a colon before the time, and Oracle separates the time's fields with dots.
_TIME = re.compile(
    r"(T|:|,? +)\d\d?(:\d\d(:\d\d)?|\.\d\d\.\d\d)([.,]\d+)?"
    r" ?([AP]M)? ?(Z|[A-Z]{3,4}|[-+]\d\d(:?\d\d)?)?$",
    re.I,
)
_NULL_DATE = "0000-00-00"  # MySQL's
_WEEKDAYS = ("1-Mon", "2-Tue", "3-Wed", "4-Thu", "5-Fri", "6-Sat", "7-Sun")
_UNITS: dict[str, Callable[[datetime.date], str]] = {
    "year": lambda day: f"{day.year:04}",
    "quarter": lambda day: f"{day.year:04}-Q{(day.month + 2) // 3}",
    "month": lambda day: f"{day.year:04}-{day.month:02}",
    "day": lambda day: day.isoformat(),
    "month_of_year": lambda day: f"{day.month:02}",
    "weekday": lambda day: _WEEKDAYS[day.weekday()],
}


def parse_candidate_dates(text: str, date_format: str | None = None) -> set[datetime.date]:
    """Return the dates that `text` could denote, without regard to the rest of its column."""
    if date_format and (day := _parse_date(_strip_time(text, date_format), date_format)):
        return {day}
    text = _TIME.sub("", text)
    return {day for candidate_format in _FORMATS if (day := _parse_date(text, candidate_format))}


def make_date_format_detector(
    unit: str, fixed_format: str | None, is_first_file: bool
) -> FormatDetector:
    """Build a detector that treats formats as equivalent if they give the same `unit` periods."""

    def parse_period(text: str, date_format: str) -> str | None:
        day = _parse_date(text, date_format)
        return _UNITS[unit](day) if day else None

    notation = Notation(
        "date_format",
        parse_period,
        functools.partial(_infer_date_formats, parse_period),
        _swap_day_and_month,
    )
    return FormatDetector(notation, fixed_format, is_first_file)


def compute_date_labels(
    texts: Sequence[str], unit: str, date_format: str | FormatDetector
) -> list[str]:
    """Label each of `texts` with its `unit` period, ignoring any time of day.

    `date_format` is a declared format or a detector that infers one.
    """
    texts = [_strip_time(text, date_format) for text in texts]
    date_texts = [
        text for text in dict.fromkeys(texts) if not is_missing_token(text) and text != _NULL_DATE
    ]
    resolved_format = (
        date_format.detect_format(date_texts)
        if isinstance(date_format, FormatDetector)
        else date_format
    )
    label_by_text = {}
    for text in date_texts:
        if not (day := _parse_date(text, resolved_format)):
            raise UnusableColumnError(_describe_invalid_date(text))
        label_by_text[text] = _UNITS[unit](day)
    return [label_by_text.get(text, MISSING) for text in texts]


def label_date(text: str, unit: str, date_format: str, is_declared: bool) -> str | None:
    """Return the `unit` period of `text` alone, or None if it is no date or is ambiguous.

    Unless `date_format` `is_declared`, a text that does not fit it may have any common format.
    """
    if is_missing_token(text) or text == _NULL_DATE:
        return MISSING
    if day := _parse_date(_strip_time(text, date_format), date_format):
        return _UNITS[unit](day)
    periods = set() if is_declared else set(map(_UNITS[unit], parse_candidate_dates(text)))
    return periods.pop() if len(periods) == 1 else None


def match_swappable_formats(texts: Sequence[str]) -> dict[str, list[bool]]:
    """Return, for each common format whose day and month can be swapped, which `texts` fit it."""
    dates = [_TIME.sub("", text) for text in texts]
    return {
        date_format: [bool(_parse_date(text, date_format)) for text in dates]
        for date_format in filter(is_day_month_swappable, _FORMATS)
    }


def _strip_time(text: str, date_format: str | FormatDetector | None) -> str:
    """Remove the time of day from `text`, unless a declared `date_format` includes it."""
    has_time = isinstance(date_format, str) and any(f in date_format for f in ("%H", "%I", "%X"))
    return text if has_time else _TIME.sub("", text)


def _infer_date_formats(
    parse_period: Callable[[str, str], str | None], date_texts: Sequence[str]
) -> list[str]:
    labels_by_format = {
        date_format: list(
            itertools.takewhile(
                bool, (parse_period(date_text, date_format) for date_text in date_texts)
            )
        )
        for date_format in _FORMATS
    }
    matching_formats = {
        date_format: labels
        for date_format, labels in labels_by_format.items()
        if len(labels) == len(date_texts)
    }
    if not matching_formats:
        raise UnusableColumnError(
            _describe_invalid_date(date_texts[max(map(len, labels_by_format.values()))])
        )
    for date_text, *labels in zip(date_texts, *matching_formats.values(), strict=True):
        if len(set(labels)) > 1:
            first, second = matching_formats
            raise UnusableColumnError(
                f"{date_text!r} could have the day or the month first; "
                f'set date_format = "{first}" or "{second}"'
            )
    return list(matching_formats)


def _describe_invalid_date(text: str) -> str:
    if re.fullmatch(r"-?\d+(\.\d+)?", text) and len(text) not in (6, 8):
        return (
            f"{text!r} is a number, and programs count days or seconds from different dates; "
            "export the column as dates, list this under missing, or set its date_format"
        )
    return (
        f"{text!r} is not a date, or not written like the others; "
        'list it under missing, or set a format such as date_format = "%d/%m/%y"'
    )


def is_day_month_swappable(date_format: str) -> bool:
    return _swap_day_and_month(date_format) != date_format


def _swap_day_and_month(date_format: str) -> str:
    return re.sub(r"^%([dm])(.)%([dm])", r"%\3\2%\1", date_format)


def _parse_date(text: str, date_format: str) -> datetime.date | None:
    if date_format == "%Y%m%d" and len(text) != 8:  # Without separators, fields need fixed lengths.
        return None
    try:
        return datetime.datetime.strptime(text, date_format).date()
    except (ValueError, re.error):  # A format that repeats a field fails as a regular expression.
        return None
