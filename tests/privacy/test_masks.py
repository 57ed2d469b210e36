"""What `Session.reveal_masked` opens is uniform, even with the secret held fixed."""

import collections

import numpy as np
import pytest
from privacy.checks import check_masked, check_unbiased, expect_leak
from scipy.stats import chisquare

from duobayes.core.mpc.circuits.reusable_ot import AuthenticatedRandomBits
from duobayes.core.mpc.oblivious import shuffle
from duobayes.core.mpc.oblivious.dpf import expand_dpf
from duobayes.core.mpc.oblivious.lookup import look_up_counts
from duobayes.core.mpc.session import Session
from duobayes.core.mpc.shares import ArithmeticShares
from support.mpc_inputs import RandomTable
from support.pair import decompose_bits, reconstruct_values, run_pair


def record_masked_openings(monkeypatch, protocol):
    openings, reveal = [], Session.reveal_masked_shares

    def reveal_and_record(session, *arguments, **options):
        values = reveal(session, *arguments, **options)
        if session.party_id == 0:
            openings.append(values.copy())
        return values

    monkeypatch.setattr(Session, "reveal_masked_shares", reveal_and_record)
    run_pair(protocol)
    assert openings
    return openings


def check_corrections(monkeypatch, bit):
    """With any one bit of the secret index fixed to `bit`, the correction words are unbiased."""
    secret_indices = {}

    def run_party(session):
        secret_indices[session.party_id] = AuthenticatedRandomBits(session, 12, 4096)
        expand_dpf(session, secret_indices[session.party_id])

    corrections = np.concatenate(record_masked_openings(monkeypatch, run_party))
    for selection_mask in (
        reconstruct_values([secret_indices[party_id].shares for party_id in (0, 1)]) == bit
    ):
        for words in corrections[:, selection_mask]:
            check_unbiased(decompose_bits(words, 64).T, "correction")


@pytest.mark.parametrize("bit", [0, 1])
def test_dpf_correction_words_are_independent_of_secret_index(monkeypatch, bit):
    check_corrections(monkeypatch, bit)


def test_unmasked_control_bit_is_detected(monkeypatch, weaken_hash):
    weaken_hash(bit_mask=~np.uint64(1))
    with expect_leak("correction"):
        check_corrections(monkeypatch, 1)


def check_distances(monkeypatch, count):
    """With `count` fixed, the opened offset from its table row to the random index is uniform."""
    table, counts = RandomTable(12, 3), [count] * 1024
    openings = record_masked_openings(
        monkeypatch,
        lambda s: look_up_counts(s, [(table, s.share_public_values(ArithmeticShares, counts))]),
    )
    (distances,) = (values for values in openings if values.ndim == 1)
    check_unbiased(decompose_bits(distances, 12).T, "distance")


@pytest.mark.parametrize("count", [0, 4095, 30_000])
def test_lookup_offsets_are_independent_of_count(monkeypatch, count):
    check_distances(monkeypatch, count)


def test_unmasked_lookup_index_is_detected(monkeypatch):
    monkeypatch.setattr(
        AuthenticatedRandomBits,
        "convert_to_arithmetic",
        lambda _, session: session.share_public_values(ArithmeticShares, [0]),
    )
    with expect_leak("distance"):
        check_distances(monkeypatch, 30_000)


def record_opened_permutations(monkeypatch, known_party_ids, indices, repeat_count=1):
    """A party knows its own shuffle, which is modelled by `known_party_ids` not shuffling."""
    unshuffled, random_order = [], shuffle.sample_permutation

    def sample_order(random, count):
        return np.arange(count) if random in unshuffled else random_order(random, count)

    def run_party(session):
        unshuffled.extend([session.prg] * (session.party_id in known_party_ids))
        for _ in range(repeat_count):
            shuffle.SharedPermutation(
                session, session.share_public_values(ArithmeticShares, indices)
            )

    monkeypatch.setattr(shuffle, "sample_permutation", sample_order)
    return record_masked_openings(monkeypatch, run_party)


@pytest.mark.parametrize("party_id", [0, 1])
def test_opened_permutation_is_uniform_given_one_party_shuffle(monkeypatch, party_id):
    frequencies = collections.Counter(
        map(tuple, record_opened_permutations(monkeypatch, [party_id], [2, 0, 3, 1], 360))
    )
    assert len(frequencies) == 24
    assert chisquare(list(frequencies.values())).pvalue > 0.001


def check_shuffled_indices(monkeypatch, known_party_ids):
    row_count = 1024
    (indices,) = record_opened_permutations(monkeypatch, known_party_ids, np.arange(row_count))
    check_masked(indices, 10)
    check_unbiased(
        decompose_bits(indices ^ np.arange(row_count, dtype=np.uint64), 10).T, "masked opening"
    )


@pytest.mark.parametrize("party_id", [0, 1])
def test_either_shuffle_alone_hides_a_permutation(monkeypatch, party_id):
    check_shuffled_indices(monkeypatch, known_party_ids=[party_id])


def test_unshuffled_permutation_is_detected(monkeypatch):
    with expect_leak("masked opening"):
        check_shuffled_indices(monkeypatch, known_party_ids=[0, 1])
