"""`Arithmetic` on additive secret shares. `PlaintextArithmetic` is its plaintext reference.

Between these operations `OperatorSelector` is linear, so it runs unchanged on shares.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from duobayes.core.learn.arithmetic import PlaintextArithmetic
from duobayes.core.learn.counts.moments import Counts
from duobayes.core.learn.disclosure import Disclosure
from duobayes.core.learn.scores.brier import Quotients, compute_truncation_bits
from duobayes.core.learn.scores.fixed_point import FRACTION_BITS, Domain, ScoreTable
from duobayes.core.mpc.circuits.argmax import compute_argmax, reveal_top_k
from duobayes.core.mpc.circuits.comparison import compute_is_negative, extract_msb
from duobayes.core.mpc.circuits.gates import multiply_by_bit
from duobayes.core.mpc.circuits.multiplication import compute_inner_products, compute_squares
from duobayes.core.mpc.oblivious.lookup import look_up_counts
from duobayes.core.mpc.session import Session
from duobayes.core.mpc.shares import ArithmeticShares, Words

_COUNT_CHUNK_SIZE = 1 << 16


class SharedArithmetic:
    holder_count = 1

    def __init__(self, session: Session) -> None:
        self._session = session

    def share_constant(self, value: int) -> int:
        return value if self._session.party_id == 0 else 0

    def evaluate_tables(self, requests: Sequence[tuple[ScoreTable, Counts]]) -> list[Words]:
        shares = [(table, ArithmeticShares(counts.astype(np.uint64))) for table, counts in requests]
        return [values.words for values in look_up_counts(self._session, shares)]

    def sum_quotients(self, quotients: Quotients, domain: Domain) -> Words:
        squared_counts = compute_squares(
            self._session, ArithmeticShares(quotients.cells), domain.count_bits
        )
        return compute_inner_products(
            self._session,
            ArithmeticShares(np.add.reduceat(squared_counts.words, quotients.cell_starts)),
            ArithmeticShares(quotients.reciprocals),
            quotients.configuration_starts,
            multiplier_bits=2 * domain.count_bits,
            truncated_bits=compute_truncation_bits(domain),
            result_bits=domain.count_bits + FRACTION_BITS,
        ).words

    def compute_argmax(self, utilities: Sequence[Words], bit_width: int) -> tuple[Words, Words]:
        max_values, indices = compute_argmax(
            self._session, list(map(ArithmeticShares, utilities)), bit_width
        )
        return max_values.words, indices.words

    def reveal_top_k(
        self,
        utilities: Sequence[Words],
        top_k: Sequence[int],
        disclosure: Disclosure,
        bit_width: int,
    ) -> list[list[int]]:
        return reveal_top_k(
            self._session, list(map(ArithmeticShares, utilities)), top_k, disclosure, bit_width
        )

    def reveal_nonnegative_counts(self, differences: Words, disclosure: Disclosure) -> list[int]:
        session, bit_width = self._session, len(differences).bit_length()
        negative_counts = extract_msb(session, ArithmeticShares(differences), 64, bit_width).sum()
        total_count = session.share_public_values(ArithmeticShares, [len(differences)])
        nonnegative_counts: list[int] = session.reveal_shares(
            disclosure, total_count - negative_counts, bit_width
        ).tolist()
        return nonnegative_counts

    def suppress_small_counts(self, counts: Counts, min_count: int) -> Counts:
        session, output_shares = self._session, np.empty_like(counts)
        for start in range(0, len(counts), _COUNT_CHUNK_SIZE):
            shares = ArithmeticShares(counts[start : start + _COUNT_CHUNK_SIZE].astype(np.uint64))
            is_small = compute_is_negative(
                session, shares - session.share_public_values(ArithmeticShares, min_count), 32
            )
            output_shares[start : start + len(shares)] = (
                shares - multiply_by_bit(session, is_small, shares, 32)
            ).words
        return output_shares

    def reveal_counts(self, counts: Counts, disclosure: Disclosure) -> NDArray[np.int64]:
        shares = ArithmeticShares(counts.astype(np.uint64))
        plaintext_counts = self._session.reveal_shares(disclosure, shares, bit_width=32)
        return PlaintextArithmetic().reveal_counts(plaintext_counts.astype(np.uint32), disclosure)
