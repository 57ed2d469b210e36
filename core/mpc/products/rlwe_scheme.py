"""The two messages of the RLWE scalar product. Each is an RLWE sample that masks its input.

With public polynomials a_i for the blocks of records, and one more, c, that no block uses:

    ciphertext of x:   b_i = a_i·s + e_i + 2^f·x_i   and   p = c·s + e
    hint of y:         h = Σ a_i·ȳ_i + c·ū + e′

Then ⟨b, y⟩ + ⟨p, u⟩ − ⟨h, s⟩ = 2^f·⟨x, y⟩ + noise. Every vector has its own secret s or u.
A hint is a short randomised digest of y: its size does not grow with the number of records.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from duobayes.core.mpc.products import ring
from duobayes.core.mpc.products.ring import RING_DEGREE, TRUNCATED_BITS, Floats, RlweParameters
from duobayes.core.mpc.symmetric import Prg

PackedBits = NDArray[np.uint8]
RlweSamples = NDArray[np.uint32]

# Small enough for the cache, and large enough that threads seldom wait for the GIL.
_POLYNOMIAL_CHUNK_SIZE = 64
_FLOAT_CHUNK_SIZE = 1 << 18
# A hint's spectra are summed in chunks of this size, which keeps the FFT's error far below 1/2.
_BLOCK_CHUNK_SIZE = 32


class RlweSecrets(NamedTuple):
    """Per vector: the secret s or u, the Hamming weight, and a ciphertext's mean noise."""

    keys: NDArray[np.int8]
    hamming_weights: NDArray[np.int64]
    noise_offsets: NDArray[np.int64]

    @classmethod
    def from_chunks(cls, chunks: Sequence["RlweSecrets"]) -> "RlweSecrets":
        return cls(*map(np.concatenate, zip(*chunks, strict=True)))

    def take_vectors(self, vector_slice: slice) -> "RlweSecrets":
        return RlweSecrets(
            self.keys[vector_slice],
            self.hamming_weights[vector_slice],
            self.noise_offsets[vector_slice],
        )

    def compute_encryptor_shares(self, hints: Sequence[RlweSamples]) -> NDArray[np.int64]:
        """Return −⟨h, s⟩, with one row per ciphertext and one column per hint in `hints`.

        Sums stay below 2^53, so floating point is exact.
        """
        products = _concatenate_as_floats([self.keys]) @ _concatenate_as_floats(hints).T
        return -products.astype(np.int64) - self.noise_offsets[:, None]

    def compute_hint_sender_shares(
        self, vectors: PackedBits, ciphertexts: Sequence[RlweSamples]
    ) -> NDArray[np.int64]:
        """Return ⟨b, y⟩ + ⟨p, u⟩, with one row per ciphertext and one column per y in `vectors`."""
        total = (
            _concatenate_as_floats([self.keys])
            @ _concatenate_as_floats([ciphertext[:, -RING_DEGREE:] for ciphertext in ciphertexts]).T
        )
        chunk_bytes = max(32, _FLOAT_CHUNK_SIZE // sum(total.shape) // 8)
        for start in range(0, vectors.shape[1], chunk_bytes):
            record_bits = np.unpackbits(
                vectors[:, start : start + chunk_bytes], axis=1, bitorder="little"
            )
            chunk = slice(8 * start, 8 * start + record_bits.shape[1])
            # Unlike `@`, `dot` lets other threads run even when its result is small.
            total += _concatenate_as_floats([record_bits]).dot(
                _concatenate_as_floats([ciphertext[:, chunk] for ciphertext in ciphertexts]).T
            )
        return total.T.astype(np.int64)


class RlweScheme:
    def __init__(self, parameters: RlweParameters, public_seed: bytes) -> None:
        self.parameters = parameters
        public_polynomials = ring.sample_uniform(
            Prg(public_seed), self.parameters.block_count + 1, self.parameters.modulus_bits
        )
        self._public_spectra = ring.to_spectra(public_polynomials)
        self._adjoint_spectra = self._public_spectra.conj()

    def encrypt_vectors(self, prg: Prg, vectors: PackedBits) -> tuple[RlweSamples, RlweSecrets]:
        """Return one row (its b_i, then its p) for each of `vectors`, and the secrets."""
        keys = ring.sample_ternary(prg, len(vectors))
        noise_offsets = np.zeros(len(vectors), np.int64)
        key_spectra = ring.to_spectra(keys.astype(np.float64))
        scale_bits = self.parameters.noise_bits
        polynomials = np.empty((len(vectors), len(self._public_spectra), RING_DEGREE), np.uint32)
        for vector_slice, block_slice in self._plan_chunks(len(vectors)):
            ring_products = ring.from_spectra(
                key_spectra[vector_slice, None] * self._public_spectra[block_slice]
            )
            samples = ring.add_noise_and_round(prg, ring_products)
            # The encryptor knows half the records' noise. Subtracting it saves a bit per record.
            record_blocks = slice(self.parameters.block_count - block_slice.start)
            rounded_sums = samples[:, record_blocks].sum((1, 2)) << TRUNCATED_BITS
            noise_offsets[vector_slice] += rounded_sums - ring_products[:, record_blocks].sum(
                (1, 2)
            )
            message = (
                _unpack_blocks(vectors[vector_slice], block_slice).astype(np.uint32) << scale_bits
            )
            np.add(samples, message, out=polynomials[vector_slice, block_slice], casting="unsafe")
        secrets = RlweSecrets(
            keys, _compute_hamming_weights(vectors), noise_offsets >> TRUNCATED_BITS + 1
        )
        return polynomials.reshape(len(vectors), -1), secrets

    def compute_hints(self, prg: Prg, vectors: PackedBits) -> tuple[RlweSamples, RlweSecrets]:
        """Return one row (its h) for each of `vectors`, and the secrets."""
        keys = ring.sample_ternary(prg, len(vectors))
        ring_products = np.zeros(keys.shape, np.int64)
        for vector_slice, block_slice in self._plan_chunks(len(vectors)):
            polynomials = _unpack_blocks(vectors[vector_slice], block_slice).astype(np.float64)
            if block_slice.stop == len(self._public_spectra):
                polynomials[:, -1] = keys[vector_slice]
            spectra = ring.to_spectra(polynomials)
            spectra *= self._adjoint_spectra[block_slice]
            ring_products[vector_slice] += ring.from_spectra(spectra.sum(axis=1))
        samples = ring.add_noise_and_round(prg, ring_products).astype(np.uint32)
        return samples, RlweSecrets(
            keys, _compute_hamming_weights(vectors), np.zeros(len(vectors), np.int64)
        )

    def _plan_chunks(self, vector_count: int) -> list[tuple[slice, slice]]:
        """Return the (vector slice, block slice) of each chunk. The last block is that of c."""
        block_count = len(self._public_spectra)
        blocks_per_chunk = -(-block_count // -(-block_count // _BLOCK_CHUNK_SIZE))
        vectors_per_chunk = _POLYNOMIAL_CHUNK_SIZE // blocks_per_chunk
        return [
            (
                slice(vector_start, vector_start + vectors_per_chunk),
                slice(block_start, min(block_count, block_start + blocks_per_chunk)),
            )
            for block_start in range(0, block_count, blocks_per_chunk)
            for vector_start in range(0, vector_count, vectors_per_chunk)
        ]


def _concatenate_as_floats(arrays: Sequence[NDArray[np.integer]]) -> Floats:
    return np.concatenate(arrays, dtype=np.float64)


def _compute_hamming_weights(vectors: PackedBits) -> NDArray[np.int64]:
    return np.asarray(np.bitwise_count(vectors.view(np.uint64)).sum(axis=1, dtype=np.int64))


def _unpack_blocks(vectors: PackedBits, block_slice: slice) -> PackedBits:
    """Unpack the blocks `block_slice` of each of `vectors`, zero-padded after the last record."""
    bit_count = (block_slice.stop - block_slice.start) * RING_DEGREE
    packed = vectors[:, block_slice.start * RING_DEGREE // 8 :]
    bits = np.unpackbits(packed, axis=1, count=bit_count, bitorder="little")
    return bits.reshape(len(vectors), -1, RING_DEGREE)
