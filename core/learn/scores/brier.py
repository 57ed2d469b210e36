"""The unpenalised Brier score Σ_j (Σ_k N_jk²) / N_j in fixed point, for plaintext and shares.

Each parent configuration's sum of squares is multiplied by the tabulated reciprocal of its count. A
family's products are summed exactly, and truncated once.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from duobayes.core.learn.scores.fixed_point import FRACTION_BITS, Domain, ScoreTable
from duobayes.core.learn.scores.score import CountFunction
from duobayes.core.mpc.shares import Words

# A sum of squares multiplies the reciprocal's rounding error, hence these additional bits.
_GUARD_BITS = 16
_MAX_RECIPROCAL_BITS = 62


class Quotients(NamedTuple):
    """Several families' concatenated `cells`, and the reciprocal of each configuration's count.

    `cell_starts` has each configuration's offset in `cells`, and `configuration_starts` each
    family's offset in `reciprocals`.
    """

    cells: Words
    cell_starts: Words
    reciprocals: Words
    configuration_starts: Words

    @classmethod
    def from_tables(cls, tables: Sequence[Words], reciprocals: Words) -> "Quotients":
        """Each of `tables` has one row per parent configuration."""
        configuration_counts, cardinalities = np.array([table.shape for table in tables]).T
        row_lengths = np.repeat(cardinalities, configuration_counts)
        return cls(
            np.concatenate(tables, axis=None).astype(np.uint64),
            row_lengths.cumsum() - row_lengths,
            reciprocals,
            configuration_counts.cumsum() - configuration_counts,
        )


def make_reciprocal_table(domain: Domain) -> ScoreTable:
    fraction_bits = min(_MAX_RECIPROCAL_BITS, 2 * domain.count_bits + _GUARD_BITS)
    return ScoreTable(CountFunction("reciprocal", 0), domain, fraction_bits)


def compute_truncation_bits(domain: Domain) -> int:
    """Return how many more fractional bits a product has than a local score."""
    return make_reciprocal_table(domain).fraction_bits - FRACTION_BITS
