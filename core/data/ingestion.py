"""Ingestion of a table as a batch, checked against the previous batches.

Every command that reads records calls `ingest_table`. It optionally skips returning IDs, selects
and encodes the columns, and detects a duplicate batch. It stores nothing.
"""

import dataclasses
import functools
import hashlib
import json
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from duobayes.core.batch import Batch, Codes
from duobayes.core.data.columns.cell_reader import CellReader
from duobayes.core.data.columns.column_encoder import ColumnEncoder
from duobayes.core.data.columns.encoding import Encoding, FixedSettingError, UnusableColumnError
from duobayes.core.data.columns.header_match import HeaderMatch
from duobayes.core.data.columns.id_parts import IdColumns
from duobayes.core.data.columns.identifiers import Ids, RecordIds, is_member, shrink_itemsize
from duobayes.core.data.columns.settings import ColumnSettings
from duobayes.core.data.private_records import (
    Codebooks,
    PrivateOptions,
    PrivateRecords,
    encode_privately,
)
from duobayes.core.data.text_table import Index, TextTable
from duobayes.core.errors import InputError

ReturningIdPolicy = Literal["refuse", "skip", "new"]
_FREE_TEXT_REASON = (
    "it has many different values and none is frequent, like an ID, dates or free text; group them "
    'with a prefix, a mapping or a unit such as date_unit = "year"'
)


@dataclass(frozen=True)
class IngestOptions:
    """Options of `ingest_table`. `returning` is the policy for IDs that previous batches have.

    The `required_columns` must exist, and the `optional_columns` are read if they do. Of the
    remaining columns that are not `excluded_columns`, the `new_columns` are read, or all usable
    ones if that is None. With `id_format_frozen`, an ambiguous date format in the ID is not
    inferred from the table. `find_erased_rows` returns a mask of the rows to leave out.

    Without `private`, an unusable column that is requested by name is an error. With it, the
    records are also encoded privately, and no cell decides whether that succeeds.
    """

    id_column: IdColumns | None = None
    settings: Mapping[str, ColumnSettings] = field(default_factory=dict)
    returning: ReturningIdPolicy = "refuse"
    required_columns: Collection[str] = ()
    optional_columns: Collection[str] = ()
    new_columns: Collection[str] | None = None
    excluded_columns: Collection[str] = ()
    id_format_frozen: bool = False
    private: PrivateOptions | None = None
    find_erased_rows: Callable[[TextTable, RecordIds], NDArray[np.bool_]] | None = None


class PreviousBatch(Protocol):
    """The view of a previous batch that is needed to avoid counting its records twice."""

    @property
    def content_digest(self) -> str: ...

    def contains_ids(self, ids: Ids) -> NDArray[np.bool_]: ...


@dataclass(frozen=True, eq=False)
class IngestedBatch:
    """The result of `ingest_table`. `batch` has no rows if all of them were skipped.

    With an ID column, the records are sorted by `ids`. `returning_id_count` counts the IDs that
    previous batches also have, and `rejection_reason` is set if the policy refuses them.
    `duplicate_of` names a previous batch with identical records. `batch` and `encodings` are
    under the exact codebooks, which cannot read the `unusable_columns`. `id_column` includes any
    inferred date format, so that later files are read the same way. `id_warnings` matter only for
    ID matching.
    """

    batch: Batch = field(default_factory=lambda: Batch(0, {}, {}))
    ids: Ids = field(default_factory=lambda: np.empty(0, "S1"))
    encodings: dict[str, Encoding] = field(default_factory=dict)
    ignored_columns: list[str] = field(default_factory=list)
    unusable_columns: dict[str, str] = field(default_factory=dict)
    table_notes: Sequence[str] = ()
    notes: list[str] = field(default_factory=list)
    private: PrivateRecords | None = None
    id_column: tuple[str, ...] = ()
    id_warnings: list[str] = field(default_factory=list)
    skipped_row_count: int = 0
    erased_row_count: int = 0
    returning_id_count: int = 0
    rejection_reason: str | None = None
    duplicate_of: str | None = None

    @cached_property
    def content_digest(self) -> str:
        """A SHA-256 digest of the records, which holders store.

        It does not depend on the file's format or row order, or on the state indices that other
        batches have assigned.
        """
        return self._compute_digest(lambda states, present: sorted(states[n] for n in present))

    def has_digest(self, digest: str) -> bool:
        """Whether `digest` is `content_digest` or the legacy digest of these records.

        A batch forgotten in format 1 has the legacy digest, which depends on the state indices.
        """
        return digest == self.content_digest or digest == self._legacy_digest

    @cached_property
    def _legacy_digest(self) -> str:
        return self._compute_digest(lambda states, present: states[: present[-1] + 1])

    def _compute_digest(
        self, select_labels: Callable[[Sequence[str], list[int]], Sequence[str]]
    ) -> str:
        # Imported here, since plaintext learning seldom needs it and it loads cryptography.
        from duobayes.core.mpc.psi.set_equality import hash_sorted_ids

        digest = hashlib.sha256(hash_sorted_ids(self.ids))
        for name, codes in sorted(self.batch.codes.items()):
            states = self.encodings[name].states
            labels = select_labels(states, self.batch.list_observed_states(name))
            label_indices = bytes(labels.index(state) if state in labels else 0 for state in states)
            digest.update(json.dumps([name, labels]).encode())
            digest.update(codes.tobytes().translate(label_indices.ljust(256)))
        return digest.hexdigest()

    @cached_property
    def codebooks(self) -> dict[str, Codebooks]:
        """Both codebooks of each stored column, if the batch was encoded privately too."""
        encodings = self.private.encodings if self.private else {}
        return {name: Codebooks(self.encodings.get(name), e) for name, e in encodings.items()}

    @property
    def omitted_columns(self) -> dict[str, str]:
        """The reason for each column that is under neither codebook."""
        return {c: reason for c, reason in self.unusable_columns.items() if c not in self.codebooks}

    def contains_ids(self, ids: Ids) -> NDArray[np.bool_]:
        return is_member(ids, self.ids)

    def list_warnings(self, is_noisy: bool) -> list[str]:
        """Return the notes on the private codebooks if `is_noisy`, or else on the exact ones."""
        warnings = [f"column {c!r} is left out: {text}" for c, text in self.omitted_columns.items()]
        if is_noisy and self.private:
            return [*warnings, *self.table_notes, *self.private.notes]
        return [*warnings, *self.table_notes, *self.notes]


def ingest_table(
    table: TextTable,
    options: IngestOptions,
    known_encodings: Mapping[str, Encoding] = {},
    previous_batches: Mapping[str, PreviousBatch] = {},
    replaced_encodings: Mapping[str, Encoding] = {},
) -> IngestedBatch:
    """Encode `table` as a batch according to `options`.

    Columns in `known_encodings`, which come from the `previous_batches`, keep their names and
    codebook. Columns in `replaced_encodings`, those of a batch being replaced, keep their formats.
    """
    private_encodings = options.private.known_encodings if options.private else {}
    header_match = HeaderMatch(table, options.settings, {**private_encodings, **known_encodings})
    encode_table = functools.partial(
        _encode_columns, header_match, options, known_encodings, replaced_encodings, table.row_count
    )
    if options.id_column is None:
        return encode_table(table, (), None)
    record_ids = RecordIds(table, options.id_column, header_match, options.id_format_frozen)
    ids, order = record_ids.sort_ids()
    is_erased = is_skipped = np.zeros(len(ids), np.bool_)
    if options.find_erased_rows:
        is_erased = options.find_erased_rows(table, record_ids)[order]
    if options.returning == "skip":
        is_skipped = _find_returning_ids(ids, previous_batches) & ~is_erased
    if not (is_retained := ~(is_erased | is_skipped)).all():
        # Rows are left out before encoding, so that they add no states.
        retained_rows = np.sort(order[is_retained])
        table, ids = table.take_rows(retained_rows), shrink_itemsize(ids[is_retained])
        order = np.searchsorted(retained_rows, order[is_retained])
    ingested = dataclasses.replace(
        encode_table(table, record_ids.headers, order),
        ids=ids,
        id_column=tuple(map(str, record_ids.parts)),
        id_warnings=list(record_ids.iter_warnings()),
        skipped_row_count=int(is_skipped.sum()),
        erased_row_count=int(is_erased.sum()),
    )
    is_returning, rejection_reason, duplicate_of = (
        _find_returning_ids(ingested.ids, previous_batches),
        None,
        None,
    )
    if len(ids) and is_returning.all() and options.returning != "new":
        duplicates = (
            n for n, batch in previous_batches.items() if ingested.has_digest(batch.content_digest)
        )
        duplicate_of = next(duplicates, None)
    if is_returning.any() and options.returning == "refuse":
        rejection_reason = (
            f"IDs such as {ingested.ids[is_returning.argmax()].decode()!r} are in other batches, "
            "and would be counted twice; add --returning skip to leave them out, or --returning "
            "new if they are new observations"
        )
    return dataclasses.replace(
        ingested,
        returning_id_count=int(is_returning.sum()),
        rejection_reason=rejection_reason,
        duplicate_of=duplicate_of,
    )


def _find_returning_ids(
    ids: Ids, previous_batches: Mapping[str, PreviousBatch]
) -> NDArray[np.bool_]:
    is_returning = np.zeros(len(ids), np.bool_)
    for batch in previous_batches.values():
        is_returning |= batch.contains_ids(ids)
    return is_returning


def _select_columns(
    table: TextTable, header_match: HeaderMatch, id_headers: Collection[str], options: IngestOptions
) -> dict[str, bool]:
    """Map the header of each column to read to whether it was requested by name."""
    requested_headers = {
        header_match.require_header(name) for name in options.required_columns
    } | header_match.find_headers(options.optional_columns)
    for header in requested_headers.intersection(id_headers):
        raise InputError(f"column {header!r} holds the IDs, so it cannot be a variable")
    new_headers = (
        set(table.names) - set(id_headers) - header_match.find_headers(options.excluded_columns)
    )
    if options.new_columns is not None:
        requested_headers |= new_headers & header_match.find_headers(options.new_columns)
        new_headers = set()
    return {
        header: header in requested_headers
        for header in table.names
        if header in requested_headers or header in new_headers
    }


def _encode_columns(
    header_match: HeaderMatch,
    options: IngestOptions,
    known_encodings: Mapping[str, Encoding],
    replaced_encodings: Mapping[str, Encoding],
    announced_row_count: int,
    table: TextTable,
    id_headers: Collection[str],
    order: Index | None,
) -> IngestedBatch:
    selected_columns = _select_columns(table, header_match, id_headers, options)
    matches = {header: header_match.columns[header] for header in selected_columns}
    private = None
    if options.private and not options.private.exact_only:
        private = encode_privately(
            {m.name: CellReader(table.columns[h], m.settings) for h, m in matches.items()},
            table.row_count,
            announced_row_count,
            options.private,
            [matches[h].name for h, is_requested in selected_columns.items() if not is_requested],
        )
        private = private if order is None else private.take_rows(order)
    codes: dict[str, Codes] = {}
    encodings: dict[str, Encoding] = {}
    unusable_columns, notes = {}, []
    for header, (name, settings, _) in matches.items() if table.row_count else ():
        if private and name in private.declared_columns:
            settings = private.encodings[name].settings
        known_encoding = known_encodings.get(name)
        encoder = ColumnEncoder(
            name, table.columns[header], settings, known_encoding, replaced_encodings.get(name)
        )
        try:
            if private and name in private.free_text_columns:
                raise UnusableColumnError(_FREE_TEXT_REASON)
            if known_encoding:
                known_encoding.check_settings(settings)
            if header in table.column_errors:
                raise UnusableColumnError(table.column_errors[header])
            encodings[name], file_order_codes = encoder.encode_column()
        except UnusableColumnError as error:
            if selected_columns[header] and (not private or isinstance(error, FixedSettingError)):
                raise InputError(
                    f"column {name!r} of {table.origin} is unusable: {error}"
                ) from None
            unusable_columns[name] = str(error)
            continue
        codes[name] = file_order_codes if order is None else file_order_codes.take(order)
        notes += [f"column {name!r}: {note}" for note in encoder.notes]
    if options.private and not private:
        names_only = {name: Encoding(name, (), e.settings) for name, e in encodings.items()}
        private = PrivateRecords(Batch(0, {}, {}), announced_row_count, names_only)
    return IngestedBatch(
        Batch(table.row_count, codes, {name: len(e.states) for name, e in encodings.items()}),
        encodings=encodings,
        ignored_columns=[h for h in table.names if h not in matches and h not in id_headers],
        unusable_columns=unusable_columns,
        table_notes=table.notes,
        notes=notes,
        private=private,
    )
