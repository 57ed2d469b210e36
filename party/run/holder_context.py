"""A daemon's access to its holder's directory. Errors are redacted before they leave the holder."""

import contextlib
import logging
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from duobayes.core.data.columns.encoding import Encoding, get_missing_states
from duobayes.core.errors import InputError, RefusedError, UnavailableError
from duobayes.core.learn.batch_descriptor import BatchDescriptor
from duobayes.core.learn.plan import Plan
from duobayes.core.site.audit import AuditLog
from duobayes.core.site.identity import load_identity
from duobayes.core.site.trust import TrustEntry, TrustList
from duobayes.core.text import format_names
from duobayes.party.config.holder_config import load_config, log_configuration
from duobayes.party.store.atomic_change import recover_pending_change
from duobayes.party.store.holder_store import Store
from duobayes.party.store.inspection import find_stale_batches, find_stale_columns
from duobayes.party.store.stored_batch import StoredBatch

_log = logging.getLogger(__name__)


@contextlib.contextmanager
def redact_errors() -> Iterator[None]:
    """Log errors about local files and raise fixed messages: they can quote paths and labels."""
    try:
        yield
    except InputError as error:
        _log.error("%s", error)
        raise InputError(
            "its configuration or data has a problem; ask it to run `duobayes check`"
        ) from None
    except UnavailableError as error:
        _log.error("%s", error)
        raise UnavailableError(
            "its directory cannot be used just now, or changed during the run; "
            "try again, or ask it to look at its log"
        ) from None


class HolderContext:
    """Loaded for each request, so that new batches and rules need no restart."""

    def __init__(self, holder_directory: Path) -> None:
        self.directory = holder_directory
        with redact_errors():
            recover_pending_change(holder_directory)
            self.config = load_config(holder_directory)
            self.identity = load_identity(holder_directory)

    @contextlib.contextmanager
    def open_store(self) -> Iterator[Store]:
        with redact_errors(), Store(self.directory) as store:
            yield store

    def log_config_digests(self) -> dict[str, str]:
        """Return the digests of the policy and the other settings, and log each if it changed."""
        with redact_errors():
            return log_configuration(self.directory, self.config)

    def find_receipt(self, site: str) -> bytes:
        with redact_errors():
            return AuditLog(self.directory).find_receipt(site)

    def record_receipt(self, site: str, receipt: bytes) -> None:
        with redact_errors():
            AuditLog(self.directory).record_receipt(site, receipt)

    def get_peer(self) -> TrustEntry:
        with redact_errors():
            peers = TrustList(self.directory).list_entries("peer")
        if not peers or peers[0].certificate.expired:
            raise RefusedError(
                "trust", "it trusts no valid peer; ask it to run `duobayes trust --as peer`"
            )
        return peers[0]

    def describe_offer(
        self, *, for_peer: str | None = None, with_missing: bool = False
    ) -> list[BatchDescriptor]:
        """Describe the private view of each batch, restricted to the offered columns.

        `for_peer` adds the fields that only that peer may see, and `with_missing` also adds the
        index of each column's missing state to those. A column without codes has one state.
        """
        with self.open_store() as store, store.open_transaction():
            if stale := find_stale_batches(self.config, store):
                raise InputError(
                    f"the IDs of {format_names(stale)} must be read again; see `check`"
                )
            encodings = store.read_private_encodings() if with_missing else {}
            return [
                _describe_batch(
                    store,
                    batch,
                    self.config.select_offered_columns(batch.columns),
                    encodings,
                    for_peer,
                )
                for batch in store.list_batches("private")
            ]

    def describe_exact_views(
        self,
        offer: Sequence[BatchDescriptor],
        variables: Collection[str],
        peer: str,
        with_missing: bool,
    ) -> list[BatchDescriptor]:
        """Describe the exact views of the batches in `offer`. They are for an approved study only.

        They have those `variables` that the exact codebooks could read in every batch. A batch
        that has no records left is omitted.
        """
        with self.open_store() as store, store.open_transaction():
            if not {b.uid for b in offer} <= {b.uid for b in store.list_batches("private")}:
                raise UnavailableError("a batch was dropped or replaced meanwhile; run again")
            encodings = store.read_encodings() if with_missing else {}
            offered_columns = {b.name: set(variables) & b.cardinalities.keys() for b in offer}
            batches = [b for b in store.list_batches() if b.row_count and b.name in offered_columns]
            unusable_columns = {column for batch in batches for column in batch.unread_columns}
            return [
                _describe_batch(
                    store,
                    batch,
                    [
                        c
                        for c in batch.cardinalities
                        if c in offered_columns[batch.name] - unusable_columns
                    ],
                    encodings,
                    peer,
                )
                for batch in batches
            ]

    def check_columns_current(self, variables: Collection[str]) -> None:
        """Refuse the run if any of `variables` is a stale column.

        Stale columns remain offered, so that a plan over all columns does not silently omit them.
        """
        with self.open_store() as store:
            stale = [name for name in find_stale_columns(self.config, store) if name in variables]
        if stale:
            raise _make_reread_error(stale, "with its new settings")

    def check_private_codes(self, uids: Collection[str], variables: Collection[str]) -> None:
        """Refuse a noisy run if one of the private views `uids` has no codes for a variable."""
        with self.open_store() as store:
            batches = [batch for batch in store.list_batches("private") if batch.uid in uids]
        if unread := {c: None for b in batches for c in b.unread_columns if c in variables}:
            raise _make_reread_error(unread, "under a private codebook")

    def get_state_labels(self, plan: Plan) -> dict[str, Sequence[str]]:
        """Return the labels of the local variables, under the codebooks that `plan` uses."""
        with self.open_store() as store:
            is_exact = plan.structure == "exact"
            encodings = store.read_encodings() if is_exact else store.read_private_encodings()
        offered = self.config.select_offered_columns(encodings)
        return {name: encodings[name].states for name in offered if name in plan.variables}

    def check_declared(self, variables: Collection[str]) -> None:
        """Refuse noisy tables under exact codebooks, unless the settings declare those."""
        with self.open_store() as store:
            encodings = store.read_private_encodings()
        offered = [c for c in self.config.select_offered_columns(encodings) if c in variables]
        if undeclared := [name for name in offered if not encodings[name].is_declared]:
            raise RefusedError(
                "states",
                "noisy tables of an exact network need declared states or edges, and those of "
                f"{format_names(undeclared)} come from the data; use --structure noisy, or ask the "
                "holder to declare them",
            )


def _make_reread_error(columns: Collection[str], condition: str) -> RefusedError:
    return RefusedError(
        "offer",
        f"{format_names(columns)} cannot be used until the holder has read its data again "
        f"{condition}; ask it to run `duobayes check`, or name only other columns",
    )


def _describe_batch(
    store: Store,
    batch: StoredBatch,
    columns: Iterable[str],
    encodings: Mapping[str, Encoding],
    peer: str | None,
) -> BatchDescriptor:
    cardinalities = {name: batch.cardinalities.get(name, 1) for name in columns}
    descriptor = BatchDescriptor(batch.name, batch.row_count, cardinalities, batch.forgotten)
    if not peer:
        return descriptor
    tags = store.list_statistics_tags(batch.uid, peer)
    oldest_revision = min((tag.revision for tag in tags), default=batch.revision)
    renumberings = store.list_renumberings(batch.uid, after_revision=oldest_revision)
    return replace(
        descriptor,
        uid=batch.uid,
        tags=tags,
        overlaps=batch.origin.overlaps,
        skips_returning=batch.origin.skipping,
        missing_states=get_missing_states(encodings, cardinalities) if encodings else {},
        revision=batch.revision,
        renumberings=[r for r in renumberings if r.column in cardinalities],
    )


def record_audit_event(
    holder_directory: Path, event: str, run: str | None = None, **details: object
) -> str:
    with redact_errors():
        return AuditLog(holder_directory).record_event(event, run, **details)
