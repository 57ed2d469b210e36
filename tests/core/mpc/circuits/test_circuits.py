"""Each circuit against its plaintext reference."""

import itertools

import numpy as np
import pytest
from scipy.stats import chisquare

from duobayes.core.mpc.circuits.comparison import (
    compute_all_zero,
    compute_is_negative,
    extract_msb,
    join_bits,
)
from duobayes.core.mpc.circuits.conversions import (
    convert_to_arithmetic,
    convert_to_boolean,
    convert_to_residues,
)
from duobayes.core.mpc.circuits.gates import and_bits, multiply_by_bit, select_shares
from duobayes.core.mpc.circuits.ot_lookup import evaluate_lookup_table
from duobayes.core.mpc.circuits.uniform_sampling import (
    map_fractions_to_range,
    sample_uniform_integers,
)
from duobayes.core.mpc.shares import ArithmeticShares, BooleanShares
from support.marks import mark_slow
from support.pair import decompose_bits, reconstruct_values, run_pair, share_bits, share_values


def share_bit_decomposition(values, bit_width):
    return share_bits(decompose_bits(values, bit_width))


def test_and_bits_and_multiply_by_bit_match_plaintext(rng):
    bits, values = rng.integers(0, 2, 500, np.uint64), rng.integers(0, 2**64, (3, 500), np.uint64)
    bit_shares, arithmetic_shares, boolean_shares = (
        share_bits(bits),
        share_values(values, seed=1),
        share_values(values, BooleanShares),
    )
    product_shares = run_pair(
        lambda s: multiply_by_bit(s, bit_shares[s.party_id], arithmetic_shares[s.party_id])
    )
    and_shares = run_pair(
        lambda s: and_bits(s, bit_shares[s.party_id], boolean_shares[s.party_id], 13)
    )
    assert (reconstruct_values(product_shares) == bits * values).all()
    assert (reconstruct_values(and_shares) == bits * values % 2**13).all()


@pytest.mark.parametrize("share_type", [ArithmeticShares, BooleanShares])
@pytest.mark.parametrize("bit_width", [1, 18, 33, 64])
def test_select_shares_matches_plaintext_for_many_lanes(rng, share_type, bit_width):
    bits, values = rng.integers(0, 2, 99, np.uint64), rng.integers(0, 2**64, (2, 9, 99), np.uint64)
    bit_shares, shares = share_bits(bits), share_values(values, share_type)
    result_shares = run_pair(
        lambda s: select_shares(s, bit_shares[s.party_id], *shares[s.party_id], bit_width)
    )
    assert (
        reconstruct_values(result_shares, bit_width)
        == np.where(bits, values[1], values[0]) & 2**bit_width - 1
    ).all()


@pytest.mark.parametrize("bit_width", [2, 7, 25, 64])
def test_bit_decomposition_sign_and_zero_test_match_plaintext(rng, bit_width):
    edge_values = np.array(
        [0, 1, 2 ** (bit_width - 1) - 1, 2 ** (bit_width - 1), 2**bit_width - 1], np.uint64
    )
    values = np.concatenate([edge_values, rng.integers(0, 2**bit_width, 300, np.uint64)])
    shares = share_values(values)

    def run_party(session):
        bits = convert_to_boolean(session, shares[session.party_id], bit_width)
        sign = compute_is_negative(session, shares[session.party_id], bit_width)
        return join_bits(bits), sign, compute_all_zero(session, bits)

    words, signs, is_zero = map(reconstruct_values, zip(*run_pair(run_party), strict=True))
    assert (words == values).all()
    assert (signs == values >> bit_width - 1).all()
    assert (is_zero == (values == 0)).all()


def test_top_bit_is_correct_at_every_bit_width_with_long_carry_chains(rng):
    """Shares whose sum is near 0 or 2^k propagate a carry through many digits."""
    edge_values = np.array(
        [[2**bit - 1, 2**bit, 2**64 - 2**bit] for bit in range(64)], np.uint64
    ).ravel()
    first_share = np.concatenate(
        [rng.integers(0, 2**64, len(edge_values), np.uint64), edge_values, edge_values * 0 + 1]
    )
    values = np.concatenate([edge_values, edge_values[::-1], edge_values])
    shares = ArithmeticShares(first_share), ArithmeticShares(values - first_share)
    bit_widths = range(1, 65)
    signs = run_pair(
        lambda s: [extract_msb(s, shares[s.party_id], bit_width, 9) for bit_width in bit_widths]
    )
    for bit_width, pair in zip(bit_widths, zip(*signs, strict=True), strict=True):
        assert (reconstruct_values(pair, 9) == values >> bit_width - 1 & 1).all()


@pytest.mark.parametrize("count", [1, 2, 6, 7, 31, 256, 400])
def test_zero_test_detects_any_single_set_bit_and_all_bits_set(count):
    bits = share_bits(np.column_stack([np.eye(count), np.ones(count), np.zeros(count)]))
    is_zero = reconstruct_values(
        run_pair(lambda session: compute_all_zero(session, bits[session.party_id]))
    )
    assert is_zero.tolist() == [0] * (count + 1) + [1]


@pytest.mark.parametrize(("index_bits", "size"), [(1, 2), (2, 8), (4, 32), (5, 32), (6, 64)])
def test_small_table_lookup_is_indexed_by_the_sum_of_shares(rng, index_bits, size):
    table, bit_widths = rng.integers(0, 2**11, size), [1, 11, 4]
    index_shares = rng.integers(0, 2**64, (2, len(bit_widths), 300), np.uint64)

    def look_up_twice(session):
        """Each party is the OT receiver once."""
        return [
            evaluate_lookup_table(
                session, table, index_shares[session.party_id], index_bits, bit_widths
            )
            for _ in range(2)
        ]

    expected = table[(index_shares % 2**index_bits).sum(axis=0) % size]
    for result_shares in zip(*run_pair(look_up_twice), strict=True):
        assert not (
            (reconstruct_values(result_shares, 11) - expected).T
            % [2**bit_width for bit_width in bit_widths]
        ).any()


def test_bit_composition_matches_plaintext():
    values = [0, 1, 2**19, 2**20 - 1]
    shares = run_pair(
        lambda session: convert_to_arithmetic(
            session, share_bit_decomposition(values, 20)[session.party_id]
        )
    )
    assert reconstruct_values(shares).tolist() == values


@pytest.mark.parametrize("modulus", [2, 3, 7, 63, 64])
def test_residue_shares_sum_to_the_value_modulo_the_modulus(modulus):
    values = np.arange(500) % 64
    first, second = run_pair(
        lambda s: convert_to_residues(s, share_bit_decomposition(values, 6)[s.party_id], modulus)
    )
    assert max(first.max(), second.max()) < modulus
    assert ((first + second) % modulus == values % modulus).all()


def test_sample_is_the_limit_times_the_summed_fractions_rounded_up_or_down(rng):
    fraction_values = [
        0,
        1,
        2**63,
        2**64 // 3,
        2**64 - 1,
        *rng.integers(0, 2**64, 4, np.uint64).tolist(),
    ]
    cases = list(
        itertools.product([0, 1, 2, 3, 2**18, 2**19 - 1], fraction_values, fraction_values)
    )
    limits, *fractions = np.array(cases, np.uint64).T
    results = run_pair(
        lambda s: map_fractions_to_range(
            s, share_values(limits)[s.party_id], 19, fractions[s.party_id]
        )
    )
    samples, is_empty = zip(*results, strict=True)
    assert (reconstruct_values(is_empty) == (limits == 0)).all()
    for (limit, first, second), sample in zip(
        cases, reconstruct_values(samples, 20).tolist(), strict=True
    ):
        rounded_down = limit * (first + second) >> 64
        assert sample in ({rounded_down % limit, (rounded_down + 1) % limit} if limit else {0})


@pytest.mark.parametrize("limit", [mark_slow(2), 7, mark_slow(100)])
@pytest.mark.parametrize("fixed_party", [None, 0, 1])
def test_samples_are_uniform_given_the_fraction_of_one_party(limit, fixed_party):
    limits = share_values([limit] * 3000)

    def run_party(session):
        if session.party_id == fixed_party:
            return map_fractions_to_range(
                session, limits[fixed_party], 7, np.full(3000, 2**64 // 5, np.uint64)
            )[0]
        return sample_uniform_integers(session, limits[session.party_id], 7)[0]

    samples = reconstruct_values(run_pair(run_party), 8)
    assert set(samples.tolist()) == set(range(limit))
    assert chisquare(np.bincount(samples.astype(int))).pvalue > 0.001
