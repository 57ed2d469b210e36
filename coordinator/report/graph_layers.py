"""Layered (Sugiyama) graph layout, first phase: layer assignment and crossing reduction."""

import bisect
import itertools
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field

from duobayes.core.network.model import Arc, Network

# These bound the work on large networks. Past the first limit, arcs get no dummy nodes.
_MAX_DUMMY_NODES = 8000
_ORDERING_WORK_BUDGET = 6000
_MAX_SWEEPS = 12


@dataclass(eq=False)
class LayerNode:
    """A variable, or a dummy node (`name` is None) through which long arcs cross a layer."""

    layer: int
    name: str | None = None
    index: int = 0
    predecessors: list["LayerNode"] = field(default_factory=list)
    successors: list["LayerNode"] = field(default_factory=list)


@dataclass(frozen=True)
class Layering:
    """`paths` has each arc's nodes from parent to child. Variables without arcs are omitted."""

    layers: list[list[LayerNode]]
    paths: dict[Arc, list[LayerNode]]


def build_layering(network: Network, styles: Mapping[Arc, Hashable]) -> Layering:
    """Long arcs with the same parent and entry in `styles` share dummy nodes (edge bundling)."""
    nodes = {name: LayerNode(layer, name) for name, layer in _assign_layers(network).items()}
    dummy_nodes: dict[Hashable, LayerNode] = {}
    paths = {}
    for arc in sorted(network.arcs, key=lambda arc: nodes[arc[1]].layer - nodes[arc[0]].layer):
        path, end = [nodes[arc[0]]], nodes[arc[1]]
        if len(dummy_nodes) < _MAX_DUMMY_NODES:
            for layer in range(path[0].layer + 1, end.layer):
                path.append(dummy_nodes.setdefault((arc[0], styles[arc], layer), LayerNode(layer)))
        paths[arc] = [*path, end]
        for source, target in itertools.pairwise(paths[arc]):
            if target.layer == source.layer + 1 and source not in target.predecessors:
                source.successors.append(target)
                target.predecessors.append(source)
    layers = _order_depth_first(list(nodes.values()))
    _reduce_crossings(layers)
    return Layering(layers, paths)


def _assign_layers(network: Network) -> dict[str, int]:
    """Longest-path layering; then move nodes down where the total arc length does not increase."""
    children = network.get_children()
    order = [n for n in network.sort_topologically() if network.parents[n] or children[n]]
    layer: dict[str, int] = {}
    for name in order:
        layer[name] = max((layer[parent] + 1 for parent in network.parents[name]), default=0)
    for name in reversed(order):
        if len(children[name]) >= len(network.parents[name]):
            layer[name] = min(layer[child] for child in children[name]) - 1
    return layer


def _order_depth_first(variables: list[LayerNode]) -> list[list[LayerNode]]:
    """Return an initial order that keeps adjacent nodes close and connected components separate."""
    layers: list[list[LayerNode]] = [
        [] for _ in range(max((v.layer + 1 for v in variables), default=0))
    ]
    visited = set()
    # Start at a node of minimum degree, so that a chain is traversed from one end.
    stack = sorted(variables, key=lambda node: len(node.predecessors) + len(node.successors))[::-1]
    while stack:
        if (node := stack.pop()) not in visited:
            visited.add(node)
            node.index = len(layers[node.layer])
            layers[node.layer].append(node)
            stack += [*node.predecessors, *node.successors][::-1]
    return layers


def _reduce_crossings(layers: list[list[LayerNode]]) -> None:
    """Apply the barycentre heuristic in alternating sweeps, and keep the best order found."""
    best_layers, min_crossing_count = [list(layer) for layer in layers], _count_crossings(layers)
    for sweep in range(min(_MAX_SWEEPS, 2 + _ORDERING_WORK_BUDGET // (1 + sum(map(len, layers))))):
        if not min_crossing_count:
            break
        downward = sweep % 2 == 0
        for layer in layers if downward else layers[::-1]:
            _sort_by_barycentre(layer, downward)
        for layer in layers:
            _swap_adjacent_nodes(layer)
        if (crossing_count := _count_crossings(layers)) < min_crossing_count:
            best_layers, min_crossing_count = [list(layer) for layer in layers], crossing_count
    layers[:] = best_layers
    for layer in layers:
        _reindex_layer(layer)


def _sort_by_barycentre(layer: list[LayerNode], downward: bool) -> None:
    """A node with no predecessor (if `downward`) or no successor (otherwise) keeps its index."""
    barycentres = {
        node: sum(neighbour.index for neighbour in neighbours) / len(neighbours)
        for node in layer
        if (neighbours := node.predecessors if downward else node.successors)
    }
    sorted_nodes = iter(sorted(barycentres, key=barycentres.__getitem__))
    layer[:] = [next(sorted_nodes) if node in barycentres else node for node in layer]
    _reindex_layer(layer)


def _swap_adjacent_nodes(layer: list[LayerNode]) -> None:
    """Swap adjacent nodes where that reduces crossings, in one forward and one backward pass."""
    indices = range(len(layer) - 1)
    for i in (*indices, *reversed(indices)):
        left, right = layer[i], layer[i + 1]
        crossing_reduction = 0
        for left_neighbours, right_neighbours in (
            (left.predecessors, right.predecessors),
            (left.successors, right.successors),
        ):
            for a, b in itertools.product(left_neighbours, right_neighbours):
                crossing_reduction += (a.index > b.index) - (a.index < b.index)
        if crossing_reduction > 0:
            layer[i], layer[i + 1] = right, left
    _reindex_layer(layer)


def _count_crossings(layers: list[list[LayerNode]]) -> int:
    crossing_count = 0
    for layer in layers:
        target_indices: list[int] = []
        for node in layer:
            for target_index in sorted(neighbour.index for neighbour in node.successors):
                crossing_count += len(target_indices) - bisect.bisect_right(
                    target_indices, target_index
                )
                bisect.insort(target_indices, target_index)
    return crossing_count


def _reindex_layer(layer: list[LayerNode]) -> None:
    for index, node in enumerate(layer):
        node.index = index
