"""Markov equivalence classes of DAGs, restricted by the plan's constraints.

The members of a class have the same skeleton and unshielded colliders. The iteration order of a set
differs between sites, so order-dependent code sorts names first.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from duobayes.core.batch import Variables
from duobayes.core.cpdag import Graph, build_skeleton, find_compelled_parents
from duobayes.core.learn.search.constraints import Constraints
from duobayes.core.learn.search.queries import ArcOperator, Candidate, Move, Structure


@dataclass(frozen=True, eq=False)
class EquivalenceClass:
    """A class, represented by the `parents` of one member DAG and the `moves` that built it."""

    constraints: Constraints
    parents: Graph
    moves: tuple[Move, ...] = ()

    @classmethod
    def from_graph(cls, constraints: Constraints, graph: Mapping[str, Variables]) -> Self:
        return cls(constraints, {child: frozenset(parents) for child, parents in graph.items()})

    def to_structure(self) -> Structure:
        """Return a canonical member, so that a refinement reverses no arc needlessly."""
        canonical_parents: dict[str, frozenset[str]] = {}
        for name in self.parents:
            if name not in canonical_parents:
                canonical_parents |= self._find_consistent_extension(
                    name, self.compelled_parents[name]
                )
        graph = self._reorient_arcs(canonical_parents)
        return Structure({c: tuple(sorted(p)) for c, p in graph.parents.items()}, [*graph.moves])

    @cached_property
    def skeleton(self) -> dict[str, set[str]]:
        return build_skeleton(self.parents)

    @cached_property
    def compelled_parents(self) -> dict[str, set[str]]:
        """Each variable's parents in every member."""
        return find_compelled_parents(self.parents, self.skeleton, self.constraints.can_reverse)

    def get_undirected_neighbors(self, name: str) -> set[str]:
        """Return the neighbours of `name` by an edge whose direction differs between members."""
        return self._possible_children[name] - {
            z for z in self._possible_children[name] if name in self.compelled_parents[z]
        }

    def list_parent_sets(self, child: str) -> list[Variables]:
        """Return each set of parents that `child` has in some member."""
        cliques: list[set[str]] = [set()]
        for neighbor in sorted(self.get_undirected_neighbors(child)):
            cliques += [
                clique | {neighbor} for clique in cliques if clique <= self.skeleton[neighbor]
            ]
        parent_sets = (self.compelled_parents[child] | clique for clique in cliques)
        return [
            tuple(sorted(parents))
            for parents in parent_sets
            if self._is_valid_parent_set(child, parents)
        ]

    def find_possible_descendants(self, child: str, parents: Variables) -> set[str]:
        """Return the nodes reachable from `child` by semi-directed paths that avoid `parents`.

        They include `child`. Any other node can become a parent of `child` without creating a
        cycle.
        """
        visited, frontier = {child, *parents}, [child]
        for name in frontier:
            successors = self._possible_children[name] - visited
            visited |= successors
            frontier += successors
        return set(frontier)

    def apply_operators(self, operators: Candidate) -> Self | None:
        """Return the class after `operators` in order, or None if one is valid in no member."""
        graph = self
        for operator in operators:
            child, parents, parent = operator
            if not graph._is_valid_parent_set(child, set(parents)) or (
                operator.is_addition and parent in graph.find_possible_descendants(child, parents)
            ):
                return None
            if graph.parents[child] != set(parents):
                graph = graph._reorient_arcs(graph._find_consistent_extension(child, set(parents)))
            graph = graph._toggle_arcs([operator])
        return graph

    def remove_incident_arcs(self, name: str) -> tuple[Self, Candidate]:
        """Delete the non-required arcs at `name`. Return the new class and the deletions."""
        operators = []
        for child in sorted({name} | self.skeleton[name] - self.parents[name]):
            parents = tuple(sorted(self.parents[child]))
            for parent in parents if child == name else [name]:
                if parent not in self.constraints.required_parents[child]:
                    operators.append(ArcOperator(child, parents, parent))
                    parents = operators[-1].other_parents
        return self._toggle_arcs(operators), tuple(operators)

    @cached_property
    def _possible_children(self) -> dict[str, set[str]]:
        """Each variable's children in some member."""
        return {
            name: neighbors - self.compelled_parents[name]
            for name, neighbors in self.skeleton.items()
        }

    def _is_valid_parent_set(self, child: str, parents: set[str]) -> bool:
        if parents == self.parents[child]:
            return True
        undirected_neighbors, reversible_parents = (
            self.get_undirected_neighbors(child),
            parents - self.compelled_parents[child],
        )
        return (
            self.compelled_parents[child] <= parents
            and reversible_parents <= undirected_neighbors
            and all(reversible_parents - self.skeleton[z] == {z} for z in reversible_parents)
            and all(
                self.compelled_parents[z] & undirected_neighbors <= reversible_parents
                for z in reversible_parents
            )
        )

    def _find_consistent_extension(
        self, child: str, parents: set[str]
    ) -> dict[str, frozenset[str]]:
        """Return a consistent extension in which `child` has `parents`.

        It covers only the chain component of `child`: the nodes connected to it by undirected
        edges.
        """
        remaining_nodes, undirected_neighbors = (
            [child],
            {child: self.get_undirected_neighbors(child)},
        )
        for name in remaining_nodes:
            for neighbor in sorted(undirected_neighbors[name] - undirected_neighbors.keys()):
                remaining_nodes.append(neighbor)
                undirected_neighbors[neighbor] = self.get_undirected_neighbors(neighbor)
        possible_parents = {
            name: self.compelled_parents[name] | undirected_neighbors[name]
            for name in remaining_nodes
        }
        possible_parents[child], undirected_neighbors[child] = parents, set()
        for name in remaining_nodes:
            undirected_neighbors[name].discard(child)
            if name in parents:
                possible_parents[name].discard(child)

        # Repeatedly remove sinks (Dor and Tarsi 1992). Nodes far from `child` are usually sinks.
        extension: dict[str, frozenset[str]] = {}
        while remaining_nodes := [name for name in remaining_nodes if name not in extension]:
            for name in reversed(remaining_nodes):
                remaining_parents = possible_parents[name].difference(extension)
                is_sink = all(
                    z in remaining_parents or z in extension
                    for z in self.skeleton[name]
                    if z in undirected_neighbors
                )
                if is_sink and all(
                    remaining_parents - self.skeleton[z] == {z}
                    for z in undirected_neighbors[name] & remaining_parents
                ):
                    extension[name] = frozenset(remaining_parents)
        return extension

    def _reorient_arcs(self, extension: Graph) -> Self:
        reversals = (
            Move("reverse", c, z) for c in extension for z in sorted(extension[c] - self.parents[c])
        )
        return type(self)(
            self.constraints, {**self.parents, **extension}, (*self.moves, *reversals)
        )

    def _toggle_arcs(self, operators: Iterable[ArcOperator]) -> Self:
        graph, moves = dict(self.parents), list(self.moves)
        for operator in operators:
            graph[operator.child] ^= {operator.parent}
            moves.append(
                Move("add" if operator.is_addition else "delete", operator.parent, operator.child)
            )
        return type(self)(self.constraints, graph, tuple(moves))
