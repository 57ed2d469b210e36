"""Bootstrap arc strengths: the fraction of replicates whose search finds each edge."""

from collections import Counter
from collections.abc import Callable, Sequence

from duobayes.core.learn.counts.bootstrap_groups import sample_replicate_masks
from duobayes.core.learn.search.constraints import Constraints
from duobayes.core.learn.search.equivalence_class import EquivalenceClass
from duobayes.core.learn.search.queries import Search, Structure, run_in_lockstep

# The number of searches that run in lockstep. It bounds the memory.
_SEARCH_CHUNK_SIZE = 64


def run_bootstrap(
    make_search: Callable[[], Search[Structure]], constraints: Constraints, replicate_count: int
) -> Search[Structure]:
    """Return the structure on all rows, with the strength of every edge that a replicate has."""
    replicate_masks, structures = [0, *sample_replicate_masks(replicate_count)], []
    for start in range(0, len(replicate_masks), _SEARCH_CHUNK_SIZE):
        structures += yield from run_in_lockstep(
            _restrict_to_replicate(mask, make_search())
            for mask in replicate_masks[start : start + _SEARCH_CHUNK_SIZE]
        )
    return structures[0]._replace(strength=_compute_arc_strengths(structures[1:], constraints))


def _restrict_to_replicate(replicate_mask: int, search: Search[Structure]) -> Search[Structure]:
    try:
        step = next(search)
        while True:
            step = search.send(
                (yield [query._replace(replicate_mask=replicate_mask) for query in step])
            )
    except StopIteration as stop:
        structure: Structure = stop.value
        return structure


def _compute_arc_strengths(
    replicates: Sequence[Structure], constraints: Constraints
) -> list[tuple[str, str, float, float]]:
    """An undirected edge counts half for each direction, as in bnlearn's `boot.strength`."""
    votes = Counter[tuple[str, str]]()
    for replicate in replicates:
        graph = EquivalenceClass.from_graph(constraints, replicate.parents)
        for child, parents in graph.parents.items():
            for parent in parents:
                votes[parent, child] += 1
                votes[
                    (parent, child) if parent in graph.compelled_parents[child] else (child, parent)
                ] += 1
    total = 2 * len(replicates)
    edges = sorted({(min(arc), max(arc)) for arc in votes})
    return [(a, b, (votes[a, b] + votes[b, a]) / total, votes[a, b] / total) for a, b in edges]
