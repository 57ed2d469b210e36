"""The terminal summary of a result."""

import textwrap

from duobayes.coordinator.report.descriptions import (
    build_arc_columns,
    describe_grades,
    describe_method,
    describe_privacy,
    describe_provenance,
    format_bytes,
    format_duration,
    get_row_count_prefix,
)
from duobayes.coordinator.result_data import ResultData
from duobayes.core.network.comparison import Changes
from duobayes.core.text import (
    compute_display_width,
    escape_control_characters,
    format_arc,
    format_count,
)

_MAX_LISTED_PAIRS = 20


def format_summary(result: ResultData) -> str:
    shape = (
        f"{format_count(len(result.parents), 'variable')}, {format_count(len(result.arcs), 'arc')}"
    )
    paragraphs = [
        [
            f"{escape_control_characters(describe_provenance(result))}: {shape}.",
            f"{describe_method(result.settings)}.",
        ],
        textwrap.wrap(describe_privacy(result), 98),
        _format_matched_batches(result),
        _format_families(result),
        _format_arcs(result),
        textwrap.wrap(describe_grades(result), 98) if result.arcs else [],
        _format_changes(result.changes) if result.changes else [],
        _format_never_together(result),
        _format_cost(result),
    ]
    return "\n\n".join("\n".join(lines) for lines in paragraphs if lines)


def _format_matched_batches(result: ResultData) -> list[str]:
    return [
        f"Batch {batch.name!r}: {get_row_count_prefix(result)}{format_count(batch.rows, 'ID')} in "
        "common, of "
        + " and ".join(
            f"{row_count:,} at {escape_control_characters(holder)}"
            for holder, row_count in sorted(batch.held.items())
        )
        + "."
        for batch in result.batches
        if batch.held
    ]


def _format_families(result: ResultData) -> list[str]:
    order = result.network.sort_topologically()
    columns = [["variable", *map(escape_control_characters, order)]]
    if result.owners:
        columns.append(
            ["holder", *(escape_control_characters(result.owners[name]) for name in order)]
        )
    parents = [
        ", ".join(map(escape_control_characters, result.parents[name])) or "-" for name in order
    ]
    return _format_table(*columns, ["parents", *parents])


def _format_arcs(result: ResultData) -> list[str]:
    names = [format_arc(arc.arc) for arc in result.arc_support]
    columns = ([heading, *cells] for heading, cells in build_arc_columns(result).items())
    return _format_table(["arc", *names], *columns) if names else []


def _format_table(*columns: list[str]) -> list[str]:
    rows = zip(*map(_pad_cells, columns[:-1]), columns[-1], strict=True)
    return ["  " + "  ".join(row) for row in rows]


def _pad_cells(cells: list[str]) -> list[str]:
    width = max(map(compute_display_width, cells))
    return [cell + " " * (width - compute_display_width(cell)) for cell in cells]


def _format_changes(changes: Changes) -> list[str]:
    reversed_arcs = changes.find_reversed_arcs()
    lines = [
        *(
            f"  new variable   {escape_control_characters(name)}"
            for name in changes.added_variables
        ),
        *(
            f"  variable gone  {escape_control_characters(name)}"
            for name in changes.removed_variables
        ),
        *(
            f"  new arc        {format_arc(a)}"
            for a in changes.added_arcs
            if a not in reversed_arcs
        ),
        *(f"  reversed, now  {format_arc(a)}" for a in changes.added_arcs if a in reversed_arcs),
        *(
            f"  arc gone       {format_arc(a)}"
            for a in changes.removed_arcs
            if a not in reversed_arcs
        ),
    ]
    return (
        ["Since the last run:", *lines]
        if lines
        else ["No arc or variable changed since the last run."]
    )


def _format_never_together(result: ResultData) -> list[str]:
    pairs = result.never_together
    lines = [
        f"  {escape_control_characters(a)} and {escape_control_characters(b)}"
        for a, b in pairs[:_MAX_LISTED_PAIRS]
    ]
    if len(pairs) > _MAX_LISTED_PAIRS:
        lines.append(f"  and {len(pairs) - _MAX_LISTED_PAIRS:,} more, listed in result.json")
    return ["Never seen together in one batch:", *lines] if pairs else []


def _format_cost(result: ResultData) -> list[str]:
    if not result.runs:
        return []
    run = result.runs[-1]
    traffic = (
        f"; the holders exchanged {format_bytes(run.bytes)} in "
        f"{format_count(run.round_trips, 'round trip')}"
    )
    lines = [f"Took {format_duration(run.seconds)}{traffic if result.owners else ''}."]
    if run.dropped_rows:
        lines.append(f"The merge dropped {format_count(run.dropped_rows, 'row')} without a donor.")
    return lines
