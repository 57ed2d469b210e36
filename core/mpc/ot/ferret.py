"""Ferret: LPN-based extension of correlated OTs, at about two bits per OT, in both directions.

Semi-honest Ferret (Yang, Weng, Lan, Zhang and Wang 2020), on the half-tree of Guo et al. (2023).
Punctured trees give OTs whose choice bits are 1 at one secret leaf per tree: the regular noise.
Adding ten of the bootstrap OTs to each of those makes the bits pseudorandom, if learning parity
with noise (LPN) is hard. Only the sender sends: one sum per level of each tree, masked by the block
of a bootstrap OT.

The least significant bit of Δ is public, so that bit of a block can carry the choice bit through
the sums.
"""

import functools
import itertools
from collections import deque
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from duobayes.core.mpc.channel import Channel
from duobayes.core.mpc.ot.ot_batch import OtBatch, OtBatches
from duobayes.core.mpc.shares import Words
from duobayes.core.mpc.symmetric import Blocks, CcrHash, Prg, derive_key

# These four parameters determine the security level; see docs/internals/cryptography.md.
_LPN_DIMENSION = 1 << 16
_LPN_NOISE_WEIGHT = 2400
_TREE_DEPTH = 9
_LPN_LOCALITY = 10
BOOTSTRAP_OT_COUNT = _LPN_DIMENSION + _LPN_NOISE_WEIGHT * _TREE_DEPTH

# An LPN instance is generated in batches. The last batch bootstraps the next instance.
_BATCHES_PER_INSTANCE = 12
_TREES_PER_BATCH = _LPN_NOISE_WEIGHT // _BATCHES_PER_INSTANCE
_BATCH_SIZE = _TREES_PER_BATCH << _TREE_DEPTH
_LEVEL_SUM_BYTES_PER_BATCH = 16 * (_TREE_DEPTH - 1) * _TREES_PER_BATCH
_ROW_CHUNK_SIZE = _BATCH_SIZE // 16
_CLEAR_LSB_MASK = ~np.uint64(1)


class Ferret:
    """`salts` and `bootstrap_ots` each hold the receiver's entry, then the sender's.

    An entry of `bootstrap_ots` has `BOOTSTRAP_OT_COUNT` OTs, in the layout of an `OtBatch`.
    """

    def __init__(
        self, channel: Channel, salts: Sequence[bytes], delta: Words, bootstrap_ots: Sequence[Words]
    ) -> None:
        self._channel, self._delta = channel, delta
        self._outgoing_sums: list[bytes] = []
        self._incoming_sums: deque[Words] = deque()
        self._receiver_batch_count = 0
        receiver_ots, sender_blocks = bootstrap_ots
        receiver_ots[0] = receiver_ots[0] & _CLEAR_LSB_MASK | receiver_ots[2]
        sender_blocks[0] &= _CLEAR_LSB_MASK
        self._receiver_encoders = _iter_batch_encoders(
            salts[0], receiver_ots[:2], self._expand_punctured_trees
        )
        self._sender_encoders = _iter_batch_encoders(salts[1], sender_blocks, self._expand_trees)

    def request_ots(self, receiver_count: int, sender_count: int) -> OtBatches:
        sender_encoders = list(
            itertools.islice(self._sender_encoders, -(-sender_count // _BATCH_SIZE))
        )
        message, self._outgoing_sums = b"".join(self._outgoing_sums), []
        previous_count, batch_count = self._receiver_batch_count, -(-receiver_count // _BATCH_SIZE)
        self._receiver_batch_count += batch_count
        reply_size = (
            _count_expanded_batches(previous_count + batch_count)
            - _count_expanded_batches(previous_count)
        ) * _LEVEL_SUM_BYTES_PER_BATCH
        collect_reply = self._channel.start_exchange(message, reply_size)

        @functools.cache
        def receive_level_sums() -> None:
            self._incoming_sums.extend(
                np.frombuffer(collect_reply(), "<u8").reshape(-1, 2, _TREES_PER_BATCH)
            )

        def generate_receiver_ots() -> Words:
            receive_level_sums()
            batch = next(self._receiver_encoders)()[[0, 1, 0]]
            # The least significant bit of the peer's Δ is the complement of the local one.
            batch[0] &= ~(self._delta[0] & 1)
            batch[2] &= 1
            return batch

        def generate_sender_ots(encode_batch: Callable[[], Blocks]) -> Words:
            collect_reply()
            return encode_batch()

        return (
            [OtBatch(_BATCH_SIZE, generate_receiver_ots)] * batch_count,
            [
                OtBatch(_BATCH_SIZE, functools.partial(generate_sender_ots, encode_batch))
                for encode_batch in sender_encoders
            ],
        )

    def _expand_trees(self, key: bytes, sender_blocks: Blocks) -> Blocks:
        """Expand the sender's trees and queue their level sums. Each level's nodes XOR to Δ."""

        def queue_level_sums(level: int, left_children: Blocks) -> None:
            sums = np.bitwise_xor.reduce(left_children, axis=1) ^ sender_blocks[:, level]
            self._outgoing_sums.append(sums.astype("<u8").tobytes())

        return _expand_half_trees(
            key, sender_blocks[:, 0], sender_blocks[:, 0] ^ self._delta[:, None], queue_level_sums
        )

    def _expand_punctured_trees(self, key: bytes, receiver_blocks: Blocks) -> Blocks:
        """Return the sender's leaves, but one per tree differs by Δ and has choice bit 1."""
        tree_indices, path_bits = (
            np.arange(_TREES_PER_BATCH),
            (~receiver_blocks[0] & 1).astype(np.intp),
        )
        path = np.cumsum(path_bits << np.arange(_TREE_DEPTH)[:, None], axis=0)

        def correct_path_nodes(level: int, left_children: Blocks) -> None:
            sums = np.bitwise_xor.reduce(left_children, axis=1) ^ receiver_blocks[:, level]
            left_children[:, path[level - 1], tree_indices] ^= sums ^ self._incoming_sums.popleft()

        leaves = _expand_half_trees(
            key, receiver_blocks[:, 0], receiver_blocks[:, 0], correct_path_nodes
        )
        leaves[0, path[-1], tree_indices] |= 1
        return leaves


def _iter_batch_encoders(
    salt: bytes, bootstrap_blocks: Blocks, expand_trees: Callable[[bytes, Blocks], Blocks]
) -> Iterator[Callable[[], Blocks]]:
    """For each batch, call `expand_trees` and yield a function that applies the LPN encoding."""
    for instance_index in itertools.count():
        lpn_secret = np.ascontiguousarray(bootstrap_blocks[:, :_LPN_DIMENSION].T)
        tree_blocks = bootstrap_blocks[:, _LPN_DIMENSION:BOOTSTRAP_OT_COUNT].reshape(
            2, _BATCHES_PER_INSTANCE, _TREE_DEPTH, _TREES_PER_BATCH
        )
        for batch_index in range(_BATCHES_PER_INSTANCE):
            key = derive_key("lot", salt, instance_index, batch_index)
            encode_batch = functools.partial(
                _encode_lpn, key, lpn_secret, expand_trees(key, tree_blocks[:, batch_index])
            )
            if batch_index < _BATCHES_PER_INSTANCE - 1:
                yield encode_batch
        bootstrap_blocks = encode_batch()


def _count_expanded_batches(output_batch_count: int) -> int:
    """Count the batches, bootstrap ones included, needed for `output_batch_count` outputs."""
    return output_batch_count + max(0, output_batch_count - 1) // (_BATCHES_PER_INSTANCE - 1)


def _expand_half_trees(
    key: bytes, left_nodes: Blocks, right_nodes: Blocks, on_level: Callable[[int, Blocks], None]
) -> Blocks:
    """Return the leaves of the trees whose first level is `left_nodes` and `right_nodes`.

    The children of x are H(x) and x ⊕ H(x). `on_level` receives each deeper level's left children,
    and may modify them. The axes are word, node and tree.
    """
    nodes = np.empty((2, 1 << _TREE_DEPTH, _TREES_PER_BATCH), np.uint64)
    nodes[:, 0], nodes[:, 1] = left_nodes, right_nodes
    nodes[0, :2] &= _CLEAR_LSB_MASK
    for level in range(1, _TREE_DEPTH):
        parents = nodes[:, : 1 << level]
        left_children = CcrHash(derive_key("level", key, level))(parents)
        on_level(level, left_children)
        left_children[0] &= _CLEAR_LSB_MASK
        np.bitwise_xor(parents, left_children, out=nodes[:, 1 << level : 2 << level])
        parents[:] = left_children
    return nodes


def _encode_lpn(key: bytes, lpn_secret: Words, leaves: Blocks) -> Blocks:
    """XOR `_LPN_LOCALITY` rows of `lpn_secret` into each of `leaves`. `key` selects the rows."""
    blocks, matrix_prg = leaves.reshape(2, -1), Prg(derive_key("code", key))
    secret_indices = np.empty((_LPN_LOCALITY, _ROW_CHUNK_SIZE), "<u2")
    total, term = np.empty((2, _ROW_CHUNK_SIZE, 2), np.uint64)
    for chunk in np.split(blocks, _BATCH_SIZE // _ROW_CHUNK_SIZE, axis=1):
        matrix_prg.fill_array(secret_indices)
        lpn_secret.take(secret_indices[0], 0, total, mode="wrap")
        for indices in secret_indices[1:]:
            total ^= lpn_secret.take(indices, 0, term, mode="wrap")
        chunk ^= total.T
    return blocks
