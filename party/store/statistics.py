"""A holder's shares of the moments that runs have computed, and their serialisation.

The functions on a database run inside the store's transactions.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass

import msgspec
import numpy as np
from numpy.typing import NDArray

from duobayes.core.batch import Variables
from duobayes.party.store.database import Database

Moments = dict[Variables, NDArray[np.uint32]]


_PEER_PREFIX = "\0"
_LAYOUT_DECODER = msgspec.json.Decoder(list[tuple[Variables, tuple[int, ...]]])


@dataclass(frozen=True, eq=False)
class BatchStatistics:
    """The shares of one batch pair, the `row_count` in use, and the `match_mask` of local rows.

    After hidden matching, `row_count` is None and the true count is the shared moment
    of the empty variable set. States are numbered as in `revision` of the local partition.
    """

    uid: str
    peer_uid: str
    row_count: int | None
    match_mask: NDArray[np.bool_] | None
    moments: Moments
    revision: int = 0


def build_storage_key(variables: Variables, local_columns: Collection[str]) -> Variables:
    """Return the storage key of a moment: `variables`, prefixed unless in `local_columns`.

    Both holders can have a column of the same name, and which of them offers it can change.
    """
    return tuple(name if name in local_columns else _PEER_PREFIX + name for name in variables)


def is_joint(key: Variables) -> bool:
    return len({name.startswith(_PEER_PREFIX) for name in key}) == 2


def parse_storage_key(key: Variables) -> Variables:
    return tuple(name.removeprefix(_PEER_PREFIX) for name in key)


def compute_min_bytes(key: Variables, value_count: int) -> int:
    """Return the stored size of a moment with `value_count` values, less some JSON punctuation."""
    return 4 * value_count + sum(map(len, key)) + 5 * len(key) + 7


def write_moments(database: Database, uid: str, tag: str, moments: Moments) -> int:
    """Write the layout as JSON and the values as little-endian uint32; return the total bytes."""
    layout = msgspec.json.encode([(key, values.shape) for key, values in moments.items()])
    words = b"".join([values.astype("<u4", copy=False).tobytes() for values in moments.values()])
    database.write_blob(uid, "layout", tag, layout)
    database.write_blob(uid, "moments", tag, words)
    return len(layout) + len(words)


def read_layout(database: Database, uid: str, tag: str) -> dict[Variables, tuple[int, ...]]:
    return dict(_LAYOUT_DECODER.decode(database.read_blob(uid, "layout", tag)))


def read_moments(database: Database, uid: str, tag: str) -> Moments:
    values = np.frombuffer(database.read_blob(uid, "moments", tag), "<u4").astype(
        np.uint32, copy=False
    )
    moments, start = {}, 0
    for variables, shape in read_layout(database, uid, tag).items():
        stop = start + math.prod(shape)
        moments[variables] = values[start:stop].reshape(shape)
        start = stop
    return moments
