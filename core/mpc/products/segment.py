"""The RLWE messages for one segment of a batch's rows, and the noisy shares that they give."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from duobayes.core.mpc.packing import compute_packed_size, pack_values, unpack_values
from duobayes.core.mpc.products.rlwe_scheme import PackedBits, RlweSamples, RlweScheme, RlweSecrets
from duobayes.core.mpc.products.tiles import Tile, compute_group_slices
from duobayes.core.mpc.products.vector_groups import BitVectors, VectorGroup
from duobayes.core.mpc.shares import ArithmeticShares
from duobayes.core.mpc.symmetric import Prg


class RowSegment:
    """The cached messages of one row range. Each tuple is indexed by `is_ciphertext`."""

    def __init__(self, scheme: RlweScheme, source: BitVectors, party_id: int) -> None:
        self.scheme, self.parameters = scheme, scheme.parameters
        self.cached_groups: tuple[set[VectorGroup], set[VectorGroup]] = set(), set()
        """The groups whose messages are cached or requested. Equal at both parties."""
        self.secrets: tuple[dict[VectorGroup, RlweSecrets], dict[VectorGroup, RlweSecrets]] = {}, {}
        self.samples: tuple[dict[VectorGroup, RlweSamples], dict[VectorGroup, RlweSamples]] = {}, {}
        self._source, self._party_id = source, party_id

    def get_packed_bits(self, groups: Sequence[VectorGroup]) -> PackedBits:
        return np.concatenate([group.get_packed_bits(self._source) for group in groups])

    def compute_noisy_shares(self, tile: Tile) -> tuple[ArithmeticShares, ArithmeticShares]:
        """Return shares of an upper bound on each product in `tile`, and of its noisy slack.

        The slack is the bound minus the product, scaled by 2^`noise_bits`.
        """
        is_encryptor = tile.encrypted_groups[0].owner_id == self._party_id
        if is_encryptor:
            local_secrets = RlweSecrets.from_chunks(
                [self.secrets[True][x] for x in tile.encrypted_groups]
            )
            noisy_products = local_secrets.compute_encryptor_shares(
                [self.samples[False][y] for y in tile.hint_groups]
            )
            hamming_weights = local_secrets.hamming_weights[:, None]
        else:
            local_secrets = RlweSecrets.from_chunks(
                [self.secrets[False][y] for y in tile.hint_groups]
            )
            ciphertexts = [self.samples[True][x] for x in tile.encrypted_groups]
            noisy_products = local_secrets.compute_hint_sender_shares(
                self.get_packed_bits(tile.hint_groups), ciphertexts
            )
            hamming_weights = local_secrets.hamming_weights
        # A product is at most the mean of the Hamming weights, and at least that − row count / 2.
        upper_bounds = ArithmeticShares(((hamming_weights + 1) // 2).astype(np.uint64))
        if (max_product := self.parameters.max_product) is not None:
            upper_bounds = ArithmeticShares(np.array([max_product * is_encryptor], np.uint64))
        return upper_bounds, (upper_bounds << self.parameters.noise_bits) - ArithmeticShares(
            noisy_products.view(np.uint64)
        )


class RlweMessage(NamedTuple):
    """One message: the ciphertexts (if `is_ciphertext`) or the hints of one party's `groups`."""

    segment: RowSegment
    is_ciphertext: bool
    groups: Sequence[VectorGroup]

    @property
    def coefficient_count(self) -> int:
        vector_count = sum(group.size for group in self.groups)
        return vector_count * self.segment.parameters.count_coefficients(self.is_ciphertext)

    @property
    def size_bytes(self) -> int:
        return compute_packed_size(self.coefficient_count, self.segment.parameters.coefficient_bits)

    def generate_payload(self, key: bytes) -> bytes:
        segment, is_ciphertext, groups = self
        generate_samples = (
            segment.scheme.encrypt_vectors if is_ciphertext else segment.scheme.compute_hints
        )
        samples, secrets = generate_samples(Prg(key), segment.get_packed_bits(groups))
        segment.secrets[is_ciphertext].update(
            (b, secrets.take_vectors(vector_slice))
            for b, vector_slice in compute_group_slices(groups)
        )
        return pack_values(samples, segment.parameters.coefficient_bits)

    def store_payload(self, payload: bytes) -> None:
        segment, is_ciphertext, groups = self
        flat = unpack_values(
            payload, self.coefficient_count, segment.parameters.coefficient_bits, np.uint32
        )
        samples = flat.reshape(-1, segment.parameters.count_coefficients(is_ciphertext))
        segment.samples[is_ciphertext].update(
            (group, samples[vector_slice]) for group, vector_slice in compute_group_slices(groups)
        )

    def evict_from_cache(self) -> None:
        segment, is_ciphertext, groups = self
        for group in groups:
            segment.cached_groups[is_ciphertext].remove(group)
            segment.secrets[is_ciphertext].pop(group, None)
            segment.samples[is_ciphertext].pop(group, None)
