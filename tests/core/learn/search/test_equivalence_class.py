"""Equivalence classes against a list of all their members."""

import itertools

import networkx
import numpy as np
import pytest

from duobayes import Plan
from duobayes.core.learn.search.constraints import Constraints
from duobayes.core.learn.search.equivalence_class import EquivalenceClass
from duobayes.core.learn.search.queries import ArcOperator
from support.marks import mark_slow

NAMES = "abcdef"


def to_arcs(parents):
    return frozenset((parent, child) for child in parents for parent in parents[child])


def get_parents(arcs, child):
    return tuple(sorted(parent for parent, head in arcs if head == child))


def find_v_structures(arcs):
    pairs = ((a, b, c) for c in NAMES for a, b in itertools.combinations(get_parents(arcs, c), 2))
    return {(a, b, c) for a, b, c in pairs if not {(a, b), (b, a)} & arcs}


def enumerate_members(arcs, plan):
    """Return the DAGs that are Markov equivalent to `arcs` and satisfy `plan`, by brute force."""
    orientations = {
        frozenset(tuple(sorted(arc, key=order.index)) for arc in arcs)
        for order in itertools.permutations(NAMES)
    }
    allowed_dags = (
        dag for dag in orientations if dag >= {*plan.require} and not dag & {*plan.forbid}
    )
    return {dag for dag in allowed_dags if find_v_structures(dag) == find_v_structures(arcs)}


def make_random_class(seed):
    rng = np.random.default_rng(seed)
    pairs = list(itertools.combinations(rng.permutation(list(NAMES)).tolist(), 2))
    density, constraint_rate = rng.choice([0.4, 0.7, 0.9]), rng.choice([0, 0.1, 0.2])
    arcs = frozenset(pair for pair in pairs if rng.random() < density)
    plan = Plan(
        columns=list(NAMES),
        max_parents=5,
        require=[arc for arc in sorted(arcs) if rng.random() < constraint_rate / 2],
        forbid=[arc[::-1] for arc in sorted(arcs) if rng.random() < constraint_rate],
    )
    parents = {child: frozenset(get_parents(arcs, child)) for child in NAMES}
    return EquivalenceClass(Constraints(plan), parents), enumerate_members(arcs, plan)


def replay_moves(arcs, moves):
    for kind, *arc in moves:
        assert (tuple(arc) in arcs) == (kind != "add")
        arcs ^= {tuple(arc), tuple(arc[::-1])} if kind == "reverse" else {tuple(arc)}
    return arcs


@pytest.mark.parametrize("seeds", [range(8), mark_slow(range(400))])
def test_class_allows_exactly_the_operators_of_its_members(seeds):
    for graph, member_dags in map(make_random_class, seeds):
        assert to_arcs(graph.compelled_parents) == frozenset.intersection(*member_dags)
        for child in NAMES:
            parent_sets = {get_parents(member, child) for member in member_dags}
            assert sorted(graph.list_parent_sets(child)) == sorted(parent_sets)
            other_variables = [name for name in NAMES if name != child]
            for size in range(4):
                for parents, z in itertools.product(
                    itertools.combinations(other_variables, size), other_variables
                ):
                    check_operator(graph, member_dags, ArcOperator(child, parents, z))


def check_operator(graph, member_dags, operator):
    child, parents, parent = operator
    results = [m ^ {(parent, child)} for m in member_dags if get_parents(m, child) == parents]
    acyclic_results = [
        m for m in results if networkx.is_directed_acyclic_graph(networkx.DiGraph(list(m)))
    ]
    updated_class = graph.apply_operators([operator])
    if not acyclic_results:
        assert updated_class is None
        return
    assert to_arcs(updated_class.parents) in acyclic_results
    assert replay_moves(to_arcs(graph.parents), updated_class.moves) == to_arcs(
        updated_class.parents
    )


def test_all_members_yield_the_same_canonical_dag():
    for graph, member_dags in map(make_random_class, range(20)):
        results = set()
        for arcs in member_dags:
            parents = {child: frozenset(get_parents(arcs, child)) for child in NAMES}
            structure = EquivalenceClass(graph.constraints, parents).to_structure()
            assert replay_moves(arcs, structure.moves) == to_arcs(structure.parents)
            results.add(to_arcs(structure.parents))
        assert len(results) == 1 and results <= member_dags


def test_removing_the_edges_of_a_variable_keeps_required_arcs():
    for graph, _ in map(make_random_class, range(20)):
        cleared_class, operators = graph.remove_incident_arcs("c")
        required_arcs = to_arcs(graph.constraints.required_parents)
        expected_arcs = {
            arc for arc in to_arcs(graph.parents) if "c" not in arc or arc in required_arcs
        }
        assert (
            to_arcs(cleared_class.parents)
            == to_arcs(graph.apply_operators(operators).parents)
            == expected_arcs
        )
