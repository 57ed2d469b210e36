"""Prefetching frames while the holder computes, so that communication overlaps computation."""

import queue
import threading
from collections.abc import Iterator

from duobayes.core.errors import ProtocolError
from duobayes.core.site.messages import Frame

MAX_FRAME_BYTES = 1 << 19
MAX_PREFETCHED_FRAMES = 128


def prefetch_frames(frames: Iterator[Frame]) -> Iterator[Frame]:
    """Buffer `frames` in a background thread, and yield them, or raise their error, in order.

    The caller must exhaust the iterator, or the thread leaks.
    """
    buffer: queue.Queue[Frame | Exception | None] = queue.Queue(MAX_PREFETCHED_FRAMES)

    def fill_buffer() -> None:
        try:
            for frame in frames:
                if len(frame.data) > MAX_FRAME_BYTES:
                    raise ProtocolError(
                        f"the peer sent a frame longer than {MAX_FRAME_BYTES} bytes"
                    )
                buffer.put(frame)
            buffer.put(None)
        except Exception as error:
            buffer.put(error)

    def drain_buffer() -> Iterator[Frame]:
        while (item := buffer.get()) is not None:
            if isinstance(item, Exception):
                raise item
            yield item

    threading.Thread(target=fill_buffer, daemon=True).start()
    return drain_buffer()
