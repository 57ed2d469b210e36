"""Adding a batch to a holder's store."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from duobayes.core.data.columns.encoding import Encoding
from duobayes.core.data.columns.header_match import HeaderMatch
from duobayes.core.data.columns.identifiers import Ids, RecordIds, is_member
from duobayes.core.data.columns.private_codebook import is_extension
from duobayes.core.data.columns.settings import DECLARATION_SETTINGS
from duobayes.core.data.columns.text_matcher import TextMatcher
from duobayes.core.data.files.data_source import Source
from duobayes.core.data.files.read_table import read_table
from duobayes.core.data.ingestion import (
    IngestedBatch,
    IngestOptions,
    ReturningIdPolicy,
    ingest_table,
)
from duobayes.core.data.private_records import Codebooks, PrivateOptions
from duobayes.core.errors import InputError
from duobayes.core.learn.privacy.budget import CODEBOOK_RHO
from duobayes.core.limits import MAX_COLUMNS
from duobayes.core.mpc.psi.set_equality import hash_sorted_ids
from duobayes.core.site.site_directory import require_site_kind
from duobayes.core.text import format_names
from duobayes.core.validation import convert_value
from duobayes.party.commands import lineage
from duobayes.party.commands.erased_people import find_erased_rows, readmit_people
from duobayes.party.config.holder_config import Config, ConfigEdit, load_config
from duobayes.party.store.atomic_change import commit_change, open_locked_store
from duobayes.party.store.codebook import collect_labels
from duobayes.party.store.holder_store import Store
from duobayes.party.store.inspection import find_stale_batches
from duobayes.party.store.origin import Origin
from duobayes.party.store.stored_batch import StoredBatch

_MAX_BATCH_NAME_LENGTH = 100
_MAX_ROW_LOSS_FRACTION = 0.1


@dataclass(frozen=True)
class AddReport:
    """How the `ingested` batch differs from the store, and the `blocking_errors` that reject it.

    `reencoded` columns get a new encoding because their settings were edited. `new_codebook`
    columns get one because the file differs or declares their states. `requires_recount` means that
    the replacement invalidates the exact statistics of the replaced version. `outdated_columns` get
    another private codebook, so the other batches that have them must be read again.
    """

    name: str
    ingested: IngestedBatch
    changed: bool = False
    replaces: bool = False
    requires_recount: bool = False
    retained_bin_columns: Sequence[str] = ()
    outdated_columns: Sequence[str] = ()
    new_columns: Mapping[str, Codebooks] = field(default_factory=dict)
    new_states: Mapping[str, Sequence[str]] = field(default_factory=dict)
    lost_states: Mapping[str, Sequence[str]] = field(default_factory=dict)
    reencoded: Mapping[str, Encoding] = field(default_factory=dict)
    new_codebook: Mapping[str, Encoding] = field(default_factory=dict)
    new_settings: Sequence[str] = ()
    absent_columns: Sequence[str] = ()
    unchecked_batches: Sequence[str] = ()
    blocking_errors: Sequence[str] = ()


class BatchRejectedError(InputError):
    """A batch has blocking errors. `report` lists the differences for the holder to review."""

    def __init__(self, report: AddReport) -> None:
        super().__init__("; and ".join(report.blocking_errors))
        self.report = report

    def __reduce__(self) -> tuple[type[InputError], tuple[str]]:
        return InputError, (str(self),)  # The records stay in this process.


def add_batch(
    holder_directory: Path,
    source: Source,
    name: str,
    *,
    accept: bool = False,
    force: bool = False,
    dry_run: bool = False,
    returning: ReturningIdPolicy = "refuse",
    replace: bool = False,
    other_people: bool = False,
    readmit: bool = False,
    offer: Sequence[str] = (),
    new_columns: Sequence[str] | None = (),
    declare_states: bool = False,
    exact_only: bool = False,
) -> AddReport:
    """Ingest `source` and store it as the batch `name`. With `dry_run`, only return the report.

    `returning` selects the handling of IDs that occur in other batches. `accept` allows changes to
    the codebooks, `force` a replacement that loses data, and `readmit` the records of erased
    people. The columns in `offer` must exist. A simulation also offers those `new_columns` that
    exist, or all if that is None; `exact_only` is as in `init_holder`. Raises BatchRejectedError if
    the report has blocking errors.
    """
    require_site_kind(holder_directory, "holder")
    if not (
        0 < len(name) <= _MAX_BATCH_NAME_LENGTH and name.isprintable() and name == name.strip()
    ):
        raise InputError(
            f"{name!r} cannot be a batch's name; use 1 to {_MAX_BATCH_NAME_LENGTH} printable "
            "characters, with no space at either end"
        )
    convert_value("returning", returning, ReturningIdPolicy)
    table = read_table(source)
    with open_locked_store(holder_directory) as store:
        config = load_config(holder_directory)
        addition = _Addition(config, store, name, replace)
        origin = lineage.determine_origin(store, name, config.id_column, returning, other_people)
        can_select = store.accounts.can_new_version_pay(name, origin, CODEBOOK_RHO, config.policy)
        private_options = PrivateOptions(
            CODEBOOK_RHO if can_select else 0,
            store.read_private_encodings(with_unused=True),
            {column for batch in addition.other_private_views for column in batch.cardinalities},
            declare_states,
            exact_only,
        )
        options = IngestOptions(
            config.id_column,
            config.columns,
            returning,
            required_columns=offer,
            optional_columns=config.offer,
            new_columns=new_columns,
            excluded_columns=[*config.columns, *addition.stored_columns],
            id_format_frozen=True,
            private=private_options,
            find_erased_rows=None if readmit else partial(find_erased_rows, store),
        )
        ingested = ingest_table(
            table,
            options,
            addition.retained_encodings,
            addition.other_batches,
            addition.stored_encodings,
        )
        addition.check_columns(ingested)
        if duplicate := addition.find_duplicate(ingested):
            if other_people and not dry_run:
                _commit_other_people(holder_directory, store, duplicate)
            unchanged = IngestedBatch(
                ignored_columns=ingested.ignored_columns, duplicate_of=duplicate
            )
            return AddReport(name, unchanged, changed=other_people and not dry_run)
        lineage.check_origin(store, name, ingested, origin)
        report = addition.build_report(ingested, origin, accept, force)
        if dry_run:
            return report
        if report.blocking_errors:
            raise BatchRejectedError(report)
        with addition.commit_batch(holder_directory, ingested, origin):
            if readmit:
                readmit_people(store, table, ingested.ids)
    return dataclasses.replace(report, changed=True)


def confirm_other_people(holder_directory: Path, name: str) -> None:
    """State that nobody in the stored batch `name` is in another batch that is forgotten."""
    with open_locked_store(holder_directory) as store:
        _commit_other_people(holder_directory, store, name)


def _commit_other_people(holder_directory: Path, store: Store, name: str) -> None:
    batch = store.get_batch_by_name(name)
    with commit_change(holder_directory, store, "other_people", batch=name):
        lineage.state_other_people(store, batch)


def read_ids(config: Config, source: Source) -> Ids:
    """Return the distinct IDs in `source`, sorted and parsed like those of a stored batch."""
    table = read_table(source)
    match = HeaderMatch(table, config.columns, {})
    return RecordIds(table, config.id_column, match, format_frozen=True).get_distinct_ids()


def check_id_column(config: Config, store: Store) -> None:
    """Raise InputError unless the stored IDs were parsed as `config.id_column` specifies.

    IDs that are parsed differently cannot be compared.
    """
    if stale_batches := find_stale_batches(config, store):
        raise InputError(
            f"the IDs of the batch {format_names(stale_batches)} were read with another id_column; "
            "restore it, or first read those files again with --replace"
        )


class _StoredBatchAdapter:
    """Adapts a stored batch to the `PreviousBatch` protocol of `ingest_table`."""

    def __init__(self, store: Store, batch: StoredBatch) -> None:
        self.store, self.batch, self.content_digest = store, batch, batch.content_digest

    def contains_ids(self, ids: Ids) -> NDArray[np.bool_]:
        if self.batch.forgotten:  # Only the digest of its complete ID set remains.
            return np.full(len(ids), self.batch.ids_digest == hash_sorted_ids(ids).hex())
        return is_member(ids, self.store.read_ids(self.batch.uid))


class _Addition:
    """Validates one new batch against the store, and commits it."""

    def __init__(self, config: Config, store: Store, name: str, replace: bool) -> None:
        self.config, self.store, self.name, self.replace = config, store, name, replace
        batches = {batch.name: batch for batch in store.list_batches()}
        if replace and name not in batches:
            raise InputError(
                f"there is no batch {name!r} to replace; the batches are {format_names(batches)}"
            )
        self.stale_batches = find_stale_batches(config, store)
        if not replace:
            check_id_column(config, store)
        self.replaced_batch = batches.pop(name, None)
        self.other_batches = {
            other_name: _StoredBatchAdapter(store, batch) for other_name, batch in batches.items()
        }
        self.other_private_views = [b for b in store.list_batches("private") if b.name != name]
        self.replaced_views = [
            b for b in store.list_batches("private") if b.name == name and replace
        ]
        self.stored_columns = store.read_private_encodings()
        self.stored_encodings = store.read_encodings()
        self.retained_encodings = self.stored_encodings
        if replace:
            remaining_encodings = store.preview_encodings({name: {}})
            # Labels that are pooled in the other batches must be pooled in this one too.
            self.retained_encodings = {
                c: e
                if e.settings.pool_below
                else dataclasses.replace(e, states=remaining_encodings[c].states)
                for c, e in self.stored_encodings.items()
                if c in remaining_encodings
            }

    def check_columns(self, ingested: IngestedBatch) -> None:
        encodings = ingested.encodings
        other_columns = {column for batch in self.other_private_views for column in batch.columns}
        if len({*other_columns, *ingested.codebooks}) > MAX_COLUMNS:
            raise InputError(f"a holder can store at most {MAX_COLUMNS:,} columns; offer fewer")
        for column in _find_edited_columns(encodings, self.retained_encodings):
            stored, edited = self.retained_encodings[column], encodings[column]
            if not _is_declaration_only(stored, edited) and (
                self.replace or _requires_reencoding(stored, edited)
            ):
                affected_batches = [
                    batch.name
                    for batch in self.store.list_batches()
                    if column in batch.cardinalities
                ]
                raise InputError(
                    f"the settings of column {column!r} changed, and stored batches were read with "
                    f"the old ones; restore them, or drop {format_names(affected_batches)} and "
                    "add them again"
                )

    def find_duplicate(self, ingested: IngestedBatch) -> str | None:
        """Return the name of the stored batch that `ingested` duplicates, or None.

        A replacement is never a duplicate: its version would show whether any cell changed.
        """
        if self.replace:
            return None
        if not self.replaced_batch:
            return ingested.duplicate_of
        if not self._has_same_records(ingested):
            raise InputError(
                f"the batch {self.name!r} exists, with other records, columns or settings; "
                "choose another name, or add --replace"
            )
        return self.name

    def build_report(
        self, ingested: IngestedBatch, origin: Origin, accept: bool, force: bool
    ) -> AddReport:
        report = self._compare_codebooks(ingested)
        discarded_batch = self.replaced_batch if self.replace else None
        if discarded_batch and discarded_batch.content_digest == ingested.content_digest:
            discarded_batch = None
        unchecked_batches = [n for n, other in self.other_batches.items() if other.batch.forgotten]
        blocking_errors = [ingested.rejection_reason] if ingested.rejection_reason else []
        if unchecked_batches and origin.skipping and not (origin.other_people or force):
            blocking_errors.append(
                f"IDs of the forgotten {format_names(unchecked_batches)} cannot be skipped, and "
                "would be counted twice; if the file has none of them, add --other-people"
            )
        if not force:
            losses = self._iter_losses(ingested, discarded_batch, report.outdated_columns)
            blocking_errors += [f"{loss}; if that is meant, add --force" for loss in losses]
        format_changes = [
            f'column {column!r} would be read with {setting} = "{value}" from now on, unless you '
            f"set its {setting}"
            for column, encoding in ingested.encodings.items()
            if (old_encoding := self.stored_encodings.get(column))
            for setting, value in encoding.formats.items() - old_encoding.formats.items()
        ]
        changes = report.new_columns, report.new_states, report.new_codebook, report.new_settings
        if not accept and (format_changes or any(changes)):
            blocking_errors += format_changes
            blocking_errors.append("the file brings something new; review it, then add --accept")
        return dataclasses.replace(
            report,
            requires_recount=bool(
                discarded_batch and self.store.list_statistics_tags(discarded_batch.uid)
            ),
            unchecked_batches=unchecked_batches,
            blocking_errors=blocking_errors,
        )

    @contextlib.contextmanager
    def commit_batch(
        self, holder_directory: Path, ingested: IngestedBatch, origin: Origin
    ) -> Iterator[None]:
        """Store `ingested`, and run the block in the same transaction."""
        private, store, config = ingested.private, self.store, self.config
        assert private
        offered = config.select_offered_columns({*self.stored_columns, *private.encodings})
        newly_offered = [column for column in private.encodings if column not in offered]
        old_batch = self.replaced_batch
        keep_exact_view = bool(
            old_batch
            and not (old_batch.forgotten or self.name in self.stale_batches)
            and self._has_same_records(ingested)
        )
        with commit_change(
            holder_directory,
            store,
            "replace" if self.replace else "add",
            ConfigEdit(newly_offered, private.declared_columns),
            batch=self.name,
            rows=ingested.batch.row_count,
            columns=list(private.encodings),
            newly_offered=newly_offered,
            returning=ingested.returning_id_count,
            skipped=ingested.skipped_row_count,
            erased=ingested.erased_row_count,
            other_people=origin.other_people,
            rho=private.spent_rho,
        ):
            store.add_batch(self.name, ingested, origin, keep_exact_view)
            lineage.remove_disproved_overlaps(store, self.name, config.id_column, origin)
            store.accounts.charge_codebooks(self.name, private.spent_rho, config.policy)
            yield

    def _has_same_records(self, ingested: IngestedBatch) -> bool:
        return bool(
            self.replaced_batch
            and ingested.has_digest(self.replaced_batch.content_digest)
            and not _find_edited_columns(ingested.encodings, self.stored_encodings)
        )

    def _iter_losses(
        self,
        ingested: IngestedBatch,
        discarded_batch: StoredBatch | None,
        outdated_columns: Sequence[str],
    ) -> Iterator[str]:
        assert ingested.private
        row_count = ingested.private.announced_row_count
        for old_view in self.replaced_views:
            # Erased people may be absent from the file, so compare with the rows that are left.
            old_row_count = self.store.get_batch_by_name(self.name).row_count
            if row_count < (1 - _MAX_ROW_LOSS_FRACTION) * old_row_count:
                yield f"the file has {row_count:,} rows, and would replace {old_row_count:,}"
            offered = self.config.select_offered_columns(old_view.columns)
            if lost_columns := [c for c in offered if c not in ingested.codebooks]:
                yield f"the file lacks {format_names(lost_columns)}, which the batch has"
        discarded_views = [*self.replaced_views, *filter(None, [discarded_batch])]
        if any(self.store.has_peer_forgotten(view.uid) for view in discarded_views):
            yield (
                "the peer has forgotten its half of the batch, so runs could not use it until the "
                "peer has added those records again"
            )
        for view in self.other_private_views:
            is_irreplaceable = view.forgotten or self.store.has_peer_forgotten(view.uid)
            if is_irreplaceable and not view.cardinalities.keys().isdisjoint(outdated_columns):
                yield (
                    f"noisy runs would lose the forgotten batch {view.name!r}, which was read with "
                    f"other settings of {format_names(outdated_columns)}"
                )

    def _compare_codebooks(self, ingested: IngestedBatch) -> AddReport:
        encodings, old_encodings, codebooks = (
            ingested.encodings,
            self.stored_encodings,
            ingested.codebooks,
        )
        declared_columns = ingested.private.declared_columns if ingested.private else ()
        edited_columns = [
            c for c in _find_edited_columns(encodings, old_encodings) if c not in declared_columns
        ]
        reencoded = {c: encodings[c] for c in edited_columns if c not in self.retained_encodings}
        new_codebook = {
            column: encoding
            for column, encoding in encodings.items()
            if column in old_encodings and column not in reencoded
            if column in declared_columns or not encoding.is_compatible_with(old_encodings[column])
        }
        compatible_columns = [
            c for c in encodings if c in old_encodings and not (c in reencoded or c in new_codebook)
        ]
        labels = {self.name: collect_labels(ingested.batch, encodings)}
        new_encodings = self.store.preview_encodings(labels, encodings)
        comparable_encodings = {
            c: e for c, e in old_encodings.items() if c in compatible_columns or c not in encodings
        }
        return AddReport(
            self.name,
            ingested,
            replaces=self.replace,
            retained_bin_columns=(
                lineage.find_retained_bin_columns(self.store, self.name) if self.replace else ()
            ),
            outdated_columns=[
                column
                for column, (_, private) in codebooks.items()
                if any(column in view.cardinalities for view in self.other_private_views)
                and not is_extension(private, self.stored_columns[column])
            ],
            new_columns={c: both for c, both in codebooks.items() if c not in self.stored_columns},
            new_states=lineage.subtract_states(
                {c: new_encodings[c] for c in compatible_columns}, old_encodings
            ),
            lost_states=lineage.subtract_states(comparable_encodings, new_encodings),
            reencoded=reencoded,
            new_codebook=new_codebook,
            new_settings=[column for column in edited_columns if column in self.retained_encodings],
            absent_columns=[
                c
                for c in self.config.select_offered_columns(self.stored_columns)
                if c not in codebooks
            ],
        )


def _find_edited_columns(
    encodings: Mapping[str, Encoding], stored: Mapping[str, Encoding]
) -> list[str]:
    return [
        column
        for column, encoding in encodings.items()
        if column in stored and not encoding.settings.is_equivalent_to(stored[column].settings)
    ]


def _is_declaration_only(stored: Encoding, edited: Encoding) -> bool:
    """Whether the settings of `stored` and `edited` differ only in their declaration keys.

    The encoder has already validated those against the stored states.
    """
    declaration = {key: getattr(edited.settings, key) for key in DECLARATION_SETTINGS}
    return dataclasses.replace(stored.settings, **declaration).is_equivalent_to(edited.settings)


def _requires_reencoding(stored: Encoding, edited: Encoding) -> bool:
    """Whether the settings of `edited` are known to map stored records to different states.

    Settings may be extended for a later file's spellings, but must not appear to mask a stored
    label.
    """
    old_replacements, new_replacements = stored.settings.replacements, edited.settings.replacements
    fold_case = str.casefold if edited.settings.case == "ignore" else str
    labels = {state: state for state in stored.states}
    spellings = TextMatcher(
        labels, edited.settings, None if stored.kind == "codes" else lambda: "."
    )
    return (
        len(set(map(fold_case, labels))) < len(labels)
        or any(new_replacements.get(text) != label for text, label in old_replacements.items())
        or any(
            spellings.find_by_text(text)
            or (
                new_replacements[text] != text
                and spellings.find_by_value(text) not in (None, new_replacements[text])
            )
            for text in new_replacements
            if text not in old_replacements
        )
    )
