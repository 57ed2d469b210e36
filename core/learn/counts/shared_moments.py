"""Shares of a batch's moments: counted locally where possible, else by secure scalar products."""

import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from duobayes.core.batch import AuxiliaryColumn, Batch, Variables
from duobayes.core.learn.counts.moments import (
    MOMENT_CACHE_BYTES,
    Counts,
    MomentCountProvider,
    MomentSource,
)
from duobayes.core.mpc.products.vector_groups import ScalarProducts, ShareMatrix, VectorGroup
from duobayes.core.mpc.psi.circuit_psi import RowAlignment
from duobayes.core.mpc.session import Session

# Bounds the memory of one vector group, whatever the cardinalities of its variables.
_MAX_VECTORS_PER_GROUP = 64


def align_batch(records: Batch, alignment: RowAlignment) -> Batch:
    """Scatter `records` to their rows in `alignment`, and add the validity column.

    All other rows have state 0 in every column, and so are 0 in every bit vector.
    """
    codes = {
        name: np.zeros(alignment.row_count, np.uint8)
        for name in (*records.codes, AuxiliaryColumn.VALIDITY)
    }
    for name, column in codes.items():
        column[alignment.row_indices] = records.codes.get(name, 1)
    return Batch(alignment.row_count, codes, {**records.cardinalities, AuxiliaryColumn.VALIDITY: 2})


class SharedMoments:
    """Computes this party's additive shares of moments over both parties' columns.

    `local_batch` has this party's columns, or only their cardinalities if it is forgotten. If
    `hidden_matching`, `products` is over a row alignment, and counts only the rows that both
    parties have.
    """

    def __init__(
        self,
        session: Session,
        local_batch: Batch,
        peer_cardinalities: Mapping[str, int],
        products: ScalarProducts,
        hidden_matching: bool = False,
    ) -> None:
        self._hidden_matching = hidden_matching
        self._party_id = session.party_id
        self._local_batch = local_batch
        self._products = products
        self._cardinalities = {**local_batch.cardinalities, **peer_cardinalities}
        self._owner_ids = {
            name: session.party_id if name in local_batch.cardinalities else 1 - session.party_id
            for name in self._cardinalities
        }

    def make_count_provider(
        self, source: MomentSource | None = None, capacity_bytes: int = MOMENT_CACHE_BYTES
    ) -> MomentCountProvider:
        """A custom `source` can supply stored moments, and use `request_moments` for the rest."""
        row_count = None if self._hidden_matching else self._local_batch.row_count
        source = source or self.request_moments
        return MomentCountProvider(
            source, row_count, self._cardinalities, self._owner_ids, self._party_id, capacity_bytes
        )

    def request_moments(self, variable_sets: Sequence[Variables]) -> Callable[[], Iterator[Counts]]:
        """Start the scalar products for `variable_sets`; return a callable that yields the moments.

        Both parties must call it at the same point in the protocol.
        """
        get_vector_groups = functools.cache(self._make_vector_groups)
        grids = {}
        for variables in variable_sets:
            first = tuple([name for name in variables if not self._owner_ids[name]])
            second = tuple([name for name in variables if self._owner_ids[name]])
            if self._hidden_matching or (first and second):
                xs, ys = get_vector_groups(0, first), get_vector_groups(1, second)
                if xs and ys:
                    grids[variables] = first + second, xs, ys
        pairs = [(x, y) for _, xs, ys in grids.values() for x in xs for y in ys]
        collect_products = self._products.start_products(pairs) if pairs else list

        def iter_moments() -> Iterator[Counts]:
            products = iter(collect_products())
            for variables in variable_sets:
                if variables not in grids:
                    yield self._compute_local_moments(variables)
                    continue
                variables_by_owner, xs, ys = grids[variables]
                matrix = _assemble_block_matrix([[next(products) for _ in ys] for _ in xs])
                axes = [*map(variables_by_owner.index, variables)]
                yield matrix.reshape(self._get_moment_shape(variables_by_owner)).transpose(axes)

        return iter_moments

    def _compute_local_moments(self, variables: Variables) -> Counts:
        shape = self._get_moment_shape(variables)
        if self._owner_ids[variables[0]] == self._party_id and all(shape):
            return self._local_batch.compute_moments(variables)
        return np.zeros(shape, np.uint32)

    def _make_vector_groups(self, owner_id: int, variables: Variables) -> list[VectorGroup]:
        vector_count, label = (
            math.prod(self._get_moment_shape(variables)),
            variables or (AuxiliaryColumn.VALIDITY,),
        )
        starts = range(0, vector_count, _MAX_VECTORS_PER_GROUP)
        return [
            VectorGroup(owner_id, label, start, min(_MAX_VECTORS_PER_GROUP, vector_count - start))
            for start in starts
        ]

    def _get_moment_shape(self, variables: Variables) -> list[int]:
        return [self._cardinalities[name] - 1 for name in variables]


def _assemble_block_matrix(grid: list[list[ShareMatrix]]) -> ShareMatrix:
    return grid[0][0] if len(grid) == len(grid[0]) == 1 else np.block(grid)
