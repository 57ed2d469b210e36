"""A block is a set of rows with a count provider: a batch, or the sampling merge of several."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, Protocol

from duobayes.core.batch import Batch
from duobayes.core.learn.catalog import BatchMetadata
from duobayes.core.learn.counts.bootstrap_groups import (
    assign_bootstrap_groups,
    describe_group_column,
)
from duobayes.core.learn.counts.moments import CountProvider, make_plaintext_count_provider
from duobayes.core.learn.merge.plaintext_merge import (
    concatenate_batches,
    group_batches_by_columns,
    merge_metadata,
    run_sampling_merge,
)
from duobayes.core.learn.plan import Plan


class Block(NamedTuple):
    metadata: BatchMetadata
    count_provider: CountProvider


class BatchProvider(Protocol):
    """The batches of a run, in plaintext or as one holder's view of them."""

    @property
    def batches(self) -> Sequence[BatchMetadata]: ...

    def get_count_providers(self) -> Sequence[CountProvider]:
        """Return one provider per batch. In a bootstrap, each includes the group column."""

    def merge_batches(self, groups: Sequence[Sequence[int]]) -> tuple[CountProvider, int]:
        """Run the sampling merge on two `groups` of batch indices.

        Return the count provider of the merged rows, and the number of dropped rows.
        """


def find_merge_groups(plan: Plan, batches: Sequence[BatchMetadata]) -> list[list[int]]:
    return group_batches_by_columns(batches) if plan.merge == "sample" else []


def make_blocks(plan: Plan, batch_provider: BatchProvider) -> list[Block]:
    if groups := find_merge_groups(plan, batch_provider.batches):
        count_provider, dropped_row_count = batch_provider.merge_batches(groups)
        return [Block(merge_metadata(batch_provider.batches, dropped_row_count), count_provider)]
    group_column = describe_group_column(plan.bootstrap)
    metadata = (
        replace(batch, cardinalities={**batch.cardinalities, **group_column})
        for batch in batch_provider.batches
    )
    return list(map(Block, metadata, batch_provider.get_count_providers()))


class PlaintextBatchProvider:
    """A `BatchProvider` with plaintext access to all columns. `seed` makes a merge reproducible."""

    def __init__(self, seed: int | None = None, replicate_count: int = 0) -> None:
        self.batches: list[BatchMetadata] = []
        self._seed, self._replicate_count = seed, replicate_count
        self._records: list[Batch] = []
        self._count_providers: list[CountProvider] = []

    def add_batch(self, name: str, batch: Batch, missing_states: Mapping[str, int]) -> None:
        self.batches.append(
            BatchMetadata(name, batch.row_count, batch.cardinalities, missing_states=missing_states)
        )
        self._records.append(batch)
        self._count_providers.append(
            make_plaintext_count_provider(assign_bootstrap_groups(batch, self._replicate_count))
        )

    def get_count_providers(self) -> Sequence[CountProvider]:
        return self._count_providers

    def merge_batches(self, groups: Sequence[Sequence[int]]) -> tuple[CountProvider, int]:
        first, second = (concatenate_batches([self._records[n] for n in group]) for group in groups)
        merged_batch = run_sampling_merge(first, second, self._seed)
        return make_plaintext_count_provider(
            merged_batch
        ), first.row_count + second.row_count - merged_batch.row_count
