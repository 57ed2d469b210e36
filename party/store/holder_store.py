"""A holder's durable state: encoded batches, shares of their statistics, and the ledger.

Each method is one transaction. Open a `Store` for each use; any number may be open at once.
"""

import json
import secrets
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from duobayes.core.batch import Batch, Variables
from duobayes.core.data.columns.encoding import Encoding
from duobayes.core.data.columns.identifiers import Ids, shrink_itemsize
from duobayes.core.data.columns.private_codebook import is_extension
from duobayes.core.data.ingestion import IngestedBatch
from duobayes.core.data.private_records import Codebooks, PrivateRecords
from duobayes.core.errors import InputError, UnavailableError
from duobayes.core.learn.batch_descriptor import BatchDescriptor, Renumbering, StatisticsTag
from duobayes.core.mpc.psi.set_equality import hash_sorted_ids
from duobayes.core.text import format_names
from duobayes.party.config.policy import Policy
from duobayes.party.store import codebook, ledger, private_view, superseded_batches
from duobayes.party.store.accounts import Accounts
from duobayes.party.store.approvals import Approvals
from duobayes.party.store.erased_ids import ErasedIds
from duobayes.party.store.origin import Origin
from duobayes.party.store.receipts import Receipts
from duobayes.party.store.releases import ReleasedBatch, check_release, record_release
from duobayes.party.store.schema import open_database
from duobayes.party.store.statistics import (
    BatchStatistics,
    Moments,
    read_layout,
    read_moments,
    write_moments,
)
from duobayes.party.store.stored_batch import (
    StoredBatch,
    View,
    find_stored_batch,
    find_view,
    list_stored_batches,
    read_records,
    read_stored_ids,
    require_stored_batch,
    write_records,
)

# Whether the peer has its shares under a tag: unknown, yes, or no.
_PENDING, _CONFIRMED, _UNPAIRED = 0, 1, -1


class Store:
    def __init__(self, holder_directory: Path, *, create: bool = False) -> None:
        self._db = open_database(holder_directory, create)
        self.approvals = Approvals(self._db)
        self.accounts = Accounts(self._db)
        self.receipts = Receipts(self._db)
        self.erased_ids = ErasedIds(self._db)
        self.rebuild_file = self._db.rebuild_file

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._db.close()

    def open_transaction(self, *, write: bool = False) -> AbstractContextManager[None]:
        """Group all calls in the block into one transaction."""
        return self._db.open_transaction(write=write)

    def verify_integrity(self) -> None:
        """Read the whole store, and raise UnavailableError if any part is corrupt."""
        with self._db.open_transaction():
            self._db.check_integrity()
            statistics_keys = self._db.execute("SELECT uid, tag, masked FROM statistics").fetchall()
            for uid, tag, masked in statistics_keys:
                for kind in ("layout", "moments", "matched")[: 2 + masked]:
                    self._db.read_blob(uid, kind, tag)
            self.erased_ids.list_id_columns()
            for batch in (*self.list_batches(), *self.list_batches("private")):
                if not batch.forgotten:
                    self.read_ids(batch.uid)
                    for column in batch.cardinalities:
                        self._db.read_blob(batch.uid, "codes", column)

    def get_pending_change(self) -> str | None:
        """Return the redo record of a change that is incomplete outside the store, or None."""
        with self._db.open_transaction():
            return next((text for (text,) in self._db.execute("SELECT * FROM unfinished")), None)

    def set_pending_change(self, change: str | None) -> None:
        with self._db.open_transaction(write=True):
            self._db.execute("DELETE FROM unfinished")
            if change:
                self._db.insert_row("unfinished", change=change)

    # Batches

    def list_batches(self, view: View = "exact") -> list[StoredBatch]:
        with self._db.open_transaction():
            return list_stored_batches(self._db, view)

    def get_batch_by_name(self, name: str, view: View = "exact") -> StoredBatch:
        batches = {batch.name: batch for batch in self.list_batches(view)}
        if name not in batches:
            raise InputError(f"there is no batch {name!r}; the batches are {format_names(batches)}")
        return batches[name]

    def read_records(self, uid: str, columns: Iterable[str], revision: int | None = None) -> Batch:
        """Read those `columns` that the view `uid` has, with the rows in the order of its IDs."""
        with self._db.open_transaction():
            batch = self._get_batch(uid, revision, with_records=True)
            records = read_records(self._db, batch, columns)
        is_padded = records.row_count < batch.row_count
        return private_view.pad_records(records, batch.row_count) if is_padded else records

    def read_ids(self, uid: str) -> Ids:
        """Return the sorted IDs of the view `uid`, followed by any padding of a private view."""
        with self._db.open_transaction():
            batch = self._get_batch(uid, with_records=True)
            ids = read_stored_ids(self._db, self.get_batch_by_name(batch.name))
        return private_view.pad_ids(ids, batch.row_count)

    def read_private_encodings(self, with_unused: bool = False) -> dict[str, Encoding]:
        """Return the private codebook of every stored column; `with_unused`, of past ones too."""
        with self._db.open_transaction():
            encodings = private_view.read_private_encodings(self._db)
            columns = {name for batch in self.list_batches("private") for name in batch.columns}
        return {name: e for name, e in encodings.items() if with_unused or name in columns}

    def read_encodings(self) -> dict[str, Encoding]:
        with self._db.open_transaction():
            return codebook.read_encodings(self._db)

    def read_codebooks(self) -> dict[str, Codebooks]:
        with self._db.open_transaction():
            exact = self.read_encodings()
            return {c: Codebooks(exact.get(c), e) for c, e in self.read_private_encodings().items()}

    def read_labels(self) -> dict[str, codebook.Labels]:
        """Map each batch's name, in batch order, to the labels that its records have or had."""
        with self._db.open_transaction():
            return codebook.read_present_labels(self._db)

    def preview_encodings(
        self,
        changes: Mapping[str, codebook.Labels],
        encodings: Mapping[str, Encoding] = {},
    ) -> dict[str, Encoding]:
        """Return the encodings that would result from the label `changes` and new `encodings`.

        `changes` maps a batch's name to its new labels. Nothing is written.
        """
        with self._db.open_transaction():
            batches = {**self.read_labels(), **changes}.values()
            return codebook.build_codebook({**self.read_encodings(), **encodings}, batches)[0]

    def add_batch(
        self,
        name: str,
        ingested: IngestedBatch,
        origin: Origin = Origin(),  # noqa: B008
        keep_exact_view: bool = False,
    ) -> str:
        """Store `ingested` as batch `name`, replacing any of that name; return its exact uid.

        With `keep_exact_view`, the stored exact view has the same records, and stays.
        """
        private = ingested.private
        assert private
        with self._db.open_transaction(write=True):
            private_view.remove_private_view(self._db, name)
            if not keep_exact_view:
                self._replace_exact_view(name, ingested)
            unread_columns = [c for c in ingested.unusable_columns if c in private.encodings]
            self._db.execute(
                "UPDATE batches SET unread = ?, id_column = ? WHERE name = ? AND view = 'exact'",
                (json.dumps(unread_columns), json.dumps(ingested.id_column or [""]), name),
            )
            self.accounts.set_origin(name, origin)
            self._replace_private_encodings(private.encodings)
            uid = private_view.write_private_view(
                self._db, name, private.batch, private.announced_row_count, private.unread_columns
            )
            self.accounts.open_account(uid)
            return self.get_batch_by_name(name).uid

    def list_migrated_batches(self) -> list[StoredBatch]:
        with self._db.open_transaction():
            return private_view.list_migrated_batches(self._db)

    def add_private_codes(self, batch: StoredBatch, private: PrivateRecords) -> None:
        """Add the columns of `private` to the private view `batch`, which keeps its version."""
        with self._db.open_transaction(write=True):
            encodings = [private.encodings[column] for column in private.batch.codes]
            private_view.write_private_encodings(self._db, encodings)
            for column, codes in private.batch.codes.items():
                self._db.write_blob(batch.uid, "codes", column, codes.tobytes())
            cardinalities = {**batch.cardinalities, **private.batch.cardinalities}
            unread_columns = [c for c in batch.unread_columns if c not in cardinalities]
            self._db.execute(
                "UPDATE batches SET arities = ?, unread = ? WHERE uid = ?",
                (json.dumps(cardinalities), json.dumps(unread_columns), batch.uid),
            )

    def forget_batch(self, uid: str) -> None:
        """Erase the record-level data of both views of batch `uid`: IDs, codes and match masks."""
        with self._db.open_transaction(write=True):
            views = "uid IN (SELECT uid FROM batches WHERE name = ?)"
            superseded_batches.discard_predecessor(self._db, uid)
            for statement in (
                f"DELETE FROM blobs WHERE {views} AND kind IN ('ids', 'codes', 'matched')",
                f"UPDATE statistics SET masked = 0 WHERE {views}",
                f"UPDATE batches SET forgotten = 1 WHERE {views}",
            ):
                self._db.execute(statement, (self._get_batch(uid).name,))

    def drop_batch(self, uid: str) -> None:
        """Erase batch `uid`, its statistics, and the exact states and columns that only it had."""
        with self._db.open_transaction(write=True):
            name = self._get_batch(uid).name
            private_view.remove_private_view(self._db, name)
            self._db.execute("DELETE FROM batches WHERE name = ?", (name,))
            codebook.renumber_states(
                self._db, self.read_encodings(), codebook.read_numberings(self._db)
            )

    def erase_rows(self, keep_masks: Mapping[str, NDArray[np.bool_]]) -> None:
        """Keep only the selected rows of the exact views in `keep_masks`.

        Every private view with records gets a new version, whether or not it loses a row.
        Superseded versions and the ID digests of retired batches may cover the same people, so they
        are erased too.
        """
        with self._db.open_transaction(write=True):
            encodings, new_uids = self.read_encodings(), []
            superseded_batches.discard_all(self._db)
            for batch in [batch for batch in self.list_batches() if not batch.forgotten]:
                private_batch = self.get_batch_by_name(batch.name, "private")
                private_records = read_records(self._db, private_batch, private_batch.cardinalities)
                if (keep_mask := keep_masks.get(batch.uid)) is not None:
                    new_uids.append(self._erase_exact_rows(batch, keep_mask, encodings))
                    if private_records.codes:
                        private_records = private_records.take_rows(keep_mask)
                private_view.renew_private_view(
                    self._db, private_batch, private_records, private_batch.unread_columns
                )
            codebook.renumber_states(
                self._db, encodings, codebook.read_numberings(self._db), new_uids
            )
            ledger.clear_id_digests(self._db)

    def record_equal_ids(self, uid: str, peer_uid: str) -> None:
        """Record that an exact run found the same IDs in the private views `uid` and `peer_uid`."""
        with self._db.open_transaction(write=True):
            self._get_batch(uid)
            self._db.execute("INSERT OR IGNORE INTO equal_ids VALUES (?, ?)", (uid, peer_uid))

    def has_equal_ids(self, uid: str, peer_uid: str) -> bool:
        with self._db.open_transaction():
            query = "SELECT 1 FROM equal_ids WHERE uid = ? AND peer_uid = ?"
            return bool(self._db.execute(query, (uid, peer_uid)).fetchall())

    # Statistics

    def save_statistics(
        self, tag: str, statistics: Sequence[BatchStatistics], peer: str = "", *, final: bool = True
    ) -> None:
        """Store a run's shares as unconfirmed. Shares already under `tag` are never overwritten.

        Only `final` shares become pending. Checkpoints are unpaired until they are confirmed or a
        later run finds them at both holders.
        """
        with self._db.open_transaction(write=True):
            for entry in statistics:
                batch = find_stored_batch(self._db, entry.uid)
                if not batch or tag in self.get_used_row_counts(entry.uid):
                    continue
                if masked := entry.match_mask is not None and not batch.forgotten:
                    self._db.write_blob(
                        entry.uid, "matched", tag, np.packbits(entry.match_mask).tobytes()
                    )
                self._db.insert_row(
                    "statistics",
                    uid=entry.uid,
                    tag=tag,
                    peer=peer,
                    peer_uid=entry.peer_uid,
                    rows=int(entry.row_count or 0),
                    confirmed=_PENDING if final else _UNPAIRED,
                    revision=entry.revision,
                    masked=masked,
                    bytes=write_moments(self._db, entry.uid, tag, entry.moments),
                )

    def confirm_statistics(self, tags: Iterable[str]) -> None:
        """Record that the peer has stored its shares under `tags`."""
        with self._db.open_transaction(write=True):
            for tag in tags:
                self._db.execute(
                    "UPDATE statistics SET confirmed = :to WHERE tag = :tag AND confirmed != :to",
                    {"to": _CONFIRMED, "tag": tag},
                )

    def reconcile_statistics(
        self, descriptor: BatchDescriptor, peer: str, paired_tags: Collection[str]
    ) -> None:
        """Before a run uses the batch, confirm its `paired_tags` and mark the others unpaired.

        `paired_tags` are the tags in `descriptor` whose shares `peer` also has. The batch's
        superseded version is discarded.
        """
        with self._db.open_transaction(write=True):
            self._get_batch(descriptor.uid, descriptor.revision)
            for tag, *_ in descriptor.tags:
                self._db.execute(
                    "UPDATE statistics SET confirmed = :to, peer = coalesce(:peer, peer)"
                    " WHERE uid = :uid AND tag = :tag"
                    " AND (confirmed != :to OR peer != coalesce(:peer, peer))",
                    {"uid": descriptor.uid, "tag": tag}
                    | {"to": _CONFIRMED if tag in paired_tags else _UNPAIRED}
                    | {"peer": peer if tag in paired_tags else None},
                )
            superseded_batches.discard_predecessor(self._db, descriptor.uid)

    def record_peer_forgotten(self, peer: str, batches: Iterable[BatchDescriptor]) -> None:
        """Record which of its `batches` `peer` has forgotten: their shares are irreplaceable."""
        with self._db.open_transaction(write=True):
            for batch in batches:
                self._db.execute(
                    "UPDATE statistics SET peer_forgot = :is WHERE peer_forgot != :is"
                    " AND peer IN ('', :peer) AND uid IN (SELECT uid FROM batches WHERE name = "
                    ":name)",
                    {"is": batch.forgotten, "peer": peer, "name": batch.name},
                )

    def has_peer_forgotten(self, uid: str) -> bool:
        """Whether the peer had forgotten its partition of batch `uid` at the last request."""
        with self._db.open_transaction():
            query = "SELECT 1 FROM statistics WHERE uid = ? AND peer_forgot AND confirmed != ?"
            return bool(self._db.execute(query, (uid, _UNPAIRED)).fetchall())

    def list_statistics_tags(self, uid: str, peer: str | None = None) -> list[StatisticsTag]:
        """List the tags of batch `uid` from runs with `peer`, or with any peer if it is None.

        Tags from format 1 have no recorded peer, and match any.
        """
        with self._db.open_transaction():
            rows = self._db.execute(
                "SELECT tag, peer_uid, confirmed, statistics.revision,"
                " masked OR statistics.rows IN (0, batches.rows)"
                " FROM statistics JOIN batches USING (uid)"
                " WHERE uid = ? AND peer IN ('', coalesce(?, peer)) ORDER BY tag",
                (uid, peer),
            )
            return [
                StatisticsTag(tag, peer_uid, status == _CONFIRMED, revision, not has_match)
                for tag, peer_uid, status, revision, has_match in rows
            ]

    def list_renumberings(self, uid: str, after_revision: int) -> list[Renumbering]:
        with self._db.open_transaction():
            rows = self._db.execute(
                "SELECT revision, name, places FROM renumberings WHERE uid = ? AND revision > ?"
                " ORDER BY rowid",
                (uid, after_revision),
            )
            return [Renumbering(*row) for row in rows]

    def get_statistics_bytes(self, peer: str, view: View) -> int:
        """Return the size of the statistics of `view` from runs with `peer`, which knows it too."""
        with self._db.open_transaction():
            query = (
                "SELECT total(bytes) FROM statistics JOIN batches USING (uid)"
                " WHERE peer = ? AND (view = 'private') = ?"
            )
            return int(self._db.execute(query, (peer, view == "private")).fetchone()[0])

    def get_used_row_counts(self, uid: str) -> dict[str, int | None]:
        """Map each tag of batch `uid` to the `row_count` of its statistics."""
        with self._db.open_transaction():
            rows = self._db.execute(
                "SELECT tag, nullif(rows, 0) FROM statistics WHERE uid = ?", (uid,)
            )
            return dict(rows.fetchall())

    def list_pending_tags(self, uid: str) -> list[str]:
        """List the tags that were saved as final, but neither confirmed nor reconciled since."""
        with self._db.open_transaction():
            rows = self._db.execute(
                "SELECT tag FROM statistics WHERE uid = ? AND confirmed = ?", (uid, _PENDING)
            )
            return [tag for (tag,) in rows]

    def read_variable_sets(self, uid: str, tags: Iterable[str]) -> set[Variables]:
        """Return the storage keys of the moments of batch `uid` under `tags`."""
        with self._db.open_transaction():
            self._get_batch(uid)
            return {key for tag in tags for key in read_layout(self._db, uid, tag)}

    def read_moments(self, uid: str, tag: str) -> Moments:
        with self._db.open_transaction():
            self._get_batch(uid)
            return read_moments(self._db, uid, tag)

    def read_match_mask(self, uid: str, tag: str) -> NDArray[np.bool_] | None:
        """Return the mask of rows that run `tag` matched openly; None if absent or forgotten."""
        with self._db.open_transaction():
            row_count, query = (
                self._get_batch(uid).row_count,
                "SELECT tag FROM statistics WHERE uid = ? AND masked",
            )
            if (tag,) not in self._db.execute(query, (uid,)).fetchall():
                return None
            mask = np.frombuffer(self._db.read_blob(uid, "matched", tag), np.uint8)
        return np.unpackbits(mask, count=row_count).astype(bool)

    # Exact releases

    def check_release(self, batches: Sequence[ReleasedBatch], policy: Policy) -> None:
        """Refuse exact counts over `batches` if they could allow a differencing attack."""
        with self._db.open_transaction():
            for batch in batches:
                self._get_batch(batch.uid)
            check_release(self._db, batches, policy.min_rows)

    def record_release(self, batches: Sequence[ReleasedBatch], policy: Policy) -> None:
        with self._db.open_transaction(write=True):
            self.check_release(batches, policy)
            record_release(self._db, batches)

    def _get_batch(
        self, uid: str, revision: int | None = None, *, with_records: bool = False
    ) -> StoredBatch:
        batch = require_stored_batch(self._db, uid, revision)
        if with_records and batch.forgotten:
            raise UnavailableError(f"batch {batch.name!r} was forgotten meanwhile; run again")
        return batch

    def _replace_exact_view(self, name: str, ingested: IngestedBatch) -> None:
        numberings, position = codebook.read_numberings(self._db), self._get_position(name)
        if old_batch := find_view(self._db, name, "exact"):
            superseded_batches.supersede_batch(self._db, old_batch.uid, numberings[old_batch.uid])
        uid, hashed_labels = superseded_batches.find_version(
            self._db, name, ingested.content_digest
        ) or (None, None)
        uid = self._write_exact_view(uid, position, name, ingested)
        numberings[uid] = {column: e.states for column, e in ingested.encodings.items()}
        codebook.renumber_states(
            self._db, self.read_encodings() | ingested.encodings, numberings, [uid]
        )
        if hashed_labels is not None:
            superseded_batches.record_restoration(self._db, uid, hashed_labels)

    def _erase_exact_rows(
        self, batch: StoredBatch, keep_mask: NDArray[np.bool_], encodings: dict[str, Encoding]
    ) -> str:
        columns = batch.cardinalities if keep_mask.any() else ()
        remaining = IngestedBatch(
            self.read_records(batch.uid, columns).take_rows(keep_mask),
            shrink_itemsize(self.read_ids(batch.uid)[keep_mask]),
            encodings,
        )
        position = self._get_position(batch.name)
        self._db.execute("DELETE FROM batches WHERE uid = ?", (batch.uid,))
        return self._write_exact_view(
            None,
            position,
            batch.name,
            remaining,
            # The differencing guard must not take the rest for other people.
            origin=msgspec.json.encode(
                msgspec.structs.replace(batch.origin, other_people=False)
            ).decode(),
            id_column=json.dumps(batch.id_column),
            unread=json.dumps(batch.unread_columns),
        )

    def _replace_private_encodings(self, encodings: Mapping[str, Encoding]) -> None:
        """Store `encodings`. Other batches lose their codes under a codebook that this replaces."""
        old_encodings = private_view.read_private_encodings(self._db)
        replaced_columns = {
            name
            for name, encoding in encodings.items()
            if (old := old_encodings.get(name)) and not is_extension(encoding, old)
        }
        for batch in self.list_batches("private"):
            if lost_columns := [c for c in batch.cardinalities if c in replaced_columns]:
                columns = [c for c in batch.cardinalities if c not in replaced_columns]
                records = Batch(0, {}, {c: batch.cardinalities[c] for c in columns})
                if not batch.forgotten:
                    records = read_records(self._db, batch, columns)
                unread_columns = [*batch.unread_columns, *lost_columns]
                private_view.renew_private_view(self._db, batch, records, unread_columns)
        private_view.write_private_encodings(self._db, encodings.values())

    def _get_position(self, name: str) -> int:
        query = (
            "SELECT coalesce(max(iif(name = ?, position, NULL)), max(position) + 1, 1) FROM batches"
        )
        return int(self._db.execute(query, (name,)).fetchone()[0])

    def _write_exact_view(
        self, uid: str | None, position: int, name: str, ingested: IngestedBatch, **fields: str
    ) -> str:
        """Insert a view, or restore the superseded `uid`. `renumber_states` must follow."""
        batch = ingested.batch
        row = {
            "name": name,
            "view": "exact",
            "position": position,
            "rows": batch.row_count,
            "arities": json.dumps(dict(batch.cardinalities)),
            "forgotten": False,
            "ids_digest": hash_sorted_ids(ingested.ids).hex(),
            "content_digest": ingested.content_digest,
            "origin": "{}",
            "id_column": '[""]',
            "labels": json.dumps(codebook.collect_labels(batch, ingested.encodings)),
            **fields,
        }
        if uid:
            columns = ", ".join(f"{column} = :{column}" for column in row)
            self._db.execute(f"UPDATE batches SET {columns} WHERE uid = :uid", row | {"uid": uid})
        else:
            self._db.insert_row("batches", uid=(uid := secrets.token_hex(16)), **row)
        write_records(self._db, uid, batch, ingested.ids)
        return uid
