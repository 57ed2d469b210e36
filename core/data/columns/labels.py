"""The labels of categorical cells, and the order of a column's states."""

import math
from collections.abc import Collection, Iterable, Sequence

from duobayes.core.data.columns import numbers
from duobayes.core.data.columns.encoding import MISSING, Kind
from duobayes.core.data.columns.settings import ColumnSettings


def clean_labels(
    texts: Iterable[str], kind: Kind, settings: ColumnSettings, known_states: Collection[str]
) -> list[str]:
    """Label empty cells and missing-value markers as missing, and cut `texts` to the prefix.

    A marker that is one of the `known_states`, or a target of the mapping, stays a label.
    """
    markers = numbers.MISSING_MARKERS if kind == "number" else {numbers.SPSS_MISSING}
    markers -= {*known_states, *settings.mapping.values()}
    labels = [MISSING if not text or text in markers else text for text in texts]
    if not settings.prefix:
        return labels
    whole_labels = {MISSING, *settings.mapping.values()}
    return [text if text in whole_labels else text[: settings.prefix].rstrip() for text in labels]


def order_states(
    previous_states: Sequence[str], labels: Collection[str], kind: Kind
) -> tuple[str, ...]:
    """Return `previous_states` followed by the other `labels`, sorted."""
    new_states = sorted(
        {*labels}.difference(previous_states),
        key=_get_numeric_sort_key if kind == "number" else None,
    )
    return tuple(dict.fromkeys([*previous_states, *new_states]))


def _get_numeric_sort_key(label: str) -> tuple[float, str]:
    value = numbers.parse_number(label, ".")
    return math.inf if value is None else value, label
