import numpy as np
import pytest

from duobayes.core.mpc.psi.errors import HashingFailureError
from duobayes.core.mpc.psi.okvs import (
    DENSE_CELL_COUNT,
    compute_cell_count,
    decode_okvs,
    encode_okvs,
)
from duobayes.core.mpc.symmetric import Prg, derive_key


def check_round_trip(count, cell_count, seed=0):
    prg, key = Prg(derive_key("test", seed)), derive_key("key", seed)
    keys, values = prg.generate_words(2, 2, count)
    table = encode_okvs(key, keys, values, cell_count, prg)
    assert table.shape == (2, cell_count)
    assert np.array_equal(decode_okvs(key, keys, table), values)


@pytest.mark.parametrize("count", [0, 1, 5, 10, 50, 300, 50_000])
def test_okvs_decodes_each_key_to_its_value(count):
    for seed in range(1 if count > 1000 else 20):
        check_round_trip(count, compute_cell_count(count), seed)


@pytest.mark.parametrize(("count", "sparse_cells"), [(30, 3), (600, 630)])
def test_okvs_round_trips_when_peeling_leaves_a_core(count, sparse_cells):
    check_round_trip(count, sparse_cells + DENSE_CELL_COUNT)


def test_more_keys_than_cells_raise_hashing_failure():
    with pytest.raises(HashingFailureError):
        check_round_trip(100, 30 + DENSE_CELL_COUNT)
