"""Hashing of IDs to 128-bit digests, and their expansion to words. All keys here are public.

The keys are sampled after both parties' IDs are fixed, so two IDs collide with probability about
2^−128.
"""

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from numpy.typing import NDArray

from duobayes.core.mpc.shares import Words
from duobayes.core.mpc.symmetric import Blocks, derive_key

Ids = NDArray[np.bytes_]

_BLOCK_CHUNK_SIZE = 1 << 13


def hash_ids(key: bytes, ids: Ids) -> Blocks:
    """Hash each of `ids` to the XOR of its blocks, each encrypted under a key for its block index.

    An all-zero block contributes nothing, so the digest does not depend on `ids.itemsize`.
    """
    keys = [derive_key("ID block", key, start) for start in range(0, ids.itemsize, 16)]
    zero_ciphertexts = [
        encrypt_blocks(block_key, np.zeros((2, 1), np.uint64)) for block_key in keys
    ]
    digests = np.zeros((2, len(ids)), np.uint64)
    for start in range(0, len(ids), _BLOCK_CHUNK_SIZE):
        chunk = slice(start, start + _BLOCK_CHUNK_SIZE)
        words = ids[chunk].astype(f"S{16 * len(keys)}").view("<u8").reshape(-1, len(keys), 2)
        for block_index, (block_key, zero_ciphertext) in enumerate(
            zip(keys, zero_ciphertexts, strict=True)
        ):
            digests[:, chunk] ^= (
                encrypt_blocks(block_key, words[:, block_index].T) ^ zero_ciphertext
            )
    return digests


def expand_digests(key: bytes, digests: Blocks, word_count: int) -> Words:
    """Return a column of `word_count` pseudorandom words for each of `digests`."""
    keys = [
        derive_key("expanded digest", key, word_index) for word_index in range(0, word_count, 2)
    ]
    return np.concatenate([encrypt_blocks(block_key, digests) for block_key in keys])[:word_count]


def map_to_table_indices(words: Words, table_size: int) -> NDArray[np.intp]:
    """Map row j of the uniform `words` into the j-th of consecutive tables of `table_size`."""
    return (words % table_size).astype(np.intp) + table_size * np.arange(len(words))[:, None]


def encrypt_blocks(key: bytes, blocks: Blocks) -> Blocks:
    """Encrypt each of `blocks` with AES under `key`."""
    encryptor = Cipher(algorithms.AES(key), modes.ECB()).encryptor()
    ciphertext = np.empty(blocks.shape, np.uint64)
    for start in range(0, blocks.shape[1], _BLOCK_CHUNK_SIZE):
        chunk = slice(start, start + _BLOCK_CHUNK_SIZE)
        plaintext = np.stack([*blocks[:, chunk]], axis=1, dtype="<u8")
        words = np.frombuffer(encryptor.update(plaintext.data.cast("B")), "<u8")
        ciphertext[:, chunk] = words.reshape(-1, 2).T
    return ciphertext
