"""All-zero and all-one inputs give messages that look random, as do their differences.

Each injected fault leaves every result correct, so only the messages can reveal it.
"""

import itertools

import numpy as np
import pytest
from phe.paillier import PaillierPublicKey
from privacy.checks import (
    PADDING_BITS,
    assert_no_leak,
    check_transcript,
    check_unbiased,
    check_uniform,
    expect_leak,
)
from privacy.studies import DECLARED_SETTINGS, ORDER, STATES, STUDIES, generate_ids

from duobayes.core.mpc import symmetric
from duobayes.core.mpc.circuits.argmax import compute_argmax, reveal_top_k
from duobayes.core.mpc.circuits.gates import and_bits, multiply_by_bit
from duobayes.core.mpc.circuits.multiplication import compute_inner_products, compute_squares
from duobayes.core.mpc.circuits.uniform_sampling import sample_uniform_integers
from duobayes.core.mpc.oblivious.lookup import look_up_counts
from duobayes.core.mpc.oblivious.shuffle import ObliviousSwitchingNetwork, SharedColumn
from duobayes.core.mpc.ot import extension as ot_extension
from duobayes.core.mpc.packing import compute_packed_size, unpack_values
from duobayes.core.mpc.products import paillier, ring
from duobayes.core.mpc.products.rlwe import RlweProducts
from duobayes.core.mpc.products.rlwe_scheme import RlweScheme
from duobayes.core.mpc.products.vector_groups import VectorGroup
from duobayes.core.mpc.session import Session
from duobayes.core.mpc.shares import ArithmeticShares, BooleanShares
from duobayes.core.mpc.symmetric import Prg
from support.mpc_inputs import MatrixBitVectors, RandomTable
from support.pair import RevealReason, decompose_bits, run_pair
from support.sites import Sites, write_table

# A multiple of 64 values is packed with no padding.
VALUE_COUNT = 256
ROW_COUNT = 2 * ring.RING_DEGREE
both_inputs = pytest.mark.parametrize("bit", [0, 1])


def make_constant_shares(share_type, bit, *shape):
    return share_type(-np.full(shape, bit, np.uint64))


def run_gates(session, bit):
    for _ in range(2):
        multiply_by_bit(
            session,
            make_constant_shares(BooleanShares, bit, VALUE_COUNT) & 1,
            make_constant_shares(ArithmeticShares, bit, 4, VALUE_COUNT),
        )
        and_bits(
            session,
            make_constant_shares(BooleanShares, bit, VALUE_COUNT) & 1,
            make_constant_shares(BooleanShares, bit, VALUE_COUNT),
            64,
        )


def run_lookup(session, bit):
    look_up_counts(
        session, [(RandomTable(12, 3), make_constant_shares(ArithmeticShares, bit, VALUE_COUNT))]
    )


def run_multiplication(session, bit):
    numbers = make_constant_shares(ArithmeticShares, bit, 2 * VALUE_COUNT)
    compute_squares(session, numbers, 17)
    starts = np.arange(0, 2 * VALUE_COUNT, 2)
    compute_inner_products(
        session, numbers, numbers, starts, multiplier_bits=34, truncated_bits=24, result_bits=43
    )


def run_tournament(session, bit):
    compute_argmax(session, list(make_constant_shares(ArithmeticShares, bit, VALUE_COUNT, 2)))
    reveal_top_k(
        session,
        list(make_constant_shares(ArithmeticShares, bit, 64, 8)),
        [4] * 64,
        RevealReason.FIRST,
    )


def run_sampling(session, bit):
    sample_uniform_integers(session, make_constant_shares(ArithmeticShares, bit, VALUE_COUNT), 19)


def run_permutation_network(session, bit):
    columns = [
        SharedColumn(make_constant_shares(share_type, bit, VALUE_COUNT), 64)
        for share_type in (ArithmeticShares, BooleanShares) * 2
    ]
    for owner in (0, 1):
        permutation = ObliviousSwitchingNetwork(
            session, owner, np.arange(VALUE_COUNT)[:: 1 - 2 * bit]
        )
        permutation.apply_permutation(columns)
        permutation.apply_inverse(columns)


def record_sent_messages(protocol, *arguments):
    def run_party(session):
        protocol(session, *arguments)
        return session.channel.sent

    return run_pair(run_party)


def check_protocol(protocol, bit):
    for messages in record_sent_messages(protocol, bit):
        check_transcript(messages, padding_bits=8)


@both_inputs
@pytest.mark.parametrize(
    "protocol",
    [
        run_gates,
        run_lookup,
        run_multiplication,
        run_tournament,
        run_sampling,
        run_permutation_network,
    ],
)
def test_ot_based_protocol_messages_are_uniform(protocol, bit):
    check_protocol(protocol, bit)


@pytest.mark.parametrize(
    "protocol",
    [
        run_gates,
        run_lookup,
        run_multiplication,
        run_tournament,
        run_sampling,
        run_permutation_network,
    ],
)
def test_missing_pads_are_detected(weaken_hash, protocol):
    weaken_hash(bit_mask=np.uint64(0))
    with expect_leak("biased message"):
        check_protocol(protocol, 0)


@pytest.mark.parametrize("protocol", [run_gates, run_permutation_network])
def test_pad_reuse_across_payloads_is_detected(monkeypatch, protocol):
    # Within this module, only the hash derives keys.
    monkeypatch.setattr(symmetric, "derive_key", lambda *_: bytes(16))
    with expect_leak("repeats part of itself"):
        check_protocol(protocol, 1)


def test_ot_reuse_is_detected(monkeypatch):
    take, cached_batches = ot_extension.OtExtension.take_ots, {}

    def take_cached(*arguments):
        if arguments not in cached_batches:
            cached_batches[arguments] = take(*arguments)
        return cached_batches[arguments]

    monkeypatch.setattr(ot_extension.OtExtension, "take_ots", take_cached)
    monkeypatch.setattr(Session, "derive_public_seed", lambda _: bytes(16))

    def multiply_twice(session, bit):
        for _ in range(2):
            multiply_by_bit(
                session,
                make_constant_shares(BooleanShares, bit, VALUE_COUNT) & 1,
                make_constant_shares(ArithmeticShares, bit, VALUE_COUNT),
            )

    with expect_leak("difference of messages"):
        check_protocol(multiply_twice, 1)


def make_constant_vectors(row_count, bit):
    return MatrixBitVectors(np.full((1, row_count), bit))


def run_lattice_products(session, bit):
    """Two batches and two steps, in each of which both parties encrypt and hint."""
    for _ in range(2):
        products = RlweProducts(session, make_constant_vectors(ROW_COUNT, bit))
        for single_name, group_name in ("wx", "yz"):
            products.start_products(
                [
                    (
                        VectorGroup(party_id, (single_name,), 0, 1),
                        VectorGroup(1 - party_id, names, 0, 1),
                    )
                    for party_id in (0, 1)
                    for names in [(group_name,), (group_name, single_name)]
                ]
            )()


def check_lattice(bit):
    bit_width = ring.RlweParameters.from_row_count(ROW_COUNT).coefficient_bits
    polynomial_bytes = compute_packed_size(ring.RING_DEGREE, bit_width)
    for messages in record_sent_messages(run_lattice_products, bit):
        polynomial_messages = [
            message for message in messages if message and len(message) % polynomial_bytes == 0
        ]
        parts = [
            unpack_values(message, len(message) // polynomial_bytes * ring.RING_DEGREE, bit_width)
            for message in polynomial_messages
        ]
        polynomials = np.concatenate(parts).reshape(-1, ring.RING_DEGREE)
        assert len(polynomials) >= 4 * (3 + 2)
        for polynomial in polynomials:
            check_unbiased(decompose_bits(polynomial, bit_width).T, "polynomial")
        for first, second in itertools.combinations(polynomials, 2):
            # A small difference of either sign has equal top bits, which this makes zeros.
            difference = first - second
            check_unbiased(
                decompose_bits(difference ^ difference >> 1, bit_width - 1).T, "difference"
            )


@both_inputs
def test_lattice_messages_are_uniform(bit):
    check_lattice(bit)


@both_inputs
def test_missing_lattice_secret_is_detected(monkeypatch, bit):
    ternary = ring.sample_ternary
    monkeypatch.setattr(ring, "sample_ternary", lambda *arguments: 0 * ternary(*arguments))
    with expect_leak("biased polynomial"):
        check_lattice(bit)


@both_inputs
@pytest.mark.parametrize("method_name", ["encrypt_vectors", "compute_hints"])
def test_reuse_of_lattice_secret_s_or_u_is_detected(monkeypatch, method_name, bit):
    original_method = getattr(RlweScheme, method_name)
    monkeypatch.setattr(
        RlweScheme, method_name, lambda s, _, *rest: original_method(s, Prg(bytes(16)), *rest)
    )
    with expect_leak("biased difference"):
        check_lattice(bit)


@both_inputs
def test_secret_reuse_across_vectors_is_detected(monkeypatch, bit):
    ternary = ring.sample_ternary
    monkeypatch.setattr(
        ring, "sample_ternary", lambda random, n: ternary(random, 1).repeat(n, axis=0)
    )
    with expect_leak("biased difference"):
        check_lattice(bit)


@both_inputs
def test_reuse_of_public_polynomial_c_for_block_is_detected(monkeypatch, bit):
    uniform = ring.sample_uniform

    def sample_with_c_as_first_block(*arguments):
        public = uniform(*arguments)
        public[0] = public[-1]
        return public

    monkeypatch.setattr(ring, "sample_uniform", sample_with_c_as_first_block)
    with expect_leak("biased difference"):
        check_lattice(bit)


def check_paillier(bit):
    def run_party(session):
        products = paillier.PaillierProducts(
            session, make_constant_vectors(8, bit), paillier.PaillierKeys(session)
        )
        setup_message_count = len(session.channel.sent)
        vector_groups = [
            [VectorGroup(party_id, (name,), 0, 1) for name in "wxyz"] for party_id in (0, 1)
        ]
        shares = products.start_products(list(itertools.product(*vector_groups)))()
        return np.array(shares).tobytes(), b"".join(session.channel.sent[setup_message_count:])

    for shares, sent in run_pair(run_party):
        check_uniform(shares, "share")
        # Equal plaintexts must not give equal ciphertexts.
        ciphertexts = [sent[offset : offset + 768] for offset in range(0, len(sent), 768)]
        assert_no_leak(len(set(ciphertexts)) == len(ciphertexts), "equal ciphertexts")


@both_inputs
def test_paillier_shares_are_masked_and_ciphertexts_are_distinct(bit):
    check_paillier(bit)


def test_unmasked_paillier_reply_is_detected(monkeypatch):
    monkeypatch.setattr(paillier.secrets, "randbits", lambda _: 0)
    with expect_leak("biased share"):
        check_paillier(1)


def test_deterministic_paillier_encryption_is_detected(monkeypatch):
    monkeypatch.setattr(PaillierPublicKey, "get_random_lt_n", lambda _: 1)
    with expect_leak("equal ciphertexts"):
        check_paillier(1)


def check_full_run(root, tap, bit):
    row_count = STUDIES["k2"].row_count
    files = [
        write_table(
            root / f"{n}.csv",
            dict.fromkeys(n, [STATES[bit]] * row_count),
            generate_ids(row_count, 0),
        )
        for n in ("ac", "bd")
    ]
    with Sites(root, *files, settings=DECLARED_SETTINGS) as sites:
        sites.driver.learn("study", order=ORDER)
    for transcript in tap:
        # The first message is the list of batches.
        check_transcript([message.data for message in transcript.peer_messages[1:]], PADDING_BITS)


@both_inputs
def test_full_run_transcript_is_uniform_for_constant_columns(tmp_path, wiretap, bit):
    check_full_run(tmp_path, wiretap, bit)


def test_full_run_without_lattice_secrets_is_detected(tmp_path, wiretap, monkeypatch):
    ternary = ring.sample_ternary
    monkeypatch.setattr(ring, "sample_ternary", lambda *arguments: 0 * ternary(*arguments))
    with expect_leak("biased message"):
        check_full_run(tmp_path, wiretap, 0)
