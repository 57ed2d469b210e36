"""Oblivious gather: the secure equivalent of `values[indices]`, with both operands shared.

Rows are packed into blocks of one word. Blocks and requests are sorted together, a segmented scan
copies each block to the requests that follow it, and the sort is inverted. The low bits of an index
then select its row within the block. Revealed: only the sort's masked permutations.
"""

from collections.abc import Sequence

import numpy as np

from duobayes.core.mpc.circuits.comparison import join_bits
from duobayes.core.mpc.circuits.conversions import convert_to_boolean
from duobayes.core.mpc.circuits.gates import select_shares
from duobayes.core.mpc.oblivious.radix_sort import compute_sort_ranks
from duobayes.core.mpc.oblivious.scan import compute_segmented_copy_scan
from duobayes.core.mpc.oblivious.shuffle import SharedColumn, SharedPermutation, compute_index_bits
from duobayes.core.mpc.packing import make_bit_mask
from duobayes.core.mpc.session import Session
from duobayes.core.mpc.shares import ArithmeticShares, BooleanShares
from duobayes.core.progress import Progress


def gather_rows(
    session: Session, columns: Sequence[SharedColumn[BooleanShares]], indices: ArithmeticShares
) -> BooleanShares:
    """Return one row per column in `columns`, with its values at `indices`.

    An index that is out of range gives an unspecified value.
    """
    row_count, bit_width = len(columns[0].shares), max(column.bit_width for column in columns)
    address_bits = convert_to_boolean(session, indices, compute_index_bits(row_count))
    offset_bits = min(len(address_bits), (64 // bit_width).bit_length()) - 1
    block_count = -(-row_count // (1 << offset_bits))
    keys = BooleanShares.concatenate(
        [
            session.share_public_values(BooleanShares, np.arange(block_count)),
            join_bits(address_bits[offset_bits:]),
        ]
    )
    ranks = compute_sort_ranks(session, keys, len(address_bits) - offset_bits)

    session.progress(Progress("copying values", 0, len(indices)))
    values = BooleanShares(np.zeros((len(columns), len(keys)), np.uint64))
    for words, (shares, _) in zip(values, columns, strict=True):
        for row_offset in range(1 << offset_bits):
            row_values = shares[row_offset :: 1 << offset_bits] & make_bit_mask(bit_width)
            words[: len(row_values)] ^= row_values << row_offset * bit_width
    is_block = session.share_public_values(BooleanShares, np.arange(len(keys)) < block_count)
    payload = [
        SharedColumn(is_block, 1),
        *(SharedColumn(words, bit_width << offset_bits) for words in values),
    ]
    permutation = SharedPermutation(session, ranks, payload=payload)
    values = compute_segmented_copy_scan(session, is_block & 1, values, bit_width << offset_bits)
    permutation.apply_inverse([SharedColumn(words, bit_width << offset_bits) for words in values])
    values = values[:, block_count:]
    for bit in reversed(range(offset_bits)):
        values = select_shares(
            session, address_bits[bit], values, values >> (bit_width << bit), bit_width << bit
        )
    return values
