"""Projects noisy count tables of one row set onto non-negative, mutually consistent tables.

Distance is in units of each table's noise. The consistency step is the projection of PriView
(Qardaji, Yang and Li 2014), and ADMM combines it with the non-negativity constraint.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

_Cells = NDArray[np.float64]
_Indices = NDArray[np.intp]

_MAX_ITERATIONS = 300
_ADMM_PENALTY = 4
# The convergence threshold on the largest change of a cell in one iteration, in records.
_TOLERANCE = 1e-3


class NoisyTable(NamedTuple):
    """`counts` has an axis for each of `variables`, and noise of standard deviation `sigma`."""

    variables: Sequence[str]
    counts: NDArray[np.int64]
    sigma: float


class _MarginalConstraints(NamedTuple):
    """Equality constraints on the marginals of the concatenated tables.

    Cell `cell_indices[i]` is a term of the sum `sum_indices[i]`. Sums with the same entry in
    `target_indices` must be equal. `weights` are their normalised inverse variances.
    """

    cell_indices: _Indices
    sum_indices: _Indices
    target_indices: _Indices
    term_counts: _Cells
    weights: _Cells

    def project_cells(self, cells: _Cells) -> None:
        sums = np.bincount(self.sum_indices, cells[self.cell_indices])
        weighted_means = np.bincount(self.target_indices, sums * self.weights)[self.target_indices]
        cells += np.bincount(
            self.cell_indices,
            ((weighted_means - sums) / self.term_counts)[self.sum_indices],
            len(cells),
        )


def estimate_row_count(tables: Sequence[NoisyTable]) -> float:
    """Return the inverse-variance weighted mean of the totals of `tables`."""
    weights = [1 / (table.counts.size * table.sigma**2) for table in tables]
    return float(np.average([table.counts.sum(dtype=float) for table in tables], weights=weights))


def enforce_consistency(tables: Sequence[NoisyTable], row_count: float) -> list[_Cells]:
    """Return the nearest non-negative `tables` that sum to `row_count` and agree on marginals."""
    sizes = np.array([table.counts.size for table in tables])
    offsets = np.cumsum(sizes) - sizes
    levels = [
        _build_marginal_constraints(tables, offsets.tolist(), list(variable_sets))
        for _, variable_sets in itertools.groupby(_find_intersections(tables), len)
    ]
    noisy_counts = np.concatenate([table.counts.ravel() for table in tables], dtype=np.float64)
    nonnegative, scaled_dual = np.maximum(noisy_counts, 0), np.zeros(len(noisy_counts))
    for _ in range(_MAX_ITERATIONS):
        consistent = (noisy_counts + _ADMM_PENALTY * (nonnegative - scaled_dual)) / (
            1 + _ADMM_PENALTY
        )
        consistent += np.repeat((row_count - np.add.reduceat(consistent, offsets)) / sizes, sizes)
        # Smaller sets come first: projecting a larger one then preserves their consistency.
        for level in levels:
            level.project_cells(consistent)
        previous, nonnegative = nonnegative, np.maximum(consistent + scaled_dual, 0)
        scaled_dual += consistent - nonnegative
        if np.abs(consistent - previous).max() < _TOLERANCE:
            break
    parts = np.split(nonnegative, offsets[1:])
    return [part.reshape(table.counts.shape) for part, table in zip(parts, tables, strict=True)]


def _find_intersections(tables: Sequence[NoisyTable]) -> list[list[str]]:
    """List all intersections of two or more `tables`' non-constant variables, smallest first."""
    families: set[frozenset[str]] = set()
    intersections: set[frozenset[str]] = set()
    for variables, counts, _ in tables:
        family = frozenset(v for v, r in zip(variables, counts.shape, strict=True) if r > 1)
        intersections |= {
            family & other for other in (*families, *intersections) if not family.isdisjoint(other)
        }
        families.add(family)
    return sorted(map(sorted, intersections), key=lambda names: (len(names), names))


def _build_marginal_constraints(
    tables: Sequence[NoisyTable], offsets: Sequence[int], variable_sets: Sequence[Sequence[str]]
) -> _MarginalConstraints:
    tables_by_variable = defaultdict(set)
    for table_index, table in enumerate(tables):
        for name in table.variables:
            tables_by_variable[name].add(table_index)

    def iter_constraints() -> Iterator[tuple[NDArray[np.generic], ...]]:
        sum_offset = target_offset = 0
        for names in variable_sets:
            for table_index in sorted(
                set.intersection(*(tables_by_variable[name] for name in names))
            ):
                variables, counts, sigma = tables[table_index]
                axes = [variables.index(name) for name in names]
                size = math.prod(counts.shape[axis] for axis in axes)
                cell_indices = np.arange(counts.size).reshape(counts.shape) + offsets[table_index]
                term_counts = counts.size // size
                yield (
                    np.moveaxis(cell_indices, axes, range(len(axes))).ravel(),
                    np.repeat(np.arange(size) + sum_offset, term_counts),
                    np.arange(size) + target_offset,
                    np.full(size, float(term_counts)),
                    np.full(size, 1 / (term_counts * sigma**2)),
                )
                sum_offset += size
            target_offset += size

    cell_indices, sum_indices, target_indices, term_counts, precisions = map(
        np.concatenate, zip(*iter_constraints(), strict=True)
    )
    weights = precisions / np.bincount(target_indices, precisions)[target_indices]
    return _MarginalConstraints(cell_indices, sum_indices, target_indices, term_counts, weights)
