"""Cuckoo hashing without a stash: each ID has a candidate bin in each of five subtables.

Insertion finds an assignment whenever one exists. docs/internals/matching.md bounds the failure
probability.
"""

import numpy as np

from duobayes.core.mpc.permutations import Indices
from duobayes.core.mpc.psi.digests import expand_digests, map_to_table_indices
from duobayes.core.mpc.psi.errors import HashingFailureError
from duobayes.core.mpc.symmetric import Blocks

HASH_FUNCTION_COUNT = 5
EMPTY_BIN = -1


def compute_bin_count(capacity: int) -> int:
    """Return a bin count that fits `capacity` IDs, except with probability 2^−50."""
    return HASH_FUNCTION_COUNT * (-(-17 * capacity // (16 * HASH_FUNCTION_COUNT)) + 7)


def compute_candidate_bins(key: bytes, digests: Blocks, bin_count: int) -> Indices:
    """Return a column of bin indices for each of `digests`: one per subtable, so all distinct."""
    return map_to_table_indices(
        expand_digests(key, digests, HASH_FUNCTION_COUNT), bin_count // HASH_FUNCTION_COUNT
    )


def build_cuckoo_table(candidates: Indices, bin_count: int) -> Indices:
    """Return the cuckoo table: for each bin, its item's column in `candidates`, or `EMPTY_BIN`.

    In each iteration, all pending items take their candidate bin with the smallest estimated
    distance to an empty bin, and evict its item. Raise HashingFailureError if no assignment exists.
    """
    item_count = candidates.shape[1]
    table, pending_items = np.full(bin_count, EMPTY_BIN), np.arange(item_count)
    # A lower bound on the evictions needed to empty each bin. No such chain moves an ID twice.
    eviction_distances = np.zeros(bin_count, np.intp)
    while len(pending_items):
        pending_candidates = candidates.take(pending_items, axis=1)
        sorted_candidates = np.sort(
            eviction_distances[pending_candidates] << 32 | pending_candidates, axis=0
        )
        if sorted_candidates[0].max() >> 32 > item_count:
            raise HashingFailureError
        target_bins = sorted_candidates[0] & 0xFFFFFFFF
        evicted_items = table[target_bins]
        table[target_bins] = pending_items
        is_inserted = table[target_bins] == pending_items
        eviction_distances[target_bins[is_inserted]] = (sorted_candidates[1, is_inserted] >> 32) + 1
        pending_items = np.concatenate(
            [pending_items[~is_inserted], evicted_items[is_inserted & (evicted_items != EMPTY_BIN)]]
        )
    return table
