"""Rendering of the Jinja templates in this directory. The page has no script and loads nothing."""

from pathlib import Path

import jinja2

from duobayes.coordinator.report import descriptions
from duobayes.coordinator.report.drawing import Drawing, draw_averaged_network, draw_network
from duobayes.coordinator.report.figure_layout import compute_figure_layout
from duobayes.coordinator.report.styles import get_holder_styles
from duobayes.coordinator.report.table_excerpts import build_excerpts
from duobayes.coordinator.result_data import ResultData
from duobayes.core.text import escape_control_characters, format_count


def _escape_template_value(value: object) -> object:
    """Escape `value` unless it is markup from a macro: any other string may be user input."""
    return (
        escape_control_characters(value)
        if isinstance(value, str) and not hasattr(value, "__html__")
        else value
    )


_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent),
    autoescape=True,
    finalize=_escape_template_value,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    # A command renders each template once, so folding constants costs more than it saves.
    optimized=False,
)
_TEMPLATES.globals.update(descriptions=descriptions, format_count=format_count)
_TEMPLATES.filters["format_number"] = "{:,}".format


def _render_report(result: ResultData, drawing: Drawing, averaged: Drawing | None) -> str:
    return _TEMPLATES.get_template("page.html").render(
        result=result,
        plan=result.settings,
        holder_styles=get_holder_styles(result),
        drawing=drawing.mark_new_arcs(result),
        averaged_drawing=averaged,
        excerpts=build_excerpts(result),
    )


def render_notebook_figure(result: ResultData) -> str:
    """Return HTML with the legend, the drawing and the privacy statement."""
    drawing = draw_network(result).mark_new_arcs(result)
    return _TEMPLATES.get_template("figure.html").render(result=result, drawing=drawing)


def render_svg(result: ResultData, drawing: Drawing, *notes: str) -> str:
    layout = compute_figure_layout(drawing, [*notes, *descriptions.build_caption(result)])
    return _TEMPLATES.get_template("standalone_figure.html").render(drawing=drawing, layout=layout)


def render_network_files(result: ResultData) -> dict[str, str]:
    """Return the SVG files and report.html by file name. Each network is laid out once."""
    drawing, averaged = draw_network(result), draw_averaged_network(result)
    files = {"network.svg": render_svg(result, drawing)}
    if averaged:
        files["averaged.svg"] = render_svg(result, averaged, descriptions.AVERAGED_NETWORK_CAPTION)
    return {**files, "report.html": _render_report(result, drawing, averaged)}
