"""A write-back cache of a run's shares of moments, in bounded memory.

Both holders count the same moments and save at the same points, so a tag identifies the same
moments at both. If several tags have a moment, both holders use the same tag's shares.
"""

import itertools
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from duobayes.core.batch import AuxiliaryColumn, Variables
from duobayes.core.learn.batch_descriptor import IDENTITY_MAPPING
from duobayes.core.learn.counts.moments import Counts, DeferredMoments
from duobayes.core.learn.counts.pooling import OVERHEAD_BYTES_PER_ARRAY
from duobayes.core.learn.counts.renumbering import StaleMoments
from duobayes.core.learn.search.queries import Step
from duobayes.core.mpc.session import Session
from duobayes.party.run.alignment import AlignedBatch
from duobayes.party.run.batch_pair import BatchPair
from duobayes.party.run.holder_context import HolderContext
from duobayes.party.run.resource_quota import ResourceQuota
from duobayes.party.store.statistics import BatchStatistics, Moments, build_storage_key, is_joint

MAX_UNSAVED_BYTES = 1 << 26
MAX_LOADED_BYTES = 1 << 27


@dataclass(frozen=True)
class _TagIndex:
    """An index of one tag that avoids loading its moments: sorted `hashes` of its usable keys."""

    hashes: NDArray[np.int64]
    state_maps: dict[str, bytes] = field(default_factory=dict)

    def match_hashes(self, hashes: NDArray[np.int64]) -> NDArray[np.bool_]:
        return np.equal(self.hashes.take(self.hashes.searchsorted(hashes), mode="clip"), hashes)


@dataclass(frozen=True)
class _BatchShares:
    batch: AlignedBatch
    saved: dict[str, _TagIndex] = field(default_factory=dict)
    unsaved: Moments = field(default_factory=dict)

    def index_keys(self, tag: str, keys: Collection[Variables]) -> None:
        if keys:
            self.saved[tag] = _TagIndex(
                np.sort(_hash_keys(keys)), self.batch.pair.get_state_maps_since(tag)
            )

    def is_usable(self, tag: str, key: Variables) -> bool:
        """Whether this run can use the moment `key` under `tag`.

        Unless matching is hidden, a moment over one holder's columns must be plaintext at that
        holder, and a run with hidden matching stored it as shares.
        """
        return self.batch.hidden or tag not in self.batch.hidden_tags or is_joint(key)


class ShareCache:
    def __init__(
        self,
        session: Session,
        context: HolderContext,
        batches: Sequence[AlignedBatch],
        quota: ResourceQuota,
    ) -> None:
        self._quota = quota
        self._session, self._context, self._peer = session, context, context.get_peer().name
        self._shares = {batch.pair.name: _BatchShares(batch) for batch in batches}
        self._loaded: dict[tuple[str, str], tuple[Moments, int]] = {}
        self._tags: list[str] = []
        self._saved_set_count = self._unsaved_bytes = 0
        with context.open_store() as store:
            for shares in self._shares.values():
                for tag in (*shares.batch.known_tags, *shares.batch.hidden_tags):
                    keys = store.read_variable_sets(shares.batch.pair.local.uid, [tag])
                    shares.index_keys(tag, [key for key in keys if shares.is_usable(tag, key)])

    def request_moments(
        self,
        batch_name: str,
        start_counting: Callable[[Sequence[Variables]], Callable[[], Iterable[Counts]]],
        variable_sets: Sequence[Variables],
    ) -> DeferredMoments:
        """Start computing the moments of `variable_sets`; return the function that collects them.

        Cache misses go to `start_counting`. They are cached unless they involve the bootstrap group
        column or the batch is forgotten.
        """
        shares = self._shares[batch_name]
        pair = shares.batch.pair
        keys = [
            build_storage_key(variables, pair.local_cardinalities) for variables in variable_sets
        ]
        results = self._look_up_moments(shares, variable_sets, keys)
        missing_indices = [index for index in range(len(variable_sets)) if index not in results]
        cacheable_indices = (
            []
            if pair.forgotten
            else [
                i
                for i in missing_indices
                if AuxiliaryColumn.BOOTSTRAP_GROUP not in variable_sets[i]
            ]
        )
        self._quota.reserve_storage(
            [variable_sets[i] for i in cacheable_indices],
            pair.local_cardinalities | pair.peer_cardinalities,
        )
        collect_counts = start_counting([variable_sets[index] for index in missing_indices])

        def collect_moments() -> list[Counts | StaleMoments]:
            computed = dict(zip(missing_indices, collect_counts(), strict=True))
            results.update(computed)
            shares.unsaved.update((keys[index], computed[index]) for index in cacheable_indices)
            self._unsaved_bytes += _estimate_memory_bytes(
                computed[index] for index in cacheable_indices
            )
            if self._unsaved_bytes > MAX_UNSAVED_BYTES:
                self.save_shares(final=False)
            return [results[index] for index in range(len(variable_sets))]

        return collect_moments

    def check_step(self, step: Step) -> None:
        hidden_flags = [shares.batch.hidden for shares in self._shares.values()]
        self._quota.check_step(step, self._find_missing_sets, hidden_flags)

    def save_checkpoint(self) -> None:
        """Save whenever the run's moments double in number, so that a failure loses little."""
        if sum(len(shares.unsaved) for shares in self._shares.values()) >= max(
            1, self._saved_set_count
        ):
            self.save_shares(final=False)

    def save_shares(self, *, final: bool = True) -> None:
        self._tags.append(tag := self._session.derive_public_seed().hex())
        dirty_batches = [shares for shares in self._shares.values() if shares.unsaved]
        with self._context.open_store() as store:
            store.save_statistics(
                tag, list(map(_build_statistics, dirty_batches)), self._peer, final=final
            )
        for shares in dirty_batches:
            self._saved_set_count += len(shares.unsaved)
            shares.index_keys(tag, shares.unsaved)
            shares.unsaved.clear()
        self._unsaved_bytes = 0
        self._quota.refresh_stored_bytes()

    def confirm_shares(self) -> None:
        """Confirm this run's tags. Call only after the peer has stored its shares."""
        with self._context.open_store() as store:
            store.confirm_statistics(self._tags)

    def _find_missing_sets(
        self, pair: BatchPair, variable_sets: Collection[Variables]
    ) -> list[Variables]:
        shares = self._shares[pair.name]
        keys = [
            build_storage_key(variables, pair.local_cardinalities) for variables in variable_sets
        ]
        hashes, is_cached = (
            _hash_keys(keys),
            np.array([key in shares.unsaved for key in keys], np.bool_),
        )
        for tag_index in shares.saved.values():
            is_cached |= tag_index.match_hashes(hashes)
        return list(itertools.compress(variable_sets, ~is_cached))

    def _look_up_moments(
        self, shares: _BatchShares, variable_sets: Sequence[Variables], keys: Sequence[Variables]
    ) -> dict[int, Counts | StaleMoments]:
        """Return the cached moments of `keys`, by their index in `variable_sets`."""
        batch, hashes = shares.batch, _hash_keys(keys)
        hits: dict[int, Counts | StaleMoments] = {
            index: shares.unsaved[key] for index, key in enumerate(keys) if key in shares.unsaved
        }
        cardinalities = batch.pair.local_cardinalities | batch.pair.peer_cardinalities
        for tag, tag_index in shares.saved.items():
            indices = [
                i for i in np.flatnonzero(tag_index.match_hashes(hashes)).tolist() if i not in hits
            ]
            stored = self._load_moments(batch.pair.local.uid, tag) if indices else {}
            for index in indices:
                if keys[index] in stored and shares.is_usable(tag, keys[index]):
                    # A view would keep the tag's whole buffer alive.
                    moments = stored[keys[index]].copy()
                    hits[index] = _renumber_moments(
                        variable_sets[index], moments, tag_index.state_maps, cardinalities
                    )
        if batch.known_row_count and () in variable_sets:
            row_count_share = np.array(
                batch.known_row_count * (self._session.party_id == 0), np.uint32
            )
            hits.setdefault(variable_sets.index(()), row_count_share)
        return hits

    def _load_moments(self, uid: str, tag: str) -> Moments:
        """Load the moments of batch `uid` under `tag` through an LRU cache."""
        if not (loaded := self._loaded.pop((uid, tag), None)):
            with self._context.open_store() as store:
                moments = store.read_moments(uid, tag)
            loaded = moments, _estimate_memory_bytes(moments.values())
        self._loaded[uid, tag] = loaded
        while sum(size for _, size in self._loaded.values()) > MAX_LOADED_BYTES:
            del self._loaded[next(iter(self._loaded))]
        return loaded[0]


def _renumber_moments(
    variables: Variables,
    moments: Counts,
    state_maps: dict[str, bytes],
    cardinalities: dict[str, int],
) -> Counts | StaleMoments:
    if state_maps.keys().isdisjoint(variables):
        return moments
    axes = zip(variables, moments.shape, strict=True)
    axis_maps = [state_maps.get(name, IDENTITY_MAPPING)[: size + 1] for name, size in axes]
    return StaleMoments(moments, axis_maps, [cardinalities[name] for name in variables])


def _build_statistics(shares: _BatchShares) -> BatchStatistics:
    batch, descriptor = shares.batch, shares.batch.pair.local
    return BatchStatistics(
        descriptor.uid,
        batch.pair.peer.uid,
        batch.row_count,
        batch.match_mask,
        shares.unsaved,
        descriptor.revision,
    )


def _hash_keys(keys: Collection[Variables]) -> NDArray[np.int64]:
    return np.fromiter(map(hash, keys), np.int64, len(keys))


def _estimate_memory_bytes(arrays: Iterable[Counts]) -> int:
    return sum(array.nbytes + OVERHEAD_BYTES_PER_ARRAY for array in arrays)
