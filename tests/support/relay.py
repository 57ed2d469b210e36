"""A TCP relay on loopback, for injecting network faults into connections."""

import contextlib
import queue
import socket
import struct
import threading
import time


class Relay:
    """Forwards connections to `target`, and calls `on_data` before forwarding each chunk."""

    def __init__(self, target=None, on_data=lambda: None):
        self.target, self.on_data = target, on_data
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self._sockets, self._is_dropping, self._is_refusing = set(), False, False
        threading.Thread(target=self._accept_connections, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.reset_connections()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def drop_traffic(self):
        """Silently discard all further data, leaving the connections open."""
        self._is_dropping = True

    def reset_connections(self):
        """Reset every connection, and each new one."""
        self._is_refusing = True
        for connection in list(self._sockets):
            with contextlib.suppress(OSError):
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                connection.shutdown(socket.SHUT_RD)

    def restore_traffic(self):
        """Reset the existing connections, and forward new ones again."""
        self.reset_connections()
        self._is_dropping = self._is_refusing = False

    def _accept_connections(self):
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._relay_connection, args=(client,), daemon=True).start()

    def _relay_connection(self, client):
        host, _, port = self.target.rpartition(":")
        with contextlib.suppress(OSError), client, socket.create_connection((host, port)) as server:
            self._sockets |= {client, server}
            if self._is_refusing:
                self.reset_connections()
            reverse_thread = threading.Thread(
                target=self._forward_data, args=(server, client), daemon=True
            )
            reverse_thread.start()
            self._forward_data(client, server)
            reverse_thread.join()
            self._sockets -= {client, server}

    def _forward_data(self, source, sink):
        with contextlib.suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 18):
                self.on_data()
                if self._is_refusing:
                    return
                if not self._is_dropping:
                    sink.sendall(data)
        if not (self._is_dropping or self._is_refusing):
            with contextlib.suppress(OSError):
                sink.shutdown(socket.SHUT_WR)


class BufferingRelay(Relay):
    """Buffers its input without limit, and forwards at `bits_per_second` in each direction."""

    def __init__(self, target, bits_per_second):
        super().__init__(target)
        self.bits_per_second, self.peak_queue_bytes = bits_per_second, 0

    def _forward_data(self, source, sink):
        chunks, transmit_end_time = queue.SimpleQueue(), 0
        delivery = threading.Thread(target=self._deliver_chunks, args=(chunks, sink), daemon=True)
        delivery.start()
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                now, bytes_per_second = time.monotonic(), self.bits_per_second / 8
                transmit_end_time = max(transmit_end_time, now) + len(data) / bytes_per_second
                self.peak_queue_bytes = max(
                    self.peak_queue_bytes, (transmit_end_time - now) * bytes_per_second
                )
                chunks.put((transmit_end_time, data))
        chunks.put(None)
        delivery.join()

    def _deliver_chunks(self, chunks, sink):
        with contextlib.suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            for delivery_time, data in iter(chunks.get, None):
                time.sleep(max(0, delivery_time - time.monotonic()))
                if not self._is_dropping:
                    sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)
