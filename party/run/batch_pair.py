"""Pairing the two holders' batches by name, using public metadata only."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from duobayes.core.errors import InputError, RefusedError
from duobayes.core.learn.batch_descriptor import (
    BatchDescriptor,
    DescriptorsByHolder,
    check_batch_names,
)
from duobayes.core.learn.catalog import BatchMetadata
from duobayes.core.learn.plan import Plan
from duobayes.core.names import find_name


@dataclass(frozen=True)
class BatchPair:
    """The `local` and `peer` partitions of a batch. Cardinalities cover only plan variables.

    `positions` has the batch's index in the local holder's list and in the peer's.
    """

    local: BatchDescriptor
    peer: BatchDescriptor
    local_cardinalities: dict[str, int]
    peer_cardinalities: dict[str, int]
    holder_row_counts: Mapping[str, int]
    positions: tuple[int, int]

    @property
    def name(self) -> str:
        return self.local.name

    @property
    def forgotten(self) -> bool:
        return self.local.forgotten or self.peer.forgotten

    @property
    def metadata(self) -> BatchMetadata:
        """The public metadata before ID matching. Its row count is an upper bound."""
        cardinalities = dict(
            sorted({**self.local_cardinalities, **self.peer_cardinalities}.items())
        )
        all_missing = {**self.local.missing_states, **self.peer.missing_states}
        missing = {name: all_missing[name] for name in cardinalities if name in all_missing}
        row_count = min(self.holder_row_counts.values())
        return BatchMetadata(
            self.name,
            row_count,
            cardinalities,
            self.holder_row_counts,
            self.forgotten,
            missing_states=missing,
        )

    @property
    def common_tags(self) -> list[str]:
        """The tags of this pair under which both holders have usable shares."""

        def get_usable_tags(side: BatchDescriptor, other: BatchDescriptor) -> set[str]:
            pair_tags = (tag for tag in side.tags if tag.peer_uid == other.uid)
            return {tag.tag for tag in pair_tags if self.forgotten or not tag.match_forgotten}

        return sorted(
            get_usable_tags(self.local, self.peer) & get_usable_tags(self.peer, self.local)
        )

    def remove_one_state(self) -> "BatchPair":
        """Return the pair without the missing states: a public estimate of its exact views."""
        local, peer = (
            {name: max(1, r - 1) for name, r in cardinalities.items()}
            for cardinalities in (self.local_cardinalities, self.peer_cardinalities)
        )
        sides = (replace(side, missing_states={}, tags=()) for side in (self.local, self.peer))
        return BatchPair(
            next(sides), next(sides), local, peer, self.holder_row_counts, self.positions
        )

    def get_state_maps_since(self, tag: str) -> dict[str, bytes]:
        """Return the state map of each plan variable that was renumbered since the run `tag`."""
        return {
            column: state_map
            for side, cardinalities in (
                (self.local, self.local_cardinalities),
                (self.peer, self.peer_cardinalities),
            )
            for entry in side.tags
            if entry.tag == tag
            for column, state_map in side.compose_renumberings(entry.revision).items()
            if column in cardinalities
        }

    @property
    def is_synchronized(self) -> bool:
        """Whether each holder's confirmed tags are exactly the `common_tags`."""
        return all(
            {tag.tag for tag in side.tags if tag.confirmed} == set(self.common_tags)
            for side in (self.local, self.peer)
        )


def resolve_plan(plan: Plan, column_owners: Mapping[str, str], skip_absent: bool) -> Plan:
    if not column_owners:
        raise RefusedError("offer", "neither holder offers a column; ask them to offer some")
    try:
        return (plan.restrict_to_columns(column_owners) if skip_absent else plan).resolve_columns(
            column_owners, "on offer"
        )
    except InputError as error:
        if all(find_name(name, column_owners) for name in plan.referenced_columns):
            raise
        raise RefusedError("offer", str(error)) from None


def pair_batches(descriptors: DescriptorsByHolder, local_name: str, plan: Plan) -> list[BatchPair]:
    """Pair the batches that have any variable of `plan`, in the batch order of party 0."""
    check_batch_names(descriptors)
    (peer_name,) = set(descriptors) - {local_name}
    local, peer = ({b.name: b for b in descriptors[holder]} for holder in (local_name, peer_name))
    plan_variables = set(plan.variables)

    def select_cardinalities(batch: BatchDescriptor) -> dict[str, int]:
        return {name: r for name, r in batch.cardinalities.items() if name in plan_variables}

    def build_pair(name: str) -> BatchPair:
        holder_row_counts = {local_name: local[name].row_count, peer_name: peer[name].row_count}
        return BatchPair(
            local[name],
            peer[name],
            select_cardinalities(local[name]),
            select_cardinalities(peer[name]),
            holder_row_counts,
            (list(local).index(name), list(peer).index(name)),
        )

    pairs = [build_pair(batch.name) for batch in descriptors[min(descriptors)]]
    return [pair for pair in pairs if pair.local_cardinalities or pair.peer_cardinalities]


def compute_query_digest(inputs: str, pairs: Sequence[BatchPair], *context: object) -> str:
    """Hash `inputs` and `context` so that exact runs with equal digests reveal nothing new."""
    forgotten = [pair.forgotten for pair in pairs]
    return hashlib.sha256(json.dumps([inputs, forgotten, context]).encode()).hexdigest()


def compute_inputs_digest(plan: Plan, pairs: Sequence[BatchPair], min_cell: int) -> str:
    """Hash `plan`, `min_cell` and the version of each private view in `pairs`, but no record."""
    versions = [
        sorted(
            [
                (p.local.uid, sorted(p.local_cardinalities)),
                (p.peer.uid, sorted(p.peer_cardinalities)),
            ]
        )
        for p in pairs
    ]
    return hashlib.sha256(
        json.dumps([plan.compute_digest(), min_cell, versions]).encode()
    ).hexdigest()
