"""Known-answer tests: a weakened primitive would still pass every functional test."""

import numpy as np

from duobayes.core.mpc.symmetric import CcrHash, Prg, derive_key
from support.reference_primitives import (
    blocks_to_ints,
    compute_ccr_hash,
    derive_reference_key,
    generate_prg_bytes,
)

KEY = bytes(range(16))


def test_derived_keys_are_sha_256_of_the_framed_parts():
    cases = [("a",), ("a", b""), ("a", b"x", b"y"), ("a", b"xy"), ("b", b"xy"), ("a", 7, KEY)]
    keys = [derive_key(*case) for case in cases]
    assert keys == [derive_reference_key(*case) for case in cases]
    assert len(set(keys)) == len(cases)


def test_prg_matches_aes_in_counter_mode():
    # The example in appendix C.1 of FIPS 197.
    initial_counter = bytes.fromhex("00112233445566778899aabbccddeeff")
    prg = Prg(KEY, initial_counter)
    assert prg.generate_bytes(16).hex() == "69c4e0d86a7b0430d8cdb78070b4c55a"
    keystream = (
        prg.generate_bytes(5) + prg.generate_words(3, 4000).tobytes() + prg.generate_bytes(9)
    )
    assert keystream == generate_prg_bytes(KEY, initial_counter, 16, len(keystream))


def test_unseeded_prgs_produce_different_output():
    assert Prg().generate_bytes(16) != Prg().generate_bytes(16)


def test_ccr_hash_matches_aes_of_sigma_with_feed_forward(rng):
    blocks = rng.integers(0, 2**64, (2, 3, 3000), np.uint64)
    hashes, block_values = (
        CcrHash(KEY)(blocks, 5).reshape(5, -1),
        blocks_to_ints(blocks.reshape(2, -1)),
    )
    for index in (0, 1, 1023, 1024, 8191, 8192, 8999):
        expected = sum(
            compute_ccr_hash(KEY, index, block_values[index], w) << 64 * w for w in (0, 2, 4)
        )
        assert hashes[:, index].tolist() == [(expected >> 64 * w) % 2**64 for w in range(5)]


def test_ccr_hash_is_rekeyed_every_1024_blocks():
    hashes = CcrHash(KEY)(np.ones((2, 20 * 1024), np.uint64))
    assert np.unique(hashes[0], return_counts=True)[1].tolist() == [1024] * 20
