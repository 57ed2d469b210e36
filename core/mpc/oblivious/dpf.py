"""A distributed point function (DPF): Boolean shares of one-hot vectors with random indices.

The DPF of Boyle, Gilboa and Ishai (2016), with keys generated jointly, level by level (Doerner and
shelat 2017), on the half-tree of Guo et al. (2023). The parties' nodes are equal off the index's
path and differ by Δ₀ ⊕ Δ₁ on it, whose least significant bit is 1.

Revealed: one correction word per level and one for the leaves, each masked by the hash of a node
that only the other party has. Cost: seven rounds for up to 13 index bits; then one round and 32
bytes per bit.
"""

import numpy as np

from duobayes.core.mpc.circuits.comparison import split_bits
from duobayes.core.mpc.circuits.gates import multiply_by_delta
from duobayes.core.mpc.circuits.reusable_ot import AuthenticatedRandomBits
from duobayes.core.mpc.interleaving import run_interleaved
from duobayes.core.mpc.session import Session
from duobayes.core.mpc.shares import BooleanShares
from duobayes.core.mpc.symmetric import Blocks

_WORD_INDEX_BITS = 6
# These levels use one OT per node: fewer bytes than a correction word, as they have few nodes.
_TOP_LEVEL_COUNT = 4
_NODE_CHUNK_SIZE = 1 << 14


def expand_dpf(session: Session, random_indices: AuthenticatedRandomBits) -> BooleanShares:
    """Return shares of the one-hot vectors of `random_indices`, which must have 8 or more bits.

    Column c of the result is vector c, packed 64 entries per word.
    """
    path = range(_WORD_INDEX_BITS, len(random_indices.shares) - 1)
    leaf_payload, nodes = run_interleaved(
        session,
        lambda s: _compute_leaf_payload(s, random_indices),
        lambda s: _expand_tree(s, random_indices, path),
    )
    _hash_and_correct_nodes(session, nodes, nodes, leaf_payload)
    return BooleanShares(nodes.reshape(-1, nodes.shape[-1]))


def _compute_one_hot_word(
    session: Session, random_indices: AuthenticatedRandomBits, bit_indices: range
) -> BooleanShares:
    """Return the one-hot word for up to six `bit_indices` of `random_indices`.

    Each bit doubles the vector's length and, if set, moves the 1 to the upper half.
    """
    vector = (
        random_indices.shares[bit_indices[0]] << 1
        ^ random_indices.shares[bit_indices[0]]
        ^ session.share_public_values(BooleanShares, 1)
    )
    for level, bit_index in enumerate(bit_indices[1:], start=1):
        upper_half = random_indices.get_row_ots(bit_index).and_bits(session, vector, 1 << level)
        vector = upper_half << (1 << level) ^ vector ^ upper_half
    return vector


def _compute_leaf_payload(
    session: Session, random_indices: AuthenticatedRandomBits
) -> BooleanShares:
    """Return the 128-bit one-hot vector for the six lowest index bits and the highest."""
    vector = _compute_one_hot_word(session, random_indices, range(_WORD_INDEX_BITS))
    upper_half = random_indices.get_row_ots(len(random_indices.shares) - 1).and_bits(
        session, vector, 64
    )
    return BooleanShares.concatenate([(vector ^ upper_half)[None], upper_half[None]])


def _expand_tree(session: Session, random_indices: AuthenticatedRandomBits, path: range) -> Blocks:
    """Return the nodes of the last level, with axes (word, node, vector)."""
    nodes = np.empty((2, 1 << len(path), random_indices.shares.shape[1]), np.uint64)
    _fill_top_levels(session, nodes, random_indices, path[:_TOP_LEVEL_COUNT])
    for level in range(_TOP_LEVEL_COUNT, len(path)):
        parents, right_children = nodes[:, : 1 << level], nodes[:, 1 << level : 2 << level]
        _hash_and_correct_nodes(
            session, parents, right_children, random_indices.multiply_by_delta(session, path[level])
        )
        parents ^= right_children
    return nodes


def _fill_top_levels(
    session: Session, nodes: Blocks, random_indices: AuthenticatedRandomBits, bit_indices: range
) -> None:
    """Set the first `nodes` to the one-hot vector for `bit_indices`, times Δ₀ ⊕ Δ₁."""
    node_count = 1 << len(bit_indices)
    multiplied_nodes = [node for node in range(node_count) if node.bit_count() > 1]
    if multiplied_nodes:
        vector = split_bits(_compute_one_hot_word(session, random_indices, bit_indices), node_count)
        nodes[:, multiplied_nodes] = multiply_by_delta(session, vector[multiplied_nodes]).words
    # The rest are linear: the entries whose index has bit i XOR to bit i, and all entries to 1.
    for level, bit_index in enumerate(bit_indices):
        partial_sum = np.bitwise_xor.reduce(
            nodes[:, [n for n in multiplied_nodes if n >> level & 1]], axis=1
        )
        nodes[:, 1 << level] = (
            random_indices.multiply_by_delta(session, bit_index).words ^ partial_sum
        )
    nodes[:, 0] = session.ots.delta[:, None] ^ np.bitwise_xor.reduce(nodes[:, 1:node_count], axis=1)


def _hash_and_correct_nodes(
    session: Session, nodes: Blocks, hashes: Blocks, difference: BooleanShares
) -> None:
    """Write the corrected hashes of `nodes` to `hashes`, which may alias `nodes`.

    The two parties' results differ by `difference` on the path, and are equal elsewhere.
    """
    chunk_size = max(1, _NODE_CHUNK_SIZE // nodes.shape[-1])
    chunks = [slice(start, start + chunk_size) for start in range(0, nodes.shape[1], chunk_size)]
    control_bits = nodes[0].astype(np.uint8) & 1
    for chunk in chunks:
        hashes[:, chunk] = chunk_hashes = session.create_ccr_hash()(nodes[:, chunk])
        difference ^= BooleanShares(np.bitwise_xor.reduce(chunk_hashes, axis=1))
    correction_word = session.reveal_masked_shares(difference)[:, None]
    for chunk in chunks:
        hashes[:, chunk] ^= correction_word * control_bits[chunk].astype(np.uint64)
