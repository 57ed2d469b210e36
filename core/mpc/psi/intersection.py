"""Open matching: PSI that reveals the intersection, built on the row alignment of circuit PSI.

Revealed: the cardinality of the intersection and then, if both parties approve it, the members.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from duobayes.core.errors import ProtocolError
from duobayes.core.mpc.circuits.conversions import convert_to_arithmetic
from duobayes.core.mpc.permutations import Indices
from duobayes.core.mpc.psi.circuit_psi import RowAlignment, is_psi_sender, run_circuit_psi
from duobayes.core.mpc.psi.digests import Ids
from duobayes.core.mpc.session import RevealReason, Session
from duobayes.core.mpc.shares import ArithmeticShares, BooleanShares


def reveal_intersection(
    session: Session,
    ids: Ids,
    peer_id_count: int,
    approve_cardinality: Callable[[int], None],
    cardinality_reason: RevealReason,
    membership_reason: RevealReason,
) -> NDArray[np.bool_]:
    """Return a mask of the `ids` that are also among the peer's `peer_id_count` IDs.

    The cardinality is revealed under `cardinality_reason` and passed to `approve_cardinality`,
    which can raise to abort before the members are revealed under `membership_reason`.
    """
    alignment, match_bits = run_circuit_psi(session, ids, peer_id_count)
    bit_width = alignment.row_count.bit_length()
    match_counts = ArithmeticShares.concatenate(
        convert_to_arithmetic(session, partition_bits[None], bit_width)
        for partition_bits in match_bits
    )
    cardinality = int(
        session.reveal_shares(cardinality_reason, match_counts[:, None].sum(), bit_width)[0]
    )
    approve_cardinality(cardinality)
    session.wait_at_barrier()

    # The sender's rows are uniform, so the receiver learns only which of its rows are among them.
    # The receiver's other rows are dummy rows, which would show the sender the occupied bins.
    no_rows = alignment.row_indices[:0]
    if is_psi_sender(session, len(ids), peer_id_count):
        _reveal_rows(session, membership_reason, alignment, alignment.row_indices)
        is_common = _reveal_rows(session, membership_reason, alignment, no_rows)
    else:
        is_common = _reveal_rows(session, membership_reason, alignment, no_rows)
        _reveal_rows(session, membership_reason, alignment, alignment.row_indices[is_common])
    if is_common.sum() != cardinality:
        raise ProtocolError("the peer's common IDs do not match the revealed intersection size")
    return is_common


def _reveal_rows(
    session: Session, reason: RevealReason, alignment: RowAlignment, row_indices: Indices
) -> NDArray[np.bool_]:
    """Reveal one party's `row_indices`, and return a mask of the local IDs on those rows.

    The other party passes an empty `row_indices`.
    """
    indicator = np.zeros(alignment.row_count, np.uint64)
    indicator[row_indices] = 1
    return session.reveal_shares(reason, BooleanShares(indicator), bit_width=1)[
        alignment.row_indices
    ].astype(np.bool_)
