"""The thresholded Gaussian mechanism, by OpenDP's privacy map and by the tail of its noise."""

import math
from typing import NamedTuple

import numpy as np
import pytest
from opendp import measurements
from privacy.checks import assert_no_leak, expect_leak

from duobayes.core.learn.privacy import partition_selection
from duobayes.core.learn.privacy.partition_selection import select_partitions
from support.frequencies import check_discrete_gaussian

# The budgets of one of 1, 7, 19 and 1,000 columns, and a large one.
BUDGETS = [*((0.021 / n, 1e-11 / n) for n in (1, 7, 19, 1000)), (2.0, 1e-6)]


class Invocation(NamedTuple):
    measurement: object
    sigma: float
    threshold: int
    counts: dict


@pytest.fixture
def invocations(monkeypatch):
    """The OpenDP measurements that were applied to counts."""
    invocations, original = [], measurements.make_gaussian_threshold

    def make_recording_measurement(domain, metric, sigma, threshold):
        measurement = original(domain, metric, sigma, threshold)

        def invoke_measurement(counts):
            invocations.append(Invocation(measurement, sigma, threshold, counts))
            return measurement(counts)

        invoke_measurement.map = measurement.map
        return invoke_measurement

    monkeypatch.setattr(measurements, "make_gaussian_threshold", make_recording_measurement)
    return invocations


def compute_upper_tail(sigma, minimum):
    """Return P(noise ≥ `minimum`) for the discrete Gaussian of scale `sigma`."""
    support = np.arange(-int(20 * sigma) - 20, int(20 * sigma) + 21)
    weights = np.exp(-((support / sigma) ** 2) / 2)
    return weights[support >= minimum].sum() / weights.sum()


def check_privacy_map(invocations, rho, delta):
    select_partitions({"frequent": 900, "unique": 1}, 1000, rho, delta)
    (invocation,) = invocations
    # A replaced record changes two counts by one. OpenDP rounds the L2 norm up to an integer, so
    # its ρ is taken for one count, and doubled.
    one_count_rho, _ = invocation.measurement.map((1, 1, 1))
    _, two_count_delta = invocation.measurement.map((2, 2, 1))
    assert_no_leak(2 * one_count_rho <= rho * (1 + 1e-9), "rho is above the budget")
    assert_no_leak(two_count_delta <= delta, "delta is above the budget")
    assert 2 * one_count_rho == pytest.approx(rho)


@pytest.mark.parametrize(("rho", "delta"), BUDGETS)
def test_opendp_privacy_map_confirms_rho_and_delta(invocations, rho, delta):
    check_privacy_map(invocations, rho, delta)


def test_noise_calibrated_for_one_count_is_detected(invocations, monkeypatch):
    monkeypatch.setattr(partition_selection, "TABLE_L2_SENSITIVITY", 1)
    with expect_leak("rho is above"):
        check_privacy_map(invocations, *BUDGETS[1])


def check_threshold(invocations, rho, delta):
    """A label that only one of two neighbours passes to OpenDP has the count 1 there."""
    select_partitions({"frequent": 900}, 1000, rho, delta)
    ((_, sigma, threshold, _),) = invocations
    assert_no_leak(compute_upper_tail(sigma, threshold - 1) <= delta, "the threshold is too low")
    assert threshold <= 3 + sigma * math.sqrt(2 * math.log(2 / delta))


@pytest.mark.parametrize(("rho", "delta"), BUDGETS)
def test_label_of_one_record_passes_threshold_with_probability_below_delta(invocations, rho, delta):
    check_threshold(invocations, rho, delta)


def test_lowered_threshold_is_detected(invocations, monkeypatch):
    recording_constructor = measurements.make_gaussian_threshold

    def make_measurement(domain, metric, sigma, threshold):
        measurement = recording_constructor(domain, metric, sigma, int(0.9 * threshold))
        measurement.map = recording_constructor(domain, metric, sigma, threshold).map
        return measurement

    monkeypatch.setattr(measurements, "make_gaussian_threshold", make_measurement)
    with expect_leak("threshold is too low"):
        check_threshold(invocations, *BUDGETS[1])


@pytest.mark.parametrize("public_row_count", [1000, 250_000])
def test_one_record_changes_input_of_opendp_by_at_most_one(invocations, public_row_count):
    for count in range(8):
        select_partitions({"frequent": 900, "rare": count}, public_row_count, 1, 1e-11)
    totals = [sum(invocation.counts.values()) for invocation in invocations]
    assert set(np.diff(totals)) == {0, 1}
    assert min(min(invocation.counts.values()) for invocation in invocations) == 1


def test_selected_counts_have_discrete_gaussian_noise():
    counts = {f"label\0{index}": 1000 + index for index in range(10_000)}
    noisy_counts, _ = select_partitions(counts, 1000, 0.25, 1e-11)
    check_discrete_gaussian([noisy_counts[label] - counts[label] for label in counts], sigma=2)


def test_frequent_labels_are_selected_in_sorted_order_and_rare_ones_are_not():
    counts = {"z": 400, **{f"rare-{index}": 1 + index % 2 for index in range(200)}, "a": 300}
    assert list(select_partitions(counts, 1000, *BUDGETS[1]).noisy_counts) == ["a", "z"]
    assert not select_partitions({}, 1000, *BUDGETS[1]).noisy_counts
