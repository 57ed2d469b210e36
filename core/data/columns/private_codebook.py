"""The private codebook of a column: its reading, states and edges, with differential privacy.

It always has the missing state. Its labels may be released, since they are the output of the
mechanisms here or come from the holder's settings.
"""

import dataclasses
import re
from collections import Counter

import numpy as np

from duobayes.core.data.columns import dates, numbers
from duobayes.core.data.columns.bins import format_bin_labels
from duobayes.core.data.columns.cell_reader import CellReader
from duobayes.core.data.columns.encoding import FIXED_SETTINGS, MISSING, OTHER, Encoding, Kind
from duobayes.core.data.columns.labels import order_states
from duobayes.core.data.columns.settings import ColumnSettings
from duobayes.core.data.columns.type_inference import MAX_UNBINNED_VALUES
from duobayes.core.learn.privacy.noise import (
    compute_gaussian_sigma,
    perturb_counts,
    report_noisy_max,
)
from duobayes.core.learn.privacy.partition_selection import select_partitions
from duobayes.core.learn.privacy.quantiles import select_quartile_edges
from duobayes.core.limits import MAX_STATES

# Fractions of a column's budget. The states, or the edges, get the rest.
_VOTE_FRACTION, _REMAINDER_FRACTION = 0.2, 0.1
# A record is in at most one of the first three counts of a vote, and moves each other by one.
_VOTE_L2_SENSITIVITY = 5**0.5
# Thresholds on the counts of a vote, in standard deviations of their noise.
_LIKELY, _CERTAIN = 3.5, 6
_ZERO_PADDED = re.compile(r"0\d")
_BINARY_LABELS = (
    *(("no", "yes"), ("n", "y"), ("false", "true"), ("0", "1"), ("female", "male"), ("f", "m")),
    *(("negative", "positive"), ("absent", "present")),
)
_COMPLEMENTS = {
    spell(label): spell(complement)
    for pair in _BINARY_LABELS
    for label, complement in (pair, pair[::-1])
    for spell in (str.lower, str.upper, str.title)
}


def find_public_encoding(
    name: str, settings: ColumnSettings, known: Encoding | None, is_in_use: bool
) -> Encoding | None:
    """Return the private codebook that needs no record, or None if one must be selected.

    `known` is the column's codebook so far. It is frozen while the `settings` are the same. If it
    `is_in_use` by other batches, it also outlasts edits that only extend it.
    """
    if known and known.states and _is_still_valid(known, settings, is_in_use):
        states = order_states([*known.states, *settings.states], (), known.kind)
        return dataclasses.replace(known, settings=settings, states=states)
    if settings.edges:
        return _build_bins(Encoding(name, (), settings), settings.edges)
    if settings.states and (settings.date_format or settings.date_unit in (None, "year")):
        return _add_missing_state(Encoding(name, settings.states, settings, _get_kind(settings)))
    return None


def select_encoding(
    name: str, cells: CellReader, public_row_count: int, rho: float, delta: float
) -> tuple[Encoding, bool]:
    """Select the codebook of `cells` under `delta`-approximate `rho`-zCDP.

    Also return whether the column is free text, with too many values for any exact codebook.
    """
    settings = cells.settings
    encoding, has_many_labels = _vote_on_reading(name, cells, rho * _VOTE_FRACTION)
    rho *= 1 - _VOTE_FRACTION
    if settings.states:
        return _add_missing_state(dataclasses.replace(encoding, states=settings.states)), False
    if encoding.kind == "bins":
        values = cells.parse_values(encoding.decimal)
        is_number = ~np.isnan(values)
        edges = select_quartile_edges(values[is_number], cells.counts[is_number], rho)
        return _build_bins(encoding, edges), False
    states = _select_states(cells, encoding, public_row_count, rho, delta)
    is_free_text = has_many_labels and states == (OTHER,) and not settings.pool_below
    return _add_missing_state(dataclasses.replace(encoding, states=states)), is_free_text


def is_extension(encoding: Encoding, previous: Encoding) -> bool:
    """Whether codes under the private codebook `previous` keep their meaning under `encoding`."""
    return encoding.states[: len(previous.states)] == previous.states


def has_selected_states(encoding: Encoding) -> bool:
    return bool(set(encoding.states) - {OTHER, MISSING})


def declare_encoding(encoding: Encoding) -> ColumnSettings:
    """Return the settings that declare the private codebook `encoding`."""
    settings = dataclasses.replace(
        encoding.settings, date_format=encoding.settings.date_format or encoding.date_format
    )
    if encoding.decimal == ",":
        settings = dataclasses.replace(settings, decimal=",")
    if encoding.kind == "bins":
        return dataclasses.replace(settings, edges=encoding.edges)
    return dataclasses.replace(
        settings,
        type="number" if encoding.kind == "number" else settings.type,
        states=encoding.states,
        otherwise=encoding.pooled_state or MISSING,
        pool_below=None,
    )


def _is_still_valid(known: Encoding, settings: ColumnSettings, is_in_use: bool) -> bool:
    if known.settings.is_equivalent_to(settings):
        return True
    if settings.states:
        return is_in_use and set(known.states) <= {*settings.states, MISSING}
    if settings.edges:
        return is_in_use and settings.edges == known.edges
    is_unchanged = (getattr(settings, k) == getattr(known.settings, k) for k in FIXED_SETTINGS)
    return is_in_use and not known.is_declared and all(is_unchanged)


def _get_kind(settings: ColumnSettings) -> Kind:
    kinds: dict[str, Kind] = {"date": "date", "number": "number"}
    return kinds.get(settings.implied_type, "text")


def _build_bins(encoding: Encoding, edges: tuple[float, ...]) -> Encoding:
    states = (*format_bin_labels(edges), MISSING)
    return dataclasses.replace(encoding, states=states, kind="bins", edges=edges)


def _add_missing_state(encoding: Encoding) -> Encoding:
    if encoding.missing_state is not None:
        return encoding
    return dataclasses.replace(encoding, states=(*encoding.states, MISSING))


def _vote_on_reading(name: str, cells: CellReader, rho: float) -> tuple[Encoding, bool]:
    """Return an encoding without states, and whether the column is text with very many labels."""
    settings, counts = cells.settings, cells.counts
    encoding = Encoding(name, (), settings, _get_kind(settings))
    if settings.date_unit:
        if settings.date_format or cells.is_labelled:
            return encoding, False
        matches = dates.match_swappable_formats(cells.texts)
        votes = [counts[np.array(is_match, np.bool_)].sum() for is_match in matches.values()]
        date_format = list(matches)[report_noisy_max(votes, rho)]
        return dataclasses.replace(encoding, date_format=date_format), False

    values = cells.parse_values(".")
    is_number = ~np.isnan(values)
    is_code = is_number & np.array([bool(_ZERO_PADDED.match(t)) for t in cells.texts], np.bool_)
    is_text = ~is_number
    is_text[is_text] = [
        not numbers.is_missing_token(cells.texts[i]) for i in np.flatnonzero(is_text)
    ]
    value_counts = np.bincount(
        np.unique(values[is_number], return_inverse=True)[1], counts[is_number]
    )
    exact_votes = [
        *(counts[mask].sum() for mask in (is_number & ~is_code, is_code, is_text)),
        counts[is_number & np.isnan(cells.values_by_mark["."])].sum(),
        np.sort(value_counts)[:-MAX_UNBINNED_VALUES].sum(),
        len(set(cells.compute_labels(dataclasses.replace(encoding, kind="text")))),
    ]
    sigma = compute_gaussian_sigma(_VOTE_L2_SENSITIVITY, rho)
    number_count, code_count, text_count, comma_count, rare_value_count, label_count = (
        perturb_counts(exact_votes, sigma).tolist()
    )
    is_numeric = number_count > text_count and code_count < _CERTAIN * sigma
    if encoding.kind == "text" and not (is_numeric and settings.implied_type == "auto"):
        return encoding, label_count > MAX_STATES + _CERTAIN * sigma
    kind: Kind = "bins" if rare_value_count > _LIKELY * sigma else "number"
    decimal = "," if comma_count > _LIKELY * sigma and not settings.decimal else None
    return dataclasses.replace(encoding, kind=kind, decimal=decimal or "."), False


def _select_states(
    cells: CellReader, encoding: Encoding, public_row_count: int, rho: float, delta: float
) -> tuple[str, ...]:
    counts = Counter[str]()
    for label, count in zip(cells.compute_labels(encoding), cells.counts.tolist(), strict=True):
        if label not in (None, MISSING):
            counts[str(label)] += count
    remainder_rho = rho * _REMAINDER_FRACTION / (1 - _VOTE_FRACTION)
    noisy_counts, threshold = select_partitions(
        counts, public_row_count, rho - remainder_rho, delta
    )
    min_count = cells.settings.pool_below or 0
    most_frequent = Counter(noisy_counts).most_common(MAX_STATES - 2)
    labels = [label for label, count in most_frequent if count >= min_count]
    if len(labels) == 1 and labels[0] in _COMPLEMENTS:
        labels.append(_COMPLEMENTS[labels[0]])
    remainder = counts.total() - sum(counts[label] for label in labels)
    (noisy_remainder,) = perturb_counts([remainder], compute_gaussian_sigma(1, remainder_rho))
    states = order_states((), labels, encoding.kind)
    has_other = len(labels) < 2 or noisy_remainder > threshold
    return order_states(states, [OTHER] if has_other else [], encoding.kind)
