"""The relation of a new batch to the holder's other batches and to the version that it replaces.

Overlaps follow from options and settings alone. If they depended on the IDs, the noise scale and
the remaining budget would reveal to the peer whether a particular person occurs in several batches.
"""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from duobayes.core.data.columns.encoding import Encoding
from duobayes.core.data.columns.id_parts import IdColumns, parse_id_parts
from duobayes.core.data.columns.identifiers import is_member
from duobayes.core.data.ingestion import IngestedBatch, ReturningIdPolicy
from duobayes.core.errors import InputError
from duobayes.party.store.holder_store import Store
from duobayes.party.store.origin import SKIP_ALTERNATIVE_HINT, Origin
from duobayes.party.store.stored_batch import StoredBatch


def determine_origin(
    store: Store, name: str, id_column: IdColumns, returning: ReturningIdPolicy, other_people: bool
) -> Origin:
    """Derive the `Origin` of batch `name` from the options `returning` and `other_people`.

    A batch that skips returning people overlaps the others too: their IDs decide its rows.
    """
    other_batches = [batch for batch in store.list_batches() if batch.name != name]
    overlaps = tuple(
        batch.name
        for batch in other_batches
        if returning != "refuse" or not (other_people or _has_comparable_ids(batch, id_column))
    )
    return Origin(overlaps, returning == "skip" and bool(other_batches), other_people)


def check_origin(store: Store, name: str, ingested: IngestedBatch, origin: Origin) -> None:
    """Raise InputError if the IDs of `ingested` or earlier runs contradict `origin`."""
    other_batches = {batch.name: batch for batch in store.list_batches()}
    replaced_batch = other_batches.pop(name, None)
    if origin.skipping and any(_is_partially_matched(store, other) for other in other_batches):
        raise InputError(
            "the peer's IDs are not known to be the same as yours, so --returning skip could lose "
            f"people who had no match before and have one now; {SKIP_ALTERNATIVE_HINT}"
        )
    if not origin.other_people:
        return
    is_known = store.erased_ids.match_ids(ingested.ids)
    if replaced_batch and not replaced_batch.forgotten:
        is_known |= is_member(ingested.ids, store.read_ids(replaced_batch.uid))
    if is_known.any():
        raise InputError(
            f"{is_known.sum():,} of the IDs were erased or are in the batch that this file "
            "replaces, so these are not other people; leave out --other-people"
        )


def remove_disproved_overlaps(
    store: Store, name: str, id_column: IdColumns, origin: Origin
) -> None:
    """Remove `name` from the overlaps of the batches with which its new IDs were compared."""
    for batch in store.list_batches():
        is_compared = batch.name not in origin.overlaps and _has_comparable_ids(batch, id_column)
        if is_compared and not batch.origin.skipping:
            _remove_overlaps(store, batch, [name])


def state_other_people(store: Store, batch: StoredBatch) -> None:
    """Record that nobody in the stored `batch` is in a forgotten batch. Nothing is refunded."""
    forgotten_batches = [other for other in store.list_batches() if other.forgotten]
    for other in forgotten_batches:
        _remove_overlaps(store, other, [batch.name])
    if not batch.origin.skipping:
        _remove_overlaps(store, batch, [other.name for other in forgotten_batches])


def subtract_states(
    encodings: Mapping[str, Encoding], baseline: Mapping[str, Encoding]
) -> dict[str, list[str]]:
    """Return, for each common column, the states in `encodings` that are not in `baseline`."""
    return {
        column: states
        for column, encoding in encodings.items()
        if column in baseline
        if (states := [state for state in encoding.states if state not in baseline[column].states])
    }


def find_retained_bin_columns(store: Store, name: str) -> list[str]:
    """Return the columns whose bin edges were inferred from batch `name` and apply to later ones.

    The later batches store only bin indices, so the edges cannot be recomputed without this batch.
    """
    batches = store.list_batches()
    return [
        column
        for column, encoding in store.read_encodings().items()
        if encoding.kind == "bins" and not encoding.is_declared
        if (batch_names := [batch.name for batch in batches if column in batch.cardinalities])[1:]
        if batch_names[0] == name
    ]


def _remove_overlaps(store: Store, batch: StoredBatch, names: Sequence[str]) -> None:
    overlaps = tuple(name for name in batch.origin.overlaps if name not in names)
    if overlaps != batch.origin.overlaps:
        store.accounts.set_origin(batch.name, replace(batch.origin, overlaps=overlaps))


def _has_comparable_ids(batch: StoredBatch, id_column: IdColumns) -> bool:
    """Whether a person in `batch` would have the same ID under `id_column`.

    A column of another name may hold other IDs of the same people. Format 1 stored no name.
    """
    stored_parts, parts = parse_id_parts(batch.id_column), parse_id_parts(id_column)
    return (
        not batch.forgotten
        and len(stored_parts) == len(parts)
        and all(
            stored[1:] == part[1:] and stored.column.casefold() in ("", part.column.casefold())
            for stored, part in zip(stored_parts, parts, strict=True)
        )
    )


def _is_partially_matched(store: Store, name: str) -> bool:
    """Whether batch `name` has had runs, and none found all of its IDs at the peer."""
    views = [b for b in (*store.list_batches(), *store.list_batches("private")) if b.name == name]
    used_row_counts = {n for b in views for n in store.get_used_row_counts(b.uid).values()}
    return bool(used_row_counts) and views[0].row_count not in used_row_counts
