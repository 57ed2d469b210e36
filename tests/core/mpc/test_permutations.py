from collections import Counter

from duobayes.core.mpc.permutations import sample_permutation
from duobayes.core.mpc.symmetric import Prg


class LowEntropyPrg(Prg):
    def generate_words(self, *shape):
        return super().generate_words(*shape) % 4


def test_random_permutations_are_uniform_despite_sort_key_collisions():
    prg = LowEntropyPrg(bytes(16))
    frequencies = Counter(tuple(sample_permutation(prg, 3)) for _ in range(3000))
    assert (
        len(frequencies) == 6 and 420 < min(frequencies.values()) <= max(frequencies.values()) < 580
    )
