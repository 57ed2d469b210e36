"""Type inference for a column without settings: numeric, categorical or unusable."""

import itertools
import re
from collections.abc import Iterable, Sequence

import numpy as np

from duobayes.core.data.columns import dates, numbers
from duobayes.core.data.columns.encoding import UnusableColumnError
from duobayes.core.data.columns.formats import FormatDetector
from duobayes.core.data.columns.numbers import Floats
from duobayes.core.limits import MAX_STATES

MAX_UNBINNED_VALUES = 12
# In fewer rows than this, values may all differ by chance.
_MIN_ROWS_TO_DETECT_IDS = 20
_MIN_SERIAL_DIGITS = 7
_FRACTION = re.compile(r"\d+\.\d+")
_HIERARCHICAL_CODE = re.compile(r"\d{3}\.\d\d?")
_OPTIONS = re.compile(r"-?\d+|[1-9]\d?(, ?[1-9]\d?)+")
_QUARTER_DECIMALS = {5, 25, 75}


def infer_numeric_values(
    texts: Sequence[str], row_count: int, decimal_detector: FormatDetector
) -> Floats | None:
    """Return the values of a column's distinct `texts` if it is numeric; None if categorical."""
    if not any(texts):
        raise UnusableColumnError(
            'every cell is empty; to keep it all the same, set type = "category"'
        )
    all_distinct = len(texts) == row_count >= _MIN_ROWS_TO_DETECT_IDS
    values = _parse_quantities(texts, decimal_detector)
    if values is not None:
        if all_distinct and _are_serial_numbers(values):
            raise UnusableColumnError(
                'it looks like an ID; if it is a quantity, set type = "number"'
            )
        return values
    if (all_distinct or len(texts) > MAX_STATES) and any(
        map(dates.parse_candidate_dates, texts[:3])
    ):
        raise UnusableColumnError('it holds dates; set a unit, such as date_unit = "year"')
    if all_distinct:
        raise UnusableColumnError(
            "every row has a different value, like an ID or free text; if these are codes, "
            "group them with a prefix or a mapping"
        )
    return None


def is_unbinned_numeric(first_labels: Sequence[str], labels: set[str]) -> bool:
    """Whether a file with `first_labels` would be inferred as numeric with no binning.

    Parsing all `labels` as numbers must also leave each of them unchanged.
    """
    numeric_labels = filter(numbers.is_number, labels)
    return (
        0 < sum(map(numbers.is_number, first_labels)) <= MAX_UNBINNED_VALUES
        and all(
            numbers.format_number(numbers.parse_number(text, ".") or 0) == text
            for text in numeric_labels
        )
        and labels.isdisjoint(numbers.MISSING_MARKERS)
        and _parse_quantities(first_labels, numbers.make_decimal_detector(None, is_first_file=True))
        is not None
    )


def are_hierarchical_codes(texts: Iterable[str], is_categorical: bool) -> bool:
    """Whether the decimals in `texts` are hierarchical codes, as in ICD-9: 493.0 and 493.00."""
    fractions = set()
    for text in filter(_FRACTION.fullmatch, texts):
        if not _HIERARCHICAL_CODE.fullmatch(text):
            return False
        fractions.add(text)
    if is_categorical and any(float(text) % 1 for text in fractions):
        return True
    return any(f"{text}0" in fractions for text in fractions)


def parse_option_lists(texts: Iterable[str]) -> list[list[int]]:
    """Return the lists in `texts` if all could be multi-select answers, such as 2 and 1,3."""
    option_lists = []
    for text in itertools.filterfalse(numbers.is_missing_token, texts):
        if not _OPTIONS.fullmatch(text):
            return []
        if "," in text:
            option_lists.append([int(option) for option in text.split(",")])
    return (
        option_lists if all(len(set(options)) == len(options) for options in option_lists) else []
    )


def is_multi_select(option_lists: Sequence[list[int]]) -> bool:
    """Whether `option_lists` are likelier than decimal commas: surveys list options in order."""
    if any(len(options) > 2 for options in option_lists):
        return True
    return (
        all(a < b for a, b in option_lists)
        and not {b for _, b in option_lists} <= _QUARTER_DECIMALS
    )


def _parse_quantities(texts: Sequence[str], decimal_detector: FormatDetector) -> Floats | None:
    try:
        values = numbers.parse_numbers(texts, decimal_detector)
    except UnusableColumnError as error:
        # A few numbers serve as labels in any format; many need bins.
        sample = texts[:: len(texts) // 200 + 1]
        if sum(map(numbers.is_number, sample)) > max(MAX_UNBINNED_VALUES, len(sample) // 2):
            raise UnusableColumnError(
                f'{error}; or, if these are codes, set type = "category"'
            ) from None
        return None
    if re.search(r"\n0\d", "\n".join(itertools.chain([""], texts))):
        if len(texts) > MAX_STATES:
            raise UnusableColumnError(
                "its leading zeros make it look like an ID or a code; set a prefix, such as "
                'prefix = 2, or type = "number" if it is a quantity'
            )
        return None
    return None if np.isnan(values).all() else values


def _are_serial_numbers(values: Floats) -> bool:
    """Whether distinct `values` are integers that are nearly consecutive or all equally long.

    They must be non-negative, and a common length must be at least `_MIN_SERIAL_DIGITS` digits.
    """
    values = values[~np.isnan(values)]
    if (values % 1).any() or values.min() < 0:
        return False
    min_value, max_value = int(values.min()), int(values.max())
    return (
        max_value - min_value < 2 * len(values)
        or len(str(min_value)) == len(str(max_value)) >= _MIN_SERIAL_DIGITS
    )
