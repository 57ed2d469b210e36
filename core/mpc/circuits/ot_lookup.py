"""Evaluation of a public lookup table at a secret-shared index of up to six bits.

The receiver obtains one of the sender's masked entries by a 1-out-of-N OT, built from one OT per
index bit as in Naor and Pinkas (1999). Nothing is revealed: each entry uses distinct bits of the
pads, and the receiver lacks a pad for every entry but one.

A lookup takes two messages. The parties alternate as the receiver, so a lookup's first message
shares a round with the previous lookup's second: n consecutive lookups take n + 1 rounds.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from duobayes.core.mpc.packing import (
    compute_packed_size,
    count_words,
    extract_bit_fields,
    make_bit_mask,
    pack_values,
    unpack_values,
)
from duobayes.core.mpc.session import Session
from duobayes.core.mpc.shares import ArithmeticShares, Words

MAX_INDEX_BITS = 6

# A bit plane is a word with one output bit of all entries. Mask i has entries with index bit i.
_INDEX_BIT_MASKS = np.array(
    [sum(1 << entry for entry in range(64) if entry >> bit & 1) for bit in range(MAX_INDEX_BITS)],
    "u8",
)


def evaluate_lookup_table(
    session: Session,
    table: ArrayLike,
    local_indices: Words,
    index_bits: int,
    output_bit_widths: Sequence[int],
) -> ArithmeticShares:
    """Return shares of `table[(a + b) % len(table)]`, for the parties' `local_indices` a and b.

    Only the low `index_bits` of a and b are used. `table` has 2^`index_bits` entries or twice as
    many, and at most 64. Row i of `local_indices` gives shares modulo 2^`output_bit_widths[i]`.
    """
    local_indices = local_indices & make_bit_mask(index_bits)
    plane_indices = np.arange(max(output_bit_widths), dtype=np.uint64)
    plane_mask = plane_indices[:, None] < np.array(output_bit_widths, np.uint64)
    sent_last = session.channel.sent_last
    if sent_last or (sent_last is None and session.party_id == 0):
        entry_bits = _run_one_of_n_receiver(session, local_indices, index_bits, plane_mask)
        return ArithmeticShares(entry_bits << plane_indices[:, None, None]).sum()
    masks = session.prg.generate_words(*local_indices.shape)
    _run_one_of_n_sender(
        session,
        _compute_masked_entries(np.asarray(table, np.uint64), local_indices, masks, plane_indices),
        index_bits,
        plane_mask,
    )
    return ArithmeticShares(-masks)


def _compute_masked_entries(
    table: Words, local_indices: Words, masks: Words, plane_indices: Words
) -> Words:
    """Return the bit planes of `table[local_indices + j] + masks` over all j.

    The addition is a bit-sliced ripple-carry adder.
    """
    truth_tables = (
        (table >> plane_indices[:, None] & 1) << np.arange(len(table), dtype=np.uint64)
    ).sum(axis=1)
    entries, carry = (
        np.empty((len(plane_indices), *local_indices.shape), np.uint64),
        np.zeros_like(local_indices),
    )
    for plane_index, truth_table in enumerate(truth_tables):
        rotated_table, mask = (
            truth_table >> local_indices | truth_table << len(table) - local_indices,
            -(masks >> plane_index & 1),
        )
        entries[plane_index] = rotated_table ^ mask ^ carry
        carry = rotated_table & mask | carry & (rotated_table ^ mask)
    return entries


def _run_one_of_n_sender(
    session: Session, entries: Words, index_bits: int, plane_mask: Words
) -> None:
    shape, word_count = entries.shape[1:], count_words(len(entries) << index_bits)
    sender_blocks = session.ots.take_ots(0, index_bits * entries[0].size).sender_blocks.reshape(
        2, index_bits, *shape
    )
    ccr_hash, delta = session.create_ccr_hash(), session.ots.delta.reshape(2, 1, 1, 1)
    pads, delta_pads = (
        ccr_hash(sender_blocks, word_count),
        ccr_hash(sender_blocks ^ delta, word_count),
    )
    choice_corrections = unpack_values(
        session.channel.receive_message(compute_packed_size(sender_blocks[0].size, 1)),
        sender_blocks[0].size,
        1,
    )
    delta_pads ^= pads
    delta_pads &= _INDEX_BIT_MASKS[:index_bits, None, None] ^ -choice_corrections.reshape(
        index_bits, *shape
    )
    pads ^= delta_pads
    session.channel.send_message(
        pack_values((entries ^ _combine_pads(pads, len(entries)))[plane_mask], 1 << index_bits)
    )


def _run_one_of_n_receiver(
    session: Session, local_indices: Words, index_bits: int, plane_mask: Words
) -> Words:
    """Return the bits of the sender's masked entries at `local_indices`."""
    random_choices, receiver_blocks, _ = session.ots.take_ots(index_bits * local_indices.size, 0)
    choices = local_indices >> np.arange(index_bits, dtype=np.uint64)[:, None, None]
    session.channel.send_message(pack_values(choices.ravel() ^ random_choices, 1))
    pads = session.create_ccr_hash()(
        receiver_blocks.reshape(2, *choices.shape), count_words(len(plane_mask) << index_bits)
    )
    entries = _combine_pads(pads, len(plane_mask))
    shape = int(plane_mask.sum()), local_indices.shape[1]
    reply = session.channel.receive_message(compute_packed_size(math.prod(shape), 1 << index_bits))
    entries[plane_mask] ^= unpack_values(reply, math.prod(shape), 1 << index_bits).reshape(shape)
    return entries >> local_indices & 1


def _combine_pads(pads: Words, plane_count: int) -> Words:
    """XOR the `pads` of all index bits (the second axis), and split them into bit planes."""
    combined_pads = np.bitwise_xor.reduce(pads, axis=1).reshape(len(pads), -1)
    planes = extract_bit_fields(
        combined_pads, combined_pads.shape[1], [1 << pads.shape[1]] * plane_count
    )
    return planes.reshape(plane_count, *pads.shape[2:])
