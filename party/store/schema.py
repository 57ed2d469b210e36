"""The tables of a holder's store. A new store starts at format 1 and is migrated like any other."""

import hashlib
import json
import secrets
from fractions import Fraction
from pathlib import Path

import msgspec
import numpy as np

from duobayes.core.data.columns.encoding import Encoding
from duobayes.core.data.columns.identifiers import is_member
from duobayes.core.data.ingestion import IngestedBatch
from duobayes.core.errors import InputError
from duobayes.core.files import check_format_version
from duobayes.core.site.audit import AuditLog
from duobayes.party.store import codebook
from duobayes.party.store.database import Database, compute_part_checksum
from duobayes.party.store.private_view import write_private_encodings
from duobayes.party.store.statistics import read_moments
from duobayes.party.store.stored_batch import (
    StoredBatch,
    list_stored_batches,
    read_records,
    read_stored_ids,
)

STORE_FORMAT = 4

_FORMAT_1_SCHEMA = """
CREATE TABLE batches (
    position INTEGER PRIMARY KEY, uid TEXT NOT NULL UNIQUE, name TEXT NOT NULL UNIQUE,
    rows INTEGER NOT NULL, arities TEXT NOT NULL, forgotten INTEGER NOT NULL,
    ids_digest TEXT NOT NULL, content_digest TEXT NOT NULL);
CREATE TABLE encodings (name TEXT PRIMARY KEY, encoding TEXT NOT NULL);
CREATE TABLE statistics (
    uid TEXT NOT NULL REFERENCES batches (uid) ON DELETE CASCADE, tag TEXT NOT NULL,
    peer_uid TEXT NOT NULL, rows INTEGER NOT NULL, confirmed INTEGER NOT NULL,
    PRIMARY KEY (uid, tag));
CREATE TABLE blobs (
    uid TEXT NOT NULL REFERENCES batches (uid) ON DELETE CASCADE, kind TEXT NOT NULL,
    name TEXT NOT NULL, part INTEGER NOT NULL, crc INTEGER NOT NULL, content BLOB NOT NULL,
    PRIMARY KEY (uid, kind, name, part));
CREATE TABLE charges (
    uid TEXT NOT NULL, charge TEXT NOT NULL, run_digest TEXT NOT NULL, epsilon TEXT NOT NULL,
    PRIMARY KEY (uid, charge));
CREATE TABLE dropped (uid TEXT PRIMARY KEY, name TEXT NOT NULL, ids_digest TEXT NOT NULL);
PRAGMA user_version = 1
"""

_FORMAT_2_MIGRATION = """
ALTER TABLE batches ADD COLUMN origin TEXT NOT NULL DEFAULT '{}';
ALTER TABLE batches ADD COLUMN id_column TEXT NOT NULL DEFAULT '[""]';
ALTER TABLE batches ADD COLUMN labels TEXT NOT NULL DEFAULT '{}';
ALTER TABLE batches ADD COLUMN revision INTEGER NOT NULL DEFAULT 0;
ALTER TABLE statistics ADD COLUMN revision INTEGER NOT NULL DEFAULT 0;
ALTER TABLE statistics ADD COLUMN peer TEXT NOT NULL DEFAULT '';
ALTER TABLE statistics ADD COLUMN peer_forgot INTEGER NOT NULL DEFAULT 0;
ALTER TABLE statistics ADD COLUMN masked INTEGER NOT NULL DEFAULT 0;
ALTER TABLE statistics ADD COLUMN bytes INTEGER NOT NULL DEFAULT 0;
UPDATE statistics SET
    masked = EXISTS (
        SELECT 1 FROM blobs WHERE blobs.uid = statistics.uid AND kind = 'matched' AND name = tag),
    bytes = (
        SELECT total(length(content)) FROM blobs
        WHERE blobs.uid = statistics.uid AND kind IN ('layout', 'moments') AND name = tag);
ALTER TABLE charges RENAME COLUMN epsilon TO rho;
CREATE TABLE renumberings (
    uid TEXT NOT NULL REFERENCES batches (uid) ON DELETE CASCADE, revision INTEGER NOT NULL,
    name TEXT NOT NULL, places BLOB NOT NULL);
CREATE TABLE requests (
    digest TEXT PRIMARY KEY, study TEXT NOT NULL, approved INTEGER NOT NULL, request TEXT NOT NULL);
CREATE TABLE shown (study TEXT PRIMARY KEY, digest TEXT NOT NULL);
CREATE TABLE releases (release TEXT PRIMARY KEY);
CREATE TABLE unfinished (change TEXT NOT NULL);
CREATE TABLE seal (crc INTEGER NOT NULL);
INSERT INTO seal VALUES (0);
PRAGMA user_version = 2
"""

# Rebuilds `batches`, since a name and a position now belong to several views of one batch.
_FORMAT_4_MIGRATION = """
CREATE TABLE views (
    uid TEXT PRIMARY KEY, name TEXT NOT NULL, view TEXT NOT NULL, position INTEGER NOT NULL,
    rows INTEGER NOT NULL, arities TEXT NOT NULL, forgotten INTEGER NOT NULL,
    ids_digest TEXT NOT NULL, content_digest TEXT NOT NULL, origin TEXT NOT NULL,
    id_column TEXT NOT NULL, labels TEXT NOT NULL, revision INTEGER NOT NULL DEFAULT 0,
    unread TEXT NOT NULL DEFAULT '[]', migrated INTEGER NOT NULL DEFAULT 0, UNIQUE (name, view));
INSERT INTO views SELECT
    uid, ltrim(name), iif(position > 0, 'exact', 'superseded'), abs(position), rows, arities,
    forgotten, ids_digest, content_digest, origin, id_column, labels, revision, '[]', 0
    FROM batches;
DROP TABLE batches;
ALTER TABLE views RENAME TO batches;
CREATE TABLE private_encodings (name TEXT PRIMARY KEY, encoding TEXT NOT NULL);
CREATE TABLE equal_ids (
    uid TEXT NOT NULL REFERENCES batches (uid) ON DELETE CASCADE, peer_uid TEXT NOT NULL,
    PRIMARY KEY (uid, peer_uid));
CREATE TABLE erased (id_column TEXT PRIMARY KEY, crc INTEGER NOT NULL, digests BLOB NOT NULL);
CREATE TABLE spending (event TEXT PRIMARY KEY, rho REAL NOT NULL, lost INTEGER NOT NULL);
CREATE TABLE keys (name TEXT PRIMARY KEY, key BLOB NOT NULL);
PRAGMA user_version = 4
"""


def open_database(holder_directory: Path, create: bool) -> Database:
    database = Database(holder_directory, create=create)
    try:
        if not create:
            check_format_version(database.path, database.format_version, STORE_FORMAT)
        if database.format_version < STORE_FORMAT:
            _migrate_database(database, create)
    except BaseException:
        database.close()
        raise
    return database


def _migrate_database(database: Database, create: bool) -> None:
    """Migrate `database` in one transaction, so that a failure leaves it as it was."""
    version = database.format_version
    # Dropping the old `batches` must not cascade. The pragma has no effect inside a transaction.
    database.execute("PRAGMA foreign_keys = OFF")
    try:
        with database.open_transaction(write=True, verify_checksum=version > 1):
            if create:
                _execute_script(database, _FORMAT_1_SCHEMA)
            needs_backfill = database.format_version == 1
            if database.format_version == 1:
                _migrate_to_format_2(database)
            if database.format_version == 2:
                _migrate_to_format_3(database)
            if database.format_version == 3:
                _execute_script(database, _FORMAT_4_MIGRATION)
                if needs_backfill:
                    _backfill_overlaps(database)
                    _backfill_labels(database)
                _add_private_views(database)
                _add_keys(database)
    except (LookupError, TypeError, ValueError, msgspec.ValidationError) as error:
        raise InputError(
            f"{database.path} cannot be migrated from format {version}, since no released version "
            f"wrote its content ({type(error).__name__}: {error}); it is unchanged, so open it "
            "with the version that wrote it, or set up the holder again"
        ) from None
    database.execute("PRAGMA foreign_keys = ON")


def _execute_script(database: Database, script: str) -> None:
    """Execute `script` within the caller's transaction, which `executescript` would commit."""
    for statement in script.split(";"):
        database.execute(statement)


def _migrate_to_format_2(database: Database) -> None:
    _execute_script(database, _FORMAT_2_MIGRATION)
    _bind_checksums(database)
    _convert_charges_to_zcdp(database)


def _migrate_to_format_3(database: Database) -> None:
    """Migrate the releases, which in format 2 have neither columns nor the peer's uid.

    All batches are assumed to have different columns, which is the most conservative choice. The
    peer's uid is that of the latest statistics: if the peer has changed its partition since the
    release, its own guard detects that.
    """
    peer_uids = dict(database.execute("SELECT uid, peer_uid FROM statistics ORDER BY rowid"))
    texts = database.execute("SELECT release FROM releases").fetchall()
    database.execute("DELETE FROM releases")
    for (text,) in texts:
        used_row_counts = {batch["uid"]: batch["in_use"] for batch in json.loads(text)}
        batches = [
            {"uid": uid, "peer_uid": peer_uids.get(uid, ""), "rows": row_count, "columns": [uid]}
            for uid, row_count in used_row_counts.items()
        ]
        database.execute("REPLACE INTO releases VALUES (?)", (json.dumps(batches),))
    database.execute("PRAGMA user_version = 3")


def _add_private_views(database: Database) -> None:
    """Give each batch a private view without codes, which takes over its account in the ledger.

    Its uid follows from the exact view's, so that the peer's is known too.
    """

    def derive_uid(exact_uid: str) -> str:
        return hashlib.sha256(f"private view of {exact_uid}".encode()).hexdigest()[:32]

    for batch in list_stored_batches(database):
        uid = derive_uid(batch.uid)
        database.execute(
            "INSERT INTO batches SELECT ?, name, 'private', position, rows, '{}', forgotten,"
            " ids_digest, '', origin, id_column, '{}', 0, ?, 1 FROM batches WHERE uid = ?",
            (uid, json.dumps([*batch.cardinalities]), batch.uid),
        )
        database.execute("UPDATE charges SET uid = ? WHERE uid = ?", (uid, batch.uid))
        query = "SELECT DISTINCT peer_uid FROM statistics WHERE uid = ? AND rows = ? AND NOT masked"
        for (peer_uid,) in database.execute(query, (batch.uid, batch.row_count)).fetchall():
            database.insert_row("equal_ids", uid=uid, peer_uid=derive_uid(peer_uid))
    write_private_encodings(
        database,
        [Encoding(e.name, (), e.settings) for e in codebook.read_encodings(database).values()],
    )


def _add_keys(database: Database) -> None:
    """The receipt key follows from the log's salted first entry, so any backup yields the same."""
    first_entry = AuditLog(database.path.parent).read_first_line() or secrets.token_bytes()
    database.insert_row("keys", name="receipts", key=hashlib.sha256(first_entry).digest())
    database.insert_row("keys", name="ids", key=secrets.token_bytes(32))


def _bind_checksums(database: Database) -> None:
    """Bind each blob checksum to its key and part index. In format 1 it covers only the content."""
    parts = database.execute(
        "SELECT rowid, crc, uid, kind, name, part, count(*) OVER (PARTITION BY uid, kind, name)"
        " FROM blobs"
    )
    for rowid, *part in parts.fetchall():
        database.execute(
            "UPDATE blobs SET crc = ? WHERE rowid = ?", (compute_part_checksum(*part), rowid)
        )


def _convert_charges_to_zcdp(database: Database) -> None:
    """A release at ε spent at most ε/2 on each cell that a record moves, so ρ is at most ε²/4."""
    for rowid, epsilon in database.execute("SELECT rowid, rho FROM charges").fetchall():
        rho = str(Fraction(epsilon) ** 2 / 4)
        database.execute("UPDATE charges SET rho = ? WHERE rowid = ?", (rho, rowid))


def _backfill_overlaps(database: Database) -> None:
    """Compute the overlaps, which format 1 did not record. A forgotten batch overlaps all."""
    previous_ids: dict[str, np.ndarray | None] = {}
    for batch in list_stored_batches(database):
        ids = None if batch.forgotten else read_stored_ids(database, batch)
        overlaps = [
            other_name
            for other_name, other_ids in previous_ids.items()
            if ids is None or other_ids is None or is_member(ids, other_ids).any()
        ]
        origin = json.dumps({"overlaps": overlaps})
        database.execute("UPDATE batches SET origin = ? WHERE uid = ?", (origin, batch.uid))
        previous_ids[batch.name] = ids


def _backfill_labels(database: Database) -> None:
    """Compute each batch's labels. Format 1 did not record them, and so retained unused states."""
    encodings, numberings = codebook.read_encodings(database), codebook.read_numberings(database)
    for batch in list_stored_batches(database):
        if batch.forgotten:
            labels = _infer_labels_from_counts(database, batch, numberings[batch.uid])
            digest = batch.content_digest
        else:
            records = read_records(database, batch, batch.cardinalities)
            labels = codebook.collect_labels(records, encodings)
            digest = IngestedBatch(
                records, read_stored_ids(database, batch), encodings
            ).content_digest
        database.execute(
            "UPDATE batches SET labels = ?, content_digest = ? WHERE uid = ?",
            (json.dumps(labels), digest, batch.uid),
        )
    codebook.renumber_states(database, encodings, numberings)


def _infer_labels_from_counts(
    database: Database, batch: StoredBatch, numbering: codebook.Labels
) -> codebook.Labels:
    """Infer the labels of a forgotten `batch` from its moments.

    A run on all its rows counted each local column in plaintext. Without such a run, every label in
    `numbering` may occur.
    """
    labels = dict(numbering)
    query = "SELECT tag FROM statistics WHERE uid = ? AND rows = ?"
    for (tag,) in database.execute(query, (batch.uid, batch.row_count)).fetchall():
        moments = read_moments(database, batch.uid, tag)
        for column, states in numbering.items():
            if (counts := moments.get((column,))) is not None:
                state_counts = zip(
                    states, [batch.row_count - int(counts.sum()), *counts], strict=True
                )
                labels[column] = [state for state, count in state_counts if count]
    return labels
