"""Formatting of user-supplied names and of counts for display."""

import textwrap
import unicodedata
from collections.abc import Collection, Iterable

# Unicode categories: control, format, surrogate, unassigned, line and paragraph separator.
_NONPRINTING_CATEGORIES = {"Cc", "Cf", "Cs", "Cn", "Zl", "Zp"}
# These format characters are part of ordinary Persian and Indic spelling.
_JOINERS = "\u200c\u200d"


def escape_control_characters(name: str) -> str:
    """Return `name` with control characters escaped, to prevent terminal escape injection."""
    if name.isprintable():
        return name
    return "".join(
        ascii(c)[1:-1]
        if unicodedata.category(c) in _NONPRINTING_CATEGORIES and c not in _JOINERS
        else c
        for c in name
    )


def compute_display_width(text: str) -> int:
    """Return the number of terminal columns that `text` occupies."""
    return sum(
        2 if unicodedata.east_asian_width(c) in "WF" else 1
        for c in text
        if not unicodedata.combining(c)
    )


def format_names(names: Collection[str], max_names: int = 12) -> str:
    formatted_names = ", ".join(repr(name) for name in list(names)[:max_names]) or "none"
    return (
        formatted_names
        if len(names) <= max_names
        else f"{formatted_names} and {len(names) - max_names} more"
    )


def format_paragraph(heading: str, lines: Iterable[str]) -> str:
    """Return `lines` indented under `heading`, and wrapped for a terminal."""
    wrapped_lines = (
        textwrap.fill(line, 98, initial_indent="  ", subsequent_indent=" " * 6) for line in lines
    )
    return "\n".join([heading, *wrapped_lines])


def format_arc(arc: tuple[str, str]) -> str:
    return f"{escape_control_characters(arc[0])} → {escape_control_characters(arc[1])}"


def format_count(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"
