"""Minimum-weight vertex cover of a bipartite graph, by maximum flow.

Each left vertex is a source and each right vertex a sink, with its weight as the capacity. At
maximum flow (Dinic's algorithm), the vertices reachable from unsaturated sources define a minimum
cut.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence


def find_min_vertex_cover(edges: Mapping[int, Collection[int]], weights: Sequence[int]) -> set[int]:
    """Return a vertex cover of minimum total `weights`. Ties favour the left vertices.

    `edges` maps each left vertex to its right neighbours.
    """
    flow = _FlowNetwork(edges, weights)
    while True:
        sources = [left_vertex for left_vertex in edges if flow.residual_capacities[left_vertex]]
        level_graph = flow.build_level_graph(sources)
        if not any(
            flow.residual_capacities[vertex] for vertex in level_graph if vertex not in edges
        ):
            return level_graph.keys() ^ edges.keys()
        for source in sources:
            flow.push_blocking_flow(source, level_graph)


class _FlowNetwork:
    def __init__(self, edges: Mapping[int, Collection[int]], weights: Sequence[int]) -> None:
        self.residual_capacities = list(weights)
        self._edges = edges
        self._inflows = defaultdict[int, dict[int, int]](dict)

    def build_level_graph(self, sources: Collection[int]) -> dict[int, list[int]]:
        """Map each vertex reachable from `sources` to its neighbours in the next BFS level.

        A residual edge goes left to right along any edge, or right to left along an edge with flow.
        """
        level_graph: dict[int, list[int]] = {}
        frontier, visited_vertices = set(sources), set(sources)
        while frontier:
            for vertex in frontier:
                neighbours = self._edges[vertex] if vertex in self._edges else self._inflows[vertex]
                level_graph[vertex] = [
                    neighbour for neighbour in neighbours if neighbour not in visited_vertices
                ]
            frontier = {neighbour for vertex in frontier for neighbour in level_graph[vertex]}
            visited_vertices |= frontier
        return level_graph

    def push_blocking_flow(self, source: int, level_graph: Mapping[int, list[int]]) -> None:
        """Augment from `source` by depth-first search, removing dead ends from `level_graph`."""
        path = [source]
        while path and self.residual_capacities[source]:
            vertex, is_right_vertex = path[-1], len(path) % 2 == 0
            if is_right_vertex and self.residual_capacities[vertex]:
                self._augment_path(path)
                del path[1:]
            elif not (successors := level_graph[vertex]):
                path.pop()
                if path:
                    level_graph[path[-1]].pop()
            elif is_right_vertex and successors[-1] not in self._inflows[vertex]:
                successors.pop()
            else:
                path.append(successors[-1])

    def _augment_path(self, path: Sequence[int]) -> None:
        left_vertices, flows = (
            path[::2],
            [self._inflows[right_vertex] for right_vertex in path[1::2]],
        )
        backward_edges = list(zip(flows, left_vertices[1:], strict=False))
        bottleneck = min(
            self.residual_capacities[path[0]],
            self.residual_capacities[path[-1]],
            *[inflow[left_vertex] for inflow, left_vertex in backward_edges],
        )
        self.residual_capacities[path[0]] -= bottleneck
        self.residual_capacities[path[-1]] -= bottleneck
        for inflow, left_vertex in zip(flows, left_vertices, strict=True):
            inflow[left_vertex] = inflow.get(left_vertex, 0) + bottleneck
        for inflow, left_vertex in backward_edges:
            inflow[left_vertex] -= bottleneck
            if not inflow[left_vertex]:
                del inflow[left_vertex]
