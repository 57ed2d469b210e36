"""Public metadata of a run's batches. The size of every message depends on this alone."""

import itertools
import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from duobayes.core.batch import AuxiliaryColumn, Variables, compute_max_cardinalities


class RowSubset(NamedTuple):
    """The rows of `batch_indices` in which none of `observed_variables` is missing.

    A non-zero `replicate_mask` is the bit mask of the bootstrap groups in a replicate, whose rows
    are counted twice.
    """

    batch_indices: tuple[int, ...]
    observed_variables: Variables = ()
    replicate_mask: int = 0

    def __bool__(self) -> bool:
        return bool(self.batch_indices)

    def add_auxiliary_variables(self, variables: Variables) -> Variables:
        """Return `variables` plus those needed to restrict their table to this subset, sorted."""
        auxiliary_variables = (
            (AuxiliaryColumn.BOOTSTRAP_GROUP, *self.observed_variables)
            if self.replicate_mask
            else self.observed_variables
        )
        return (
            tuple(sorted({*variables, *auxiliary_variables})) if auxiliary_variables else variables
        )


@dataclass(frozen=True)
class BatchMetadata:
    """Public metadata of a batch over both holders' columns.

    `row_count` is the number of rows in use, with noise if `noisy`; `holder_row_counts` has each
    holder's own number. A `forgotten` batch has moments for `stored_variable_sets` only.
    `missing_states` has the states that the plan skips. `imputed_columns` were filled in by a
    sampling merge; `row_weight` is then below 1, the weight of an observed row.
    """

    name: str
    row_count: int
    cardinalities: Mapping[str, int]
    holder_row_counts: Mapping[str, int] = field(default_factory=dict)
    forgotten: bool = False
    stored_variable_sets: Collection[Variables] = ()
    noisy: bool = False
    missing_states: Mapping[str, int] = field(default_factory=dict)
    imputed_columns: frozenset[str] = frozenset()
    row_weight: float = 1.0
    dropped_row_count: int = 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "stored_variable_sets", frozenset(self.stored_variable_sets))

    @property
    def max_row_count(self) -> int:
        """An upper bound on every count. A noisy `row_count` is not such a bound."""
        if AuxiliaryColumn.BOOTSTRAP_GROUP in self.cardinalities:
            # Bootstrap groups are balanced over one holder's rows, not over the matched rows.
            return min(
                2 * self.row_count,
                max([self.row_count, *self.holder_row_counts.values()])
                + self.cardinalities[AuxiliaryColumn.BOOTSTRAP_GROUP],
            )
        return min(self.holder_row_counts.values()) if self.noisy else self.row_count

    def can_supply_table(self, variables: Variables) -> bool:
        if not all(name in self.cardinalities for name in variables):
            return False
        # A column that is constant in this batch has no moments to store.
        nonconstant_variables = tuple(name for name in variables if self.cardinalities[name] > 1)
        return (
            not self.forgotten
            or not nonconstant_variables
            or nonconstant_variables in self.stored_variable_sets
        )

    def compute_merge_cell_factor(self, variables: Variables) -> int:
        """Return the factor by which a sampling merge enlarges the table of `variables`.

        An imputed column, and the validity flag if rows were dropped, have one axis per party's
        share.
        """
        validity_factor = 4 if self.dropped_row_count else 1
        return validity_factor * math.prod(
            self.cardinalities[v] for v in variables if v in self.imputed_columns
        )


@dataclass(frozen=True)
class Catalog:
    batches: Sequence[BatchMetadata]
    _row_subset_cache: dict[Variables, RowSubset] = field(
        default_factory=dict, init=False, compare=False
    )
    _interned_row_subsets: dict[RowSubset, RowSubset] = field(
        default_factory=dict, init=False, compare=False
    )

    @cached_property
    def full_cardinalities(self) -> dict[str, int]:
        return compute_max_cardinalities(batch.cardinalities for batch in self.batches)

    @cached_property
    def missing_states(self) -> dict[str, int]:
        """Each column's skipped state. A column with no other state keeps it, as a constant."""
        states = {
            name: state for batch in self.batches for name, state in batch.missing_states.items()
        }
        return {name: states[name] for name in states if self.full_cardinalities.get(name, 0) > 1}

    @cached_property
    def cardinalities(self) -> dict[str, int]:
        """Excludes skipped states. Tables are counted with `full_cardinalities`, then reduced."""
        return {
            name: r - (name in self.missing_states) for name, r in self.full_cardinalities.items()
        }

    @property
    def row_weight(self) -> float:
        """The first batch's row weight. Only a sampling merge sets one, and it leaves one batch."""
        return self.batches[0].row_weight

    def select_labels(self, name: str, labels: Sequence[str]) -> list[str]:
        return [
            labels[n]
            for n in range(self.full_cardinalities[name])
            if n != self.missing_states.get(name)
        ]

    def get_row_subset(self, variables: Variables) -> RowSubset:
        """Return the rows that can supply the table of `variables`, which must be sorted."""
        if self._full_row_subset and self.missing_states.keys().isdisjoint(variables):
            return self._full_row_subset
        if variables not in self._row_subset_cache:
            row_subset = RowSubset(
                tuple(
                    n for n, batch in enumerate(self.batches) if batch.can_supply_table(variables)
                ),
                tuple(name for name in variables if name in self.missing_states),
            )
            # Interned, since millions of variable sets have equal row subsets.
            self._row_subset_cache[variables] = self._interned_row_subsets.setdefault(
                row_subset, row_subset
            )
        return self._row_subset_cache[variables]

    @cached_property
    def _full_row_subset(self) -> RowSubset:
        """Empty unless every batch can supply every table. It avoids caching millions of sets."""
        is_homogeneous = all(
            len(b.cardinalities) == len(self.cardinalities) and not b.forgotten
            for b in self.batches
        )
        return RowSubset(tuple(range(len(self.batches) * is_homogeneous)))

    def get_row_count(self, row_subset: RowSubset | None = None) -> int:
        """Return the row count, including skipped rows, since their number is not public."""
        return sum(batch.row_count for batch in self._select_batches(row_subset))

    def get_max_row_count(self, row_subset: RowSubset | None = None) -> int:
        return sum(batch.max_row_count for batch in self._select_batches(row_subset))

    def count_cells(self, variables: Sequence[str]) -> int:
        return math.prod(self.cardinalities[name] for name in variables)

    def count_intermediate_cells(self, variables: Variables) -> int:
        """Return the size of the table counted for `variables`, to which MAX_CELLS applies."""
        cell_factors = (
            batch.compute_merge_cell_factor(variables)
            for batch in self._select_batches(self.get_row_subset(variables))
        )
        return math.prod(self.full_cardinalities[v] for v in variables) * max(
            cell_factors, default=1
        )

    def count_unavailable_tables(self) -> dict[str, int]:
        """Return, per forgotten batch, how many tables requested so far would need its records."""
        table_counts = Counter(
            batch.name
            for batch_index, batch in enumerate(self.batches)
            if batch.forgotten
            for variables, row_subset in self._row_subset_cache.items()
            if batch_index not in row_subset.batch_indices
            and all(name in batch.cardinalities for name in variables)
        )
        return dict(table_counts)

    def find_unobserved_pairs(self, variables: Sequence[str]) -> list[tuple[str, str]]:
        """Return the pairs of `variables` that no batch contains together."""
        pairs = itertools.combinations(sorted(variables), 2)
        column_sets = {frozenset(batch.cardinalities) for batch in self.batches}
        return [pair for pair in pairs if not any(c.issuperset(pair) for c in column_sets)]

    def _select_batches(self, row_subset: RowSubset | None) -> Sequence[BatchMetadata]:
        return (
            self.batches
            if row_subset is None
            else [self.batches[n] for n in row_subset.batch_indices]
        )
