"""Interleaved execution of two protocols, in the number of rounds of the longer one.

Each runs as a greenlet up to its next message, and the two messages are sent as one. Both parties
schedule the protocols in the same order, so they agree on which OTs each protocol consumes.
"""

from collections.abc import Callable
from typing import Any, TypeVar

from greenlet import getcurrent, greenlet

from duobayes.core.mpc.channel import Channel
from duobayes.core.mpc.session import Session

_A = TypeVar("_A")
_B = TypeVar("_B")


class _Subchannel(Channel):
    """One protocol's multiplexed channel. Both parties must know the size of every message."""

    def __init__(self) -> None:
        super().__init__()
        self._scheduler, self._message = getcurrent(), b""

    def send_bytes(self, message: bytes) -> None:
        self._message = message

    def receive_bytes(self, max_bytes: int) -> bytes:
        message, self._message = self._message, b""
        reply: bytes = self._scheduler.switch(message, max_bytes)
        return reply

    def send_message(self, message: bytes) -> None:
        # The peer spends a round to receive it, and the parties must stay synchronised.
        super().send_message(message)
        self.receive_bytes(0)


def run_interleaved(
    session: Session,
    first_protocol: Callable[[Session], _A],
    second_protocol: Callable[[Session], _B],
) -> tuple[_A, _B]:
    """Run `first_protocol` and `second_protocol` in shared rounds, and return both results.

    Each protocol must use only the session that is passed to it.
    """
    coroutines = greenlet(first_protocol), greenlet(second_protocol)
    try:
        # For each protocol, its next message and the size of the reply; once finished, its result.
        outputs: list[Any] = [
            coroutine.switch(session.spawn_session(_Subchannel())) for coroutine in coroutines
        ]
        while active_indices := [
            index for index, coroutine in enumerate(coroutines) if not coroutine.dead
        ]:
            messages, sizes = zip(*(outputs[index] for index in active_indices), strict=True)
            reply, start = session.channel.exchange_messages(b"".join(messages), sum(sizes)), 0
            for index, size in zip(active_indices, sizes, strict=True):
                outputs[index] = coroutines[index].switch(reply[start : start + size])
                start += size
        return outputs[0], outputs[1]
    finally:
        # After a failure, this terminates the other protocol too.
        for coroutine in coroutines:
            coroutine.throw()
