"""The sensitivity, budget and distribution of the mechanism that selects bin edges."""

import itertools
import math

import numpy as np
import pytest
from privacy.checks import assert_no_leak, expect_leak

from duobayes.core.learn.privacy import noise, quantiles
from duobayes.core.learn.privacy.quantiles import select_quartile_edges
from support.frequencies import check_frequencies
from support.marks import mark_slow

RHO = 0.004
# None is a cell without a number. The others are on, between and beyond the grid's points.
VALUES = [None, -1e300, -2.5, 0.0, 1.0, 1.001, 1.01, 1e300]


def select_edges(records, rho=RHO):
    numbers = np.array([value for value in records if value is not None], float)
    return select_quartile_edges(*np.unique(numbers, return_counts=True), rho)


@pytest.fixture
def small_grid(monkeypatch):
    grid = np.array([-10, -2.5, 0, 1, 1.01, 2, 10.0])
    monkeypatch.setattr(quantiles, "_build_grid", lambda: (grid, np.zeros(len(grid))))


def record_queries(monkeypatch, records, selected_indices):
    """Return the arguments of the three selections and of the histogram, given their outcomes."""
    selections, histograms, outcomes = [], [], iter(selected_indices)

    def record_selection(utilities, rho, log_weights):
        selections.append((utilities, rho, log_weights))
        return next(outcomes)

    def record_histogram(counts, sigma):
        histograms.append((np.array(counts), sigma))
        return np.zeros(len(counts), np.int64)

    monkeypatch.setattr(quantiles, "report_noisy_max", record_selection)
    monkeypatch.setattr(quantiles, "perturb_counts", record_histogram)
    return select_edges(records), selections, *histograms


def check_sensitivity(monkeypatch, other_record_count, selected_indices):
    max_utility_change = max_histogram_change = 0
    for other_records in itertools.combinations_with_replacement(VALUES, other_record_count):
        queries = [
            record_queries(monkeypatch, [*other_records, value], selected_indices)
            for value in VALUES
        ]
        edges, selections, histograms = zip(*queries, strict=True)
        assert_no_leak(len(set(edges)) == 1, "the edges depend on more than the noisy outcomes")
        utilities, rhos, log_weights = (
            np.array([[selection[field] for selection in triple] for triple in selections])
            for field in range(3)
        )
        assert_no_leak(not np.ptp(log_weights, axis=0).any(), "the base measure is not public")
        counts = np.array([counts for counts, _ in histograms])
        max_utility_change = max(max_utility_change, np.ptp(utilities, axis=0).max())
        distances = np.linalg.norm(counts[:, None] - counts, axis=2)
        max_histogram_change = max(max_histogram_change, distances.max())
    assert_no_leak(max_utility_change <= 1, "a utility has a sensitivity above 1")
    spent_rho = rhos[0].sum() + max_histogram_change**2 / (2 * histograms[0][1] ** 2)
    assert_no_leak(spent_rho <= RHO * (1 + 1e-9), "rho is above the budget")
    assert max_utility_change == 1 and spent_rho == pytest.approx(RHO)


@pytest.mark.parametrize("selected_indices", [(3, 1, 5), (0, 6, 6)])
@pytest.mark.parametrize("other_record_count", [1, 2, mark_slow(5)])
def test_all_queries_together_cost_rho_for_any_replaced_record(
    monkeypatch, small_grid, other_record_count, selected_indices
):
    check_sensitivity(monkeypatch, other_record_count, selected_indices)


@pytest.mark.slow
def test_sensitivity_holds_on_full_grid(monkeypatch):
    check_sensitivity(monkeypatch, 2, (29_701, 21_600, 29_702))


def test_histogram_noise_calibrated_for_one_count_is_detected(monkeypatch, small_grid):
    monkeypatch.setattr(quantiles, "TABLE_L2_SENSITIVITY", 1)
    with expect_leak("rho is above"):
        check_sensitivity(monkeypatch, 1, (3, 1, 5))


def check_noisy_max_distribution(rho):
    utilities, weights = np.array([0, -1.5, -4, -4, -10.25, -60]), np.array([1, 5, 1, 20, 10, 100])
    draws = [noise.report_noisy_max(utilities, rho, np.log(weights)) for _ in range(8000)]
    # The exponential mechanism at ε is ε²/8-zCDP, and weights by exp(ε · utility / 2).
    masses = weights * np.exp(math.sqrt(8 * rho) * utilities / 2)
    check_frequencies(np.bincount(draws, minlength=6), masses / masses.sum(), "selections")


def test_noisy_max_has_distribution_of_exponential_mechanism():
    check_noisy_max_distribution(0.05)


def test_halved_gumbel_noise_is_detected(monkeypatch):
    original = noise.sample_gumbel
    monkeypatch.setattr(noise, "sample_gumbel", lambda scale, count: original(scale / 2, count))
    with expect_leak("wrong distribution"):
        check_noisy_max_distribution(0.05)


@pytest.mark.parametrize("draw_count", [80, mark_slow(5000)])
def test_median_has_distribution_of_exponential_mechanism_over_grid(monkeypatch, draw_count):
    """Of the records 101 to 900, min(|x − 500|, |x − 501|) separate the point x from the median."""
    rho, draws = RHO / 4, []

    class MedianSelectedError(Exception):
        pass

    def record_median(*arguments):
        draws.append(noise.report_noisy_max(*arguments))
        raise MedianSelectedError

    monkeypatch.setattr(quantiles, "report_noisy_max", record_median)
    for _ in range(draw_count):
        with pytest.raises(MedianSelectedError):
            select_edges(range(101, 901))
    grid, log_prior = quantiles._build_grid()
    distances = np.minimum(np.minimum(abs(grid - 500), abs(grid - 501)), 400)
    masses = np.exp(log_prior - math.sqrt(8 * rho) * distances / 2)
    groups = np.searchsorted([440, 480, 499, 501, 520, 560], grid)
    counts = np.bincount(groups[draws], minlength=7)
    check_frequencies(counts, np.bincount(groups, masses) / masses.sum(), "medians")


@pytest.mark.parametrize(
    "records", [[], [7.123456], [-1e300, 1e300] * 500, [5e-324] * 1000, np.arange(1000) / 7]
)
def test_edges_are_rising_numbers_of_three_digits(records):
    edges = select_edges(records)
    assert 1 <= len(edges) <= 3 and list(edges) == sorted(set(edges))
    assert all(float(f"{edge:.3g}") == edge for edge in edges)
