"""Estimates probabilities from released counts. This is post-processing, so it costs no ε."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Any

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from duobayes.core.errors import InputError
from duobayes.core.network.consistency import NoisyTable, enforce_consistency, estimate_row_count
from duobayes.core.network.intervals import Interval, compute_interval
from duobayes.core.network.model import Network, ProbabilityTable

# If a row's sum is below this many standard deviations, noise moves a probability of 1/2 by 1/6.
_MIN_SIGNAL_TO_NOISE = 3


@dataclass(frozen=True)
class RowSet:
    """The `tables` counted on the same `rows` records; with `skipping`, less incomplete ones."""

    tables: list[str]
    rows: Annotated[int, Meta(ge=0, le=2**63 - 1)]
    skipping: bool


@dataclass(frozen=True, eq=False)
class Estimates:
    """Parameter estimates from `counts`, for the structure and states of `graph`.

    `prior` is BDeu's equivalent sample size. `count_noise` has the standard deviation of each noisy
    table's counts. Exact counts below `min_cell` were released as 0.
    """

    graph: Network
    counts: Mapping[str, NDArray[np.int64]]
    prior: float = 0
    count_noise: Mapping[str, float] = field(default_factory=dict)
    row_sets: Sequence[RowSet] = ()
    min_cell: int = 1

    def __post_init__(self) -> None:
        if self.counts:
            self.graph.check_shapes(self.counts)
        grouped = sorted(name for row_set in self.row_sets for name in row_set.tables)
        if self.count_noise and not grouped == sorted(self.count_noise) == sorted(self.counts):
            raise InputError('"count_noise" and "row_sets" must each list every table once')

    @cached_property
    def network(self) -> Network:
        tables = {name: self._estimate_table(name) for name in self.counts}
        return Network(self.graph.parents, self.graph.states, tables)

    def count_records(self, name: str) -> NDArray[np.float64]:
        """Return the record count of each row of table `name`, excluding suppressed counts."""
        records: NDArray[np.float64] = self._adjusted_counts[name].sum(axis=-1)
        return records

    def is_noise_dominated(self, name: str) -> NDArray[np.bool_]:
        """For each row of table `name`, whether its sum is below `_MIN_SIGNAL_TO_NOISE` sigmas."""
        cardinality = len(self.graph.states[name])
        row_sigma = self.count_noise.get(name, 0) * np.sqrt(cardinality) * (cardinality > 1)
        return np.asarray(self.count_records(name) < _MIN_SIGNAL_TO_NOISE * row_sigma)

    def compute_table_interval(self, name: str) -> Interval:
        """Return the intervals of table `name`, widened if necessary to contain the estimates."""
        low, high = compute_interval(
            self.counts[name], self.count_noise.get(name, 0), self.min_cell
        )
        table = self.network.tables[name]
        return Interval(np.minimum(low, table), np.maximum(high, table))

    @cached_property
    def _adjusted_counts(self) -> dict[str, NDArray[np.float64]]:
        if not self.count_noise:
            # Format 1 has noisy counts without their standard deviation.
            return {name: np.maximum(table, 0.0) for name, table in self.counts.items()}
        cells: dict[str, NDArray[np.float64]] = {}
        for row_set in filter(lambda row_set: row_set.tables, self.row_sets):
            tables = [
                NoisyTable(
                    (*self.graph.parents[name], name), self.counts[name], self.count_noise[name]
                )
                for name in row_set.tables
            ]
            row_count = (
                min(max(estimate_row_count(tables), 0), row_set.rows)
                if row_set.skipping
                else row_set.rows
            )
            cells.update(zip(row_set.tables, enforce_consistency(tables, row_count), strict=True))
        return cells

    def _estimate_table(self, name: str) -> ProbabilityTable:
        cells = self._adjusted_counts[name]
        if self.count_noise:
            cells = cells + _compute_pseudocounts(cells, self.count_noise[name])
        elif self.prior and self.min_cell > 1:
            cells = np.where(cells, cells, _impute_suppressed_count(cells, self.min_cell))
        return _normalize_rows(cells + self.prior / cells.size)


def _compute_pseudocounts(cells: NDArray[np.float64], sigma: float) -> NDArray[np.float64]:
    """Return pseudocounts that shrink each row of `cells` towards the marginals.

    A row of n records gets 2σ² / (σ + n) of them, where σ is `sigma`. They are distributed like the
    variable's marginal, adjusted by its pairwise marginal with each parent if there are several.
    """
    parent_axes = range(cells.ndim - 1)
    prior_mean = marginal = _normalize_rows(
        cells.sum(axis=tuple(parent_axes)) + sigma / cells.shape[-1] / 3
    )
    for parent_axis in parent_axes if len(parent_axes) > 1 else ():
        pair_counts = cells.sum(
            axis=tuple(p for p in parent_axes if p != parent_axis), keepdims=True
        )
        prior_mean = _normalize_rows(
            prior_mean * _normalize_rows(pair_counts + sigma * marginal) / marginal
        )
    pseudocounts: NDArray[np.float64] = (
        prior_mean * 2 * sigma**2 / (sigma + cells.sum(-1, keepdims=True))
    )
    return pseudocounts


def _impute_suppressed_count(cells: NDArray[np.float64], min_cell: int) -> float:
    """Estimate the mean of the `cells` that were released as 0, most of which may really be 0.

    If a count c has frequency proportional to 1/c, the counts below `min_cell` hold as many records
    as those from `min_cell` to twice that. The table's total is not used, since it would reveal a
    single suppressed count.
    """
    midpoint = (min_cell - 1) / 2
    suppressed_total = float(cells[cells < 2 * min_cell].sum()) + midpoint
    return min(midpoint, suppressed_total / max(1, int((cells == 0).sum())))


def _normalize_rows(weights: NDArray[Any]) -> ProbabilityTable:
    """Normalise `weights` along the last axis. A row of zeros becomes uniform."""
    weights = weights + ~weights.any(axis=-1, keepdims=True)
    probabilities: ProbabilityTable = weights / weights.sum(axis=-1, keepdims=True)
    return probabilities
