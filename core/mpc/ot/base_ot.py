"""Base OTs, in both directions at once.

The protocol of Bellare and Micali (1989) as optimised by Naor and Pinkas (2001), on the prime-order
subgroup of edwards25519. The receiver splits a public point into two summands and knows the
discrete logarithm of one. Nothing is revealed. Cost: one round, and 32 bytes per OT.
"""

from collections.abc import Sequence

from nacl import bindings as sodium
from nacl.exceptions import CryptoError

from duobayes.core.errors import ProtocolError
from duobayes.core.mpc.channel import Channel
from duobayes.core.mpc.symmetric import Prg, derive_key

_POINT_BYTES = 32
# The common reference string: a point whose discrete logarithm is unknown.
_CRS_POINT = sodium.crypto_core_ed25519_from_uniform(
    derive_key("whole", 0) + derive_key("whole", 1)
)


def run_base_ots(
    channel: Channel, prg: Prg, choices: Sequence[int]
) -> tuple[list[tuple[bytes, bytes]], list[bytes]]:
    """Run one random OT in each direction for each of this party's choice bits, `choices`.

    Return this party's key pairs as the sender, and its chosen keys as the receiver. Both parties
    must pass the same number of `choices`.
    """
    subtract = sodium.crypto_core_ed25519_sub
    sender_scalar, sender_point = _generate_key_pair(prg)
    receiver_scalars, receiver_points = [], []
    for choice in choices:
        receiver_scalar, point = _generate_key_pair(prg)
        receiver_scalars.append(receiver_scalar)
        receiver_points.append((point, subtract(_CRS_POINT, point))[choice])
    reply = channel.exchange_messages(sender_point + b"".join(receiver_points))
    peer_sender_point, *peer_receiver_points = (
        reply[start : start + _POINT_BYTES] for start in range(0, len(reply), _POINT_BYTES)
    )

    def derive_ot_key(index: int, *transcript: bytes) -> bytes:
        return derive_key("base transfer", index, *transcript)

    shared_point_sum, sender_key_pairs = _multiply_point(sender_scalar, _CRS_POINT), []
    for index, receiver_point in enumerate(peer_receiver_points):
        shared_point_0 = _multiply_point(sender_scalar, receiver_point)
        shared_point_1 = subtract(shared_point_sum, shared_point_0)
        sender_key_pairs.append(
            (
                derive_ot_key(index, sender_point, receiver_point, shared_point_0),
                derive_ot_key(index, sender_point, receiver_point, shared_point_1),
            )
        )
    receiver_keys = [
        derive_ot_key(
            index,
            peer_sender_point,
            receiver_point,
            _multiply_point(receiver_scalar, peer_sender_point),
        )
        for index, (receiver_scalar, receiver_point) in enumerate(
            zip(receiver_scalars, receiver_points, strict=True)
        )
    ]
    return sender_key_pairs, receiver_keys


def _generate_key_pair(prg: Prg) -> tuple[bytes, bytes]:
    scalar = sodium.crypto_core_ed25519_scalar_reduce(prg.generate_bytes(64))
    return scalar, sodium.crypto_scalarmult_ed25519_base_noclamp(scalar)


def _multiply_point(scalar: bytes, point: bytes) -> bytes:
    # libsodium rejects the identity and any point outside the prime-order subgroup.
    try:
        return sodium.crypto_scalarmult_ed25519_noclamp(scalar, point)
    except CryptoError:
        raise ProtocolError("the peer sent a point that is not in the group") from None
