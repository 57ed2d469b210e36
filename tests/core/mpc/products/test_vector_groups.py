import itertools

import numpy as np
import pytest

from duobayes.core.mpc.products.vector_groups import VectorGroup, orient_pairs


@pytest.mark.parametrize("seed", range(5))
def test_choice_of_encrypted_groups_has_minimum_cost(seed):
    rng = np.random.default_rng(seed)
    party_groups = [
        [VectorGroup(party_id, (name,), 0, 1) for name in "wxyz"] for party_id in (0, 1)
    ]
    all_pairs = list(itertools.product(*party_groups))
    for _ in range(30):
        pairs = [
            all_pairs[n][:: rng.choice([1, -1])] for n in rng.permutation(16)[: rng.integers(10)]
        ]
        costs = {
            (b, e): int(rng.integers(12 if e else 4))
            for b in party_groups[0] + party_groups[1]
            for e in (0, 1)
        }

        def compute_total_cost(oriented_pairs, costs=costs):
            return sum(
                costs[message_key]
                for message_key in {m for x, y in oriented_pairs for m in ((x, 1), (y, 0))}
            )

        oriented_pairs = orient_pairs(pairs, lambda *message, costs=costs: costs[message])
        assert list(map(set, oriented_pairs)) == list(map(set, pairs))
        assert compute_total_cost(oriented_pairs) == min(
            map(compute_total_cost, itertools.product(*((p, p[::-1]) for p in pairs)))
        )
