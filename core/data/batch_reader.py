"""Reads successive sources into in-memory batches that share one codebook."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from duobayes.core.batch import Batch
from duobayes.core.data.columns.encoding import Encoding
from duobayes.core.data.columns.header_match import HeaderMatch, list_candidate_headers
from duobayes.core.data.columns.id_parts import IdColumns, parse_id_parts
from duobayes.core.data.columns.identifiers import RecordIds
from duobayes.core.data.columns.settings import parse_settings
from duobayes.core.data.files.data_source import Source
from duobayes.core.data.files.read_table import read_table
from duobayes.core.data.ingestion import (
    IngestedBatch,
    IngestOptions,
    ReturningIdPolicy,
    ingest_table,
)
from duobayes.core.data.private_records import PrivateOptions
from duobayes.core.data.text_table import TextTable
from duobayes.core.errors import InputError
from duobayes.core.validation import convert_value

_log = logging.getLogger(__name__)


class BatchReader:
    """Reads the `requested_columns`, or all usable columns if it is None. Logs any warnings.

    With a `codebook_rho`, the batches and `encodings` are under private codebooks of that cost.
    """

    def __init__(
        self,
        id_column: IdColumns | None = None,
        requested_columns: Sequence[str] | None = None,
        settings: Mapping[str, Mapping[str, Any]] = {},
        returning: ReturningIdPolicy = "refuse",
        codebook_rho: float = 0.0,
    ) -> None:
        self.encodings: dict[str, Encoding] = {}
        self._exact_encodings: dict[str, Encoding] = {}
        self._codebook_rho = codebook_rho
        self.column_names: list[str] = []
        self._id_column = None if id_column is None else tuple(map(str, parse_id_parts(id_column)))
        self._requested_columns = requested_columns
        self._returning: ReturningIdPolicy = convert_value(
            "returning", returning, ReturningIdPolicy
        )
        self._settings = parse_settings(settings)
        self._excluded_columns: set[str] = set()
        self._previous_batches: dict[str, IngestedBatch] = {}

    def read_batch(self, source: Source) -> Batch:
        """Read `source` as the next batch, which has no rows if it only repeats earlier records."""
        headers = list_candidate_headers(self._id_column, self._requested_columns, self._settings)
        ingested = self.add_table(read_table(source, headers))
        return (ingested.private or ingested).batch

    def match_header(self, table: TextTable) -> HeaderMatch:
        return HeaderMatch(table, self._settings, self.encodings)

    def read_record_ids(self, table: TextTable) -> RecordIds | None:
        """Return the IDs of a `table` already passed to `add_table`; None without an ID column."""
        return (
            RecordIds(table, self._id_column, self.match_header(table), True)
            if self._id_column
            else None
        )

    def add_table(self, table: TextTable) -> IngestedBatch:
        options = IngestOptions(
            self._id_column,
            self._settings,
            self._returning,
            optional_columns=self._requested_columns or self.encodings,
            new_columns=() if self._requested_columns else None,
            excluded_columns=self._excluded_columns.intersection(table.names),
            id_format_frozen=bool(self._previous_batches),
            private=PrivateOptions(self._codebook_rho, self.encodings, self.encodings)
            if self._codebook_rho
            else None,
        )
        ingested = ingest_table(table, options, self._exact_encodings, self._previous_batches)
        if not ingested.batch.row_count:
            return ingested
        self.column_names += [*table.names, *ingested.encodings, *ingested.codebooks]
        if ingested.duplicate_of:
            _log.warning("%s repeats an earlier batch, and changes nothing", table.origin)
            return IngestedBatch()
        if ingested.rejection_reason:
            raise InputError(ingested.rejection_reason)
        for warning in ingested.list_warnings(is_noisy=bool(self._codebook_rho)):
            _log.warning("%s", warning)
        self._excluded_columns.update(ingested.omitted_columns)
        self.encodings |= (ingested.private or ingested).encodings
        self._exact_encodings |= ingested.encodings
        if self._id_column:
            self._id_column = ingested.id_column
            self._previous_batches[f"batch {len(self._previous_batches) + 1}"] = ingested
        return ingested
