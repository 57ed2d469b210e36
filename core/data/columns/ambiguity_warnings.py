"""Warnings for a holder about columns that have more than one plausible interpretation."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence

from duobayes.core.data.columns import numbers, type_inference
from duobayes.core.data.columns.encoding import MISSING, Encoding
from duobayes.core.text import format_names


def iter_warnings(encoding: Encoding, cells: Sequence[str], texts: Sequence[str]) -> Iterator[str]:
    """Yield warnings for `encoding`. `texts` are the distinct `cells` after any replacements."""
    if encoding.settings.implied_type == "auto":
        yield from _iter_type_warnings(encoding, texts)
    if encoding.kind == "bins":
        return
    if "" in cells and MISSING in texts:
        yield (
            f"empty cells and the value {MISSING!r} are one state; to keep them apart, "
            f'set mapping = {{ {MISSING} = "another label" }}'
        )
    if not encoding.settings.states:
        yield from _iter_state_warnings(encoding)


def _iter_type_warnings(encoding: Encoding, texts: Sequence[str]) -> Iterator[str]:
    if encoding.kind == "codes":
        yield (
            "numbers that differ only in closing zeros were read as different codes; "
            'if they are quantities, set type = "number"'
        )
    option_lists = type_inference.parse_option_lists(texts)
    example = repr(",".join(map(str, option_lists[0]))) if option_lists else ""
    if encoding.kind == "text" and type_inference.is_multi_select(option_lists):
        yield f'{example} was read as a list of options; if it is a number, set decimal = ","'
    elif encoding.kind != "text" and option_lists:
        yield f'{example} was read as a number; if it lists options, set type = "category"'
    if encoding.kind == "number":
        numeric_texts = list(dict.fromkeys(filter(numbers.is_number, texts)))
        values = numbers.parse_numbers(
            numeric_texts, numbers.make_decimal_detector(encoding.decimal, True)
        )
        value_by_text = dict(zip(numeric_texts, values.tolist(), strict=True))
        if collisions := _find_collisions(
            [text for text in numeric_texts if abs(value_by_text[text]) < 2**53], value_by_text.get
        ):
            yield (
                f"{format_names(collisions)} include several spellings of one number, which are "
                "joined; "
                'if they are codes, set type = "category"'
            )


def _iter_state_warnings(encoding: Encoding) -> Iterator[str]:
    states = encoding.states
    is_marker = (
        numbers.is_missing_token
        if encoding.kind == "number"
        else numbers.MISSING_MARKERS.__contains__
    )
    if markers := [state for state in states if state != MISSING and is_marker(state)]:
        yield (
            f"{format_names(markers)} may mean that there is no value; if so, list that under "
            "missing"
        )
    if collisions := _find_collisions(states, _normalize_label):
        yield f"{format_names(collisions)} look alike and are kept apart; a mapping joins them"
    if encoding.settings.case == "auto" and (collisions := _find_collisions(states, str.casefold)):
        yield (
            f"{format_names(collisions)} differ only in case and are kept apart; "
            'set case = "ignore" to join them, or case = "keep" if that is meant'
        )


def _find_collisions(texts: Sequence[str], key: Callable[[str], Hashable]) -> list[str]:
    key_counts = Counter(map(key, texts))
    return [text for text in texts if key_counts[key(text)] > 1]


def _normalize_label(label: str) -> str:
    """Normalise `label`: collapse whitespace, apply NFKC, and remove a trailing full stop."""
    return " ".join(unicodedata.normalize("NFKC", label).split()).removesuffix(".")
