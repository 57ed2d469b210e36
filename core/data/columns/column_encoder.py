"""The exact codebook of a column: inferred from its records, and extended by later files."""

import functools
from collections import Counter
from collections.abc import Sequence

import numpy as np

from duobayes.core.batch import Codes
from duobayes.core.data.columns import ambiguity_warnings, bins, dates, numbers, type_inference
from duobayes.core.data.columns.encoding import MISSING, OTHER, Encoding, Kind, UnusableColumnError
from duobayes.core.data.columns.labels import clean_labels, order_states
from duobayes.core.data.columns.numbers import Floats
from duobayes.core.data.columns.settings import ColumnSettings
from duobayes.core.data.columns.text_matcher import TextMatcher, normalize_text
from duobayes.core.data.text_table import TextColumn
from duobayes.core.limits import MAX_STATES
from duobayes.core.text import format_count, format_names


class ColumnEncoder:
    """Encodes one batch of one column, and collects `notes` for the holder.

    `known_encoding` is the column's encoding in other batches. If only a batch being replaced had
    the column, the formats of `replaced_encoding` are retained.
    """

    def __init__(
        self,
        name: str,
        column: TextColumn,
        settings: ColumnSettings,
        known_encoding: Encoding | None,
        replaced_encoding: Encoding | None = None,
    ) -> None:
        self.notes: list[str] = []
        self._name = name
        self._column = column
        self._cells: list[str] = column.texts.tolist()
        self._settings = settings
        self._known_encoding = known_encoding
        self._previous_states = known_encoding.states if known_encoding else ()
        previous_encoding = known_encoding or replaced_encoding
        formats, unit = (
            previous_encoding.formats if previous_encoding else {},
            settings.date_unit or "day",
        )
        self._decimal_detector = numbers.make_decimal_detector(
            formats.get("decimal"), is_first_file=not previous_encoding
        )
        self._date_format_detector = dates.make_date_format_detector(
            unit, formats.get("date_format"), not previous_encoding
        )

    def encode_column(self) -> tuple[Encoding, Codes]:
        """Return the encoding and the row codes; raise `UnusableColumnError` if that fails."""
        texts = self._apply_replacements()
        kind, values = self._infer_kind_and_values(texts)
        edges: tuple[float, ...] = ()
        if kind == "bins" and values is not None:
            edges = self._select_edges(values)
            states, codes = self._assign_bins(values, edges)
        else:
            labels = self._pool_rare_labels(
                self._canonicalize_labels(self._compute_labels(texts, kind), kind)
            )
            states = self._build_states(labels, kind)
            state_indices = {state: index for index, state in enumerate(states)}
            codes = np.array([state_indices[label] for label in labels], np.uint8)
        settings = self._settings
        decimal = None if settings.decimal else self._decimal_detector.fixed_format
        date_format = None if settings.date_format else self._date_format_detector.fixed_format
        encoding = Encoding(self._name, states, settings, kind, edges, decimal, date_format)
        self.notes += ambiguity_warnings.iter_warnings(encoding, self._cells, texts)
        return encoding, codes.take(self._column.index)

    @functools.cached_property
    def _has_codes(self) -> bool:
        if self._known_encoding:
            return self._known_encoding.kind == "codes"
        implied_type = self._settings.implied_type
        return implied_type in ("auto", "category") and type_inference.are_hierarchical_codes(
            self._cells, implied_type != "auto"
        )

    def _apply_replacements(self) -> list[str]:
        """Return the distinct cells with the settings `missing` and `mapping` applied."""
        settings, replacements = self._settings, self._settings.replacements
        if not replacements:
            return self._cells

        @functools.cache
        def get_decimal_mark() -> str:
            unmatched_cells = (cell for cell in self._cells if matcher.find_by_text(cell) is None)
            return settings.decimal or self._decimal_detector.detect_format(
                list(filter(numbers.is_number, unmatched_cells))
            )

        matcher = TextMatcher(replacements, settings, None if self._has_codes else get_decimal_mark)
        # A cell that is already a separate state is not matched by value.
        distinct_states = {*self._previous_states, *settings.states}.difference(
            replacements.values()
        )
        matched_keys = [matcher.find_key(cell, cell not in distinct_states) for cell in self._cells]
        used_keys = {
            *matched_keys,
            *(self._known_encoding.settings.replacements if self._known_encoding else ()),
        }
        if unused_keys := [text for text in replacements if text not in used_keys]:
            self.notes.append(
                f"no cell of this file is {format_names(unused_keys, 5)}, which missing or "
                "mapping lists"
            )
        pairs = zip(self._cells, matched_keys, strict=True)
        return [cell if text is None else replacements[text] for cell, text in pairs]

    def _infer_kind_and_values(self, texts: list[str]) -> tuple[Kind, Floats | None]:
        settings, implied_type = self._settings, self._settings.implied_type
        decimal = settings.decimal or self._decimal_detector
        if self._known_encoding:
            kind = self._known_encoding.kind
            return kind, numbers.parse_numbers(texts, decimal) if kind == "bins" else None
        if implied_type == "date":
            return "date", None
        if self._has_codes:
            return "codes", None
        if implied_type == "category" or self._has_option_lists(texts):
            return "text", None
        if settings.states:
            return "number", None
        fixed_format = self._decimal_detector.fixed_format
        values = (
            numbers.parse_numbers(texts, decimal)
            if implied_type == "number"
            else type_inference.infer_numeric_values(
                texts, len(self._column), self._decimal_detector
            )
        )
        if values is None:
            self._decimal_detector.fixed_format = fixed_format
            return "text", None
        needs_bins = len(np.unique(values[~np.isnan(values)])) > type_inference.MAX_UNBINNED_VALUES
        return "bins" if needs_bins or settings.edges else "number", values

    def _has_option_lists(self, texts: list[str]) -> bool:
        is_ambiguous = (
            self._settings.implied_type == "auto" and self._decimal_detector.fixed_format != ","
        )
        return is_ambiguous and type_inference.is_multi_select(
            type_inference.parse_option_lists(texts)
        )

    def _select_edges(self, values: Floats) -> tuple[float, ...]:
        if edges := self._known_encoding.edges if self._known_encoding else self._settings.edges:
            return edges
        is_present = ~np.isnan(values)
        distinct, inverse_indices = np.unique(values[is_present], return_inverse=True)
        counts = np.bincount(inverse_indices, self._column.count_texts()[is_present]).astype(
            np.int64
        )
        edges = bins.compute_quantile_edges(distinct, counts)
        self.notes.append(
            f"{len(distinct):,} different numbers were cut into the bins "
            f"{format_names(bins.format_bin_labels(edges))}; set edges to choose others"
        )
        return edges

    def _assign_bins(self, values: Floats, edges: Sequence[float]) -> tuple[tuple[str, ...], Codes]:
        states, is_missing = bins.format_bin_labels(edges), np.isnan(values)
        codes = np.where(is_missing, len(states), np.searchsorted(edges, values)).astype(np.uint8)
        return (
            *states,
            MISSING,
        ) if is_missing.any() or MISSING in self._previous_states else states, codes

    def _compute_labels(self, texts: list[str], kind: Kind) -> list[str]:
        settings = self._settings
        if kind == "date" and settings.date_unit:
            date_format = settings.date_format or self._date_format_detector
            return dates.compute_date_labels(texts, settings.date_unit, date_format)
        labels = clean_labels(texts, kind, settings, {*self._previous_states, *settings.states})
        return self._normalize_number_labels(labels) if kind == "number" else labels

    def _normalize_number_labels(self, texts: list[str]) -> list[str]:
        if self._has_option_lists(texts):
            raise UnusableColumnError(
                f"it has been read as numbers, and {next(t for t in texts if ',' in t)!r} may list "
                'options; if so, set type = "category" for all batches, and if not, decimal = ","'
            )
        numeric_texts = [text for text in texts if numbers.is_number(text)]
        parsed = numbers.parse_numbers(
            numeric_texts, self._settings.decimal or self._decimal_detector
        )
        label_by_text = dict(
            zip(numeric_texts, numbers.format_labels(numeric_texts, parsed), strict=True)
        )
        return [label_by_text.get(text, text) for text in texts]

    def _canonicalize_labels(self, labels: list[str], kind: Kind) -> list[str]:
        """Replace each of `labels` with the previous or declared state that is equivalent to it."""
        settings = self._settings
        states = (*self._previous_states, *settings.states)
        # Among integers, 1.0 is how pandas writes 1. Among decimals, it may be a code.
        values = (numbers.parse_number(state, ".") or 0 for state in states)
        match_by_value = kind != "codes" and (
            settings.states or not any(value % 1 for value in values)
        )
        targets = {state: state for state in reversed(states)}
        matcher = TextMatcher(targets, settings, (lambda: ".") if match_by_value else None)
        mapped_labels = set(settings.mapping.values()) if self._known_encoding else set()
        return [
            matcher.find_by_text(label)
            or (label not in mapped_labels and matcher.find_by_value(label))
            or normalize_text(label, settings)
            for label in labels
        ]

    def _pool_rare_labels(self, labels: list[str]) -> list[str]:
        settings, known_encoding = self._settings, self._known_encoding
        min_count = settings.pool_below or 0
        if not min_count and not settings.otherwise:
            return labels
        row_counts: Counter[str] = Counter()
        for label, count in zip(labels, self._column.count_texts().tolist(), strict=True):
            row_counts[label] += count
        retained_labels, pooled_state = (
            {MISSING, *self._previous_states, *settings.states},
            settings.otherwise or OTHER,
        )
        # Later batches pool all that the first did not keep, so a value never changes state.
        if not settings.otherwise and not (known_encoding and settings.pool_below):
            retained_labels |= {label for label, count in row_counts.items() if count >= min_count}
        if (
            rare_labels := [label for label in row_counts if label not in retained_labels]
        ) and not settings.pool_below:
            total = format_count(sum(row_counts[label] for label in rare_labels), "row")
            self.notes.append(
                f"{format_names(sorted(rare_labels), 5)}, in {total}, went into {pooled_state!r}"
            )
        return [label if label in retained_labels else pooled_state for label in labels]

    def _build_states(self, labels: list[str], kind: Kind) -> tuple[str, ...]:
        declared_states = self._settings.states
        undeclared_labels = {*labels, *self._previous_states}.difference(declared_states)
        if declared_states and undeclared_labels:
            raise UnusableColumnError(
                f"it has {format_names(sorted(undeclared_labels), 5)}, which its declared states "
                "lack; add them to states, or give each a state under mapping"
            )
        states = order_states([*self._previous_states, *declared_states], undeclared_labels, kind)
        if len(states) > MAX_STATES:
            raise UnusableColumnError(
                f"it has {len(states):,} different values and the limit is {MAX_STATES}; group "
                "them with a mapping, a prefix, edges, a coarser date_unit or pool_below"
                + (
                    '; or, if 1.5 and 1.50 are one quantity, set type = "number"'
                    if kind == "codes"
                    else ""
                )
            )
        return states
