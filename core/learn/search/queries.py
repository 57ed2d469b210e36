"""The types of a search, which yields selection queries and receives only the selections."""

from collections.abc import Callable, Generator, Iterable, Sequence
from typing import Literal, NamedTuple, TypeVar

from duobayes.core.batch import Variables

_T = TypeVar("_T")

MoveKind = Literal["add", "delete", "reverse"]


class Move(NamedTuple):
    """An edit to the arc parent → child."""

    kind: MoveKind
    parent: str
    child: str


class Structure(NamedTuple):
    """A graph, the `moves` that built it, and bootstrap arc strengths.

    An item of `strength` is (a, b, the fraction of replicates in which a and b are adjacent, the
    fraction with a → b).
    """

    parents: dict[str, Variables]
    moves: list[Move]
    strength: Sequence[tuple[str, str, float, float]] = ()


class ArcOperator(NamedTuple):
    """Deletes `parent` from the `parents` of `child` if it is among them, and otherwise adds it."""

    child: str
    parents: Variables
    parent: str

    @property
    def is_addition(self) -> bool:
        return self.parent not in self.parents

    @property
    def other_parents(self) -> Variables:
        """`parents` without `parent`."""
        return tuple([name for name in self.parents if name != self.parent])

    @property
    def family(self) -> Variables:
        """The variables of the larger of the two families."""
        return tuple(sorted({self.child, self.parent, *self.parents}))


Candidate = tuple[ArcOperator, ...]
"""Operators that are applied together. Its score delta is the sum of theirs."""


class CandidateGroup(NamedTuple):
    """One single-operator candidate for each of `candidate_parents`. Only the best is ranked."""

    child: str
    parents: Variables
    candidate_parents: Variables

    @property
    def size(self) -> int:
        return len(self.candidate_parents)

    def get_candidate(self, index: int) -> Candidate:
        return (ArcOperator(self.child, self.parents, self.candidate_parents[index]),)


class OperatorSequence(NamedTuple):
    """A query entry with a single candidate, which consists of several `operators`."""

    operators: Candidate

    @property
    def size(self) -> int:
        return 1

    def get_candidate(self, index: int) -> Candidate:
        return self.operators


QueryEntry = CandidateGroup | OperatorSequence


class Selection(NamedTuple):
    """The index of a selected entry in its query, and of the best candidate in that entry."""

    entry_index: int
    candidate_index: int


class SelectionQuery(NamedTuple):
    """Selects the `top_k` best `entries` in order, but only those that beat the no-change option.

    In a noisy run, it spends `budget_fraction` of the selection budget. In a bootstrap replicate,
    it is evaluated on the bootstrap groups in `replicate_mask`.
    """

    entries: Sequence[QueryEntry]
    top_k: int = 1
    budget_fraction: float = 0.0
    replicate_mask: int = 0

    def get_candidates(self, selections: Iterable[Selection]) -> list[Candidate]:
        return [
            self.entries[entry_index].get_candidate(candidate_index)
            for entry_index, candidate_index in selections
        ]


Step = Sequence[SelectionQuery]
"""Mutually independent queries, which are evaluated in the same rounds."""

StepResults = Sequence[Sequence[Selection]]
"""The selections of each query of a step."""

Search = Generator[Step, StepResults, _T]

OperatorPredicate = Callable[[ArcOperator], bool]
"""Whether the public metadata allows an operator to be scored."""


def run_in_lockstep(searches: Iterable[Search[_T]]) -> Search[list[_T]]:
    """Run `searches` together, merging their steps, and return their results in order."""
    generators = list(searches)
    pending_steps: dict[int, Step] = {}
    return_values: dict[int, _T] = {}

    def advance_search(search_index: int, results: StepResults | None) -> None:
        try:
            pending_steps[search_index] = generators[search_index].send(results)  # type: ignore[arg-type]
        except StopIteration as stop:
            return_values[search_index] = stop.value

    for search_index in range(len(generators)):
        advance_search(search_index, None)
    while pending_steps:
        results = iter((yield [query for step in pending_steps.values() for query in step]))
        for search_index in list(pending_steps):
            advance_search(search_index, [next(results) for _ in pending_steps.pop(search_index)])
    return [return_values[search_index] for search_index in range(len(generators))]


def compute_step_budget(remaining_budget: float, remaining_steps: int, ratio: float) -> float:
    """Return the first term of a geometric series that sums to `remaining_budget`.

    The series has `remaining_steps` terms and the common ratio `ratio`, which must not be 1.
    """
    return remaining_budget * (1 - ratio) / (1 - ratio**remaining_steps)
