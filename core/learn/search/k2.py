"""The modified K2 algorithm of Wright and Yang, with all nodes' queries run in lockstep."""

from duobayes.core.learn.plan import Plan
from duobayes.core.learn.search.constraints import Constraints
from duobayes.core.learn.search.queries import (
    ArcOperator,
    CandidateGroup,
    Move,
    OperatorPredicate,
    Search,
    SelectionQuery,
    Structure,
    compute_step_budget,
)

# Most arcs are added early, so each noisy step spends this fraction of the previous step's budget.
_BUDGET_DECAY = 0.7


def run_k2(
    plan: Plan, constraints: Constraints, is_scorable: OperatorPredicate
) -> Search[Structure]:
    """Add to each node its best predecessor in `plan.order`, until none raises its score."""
    graph, moves = dict(constraints.required_parents), []

    def make_candidate_group(child: str) -> CandidateGroup:
        parents = graph[child]
        ordered_nodes = plan.order if len(parents) < plan.max_parents else ()
        allowed_parents = (
            z for z in ordered_nodes if z not in parents and constraints.is_arc_allowed(z, child)
        )
        return CandidateGroup(
            child,
            parents,
            tuple(z for z in allowed_parents if is_scorable(ArcOperator(child, parents, z))),
        )

    active_nodes, remaining_budget, remaining_steps = list(plan.order), 1.0, plan.max_parents
    while groups := [
        group for group in map(make_candidate_group, active_nodes) if group.candidate_parents
    ]:
        step_budget = compute_step_budget(remaining_budget, remaining_steps, _BUDGET_DECAY)
        results = yield [
            SelectionQuery([group], budget_fraction=step_budget / len(groups)) for group in groups
        ]
        active_nodes, remaining_budget, remaining_steps = (
            [],
            remaining_budget - step_budget,
            remaining_steps - 1,
        )
        for (child, _, candidate_parents), selections in zip(groups, results, strict=True):
            for _, index in selections:
                graph[child] += (candidate_parents[index],)
                moves.append(Move("add", candidate_parents[index], child))
                active_nodes.append(child)
    return Structure(graph, moves)
