"""Count tables from moments. The computation is linear, so it works on counts and on shares.

A moment is the number of records that match one state, other than state 0, of each variable in a
set. Every count table follows from the moments of its subsets by inclusion-exclusion.
"""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from duobayes.core.batch import Batch, Variables
from duobayes.core.learn.counts.renumbering import StaleMoments
from duobayes.core.mpc.permutations import invert_permutation

Counts = NDArray[np.uint32]
"""Counts, or one party's shares of them modulo 2^32, with an axis for each variable."""

MOMENT_CACHE_BYTES = 3 << 27
"""The default capacity of the cache of moments that later steps may reuse."""

_OVERHEAD_BYTES_PER_ENTRY = 160


DeferredMoments = Callable[[], Iterable[Counts | StaleMoments]]
MomentSource = Callable[[Sequence[Variables]], DeferredMoments]
"""Requests the moments of some variable sets, and returns a callable that collects them."""


class CountProvider(Protocol):
    """Provides the count tables of one batch. Variable sets are sorted by name."""

    def prefetch_tables(self, variable_sets: Sequence[Variables]) -> None:
        """Request `variable_sets` ahead of `compute_tables`.

        Providers that all prefetch before any of them computes use common communication rounds.
        """

    def compute_tables(self, variable_sets: Sequence[Variables]) -> list[Counts]: ...

    def is_local(self, variables: Variables) -> bool:
        """Return whether one party's share of the table is the plaintext, and the other's zero."""


class MomentCountProvider:
    """Requests each moment from `source` once, as long as the cache fits in `capacity_bytes`.

    `owner_ids` maps each variable to the ID of the party that holds it. `row_count` is None if it
    is secret-shared too. It is then the moment of the empty set, and no table is local.
    """

    def __init__(
        self,
        source: MomentSource,
        row_count: int | None,
        cardinalities: Mapping[str, int],
        owner_ids: Mapping[str, int],
        party_id: int,
        capacity_bytes: int = MOMENT_CACHE_BYTES,
    ) -> None:
        self._source, self._row_count, self._cardinalities = source, row_count, cardinalities
        self._owner_ids, self._party_id, self._free_bytes = owner_ids, party_id, capacity_bytes
        # Stored as bytes, which are compact and fast to join. The keys are closed under subsets.
        self._moments: dict[Variables, bytes] = {} if row_count is None else {(): bytes(4)}
        self._pending_requests: list[tuple[list[Variables], DeferredMoments]] = []

    def is_local(self, variables: Variables) -> bool:
        return (
            self._row_count is not None and len({self._owner_ids[name] for name in variables}) < 2
        )

    def prefetch_tables(self, variable_sets: Sequence[Variables]) -> None:
        uncached_sets, worklist = [], list(variable_sets)
        while worklist:
            if (variables := worklist.pop()) not in self._moments:
                self._moments[variables] = b""
                uncached_sets.append(variables)
                worklist += _list_leave_one_out_subsets(variables)
        if uncached_sets:
            uncached_sets.sort(key=len)
            self._pending_requests.append((uncached_sets, self._source(uncached_sets)))

    def compute_tables(self, variable_sets: Sequence[Variables]) -> list[Counts]:
        self.prefetch_tables(variable_sets)
        while self._pending_requests:
            uncached_sets, collect_moments = self._pending_requests.pop(0)
            for variables, moments in zip(uncached_sets, collect_moments(), strict=True):
                self._cache_moments(variables, moments)
        tables = self._build_tables(variable_sets)
        # Evict the largest variable sets first, since smaller ones are subsets of many more.
        while self._free_bytes < 0 and (max_set_size := max(map(len, self._moments))):
            for variables in [
                cached_set for cached_set in self._moments if len(cached_set) == max_set_size
            ]:
                self._free_bytes += len(self._moments.pop(variables)) + _OVERHEAD_BYTES_PER_ENTRY
        return tables

    def _cache_moments(self, variables: Variables, moments: Counts | StaleMoments) -> None:
        if isinstance(moments, StaleMoments):
            marginal_tables = self._build_tables(_list_leave_one_out_subsets(variables))
            if len(variables) == 1 and self._row_count is not None:
                marginal_tables = [self._share_row_count([variables])[0, ...]]
            moments = moments.renumber_states(marginal_tables)
        self._moments[variables] = moments.tobytes()
        self._free_bytes -= moments.nbytes + _OVERHEAD_BYTES_PER_ENTRY

    def _build_tables(self, variable_sets: Sequence[Variables]) -> list[Counts]:
        indices_by_shape: dict[tuple[int, ...], list[int]] = {}
        for index, variables in enumerate(variable_sets):
            indices_by_shape.setdefault(
                tuple([self._cardinalities[v] for v in variables]), []
            ).append(index)
        tables: dict[int, Counts] = {}
        for shape, indices in indices_by_shape.items():
            stack = self._build_table_stack(shape, [variable_sets[index] for index in indices])
            tables.update(
                {index: stack[stack_index, ...] for stack_index, index in enumerate(indices)}
            )
        return [tables[index] for index in range(len(variable_sets))]

    def _build_table_stack(
        self, shape: tuple[int, ...], variable_sets: Sequence[Variables]
    ) -> Counts:
        """Return the tables of `variable_sets`, all of that `shape`, stacked along axis 0."""
        moment_bytes = b"".join(
            [self._moments[s] for variables in variable_sets for s in _iter_subsets(variables)]
        )
        # Until the subtraction below, index 0 on an axis holds the marginal over all states.
        moments_by_subset = np.frombuffer(moment_bytes, np.uint32).reshape(len(variable_sets), -1)
        stack = moments_by_subset.take(_compute_moment_indices(shape), axis=1)
        if self._row_count is not None:
            stack[:, 0] = self._share_row_count(variable_sets)
        leading_size = len(variable_sets)
        for cardinality in shape:
            axis_view = stack.reshape(leading_size, cardinality, -1)
            axis_view[:, 0] = np.subtract.reduce(axis_view, axis=1)
            leading_size *= cardinality
        return stack.reshape(len(variable_sets), *shape)

    def _share_row_count(self, variable_sets: Sequence[Variables]) -> Counts:
        """Return this party's share of the public row count, for each of `variable_sets`.

        The owner of a set's first variable holds all of it, so that its local tables are plaintext.
        """
        owner_ids = [
            self._owner_ids[variables[0]] if variables else 0 for variables in variable_sets
        ]
        return np.array(
            [self._row_count if owner_id == self._party_id else 0 for owner_id in owner_ids],
            np.uint32,
        )


def make_plaintext_count_provider(batch: Batch) -> MomentCountProvider:
    """Return a count provider for a `batch` whose columns are all available in plaintext."""

    def request_moments(variable_sets: Sequence[Variables]) -> DeferredMoments:
        return lambda: map(batch.compute_moments, variable_sets)

    return MomentCountProvider(
        request_moments,
        batch.row_count,
        batch.cardinalities,
        dict.fromkeys(batch.cardinalities, 0),
        party_id=0,
    )


def _list_leave_one_out_subsets(variables: Variables) -> list[Variables]:
    return [variables[:axis] + variables[axis + 1 :] for axis in range(len(variables))]


def _iter_subsets(variables: Variables) -> Iterator[Variables]:
    """Yield all subsets of `variables`, in order of increasing size."""
    sizes = range(len(variables) + 1)
    return itertools.chain.from_iterable([itertools.combinations(variables, n) for n in sizes])


@functools.lru_cache(maxsize=256)
def _compute_moment_indices(shape: tuple[int, ...]) -> NDArray[np.uint32]:
    """Return each cell's index in the moments of all subsets, in the order of `_iter_subsets`."""
    rank, subset_count = np.zeros(shape, np.int64), 1 << len(shape)
    for axis in range(len(shape)):
        # Order by subset size, then lexicographically by variable.
        rank[(slice(None),) * axis + (slice(1, None),)] += subset_count - (subset_count >> axis + 1)
    return invert_permutation(np.argsort(rank, axis=None, kind="stable")).astype(np.uint32)
