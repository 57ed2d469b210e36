"""Hidden matching by circuit PSI: each ID gets a row, and only a common ID has the same at both.

Input: each party's IDs. Output: the row indices of its IDs, which are uniform and distinct for any
intersection. Nothing is revealed to both. The party with more IDs, the sender, assigns the rows in
random order to its IDs and, as dummy rows, to the receiver's cuckoo bins. For each bin, the
receiver learns the row of the sender's ID that equals the ID in the bin, or else the bin's dummy
row, and cannot tell which. It builds on the circuit PSI of Pinkas, Schneider, Tkachenko and Yanai
(2019); see docs/internals/matching.md.
"""

from typing import NamedTuple

import numpy as np

from duobayes.core.mpc.circuits.comparison import split_bits
from duobayes.core.mpc.circuits.gates import and_bits
from duobayes.core.mpc.packing import compute_packed_size, make_bit_mask, pack_values, unpack_values
from duobayes.core.mpc.permutations import Indices, sample_permutation
from duobayes.core.mpc.psi.cuckoo import EMPTY_BIN, build_cuckoo_table, compute_candidate_bins
from duobayes.core.mpc.psi.digests import Ids, expand_digests, hash_ids
from duobayes.core.mpc.psi.errors import HashingFailureError
from duobayes.core.mpc.psi.opprf import run_opprf_receiver, run_opprf_sender
from duobayes.core.mpc.psi.parameters import (
    STATISTICAL_SECURITY_BITS,
    PsiParameters,
    compute_partition_capacity,
)
from duobayes.core.mpc.psi.private_equality import compute_tag_equality
from duobayes.core.mpc.session import Session
from duobayes.core.mpc.shares import BooleanShares
from duobayes.core.mpc.symmetric import Blocks
from duobayes.core.progress import Progress


class RowAlignment(NamedTuple):
    """`row_count` is equal at both parties. `row_indices[i]` is the row of this party's ID i."""

    row_count: int
    row_indices: Indices


def build_row_alignment(session: Session, ids: Ids, peer_id_count: int) -> RowAlignment:
    """Align `ids`, which must be distinct, with the peer's `peer_id_count` IDs."""
    return run_circuit_psi(session, ids, peer_id_count)[0]


def is_psi_sender(session: Session, local_id_count: int, peer_id_count: int) -> bool:
    return (local_id_count, session.party_id) > (peer_id_count, 1 - session.party_id)


def run_circuit_psi(
    session: Session, ids: Ids, peer_id_count: int
) -> tuple[RowAlignment, list[BooleanShares]]:
    """Return the alignment of the distinct `ids`, and each partition's shared match bits.

    A bin's match bit is 1 if the bin holds a common ID. `peer_id_count` is the size of the peer's
    set.
    """
    parameters, is_sender = (
        PsiParameters.from_set_sizes(len(ids), peer_id_count),
        is_psi_sender(session, len(ids), peer_id_count),
    )
    max_id_count = max(len(ids), peer_id_count)
    session.progress(Progress("matching IDs", 0, max_id_count))
    digests = hash_ids(session.derive_public_seed(), ids)
    if is_sender:
        row_indices, dummy_rows = np.split(
            sample_permutation(session.prg, parameters.row_count), [len(ids)]
        )
    else:
        row_indices = np.empty(len(ids), np.intp)
    match_bits = []
    for partition_index, id_indices in enumerate(
        _partition_digests(session.derive_public_seed(), digests, parameters.partition_count)
    ):
        partition_digests = digests.take(id_indices, axis=1)
        if is_sender:
            partition_dummy_rows = dummy_rows[
                partition_index * parameters.bin_count : (partition_index + 1)
                * parameters.bin_count
            ]
            is_match = _run_psi_sender(
                session,
                parameters,
                partition_digests,
                row_indices[id_indices],
                partition_dummy_rows,
            )
        else:
            row_indices[id_indices], is_match = _run_psi_receiver(
                session, parameters, partition_digests
            )
        match_bits.append(is_match)
        session.progress(
            Progress(
                "matching IDs",
                max_id_count * (partition_index + 1) // parameters.partition_count,
                max_id_count,
            )
        )
    if np.bincount(row_indices, minlength=1).max() > 1:
        raise HashingFailureError
    return RowAlignment(parameters.row_count, row_indices), match_bits


def _partition_digests(key: bytes, digests: Blocks, partition_count: int) -> list[Indices]:
    partition_indices = (expand_digests(key, digests, 1)[0] % partition_count).astype(np.uint16)
    counts = np.bincount(partition_indices, minlength=partition_count)
    if counts.max() > compute_partition_capacity(len(partition_indices), partition_count):
        raise HashingFailureError
    return np.split(np.argsort(partition_indices, kind="stable"), counts.cumsum()[:-1])


def _run_psi_sender(
    session: Session,
    parameters: PsiParameters,
    digests: Blocks,
    row_indices: Indices,
    dummy_rows: Indices,
) -> BooleanShares:
    candidates = compute_candidate_bins(session.derive_public_seed(), digests, parameters.bin_count)
    bin_secrets = session.prg.generate_words(2, parameters.bin_count)
    values = bin_secrets.take(candidates, axis=1)
    values[1] ^= row_indices.astype(np.uint64)
    run_opprf_sender(session, digests, candidates, values, parameters)
    bin_secrets[1] ^= dummy_rows.astype(np.uint64)
    is_match, row_correction = _compute_match_shares(session, parameters, bin_secrets)
    session.channel.send_message(
        pack_values(row_correction.words ^ dummy_rows.astype(np.uint64), parameters.row_bits)
    )
    return is_match


def _run_psi_receiver(
    session: Session, parameters: PsiParameters, digests: Blocks
) -> tuple[Indices, BooleanShares]:
    cuckoo_table = build_cuckoo_table(
        compute_candidate_bins(session.derive_public_seed(), digests, parameters.bin_count),
        parameters.bin_count,
    )
    (occupied_bins,) = np.nonzero(cuckoo_table != EMPTY_BIN)
    # An empty bin keeps a secret random digest, which matches no ID.
    bin_digests = session.prg.generate_words(2, parameters.bin_count)
    bin_digests[:, occupied_bins] = digests.take(cuckoo_table[occupied_bins], axis=1)
    is_match, row_correction = _compute_match_shares(
        session, parameters, run_opprf_receiver(session, bin_digests, parameters)
    )
    reply = session.channel.receive_message(
        compute_packed_size(parameters.bin_count, parameters.row_bits)
    )
    bin_rows = row_correction.words ^ unpack_values(
        reply, parameters.bin_count, parameters.row_bits
    )
    if bin_rows.max() >= parameters.row_count:
        raise HashingFailureError
    row_indices = np.empty(len(occupied_bins), np.intp)
    row_indices[cuckoo_table[occupied_bins]] = bin_rows[occupied_bins]
    return row_indices, is_match


def _compute_match_shares(
    session: Session, parameters: PsiParameters, values: Blocks
) -> tuple[BooleanShares, BooleanShares]:
    """Return shares of each bin's match bit and of its row correction, which is 0 without a match.

    The correction, XORed into the dummy row, gives the ID's row. It is in the low
    `parameters.row_bits` bits of the second word of `values`. The rest of the two words is the tag.
    """
    low_words, high_words = BooleanShares(values)
    tags = (
        split_bits(low_words, STATISTICAL_SECURITY_BITS),
        split_bits(high_words >> parameters.row_bits, parameters.bin_bits),
    )
    is_match = compute_tag_equality(session, BooleanShares.concatenate(tags).words)
    return is_match, and_bits(
        session, is_match, high_words & make_bit_mask(parameters.row_bits), parameters.row_bits
    )
