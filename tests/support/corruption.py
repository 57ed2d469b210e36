"""Corruption of stored files, and simulation of a full disk."""

import contextlib
import resource

from hypothesis import strategies as st

_REPLACEMENTS = [
    b"",
    b"\n",
    b'"',
    b"null",
    b"true",
    b"-1",
    b"nan",
    b"[]",
    b"{}",
    b"\\ud800",
    b"[" * 3000,
]

byte_edits = st.lists(
    st.tuples(
        st.integers(0, 9999),
        st.integers(0, 12),
        st.sampled_from(_REPLACEMENTS) | st.binary(max_size=4),
    ),
    min_size=1,
    max_size=3,
)

json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=2)
    ),
    max_leaves=4,
)


def corrupt_bytes(content, edits):
    """Return `content` with each (position, length, replacement) of `edits` applied."""
    for position, length, replacement in edits:
        start = position * 7919 % (len(content) + 1)
        content = content[:start] + replacement + content[start + length :]
    return content


@contextlib.contextmanager
def limit_file_size(max_bytes):
    """Writes past `max_bytes` bytes of any file fail, as on a full disk."""
    previous_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, previous_limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, previous_limits)
