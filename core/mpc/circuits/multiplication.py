"""Gilboa multiplication (1999) of secret-shared integers, with one OT per bit of a share.

Shares of an integer below 2^b are reduced to b + 1 bits and read as signed. Their sum is then the
integer itself or, if both are negative, 2^(b+1) less. Correcting for that only flips the sign of
the term of the most significant bit, so products can be wider than the shares. Nothing is revealed.
"""

import numpy as np

from duobayes.core.mpc.circuits.comparison import extract_msb
from duobayes.core.mpc.circuits.conversions import sign_extend_shares
from duobayes.core.mpc.circuits.reusable_ot import ReusableOts
from duobayes.core.mpc.interleaving import run_interleaved
from duobayes.core.mpc.packing import make_bit_mask
from duobayes.core.mpc.session import Session
from duobayes.core.mpc.shares import ArithmeticShares, Words

_OT_CHUNK_SIZE = 1 << 19


def compute_squares(session: Session, values: ArithmeticShares, bit_width: int) -> ArithmeticShares:
    """Square `values` below 2^`bit_width`, modulo 2^(2·`bit_width` + 1), in one round per chunk."""
    signed_shares = _to_signed_shares(values, bit_width)
    chunks = session.iter_chunks("scoring", len(signed_shares), 2 * _OT_CHUNK_SIZE // bit_width)
    return ArithmeticShares.concatenate(
        _square_chunk(session, signed_shares[chunk], bit_width) for chunk in chunks
    )


def compute_inner_products(
    session: Session,
    multipliers: ArithmeticShares,
    multiplicands: ArithmeticShares,
    segment_starts: Words,
    *,
    multiplier_bits: int,
    truncated_bits: int,
    result_bits: int,
) -> ArithmeticShares:
    """Return shares of ⌊Σ `multipliers` · `multiplicands` / 2^`truncated_bits`⌋, exactly.

    There is one sum per segment, and the segments begin at `segment_starts`. `multipliers` must be
    below 2^`multiplier_bits`, `multiplicands` below 2^63 and each result below 2^`result_bits`,
    where `result_bits` + `truncated_bits` ≤ `multiplier_bits` + 62. A sum can exceed 64 bits, so
    each term is split at bit `truncated_bits`, and the low parts are summed with extra bits for
    their carries.
    """
    max_term_count = (
        2 * truncated_bits * int(np.diff(segment_starts, append=len(multipliers)).max())
    )
    bit_widths = (
        max(result_bits, max_term_count.bit_length()) + 3,
        truncated_bits + max_term_count.bit_length() + 3,
    )
    signed_shares = _to_signed_shares(multipliers, multiplier_bits)
    chunk_products = [
        _compute_gilboa_products(
            session,
            signed_shares[chunk],
            multiplicands.words[chunk].view(np.int64),
            multiplier_bits,
            truncated_bits,
            bit_widths,
        )
        for chunk in session.iter_chunks(
            "scoring", len(signed_shares), _OT_CHUNK_SIZE // multiplier_bits
        )
    ]
    high, low = ArithmeticShares(
        np.add.reduceat(np.concatenate(chunk_products, axis=1), segment_starts, axis=1)
    )
    carry = extract_msb(
        session, ArithmeticShares(low.words & make_bit_mask(truncated_bits)), truncated_bits + 1, 64
    )
    high_sums, low_overflows = run_interleaved(
        session,
        lambda s: sign_extend_shares(s, high, bit_widths[0]),
        lambda s: sign_extend_shares(
            s, ArithmeticShares(low.words >> truncated_bits), bit_widths[1] - truncated_bits
        ),
    )
    return high_sums + low_overflows + carry


def _square_chunk(session: Session, signed_shares: Words, bit_width: int) -> ArithmeticShares:
    # The cross term is needed once, so each party is the OT receiver for half of the values.
    halves = np.resize(signed_shares, (2, -(-len(signed_shares) // 2)))
    receiver_half, sender_half = halves[session.party_id], halves[1 - session.party_id]
    # The correction for two negative shares multiplies both. The last row covers the receiver's.
    choices = np.vstack([_decompose_bits(receiver_half, bit_width), sender_half < 0])
    values = np.vstack(
        [sender_half * _compute_bit_signs(sender_half, bit_width), np.minimum(receiver_half, 0)]
    )
    receiver_shares, sender_shares = ReusableOts.from_choice_bits(
        session, choices
    ).compute_shifted_cross_terms(
        session, values.view(np.uint64)[None], np.arange(1, bit_width + 3), 2 * bit_width + 1
    )
    result = (halves * halves).view(np.uint64)
    result[session.party_id] += receiver_shares[0, :-1].sum(axis=0) + sender_shares[0, -1]
    result[1 - session.party_id] += sender_shares[0, :-1].sum(axis=0) + receiver_shares[0, -1]
    return ArithmeticShares(result.ravel()[: len(signed_shares)])


def _compute_gilboa_products(
    session: Session,
    multipliers: Words,
    multiplicands: Words,
    bit_width: int,
    split_bit: int,
    bit_widths: tuple[int, int],
) -> Words:
    """Return shares of high and low, where each product equals high · 2^`split_bit` + low."""
    # The last row adds the 2^64 that two negative shares of `multiplicands` are missing.
    choices = np.vstack([_decompose_bits(multipliers, bit_width), multiplicands < 0])
    bit_indices = np.append(np.arange(bit_width + 1), 64)
    low_bit_counts = np.maximum(0, split_bit - bit_indices[:-1, None])
    values = np.zeros((2, *choices.shape), np.int64)
    values[0, :-1], values[1, :-1] = (
        multiplicands >> low_bit_counts,
        multiplicands & (1 << low_bit_counts) - 1,
    )
    values[:, bit_width] *= _compute_bit_signs(multipliers, bit_width)[-1]
    values[0, -1] = multipliers * (multiplicands < 0)
    shifts = np.array(
        [np.maximum(0, bit_indices - split_bit), np.where(bit_indices < split_bit, bit_indices, 64)]
    )

    words = values.view(np.uint64)
    products, sender_shares = ReusableOts.from_choice_bits(
        session, choices
    ).compute_shifted_cross_terms(session, words, shifts, np.array(bit_widths)[:, None])
    products += sender_shares
    local_terms = (words & -choices) << shifts.astype(np.uint64)[..., None]
    total: Words = (
        products.sum(axis=1) + local_terms[:, :bit_width].sum(axis=1) - local_terms[:, bit_width]
    )
    return total


def _to_signed_shares(values: ArithmeticShares, bit_width: int) -> Words:
    return (values.words << 63 - bit_width).view(np.int64) >> 63 - bit_width


def _decompose_bits(signed_shares: Words, bit_width: int) -> Words:
    return signed_shares.view(np.uint64) >> np.arange(bit_width + 1, dtype=np.uint64)[:, None] & 1


def _compute_bit_signs(signed_shares: Words, bit_width: int) -> Words:
    """Return the sign of each bit of the peer's share: −1 for the MSB, unless both MSBs are 1."""
    bit_signs = np.ones((bit_width + 1, len(signed_shares)), np.int64)
    bit_signs[-1, signed_shares >= 0] = -1
    return bit_signs
