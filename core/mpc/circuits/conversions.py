"""Share conversions: A2B, B2A, sign extension and change of modulus. Nothing is revealed."""

import numpy as np

from duobayes.core.mpc.circuits.comparison import split_bits
from duobayes.core.mpc.circuits.gates import and_bits, compute_cross_terms
from duobayes.core.mpc.packing import make_bit_mask
from duobayes.core.mpc.session import Session
from duobayes.core.mpc.shares import ArithmeticShares, BooleanShares, Words


def convert_to_boolean(session: Session, values: ArithmeticShares, bit_width: int) -> BooleanShares:
    """A2B: return Boolean shares of the low `bit_width` bits of each of `values`.

    A ripple-carry adder, which needs little communication but one round per bit.
    """
    # Read as Boolean shares, the two parties' words give their sum without its carries.
    bits = split_bits(BooleanShares(values.words), bit_width)
    carry = session.share_public_values(BooleanShares, np.zeros(len(values)))
    for bit_index in range(bit_width - 1):
        # The next carry is carry ⊕ (a ⊕ carry)(b ⊕ carry), for the parties' bits a and b.
        first_operand, second_operand = (
            (bits[bit_index], carry) if session.party_id == 0 else (carry, bits[bit_index])
        )
        carry ^= and_bits(session, first_operand, second_operand)
        bits[bit_index + 1] ^= carry
    return bits


def convert_to_arithmetic(
    session: Session, bits: BooleanShares, bit_width: int = 64
) -> ArithmeticShares:
    """B2A: return shares, modulo 2^`bit_width`, of the integer in each column of `bits`.

    Uses a ⊕ b = a + b − 2ab, at one OT per bit.
    """
    weighted_bits = bits.words << np.arange(len(bits), dtype=np.uint64)[:, None]
    empty_input = np.empty(0, np.uint64)
    choices, values = (
        (bits.words, empty_input) if session.party_id == 0 else (empty_input, -(weighted_bits << 1))
    )
    products = compute_cross_terms(
        session, choices.ravel(), values.reshape(1, -1), bit_width, ArithmeticShares
    )
    return ArithmeticShares(weighted_bits + products[session.party_id].reshape(bits.shape)).sum()


def sign_extend_shares(
    session: Session, values: ArithmeticShares, bit_width: int
) -> ArithmeticShares:
    """Extend shares modulo 2^`bit_width` to 2^64. `values` must be within ±2^(`bit_width` − 2)."""
    offset, msb_index = (
        session.share_public_values(ArithmeticShares, [1 << bit_width - 2]),
        bit_width - 1,
    )
    local_words = (values + offset).words
    # The MSB of the sum is 0, so the XOR of the shares' MSBs is the carry into it.
    carry = convert_to_arithmetic(
        session, BooleanShares(local_words[None] >> msb_index & 1), 64 - msb_index
    )
    return ArithmeticShares(local_words & make_bit_mask(msb_index)) - (carry << msb_index) - offset


def convert_to_residues(session: Session, bits: BooleanShares, modulus: int) -> Words:
    """Return additive shares, modulo `modulus`, of the integers below 64 in the columns of `bits`.

    Party 0's 64-bit share is uniform, so as an integer it exceeds party 1's negated share by
    exactly the secret, except with probability 2^−58.
    """
    local_words = convert_to_arithmetic(session, bits).words
    return (local_words if session.party_id == 0 else modulus - -local_words % modulus) % modulus
