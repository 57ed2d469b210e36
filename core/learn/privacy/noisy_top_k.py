"""One-shot noisy top-k with Gumbel noise (Durfee and Rogers 2019), in plaintext or on shares.

Revealing the best k of one noisy list has the distribution of k draws of the exponential
mechanism, each without the groups of the draws before it. That holds for each holder's noise, up to
rounding, given the other's.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from duobayes.core.errors import InputError
from duobayes.core.learn.arithmetic import Arithmetic
from duobayes.core.learn.disclosure import Disclosure
from duobayes.core.learn.privacy.noise import (
    GUMBEL_TAIL_BOUND,
    add_gumbel_noise,
    compute_gumbel_scale,
)
from duobayes.core.learn.search.queries import Selection
from duobayes.core.learn.top_k import (
    UTILITY_BITS,
    TopKQuery,
    compute_group_maxima,
    reveal_selections,
)
from duobayes.core.mpc.shares import Words

# Bounds the sum of both holders' noise and a margin, in units of the Gumbel scale.
_NOISE_BOUND_IN_SCALES = 3 * GUMBEL_TAIL_BOUND


class NoisyTopKQuery(NamedTuple):
    """A `rho`-zCDP selection of `top_k` candidates, at most one from each group of `utilities`.

    `utilities` are shares of values within ±`magnitude_bound`; the no-change option has utility 0.
    Between neighbouring data sets, the changes of all of them lie in an interval of length
    `bounded_range`. `margins` has a public handicap for each candidate, in Gumbel scales.
    """

    utilities: Sequence[Words]
    magnitude_bound: int
    bounded_range: float
    margins: NDArray[np.float64]
    top_k: int
    rho: float

    @property
    def gumbel_scale(self) -> float:
        return compute_gumbel_scale(self.bounded_range, self.rho / self.top_k)


def reveal_noisy_top_k(
    arithmetic: Arithmetic, queries: Sequence[NoisyTopKQuery]
) -> list[list[Selection]]:
    """Reveal the selections of each of `queries` that beat the no-change option, best first.

    The cost is the sum of the queries' `rho`, also if fewer than `top_k` are selected.
    """
    bound = max(q.magnitude_bound + _NOISE_BOUND_IN_SCALES * q.gumbel_scale for q in queries)
    if (bit_width := 1 + math.ceil(bound).bit_length()) > UTILITY_BITS:
        raise InputError("epsilon is too small for this search; increase --epsilon")
    noisy_queries = [_perturb_utilities(arithmetic, query) for query in queries]
    all_groups = [group for groups in noisy_queries for group in groups]
    maxima = iter(compute_group_maxima(arithmetic, all_groups, bit_width))
    top_k_queries = [
        TopKQuery(int(groups[0][0]), [next(maxima) for _ in groups], query.top_k)
        for groups, query in zip(noisy_queries, queries, strict=True)
    ]
    return reveal_selections(
        arithmetic, top_k_queries, bit_width, Disclosure.NOISY_RANKINGS, Disclosure.NOISY_SELECTIONS
    )


def _perturb_utilities(arithmetic: Arithmetic, query: NoisyTopKQuery) -> list[Words]:
    """Return each group's noisy utilities, after the no-change option's, which has one draw."""
    margins = np.rint(query.margins * query.gumbel_scale).astype(np.int64)
    utilities = np.concatenate(query.utilities)
    utilities -= (margins * arithmetic.share_constant(1)).view(np.uint64)
    noisy_utilities = add_gumbel_noise(
        np.insert(utilities, 0, 0), query.gumbel_scale, arithmetic.holder_count
    )
    group_ends = np.cumsum([1, *map(len, query.utilities)])
    no_change_utility, *groups = np.split(noisy_utilities, group_ends[:-1])
    return [np.append(no_change_utility, group) for group in groups]
