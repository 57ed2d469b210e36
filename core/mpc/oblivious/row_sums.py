"""Local operations on shares of one-hot vectors: rotation, and summation of table rows.

Column c of `vectors` is vector c, packed 64 entries per word.
"""

import functools

import numpy as np

from duobayes.core.mpc.session import Session
from duobayes.core.mpc.shares import Words

_ROTATION_CHUNK_WORDS = 1 << 15
# For fewer vectors, precomputing the subset sums takes more time than it saves.
_MIN_VECTORS_FOR_SUBSET_SUMS = 600
_SUM_CHUNK_WORDS = 8
_VECTOR_CHUNK_SIZE = 1 << 13


def rotate_vectors(vectors: Words, rotations: Words) -> None:
    """Rotate each of `vectors` in place, towards index 0, by its entry of `rotations`."""
    word_indices, chunk_size = (
        np.arange(len(vectors) + 1)[:, None],
        max(8, _ROTATION_CHUNK_WORDS // len(vectors)),
    )
    for start in range(0, len(rotations), chunk_size):
        chunk = vectors[:, start : start + chunk_size]
        word_shift, bit_shift = np.divmod(rotations[start : start + chunk_size], 64)
        start_indices = word_shift.astype(np.intp) * len(word_shift) + np.arange(len(word_shift))
        rotated_words = np.concatenate([chunk, chunk]).take(
            word_indices * len(word_shift) + start_indices, mode="wrap"
        )
        np.bitwise_or(
            rotated_words[:-1] >> bit_shift, rotated_words[1:] << 64 - bit_shift, out=chunk
        )


def sum_rows(session: Session, rows: Words, vectors: Words) -> Words:
    """Return, for each of `vectors`, the sum of the `rows` at its set bits."""
    sum_chunk = (
        _sum_by_matrix_product
        if vectors.shape[1] < _MIN_VECTORS_FOR_SUBSET_SUMS
        else _sum_by_byte_lookup
    )
    chunk_count = max(1, len(vectors) // _SUM_CHUNK_WORDS)
    sums = session.map_in_threads(
        sum_chunk, np.split(rows, chunk_count), np.split(vectors, chunk_count)
    )
    total: Words = functools.reduce(np.add, sums)
    return total


def _sum_by_matrix_product(rows: Words, vectors: Words) -> Words:
    """Use a floating-point matrix product, which is exact on the 32-bit halves of `rows`."""
    halves = np.hstack([rows & 0xFFFFFFFF, rows >> 32]).astype(np.float64)
    octets = np.ascontiguousarray(vectors.T, "<u8").view(np.uint8)
    bits = np.unpackbits(octets, axis=1, bitorder="little").astype(np.float64)
    low, high = np.hsplit((bits @ halves).astype(np.uint64), 2)
    return low + (high << 32)


def _sum_by_byte_lookup(rows: Words, vectors: Words) -> Words:
    """Method of Four Russians: each vector byte indexes the 256 subset sums of eight `rows`."""
    rows_by_bit = np.ascontiguousarray(rows.reshape(-1, 8, rows.shape[1]).swapaxes(0, 1))
    subset_sums = np.zeros((256, *rows_by_bit.shape[1:]), np.uint64)
    for bit in range(8):
        np.add(subset_sums[: 1 << bit], rows_by_bit[bit], out=subset_sums[1 << bit : 2 << bit])
    sums_by_byte = np.ascontiguousarray(subset_sums.swapaxes(0, 1))

    total = np.zeros((vectors.shape[1], rows.shape[1]), np.uint64)
    for start in range(0, len(total), _VECTOR_CHUNK_SIZE):
        chunk = total[start : start + _VECTOR_CHUNK_SIZE]
        octets = vectors[:, start : start + len(chunk), None].astype("<u8", copy=False).view("u1")
        selected_sums = np.empty_like(chunk)
        for byte_index, byte_sums in enumerate(sums_by_byte):
            chunk += byte_sums.take(
                octets[byte_index >> 3, :, byte_index & 7], 0, selected_sums, mode="wrap"
            )
    return total
