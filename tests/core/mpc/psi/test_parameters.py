"""The failure bounds of docs/internals/matching.md, for every size. Each decreases with the table
size, so a range of sizes is covered by its largest ID count with its smallest table."""

import itertools

import numpy as np
from scipy.special import gammaln
from scipy.stats import binom

from duobayes.core.limits import MAX_ROWS
from duobayes.core.mpc.psi.cuckoo import HASH_FUNCTION_COUNT, compute_bin_count
from duobayes.core.mpc.psi.okvs import DENSE_CELL_COUNT, compute_cell_count
from duobayes.core.mpc.psi.parameters import (
    IDS_PER_PARTITION,
    PsiParameters,
    compute_partition_capacity,
)

MAX_PARTITIONS = MAX_ROWS // IDS_PER_PARTITION
MAX_PARTITION_SIZE = compute_partition_capacity(MAX_ROWS, MAX_PARTITIONS)
LOG_FACTORIAL = gammaln(np.arange(1, 6 * MAX_PARTITION_SIZE))


def iter_geometric_ranges(max_value, growth_rate):
    """Cover 1 to `max_value` with inclusive ranges, with high ≈ low · (1 + `growth_rate`)."""
    low = 1
    while low <= max_value:
        yield low, (high := min(max_value, int(low * (1 + growth_rate))))
        low = high + 1


def compute_log_binomial(n, k):
    return LOG_FACTORIAL[n] - LOG_FACTORIAL[k] - LOG_FACTORIAL[n - k]


def compute_cuckoo_failure_bound(id_count, bin_count):
    """Union bound: some s IDs hash into s − 1 bins, and hit each of them at least twice."""
    s, z = np.arange(HASH_FUNCTION_COUNT + 1, id_count + 1), 4.83
    log_cover_probability = (s - 1) * np.log(np.expm1(z) - z)
    log_cover_probability += HASH_FUNCTION_COUNT * (
        LOG_FACTORIAL[s] - s * np.log(z * bin_count / HASH_FUNCTION_COUNT)
    )
    return np.exp(
        compute_log_binomial(id_count, s)
        + compute_log_binomial(bin_count, s - 1)
        + log_cover_probability
    ).sum()


def compute_okvs_failure_bound(key_count, cell_count):
    """Union bound: some s keys use every cell an even number of times."""
    segment_size, s = (cell_count - DENSE_CELL_COUNT) // 3, np.arange(2, key_count + 1, 2)
    z = np.sqrt(s / segment_size)
    for _ in range(4):
        z = np.sqrt(z * s / segment_size / np.tanh(z))
    log_even_probability = (
        LOG_FACTORIAL[s] + segment_size * np.log(np.cosh(z)) - s * np.log(z * segment_size)
    )
    return (
        np.exp(compute_log_binomial(key_count, s) + 3 * log_even_probability).sum()
        / 2**DENSE_CELL_COUNT
    )


def test_cuckoo_failure_probability_is_below_2_to_the_minus_50():
    for low, high in iter_geometric_ranges(MAX_PARTITION_SIZE, 0.0015):
        assert compute_cuckoo_failure_bound(high, compute_bin_count(low)) < 2**-50, low
    assert compute_cuckoo_failure_bound(MAX_PARTITION_SIZE, int(1.05 * MAX_PARTITION_SIZE)) > 1


def test_okvs_failure_probability_is_below_2_to_the_minus_50():
    for low, high in iter_geometric_ranges(HASH_FUNCTION_COUNT * MAX_PARTITION_SIZE, 0.05):
        assert compute_okvs_failure_bound(high, compute_cell_count(low)) < 2**-50, low
    assert compute_okvs_failure_bound(MAX_PARTITION_SIZE, int(1.1 * MAX_PARTITION_SIZE)) > 1


def test_partition_overflow_probability_is_below_2_to_the_minus_53():
    for partition_count in range(2, MAX_PARTITIONS + 1):
        counts = [
            high for _, high in iter_geometric_ranges(partition_count * IDS_PER_PARTITION, 0.1)
        ]
        capacities = [compute_partition_capacity(count, partition_count) for count in counts]
        assert max(capacities) <= MAX_PARTITION_SIZE
        assert binom.sf(capacities, counts, 1 / partition_count).max() < 2**-53


def test_total_failure_probability_is_below_2_to_the_minus_40():
    for counts in itertools.product(
        [1, 50, IDS_PER_PARTITION, IDS_PER_PARTITION + 1, MAX_ROWS], repeat=2
    ):
        parameters = PsiParameters.from_set_sizes(*counts)
        assert max(parameters.value_bits) <= 64
        tag_collision_probability = 2.0 ** (parameters.row_bits - sum(parameters.value_bits))
        assert (
            parameters.partition_count
            * (2 * 2**-50 + 2 * 2**-53 + parameters.bin_count * tag_collision_probability)
            < 2**-40
        )
