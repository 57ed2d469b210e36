"""Layered (Sugiyama) graph layout, second phase: coordinate assignment for boxes and arcs.

Layers are stacked on the `along` axis, and the nodes of a layer are placed on the `across` axis.
`along` is vertical, unless a horizontal layout makes a wide network narrower.
"""

import itertools
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from duobayes.coordinator.report.graph_layers import Layering, LayerNode, build_layering
from duobayes.core.network.model import Arc, Network

Point = tuple[float, float]
Size = tuple[float, float]

PAGE_WIDTH = 1150
_MARGIN = 8
_BOX_GAP = 18
_DUMMY_NODE_GAP = 10
_ARROWHEAD_SPACING = 11
_LAYER_GAP, _MAX_LAYER_GAP = 44, 90
_BALANCING_SWEEPS = 10


class Box(NamedTuple):
    """A rectangle whose centre is (`x`, `y`)."""

    x: float
    y: float
    width: float
    height: float


@dataclass(frozen=True)
class Layout:
    """Consecutive pairs of points in `polylines` are straight segments, which curves connect."""

    width: float
    height: float
    horizontal: bool
    boxes: dict[str, Box]
    polylines: dict[Arc, list[Point]]


def compute_layout(
    network: Network, sizes: Mapping[str, Size], styles: Mapping[Arc, Hashable]
) -> Layout:
    layering = build_layering(network, styles)
    layout = _assign_coordinates(layering, sizes, horizontal=False)
    if layout.width > PAGE_WIDTH:
        layout = min(
            layout,
            _assign_coordinates(layering, sizes, horizontal=True),
            key=lambda candidate: candidate.width,
        )
    return _add_isolated_nodes(layout, {n: sizes[n] for n in sizes if n not in layout.boxes})


def _assign_coordinates(layering: Layering, sizes: Mapping[str, Size], horizontal: bool) -> Layout:
    def orient_pair(pair: Point) -> Point:
        """Convert `pair` between (across, along) and (x, y)."""
        return (pair[1], pair[0]) if horizontal else pair

    nodes = [node for layer in layering.layers for node in layer]
    extent = {
        node: (0, 0) if node.name is None else orient_pair(sizes[node.name]) for node in nodes
    }
    # Widen each box so that its incoming arrowheads do not overlap.
    for node, in_degree in Counter(path[-1] for path in layering.paths.values()).items():
        extent[node] = max(extent[node][0], in_degree * _ARROWHEAD_SPACING + 4), extent[node][1]
    across = _compute_across_positions(layering.layers, {node: extent[node][0] for node in nodes})
    layer_bounds = _compute_layer_bounds(
        layering.layers, across, {node: extent[node][1] for node in nodes}
    )
    along = {node: sum(layer_bounds[node.layer]) / 2 for node in nodes}

    ports = _compute_ports(layering, across, {node: extent[node][0] for node in nodes})
    polylines = {}
    for arc, (start, *dummy_nodes, end) in layering.paths.items():
        points = [
            (across[start], along[start] + extent[start][1] / 2),
            (across[start], layer_bounds[start.layer][1]),
            *((across[node], bound) for node in dummy_nodes for bound in layer_bounds[node.layer]),
            (ports[arc], layer_bounds[end.layer][0]),
            (ports[arc], along[end] - extent[end][1] / 2),
        ]
        polylines[arc] = [orient_pair(point) for point in points]
    boxes = {
        node.name: Box(*orient_pair((across[node], along[node])), *orient_pair(extent[node]))
        for node in nodes
        if node.name is not None
    }
    breadth = max((across[node] + extent[node][0] / 2 for node in nodes), default=0)
    length = layer_bounds[-1][1] if layer_bounds else 0
    return Layout(*orient_pair((breadth + _MARGIN, length + _MARGIN)), horizontal, boxes, polylines)


def _compute_across_positions(
    layers: list[list[LayerNode]], breadth: Mapping[LayerNode, float]
) -> dict[LayerNode, float]:
    """Move each node towards its neighbours, preserving each layer's order and minimum spacing."""
    packed: dict[LayerNode, float] = {}
    across: dict[LayerNode, float] = {}
    for layer in layers:
        spacings = (
            (breadth[a] + breadth[b]) / 2 + (_BOX_GAP if a.name or b.name else _DUMMY_NODE_GAP)
            for a, b in itertools.pairwise(layer)
        )
        packed.update(zip(layer, itertools.accumulate(spacings, initial=0.0), strict=False))
        across.update((node, packed[node] - packed[layer[-1]] / 2) for node in layer)
    for sweep in range(_BALANCING_SWEEPS):
        for layer in layers[::-1] if sweep % 2 else layers:
            targets = []
            for node in layer:
                weighted_sum = total_weight = 0.0
                for neighbour in node.predecessors + node.successors or [node]:
                    # Segments between dummy nodes weigh more, which keeps long arcs straight.
                    arc_weight = (
                        1
                        if node.name and neighbour.name
                        else 2
                        if node.name or neighbour.name
                        else 6
                    )
                    weighted_sum += arc_weight * (across[neighbour] - packed[node])
                    total_weight += arc_weight
                targets.append((weighted_sum / total_weight, total_weight))
            for node, shift in zip(layer, _solve_isotonic_regression(targets), strict=True):
                across[node] = packed[node] + shift
    min_position = min((across[node] - breadth[node] / 2 for node in across), default=0)
    return {node: position - min_position + _MARGIN for node, position in across.items()}


def _solve_isotonic_regression(targets: list[tuple[float, float]]) -> list[float]:
    """Isotonic regression of (value, weight) pairs, by pooling adjacent violators."""
    pools: list[tuple[float, float, int]] = []
    for value, weight in targets:
        count = 1
        while pools and pools[-1][0] > value:
            last_value, last_weight, last_count = pools.pop()
            value = (value * weight + last_value * last_weight) / (weight + last_weight)
            weight, count = weight + last_weight, count + last_count
        pools.append((value, weight, count))
    return [value for value, _, count in pools for _ in range(count)]


def _compute_layer_bounds(
    layers: list[list[LayerNode]],
    across: Mapping[LayerNode, float],
    depth: Mapping[LayerNode, float],
) -> list[Point]:
    """Return each layer's start and end. The gap after it grows with its arcs' `across` offset."""
    layer_bounds = []
    start: float = _MARGIN
    for layer in layers:
        end = start + max((depth[node] for node in layer), default=0)
        layer_bounds.append((start, end))
        max_offset = max(
            (abs(across[a] - across[b]) for a in layer for b in a.successors), default=0
        )
        start = end + min(_MAX_LAYER_GAP, _LAYER_GAP + max_offset / 14)
    return layer_bounds


def _compute_ports(
    layering: Layering, across: Mapping[LayerNode, float], breadth: Mapping[LayerNode, float]
) -> dict[Arc, float]:
    """Return the `across` position at which each arc enters its child, ordered by its source."""
    incoming_arcs = defaultdict(list)
    for arc, path in layering.paths.items():
        incoming_arcs[path[-1]].append((across[path[-2]], arc))
    ports = {}
    for child, arcs in incoming_arcs.items():
        spacing = min(14, (breadth[child] - 4) / len(arcs))
        for index, (_, arc) in enumerate(sorted(arcs)):
            ports[arc] = across[child] + spacing * (index - (len(arcs) - 1) / 2)
    return ports


def _add_isolated_nodes(layout: Layout, sizes: Mapping[str, Size]) -> Layout:
    """Place the variables in `sizes`, which have no arcs, in wrapped rows below `layout`."""
    boxes = dict(layout.boxes)
    width, height = layout.width, layout.height
    left: float = _MARGIN
    top = height + (2 * _BOX_GAP if boxes else 0)
    for name, (box_width, box_height) in sizes.items():
        if left + box_width + _MARGIN > max(layout.width, PAGE_WIDTH / 2):
            left, top = _MARGIN, height + _MARGIN
        boxes[name] = Box(left + box_width / 2, top + box_height / 2, box_width, box_height)
        width = max(width, left + box_width + _MARGIN)
        height = max(height, top + box_height + _MARGIN)
        left += box_width + _BOX_GAP
    return Layout(width, height, layout.horizontal, boxes, layout.polylines)
