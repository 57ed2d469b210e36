"""Symmetric primitives: key derivation, an AES-CTR PRG and a correlation-robust hash."""

import hashlib
import io
import math
import secrets
from typing import Any

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from numpy.typing import NDArray

from duobayes.core.mpc.shares import Words

Blocks = NDArray[np.uint64]
"""128-bit strings: the first axis holds their low and their high words."""

SECRET_KEY_BYTES = 32

_ZEROS = memoryview(bytes(1 << 16))
_BLOCKS_PER_KEY = 1 << 10
_BLOCK_CHUNK_SIZE = 1 << 13
_ECB = modes.ECB()


def derive_key(label: str, *inputs: bytes | int) -> bytes:
    """Derive a 128-bit key from `inputs` with SHA-256. `label` provides domain separation."""
    digest = hashlib.sha256(f"duobayes/2/{label}\0".encode())
    for value in inputs:
        data = value.to_bytes(8, "little") if isinstance(value, int) else value
        digest.update(len(data).to_bytes(8, "little") + data)
    return digest.digest()[:16]


class Prg:
    """An AES-CTR pseudorandom generator. Without `key`, the operating system supplies a secret one.

    PRGs with secret 128-bit keys each need a distinct `initial_counter`, to prevent a multi-target
    attack that tests one key guess against all of them.
    """

    def __init__(
        self,
        key: bytes | None = None,
        initial_counter: bytes = bytes(16),
    ) -> None:
        cipher = algorithms.AES(secrets.token_bytes(SECRET_KEY_BYTES) if key is None else key)
        self._encryptor = Cipher(cipher, modes.CTR(initial_counter)).encryptor()

    def fill_array(self, array: NDArray[Any]) -> None:
        target = array.data.cast("B")
        for start in range(0, len(target), len(_ZEROS)):
            chunk = target[start : start + len(_ZEROS)]
            self._encryptor.update_into(_ZEROS[: len(chunk)], chunk)

    def generate_words(self, *shape: int) -> Words:
        words = np.empty(math.prod(shape), "<u8")
        self.fill_array(words)
        return words.reshape(shape)

    def generate_bytes(self, count: int) -> bytes:
        return self._encryptor.update(bytes(count))


class CcrHash:
    """H(x) = AES_k(σx) ⊕ σx with σ(a, b) = (a ⊕ b, a), for a public key k derived from `key`.

    It is circular correlation robust (Guo, Katz, Wang and Yu 2020). The key serves as the tweak
    (Guo, Katz, Wang, Weng and Yu 2020): every use has its own, and it changes every 1,024 blocks,
    since one guess of Δ can be tested against all the blocks under one key.
    """

    def __init__(self, key: bytes) -> None:
        self._key = key

    def __call__(self, blocks: Blocks, word_count: int = 2) -> Words:
        """Hash each of `blocks` to `word_count` words, on the first axis.

        Each pair of output words uses independent AES keys.
        """
        low, high = blocks.reshape(2, -1)
        hashes = np.empty((word_count, len(low)), np.uint64)
        key_streams = {
            word_index: self._derive_aes_keys(word_index, len(low))
            for word_index in range(0, word_count, 2)
        }
        for start in range(0, len(low), _BLOCK_CHUNK_SIZE):
            chunk = slice(start, start + _BLOCK_CHUNK_SIZE)
            plaintext = np.empty((len(low[chunk]), 2), "<u8")
            np.bitwise_xor(low[chunk], high[chunk], out=plaintext[:, 0])
            plaintext[:, 1] = low[chunk]
            for word_index, key_stream in key_streams.items():
                ciphertext = _encrypt_with_rekeying(key_stream, plaintext)
                ciphertext ^= plaintext
                hashes[word_index : word_index + 2, chunk] = ciphertext.T[: word_count - word_index]
        return hashes.reshape(word_count, *blocks.shape[1:])

    def _derive_aes_keys(self, word_index: int, block_count: int) -> io.BytesIO:
        shake = hashlib.shake_128(derive_key("block hash", self._key, word_index))
        return io.BytesIO(shake.digest(16 * -(-block_count // _BLOCKS_PER_KEY)))


def _encrypt_with_rekeying(key_stream: io.BytesIO, plaintext: Words) -> Words:
    """Encrypt each row of `plaintext`, with a new key from `key_stream` every 1,024 blocks."""
    # `update_into` requires one extra block in the output buffer.
    ciphertext = np.empty((len(plaintext) + 1, 2), "<u8")
    source, target = plaintext.data.cast("B"), ciphertext.data.cast("B")
    for start in range(0, len(source), 16 * _BLOCKS_PER_KEY):
        encryptor = Cipher(algorithms.AES(key_stream.read(16)), _ECB).encryptor()
        encryptor.update_into(source[start : start + 16 * _BLOCKS_PER_KEY], target[start:])
    return ciphertext[:-1]
