"""The primitives of docs/internals/protocol.md, on Python's integers and one block at a time."""

import hashlib

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes


def decode_int(data):
    return int.from_bytes(data, "little")


def blocks_to_ints(blocks):
    """Return the 128-bit integers whose low and high words are the first two rows of `blocks`."""
    return [low | high << 64 for low, high in zip(*blocks[:2].tolist(), strict=True)]


def derive_reference_key(label, *parts):
    parts = [part.to_bytes(8, "little") if isinstance(part, int) else part for part in parts]
    framed = b"".join(len(part).to_bytes(8, "little") + part for part in parts)
    return hashlib.sha256(b"duobayes/2/" + label.encode() + b"\0" + framed).digest()[:16]


def encrypt_aes_ecb(key, block):
    return Cipher(algorithms.AES(key), modes.ECB()).encryptor().update(block)


def generate_prg_bytes(key, initial_counter, offset, byte_count):
    first_counter, blocks = (
        int.from_bytes(initial_counter),
        range(offset // 16, (offset + byte_count + 15) // 16),
    )
    counters = b"".join(((first_counter + block) % 2**128).to_bytes(16) for block in blocks)
    return encrypt_aes_ecb(key, counters)[offset % 16 :][:byte_count]


def compute_ccr_hash(key, index, block, word=0):
    """Hash the 128-bit `block` at position `index` of a `CcrHash` call."""
    keys = hashlib.shake_128(derive_reference_key("block hash", key, word)).digest(
        16 * (index // 1024 + 1)
    )
    high, low = divmod(block, 2**64)
    sigma = low ^ high | low << 64
    return decode_int(encrypt_aes_ecb(keys[-16:], sigma.to_bytes(16, "little"))) ^ sigma
