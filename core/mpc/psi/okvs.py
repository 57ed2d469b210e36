"""An oblivious key-value store (OKVS): a table that maps keys to values and hides the keys.

A 3-hash garbled cuckoo table (Garimella, Pinkas, Rosulek, Trieu and Yanai 2021). A key's value is
the XOR of three sparse cells, one per subtable, and of a random subset of the 64 dense cells at the
end. The table is sampled uniformly from all solutions, so for uniform values it is uniform,
independently of the keys and their number.
"""

import math

import numpy as np

from duobayes.core.mpc.permutations import Indices
from duobayes.core.mpc.psi.digests import expand_digests, map_to_table_indices
from duobayes.core.mpc.psi.errors import HashingFailureError
from duobayes.core.mpc.shares import Words
from duobayes.core.mpc.symmetric import Blocks, Prg

DENSE_CELL_COUNT = 64


def compute_cell_count(capacity: int) -> int:
    """Return a cell count that fits `capacity` keys, except with probability 2^−50."""
    return 3 * (5 * capacity // 12 + math.isqrt(capacity) + 1) + DENSE_CELL_COUNT


def encode_okvs(seed: bytes, keys: Blocks, values: Blocks, cell_count: int, prg: Prg) -> Blocks:
    """Return a table of `cell_count` cells in which `keys` decode to `values` under `seed`.

    The table is sampled from `prg`, then corrected in one cell per key. Raise HashingFailureError
    if the keys' equations are linearly dependent.
    """
    sparse_indices, dense_masks = _hash_keys_to_cells(seed, keys, cell_count)
    peeling_steps, two_core = _peel_hypergraph(sparse_indices, cell_count)
    table = prg.generate_words(2, cell_count)
    residuals = (
        values[:, two_core]
        ^ _xor_sparse_cells(table, sparse_indices[:, two_core])
        ^ _xor_dense_cells(table, dense_masks[two_core])
    )
    _solve_two_core(table, sparse_indices[:, two_core], dense_masks[two_core], residuals)
    sparse_targets = values ^ _xor_dense_cells(table, dense_masks)
    for peeled_keys, pivot_cells in reversed(peeling_steps):
        residuals = sparse_targets.take(peeled_keys, axis=1) ^ _xor_sparse_cells(
            table, sparse_indices.take(peeled_keys, axis=1)
        )
        for words, residual in zip(table, residuals, strict=True):
            words[pivot_cells] ^= residual
    return table


def decode_okvs(seed: bytes, keys: Blocks, table: Blocks) -> Blocks:
    sparse_indices, dense_masks = _hash_keys_to_cells(seed, keys, table.shape[1])
    return _xor_sparse_cells(table, sparse_indices) ^ _xor_dense_cells(table, dense_masks)


def _hash_keys_to_cells(seed: bytes, keys: Blocks, cell_count: int) -> tuple[Indices, Words]:
    """Return each key's three sparse cell indices, and its subset of dense cells as a bit mask."""
    words = expand_digests(seed, keys, 4)
    return map_to_table_indices(words[:3], (cell_count - DENSE_CELL_COUNT) // 3), words[3]


def _xor_sparse_cells(table: Blocks, sparse_indices: Indices) -> Blocks:
    total: Blocks = np.bitwise_xor.reduce(table.take(sparse_indices, axis=1), axis=1)
    return total


def _xor_dense_cells(table: Blocks, dense_masks: Words) -> Blocks:
    """XOR the dense cells in each of `dense_masks`. Each byte indexes 256 precomputed sums."""
    dense_cells = table[:, -DENSE_CELL_COUNT:].reshape(2, 8, 8)
    subset_sums = np.zeros((2, 8, 256), np.uint64)
    for bit in range(8):
        subset_sums[..., 1 << bit : 2 << bit] = (
            subset_sums[..., : 1 << bit] ^ dense_cells[..., bit, None]
        )
    total = np.zeros((2, len(dense_masks)), np.uint64)
    for byte_index, octets in enumerate(dense_masks.astype("<u8").view(np.uint8).reshape(-1, 8).T):
        total ^= subset_sums[:, byte_index].take(octets, axis=1)
    return total


def _peel_hypergraph(
    sparse_indices: Indices, cell_count: int
) -> tuple[list[tuple[Indices, Indices]], Indices]:
    """Return the peeling steps, and the keys that remain: the hypergraph's 2-core.

    A step is a list of keys and their pivot cells. No later key uses a pivot cell.
    """
    subtable_size, key_count = (cell_count - DENSE_CELL_COUNT) // 3, sparse_indices.shape[1]
    # An accumulator holds a cell's degree in its high bits, above the sum of its keys' indices.
    degree_unit, accumulators = 1 << 40, np.zeros(3 * subtable_size, np.int64)
    for subtable_indices in sparse_indices:
        np.add.at(accumulators, subtable_indices, np.arange(degree_unit, degree_unit + key_count))
    peeling_steps, is_unpeeled, is_fixed_point = [], np.ones(key_count, np.bool_), False
    while not is_fixed_point:
        is_fixed_point = True
        # A key has one cell per subtable, so no step peels it twice.
        for start in range(0, 3 * subtable_size, subtable_size):
            pivot_cells = start + np.flatnonzero(
                accumulators[start : start + subtable_size] >> 40 == 1
            )
            if len(pivot_cells):
                pivot_accumulators = accumulators[pivot_cells]
                peeled_keys = pivot_accumulators - degree_unit
                for subtable_indices in sparse_indices:
                    np.subtract.at(accumulators, subtable_indices[peeled_keys], pivot_accumulators)
                peeling_steps.append((peeled_keys, pivot_cells))
                is_unpeeled[peeled_keys], is_fixed_point = False, False
    return peeling_steps, np.flatnonzero(is_unpeeled)


def _solve_two_core(
    table: Blocks, sparse_indices: Indices, dense_masks: Words, residuals: Blocks
) -> None:
    """Correct `table` by the 2-core's `residuals`, by Gaussian elimination. It is usually empty."""
    core_cells, columns = np.unique(sparse_indices, return_inverse=True)
    cells = [*range(-DENSE_CELL_COUNT, 0), *core_cells.tolist()]
    # An equation is an integer: its residual in the low 128 bits, then a bit for each of `cells`.
    pivots: dict[int, int] = {}
    for key_columns, dense_mask, (low, high) in zip(
        columns.T.tolist(), dense_masks.tolist(), residuals.T.tolist(), strict=True
    ):
        equation = (
            (sum(1 << c for c in key_columns) << DENSE_CELL_COUNT | dense_mask) << 128
            | high << 64
            | low
        )
        while (pivot := equation.bit_length() - 1) in pivots:
            equation ^= pivots[pivot]
        if pivot < 128:
            raise HashingFailureError
        pivots[pivot] = equation
    corrections: dict[int, int] = {}
    for pivot, equation in sorted(pivots.items()):
        correction = equation % (1 << 128)
        for column, column_correction in corrections.items():
            if equation >> column & 1:
                correction ^= column_correction
        corrections[pivot] = correction
        table[:, cells[pivot - 128]] ^= np.array(divmod(correction, 1 << 64)[::-1], np.uint64)
