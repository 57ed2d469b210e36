"""Oblivious lookup, permutation and sorting, at indices that neither party knows."""
