"""State numbering, kept as if only the current batches had ever been added, in their order.

Records are renumbered immediately. Shares cannot be, since the peer holds the complementary shares,
so the store records each state map (old index to new), and runs apply it at both holders on use.

The functions on a database run inside the store's transactions.
"""

import dataclasses
import json
from collections.abc import Collection, Mapping, Sequence

from duobayes.core.batch import Batch
from duobayes.core.data.columns.encoding import MISSING, Encoding
from duobayes.core.data.columns.labels import order_states
from duobayes.core.data.columns.type_inference import is_unbinned_numeric
from duobayes.core.learn.batch_descriptor import REMOVED_STATE
from duobayes.party.store.database import Database
from duobayes.party.store.stored_batch import list_stored_batches

Labels = Mapping[str, Sequence[str]]
"""The state labels of one batch, by column."""


def build_codebook(
    encodings: Mapping[str, Encoding], batches: Collection[Labels]
) -> tuple[dict[str, Encoding], list[Labels]]:
    """Return the updated `encodings` and each batch's states, given the labels of `batches`."""
    by_column: dict[str, list[Sequence[str]]] = {}
    for batch in batches:
        for column, labels in batch.items():
            by_column.setdefault(column, []).append(labels)
    new_encodings = {c: _reinfer_kind(encodings[c], labels) for c, labels in by_column.items()}
    states = {c: _get_fixed_states(encoding) for c, encoding in new_encodings.items()}
    batch_states: list[Labels] = []
    for batch in batches:
        states |= {c: order_states(states[c], batch[c], new_encodings[c].kind) for c in batch}
        batch_states.append({column: states[column] for column in batch})
    return {
        c: dataclasses.replace(new_encodings[c], states=states[c]) for c in new_encodings
    }, batch_states


def collect_labels(batch: Batch, encodings: Mapping[str, Encoding]) -> Labels:
    return {
        c: [encodings[c].states[state] for state in batch.list_observed_states(c)]
        for c in batch.codes
    }


def read_encodings(database: Database) -> dict[str, Encoding]:
    rows = database.execute("SELECT name, encoding FROM encodings ORDER BY rowid")
    return {name: Encoding.from_dict(json.loads(encoding)) for name, encoding in rows}


def read_present_labels(database: Database) -> dict[str, Labels]:
    """Map each batch's name, in batch order, to the labels that its records have or had."""
    rows = database.execute(
        "SELECT name, labels FROM batches WHERE view = 'exact' ORDER BY position"
    )
    return {name: json.loads(labels) for name, labels in rows}


def read_numberings(database: Database) -> dict[str, Labels]:
    """Map each batch's uid to its state labels by column, in index order."""
    encodings = read_encodings(database)
    return {
        batch.uid: {
            c: encodings[c].states[:cardinality] for c, cardinality in batch.cardinalities.items()
        }
        for batch in list_stored_batches(database)
    }


def renumber_states(
    database: Database,
    encodings: Mapping[str, Encoding],
    old_numberings: Mapping[str, Labels],
    new_uids: Collection[str] = (),
) -> None:
    """Rebuild the codebook after the batches changed, and recode them from `old_numberings`.

    No renumbering is recorded for `new_uids`, since no run has used their old numbering.
    """
    encodings, batch_states = build_codebook(encodings, read_present_labels(database).values())
    for batch, states in zip(list_stored_batches(database), batch_states, strict=True):
        if not (state_maps := compute_state_maps(old_numberings[batch.uid], states)):
            continue
        for column, state_map in state_maps.items():
            if not batch.forgotten and state_map != bytes(range(len(state_map))):
                codes = database.read_blob(batch.uid, "codes", column)
                database.write_blob(
                    batch.uid, "codes", column, codes.translate(state_map.ljust(256))
                )
        cardinalities = json.dumps({column: len(labels) for column, labels in states.items()})
        database.execute("UPDATE batches SET arities = ? WHERE uid = ?", (cardinalities, batch.uid))
        if batch.uid not in new_uids:
            record_renumbering(database, batch.uid, state_maps)
    database.execute("DELETE FROM encodings")
    for name, encoding in encodings.items():
        database.insert_row("encodings", name=name, encoding=json.dumps(encoding.to_dict()))


def compute_state_maps(old_numbering: Labels, new_numbering: Labels) -> dict[str, bytes]:
    """Map each renumbered column to the new index of each old state, or `REMOVED_STATE`."""
    return {
        column: bytes(
            labels.index(label) if label in labels else REMOVED_STATE
            for label in old_numbering[column]
        )
        for column, labels in new_numbering.items()
        if list(labels) != list(old_numbering[column])
    }


def record_renumbering(database: Database, uid: str, state_maps: Mapping[str, bytes]) -> None:
    database.execute("UPDATE batches SET revision = revision + 1 WHERE uid = ?", (uid,))
    for column, state_map in state_maps.items():
        database.execute(
            "INSERT INTO renumberings SELECT uid, revision, ?, ? FROM batches WHERE uid = ?",
            (column, state_map, uid),
        )


def _reinfer_kind(encoding: Encoding, batches: Sequence[Sequence[str]]) -> Encoding:
    """Reclassify an inferred text column as numeric once its non-numeric labels are removed."""
    is_inferred_text = encoding.kind == "text" and encoding.settings.implied_type == "auto"
    if is_inferred_text and is_unbinned_numeric(batches[0], set().union(*batches)):
        return dataclasses.replace(encoding, kind="number")
    return encoding


def _get_fixed_states(encoding: Encoding) -> tuple[str, ...]:
    """Return the states of `encoding` that exist even if no record has them."""
    bins = tuple(state for state in encoding.states if state != MISSING)
    return bins if encoding.kind == "bins" else encoding.settings.states
