import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from duobayes.core.mpc.packing import (
    compute_packed_size,
    make_bit_mask,
    pack_rows,
    pack_values,
    transpose_bits,
    unpack_rows,
    unpack_values,
)


@given(st.integers(1, 64), st.integers(0, 300) | st.integers(16_384, 16_450))
def test_packing_keeps_the_low_bits(bit_width, count):
    values = np.random.default_rng(count).integers(0, 2**64, count, np.uint64)
    data = pack_values(values, bit_width)
    assert len(data) == compute_packed_size(count, bit_width) <= (count + 64) * bit_width / 8
    assert unpack_values(data, count, bit_width).tolist() == [
        v % 2**bit_width for v in values.tolist()
    ]


@given(st.lists(st.integers(0, 64), min_size=1, max_size=8), st.integers(1, 300))
def test_row_packing_round_trips_each_row_at_its_bit_width(bit_widths, count):
    rows = np.random.default_rng(count).integers(0, 2**64, (len(bit_widths), count), np.uint64)
    data = pack_rows(rows, bit_widths)
    assert len(data) <= count * sum(bit_widths) / 8 + 512
    for original_row, unpacked_row, bit_width in zip(
        rows, unpack_rows(data, count, bit_widths), bit_widths, strict=True
    ):
        assert not ((original_row ^ unpacked_row) & make_bit_mask(bit_width)).any()


def test_bit_transpose_returns_one_word_per_bit_column(rng):
    rows = rng.integers(0, 2**64, (128, 3), np.uint64)
    columns = [(word, bit) for bit in range(64) for word in range(3)]
    expected = [
        [
            sum((row[word] >> bit & 1) << n for n, row in enumerate(row_block))
            for word, bit in columns
        ]
        for row_block in rows.reshape(2, 64, 3).tolist()
    ]
    assert transpose_bits(rows).tolist() == expected
