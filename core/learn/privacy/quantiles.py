"""Private quartiles: the exponential mechanism over a public grid of three-digit numbers."""

import functools

import numpy as np
from numpy.typing import NDArray

from duobayes.core.learn.privacy.noise import (
    compute_gaussian_sigma,
    perturb_counts,
    report_noisy_max,
)
from duobayes.core.learn.privacy.sensitivity import TABLE_L2_SENSITIVITY

_Floats = NDArray[np.float64]
_QUANTILE_BUDGET_FRACTION = 0.75
_MIN_BIN_SIZE_IN_SIGMAS = 3
# A tied value stays in the lower bin unless that misses the quartile by this fraction of the rows.
_RANK_TOLERANCE = 0.03
# The base measure of the outer quartiles falls with the number of grid steps from the median.
_PRIOR_SCALE_IN_STEPS, _PRIOR_EXPONENT = 50, 1.5


def select_quartile_edges(
    values: _Floats, counts: NDArray[np.int64], rho: float
) -> tuple[float, ...]:
    """Return one to three upper bin edges near the quartiles of `values`, under `rho`-zCDP.

    `values[i]` occurs in `counts[i]` records, and each record has at most one value. A Gaussian
    histogram then decides on which side of a tied value to cut, and merges bins that are empty.
    """
    grid, log_prior = _build_grid()
    histogram = np.bincount(np.searchsorted(grid, values), counts, len(grid) + 1).astype(np.int64)
    ranks, total = histogram.cumsum()[:-1], histogram.sum()

    def select_quantile(fraction: float, log_weights: _Floats) -> int:
        # The distance in ranks from the quantile to the records at a grid point; sensitivity 1.
        distances = np.maximum(ranks - histogram[:-1] - fraction * total, fraction * total - ranks)
        quantile_rho = rho * _QUANTILE_BUDGET_FRACTION / 3
        return max(1, report_noisy_max(-np.maximum(distances, 0), quantile_rho, log_weights))

    median = select_quantile(0.5, log_prior)
    steps = np.abs(np.arange(len(grid)) - median)
    log_prior = log_prior - _PRIOR_EXPONENT * np.log1p(steps / _PRIOR_SCALE_IN_STEPS)
    quartiles = {q: select_quantile(q, log_prior) for q in (0.25, 0.75)} | {0.5: median}

    cuts = sorted({index - offset for index in quartiles.values() for offset in (0, 1)})
    sigma = compute_gaussian_sigma(TABLE_L2_SENSITIVITY, rho * (1 - _QUANTILE_BUDGET_FRACTION))
    *cumulative, noisy_total = perturb_counts(np.diff([0, *ranks[cuts], total]), sigma).cumsum()
    noisy_ranks, min_size = (
        dict(zip(cuts, cumulative, strict=True)),
        _MIN_BIN_SIZE_IN_SIGMAS * sigma,
    )

    def select_side(fraction: float, index: int) -> int:
        below, through = (noisy_ranks[i] - fraction * noisy_total for i in (index - 1, index))
        is_too_high = through > max(abs(below), _RANK_TOLERANCE * noisy_total)
        return index - 1 if is_too_high and through - below > min_size else index

    edges = sorted({select_side(*quartile) for quartile in quartiles.items()})
    while len(edges) > 1:
        sizes = np.diff([0, *(noisy_ranks[index] for index in edges), noisy_total])
        if sizes.min() >= min_size:
            break
        del edges[min(int(sizes.argmin()), len(edges) - 1)]
    return tuple(grid[edges].tolist())


@functools.cache
def _build_grid() -> tuple[_Floats, _Floats]:
    """Return 0 and ±1.00·10⁻⁹ to ±9.99·10¹⁴, and a log base measure that favours round numbers."""
    digits, exponents = np.arange(100, 1000), range(-11, 13)
    positive = np.concatenate(
        [digits * 10.0**e if e >= 0 else digits / 10.0**-e for e in exponents]
    )
    weights = np.tile(np.log(np.gcd(digits, 100)), len(exponents))
    return np.r_[-positive[::-1], 0, positive], np.r_[weights[::-1], weights.max(), weights]
