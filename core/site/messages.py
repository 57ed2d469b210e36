"""The messages between sites, as plain types. proto/holder.proto documents each field."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Self

from msgspec import Struct, json

from duobayes.core.errors import (
    DuobayesError,
    InputError,
    ProtocolError,
    RefusedError,
    UnavailableError,
)
from duobayes.core.learn.batch_descriptor import BatchDescriptor, check_batch_size
from duobayes.core.learn.catalog import BatchMetadata, Catalog
from duobayes.core.learn.merge.plaintext_merge import merge_metadata
from duobayes.core.learn.privacy.budget import PrivacyParameters
from duobayes.core.learn.search.queries import Selection, Step, StepResults
from duobayes.core.limits import MAX_COLUMNS
from duobayes.core.progress import Progress
from duobayes.core.text import escape_control_characters

PROTOCOL_VERSION = 4
"""Incremented whenever a message, or the meaning of any byte on the link, changes."""

MAX_NAME_LENGTH = 200
_MAX_TEXT_LENGTH = 2000
_ERROR_TYPES = (ProtocolError, InputError, RefusedError, UnavailableError)


def sanitize_text(text: str) -> str:
    """Truncate and escape remote `text`, against terminal and log injection and disk exhaustion."""
    return escape_control_characters(text[:_MAX_TEXT_LENGTH])


class Failure(Struct, frozen=True):
    kind: int = 0
    message: str = ""
    rule: str = ""
    holder: str = ""

    @classmethod
    def from_error(cls, error: DuobayesError, holder: str) -> Self:
        kind = next(
            (
                index
                for index, error_type in enumerate(_ERROR_TYPES)
                if isinstance(error, error_type)
            ),
            0,
        )
        rule, text = (error.rule, error.message) if isinstance(error, RefusedError) else ("", error)
        message = ". ".join([str(text), *getattr(error, "__notes__", ())])
        return cls(kind, sanitize_text(message), rule, holder)

    def to_error(self) -> DuobayesError:
        holder, message = sanitize_text(self.holder), sanitize_text(self.message)
        error_type: type[DuobayesError] = dict(enumerate(_ERROR_TYPES)).get(
            self.kind, ProtocolError
        )
        if error_type is RefusedError:
            return RefusedError(sanitize_text(self.rule), f"{holder} refused: {message}")
        return error_type(f"{holder} reports: {message}")


class Description(Struct, frozen=True):
    protocol: int = PROTOCOL_VERSION
    batches: Sequence[BatchDescriptor] = ()
    peer_fingerprint: str = ""
    can_connect: bool = False
    failure: Failure | None = None
    id_format: Sequence[str] = ()
    refusing_rules: Mapping[str, bool] = {}


class Start(Struct, frozen=True):
    run_id: str
    study: str
    plan: str
    skip_absent_columns: bool = False
    last_inputs_digest: str = ""
    peer_fingerprint: str = ""
    dry_run: bool = False
    signed_hash: bytes = b""
    protocol: int = PROTOCOL_VERSION
    receipt: bytes = b""


class Connect(Struct, frozen=True):
    is_initiator: bool


class Decide(Struct, frozen=True):
    digest: bytes

    @classmethod
    def from_step(cls, step: Step) -> Self:
        # Budget fractions are floats, whose last bit can differ between machines.
        queries = [query._replace(budget_fraction=0) for query in step]
        return cls(hashlib.sha256(json.encode(queries)).digest())


class Finish(Struct, frozen=True):
    pass


class Accepted(Struct, frozen=True):
    can_connect: bool
    signed_hash: bytes


class Receipt(Struct, frozen=True):
    content: bytes

    def __post_init__(self) -> None:
        if len(self.content) > _MAX_TEXT_LENGTH:
            raise ProtocolError("a holder's receipt is too long")


class Ready(Struct, frozen=True):
    """`batches` is empty if the inputs are unchanged since the study's last run."""

    inputs_digest: str
    plan: str
    owners: Mapping[str, str]
    batches: Sequence[BatchMetadata] = ()
    merged: bool = False
    dropped_rows: int = 0
    privacy_parameters: PrivacyParameters = PrivacyParameters()
    warnings: Sequence[str] = ()

    def build_catalog(self) -> Catalog:
        """Validate `batches`, and return the catalog that the holders' search uses."""
        if not self.batches:
            raise ProtocolError("a run is described without any batch")
        for batch in self.batches:
            for row_count in (batch.row_count, *batch.holder_row_counts.values()):
                check_batch_size(
                    row_count, batch.cardinalities, batch.missing_states, 2 * MAX_COLUMNS
                )
            if batch.noisy and not batch.holder_row_counts:
                raise ProtocolError("a noisy run is described without the holders' sizes")
        merged_batches = [merge_metadata(self.batches, self.dropped_rows)] if self.merged else None
        return Catalog(merged_batches or self.batches)


class DryRunResult(Struct, frozen=True):
    ready: Ready = Ready("", "", {})
    refusal: Failure | None = None


class Selections(Struct, frozen=True):
    selections: Sequence[int]

    @classmethod
    def from_results(cls, results: StepResults) -> Self:
        triples = (
            (index, *selection)
            for index, selections in enumerate(results)
            for selection in selections
        )
        return cls(tuple(index for triple in triples for index in triple))

    def to_results(self, step: Step) -> StepResults:
        results: list[list[Selection]] = [[] for _ in step]
        for query_index, entry_index, candidate_index in zip(
            *(self.selections[offset::3] for offset in range(3)), strict=False
        ):
            entries = step[query_index].entries if query_index < len(step) else ()
            if entry_index >= len(entries) or candidate_index >= entries[entry_index].size:
                raise ProtocolError("the holders selected a candidate that is not in the query")
            results[query_index].append(Selection(entry_index, candidate_index))
        return results


class Outcome(Struct, frozen=True):
    bytes_sent: int
    round_trips: int
    states: Mapping[str, Sequence[str]] = {}
    counts: Sequence[int] = ()
    disclosed: Sequence[str] = ()
    grades: Sequence[int] = ()
    signed_hash: bytes = b""


class Frame(Struct, frozen=True):
    message_index: int = 0
    data: bytes = b""
    has_more: bool = False
    failure: Failure | None = None
    heartbeat: bool = False


class Manifest(Struct, frozen=True):
    request_digest: str
    batches: Sequence[BatchDescriptor]
    min_cell: int = 1
    id_format: Sequence[str] = ()
    signed_hash: bytes = b""
    receipt: bytes = b""

    def __post_init__(self) -> None:
        if not 1 <= self.min_cell < 1 << 30:
            raise ProtocolError("the peer asks for an impossible min_cell")
        # The `uid` values are written to the store.
        if not all(0 < len(batch.uid) <= MAX_NAME_LENGTH for batch in self.batches):
            raise ProtocolError("the peer describes a batch without a proper identifier")


Instruction = Start | Connect | Decide | Finish
Report = Accepted | Receipt | Ready | DryRunResult | Selections | Outcome | Progress | Failure
