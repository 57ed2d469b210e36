"""The interface of the communication channel between the two parties."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable

from duobayes.core.errors import ProtocolError


class Channel(ABC):
    """Ordered messages of any size. Sending never blocks, so both parties can send first.

    `round_trips` counts the sequential communication rounds.
    """

    def __init__(self) -> None:
        self.bytes_sent = self.bytes_received = 0
        self.round_trips = 0
        self.sent_last: bool | None = None
        """Whether the last message was this party's `send_message`; None after an exchange."""
        self._send_count = self._receive_count = 0
        self._pending_replies: deque[tuple[int, list[bytes]]] = deque()

    @abstractmethod
    def send_bytes(self, message: bytes) -> None: ...

    @abstractmethod
    def receive_bytes(self, max_bytes: int) -> bytes:
        """Return the next message. Raise ProtocolError before buffering more than `max_bytes`."""

    def exchange_messages(self, message: bytes, reply_size: int | None = None) -> bytes:
        """Send `message` and return the peer's, of `reply_size` bytes (default: the same size)."""
        reply_size = len(message) if reply_size is None else reply_size
        return _check_size(reply_size, self.exchange_bounded_messages(message, reply_size))

    def exchange_bounded_messages(self, message: bytes, max_bytes: int) -> bytes:
        self._send_and_count_bytes(message)
        self._count_round(None)
        self._receive_pending_replies()
        return self._receive_and_count_bytes(max_bytes)

    def start_exchange(self, message: bytes, reply_size: int) -> Callable[[], bytes]:
        """Send `message` and return a function that collects the reply of `reply_size` bytes.

        Both parties must call that function at the same point. It costs no round if both have
        waited for other messages in between.
        """
        self._send_and_count_bytes(message)
        reply: list[bytes] = []
        self._pending_replies.append((reply_size, reply))
        send_count, receive_count = self._send_count, self._receive_count

        def collect_reply() -> bytes:
            if send_count == self._send_count or receive_count == self._receive_count:
                self._count_round(None)
                self._receive_pending_replies()
            return reply[0]

        return collect_reply

    def send_message(self, message: bytes) -> None:
        """Send `message` to the peer's `receive_message`. Consecutive sends share one round."""
        self._send_and_count_bytes(message)
        self._count_round(True)

    def receive_message(self, size: int) -> bytes:
        self._count_round(False)
        self._receive_pending_replies()
        return _check_size(size, self._receive_and_count_bytes(size))

    def _send_and_count_bytes(self, message: bytes) -> None:
        self.send_bytes(message)
        self.bytes_sent += len(message)

    def _receive_and_count_bytes(self, max_bytes: int) -> bytes:
        message = self.receive_bytes(max_bytes)
        self.bytes_received += len(message)
        return message

    def _receive_pending_replies(self) -> None:
        while self._pending_replies:
            size, reply = self._pending_replies.popleft()
            reply.append(_check_size(size, self._receive_and_count_bytes(size)))

    def _count_round(self, is_sending: bool | None) -> None:
        """Count a round if the direction changes, or if `is_sending` is None (an exchange)."""
        self.round_trips += is_sending is None or is_sending != self.sent_last
        self.sent_last = is_sending
        self._send_count += is_sending is not False
        self._receive_count += is_sending is not True


def _check_size(expected_size: int, message: bytes) -> bytes:
    if len(message) != expected_size:
        raise ProtocolError(f"the peer sent {len(message)} bytes, expected {expected_size}")
    return message
