"""The source of this holder's shares of a run's counts."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from duobayes.core.batch import Batch, compute_max_cardinalities
from duobayes.core.learn.arithmetic import Arithmetic
from duobayes.core.learn.counts.bootstrap_groups import (
    assign_bootstrap_groups,
    describe_group_column,
)
from duobayes.core.learn.counts.moments import (
    MOMENT_CACHE_BYTES,
    CountProvider,
    MomentCountProvider,
)
from duobayes.core.learn.counts.shared_moments import SharedMoments, align_batch
from duobayes.core.learn.merge.plaintext_merge import concatenate_batches
from duobayes.core.learn.merge.private_merge import run_private_merge
from duobayes.core.learn.plan import Plan
from duobayes.core.learn.release import release_match_sizes
from duobayes.core.mpc.products.rlwe import RlweProducts
from duobayes.core.mpc.products.scheduler import ProductScheduler
from duobayes.core.mpc.products.vector_groups import GroupPair, ScalarProducts, ShareMatrix
from duobayes.core.mpc.psi.circuit_psi import build_row_alignment
from duobayes.core.mpc.session import Session
from duobayes.party.run.alignment import AlignedBatch
from duobayes.party.run.holder_context import HolderContext
from duobayes.party.run.resource_quota import ResourceQuota
from duobayes.party.run.share_cache import ShareCache

if TYPE_CHECKING:
    from duobayes.core.mpc.products.paillier import PaillierKeys


class HolderBatchProvider:
    """The `BatchProvider` of a two-party run."""

    def __init__(
        self,
        session: Session,
        context: HolderContext,
        batches: Sequence[AlignedBatch],
        plan: Plan,
        quota: ResourceQuota,
    ) -> None:
        self._session, self._context, self._aligned_batches = session, context, batches
        self._scalar_product = plan.scalar_product
        # Party 0 assigns bootstrap groups before matching, so a repeated run gets the same groups.
        self._local_replicate_count = plan.bootstrap * (session.party_id == 0)
        self._peer_group_column = describe_group_column(
            plan.bootstrap - self._local_replicate_count
        )
        self._scheduler = ProductScheduler(session)
        self._paillier_keys: PaillierKeys | None = None
        self._count_providers: dict[str, MomentCountProvider] = {}
        self.share_cache = ShareCache(session, context, batches, quota)
        self.batches = [batch.metadata for batch in batches]

    def reveal_row_counts(self, arithmetic: Arithmetic, rho: float) -> None:
        """Reveal the row counts of the batches with hidden matching, with noise if `rho` > 0."""
        if hidden_batches := {
            index: batch for index, batch in enumerate(self._aligned_batches) if batch.hidden
        }:
            providers = [self._get_count_provider(batch) for batch in hidden_batches.values()]
            max_row_counts = [batch.pair.metadata.row_count for batch in hidden_batches.values()]
            for index, row_count in zip(
                hidden_batches,
                release_match_sizes(providers, max_row_counts, arithmetic, rho),
                strict=True,
            ):
                self.batches[index] = replace(
                    self.batches[index], row_count=row_count, noisy=rho > 0
                )

    def get_count_providers(self) -> list[CountProvider]:
        providers: list[CountProvider] = [
            self._get_count_provider(batch) for batch in self._aligned_batches
        ]
        for provider in providers:
            provider.compute_tables([])  # Computes the moments that are only scheduled so far.
        return providers

    def merge_batches(self, groups: Sequence[Sequence[int]]) -> tuple[CountProvider, int]:
        """Run the private sampling merge of `groups`. Its shares are never stored."""
        batch_groups = [[self._aligned_batches[index] for index in group] for group in groups]
        local_records = [
            concatenate_batches([self._read_records(batch) for batch in batch_group])
            for batch_group in batch_groups
        ]
        peer_cardinalities = [
            compute_max_cardinalities(batch.pair.peer_cardinalities for batch in batch_group)
            for batch_group in batch_groups
        ]
        return run_private_merge(
            self._session, local_records, peer_cardinalities, self._create_products
        )

    def _get_count_provider(self, batch: AlignedBatch) -> MomentCountProvider:
        pair = batch.pair
        if pair.name in self._count_providers:
            return self._count_providers[pair.name]
        local_records = Batch(
            batch.metadata.row_count,
            {},
            pair.local_cardinalities | describe_group_column(self._local_replicate_count),
        )
        if not batch.hidden and not pair.forgotten:
            local_records = self._read_records(batch)
        max_row_count = pair.metadata.row_count
        products = _LazyScalarProducts(
            lambda: self._create_products(
                self._align_rows(batch) if batch.hidden else local_records, max_row_count
            )
        )
        peer_cardinalities = pair.peer_cardinalities | self._peer_group_column
        shared_moments = SharedMoments(
            self._session, local_records, peer_cardinalities, products, batch.hidden
        )
        source = functools.partial(
            self.share_cache.request_moments, pair.name, shared_moments.request_moments
        )
        capacity_bytes = MOMENT_CACHE_BYTES // len(self._aligned_batches)
        provider = self._count_providers[pair.name] = shared_moments.make_count_provider(
            source, capacity_bytes
        )
        if not pair.forgotten:
            # A variable that no query uses still needs its moments once the batch is forgotten.
            provider.prefetch_tables([(name,) for name in pair.metadata.cardinalities])
        return provider

    def _read_records(self, batch: AlignedBatch) -> Batch:
        descriptor = batch.pair.local
        with self._context.open_store() as store:
            records = store.read_records(
                descriptor.uid, batch.pair.local_cardinalities, descriptor.revision
            )
        records = assign_bootstrap_groups(records, self._local_replicate_count)
        return records if batch.match_mask is None else records.take_rows(batch.match_mask)

    def _align_rows(self, batch: AlignedBatch) -> Batch:
        """Place the records of `batch` on a new secret-shared row alignment, never stored."""
        with self._context.open_store() as store:
            ids = store.read_ids(batch.pair.local.uid)
        row_alignment = build_row_alignment(self._session, ids, batch.pair.peer.row_count)
        return align_batch(self._read_records(batch), row_alignment)

    def _create_products(self, records: Batch, max_row_count: int | None = None) -> ScalarProducts:
        if self._scalar_product == "paillier":
            from duobayes.core.mpc.products.paillier import PaillierKeys, PaillierProducts

            self._paillier_keys = self._paillier_keys or PaillierKeys(self._session)
            return PaillierProducts(self._session, records, self._paillier_keys)
        return RlweProducts(self._session, records, self._scheduler, max_row_count)


class _LazyScalarProducts:
    """Scalar products that `factory` creates on first use, if stored shares do not suffice."""

    def __init__(self, factory: Callable[[], ScalarProducts]) -> None:
        self._get_products = functools.cache(factory)

    def start_products(self, pairs: Sequence[GroupPair]) -> Callable[[], list[ShareMatrix]]:
        return self._get_products().start_products(pairs)
