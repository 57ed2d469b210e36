"""Oblivious hot-deck sampling. A row's donor is a row of the other set with the same key.

Input: each party's part of every row's key. Output: shares of the index, among the sorted rows, of
a uniformly sampled donor, and of whether none exists. Revealed: only the sort's masked
permutations.

The sort is stable, so within a group of equal keys the first set's rows precede the second's.
"""

from collections.abc import Sequence

import numpy as np

from duobayes.core.mpc.circuits.comparison import compute_all_zero, split_bits
from duobayes.core.mpc.circuits.uniform_sampling import sample_uniform_integers
from duobayes.core.mpc.oblivious.radix_sort import compute_sort_ranks
from duobayes.core.mpc.oblivious.scan import compute_segmented_copy_scan
from duobayes.core.mpc.oblivious.shuffle import (
    ObliviousSwitchingNetwork,
    SharedColumn,
    SharedColumns,
    SharedPermutation,
)
from duobayes.core.mpc.permutations import Indices, invert_permutation
from duobayes.core.mpc.session import Session
from duobayes.core.mpc.shares import ArithmeticShares, BooleanShares

# Bounds the memory: circuits use one word per bit of each row.
_ROW_CHUNK_SIZE = 1 << 15


class DonorGroups:
    """The rows, grouped by both parties' `keys`. `key_bit_widths` is indexed by party ID.

    The first `first_set_size` rows form the first set. The `payload` columns are sorted in place.
    """

    def __init__(
        self,
        session: Session,
        keys: Indices,
        key_bit_widths: Sequence[int],
        first_set_size: int,
        payload: SharedColumns,
    ) -> None:
        self._session, self._bit_width = session, max(1, len(keys)).bit_length()
        # In disjoint bit fields of one word, the two parts are Boolean shares of the joint key.
        joint_keys, key_bit_width = (
            BooleanShares(keys.astype(np.uint64) << session.party_id * key_bit_widths[0]),
            max(1, sum(key_bit_widths)),
        )
        is_in_first_set = np.arange(len(keys)) < first_set_size
        is_first_shares = session.share_public_values(ArithmeticShares, is_in_first_set)
        # `sample_uniform_integers` needs its upper bound with one extra bit.
        columns: SharedColumns = [
            SharedColumn(joint_keys, key_bit_width),
            SharedColumn(is_first_shares, self._bit_width + 1),
            *payload,
        ]
        permutation = SharedPermutation(
            session, _compute_joint_sort_ranks(session, keys, key_bit_widths), columns
        )
        bounds = _compute_group_bounds(
            session,
            _mark_group_starts(session, joint_keys, key_bit_width),
            is_first_shares,
            self._bit_width + 1,
        )
        permutation.apply_inverse([SharedColumn(shares, self._bit_width + 1) for shares in bounds])
        start, middle, end = bounds
        self._donor_starts = ArithmeticShares.concatenate(
            [middle[:first_set_size], start[first_set_size:]]
        )
        self._donor_ends = ArithmeticShares.concatenate(
            [end[:first_set_size], middle[first_set_size:]]
        )

    def sample_donors(self, recipients: slice) -> tuple[ArithmeticShares, BooleanShares]:
        """Return shares of a donor index for each of `recipients`, and of whether it has none."""
        session, donor_indices = self._session, self._donor_starts[recipients].copy()
        donor_counts, has_no_donor = (
            self._donor_ends[recipients] - donor_indices,
            session.share_public_values(BooleanShares, np.zeros(len(donor_indices))),
        )
        for chunk in session.iter_chunks("drawing donors", len(donor_indices), _ROW_CHUNK_SIZE):
            offsets, has_no_donor[chunk] = sample_uniform_integers(
                session, donor_counts[chunk], self._bit_width
            )
            donor_indices[chunk] += offsets
        return donor_indices, has_no_donor


def _compute_joint_sort_ranks(
    session: Session, keys: Indices, key_bit_widths: Sequence[int]
) -> ArithmeticShares:
    """The party with the wider key presorts in plaintext, so only the other key is radix sorted."""
    presorter_id = int(key_bit_widths[1] > key_bit_widths[0])
    permutation, bit_width = np.argsort(keys, kind="stable"), key_bit_widths[1 - presorter_id]
    zeros = np.zeros(len(keys), np.uint64)
    # A value at one party and 0 at the other are shares of either type.
    if not bit_width:
        return ArithmeticShares(
            invert_permutation(permutation).astype(np.uint64)
            if session.party_id == presorter_id
            else zeros
        )
    original_indices, unsorted_keys = (
        (permutation, zeros) if session.party_id == presorter_id else (zeros, keys)
    )
    key_shares = BooleanShares(unsorted_keys.astype(np.uint64))
    ObliviousSwitchingNetwork(session, presorter_id, permutation).apply_permutation(
        [SharedColumn(key_shares, bit_width)]
    )
    return compute_sort_ranks(
        session, key_shares, bit_width, BooleanShares(original_indices.astype(np.uint64))
    )


def _mark_group_starts(session: Session, keys: BooleanShares, bit_width: int) -> BooleanShares:
    """Return shares of whether each of the sorted `keys` is the first of its group."""
    key_differences, is_group_start = (
        keys[1:] ^ keys[:-1],
        session.share_public_values(BooleanShares, np.ones(len(keys))),
    )
    for chunk in session.iter_chunks("grouping rows", len(key_differences), _ROW_CHUNK_SIZE):
        is_group_start[1:][chunk] ^= compute_all_zero(
            session, split_bits(key_differences[chunk], bit_width)
        )
    return is_group_start


def _compute_group_bounds(
    session: Session,
    is_group_start: BooleanShares,
    is_in_first_set: ArithmeticShares,
    bit_width: int,
) -> list[ArithmeticShares]:
    """Return, per sorted row, its group's start, the start of its second set, and its end."""
    set_indicators = ArithmeticShares.concatenate(
        [
            is_in_first_set[None],
            (session.share_public_values(ArithmeticShares, 1) - is_in_first_set)[None],
        ]
    )
    prefix_sums = set_indicators.cumsum()
    # One scan runs forward from each group's start, and then backward from each group's end.
    segment_flags = BooleanShares.concatenate(
        [is_group_start, is_group_start[:1], is_group_start[:0:-1]]
    )
    counts = ArithmeticShares.concatenate(
        [prefix_sums - set_indicators, prefix_sums[:, ::-1]], axis=1
    )
    start_counts, end_counts = compute_segmented_copy_scan(
        session, segment_flags, counts, bit_width
    ).split(2, axis=1)
    end_counts = end_counts[:, ::-1]
    return [start_counts.sum(), end_counts[0] + start_counts[1], end_counts.sum()]
