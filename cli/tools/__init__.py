"""The implementations of `demo`, `split`, `sample`, `merge` and `score`."""
