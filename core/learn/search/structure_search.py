"""The search that a plan specifies, limited to the operators that the catalog allows scoring."""

from collections.abc import Callable

from duobayes.core.errors import InputError
from duobayes.core.learn.catalog import Catalog
from duobayes.core.learn.plan import Plan
from duobayes.core.learn.scores.score import EQUIVALENT_SCORES, Score
from duobayes.core.learn.search.bootstrap import run_bootstrap
from duobayes.core.learn.search.constraints import Constraints
from duobayes.core.learn.search.ges import run_ges, run_noisy_ges
from duobayes.core.learn.search.k2 import run_k2
from duobayes.core.learn.search.queries import (
    ArcOperator,
    Candidate,
    Search,
    Step,
    StepResults,
    Structure,
)
from duobayes.core.limits import MAX_CELLS, MAX_ROWS
from duobayes.core.progress import SEARCH_STAGE, Progress, ProgressCallback, ignore_progress
from duobayes.core.text import format_names


class StructureSearch:
    """The plaintext learner, the driver and both daemons each run their own copy of this search."""

    def __init__(self, plan: Plan, catalog: Catalog) -> None:
        if catalog.get_max_row_count() > MAX_ROWS:
            raise InputError(
                f"the batches have {catalog.get_max_row_count():,} rows, above the limit of "
                f"{MAX_ROWS:,}; drop a batch"
            )
        self._plan = plan
        self._catalog = catalog
        self._score = Score(plan.score, plan.ess, catalog.row_weight)
        self._constraints = Constraints(plan)
        self._oversized_parents: dict[str, dict[str, None]] = {}
        for child, parents in self._constraints.required_parents.items():
            self._check_required_family(child, tuple(sorted((child, *parents))))

    def run_search(
        self,
        select_operators: Callable[[Step], StepResults],
        progress: ProgressCallback = ignore_progress,
    ) -> Structure:
        """Run the search to completion. `select_operators` returns the selections of each step."""
        plan, search, step_count = self._plan, self._make_search(), 0
        if plan.bootstrap:
            search = run_bootstrap(self._make_search, self._constraints, plan.bootstrap)
        max_steps = plan.max_parents if plan.order and not plan.bootstrap else 0
        try:
            step = next(search)
            while True:
                progress(Progress(SEARCH_STAGE, step_count, max_steps))
                step, step_count = search.send(select_operators(step)), step_count + 1
        except StopIteration as stop:
            structure: Structure = stop.value
            return structure

    def get_first_step(self) -> Step:
        return next(self._make_search(), ())

    def list_warnings(self) -> list[str]:
        """Return a warning for each child with parents excluded so far by MAX_CELLS."""
        return [
            f"{format_names(parents)} could not be tried as a further parent of {child!r}: the "
            f"table would pass the limit of {MAX_CELLS:,} cells. Pool states or lower max_parents."
            for child, parents in self._oversized_parents.items()
        ]

    def _make_search(self) -> Search[Structure]:
        arguments = self._plan, self._constraints, self._is_scorable
        if self._plan.order:
            return run_k2(*arguments)
        if self._plan.structure == "noisy":
            return run_noisy_ges(*arguments)
        return run_ges(*arguments, self._is_comparable)

    def _is_scorable(self, addition: ArcOperator) -> bool:
        catalog, (child, parents, parent), family = self._catalog, addition, addition.family
        child_cardinality, parent_cardinality = (
            catalog.cardinalities[child],
            catalog.cardinalities[parent],
        )
        row_count = catalog.get_row_count(catalog.get_row_subset(family))
        if child_cardinality == 1 or parent_cardinality == 1 or row_count == 0:
            return False
        added_configuration_count = catalog.count_cells(parents) * (parent_cardinality - 1)
        if self._score.is_penalty_prohibitive(
            added_configuration_count, child_cardinality, row_count
        ):
            return False
        if catalog.count_intermediate_cells(family) > MAX_CELLS:
            self._oversized_parents.setdefault(child, {})[parent] = None
            return False
        return True

    def _is_comparable(self, operators: Candidate) -> bool:
        row_subsets = {self._catalog.get_row_subset(operator.family) for operator in operators}
        return self._score.name in EQUIVALENT_SCORES and len(row_subsets) == 1

    def _check_required_family(self, child: str, family: tuple[str, ...]) -> None:
        if not self._catalog.get_row_subset(family):
            raise InputError(
                f"no batch can supply the counts of {format_names(family)}, which the plan needs; "
                "add a batch that has these columns, or leave them out"
            )
        if self._catalog.count_intermediate_cells(family) > MAX_CELLS:
            raise InputError(
                f"the required parents of {child!r} need a table above the limit of "
                f"{MAX_CELLS:,} cells; require fewer or pool states"
            )
