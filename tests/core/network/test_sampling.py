import numpy as np
import pytest

from duobayes.core.batch import Batch
from duobayes.core.errors import InputError
from duobayes.core.limits import MAX_ROWS
from duobayes.core.network.asia import ASIA
from duobayes.core.network.model import Network
from duobayes.core.network.sampling import sample_records
from support.results import make_random_network


def test_frequencies_match_every_table():
    cardinalities = {"a": 2, "b": 3, "c": 64, "d": 1, "e": 5}
    network = make_random_network(
        {name: list(map(str, range(r))) for name, r in cardinalities.items()}
    )
    batch = Batch(200_001, sample_records(network, 200_001, 3), cardinalities)
    for name, table in network.tables.items():
        counts = batch.compute_count_table((*network.parents[name], name))
        expected = table * counts.sum(axis=-1, keepdims=True)
        assert (abs(counts - expected) <= 5 * np.sqrt(expected) + 2).all()


def test_impossible_states_never_occur_even_in_rounded_tables():
    network = Network({"a": []}, {"a": list("wxyz")}, {"a": np.array([0, 0.49, 0.49, 0])})
    assert set(sample_records(network, 50_000, 0)["a"].tolist()) == {1, 2}


def test_seed_determines_rows_independently_of_row_count():
    small_sample, large_sample, other_seed_sample = (
        sample_records(ASIA, 20_000, 7),
        sample_records(ASIA, 40_000, 7),
        sample_records(ASIA, 20_000, 8),
    )
    assert all((small_sample[name] == large_sample[name][:20_000]).all() for name in small_sample)
    assert (small_sample["smoke"] != other_seed_sample["smoke"]).any()


def test_columns_are_bytes_in_topological_order():
    reversed_network = Network(dict(reversed(ASIA.parents.items())), ASIA.states, ASIA.tables)
    columns = sample_records(reversed_network, 5, None)
    assert list(columns) == reversed_network.sort_topologically()
    assert {codes.dtype for codes in columns.values()} == {np.dtype(np.uint8)}


@pytest.mark.parametrize(
    ("network", "row_count", "seed", "message"),
    [
        (Network({"a": []}), 1, 0, "no probability tables"),
        (ASIA, -1, 0, "number of rows"),
        (ASIA, MAX_ROWS + 1, 0, "number of rows"),
        (ASIA, 1, -1, "seed"),
        (make_random_network({"a": list(map(str, range(257)))}), 1, 0, "257 states"),
    ],
)
def test_invalid_arguments_raise_input_error(network, row_count, seed, message):
    with pytest.raises(InputError, match=message):
        sample_records(network, row_count, seed)
