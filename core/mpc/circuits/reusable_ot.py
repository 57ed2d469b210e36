"""Reusable correlated OTs: a secret bit multiplies many values at the cost of one OT.

A gate consumes one OT in each direction per product. Hashing the same OT under a new key gives new
pads, so these choice bits can be used in any number of rounds, with a bit width per row of values.
Nothing is revealed: a choice bit is masked by the OT's random bit, and a value by the OT's pads.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from duobayes.core.mpc.circuits.gates import compute_cross_terms_with_ots, convert_to_signs
from duobayes.core.mpc.ot.extension import CorrelatedOts
from duobayes.core.mpc.packing import (
    compute_packed_size,
    make_bit_mask,
    pack_rows,
    pack_values,
    unpack_rows,
    unpack_values,
)
from duobayes.core.mpc.session import Session
from duobayes.core.mpc.shares import ArithmeticShares, BooleanShares, Shares, Words


@dataclass
class ReusableOts:
    """This party's matrix of `choice_bits`, with one OT per bit. The peer's has the same shape."""

    choice_bits: Words
    ots: CorrelatedOts
    # The peer's choice bits XOR its OTs' random bits. Received with the first product.
    peer_corrections: Words | None = None

    @classmethod
    def from_choice_bits(cls, session: Session, choice_bits: Words) -> Self:
        return cls(choice_bits, _take_ots(session, choice_bits.shape))

    def compute_cross_terms(
        self, session: Session, values: Words, bit_widths: ArrayLike, share_type: type[Shares]
    ) -> tuple[Words, Words]:
        """Like `gates.compute_cross_terms`, with an entry of `bit_widths` per row of each lane.

        The first axis of `values` is the lane. Each lane has the shape of `choice_bits`.
        """
        derive_pads = partial(session.create_ccr_hash(), word_count=len(values))
        exchange_corrections = partial(self._exchange_corrections, session, bit_widths)
        return compute_cross_terms_with_ots(
            session,
            self.ots,
            self.choice_bits,
            values,
            share_type,
            derive_pads,
            exchange_corrections,
        )

    def compute_shifted_cross_terms(
        self, session: Session, values: Words, shifts: Words, bit_width: ArrayLike
    ) -> tuple[Words, Words]:
        """Return the cross terms of `values << shifts`, modulo 2^`bit_width`.

        The zeros that are shifted in are not sent.
        """
        bit_widths = np.maximum(0, np.subtract(bit_width, shifts))
        shifts = shifts.astype(np.uint64)[..., None]
        receiver_shares, sender_shares = self.compute_cross_terms(
            session, values, bit_widths, ArithmeticShares
        )
        return receiver_shares << shifts, sender_shares << shifts

    def and_bits(self, session: Session, words: BooleanShares, bit_width: int) -> BooleanShares:
        """AND `words` with the single row of `choice_bits`, read as Boolean shares."""
        receiver_shares, sender_shares = self.compute_cross_terms(
            session, words.words[None, None], bit_width, BooleanShares
        )
        return BooleanShares(
            words.words & -self.choice_bits[0] ^ (receiver_shares ^ sender_shares)[0, 0]
        ) & make_bit_mask(bit_width)

    def multiply_shares(
        self, session: Session, values: ArithmeticShares, bit_width: int
    ) -> ArithmeticShares:
        """Multiply `values` by the integers whose Boolean shares are the `choice_bits` columns."""
        bit_indices = np.arange(len(self.choice_bits))
        signed_values = (values.words * convert_to_signs(self.choice_bits))[None]
        products = np.add(
            *self.compute_shifted_cross_terms(session, signed_values, bit_indices, bit_width)
        )[0]
        local_integers: Words = (self.choice_bits << bit_indices.astype(np.uint64)[:, None]).sum(
            axis=0
        )
        return ArithmeticShares(products).sum() + values * local_integers

    def _exchange_corrections(
        self,
        session: Session,
        bit_widths: ArrayLike,
        choice_corrections: Words,
        masked_values: Words,
    ) -> tuple[Words, Words]:
        row_bit_widths = np.broadcast_to(bit_widths, masked_values.shape[:-1]).ravel().tolist()
        message = pack_rows(masked_values.reshape(len(row_bit_widths), -1), row_bit_widths)
        if self.peer_corrections is None:
            start = compute_packed_size(choice_corrections.size, 1)
            reply = memoryview(
                session.channel.exchange_messages(pack_values(choice_corrections, 1) + message)
            )
            self.peer_corrections = unpack_values(
                reply[:start], choice_corrections.size, 1
            ).reshape(choice_corrections.shape)
        else:
            start, reply = 0, memoryview(session.channel.exchange_messages(message))
        peer_masked_values = unpack_rows(reply[start:], masked_values.shape[-1], row_bit_widths)
        return self.peer_corrections, peer_masked_values.reshape(masked_values.shape)


class AuthenticatedRandomBits:
    """Boolean shares of random bits. They are the OTs' random choice bits, and so cost no round."""

    def __init__(self, session: Session, bit_width: int, count: int) -> None:
        bits, self._receiver_blocks, self._sender_blocks = _take_ots(session, (bit_width, count))
        self.shares = BooleanShares(bits)

    def get_row_ots(self, row_index: int) -> ReusableOts:
        return self._slice_ots(slice(row_index, row_index + 1), slice(row_index, row_index + 1))

    def multiply_by_delta(self, session: Session, row_index: int) -> BooleanShares:
        """Return shares of the blocks (row `row_index`) × (Δ₀ ⊕ Δ₁): the OT correlation itself."""
        local_delta_term = session.ots.delta[:, None] & -self.shares.words[row_index]
        return BooleanShares(
            self._receiver_blocks[:, row_index]
            ^ self._sender_blocks[:, row_index]
            ^ local_delta_term
        )

    def convert_to_arithmetic(self, session: Session) -> ArithmeticShares:
        """B2A in one round, by a ⊕ b = a + b − 2ab: each column modulo 2^(number of rows)."""
        bit_width, bits = len(self.shares), self.shares.words
        # Each ab is needed once, so the OT receiver alternates by row. The last row's overflows.
        receiver_rows, sender_rows = (
            slice(party_id, bit_width // 2 * 2, 2)
            for party_id in (session.party_id, 1 - session.party_id)
        )
        bit_widths, bit_indices = (
            np.arange(bit_width - 1, 0, -2),
            np.arange(bit_width, dtype=np.uint64)[:, None],
        )
        products = self._slice_ots(receiver_rows, sender_rows).compute_cross_terms(
            session, bits[None, sender_rows], bit_widths, ArithmeticShares
        )
        terms = bits.copy()
        terms[receiver_rows] -= 2 * products[0][0]
        terms[sender_rows] -= 2 * products[1][0]
        return ArithmeticShares(terms << bit_indices).sum()

    def _slice_ots(self, receiver_rows: slice, sender_rows: slice) -> ReusableOts:
        bits, zero_corrections = self.shares.words[receiver_rows], np.zeros((1, 1), np.uint64)
        ots = CorrelatedOts(
            bits, self._receiver_blocks[:, receiver_rows], self._sender_blocks[:, sender_rows]
        )
        return ReusableOts(bits, ots, zero_corrections)


def _take_ots(session: Session, shape: tuple[int, ...]) -> CorrelatedOts:
    random_choices, receiver_blocks, sender_blocks = session.ots.take_ots(
        math.prod(shape), math.prod(shape)
    )
    return CorrelatedOts(
        random_choices.reshape(shape),
        receiver_blocks.reshape(2, *shape),
        sender_blocks.reshape(2, *shape),
    )
