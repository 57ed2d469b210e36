"""Bayesian network structure learning, in plaintext and on secret shares. Start at `learner`."""
