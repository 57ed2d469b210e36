"""Fixes a column's decimal mark or date format, so that no record changes how another is parsed."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from duobayes.core.data.columns.encoding import UnusableColumnError

# Fewer mismatches than this may be typos, and must not change how the other values are parsed.
_MIN_MISMATCHES_TO_SWITCH = 10


class Notation(NamedTuple):
    """The formats of one value type, and the `setting` that selects one.

    `parse_value` returns None for a text that is not in the format. `infer_formats` lists the
    formats that match all texts and parse them identically, or raises. `get_confusable_format`
    returns the format that is easily mistaken for a given one.
    """

    setting: str
    parse_value: Callable[[str, str], object]
    infer_formats: Callable[[Sequence[str]], Sequence[str]]
    get_confusable_format: Callable[[str], str]


class FormatDetector:
    """Detects the format of one column, and retains it as `fixed_format` once it is determined.

    With `is_first_file`, the format is inferred freely. A later file changes it only if it must,
    and the caller has to obtain the holder's consent to that.
    """

    def __init__(self, notation: Notation, fixed_format: str | None, is_first_file: bool) -> None:
        self.fixed_format = fixed_format
        self._notation = notation
        self._is_first_file = is_first_file

    def detect_format(self, texts: Sequence[str]) -> str:
        """Return a format that matches all `texts`, updating `fixed_format` if necessary."""
        setting, parse_value, infer_formats, get_confusable_format = self._notation
        fixed_format = self.fixed_format
        mismatches = (
            [text for text in texts if parse_value(text, fixed_format) is None]
            if fixed_format
            else []
        )
        if fixed_format and not mismatches:
            return fixed_format
        candidate, *equivalent_formats = infer_formats(texts)
        if equivalent_formats:
            return candidate
        alternative, ambiguous_text = fixed_format or get_confusable_format(candidate), None
        if not self._is_first_file:
            ambiguous_texts = (
                t
                for t in texts
                if parse_value(t, alternative) not in (None, parse_value(t, candidate))
            )
            ambiguous_text = next(ambiguous_texts, None)
        if fixed_format and ambiguous_text and len(mismatches) < _MIN_MISMATCHES_TO_SWITCH:
            raise UnusableColumnError(
                f'{mismatches[0]!r} does not fit {setting} = "{fixed_format}", which it '
                "has had so far, and "
                f'"{candidate}" would give {ambiguous_text!r} another meaning; correct that value, '
                f'or set {setting} = "{candidate}"'
            )
        if self._is_first_file or fixed_format or ambiguous_text:
            self.fixed_format = candidate
        return candidate
