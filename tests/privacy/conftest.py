import pytest
from privacy.wiretap import Wiretap

from duobayes.core.mpc.products import paillier
from duobayes.core.mpc.symmetric import CcrHash


@pytest.fixture
def wiretap(monkeypatch):
    return Wiretap(monkeypatch)


@pytest.fixture(autouse=True)
def short_paillier_keys(monkeypatch):
    """Generating full-size primes would dominate the running time of these tests."""
    monkeypatch.setattr(paillier, "KEY_BITS", 1024)


@pytest.fixture
def weaken_hash(monkeypatch):
    """Return a function that ANDs every hash output with `bit_mask`. Results stay correct."""

    def install_weakened_hash(bit_mask):
        original = CcrHash.__call__

        def compute_masked_hash(*arguments, **options):
            hashed = original(*arguments, **options)
            hashed &= bit_mask
            return hashed

        monkeypatch.setattr(CcrHash, "__call__", compute_masked_hash)

    return install_weakened_hash
