"""95% Wilson score intervals for the probabilities of a count table, widened for noise."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from duobayes.core.network.model import ProbabilityTable

_Z_SQUARED = 1.959963984540054**2


class Interval(NamedTuple):
    """The confidence bounds `low` and `high`, each with the shape of the variable's table."""

    low: ProbabilityTable
    high: ProbabilityTable


def compute_interval(counts: NDArray[np.int64], sigma: float, min_cell: int) -> Interval:
    """Return the interval of each conditional probability estimated from `counts`.

    Each count has noise of standard deviation `sigma`, and a 0 may be any count below `min_cell`.
    """
    if counts.shape[-1] == 1:
        return Interval(np.ones(counts.shape), np.ones(counts.shape))
    min_counts = counts.astype(np.float64)
    max_counts = np.where(counts, min_counts, min_cell - 1)
    min_other_counts, max_other_counts = (
        cells.sum(-1, keepdims=True) - cells for cells in (min_counts, max_counts)
    )
    cell_variance, other_variance = sigma**2, sigma**2 * (counts.shape[-1] - 1)
    return Interval(
        _compute_lower_bound(min_counts, max_other_counts, cell_variance, other_variance),
        1 - _compute_lower_bound(min_other_counts, max_counts, other_variance, cell_variance),
    )


def _compute_lower_bound(
    successes: NDArray[np.float64],
    failures: NDArray[np.float64],
    success_variance: float,
    failure_variance: float,
) -> ProbabilityTable:
    """Return the smallest p with `successes` − p·n within z standard deviations of 0 (Fieller).

    n is `successes` + `failures`. The variance is n·p(1 − p) from sampling, plus (1 −
    p)²·`success_variance` + p²·`failure_variance` from noise.
    """
    successes = np.maximum(successes, 0)
    n = successes + np.maximum(failures, 0)
    # p is the first root of a·p² − 2b·p + c, or 0 if c is not above 0.
    a = n**2 + _Z_SQUARED * (n - success_variance - failure_variance)
    b = successes * n + _Z_SQUARED * (n / 2 - success_variance)
    c = successes**2 - _Z_SQUARED * success_variance
    denominator = b + np.sqrt(np.maximum(b**2 - a * c, 0))
    lower_bound: ProbabilityTable = np.divide(c, denominator, out=np.zeros(c.shape), where=c > 0)
    return lower_bound
