"""The layout of a standalone SVG figure: the positions of the drawing, legend and caption."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from duobayes.coordinator.report.drawing import Drawing
from duobayes.coordinator.report.graph_coordinates import Size
from duobayes.core.text import compute_display_width, escape_control_characters

_MARGIN, _MIN_WIDTH = 12, 560
_LINE_HEIGHT, _SAMPLE_WIDTH, _COLUMN_GAP = 18, 42, 16
# For 12-pixel text in a wide typeface, since the reader's fonts are unknown.
_CHARACTER_WIDTH, _MAX_CHARACTER_WIDTH = 6.7, 12


class FigureLayout(NamedTuple):
    """`legend_positions` has the top-left corner of each legend group; `caption` has (text, y)."""

    size: Size
    drawing_left: float
    legend_positions: Sequence[tuple[float, float]]
    caption: list[tuple[str, float]]
    margin: int = _MARGIN
    line_height: int = _LINE_HEIGHT
    sample_width: int = _SAMPLE_WIDTH


def compute_figure_layout(drawing: Drawing, sentences: Sequence[str]) -> FigureLayout:
    group_widths = [
        max(
            _estimate_text_width(heading) * 1.1,
            *(_SAMPLE_WIDTH + _estimate_text_width(text) for text in samples),
        )
        for heading, samples in drawing.legend.items()
    ]
    width = round(max([_MIN_WIDTH, drawing.size[0], *group_widths]))
    left, legend_positions = 0.0, []
    top = bottom = drawing.size[1] + 2 * _MARGIN
    for samples, group_width in zip(drawing.legend.values(), group_widths, strict=True):
        if left and left + group_width > width:
            left, top = 0, bottom
        legend_positions.append((round(_MARGIN + left), top))
        left, bottom = (
            left + group_width + _COLUMN_GAP,
            max(bottom, top + (len(samples) + 1.5) * _LINE_HEIGHT),
        )
    lines = [line for sentence in sentences for line in _wrap_text(sentence, width)]
    caption = [(line, bottom + (index + 0.7) * _LINE_HEIGHT) for index, line in enumerate(lines)]
    size = width + 2 * _MARGIN, round(bottom + len(lines) * _LINE_HEIGHT + _MARGIN)
    return FigureLayout(size, _MARGIN + (width - drawing.size[0]) / 2, legend_positions, caption)


def _estimate_text_width(text: str) -> float:
    text = escape_control_characters(text)
    wide_character_count = sum(c.isupper() or c in "mw@%&<>=" for c in text)
    return compute_display_width(text) * _CHARACTER_WIDTH + wide_character_count * (
        _MAX_CHARACTER_WIDTH - _CHARACTER_WIDTH
    )


def _wrap_text(sentence: str, max_width: float) -> Iterator[str]:
    line = ""
    for word in sentence.split(" "):
        if line and _estimate_text_width(f"{line} {word}") > max_width:
            yield line
            line = ""
        line = f"{line} {word}".lstrip()
    yield line
