"""Multiplication by a secret bit from correlated OT: the primitive of the other circuits.

Each gate takes one round, and one OT per bit in each direction, derandomised as in Beaver (1995).
Nothing is revealed: a choice bit is masked by the OT's random bit, and a value by the OT's pads.
"""

import math
from collections.abc import Callable

from duobayes.core.mpc.ot.extension import CorrelatedOts
from duobayes.core.mpc.packing import (
    compute_packed_size,
    count_words,
    extract_bit_fields,
    make_bit_mask,
    pack_values,
    unpack_values,
)
from duobayes.core.mpc.session import Session
from duobayes.core.mpc.shares import ArithmeticShares, BooleanShares, Shares, SharesT, Words
from duobayes.core.mpc.symmetric import Blocks


def compute_cross_terms(
    session: Session, choices: Words, values: Words, bit_width: int, share_type: type[Shares]
) -> tuple[Words, Words]:
    """Return shares of (local `choices` × the peer's values) and (the peer's choices × `values`).

    `choices` is a vector of bits. `values` has a column for each of the peer's choices, and any
    number of rows. The shares are of `share_type`, and their bits above `bit_width` are
    unspecified.
    """
    lane_count, sender_count = values.shape
    ots, ccr_hash = session.ots.take_ots(len(choices), sender_count), session.create_ccr_hash()

    def derive_pads(blocks: Blocks) -> Words:
        words = ccr_hash(blocks, count_words(lane_count * bit_width))
        return (
            words
            if len(words) == lane_count
            else extract_bit_fields(words, words.shape[1], [bit_width] * lane_count)
        )

    def exchange_corrections(
        choice_corrections: Words, masked_values: Words
    ) -> tuple[Words, Words]:
        start, count = compute_packed_size(sender_count, 1), lane_count * len(choices)
        reply_size = start + compute_packed_size(count, bit_width)
        reply = memoryview(
            session.channel.exchange_messages(
                pack_values(choice_corrections, 1) + pack_values(masked_values, bit_width),
                reply_size,
            )
        )
        peer_masked_values = unpack_values(reply[start:], count, bit_width).reshape(lane_count, -1)
        return unpack_values(reply[:start], sender_count, 1), peer_masked_values

    return compute_cross_terms_with_ots(
        session, ots, choices, values, share_type, derive_pads, exchange_corrections
    )


def compute_cross_terms_with_ots(
    session: Session,
    ots: CorrelatedOts,
    choices: Words,
    values: Words,
    share_type: type[Shares],
    derive_pads: Callable[[Blocks], Words],
    exchange_corrections: Callable[[Words, Words], tuple[Words, Words]],
) -> tuple[Words, Words]:
    """Run `compute_cross_terms` on the correlated OTs `ots`.

    `derive_pads` hashes OT blocks to pads. `exchange_corrections` sends the choice corrections and
    the masked values, and returns the peer's.
    """
    random_choices, receiver_blocks, sender_blocks = ots
    delta = session.ots.delta.reshape(2, *[1] * (sender_blocks.ndim - 1))
    pad_0, masked_values = derive_pads(sender_blocks), derive_pads(sender_blocks ^ delta)
    share_type.add(
        share_type.subtract(pad_0, masked_values, out=masked_values), values, out=masked_values
    )
    choice_corrections = choices ^ random_choices
    peer_corrections, receiver_shares = exchange_corrections(choice_corrections, masked_values)
    receiver_shares &= -random_choices
    share_type.add(receiver_shares, derive_pads(receiver_blocks), out=receiver_shares)
    if share_type is ArithmeticShares:
        receiver_shares *= convert_to_signs(choice_corrections)
        pad_0 *= convert_to_signs(peer_corrections)
    return receiver_shares, share_type.subtract(values & -peer_corrections, pad_0, out=pad_0)


def and_bits(
    session: Session, bits: BooleanShares, words: BooleanShares, bit_width: int = 1
) -> BooleanShares:
    """Return shares of `words` where `bits` is 1 and of 0 elsewhere, on `bit_width` bits.

    `words` has the shape of `bits`, optionally with extra leading axes.
    """
    return _multiply_shares_by_bit(session, bits, words, bit_width) & make_bit_mask(bit_width)


def multiply_by_bit(
    session: Session, bits: BooleanShares, values: ArithmeticShares, bit_width: int = 64
) -> ArithmeticShares:
    """Return shares of `bits` × `values`, modulo 2^`bit_width`.

    `values` has the shape of `bits`, optionally with extra leading axes.
    """
    return _multiply_shares_by_bit(session, bits, values, bit_width)


def select_shares(
    session: Session, bits: BooleanShares, if_false: SharesT, if_true: SharesT, bit_width: int = 64
) -> SharesT:
    """Multiplexer: return shares of `if_true` where `bits` is 1, and of `if_false` elsewhere.

    It accepts either share type. Bits above `bit_width` are unspecified.
    """
    share_type = type(if_false)
    masked_difference = _multiply_shares_by_bit(
        session, bits, share_type(share_type.subtract(if_true.words, if_false.words)), bit_width
    )
    return share_type(share_type.add(if_false.words, masked_difference.words))


def multiply_by_delta(session: Session, bits: BooleanShares) -> BooleanShares:
    """Return shares of the blocks `bits` × (Δ₀ ⊕ Δ₁).

    It uses the OT correlation directly, so each party sends only one bit per product.
    """
    local_bits = bits.words.ravel()
    random_choices, receiver_blocks, sender_blocks = session.ots.take_ots(
        local_bits.size, local_bits.size
    )
    reply = session.channel.exchange_messages(pack_values(local_bits ^ random_choices, 1))
    delta_coefficients: Words = local_bits ^ unpack_values(reply, local_bits.size, 1)
    local_delta_term = session.ots.delta[:, None] & -delta_coefficients
    return BooleanShares(
        (receiver_blocks ^ sender_blocks ^ local_delta_term).reshape(2, *bits.shape)
    )


def convert_to_signs(bits: Words) -> Words:
    """Map each of `bits` to a sign: 0 to 1, and 1 to −1."""
    return -bits | 1


def _multiply_shares_by_bit(
    session: Session, bits: BooleanShares, values: SharesT, bit_width: int
) -> SharesT:
    share_type, local_bits = type(values), bits.words.ravel()
    words = values.words.reshape(math.prod(values.shape[: -bits.words.ndim]), len(local_bits))
    shares, sender_shares = compute_cross_terms(
        session,
        local_bits,
        words if share_type is BooleanShares else words * convert_to_signs(local_bits),
        bit_width,
        share_type,
    )
    share_type.add(shares, sender_shares, out=shares)
    share_type.add(shares, words & -local_bits, out=shares)
    return share_type(shares.reshape(values.shape))
