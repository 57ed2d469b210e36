import itertools
import random

import pytest

from duobayes import Plan
from duobayes.core.network.asia import ASIA
from duobayes.core.network.model import Network
from support.results import make_random_graph, make_result


def classify_directions(network, **settings):
    result = make_result(network, False, settings=Plan(**settings))
    return {arc.arc: arc.direction for arc in result.arc_support}


@pytest.mark.parametrize(
    ("settings", "expected_direction"),
    [
        ({"tiers": [["a"], ["b", "c"]]}, "assumed"),
        ({"forbid": [("b", "a")]}, "assumed"),
        ({"order": list("abc")}, "assumed"),
        ({"require": [("a", "b")]}, "required"),
    ],
)
def test_constraint_orients_its_arc_and_implied_arcs(settings, expected_direction):
    chain = Network({"a": [], "b": ["a"], "c": ["b"]})
    assert classify_directions(chain, **settings) == {
        ("a", "b"): expected_direction,
        ("b", "c"): "assumed",
    }
    assert set(classify_directions(chain).values()) == {"undecided"}


def test_direction_forced_by_tiers_is_not_attributed_to_data():
    directions = classify_directions(ASIA, tiers=[["lung"], ["either"]])
    assert (directions["lung", "either"], directions["tub", "either"]) == ("assumed", "data")


def find_colliders(arcs):
    skeleton, pairs = set(map(frozenset, arcs)), itertools.permutations(arcs, 2)
    return {(a, b, c) for (a, c), (b, d) in pairs if c == d and {a, b} not in skeleton}


def test_arc_is_undecided_if_reversed_in_allowed_equivalent_dag():
    for seed in range(300):
        network = make_random_graph(5, seed, max_parents=4)
        arcs, expected = set(network.arcs), set()
        fixed_arcs = set(random.Random(seed).sample(network.arcs, min(2, len(arcs))))
        for order in itertools.permutations(network.parents):
            oriented_arcs = {tuple(sorted(arc, key=order.index)) for arc in arcs}
            if fixed_arcs <= oriented_arcs and find_colliders(oriented_arcs) == find_colliders(
                arcs
            ):
                expected |= arcs - oriented_arcs
        directions = classify_directions(network, forbid=[arc[::-1] for arc in fixed_arcs])
        assert {arc for arc in directions if directions[arc] == "undecided"} == expected
