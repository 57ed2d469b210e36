"""The unit in which SoftSpokenOT and Ferret deliver correlated OTs."""

from collections.abc import Callable
from typing import NamedTuple

from duobayes.core.mpc.shares import Words


class OtBatch(NamedTuple):
    """`size` requested OTs. Both parties call `generate_ots` once per batch, in request order.

    The result has one column per OT: the low and the high word of its block and, at the receiver,
    its choice bit. The call waits for the peer's message, unless a later one has already been
    received.
    """

    size: int
    generate_ots: Callable[[], Words]


OtBatches = tuple[list[OtBatch], list[OtBatch]]
"""This party's batches as the receiver, and as the sender."""
