"""A private equality test of the two parties' tags, with shared output. Nothing is revealed.

The parties compute shares of the Hamming distance, then test that short number for zero, as in
Couteau (2018). Each tag bit costs one OT, and six or seven bits of communication.
"""

import numpy as np

from duobayes.core.mpc.circuits.comparison import compute_is_zero
from duobayes.core.mpc.circuits.gates import compute_cross_terms
from duobayes.core.mpc.session import Session
from duobayes.core.mpc.shares import ArithmeticShares, BooleanShares, Words

_BIT_CHUNK_SIZE = 1 << 21


def compute_tag_equality(session: Session, tag_bits: Words) -> BooleanShares:
    """Return shares of whether each column of `tag_bits` equals the peer's."""
    bit_width = len(tag_bits).bit_length()
    chunks = np.array_split(tag_bits, -(-tag_bits.size // _BIT_CHUNK_SIZE), axis=1)
    distances = ArithmeticShares.concatenate(
        _compute_hamming_distances(session, chunk, bit_width) for chunk in chunks
    )
    return compute_is_zero(session, distances, bit_width)


def _compute_hamming_distances(
    session: Session, tag_bits: Words, bit_width: int
) -> ArithmeticShares:
    """Uses a ⊕ b = a + b − 2ab. Each party is the OT receiver for half of `tag_bits`."""
    halves = np.array_split(tag_bits, 2)
    choices, values = halves[session.party_id].ravel(), halves[1 - session.party_id].reshape(1, -1)
    # The doubling drops the products' most significant bit, so it need not be sent.
    cross_terms = compute_cross_terms(session, choices, values, bit_width - 1, ArithmeticShares)
    products = sum(term.reshape(-1, tag_bits.shape[1]).sum(axis=0) for term in cross_terms)
    return ArithmeticShares(tag_bits.sum(axis=0) - 2 * products)
