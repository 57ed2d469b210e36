"""The direct stream between the two holders, as a `Channel`."""

import contextlib
import itertools
import logging
import queue
import threading
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from duobayes.core.errors import DuobayesError, ProtocolError, UnavailableError
from duobayes.core.site.identity import Identity
from duobayes.core.site.messages import Failure, Frame
from duobayes.core.site.trust import TrustEntry
from duobayes.party.run.channels import PeerChannel
from duobayes.party.server.deadline import Deadline
from duobayes.party.server.heartbeat_monitor import HeartbeatMonitor
from duobayes.party.server.prefetch import MAX_FRAME_BYTES, prefetch_frames
from duobayes.proto import tls
from duobayes.proto.client import HolderConnection

FALLBACK_CONNECT_DELAY_SECONDS = 1.0
REVERSE_CONNECT_TIMEOUT_SECONDS = 4.0
_ACCEPT_TIMEOUT_SECONDS = 40
_CLOSE_TIMEOUT_SECONDS = 5
_ABORT_GRACE_SECONDS = 1

_log = logging.getLogger(__name__)


class PeerAbortedError(DuobayesError):
    """The peer aborted the run, for the reason in `failure`."""

    def __init__(self, failure: Failure, peer: TrustEntry) -> None:
        super().__init__()
        self.failure = replace(failure, holder=peer.name)


class PeerLink(PeerChannel):
    """The gRPC `PeerChannel`. The prefetch limit and gRPC's flow control bound its memory."""

    def __init__(self, identity: Identity, peer: TrustEntry, run_id: str) -> None:
        super().__init__()
        self._identity, self.peer, self._run_id = identity, peer, run_id
        self._send_queue: queue.SimpleQueue[bytes | Frame | None] = queue.SimpleQueue()
        self._incoming: Iterator[Frame] = iter(())
        self._disconnect_stream: Callable[[], object] = lambda: None
        self._outbound_connection: HolderConnection | None = None
        self._messages_received = 0
        self._accepting = threading.Event()
        self._setup_finished = threading.Event()
        self._closing = False
        self._lock = threading.Lock()
        self._heartbeat_monitor = HeartbeatMonitor(
            lambda: self._send_queue.put(Frame(heartbeat=True)), self._handle_timeout
        )
        self._timeout_error: UnavailableError | None = None

    def connect_to_peer(self, *, is_initiator: bool) -> None:
        """If `is_initiator`, accept no call until the outbound one fails, so calls cannot race."""
        self._heartbeat_monitor.start()
        if is_initiator:
            failure = self._connect_outbound()
            self._accepting.set()
            if failure and not self._setup_finished.wait(REVERSE_CONNECT_TIMEOUT_SECONDS):
                raise failure
            return
        self._accepting.set()
        if self.peer.address and not self._setup_finished.wait(FALLBACK_CONNECT_DELAY_SECONDS):
            self._connect_outbound()
        if not self._setup_finished.wait(_ACCEPT_TIMEOUT_SECONDS):
            raise UnavailableError(f"{self.peer.name} did not connect; run `duobayes check` there")

    def accept_stream(
        self, incoming: Iterator[Frame], disconnect: Callable[[], object]
    ) -> Iterator[Frame] | None:
        """Attach the peer's `incoming` stream, and return the frames to send on it.

        Returns None if the link is already connected or closed.
        """
        self._accepting.wait()
        if not self._attach_stream(incoming, disconnect):
            return None
        self._close_outbound()
        return self._iter_outgoing_frames(Frame())

    def abort_run(self, failure: Failure) -> None:
        """Send `failure` to the peer, and disconnect after a delay. Thread-safe, non-blocking."""
        if self._stop_sending(failure):
            Deadline(_ABORT_GRACE_SECONDS, self.close_streams).start()

    def close(self, failure: Failure | None = None) -> None:
        """Flush queued messages and then `failure`, waiting at most `_CLOSE_TIMEOUT_SECONDS`."""
        self._stop_sending(failure)
        with (
            Deadline(_CLOSE_TIMEOUT_SECONDS, self.close_streams),
            contextlib.suppress(DuobayesError),
        ):
            for _ in self._incoming:
                pass
        self._close_outbound()

    def _handle_timeout(self, reason: str) -> None:
        self._timeout_error = UnavailableError(
            f"{self.peer.name} is connected, but {reason}; ask it to look at its log"
        )
        self.abort_run(Failure.from_error(self._timeout_error, self._identity.certificate.name))

    def _connect_outbound(self) -> DuobayesError | None:
        handshake_done, attached = threading.Event(), False

        def iter_frames_once_attached() -> Iterator[Frame]:
            handshake_done.wait()
            if attached:
                yield from self._iter_outgoing_frames()

        with self._lock:
            if self._setup_finished.is_set():
                return None
            connection = self._outbound_connection = HolderConnection(self._identity, self.peer)
            incoming = connection.open_link_stream(iter_frames_once_attached(), self._run_id)
        try:
            self._read_frame(incoming)
            attached = self._attach_stream(incoming, connection.close)
        except DuobayesError as error:
            if not (self._setup_finished.is_set() or isinstance(error, PeerAbortedError)):
                _log.warning("run %s: connecting to the peer failed: %s", self._run_id, error)
            return error
        finally:
            handshake_done.set()
        return None

    def _attach_stream(self, incoming: Iterator[Frame], disconnect: Callable[[], object]) -> bool:
        with self._lock:
            if self._setup_finished.is_set():
                return False
            self._incoming, self._disconnect_stream = prefetch_frames(incoming), disconnect
            self._setup_finished.set()
            return True

    def _stop_sending(self, failure: Failure | None) -> bool:
        with self._lock:
            if self._closing:
                return False
            self._closing = True
            self._setup_finished.set()
        self._accepting.set()
        self._heartbeat_monitor.stop_monitoring()
        if failure:
            self._send_queue.put(Frame(failure=failure))
        self._send_queue.put(None)
        return True

    def _close_outbound(self) -> None:
        if self._outbound_connection:
            self._outbound_connection.close()

    def close_streams(self) -> None:
        self._close_outbound()
        self._disconnect_stream()

    def _iter_outgoing_frames(self, *initial_frames: Frame) -> Iterator[Frame]:
        yield from initial_frames
        message_indices = itertools.count()
        for message in iter(self._send_queue.get, None):
            if isinstance(message, Frame):
                yield message
                continue
            message_index = next(message_indices)
            for start in range(0, len(message) or 1, MAX_FRAME_BYTES):
                end = start + MAX_FRAME_BYTES
                yield Frame(
                    message_index=message_index,
                    data=message[start:end],
                    has_more=end < len(message),
                )

    def send_bytes(self, message: bytes) -> None:
        if self._closing:
            raise tls.create_connection_lost_error(self.peer)
        self._send_queue.put(message)

    def receive_bytes(self, max_bytes: int) -> bytes:
        try:
            with self._heartbeat_monitor.track_wait():
                return self._read_message(max_bytes)
        except DuobayesError as error:
            raise self._timeout_error or error from None

    def _read_message(self, max_bytes: int) -> bytes:
        parts: list[bytes] = []
        while True:
            frame = self._read_frame(self._incoming)
            self._heartbeat_monitor.record_frame(has_data=not frame.heartbeat)
            if frame.heartbeat:
                continue
            parts.append(frame.data)
            max_bytes -= len(parts[-1])
            if frame.message_index != self._messages_received:
                raise ProtocolError("the peer sent a message out of order")
            if max_bytes < 0 or (frame.has_more and not max_bytes):
                raise ProtocolError(
                    f"peer message {self._messages_received} exceeds its size limit"
                )
            if not frame.has_more:
                self._messages_received += 1
                return b"".join(parts)
            if len(parts[-1]) != MAX_FRAME_BYTES:
                raise ProtocolError("the peer sent a truncated frame")

    def _read_frame(self, incoming: Iterator[Frame]) -> Frame:
        if (frame := next(incoming, None)) is None:
            raise tls.create_connection_lost_error(self.peer)
        if frame.failure:
            raise PeerAbortedError(frame.failure, self.peer)
        return frame
