"""The interface of the scalar product protocols, and the choice of the encrypting party."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from duobayes.core.mpc.products.vertex_cover import find_min_vertex_cover

ShareMatrix = NDArray[np.uint32]
"""One party's additive shares, modulo 2^32, of a matrix of scalar products."""


class BitVectors(Protocol):
    """One party's input: labelled lists of vectors, with a bit for each of `row_count` records."""

    @property
    def row_count(self) -> int: ...

    def get_bit_vectors(
        self, label: tuple[str, ...], vector_indices: range, /
    ) -> NDArray[np.uint64]:
        """Return a row for each of `vector_indices`: 64 records per word, LSB first, 0-padded."""

    def take_rows(self, rows: slice, /) -> Self: ...


class VectorGroup(NamedTuple):
    """The public identifier of `size` bit vectors of party `owner_id`, from `start` in `label`."""

    owner_id: int
    label: tuple[str, ...]
    start: int
    size: int

    def get_packed_bits(self, source: BitVectors) -> NDArray[np.uint8]:
        """Return this group's vectors from `source`, packed eight records per byte."""
        return source.get_bit_vectors(self.label, range(self.start, self.start + self.size)).view(
            np.uint8
        )


GroupPair = tuple[VectorGroup, VectorGroup]


class ScalarProducts(Protocol):
    def start_products(self, pairs: Sequence[GroupPair]) -> Callable[[], list[ShareMatrix]]:
        """Request the products of `pairs`, and return a function that collects their shares.

        Both parties must call that function at the same point. In each matrix, the first group's
        vectors are the rows and the second's the columns. Products that are all requested before
        any is collected can share their rounds.
        """


def orient_pairs(
    pairs: Sequence[GroupPair], estimate_cost: Callable[[VectorGroup, bool], int]
) -> list[GroupPair]:
    """Return `pairs`, each with the group to encrypt first, so that the total cost is minimal.

    A group costs `estimate_cost(group, True)` once if any pair encrypts it, and
    `estimate_cost(group, False)` once if any pair uses it in plaintext.
    """
    groups = dict.fromkeys(group for pair in pairs for group in pair)
    plaintext_vertices = {group: 2 * index for index, group in enumerate(groups)}
    costs = [
        estimate_cost(group, is_ciphertext) for group in groups for is_ciphertext in (False, True)
    ]
    # A pair has two orientations, each with two cost vertices. A cover contains both vertices of
    # some orientation if and only if it covers every edge between the two orientations' vertices.
    edges: dict[int, list[int]] = {}
    left_vertices_by_pair = []
    for pair in pairs:
        x, y = (
            plaintext_vertices[pair[pair[0].owner_id]],
            plaintext_vertices[pair[pair[1].owner_id]],
        )
        left_vertices = [vertex for vertex in (x + 1, y) if costs[vertex]]
        right_vertices = [vertex for vertex in (y + 1, x) if costs[vertex]]
        for vertex in left_vertices:
            edges.setdefault(vertex, []).extend(right_vertices)
        left_vertices_by_pair.append(left_vertices)
    vertex_cover = find_min_vertex_cover(edges, costs)
    return [
        pair
        if vertex_cover.issuperset(left_vertices) == (pair[0].owner_id == 0)
        else (pair[1], pair[0])
        for pair, left_vertices in zip(pairs, left_vertices_by_pair, strict=True)
    ]


def restore_orientation(
    pairs: Sequence[GroupPair], oriented_pairs: Sequence[GroupPair], shares: Sequence[ShareMatrix]
) -> list[ShareMatrix]:
    """Transpose the `shares` of those `pairs` that `orient_pairs` swapped in `oriented_pairs`."""
    triples = zip(pairs, oriented_pairs, shares, strict=True)
    return [share if pair == oriented_pair else share.T for pair, oriented_pair, share in triples]
