"""Compelled and reversible arcs of a network's Markov equivalence class."""

from collections.abc import Container

from duobayes.core.cpdag import build_skeleton, find_compelled_parents
from duobayes.core.network.model import Arc, Network


def find_reversible_arcs(network: Network, fixed_arcs: Container[Arc] = ()) -> set[Arc]:
    """Return the arcs whose direction is compelled neither by data nor by the `fixed_arcs`."""
    graph = {child: frozenset(parents) for child, parents in network.parents.items()}
    compelled = find_compelled_parents(
        graph, build_skeleton(graph), lambda *arc: arc not in fixed_arcs
    )
    return {(parent, child) for parent, child in network.arcs if parent not in compelled[child]}
