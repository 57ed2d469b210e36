"""Unpenalised local scores of families, computed from their count tables."""

import functools
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from duobayes.core.batch import Variables
from duobayes.core.learn.arithmetic import Arithmetic, PlaintextArithmetic
from duobayes.core.learn.catalog import Catalog, RowSubset
from duobayes.core.learn.counts.bootstrap_groups import compute_resampled_tables
from duobayes.core.learn.counts.moments import CountProvider, Counts
from duobayes.core.learn.scores.brier import Quotients, make_reciprocal_table
from duobayes.core.learn.scores.fixed_point import Domain, ScoreTable
from duobayes.core.learn.scores.score import Score
from duobayes.core.mpc.shares import Words

# These bound the memory of a step. Each table's fixed overhead is counted as additional cells.
_CELL_CHUNK_SIZE = 1 << 22
_OVERHEAD_CELLS_PER_TABLE = 64
MAX_CACHED_SUMS = 1 << 20


class Family(NamedTuple):
    """A `child` and its sorted `parents`, counted on `row_subset`."""

    child: str
    parents: Variables
    row_subset: RowSubset

    @property
    def variables(self) -> Variables:
        return tuple(sorted((self.child, *self.parents)))


@dataclass(eq=False)
class _SumCache:
    """`totals` caches, by variable set, the sum of `table` over its counts on `row_subset`."""

    table: ScoreTable
    row_subset: RowSubset
    totals: dict[Variables, int] = field(default_factory=dict)


class LocalScoreCache:
    """Computes local scores in plaintext or on shares, caching up to about MAX_CACHED_SUMS sums."""

    def __init__(
        self,
        score: Score,
        catalog: Catalog,
        count_providers: Sequence[CountProvider],
        arithmetic: Arithmetic,
    ) -> None:
        self._score = score
        self._catalog = catalog
        self._count_providers = count_providers
        self._arithmetic = arithmetic
        # Every local score is 0 on a table of zeros, so the non-owner of a table gets the share 0.
        self._plaintext_arithmetic = PlaintextArithmetic()
        self._domain = Domain.from_row_count(catalog.get_max_row_count())
        self._get_sum_cache = functools.cache(_SumCache)
        self._term_caches: dict[tuple[int, int, RowSubset], list[_SumCache]] = {}
        self._brier_scores: dict[Family, int] = {}

    def compute_local_scores(self, families: Sequence[Family]) -> list[int]:
        """Return this party's shares modulo 2^64, with FRACTION_BITS fractional bits."""
        compute_scores = (
            self._compute_brier_scores
            if self._score.name == "brier"
            else self._compute_additive_scores
        )
        return [value for chunk in self._iter_chunks(families) for value in compute_scores(chunk)]

    def _iter_chunks(self, families: Sequence[Family]) -> Iterator[Sequence[Family]]:
        start, cell_count = 0, 0
        for end, (child, parents, _) in enumerate(families, start=1):
            cell_count += _OVERHEAD_CELLS_PER_TABLE + self._catalog.count_cells((child, *parents))
            if cell_count >= _CELL_CHUNK_SIZE or end == len(families):
                yield families[start:end]
                start, cell_count = end, 0

    def _compute_additive_scores(self, families: Sequence[Family]) -> list[int]:
        """Return Σ T1[N_jk] − Σ T2[N_j] for each of `families`."""
        sum_caches = {sum_cache for terms in self._term_caches.values() for sum_cache in terms}
        if sum(len(sum_cache.totals) for sum_cache in sum_caches) > MAX_CACHED_SUMS:
            for sum_cache in sum_caches:
                sum_cache.totals.clear()
        terms, uncached_sets = [], defaultdict[_SumCache, dict[Variables, None]](dict)
        for family in families:
            cell_cache, parent_cache = self._get_term_caches(family)
            for sum_cache, variables in (
                (cell_cache, family.variables),
                (parent_cache, family.parents),
            ):
                terms.append((sum_cache, variables))
                if variables not in sum_cache.totals:
                    uncached_sets[sum_cache][variables] = None
        for sum_cache, variable_sets, starts, values in self._evaluate_tables(uncached_sets):
            sum_cache.totals.update(
                zip(variable_sets, np.add.reduceat(values, starts).tolist(), strict=True)
            )
        totals = [sum_cache.totals[variables] for sum_cache, variables in terms]
        return [(a - b) % 2**64 for a, b in zip(totals[::2], totals[1::2], strict=True)]

    def _get_term_caches(self, family: Family) -> list[_SumCache]:
        catalog, (child, parents, row_subset) = self._catalog, family
        shape = catalog.count_cells(parents), catalog.cardinalities[child]
        if (terms := self._term_caches.get((*shape, row_subset))) is None:
            tables = (
                ScoreTable(function, self._domain)
                for function in self._score.get_count_functions(*shape)
            )
            terms = self._term_caches[*shape, row_subset] = [
                self._get_sum_cache(table, row_subset) for table in tables
            ]
        return terms

    def _compute_brier_scores(self, families: Sequence[Family]) -> list[int]:
        uncached_families = [
            family for family in dict.fromkeys(families) if family not in self._brier_scores
        ]
        local_tables: dict[Family, Counts] = {}
        shared_tables: dict[Family, Counts] = {}
        tables = self._compute_count_tables(
            [(family.variables, family.row_subset) for family in uncached_families]
        )
        for family, table in zip(uncached_families, tables, strict=True):
            is_local = self._is_local(family.variables, family.row_subset)
            (local_tables if is_local else shared_tables)[family] = _reshape_by_configuration(
                table, family
            )
        reciprocal = make_reciprocal_table(self._domain)
        if local_tables:
            totals = np.concatenate([cells.sum(axis=1) for cells in local_tables.values()])
            self._store_brier_scores(
                self._plaintext_arithmetic, local_tables, reciprocal(totals).view(np.uint64)
            )
        if shared_tables:
            self._store_brier_scores(
                self._arithmetic,
                shared_tables,
                self._compute_reciprocals(shared_tables, reciprocal),
            )
        return [self._brier_scores[family] for family in families]

    def _compute_reciprocals(self, families: Collection[Family], table: ScoreTable) -> Words:
        """Return 1 / N_j for all `families`, concatenated. Equal parent sets share one lookup."""
        requested_sets = defaultdict[_SumCache, dict[Variables, None]](dict)
        for _, parents, row_subset in families:
            requested_sets[self._get_sum_cache(table, row_subset)][parents] = None
        reciprocals = {
            (variables, sum_cache.row_subset): part
            for sum_cache, variable_sets, starts, values in self._evaluate_tables(requested_sets)
            for variables, part in zip(variable_sets, np.split(values, starts[1:]), strict=True)
        }
        return np.concatenate(
            [reciprocals[parents, row_subset] for _, parents, row_subset in families]
        )

    def _store_brier_scores(
        self, arithmetic: Arithmetic, tables: dict[Family, Counts], reciprocals: Words
    ) -> None:
        quotients = Quotients.from_tables(list(tables.values()), reciprocals)
        local_scores = arithmetic.sum_quotients(quotients, self._domain)
        self._brier_scores.update(zip(tables, local_scores.tolist(), strict=True))

    def _evaluate_tables(
        self, requested_sets: Mapping[_SumCache, Collection[Variables]]
    ) -> Iterator[tuple[_SumCache, list[Variables], Words, Words]]:
        """Evaluate each cache's score table on the count tables of its `requested_sets`.

        Yield the cache, a group of its variable sets, the offset of each set's table, and the
        concatenated values at all their cells.
        """
        tables = iter(
            self._compute_count_tables(
                [
                    (v, sum_cache.row_subset)
                    for sum_cache in requested_sets
                    for v in requested_sets[sum_cache]
                ]
            )
        )
        local_groups: dict[_SumCache, dict[Variables, Counts]] = defaultdict(dict)
        shared_groups: dict[_SumCache, dict[Variables, Counts]] = defaultdict(dict)
        for sum_cache, variable_sets in requested_sets.items():
            for variables in variable_sets:
                is_local = self._is_local(variables, sum_cache.row_subset)
                (local_groups if is_local else shared_groups)[sum_cache][variables] = next(tables)
        for arithmetic, groups in (
            (self._plaintext_arithmetic, local_groups),
            (self._arithmetic, shared_groups),
        ):
            requests = [
                (sum_cache.table, np.concatenate(list(group.values()), axis=None))
                for sum_cache, group in groups.items()
            ]
            for sum_cache, values in zip(groups, arithmetic.evaluate_tables(requests), strict=True):
                sizes = np.array([counts.size for counts in groups[sum_cache].values()])
                yield sum_cache, list(groups[sum_cache]), sizes.cumsum() - sizes, values

    def _compute_count_tables(
        self, requests: Sequence[tuple[Variables, RowSubset]]
    ) -> list[Counts]:
        return compute_resampled_tables(self._catalog, self._count_providers, requests)

    def _is_local(self, variables: Variables, row_subset: RowSubset) -> bool:
        return all(
            self._count_providers[batch_index].is_local(
                row_subset.add_auxiliary_variables(variables)
            )
            for batch_index in row_subset.batch_indices
        )


def _reshape_by_configuration(table: Counts, family: Family) -> Counts:
    """Reshape `table` to one row per parent configuration and one column per child state."""
    axes = [*map(family.variables.index, (*family.parents, family.child))]
    return table.transpose(axes).reshape(-1, table.shape[axes[-1]])
