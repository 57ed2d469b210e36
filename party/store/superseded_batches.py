"""The statistics of a replaced batch, retained until a run shows that they can be recomputed.

If the peer has forgotten its partition, they are irreplaceable, and adding the same records again
restores them. A superseded version has no records, and only hashes of its labels.

These functions run inside the store's transactions.
"""

import hashlib
import json

from duobayes.party.store import codebook
from duobayes.party.store.codebook import Labels
from duobayes.party.store.database import Database


def supersede_batch(database: Database, uid: str, numbering: Labels) -> None:
    """Mark batch `uid` as superseded, or delete it if it has no confirmed statistics."""
    confirmed = database.execute("SELECT 1 FROM statistics WHERE uid = ? AND confirmed = 1", (uid,))
    if not confirmed.fetchall():
        database.execute("DELETE FROM batches WHERE uid = ?", (uid,))
        return
    discard_predecessor(database, uid)
    database.execute("DELETE FROM blobs WHERE uid = ? AND kind IN ('ids', 'codes')", (uid,))
    database.execute(
        "UPDATE batches SET view = 'superseded', labels = ? WHERE uid = ?",
        (json.dumps(_hash_labels(uid, numbering)), uid),
    )


def find_version(database: Database, name: str, content_digest: str) -> tuple[str, Labels] | None:
    """Return the uid and hashed labels of the superseded batch `name` with `content_digest`."""
    row = database.execute(
        "SELECT uid, labels FROM batches WHERE view = 'superseded' AND name = ? AND "
        "content_digest = ?",
        (name, content_digest),
    ).fetchone()
    return row and (row[0], json.loads(row[1]))


def record_restoration(database: Database, uid: str, hashed_labels: Labels) -> None:
    """Record how the states of the restored batch `uid` were renumbered since `hashed_labels`."""
    current_labels = _hash_labels(uid, codebook.read_numberings(database)[uid])
    if state_maps := codebook.compute_state_maps(hashed_labels, current_labels):
        codebook.record_renumbering(database, uid, state_maps)


def discard_predecessor(database: Database, successor_uid: str) -> None:
    database.execute(
        "DELETE FROM batches WHERE view = 'superseded'"
        " AND name = (SELECT name FROM batches WHERE uid = ? AND view = 'exact')",
        (successor_uid,),
    )


def discard_all(database: Database) -> None:
    database.execute("DELETE FROM batches WHERE view = 'superseded'")


def _hash_labels(uid: str, numbering: Labels) -> Labels:
    return {
        column: [hashlib.sha256(f"{uid} {label}".encode()).hexdigest()[:32] for label in labels]
        for column, labels in numbering.items()
    }
