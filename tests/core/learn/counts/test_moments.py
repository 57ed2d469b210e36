import itertools

import numpy as np
import pytest

from duobayes.core.batch import Batch
from duobayes.core.learn.counts.moments import MOMENT_CACHE_BYTES, MomentCountProvider

CARDINALITIES = {"a": 3, "b": 2, "c": 1, "d": 3, "e": 5}
VARIABLE_SETS = [s for size in range(6) for s in itertools.combinations(CARDINALITIES, size)]


@pytest.mark.parametrize(
    ("capacity_bytes", "expect_no_recount"), [(MOMENT_CACHE_BYTES, True), (3000, False)]
)
def test_tables_are_correct_under_any_prefetching_and_eviction(capacity_bytes, expect_no_recount):
    rng = np.random.default_rng(0)
    batch = Batch(
        200, {v: rng.integers(0, r, 200, np.uint8) for v, r in CARDINALITIES.items()}, CARDINALITIES
    )
    requested_sets = []

    def request_moments(variable_sets):
        requested_sets.extend(variable_sets)
        return lambda: map(batch.compute_moments, variable_sets)

    count_provider = MomentCountProvider(
        request_moments,
        batch.row_count,
        CARDINALITIES,
        dict.fromkeys(CARDINALITIES, 0),
        0,
        capacity_bytes,
    )
    for _ in range(20):
        prefetched_sets, variable_sets = (
            [VARIABLE_SETS[n] for n in rng.integers(len(VARIABLE_SETS), size=4)] for _ in range(2)
        )
        count_provider.prefetch_tables(prefetched_sets)
        for variables, table in zip(
            variable_sets, count_provider.compute_tables(variable_sets), strict=True
        ):
            assert table.tolist() == batch.compute_count_table(variables).tolist()
    assert (len(requested_sets) == len(set(requested_sets))) == expect_no_recount
