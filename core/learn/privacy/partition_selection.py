"""Private partition selection: OpenDP's thresholded Gaussian mechanism on the counts of labels."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from duobayes.core.learn.privacy.noise import compute_gaussian_sigma
from duobayes.core.learn.privacy.sensitivity import TABLE_L2_SENSITIVITY

# All counts are lowered by one more per this many rows, which bounds the labels that need noise.
_MAX_NOISED_LABELS = 100_000


class SelectedPartitions(NamedTuple):
    """The `noisy_counts` of the labels that passed the `threshold`."""

    noisy_counts: dict[str, int]
    threshold: int


def select_partitions(
    counts: Mapping[str, int], public_row_count: int, rho: float, delta: float
) -> SelectedPartitions:
    """Select the frequent labels of `counts` under `delta`-approximate `rho`-zCDP.

    Each record counts for at most one label. `public_row_count` bounds the number of records.
    """
    from opendp import domains, measurements, metrics, mod

    mod.enable_features("contrib")
    domain = domains.map_domain(domains.atom_domain(T=str), domains.atom_domain(T="i64"))
    metric = metrics.l02inf_distance(metrics.absolute_distance(T="i64"))
    sigma = compute_gaussian_sigma(TABLE_L2_SENSITIVITY, rho)
    # Replacing a record changes two counts by one. P(noise ≥ t) ≤ exp(−t² / 2σ²) bounds the search.
    low, high = 1, 3 + math.ceil(sigma * math.sqrt(2 * math.log(2 / delta)))
    while high - low > 1:
        middle = (low + high) // 2
        _, middle_delta = measurements.make_gaussian_threshold(domain, metric, sigma, middle).map(
            (2, 2, 1)
        )
        low, high = (low, middle) if middle_delta <= delta else (middle, high)
    shift = 1 + public_row_count // _MAX_NOISED_LABELS
    # OpenDP passes strings as C strings, so it gets the labels' indices.
    labels = [label for label, count in counts.items() if count > shift]
    shifted_counts = {str(index): counts[label] - shift for index, label in enumerate(labels)}
    select = measurements.make_gaussian_threshold(domain, metric, sigma, high)
    selected = select(shifted_counts) if labels else {}
    noisy_counts = {labels[int(index)]: count + shift for index, count in selected.items()}
    return SelectedPartitions(dict(sorted(noisy_counts.items())), high + shift)
