"""Known-answer tests of each OT generator: a weakened one would still pass functional tests."""

import functools
import itertools
import operator

import numpy as np
import pytest
from nacl.bindings import crypto_core_ed25519_from_uniform

from duobayes.core.errors import ProtocolError
from duobayes.core.mpc.ot.base_ot import run_base_ots
from duobayes.core.mpc.ot.ferret import BOOTSTRAP_OT_COUNT, Ferret
from duobayes.core.mpc.ot.soft_spoken import SoftSpokenOt
from duobayes.core.mpc.symmetric import Prg
from support.pair import run_channels
from support.reference_primitives import (
    blocks_to_ints,
    compute_ccr_hash,
    decode_int,
    derive_reference_key,
    generate_prg_bytes,
)

SALTS = b"first direction ", b"second direction"

# edwards25519, as in RFC 8032.
PRIME = 2**255 - 19
ORDER = 2**252 + 27742317777372353535851937790883648493
D = -121665 * pow(121666, -1, PRIME)


def xor_all(values):
    return functools.reduce(operator.xor, values, 0)


def add_points(first, second):
    (x, y), (u, v) = first, second
    t = D * x * y * u * v
    return (
        (x * v + y * u) * pow(1 + t, -1, PRIME) % PRIME,
        (y * v + x * u) * pow(1 - t, -1, PRIME) % PRIME,
    )


def multiply_point(scalar, point):
    total = 0, 1
    for bit in f"{scalar % ORDER:b}":
        total = add_points(add_points(total, total), point if bit == "1" else (0, 1))
    return total


def decode_point(data):
    sign, y = divmod(decode_int(data), 2**255)
    square = (y * y - 1) * pow(D * y * y + 1, -1, PRIME) % PRIME
    x = pow(square, (PRIME + 3) // 8, PRIME)
    if x * x % PRIME != square:
        x = x * pow(2, (PRIME - 1) // 4, PRIME) % PRIME
    return (x if x % 2 == sign else PRIME - x), y


def encode_point(point):
    return (point[1] | point[0] % 2 << 255).to_bytes(32, "little")


def test_base_ots_match_the_reference_curve_arithmetic():
    seeds, choices = (bytes(16), bytes(range(16))), [0, 1]

    def run_party(channel, party_id):
        return *run_base_ots(channel, Prg(seeds[party_id]), choices), channel.sent

    (sender_keys, _, _), (_, receiver_keys, (message,)) = run_channels(run_party)
    generator = decode_point(bytes.fromhex("58" + "66" * 31))
    public_point = decode_point(
        crypto_core_ed25519_from_uniform(
            derive_reference_key("whole", 0) + derive_reference_key("whole", 1)
        )
    )
    sender_scalar = decode_int(generate_prg_bytes(seeds[0], bytes(16), 0, 64))
    sender_point = encode_point(multiply_point(sender_scalar, generator))
    for ot_index, choice in enumerate(choices):
        receiver_scalar = decode_int(
            generate_prg_bytes(seeds[1], bytes(16), 64 * (1 + ot_index), 64)
        )
        summands = [
            multiply_point(receiver_scalar, generator),
            add_points(public_point, multiply_point(-receiver_scalar, generator)),
        ][:: 1 - 2 * choice]
        receiver_point = encode_point(summands[0])
        assert message[32 * (1 + ot_index) :][:32] == receiver_point
        shared_points = [
            encode_point(multiply_point(sender_scalar, summand)) for summand in summands
        ]
        assert [*sender_keys[ot_index]] == [
            derive_reference_key("base transfer", ot_index, sender_point, receiver_point, s)
            for s in shared_points
        ]
        assert receiver_keys[ot_index] == sender_keys[ot_index][choice]


@pytest.mark.parametrize(
    "point", [bytes(32), encode_point((0, 1)), encode_point((0, PRIME - 1)), b"\2" + bytes(31)]
)
@pytest.mark.parametrize("index", [0, 1])
def test_a_point_outside_the_group_is_refused(point, index):
    def run_party(channel, party_id):
        if party_id == 0:
            run_base_ots(channel, Prg(), [0])
        valid_point = bytes.fromhex("58" + "66" * 31)
        channel.exchange_messages(b"".join([point, valid_point][:: 1 - 2 * index]))

    with pytest.raises(ProtocolError, match="not in the group"):
        run_channels(run_party)


def test_soft_spoken_salts_every_tree_node_and_prg():
    """All base OTs have the same keys here, so only the salts distinguish the groups."""
    key_pair = b"key of choice 0 ", b"key of choice 1 "

    def run_party(channel, party_id):
        source = SoftSpokenOt(
            channel, SALTS[:: 1 - 2 * party_id], [key_pair] * 128, [key_pair[1]] * 128, [0] * 128
        )
        (ot_batch,), _ = source.request_ots(64, 64)
        return ot_batch.generate_ots(), channel.sent

    for salt, (ot_batch, messages) in zip(SALTS, run_channels(run_party), strict=True):
        level_sums, totals, columns = b"", [], []
        for group, size in enumerate([5] * 24 + [4] * 2):
            group_salt, nodes = derive_reference_key("group", salt, group), key_pair
            for level in range(size - 1):
                sides = [
                    [derive_reference_key("seed tree", group_salt, level, n, side) for n in nodes]
                    for side in (0, 1)
                ]
                for key, side in zip(key_pair, sides, strict=True):
                    level_sums += xor_all(map(int.from_bytes, [key, *side])).to_bytes(16)
                nodes = sides[0] + sides[1]
            words = [decode_int(generate_prg_bytes(leaf, group_salt, 0, 8)) for leaf in nodes]
            totals.append(xor_all(words))
            columns += [
                xor_all(w for x, w in enumerate(words) if x >> bit & 1) for bit in range(size)
            ]
        assert len(set(totals)) == 26
        assert messages == [
            level_sums,
            b"".join((t ^ totals[0]).to_bytes(8, "little") for t in totals[1:]),
        ]
        assert ot_batch[2].tolist() == [totals[0] >> bit & 1 for bit in range(64)]
        rows = [sum((c >> bit & 1) << n for n, c in enumerate(columns)) for bit in range(64)]
        assert blocks_to_ints(ot_batch) == rows


def compute_reference_ferret_tree(salt, instance, batch_index, tree_index, get_base_block, delta):
    """Expand GGM tree `tree_index`, one of the 200 in OT batch `batch_index`.

    Return the transmitted level sums, and a function from a leaf index to the sender's block.
    """
    key = derive_reference_key("lot", salt, instance, batch_index)
    masks = [
        get_base_block(2**16 + (9 * batch_index + level) * 200 + tree_index) for level in range(9)
    ]
    nodes, level_sums = [masks[0], masks[0] ^ delta & ~1], []
    for level in range(1, 9):
        level_key = derive_reference_key("level", key, level)
        left_children = [
            compute_ccr_hash(level_key, 200 * n + tree_index, node) for n, node in enumerate(nodes)
        ]
        level_sums.append(xor_all(left_children) ^ masks[level])
        nodes = [x & ~1 for x in left_children] + [
            x & ~1 ^ node for x, node in zip(left_children, nodes, strict=True)
        ]

    def compute_block(leaf):
        chunk_index, row = divmod(200 * leaf + tree_index, 6400)
        offsets = [2 * ((10 * chunk_index + term) * 6400 + row) for term in range(10)]
        base_indices = [
            decode_int(generate_prg_bytes(derive_reference_key("code", key), bytes(16), offset, 2))
            for offset in offsets
        ]
        return nodes[leaf] ^ xor_all(map(get_base_block, base_indices))

    return level_sums, compute_block


def test_ferret_matches_reference_and_never_outputs_base_ots(rng):
    assert BOOTSTRAP_OT_COUNT == 2**16 + 2400 * 9
    delta, base_ots = (
        rng.integers(0, 2**64, 2, np.uint64),
        rng.integers(0, 2**64, (3, BOOTSTRAP_OT_COUNT), np.uint64),
    )

    def run_party(channel, party_id):
        source = Ferret(channel, SALTS, delta, [base_ots.copy(), base_ots[:2].copy()])
        _, ot_batches = source.request_ots(*[0, 11 * 102_400 + 1][:: 1 - 2 * party_id])
        return [batch.generate_ots() for batch in ot_batches], channel.sent

    (ot_batches, (message,)), _ = run_channels(run_party)
    level_sums = np.frombuffer(message, "<u8").reshape(13, 8, 2, 200)
    base_blocks, (delta_value,) = blocks_to_ints(base_ots), blocks_to_ints(delta[:, None])

    def get_first_base_block(index):
        return base_blocks[index] & ~1

    for batch, tree in itertools.product([0, 10], [0, 199]):
        expected_sums, compute_block = compute_reference_ferret_tree(
            SALTS[1], 0, batch, tree, get_first_base_block, delta_value
        )
        assert blocks_to_ints(level_sums[batch, :, :, tree].T) == expected_sums
        assert blocks_to_ints(ot_batches[batch][:, tree::200]) == [*map(compute_block, range(512))]

    def get_second_base_block(index):
        leaf, tree = divmod(index, 200)
        return compute_reference_ferret_tree(
            SALTS[1], 0, 11, tree, get_first_base_block, delta_value
        )[1](leaf)

    expected_sums, compute_block = compute_reference_ferret_tree(
        SALTS[1], 1, 0, 7, get_second_base_block, delta_value
    )
    assert blocks_to_ints(level_sums[12, :, :, 7].T) == expected_sums
    assert blocks_to_ints(ot_batches[11][:, 7:8]) == [compute_block(0)]
