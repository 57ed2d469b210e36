"""Plaintext permutations. A `permutation` moves the item at index `permutation[i]` to index i."""

import numpy as np
from numpy.typing import NDArray

from duobayes.core.mpc.symmetric import Prg

Indices = NDArray[np.intp]


def sample_permutation(prg: Prg, count: int) -> Indices:
    """Sample a uniform permutation of `count` items: argsort random keys, resampled on a tie."""
    while True:
        keys = prg.generate_words(count)
        permutation: Indices = np.argsort(keys)
        if np.diff(keys[permutation]).all():
            return permutation


def invert_permutation(permutation: Indices) -> Indices:
    inverse_permutation = np.empty_like(permutation)
    inverse_permutation[permutation] = np.arange(len(permutation))
    return inverse_permutation
