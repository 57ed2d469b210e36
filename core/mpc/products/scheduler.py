"""Scheduling of a run's RLWE products into rounds that all its batches and segments share."""

import itertools
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from duobayes.core.mpc.products.segment import RlweMessage, RowSegment
from duobayes.core.mpc.products.tiles import Tile, split_into_chunks
from duobayes.core.mpc.products.truncation import ExactTruncator
from duobayes.core.mpc.products.vector_groups import VectorGroup
from duobayes.core.mpc.session import Session
from duobayes.core.mpc.symmetric import SECRET_KEY_BYTES
from duobayes.core.progress import Progress

COEFFICIENTS_PER_ROUND = 1 << 25
_COEFFICIENTS_PER_MESSAGE = 1 << 18
_CACHE_CAPACITY_COEFFICIENTS = 3 << 26


class ProductScheduler:
    """Caches up to `cache_capacity` coefficients of both parties' messages, for reuse.

    Hints take at most a third of that capacity.
    """

    def __init__(
        self, session: Session, cache_capacity: int = _CACHE_CAPACITY_COEFFICIENTS
    ) -> None:
        self._session = session
        self._free_capacity, self._free_hint_capacity = cache_capacity, cache_capacity // 3
        self._truncator = ExactTruncator(session)
        self._tasks: list[tuple[RowSegment, Tile]] = []
        self._requested_groups = defaultdict[tuple[RowSegment, bool, int], list[VectorGroup]](list)
        self._requested_coefficients = self._completed_products = self._total_products = 0

    @property
    def available_capacity(self) -> int:
        return self._free_capacity - self._requested_coefficients

    def schedule_tiles(self, segments: Sequence[RowSegment], tiles: Sequence[Tile]) -> None:
        """Schedule the products of `segments`. `finish_products` completes each tile's `total`."""
        self._total_products += len(segments) * sum(tile.total.size for tile in tiles)
        for segment, tile in itertools.product(segments, tiles):
            if self._requested_coefficients >= COEFFICIENTS_PER_ROUND:
                self._run_round()
            self._request_messages(segment, True, tile.encrypted_groups)
            self._request_messages(segment, False, tile.hint_groups)
            if tile.hint_groups:
                self._tasks.append((segment, tile))

    def finish_products(self) -> None:
        if self._tasks or self._requested_groups:
            self._run_round()
        self._truncator.apply_corrections()
        self._completed_products = self._total_products = 0

    def _request_messages(
        self, segment: RowSegment, is_ciphertext: bool, groups: Sequence[VectorGroup]
    ) -> None:
        cached_groups, coefficients_per_vector = (
            segment.cached_groups[is_ciphertext],
            segment.parameters.count_coefficients(is_ciphertext),
        )
        for group in groups:
            if group not in cached_groups:
                cached_groups.add(group)
                self._requested_groups[segment, is_ciphertext, group.owner_id].append(group)
                self._requested_coefficients += group.size * coefficients_per_vector

    def _run_round(self) -> None:
        self._session.progress(Progress("counting", self._completed_products, self._total_products))
        messages, tasks, self._tasks = self._take_requested_messages(), self._tasks, []
        self._exchange_messages(messages)
        shares = self._session.map_in_threads(
            lambda task: task[0].compute_noisy_shares(task[1]), tasks
        )
        for (segment, (*_, total)), (upper_bounds, noisy_slacks) in zip(tasks, shares, strict=True):
            total += upper_bounds.words.astype(np.uint32)
            self._truncator.subtract_noisy_slacks(total, noisy_slacks, segment.parameters)
            self._completed_products += total.size
        for message in messages:
            self._cache_or_evict_message(message)

    def _take_requested_messages(self) -> list[RlweMessage]:
        """Ciphertexts come first, so that they are in transit while the hints are computed."""
        messages = []
        for (segment, is_ciphertext, _), groups in self._requested_groups.items():
            max_vectors = _COEFFICIENTS_PER_MESSAGE // segment.parameters.count_coefficients(
                is_ciphertext
            )
            chunks = split_into_chunks(groups, lambda group: group.size, max_vectors)
            messages += [RlweMessage(segment, is_ciphertext, chunk) for chunk in chunks]
        self._requested_groups.clear()
        self._requested_coefficients = 0
        return sorted(messages, key=lambda message: not message.is_ciphertext)

    def _exchange_messages(self, messages: Sequence[RlweMessage]) -> None:
        session = self._session
        local_messages = [
            message for message in messages if message.groups[0].owner_id == session.party_id
        ]
        peer_messages = [
            message for message in messages if message.groups[0].owner_id != session.party_id
        ]
        keys = [session.prg.generate_bytes(SECRET_KEY_BYTES) for _ in local_messages]
        message_pairs = itertools.zip_longest(
            session.map_in_threads(RlweMessage.generate_payload, local_messages, keys),
            peer_messages,
        )
        replies = [
            (
                message,
                session.channel.start_exchange(
                    payload or b"", message.size_bytes if message else 0
                ),
            )
            for payload, message in message_pairs
        ]
        while replies:
            message, collect_reply = replies.pop()
            payload = collect_reply()
            if message:
                message.store_payload(payload)

    def _cache_or_evict_message(self, message: RlweMessage) -> None:
        size, is_hint = message.coefficient_count, not message.is_ciphertext
        if size > self._free_capacity or (is_hint and size > self._free_hint_capacity):
            message.evict_from_cache()
        else:
            self._free_capacity -= size
            self._free_hint_capacity -= size * is_hint
