"""Bit packing: serialisation of integers of 1 to 64 bits without padding between them."""

import math
from collections.abc import Sequence

import numpy as np

from duobayes.core.mpc.shares import Words

_NATIVE_BIT_WIDTHS = 8, 16, 32, 64
_MIN_LANE_LENGTH = 256


def make_bit_mask(bit_width: int) -> np.uint64:
    return np.uint64((1 << bit_width) - 1)


def compute_packed_size(count: int, bit_width: int) -> int:
    if _is_sequential_layout(count, bit_width):
        return -(-count * bit_width // 8)
    lane_count, word_count = _compute_lane_layout(bit_width)
    return -(-count // lane_count) * word_count * 8


def pack_values(values: Words, bit_width: int) -> bytes:
    """Serialise the low `bit_width` bits of each of `values`."""
    flat = values.ravel()
    if bit_width == 1:
        return np.packbits(flat.astype(np.uint8) & 1, bitorder="little").tobytes()
    if bit_width in _NATIVE_BIT_WIDTHS:
        return flat.astype(f"<u{bit_width // 8}", copy=False).tobytes()
    if _is_sequential_layout(len(flat), bit_width):
        octets = flat.astype("<u8", copy=False).view(np.uint8).reshape(-1, 8)
        bits = np.unpackbits(octets, axis=1, count=bit_width, bitorder="little")
        return np.packbits(bits, bitorder="little").tobytes()
    # The values are split into lanes, so that each shift moves a whole contiguous lane.
    lane_count, word_count = _compute_lane_layout(bit_width)
    lane_length = -(-len(flat) // lane_count)
    packed = np.zeros((word_count, lane_length), "<u8")
    for lane in range(lane_count):
        lane_values = flat[lane * lane_length : (lane + 1) * lane_length] & make_bit_mask(bit_width)
        word_index, shift = divmod(lane * bit_width, 64)
        if shift + bit_width > 64:
            np.right_shift(lane_values, 64 - shift, out=packed[word_index + 1, : len(lane_values)])
        lane_values <<= shift
        packed[word_index, : len(lane_values)] |= lane_values
    return packed.tobytes()


def unpack_values(
    data: bytes | memoryview,
    count: int,
    bit_width: int,
    dtype: type[np.unsignedinteger] = np.uint64,
) -> Words:
    if bit_width in _NATIVE_BIT_WIDTHS:
        return np.frombuffer(data, f"<u{bit_width // 8}", count).astype(dtype)
    if _is_sequential_layout(count, bit_width):
        bits = np.unpackbits(
            np.frombuffer(data, np.uint8), count=count * bit_width, bitorder="little"
        )
        if bit_width == 1:
            return bits.astype(dtype)
        padded = np.zeros((count, 64), np.uint8)
        padded[:, :bit_width] = bits.reshape(count, bit_width)
        return np.packbits(padded, bitorder="little").view("<u8").astype(dtype)
    lane_count, word_count = _compute_lane_layout(bit_width)
    packed = np.frombuffer(data, "<u8").reshape(word_count, -(-count // lane_count))
    values = np.empty((lane_count, packed.shape[1]), dtype)
    for lane in range(lane_count):
        word_index, shift = divmod(lane * bit_width, 64)
        lane_values = packed[word_index] >> shift
        if shift + bit_width > 64:
            lane_values |= packed[word_index + 1] << (64 - shift)
        np.bitwise_and(lane_values, make_bit_mask(bit_width), out=values[lane], casting="unsafe")
    return values.ravel()[:count]


def compute_packed_rows_size(column_count: int, bit_widths: Sequence[int]) -> int:
    word_count, remainder_bits = divmod(sum(bit_widths), 64)
    return 8 * word_count * column_count + (
        compute_packed_size(column_count, remainder_bits) if remainder_bits else 0
    )


def pack_rows(rows: Words, bit_widths: Sequence[int]) -> bytes:
    """Serialise `rows`, with `bit_widths[i]` bits for each value of row i.

    The bit fields of each column are concatenated into the minimum number of words.
    """
    word_count, remainder_bits = divmod(sum(bit_widths), 64)
    packed, bit_offset = np.zeros((word_count + 1, rows.shape[1]), "<u8"), 0
    for row, bit_width in zip(rows, bit_widths, strict=True):
        if bit_width:
            word_index, shift = divmod(bit_offset, 64)
            field = row & make_bit_mask(bit_width)
            if shift + bit_width > 64:
                packed[word_index + 1] = field >> 64 - shift
            packed[word_index] |= field << shift
            bit_offset += bit_width
    return packed[:word_count].tobytes() + (
        pack_values(packed[word_count], remainder_bits) if remainder_bits else b""
    )


def unpack_rows(data: bytes | memoryview, column_count: int, bit_widths: Sequence[int]) -> Words:
    """Invert `pack_rows`. Bits above `bit_widths[i]` in row i are unspecified."""
    word_count, remainder_bits = divmod(sum(bit_widths), 64)
    packed = list(
        np.frombuffer(data, "<u8", word_count * column_count).reshape(word_count, column_count)
    )
    if remainder_bits:
        packed.append(
            unpack_values(data[8 * word_count * column_count :], column_count, remainder_bits)
        )
    return extract_bit_fields(packed, column_count, bit_widths)


def extract_bit_fields(
    words: Sequence[Words] | Words, column_count: int, bit_widths: Sequence[int]
) -> Words:
    """Split the bit string in each column of `words` into fields of `bit_widths` bits.

    Row i of the result holds field i. Its bits above `bit_widths[i]` are unspecified.
    """
    rows, bit_offset = np.empty((len(bit_widths), column_count), np.uint64), 0
    for row, bit_width in zip(rows, bit_widths, strict=True):
        word_index, shift = divmod(bit_offset, 64)
        np.right_shift(words[word_index] if bit_width else np.uint64(0), shift, out=row)
        if shift + bit_width > 64:
            row |= words[word_index + 1] << 64 - shift
        bit_offset += bit_width
    return rows


def count_words(bit_count: int) -> int:
    return -(-bit_count // 64)


def transpose_bits(rows: Words) -> Words:
    """Transpose each 64 `rows` of a bit matrix, in place, into one row with a word per bit column.

    The bit columns are reordered: first bit 0 of every word, then bit 1, and so on.
    """
    word_count = rows.shape[1]
    for shift in (32, 16, 8, 4, 2, 1):
        lower, upper = rows.reshape(len(rows) // (2 * shift), 2, shift * word_count).swapaxes(0, 1)
        swap = (lower >> shift ^ upper) & np.uint64((2**64 - 1) // ((1 << shift) + 1))
        upper ^= swap
        lower ^= swap << shift
    return rows.reshape(len(rows) // 64, 64 * word_count)


def _is_sequential_layout(count: int, bit_width: int) -> bool:
    """Return whether values are packed consecutively. Lanes are faster only if they are long."""
    return (
        bit_width == 1
        or bit_width in _NATIVE_BIT_WIDTHS
        or count < _MIN_LANE_LENGTH * _compute_lane_layout(bit_width)[0]
    )


def _compute_lane_layout(bit_width: int) -> tuple[int, int]:
    """Return the smallest number of `bit_width`-bit values that fill whole words, and of words."""
    divisor = math.gcd(bit_width, 64)
    return 64 // divisor, bit_width // divisor
