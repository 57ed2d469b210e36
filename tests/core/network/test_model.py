import numpy as np
import pytest

from duobayes.core.errors import InputError
from duobayes.core.network.asia import ASIA
from duobayes.core.network.formats.read_network import read_network
from duobayes.core.network.model import Network
from support import SHARED_DIRECTORY, requires_shared_data
from support.exports import get_network_cells


def test_topological_order_preserves_input_order_where_possible():
    assert ASIA.sort_topologically() == list(ASIA.parents)
    network = Network({"d": ["b"], "c": [], "b": [], "a": []})
    assert network.sort_topologically() == ["c", "b", "d", "a"]


def test_cycle_error_names_only_the_cycle_members():
    with pytest.raises(InputError, match="cycle through 'b', 'c', 'a';"):
        Network({"leaf": ["a"], "a": ["c"], "b": ["a"], "c": ["b"]})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (({"a": ["a"]},), "cycle"),
        (({"a": ["b"]},), "'b', which is no variable"),
        (({"a": [], "b": ["a", "a"]},), "twice"),
        (({"a": [], "b": []}, {"a": ["x"]}), "no states for 'b'"),
        (({"a": []}, {"a": ["x", "x"]}), "twice"),
        (({"a": []}, {"a": ["x"]}, {"a": np.array([0.5, 0.5])}), "has shape"),
        (({"a": []}, {"a": ["x", "y"]}, {"a": np.array([0.5, 0.4])}), "add up to 1"),
        (({"a": []}, {"a": ["x", "y"]}, {"a": np.array([1.01, -0.01])}), "add up to 1"),
        (({"a": []}, {"a": ["x", "y"]}, {"a": np.array([1, np.nan])}), "add up to 1"),
    ],
)
def test_inconsistent_networks_are_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        Network(*arguments)


@requires_shared_data
def test_asia_matches_the_published_network():
    assert get_network_cells(ASIA) == get_network_cells(
        read_network(SHARED_DIRECTORY / "networks/asia.bif")
    )
