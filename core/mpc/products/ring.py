"""RLWE samples in Z_q[X]/(X^2048 + 1), with multiplication by a twisted complex FFT.

A polynomial is stored with coefficients j and j + 1024 adjacent, as the FFT requires. Scalar
products do not depend on the order, provided that both parties use the same one.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from duobayes.core.mpc.symmetric import Prg

RING_DEGREE = 2048
TRUNCATED_BITS = 7
"""The low bits of a sample are noise, so they are rounded away before it is sent."""

GUARD_BITS = 5
"""A field's highest bits. They are never all set, so they alone show if its shares overflow."""

_BINOMIAL_TRIALS = 43
# The binomial noise has mean 21.5, and truncation subtracts 63.5 on average.
_CENTRING_OFFSET = ((1 << TRUNCATED_BITS) - 1 - _BINOMIAL_TRIALS) // 2
_NOISE_VARIANCE = _BINOMIAL_TRIALS / 4 + 4**TRUNCATED_BITS / 12
# A product's noise exceeds this many standard deviations with probability 2^−64.
_TAIL_BOUND_SIGMAS = 9.5
_TWIST = np.exp(1j * np.pi * np.arange(RING_DEGREE // 2) / RING_DEGREE)
_UNTWIST = _TWIST.conj()

Floats = NDArray[np.float64]
Spectra = NDArray[np.complex128]


@dataclass(frozen=True)
class RlweParameters:
    """A sent coefficient has `count_bits` for a product, above `noise_bits` for its noise.

    `max_product` is an upper bound on the products, or None if there is none up to half the row
    count.
    """

    block_count: int
    count_bits: int
    noise_bits: int
    noise_bound: int
    max_product: int | None

    @classmethod
    def from_row_count(cls, row_count: int, max_product: int | None = None) -> "RlweParameters":
        block_count = -(-row_count // RING_DEGREE)
        # The records' noise is centred, so each counts a quarter; the two secrets add the rest.
        sigma = math.sqrt(_NOISE_VARIANCE * RING_DEGREE * (block_count / 4 + 2)) / (
            1 << TRUNCATED_BITS
        )
        noise_bound = math.ceil(_TAIL_BOUND_SIGMAS * sigma)
        # Without such a bound, products are centred too, which halves their range.
        if max_product is not None and max_product > row_count // 2:
            max_product = None
        product_range = row_count // 2 + 1 if max_product is None else max_product
        return cls(
            block_count,
            _compute_field_bits(product_range),
            _compute_field_bits(2 * noise_bound),
            noise_bound,
            max_product,
        )

    def count_coefficients(self, is_ciphertext: bool) -> int:
        """Count the coefficients of a vector's ciphertext if `is_ciphertext`, else of its hint."""
        return (self.block_count + 1) * RING_DEGREE if is_ciphertext else RING_DEGREE

    @property
    def coefficient_bits(self) -> int:
        return self.count_bits + self.noise_bits

    @property
    def modulus_bits(self) -> int:
        return self.coefficient_bits + TRUNCATED_BITS


def sample_uniform(prg: Prg, count: int, modulus_bits: int) -> Floats:
    """Sample `count` polynomials modulo 2^`modulus_bits`, centred on 0 to keep FFT values small."""
    return (prg.generate_words(count, RING_DEGREE).view(np.int64) >> (64 - modulus_bits)).astype(
        np.float64
    )


def sample_ternary(prg: Prg, count: int) -> NDArray[np.int8]:
    words = prg.generate_words(count, RING_DEGREE)
    return np.asarray((words - words // 3 * 3).astype(np.int8) - 1)


def sample_binomial_noise(prg: Prg, *shape: int) -> NDArray[np.uint8]:
    """Sample uncentred binomial noise with standard deviation 3.28."""
    return np.asarray(np.bitwise_count(prg.generate_words(*shape) >> (64 - _BINOMIAL_TRIALS)))


def to_spectra(polynomials: Floats) -> Spectra:
    """Apply the forward FFT, overwriting `polynomials`."""
    folded = polynomials.view(np.complex128)
    folded *= _TWIST
    return np.fft.fft(folded, out=folded)


def from_spectra(spectra: Spectra) -> NDArray[np.int64]:
    """Apply the inverse FFT, overwriting `spectra`.

    Rounding is exact: see docs/internals/protocol.md.
    """
    np.fft.ifft(spectra, out=spectra)
    spectra *= _UNTWIST
    values = spectra.view(np.float64)
    return np.rint(values, out=values).astype(np.int64)


def add_noise_and_round(prg: Prg, ring_products: NDArray[np.int64]) -> NDArray[np.int64]:
    """Add noise to `ring_products` and round off the low `TRUNCATED_BITS`, without bias.

    A bias of even half a unit would accumulate over many records.
    """
    samples = ring_products + sample_binomial_noise(prg, *ring_products.shape)
    samples += _CENTRING_OFFSET
    samples >>= TRUNCATED_BITS
    return samples


def _compute_field_bits(max_value: int) -> int:
    bit_width = GUARD_BITS
    while max_value >= (1 << bit_width) - (1 << bit_width - GUARD_BITS):
        bit_width += 1
    return bit_width
