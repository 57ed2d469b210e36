"""Quantile discretisation of numeric columns."""

import itertools
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from duobayes.core.data.columns.numbers import Floats, format_number

BIN_COUNT = 4


def compute_quantile_edges(values: Floats, counts: NDArray[np.int64]) -> tuple[float, ...]:
    """Return upper edges for up to `BIN_COUNT` bins of the ascending `values` with `counts`."""
    mode_index = int(counts.argmax())
    if counts[mode_index] * BIN_COUNT <= counts.sum():
        cuts = _find_quantile_indices(counts, BIN_COUNT)
    else:
        # The mode gets its own bin, and the remaining bins are divided between its two sides.
        lower_counts, upper_counts = counts[:mode_index], counts[mode_index + 1 :]
        if len(lower_counts) and len(upper_counts):
            lower_bin_count = 2 if lower_counts.sum() > upper_counts.sum() else 1
        else:
            lower_bin_count = BIN_COUNT - 1 if len(lower_counts) else 0
        cuts = {mode_index - 1, mode_index} | _find_quantile_indices(lower_counts, lower_bin_count)
        cuts |= {
            mode_index + 1 + cut
            for cut in _find_quantile_indices(upper_counts, BIN_COUNT - 1 - lower_bin_count)
        }
    return tuple(float(values[cut]) for cut in sorted(cuts) if 0 <= cut < len(values) - 1)


def _find_quantile_indices(counts: NDArray[np.int64], bin_count: int) -> set[int]:
    """Return the index of the last value in each of `bin_count` quantile bins but the last."""
    cumulative_counts = np.cumsum(counts) * bin_count
    indices = np.searchsorted(cumulative_counts, np.arange(1, bin_count) * counts.sum())
    # A frequent largest value ends no bin, so the cut goes just below it.
    return set(np.minimum(indices, max(0, len(counts) - 2)).tolist())


def format_bin_labels(edges: Sequence[float]) -> tuple[str, ...]:
    edge_labels = [format_number(edge) for edge in edges]
    inner_labels = [f"({lower}, {upper}]" for lower, upper in itertools.pairwise(edge_labels)]
    return (f"<={edge_labels[0]}", *inner_labels, f">{edge_labels[-1]}")


def parse_bin_labels(labels: Sequence[str]) -> tuple[float, ...]:
    """Return the edges for which `format_bin_labels` gives `labels`, or () if there are none."""
    try:
        edges = tuple(float(label.strip("<=]").rpartition(" ")[2]) for label in labels[:-1])
    except ValueError:
        return ()
    is_rising = all(lower < upper for lower, upper in itertools.pairwise(edges))
    return edges if edges and is_rising and format_bin_labels(edges) == tuple(labels) else ()
