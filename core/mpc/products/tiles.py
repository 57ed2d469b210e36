"""Tiling of RLWE products. Each tile is one matrix product of bounded size."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from duobayes.core.mpc.products.vector_groups import GroupPair, ShareMatrix, VectorGroup

_T = TypeVar("_T")

_MAX_TILE_VECTORS = 512


class Tile(NamedTuple):
    """`total` has a row per vector of `encrypted_groups`, and a column per one of `hint_groups`."""

    encrypted_groups: Sequence[VectorGroup]
    hint_groups: Sequence[VectorGroup]
    total: ShareMatrix

    @classmethod
    def from_groups(
        cls, encrypted_groups: Sequence[VectorGroup], hint_groups: Sequence[VectorGroup]
    ) -> "Tile":
        shape = [sum(map(_get_group_size, side)) for side in (encrypted_groups, hint_groups)]
        return cls(encrypted_groups, hint_groups, np.zeros(shape, np.uint32))

    def iter_products(self) -> Iterator[tuple[GroupPair, ShareMatrix]]:
        """Yield each pair of groups with its view of `total`."""
        column_slices = compute_group_slices(self.hint_groups)
        for x, row_slice in compute_group_slices(self.encrypted_groups):
            for y, column_slice in column_slices:
                yield (x, y), self.total[row_slice, column_slice]


def split_into_tiles(pairs: Iterable[GroupPair], max_encrypted_vectors: int) -> list[Tile]:
    """Tile `pairs` of (encrypted, hint) groups. Hint groups with equal partners share tiles."""
    partners: dict[VectorGroup, list[VectorGroup]] = {}
    for encrypted_group, hint_group in pairs:
        partners.setdefault(hint_group, []).append(encrypted_group)
    hint_groups_by_partners: dict[tuple[VectorGroup, ...], list[VectorGroup]] = {}
    for hint_group, partner_groups in partners.items():
        hint_groups_by_partners.setdefault(tuple(sorted(partner_groups)), []).append(hint_group)
    return [
        Tile.from_groups(x_chunk, y_chunk)
        for xs, ys in hint_groups_by_partners.items()
        for x_chunk in split_into_chunks(
            xs, _get_group_size, min(max_encrypted_vectors, _MAX_TILE_VECTORS)
        )
        for y_chunk in split_into_chunks(ys, _get_group_size, _MAX_TILE_VECTORS)
    ]


def compute_group_slices(groups: Sequence[VectorGroup]) -> list[tuple[VectorGroup, slice]]:
    """Return each of `groups` with the slice of its vectors in their concatenation."""
    ends = itertools.accumulate(map(_get_group_size, groups))
    return [(b, slice(end - b.size, end)) for b, end in zip(groups, ends, strict=True)]


def split_into_chunks(
    items: Iterable[_T], get_size: Callable[[_T], int], max_size: int
) -> list[list[_T]]:
    """Split `items`, in order, into chunks whose `get_size` values sum to at most `max_size`.

    A larger item gets its own chunk.
    """
    chunks: list[list[_T]] = []
    free_capacity = 0
    for item in items:
        if (item_size := get_size(item)) > free_capacity or not chunks:
            chunks.append([])
            free_capacity = max_size
        chunks[-1].append(item)
        free_capacity -= item_size
    return chunks


def _get_group_size(group: VectorGroup) -> int:
    return group.size
