"""Conversion of Python values to their canonical CSV text."""

import datetime
import decimal
import re

import numpy as np


def format_cell(cell: object) -> str:
    """Format `cell` as DuckDB does, so that a data frame and its Parquet file read identically."""
    match cell:
        case str():
            return str(cell)
        case None:
            return ""
        case bool() | np.bool_():
            return str(cell).lower()
        case float() | np.floating():
            return "" if cell != cell else str(cell).removesuffix(".0")
        case decimal.Decimal():
            return "" if cell.is_nan() else f"{cell:f}"
        case datetime.datetime() | datetime.time():
            return _strip_fractional_zeros(str(cell.replace(tzinfo=None))).removesuffix(" 00:00:00")
        case datetime.timedelta():
            return _format_duration(cell)
        case bytes() | bytearray():
            return _decode_bytes(cell)
        case list() | np.ndarray():
            return f"[{', '.join(map(format_cell, cell))}]"
        case dict():
            return "{" + ", ".join(f"{k!r}: {format_cell(v)}" for k, v in cell.items()) + "}"
    return str(cell)


def _strip_fractional_zeros(text: str) -> str:
    return text.rstrip("0") if "." in text else text


def _format_duration(duration: datetime.timedelta) -> str:
    sign, duration = ("-" if duration.days < 0 else ""), abs(duration)
    days = f"{sign}{duration.days} day{'s' if duration.days != 1 else ''}" if duration.days else ""
    if days and not (duration.seconds or duration.microseconds):
        return days
    remainder = datetime.datetime.min + datetime.timedelta(
        0, duration.seconds, duration.microseconds
    )
    return f"{days} {sign}{_strip_fractional_zeros(str(remainder.time()))}".lstrip()


def _decode_bytes(cell: bytes | bytearray) -> str:
    try:
        return cell.decode()
    except UnicodeDecodeError:
        return re.sub(rb"""[^ -~]|["'\\]""", lambda byte: b"\\x%02X" % byte[0][0], cell).decode()
