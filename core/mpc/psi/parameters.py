"""The PSI parameters, which depend only on the two set sizes; see docs/internals/matching.md.

Only integer arithmetic is used, so that both parties get the same values on any machine.
"""

import math
from typing import NamedTuple, Self

from duobayes.core.mpc.psi.cuckoo import HASH_FUNCTION_COUNT, compute_bin_count
from duobayes.core.mpc.psi.okvs import compute_cell_count

IDS_PER_PARTITION = 1 << 17
STATISTICAL_SECURITY_BITS = 41
CHECK_BITS = 8


class PsiParameters(NamedTuple):
    """IDs are hashed into `partition_count` partitions, which are matched sequentially.

    Each partition has `bin_count` cuckoo bins and `cell_count` OKVS cells. `row_count` is the size
    of the whole row alignment.
    """

    partition_count: int
    bin_count: int
    cell_count: int
    row_count: int

    @classmethod
    def from_set_sizes(cls, *set_sizes: int) -> Self:
        receiver_size, sender_size = sorted(set_sizes)
        partition_count = max(1, -(-sender_size // IDS_PER_PARTITION))
        bin_count = compute_bin_count(compute_partition_capacity(receiver_size, partition_count))
        return cls(
            partition_count,
            bin_count,
            compute_cell_count(
                HASH_FUNCTION_COUNT * compute_partition_capacity(sender_size, partition_count)
            ),
            sender_size + partition_count * bin_count,
        )

    @property
    def bin_bits(self) -> int:
        """The tag bits beyond `STATISTICAL_SECURITY_BITS`, for a union bound over all bins."""
        return (self.partition_count * self.bin_count).bit_length()

    @property
    def row_bits(self) -> int:
        """The bits of a row index, plus `CHECK_BITS` that likely expose a false positive.

        A false positive gives random bits as the index, which is then likely to be out of range.
        """
        return self.row_count.bit_length() + CHECK_BITS

    @property
    def value_bits(self) -> tuple[int, int]:
        """The bit widths of an OPPRF value's two words: a tag, with a row index in the second."""
        return STATISTICAL_SECURITY_BITS, self.row_bits + self.bin_bits


def compute_partition_capacity(id_count: int, partition_count: int) -> int:
    """Return a bound on the IDs in one of `partition_count` partitions of `id_count` IDs.

    By Bernstein's inequality, a partition exceeds it with probability below e^−37, or 2^−53.
    """
    mean = -(-id_count // partition_count)
    return min(id_count, mean + math.isqrt(74 * mean) + 26)
