import itertools

import pyagrum
import pytest

from duobayes.core.network.asia import ASIA
from duobayes.core.network.comparison import Changes, compare_networks
from duobayes.core.network.equivalence import find_reversible_arcs
from duobayes.core.network.model import Network
from support.results import make_random_graph


def to_pyagrum(network):
    model = pyagrum.BayesNet()
    for name in sorted(network.parents):
        model.add(name, 2)
    model.addArcs(network.arcs)
    return model


def test_asia_has_three_reversible_arcs():
    assert find_reversible_arcs(ASIA) == {("asia", "tub"), ("smoke", "lung"), ("smoke", "bronc")}


def find_v_structures(arcs):
    skeleton = set(map(frozenset, arcs))
    pairs = itertools.permutations(arcs, 2)
    return {(a, b, c) for (a, c), (b, d) in pairs if c == d and {a, b} not in skeleton}


def test_arc_is_reversible_if_a_markov_equivalent_dag_reverses_it():
    for seed in range(200):
        network = make_random_graph(5, seed)
        arcs, expected = set(network.arcs), set()
        for order in itertools.permutations(network.parents):
            reoriented_arcs = {tuple(sorted(arc, key=order.index)) for arc in arcs}
            if find_v_structures(reoriented_arcs) == find_v_structures(arcs):
                expected |= arcs - reoriented_arcs
        assert find_reversible_arcs(network) == expected


@pytest.mark.parametrize("variable_count", [3, 5, 8, 20])
def test_cpdag_and_distance_agree_with_pyagrum(variable_count):
    # With three parents, pyAgrum 3.3 orients some arcs of graphs that have no v-structure.
    for seed in range(40):
        first, second = (
            make_random_graph(variable_count, seed, 2),
            make_random_graph(variable_count, seed + 100, 2),
        )
        models = to_pyagrum(first), to_pyagrum(second)
        names = sorted(first.parents)
        edges = pyagrum.EssentialGraph(models[0]).edges()
        assert set(map(frozenset, find_reversible_arcs(first))) == {
            frozenset((names[a], names[b])) for a, b in edges
        }
        metrics = pyagrum.StructuralMetrics()
        metrics.compare(*models)
        assert compare_networks(first, second).distance == metrics.shd()


def test_reversal_within_the_equivalence_class_has_distance_zero():
    comparison = compare_networks(ASIA, Network({**ASIA.parents, "asia": ["tub"], "tub": []}))
    assert comparison.changes == Changes([("tub", "asia")], [("asia", "tub")], [], [])
    assert comparison.changes.find_reversed_arcs() == {("asia", "tub"), ("tub", "asia")}
    assert comparison.distance == 0


def test_every_kind_of_difference_is_listed():
    reference = Network({"a": [], "b": ["a"], "c": ["b"], "gone": ["c"]})
    other = Network({"a": ["b"], "b": [], "c": ["b"], "new\n": ["a"]})
    assert str(compare_networks(reference, other)).splitlines() == [
        "Missing arcs, only in the first: 1",
        "  c → gone",
        "Extra arcs, only in the second: 1",
        "  a → new\\n",
        "Reversed arcs, as in the first: 1",
        "  a → b",
        "Variables only in the first: 1",
        "  gone",
        "Variables only in the second: 1",
        "  new\\n",
        "Structural Hamming distance between equivalence classes: 2",
    ]
