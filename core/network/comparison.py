"""Structural comparison of two networks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from duobayes.core.network.equivalence import find_reversible_arcs
from duobayes.core.network.model import Arc, Network
from duobayes.core.text import escape_control_characters, format_arc

_Parents = Mapping[str, Sequence[str]]


@dataclass(frozen=True)
class Changes:
    """The arcs and variables that differ between two graphs.

    A reversed arc is in both `removed_arcs` and `added_arcs`.
    """

    added_arcs: list[Arc]
    removed_arcs: list[Arc]
    added_variables: list[str]
    removed_variables: list[str]

    @classmethod
    def from_graphs(cls, before: _Parents, after: _Parents) -> Self:
        return cls(
            added_arcs=_subtract_arcs(after, before),
            removed_arcs=_subtract_arcs(before, after),
            added_variables=[name for name in after if name not in before],
            removed_variables=[name for name in before if name not in after],
        )

    def find_reversed_arcs(self) -> set[Arc]:
        """Return each reversed arc in both its old and its new direction."""
        changed = {*self.added_arcs, *self.removed_arcs}
        return {arc for arc in changed if arc[::-1] in changed}


@dataclass(frozen=True)
class Comparison:
    """`changes` lead from the reference to the other network.

    `distance` is the structural Hamming distance between the equivalence classes: the pairs of
    variables that the two CPDAGs join differently. A variable that one lacks has no arcs there.
    """

    changes: Changes
    distance: int

    def __str__(self) -> str:
        changes, reversed_arcs = self.changes, self.changes.find_reversed_arcs()
        added, removed = changes.added_arcs, changes.removed_arcs
        sections = {
            "Missing arcs, only in the first": [
                format_arc(a) for a in removed if a not in reversed_arcs
            ],
            "Extra arcs, only in the second": [
                format_arc(a) for a in added if a not in reversed_arcs
            ],
            "Reversed arcs, as in the first": [
                format_arc(a) for a in removed if a in reversed_arcs
            ],
        }
        if changes.removed_variables or changes.added_variables:
            sections["Variables only in the first"] = list(
                map(escape_control_characters, changes.removed_variables)
            )
            sections["Variables only in the second"] = list(
                map(escape_control_characters, changes.added_variables)
            )
        lines = []
        for title, items in sections.items():
            lines += [f"{title}: {len(items)}", *(f"  {item}" for item in items)]
        lines.append(f"Structural Hamming distance between equivalence classes: {self.distance}")
        return "\n".join(lines)


def compare_networks(reference: Network, other: Network) -> Comparison:
    differing_pairs = {frozenset(arc) for arc in _build_cpdag(reference) ^ _build_cpdag(other)}
    return Comparison(Changes.from_graphs(reference.parents, other.parents), len(differing_pairs))


def _subtract_arcs(graph: _Parents, other: _Parents) -> list[Arc]:
    return [(p, child) for child in graph for p in graph[child] if p not in other.get(child, ())]


def _build_cpdag(network: Network) -> set[Arc]:
    """Return the CPDAG of `network` as arcs, with each reversible arc in both directions."""
    return {*network.arcs, *((child, parent) for parent, child in find_reversible_arcs(network))}
