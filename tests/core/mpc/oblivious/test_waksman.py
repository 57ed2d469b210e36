import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from duobayes.core.mpc.oblivious import waksman


def apply_network(permutation):
    items = np.arange(len(permutation))
    for layer, swaps in zip(
        waksman.build_layers(len(permutation)),
        waksman.compute_switch_settings(permutation),
        strict=True,
    ):
        low, high = (indices[swaps] for indices in layer.compute_wire_pairs())
        items[low], items[high] = items[high], items[low]
    return items.tolist()


@pytest.mark.parametrize("count", range(7))
def test_small_network_realizes_every_permutation(count):
    for permutation in itertools.permutations(range(count)):
        assert apply_network(np.array(permutation, np.intp)) == list(permutation)


@given(st.integers(7, 3000))
def test_network_of_any_size_realizes_random_permutations_and_long_cycles(count):
    for permutation in (
        np.random.default_rng(count).permutation(count),
        np.roll(np.arange(count), 1),
    ):
        assert apply_network(permutation) == permutation.tolist()
