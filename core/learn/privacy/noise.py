"""Noise samplers. Each holder adds noise to its own share, so either one's noise alone gives DP."""

import math
import secrets
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

_Word = TypeVar("_Word", np.uint32, np.uint64, np.int64)
_UNITS_PER_UTILITY = 1024

GUMBEL_TAIL_BOUND = 90
"""An upper bound on |sample| / scale for `sample_gumbel`."""


def compute_gumbel_scale(bounded_range: float, rho: float) -> float:
    """Return the Gumbel scale at which one draw of the exponential mechanism is `rho`-zCDP.

    With ε₀ = `bounded_range` / scale, a draw costs ρ = ε₀² / 8 (Cesar and Rogers 2021).
    """
    return bounded_range / math.sqrt(8 * rho)


def compute_gaussian_sigma(l2_sensitivity: float, rho: float) -> float:
    """Return the σ at which the Gaussian mechanism is `rho`-zCDP: ρ = `l2_sensitivity`² / 2σ²."""
    return l2_sensitivity / math.sqrt(2 * rho)


def compute_combined_sigma(holder_sigma: float) -> float:
    """Return the σ of the sum of both holders' independent noise, each of scale `holder_sigma`."""
    return math.sqrt(2) * holder_sigma


def add_gumbel_noise(shares: NDArray[_Word], scale: float, holder_count: int) -> NDArray[_Word]:
    """Return `shares` plus an independent Gumbel draw of `scale` for each of `holder_count`."""
    draws = (sample_gumbel(scale, len(shares)) for _ in range(holder_count))
    return sum((draw.astype(shares.dtype) for draw in draws), shares)


def add_gaussian_noise(shares: NDArray[_Word], sigma: float, holder_count: int) -> NDArray[_Word]:
    """Return `shares` plus a discrete Gaussian draw of `sigma` for each of `holder_count`."""
    draws = (sample_discrete_gaussian(sigma, len(shares)) for _ in range(holder_count))
    return sum((draw.astype(shares.dtype) for draw in draws), shares)


def perturb_counts(counts: ArrayLike, sigma: float) -> NDArray[np.int64]:
    """Apply the discrete Gaussian mechanism of scale `sigma` to one holder's plaintext `counts`."""
    return add_gaussian_noise(np.array(counts, np.int64), sigma, holder_count=1)


def report_noisy_max(utilities: ArrayLike, rho: float, log_weights: ArrayLike = 0) -> int:
    """Draw an index by the exponential mechanism, under `rho`-zCDP.

    The plaintext `utilities` have sensitivity 1. `log_weights` is the public base measure.
    """
    # Utilities are rounded to the integer grid of the noise, which adds up to one unit.
    scale = compute_gumbel_scale(2 * (_UNITS_PER_UTILITY + 1), rho)
    scores = np.rint(np.multiply(utilities, _UNITS_PER_UTILITY) + np.multiply(log_weights, scale))
    return int(add_gumbel_noise(scores.astype(np.int64), scale, holder_count=1).argmax())


def sample_gumbel(scale: float, sample_count: int) -> NDArray[np.int64]:
    """Return `sample_count` Gumbel samples −`scale` · ln(−ln U), rounded down, for uniform U.

    Floats are too sparse near 1 for the upper tail. So one random bit selects an end of the unit
    interval, and 128 more give the distance from that end. Each tail is truncated at probability
    2^-129.
    """
    tail_selector, high, low = np.frombuffer(
        secrets.token_bytes(24 * sample_count), np.uint64
    ).reshape(3, sample_count)
    distance = (high + (low + 1.0) * 2.0**-64) * 2.0**-65
    exponential = np.where(tail_selector & 1, -np.log1p(-distance), -np.log(distance))
    return np.array(np.floor(-scale * np.log(exponential)), np.int64)


def sample_discrete_gaussian(sigma: float, sample_count: int) -> NDArray[np.int64]:
    """Draw `sample_count` discrete Gaussians of scale `sigma` (OpenDP's exact sampler)."""
    from opendp import domains, measurements, metrics, mod

    mod.enable_features("contrib")
    input_domain = domains.vector_domain(domains.atom_domain(T="i64"))
    add_noise = measurements.make_gaussian(input_domain, metrics.l2_distance(T="i64"), sigma)
    return np.array(add_noise([0] * sample_count), np.int64)
