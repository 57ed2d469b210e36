"""Scalar products from ring-LWE (RLWE), the default protocol.

Input: each party's bit vectors. Output: shares modulo 2^32 of the requested products. Nothing is
revealed. One party sends a ciphertext (at most 29 bits per record) and the other a hint (under 8
kB). Each then has a noisy share of every product of the two, and a small circuit removes the noise.
"""

import itertools
from collections.abc import Callable, Sequence

from duobayes.core.mpc.products import vector_groups
from duobayes.core.mpc.products.ring import RING_DEGREE, RlweParameters
from duobayes.core.mpc.products.rlwe_scheme import RlweScheme
from duobayes.core.mpc.products.scheduler import COEFFICIENTS_PER_ROUND, ProductScheduler
from duobayes.core.mpc.products.segment import RowSegment
from duobayes.core.mpc.products.tiles import Tile, split_into_tiles
from duobayes.core.mpc.products.vector_groups import BitVectors, GroupPair, ShareMatrix, VectorGroup
from duobayes.core.mpc.session import Session

MAX_SEGMENT_ROWS = 245 * RING_DEGREE
"""Longer vectors are split into segments, which keeps the modulus at 2^36 or below."""


class RlweProducts:
    """`ScalarProducts` over the vectors of `source`. No product may exceed `max_product`, if given.

    The batches of a run pass the same `scheduler`, so that they share rounds.
    """

    def __init__(
        self,
        session: Session,
        source: BitVectors,
        scheduler: ProductScheduler | None = None,
        max_product: int | None = None,
    ) -> None:
        self._scheduler = scheduler or ProductScheduler(session)
        segment_count = -(-source.row_count // MAX_SEGMENT_ROWS)
        self._parameters = RlweParameters.from_row_count(
            -(-source.row_count // segment_count), max_product
        )
        scheme = RlweScheme(self._parameters, session.derive_public_seed())
        bounds = [source.row_count * index // segment_count for index in range(segment_count + 1)]
        self._segments = [
            RowSegment(scheme, source.take_rows(slice(start, end)), session.party_id)
            for start, end in itertools.pairwise(bounds)
        ]

    def start_products(self, pairs: Sequence[GroupPair]) -> Callable[[], list[ShareMatrix]]:
        oriented_pairs = vector_groups.orient_pairs(pairs, self._estimate_cost)
        max_encrypted_vectors = (
            COEFFICIENTS_PER_ROUND // 4 // self._parameters.count_coefficients(True)
        )
        tiles = split_into_tiles(dict.fromkeys(oriented_pairs), max_encrypted_vectors)
        self._scheduler.schedule_tiles(
            self._segments,
            [*tiles, Tile.from_groups(self._select_prefetch_groups(oriented_pairs), [])],
        )

        def collect_products() -> list[ShareMatrix]:
            self._scheduler.finish_products()
            products = dict(product for tile in tiles for product in tile.iter_products())
            return vector_groups.restore_orientation(
                pairs, oriented_pairs, [products[pair] for pair in oriented_pairs]
            )

        return collect_products

    def _estimate_cost(self, group: VectorGroup, is_ciphertext: bool) -> int:
        """Return the number of coefficients of `group` that remain to be sent."""
        missing_segment_count = sum(
            [group not in segment.cached_groups[is_ciphertext] for segment in self._segments]
        )
        return (
            missing_segment_count * group.size * self._parameters.count_coefficients(is_ciphertext)
        )

    def _select_prefetch_groups(self, oriented_pairs: Sequence[GroupPair]) -> list[VectorGroup]:
        """Select single-column groups to encrypt while their owner's direction would be idle.

        A search's first step encrypts one party's columns, and the next steps need the other's.
        """
        encrypted_groups, hint_groups = (
            dict.fromkeys(pair[side] for pair in oriented_pairs) for side in (0, 1)
        )
        loads = [0, 0]
        for side, is_ciphertext in ((encrypted_groups, True), (hint_groups, False)):
            for group in side:
                loads[group.owner_id] += self._estimate_cost(group, is_ciphertext)
        prefetch_groups = []
        for group in hint_groups:
            if len(group.label) == 1 and group not in encrypted_groups:
                cost, idle_capacity = (
                    self._estimate_cost(group, True),
                    max(loads) - loads[group.owner_id],
                )
                if 0 < cost <= min(idle_capacity, self._scheduler.available_capacity - sum(loads)):
                    loads[group.owner_id] += cost
                    prefetch_groups.append(group)
        return prefetch_groups
