"""NumPy's string storage changes above 15 and above 255 bytes; old versions lost such strings."""

import pickle

import numpy as np
import pytest

from duobayes.core.data.text_table import TextColumn, encode_utf8


@pytest.mark.parametrize("length", [1, 20, 300])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint32, np.int64])
def test_texts_of_any_length_survive_trimming_and_pickling(length, dtype):
    texts = ["", *(letter * length for letter in "aéb")]
    padded_column = TextColumn.from_codes(
        [f" {text}" for text in texts], np.array([3, 1, 0, 2, 1], dtype)
    )
    column = pickle.loads(pickle.dumps(padded_column.strip_whitespace()))
    cells = [texts[index] for index in padded_column.index]
    assert column.get_cells(slice(None)) == cells and column.has_same_cells(
        TextColumn.from_cells(cells)
    )
    assert column.take_rows(np.array([3, 0])).get_cells([1, 0]) == [cells[0], cells[3]]
    assert column.match_rows(texts[1]).tolist() == [False, True, False, False, True]
    assert encode_utf8(column.texts).tolist() == [text.encode() for text in texts]


def test_sequential_ids_end_at_the_row_count():
    assert encode_utf8(TextColumn.from_range(50_000).texts)[-2:].tolist() == [b"49999", b"50000"]
