"""The shapes of a network's drawing, which shapes.html renders as SVG."""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from duobayes.coordinator.arc_support import ArcSupport, compute_averaged_support
from duobayes.coordinator.report import styles
from duobayes.coordinator.report.graph_coordinates import Box, Size, compute_layout
from duobayes.coordinator.report.styles import DEFAULT_NODE_STYLE, Arrow, Legend, NodeStyle, Stroke
from duobayes.coordinator.result_data import ResultData
from duobayes.core.network.model import Arc, Network
from duobayes.core.text import compute_display_width, escape_control_characters

_FONT_SIZE, _LINE_HEIGHT, _CHARACTER_WIDTH = 13, 15, 7.9
_MAX_LINE_LENGTH, _MAX_LINES = 16, 3
_MIN_SCALE, _MAX_SCALE = 0.7, 1.35
_UPSCALE_TARGET_PIXELS = 520
_MAX_HIGHLIGHT_NODES = 150


class Node(NamedTuple):
    """`rectangle` is left, top, width and height. Each line of text comes with its x and y."""

    name: str
    owner: str | None
    style: NodeStyle
    rectangle: list[float]
    lines: list[tuple[str, float, float]]


class Drawing(NamedTuple):
    """Each entry of `arcs` has the indices of its parent and child in `nodes`."""

    nodes: list[Node]
    arcs: list[tuple[ArcSupport, tuple[int, int], Arrow]]
    legend: Legend
    size: Size
    font_size: int = _FONT_SIZE

    @property
    def display_size(self) -> Size:
        scale = min(_MAX_SCALE, max(1, _UPSCALE_TARGET_PIXELS / max(self.size)))
        return round(self.size[0] * scale), round(self.size[1] * scale)

    @property
    def min_width(self) -> int:
        return round(self.size[0] * _MIN_SCALE)

    @property
    def has_hover_highlight(self) -> bool:
        return 0 < len(self.nodes) <= _MAX_HIGHLIGHT_NODES

    def mark_new_arcs(self, result: ResultData) -> "Drawing":
        """Return a copy in which the arcs in `result.changes.added_arcs` are coloured as new."""
        new_arcs = set(result.changes.added_arcs if result.changes else ())
        arcs = [
            (arc, endpoints, arrow._replace(stroke=arrow.stroke._replace(new=arc.arc in new_arcs)))
            for arc, endpoints, arrow in self.arcs
        ]
        return self._replace(
            arcs=arcs, legend=styles.build_legend(result, [a.stroke for *_, a in arcs])
        )


def draw_network(result: ResultData) -> Drawing:
    new_arcs = result.changes.added_arcs if result.changes else ()
    return _build_drawing(result, result.estimates.graph, result.arc_support, set(new_arcs))


def draw_averaged_network(result: ResultData) -> Drawing | None:
    if not result.strength:
        return None
    averaged = result.averaged_network()
    arcs = compute_averaged_support(averaged, result.settings, result.strength)
    return _build_drawing(result, averaged.to_network(), arcs, (), is_averaged=True)


def _build_drawing(
    result: ResultData,
    network: Network,
    arcs: Sequence[ArcSupport],
    new_arcs: Collection[Arc],
    is_averaged: bool = False,
) -> Drawing:
    strokes = {arc.arc: Stroke(arc.direction, styles.get_stroke_level(arc)) for arc in arcs}
    # Arcs can share a line if only their heads differ.
    line_styles = {
        a: (s.direction == "undecided", s.level, a in new_arcs) for a, s in strokes.items()
    }
    labels = {variable: _wrap_label(variable) for variable in network.parents}
    layout = compute_layout(
        network, {v: _measure_label(label) for v, label in labels.items()}, line_styles
    )
    node_indices, holder_styles = (
        {v: index for index, v in enumerate(labels)},
        styles.get_holder_styles(result),
    )

    def build_node(name: str) -> Node:
        owner, box = result.owners.get(name), layout.boxes[name]
        style = DEFAULT_NODE_STYLE if owner is None else holder_styles[owner]
        return Node(name, owner, style, _box_to_rectangle(box), _position_lines(labels[name], box))

    def build_arrow(arc: Arc) -> Arrow:
        return Arrow.from_polyline(layout.polylines[arc], layout.horizontal, strokes[arc])

    return Drawing(
        nodes=list(map(build_node, labels)),
        # The best-supported arcs are drawn last, on top.
        arcs=[
            (a, (node_indices[a.parent], node_indices[a.child]), build_arrow(a.arc))
            for a in reversed(arcs)
        ],
        legend=styles.build_legend(result, strokes.values(), is_averaged),
        size=(round(layout.width), round(layout.height)),
    )


def _wrap_label(variable: str) -> list[str]:
    """Wrap `variable` into at most `_MAX_LINES` lines, at word boundaries where possible."""
    lines = [""]
    for word in re.findall(
        rf"[^ _-]{{1,{_MAX_LINE_LENGTH + 4}}}[ _-]?|.", escape_control_characters(variable)
    ):
        if lines[-1] and len(lines[-1] + word.rstrip()) > _MAX_LINE_LENGTH:
            lines.append("")
        lines[-1] += word
    if len(lines) > _MAX_LINES:
        # Long names tend to differ at their ends.
        lines[_MAX_LINES - 1 :] = ["…" + "".join(lines)[-_MAX_LINE_LENGTH:]]
    return [line.strip() for line in lines]


def _measure_label(lines: list[str]) -> Size:
    return max(map(compute_display_width, lines)) * _CHARACTER_WIDTH + 20, len(
        lines
    ) * _LINE_HEIGHT + 14


def _box_to_rectangle(box: Box) -> list[float]:
    lengths = (box.x - box.width / 2, box.y - box.height / 2, box.width, box.height)
    return [round(length, 1) for length in lengths]


def _position_lines(lines: list[str], box: Box) -> list[tuple[str, float, float]]:
    x, baseline = round(box.x, 1), box.y + _FONT_SIZE / 3 - (len(lines) - 1) * _LINE_HEIGHT / 2
    return [(line, x, round(baseline + i * _LINE_HEIGHT, 1)) for i, line in enumerate(lines)]
