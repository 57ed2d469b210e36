"""Zero tests and comparisons on shares. The first axis of a bit array is the bit index."""

import numpy as np

from duobayes.core.mpc.circuits.ot_lookup import MAX_INDEX_BITS, evaluate_lookup_table
from duobayes.core.mpc.session import Session
from duobayes.core.mpc.shares import ArithmeticShares, BooleanShares, Words

# Longer digits save rounds, and double a table with each bit.
_DIGIT_BITS = 4


def split_bits(words: BooleanShares, bit_width: int) -> BooleanShares:
    return words >> np.arange(bit_width, dtype=np.uint64)[:, None] & 1


def join_bits(bits: BooleanShares) -> BooleanShares:
    return (bits << np.arange(len(bits), dtype=np.uint64)[:, None]).sum()


def compute_all_zero(session: Session, bits: BooleanShares) -> BooleanShares:
    """Return shares of whether all `bits` along the first axis are 0: the two shares are equal."""
    if len(bits) == 1:
        return bits[0] ^ session.share_public_values(BooleanShares, 1)
    digit_bits = len(bits) if len(bits) <= MAX_INDEX_BITS else _DIGIT_BITS + 1
    digit_slices = (bits & 1).split(np.arange(digit_bits, len(bits), digit_bits))
    digits = np.array([join_bits(digit_slice).words for digit_slice in digit_slices])
    # Count the digits that differ.
    bit_width, nonzero_table = len(digits).bit_length(), np.arange(1 << digit_bits) != 0
    digit_differences = _negate_at_party_1(session, digits)
    is_different = evaluate_lookup_table(
        session, nonzero_table, digit_differences, digit_bits, [bit_width] * len(digits)
    )
    return compute_is_zero(session, is_different.sum(), bit_width)


def compute_is_zero(session: Session, values: ArithmeticShares, bit_width: int) -> BooleanShares:
    """Return shares of whether each of `values` is 0 modulo 2^`bit_width`."""
    return compute_all_zero(
        session, split_bits(BooleanShares(_negate_at_party_1(session, values.words)), bit_width)
    )


def compute_is_negative(
    session: Session, values: ArithmeticShares, bit_width: int
) -> BooleanShares:
    """Return Boolean shares of the sign bit of each of the `bit_width`-bit `values`."""
    return BooleanShares(extract_msb(session, values, bit_width, 1).words & 1)


def extract_msb(
    session: Session, values: ArithmeticShares, bit_width: int, output_bit_width: int
) -> ArithmeticShares:
    """Return shares, modulo 2^`output_bit_width`, of the most significant bit of `values`.

    It takes two rounds for a `bit_width` of 6, three for 21 and four for 64.

    Carry lookahead: the sum of two digits kills, propagates or generates a carry, as does a sum of
    two bits that is 0, 1 or 2. So each digit is replaced by that number, and several form a new
    digit.
    """
    local_words = values.words.ravel()
    if bit_width > MAX_INDEX_BITS:
        # The most significant digit comes first, and the last is padded with zeros.
        shifts = np.arange(0, bit_width - 1, _DIGIT_BITS, dtype=np.uint64)[:, None]
        digits, digit_bits = (
            local_words << 65 - bit_width << shifts >> 64 - _DIGIT_BITS,
            _DIGIT_BITS,
        )
        while len(digits) > 1:
            group_size = len(digits) if len(digits) < MAX_INDEX_BITS else _DIGIT_BITS
            digits, digit_bits = (
                _compress_carries(session, digits, digit_bits, group_size),
                group_size + 1,
            )
        local_words, bit_width = (
            digits[0] + (local_words >> bit_width - 1 << digit_bits - 1),
            digit_bits,
        )
    table = np.arange(1 << bit_width) >> bit_width - 1
    msb_shares = evaluate_lookup_table(
        session, table, local_words[None], bit_width, [output_bit_width]
    )
    return ArithmeticShares(msb_shares.words.reshape(values.shape))


def _compress_carries(session: Session, digits: Words, digit_bits: int, group_size: int) -> Words:
    """Compress each `group_size` of `digits` into one digit of as many bits, plus a carry bit."""
    indices_in_group = np.arange(len(digits), dtype=np.uint64) % group_size
    table = np.sign(np.arange(2 << _DIGIT_BITS) - ((1 << _DIGIT_BITS) - 1)) + 1
    carries = evaluate_lookup_table(
        session, table, digits, digit_bits, (indices_in_group + 2).tolist()
    ).words
    starts = np.arange(0, len(digits), group_size)
    return np.add.reduceat(carries << (group_size - 1 - indices_in_group)[:, None], starts)


def _negate_at_party_1(session: Session, local_words: Words) -> Words:
    """Return arithmetic shares of party 0's `local_words` minus party 1's."""
    return -local_words if session.party_id else local_words
