"""The sampling merge of Zeng, Xiang and Pacekajus (their Fig. 1), as a two-party protocol.

Rows are joined on both parties' keys. `plaintext_merge` is the plaintext reference.

Input: each party's columns of the two sets.
Output: a count provider over the merged rows; imputed values and validity flags stay shared.
Revealed: the number of dropped rows, and shuffled permutations.
Cost: see docs/internals/merge-protocol.md.
"""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from duobayes.core.batch import Batch, compute_max_cardinalities
from duobayes.core.errors import InputError, ProtocolError
from duobayes.core.learn.catalog import BatchMetadata
from duobayes.core.learn.counts.moments import CountProvider
from duobayes.core.learn.counts.shared_rows import SharedRows, SharedRowsCountProvider
from duobayes.core.learn.disclosure import Disclosure
from duobayes.core.learn.merge.plaintext_merge import (
    MERGE_ERROR_HINT,
    compute_join_keys,
    merge_metadata,
)
from duobayes.core.mpc.circuits.comparison import split_bits
from duobayes.core.mpc.circuits.conversions import convert_to_arithmetic, convert_to_residues
from duobayes.core.mpc.oblivious.gather import gather_rows
from duobayes.core.mpc.oblivious.hot_deck import DonorGroups
from duobayes.core.mpc.oblivious.shuffle import SharedColumn, compute_index_bits
from duobayes.core.mpc.products.vector_groups import ScalarProducts
from duobayes.core.mpc.session import Session
from duobayes.core.mpc.shares import BooleanShares

MAX_MERGED_ROWS = 500_000
MAX_IMPUTED_CELLS = 20_000_000
"""All rows times the columns that either set lacks."""


class _BitField(NamedTuple):
    """The position of a column's values in the 64-bit words that are copied from donors."""

    name: str
    word_index: int
    shift: int
    bit_width: int


def check_merge_size(batches: Sequence[BatchMetadata]) -> None:
    """Raise an InputError if a private merge of `batches` would exceed the size limits."""
    metadata = merge_metadata(batches, dropped_row_count=0)
    if not metadata.imputed_columns:
        return
    max_row_count = min(MAX_MERGED_ROWS, MAX_IMPUTED_CELLS // len(metadata.imputed_columns))
    if metadata.row_count > max_row_count:
        raise InputError(
            f"the batches have {metadata.row_count:,} rows, and with "
            f"{len(metadata.imputed_columns)} of the columns to fill in, a private sampling merge "
            f"takes at most {max_row_count:,}; {MERGE_ERROR_HINT}"
        )


def run_private_merge(
    session: Session,
    local_batches: Sequence[Batch],
    peer_set_cardinalities: Sequence[Mapping[str, int]],
    make_products: Callable[[Batch], ScalarProducts],
) -> tuple[CountProvider, int]:
    """Return the count provider of the merged rows, and the number of dropped rows.

    `local_batches` has this party's columns of the two sets, and `peer_set_cardinalities` the
    cardinalities of the peer's columns in each.
    """
    shared_rows, dropped_row_count = merge_rows(session, local_batches, peer_set_cardinalities)
    return SharedRowsCountProvider(session, shared_rows, make_products), dropped_row_count


def merge_rows(
    session: Session,
    local_batches: Sequence[Batch],
    peer_set_cardinalities: Sequence[Mapping[str, int]],
) -> tuple[SharedRows, int]:
    """Return all rows of the first set and then of the second, and how many are marked invalid."""
    total_row_count = local_batches[0].row_count + local_batches[1].row_count
    row_slices = (
        slice(0, local_batches[0].row_count),
        slice(local_batches[0].row_count, total_row_count),
    )
    local_set_cardinalities = [batch.cardinalities for batch in local_batches]
    cardinalities_by_party = (
        [local_set_cardinalities, peer_set_cardinalities]
        if session.party_id == 0
        else [peer_set_cardinalities, local_set_cardinalities]
    )
    key_bit_widths = [
        _compute_key_bit_width(set_cardinalities, total_row_count)
        for set_cardinalities in cardinalities_by_party
    ]

    local_cardinalities, peer_cardinalities = (
        compute_max_cardinalities(local_set_cardinalities),
        compute_max_cardinalities(peer_set_cardinalities),
    )
    cardinalities = local_cardinalities | peer_cardinalities
    codes = {name: np.zeros(total_row_count, np.uint8) for name in local_cardinalities}
    for batch, row_slice in zip(local_batches, row_slices, strict=True):
        for name, values in batch.codes.items():
            codes[name][row_slice] = values

    names = [
        {*local_set_cardinalities[set_index], *peer_set_cardinalities[set_index]}
        for set_index in (0, 1)
    ]
    missing_columns = [names[1] - names[0], names[0] - names[1]]
    # A column with one state has nothing to copy or to hide.
    fields = [
        _allocate_bit_fields({n: cardinalities[n] for n in sorted(columns) if cardinalities[n] > 1})
        for columns in missing_columns
    ]
    lacks_donor = session.share_public_values(BooleanShares, np.zeros(total_row_count))
    if any(missing_columns):
        # As a donor, each row supplies the columns that the other set lacks.
        words = _pack_donor_words(local_batches, row_slices, fields[::-1])
        groups = DonorGroups(
            session,
            compute_join_keys(*local_batches),
            key_bit_widths,
            local_batches[0].row_count,
            words,
        )
        recipients = slice(
            0 if missing_columns[0] else local_batches[0].row_count,
            total_row_count if missing_columns[1] else local_batches[0].row_count,
        )
        donor_indices, lacks_donor[recipients] = groups.sample_donors(recipients)
        imputed_words = session.share_public_values(
            BooleanShares, np.zeros((len(words), total_row_count))
        )
        if words:
            imputed_words[:, recipients] = gather_rows(session, words, donor_indices)
        for row_slice, set_fields in zip(row_slices, fields, strict=True):
            for name, word_index, shift, bit_width in set_fields:
                cardinality = local_cardinalities[name] = peer_cardinalities[name] = cardinalities[
                    name
                ]
                bits = split_bits(imputed_words[word_index, row_slice] >> shift, bit_width)
                column = codes.setdefault(name, np.zeros(total_row_count, np.uint8))
                column[row_slice] = convert_to_residues(session, bits, cardinality)

    dropped_row_count = _reveal_dropped_row_count(session, lacks_donor)
    validity_shares = (
        (lacks_donor ^ session.share_public_values(BooleanShares, 1)).words.astype(np.uint8)
        if dropped_row_count
        else None
    )
    return SharedRows(
        Batch(total_row_count, codes, local_cardinalities), peer_cardinalities, validity_shares
    ), dropped_row_count


def _compute_key_bit_width(set_cardinalities: Sequence[Mapping[str, int]], row_count: int) -> int:
    """Return the bit width of a party's join key, from its maximum number of distinct keys."""
    first, second = set_cardinalities
    key_space_size = math.prod(max(first[name], second[name]) for name in first if name in second)
    return (min(row_count, key_space_size) - 1).bit_length()


def _allocate_bit_fields(cardinalities: Mapping[str, int]) -> list[_BitField]:
    fields, word_index, shift = [], 0, 0
    for name, cardinality in cardinalities.items():
        bit_width = compute_index_bits(cardinality)
        if shift + bit_width > 64:
            word_index, shift = word_index + 1, 0
        fields.append(_BitField(name, word_index, shift, bit_width))
        shift += bit_width
    return fields


def _pack_donor_words(
    local_batches: Sequence[Batch],
    row_slices: Sequence[slice],
    fields: Sequence[Sequence[_BitField]],
) -> list[SharedColumn[BooleanShares]]:
    """Pack each set's `fields` into its rows. The owner's value and the peer's 0 are XOR shares."""
    word_bit_widths: dict[int, int] = {}
    for _, word_index, shift, bit_width in itertools.chain(*fields):
        word_bit_widths[word_index] = max(word_bit_widths.get(word_index, 0), shift + bit_width)
    words = np.zeros((len(word_bit_widths), row_slices[1].stop), np.uint64)
    for batch, row_slice, set_fields in zip(local_batches, row_slices, fields, strict=True):
        for name, word_index, shift, _ in set_fields:
            if name in batch.codes:
                words[word_index, row_slice] |= batch.codes[name].astype(np.uint64) << shift
    return [*map(SharedColumn, BooleanShares(words), word_bit_widths.values())]


def _reveal_dropped_row_count(session: Session, lacks_donor: BooleanShares) -> int:
    count = convert_to_arithmetic(session, lacks_donor[None], 32).sum()
    (dropped_row_count,) = session.reveal_shares(Disclosure.DROPPED_ROWS, count[None], 32)
    if dropped_row_count > len(lacks_donor):
        raise ProtocolError("the peer's shares give more dropped rows than there are rows")
    return int(dropped_row_count)
