"""The result of a dry run: disclosures, noise, estimated cost, and each holder's decision."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from duobayes.coordinator.report import descriptions
from duobayes.coordinator.result_warnings import get_sample_size_warnings
from duobayes.core.errors import DuobayesError
from duobayes.core.learn.catalog import Catalog
from duobayes.core.learn.cost import Cost, estimate_cost
from duobayes.core.learn.disclosure import Disclosure, get_allowed_disclosures
from duobayes.core.learn.plan import Plan
from duobayes.core.learn.privacy.budget import DELTA, BudgetAllocation, PrivacyParameters
from duobayes.core.learn.privacy.noise import compute_combined_sigma
from duobayes.core.learn.release import compute_table_sigmas
from duobayes.core.text import format_count, format_paragraph


@dataclass(frozen=True)
class Forecast:
    """`str()` gives a summary. `refusals` maps each holder to its refusal, or None if it accepts.

    `catalog` has the maximum row counts that can match, and no batch if a study's inputs are
    unchanged. `cached_batches` names the batches of the study's last run, if it had the same plan.
    """

    settings: Plan
    catalog: Catalog
    privacy_parameters: PrivacyParameters
    refusals: Mapping[str, DuobayesError | None]
    cached_batches: Collection[str] = ()
    warnings: Sequence[str] = ()

    @property
    def accepted(self) -> bool:
        return not any(self.refusals.values())

    @property
    def disclosures(self) -> list[Disclosure]:
        return (
            get_allowed_disclosures(self.settings) if self.catalog.batches else [Disclosure.OFFER]
        )

    @property
    def cost(self) -> Cost:
        """The estimated cost. In an exact run, equal row counts are assumed to mean equal IDs."""
        batches, plan = self.catalog.batches, self.settings
        if not batches:
            return Cost(0, 0)
        sizes_differ = any(len(set(batch.holder_row_counts.values())) > 1 for batch in batches)
        hidden_matching = plan.structure == "noisy" or (sizes_differ and plan.matching == "hidden")
        return estimate_cost(plan, batches, hidden_matching, self.cached_batches)

    def __str__(self) -> str:
        plan, catalog = self.settings, self.catalog
        if not catalog.batches:
            return "Dry run: nothing is new since the last run, so its result would be given again."
        size_text = (
            f"{format_count(len(plan.variables), 'variable')}, up to "
            f"{format_count(catalog.get_row_count(), 'row')}"
        )
        answers = (
            str(refusal).replace(f"{holder} refused", f"{holder} would refuse", 1)
            if refusal
            else f"{holder} would accept."
            for holder, refusal in self.refusals.items()
        )
        paragraphs = [
            f"Dry run: nothing was computed or spent.\n{descriptions.describe_method(plan)}; "
            f"{size_text}.",
            format_paragraph(
                "It can disclose:", (disclosure.sentence for disclosure in self.disclosures)
            ),
            format_paragraph("Noise:", self._describe_noise()),
            format_paragraph("Likely cost, between the holders:", self._describe_costs()),
            format_paragraph("The holders' answers:", answers),
            *self.warnings,
        ]
        return "\n\n".join(paragraphs)

    def _describe_costs(self) -> Iterator[str]:
        yield f"About {_format_cost(self.cost)}, or less if earlier runs have left statistics."
        hidden_matching_cost = estimate_cost(
            self.settings, self.catalog.batches, True, self.cached_batches
        )
        if hidden_matching_cost != self.cost and self.settings.matching == "hidden":
            yield f"If the holders' IDs differ, about {_format_cost(hidden_matching_cost)}."

    def _describe_noise(self) -> Iterator[str]:
        plan, budget = (
            self.settings,
            BudgetAllocation.from_plan(self.settings, self.privacy_parameters),
        )
        if plan.epsilon:
            yield (
                f"It spends {descriptions.format_epsilon(plan)} (δ = {DELTA:g}) of each "
                "batch's budget."
            )
        if budget.selection_rho:
            match_count_sigma = budget.match_count_sigma
            yield (
                "The network is noisy, and the size of each match is off by about "
                f"{match_count_sigma:,.0f}."
            )
            yield from get_sample_size_warnings(plan, self.catalog, self.privacy_parameters)
            yield descriptions.EXACT_STRUCTURE_HINT
        else:
            yield "The network is exact: no noise hides any person in it."
        if budget.table_rho:
            cell_sigma = compute_combined_sigma(
                compute_table_sigmas([1] * len(plan.variables), budget.table_rho)[0]
            )
            yield f"A typical count of the tables is off by about {cell_sigma:,.0f}."
        if plan.parameters == "exact":
            min_cell = self.privacy_parameters.min_cell
            yield (
                "Counts are exact"
                + (f", but those below {min_cell} are given as 0" if min_cell > 1 else "")
                + "."
            )


def _format_cost(cost: Cost) -> str:
    megabytes, round_trips = (float(f"{x:.2g}") for x in (cost.bytes / 1e6, cost.round_trips))
    return f"{megabytes:,.10g} MB and {round_trips:,.0f} round trips"
