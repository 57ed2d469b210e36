"""Model averaging of bootstrap replicates (Scutari and Nagarajan 2013)."""

from collections.abc import Iterable
from dataclasses import dataclass

from duobayes.core.errors import InputError
from duobayes.core.network.model import Arc, Network

EdgeFrequency = tuple[str, str, float, float]
"""a, b, the fraction of replicates in which they are adjacent, and the fraction with a → b."""

MAJORITY_THRESHOLD = 0.5
"""The exact value of the paper's threshold: it minimises an L1 distance, so it is a median."""

_TIE_TOLERANCE = 1e-9


@dataclass(frozen=True)
class AveragedNetwork:
    """The `arcs` and undirected `edges` selected by `threshold`, strongest first.

    An edge is undirected if the replicates have both directions equally often. An arc is in
    `left_out` if it would close a cycle with stronger arcs.
    """

    variables: list[str]
    threshold: float
    arcs: list[Arc]
    edges: list[tuple[str, str]]
    left_out: list[Arc]

    def to_network(self) -> Network:
        """Return a DAG in which `edges` are oriented along a topological order of `arcs`."""
        parents: dict[str, list[str]] = {name: [] for name in self.variables}
        for parent, child in self.arcs:
            parents[child].append(parent)
        position = {name: n for n, name in enumerate(Network(parents).sort_topologically())}
        for edge in self.edges:
            parent, child = sorted(edge, key=position.__getitem__)
            parents[child].append(parent)
        return Network(parents)


def compute_arc_strengths(
    edge_frequencies: Iterable[EdgeFrequency],
) -> dict[Arc, tuple[float, float]]:
    """Map both directions of each edge to (strength, fraction of it in that direction)."""
    arc_strengths = {}
    for a, b, strength, forward_frequency in edge_frequencies:
        direction = min(1, forward_frequency / strength) if strength else MAJORITY_THRESHOLD
        arc_strengths[a, b], arc_strengths[b, a] = (strength, direction), (strength, 1 - direction)
    return arc_strengths


def average_networks(
    variables: Iterable[str], edge_frequencies: Iterable[EdgeFrequency], threshold: float
) -> AveragedNetwork:
    """Select the edges with strength above `threshold` or equal to 1, in majority direction."""
    if not 0 <= threshold <= 1:
        raise InputError(f"the threshold must be a fraction from 0 to 1, not {threshold!r}")
    children: dict[str, set[str]] = {name: set() for name in variables}
    averaged = AveragedNetwork(list(children), threshold, [], [], [])
    for (a, b), (strength, direction) in sorted(
        compute_arc_strengths(edge_frequencies).items(), key=lambda x: -x[1][0]
    ):
        if strength <= threshold and strength < 1:
            break
        if abs(direction - MAJORITY_THRESHOLD) < _TIE_TOLERANCE:
            averaged.edges.extend([(a, b)] if a < b else [])
        elif direction > MAJORITY_THRESHOLD and a in _find_reachable(children, b):
            averaged.left_out.append((a, b))
        elif direction > MAJORITY_THRESHOLD:
            averaged.arcs.append((a, b))
            children[a].add(b)
    return averaged


def _find_reachable(children: dict[str, set[str]], start: str) -> set[str]:
    reachable, frontier = {start}, [start]
    for name in frontier:
        frontier += children[name] - reachable
        reachable |= children[name]
    return reachable
