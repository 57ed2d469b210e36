"""An exact test of each probability of a discrete distribution."""

import numpy as np
from privacy.checks import assert_no_leak
from scipy.stats import binom

_FALSE_POSITIVE_PROBABILITY = 1e-11


def check_frequencies(counts, probabilities, label):
    """Check that each of `counts` is within the binomial tails of its entry in `probabilities`."""
    counts = np.asarray(counts)
    distribution = binom(counts.sum(), probabilities)
    tails = np.minimum(distribution.cdf(counts), distribution.sf(counts - 1))
    assert_no_leak(
        tails.min() >= _FALSE_POSITIVE_PROBABILITY / (2 * len(counts)),
        f"wrong distribution of {label}: outcome {tails.argmin()} has p = {tails.min():.1e}",
    )


def check_discrete_gaussian(samples, sigma):
    """Check the probabilities of the magnitudes and of the values of `samples`."""
    bound = int(12 * sigma) + 1
    support = np.arange(-bound, bound + 1)
    weights = np.exp(-((support / sigma) ** 2) / 2)
    samples, probabilities = np.clip(samples, -bound, bound), weights / weights.sum()
    magnitude_counts = np.bincount(abs(samples), minlength=bound + 1)
    check_frequencies(magnitude_counts, np.bincount(abs(support), probabilities), "magnitudes")
    check_frequencies(np.bincount(samples + bound, minlength=len(support)), probabilities, "values")
