"""The private view of each batch: all that is visible before an exact study is approved.

Its row count is the file's and stays so when records are erased; a run fills the difference with
rows that match nobody. Its uid changes with every command that could have changed a record, whether
or not it did. The ledger's accounts belong to these uids.

These functions run inside the store's transactions.
"""

import json
import secrets
from collections.abc import Iterable, Sequence

import numpy as np

from duobayes.core.batch import Batch
from duobayes.core.data.columns.encoding import Encoding
from duobayes.core.data.columns.identifiers import Ids
from duobayes.party.store import ledger
from duobayes.party.store.database import Database
from duobayes.party.store.stored_batch import StoredBatch, find_view, list_stored_batches


def read_private_encodings(database: Database) -> dict[str, Encoding]:
    """Return each column's private codebook, which outlasts its batches. It may have no states."""
    rows = database.execute("SELECT name, encoding FROM private_encodings ORDER BY rowid")
    return {name: Encoding.from_dict(json.loads(encoding)) for name, encoding in rows}


def write_private_encodings(database: Database, encodings: Iterable[Encoding]) -> None:
    for encoding in encodings:
        database.execute(
            "INSERT INTO private_encodings VALUES (?, ?)"
            " ON CONFLICT DO UPDATE SET encoding = excluded.encoding",
            (encoding.name, json.dumps(encoding.to_dict())),
        )


def write_private_view(
    database: Database,
    name: str,
    records: Batch,
    announced_row_count: int,
    unread_columns: Sequence[str],
) -> str:
    """Store `records` as a new version of the private view of batch `name`; return its uid.

    The exact view must exist. The previous version's statistics go, and its account is retired.
    """
    query = "SELECT migrated FROM batches WHERE name = ? AND view = 'private'"
    (is_migrated,) = database.execute(query, (name,)).fetchone() or (False,)
    remove_private_view(database, name)
    database.execute(
        "INSERT INTO batches SELECT ?, name, 'private', position, ?, ?, forgotten, ids_digest, '',"
        " origin, id_column, '{}', 0, ?, ? FROM batches WHERE name = ? AND view = 'exact'",
        (
            uid := secrets.token_hex(16),
            announced_row_count,
            json.dumps(dict(records.cardinalities)),
            json.dumps(unread_columns),
            is_migrated,
            name,
        ),
    )
    for column, codes in records.codes.items():
        database.write_blob(uid, "codes", column, codes.tobytes())
    return uid


def renew_private_view(
    database: Database, batch: StoredBatch, records: Batch, unread_columns: Sequence[str]
) -> str:
    """Replace the private view `batch` with `records` of the same people, and the same account."""
    uid = write_private_view(database, batch.name, records, batch.row_count, unread_columns)
    ledger.inherit_charges(database, uid, [batch.uid])
    return uid


def remove_private_view(database: Database, name: str) -> None:
    if batch := find_view(database, name, "private"):
        ledger.retire_batch(database, batch.uid)
        database.execute("DELETE FROM batches WHERE uid = ?", (batch.uid,))


def list_migrated_batches(database: Database) -> list[StoredBatch]:
    """List the private views from an earlier format that still lack codes."""
    query = "SELECT uid FROM batches WHERE migrated AND unread != '[]' AND NOT forgotten"
    uids = {uid for (uid,) in database.execute(query)}
    return [b for b in list_stored_batches(database, "private") if b.uid in uids] if uids else []


def pad_ids(ids: Ids, row_count: int) -> Ids:
    """Append IDs that match nobody, up to `row_count`. No UTF-8 text has the byte 0xFF."""
    if row_count == len(ids):
        return ids
    prefix, indices = b"\xff" + secrets.token_hex(8).encode(), np.arange(row_count - len(ids))
    return np.concatenate([ids, np.strings.add(prefix, indices.astype("S8"))])


def pad_records(records: Batch, row_count: int) -> Batch:
    codes = {c: np.pad(codes, (0, row_count - len(codes))) for c, codes in records.codes.items()}
    return Batch(row_count, codes, records.cardinalities)
