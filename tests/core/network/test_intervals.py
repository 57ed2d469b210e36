import numpy as np
import pytest
from scipy.stats import binomtest

from duobayes.core.network.intervals import compute_interval


@pytest.mark.parametrize("counts", [[0, 7], [3, 1], [120, 4000, 9]])
def test_interval_of_exact_counts_is_the_wilson_interval(counts):
    expected = [binomtest(count, sum(counts)).proportion_ci(method="wilson") for count in counts]
    assert np.transpose(compute_interval(np.array(counts), 0, 1)) == pytest.approx(
        np.array(expected)
    )


def measure_coverage(row_count, probabilities, sigma, assumed_sigma):
    rng = np.random.default_rng(0)
    counts = rng.multinomial(row_count, probabilities, 20_000)
    low, high = compute_interval(
        counts + rng.normal(0, sigma, counts.shape).round(), assumed_sigma, 1
    )
    return ((low <= probabilities) & (probabilities <= high)).mean(axis=0)


@pytest.mark.parametrize("row_count", [0, 30, 300, 3000, 100_000])
@pytest.mark.parametrize("probabilities", [[0.57, 0.43], [0.01, 0.09, 0.3, 0.6]])
def test_noisy_intervals_cover_the_true_probability(row_count, probabilities):
    coverage_rates = measure_coverage(row_count, probabilities, 40, 40)
    assert coverage_rates.min() > 0.935
    assert row_count < 3000 or coverage_rates.max() < 0.98


def test_intervals_that_ignore_noise_undercover():
    assert measure_coverage(300, [0.57, 0.43], 40, 0).max() < 0.6


def test_interval_covers_every_value_of_a_suppressed_count():
    low, high = compute_interval(np.array([0, 12, 0]), 0, 5)
    candidate_intervals = [
        compute_interval(np.array([a, 12, b]), 0, 1) for a in range(5) for b in range(5)
    ]
    assert low == pytest.approx(
        np.min([candidate.low for candidate in candidate_intervals], axis=0)
    )
    assert high == pytest.approx(
        np.max([candidate.high for candidate in candidate_intervals], axis=0)
    )


def test_single_state_has_probability_one():
    assert np.array_equal(compute_interval(np.array([[-3], [9]]), 40, 1), np.ones((2, 2, 1)))
