"""Aligning the two partitions of a batch by ID, and finding the shares that both holders have."""

import itertools
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from duobayes.core.batch import Variables
from duobayes.core.errors import InputError
from duobayes.core.learn.catalog import BatchMetadata
from duobayes.core.learn.disclosure import Disclosure
from duobayes.core.learn.plan import Plan
from duobayes.core.mpc.psi.intersection import reveal_intersection
from duobayes.core.mpc.psi.set_equality import reveal_set_equality
from duobayes.core.mpc.session import Session
from duobayes.party.run.batch_pair import BatchPair
from duobayes.party.run.holder_context import HolderContext
from duobayes.party.store.origin import SKIP_ALTERNATIVE_HINT
from duobayes.party.store.statistics import build_storage_key, parse_storage_key

MatchMask = NDArray[np.bool_] | None


@dataclass(frozen=True)
class AlignedBatch:
    """A batch pair after matching. Unless `hidden`, both holders know their rows in use, in order.

    `row_count` is then their number. `known_row_count` is set if an earlier run revealed it.
    The shares of earlier runs are under `known_tags` and `hidden_tags`. `stored_sets` are the
    variable sets for which a forgotten batch has shares.
    """

    pair: BatchPair
    row_count: int | None
    match_mask: MatchMask
    known_row_count: int | None
    known_tags: Sequence[str]
    hidden_tags: Sequence[str]
    stored_sets: Collection[Variables]

    @property
    def hidden(self) -> bool:
        return self.row_count is None

    @property
    def has_equal_ids(self) -> bool:
        return (self.row_count or self.known_row_count) == max(self.pair.holder_row_counts.values())

    @property
    def metadata(self) -> BatchMetadata:
        """The public metadata. With hidden matching, the row count is still an upper bound."""
        return replace(
            self.pair.metadata,
            row_count=self.row_count or self.pair.metadata.row_count,
            stored_variable_sets=self.stored_sets,
        )


def check_forgotten_batch(context: HolderContext, pair: BatchPair) -> None:
    """Raise InputError if shares of the forgotten `pair` are missing: it cannot be recounted."""
    local, peer, common_tags = pair.local, pair.peer, pair.common_tags
    confirmed = [t.tag for t in local.tags if t.confirmed and t.peer_uid == peer.uid]
    with context.open_store() as store:
        complete = store.read_variable_sets(local.uid, confirmed) <= store.read_variable_sets(
            local.uid, common_tags
        )
    if common_tags and complete:
        return
    sides = (context.get_peer().name, local), (context.config.name, peer)
    incomplete_holder = next(
        (name for name, other in sides if any(t.confirmed for t in other.tags)), None
    )
    cause = "the two holders have no statistics of it in common"
    if incomplete_holder:
        cause = (
            f"{incomplete_holder} lacks its half of their statistics, as after replacing the "
            "batch, erasing from it or restoring an old backup"
        )
    raise InputError(
        f"the records of batch {pair.name!r} are forgotten, and {cause}; put a replaced file "
        "back under its earlier settings, or add the forgotten records again, with --replace, or "
        "restore a newer backup, or drop the batch at both"
    )


def check_skipping(pairs: Sequence[BatchPair], ids_equal: Sequence[bool]) -> None:
    """Reject a batch added with `--returning skip` unless `ids_equal` holds for all before it.

    A skipped person may have had no match in an earlier batch, and would be lost. The order is that
    of the holder who skipped.
    """
    unequal_pairs = [pair for pair, is_equal in zip(pairs, ids_equal, strict=True) if not is_equal]
    for pair, other in itertools.product(pairs, unequal_pairs):
        for side_index, side in enumerate((pair.local, pair.peer)):
            if side.skips_returning and other.positions[side_index] < pair.positions[side_index]:
                raise InputError(
                    f"the batch {pair.name!r} was added with --returning skip, which loses people "
                    "unless the holders are known to have had the same IDs before; "
                    f"{SKIP_ALTERNATIVE_HINT}"
                )


def align_batch(
    session: Session, context: HolderContext, plan: Plan, pair: BatchPair
) -> AlignedBatch:
    """Choose the matching mode of `pair`, and match its IDs unless that is hidden or known.

    Moments do not depend on the row alignment, so those of every earlier run are reusable.
    """
    uid, common_tags, peer = pair.local.uid, pair.common_tags, context.get_peer().name
    with context.open_store() as store, store.open_transaction(write=True):
        store.reconcile_statistics(pair.local, peer, common_tags)
        used_row_counts = store.get_used_row_counts(uid)
        known_tags = [tag for tag in common_tags if used_row_counts[tag] is not None]
        hidden_tags = [tag for tag in common_tags if used_row_counts[tag] is None]
        row_count, match_mask = (
            (used_row_counts[known_tags[0]], store.read_match_mask(uid, known_tags[0]))
            if known_tags
            else (None, None)
        )
        keys = store.read_variable_sets(uid, common_tags if pair.forgotten else ())
    known_row_count = row_count
    # Equality of the ID sets is an exact fact, which a noisy run must not leak even by its cost.
    if plan.structure == "noisy" or (pair.forgotten and hidden_tags):
        row_count, match_mask = None, None
    elif not known_tags:
        row_count, match_mask = _match_ids(session, context, plan, pair)
    local_cardinalities = pair.local_cardinalities
    offered = set(
        build_storage_key((*local_cardinalities, *pair.peer_cardinalities), local_cardinalities)
    )
    stored_sets = [parse_storage_key(key) for key in keys if offered.issuperset(key)]
    return AlignedBatch(
        pair, row_count, match_mask, known_row_count, known_tags, hidden_tags, stored_sets
    )


def _match_ids(
    session: Session, context: HolderContext, plan: Plan, pair: BatchPair
) -> tuple[int | None, MatchMask]:
    """Run a private equality test on the ID sets and, if needed, private set intersection (PSI).

    Returns the count of rows in use and the mask of matched local rows. The mask is None if the
    sets are equal or `plan.matching` is hidden; unequal sets then give no count.
    """
    local, peer, policy = pair.local, pair.peer, context.config.policy
    with context.open_store() as store:
        ids = store.read_ids(local.uid)
    if local.row_count == peer.row_count and reveal_set_equality(
        session, ids, Disclosure.IDS_EQUAL
    ):
        return local.row_count, None
    if plan.matching == "hidden":
        return None, None

    def check_intersection_size(row_count: int) -> None:
        policy.check_row_count(replace(pair.metadata, row_count=row_count))

    policy.check_open_matching(pair.name)
    session.wait_at_barrier()
    disclosures = Disclosure.COMMON_COUNT, Disclosure.COMMON_IDS
    match_mask = reveal_intersection(
        session, ids, peer.row_count, check_intersection_size, *disclosures
    )
    return int(match_mask.sum()), match_mask
