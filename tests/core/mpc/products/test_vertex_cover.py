import itertools

import numpy as np

from duobayes.core.mpc.products.vertex_cover import find_min_vertex_cover


def test_vertex_cover_has_minimum_weight(rng):
    for _ in range(200):
        weights = rng.integers(1, 20, 16).tolist()
        adjacency = rng.random((7, 9)) < rng.random() * 0.6
        edges = {
            left_vertex: (7 + np.flatnonzero(row)).tolist()
            for left_vertex, row in enumerate(adjacency)
        }
        cover = find_min_vertex_cover(edges, weights)
        assert all(
            left_vertex in cover or cover.issuperset(edges[left_vertex]) for left_vertex in edges
        )
        # A cover that omits a vertex must contain all its neighbors.
        choices = itertools.product(*(([left_vertex], edges[left_vertex]) for left_vertex in edges))
        min_weight = min(sum(weights[v] for v in set().union(*choice)) for choice in choices)
        assert sum(weights[vertex] for vertex in cover) == min_weight
