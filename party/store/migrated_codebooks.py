"""Private codebooks for the batches of an earlier format, selected from their stored codes."""

from duobayes.core.data.columns.cell_reader import CellReader
from duobayes.core.data.columns.encoding import MISSING, Encoding
from duobayes.core.data.columns.numbers import format_number
from duobayes.core.data.private_records import PrivateOptions, PrivateRecords, encode_privately
from duobayes.core.data.text_table import TextColumn
from duobayes.core.learn.privacy.budget import CODEBOOK_RHO
from duobayes.party.config.policy import Policy
from duobayes.party.store.holder_store import Store
from duobayes.party.store.stored_batch import StoredBatch


def find_derivable_batches(store: Store, policy: Policy) -> list[StoredBatch]:
    """Return the migrated private views that can get codes without their files, largest first."""
    if not (batches := store.list_migrated_batches()):
        return []
    encodings, private_encodings = store.read_encodings(), store.read_private_encodings()

    def can_derive(batch: StoredBatch) -> bool:
        columns = [c for c in batch.unread_columns if _is_derivable(encodings.get(c))]
        return any(private_encodings[c].states or encodings[c].is_declared for c in columns) or (
            bool(columns) and _can_afford(store, batch, policy)
        )

    return sorted(filter(can_derive, batches), key=lambda batch: -batch.row_count)


def derive_private_codes(store: Store, batch: StoredBatch, policy: Policy) -> PrivateRecords:
    """Encode the unread columns of the private view `batch` from its exact view, and pay for it."""
    (exact_batch,) = (b for b in store.list_batches() if b.name == batch.name)
    encodings, known_encodings = store.read_encodings(), store.read_private_encodings()
    columns = [c for c in batch.unread_columns if _is_derivable(encodings.get(c))]
    records = store.read_records(exact_batch.uid, columns)
    cells = {
        name: CellReader(
            TextColumn.from_codes(_list_cells(encodings[name]), codes),
            known_encodings[name].settings,
            is_labelled=True,
        )
        for name, codes in records.codes.items()
    }
    rho = CODEBOOK_RHO if _can_afford(store, batch, policy) else 0
    private = encode_privately(
        cells, records.row_count, batch.row_count, PrivateOptions(rho, known_encodings, columns)
    )
    store.add_private_codes(batch, private)
    store.accounts.charge_codebooks(batch.name, private.spent_rho, policy)
    return private


def _can_afford(store: Store, batch: StoredBatch, policy: Policy) -> bool:
    return store.accounts.can_pay([batch.uid], CODEBOOK_RHO, policy)


def _is_derivable(encoding: Encoding | None) -> bool:
    """One record can move an automatic edge or pool a state, and so decide many stored codes."""
    return bool(
        encoding
        and not encoding.settings.pool_below
        and (encoding.kind != "bins" or encoding.is_declared)
    )


def _list_cells(encoding: Encoding) -> list[str]:
    """Return a cell for each state of `encoding`: its label, or a number in its bin."""
    if encoding.kind != "bins":
        return list(encoding.states)
    last_edge = encoding.edges[-1]
    return [*map(format_number, (*encoding.edges, last_edge + abs(last_edge) + 1)), MISSING]
