"""Every probability of the discrete Gaussian sampler, which OpenDP before 0.14.2 gets wrong."""

import numpy as np
import pytest
from privacy.checks import expect_leak

from duobayes.core.learn.privacy.noise import sample_discrete_gaussian
from support.frequencies import check_discrete_gaussian
from support.marks import mark_slow


@pytest.mark.parametrize(
    ("sigma", "sample_count"),
    [(2.0, 50_000), *(mark_slow(sigma, 500_000) for sigma in (0.7, 3.0, 5.3, 18.3))],
)
def test_sampler_has_discrete_gaussian_probabilities(sigma, sample_count):
    check_discrete_gaussian(sample_discrete_gaussian(sigma, sample_count), sigma)


def test_bias_that_preserves_mean_and_variance_is_detected():
    support = np.arange(-20, 21)
    probabilities = np.exp(-(support**2) / 8) / np.exp(-(support**2) / 8).sum()
    for magnitude, change in {1: -0.01, 2: 0.016, 3: -0.006}.items():
        probabilities[abs(support) == magnitude] += change
    assert probabilities @ support**2 == pytest.approx(4)
    with expect_leak("wrong distribution"):
        check_discrete_gaussian(
            np.random.default_rng(0).choice(support, 50_000, p=probabilities), 2
        )
