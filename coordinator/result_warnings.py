"""Warnings for a run's forecast and result, derived from public values only."""

import math
from collections.abc import Collection, Sequence

from duobayes.core.learn.catalog import BatchMetadata, Catalog
from duobayes.core.learn.plan import Plan
from duobayes.core.learn.privacy.budget import BudgetAllocation, PrivacyParameters
from duobayes.core.network.estimation import Estimates
from duobayes.core.text import format_names

# In rows · √(ρ / variables). With an order, ALARM keeps about two arcs in three here.
_MIN_SIGNAL_TO_NOISE = 500
_MIN_MATCH_FRACTION = 0.7


def get_sample_size_warnings(
    plan: Plan, catalog: Catalog, privacy_parameters: PrivacyParameters
) -> list[str]:
    rho = BudgetAllocation.from_plan(plan, privacy_parameters).selection_rho
    if not rho:
        return []
    # Without an order, a selection query needs twice the noise.
    min_row_count = (
        _MIN_SIGNAL_TO_NOISE * (1 if plan.order else 2) * math.sqrt(len(plan.variables) / rho)
    )
    if catalog.get_row_count() >= min_row_count:
        return []
    return [
        f"With {catalog.get_row_count():,} rows, few arcs survive the noise at ε = "
        f"{plan.epsilon:g}: these variables need about {float(f'{min_row_count:.2g}'):,.0f} rows."
    ]


def get_unused_setting_warnings(plan: Plan) -> list[str]:
    """Warn if `plan.ess` has no effect. It is no error, since a stored plan may contain it."""
    if plan.ess == Plan.ess or plan.score == "bdeu":
        return []
    return [f"ess = {plan.ess:g} has no effect: it is for bdeu, and the score is {plan.score}."]


def get_match_rate_warnings(batches: Sequence[BatchMetadata], sigma: float) -> list[str]:
    """Warn about few matches, unless noise of `sigma` in the row counts could explain them."""
    return [
        f"In batch {batch.name!r} only "
        f"{'about ' if batch.noisy else ''}{batch.row_count / min_held_count:.0%} of the smaller "
        "holder's IDs found a match. If more should, compare how the two write them: leading "
        "zeros, case, punctuation and dates."
        for batch in batches
        if batch.row_count + 3 * sigma
        < _MIN_MATCH_FRACTION * (min_held_count := min(batch.holder_row_counts.values(), default=0))
    ]


def get_untiered_column_warnings(
    plan: Plan, first_batch: BatchMetadata, previous_variables: Collection[str]
) -> list[str]:
    """Warn about new variables of a refinement that are in no tier of `plan`.

    A variable is new unless it is in both `previous_variables` and `first_batch`.
    """
    known_columns = {name for tier in plan.tiers for name in tier} | (
        first_batch.cardinalities.keys() & previous_variables
    )
    if not any(plan.tiers) or not (
        new_columns := [name for name in plan.variables if name not in known_columns]
    ):
        return []
    return [
        f"No tier has the new column{'s' if len(new_columns) > 1 else ''} "
        f"{format_names(new_columns)}, so arcs may point from there to any variable, however "
        "early. To rule that out, give --plan with complete tiers."
    ]


def get_noise_dominated_warnings(estimates: Estimates) -> list[str]:
    noise_masks = {name: estimates.is_noise_dominated(name) for name in estimates.count_noise}
    if not (tables := [name for name in noise_masks if noise_masks[name].any()]):
        return []
    # Sort by the number of records in noise-dominated rows, descending.
    tables.sort(key=lambda name: -estimates.count_records(name)[noise_masks[name]].sum())
    noise_dominated_count, row_count = (
        sum(int(mask.sum()) for mask in noise_masks.values()),
        sum(mask.size for mask in noise_masks.values()),
    )
    return [
        f"Noise dominates {noise_dominated_count:,} of the {row_count:,} rows of the probability "
        f"tables, for {format_names(tables, 6)}. The report marks them; do not quote them as "
        "findings. More records, fewer states or parents, a larger --epsilon or --parameters "
        "exact would help."
    ]
