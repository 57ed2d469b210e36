"""Private set equality. Only the result bit is revealed: a digest would let guesses be tested."""

import hashlib

import numpy as np

from duobayes.core.mpc.circuits.comparison import compute_all_zero
from duobayes.core.mpc.psi.digests import Ids
from duobayes.core.mpc.session import RevealReason, Session
from duobayes.core.mpc.shares import BooleanShares


def reveal_set_equality(session: Session, ids: Ids, reason: RevealReason) -> bool:
    """Reveal, under `reason`, whether the sorted `ids` equal the peer's."""
    # The two digests are XOR shares of their own difference.
    difference = np.unpackbits(np.frombuffer(hash_sorted_ids(ids), np.uint8)).astype(np.uint64)
    is_equal = compute_all_zero(session, BooleanShares(difference[:, None]))
    return bool(session.reveal_shares(reason, is_equal, bit_width=1)[0])


def hash_sorted_ids(ids: Ids) -> bytes:
    """Return the SHA-256 hash of the sorted `ids`, independent of `ids.itemsize`."""
    max_id_length = int(np.strings.str_len(ids).max(initial=1))
    digest = hashlib.sha256(b"%d:" % max_id_length)
    digest.update(np.ascontiguousarray(ids, f"S{max_id_length}").view(np.uint8).data)
    return digest.digest()
