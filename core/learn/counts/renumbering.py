"""Conversion of stored moments to the current state indices."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class StaleMoments(NamedTuple):
    """`moments` computed under earlier state indices.

    For each variable, `new_indices` maps each old state index to the current one. A state mapped to
    an index at or above the variable's cardinality has no record in the batch.
    """

    moments: NDArray[np.uint32]
    new_indices: Sequence[bytes]
    cardinalities: Sequence[int]

    def renumber_states(self, marginal_tables: Sequence[NDArray[np.uint32]]) -> NDArray[np.uint32]:
        """Return the moments under the current state indices.

        `marginal_tables` has, for each variable, the count table of all the other variables.
        """
        table = np.zeros(self.cardinalities, np.uint32)
        new_indices = [np.frombuffer(mapping, np.uint8)[1:] for mapping in self.new_indices]
        valid_masks = [
            mapping < cardinality
            for mapping, cardinality in zip(new_indices, self.cardinalities, strict=True)
        ]
        targets = (
            mapping[valid_mask]
            for mapping, valid_mask in zip(new_indices, valid_masks, strict=True)
        )
        table[np.ix_(*targets)] = self.moments[np.ix_(*valid_masks)]
        # The old state 0 has no moment: its count is the marginal minus those of the other states.
        for axis, marginal_table in enumerate(marginal_tables):
            if (state := self.new_indices[axis][0]) < self.cardinalities[axis]:
                axis_view = np.moveaxis(table, axis, 0)
                axis_view[state] = 0
                axis_view[state] = np.subtract(
                    marginal_table, axis_view.sum(axis=0, dtype=np.uint32)
                )
        return table[(slice(1, None),) * table.ndim]
