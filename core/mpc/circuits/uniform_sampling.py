"""Sampling of secret uniform integers below secret-shared upper bounds.

With w = `bit_width`, the input is shares modulo 2^(w + 1) of bounds below 2^w. Nothing is revealed.
Cost: about 500 bytes per sample.

Each party samples a fraction. The result is the bound times their sum, rounded, modulo the bound.
Either fraction alone makes the product uniform modulo the bound, for any value of the other.
Products have 63 − w fractional bits, so the statistical distance from uniform is at most (w + 1) ·
2^(w − 64).
"""

import numpy as np

from duobayes.core.mpc.circuits.comparison import compute_all_zero, compute_is_negative
from duobayes.core.mpc.circuits.conversions import convert_to_boolean
from duobayes.core.mpc.circuits.gates import multiply_by_bit
from duobayes.core.mpc.session import Session
from duobayes.core.mpc.shares import ArithmeticShares, BooleanShares, Words


def sample_uniform_integers(
    session: Session, upper_bounds: ArithmeticShares, bit_width: int
) -> tuple[ArithmeticShares, BooleanShares]:
    """Return shares of a sample below each of `upper_bounds`, and of whether that bound is 0.

    A bound of 0 gives the sample 0.
    """
    return map_fractions_to_range(
        session, upper_bounds, bit_width, session.prg.generate_words(len(upper_bounds))
    )


def map_fractions_to_range(
    session: Session, upper_bounds: ArithmeticShares, bit_width: int, local_fractions: Words
) -> tuple[ArithmeticShares, BooleanShares]:
    """Compute `sample_uniform_integers` from this party's `local_fractions`, in units of 2^−64."""
    bits, fraction_bits = convert_to_boolean(session, upper_bounds, bit_width), 63 - bit_width
    terms = local_fractions >> bit_width + 1 - np.arange(bit_width, dtype=np.uint64)[:, None]
    product = multiply_by_bit(session, bits, ArithmeticShares(terms)).sum().words
    # Local truncation of the shares rounds the product down or up, to at most twice the bound.
    samples = ArithmeticShares(
        -(-product >> fraction_bits) if session.party_id else product >> fraction_bits
    )
    for _ in range(2):
        samples -= upper_bounds
        samples += multiply_by_bit(
            session,
            compute_is_negative(session, samples, bit_width + 1),
            upper_bounds,
            bit_width + 1,
        )
    return samples, compute_all_zero(session, bits)
