"""Sensitivity bounds for everything that a noisy run compares or reveals.

Neighbouring data sets differ in one of a holder's records, its ID included. That removes at most
one row from the rows in use and adds at most one. Penalties and weights depend on public sizes
only, so only the unpenalised local scores change.
"""

import math
from collections.abc import Hashable, Sequence

from duobayes.core.learn.scores.portable_math import compute_ln

# Covers the rounding of score tables and of quotients, and the discretisation of the noise.
_ROUNDING_SLACK = 0.1

ROW_COUNT_SENSITIVITY = 1.0
"""The sensitivity of the number of rows in use."""

TABLE_L2_SENSITIVITY = math.sqrt(2)
"""The L2 sensitivity of a count table: at most two cells change, each by one."""


def compute_score_sensitivity(score_name: str, max_row_count: int, cardinality: int) -> float:
    """Return the length of an interval that contains 0 and any added row's effect on a local score.

    `max_row_count` bounds every count, and `cardinality` the child's number of states.

    With a rows in its cell and N in its parent configuration, the row adds
    brier: (2a + 1 − Σ N_k² / N) / (N + 1), which is between −1 and 1;
    k2: ln((a + 1) / (N + cardinality)); and
    bic: f(a + 1) − f(a) − f(N + 1) + f(N) for f(x) = x ln x, whose slope is below ln(N + 1) + 1.
    """
    match score_name:
        case "brier":
            return 2 + _ROUNDING_SLACK
        case "k2":
            return float(compute_ln(max_row_count + cardinality)) + _ROUNDING_SLACK
        case "bic":
            return float(compute_ln(max_row_count)) + 1 + _ROUNDING_SLACK
    raise ValueError(f"{score_name} has no usable sensitivity bound")


def compute_score_delta_sensitivity(score_sensitivity: float) -> float:
    """Return the sensitivity of one score delta.

    It is the difference of two local scores, so the removed row and the added row each change it by
    at most `score_sensitivity`.
    """
    return 2 * score_sensitivity


def compute_l2_sensitivity(score_sensitivity: float, delta_count: int) -> float:
    """Return the L2 sensitivity of a vector of `delta_count` score deltas."""
    return compute_score_delta_sensitivity(score_sensitivity) * math.sqrt(delta_count)


def compute_bounded_range(score_sensitivity: float, baselines: Sequence[Hashable]) -> float:
    """Return the range sensitivity of a query's utilities, for the exponential mechanism.

    It is the length of an interval that contains the changes of all utilities between neighbouring
    data sets, including the no-change option's. `baselines` identifies the local score from which
    each candidate's score delta is measured. If all are the same, its change shifts every utility
    equally, and only the other local score contributes.
    """
    return compute_score_delta_sensitivity(score_sensitivity) * (
        1 if len(set(baselines)) == 1 else 2
    )
