"""Parsing numbers with either decimal mark and with digit grouping."""

import itertools
import re
import string
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from duobayes.core.data.columns.encoding import MISSING, UnusableColumnError
from duobayes.core.data.columns.formats import FormatDetector, Notation
from duobayes.core.text import format_names

Floats = NDArray[np.float64]

SPSS_MISSING = "#NULL!"
# The missing-value markers of Stata, SAS and SPSS.
MISSING_MARKERS = frozenset({".", SPSS_MISSING, *(f".{c}" for c in f"{string.ascii_letters}_")})
_MISSING_TOKENS = frozenset(
    {"", MISSING, "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nat", "none", "nil", "unknown"}
    | {"null", "(null)", "[null]", "<null>", "\\n", "?", "-", "--", "–", "—"}
    | {mark.lower() for mark in MISSING_MARKERS}
)
_GROUP_SEPARATORS = " '’\u00a0\u202f"
_OTHER_MARK = {".": ",", ",": "."}


def _compile_number_pattern(mark: str) -> re.Pattern[str]:
    """Match numbers with the decimal `mark`, optionally grouped in thousands or in lakhs."""
    group = f"[{_OTHER_MARK[mark]}{_GROUP_SEPARATORS}]"
    grouped = rf"[1-9]\d{{0,2}}(?:{group}\d{{3}})+|[1-9]\d?(?:{group}\d\d)+{group}\d{{3}}"
    digits = rf"(?:\d+|{grouped})(?:[{mark}]\d*)?|[{mark}]\d+"
    return re.compile(rf"[-+−]?(?:{digits})(?:[eE][-+]?\d+)?", re.ASCII)


_NUMBER_PATTERNS = {mark: _compile_number_pattern(mark) for mark in _OTHER_MARK}
_NORMALIZATION_TABLES = {
    m: str.maketrans(m + "−", ".-", other + _GROUP_SEPARATORS) for m, other in _OTHER_MARK.items()
}


def is_number(text: str) -> bool:
    return any(pattern.fullmatch(text) for pattern in _NUMBER_PATTERNS.values())


def is_missing_token(text: str) -> bool:
    return text.lower() in _MISSING_TOKENS


def parse_number(text: str, mark: str) -> float | None:
    return (
        float(text.translate(_NORMALIZATION_TABLES[mark]))
        if _NUMBER_PATTERNS[mark].fullmatch(text)
        else None
    )


def parse_under_both_marks(texts: Sequence[str]) -> dict[str, Floats]:
    """Return, for each decimal mark, the value of each of `texts`; NaN unless a finite number."""
    values_by_mark = {}
    for mark, pattern in _NUMBER_PATTERNS.items():
        is_match = list(map(bool, map(pattern.fullmatch, texts)))
        values = values_by_mark[mark] = np.full(len(texts), np.nan)
        values[np.array(is_match, np.bool_)] = _convert_matches(
            itertools.compress(texts, is_match), mark
        )
        values[np.isinf(values)] = np.nan
    return values_by_mark


def _convert_matches(numbers: Iterable[str], mark: str) -> Floats:
    plain_texts = "\n".join(numbers).translate(_NORMALIZATION_TABLES[mark]).split()
    values = np.array(list(map(float, plain_texts)))
    values += 0.0  # Turns −0 into 0.
    return values


def make_decimal_detector(fixed_format: str | None, is_first_file: bool) -> FormatDetector:
    notation = Notation("decimal", parse_number, _infer_decimal_marks, _OTHER_MARK.__getitem__)
    return FormatDetector(notation, fixed_format, is_first_file)


def parse_numbers(texts: Sequence[str], decimal: str | FormatDetector) -> Floats:
    """Parse `texts`, with NaN for a missing-value token. All must use the same decimal mark."""
    is_present = np.array([not is_missing_token(text) for text in texts], np.bool_)
    numbers = list(itertools.compress(texts, is_present.tolist()))
    mark = (
        decimal.detect_format(numbers)
        if isinstance(decimal, FormatDetector)
        else _infer_decimal_marks(numbers, decimal)[0]
    )
    values = np.full(len(texts), np.nan)
    values[is_present] = _convert_matches(numbers, mark)
    if np.isinf(values).any():
        raise UnusableColumnError(
            f"{texts[np.isinf(values).argmax()]!r} is too large a number; list it under missing"
        )
    return values


def _infer_decimal_marks(numbers: Sequence[str], declared_mark: str | None = None) -> Sequence[str]:
    """Return the decimal mark of `numbers`, or both marks if they give the same values."""
    if all(map(str.isdigit, numbers)) and all(map(str.isascii, numbers)):
        return ".,"
    marks = [m for m in declared_mark or ".," if all(map(_NUMBER_PATTERNS[m].fullmatch, numbers))]
    if not marks:
        if non_numbers := list(itertools.islice(itertools.filterfalse(is_number, numbers), 5)):
            raise UnusableColumnError(
                f"it has values that are not numbers, such as {format_names(non_numbers)}; list "
                "them under missing, or give each a number under mapping"
            )
        mismatches = [
            next(itertools.filterfalse(_NUMBER_PATTERNS[m].fullmatch, numbers))
            for m in declared_mark or ".,"
        ]
        raise UnusableColumnError(
            f"the decimal mark of {mismatches[0]!r} does not agree with "
            + (f'decimal = "{declared_mark}"' if declared_mark else f"that of {mismatches[1]!r}")
            + "; write all numbers one way"
        )
    if len(marks) == 2 and any("." in text or "," in text for text in numbers):
        ambiguous_texts = [text for text in numbers if "," in text]
        # Three decimals throughout is usual; among integers, 1.234 may well be 1234.
        if not ambiguous_texts and any(text.lstrip("-+−0").isdigit() for text in numbers):
            ambiguous_texts = [text for text in numbers if "." in text]
        if ambiguous_texts:
            raise UnusableColumnError(
                f"{ambiguous_texts[0]!r} could have three decimals or be in the thousands; "
                'set decimal = "." or decimal = ","'
            )
        return "."
    return marks


def format_number(value: float) -> str:
    return repr(float(value)).removesuffix(".0")


def format_labels(texts: Sequence[str], values: Floats) -> list[str]:
    """Replace each of `texts` with the usual spelling of its entry in `values`, if not NaN."""
    # From 2^53 on, distinct integers would round to one label.
    pairs = zip(texts, values.tolist(), strict=True)
    return [format_number(value) if abs(value) < 2**53 else text for text, value in pairs]
