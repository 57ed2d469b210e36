"""Frames are prefetched from the stream into a bounded buffer."""

import threading

import pytest

from duobayes.core.errors import ProtocolError, UnavailableError
from duobayes.core.site.messages import Frame
from duobayes.party.server.prefetch import MAX_FRAME_BYTES, MAX_PREFETCHED_FRAMES, prefetch_frames


def test_read_ahead_prefetches_up_to_frame_limit():
    buffer_full, overrun = threading.Event(), threading.Event()

    def iter_frames():
        for index in range(2 * MAX_PREFETCHED_FRAMES):
            if index >= MAX_PREFETCHED_FRAMES:
                (buffer_full if index == MAX_PREFETCHED_FRAMES else overrun).set()
            yield Frame(message_index=index)

    buffered_frames = prefetch_frames(iter_frames())
    assert buffer_full.wait(30) and not overrun.wait(0.2)
    assert [frame.message_index for frame in buffered_frames] == list(
        range(2 * MAX_PREFETCHED_FRAMES)
    )


def test_error_is_raised_after_preceding_frames():
    def iter_frames():
        yield Frame(message_index=7)
        raise UnavailableError("lost")

    buffered_frames = prefetch_frames(iter_frames())
    assert next(buffered_frames).message_index == 7
    with pytest.raises(UnavailableError, match="lost"):
        next(buffered_frames)
    assert not list(buffered_frames)


def test_oversized_frame_is_rejected():
    with pytest.raises(ProtocolError, match="longer"):
        next(prefetch_frames(iter([Frame(data=bytes(MAX_FRAME_BYTES + 1))])))
