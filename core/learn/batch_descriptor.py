"""Descriptors of the batches that each holder offers, and consistency checks on the two lists."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from duobayes.core.errors import InputError, ProtocolError
from duobayes.core.limits import MAX_COLUMNS, MAX_ROWS, MAX_STATES
from duobayes.core.text import format_names

REMOVED_STATE = 255
IDENTITY_MAPPING = bytes(range(MAX_STATES))


class StatisticsTag(NamedTuple):
    """Identifies the run that computed stored shares of a batch's moments.

    If `confirmed`, the peer is known to hold the matching shares. States are indexed as in
    `revision` of the batch. If `match_forgotten`, the run used open matching, and this holder has
    since forgotten which rows matched.
    """

    tag: str
    peer_uid: str
    confirmed: bool
    revision: int = 0
    match_forgotten: bool = False


class Renumbering(NamedTuple):
    """`new_indices[s]` is the index of `column`'s old state s in `revision`, or `REMOVED_STATE`."""

    revision: int
    column: str
    new_indices: bytes


@dataclass(frozen=True)
class BatchDescriptor:
    """Describes one holder's part of a batch. The fields from `uid` on go to the peer only.

    The batch may have people in common with the batches in `overlaps`. If `skips_returning`, it was
    added without the people in earlier batches. Both depend on options only, not on any record.
    `missing_states` has each column's state for empty cells, for a plan that skips them.
    `renumberings` go back to the revision of the oldest of `tags`. The current `revision` is never
    sent.
    """

    name: str
    row_count: int
    cardinalities: Mapping[str, int]
    forgotten: bool = False
    uid: str = ""
    tags: Sequence[StatisticsTag] = ()
    overlaps: Sequence[str] = ()
    skips_returning: bool = False
    missing_states: Mapping[str, int] = field(default_factory=dict)
    revision: int = 0
    renumberings: Sequence[Renumbering] = ()

    def __post_init__(self) -> None:
        check_batch_size(self.row_count, self.cardinalities, self.missing_states, MAX_COLUMNS)

    def compose_renumberings(self, since_revision: int) -> dict[str, bytes]:
        """Return each renumbered column's map from state indices at `since_revision` to current."""
        mappings: dict[str, bytes] = {}
        for renumbering in self.renumberings:
            if renumbering.revision > since_revision:
                table = renumbering.new_indices[:MAX_STATES].ljust(256, bytes([REMOVED_STATE]))
                mappings[renumbering.column] = mappings.get(
                    renumbering.column, IDENTITY_MAPPING
                ).translate(table)
        return mappings


DescriptorsByHolder = Mapping[str, Sequence[BatchDescriptor]]
"""Each holder's batches, by holder name. The holder whose name sorts first has party ID 0."""


def check_batch_size(
    row_count: int,
    cardinalities: Mapping[str, int],
    missing_states: Mapping[str, int],
    max_columns: int,
) -> None:
    """Raise a ProtocolError if another site describes a batch with impossible dimensions."""
    if not 1 <= row_count <= MAX_ROWS:
        raise ProtocolError(f"a batch is described with {row_count} rows")
    # A private codebook adds the missing state to those that are declared.
    has_valid_states = all(
        missing_states.get(name, 0) < r <= MAX_STATES + 1 for name, r in cardinalities.items()
    )
    if (
        len(cardinalities) > max_columns
        or not has_valid_states
        or missing_states.keys() - cardinalities.keys()
    ):
        raise ProtocolError("a batch is described with too many columns or impossible states")


def compute_max_records_per_person(batches: Sequence[BatchDescriptor]) -> int:
    """Return an upper bound on the number of one holder's `batches` that contain one person.

    The last batch that contains a person overlaps all earlier batches that do.
    """
    overlap_counts = (
        sum(other.name in batch.overlaps or batch.name in other.overlaps for other in batches[:end])
        for end, batch in enumerate(batches)
    )
    return 1 + max(overlap_counts, default=0)


def get_column_owners(descriptors: DescriptorsByHolder) -> dict[str, str]:
    """Map each offered column to its holder. Raise if both holders offer the same column."""
    first, second = (
        {column: holder for batch in descriptors[holder] for column in batch.cardinalities}
        for holder in sorted(descriptors)
    )
    if duplicate_columns := [name for name in first if name in second]:
        raise InputError(
            f"both holders offer {format_names(duplicate_columns)}, but a variable belongs to one "
            "holder; one of them must rename that column or take it out of its `offer`"
        )
    return first | second


def check_id_formats(id_formats: Mapping[str, Sequence[str]]) -> None:
    (first, first_format), (second, second_format) = id_formats.items()
    if tuple(first_format) != tuple(second_format):
        raise InputError(
            f"{first} reads the parts of its IDs as {format_names(first_format)} and {second} as "
            f"{format_names(second_format)}, so few would match; agree on one way, and have one "
            "of them change id_column and read its data again"
        )


def check_batch_names(descriptors: DescriptorsByHolder) -> None:
    names = {holder: [batch.name for batch in batches] for holder, batches in descriptors.items()}
    for holder, peer in (sorted(names), sorted(names, reverse=True)):
        if len(set(names[holder])) < len(names[holder]):
            raise ProtocolError(f"{holder} lists a batch twice")
        if unpaired_names := sorted(set(names[holder]) - set(names[peer])):
            raise InputError(
                f"only {holder} has the batch {format_names(unpaired_names)}; {peer} must add its "
                f"part under that name (a file of IDs alone will do), or {holder} must drop it"
            )
