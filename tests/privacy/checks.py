"""Checks that raise `LeakError`, so that a paired test can distinguish a leak from other errors.

Each statistical comparison uses Hoeffding's or the Dvoretzky-Kiefer-Wolfowitz inequality, with a
false-positive probability of 10^-18. The suite makes fewer than 10^9 comparisons.
"""

import itertools
import math

import numpy as np
import pytest

PADDING_BITS = 4096
"""The maximum number of zero bits that packing appends to an array."""

_LOG_ODDS = math.log(2e18)


class LeakError(AssertionError):
    pass


def assert_no_leak(condition, message):
    if not condition:
        raise LeakError(message)


def expect_leak(pattern):
    """Expect a `LeakError` that matches `pattern`, in a test that has removed a protection."""
    return pytest.raises(LeakError, match=pattern)


def compute_tolerance(sample_count):
    """Return the bound on |frequency - probability| for `sample_count` independent samples."""
    return np.sqrt(_LOG_ODDS / (2 * sample_count))


def unpack_bits(data):
    return np.unpackbits(np.frombuffer(data, np.uint8), bitorder="little")


def check_unbiased(bits, label, padding_bits=0):
    """Check that each column of `bits` is unbiased, apart from at most `padding_bits` zeros."""
    excess = bits.sum(axis=0) - len(bits) / 2
    bound = compute_tolerance(len(bits)) * len(bits)
    assert_no_leak(
        np.all((excess <= bound) & (-excess <= bound + padding_bits / 2)), f"biased {label}"
    )


def check_uniform(data, label, padding_bits=0):
    """Check that `data` is unbiased overall, and at each bit index of a 64-bit word."""
    bits = unpack_bits(data)
    check_unbiased(bits, label, padding_bits)
    if word_count := len(bits) // 64:
        check_unbiased(bits[: 64 * word_count].reshape(word_count, 64), label, padding_bits / 32)


def check_masked(values, bit_width):
    """Check that `values` are uniform integers of `bit_width` bits, or a random permutation."""
    if values.ndim == 1 and np.array_equal(np.sort(values), np.arange(len(values))):
        pairs = values[: len(values) // 2 * 2].reshape(-1, 2)
        check_unbiased(pairs[:, 0] < pairs[:, 1], "masked opening")
    else:
        bits = unpack_bits(values.tobytes()).reshape(-1, 64)[:, :bit_width]
        check_unbiased(bits, "masked opening")
        check_unbiased(bits.ravel(), "masked opening")


def check_autocorrelation(data, padding_bits=0):
    """Check that the XOR of `data` with itself, shifted by any number of bits, is unbiased."""
    signs = 1 - 2.0 * unpack_bits(data)
    spectrum = np.fft.rfft(signs, 1 << (2 * len(signs)).bit_length())
    autocorrelation = np.fft.irfft(abs(spectrum) ** 2)[1 : len(signs)]
    overlap = np.arange(len(signs) - 1, 0, -1)
    bound = 2 * compute_tolerance(overlap) * overlap + padding_bits
    assert_no_leak(np.all(abs(autocorrelation) <= bound), "a message repeats part of itself")


def check_transcript(messages, padding_bits=0):
    """Check one party's `messages` for uniformity. Those under 64 bytes are too short to test."""
    messages = [message for message in messages if len(message) >= 64]
    assert messages
    for message in messages:
        check_uniform(message, "message", padding_bits)
    for message in messages:
        check_autocorrelation(message[: 1 << 15], padding_bits)
    for first, second in itertools.combinations(messages, 2):
        if len(first) == len(second):
            check_unbiased(
                unpack_bits(first) ^ unpack_bits(second), "difference of messages", padding_bits
            )


def check_distribution(samples, support, probabilities, label):
    empirical_cdf = np.searchsorted(np.sort(samples), support, side="right") / len(samples)
    ks_statistic = abs(empirical_cdf - np.cumsum(probabilities)).max()
    assert_no_leak(
        ks_statistic <= compute_tolerance(len(samples)), f"wrong distribution of {label}"
    )
