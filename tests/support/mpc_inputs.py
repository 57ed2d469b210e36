"""Minimal implementations of the input protocols of `core.mpc`, independent of higher layers."""

import numpy as np


class RandomTable:
    def __init__(self, index_bits, segment_bits=0, seed=0):
        self.domain = index_bits, segment_bits
        shape = 1 << index_bits, 4 if segment_bits else 1
        self.rows = np.random.default_rng(seed).integers(-(2**63), 2**63, shape)
        self.rows[:, 2:] >>= 16 + seed

    def get_entries(self):
        return self.rows

    def __call__(self, count):
        """The value modulo 2^64."""
        if count < len(self.rows):
            return int(self.rows[count, 0]) % 2**64
        segment, t = divmod(count, 1 << self.domain[1])
        _, c0, c1, c2 = self.rows[segment].tolist()
        return (c0 + c1 * t + c2 * t * t) % 2**64


class MatrixBitVectors:
    """The rows of a matrix of bits, under any label."""

    def __init__(self, bits):
        self.bits = np.asarray(bits, np.uint8)
        self.row_count = self.bits.shape[1]

    def get_bit_vectors(self, _label, vector_indices):
        padded = np.pad(self.bits[vector_indices], [(0, 0), (0, -self.row_count % 64)])
        return np.packbits(padded, axis=1, bitorder="little").view(np.uint64)

    def take_rows(self, rows):
        return MatrixBitVectors(self.bits[:, rows])
