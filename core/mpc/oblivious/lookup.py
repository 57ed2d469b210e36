"""DPF-based lookup in public tables at secret-shared counts.

Input: shares of counts, and public tables. Output: shares of the exact table values. As in Pika
(Wagh 2022), the parties share a one-hot vector with a random index, and open the offset between
that index and the requested row, which is uniform. Each party rotates its share by the offset and
sums the table rows at its set bits. The two sums differ by plus or minus the requested row.
"""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from duobayes.core.errors import ProtocolError
from duobayes.core.mpc.circuits.comparison import compute_is_negative
from duobayes.core.mpc.circuits.conversions import (
    convert_to_arithmetic,
    convert_to_boolean,
    sign_extend_shares,
)
from duobayes.core.mpc.circuits.gates import multiply_by_bit
from duobayes.core.mpc.circuits.reusable_ot import AuthenticatedRandomBits, ReusableOts
from duobayes.core.mpc.interleaving import run_interleaved
from duobayes.core.mpc.oblivious.dpf import expand_dpf
from duobayes.core.mpc.oblivious.row_sums import rotate_vectors, sum_rows
from duobayes.core.mpc.packing import make_bit_mask
from duobayes.core.mpc.session import Session
from duobayes.core.mpc.shares import ArithmeticShares, BooleanShares, Words

_COUNT_CHUNK_SIZE = 1 << 16
_MAX_ONE_HOT_BITS = 1 << 31


class LookupTable(Protocol):
    @property
    def domain(self) -> tuple[int, int]:
        """(i, s): a count below 2^i has an exact entry; a larger one is in a segment of 2^s."""

    def get_entries(self) -> NDArray[np.int64]:
        """Return 2^i rows: an entry and, if s > 0, a segment's c0, c1, c2 for c0 + c1·t + c2·t².

        In every segment that a count can reach, |c1|·t + |c2|·t² must be below 2^62.
        """


class _SplinePosition(NamedTuple):
    """Shares of whether each count has an exact entry, and of the bits of its segment offset t."""

    has_exact_entry: BooleanShares
    offset: BooleanShares


def look_up_counts(
    session: Session, requests: Sequence[tuple[LookupTable, ArithmeticShares]]
) -> list[ArithmeticShares]:
    """For each (table, counts) in `requests`, return shares of the table's values at the counts.

    All tables must have the same `domain`. Raise ProtocolError if the peer's tables differ.
    """
    if not requests:
        return []
    tables = [table for table, _ in requests]
    counts = ArithmeticShares.concatenate(shares for _, shares in requests)
    bounds = np.cumsum([0] + [len(shares) for _, shares in requests])

    def look_up_chunks(session: Session) -> ArithmeticShares:
        chunk_size = min(_COUNT_CHUNK_SIZE, _MAX_ONE_HOT_BITS >> tables[0].domain[0])
        return ArithmeticShares.concatenate(
            _look_up_chunk(
                session, counts[chunk], tables, bounds.clip(chunk.start, chunk.stop) - chunk.start
            )
            for chunk in session.iter_chunks("scoring", len(counts), chunk_size)
        )

    _, values = run_interleaved(session, lambda s: _check_tables_match(s, tables), look_up_chunks)
    return values.split(bounds[1:-1])


def _check_tables_match(session: Session, tables: Sequence[LookupTable]) -> None:
    digest = hashlib.sha256()
    for table in tables:
        digest.update(table.get_entries().astype("<i8", copy=False).data)
    if session.channel.exchange_messages(digest.digest()) != digest.digest():
        raise ProtocolError("the parties' score tables differ; install the same duobayes at both")


def _look_up_chunk(
    session: Session, counts: ArithmeticShares, tables: Sequence[LookupTable], bounds: Words
) -> ArithmeticShares:
    """Look up `counts[bounds[i] : bounds[i + 1]]` in `tables[i]`, for every i."""
    domain = tables[0].domain
    random_indices = AuthenticatedRandomBits(session, domain[0], len(counts))
    one_hot_shares, rotation_result = run_interleaved(
        session,
        lambda s: expand_dpf(s, random_indices),
        lambda s: _reveal_rotations(s, counts, random_indices, domain),
    )
    vectors, (rotations, position) = one_hot_shares.words, rotation_result
    rotate_vectors(vectors, rotations)
    table_ranges = [(t, a, b) for t, a, b in zip(tables, bounds, bounds[1:], strict=False) if a < b]
    sums = [
        sum_rows(session, t.get_entries().view(np.uint64), vectors[:, a:b])
        for t, a, b in table_ranges
    ]
    rows, popcounts = np.concatenate(sums).T, np.bitwise_count(vectors).sum(axis=0, dtype=np.uint8)
    if session.party_id == 1:
        rows, popcounts = -rows, -popcounts
    # The shares of `popcounts` add up to ±1. One is even, so no carry reaches bit 1.
    is_negated = BooleanShares(popcounts.astype(np.uint64) >> 1 & 1)

    entry, *coefficients = ArithmeticShares(rows)
    if position is None:
        return entry - multiply_by_bit(session, is_negated, entry, 63) * 2
    bit_width = max(_compute_increment_bits(table) for table, _, _ in table_ranges) + 2
    spline_value = _evaluate_quadratic(session, position.offset, coefficients, bit_width)
    # One round selects the entry or the spline value and fixes the sign; check the four cases.
    bits = BooleanShares.concatenate(
        [is_negated[None], (is_negated ^ position.has_exact_entry)[None]]
    )
    terms = ArithmeticShares.concatenate(
        [(entry + spline_value)[None], (entry - spline_value)[None]]
    )
    sum_term, difference_term = multiply_by_bit(session, bits, terms)
    return spline_value - sum_term + difference_term


def _reveal_rotations(
    session: Session,
    counts: ArithmeticShares,
    random_indices: AuthenticatedRandomBits,
    domain: tuple[int, int],
) -> tuple[Words, _SplinePosition | None]:
    """Open `random_indices` minus the row indices of `counts`. The differences are uniform."""
    masks, location = run_interleaved(
        session,
        random_indices.convert_to_arithmetic,
        lambda s: _compute_row_indices(s, counts, *domain),
    )
    row_indices, position = location
    return session.reveal_masked_shares(masks - row_indices, domain[0]), position


def _compute_row_indices(
    session: Session, counts: ArithmeticShares, index_bits: int, segment_bits: int
) -> tuple[ArithmeticShares, _SplinePosition | None]:
    """Return each count's row modulo 2^`index_bits`: the count if it fits, else its segment."""
    if not segment_bits:
        return counts, None

    def divide_by_segment_size(session: Session) -> tuple[ArithmeticShares, BooleanShares]:
        bits = convert_to_boolean(
            session, ArithmeticShares(counts.words & make_bit_mask(segment_bits)), segment_bits + 1
        )
        carry = convert_to_arithmetic(session, bits[segment_bits:], index_bits)
        return ArithmeticShares(counts.words >> segment_bits) + carry, bits[:segment_bits]

    difference = counts - session.share_public_values(ArithmeticShares, [1 << index_bits])
    division_result, has_exact_entry = run_interleaved(
        session,
        divide_by_segment_size,
        lambda s: compute_is_negative(s, difference, index_bits + segment_bits + 1),
    )
    segment, offset = division_result
    row_indices = segment + multiply_by_bit(session, has_exact_entry, counts - segment, index_bits)
    return row_indices, _SplinePosition(has_exact_entry, offset)


def _evaluate_quadratic(
    session: Session,
    offset: BooleanShares,
    coefficients: Sequence[ArithmeticShares],
    bit_width: int,
) -> ArithmeticShares:
    """Evaluate c0 + c1·t + c2·t² at t = `offset`, by Horner's rule.

    The increment over c0 is small, so it is computed on `bit_width` bits.
    """
    (c0, c1, c2), t = coefficients, ReusableOts.from_choice_bits(session, offset.words)
    increment = t.multiply_shares(
        session, c1 + t.multiply_shares(session, c2, bit_width), bit_width
    )
    return c0 + sign_extend_shares(session, increment, bit_width)


def _compute_increment_bits(table: LookupTable) -> int:
    index_bits, segment_bits = table.domain
    reachable_rows = table.get_entries()[1 << index_bits - segment_bits :]
    c1, c2 = (int(abs(reachable_rows[:, column]).max()) for column in (2, 3))
    max_offset = (1 << segment_bits) - 1
    return (max_offset * (c1 + max_offset * c2)).bit_length()
