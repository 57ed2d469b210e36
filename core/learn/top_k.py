"""Top-k selection among groups of candidates, in plaintext or on secret shares.

Each group's argmax is computed without revealing it. Then the top-k groups of each query are
revealed, and the argmax indices of those groups only.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from duobayes.core.errors import ProtocolError
from duobayes.core.learn.arithmetic import Arithmetic
from duobayes.core.learn.disclosure import Disclosure
from duobayes.core.learn.search.queries import Selection
from duobayes.core.mpc.shares import Words

UTILITY_BITS = 62
"""The largest bit width of a signed utility."""


class GroupMaximum(NamedTuple):
    """Shares of a group's maximum utility and of its index, and the public `candidate_count`.

    Index 0 is the no-change option, so candidate i has the index i + 1.
    """

    value: int
    argmax: int
    candidate_count: int


class TopKQuery(NamedTuple):
    """Asks for the `top_k` largest of `maxima` that exceed `no_change_utility`, a share."""

    no_change_utility: int
    maxima: Sequence[GroupMaximum]
    top_k: int


def compute_group_maxima(
    arithmetic: Arithmetic, utilities: Sequence[Words], bit_width: int
) -> list[GroupMaximum]:
    """Return the maximum of each of `utilities`, whose first element is the no-change option's."""
    if not utilities:
        return []
    values, indices = arithmetic.compute_argmax(utilities, bit_width)
    candidate_counts = (len(group) - 1 for group in utilities)
    return list(map(GroupMaximum, values.tolist(), indices.tolist(), candidate_counts))


def reveal_selections(
    arithmetic: Arithmetic,
    queries: Sequence[TopKQuery],
    bit_width: int,
    ranking_disclosure: Disclosure,
    selection_disclosure: Disclosure,
) -> list[list[Selection]]:
    """Reveal each query's selections, in descending order of utility.

    Utilities are signed and fit `bit_width` bits. The order of the groups is logged as
    `ranking_disclosure`, and their best candidates as `selection_disclosure`.
    """
    # A single group needs no ranking: its argmax is 0 unless it beats the no-change option.
    utilities = {
        query_index: np.array([no_change_utility, *(m.value for m in maxima)], np.uint64)
        for query_index, (no_change_utility, maxima, _) in enumerate(queries)
        if len(maxima) > 1
    }
    top_k = [queries[query_index].top_k for query_index in utilities]
    rankings = arithmetic.reveal_top_k([*utilities.values()], top_k, ranking_disclosure, bit_width)
    rankings_by_query = dict(zip(utilities, rankings, strict=True))
    ranked_groups = [
        (query_index, index - 1, query.maxima[index - 1])
        for query_index, query in enumerate(queries)
        for index in rankings_by_query.get(query_index, [1])
    ]
    selections: list[list[Selection]] = [[] for _ in queries]
    if not ranked_groups:
        return selections
    shares = np.array([maximum.argmax for *_, maximum in ranked_groups], np.uint64)
    indices = arithmetic.reveal_counts(shares.astype(np.uint32), selection_disclosure).tolist()
    for (query_index, group_index, maximum), index in zip(ranked_groups, indices, strict=True):
        if not 0 <= index <= maximum.candidate_count:
            raise ProtocolError("the peer's shares give a candidate index that is out of range")
        if index:
            selections[query_index].append(Selection(group_index, index - 1))
    return selections
