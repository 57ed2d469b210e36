"""Erasing from a holder's store: a batch's records, a whole batch, or some people."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from duobayes.core.batch import Variables
from duobayes.core.data.columns.encoding import Encoding
from duobayes.core.data.columns.id_parts import parse_id_parts
from duobayes.core.data.columns.identifiers import is_member
from duobayes.core.data.files.data_source import Source
from duobayes.core.errors import InputError
from duobayes.party.commands.add_batch import check_id_column, read_ids
from duobayes.party.commands.lineage import find_retained_bin_columns, subtract_states
from duobayes.party.config.holder_config import ConfigEdit, load_config
from duobayes.party.store.atomic_change import commit_change, open_locked_store
from duobayes.party.store.codebook import Labels, collect_labels
from duobayes.party.store.holder_store import Store
from duobayes.party.store.stored_batch import View

_ERASE_EDIT = ConfigEdit(erasing=True)


@dataclass(frozen=True)
class ForgetReport:
    """`variable_set_count` counts the sets with confirmed statistics; none has the `lost_columns`.

    `unpaired_set_count` counts the sets that are stored here but whose shares the peer lacks.
    """

    name: str
    row_count: int
    variable_set_count: int
    unpaired_set_count: int
    lost_columns: Sequence[str]
    views_without_statistics: Sequence[View]
    applied: bool


@dataclass(frozen=True)
class DropReport:
    name: str
    row_count: int
    lost_columns: Sequence[str]
    lost_states: Mapping[str, Sequence[str]]
    retained_bin_columns: Sequence[str]
    applied: bool


class BatchErasure(NamedTuple):
    name: str
    erased_row_count: int
    remaining_row_count: int
    peer_forgot: bool


@dataclass(frozen=True)
class EraseReport:
    """The IDs requested and matched, and the effects. `forgotten` batches cannot be searched.

    `declared_states` lose their last record, but remain because the holder's settings declare them.
    """

    requested_id_count: int
    matched_id_count: int
    batches: Sequence[BatchErasure]
    forgotten: Sequence[str]
    lost_columns: Sequence[str]
    lost_states: Mapping[str, Sequence[str]]
    declared_states: Mapping[str, Sequence[str]]
    min_rows: int
    applied: bool


def forget_batch(holder_directory: Path, name: str, confirmed: bool) -> ForgetReport:
    """Erase the records of batch `name` and keep its statistics. Unless `confirmed`, preview."""
    with open_locked_store(holder_directory) as store:
        batch = store.get_batch_by_name(name)
        views = batch, store.get_batch_by_name(name, "private")
        sets_by_view = {view.view: _classify_variable_sets(store, view.uid) for view in views}
        confirmed_sets, pending_sets, unpaired_sets = (
            set[Variables]().union(*sets) for sets in zip(*sets_by_view.values(), strict=True)
        )
        if not confirmed_sets:
            raise InputError(
                f"the batch {name!r} has no statistics that both holders have confirmed, so "
                "nothing of it would remain; first learn or refine with it, by the statistics "
                "merge, or drop it"
            )
        if pending_sets and not batch.forgotten:
            raise InputError(
                f"a run on the batch {name!r} was cut short before both holders had confirmed its "
                "statistics, so they could be lost; have that run repeated first"
            )
        if confirmed and not batch.forgotten:
            with commit_change(
                holder_directory, store, "forget", _ERASE_EDIT, batch=name, rows=batch.row_count
            ):
                store.forget_batch(batch.uid)
    covered_columns = {column for variables in confirmed_sets for column in variables}
    lost_columns = [column for column in batch.cardinalities if column not in covered_columns]
    applied = confirmed or batch.forgotten
    return ForgetReport(
        name,
        batch.row_count,
        len(confirmed_sets),
        len(unpaired_sets),
        lost_columns,
        [view for view, (sets, _, _) in sets_by_view.items() if not sets],
        applied,
    )


def _classify_variable_sets(store: Store, uid: str) -> list[set[Variables]]:
    """Return the sets of view `uid` with confirmed shares, those only pending, and all others."""
    tags = store.list_statistics_tags(uid)
    confirmed_sets = store.read_variable_sets(uid, [tag.tag for tag in tags if tag.confirmed])
    pending_sets = store.read_variable_sets(uid, store.list_pending_tags(uid))
    all_sets = store.read_variable_sets(uid, [tag.tag for tag in tags])
    return [confirmed_sets, pending_sets - confirmed_sets, all_sets - confirmed_sets]


def drop_batch(holder_directory: Path, name: str, confirmed: bool) -> DropReport:
    """Erase the records and statistics of batch `name`. Unless `confirmed`, preview."""
    with open_locked_store(holder_directory) as store:
        batch = store.get_batch_by_name(name)
        old_encodings, new_encodings = store.read_encodings(), store.preview_encodings({name: {}})
        lost_columns = [column for column in old_encodings if column not in new_encodings]
        lost_states, retained_bin_columns = (
            subtract_states(old_encodings, new_encodings),
            find_retained_bin_columns(store, name),
        )
        if confirmed:
            with commit_change(
                holder_directory, store, "drop", _ERASE_EDIT, batch=name, rows=batch.row_count
            ):
                store.drop_batch(batch.uid)
    return DropReport(
        name, batch.row_count, lost_columns, lost_states, retained_bin_columns, applied=confirmed
    )


def erase_people(holder_directory: Path, source: Source, confirmed: bool) -> EraseReport:
    """Erase the records with the IDs in `source` from every batch. Unless `confirmed`, preview."""
    with open_locked_store(holder_directory) as store:
        config, old_encodings = load_config(holder_directory), store.read_encodings()
        check_id_column(config, store)
        ids, batches = read_ids(config, source), store.list_batches()
        match_mask, keep_masks, erasures, labels = np.zeros(len(ids), np.bool_), {}, [], {}
        for batch in (batch for batch in batches if not batch.forgotten):
            stored_ids = store.read_ids(batch.uid)
            if (keep_mask := ~is_member(stored_ids, ids)).all():
                continue
            match_mask |= is_member(ids, stored_ids)
            remaining = store.read_records(batch.uid, batch.cardinalities).take_rows(keep_mask)
            keep_masks[batch.uid] = keep_mask
            labels[batch.name] = (
                collect_labels(remaining, old_encodings) if remaining.row_count else {}
            )
            erased_row_count = batch.row_count - remaining.row_count
            peer_forgot = store.has_peer_forgotten(batch.uid)
            erasures.append(
                BatchErasure(batch.name, erased_row_count, remaining.row_count, peer_forgot)
            )
        new_encodings = store.preview_encodings(labels)
        report = EraseReport(
            len(ids),
            int(match_mask.sum()),
            erasures,
            [batch.name for batch in batches if batch.forgotten],
            [column for column in old_encodings if column not in new_encodings],
            subtract_states(old_encodings, new_encodings),
            _find_emptied_declared_states(new_encodings, store.read_labels(), labels),
            config.policy.min_rows,
            applied=confirmed,
        )
        if confirmed:
            erased_row_counts = {erasure.name: erasure.erased_row_count for erasure in erasures}
            with commit_change(
                holder_directory,
                store,
                "erase",
                _ERASE_EDIT,
                rows=erased_row_counts,
                unchecked=report.forgotten,
            ):
                store.erase_rows(keep_masks)
                store.erased_ids.add_ids([*map(str, parse_id_parts(config.id_column))], ids)
    return report


def _find_emptied_declared_states(
    encodings: Mapping[str, Encoding],
    old_labels: Mapping[str, Labels],
    changes: Mapping[str, Labels],
) -> dict[str, list[str]]:
    """Return, by column, the declared states that lose their last record through `changes`."""

    def collect_labels(column: str, batches: Mapping[str, Labels]) -> set[str]:
        return {label for labels in batches.values() for label in labels.get(column, ())}

    return {
        column: sorted(labels)
        for column, encoding in encodings.items()
        if encoding.settings.states
        if (
            labels := collect_labels(column, old_labels)
            - collect_labels(column, {**old_labels, **changes})
        )
    }
