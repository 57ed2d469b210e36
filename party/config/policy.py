"""The rules by which a holder approves or refuses a run. No driver can loosen them.

A refusal names the rule and never its value or any data, so it can be sent to the driver.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from msgspec import Meta

from duobayes.core.errors import RefusedError
from duobayes.core.learn import choices
from duobayes.core.learn.catalog import BatchMetadata
from duobayes.core.learn.plan import Plan
from duobayes.core.limits import MAX_COLUMNS
from duobayes.core.validation import (
    BooleanFlag,
    check_field_names,
    check_fields,
    make_integer_constraint,
)

_UNLIMITED = 10**9
_OVERLAP_MARGIN_IN_SIGMAS = 4
_BYTES_PER_GB = 10**9
_REDUCE_COST_HINT = "use fewer columns, states or parents, or ask the holder to raise the limit"
_PositiveInt = Annotated[int, make_integer_constraint(1, _UNLIMITED)]
_NonNegativeInt = Annotated[int, make_integer_constraint(0, _UNLIMITED)]
_NonNegativeFloat = Annotated[
    float, Meta(ge=0, le=_UNLIMITED, description=f"a number from 0 to {_UNLIMITED}")
]


@dataclass(frozen=True)
class Policy:
    exact: Literal["approved", "never", "always"] = "approved"
    approval_days: Annotated[int, make_integer_constraint(1, 36_500)] = 90
    epsilon_budget: _NonNegativeFloat = 6.0
    min_cell: _PositiveInt = 5
    intersection: BooleanFlag = False
    min_overlap: _PositiveInt = 50
    min_rows: _PositiveInt = 50
    max_parents: _NonNegativeInt = 4
    scores: tuple[choices.ScoreName, ...] = choices.SCORES
    ess: Annotated[
        tuple[_NonNegativeFloat, ...] | Literal["any"],
        Meta(description='a list of numbers such as [1.0], or "any"'),
    ] = (1.0,)
    runs_per_batch: _NonNegativeInt = 20
    max_traffic_gb: _NonNegativeFloat = 200.0
    max_store_gb: _NonNegativeFloat = 10.0
    merges: tuple[choices.Merge, ...] = choices.MERGES
    scalar_products: tuple[choices.ScalarProduct, ...] = choices.SCALAR_PRODUCTS
    parameters: tuple[choices.Parameters, ...] = ()

    def __post_init__(self) -> None:
        check_fields(self)

    @classmethod
    def create_permissive(cls) -> Self:
        """Return a policy that allows everything, for a simulation on one owner's data."""
        return cls(
            exact="always",
            min_cell=1,
            intersection=True,
            min_overlap=1,
            min_rows=1,
            max_parents=MAX_COLUMNS,
            ess="any",
            runs_per_batch=_UNLIMITED,
            max_traffic_gb=float(_UNLIMITED),
            max_store_gb=float(_UNLIMITED),
            parameters=("noisy", "exact"),
            epsilon_budget=float(_UNLIMITED),
        )

    @classmethod
    def from_dict(cls, rules: Mapping[str, Any]) -> Self:
        """Parse `rules`. An omitted list or budget allows nothing; other rules have defaults."""
        check_field_names(cls, rules, "rule")
        list_rules = [rule for rule, value in vars(cls()).items() if isinstance(value, tuple)]
        return cls(**{**dict.fromkeys(list_rules, ()), "epsilon_budget": 0, **rules})

    def to_dict(self) -> dict[str, Any]:
        rules = vars(self).items()
        return {rule: list(value) if isinstance(value, tuple) else value for rule, value in rules}

    def check_plan(self, plan: Plan) -> None:
        parent_count = max(
            [plan.max_parents, *Counter(child for _, child in plan.require).values()]
        )
        checks = {
            "exact": ("exact results", plan.structure == "noisy" or self.exact != "never"),
            "max_parents": (f"{parent_count} parents", parent_count <= self.max_parents),
            "scores": (f"the score {plan.score}", plan.score in self.scores),
            "ess": (
                f"ess {plan.ess:g}",
                plan.score != "bdeu" or self.ess == "any" or plan.ess in self.ess,
            ),
            "merges": (f"the {plan.merge} merge", plan.merge in self.merges),
            "scalar_products": (
                f"the {plan.scalar_product} scalar product",
                plan.scalar_product in self.scalar_products,
            ),
            "parameters": (
                f"{plan.parameters} parameters",
                plan.parameters in ("none", *self.parameters),
            ),
        }
        for rule, (description, allowed) in checks.items():
            if not allowed:
                raise RefusedError(
                    rule,
                    f"the policy does not allow {description}; change the plan, or ask the holder "
                    "to allow it",
                )

    def check_traffic(self, byte_count: int) -> None:
        if byte_count > self.max_traffic_gb * _BYTES_PER_GB:
            raise RefusedError(
                "max_traffic_gb",
                "the run needs more traffic between the holders than the policy allows; "
                f"{_REDUCE_COST_HINT}",
            )

    def check_store_size(self, byte_count: int) -> None:
        if byte_count > self.max_store_gb * _BYTES_PER_GB:
            raise RefusedError(
                "max_store_gb",
                "the run needs more storage for statistics than the policy has left; "
                f"{_REDUCE_COST_HINT}",
            )

    def check_open_matching(self, batch_name: str) -> None:
        if not self.intersection:
            raise RefusedError(
                "intersection",
                f"the holders have different IDs in batch {batch_name!r}, and the policy does not "
                "let the peer learn which are common; use --matching hidden and --merge "
                "statistics, or have both holders allow intersection",
            )

    def check_row_count(self, batch: BatchMetadata) -> None:
        """Enforce `min_overlap` and `min_rows` on the exact rows of `batch` that are in use."""
        is_matched = batch.row_count < max(batch.holder_row_counts.values(), default=0)
        if is_matched and batch.row_count < self.min_overlap:
            raise _make_overlap_error(f"batch {batch.name!r}")
        if batch.row_count < self.min_rows:
            raise RefusedError(
                "min_rows",
                f"batch {batch.name!r} has too few rows in use; gather a larger batch, or ask the "
                "holder to lower the minimum",
            )

    def check_total_size(self, batches: Sequence[BatchMetadata]) -> None:
        """Enforce both minimums on all `batches` of a noisy run together, before matching."""
        row_count = sum(batch.row_count for batch in batches)
        for rule, minimum in (("min_rows", self.min_rows), ("min_overlap", self.min_overlap)):
            if row_count < minimum:
                raise RefusedError(
                    rule,
                    "the batches have too few rows; gather more, or ask the holder to lower the "
                    "minimum",
                )

    def check_noisy_overlap(self, batches: Sequence[BatchMetadata], sigma: float) -> None:
        """Refuse if the noisy row counts of `batches` show that too few IDs match.

        Each count has noise of `sigma`. The noise alone protects a small overlap, so this only
        saves the budget of a run that could find nothing.
        """
        margin = _OVERLAP_MARGIN_IN_SIGMAS * sigma * math.sqrt(len(batches))
        row_count = sum(batch.row_count for batch in batches)
        max_row_count = sum(batch.max_row_count for batch in batches)
        if row_count + margin < self.min_overlap or row_count < margin < max_row_count / 3:
            raise _make_overlap_error("their batches, as far as a noisy count can tell")


def _make_overlap_error(location: str) -> RefusedError:
    return RefusedError(
        "min_overlap",
        f"the holders have too few IDs in common in {location}; check that both write their IDs "
        "the same way, or ask the holder to lower the minimum",
    )
