"""Node and arc styles, and their legend. Shape alone distinguishes them, without colour."""

import bisect
from collections.abc import Collection, Sequence
from typing import NamedTuple

from duobayes.coordinator.arc_support import ArcSupport, Direction
from duobayes.coordinator.report.descriptions import list_holders
from duobayes.coordinator.report.graph_coordinates import Point
from duobayes.coordinator.result_data import ResultData
from duobayes.core.learn.search.evidence import GRADES

_STRENGTH_THRESHOLDS = (0.5, 0.75, 0.9)
_STRENGTH_LABELS = ("under 50%", "50% to 74%", "75% to 89%", "90% or more")
_STROKE_WIDTHS, _STROKE_COLOURS = (0.8, 1.4, 2.1, 3.0), ("#748196", "#637084", "#4f5c70", "#344052")
_UNGRADED_LEVEL, _NEW_ARC_COLOUR = 1, "#12805c"
_DIRECTION_LABELS: dict[Direction, str] = {
    "data": "decided by the data",
    "undecided": "the data cannot decide",
    "assumed": "assumed in the plan",
    "required": "arc required by the plan",
}
_AVERAGED_DIRECTION_LABELS = _DIRECTION_LABELS | {
    "data": "that of most replicates",
    "undecided": "replicates are evenly split",
}
# Vertex offsets from the tip: real along the arc, imaginary across. The line ends at the rearmost.
_TRIANGLE = (0, -11 + 4.6j, -11 - 4.6j)
_ARROWHEADS: dict[Direction, tuple[complex, ...]] = {
    "data": _TRIANGLE,
    "undecided": (),
    "assumed": _TRIANGLE,
    "required": (0, -7 + 4.6j, -14, -7 - 4.6j),
}


class NodeStyle(NamedTuple):
    """The style of a variable's box."""

    fill: str
    border: str
    radius: float


# Blue and orange remain distinguishable under the common kinds of colour blindness.
_HOLDER_STYLES = (NodeStyle("#d2e4fb", "#2f6fc4", 12), NodeStyle("#fff0dd", "#c9700f", 1))
DEFAULT_NODE_STYLE = NodeStyle("#eef1f6", "#66738a", 7)


class Stroke(NamedTuple):
    """`level` is the grade of evidence, or of strength, from 0 to 3."""

    direction: Direction = "undecided"
    level: int = _UNGRADED_LEVEL
    new: bool = False

    @property
    def colour(self) -> str:
        return _NEW_ARC_COLOUR if self.new else _STROKE_COLOURS[self.level]

    @property
    def width(self) -> float:
        return _STROKE_WIDTHS[self.level]

    @property
    def head_fill(self) -> str:
        return self.colour if self.direction == "data" else "#fff"


class Arrow(NamedTuple):
    """`line` and `head` are SVG paths."""

    line: str
    head: str
    stroke: Stroke
    dashed: bool

    @classmethod
    def from_polyline(cls, polyline: Sequence[Point], horizontal: bool, stroke: Stroke) -> "Arrow":
        # As complex numbers, so that one formula serves both orientations.
        forward, vertices = 1 if horizontal else 1j, _ARROWHEADS[stroke.direction]
        *points, tip = (complex(*point) for point in polyline)
        head_offset = min((vertex.real for vertex in vertices), default=0) * forward
        points[-1] += head_offset
        path = f"M{_format_point(points[0])}"
        for start, end in zip(points[1::2], points[2::2], strict=True):
            control_offset = ((end - start) / forward).real / 2 * forward
            path += (
                f"L{_format_point(start)}C{_format_point(start + control_offset)} "
                f"{_format_point(end - control_offset)} {_format_point(end)}"
            )
        head = "L".join(_format_point(tip + vertex * forward) for vertex in vertices)
        return cls(
            f"{path}L{_format_point(tip + head_offset)}", head and f"M{head}Z", stroke, not vertices
        )


Legend = dict[str, dict[str, NodeStyle | Arrow]]
"""Maps each heading to its labels, and each label to its sample."""


def get_holder_styles(result: ResultData) -> dict[str, NodeStyle]:
    return {holder: _HOLDER_STYLES[i % 2] for i, holder in enumerate(list_holders(result))}


def get_fill_colours(result: ResultData) -> dict[str, str]:
    holder_styles = get_holder_styles(result)
    return {variable: holder_styles[owner].fill for variable, owner in result.owners.items()}


def get_stroke_level(arc: ArcSupport) -> int:
    if arc.strength is not None:
        return bisect.bisect_right(_STRENGTH_THRESHOLDS, arc.strength)
    return GRADES.index(arc.evidence) if arc.evidence else _UNGRADED_LEVEL


def build_legend(
    result: ResultData, strokes: Collection[Stroke], is_averaged: bool = False
) -> Legend:
    is_noisy = result.privacy.structure == "noisy"
    heading = "Evidence, relative to the noise" if is_noisy else "Evidence"
    level_labels: Sequence[str] = GRADES if result.evidence else ()
    if result.strength:
        heading, level_labels = "In bootstrap replicates", _STRENGTH_LABELS
    direction_labels = _AVERAGED_DIRECTION_LABELS if is_averaged else _DIRECTION_LABELS
    used_directions = {stroke.direction for stroke in strokes}
    groups: Legend = {
        "Held by": {**get_holder_styles(result)},
        heading: {
            level_labels[i]: _build_legend_line(Stroke(level=i))
            for i in reversed(range(len(level_labels)))
            if strokes
        },
        "Direction": {
            direction_labels[d]: _build_legend_arrow(Stroke(d, 2))
            for d in direction_labels
            if d in used_directions
        },
    }
    if any(stroke.new for stroke in strokes):
        groups["Since the last run"] = {"new": _build_legend_line(Stroke(level=2, new=True))}
    return {heading: samples for heading, samples in groups.items() if samples}


def _build_legend_arrow(stroke: Stroke) -> Arrow:
    return Arrow.from_polyline([(1, 8), (4, 8), (34, 8), (34, 8)], True, stroke)


def _build_legend_line(stroke: Stroke) -> Arrow:
    return _build_legend_arrow(stroke)._replace(dashed=False)


def _format_point(point: complex) -> str:
    return f"{point.real:.1f},{point.imag:.1f}"
