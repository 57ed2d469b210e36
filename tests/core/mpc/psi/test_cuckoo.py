import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.sparse.csgraph import maximum_bipartite_matching

from duobayes.core.mpc.psi.cuckoo import (
    EMPTY_BIN,
    HASH_FUNCTION_COUNT,
    build_cuckoo_table,
    compute_bin_count,
    compute_candidate_bins,
)
from duobayes.core.mpc.psi.errors import HashingFailureError
from duobayes.core.mpc.symmetric import Prg, derive_key


def generate_candidate_bins(count, bin_count, seed=0):
    return compute_candidate_bins(
        derive_key("key", seed), Prg(derive_key("test")).generate_words(2, count), bin_count
    )


def assert_valid_cuckoo_table(candidates, bin_count):
    table = build_cuckoo_table(candidates, bin_count)
    (occupied_bins,) = np.nonzero(table != EMPTY_BIN)
    assert sorted(table[occupied_bins]) == list(range(candidates.shape[1]))
    assert (candidates[:, table[occupied_bins]] == occupied_bins).any(axis=0).all()


def has_complete_matching(candidates, bin_count):
    graph = np.zeros((candidates.shape[1], bin_count))
    np.put_along_axis(graph, candidates.T, 1, axis=1)
    return (maximum_bipartite_matching(csr_array(graph), "column") >= 0).all()


@pytest.mark.parametrize("count", [0, 1, 6, 100, 30_000])
def test_each_id_is_assigned_to_a_candidate_bin(count):
    assert_valid_cuckoo_table(
        generate_candidate_bins(count, compute_bin_count(count)), compute_bin_count(count)
    )


def test_each_id_has_one_candidate_bin_per_table():
    assert (generate_candidate_bins(1000, 35) // 7 == np.arange(HASH_FUNCTION_COUNT)[:, None]).all()


def test_insertion_at_full_load_fails_only_if_no_matching_exists():
    outcomes = set()
    for seed in range(60):
        candidates = generate_candidate_bins(60, 60, seed)
        outcomes.add(is_feasible := has_complete_matching(candidates, 60))
        if is_feasible:
            assert_valid_cuckoo_table(candidates, 60)
        else:
            with pytest.raises(HashingFailureError):
                build_cuckoo_table(candidates, 60)
    assert outcomes == {True, False}
