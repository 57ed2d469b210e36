"""The guard against differencing attacks on exact tables.

Two exact tables over nearly the same rows reveal the rows in which they differ. A holder cannot
tell which of its changes affect rows in use, nor what its peer has changed. So the guard uses only
the counts of rows in use, and assumes that added batches have the people of removed ones.

These functions run inside the store's transactions.
"""

from collections import Counter
from collections.abc import Iterable, Sequence

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from duobayes.core.data.columns.encoding import MISSING
from duobayes.core.errors import RefusedError
from duobayes.party.store.codebook import read_present_labels
from duobayes.party.store.database import Database
from duobayes.party.store.stored_batch import StoredBatch, list_stored_batches


class ReleasedBatch(Struct, frozen=True):
    """A batch pair in a release: the count of `rows` in use, and the plan's `columns` it has."""

    uid: str
    peer_uid: str
    rows: int
    columns: frozenset[str]
    forgotten: bool = False


def check_release(database: Database, batches: Sequence[ReleasedBatch], min_rows: int) -> None:
    """Refuse exact counts over `batches` that may differ from an earlier release in fewer than
    `min_rows` rows.
    """
    if min_rows == 1:  # Distinct row sets differ in at least one row.
        return
    current, stored = _drop_empty_columns(database, batches), list_stored_batches(database)
    for (text,) in database.execute("SELECT release FROM releases").fetchall():
        if _is_differencing_risk(
            msgspec.json.decode(text, type=list[ReleasedBatch]), current, stored, min_rows
        ):
            raise RefusedError(
                "min_rows",
                "exact counts were released for rows that may differ from these in only a few "
                "records, which subtracting the two would show; use --parameters noisy or none, "
                "or wait until the changed batches have more people in use",
            )


def record_release(database: Database, batches: Sequence[ReleasedBatch]) -> None:
    text = msgspec.json.encode(_drop_empty_columns(database, batches), order="deterministic")
    database.execute("REPLACE INTO releases VALUES (?)", (text.decode(),))


def _drop_empty_columns(
    database: Database, batches: Sequence[ReleasedBatch]
) -> list[ReleasedBatch]:
    labels = read_present_labels(database)
    empty = {
        batch.uid: {
            column
            for column, column_labels in labels[batch.name].items()
            if column_labels == [MISSING]
        }
        for batch in list_stored_batches(database)
    }
    return [replace(batch, columns=batch.columns - empty[batch.uid]) for batch in batches]


def _is_differencing_risk(
    previous: Sequence[ReleasedBatch],
    current: Sequence[ReleasedBatch],
    stored: Sequence[StoredBatch],
    min_rows: int,
) -> bool:
    unchanged = {(b.uid, b.peer_uid) for b in previous} & {(b.uid, b.peer_uid) for b in current}
    # The people of a forgotten batch can be added again undetected.
    overlapped = {name for batch in stored for name in batch.origin.overlaps}
    duplicated_uids = {
        batch.uid for batch in stored if batch.forgotten and batch.name in overlapped
    }
    disjoint_uids = {b.uid for b in stored if b.origin.other_people} - {b.uid for b in previous}

    removed = [
        b for b in previous if (b.uid, b.peer_uid) not in unchanged or b.uid in duplicated_uids
    ]
    added = [b for b in current if (b.uid, b.peer_uid) not in unchanged]
    safe_groups = {_get_group_key(batch) for batch in added if batch.uid in disjoint_uids}
    removed_totals, added_totals = (
        _compute_subset_sums(removed),
        _compute_subset_sums(batch for batch in added if _get_group_key(batch) not in safe_groups),
    )
    return any(
        abs(removed_total - added_total) < min_rows
        for removed_total in removed_totals
        for added_total in added_totals
    )


def _get_group_key(batch: ReleasedBatch) -> object:
    """Return a key such that every table includes all batches with that key or none.

    A forgotten batch supplies only some tables, so it forms its own group.
    """
    return batch.uid if batch.forgotten else batch.columns


def _compute_subset_sums(batches: Iterable[ReleasedBatch]) -> set[int]:
    """Return the possible row counts of `batches` in a table or in a difference of tables."""
    groups, totals = Counter[object](), {0}
    for batch in batches:
        groups[_get_group_key(batch)] += batch.rows
    for row_count in groups.values():
        totals |= {total + row_count for total in totals}
    return totals - {0}
