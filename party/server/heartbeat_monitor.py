"""Heartbeats that distinguish a busy peer from one that hangs or withholds a message.

Both kinds answer gRPC pings. So a busy holder sends heartbeats, at fixed intervals that do not
depend on its data. A holder that is only waiting sends none, or a deadlock would never time out.
"""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator

from duobayes.proto import tls

MESSAGE_TIMEOUT_SECONDS = 24 * 3600.0
"""The maximum wait for one message, regardless of heartbeats."""
_POLLS_PER_TIMEOUT = 10
_MIN_BUSY_CPU_FRACTION = 0.02


class HeartbeatMonitor(threading.Thread):
    """Runs from `start` to `stop_monitoring`. `on_timeout` receives the reason for a timeout."""

    def __init__(
        self, send_heartbeat: Callable[[], None], on_timeout: Callable[[str], None]
    ) -> None:
        super().__init__(daemon=True)
        self._send_heartbeat, self._on_timeout = send_heartbeat, on_timeout
        self._wait_start_time: float | None = None
        self._last_frame_time, self._data_received = 0.0, False
        self._stop_event = threading.Event()
        self.stop_monitoring = self._stop_event.set

    @contextlib.contextmanager
    def track_wait(self) -> Iterator[None]:
        self._wait_start_time = self._last_frame_time = time.monotonic()
        try:
            yield
        finally:
            self._wait_start_time = None

    def record_frame(self, *, has_data: bool) -> None:
        self._last_frame_time = time.monotonic()
        self._data_received |= has_data

    def run(self) -> None:
        timeout_seconds, cpu_time = tls.IDLE_TIMEOUT_SECONDS, time.process_time()
        while not self._stop_event.wait(interval := timeout_seconds / _POLLS_PER_TIMEOUT):
            previous_cpu_time, cpu_time, now = cpu_time, time.process_time(), time.monotonic()
            wait_start, receiving, self._data_received = (
                self._wait_start_time,
                self._data_received,
                False,
            )
            if receiving or (
                wait_start is None
                and cpu_time - previous_cpu_time > _MIN_BUSY_CPU_FRACTION * interval
            ):
                self._send_heartbeat()
            if wait_start is not None and now - self._last_frame_time > timeout_seconds:
                return self._on_timeout(f"has been silent and idle for {timeout_seconds:g} seconds")
            if wait_start is not None and now - wait_start > MESSAGE_TIMEOUT_SECONDS:
                return self._on_timeout(
                    f"has taken {MESSAGE_TIMEOUT_SECONDS:g} seconds over a message"
                )
