import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from duobayes.core.mpc.psi.digests import expand_digests, hash_ids
from duobayes.core.mpc.symmetric import derive_key

KEY = derive_key("test")


def compute_reference_digest(id_):
    digest = 0
    for start in range(0, len(id_), 16):
        cipher = Cipher(algorithms.AES(derive_key("ID block", KEY, start)), modes.ECB())
        for block in (id_[start : start + 16].ljust(16, b"\0"), bytes(16)):
            digest ^= int.from_bytes(cipher.encryptor().update(block), "little")
    return [digest % 2**64, digest >> 64]


def test_digest_matches_reference_for_any_array_item_size(rng):
    ids = [rng.bytes(length - 1) + b"x" for length in range(1, 129)]
    for count in (1, 15, 16, 17, 128):
        expected = [compute_reference_digest(id_) for id_ in ids[:count]]
        for item_size in (count, 128):
            assert hash_ids(KEY, np.array(ids[:count], f"S{item_size}")).T.tolist() == expected


def test_ids_with_permuted_blocks_have_distinct_digests():
    blocks = [b"a" * 16, b"b" * 16, bytes(16)]
    ids = np.array([x + y + z for x in blocks for y in blocks for z in blocks])
    assert len(np.unique(hash_ids(KEY, ids)[0])) == 27


def test_expanded_words_are_distinct_across_ids_indices_and_keys():
    ids = np.arange(20_000).astype("S")
    words = [expand_digests(key, hash_ids(KEY, ids), 5) for key in (KEY, derive_key("other"))]
    assert len(np.unique(words)) == 2 * 5 * len(ids)
