"""SoftSpokenOT: correlated OTs from 128 base OTs, at 25 bits per OT, in both directions.

Semi-honest SoftSpokenOT (Roy 2022), which is IKNP with the 128 columns taken in groups. Only the
receiver sends: one message for the groups' GGM trees, then a bit per OT for each group but the
first.
"""

import functools
import operator
from collections.abc import Sequence

import numpy as np

from duobayes.core.mpc.channel import Channel
from duobayes.core.mpc.ot.ot_batch import OtBatch, OtBatches
from duobayes.core.mpc.packing import count_words, transpose_bits
from duobayes.core.mpc.shares import Words
from duobayes.core.mpc.symmetric import Prg, derive_key

# Fewer groups save communication, but a group of k columns needs 2^k PRGs.
_COLUMN_GROUPS = [range(part[0], part[-1] + 1) for part in np.array_split(np.arange(128), 26)]
_SEED_BYTES = 16


class SoftSpokenOt:
    """The receiver uses `base_key_pairs`; the sender uses the `base_keys` that Δ does not select.

    `delta_bits` are the bits of the local Δ. `salts` holds the receiver's salt, then the sender's.
    """

    def __init__(
        self,
        channel: Channel,
        salts: Sequence[bytes],
        base_key_pairs: Sequence[tuple[bytes, bytes]],
        base_keys: Sequence[bytes],
        delta_bits: Sequence[int],
    ) -> None:
        self._channel, self._base_keys, self._delta_bits = channel, base_keys, delta_bits
        local_salts, self._peer_salts = (
            [derive_key("group", salt, group_index) for group_index in range(len(_COLUMN_GROUPS))]
            for salt in salts
        )
        self._receiver_prgs, message = [], b""
        for group, salt in zip(_COLUMN_GROUPS, local_salts, strict=True):
            leaves, sums = _expand_tree(salt, base_key_pairs[group.start : group.stop])
            self._receiver_prgs.append([Prg(leaf, salt) for leaf in leaves])
            message += sums
        self._collect_peer_sums = channel.start_exchange(message, len(message))

    def request_ots(self, receiver_count: int, sender_count: int) -> OtBatches:
        receiver_word_count, sender_word_count = (
            count_words(receiver_count),
            count_words(sender_count),
        )
        t, sums = _expand_small_field_vole(self._receiver_prgs, receiver_word_count)
        reply_size = (len(_COLUMN_GROUPS) - 1) * sender_word_count * 8
        collect_reply = self._channel.start_exchange(
            (sums[1:] ^ sums[0]).astype("<u8").tobytes(), reply_size
        )

        def generate_receiver_ots() -> Words:
            collect_reply()
            choices = sums[0] >> np.arange(64, dtype=np.uint64)[:, None] & 1
            return np.concatenate([transpose_bits(t), choices.reshape(1, -1)])

        def generate_sender_ots() -> Words:
            corrections = np.frombuffer(collect_reply(), "<u8").reshape(
                len(_COLUMN_GROUPS) - 1, sender_word_count
            )
            q, _ = _expand_small_field_vole(self._sender_prgs, sender_word_count)
            for group, correction in zip(_COLUMN_GROUPS[1:], corrections, strict=True):
                for column in group:
                    q[column] ^= correction & np.uint64(self._delta_bits[column] * (2**64 - 1))
            return transpose_bits(q)

        return [OtBatch(64 * receiver_word_count, generate_receiver_ots)], [
            OtBatch(64 * sender_word_count, generate_sender_ots)
        ]

    @functools.cached_property
    def _sender_prgs(self) -> list[list[Prg]]:
        prgs, sums = [], self._collect_peer_sums()
        for group, salt in zip(_COLUMN_GROUPS, self._peer_salts, strict=True):
            size, columns = 2 * _SEED_BYTES * (len(group) - 1), slice(group.start, group.stop)
            leaves = _expand_punctured_tree(
                salt, self._base_keys[columns], self._delta_bits[columns], sums[:size]
            )
            prgs.append([Prg(leaf, salt) for leaf in leaves])
            sums = sums[size:]
        return prgs


def _expand_small_field_vole(prgs: Sequence[Sequence[Prg]], word_count: int) -> tuple[Words, Words]:
    """Expand `word_count` words from each of `prgs`, and return the column sums and the group sums.

    A column's sum is the XOR over its group's PRGs whose index has that column's bit set. A group's
    sum is the XOR over all its PRGs.
    """
    columns = np.empty((128, word_count), np.uint64)
    sums = np.empty((len(_COLUMN_GROUPS), word_count), np.uint64)
    buffer = np.empty((len(prgs[0]), word_count), "<u8")
    for group_index, (group, leaf_prgs) in enumerate(zip(_COLUMN_GROUPS, prgs, strict=True)):
        for prg, row in zip(leaf_prgs, buffer, strict=False):
            prg.fill_array(row)
        for bit in reversed(range(len(group))):
            upper_half = buffer[1 << bit : 2 << bit]
            np.bitwise_xor.reduce(upper_half, axis=0, out=columns[group[bit]])
            buffer[: 1 << bit] ^= upper_half
        sums[group_index] = buffer[0]
    return columns, sums


def _expand_tree(
    salt: bytes, key_pairs: Sequence[tuple[bytes, bytes]]
) -> tuple[list[bytes], bytes]:
    """Return a GGM tree's leaves, and each level's left and right sums masked by its key pair."""
    nodes, sums = list(key_pairs[0]), b""
    for level, keys in enumerate(key_pairs[1:]):
        sides = [_derive_children(salt, level, nodes, side) for side in (0, 1)]
        sums += b"".join(_xor_seeds(key, *side) for key, side in zip(keys, sides, strict=True))
        nodes = sides[0] + sides[1]
    return nodes, sums


def _expand_punctured_tree(
    salt: bytes, keys: Sequence[bytes], path: Sequence[int], sums: bytes
) -> list[bytes]:
    """Return the peer's leaves, with leaf x at index x ⊕ `path`. Index 0 is punctured: unknown."""
    punctured_leaf = bytes(_SEED_BYTES)
    known_nodes = [keys[0]]
    for level, (key, side) in enumerate(zip(keys[1:], path[1:], strict=True)):
        start = (2 * level + 1 - side) * _SEED_BYTES
        off_path_nodes = _derive_children(salt, level, known_nodes, 1 - side)
        sibling = _xor_seeds(key, sums[start : start + _SEED_BYTES], *off_path_nodes)
        known_nodes = [*_derive_children(salt, level, known_nodes, side), sibling, *off_path_nodes]
    return [punctured_leaf, *known_nodes]


def _derive_children(salt: bytes, level: int, nodes: Sequence[bytes], side: int) -> list[bytes]:
    return [derive_key("seed tree", salt, level, node, side) for node in nodes]


def _xor_seeds(*seeds: bytes) -> bytes:
    return functools.reduce(operator.xor, map(int.from_bytes, seeds)).to_bytes(_SEED_BYTES)
