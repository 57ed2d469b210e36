"""An oblivious segmented scan that copies each flagged value to the rows that follow it.

Nothing is revealed. Rows are combined pairwise, level by level. Cost: three OTs per row in each
direction, and three rounds for each doubling of the row count.
"""

from duobayes.core.mpc.circuits.gates import and_bits, select_shares
from duobayes.core.mpc.session import Session
from duobayes.core.mpc.shares import BooleanShares, SharesT


def compute_segmented_copy_scan(
    session: Session, flags: BooleanShares, values: SharesT, bit_width: int
) -> SharesT:
    """Return, for each row, shares of the value of the last flagged row at or before it.

    A row before the first set bit of `flags` gets the first value. The last axis of the
    `bit_width`-bit `values` is the row.
    """
    if len(flags) < 2:
        return values

    def select_if_flagged(rows: slice, previous_values: SharesT) -> SharesT:
        return select_shares(session, flags[rows], previous_values, values[..., rows], bit_width)

    left_rows, right_rows, successor_rows = slice(0, -1, 2), slice(1, None, 2), slice(2, None, 2)
    pair_flags = (
        flags[left_rows]
        ^ flags[right_rows]
        ^ and_bits(session, flags[left_rows], flags[right_rows])
    )
    result = values.copy()
    pair_values = select_if_flagged(right_rows, values[..., left_rows])
    result[..., right_rows] = compute_segmented_copy_scan(
        session, pair_flags, pair_values, bit_width
    )
    result[..., successor_rows] = select_if_flagged(successor_rows, result[..., 1:-1:2])
    return result
