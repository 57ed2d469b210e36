"""The arithmetic that scoring, selection and release need, and its plaintext reference.

`shared_arithmetic` implements the same operations on secret shares.
"""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from duobayes.core.learn.counts.moments import Counts
from duobayes.core.learn.disclosure import Disclosure
from duobayes.core.learn.scores.brier import Quotients, compute_truncation_bits
from duobayes.core.learn.scores.fixed_point import Domain, ScoreTable
from duobayes.core.mpc.shares import Words


class Arithmetic(Protocol):
    holder_count: int
    """The number of holders that this instance represents. Each adds independent noise."""

    def share_constant(self, value: int) -> int:
        """Return this party's additive share of the public `value`."""

    def evaluate_tables(self, requests: Sequence[tuple[ScoreTable, Counts]]) -> list[Words]:
        """Evaluate each score table in `requests` at the counts paired with it."""

    def sum_quotients(self, quotients: Quotients, domain: Domain) -> Words:
        """Return the unpenalised Brier score of each family in `quotients`."""

    def compute_argmax(self, utilities: Sequence[Words], bit_width: int) -> tuple[Words, Words]:
        """Return the maximum of each `utilities[i]` and its first index, without revealing them.

        Values are signed and fit `bit_width` bits.
        """

    def reveal_top_k(
        self,
        utilities: Sequence[Words],
        top_k: Sequence[int],
        disclosure: Disclosure,
        bit_width: int,
    ) -> list[list[int]]:
        """Reveal the indices of the `top_k[i]` largest of `utilities[i]`, in descending order.

        Index 0 is the no-change option; neither it nor the values ranked below it are returned.
        Values are signed and fit `bit_width` bits. The opening is logged as `disclosure`.
        """

    def reveal_nonnegative_counts(self, differences: Words, disclosure: Disclosure) -> list[int]:
        """Reveal only the number of non-negative values in each column of `differences`."""

    def suppress_small_counts(self, counts: Counts, min_count: int) -> Counts:
        """Return `counts` with those below `min_count` set to 0 (small-cell suppression)."""

    def reveal_counts(self, counts: Counts, disclosure: Disclosure) -> NDArray[np.int64]:
        """Reveal `counts` as signed 32-bit integers. The opening is logged as `disclosure`."""


class PlaintextArithmetic:
    holder_count = 2

    def share_constant(self, value: int) -> int:
        return value

    def evaluate_tables(self, requests: Sequence[tuple[ScoreTable, Counts]]) -> list[Words]:
        return [table(counts).view(np.uint64) for table, counts in requests]

    def sum_quotients(self, quotients: Quotients, domain: Domain) -> Words:
        cells, cell_starts, reciprocals, starts = quotients
        numerators = np.add.reduceat(cells * cells, cell_starts)
        # Arbitrary-precision integers, since a product can exceed 64 bits.
        sums = np.add.reduceat(numerators.astype(object) * reciprocals.astype(object), starts)
        return np.array(sums >> compute_truncation_bits(domain), np.uint64)

    def compute_argmax(self, utilities: Sequence[Words], bit_width: int) -> tuple[Words, Words]:
        indices = [values.view(np.int64).argmax() for values in utilities]
        max_values = [values[index] for values, index in zip(utilities, indices, strict=True)]
        return np.array(max_values, np.uint64), np.array(indices, np.uint64)

    def reveal_top_k(
        self,
        utilities: Sequence[Words],
        top_k: Sequence[int],
        disclosure: Disclosure,
        bit_width: int,
    ) -> list[list[int]]:
        orders = ((-values.view(np.int64)).argsort(kind="stable").tolist() for values in utilities)
        return [order[: min(k, order.index(0))] for order, k in zip(orders, top_k, strict=True)]

    def reveal_nonnegative_counts(self, differences: Words, disclosure: Disclosure) -> list[int]:
        nonnegative_counts: list[int] = (differences.view(np.int64) >= 0).sum(axis=0).tolist()
        return nonnegative_counts

    def suppress_small_counts(self, counts: Counts, min_count: int) -> Counts:
        return counts * (counts >= min_count)

    def reveal_counts(self, counts: Counts, disclosure: Disclosure) -> NDArray[np.int64]:
        return counts.view(np.int32).astype(np.int64)
