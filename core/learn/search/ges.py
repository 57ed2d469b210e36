"""Greedy equivalence search (GES; Chickering 2002), followed by iterated local search.

A step ranks the families by their best operator, and applies each of these that is still valid. A
perturbation deletes one variable's arcs and repeats the search in its neighbourhood, as XGES does
with single arcs (Nazaret and Blei 2024).
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from duobayes.core.batch import Variables
from duobayes.core.learn.plan import Plan
from duobayes.core.learn.search.constraints import Constraints
from duobayes.core.learn.search.equivalence_class import EquivalenceClass
from duobayes.core.learn.search.queries import (
    ArcOperator,
    Candidate,
    CandidateGroup,
    OperatorPredicate,
    OperatorSequence,
    Search,
    SelectionQuery,
    Structure,
    compute_step_budget,
    run_in_lockstep,
)

_MIN_TOP_K = 24
# A perturbation does not expand through a node of higher degree, which would make it a full search.
_MAX_EXPANSION_DEGREE = 12

_MAX_NOISY_STEPS = 24
_VARIABLES_PER_NOISY_SELECTION = 10
# The strongest arcs come first and tolerate the most noise, so the budget per step increases.
_BUDGET_GROWTH = 1.06

ComparabilityPredicate = Callable[[Candidate], bool]
"""Whether a candidate's score deltas sum to the difference between two graphs' scores."""


def run_ges(
    plan: Plan,
    constraints: Constraints,
    is_scorable: OperatorPredicate,
    is_comparable: ComparabilityPredicate,
) -> Search[Structure]:
    """Run GES, then perturb each node with a new neighbourhood, until that improves no score."""
    generator, visited_signatures = _CandidateGenerator(plan, constraints, is_scorable), set()
    graph = EquivalenceClass.from_graph(constraints, constraints.required_parents)
    graph, _ = yield from run_greedy_search(graph, plan.variables, generator)
    while True:
        signatures = [
            _get_neighborhood_signature(graph, name)
            for name in plan.variables
            if len(graph.skeleton[name]) > 1
        ]
        perturbations = [
            perturb_node(graph, signature[0][0], generator)
            for signature in signatures
            if signature not in visited_signatures
        ]
        visited_signatures.update(signatures)
        # Incomparable sums are biased towards more arcs, as when families skip different rows.
        sequences = [
            OperatorSequence(operators)
            for operators in (yield from run_in_lockstep(perturbations))
            if operators
            and (
                is_comparable(operators)
                or sum(operator.is_addition for operator in operators) <= len(operators) / 2
            )
        ]
        query = SelectionQuery(sequences, len(sequences))
        if not sequences or not (selections := (yield [query])[0]):
            return graph.to_structure()
        graph, _ = _apply_candidates(graph, query.get_candidates(selections))
        graph, _ = yield from run_greedy_search(graph, plan.variables, generator)


def run_noisy_ges(
    plan: Plan, constraints: Constraints, is_scorable: OperatorPredicate
) -> Search[Structure]:
    """Run GES with noisy top-k selection under a fixed budget, without perturbations.

    Nothing is pruned, since an operator that was not selected may be selected later under less
    noise.
    """
    generator = _CandidateGenerator(plan, constraints, is_scorable)
    graph = EquivalenceClass.from_graph(constraints, constraints.required_parents)
    top_k = math.ceil(len(plan.variables) / _VARIABLES_PER_NOISY_SELECTION)
    remaining_budget, remaining_steps = 1.0, _MAX_NOISY_STEPS
    while remaining_steps and (groups := list(generator.iter_groups(graph, plan.variables))):
        query = SelectionQuery(
            groups,
            min(top_k, len(groups)),
            compute_step_budget(remaining_budget, remaining_steps, _BUDGET_GROWTH),
        )
        (selections,) = yield [query]
        graph, _ = _apply_candidates(graph, query.get_candidates(selections))
        remaining_budget, remaining_steps = (
            remaining_budget - query.budget_fraction,
            remaining_steps - 1,
        )
        if len(selections) < query.top_k:
            # Few score deltas exceed this noise level, so spend what remains in fewer steps.
            remaining_steps = (remaining_steps + 1) // 2
    return graph.to_structure()


class _CandidateGenerator:
    """Generates each family's allowed operators, except those known not to improve the score."""

    def __init__(
        self, plan: Plan, constraints: Constraints, is_scorable: OperatorPredicate
    ) -> None:
        self.top_k = max(_MIN_TOP_K, len(plan.variables) // 4)
        self._plan, self._constraints, self._is_scorable = plan, constraints, is_scorable
        self._eligibility = defaultdict[tuple[str, Variables], dict[str, bool]](dict)

    def iter_groups(
        self, graph: EquivalenceClass, variables: Variables
    ) -> Iterator[CandidateGroup]:
        # Reversed, so that a tie between an arc's two directions makes the earlier name the parent.
        for child in reversed(variables):
            for parents in graph.list_parent_sets(child):
                is_eligible = self._eligibility[child, parents]
                can_add_parent = len(parents) < self._plan.max_parents
                unpruned_parents = [
                    z
                    for z in (variables if can_add_parent else parents)
                    if is_eligible.get(z, True)
                ]
                if unpruned_parents:
                    descendants = graph.find_possible_descendants(child, parents)
                    for z in [
                        z for z in unpruned_parents if z not in is_eligible and z not in descendants
                    ]:
                        is_eligible[z] = self._is_allowed(ArcOperator(child, parents, z))
                    if candidate_parents := tuple(
                        [z for z in unpruned_parents if z not in descendants and is_eligible[z]]
                    ):
                        yield CandidateGroup(child, parents, candidate_parents)

    def prune_groups(self, groups: Iterable[CandidateGroup]) -> None:
        for child, parents, candidate_parents in groups:
            self._eligibility[child, parents].update(dict.fromkeys(candidate_parents, False))

    def _is_allowed(self, operator: ArcOperator) -> bool:
        child, _, parent = operator
        if operator.is_addition:
            return self._constraints.is_arc_allowed(parent, child) and self._is_scorable(operator)
        return parent not in self._constraints.required_parents[child]


def run_greedy_search(
    graph: EquivalenceClass, variables: Variables, generator: _CandidateGenerator
) -> Search[tuple[EquivalenceClass, Candidate]]:
    """Apply improving operators among `variables`. Return the local optimum and the operators."""
    operators: Candidate = ()
    while groups := list(
        _exclude_applied_operators(generator.iter_groups(graph, variables), operators)
    ):
        query = SelectionQuery(groups, min(generator.top_k, len(groups)))
        (selections,) = yield [query]
        if len(selections) < query.top_k:
            selected_indices = {selection.entry_index for selection in selections}
            generator.prune_groups(
                group for index, group in enumerate(groups) if index not in selected_indices
            )
        graph, applied_operators = _apply_candidates(graph, query.get_candidates(selections))
        operators += applied_operators
    return graph, operators


def _exclude_applied_operators(
    groups: Iterable[CandidateGroup], applied_operators: Candidate
) -> Iterator[CandidateGroup]:
    """Filter `groups` to prevent cycling: deltas on different row subsets share no objective."""
    applied_by_family = defaultdict(set)
    for child, parents, parent in applied_operators:
        applied_by_family[child, parents].add(parent)
    for group in groups:
        if excluded_parents := applied_by_family.get(group[:2]):
            group = group._replace(
                candidate_parents=tuple(
                    z for z in group.candidate_parents if z not in excluded_parents
                )
            )
        if group.candidate_parents:
            yield group


def _apply_candidates(
    graph: EquivalenceClass, candidates: Iterable[Candidate]
) -> tuple[EquivalenceClass, Candidate]:
    """Apply each of `candidates` that is still valid, and whose score delta is thus unchanged."""
    applied_operators: list[ArcOperator] = []
    for candidate in candidates:
        if next_graph := graph.apply_operators(candidate):
            graph = next_graph
            applied_operators += candidate
    return graph, tuple(applied_operators)


def perturb_node(
    graph: EquivalenceClass, name: str, generator: _CandidateGenerator
) -> Search[Candidate]:
    """Delete the arcs at `name` and search its neighbourhood.

    Return all operators applied, or () if the search ends in the class of `graph`.
    """
    skeleton = graph.skeleton
    expanded_neighbors = (
        skeleton[z] for z in skeleton[name] if len(skeleton[z]) <= _MAX_EXPANSION_DEGREE
    )
    neighborhood = tuple(sorted({name, *skeleton[name]}.union(*expanded_neighbors)))
    perturbed_graph, deletions = graph.remove_incident_arcs(name)
    local_optimum, operators = yield from run_greedy_search(
        perturbed_graph, neighborhood, generator
    )
    return (
        ()
        if (local_optimum.skeleton, local_optimum.compelled_parents)
        == (skeleton, graph.compelled_parents)
        else deletions + operators
    )


def _get_neighborhood_signature(
    graph: EquivalenceClass, name: str
) -> tuple[tuple[str, Variables, Variables], ...]:
    """Return the adjacencies of `name` and of its neighbours. Each signature is perturbed once."""
    return tuple(
        (z, tuple(sorted(graph.skeleton[z])), tuple(sorted(graph.compelled_parents[z])))
        for z in (name, *sorted(graph.skeleton[name]))
    )
