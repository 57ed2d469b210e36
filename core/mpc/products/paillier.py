"""Scalar products from Paillier encryption (Goethals, Laur, Lipmaa and Mielikäinen 2004).

Input: each party's bit vectors. Output: shares modulo 2^32 of the requested products. Nothing is
revealed. One party sends a ciphertext per record for each pack of vectors, with one plaintext slot
per vector. The other multiplies the ciphertexts of its matching records and returns the result
under a fresh mask. Cost: 768 bytes and one exponentiation per record. It is the published protocol,
and very slow.
"""

import secrets
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import gmpy2
import numpy as np
from numpy.typing import NDArray
from phe import paillier

from duobayes.core.errors import ProtocolError
from duobayes.core.mpc.products import vector_groups
from duobayes.core.mpc.products.vector_groups import BitVectors, GroupPair, ShareMatrix, VectorGroup
from duobayes.core.mpc.session import Session
from duobayes.core.progress import Progress

KEY_BITS = 3072
_CIPHERTEXT_BYTES = 2 * KEY_BITS // 8
# 40 bits of statistical security over as many as 2^32 products.
_MASK_SECURITY_BITS = 40 + 32


class PaillierKeys:
    """A run's key pair, and the peer's public key."""

    def __init__(self, session: Session) -> None:
        self.public_key, self.private_key = paillier.generate_paillier_keypair(n_length=KEY_BITS)
        reply = session.channel.exchange_messages(self.public_key.n.to_bytes(KEY_BITS // 8))
        modulus = int.from_bytes(reply)
        if modulus.bit_length() != KEY_BITS:
            raise ProtocolError(f"the peer's Paillier key does not have {KEY_BITS} bits")
        self.peer_public_key = paillier.PaillierPublicKey(modulus)


class _Reply(NamedTuple):
    """Identifies the products of `vector` with all the slots of the other party's `pack_index`."""

    pack_index: int
    vector: VectorGroup


class PaillierProducts:
    def __init__(self, session: Session, source: BitVectors, keys: PaillierKeys) -> None:
        self._session = session
        self._source = source
        self._keys = keys
        self._mask_bits = source.row_count.bit_length() + _MASK_SECURITY_BITS
        self._slot_bits = self._mask_bits + 1
        self._slot_count = (KEY_BITS - 1) // self._slot_bits
        # For each encrypted vector, its pack index and its slot in that pack's ciphertexts.
        self._slot_locations: dict[VectorGroup, tuple[int, int]] = {}
        self._local_pack_count = 0
        self._peer_packs: list[list[Any]] = []

    def start_products(self, pairs: Sequence[GroupPair]) -> Callable[[], list[ShareMatrix]]:
        if not self._slot_locations:
            self._prefetch_ciphertexts(pairs)
        oriented_pairs = vector_groups.orient_pairs(pairs, self._estimate_cost)
        required_vectors = dict.fromkeys(
            vector for x, _ in oriented_pairs for vector in _split_group(x)
        )
        self._encrypt_vectors(
            [vector for vector in required_vectors if vector not in self._slot_locations]
        )
        products = [
            [(v, w) for v in _split_group(x) for w in _split_group(y)] for x, y in oriented_pairs
        ]
        replies = dict.fromkeys(
            _Reply(self._slot_locations[v][0], w) for p in products for v, w in p
        )
        slots = self._exchange_replies(list(replies))

        def get_share(vector: VectorGroup, plaintext_vector: VectorGroup) -> int:
            pack_index, slot = self._slot_locations[vector]
            return slots[_Reply(pack_index, plaintext_vector)][slot] % 2**32

        shares = [
            np.array([get_share(*product) for product in vector_pairs], np.uint32).reshape(
                x.size, y.size
            )
            for (x, y), vector_pairs in zip(oriented_pairs, products, strict=True)
        ]
        return lambda: vector_groups.restore_orientation(pairs, oriented_pairs, shares)

    def _estimate_cost(self, group: VectorGroup, is_ciphertext: bool) -> int:
        """Return the multiplications per record. An exponentiation takes about one per key bit."""
        if not is_ciphertext:
            return group.size
        return 0 if _split_group(group)[0] in self._slot_locations else group.size * KEY_BITS

    def _prefetch_ciphertexts(self, pairs: Sequence[GroupPair]) -> None:
        """Encrypt all vectors of `pairs` if each party's fit in one pack.

        Unused slots cost nothing, both parties encrypt in parallel, and later steps will need them.
        """
        vectors = list(dict.fromkeys(v for pair in pairs for b in pair for v in _split_group(b)))
        owner_ids = [vector.owner_id for vector in vectors]
        if max(owner_ids.count(0), owner_ids.count(1)) <= self._slot_count:
            self._encrypt_vectors(vectors)

    def _encrypt_vectors(self, vectors: Sequence[VectorGroup]) -> None:
        row_count, party_id = self._source.row_count, self._session.party_id
        local_packs = self._assign_slots(
            [v for v in vectors if v.owner_id == party_id], self._local_pack_count
        )
        peer_packs = self._assign_slots(
            [v for v in vectors if v.owner_id != party_id], len(self._peer_packs)
        )
        self._local_pack_count += len(local_packs)
        records = [
            bits
            for vector_pack in local_packs
            for bits in np.stack([*map(self._unpack_vector, vector_pack)], axis=1)
        ]

        def encrypt_record(bits: NDArray[np.uint8]) -> Any:
            return self._keys.public_key.raw_encrypt(self._pack_slots(bits.tolist()))

        ciphertexts = self._exchange_ciphertexts(
            "encrypting", encrypt_record, records, len(peer_packs) * row_count
        )
        self._peer_packs += [
            ciphertexts[offset : offset + row_count]
            for offset in range(0, len(ciphertexts), row_count)
        ]

    def _assign_slots(
        self, vectors: Sequence[VectorGroup], first_pack_index: int
    ) -> list[Sequence[VectorGroup]]:
        for index, vector in enumerate(vectors, start=first_pack_index * self._slot_count):
            self._slot_locations[vector] = divmod(index, self._slot_count)
        return [
            vectors[offset : offset + self._slot_count]
            for offset in range(0, len(vectors), self._slot_count)
        ]

    def _exchange_replies(self, replies: Sequence[_Reply]) -> dict[_Reply, list[int]]:
        """Return this party's share of each slot of each of `replies`."""
        local_replies = [
            reply for reply in replies if reply.vector.owner_id == self._session.party_id
        ]
        peer_replies = [
            reply for reply in replies if reply.vector.owner_id != self._session.party_id
        ]
        masks = {
            r: [secrets.randbits(self._mask_bits) for _ in range(self._slot_count)]
            for r in local_replies
        }
        modulus = gmpy2.mpz(self._keys.peer_public_key.nsquare)

        def compute_reply(reply: _Reply) -> Any:
            # Encrypting the mask also re-randomises. Non-matching records go to a dummy product,
            # so that the running time does not leak a count.
            encrypted_mask = gmpy2.mpz(
                self._keys.peer_public_key.raw_encrypt(self._pack_slots(masks[reply]))
            )
            totals = [encrypted_mask, encrypted_mask]
            bits = self._unpack_vector(reply.vector).tolist()
            for bit, ciphertext in zip(bits, self._peer_packs[reply.pack_index], strict=True):
                totals[bit] = totals[bit] * ciphertext % modulus
            return totals[1]

        shares = {reply: [-mask for mask in masks[reply]] for reply in local_replies}
        ciphertexts = self._exchange_ciphertexts(
            "counting", compute_reply, local_replies, len(peer_replies)
        )
        for reply, ciphertext in zip(peer_replies, ciphertexts, strict=True):
            slots = self._keys.private_key.raw_decrypt(int(ciphertext))
            shares[reply] = [slots >> slot * self._slot_bits for slot in range(self._slot_count)]
        return shares

    def _exchange_ciphertexts(
        self,
        stage: str,
        compute_ciphertext: Callable[[Any], Any],
        items: Sequence[Any],
        expected_count: int,
    ) -> list[Any]:
        """Send `compute_ciphertext(item)` for each of `items`, and receive `expected_count`."""
        message = []
        for index, item in enumerate(items):
            self._session.progress(Progress(stage, index, len(items)))
            message.append(int(compute_ciphertext(item)).to_bytes(_CIPHERTEXT_BYTES))
        reply = self._session.channel.exchange_messages(
            b"".join(message), expected_count * _CIPHERTEXT_BYTES
        )
        starts = range(0, len(reply), _CIPHERTEXT_BYTES)
        return [
            gmpy2.mpz(int.from_bytes(reply[offset : offset + _CIPHERTEXT_BYTES]))
            for offset in starts
        ]

    def _unpack_vector(self, vector: VectorGroup) -> NDArray[np.uint8]:
        return np.unpackbits(
            vector.get_packed_bits(self._source), count=self._source.row_count, bitorder="little"
        )

    def _pack_slots(self, values: Sequence[int]) -> int:
        return sum(value << slot * self._slot_bits for slot, value in enumerate(values))


def _split_group(group: VectorGroup) -> list[VectorGroup]:
    """Split `group` into groups of one vector each."""
    return [group._replace(start=group.start + index, size=1) for index in range(group.size)]
