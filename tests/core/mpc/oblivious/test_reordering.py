"""Shuffling, sorting, scanning and gathering, each against its plaintext reference."""

import numpy as np
import pytest

from duobayes.core.errors import ProtocolError
from duobayes.core.mpc.oblivious.gather import gather_rows
from duobayes.core.mpc.oblivious.hot_deck import DonorGroups
from duobayes.core.mpc.oblivious.radix_sort import compute_sort_ranks
from duobayes.core.mpc.oblivious.scan import compute_segmented_copy_scan
from duobayes.core.mpc.oblivious.shuffle import (
    ObliviousSwitchingNetwork,
    SharedColumn,
    SharedPermutation,
    compute_index_bits,
)
from duobayes.core.mpc.shares import ArithmeticShares, BooleanShares
from support.marks import mark_slow_except
from support.pair import reconstruct_values, run_pair, share_bits, share_values

ROW_COUNTS = [1, 2, 3, 8, 9, 100]


def assert_permutation_applied(row_count, owner):
    """Return the number of one-way messages that `owner` sent for the forward permutation."""
    rng = np.random.default_rng(row_count)
    permutation_indices, values = rng.permutation(row_count), rng.integers(1 << 13, size=row_count)
    forward_shares, inverse_shares = (
        (share_values(values), share_values(values, BooleanShares)) for _ in range(2)
    )

    def run_party(session):
        party_id, original_send, send_calls = session.party_id, session.channel.send_message, []
        session.channel.send_message = lambda message: send_calls.append(original_send(message))
        permutation = ObliviousSwitchingNetwork(
            session, owner, permutation_indices if party_id == owner else 0 * permutation_indices
        )
        permutation.apply_permutation(
            [
                SharedColumn(forward_shares[0][party_id], 64),
                SharedColumn(forward_shares[1][party_id], 13),
            ]
        )
        message_count = len(send_calls)
        permutation.apply_inverse(
            [
                SharedColumn(inverse_shares[0][party_id], 64),
                SharedColumn(inverse_shares[1][party_id], 13),
            ]
        )
        return message_count

    message_count = run_pair(run_party)[owner]
    for (arithmetic_shares, boolean_shares), expected_indices in (
        (forward_shares, permutation_indices),
        (inverse_shares, np.argsort(permutation_indices)),
    ):
        assert (reconstruct_values(arithmetic_shares) == values[expected_indices]).all()
        assert (reconstruct_values(boolean_shares, 13) == values[expected_indices]).all()
    return message_count


@pytest.mark.parametrize("row_count", ROW_COUNTS)
@pytest.mark.parametrize("owner", [0, 1])
def test_owned_permutation_and_its_inverse_match_plaintext(row_count, owner):
    assert_permutation_applied(row_count, owner)


def test_owned_permutation_is_correct_across_several_chunks():
    assert assert_permutation_applied(70_000, owner=0) > 1


@pytest.mark.parametrize("row_count", ROW_COUNTS)
def test_shared_permutation_and_its_inverse_match_plaintext(row_count):
    indices, values = (
        np.random.default_rng(row_count).permutation(row_count),
        np.arange(row_count) * 3,
    )
    index_shares, forward_shares, inverse_shares = (
        share_values(indices),
        share_values(values),
        share_values(values),
    )

    def run_party(session):
        party_id = session.party_id
        permutation = SharedPermutation(
            session, index_shares[party_id], [SharedColumn(forward_shares[party_id], 9)]
        )
        permutation.apply_inverse([SharedColumn(inverse_shares[party_id], 9)])

    run_pair(run_party)
    assert (reconstruct_values(index_shares) == indices).all()
    assert (reconstruct_values(forward_shares, 9)[indices] == values).all()
    assert (reconstruct_values(inverse_shares, 9) == values[indices]).all()


@pytest.mark.parametrize("indices", [[0, 0, 1], [0, 1, 3]])
def test_indices_that_are_not_a_permutation_are_refused(indices):
    with pytest.raises(ProtocolError, match="not a permutation"):
        run_pair(
            lambda session: SharedPermutation(session, share_values(indices)[session.party_id])
        )


def assert_sorted(row_count, bit_width):
    keys = np.random.default_rng(row_count).integers(1 << bit_width, size=row_count)
    shares = run_pair(
        lambda session: compute_sort_ranks(
            session, share_values(keys, BooleanShares)[session.party_id], bit_width
        )
    )
    assert (
        reconstruct_values(shares, compute_index_bits(row_count))[np.argsort(keys, kind="stable")]
        == range(row_count)
    ).all()


@pytest.mark.parametrize("row_count", mark_slow_except(ROW_COUNTS, [1, 9]))
@pytest.mark.parametrize("bit_width", [0, 1, 5, 6, 13])
def test_sorting_is_stable(row_count, bit_width):
    assert_sorted(row_count, bit_width)


def test_sorting_is_correct_across_several_chunks():
    assert_sorted(33_000, 2)


@pytest.mark.parametrize("row_count", mark_slow_except(ROW_COUNTS, [1, 9]))
@pytest.mark.parametrize("density", [0, 0.2, 1])
@pytest.mark.parametrize("share_type", [ArithmeticShares, BooleanShares])
def test_segmented_scan_copies_the_last_marked_value(row_count, density, share_type):
    rng = np.random.default_rng(row_count)
    flags, values = rng.random(row_count) < density, rng.integers(1 << 10, size=(2, row_count))
    shares = run_pair(
        lambda s: compute_segmented_copy_scan(
            s, share_bits(flags)[s.party_id], share_values(values, share_type)[s.party_id], 10
        )
    )
    assert (
        reconstruct_values(shares, 10)
        == values[:, np.maximum.accumulate(np.arange(row_count) * flags)]
    ).all()


@pytest.mark.parametrize("row_count", mark_slow_except(ROW_COUNTS, [1, 9]))
@pytest.mark.parametrize("bit_widths", [[1], [3], [32], [64, 5, 60]])
def test_gather_matches_plaintext_indexing(row_count, bit_widths):
    rng = np.random.default_rng(row_count)
    requested_indices = rng.integers(row_count, size=30)
    values = [rng.integers(0, 1 << bit_width, row_count, np.uint64) for bit_width in bit_widths]

    def run_party(session):
        columns = map(
            SharedColumn,
            [share_values(column, BooleanShares)[session.party_id] for column in values],
            bit_widths,
        )
        return gather_rows(session, [*columns], share_values(requested_indices)[session.party_id])

    for column, bit_width, *shares in zip(values, bit_widths, *run_pair(run_party), strict=True):
        assert (reconstruct_values(shares, bit_width) == column[requested_indices]).all()


@pytest.mark.slow
def test_donors_match_on_keys_across_several_chunks(rng):
    row_count, first_row_count, reports = 33_000, 12, []
    keys = rng.integers(4, size=(2, row_count))

    def run_party(session):
        row_indices = session.share_public_values(BooleanShares, np.arange(row_count))
        groups = DonorGroups(
            session,
            keys[session.party_id],
            [2, 2],
            first_row_count,
            [SharedColumn(row_indices, 16)],
        )
        return row_indices, *groups.sample_donors(slice(None))

    row_indices, donor_positions, is_unmatched = zip(
        *run_pair(run_party, progress=reports.append), strict=True
    )
    joint_keys, has_donor = keys[0] * 4 + keys[1], reconstruct_values(is_unmatched) == 0
    first_keys, second_keys = joint_keys[:first_row_count], joint_keys[first_row_count:]
    assert (
        has_donor == [*np.isin(first_keys, second_keys), *np.isin(second_keys, first_keys)]
    ).all()
    donor_indices = reconstruct_values(row_indices, 16)[
        reconstruct_values(donor_positions, 16)[has_donor]
    ]
    assert (joint_keys[donor_indices] == joint_keys[has_donor]).all()
    assert (
        (donor_indices < first_row_count) == (np.flatnonzero(has_donor) >= first_row_count)
    ).all()
    assert {"grouping rows", "drawing donors"} <= {r.stage for r in reports if r.done}
