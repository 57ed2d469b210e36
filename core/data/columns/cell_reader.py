"""Reads each cell of a column by itself, so that no record changes how another is read."""

import functools
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from duobayes.core.batch import Codes
from duobayes.core.data.columns import dates, numbers
from duobayes.core.data.columns.encoding import MISSING, Encoding, Kind
from duobayes.core.data.columns.labels import clean_labels
from duobayes.core.data.columns.numbers import Floats
from duobayes.core.data.columns.settings import ColumnSettings
from duobayes.core.data.columns.text_matcher import TextMatcher, normalize_text
from duobayes.core.data.columns.type_inference import are_hierarchical_codes
from duobayes.core.data.text_table import TextColumn


class CellReader:
    """`texts` are the distinct cells of `column` after the replacements of `settings`.

    `counts` has the number of rows with each. No cell is an error: one that does not fit is
    missing.
    """

    def __init__(
        self, column: TextColumn, settings: ColumnSettings, is_labelled: bool = False
    ) -> None:
        """If `column` `is_labelled`, its cells are labels that `settings` have given already."""
        self._column, self.settings, self.is_labelled = column, settings, is_labelled
        self.counts = column.count_texts()
        self.texts: list[str] = column.texts.tolist()
        if (replacements := settings.replacements) and not is_labelled:
            matcher = self._make_matcher(replacements, [*replacements, *settings.states])
            own_states = set(settings.states).difference(replacements.values())
            keys = (matcher.find_key(text, text not in own_states) for text in self.texts)
            pairs = zip(self.texts, keys, strict=True)
            self.texts = [text if key is None else replacements[key] for text, key in pairs]

    @functools.cached_property
    def values_by_mark(self) -> dict[str, Floats]:
        """The value of each text under each decimal mark, or NaN."""
        return numbers.parse_under_both_marks(self.texts)

    def parse_values(self, decimal: str | None, edges: Sequence[float] = ()) -> Floats:
        """Return each text's value, or NaN. A declared decimal mark is the only one that fits.

        Otherwise a text such as 1,234, which fits both, is read by `decimal`. Without that, it
        gets the value nearer to the `edges`: its two values are a factor of 1,000 apart.
        """
        if self.is_labelled:
            return self.values_by_mark["."]
        if self.settings.decimal:
            return self.values_by_mark[self.settings.decimal]
        point, comma = self.values_by_mark["."], self.values_by_mark[","]
        prefers_comma = np.full(len(point), decimal == ",")
        if not decimal and (magnitudes := [abs(edge) for edge in edges if edge]):
            center = np.log(magnitudes).mean()
            with np.errstate(divide="ignore"):
                prefers_comma = abs(np.log(abs(comma)) - center) < abs(np.log(abs(point)) - center)
        return np.where(np.isnan(point) | (prefers_comma & ~np.isnan(comma)), comma, point)

    def compute_labels(self, encoding: Encoding) -> list[str | None]:
        """Return each text's label in the kind and formats of `encoding`; None for a bad date."""
        settings = self.settings
        if self.is_labelled and (settings.date_unit or settings.prefix):
            return list(self.texts)
        if settings.date_unit:
            date_format = settings.date_format or encoding.date_format or ""
            is_declared = bool(settings.date_format)
            return [
                dates.label_date(text, settings.date_unit, date_format, is_declared)
                for text in self.texts
            ]
        labels = clean_labels(self.texts, encoding.kind, settings, settings.states)
        if encoding.kind == "number":
            labels = numbers.format_labels(labels, self.parse_values(encoding.decimal))
        return [normalize_text(label, settings) for label in labels]

    def encode_cells(self, encoding: Encoding) -> tuple[Codes, NDArray[np.bool_]]:
        """Return each row's state, and a mask of the `texts` that have no state of their own.

        `encoding` must have the missing state.
        """
        missing_state = encoding.missing_state
        assert missing_state is not None
        if encoding.kind == "bins":
            values = self.parse_values(encoding.decimal, encoding.edges)
            is_unmatched = np.isnan(values)
            states = np.where(is_unmatched, missing_state, np.searchsorted(encoding.edges, values))
            for index in np.flatnonzero(is_unmatched).tolist():
                is_unmatched[index] = not numbers.is_missing_token(self.texts[index])
            return states.astype(np.uint8).take(self._column.index), is_unmatched
        indices = {state: index for index, state in enumerate(encoding.states)}
        matcher = self._make_matcher({s: s for s in indices}, encoding.states, encoding.kind)
        labels = self.compute_labels(encoding)
        keys = [label and matcher.find_key(label, by_value=True) for label in labels]
        pooled_state = indices.get(encoding.pooled_state or MISSING, missing_state)
        states = np.array(
            [
                indices[key] if key else missing_state if label is None else pooled_state
                for label, key in zip(labels, keys, strict=True)
            ],
            np.uint8,
        )
        return states.take(self._column.index), np.array([not key for key in keys], np.bool_)

    def _make_matcher(
        self, targets: dict[str, str], known_texts: Sequence[str], kind: Kind = "text"
    ) -> TextMatcher:
        """Match by value too, unless `known_texts` are codes such as 493.0 and 493.00."""
        column_type = self.settings.implied_type
        has_codes = (
            kind == "text"
            and column_type in ("auto", "category")
            and are_hierarchical_codes(known_texts, column_type == "category")
        )
        decimal = self.settings.decimal or "."
        return TextMatcher(targets, self.settings, None if has_codes else lambda: decimal)
