"""The part of each probability table that the report shows."""

from typing import NamedTuple

import numpy as np

from duobayes.coordinator.result_data import ResultData
from duobayes.core.network.formats.table_text import iter_parent_configurations

# These limits keep the report fast to render and to open; the exports contain every cell.
_MAX_ROWS_PER_TABLE = 48
_MAX_CELLS_PER_TABLE, _MAX_TOTAL_CELLS = 1500, 20_000


class ExcerptCell(NamedTuple):
    """`suppressed` says that the cell's count is below `min_cell`."""

    shade: str
    probability: str
    interval: str
    suppressed: bool


class ExcerptRow(NamedTuple):
    labels: tuple[str, ...]
    cells: list[ExcerptCell]
    record_count: str
    unobserved: bool
    noise_dominated: bool


class TableExcerpt(NamedTuple):
    variable: str
    rows: list[ExcerptRow]
    row_count: int
    noise_dominated_count: int


def build_excerpts(result: ResultData) -> list[TableExcerpt]:
    variables = result.network.sort_topologically() if result.counts else []
    max_cells = min(_MAX_CELLS_PER_TABLE, _MAX_TOTAL_CELLS // max(1, len(variables)))
    return [_build_excerpt(result, name, max_cells) for name in variables]


def _build_excerpt(result: ResultData, variable: str, max_cells: int) -> TableExcerpt:
    network, estimates = result.network, result.estimates
    parent_count, cardinality = len(network.parents[variable]), len(network.states[variable])
    max_rows = min(_MAX_ROWS_PER_TABLE, max(1, max_cells // (parent_count + cardinality)))
    suppressed = (result.counts[variable] == 0) & (result.min_cell > 1)
    layers = [suppressed, network.tables[variable], *result.intervals.get(variable, ())]
    table = np.stack(
        [layer.reshape(-1, cardinality)[:max_rows] for layer in layers], axis=-1
    ).tolist()
    record_counts, noise_mask = (
        estimates.count_records(variable).ravel(),
        estimates.is_noise_dominated(variable).ravel(),
    )
    rows = []
    for labels, row, record_count, noise_dominated in zip(
        iter_parent_configurations(network, variable),
        table,
        record_counts,
        noise_mask.tolist(),
        strict=False,
    ):
        cells = [_build_cell(*cell) for cell in row]
        prefix = (
            "≈ " if result.count_noise else ("≥ " if any(cell.suppressed for cell in cells) else "")
        )
        rows.append(
            ExcerptRow(
                labels,
                cells,
                f"{prefix}{record_count:,.0f}",
                not record_count and not noise_dominated,
                noise_dominated,
            )
        )
    return TableExcerpt(variable, rows, len(record_counts), int(noise_mask.sum()))


def _build_cell(suppressed: float, probability: float, *bounds: float) -> ExcerptCell:
    interval = "–".join(f"{bound:.3f}" for bound in bounds)
    return ExcerptCell(
        f"{probability:.2f}", _format_probability(probability), interval, bool(suppressed)
    )


def _format_probability(probability: float) -> str:
    """Format `probability` to three decimals, but never round it to exactly 0 or 1."""
    if 0 < probability < 0.0005:
        return "<0.001"
    return ">0.999" if 0.9995 <= probability < 1 else f"{probability:.3f}"
