"""One holder's encoded records, and the bit vectors from which counts are computed."""

import enum
import functools
import math
import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

Codes = NDArray[np.uint8]
Variables = tuple[str, ...]


class AuxiliaryColumn(enum.StrEnum):
    """Columns that the protocols add to a batch. The values are blank, as no variable's name is."""

    VALIDITY = ""
    """1 in the rows that count: a party's own rows in a row alignment, or those of a merge."""
    BOOTSTRAP_GROUP = " "


# Above this many bit vectors, one pass over the records is faster than a popcount of each.
_MAX_POPCOUNT_VECTORS = 64


@dataclass(frozen=True, eq=False)
class Batch:
    """Records that were added together. `codes` maps each column to its records' state indices."""

    row_count: int
    codes: Mapping[str, Codes]
    cardinalities: Mapping[str, int]
    _bit_vector_cache: dict[str, NDArray[np.uint64]] = field(
        default_factory=dict, init=False, repr=False
    )

    def take_rows(self, row_selector: slice | NDArray[Any]) -> "Batch":
        row_count = len(np.empty(self.row_count, np.uint8)[row_selector])
        return Batch(
            row_count,
            {name: codes[row_selector] for name, codes in self.codes.items()},
            self.cardinalities,
        )

    def select_columns(self, columns: Sequence[str]) -> "Batch":
        """Return the batch restricted to `columns`, ignoring names that it does not have."""
        names = [name for name in columns if name in self.codes]
        return Batch(
            self.row_count,
            {c: self.codes[c] for c in names},
            {c: self.cardinalities[c] for c in names},
        )

    def list_observed_states(self, name: str) -> list[int]:
        """Return the states of column `name` that occur in at least one record."""
        codes = self.codes[name].tobytes()
        return [state for state in range(self.cardinalities[name]) if state in codes]

    def compute_count_table(self, variables: Variables) -> NDArray[np.int64]:
        """Return the contingency table of `variables`, with one axis per variable."""
        shape = [self.cardinalities[name] for name in variables]
        cell_indices = np.zeros(self.row_count, np.uint32)
        for name, cardinality in zip(variables, shape, strict=True):
            cell_indices *= cardinality
            cell_indices += self.codes[name]
        return np.bincount(cell_indices, minlength=math.prod(shape)).reshape(shape)

    def compute_moments(self, variables: Variables) -> NDArray[np.uint32]:
        """Return the cells of the count table in which none of `variables` has state 0."""
        shape = [self.cardinalities[name] - 1 for name in variables]
        if math.prod(shape) > _MAX_POPCOUNT_VECTORS:
            return self.compute_count_table(variables)[(slice(1, None),) * len(shape)].astype(
                np.uint32
            )
        vectors = self.get_bit_vectors(variables, range(math.prod(shape)))
        moments: NDArray[np.uint32] = np.bitwise_count(vectors).sum(axis=1, dtype=np.uint32)
        return moments.reshape(shape)

    def get_bit_vectors(self, variables: Variables, moment_indices: range) -> NDArray[np.uint64]:
        """Return, for each of `moment_indices`, a packed bit vector of the matching records."""
        columns = [self._get_state_bit_vectors(name) for name in variables]
        shape = [len(column) for column in columns]
        if len(moment_indices) == math.prod(shape):
            return functools.reduce(_compute_pairwise_and, columns)
        states = np.unravel_index(np.arange(moment_indices.start, moment_indices.stop), shape)
        return functools.reduce(np.bitwise_and, map(operator.getitem, columns, states))

    def _get_state_bit_vectors(self, name: str) -> NDArray[np.uint64]:
        if name not in self._bit_vector_cache:
            packed = np.zeros(
                (self.cardinalities[name] - 1, -(-self.row_count // 64) * 8), np.uint8
            )
            for state, row in enumerate(packed, start=1):
                bits = np.packbits(self.codes[name] == state, bitorder="little")
                row[: len(bits)] = bits
            packed.flags.writeable = False
            self._bit_vector_cache[name] = packed.view(np.uint64)
        return self._bit_vector_cache[name]


def compute_max_cardinalities(batch_cardinalities: Iterable[Mapping[str, int]]) -> dict[str, int]:
    """Return each column's maximum cardinality. Later batches only ever append states."""
    max_cardinalities: dict[str, int] = {}
    for cardinalities in batch_cardinalities:
        max_cardinalities |= {
            name: max(cardinality, max_cardinalities.get(name, 0))
            for name, cardinality in cardinalities.items()
        }
    return max_cardinalities


def _compute_pairwise_and(
    first: NDArray[np.uint64], second: NDArray[np.uint64]
) -> NDArray[np.uint64]:
    return (first[:, None] & second).reshape(len(first) * len(second), first.shape[1])
