"""The error that rounded reciprocals introduce into an unpenalised Brier score."""

import functools

import numpy as np

from duobayes.core.learn.scores.brier import make_reciprocal_table
from duobayes.core.learn.scores.fixed_point import FRACTION_BITS, Domain

_COUNT_CHUNK_SIZE = 1 << 16


@functools.lru_cache(maxsize=8)
def compute_brier_slack(row_count):
    """Return e such that one more record changes the fixed-point score by less than 1 + e.

    The bound is on the absolute change. `row_count` is the maximum count that the tables support.
    The record changes one quotient, by more than −1 and at most 1, and the quotient is rounded both
    before and after.
    """
    table, max_error = make_reciprocal_table(Domain.from_row_count(row_count)), 0.0
    one = 1 << table.fraction_bits
    for start in range(1, row_count + 1, _COUNT_CHUNK_SIZE):
        counts = np.arange(start, min(row_count + 1, start + _COUNT_CHUNK_SIZE))
        # A quotient's error is largest when its sum of squares equals the square of the count.
        max_error = max(max_error, float((abs(counts * table(counts) - one) / one * counts).max()))
    return 2 * max_error + 1 / (1 << FRACTION_BITS)
