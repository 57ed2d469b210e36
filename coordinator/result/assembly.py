"""Assembly of a `Result`, for both the driver and the plaintext learner."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np

from duobayes.coordinator.result.result import Result
from duobayes.coordinator.result_data import BatchSummary, Privacy, RunCost
from duobayes.coordinator.result_warnings import (
    get_match_rate_warnings,
    get_noise_dominated_warnings,
    get_sample_size_warnings,
    get_untiered_column_warnings,
    get_unused_setting_warnings,
)
from duobayes.core import VERSION
from duobayes.core.learn.catalog import BatchMetadata, Catalog, RowSubset
from duobayes.core.learn.disclosure import Disclosure
from duobayes.core.learn.learner import LearningResult
from duobayes.core.learn.plan import Plan
from duobayes.core.learn.privacy.budget import BudgetAllocation
from duobayes.core.learn.release import compute_count_noise
from duobayes.core.network.comparison import Changes
from duobayes.core.network.consistency import NoisyTable, estimate_row_count
from duobayes.core.network.estimation import RowSet
from duobayes.core.text import format_count


class RunMetadata(NamedTuple):
    """A private run's ID, column owners, traffic and disclosures. Empty for a plaintext run."""

    run_id: str = ""
    owners: Mapping[str, str] = {}
    byte_count: int = 0
    round_trips: int = 0
    disclosed: Sequence[Disclosure] = ()


def assemble_result(
    previous: Result | None,
    plan: Plan,
    batches: Sequence[BatchMetadata],
    learner_output: LearningResult,
    states: Mapping[str, Sequence[str]],
    seconds: float,
    run_metadata: RunMetadata,
) -> Result:
    catalog, structure, evidence, warnings, counts, privacy_parameters = learner_output
    run_id, owners, byte_count, round_trips, disclosed = run_metadata
    dropped_rows = catalog.batches[0].dropped_row_count
    cost = RunCost(
        catalog.get_row_count(), dropped_rows, round(seconds, 3), byte_count, round_trips, run_id
    )
    parents = {name: list(names) for name, names in structure.parents.items()}
    budget = BudgetAllocation.from_plan(plan, privacy_parameters)
    count_noise = compute_count_noise(counts, plan, privacy_parameters)
    result = Result(
        parents=parents,
        settings=plan,
        runs=[*(previous.runs if previous else ()), cost],
        batches=[
            BatchSummary(
                b.name, b.row_count, sorted(b.cardinalities), dict(b.holder_row_counts), b.forgotten
            )
            for b in batches
        ],
        moves=structure.moves,
        evidence=evidence,
        strength=list(structure.strength),
        owners={name: owners[name] for name in parents if name in owners},
        warnings=[
            *warnings,
            *_get_forgotten_batch_warnings(catalog),
            *get_sample_size_warnings(plan, catalog, privacy_parameters),
            *get_match_rate_warnings(batches, budget.match_count_sigma),
            *(get_untiered_column_warnings(plan, batches[0], previous.parents) if previous else ()),
            *get_unused_setting_warnings(plan),
        ],
        # Use the unmerged batches: a sampling merge observes no pair that no batch recorded.
        never_together=Catalog(batches).find_unobserved_pairs(plan.variables),
        changes=Changes.from_graphs(previous.parents, parents) if previous else None,
        states={name: catalog.select_labels(name, states[name]) for name in counts},
        counts=dict(counts),
        disclosed=list(disclosed),
        privacy=Privacy.from_plan(plan),
        count_noise=count_noise,
        row_sets=list(_iter_row_sets(learner_output, count_noise, budget)) if counts else [],
        min_cell=privacy_parameters.min_cell,
        date=datetime.now(UTC).isoformat(timespec="seconds"),
        version=VERSION,
    )
    result.warnings.extend(get_noise_dominated_warnings(result.estimates))
    return result


def _iter_row_sets(
    learner_output: LearningResult, count_noise: Mapping[str, float], budget: BudgetAllocation
) -> Iterator[RowSet]:
    parents, catalog = learner_output.structure.parents, learner_output.catalog
    tables: dict[RowSubset, list[str]] = defaultdict(list)
    for child in parents:
        tables[catalog.get_row_subset(tuple(sorted((child, *parents[child]))))].append(child)
    for row_subset, names in tables.items():
        row_count = catalog.get_row_count(row_subset)
        if not row_subset.observed_variables and (
            noisy_batch_count := sum(
                catalog.batches[batch_index].noisy for batch_index in row_subset.batch_indices
            )
        ):
            # Table sums also measure the row count. Its residual error would bias every rare state.
            size_measurement = NoisyTable(
                (),
                np.array([row_count]),
                math.sqrt(noisy_batch_count) * budget.match_count_sigma,
            )
            table_measurements = (
                NoisyTable((), learner_output.counts[name], count_noise[name]) for name in names
            )
            row_count = max(0, round(estimate_row_count([size_measurement, *table_measurements])))
        yield RowSet(names, row_count, bool(row_subset.observed_variables))


def _get_forgotten_batch_warnings(catalog: Catalog) -> list[str]:
    return [
        f"The forgotten batch {name!r} has no statistics for {format_count(table_count, 'table')} "
        "that the search asked for. Each was scored on the other batches, or left out if none "
        "has it."
        for name, table_count in catalog.count_unavailable_tables().items()
    ]
