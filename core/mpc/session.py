"""One party's state in a two-party computation. Only this module opens shares to both parties."""

import copy
import enum
import itertools
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from duobayes.core.mpc.channel import Channel
from duobayes.core.mpc.ot.extension import OtExtension
from duobayes.core.mpc.packing import compute_packed_size, make_bit_mask, pack_values, unpack_values
from duobayes.core.mpc.shares import Shares, SharesT, Words
from duobayes.core.mpc.symmetric import CcrHash, Prg, derive_key
from duobayes.core.progress import Progress, ProgressCallback, ignore_progress

_T = TypeVar("_T")

RevealReason = enum.Enum
"""Why a value is revealed. The caller defines the enum; this package only forwards its members."""


class Session:
    """The channel, the secret PRG and the OT extension of one party.

    `party_id` is 0 at one party and 1 at the other. `on_reveal` is called with the reason before
    each `reveal_shares`. Construction runs the base OTs, which takes one round.
    """

    def __init__(
        self,
        channel: Channel,
        party_id: int,
        *,
        on_reveal: Callable[[RevealReason], None] = lambda _: None,
        progress: ProgressCallback = ignore_progress,
        thread_count: int = 1,
        _prg: Prg | None = None,
    ) -> None:
        self.channel = channel
        self.party_id = party_id
        self.on_reveal = on_reveal
        self.progress = progress
        self._thread_count = thread_count
        self.prg = _prg or Prg()
        self.ots = OtExtension(channel, party_id, self.prg)
        self._seed, self._seed_counter = self.ots.seed, itertools.count()

    def spawn_session(self, channel: Channel) -> "Session":
        """Return a session on `channel` that shares this one's OTs but has its own public seeds."""
        child_session: Session = copy.copy(self)
        child_session.channel = channel
        child_session._seed, child_session._seed_counter = (
            self.derive_public_seed(),
            itertools.count(),
        )
        return child_session

    def derive_public_seed(self) -> bytes:
        """Derive a fresh seed that both parties know and neither chose."""
        return derive_key("public key", self._seed, next(self._seed_counter))

    def create_ccr_hash(self) -> CcrHash:
        return CcrHash(self.derive_public_seed())

    def map_in_threads(
        self, function: Callable[..., _T], *arguments: Iterable[Any]
    ) -> Iterator[_T]:
        """Like `map`, on `thread_count` threads. `function` must not use the channel."""
        if self._thread_count == 1:
            yield from map(function, *arguments)
            return
        with ThreadPoolExecutor(self._thread_count) as pool:
            yield from pool.map(function, *arguments)

    def iter_chunks(self, stage: str, item_count: int, chunk_size: int) -> Iterator[slice]:
        """Split `item_count` items into slices of `chunk_size`. Report progress before each."""
        for start in range(0, item_count, chunk_size):
            self.progress(Progress(stage, start, item_count))
            yield slice(start, min(item_count, start + chunk_size))

    def wait_at_barrier(self) -> None:
        """Block until the peer reaches this barrier too, which shows that it has not aborted."""
        self.channel.exchange_messages(b"")

    def share_public_values(self, share_type: type[SharesT], values: ArrayLike) -> SharesT:
        """Return this party's shares of the public `values`: party 0 holds them, party 1 zeros."""
        return share_type(np.array(values, np.uint64) * (self.party_id == 0))

    def reveal_shares(self, reason: RevealReason, shares: Shares, bit_width: int = 64) -> Words:
        """Pass `reason` to `on_reveal`, then open the `bit_width`-bit `shares` to both parties."""
        self.on_reveal(reason)
        return self.reveal_masked_shares(shares, bit_width)

    def reveal_masked_shares(self, shares: Shares, bit_width: int = 64) -> Words:
        """Open `shares` of values that are uniform for any input, and so disclose nothing."""
        local_words = shares.words
        reply = self.channel.exchange_messages(
            pack_values(local_words, bit_width), compute_packed_size(local_words.size, bit_width)
        )
        revealed_values: Words = shares.add(
            local_words,
            unpack_values(reply, local_words.size, bit_width).reshape(local_words.shape),
        )
        return revealed_values & make_bit_mask(bit_width)
