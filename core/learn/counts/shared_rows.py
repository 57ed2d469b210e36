"""Count tables over rows in which some values, and each row's validity flag, are secret-shared.

A value shared as (a + b) mod r is a column a at one party and a column b at the other. Both are
counted as ordinary columns, and each party locally reduces the two axes of its share of the table
to one. Nothing is revealed.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from duobayes.core.batch import AuxiliaryColumn, Batch, Codes, Variables
from duobayes.core.learn.counts.moments import Counts
from duobayes.core.learn.counts.shared_moments import SharedMoments
from duobayes.core.mpc.permutations import Indices
from duobayes.core.mpc.products.vector_groups import ScalarProducts
from duobayes.core.mpc.session import Session


class SharedRows(NamedTuple):
    """One party's view of rows with secret-shared values.

    `local_batch` has its columns and shares; a shared column is in `peer_cardinalities` too.
    `validity_shares` has its shares modulo 2 of whether each row is counted, or is None if all are.
    """

    local_batch: Batch
    peer_cardinalities: Mapping[str, int]
    validity_shares: Codes | None


class SharedRowsCountProvider:
    def __init__(
        self,
        session: Session,
        shared_rows: SharedRows,
        make_products: Callable[[Batch], ScalarProducts],
    ) -> None:
        validity_codes: dict[str, Codes] = (
            {}
            if shared_rows.validity_shares is None
            else {AuxiliaryColumn.VALIDITY: shared_rows.validity_shares}
        )
        self._validity_columns = tuple(validity_codes)
        local_cardinalities, peer_cardinalities = (
            {**cardinalities, **dict.fromkeys(validity_codes, 2)}
            for cardinalities in (
                shared_rows.local_batch.cardinalities,
                shared_rows.peer_cardinalities,
            )
        )
        self._cardinalities = local_cardinalities | peer_cardinalities
        # Columns are prefixed with their party's ID, so a value's two shares have distinct names.
        local_prefix, peer_prefix = str(session.party_id), str(1 - session.party_id)
        self._share_columns = {
            name: [
                p + name
                for p, cardinalities in (
                    (local_prefix, local_cardinalities),
                    (peer_prefix, peer_cardinalities),
                )
                if name in cardinalities
            ]
            for name in self._cardinalities
        }
        batch = Batch(
            shared_rows.local_batch.row_count,
            {
                local_prefix + name: codes
                for name, codes in {**shared_rows.local_batch.codes, **validity_codes}.items()
            },
            {local_prefix + name: cardinality for name, cardinality in local_cardinalities.items()},
        )
        prefixed_peer_cardinalities = {
            peer_prefix + name: cardinality for name, cardinality in peer_cardinalities.items()
        }
        self._count_provider = SharedMoments(
            session, batch, prefixed_peer_cardinalities, make_products(batch)
        ).make_count_provider()

    def prefetch_tables(self, variable_sets: Sequence[Variables]) -> None:
        self._count_provider.prefetch_tables(
            [self._get_share_columns(variables) for variables in variable_sets]
        )

    def compute_tables(self, variable_sets: Sequence[Variables]) -> list[Counts]:
        tables = self._count_provider.compute_tables(
            [self._get_share_columns(variables) for variables in variable_sets]
        )
        return list(map(self._reduce_share_axes, variable_sets, tables))

    def is_local(self, variables: Variables) -> bool:
        return self._count_provider.is_local(self._get_share_columns(variables))

    def _get_share_columns(self, variables: Variables) -> Variables:
        return tuple(
            sorted(
                column
                for name in self._validity_columns + variables
                for column in self._share_columns[name]
            )
        )

    def _reduce_share_axes(self, variables: Variables, table: Counts) -> Counts:
        names = self._validity_columns + variables
        axes: Sequence[Indices] = np.indices(table.shape, sparse=True)
        states = dict(zip(self._get_share_columns(variables), axes, strict=True))
        cell_indices = np.zeros((), np.intp)
        for name in names:
            cardinality = self._cardinalities[name]
            cell_indices = (
                cell_indices * cardinality
                + sum(states[column] for column in self._share_columns[name]) % cardinality
            )
        reduced_table = np.zeros([self._cardinalities[name] for name in names], np.uint32)
        np.add.at(reduced_table.reshape(-1), cell_indices.ravel(), table.ravel())
        return reduced_table[1, ...] if self._validity_columns else reduced_table
