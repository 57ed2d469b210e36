"""A party's view of the circuit PSI reveals neither the intersection nor its size."""

import numpy as np
import pytest
from privacy.checks import (
    PADDING_BITS,
    assert_no_leak,
    check_distribution,
    check_transcript,
    check_unbiased,
    check_uniform,
    expect_leak,
)

from duobayes.core.mpc.psi import circuit_psi, opprf, oprf, parameters
from duobayes.core.mpc.psi.okvs import decode_okvs
from duobayes.core.mpc.psi.parameters import STATISTICAL_SECURITY_BITS, PsiParameters
from duobayes.core.mpc.symmetric import Prg
from support.pair import decompose_bits, run_pair

ROW_COUNT = 2000
"""Rows per party. With equal counts, party 0 is the PSI receiver and party 1 the sender."""


def run_alignment(common_count, prefix=""):
    """Return each party's alignment, messages and progress. `common_count` IDs are common."""

    def run_party(session):
        owners = [
            "both" if n < common_count else f"only-{session.party_id}" for n in range(ROW_COUNT)
        ]
        ids = np.array([f"{prefix}{owner}-{n:04}" for n, owner in enumerate(owners)], "S")
        first_message_index, reports = len(session.channel.sent), []
        session.progress = session.on_reveal = reports.append
        return (
            circuit_psi.build_row_alignment(session, ids, ROW_COUNT),
            session.channel.sent[first_message_index:],
            reports,
        )

    return run_pair(run_party)


def wrap_function(monkeypatch, module, name, replacement):
    """`replacement` is called with the original function as its first argument."""
    original = getattr(module, name)
    monkeypatch.setattr(module, name, lambda *arguments: replacement(original, *arguments))


def record_calls(monkeypatch, module, name):
    """Return a list to which each call of `module.name` appends its arguments and its result."""
    calls = []

    def call_and_record(original, *arguments):
        calls.append((arguments, result := original(*arguments)))
        return result

    wrap_function(monkeypatch, module, name, call_and_record)
    return calls


def check_sizes(monkeypatch):
    monkeypatch.setattr(parameters, "IDS_PER_PARTITION", ROW_COUNT // 2)
    first, *others = (
        [
            (alignment.row_count, [*map(len, sent)], reports)
            for alignment, sent, reports in run_alignment(*variant)
        ]
        for variant in [(0, ""), (1, ""), (ROW_COUNT // 2, "x" * 100), (ROW_COUNT, "")]
    )
    assert_no_leak(all(other == first for other in others), "sizes depend on the IDs")


def test_message_sizes_and_progress_depend_only_on_row_counts(monkeypatch):
    check_sizes(monkeypatch)


def test_unpadded_partition_size_is_detected(monkeypatch):
    def leak_partition_size(original, session, *rest):
        session.channel.exchange_bounded_messages(bytes(rest[0].shape[1]), ROW_COUNT)
        return original(session, *rest)

    for name in ("run_opprf_sender", "run_opprf_receiver"):
        wrap_function(monkeypatch, circuit_psi, name, leak_partition_size)
    with expect_leak("sizes depend"):
        check_sizes(monkeypatch)


def check_row_indices(common_count, party_id):
    """The row indices of common IDs, and of the others, must each be uniform and unordered."""
    row_count, indices = run_alignment(common_count)[party_id][0]
    for group in filter(len, np.split(indices, [common_count])):
        check_distribution(group, np.arange(row_count), np.full(row_count, 1 / row_count), "rows")
        check_unbiased(group[::2] < group[1::2], "order of rows")


@pytest.mark.parametrize("common_count", [0, ROW_COUNT // 2, ROW_COUNT])
@pytest.mark.parametrize("party_id", [0, 1])
def test_row_indices_are_uniform_for_any_intersection(common_count, party_id):
    check_row_indices(common_count, party_id)


@pytest.mark.parametrize("party_id", [0, 1])
def test_separately_shuffled_dummy_rows_are_detected(monkeypatch, party_id):
    def shuffle_in_two_blocks(original, random, row_count):
        return np.concatenate(
            [original(random, ROW_COUNT), ROW_COUNT + original(random, row_count - ROW_COUNT)]
        )

    wrap_function(monkeypatch, circuit_psi, "sample_permutation", shuffle_in_two_blocks)
    with expect_leak("distribution of rows"):
        check_row_indices(ROW_COUNT // 2, party_id)


def test_rows_sorted_by_id_are_detected(monkeypatch):
    def sort_id_rows(original, random, row_count):
        order = original(random, row_count)
        order[:ROW_COUNT].sort()
        return order

    wrap_function(monkeypatch, circuit_psi, "sample_permutation", sort_id_rows)
    with expect_leak("order of rows"):
        check_row_indices(ROW_COUNT, party_id=0)


def check_messages(common_count):
    for _, sent, _ in run_alignment(common_count):
        check_transcript(sent, PADDING_BITS)


@pytest.mark.parametrize("common_count", [0, ROW_COUNT])
def test_messages_are_uniform(common_count):
    check_messages(common_count)


def test_okvs_with_zero_filled_cells_is_detected(monkeypatch):
    class ZeroPrg:
        def generate_words(self, *shape):
            return np.zeros(shape, np.uint64)

    wrap_function(
        monkeypatch, opprf, "encode_okvs", lambda encode, *rest: encode(*rest[:-1], ZeroPrg())
    )
    with expect_leak("biased message"):
        check_messages(ROW_COUNT)


def test_gates_without_pads_are_detected(weaken_hash):
    weaken_hash(bit_mask=~np.uint64(2**32 - 1))
    with expect_leak("biased message"):
        check_messages(ROW_COUNT)


def check_query(monkeypatch):
    """The code is public, so the sender can XOR a guessed ID's codeword with the OPRF query."""
    codes = record_calls(monkeypatch, oprf, "expand_digests")
    (_, sent, _), _ = run_alignment(ROW_COUNT)
    code = max((code for _, code in codes), key=np.size)
    (message,) = (message for message in sent if len(message) == code.nbytes)
    check_uniform((np.frombuffer(message, "<u8") ^ code.ravel()).tobytes(), "query")


def test_sender_cannot_confirm_guess_of_receiver_ids(monkeypatch):
    check_query(monkeypatch)


def test_oprf_query_with_cancelling_masks_is_detected(monkeypatch):
    monkeypatch.setattr(oprf, "Prg", lambda *_: Prg(bytes(16)))
    with expect_leak("biased query"):
        check_query(monkeypatch)


def check_opprf_outputs(monkeypatch, common_count):
    """Check the receiver's outputs for its bins. An unmasked row index would bias the high bits."""
    query_calls = record_calls(monkeypatch, circuit_psi, "run_opprf_receiver")
    run_alignment(common_count)
    ((_, values),) = query_calls
    for words, bit_width in zip(
        values, PsiParameters.from_set_sizes(ROW_COUNT, ROW_COUNT).value_bits, strict=True
    ):
        check_unbiased(decompose_bits(words, bit_width).T, "answer")


@pytest.mark.parametrize("common_count", [0, ROW_COUNT])
def test_receiver_outputs_are_uniform_for_members_and_non_members(monkeypatch, common_count):
    check_opprf_outputs(monkeypatch, common_count)


@pytest.mark.parametrize("unmasked_field", ["tags", "rows"])
def test_fixed_tag_or_unmasked_row_index_is_detected(monkeypatch, unmasked_field):
    row_bits = PsiParameters.from_set_sizes(ROW_COUNT, ROW_COUNT).row_bits

    def sample_unmasked_words(original, random, *shape):
        sampled_words = original(random, *shape)
        if shape == (2, PsiParameters.from_set_sizes(ROW_COUNT, ROW_COUNT).bin_count):
            sampled_words[int(unmasked_field == "rows")] &= np.uint64(2**64 - (1 << row_bits))
        return sampled_words

    wrap_function(monkeypatch, Prg, "generate_words", sample_unmasked_words)
    with expect_leak("biased answer"):
        check_opprf_outputs(monkeypatch, ROW_COUNT)


def check_okvs_guesses(monkeypatch):
    """The receiver decodes the OKVS at the sender's actual IDs. IDs in one bin share a tag."""
    program_calls = record_calls(monkeypatch, circuit_psi, "run_opprf_sender")
    encode_calls = record_calls(monkeypatch, opprf, "encode_okvs")
    run_alignment(0)
    ((_, _, bins, *_), _), ((seed, keys, *_), table) = *program_calls, *encode_calls
    order = np.argsort(bins.ravel())
    pairs = order[np.equal(*bins.ravel()[order].reshape(-1, 2).T).repeat(2)]
    tags = decode_okvs(seed, keys, table)[0, pairs]
    assert len(tags) > ROW_COUNT
    check_unbiased(
        decompose_bits(tags[::2] ^ tags[1::2], STATISTICAL_SECURITY_BITS).T, "difference of guesses"
    )


def test_okvs_does_not_confirm_guess_of_sender_ids(monkeypatch):
    check_okvs_guesses(monkeypatch)


def test_mask_reuse_within_bin_is_detected(monkeypatch):
    wrap_function(monkeypatch, oprf, "expand_digests", lambda expand, *rest: expand(*rest) * 0)
    with expect_leak("difference of guesses"):
        check_okvs_guesses(monkeypatch)
