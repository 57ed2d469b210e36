"""Crash-safe, atomic updates of a holder's store, configuration file and audit log.

The store's transaction is the commit point. It includes a redo record of the remaining steps, so
the next process that opens the holder's directory can complete an interrupted change.
"""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from duobayes.core.errors import UnavailableError
from duobayes.core.files import lock_directory, replace_file
from duobayes.core.site.audit import AuditLog
from duobayes.core.site.site_directory import require_site_kind
from duobayes.party.config.holder_config import CONFIG_FILE, ConfigEdit, load_config
from duobayes.party.store.holder_store import Store
from duobayes.party.store.migrated_codebooks import derive_private_codes, find_derivable_batches
from duobayes.party.store.stored_batch import StoredBatch

_ERASING_EVENTS = ("erase", "forget", "drop", "replace")


class _PendingChange(msgspec.Struct):
    event: str
    intent: str
    details: dict[str, Any]
    edit: ConfigEdit | None


@contextlib.contextmanager
def open_locked_store(holder_directory: Path) -> Iterator[Store]:
    """Open the store under the exclusive directory lock, after completing any pending change."""
    require_site_kind(holder_directory, "holder")
    with lock_directory(holder_directory), Store(holder_directory) as store:
        _replay_pending_change(holder_directory, store)
        _complete_migration(holder_directory, store)
        yield store


def recover_pending_change(holder_directory: Path) -> None:
    """For readers: complete an interrupted change or a migration, or wait for one in progress."""
    require_site_kind(holder_directory, "holder")
    with Store(holder_directory) as store:
        is_pending = store.get_pending_change() or _find_batch_to_migrate(holder_directory, store)
    if is_pending:
        with open_locked_store(holder_directory):
            pass


@contextlib.contextmanager
def commit_change(
    holder_directory: Path,
    store: Store,
    event: str,
    edit: ConfigEdit | None = None,
    /,
    **details: Any,
) -> Iterator[None]:
    """Commit the block's writes to `store`, apply any config `edit`, and log `event`.

    `store` must come from `open_locked_store`. `details` are the fields of the audit entry.
    """
    log = AuditLog(holder_directory)
    with (
        log.record_intent(event, lambda: bool(store.get_pending_change()), **details) as intent,
        store.open_transaction(write=True),
    ):
        yield
        # Rendered before the commit, so that a file that cannot be edited aborts the change.
        text = _render_edited_config(holder_directory, store, edit)
        change = _PendingChange(event, intent, details, edit)
        store.set_pending_change(msgspec.json.encode(change).decode())
    _complete_change(holder_directory, store, change, text)


def _replay_pending_change(holder_directory: Path, store: Store) -> None:
    if change_json := store.get_pending_change():
        change = msgspec.json.decode(change_json, type=_PendingChange)
        _complete_change(
            holder_directory,
            store,
            change,
            _render_edited_config(holder_directory, store, change.edit),
        )


def _find_batch_to_migrate(holder_directory: Path, store: Store) -> StoredBatch | None:
    if not store.list_migrated_batches():
        return None
    return next(iter(find_derivable_batches(store, load_config(holder_directory).policy)), None)


def _complete_migration(holder_directory: Path, store: Store) -> None:
    """Select the private codebooks of migrated batches, as soon as their budgets allow it."""
    done_uids = set()
    while (batch := _find_batch_to_migrate(holder_directory, store)) and batch.uid not in done_uids:
        done_uids.add(batch.uid)
        with commit_change(holder_directory, store, "private_codebook", batch=batch.name):
            derive_private_codes(store, batch, load_config(holder_directory).policy)


def _render_edited_config(
    holder_directory: Path, store: Store, edit: ConfigEdit | None
) -> bytes | None:
    # Imported lazily, since a daemon seldom needs tomlkit.
    from duobayes.party.config.config_writer import render_updated_config

    if not edit:
        return None
    return render_updated_config(holder_directory, store.read_codebooks(), edit)


def _complete_change(
    holder_directory: Path, store: Store, change: _PendingChange, config_text: bytes | None
) -> None:
    """Write `config_text` and the audit entry, then clear `change`. Each step is idempotent."""
    try:
        if config_text:
            replace_file(Path(holder_directory) / CONFIG_FILE, config_text)
        if change.event in _ERASING_EVENTS:
            store.rebuild_file()
        AuditLog(holder_directory).record_completion(change.event, change.intent, **change.details)
        store.set_pending_change(None)
    except UnavailableError as error:
        raise UnavailableError(
            f"the {change.event} is done in the store, but not yet in the rest of the directory: "
            f"{error}. `duobayes check` then finishes it"
        ) from None
