"""A run's communication cost, from public metadata only: an estimate, and lower bounds.

The actual cost depends on which arcs are selected. The estimate is fitted to runs on public
networks, and `benchmarks/everything.py` compares each estimate with the measurement.
"""

import math
import statistics
from collections.abc import Collection, Sequence
from typing import NamedTuple

from duobayes.core.batch import Variables
from duobayes.core.learn.blocks import find_merge_groups
from duobayes.core.learn.catalog import BatchMetadata, Catalog
from duobayes.core.learn.plan import Plan

_MAX_EXPECTED_PARENTS = 4

# The cost of a cell is per bit of the row count.
(
    _SETUP_BYTES,
    _BYTES_PER_CELL_BIT,
    _BYTES_PER_CANDIDATE,
    _BYTES_PER_MATCHED_ID,
    _BYTES_PER_MERGED_ROW,
) = 1e5, 48, 110, 310, 5000
_BYTES_PER_LATTICE_SAMPLE, _BYTES_PER_PAILLIER_CIPHERTEXT = 3.3, 512
_VECTORS_PER_PAILLIER_CIPHERTEXT = 30

_HIDDEN_MATCHING_VECTOR_FACTOR, _EXTRA_TABLES_PER_REPLICATE = 1.8, 0.46
_MERGED_ROWS_PER_ROUND_TRIP = 220

# Lower bounds on any protocol's traffic per scalar product, scored cell and encrypted record,
# and per unencrypted vector (its hint).
_MIN_BYTES_PER_PRODUCT, MIN_BYTES_PER_CELL, _MIN_BYTES_PER_RECORD = 8, 16, 1
_MIN_BYTES_PER_HINT = {"lattice": 3000, "paillier": 0}


class Cost(NamedTuple):
    """Communication between the two holders. `bytes` is the sum of both directions."""

    bytes: int
    round_trips: int


class _SearchProfile(NamedTuple):
    """`continuation_rate` is the fraction of evaluations that continue with one more parent."""

    evaluations_per_pair: float
    continuation_rate: float
    extra_vector_factor: float


_K2_PROFILE, _UNORDERED_PROFILE, _NOISY_PROFILE = (
    _SearchProfile(1, 0.64, 0.47),
    _SearchProfile(9, 0.13, 2.5),
    _SearchProfile(3.5, 0.13, 2.5),
)


def estimate_cost(
    plan: Plan,
    batches: Sequence[BatchMetadata],
    hidden_matching: bool,
    cached_batches: Collection[str] = (),
) -> Cost:
    """Estimate the cost of running `plan` on `batches`.

    `hidden_matching` says that the run matches IDs without revealing the intersection, which is
    unnecessary if the ID sets are equal. `cached_batches` names the batches with stored shares.
    """
    catalog = Catalog(batches)
    cardinalities = [r for r in catalog.full_cardinalities.values() if r > 1] or [1]
    column_count, mean_cardinality = len(cardinalities), statistics.fmean(cardinalities)
    profile = (
        _K2_PROFILE
        if plan.order
        else _NOISY_PROFILE
        if plan.structure == "noisy"
        else _UNORDERED_PROFILE
    )
    depths = range(min(plan.max_parents, _MAX_EXPECTED_PARENTS))
    growth = [(profile.continuation_rate * mean_cardinality) ** depth for depth in depths]

    evaluation_count = (
        profile.evaluations_per_pair
        * column_count**2
        / 2
        * (1 + _EXTRA_TABLES_PER_REPLICATE * plan.bootstrap)
    )
    candidate_count = evaluation_count * sum(profile.continuation_rate**depth for depth in depths)
    cell_count = evaluation_count * mean_cardinality**2 * sum(growth)
    byte_count = (
        _SETUP_BYTES
        + _BYTES_PER_CANDIDATE * candidate_count
        + _BYTES_PER_CELL_BIT * cell_count * math.log2(catalog.get_row_count() + 1)
    )

    vector_count = (
        column_count
        * (mean_cardinality - 1)
        * (0.5 + profile.extra_vector_factor * math.sqrt(sum(growth[1:])))
    )
    vector_count *= _HIDDEN_MATCHING_VECTOR_FACTOR if hidden_matching else 1
    bytes_per_row = _BYTES_PER_LATTICE_SAMPLE * vector_count
    if plan.scalar_product == "paillier":
        bytes_per_row = _BYTES_PER_PAILLIER_CIPHERTEXT * (
            len(depths) + vector_count / _VECTORS_PER_PAILLIER_CIPHERTEXT
        )
    is_merging = bool(find_merge_groups(plan, batches))
    for batch in batches:
        if is_merging or not (batch.forgotten or batch.name in cached_batches):
            row_count = max(batch.holder_row_counts.values())
            byte_count += row_count * (
                bytes_per_row
                + _BYTES_PER_MATCHED_ID * hidden_matching
                + _BYTES_PER_MERGED_ROW * is_merging
            )

    if profile is _K2_PROFILE:
        round_trips = 15 + 28 * len(depths) + candidate_count / 500
    elif profile is _NOISY_PROFILE:
        # A noisy search stops early if few score deltas exceed the noise.
        round_trips = min(700, 3 * math.sqrt(catalog.get_row_count()))
    else:
        round_trips = (60 + 16 * column_count) * (2 if plan.bootstrap else 1)
    return Cost(
        round(byte_count),
        round(round_trips + is_merging * catalog.get_row_count() / _MERGED_ROWS_PER_ROUND_TRIP),
    )


def compute_min_product_bytes(
    plan: Plan,
    batch: BatchMetadata,
    local_columns: Collection[str],
    families: Sequence[Variables],
    hidden_matching: bool,
    with_encryption: bool,
) -> int:
    """Return a lower bound on the traffic of the scalar products that `families` need in `batch`.

    `with_encryption` is for the first step of a run, when no vector is encrypted yet.
    """
    row_count = max(batch.holder_row_counts.values()) if hidden_matching else batch.row_count
    byte_count, encrypted_sides = 0, set[Variables]()
    for family in families:
        local_side = tuple(name for name in family if name in local_columns)
        sides = local_side, tuple(name for name in family if name not in local_side)
        vector_counts = [math.prod(batch.cardinalities[name] - 1 for name in s) for s in sides]
        byte_count += _MIN_BYTES_PER_PRODUCT * math.prod(vector_counts)
        if not all(sides):
            byte_count += _MIN_BYTES_PER_HINT[plan.scalar_product] * math.prod(vector_counts)
        # One side of each product is encrypted, and these pairs have no side in common.
        elif with_encryption and encrypted_sides.isdisjoint(sides):
            encrypted_sides.update(sides)
            byte_count += _MIN_BYTES_PER_RECORD * row_count * min(vector_counts)
    return byte_count


def bound_min_bytes(plan: Plan, cell_count: int, encrypted_record_count: int) -> int:
    """Return the most that the lower bounds can give for tables of `cell_count` cells in all."""
    bytes_per_cell = (
        _MIN_BYTES_PER_PRODUCT + MIN_BYTES_PER_CELL + _MIN_BYTES_PER_HINT[plan.scalar_product]
    )
    return bytes_per_cell * cell_count + _MIN_BYTES_PER_RECORD * encrypted_record_count
