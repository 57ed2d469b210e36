"""Exact truncation of shares of 2^f·count + noise, from modulo 2^(k+f) to the count modulo 2^32.

Each party shifts its share right locally. That omits a carry from the noise field and a wraparound
of the modulus. A small circuit computes both from the guard bits of the two fields. Nothing is
revealed.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from duobayes.core.mpc.circuits.comparison import compute_is_negative
from duobayes.core.mpc.circuits.conversions import convert_to_arithmetic
from duobayes.core.mpc.packing import make_bit_mask
from duobayes.core.mpc.products.ring import GUARD_BITS, RlweParameters
from duobayes.core.mpc.products.tiles import split_into_chunks
from duobayes.core.mpc.products.vector_groups import ShareMatrix
from duobayes.core.mpc.session import Session
from duobayes.core.mpc.shares import ArithmeticShares

_PRODUCT_CHUNK_SIZE = 1 << 18


class _Correction(NamedTuple):
    total: ShareMatrix
    guard_bits: NDArray[np.uint8]
    count_bits: int


class ExactTruncator:
    """Subtracts noisy counts from totals in place. Totals are exact after `apply_corrections`."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._pending_corrections: list[_Correction] = []

    def subtract_noisy_slacks(
        self, total: ShareMatrix, noisy_slacks: ArithmeticShares, parameters: RlweParameters
    ) -> None:
        k, f = parameters.count_bits, parameters.noise_bits
        local_words = (
            noisy_slacks
            + self._session.share_public_values(ArithmeticShares, parameters.noise_bound)
        ).words.ravel()
        local_words &= make_bit_mask(k + f)
        total -= (local_words >> f).astype(np.uint32).reshape(total.shape)
        guard_bits = [
            local_words >> field_end - GUARD_BITS & make_bit_mask(GUARD_BITS)
            for field_end in (f, k + f)
        ]
        self._pending_corrections.append(_Correction(total, np.array(guard_bits, np.uint8), k))

    def apply_corrections(self) -> None:
        corrections, self._pending_corrections = self._pending_corrections, []
        for chunk in split_into_chunks(
            corrections, lambda correction: correction.total.size, _PRODUCT_CHUNK_SIZE
        ):
            overflows = self._compute_overflows(
                np.concatenate([correction.guard_bits for correction in chunk], axis=1)
            )
            for total, _, count_bits in chunk:
                (carry, wrap), overflows = overflows[:, : total.size], overflows[:, total.size :]
                total += ((wrap << count_bits) - carry).reshape(total.shape)

    def _compute_overflows(self, guard_bits: NDArray[np.uint8]) -> ShareMatrix:
        """Shares overflow a field if and only if their `guard_bits` sum to all ones or more."""
        session = self._session
        sums = ArithmeticShares(
            guard_bits.astype(np.uint64).reshape(1, -1)
        ) + session.share_public_values(ArithmeticShares, 1)
        bits = compute_is_negative(session, sums, GUARD_BITS + 1)
        return (
            convert_to_arithmetic(session, bits, 32)
            .words.astype(np.uint32)
            .reshape(guard_bits.shape)
        )
