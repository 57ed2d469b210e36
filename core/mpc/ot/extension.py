"""OT extension: a buffered supply of random correlated OTs, in both directions.

In each OT the receiver gets a random bit r and a block t, and the sender a block q, with t = q ⊕
r·Δ for the sender's secret Δ. Nothing is revealed. OTs are prefetched, so that their messages share
rounds with others. A small run uses SoftSpokenOT. A larger one switches to Ferret, which has a
higher setup cost and a lower cost per OT.
"""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from duobayes.core.mpc.channel import Channel
from duobayes.core.mpc.ot.base_ot import run_base_ots
from duobayes.core.mpc.ot.ferret import BOOTSTRAP_OT_COUNT, Ferret
from duobayes.core.mpc.ot.ot_batch import OtBatch, OtBatches
from duobayes.core.mpc.ot.soft_spoken import SoftSpokenOt
from duobayes.core.mpc.shares import Words
from duobayes.core.mpc.symmetric import Blocks, Prg, derive_key

_MAX_SOFT_SPOKEN_OTS = 1 << 17
_MIN_PREFETCH_COUNT = 1 << 13
_MAX_PREFETCH_COUNT = 1 << 20


class CorrelatedOts(NamedTuple):
    """As the receiver, `choices` (r) and `receiver_blocks` (t); as sender, `sender_blocks` (q)."""

    choices: Words
    receiver_blocks: Blocks
    sender_blocks: Blocks


class OtExtension:
    """Supplies each OT exactly once. The least significant bit of a party's Δ is its `party_id`.

    Construction takes one round, in which the parties also agree on a random `seed` for the run.
    """

    def __init__(self, channel: Channel, party_id: int, prg: Prg) -> None:
        self._channel = channel
        self.delta = prg.generate_words(2)
        self.delta[0] = self.delta[0] >> 1 << 1 | party_id
        delta_bits = [int(self.delta[i // 64]) >> i % 64 & 1 for i in range(128)]
        nonce = prg.generate_bytes(16)
        collect_peer_nonce = channel.start_exchange(nonce, len(nonce))
        sender_key_pairs, receiver_keys = run_base_ots(
            channel, prg, [1 - bit for bit in delta_bits]
        )
        self.seed = derive_key("run", *(nonce, collect_peer_nonce())[:: 1 - 2 * party_id])
        # Each direction has its own salt, derived from the ID of its receiver.
        self._salts = [
            derive_key("direction", self.seed, receiver_id)
            for receiver_id in (party_id, 1 - party_id)
        ]
        self._generator: SoftSpokenOt | Ferret = SoftSpokenOt(
            channel, self._salts, sender_key_pairs, receiver_keys, delta_bits
        )
        self._stores = _OtStore(words_per_ot=3), _OtStore(words_per_ot=2)
        self._request_ots([_MIN_PREFETCH_COUNT] * 2)

    def take_ots(self, receiver_count: int, sender_count: int) -> CorrelatedOts:
        """Consume `receiver_count` OTs as the receiver and `sender_count` as the sender.

        The peer must make the same call with the two counts swapped.
        """
        requests = list(zip(self._stores, (receiver_count, sender_count), strict=True))
        # The prefetch grows with consumption, so small runs generate few unused OTs.
        consumed_count = max(store.consumed_count + count for store, count in requests)
        prefetch_count = min(_MAX_PREFETCH_COUNT, _MIN_PREFETCH_COUNT + consumed_count)
        remaining_counts = [
            store.requested_count - store.consumed_count - count for store, count in requests
        ]
        if min(remaining_counts) < prefetch_count // 2:
            self._request_ots([max(0, prefetch_count - count) for count in remaining_counts])
        receiver_ots, sender_blocks = (store.take_ots(count) for store, count in requests)
        return CorrelatedOts(receiver_ots[2], receiver_ots[:2], sender_blocks)

    def _request_ots(self, counts: Sequence[int]) -> None:
        totals = [
            store.requested_count + count for store, count in zip(self._stores, counts, strict=True)
        ]
        if isinstance(self._generator, SoftSpokenOt) and max(totals) > _MAX_SOFT_SPOKEN_OTS:
            self._store_batches(self._generator.request_ots(BOOTSTRAP_OT_COUNT, BOOTSTRAP_OT_COUNT))
            bootstrap_ots = [store.take_ots(BOOTSTRAP_OT_COUNT) for store in self._stores]
            self._generator = Ferret(self._channel, self._salts, self.delta, bootstrap_ots)
        self._store_batches(self._generator.request_ots(*counts))

    def _store_batches(self, batches: OtBatches) -> None:
        for store, store_batches in zip(self._stores, batches, strict=True):
            store.add_batches(store_batches)


class _OtStore:
    """A queue of one direction's OTs. A batch is generated when its first OT is consumed."""

    def __init__(self, words_per_ot: int) -> None:
        self.requested_count = self.consumed_count = 0
        self._buffer = np.empty((words_per_ot, 0), np.uint64)
        self._pending_batches: deque[OtBatch] = deque()

    def add_batches(self, batches: Sequence[OtBatch]) -> None:
        self._pending_batches += batches
        self.requested_count += sum(batch.size for batch in batches)

    def take_ots(self, count: int) -> Words:
        self.consumed_count += count
        if count <= self._buffer.shape[1]:
            ots, self._buffer = self._buffer[:, :count], self._buffer[:, count:]
            return ots
        ots = unfilled_view = np.empty((len(self._buffer), count), np.uint64)
        while (size := self._buffer.shape[1]) < unfilled_view.shape[1]:
            unfilled_view[:, :size] = self._buffer
            unfilled_view, self._buffer = (
                unfilled_view[:, size:],
                self._pending_batches.popleft().generate_ots(),
            )
        unfilled_view[:], self._buffer = (
            self._buffer[:, : unfilled_view.shape[1]],
            self._buffer[:, unfilled_view.shape[1] :],
        )
        return ots
