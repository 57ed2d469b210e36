"""Requests for exact results, which are pending in the store until the holder approves them."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec
from msgspec import Struct

from duobayes.party.store.database import Database

_MAX_PENDING_REQUESTS = 100


class RequestedBatch(Struct, frozen=True):
    """`held` maps each holder to its row count, and `columns` to its columns' cardinalities."""

    name: str
    held: Mapping[str, int]
    columns: Mapping[str, Mapping[str, int]]
    forgotten: bool
    peer_uid: str
    peer_changed: bool


class Request(Struct, frozen=True):
    """`digest` covers the study, driver, peer and plan, and both partitions of each batch."""

    digest: str
    study: str
    driver: str
    peer: str
    plan: Mapping[str, Any]
    batches: Sequence[RequestedBatch]
    min_cell: int
    time: str
    approver: str = ""
    approval_time: str = ""

    def get_expiry(self, valid_days: int) -> datetime:
        return datetime.fromisoformat(self.approval_time or self.time) + timedelta(days=valid_days)


class Approvals:
    def __init__(self, database: Database) -> None:
        self._db = database

    def list_pending(self) -> list[Request]:
        return self._list_requests(approved=False)

    def list_approved(self) -> list[Request]:
        return self._list_requests(approved=True)

    def is_approved(self, digest: str, valid_days: int) -> bool:
        return any(
            request.digest == digest and datetime.now(UTC) < request.get_expiry(valid_days)
            for request in self.list_approved()
        )

    def submit_request(self, request: Request) -> None:
        """Store `request`, instead of the study's pending or expired one. Evict the oldest."""
        with self._db.open_transaction(write=True):
            self._db.execute(
                "DELETE FROM requests WHERE NOT approved AND (study = ? OR rowid NOT IN"
                " (SELECT rowid FROM requests WHERE NOT approved ORDER BY rowid DESC LIMIT ?))",
                (request.study, _MAX_PENDING_REQUESTS - 1),
            )
            self._db.execute(
                "REPLACE INTO requests VALUES (?, ?, 0, ?)",
                (request.digest, request.study, msgspec.json.encode(request).decode()),
            )

    def mark_shown(self, request: Request) -> bool:
        """Record that `request` is shown. False if a different one was last shown for its study."""
        with self._db.open_transaction(write=True):
            cursor = self._db.execute("SELECT digest FROM shown WHERE study = ?", (request.study,))
            unchanged = cursor.fetchone() in (None, (request.digest,))
            self._db.execute("REPLACE INTO shown VALUES (?, ?)", (request.study, request.digest))
        return unchanged

    def approve_request(self, request: Request) -> None:
        with self._db.open_transaction(write=True):
            self._db.execute("DELETE FROM shown WHERE study = ?", (request.study,))
            self._db.execute(
                "REPLACE INTO requests VALUES (?, ?, 1, ?)",
                (request.digest, request.study, msgspec.json.encode(request).decode()),
            )

    def withdraw_study(self, study: str) -> None:
        with self._db.open_transaction(write=True):
            self._db.execute("DELETE FROM requests WHERE study = ?", (study,))
            self._db.execute("DELETE FROM shown WHERE study = ?", (study,))

    def _list_requests(self, approved: bool) -> list[Request]:
        with self._db.open_transaction():
            query = "SELECT request FROM requests WHERE approved = ? ORDER BY rowid"
            texts = self._db.execute(query, (approved,)).fetchall()
        return [msgspec.json.decode(text, type=Request) for (text,) in texts]
