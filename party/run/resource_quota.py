"""The limits on a run's traffic and on the size of stored statistics. Both amounts are public.

A lower bound on each step's cost is checked first, so that a step that must exceed a limit never
starts. Actual usage is checked during the run.
"""

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from duobayes.core.batch import Variables
from duobayes.core.errors import RefusedError
from duobayes.core.learn import cost
from duobayes.core.learn.blocks import find_merge_groups
from duobayes.core.learn.catalog import Catalog
from duobayes.core.learn.plan import Plan
from duobayes.core.learn.search.queries import Step
from duobayes.core.learn.search.structure_search import StructureSearch
from duobayes.core.limits import MAX_CELLS
from duobayes.core.mpc.channel import Channel
from duobayes.party.run.batch_pair import BatchPair
from duobayes.party.run.holder_context import HolderContext
from duobayes.party.store.statistics import compute_min_bytes
from duobayes.party.store.stored_batch import View

MissingSetFinder = Callable[[BatchPair, Collection[Variables]], Collection[Variables]]
"""Returns the variable sets for whose moments a batch pair has no shares."""


class ResourceQuota:
    def __init__(
        self,
        context: HolderContext,
        link: Channel,
        plan: Plan,
        pairs: Sequence[BatchPair],
        has_exact_views: bool,
    ) -> None:
        self._context, self._link, self._plan, self._pairs = context, link, plan, pairs
        self._policy, self._peer = context.config.policy, context.get_peer().name
        self._view: View = "exact" if has_exact_views else "private"
        # Forgotten batches cost almost nothing, so they can be assumed to supply every family.
        self._catalog = Catalog([replace(pair.metadata, forgotten=False) for pair in pairs])
        self._local_columns = {name for pair in pairs for name in pair.local_cardinalities}
        cardinalities = self._catalog.full_cardinalities
        self._max_cell_count = min(
            MAX_CELLS,
            math.prod(sorted(cardinalities.values(), reverse=True)[: plan.max_parents + 1]),
        )
        self._longest_key = tuple(
            sorted(cardinalities, key=len, reverse=True)[: plan.max_parents + 1]
        )
        # A sampling merge stores nothing, and counts other tables than the search asks for.
        self._can_estimate = not find_merge_groups(plan, self._catalog.batches)
        self._stored_bytes = 0
        self.refresh_stored_bytes()

    def refresh_stored_bytes(self) -> None:
        """Reread the size of the stored statistics, which concurrent runs also increase."""
        with self._context.open_store() as store:
            self._stored_bytes = max(
                self._stored_bytes, store.get_statistics_bytes(self._peer, self._view)
            )

    def check_limits(self, traffic_bytes: int = 0, statistics_bytes: int = 0) -> None:
        """Refuse the run if further `traffic_bytes` or `statistics_bytes` would exceed a limit."""
        used_bytes = self._link.bytes_sent + self._link.bytes_received
        self._policy.check_traffic(used_bytes + traffic_bytes)
        if statistics_bytes:
            self._policy.check_store_size(self._stored_bytes + statistics_bytes)

    def check_first_step(self, find_missing_sets: MissingSetFinder) -> None:
        """Check the first step's minimum cost, using only what is known before ID matching."""
        hidden_flags = [
            self._plan.structure == "noisy"
            or (self._plan.matching == "hidden" and pair.local.row_count != pair.peer.row_count)
            for pair in self._pairs
        ]
        max_vector_count = (
            len(self._plan.variables) * self._max_cell_count
        )  # No family's side has more.
        record_count = sum(sum(pair.holder_row_counts.values()) for pair in self._pairs)
        if self._can_estimate and not self._is_upper_bound_within_limits(
            len(self._plan.variables) ** 2, max_vector_count * record_count
        ):
            step = StructureSearch(self._plan, self._catalog).get_first_step()
            self.check_limits(
                *self._estimate_min_cost(step, find_missing_sets, hidden_flags, is_first_step=True)
            )

    def check_step(
        self, step: Step, find_missing_sets: MissingSetFinder, hidden_flags: Sequence[bool]
    ) -> None:
        self.check_limits()
        option_count = sum(entry.size for query in step for entry in query.entries)
        if self._can_estimate and not self._is_upper_bound_within_limits(option_count):
            self.check_limits(*self._estimate_min_cost(step, find_missing_sets, hidden_flags))

    def reserve_storage(
        self, variable_sets: Iterable[Variables], cardinalities: Mapping[str, int]
    ) -> None:
        """Reserve storage for the moments of `variable_sets` before they are counted."""
        byte_count = _compute_storage_bytes(variable_sets, cardinalities)
        self.check_limits(statistics_bytes=byte_count)
        self._stored_bytes += byte_count

    def _estimate_min_cost(
        self,
        step: Step,
        find_missing_sets: MissingSetFinder,
        hidden_flags: Sequence[bool],
        is_first_step: bool = False,
    ) -> tuple[int, int]:
        """Return lower bounds on the traffic and statistics of `step`, in bytes.

        Encryption is included only if `is_first_step`, when no vector is encrypted yet.
        """
        entries = (entry for query in step for entry in query.entries)
        options = (entry.get_candidate(index) for entry in entries for index in range(entry.size))
        families = dict.fromkeys(operator.family for option in options for operator in option)
        traffic_bytes, statistics_bytes, scored_families = 0, 0, set[Variables]()
        for pair, is_hidden in zip(self._pairs, hidden_flags, strict=True):
            if pair.forgotten:
                continue
            metadata = pair.metadata
            missing_families = find_missing_sets(
                pair, list(filter(metadata.can_supply_table, families))
            )
            statistics_bytes += _compute_storage_bytes(missing_families, metadata.cardinalities)
            shared_families = [
                family
                for family in missing_families
                if is_hidden or 0 < len(self._local_columns.intersection(family)) < len(family)
            ]
            scored_families.update(shared_families)
            traffic_bytes += cost.compute_min_product_bytes(
                self._plan, metadata, self._local_columns, shared_families, is_hidden, is_first_step
            )
        cell_count = sum(map(self._catalog.count_cells, scored_families))
        return traffic_bytes + cost.MIN_BYTES_PER_CELL * cell_count, statistics_bytes

    def _is_upper_bound_within_limits(
        self, option_count: int, encrypted_record_count: int = 0
    ) -> bool:
        """A fast check for `option_count` options that lets most runs skip `_estimate_min_cost`."""
        table_count = option_count * len(self._pairs)
        try:
            self.check_limits(
                cost.bound_min_bytes(
                    self._plan, self._max_cell_count * table_count, encrypted_record_count
                ),
                table_count * compute_min_bytes(self._longest_key, self._max_cell_count),
            )
        except RefusedError:
            return False
        return True


def _compute_storage_bytes(
    variable_sets: Iterable[Variables], cardinalities: Mapping[str, int]
) -> int:
    return sum(
        compute_min_bytes(s, math.prod([cardinalities[name] - 1 for name in s]))
        for s in variable_sets
    )
