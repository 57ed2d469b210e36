"""The stored form of a batch: its metadata and its records.

These functions run inside the store's transactions.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import msgspec
import numpy as np

from duobayes.core.batch import Batch
from duobayes.core.data.columns.identifiers import Ids
from duobayes.core.errors import UnavailableError
from duobayes.party.store.database import Database
from duobayes.party.store.origin import Origin

View = Literal["exact", "private"]
"""Each batch is stored once under the exact codebooks, and once under the private ones."""


@dataclass(frozen=True)
class StoredBatch:
    """One `view` of a batch. `uid` is random and identifies its version. The digests never leave.

    `revision` counts the renumberings of its states. `id_column` specifies how the IDs were parsed;
    format 1 read one column verbatim and did not store its name. The file also had the
    `unread_columns`, for which this view has no codes.
    """

    name: str
    uid: str
    row_count: int
    revision: int
    ids_digest: str = field(repr=False)
    content_digest: str = field(repr=False)
    forgotten: bool
    cardinalities: Mapping[str, int]
    id_column: Sequence[str]
    origin: Origin
    unread_columns: Sequence[str]
    view: View

    @property
    def columns(self) -> list[str]:
        return [*self.cardinalities, *self.unread_columns]


_SELECT_BATCHES = (
    "SELECT name, uid, rows, revision, ids_digest, content_digest, forgotten, arities, id_column,"
    " origin, unread, view FROM batches"
)


def list_stored_batches(database: Database, view: View = "exact") -> list[StoredBatch]:
    rows = database.execute(f"{_SELECT_BATCHES} WHERE view = ? ORDER BY position", (view,))
    return [_parse_row(*row) for row in rows]


def find_stored_batch(database: Database, uid: str) -> StoredBatch | None:
    query = f"{_SELECT_BATCHES} WHERE uid = ? AND view != 'superseded'"
    return next((_parse_row(*row) for row in database.execute(query, (uid,)).fetchall()), None)


def require_stored_batch(database: Database, uid: str, revision: int | None = None) -> StoredBatch:
    batch = find_stored_batch(database, uid)
    if not batch or revision not in (None, batch.revision):
        raise UnavailableError("a batch was dropped or replaced meanwhile; run again")
    return batch


def find_view(database: Database, name: str, view: View) -> StoredBatch | None:
    query = f"{_SELECT_BATCHES} WHERE name = ? AND view = ?"
    return next(
        (_parse_row(*row) for row in database.execute(query, (name, view)).fetchall()), None
    )


def read_records(database: Database, batch: StoredBatch, columns: Iterable[str]) -> Batch:
    cardinalities = {
        name: batch.cardinalities[name] for name in columns if name in batch.cardinalities
    }
    codes = {
        c: np.frombuffer(database.read_blob(batch.uid, "codes", c), np.uint8) for c in cardinalities
    }
    # A private view announces more rows than it has once records are left out.
    return Batch(len(next(iter(codes.values()), range(batch.row_count))), codes, cardinalities)


def read_stored_ids(database: Database, batch: StoredBatch) -> Ids:
    content = database.read_blob(batch.uid, "ids", "")
    return np.frombuffer(content, f"S{len(content) // batch.row_count if content else 1}")


def write_records(database: Database, uid: str, batch: Batch, ids: Ids) -> None:
    database.write_blob(uid, "ids", "", ids.tobytes())
    for column, codes in batch.codes.items():
        database.write_blob(uid, "codes", column, codes.tobytes())


def _parse_row(*row: Any) -> StoredBatch:
    *field_values, forgotten, cardinalities, id_column, origin, unread_columns, view = row
    origin = msgspec.json.decode(origin, type=Origin)
    field_values += [bool(forgotten), json.loads(cardinalities), json.loads(id_column), origin]
    field_values += [json.loads(unread_columns), view]
    return StoredBatch(*field_values)
