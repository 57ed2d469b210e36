"""Fixed-point lookup tables of count functions, used both in plaintext and on shares.

Small counts have one entry each. Larger counts fall in segments of equal width, each approximated
by a quadratic with integer coefficients, so the table of an oblivious lookup stays short for any
row count.
"""

import functools
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from duobayes.core.learn.scores.portable_math import Floats
from duobayes.core.learn.scores.score import CountFunction

FRACTION_BITS = 26

_MIN_COUNT_BITS = 8
_MAX_UNSEGMENTED_BITS = 14
# Wider segments would magnify the rounding error of the quadratic coefficient.
_MAX_SEGMENT_BITS = 6


class Domain(NamedTuple):
    """Counts below 2^index_bits have their own entry; a segment is 2^segment_bits counts wide."""

    index_bits: int
    segment_bits: int

    @classmethod
    def from_row_count(cls, row_count: int) -> "Domain":
        count_bits = max(_MIN_COUNT_BITS, row_count.bit_length())
        if count_bits <= _MAX_UNSEGMENTED_BITS:
            return cls(count_bits, 0)
        # A quadratic's error is about width³ / (192 x²); this keeps that below 2·10⁻⁶.
        segment_bits = min(_MAX_SEGMENT_BITS, (2 * count_bits - 12) // 5)
        return cls(count_bits - segment_bits, segment_bits)

    @property
    def count_bits(self) -> int:
        return self.index_bits + self.segment_bits


class ScoreTable(NamedTuple):
    function: CountFunction
    domain: Domain
    fraction_bits: int = FRACTION_BITS

    def get_entries(self) -> NDArray[np.int64]:
        """Row i holds T[i] and, if there are segments, the coefficients c0, c1, c2 of segment i."""
        return _compute_entries(self)

    def __call__(self, counts: NDArray[np.integer]) -> NDArray[np.int64]:
        entries, (index_bits, segment_bits) = self.get_entries(), self.domain
        counts = counts.astype(np.int64)
        values: NDArray[np.int64] = entries[counts & (len(entries) - 1), 0]
        if segment_bits:
            segmented_indices = np.flatnonzero(counts >> index_bits)
            segment, t = np.divmod(counts[segmented_indices], 1 << segment_bits)
            _, c0, c1, c2 = entries[segment].T
            values[segmented_indices] = c0 + t * (c1 + t * c2)
        return values


def to_fixed_point(value: float) -> int:
    return round(value * (1 << FRACTION_BITS))


@functools.lru_cache(maxsize=32)
def _compute_entries(table: ScoreTable) -> NDArray[np.int64]:
    def evaluate_scaled_function(x: Floats) -> Floats:
        return table.function(x) * (1 << table.fraction_bits)

    index = np.arange(1 << table.domain.index_bits, dtype=np.float64)
    columns = [evaluate_scaled_function(index)]
    if max_offset := (1 << table.domain.segment_bits) - 1:
        # Interpolate near the Chebyshev nodes; each coefficient absorbs the last one's rounding.
        low, middle, high = max_offset / 16, max_offset / 2, max_offset * 15 / 16
        y_low, y_middle, y_high = (
            evaluate_scaled_function(index * (max_offset + 1) + t) for t in (low, middle, high)
        )
        c2 = np.rint((y_low - 2 * y_middle + y_high) / (2 * (middle - low) * (middle - low)))
        c1 = np.rint((y_high - y_low) / (high - low) - c2 * max_offset)
        c0 = ((y_low + y_high - c2 * (low * low + high * high)) / 2 + y_middle) / 2
        columns += [c0 - c2 * (middle * middle / 2) - c1 * middle, c1, c2]
    return np.rint(np.stack(columns, axis=1)).astype(np.int64)
