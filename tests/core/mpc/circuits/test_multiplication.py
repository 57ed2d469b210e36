"""Products of shared numbers against Python's integers."""

import numpy as np
import pytest

from duobayes.core.mpc.circuits.conversions import sign_extend_shares
from duobayes.core.mpc.circuits.multiplication import compute_inner_products, compute_squares
from duobayes.core.mpc.packing import make_bit_mask
from support.pair import reconstruct_values, run_pair, share_values


def generate_operands(rng, bit_width, count):
    """Return `count` values below 2^`bit_width`. Edge values repeat, since their shares differ."""
    edge_values = np.repeat(np.array([0, 1, 2**bit_width - 1], np.uint64), 40)
    return rng.permutation(
        np.append(rng.integers(0, 2**bit_width, count - 120, np.uint64), edge_values)
    )


@pytest.mark.parametrize(("bit_width", "count"), [(1, 200), (8, 201), (17, 70_001), (25, 200)])
def test_squares_match_plaintext(rng, bit_width, count):
    values = generate_operands(rng, bit_width, count)
    shares = share_values(values, bit_width=32)
    result = run_pair(lambda s: compute_squares(s, shares[s.party_id], bit_width))
    assert (reconstruct_values(result, 2 * bit_width + 1) == values**2).all()


@pytest.mark.parametrize(
    ("x_bits", "y_bits", "truncated_bits", "count"),
    [(16, 32, 6, 300), (34, 30, 24, 17_000), (50, 40, 36, 300), (20, 58, 36, 300)],
)
def test_inner_products_are_rounded_down_once(rng, x_bits, y_bits, truncated_bits, count):
    x, y = generate_operands(rng, x_bits, count), generate_operands(rng, y_bits, count)
    starts = np.array([*range(100), *range(100, count, 16)])
    x_shares, y_shares = share_values(x, bit_width=x_bits + 1), share_values(y)
    bit_widths = {"multiplier_bits": x_bits, "result_bits": x_bits + y_bits + 4 - truncated_bits}
    result = run_pair(
        lambda s: compute_inner_products(
            s,
            x_shares[s.party_id],
            y_shares[s.party_id],
            starts,
            truncated_bits=truncated_bits,
            **bit_widths,
        )
    )
    products = np.split(x.astype(object) * y.astype(object), starts[1:])
    assert reconstruct_values(result).tolist() == [
        sum(segment) >> truncated_bits for segment in products
    ]


@pytest.mark.parametrize("bit_width", [8, 37, 64])
def test_sign_extension_preserves_signed_values(rng, bit_width):
    values = generate_operands(rng, bit_width - 1, 300).astype(np.int64) - 2 ** (bit_width - 2)
    shares = share_values(values.view(np.uint64) & make_bit_mask(bit_width))
    extended_shares = run_pair(lambda s: sign_extend_shares(s, shares[s.party_id], bit_width))
    assert (reconstruct_values(extended_shares).view(np.int64) == values).all()
