"""A relay on loopback that emulates the latency and bandwidth of a wide-area network."""

import contextlib
import queue
import socket
import threading
import time
from collections.abc import Iterator

ROUND_TRIP_SECONDS = 0.040
BITS_PER_SECOND = 100e6
_CHUNK_BYTES = 1 << 16


@contextlib.contextmanager
def start_slow_link(port: int) -> Iterator[int]:
    """Yield a port that forwards to `port`, with delay and a bandwidth limit in each direction."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=_accept_connections, args=(listener, port), daemon=True).start()
        yield listener.getsockname()[1]
        listener.shutdown(socket.SHUT_RDWR)


def _accept_connections(listener: socket.socket, port: int) -> None:
    with contextlib.suppress(OSError):
        while True:
            sockets = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
            for source, sink in (sockets, sockets[::-1]):
                sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                chunk_queue: queue.SimpleQueue[tuple[float, bytes]] = queue.SimpleQueue()
                threading.Thread(
                    target=_enqueue_chunks, args=(source, chunk_queue), daemon=True
                ).start()
                threading.Thread(
                    target=_deliver_chunks, args=(chunk_queue, sink), daemon=True
                ).start()


def _enqueue_chunks(
    source: socket.socket, chunk_queue: queue.SimpleQueue[tuple[float, bytes]]
) -> None:
    transmit_end_time = 0.0
    with contextlib.suppress(OSError):
        while data := source.recv(_CHUNK_BYTES):
            transmit_end_time = (
                max(transmit_end_time, time.monotonic()) + 8 * len(data) / BITS_PER_SECOND
            )
            chunk_queue.put((transmit_end_time + ROUND_TRIP_SECONDS / 2, data))
            # Apply backpressure: a real link has a bounded buffer.
            time.sleep(max(0, transmit_end_time - time.monotonic() - ROUND_TRIP_SECONDS))
    chunk_queue.put((0, b""))


def _deliver_chunks(
    chunk_queue: queue.SimpleQueue[tuple[float, bytes]], sink: socket.socket
) -> None:
    with contextlib.suppress(OSError):
        for delivery_time, data in iter(chunk_queue.get, (0, b"")):
            time.sleep(max(0, delivery_time - time.monotonic()))
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)
