"""The KKRT batched oblivious PRF (OPRF): per bin, the sender gets a key, the receiver one output.

The protocol of Kolesnikov, Kumaresan, Rosulek and Trieu (2016). For the receiver's digest x in a
bin, the receiver gets a string t and the sender q = t ⊕ (C(x) ∧ s), for a pseudorandom code C and
the sender's secret s. The output at y is a hash of q ⊕ (C(y) ∧ s): of t if y = x, and otherwise of
a string with about 224 bits unknown to the receiver. Nothing is revealed. Cost: 448 OTs, one
message, and 56 bytes per bin.
"""

from collections.abc import Callable

import numpy as np

from duobayes.core.mpc.packing import count_words, pack_values, transpose_bits, unpack_values
from duobayes.core.mpc.permutations import Indices
from duobayes.core.mpc.psi.digests import encrypt_blocks, expand_digests
from duobayes.core.mpc.session import Session
from duobayes.core.mpc.shares import Words
from duobayes.core.mpc.symmetric import Blocks, CcrHash, Prg, derive_key

CODE_BITS = 448
_CODE_WORDS = CODE_BITS // 64


def run_oprf_receiver(session: Session, digests: Blocks) -> Blocks:
    """Return the output of bin i's PRF at digest i of `digests`, for every bin."""
    bin_count, key, ccr_hash = (
        digests.shape[1],
        session.derive_public_seed(),
        session.create_ccr_hash(),
    )
    sender_blocks = session.ots.take_ots(0, CODE_BITS).sender_blocks
    t = _expand_ot_matrix(key, ccr_hash, sender_blocks, bin_count)
    t_1 = _expand_ot_matrix(key, ccr_hash, sender_blocks ^ session.ots.delta[:, None], bin_count)
    session.channel.send_message(
        pack_values(t ^ t_1 ^ expand_digests(key, digests, _CODE_WORDS), 64)
    )
    return _hash_to_prf_output(key, t, np.arange(bin_count))


def run_oprf_sender(session: Session, bin_count: int) -> Callable[[Blocks, Indices], Blocks]:
    """Return a function that evaluates the PRFs of the `bin_count` bins.

    It takes `digests` and `bin_indices`, with a column of bins per digest, and returns one output
    block per entry of `bin_indices`.
    """
    key, ccr_hash = session.derive_public_seed(), session.create_ccr_hash()
    choices, receiver_blocks, _ = session.ots.take_ots(CODE_BITS, 0)
    secret = np.packbits(choices.astype(np.uint8), bitorder="little").view("<u8")[:, None]
    q = _expand_ot_matrix(key, ccr_hash, receiver_blocks, bin_count)
    q ^= (
        unpack_values(session.channel.receive_message(8 * q.size), q.size, 64).reshape(q.shape)
        & secret
    )

    def evaluate_prf(digests: Blocks, bin_indices: Indices) -> Blocks:
        masked_codewords = expand_digests(key, digests, _CODE_WORDS) & secret
        return np.stack(
            [
                _hash_to_prf_output(key, q.take(row, axis=1) ^ masked_codewords, row)
                for row in bin_indices
            ],
            axis=1,
        )

    return evaluate_prf


def _expand_ot_matrix(salt: bytes, ccr_hash: CcrHash, seeds: Blocks, bin_count: int) -> Words:
    """Return a column of words per bin, whose bit i comes from a PRG keyed by seed i of `seeds`."""
    keys = ccr_hash(seeds).T.astype("<u8")
    prgs = (Prg(key.tobytes(), derive_key("column", salt, n)) for n, key in enumerate(keys))
    bits = np.stack([prg.generate_words(count_words(bin_count)) for prg in prgs])
    return transpose_bits(bits)[:, :bin_count]


def _hash_to_prf_output(key: bytes, strings: Words, bin_indices: Indices) -> Blocks:
    """Hash each bin index and string: h ← AES(h ⊕ block) ⊕ h ⊕ block, with a key per step."""
    blocks = np.concatenate([bin_indices[None].astype(np.uint64), strings])
    state = np.zeros((2, len(bin_indices)), np.uint64)
    for step, block in enumerate(np.split(blocks, len(blocks) // 2)):
        state ^= block
        state ^= encrypt_blocks(derive_key("PRF step", key, step), state)
    return state
