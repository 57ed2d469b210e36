"""Half-sample bootstrap replicates derived from one count of each random group of rows.

The rows are partitioned into bootstrap groups, and each group is counted. A replicate counts half
of the groups twice, which has the mean and variance of sampling rows with replacement. The seeds
are fixed, so the same rows give the same replicates.
"""

import math
from collections.abc import Sequence

import numpy as np

from duobayes.core.batch import AuxiliaryColumn, Batch, Variables
from duobayes.core.learn.catalog import Catalog, RowSubset
from duobayes.core.learn.counts.moments import CountProvider, Counts
from duobayes.core.learn.counts.pooling import compute_pooled_tables
from duobayes.core.mpc.permutations import sample_permutation
from duobayes.core.mpc.symmetric import Prg, derive_key

_MIN_BOOTSTRAP_GROUPS = 12


def describe_group_column(replicate_count: int) -> dict[str, int]:
    """Return {group column: group count}, or {} if `replicate_count` is 0.

    The group count grows so that the error from having few groups falls like that from few
    replicates.
    """
    group_count = max(_MIN_BOOTSTRAP_GROUPS, 2 * math.ceil(math.sqrt(replicate_count)))
    return {AuxiliaryColumn.BOOTSTRAP_GROUP: group_count} if replicate_count else {}


def assign_bootstrap_groups(records: Batch, replicate_count: int) -> Batch:
    """Return `records` with the bootstrap group column, or unchanged if `replicate_count` is 0."""
    if not (column := describe_group_column(replicate_count)):
        return records
    group_indices = (
        sample_permutation(Prg(derive_key("slices")), records.row_count)
        % column[AuxiliaryColumn.BOOTSTRAP_GROUP]
    )
    codes = {**records.codes, AuxiliaryColumn.BOOTSTRAP_GROUP: group_indices.astype(np.uint8)}
    return Batch(records.row_count, codes, {**records.cardinalities, **column})


def sample_replicate_masks(replicate_count: int) -> list[int]:
    """Return, for each replicate, the bit mask of its bootstrap groups."""
    prg, group_count = (
        Prg(derive_key("halves")),
        describe_group_column(replicate_count).get(AuxiliaryColumn.BOOTSTRAP_GROUP, 0),
    )
    orders = (sample_permutation(prg, group_count).tolist() for _ in range(replicate_count))
    return [sum(1 << group_index for group_index in order[: group_count // 2]) for order in orders]


def compute_resampled_tables(
    catalog: Catalog,
    count_providers: Sequence[CountProvider],
    requests: Sequence[tuple[Variables, RowSubset]],
) -> list[Counts]:
    """Like `compute_pooled_tables`, but a row subset in `requests` may have a replicate mask.

    All replicates of a variable set are derived from one table with an axis for the bootstrap
    group.
    """
    if AuxiliaryColumn.BOOTSTRAP_GROUP not in catalog.full_cardinalities:
        return compute_pooled_tables(catalog, count_providers, requests)
    sources = [
        (
            tuple(sorted((AuxiliaryColumn.BOOTSTRAP_GROUP, *variables))),
            row_subset._replace(replicate_mask=0),
        )
        if row_subset.replicate_mask
        else (variables, row_subset)
        for variables, row_subset in requests
    ]
    distinct_sources = list(dict.fromkeys(sources))
    tables = dict(
        zip(
            distinct_sources,
            compute_pooled_tables(catalog, count_providers, distinct_sources),
            strict=True,
        )
    )
    group_indices = range(catalog.full_cardinalities[AuxiliaryColumn.BOOTSTRAP_GROUP])
    groups_by_mask = {
        mask: np.flatnonzero([mask >> n & 1 for n in group_indices])
        for mask in {row_subset.replicate_mask for _, row_subset in requests}
    }

    def compute_replicate_table(source: tuple[Variables, RowSubset], replicate_mask: int) -> Counts:
        axis = source[0].index(AuxiliaryColumn.BOOTSTRAP_GROUP)
        return np.array(
            tables[source].take(groups_by_mask[replicate_mask], axis).sum(axis, np.uint32) << 1
        )

    pairs = zip(sources, requests, strict=True)
    return [
        compute_replicate_table(source, row_subset.replicate_mask)
        if row_subset.replicate_mask
        else tables[source]
        for source, (_, row_subset) in pairs
    ]
