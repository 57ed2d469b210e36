"""The CPDAG of a DAG: the arcs common to all DAGs with the same skeleton and colliders."""

from collections.abc import Callable, Mapping

Graph = Mapping[str, frozenset[str]]
"""A DAG, as a mapping from each variable to its parents."""


def build_skeleton(graph: Graph) -> dict[str, set[str]]:
    """Return the skeleton of `graph`: each variable's parents and children."""
    skeleton = {child: set(parents) for child, parents in graph.items()}
    for child, parents in graph.items():
        for parent in parents:
            skeleton[parent].add(child)
    return skeleton


def find_compelled_parents(
    graph: Graph, skeleton: Mapping[str, set[str]], can_reverse: Callable[[str, str], bool]
) -> dict[str, set[str]]:
    """Return each variable's parents by a compelled arc of `graph`.

    An arc is compelled if it is part of an unshielded collider, if `can_reverse(parent, child)` is
    false, or if Meek's (1995) rules orient it from other compelled arcs.
    """
    compelled: dict[str, set[str]] = {child: set() for child in graph}

    def is_compelled(x: str, y: str) -> bool:
        """Return whether y → x would create a new collider or a cycle."""
        return not compelled[x] <= skeleton[y] or any(
            x in compelled[z]
            or (z not in compelled[x] and (compelled[y] & skeleton[x]) - skeleton[z] != {z})
            or not compelled[z] & skeleton[x] <= skeleton[y]
            for z in compelled[y] & skeleton[x]
        )

    undirected: dict[str, set[str]] = {parent: set() for parent in graph}
    for y, parents in graph.items():
        for x in parents:
            if len(parents - skeleton[x]) > 1 or not can_reverse(x, y):
                compelled[y].add(x)
            else:
                undirected[x].add(y)
    worklist = set(undirected)
    while worklist:
        updated_nodes: set[str] = set()
        for x in worklist:
            for y in [y for y in undirected[x] if is_compelled(x, y)]:
                compelled[y].add(x)
                undirected[x].remove(y)
                updated_nodes.add(y)
        worklist = updated_nodes.union(*(skeleton[y] for y in updated_nodes))
    return compelled
