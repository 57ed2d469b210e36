"""An oblivious stable radix sort of secret-shared keys.

The plaintext reference is `invert_permutation(np.argsort(keys, kind="stable"))`. Revealed: one
masked permutation per digit. A digit costs one shuffle and, for each of its bits, two OTs per row
in each direction.
"""

import numpy as np

from duobayes.core.mpc.circuits.comparison import split_bits
from duobayes.core.mpc.circuits.gates import multiply_by_bit, select_shares
from duobayes.core.mpc.oblivious.shuffle import SharedColumn, SharedPermutation, compute_index_bits
from duobayes.core.mpc.packing import make_bit_mask
from duobayes.core.mpc.session import Session
from duobayes.core.mpc.shares import ArithmeticShares, BooleanShares
from duobayes.core.progress import Progress

# Longer digits save shuffles, and double the work of counting with each bit.
_MAX_DIGIT_BITS = 5
_ROW_CHUNK_SIZE = 1 << 15


def compute_sort_ranks(
    session: Session,
    keys: BooleanShares,
    bit_width: int,
    output_indices: BooleanShares | None = None,
) -> ArithmeticShares:
    """Return arithmetic shares of each row's rank in a stable sort by the `bit_width`-bit `keys`.

    If the shared permutation `output_indices` is given, row i's rank is stored at
    `output_indices[i]`.
    """
    row_count, index_bits = len(keys), compute_index_bits(len(keys))
    output_indices = (
        session.share_public_values(BooleanShares, np.arange(row_count))
        if output_indices is None
        else output_indices
    )
    # The digits are shifted out, until only the output index remains.
    words, sorted_bits = output_indices << bit_width ^ keys & make_bit_mask(bit_width), 0
    for remaining_digits in range(max(1, -(-bit_width // _MAX_DIGIT_BITS)), 0, -1):
        session.progress(Progress("sorting", sorted_bits, bit_width))
        digit_bits = (bit_width - sorted_bits) // remaining_digits
        ranks, words, sorted_bits = (
            _compute_digit_ranks(session, split_bits(words, digit_bits)),
            words >> digit_bits,
            sorted_bits + digit_bits,
        )
        if remaining_digits > 1:
            SharedPermutation(
                session, ranks, payload=[SharedColumn(words, index_bits + bit_width - sorted_bits)]
            )
    SharedPermutation(session, words, payload=[SharedColumn(ranks, index_bits)])
    return ranks


def _compute_digit_ranks(session: Session, digits: BooleanShares) -> ArithmeticShares:
    """Return each row's rank in a stable counting sort by `digits`."""
    bit_width = compute_index_bits(digits.shape[1])
    chunks = digits.split(1 + digits.shape[1] // _ROW_CHUNK_SIZE, axis=1)
    chunk_indicators = [_encode_one_hot(session, chunk, bit_width) for chunk in chunks]
    counts = ArithmeticShares(
        np.array([indicators.words.sum(axis=1) for indicators in chunk_indicators])
    ).sum()
    next_ranks, chunk_ranks = counts.cumsum() - counts, []
    for chunk, indicators in zip(chunks, chunk_indicators, strict=True):
        # Compute each row's rank for every possible digit, then select by its actual digit.
        prefix_sums = indicators.cumsum() + next_ranks[:, None]
        ranks, next_ranks = prefix_sums - indicators, prefix_sums[:, -1]
        for bit in chunk[::-1]:
            if_false, if_true = ranks.split(2)
            ranks = select_shares(session, bit, if_false, if_true, bit_width)
        chunk_ranks.append(ranks[0])
    return ArithmeticShares.concatenate(chunk_ranks)


def _encode_one_hot(session: Session, digits: BooleanShares, bit_width: int) -> ArithmeticShares:
    """Return shares of a matrix whose entry (d, i) is 1 if row i has digit d, and 0 otherwise."""
    indicators = session.share_public_values(ArithmeticShares, np.ones((1, digits.shape[1])))
    for bit in digits:
        upper_half = multiply_by_bit(session, bit, indicators, bit_width)
        indicators = ArithmeticShares.concatenate([indicators - upper_half, upper_half])
    return indicators
