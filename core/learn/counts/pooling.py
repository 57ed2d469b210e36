"""Count tables summed over several blocks, excluding the rows that a plan skips."""

from collections.abc import Sequence

import numpy as np

from duobayes.core.batch import Variables
from duobayes.core.learn.catalog import Catalog, RowSubset
from duobayes.core.learn.counts.moments import CountProvider, Counts

OVERHEAD_BYTES_PER_ARRAY = 256
# Bounds the tables prefetched across count providers before the first provider's are collected.
_MAX_PREFETCH_BYTES = 1 << 27


def compute_pooled_tables(
    catalog: Catalog,
    count_providers: Sequence[CountProvider],
    requests: Sequence[tuple[Variables, RowSubset]],
) -> list[Counts]:
    """Return the count table of each (variables, row subset) pair in `requests`."""
    extended_sets = [
        row_subset.add_auxiliary_variables(variables) for variables, row_subset in requests
    ]
    totals = [
        np.zeros([catalog.full_cardinalities[v] for v in names], np.uint32)
        for names in extended_sets
    ]
    total_bytes = sum(total.nbytes + OVERHEAD_BYTES_PER_ARRAY for total in totals)
    chunk_size = 1 + _MAX_PREFETCH_BYTES // max(1, total_bytes)
    for chunk_start in range(0, len(count_providers), chunk_size):
        pending_requests = []
        for batch_index, count_provider in enumerate(
            count_providers[chunk_start : chunk_start + chunk_size], chunk_start
        ):
            indices = [
                request_index
                for request_index, (_, row_subset) in enumerate(requests)
                if batch_index in row_subset.batch_indices
            ]
            variable_sets = [extended_sets[index] for index in indices]
            count_provider.prefetch_tables(variable_sets)
            pending_requests.append((count_provider, variable_sets, indices))
        for count_provider, variable_sets, indices in pending_requests:
            for index, table in zip(
                indices, count_provider.compute_tables(variable_sets), strict=True
            ):
                _accumulate_table(table, totals[index])
    for index, (variables, row_subset) in enumerate(requests):
        for name in reversed(row_subset.observed_variables):
            axis = extended_sets[index].index(name)
            table = np.delete(totals[index], catalog.missing_states[name], axis)
            totals[index] = table if name in variables else np.array(table.sum(axis, np.uint32))
    return totals


def _accumulate_table(table: Counts, total: Counts) -> None:
    if table.shape != total.shape:
        # States added after this table's batch have no records in it.
        total = total[tuple(map(slice, table.shape))]
    total += table
