"""The learning pipeline from batches to a network. On shares, both holders run it in lockstep."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from duobayes.core.learn.arithmetic import Arithmetic
from duobayes.core.learn.blocks import BatchProvider, make_blocks
from duobayes.core.learn.catalog import Catalog
from duobayes.core.learn.operator_selector import OperatorSelector
from duobayes.core.learn.plan import Plan
from duobayes.core.learn.privacy.budget import BudgetAllocation, PrivacyParameters
from duobayes.core.learn.release import release_family_counts
from duobayes.core.learn.scores.score import Score
from duobayes.core.learn.search.evidence import Evidence, build_evidence
from duobayes.core.learn.search.queries import Step, StepResults, Structure
from duobayes.core.learn.search.structure_search import StructureSearch
from duobayes.core.progress import ProgressCallback, ignore_progress


class LearningResult(NamedTuple):
    """`counts` is empty unless the plan releases parameters."""

    catalog: Catalog
    structure: Structure
    evidence: Evidence
    warnings: Sequence[str]
    counts: Mapping[str, NDArray[np.int64]]
    privacy_parameters: PrivacyParameters


class LearnerHooks:
    """Hooks into each phase of `learn_network`, which can raise to abort it. These never raise."""

    def handle_search_start(self, catalog: Catalog) -> None:
        pass

    def select_operators(self, selector: OperatorSelector, step: Step) -> StepResults:
        return selector.select_operators(step)

    def handle_release_start(self) -> None:
        pass


def learn_network(
    plan: Plan,
    batch_provider: BatchProvider,
    arithmetic: Arithmetic,
    privacy_parameters: PrivacyParameters,
    hooks: LearnerHooks,
    progress: ProgressCallback = ignore_progress,
) -> LearningResult:
    """Run the structure search of `plan`, grade the arcs, and release counts if the plan says so.

    `batch_provider` and `arithmetic` are both plaintext, or both on secret shares.
    `BudgetAllocation` divides `privacy_parameters.rho` among the phases.
    """
    blocks, budget = (
        make_blocks(plan, batch_provider),
        BudgetAllocation.from_plan(plan, privacy_parameters),
    )
    catalog, count_providers = (
        Catalog([b.metadata for b in blocks]),
        [b.count_provider for b in blocks],
    )
    search = StructureSearch(plan, catalog)
    selector = OperatorSelector(
        Score(plan.score, plan.ess, catalog.row_weight),
        catalog,
        count_providers,
        arithmetic,
        budget.selection_rho,
    )

    hooks.handle_search_start(catalog)
    structure = search.run_search(partial(hooks.select_operators, selector), progress)

    hooks.handle_release_start()
    evidence = build_evidence(
        structure.parents, selector.grade_arcs(structure.parents, budget.evidence_rho)
    )
    counts = {}
    if plan.parameters != "none":
        counts = release_family_counts(
            structure.parents,
            catalog,
            count_providers,
            arithmetic,
            budget.table_rho,
            privacy_parameters.min_cell,
        )
    return LearningResult(
        catalog, structure, evidence, search.list_warnings(), counts, privacy_parameters
    )
