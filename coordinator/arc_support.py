"""The support for each arc: its evidence grade, bootstrap strength and source of direction."""

from collections.abc import Collection, Mapping, Sequence
from typing import Literal, NamedTuple

from duobayes.core.learn.plan import Plan
from duobayes.core.learn.search.constraints import Constraints
from duobayes.core.learn.search.evidence import GRADES, Grade
from duobayes.core.network.averaging import AveragedNetwork, EdgeFrequency, compute_arc_strengths
from duobayes.core.network.equivalence import find_reversible_arcs
from duobayes.core.network.model import Arc, Network

Direction = Literal["data", "assumed", "required", "undecided"]


class ArcSupport(NamedTuple):
    """`strength` is the fraction of bootstrap replicates with an arc in either direction.

    `same_direction` is the fraction of those with `parent` → `child`. `direction` is "assumed" if
    the plan forbids the reverse arc, or if other arcs that the plan directs imply the direction.
    It is "data" if every Markov-equivalent network has the arc.
    """

    parent: str
    child: str
    direction: Direction
    evidence: Grade | None
    strength: float | None
    same_direction: float | None

    @property
    def arc(self) -> Arc:
        return self.parent, self.child


def compute_network_support(
    network: Network,
    plan: Plan,
    grades: Mapping[Arc, Grade],
    edge_strengths: Sequence[EdgeFrequency],
) -> list[ArcSupport]:
    """Return the support of each arc of `network`, by descending strength and then grade."""
    constrained, reversible = _find_constrained_arcs(network, plan), find_reversible_arcs(network)
    undecided = find_reversible_arcs(network, constrained)
    implied: dict[Arc, Direction] = dict.fromkeys(reversible - undecided, "assumed")
    return _rank_arcs(
        _classify_directions(network, implied | constrained, undecided), grades, edge_strengths
    )


def compute_averaged_support(
    averaged: AveragedNetwork, plan: Plan, edge_strengths: Sequence[EdgeFrequency]
) -> list[ArcSupport]:
    network = averaged.to_network()
    undecided = {*averaged.edges, *(edge[::-1] for edge in averaged.edges)}
    return _rank_arcs(
        _classify_directions(network, _find_constrained_arcs(network, plan), undecided),
        {},
        edge_strengths,
    )


def _find_constrained_arcs(network: Network, plan: Plan) -> dict[Arc, Direction]:
    """Return the arcs of `network` that `plan` requires, or whose reversal it forbids."""
    plan = (
        plan.resolve_columns(network.parents, "in the network") if plan.referenced_columns else plan
    )
    is_allowed, required = Constraints(plan).is_arc_allowed, set(plan.require)
    return {
        arc: "required" if arc in required else "assumed"
        for arc in network.arcs
        if arc in required or not is_allowed(*arc[::-1])
    }


def _classify_directions(
    network: Network, constrained: Mapping[Arc, Direction], undecided: Collection[Arc]
) -> dict[Arc, Direction]:
    return {
        a: constrained.get(a) or ("undecided" if a in undecided else "data") for a in network.arcs
    }


def _rank_arcs(
    directions: Mapping[Arc, Direction],
    grades: Mapping[Arc, Grade],
    edge_strengths: Sequence[EdgeFrequency],
) -> list[ArcSupport]:
    arc_strengths, default_strength = (
        compute_arc_strengths(edge_strengths),
        (0.0 if edge_strengths else None, None),
    )
    arcs = [
        ArcSupport(*arc, direction, grades.get(arc), *arc_strengths.get(arc, default_strength))
        for arc, direction in directions.items()
    ]
    return sorted(arcs, key=lambda a: (-(a.strength or 0), -GRADES.index(a.evidence or "weak")))
