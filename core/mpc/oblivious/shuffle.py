"""Oblivious permutation of shared rows, by a permutation known to one party or to neither.

The owner of a permutation programs a Waksman network, and each switch is one OT that carries all
columns (Mohassel and Sadeghian 2013): a row's bits plus three for each of n·log2(n) switches.
Revealed: for a secret-shared permutation, its composition with a fresh uniform one from each party.
"""

import io
from collections.abc import Sequence
from typing import Any, Generic, NamedTuple

import numpy as np
from numpy.typing import NDArray

from duobayes.core.errors import ProtocolError
from duobayes.core.mpc.oblivious import waksman
from duobayes.core.mpc.packing import (
    compute_packed_rows_size,
    compute_packed_size,
    count_words,
    extract_bit_fields,
    pack_rows,
    pack_values,
    unpack_rows,
    unpack_values,
)
from duobayes.core.mpc.permutations import Indices, invert_permutation, sample_permutation
from duobayes.core.mpc.session import Session
from duobayes.core.mpc.shares import ArithmeticShares, BooleanShares, SharesT

# Switches times columns.
_PAD_CHUNK_SIZE = 1 << 21


class SharedColumn(NamedTuple, Generic[SharesT]):
    """Shares of one `bit_width`-bit value per row. Higher bits are unspecified."""

    shares: SharesT
    bit_width: int


SharedColumns = Sequence[SharedColumn[ArithmeticShares] | SharedColumn[BooleanShares]]
"""Columns of both share types are permuted together, in place, so each keeps its static type."""


def compute_index_bits(row_count: int) -> int:
    """Return the bit width of an index into `row_count` rows, which is at least 1."""
    return max(1, row_count - 1).bit_length()


class ObliviousSwitchingNetwork:
    """`apply_permutation` replaces the shared rows by `rows[permutation]`, in place.

    Only party `owner_id` supplies the `permutation`. The other party's argument gives just the
    length.
    """

    def __init__(self, session: Session, owner_id: int, permutation: Indices) -> None:
        self._session = session
        self._layers = waksman.build_layers(len(permutation))
        self._switch_settings = (
            waksman.compute_switch_settings(permutation) if session.party_id == owner_id else None
        )

    def apply_permutation(self, columns: SharedColumns) -> None:
        self._evaluate_layers(columns, range(len(self._layers)))

    def apply_inverse(self, columns: SharedColumns) -> None:
        self._evaluate_layers(columns, range(len(self._layers))[::-1])

    def _evaluate_layers(self, columns: SharedColumns, layer_indices: range) -> None:
        chunk_size = max(1, 2 * _PAD_CHUNK_SIZE // max(1, len(columns) * len(columns[0].shares)))
        for start in range(0, len(layer_indices), chunk_size):
            chunk = layer_indices[start : start + chunk_size]
            layers = [self._layers[index] for index in chunk]
            if self._switch_settings is None:
                _run_switch_sender(self._session, layers, columns)
            else:
                _run_switch_receiver(
                    self._session, layers, columns, [self._switch_settings[n] for n in chunk]
                )


class SharedPermutation:
    """Moves row i of the `payload` columns to the secret-shared index `destinations[i]`, in place.

    `apply_inverse` moves the rows of any columns in the opposite direction.
    """

    def __init__(
        self,
        session: Session,
        destinations: ArithmeticShares | BooleanShares,
        payload: SharedColumns = (),
    ) -> None:
        row_count, bit_width = len(destinations), compute_index_bits(len(destinations))
        local_permutation = sample_permutation(session.prg, row_count)
        self._networks = [
            ObliviousSwitchingNetwork(session, owner_id, local_permutation) for owner_id in (0, 1)
        ]
        shuffled_destinations: Any = destinations.copy()
        for network in self._networks:
            network.apply_permutation([SharedColumn(shuffled_destinations, bit_width), *payload])
        self._masked_destinations = session.reveal_masked_shares(
            shuffled_destinations, bit_width
        ).astype(np.intp)
        if (np.bincount(self._masked_destinations, minlength=row_count) != 1).any():
            raise ProtocolError("the peer's shares give indices that are not a permutation")
        _permute_columns(payload, invert_permutation(self._masked_destinations))

    def apply_inverse(self, columns: SharedColumns) -> None:
        _permute_columns(columns, self._masked_destinations)
        for network in reversed(self._networks):
            network.apply_inverse(columns)


def _permute_columns(columns: SharedColumns, permutation: Indices) -> None:
    for shares, _ in columns:
        shares.words[:] = shares.words[permutation]


def _run_switch_sender(
    session: Session, layers: Sequence[waksman.SwitchLayer], columns: SharedColumns
) -> None:
    """At every switch, send by OT a pad, or the pad plus the difference of the two local shares.

    The sender's new shares depend only on the pads, so it evaluates all `layers` without waiting.
    """
    bit_widths, delta = [bit_width for _, bit_width in columns], session.ots.delta[:, None]
    layer_hashes = []
    for layer in layers:
        sender_blocks, ccr_hash = (
            session.ots.take_ots(0, layer.switch_count).sender_blocks,
            session.create_ccr_hash(),
        )
        layer_hashes.append(
            [
                ccr_hash(keys, count_words(sum(bit_widths)))
                for keys in (sender_blocks, sender_blocks ^ delta)
            ]
        )
    choice_corrections = io.BytesIO(
        session.channel.receive_message(sum(compute_packed_size(e.switch_count, 1) for e in layers))
    )
    messages = []
    for layer, (hash_0, hash_1) in zip(layers, layer_hashes, strict=True):
        switch_count, (low_wires, high_wires) = layer.switch_count, layer.compute_wire_pairs()
        swap_mask = (hash_0 ^ hash_1) & -unpack_values(
            choice_corrections.read(compute_packed_size(switch_count, 1)), switch_count, 1
        )
        column_pads, masked_columns = (
            extract_bit_fields(w ^ swap_mask, switch_count, bit_widths) for w in (hash_0, hash_1)
        )
        for (shares, _), pads, masked_column in zip(
            columns, column_pads, masked_columns, strict=True
        ):
            local_words, add, subtract = shares.words, shares.add, shares.subtract
            first, second = local_words.take(low_wires), add(local_words.take(high_wires), pads)
            subtract(subtract(second, first), masked_column, out=masked_column)
            local_words[low_wires], local_words[high_wires] = subtract(first, pads), second
        messages.append(pack_rows(masked_columns, bit_widths))
    session.channel.send_message(b"".join(messages))


def _run_switch_receiver(
    session: Session,
    layers: Sequence[waksman.SwitchLayer],
    columns: SharedColumns,
    switch_settings: Sequence[NDArray[np.bool_]],
) -> None:
    bit_widths, layer_hashes, choice_corrections = [bit_width for _, bit_width in columns], [], []
    for swaps in switch_settings:
        random_choices, receiver_blocks, _ = session.ots.take_ots(len(swaps), 0)
        layer_hashes.append(
            session.create_ccr_hash()(receiver_blocks, count_words(sum(bit_widths)))
        )
        choice_corrections.append(pack_values(swaps ^ random_choices, 1))
    session.channel.send_message(b"".join(choice_corrections))
    sizes = [compute_packed_rows_size(layer.switch_count, bit_widths) for layer in layers]
    reply = io.BytesIO(session.channel.receive_message(sum(sizes)))
    for layer, swaps, words, size in zip(layers, switch_settings, layer_hashes, sizes, strict=True):
        switch_count, (low_wires, high_wires), swap_mask = (
            layer.switch_count,
            layer.compute_wire_pairs(),
            -swaps.astype(np.uint64),
        )
        column_pads, masked_columns = (
            extract_bit_fields(words, switch_count, bit_widths),
            unpack_rows(reply.read(size), switch_count, bit_widths),
        )
        for (shares, _), pads, masked_column in zip(
            columns, column_pads, masked_columns, strict=True
        ):
            local_words, add, subtract = shares.words, shares.add, shares.subtract
            first, second = local_words.take(low_wires), local_words.take(high_wires)
            difference = add(pads, add(masked_column, subtract(second, first)) & swap_mask)
            local_words[low_wires], local_words[high_wires] = (
                add(first, difference),
                subtract(second, difference),
            )
